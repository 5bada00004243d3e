"""The improved Fisher vector (Perronnin, Sánchez and Mensink 2010), and the Gaussian mixture that it is based on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.core.serializable import Serializable
from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import AdditiveEncoder
from dermbof.encoding.codebook import PowerNormalizedEncoding, apply_power_normalization
from dermbof.encoding.kmeans import find_nearest_centers
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array

EM_ITERATION_COUNT = 8
EM_SAMPLE_SIZE = 20_000
VARIANCE_FLOOR = 0.01
"""Added to each variance of the standardised features, so that no component collapses onto an empty histogram bin."""
MIN_COMPONENT_MASS = 1e-3
"""Added to each component's sum of responsibilities, so that an empty component causes no division by zero."""
MIN_LOG_RESPONSIBILITY = np.float32(-60)
"""Smaller responsibilities would produce denormal numbers, which are very slow on some processors."""


@jit_compile
def compute_sufficient_statistics(points: Array) -> Array:
    """Compute the (n, 1 + 2d) rows [1, x, x²], in which a diagonal Gaussian's log density and moments are linear."""
    feature_count = points.shape[1]
    statistics = np.empty((len(points), 1 + 2 * feature_count), np.float32)
    for row in range(len(points)):
        point = points[row]
        linear_terms = statistics[row, 1:]
        quadratic_terms = statistics[row, 1 + feature_count :]
        statistics[row, 0] = 1
        for column in range(feature_count):
            linear_terms[column] = point[column]
        for column in range(feature_count):
            quadratic_terms[column] = point[column] * point[column]
    return statistics


def _split_moments(sums: Array) -> list[Array]:
    """Split sums of sufficient statistics, along the last axis, into the moments of order 0, 1 and 2."""
    return np.split(sums.astype(float), [1, sums.shape[-1] // 2 + 1], axis=-1)


@dataclass(frozen=True)
class DiagonalMixture(Serializable, name="gaussian mixture", version=1):
    """A mixture of K Gaussians with diagonal covariances.

    Attributes
    ----------
    weights : (K,) array
    means, variances : (K, d) arrays
    """

    weights: Array
    means: Array
    variances: Array

    @classmethod
    def from_responsibilities(cls, statistics: Array, responsibilities: Array) -> "DiagonalMixture":
        """Perform the M step, given the (n, 1 + 2d) sufficient statistics and the (K, n) responsibilities."""
        moment0, moment1, moment2 = _split_moments(responsibilities @ statistics)
        mass = moment0 + MIN_COMPONENT_MASS
        means = moment1 / mass
        variances = np.maximum(moment2 / mass - means**2, 0) + VARIANCE_FLOOR
        return cls(mass[:, 0] / mass.sum(), means.astype(np.float32), variances)

    @cached_property
    def _log_density_coefficients(self) -> Array:
        """The (K, 1 + 2d) coefficients of [1, x, x²] in log(w·N(x | μ, σ²)), up to a constant."""
        means = self.means.astype(float)
        precisions = 1 / self.variances
        intercepts = np.log(self.weights) + (np.log(precisions) - means**2 * precisions).sum(axis=1) / 2
        return np.column_stack([intercepts, means * precisions, -precisions / 2]).astype(np.float32)

    def compute_responsibilities(self, statistics: Array) -> Array:
        """Perform the E step, given the (n, 1 + 2d) sufficient statistics.

        Returns
        -------
        (K, n) float32 array
            γₖ(x), proportional to wₖ·N(x | μₖ, σₖ²). Each column sums to 1.
        """
        logits = self._log_density_coefficients @ statistics.T
        logits -= logits.max(axis=0)
        np.maximum(logits, MIN_LOG_RESPONSIBILITY, out=logits)
        responsibilities = np.exp(logits, out=logits)
        responsibilities *= 1 / responsibilities.sum(axis=0)
        return responsibilities


def fit_mixture(points: Array, centers: Array) -> DiagonalMixture:
    """Fit a mixture to (n, d) float32 points by `EM_ITERATION_COUNT` iterations of expectation maximisation.

    Each point is initially assigned to the nearest of the (K, d) `centers`. scikit-learn's `GaussianMixture` is not
    used, because importing scikit-learn takes longer than fitting the mixtures of all folds.
    """
    statistics = compute_sufficient_statistics(points)
    is_nearest = find_nearest_centers(points, centers) == np.arange(len(centers))[:, None]
    mixture = DiagonalMixture.from_responsibilities(statistics, is_nearest.astype(np.float32))
    for _ in range(EM_ITERATION_COUNT):
        mixture = DiagonalMixture.from_responsibilities(statistics, mixture.compute_responsibilities(statistics))
    return mixture


@dataclass(frozen=True)
class FisherEncoder(AdditiveEncoder, name="fisher", version=1, field_keys={"preprocessor": "space"}):
    """Encodes a bag as a Fisher vector of 2·K·d values, with power and L2 normalisation.

    Let γ be a component's responsibility for a patch x, w the component's weight, and z = (x − μ)/σ. Before
    normalisation, the gradient with respect to the means is mean(γ·z) / √w, and the gradient with respect to the
    standard deviations is mean(γ·(z² − 1)) / √(2w).
    """

    preprocessor: PatchPreprocessor
    mixture: DiagonalMixture
    power: float

    def compute_sums(self, chunk: BagChunk) -> Array:
        """Compute the (bags, K, 1 + 2d) sums of γ, γ·x and γ·x²."""
        statistics = compute_sufficient_statistics(self.preprocessor.transform(chunk.features))
        return np.array([self.mixture.compute_responsibilities(bag) @ bag for bag in chunk.split_by_bag(statistics)])

    def encode_sums(self, sums: Array, patch_counts: Array) -> Array:
        weights = self.mixture.weights[:, None]
        means = self.mixture.means.astype(float)
        variances = self.mixture.variances
        moment0, moment1, moment2 = _split_moments(sums / patch_counts[:, None, None])

        mean_gradients = (moment1 - moment0 * means) / np.sqrt(variances * weights)
        central_moment2 = moment2 - 2 * moment1 * means + moment0 * means**2
        std_gradients = (central_moment2 / variances - moment0) / np.sqrt(2 * weights)
        vectors = np.hstack([mean_gradients, std_gradients]).reshape(len(patch_counts), -1)
        return apply_power_normalization(vectors, self.power)


class Fisher(PowerNormalizedEncoding):
    """The Fisher vector of a lesion's patches, for a mixture of K diagonal Gaussians. K is typically 8 to 64.

    It is the gradient of the log likelihood with respect to the means and standard deviations.
    """

    def estimate_output_length(self, feature_count: int, codebook_size: int) -> int:
        return 2 * codebook_size * min(feature_count, self.pca or feature_count)

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> FisherEncoder:
        preprocessor, centers, points = self.fit_codebook(training, codebook_size, rng)
        points = points[rng.permutation(len(points))[:EM_SAMPLE_SIZE]]
        return FisherEncoder(preprocessor, fit_mixture(points, centers), self.power)
