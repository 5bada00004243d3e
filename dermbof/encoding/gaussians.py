"""Gaussian class-conditional models and linear discriminant analysis (LDA), for pixels and for lesions.

Throughout, `x` is (n, d), `y` is (n,) with class indices from 0, and `weights` is (n,) with the sample weights.
"""

from dataclasses import dataclass

import numpy as np

from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array

LDA_SHRINKAGE = 1e-3


def compute_class_moments(x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Compute the weighted maximum-likelihood estimates of each class's Gaussian.

    Returns
    -------
    priors : (classes,) array
        Each class's fraction of the total weight.
    means : (classes, d) array
    covariances : (classes, d, d) array
    """
    means, covariances = [], []
    for label in range(y.max() + 1):
        class_x, class_weights = x[y == label], weights[y == label]
        mean = np.average(class_x, axis=0, weights=class_weights).astype(float)
        residuals = class_x - mean
        means.append(mean)
        covariances.append((residuals.T * class_weights) @ residuals / class_weights.sum())
    return np.bincount(y, weights) / weights.sum(), np.array(means), np.array(covariances)


@dataclass(frozen=True)
class ClassGaussians(Serializable, name="class gaussians", version=1):
    """One multivariate Gaussian per class.

    Attributes
    ----------
    means : (classes, d) array
    whiteners : (classes, d, d) array, or (1, d, d) for a tied covariance
        W, the inverse of the covariance's Cholesky factor.
    offsets : (classes,) array
        log(prior) + log det W.
    """

    means: Array
    whiteners: Array
    offsets: Array

    @classmethod
    def fit(
        cls, x: Array, y: Array, weights: Array, shrinkage: float, tied_covariance: bool = False
    ) -> "ClassGaussians":
        """Fit the Gaussians, with each covariance Σ replaced by (1 − shrinkage)·Σ + shrinkage·diag(pooled Σ).

        `shrinkage` is in [0, 1]. With `tied_covariance`, every class has the pooled covariance as its Σ.
        """
        priors, means, covariances = compute_class_moments(x, y, weights)
        pooled_covariance = np.tensordot(priors, covariances, 1)
        if tied_covariance:
            covariances = pooled_covariance[None]
        # The relative and the absolute floor prevent a constant feature from making the matrix singular.
        variances = np.diag(pooled_covariance) + 1e-6 * np.diag(pooled_covariance).mean() + 1e-12
        shrunk_covariances = (1 - shrinkage) * covariances + np.diag(max(shrinkage, 1e-6) * variances)
        whiteners = np.linalg.inv(np.linalg.cholesky(shrunk_covariances))
        log_determinants = np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(axis=1)
        return cls(means, whiteners, np.log(priors) + log_determinants)

    def compute_log_posteriors(self, x: Array) -> Array:
        """Compute offset − |W(x − μ)|²/2: the (n, classes) log posteriors, up to a constant in each row."""
        whiteners = np.broadcast_to(self.whiteners, (len(self.means), *self.whiteners.shape[1:]))
        squared_distances = [
            (((x - mean) @ whitener.T) ** 2).sum(axis=1) for mean, whitener in zip(self.means, whiteners, strict=True)
        ]
        return self.offsets - np.transpose(squared_distances) / 2


@dataclass(frozen=True)
class ProjectedGaussians(Serializable, name="projected gaussians", version=1):
    """An LDA projection, followed by one Gaussian per class in the projected space (Wighton 2011).

    Attributes
    ----------
    axes : (d, classes − 1) array
        The discriminant axes.
    gaussians : ClassGaussians
    """

    axes: Array
    gaussians: ClassGaussians

    @classmethod
    def fit(cls, x: Array, y: Array, weights: Array) -> "ProjectedGaussians":
        """Fit the discriminant axes, and then the Gaussians of the projected samples."""
        tied_gaussians = ClassGaussians.fit(x, y, weights, LDA_SHRINKAGE, tied_covariance=True)
        [whitener] = tied_gaussians.whiteners
        means = tied_gaussians.means
        # After whitening, the discriminant axes are the principal axes of the class means.
        whitened_means = (means - means.mean(axis=0)) @ whitener.T
        directions = np.linalg.svd(whitened_means, full_matrices=False).Vh[: len(means) - 1]
        axes = whitener.T @ directions.T
        return cls(axes, ClassGaussians.fit(x @ axes, y, weights, LDA_SHRINKAGE))

    def compute_log_posteriors(self, x: Array) -> Array:
        """Compute the (n, classes) log posteriors, up to a constant in each row."""
        return self.gaussians.compute_log_posteriors(x @ self.axes)
