"""The detectors' measures, against values that follow from the geometry of synthetic structures."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import BROWN_RGB, DARK_BROWN_RGB, SKIN_RGB, blend_color, blur_region
from dermbof.patterns import DETECTORS
from dermbof.patterns.crop import _label_octants
from dermbof.patterns.filter_banks import Textons
from dermbof.patterns.filters import compute_plane_curvature
from dermbof.patterns.patch_maps import measure_patch_map
from dermbof.patterns.tubularness import compute_quaternion_curvature
from tests.patterns.synthetic_structures import (
    ANGLE,
    DISTANCE_FROM_CENTER,
    MASK,
    X,
    Y,
    create_skin_canvas,
    render_lesion,
)

SPOT_AREA_FRACTION, SPOT_OFFSET = (70 / 170) ** 2, 45 / 170
SERRATED_MASK = (DISTANCE_FROM_CENTER < 150) | ((DISTANCE_FROM_CENTER < 170) & (np.cos(48 * ANGLE) > 0))
"""A disc whose border has 48 radial projections."""


def compute_measures(name, lesion, **parameters):
    detector = DETECTORS.create_component({"type": name, "lengths": "pixels"} | parameters)
    return detector.detect_in_lesion(lesion).measures


def render_marks(mark_mask, opacity=0.5, pigment_mask=MASK):
    """Return a brown lesion with dark marks."""
    canvas = create_skin_canvas()
    blend_color(canvas, BROWN_RGB, blur_region(pigment_mask, 1))
    blend_color(canvas, DARK_BROWN_RGB, opacity * blur_region(mark_mask, 0.7))
    return Lesion(canvas.astype(np.uint8), MASK)


def render_honeycomb(period, network_mask=MASK):
    """Return a lesion with a hexagonal network. Hair removal would erase a square network's long straight lines."""
    angles = np.arange(3) * np.pi / 3
    waves = sum(np.cos(2 * np.pi * (X * np.cos(angle) + Y * np.sin(angle)) / period) for angle in angles)
    return render_marks((waves < -0.6) & network_mask)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("blotches_stoecker", {"color": "absolute"}),
        ("blotches_khan", {}),
        ("blotches_madasu", {}),
        ("pigmentation_di_leo", {}),
        ("veil_arroyo", {}),
        ("veil_di_leo", {}),
        ("regression_di_leo", {}),
    ],
)
def test_detector_measures_the_area_and_offset_of_a_disc(name, parameters):
    measures = compute_measures(name, render_lesion(DETECTORS[name].structure), **parameters)
    assert measures["share"] == measures["largest_share"]
    assert measures["largest_share"] == pytest.approx(SPOT_AREA_FRACTION, rel=0.1)
    assert measures["largest_offset"] == pytest.approx(SPOT_OFFSET, rel=0.02)


def test_veil_celebi_measures_the_shape_of_a_disc():
    measures = compute_measures("veil_celebi", render_lesion("veil"))
    assert measures["share"] == pytest.approx(SPOT_AREA_FRACTION, rel=0.06)
    assert measures["ellipticity"] == pytest.approx(1, rel=0.06)
    assert measures["circularity"] > 0.88


def test_hypopigmentation_dalal_locates_a_disc_in_the_inner_deciles():
    measures = compute_measures("hypopigmentation_dalal", render_lesion("hypopigmentation"))
    assert measures["inner_deciles_ratio"] > 0.98
    assert measures["largest_share"] == pytest.approx(SPOT_AREA_FRACTION, rel=0.1)


@pytest.mark.parametrize("period", [8, 12, 18])
def test_network_detectors_measure_the_period_and_hole_density(period):
    lesion = render_honeycomb(period)
    assert compute_measures("network_betta", lesion)["period"] == pytest.approx(period, rel=0.06)
    expected_density = 1000 * np.sqrt(3) / 2 / period**2  # A hole's cell is 2/√3 periods wide and one period high.
    for name in ("network_sadeghi", "network_grana", "network_barata"):
        assert compute_measures(name, lesion)["holes_per_lesion"] == pytest.approx(expected_density, rel=0.15), name


@pytest.mark.parametrize(
    ("network_mask", "expected"), [(~MASK, "none"), (MASK & (X > 30), "partial"), (MASK, "complete")]
)
def test_network_grana_classifies_the_coverage(network_mask, expected):
    measures = compute_measures("network_grana", render_honeycomb(12, network_mask))
    assert [name for name in ("none", "partial", "complete") if measures[f"coverage_{name}"]] == [expected]


@pytest.mark.parametrize("name", ["dots_skrovseth", "dots_yoshino", "dots_di_leo"])
def test_dot_detector_measures_count_spacing_and_offset(name):
    dot_mask = (np.hypot(X % 30 - 15, Y % 30 - 15) < 3) & (abs(X - 60) < 60) & (abs(Y) < 60)
    measures = compute_measures(name, render_marks(dot_mask, 0.8))
    assert measures["count"] == 16
    assert measures["spacing_mean"] == pytest.approx(30, rel=0.01)
    assert measures["offset"] == pytest.approx(60 / 170, rel=0.01)
    assert measures["sector_asymmetry"] == 1
    assert measures["size_variation"] < 0.05


def test_streaks_sadeghi_classifies_one_sided_streaks_as_irregular():
    measures = compute_measures("streaks_sadeghi", render_lesion("streaks"))
    assert (measures["regular"], measures["irregular"]) == (0, 1)
    assert measures["count"] == pytest.approx(40, rel=0.1)


def test_streaks_sadeghi_classifies_symmetric_streaks_as_regular():
    right_half = render_lesion("streaks").rgb[:, 280:]
    measures = compute_measures("streaks_sadeghi", Lesion(np.hstack([right_half[:, ::-1], right_half]), MASK))
    assert (measures["regular"], measures["irregular"]) == (1, 0)
    assert measures["count"] == pytest.approx(80, rel=0.1)


def test_streaks_betta_counts_sharp_finger_like_segments():
    assert compute_measures("streaks_betta", render_marks(SERRATED_MASK, 0.5, SERRATED_MASK))["parts"] == 16


def test_streaks_betta_ignores_a_faint_contour_unless_sharpness_is_zero():
    rgb = render_marks(SERRATED_MASK, opacity=0, pigment_mask=SERRATED_MASK).rgb
    faint_lesion = Lesion((0.1 * rgb + 0.9 * np.array(SKIN_RGB)).astype(np.uint8), MASK)
    assert compute_measures("streaks_betta", faint_lesion, sharpness=1.4)["parts"] == 0
    assert compute_measures("streaks_betta", faint_lesion, sharpness=0)["parts"] == 16


def test_streaks_betta_finds_no_streak_on_a_circle():
    measures = compute_measures("streaks_betta", render_lesion("none"))
    assert measures["parts"] == 0
    assert measures["irregularity_mean"] == pytest.approx(1, abs=0.03)


@given(st.integers(0, 1000))
def test_quaternion_curvature_has_the_singular_values_of_the_complex_adjoint(seed):
    planes = np.random.default_rng(seed).normal(size=(3, 3, 3)).astype(np.float32)
    curvature = compute_quaternion_curvature([compute_plane_curvature(plane, 2) for plane in planes])
    xx, xy, yy = ([cv2.Sobel(plane, -1, order, 2 - order)[1, 1] for plane in planes] for order in (2, 1, 0))
    # The quaternion matrix red·i + green·j + blue·k is simplex + perplex·j, with complex simplex and perplex parts.
    red, green, blue = np.array([[xx, xy], [xy, yy]]).transpose(2, 0, 1)
    simplex, perplex = 1j * red, green + 1j * blue
    adjoint = np.block([[simplex, perplex], [-perplex.conj(), simplex.conj()]])
    expected = np.linalg.svd(adjoint, compute_uv=False)[::2] / np.sqrt(3)
    np.testing.assert_allclose([abs(curvature.across[1, 1]), curvature.along[1, 1]], expected, rtol=1e-3, atol=1e-2)


def test_color_tubularness_detects_streaks_that_are_absent_from_green():
    rgb = render_lesion("streaks").rgb.copy()
    rgb[..., 1] = cv2.GaussianBlur(rgb[..., 1], (0, 0), 10)
    lesion = Lesion(rgb, MASK)
    color_measures = compute_measures("streaks_mirzaalian", lesion, tubularness="color")
    gray_measures = compute_measures("streaks_mirzaalian", lesion, tubularness="gray")
    assert color_measures["band0_flux_mean"] > 10 * gray_measures["band0_flux_mean"]
    assert color_measures["band0_radial"] > 0.6


@pytest.mark.parametrize(("center", "angle"), [((10.3, 7.6), 0.7), ((4.5, 9.1), -1.2), ((10, 7), 0)])
def test_octants_match_arctan2(center, angle):
    y, x = np.indices((20, 30))
    revolutions = (np.arctan2(y - center[1], x - center[0]) - angle) / (2 * np.pi)
    expected = np.floor(8 * revolutions + 1e-9) % 8
    np.testing.assert_array_equal(_label_octants(20, 30, np.array(center, float), angle), expected)


def test_patch_map_is_the_union_of_the_positive_patches():
    patches = np.array([(x, y, 16) for y in range(0, 49, 8) for x in range(0, 49, 8)])
    left, top, _ = patches.T
    is_positive = ((top == 0) & (left <= 8)) | ((top == 48) & (left == 48))
    measures = measure_patch_map(patches + [100, 50, 0], is_positive, ["share", "largest_share", "parts"])
    assert measures == [(24 * 16 + 16 * 16) / 64**2, 24 * 16 / 64**2, 2]


def test_normalized_textons_are_nearly_invariant_to_contrast():
    def compute_mean_response(opacity, normalise):
        lesion = render_marks(np.cos(X / 2) * np.cos(Y / 2) > 0.3, opacity)
        [bag] = Textons(means=False, normalise=normalise).bags([lesion])
        return np.abs(bag.features[:, :3]).mean()

    assert compute_mean_response(0.8, normalise=False) > 1.7 * compute_mean_response(0.4, normalise=False)
    assert compute_mean_response(0.8, normalise=True) < 1.2 * compute_mean_response(0.4, normalise=True)


def test_parameters_added_and_without_exclude_measures():
    detector = DETECTORS.create_component({"type": "veil_celebi", "added": False, "without": "l*"})
    assert detector.names() == ["veil_celebi_share", "veil_celebi_circularity", "veil_celebi_ellipticity"]


@pytest.mark.parametrize(("pattern", "message"), [("shar", "Did you mean 'share'"), ("*", "excludes every measure")])
def test_parameter_without_rejects_a_pattern_that_matches_no_measure_or_all(pattern, message):
    with pytest.raises(InputError, match=message):
        DETECTORS.create_component({"type": "veil_celebi", "without": pattern}).load_resources()
