"""The bag-of-features histogram of visual words (Barata et al.)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import scipy
from pydantic import Field

from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import AdditiveEncoder
from dermbof.encoding.codebook import CodebookEncoding
from dermbof.encoding.kmeans import compute_squared_distances, find_nearest_centers
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array


@dataclass(frozen=True)
class HistogramEncoder(
    AdditiveEncoder, name="histogram", version=1, field_keys={"preprocessor": "space", "centers": "centres"}
):
    """Encodes a bag as K values in [0, 1]: the fraction of its patches assigned to each centre, raised to `power`.

    Attributes
    ----------
    preprocessor : PatchPreprocessor
    centers : (K, d) float32 array
    temperature : float or None
        If None, a patch x is assigned to its nearest centre. Otherwise it is divided among the centres c in proportion
        to exp(−|x − c|² / temperature).
    power : float
    """

    preprocessor: PatchPreprocessor
    centers: Array
    temperature: float | None
    power: float

    def compute_sums(self, chunk: BagChunk) -> Array:
        """Compute the (bags, K) hard or soft counts."""
        points = self.preprocessor.transform(chunk.features)
        codebook_size = len(self.centers)
        if self.temperature is None:
            flat_indices = chunk.get_bag_indices() * codebook_size + find_nearest_centers(points, self.centers)
            return np.bincount(flat_indices, minlength=len(chunk.counts) * codebook_size).reshape(-1, codebook_size)
        soft_counts = []
        for bag_points in chunk.split_by_bag(points):
            logits = -compute_squared_distances(bag_points, self.centers) / self.temperature
            soft_counts.append(scipy.special.softmax(logits, axis=1).sum(axis=0))
        return np.array(soft_counts)

    def encode_sums(self, sums: Array, patch_counts: Array) -> Array:
        # Occlusion subtracts soft counts, which can leave small negative rounding errors.
        return (np.maximum(sums, 0) / patch_counts[:, None]) ** self.power


class Histogram(CodebookEncoding):
    """The fraction of a lesion's patches that is nearest to each of K visual words, found by k-means."""

    is_signed: ClassVar[bool] = False
    assignment: Literal["hard", "soft"] = Field(
        "hard",
        description="`hard` assigns a patch to the nearest visual word; `soft` distributes its weight over nearby "
        "words.",
    )
    power: float = Field(1, gt=0, le=1, description="The exponent of the fractions. 0.5 gives vectors of unit length.")

    def estimate_output_length(self, feature_count: int, codebook_size: int) -> int:
        return codebook_size

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> HistogramEncoder:
        """Fit the codebook. For soft assignment, the temperature is half the median squared quantisation error."""
        preprocessor, centers, points = self.fit_codebook(training, codebook_size, rng)
        temperature = None
        if self.assignment == "soft":
            squared_errors = ((points - centers[find_nearest_centers(points, centers)]) ** 2).sum(axis=1)
            temperature = max(float(np.median(squared_errors)) / 2, 1e-6)
        return HistogramEncoder(preprocessor, centers, temperature, self.power)
