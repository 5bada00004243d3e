"""Refine the initial mask with a cascade of per-pixel multilayer perceptrons (auto-context; Tu and Bai 2010).

`make segmenter` fits the weights in `perceptron.json`. docs/data.md lists the training masks.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dermbof.io.serialization import Array
from dermbof.segmentation.initial_mask import SkinContrast
from dermbof.segmentation.pixel_features import compute_pixel_features

WEIGHTS_PATH = Path(__file__).with_suffix(".json")
DOWNSAMPLING_FACTORS = (4, 3, 2)
"""For each stage of the cascade, the factor by which its planes are smaller than those of `SkinContrast`."""


class Perceptron(NamedTuple):
    """A perceptron with one ReLU hidden layer and a logistic output. The last weight of each row is its bias.

    Attributes
    ----------
    hidden : (unit_count, feature_count + 1) array
    output : (unit_count + 1,) array
    """

    hidden: Array
    output: Array

    def predict_probability(self, features: Array) -> Array:
        """Return the lesion probability of each pixel from (feature_count, height, width) `features`."""
        activations = np.maximum(self.hidden[:, :-1] @ features.reshape(len(features), -1) + self.hidden[:, -1:], 0)
        log_odds = (self.output[:-1] @ activations + self.output[-1]).reshape(features.shape[1:])
        return (1 + np.tanh(log_odds / 2)) / 2


@cache
def load_perceptrons() -> list[Perceptron]:
    """Read the float32 perceptron of each stage from `WEIGHTS_PATH`."""
    stages = json.loads(WEIGHTS_PATH.read_bytes())
    return [
        Perceptron(np.array(stage["hidden"], np.float32), np.array(stage["output"], np.float32)) for stage in stages
    ]


def refine_probability(contrast: SkinContrast, perceptrons: Sequence[Perceptron]) -> Array:
    """Apply `perceptrons` in sequence, each to features that include the previous stage's output.

    Returns
    -------
    2-D array
        The lesion probability at the resolution of the last stage, or the initial mask if `perceptrons` is empty.
    """
    probability = contrast.initial_mask
    for perceptron, factor in zip(perceptrons, DOWNSAMPLING_FACTORS, strict=False):
        probability = perceptron.predict_probability(compute_pixel_features(contrast, probability, factor))
    return probability
