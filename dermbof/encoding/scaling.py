"""Compression, standardisation and PCA of feature vectors, so that no feature dominates because of its unit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array

Compression = Literal["none", "sqrt", "log"]


@jit_compile
def _compute_mean_and_std(points: Array) -> tuple[Array, Array]:
    """Compute each column's mean and population standard deviation in one pass, with float64 accumulators."""
    origin = points[0].astype(np.float64)  # Subtracting the first point avoids cancellation in the variance.
    sums = np.zeros(len(origin))
    square_sums = np.zeros(len(origin))
    for point in points:
        for column in range(len(origin)):
            value = point[column] - origin[column]
            sums[column] += value
            square_sums[column] += value * value
    mean_offset = sums / len(points)
    return origin + mean_offset, np.sqrt(np.maximum(square_sums / len(points) - mean_offset * mean_offset, 0))


@jit_compile
def _standardize_columns(points: Array, kept_columns: Array, mean: Array, factor: Array) -> Array:
    """Compute `(points[:, kept_columns] - mean) * factor` in float32, without temporary arrays."""
    standardized = np.empty((len(points), len(kept_columns)), np.float32)
    for row in range(len(points)):
        for column in range(len(kept_columns)):
            standardized[row, column] = (points[row, kept_columns[column]] - mean[column]) * factor[column]
    return standardized


@dataclass(frozen=True)
class Standardizer(Serializable, name="scaling", version=1, field_keys={"kept_columns": "kept"}):
    """The transform (x − mean)·factor of the non-constant columns.

    Attributes
    ----------
    kept_columns : (k,) uint32 array
    mean, factor : (k,) float32 arrays
    """

    kept_columns: Array
    mean: Array
    factor: Array

    @classmethod
    def fit(cls, points: Array) -> "Standardizer":
        """Fit to (n, d) points, with factor = 1/σ. If all columns are constant, the first is kept with factor 0."""
        mean, std = _compute_mean_and_std(points)
        is_variable = std > 1e-6 * np.abs(mean) + 1e-12
        columns = np.flatnonzero(is_variable) if is_variable.any() else np.zeros(1, np.int64)
        factor = np.divide(1, std, out=np.zeros_like(std), where=is_variable)
        return cls(columns.astype(np.uint32), mean[columns].astype(np.float32), factor[columns].astype(np.float32))

    def transform(self, points: Array) -> Array:
        """Transform (n, d) points to an (n, k) float32 array."""
        return _standardize_columns(points, self.kept_columns, self.mean, self.factor)


def compress_features(features: Array, compression: Compression) -> Array:
    """Apply sign(x)·√|x| for `sqrt`, asinh(10x) for `log`, or the identity for `none`, to each element."""
    if compression == "sqrt":
        return np.copysign(np.sqrt(np.abs(features)), features)
    if compression == "log":
        return np.arcsinh(10 * features)
    return features


@dataclass(frozen=True)
class PatchPreprocessor(Serializable, name="patch space", version=1):
    """The transform of patch vectors before an encoding: compression, standardisation and optional PCA.

    Attributes
    ----------
    compress : {"none", "sqrt", "log"}
    scaling : Standardizer
    axes : (k, components) array or None
        The principal axes of the standardised features, in order of decreasing variance.
    """

    compress: Compression
    scaling: Standardizer
    axes: Array | None

    @classmethod
    def fit(
        cls, features: Array, compression: Compression, component_count: int | None = None
    ) -> tuple["PatchPreprocessor", Array]:
        """Fit to (n, d) features. PCA is applied only if there are more than `component_count` non-constant columns.

        Returns
        -------
        preprocessor : PatchPreprocessor
        points : float32 array
            `preprocessor.transform(features)`.
        """
        features = compress_features(features, compression)
        scaling = Standardizer.fit(features)
        points = scaling.transform(features)
        if not component_count or component_count >= points.shape[1]:
            return cls(compression, scaling, None), points
        eigenvectors = np.linalg.eigh((points.T @ points).astype(float)).eigenvectors
        axes = eigenvectors[:, ::-1][:, :component_count].copy()
        return cls(compression, scaling, axes), (points @ axes).astype(np.float32)

    def transform(self, features: Array) -> Array:
        """Transform (n, d) features to float32 points of dimension k, or `component_count` with PCA."""
        points = self.scaling.transform(compress_features(features, self.compress))
        return points if self.axes is None else (points @ self.axes).astype(np.float32)
