"""Pairwise distances and similarities for kNN and for SVM kernels (Barata et al.).

Each public function takes an (n, d) and an (m, d) float32 array, and returns the (n, m) float32 values for every row p
of the first and q of the second.
"""

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

KL_SMOOTHING = 1e-4
"""Added to every histogram bin in the Kullback-Leibler divergence, so that empty bins have a finite logarithm."""
_SQUARED_DIFFERENCE, _CHI_SQUARE, _MINIMUM = range(3)


@jit_compile
def _compute_pairwise_sums(x: Array, y: Array, term_type: int) -> Array:
    """Sum `_SQUARED_DIFFERENCE`, `_CHI_SQUARE` or `_MINIMUM` terms over the features of each pair of rows."""
    sums = np.empty((len(x), len(y)), np.float32)
    for x_index in range(len(x)):
        for y_index in range(len(y)):
            p, q = x[x_index], y[y_index]
            total = np.float32(0)
            if term_type == _SQUARED_DIFFERENCE:
                for axis in range(len(p)):
                    total += (p[axis] - q[axis]) * (p[axis] - q[axis])
            elif term_type == _CHI_SQUARE:
                for axis in range(len(p)):
                    total += (p[axis] - q[axis]) * (p[axis] - q[axis]) / (p[axis] + q[axis] + np.float32(1e-20))
            else:
                for axis in range(len(p)):
                    total += p[axis] if p[axis] < q[axis] else q[axis]
            sums[x_index, y_index] = total
    return sums


def compute_squared_euclidean(x: Array, y: Array) -> Array:
    """Compute Σ (p − q)²."""
    return _compute_pairwise_sums(x, y, _SQUARED_DIFFERENCE)


def compute_chi_square(x: Array, y: Array) -> Array:
    """Compute Σ (p − q)² / (p + q) for non-negative rows, with 0/0 = 0. It is in [0, 2] for rows that sum to 1."""
    return _compute_pairwise_sums(x, y, _CHI_SQUARE)


def compute_intersection(x: Array, y: Array) -> Array:
    """Compute the histogram intersection Σ min(p, q), a similarity. It is in [0, 1] for histograms that sum to 1."""
    return _compute_pairwise_sums(x, y, _MINIMUM)


@jit_compile
def _compute_chebyshev(x: Array, y_transposed: Array) -> Array:
    """Compute max |p − q|. The second array is (d, m), so that the inner loop is contiguous."""
    distances = np.zeros((len(x), y_transposed.shape[1]), np.float32)
    for x_index in range(len(x)):
        row = distances[x_index]
        for axis in range(x.shape[1]):
            x_value, y_values = x[x_index, axis], y_transposed[axis]
            for y_index in range(len(row)):
                row[y_index] = max(row[y_index], abs(x_value - y_values[y_index]))
    return distances


def compute_kolmogorov(x: Array, y: Array) -> Array:
    """Compute max |cumsum(p) − cumsum(q)|. It is in [0, 1] for histograms that sum to 1."""
    return _compute_chebyshev(x.cumsum(axis=1), np.ascontiguousarray(y.cumsum(axis=1).T))


def compute_kullback_leibler(x: Array, y: Array) -> Array:
    """Compute the symmetric divergence Σ (p − q)(log p − log q), with `KL_SMOOTHING` added to every bin."""
    p, q = x.astype(float) + KL_SMOOTHING, y.astype(float) + KL_SMOOTHING
    log_p, log_q = np.log(p), np.log(q)
    return ((p * log_p).sum(axis=1)[:, None] + (q * log_q).sum(axis=1) - p @ log_q.T - log_p @ q.T).astype(np.float32)
