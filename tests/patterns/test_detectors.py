"""Each detector finds a synthetic structure at a known position, and ignores distractors."""

from functools import cache

import cv2
import numpy as np
import pytest

from dermbof.datasets.lesion import Lesion
from dermbof.patterns import DETECTORS
from dermbof.patterns.criteria import CRITERION_POINTS, is_criterion_met
from dermbof.patterns.presence import PRESENCE_DETECTORS, predict_presence, predict_structures
from dermbof.preprocess.morphology import dilate_mask
from tests.patterns.synthetic_structures import MASK, get_structure_mask, render_lesion

DISTRACTORS = {
    "network": ["dots"],
    "dots": ["network"],
    "streaks": ["rings", "radial hair"],
    "veil": ["blotches", "regression"],
    "regression": ["blotches", "tan"],
    "blotches": ["veil", "dots"],
    "pigmentation": ["veil", "dots"],
    "hypopigmentation": ["veil"],
    "vessels": ["dots", "network"],
}
"""For each structure, the other structures to which its detectors must not respond."""
TEXTURE_DETECTORS = ("network_betta", "network_shrestha", "network_anantha")
"""These detectors are exempt from `DISTRACTORS`: globules have texture at the same scale as a pigment network."""


@cache
def render_lesion_with_blue_cast():
    return Lesion((render_lesion("none").rgb * [0.8, 0.9, 1.7]).clip(0, 255).astype(np.uint8), MASK)


@pytest.mark.parametrize("name", DETECTORS)
def test_structure_mask_covers_the_structure_and_not_distractors(name):
    detector = DETECTORS.create_component(name)
    structure = detector.structure
    expected_mask = get_structure_mask(structure)
    mask = detector.compute_structure_mask(render_lesion(structure))
    assert dilate_mask(mask, 14)[expected_mask].mean() > 0.6
    assert dilate_mask(expected_mask, 20)[mask].mean() > 0.9

    distractors = ["none", "artifacts"]
    if name not in TEXTURE_DETECTORS:
        distractors += DISTRACTORS[structure]
    for distractor in distractors:
        lesion = render_lesion(distractor)
        # The mask of a presence detector is shown only if the structure is predicted to be present.
        if PRESENCE_DETECTORS.get(structure) != detector or predict_presence(structure, lesion).is_present:
            assert detector.compute_structure_mask(lesion).sum() < 0.15 * mask.sum(), distractor


@pytest.mark.parametrize("structure", PRESENCE_DETECTORS)
def test_presence_probability_separates_the_structure_from_uniform_pigment(structure):
    positive = predict_structures(render_lesion(structure))[structure]
    negative = predict_structures(render_lesion("none"))[structure]
    assert positive.probability > negative.probability + 0.2
    assert not negative.is_present


@pytest.mark.parametrize("structure", PRESENCE_DETECTORS)
def test_presence_probability_is_invariant_to_color_cast_and_resolution(structure):
    lesion = render_lesion(structure)
    tinted = Lesion((lesion.rgb * [0.75, 0.88, 1.1]).astype(np.uint8), MASK)
    upscaled_rgb = cv2.resize(lesion.rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    upscaled = Lesion(upscaled_rgb, MASK.repeat(2, 0).repeat(2, 1))
    expected = pytest.approx(predict_presence(structure, lesion).probability, abs=0.08)
    assert predict_presence(structure, tinted).probability == expected
    assert predict_presence(structure, upscaled).probability == expected


@pytest.mark.parametrize("name", ["veil_celebi", "veil_arroyo", "veil_di_leo"])
def test_veil_detector_ignores_a_blue_cast_with_skin_normalization(name):
    detector = DETECTORS.create_component({"type": name, "colors": "skin"})
    assert detector.detect_in_lesion(render_lesion_with_blue_cast()).measures["share"] == 0


def test_veil_celebi_detects_a_blue_cast_with_camera_colors():
    detector = DETECTORS.create_component({"type": "veil_celebi", "colors": "camera"})
    assert detector.detect_in_lesion(render_lesion_with_blue_cast()).measures["share"] > 0.9


@pytest.mark.parametrize("criterion", CRITERION_POINTS)
def test_criterion_is_met_by_an_asymmetric_structure_and_not_by_uniform_pigment(criterion):
    assert is_criterion_met(criterion, render_lesion(criterion))
    assert not is_criterion_met(criterion, render_lesion("none"))
