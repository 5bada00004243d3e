"""Class balancing by sample weights or by oversampling, for any classifier."""

from typing import Literal

import numpy as np

from dermbof.io.serialization import Array

Balance = Literal["weights", "oversample", "none"]
RELATIVE_NOISE_STD = 0.05
"""The standard deviation of the noise of an oversampled row, as a fraction of each feature's standard deviation."""


def compute_balanced_weights(y: Array) -> Array:
    """Compute the (n,) weights n / (classes·class size), which average 1 and give each class the same total."""
    class_sizes = np.bincount(y)
    return len(y) / (np.count_nonzero(class_sizes) * class_sizes[y])


def compute_sample_weights(y: Array, balance: Balance) -> Array:
    """Return the (n,) balanced weights if `balance` is `weights`, and otherwise ones."""
    return compute_balanced_weights(y) if balance == "weights" else np.ones(len(y))


def _oversample_minority_classes(x: Array, y: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Append copies of each class's rows, with Gaussian noise, until it is as large as the largest class."""
    class_sizes = np.bincount(y)
    indices_by_class = [
        np.resize(rng.permutation(np.flatnonzero(y == label)), class_sizes.max() - class_size)
        for label, class_size in enumerate(class_sizes)
    ]
    indices = np.concatenate(indices_by_class)
    noise = rng.standard_normal((len(indices), x.shape[1]), np.float32)
    synthetic_rows = x[indices] + RELATIVE_NOISE_STD * x.std(axis=0) * noise
    if x.min() >= 0:  # Histograms must stay non-negative.
        synthetic_rows = np.maximum(synthetic_rows, 0)
    return np.vstack([x, synthetic_rows]), np.concatenate([y, y[indices]])


def balance_classes(x: Array, y: Array, balance: Balance, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Balance a training set.

    Parameters
    ----------
    x : (n, d) float32 array
    y : (n,) int array
    balance : {"weights", "oversample", "none"}
    rng : Generator
        Used only for oversampling.

    Returns
    -------
    x, y, weights : arrays
        The arguments of `Classifier.fit`. Oversampled rows follow the n original ones.
    """
    if balance == "oversample":
        x, y = _oversample_minority_classes(x, y, rng)
    return x, y, compute_sample_weights(y, balance)
