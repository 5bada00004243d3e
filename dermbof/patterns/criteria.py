"""The criteria of the seven-point checklist (Argenziano 1998), each decided by a fixed rule that needs no labels."""

from typing import ClassVar, Literal

from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import LesionDescriptor
from dermbof.patterns.color_regions import PigmentationDiLeo
from dermbof.patterns.detector import Measures
from dermbof.patterns.presence import PRESENCE_DETECTORS, predict_presence
from dermbof.patterns.vessels import VesselsBetta

Criterion = Literal["network", "veil", "vessels", "streaks", "pigmentation", "dots", "regression"]
CRITERION_POINTS: dict[Criterion, int] = {
    "network": 2,
    "veil": 2,
    "vessels": 2,
    "streaks": 1,
    "pigmentation": 1,
    "dots": 1,
    "regression": 1,
}
MIN_MELANOMA_SCORE = 3
"""The sum of points from which the checklist indicates melanoma."""
MIN_IRREGULAR_ASYMMETRY = 1 / 3
"""The minimum `sector_asymmetry` of an irregular structure. At 1/3, sectors are twice as dense as opposite sectors."""
MIN_PIGMENTATION_FRACTION, MIN_VESSEL_FRACTION = 0.05, 0.004
"""The minimum areas of pigmentation and of vessels, as fractions of the lesion's area."""


def _is_irregular(measures: Measures) -> bool:
    return measures["sector_asymmetry"] >= MIN_IRREGULAR_ASYMMETRY


def is_criterion_met(criterion: Criterion, lesion: Lesion) -> bool:
    """Return whether the structure of `criterion` is present and, except for veil and regression, irregular."""
    if criterion == "vessels":
        measures = VesselsBetta().detect_in_lesion(lesion).measures
        return measures["share"] >= MIN_VESSEL_FRACTION and _is_irregular(measures)
    if criterion == "pigmentation":
        measures = PigmentationDiLeo().detect_in_lesion(lesion).measures
        return measures["share"] >= MIN_PIGMENTATION_FRACTION and _is_irregular(measures)
    if not predict_presence(criterion, lesion).is_present:
        return False
    if criterion in ("veil", "regression"):
        return True
    return _is_irregular(PRESENCE_DETECTORS[criterion].detect_in_lesion(lesion).measures)


def score_criteria(lesion: Lesion) -> dict[Criterion, int]:
    """Return the checklist's points for each criterion that `lesion` meets."""
    return {criterion: points for criterion, points in CRITERION_POINTS.items() if is_criterion_met(criterion, lesion)}


class Rules(LesionDescriptor):
    """One binary feature for each of `criteria`, which is 1 if the criterion is met."""

    uses_color: ClassVar[bool] = True
    criteria: tuple[Criterion, ...]

    def measure(self, lesion: Lesion) -> Measures:
        return {f"rule_{criterion}": float(is_criterion_met(criterion, lesion)) for criterion in self.criteria}
