"""The automatic segmenter, on synthetic lesions with known masks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.datasets.synthetic import (
    DARK_BROWN_RGB,
    SKIN_RGB,
    add_camera_noise,
    blend_color,
    generate_hairs,
    generate_lesion,
)
from dermbof.metrics.overlap import compute_dice
from dermbof.segmentation import segment_lesion
from dermbof.segmentation.format1 import segment_format_1
from tests.preprocess.synthetic_images import (
    GRAY,
    LETTERBOX,
    RGB,
    SHAPE,
    WHITE,
    X,
    Y,
    add_padding,
    render_uniform_lesion,
)


@pytest.mark.parametrize("degradation", ["none", "vignette", "hair", "ruler", "low contrast"])
def test_segmentation_is_robust_to_degradation(degradation):
    rng = np.random.default_rng(3)
    rgb, mask = generate_lesion({"regression"}, rng)
    canvas = rgb.astype(np.float32)
    if degradation == "vignette":
        canvas[np.hypot(X, Y) > 185] = 15
    elif degradation == "hair":
        blend_color(canvas, DARK_BROWN_RGB, generate_hairs(SHAPE, 15, rng))
    elif degradation == "ruler":
        canvas[-30:-5, ::12] = canvas[-30:-5, 1::12] = 20
    elif degradation == "low contrast":
        blend_color(canvas, SKIN_RGB, np.full(SHAPE, 0.8))
    assert compute_dice(segment_lesion(add_camera_noise(canvas, rng)), mask) > 0.9


@pytest.mark.parametrize(
    ("color", "min_dice"), [((255, 130, 20), 0.75), ((20, 150, 220), 0.75), (WHITE, 0.8), (GRAY, 0.8)]
)
def test_segmentation_excludes_a_sticker(color, min_dice):
    mask = np.hypot(X + 30, Y) < 30
    rgb = render_uniform_lesion(mask, sticker_mask=np.hypot(X - 150, Y) < 110, sticker_color=color)
    assert compute_dice(segment_lesion(rgb), mask) > min_dice


@pytest.mark.parametrize("color", [WHITE, GRAY, (0, 0, 0), (0, 255, 0)])
def test_segmentation_is_invariant_to_padding(color):
    rgb, expected = add_padding(RGB, segment_lesion(RGB), LETTERBOX, color)
    assert compute_dice(segment_lesion(rgb), expected) > 0.97


def test_segmentation_follows_a_concave_border_except_in_format_1():
    mask = np.hypot(X, Y) < 85 + 35 * np.cos(4 * np.arctan2(Y, X))
    rgb = render_uniform_lesion(mask, color=(130, 85, 60))
    assert compute_dice(segment_lesion(rgb), mask) > 0.93
    assert compute_dice(segment_format_1(rgb), mask) < 0.88


def test_segmentation_finds_a_lesion_that_fills_the_image():
    mask = np.hypot(X, Y) < 215
    assert compute_dice(segment_lesion(render_uniform_lesion(mask, color=(110, 70, 50))), mask) > 0.9


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 2, 256]))
def test_mask_has_the_image_shape_and_is_empty_for_a_constant_image(height, width, level_count):
    mask = segment_lesion(np.random.default_rng(0).integers(level_count, size=(height, width, 3), dtype=np.uint8))
    assert mask.shape == (height, width)
    if level_count == 1:
        assert not mask.any()
