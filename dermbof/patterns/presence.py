"""Predict whether a lesion has a structure, by logistic regression on a few measures of one detector.

`make calls` fits the coefficients in `presence.json` to the structure labels of PH2 and of 320 images of ISIC 2017.
The fit weights both classes equally, so the probabilities assume a prevalence of 0.5.
"""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dermbof.datasets.lesion import Lesion, is_gray
from dermbof.patterns.curvature import DotsCurvature, NetworkCurvature, StreaksCurvature
from dermbof.patterns.detector import Detector, Measures
from dermbof.patterns.relative_color import RegressionRelative, VeilRelative

COEFFICIENTS_PATH = Path(__file__).with_suffix(".json")
PRESENCE_DETECTORS: dict[str, Detector] = {
    detector.structure: detector
    for detector in (NetworkCurvature(), DotsCurvature(), StreaksCurvature(), VeilRelative(), RegressionRelative())
}


class PresencePrediction(NamedTuple):
    """The probability that a structure is present."""

    probability: float

    @property
    def is_present(self) -> bool:
        return self.probability >= 0.5


@cache
def _load_coefficients() -> dict[str, dict[str, float]]:
    return json.loads(COEFFICIENTS_PATH.read_bytes())


def compute_signed_sqrt(value: float) -> float:
    """Return sign(value)·√|value|, the transform that is applied to each measure before the regression."""
    return math.copysign(math.sqrt(abs(value)), value)


def predict_from_measures(coefficients: Mapping[str, float], measures: Measures) -> PresencePrediction:
    """Evaluate the logistic model, whose log odds are bias + Σ coefficient·sign(measure)·√|measure|.

    Parameters
    ----------
    coefficients : mapping
        The coefficient of each measure by its name, and the intercept under the key "bias".
    measures : dict
        The detector's measures, without its name as a prefix.
    """
    log_odds = sum(
        coefficient if name == "bias" else coefficient * compute_signed_sqrt(measures[name])
        for name, coefficient in coefficients.items()
    )
    return PresencePrediction((1 + math.tanh(log_odds / 2)) / 2)


def predict_presence(structure: str, lesion: Lesion) -> PresencePrediction:
    """Predict whether `lesion` has `structure`, which is a key of `PRESENCE_DETECTORS`."""
    measures = PRESENCE_DETECTORS[structure].detect_in_lesion(lesion).measures
    return predict_from_measures(_load_coefficients()[structure], measures)


def predict_structures(lesion: Lesion) -> dict[str, PresencePrediction]:
    """Predict the presence of each structure. Structures defined by colour are omitted for a greyscale image."""
    return {
        structure: predict_presence(structure, lesion)
        for structure, detector in PRESENCE_DETECTORS.items()
        if not (detector.requires_color() and is_gray(lesion))
    }
