"""Codebook fitting and power normalisation, shared by the histogram, VLAD and Fisher encodings."""

from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from dermbof.descriptors.statistics import normalize_rows
from dermbof.encoding.bags import TrainingBags
from dermbof.encoding.base import Encoding
from dermbof.encoding.kmeans import POINTS_PER_WORD, fit_kmeans
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array

MIN_SAMPLE_SIZE = 20_000
MIN_POINTS_PER_WORD = 4
"""The lower limit on the sample size, per visual word."""
MAX_SAMPLED_VALUES = 20_000_000
"""The limit on the sample's size in values, which bounds its memory. `MIN_POINTS_PER_WORD` takes precedence."""


class Codebook(NamedTuple):
    """The result of clustering preprocessed patch vectors.

    Attributes
    ----------
    preprocessor : PatchPreprocessor
    centers : (K, d) float32 array
        The visual words, in the preprocessor's output space.
    points : (n, d) float32 array
        The preprocessed sample on which `centers` were fitted.
    """

    preprocessor: PatchPreprocessor
    centers: Array
    points: Array


def compute_sample_size(codebook_size: int, feature_count: int) -> int:
    """Return the maximum number of patches on which a codebook is fitted."""
    preferred_size = max(POINTS_PER_WORD * codebook_size, MIN_SAMPLE_SIZE)
    max_size = max(MIN_POINTS_PER_WORD * codebook_size, MAX_SAMPLED_VALUES // feature_count)
    return min(preferred_size, max_size)


class CodebookEncoding(Encoding):
    """Base class of encodings with a k-means codebook of K visual words."""

    has_codebook: ClassVar[bool] = True
    pca: int | None = Field(None, ge=1, description="Keep only this many principal components of the scaled features.")

    def fit_codebook(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> Codebook:
        """Fit the preprocessor and k-means on a uniform sample of the training patches."""
        sample_size = compute_sample_size(codebook_size, training.get_feature_count())
        features = training.sample_features(sample_size, rng).features
        preprocessor, points = PatchPreprocessor.fit(features, self.compress, self.pca)
        return Codebook(preprocessor, fit_kmeans(points, codebook_size, rng), points)


class PowerNormalizedEncoding(CodebookEncoding):
    """Base class of codebook encodings whose last step is `apply_power_normalization`."""

    power: float = Field(0.5, gt=0, le=1, description="The exponent of the signed power, before L2 normalisation.")


def apply_power_normalization(vectors: Array, power: float) -> Array:
    """Apply sign(x)·|x|^power to (n, D) vectors, then L2-normalise each row (Perronnin, Sánchez and Mensink 2010)."""
    return normalize_rows(np.copysign(np.abs(vectors) ** power, vectors))
