"""The vector of locally aggregated descriptors, VLAD (Jégou et al.)."""

from dataclasses import dataclass

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import AdditiveEncoder
from dermbof.encoding.codebook import PowerNormalizedEncoding, apply_power_normalization
from dermbof.encoding.kmeans import find_nearest_centers
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array


@jit_compile
def _sum_residuals(points: Array, centers: Array, labels: Array, bag_indices: Array) -> Array:
    """Sum each point's difference from its centre, by bag and centre. `bag_indices` must be ascending."""
    sums = np.zeros((bag_indices[-1] + 1, len(centers), points.shape[1]))
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            sums[bag_indices[row], labels[row], axis] += points[row, axis] - centers[labels[row], axis]
    return sums


@dataclass(frozen=True)
class VladEncoder(AdditiveEncoder, name="vlad", version=1, field_keys={"preprocessor": "space", "centers": "centres"}):
    """Encodes a bag as K·d values, with power and L2 normalisation.

    Before normalisation, the values are Σ (x − c) for each of the (K, d) `centers` c, over the patches x nearest to c.
    """

    preprocessor: PatchPreprocessor
    centers: Array
    power: float

    def compute_sums(self, chunk: BagChunk) -> Array:
        """Compute the (bags, K, d) sums of residuals."""
        points = self.preprocessor.transform(chunk.features)
        return _sum_residuals(points, self.centers, find_nearest_centers(points, self.centers), chunk.get_bag_indices())

    def encode_sums(self, sums: Array, patch_counts: Array) -> Array:
        return apply_power_normalization(sums.reshape(len(patch_counts), -1), self.power)


class Vlad(PowerNormalizedEncoding):
    """For each of K visual words, the sum of the residuals of the patches assigned to it. K is typically 8 to 64."""

    def estimate_output_length(self, feature_count: int, codebook_size: int) -> int:
        return codebook_size * min(feature_count, self.pca or feature_count)

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> VladEncoder:
        preprocessor, centers, _ = self.fit_codebook(training, codebook_size, rng)
        return VladEncoder(preprocessor, centers, self.power)
