"""Padding and stickers are detected, and are excluded from every measurement of the skin."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dermbof.datasets.lesion import Box, Lesion
from dermbof.datasets.synthetic import SKIN_RGB
from dermbof.features.background import compute_background_features
from dermbof.patterns.crop import crop_lesion
from dermbof.preprocess.color_constancy import SkinTone
from dermbof.preprocess.padding import EDGE_WIDTH, find_content_box
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.preprocess.skin import estimate_skin_color
from tests.preprocess.synthetic_images import (
    LETTERBOX,
    MASK,
    RGB,
    SHAPE,
    WHITE,
    X,
    Y,
    add_padding,
    render_uniform_lesion,
)

CREAM = (255, 245, 225)
MEAN_COLOR_INDICES, NON_SKIN_FRACTION_INDEX = slice(14, 17), 17
"""Indices into the result of `compute_background_features`."""


def estimate_ring_color(rgb, mask):
    """Return the skin colour that dermbof estimates from a ring around the lesion."""
    return estimate_skin_color(Lesion(rgb, mask))


def estimate_background_color(rgb, mask):
    return compute_background_features(rgb, mask)[MEAN_COLOR_INDICES]


@given(st.tuples(*[st.just(0) | st.integers(20, 150)] * 4), st.tuples(*[st.integers(0, 255)] * 3), st.integers(75, 100))
def test_content_box_excludes_padding_of_any_color_on_any_sides(widths, color, quality):
    assume(np.abs(np.subtract(color, SKIN_RGB)).max() > 60)
    top, _, left, _ = widths
    box = find_content_box(add_padding(RGB, MASK, widths, color, quality)[0])
    excess = np.array([box.left - left, box.top - top, left + SHAPE[1] - box.right, top + SHAPE[0] - box.bottom])
    assert excess.min() >= 0
    assert excess.max() <= EDGE_WIDTH + 1


def test_content_box_excludes_nested_padding():
    rgb, _ = add_padding(*add_padding(RGB, MASK, LETTERBOX, (0, 0, 0)), (30, 30, 30, 30), WHITE)
    np.testing.assert_allclose(find_content_box(rgb), (30, 78, 414, 366), atol=2 * EDGE_WIDTH)


@pytest.mark.parametrize(
    "rgb",
    [
        RGB,
        np.where((np.hypot(X, Y) > 135)[..., None], np.uint8(0), RGB),
        np.where((np.hypot(X, Y) < 60)[..., None], RGB, np.uint8(SKIN_RGB)),
        np.where(((abs(X) < 90) & (abs(Y) < 90))[..., None], np.uint8(60), np.uint8(SKIN_RGB)),
    ],
    ids=["lesion", "circular vignette", "disc on uniform skin", "uniform square on uniform skin"],
)
def test_content_box_of_an_unpadded_image_is_the_image(rgb):
    assert find_content_box(rgb) == Box(0, 0, SHAPE[1], SHAPE[0])


def test_skin_color_ignores_padding_except_in_format_2():
    mask = np.hypot(X, Y) < 150
    rgb = render_uniform_lesion(mask)
    padded = add_padding(rgb, mask, (100, 100, 0, 0), CREAM)
    expected = estimate_skin_color(Lesion(rgb, mask))
    np.testing.assert_allclose(estimate_skin_color(Lesion(*padded)), expected, atol=3)
    assert np.abs(estimate_skin_color(Lesion(*padded, for_model_format_1_or_2=True)) - expected).max() > 10


def test_skin_tone_counts_padding_as_skin_in_format_2():
    mask = np.hypot(X, Y) < 150
    padded = add_padding(render_uniform_lesion(mask), mask, (100, 100, 0, 0), CREAM)
    pipeline = PreprocessingPipeline(steps=(SkinTone(),))
    format_2_lesion = pipeline.create_lesion(*padded, for_model_format_1_or_2=True)
    assert pipeline.create_lesion(*padded).rgb.mean() > format_2_lesion.rgb.mean() + 5


@pytest.mark.parametrize("color", [(250, 245, 240), (255, 130, 20)])
def test_sticker_does_not_change_the_skin_color(color):
    mask = np.hypot(X + 30, Y) < 60
    with_sticker = render_uniform_lesion(mask, sticker_mask=np.hypot(X - 140, Y) < 110, sticker_color=color)
    expected = estimate_ring_color(render_uniform_lesion(mask), mask)
    np.testing.assert_allclose(estimate_ring_color(with_sticker, mask), expected, atol=2)


def test_background_features_count_padding_as_area_and_not_as_color():
    features = compute_background_features(*add_padding(RGB, MASK, LETTERBOX, WHITE))
    np.testing.assert_allclose(features[MEAN_COLOR_INDICES], estimate_background_color(RGB, MASK), atol=2)
    assert features[NON_SKIN_FRACTION_INDEX] == pytest.approx(0.25, abs=0.02)


def test_crop_marks_padding_as_artifact():
    mask = np.hypot(X, Y) < 140
    crop = crop_lesion(Lesion(*add_padding(render_uniform_lesion(mask), mask, LETTERBOX, WHITE)), "pixels", "camera")
    is_padding = crop.rgb.min(axis=2) > 250
    assert is_padding.any()
    assert not crop.artifact_free[is_padding].any()
