"""The preprocessing steps that change colours or remove artifacts, and per-descriptor preprocessing."""

import cv2
import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import DARK_BROWN_RGB, blend_color, generate_hairs, generate_lesion, generate_texture
from dermbof.preprocess.artifacts import Hair, Reflections, find_hair
from dermbof.preprocess.color_constancy import STANDARD_SKIN_COLOR, ColorConstancy, SkinTone
from dermbof.preprocess.skin import estimate_skin_color
from tests.conftest import read_csv
from tests.preprocess.synthetic_images import SHAPE, WHITE, X, Y, create_skin_canvas


def test_color_constancy_matches_the_shades_of_gray_formula(lesion):
    illuminant = (lesion.rgb.astype(float) ** 6).mean(axis=(0, 1)) ** (1 / 6)
    expected = np.clip(lesion.rgb / (np.sqrt(3) * illuminant / np.linalg.norm(illuminant)), 0, 255)
    assert np.abs(ColorConstancy().transform_image(lesion.rgb) - expected).max() <= 0.51


def test_skin_tone_is_invariant_to_the_illuminant():
    rgb, mask = generate_lesion({"dots_globules"}, np.random.default_rng(0))
    expected = SkinTone().apply(Lesion(rgb, mask))
    actual = SkinTone().apply(Lesion((rgb * (0.7, 0.9, 1)).astype(np.uint8), mask))
    assert np.abs(expected.rgb - actual.rgb.astype(float)).mean() < 1
    np.testing.assert_allclose(estimate_skin_color(actual), STANDARD_SKIN_COLOR, atol=2)


def test_hair_removal_preserves_a_pigment_network():
    rng = np.random.default_rng(0)
    canvas = create_skin_canvas()
    blend_color(canvas, DARK_BROWN_RGB, 0.3 * generate_texture("reticular", SHAPE, rng) * (np.hypot(X, Y) < 90))
    without_hair = canvas.astype(np.uint8)
    hair_opacity = generate_hairs(SHAPE, 4, rng)
    blend_color(canvas, DARK_BROWN_RGB, hair_opacity)

    def compute_error(rgb):
        return np.abs(rgb - without_hair.astype(float))[hair_opacity > 0.5].mean()

    assert compute_error(Hair().transform_image(canvas.astype(np.uint8))) < compute_error(canvas) / 4
    assert find_hair(without_hair).mean() < 0.005


def test_reflections_are_inpainted():
    expected = np.full((*SHAPE, 3), (150, 100, 70), np.uint8)
    with_reflection = cv2.circle(expected.copy(), (99, 99), 2, WHITE, -1)
    np.testing.assert_allclose(Reflections().transform_image(with_reflection), expected, atol=1)


def test_descriptor_steps_override_the_top_level_steps(workspace):
    def compute_scores(**config):
        return read_csv(workspace.run_experiment(**config) / "predictions.csv").score

    scores = compute_scores(preprocess="hair", descriptor={"type": "color", "preprocess": "skin_tone"})
    assert scores.equals(compute_scores(preprocess="skin_tone"))
    assert not scores.equals(compute_scores())


def test_pixels_command_rejects_a_step_that_needs_a_mask(workspace):
    config_path = workspace.write_config(descriptor="textons", preprocess="skin_tone")
    assert "cannot use skin_tone" in workspace("pixels", config_path, status=2).stderr
