"""The detection of the vignette, and the estimate of the skin's colour."""

import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import BROWN_RGB, SKIN_RGB
from dermbof.preprocess.skin import estimate_skin_color
from dermbof.preprocess.vignette import find_vignette
from tests.patterns.synthetic_structures import DISTANCE_FROM_CENTER, render_lesion
from tests.preprocess.synthetic_images import SHAPE, X, Y, create_skin_canvas


def test_vignette_excludes_a_dark_lesion_that_touches_it_except_for_model_format_1():
    lesion_mask = np.hypot(X + 150, Y + 90) < 140
    vignette_mask = np.hypot(X, Y) > 200
    rgb = create_skin_canvas().astype(np.uint8)
    rgb[lesion_mask] = (85, 70, 90)
    rgb[vignette_mask] = 30
    inner_lesion_mask = lesion_mask & (np.hypot(X, Y) < 165)
    assert find_vignette(rgb)[vignette_mask].all()
    assert not find_vignette(rgb)[inner_lesion_mask].any()
    assert find_vignette(rgb, for_model_format_1=True)[inner_lesion_mask].mean() > 0.1


def test_skin_color_excludes_lesion_border_and_handles_full_image_mask():
    rgb = create_skin_canvas().astype(np.uint8)
    rgb[np.hypot(X, Y) < 103] = (120, 70, 50)
    np.testing.assert_allclose(estimate_skin_color(Lesion(rgb, np.hypot(X, Y) < 100)), SKIN_RGB)
    np.testing.assert_allclose(estimate_skin_color(Lesion(rgb, np.ones(SHAPE, bool))), SKIN_RGB)


def test_skin_color_excludes_the_vignette_except_in_format_1():
    rgb = render_lesion("hypopigmentation").rgb.copy()
    rgb[DISTANCE_FROM_CENTER > 150] = BROWN_RGB
    rgb[DISTANCE_FROM_CENTER > 300] = (100, 70, 60)
    mask = DISTANCE_FROM_CENTER <= 300
    np.testing.assert_allclose(estimate_skin_color(Lesion(rgb, mask)), SKIN_RGB, atol=12)
    assert estimate_skin_color(Lesion(rgb, mask, for_model_format_1=True)).tolist() == [100, 70, 60]
