"""Classifiers on feature vectors, with class balancing and augmented views, and a branch that wraps them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from dermbof.classifiers.base import Classifier, FittedClassifier, PrecomputedKernelFit
from dermbof.classifiers.class_balancing import Balance, balance_classes, compute_sample_weights
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array
from dermbof.stacking.branch import (
    Branch,
    FittedBranch,
    HeldOutFit,
    InnerSplits,
    LabelledSamples,
    TrainingIndices,
    collect_held_out_values,
)


def average_decision_values(classifier: FittedClassifier | None, x: Array) -> Array:
    """Average the decision values of the (views, n, d) vectors `x` over the views.

    Without a `classifier`, the vectors of the first view are the decision values.
    """
    if classifier is None:
        return x[0]
    return np.mean([classifier.decision_function(view_vectors) for view_vectors in x], axis=0)


@dataclass(frozen=True)
class ClassifierTrainer:
    """Fits `classifier` on (views, n, d) vectors, with each view of a sample as a training row.

    A held-out sample's decision values are averaged over its first `test_view_count` views.
    """

    classifier: Classifier
    balance: Balance = "weights"
    test_view_count: int = 1

    def fit(self, x: Array, y: Array, rng: np.random.Generator) -> FittedClassifier:
        """Fit the classifier to the (n,) labels `y`. Oversampling replaces unsupported sample weights."""
        balance = self.balance
        if balance == "weights" and not self.classifier.supports_sample_weights():
            balance = "oversample"
        rows, labels, weights = balance_classes(x.reshape(-1, x.shape[2]), np.tile(y, len(x)), balance, rng)
        return self.classifier.fit(rows, labels, weights, rng)

    def _fit_precomputed_kernel(self, x: Array, y: Array, rng: np.random.Generator) -> PrecomputedKernelFit | None:
        """Fit the classifier with a reusable kernel matrix, or return None if that is not supported.

        The matrix's rows are ordered by view, and then by sample.
        """
        if self.balance == "oversample":
            return None
        labels = np.tile(y, len(x))
        weights = compute_sample_weights(labels, self.balance)
        return self.classifier.fit_with_precomputed_kernel(x.reshape(-1, x.shape[2]), labels, weights, rng)

    def fit_with_held_out(
        self, x: Array, y: Array, splits: InnerSplits, rng: np.random.Generator
    ) -> tuple[FittedClassifier, Array, Array]:
        """Fit the classifier on all samples and on each of `splits`, sharing one kernel matrix if possible.

        Returns
        -------
        classifier : FittedClassifier
            The fit on all samples.
        positions, decision_values : ndarray
            As in a `HeldOutFit`.
        """
        kernel_fit = self._fit_precomputed_kernel(x, y, deepcopy(rng))
        view_offsets = len(y) * np.arange(len(x))[:, None]

        def score_split(train: Array, test: Array) -> Array:
            if kernel_fit is None:
                inner_classifier = self.fit(x[:, train], y[train], deepcopy(rng))
                return average_decision_values(inner_classifier, x[: self.test_view_count, test])
            weights = compute_sample_weights(np.tile(y[train], len(x)), self.balance)
            train_rows = (view_offsets + train).ravel()
            test_rows = (view_offsets[: self.test_view_count] + test).ravel()
            values = kernel_fit.compute_held_out_values(train_rows, weights, test_rows)
            return values.reshape(-1, len(test), values.shape[1]).mean(axis=0)

        classifier = kernel_fit.fitted if kernel_fit else self.fit(x, y, deepcopy(rng))
        return classifier, *collect_held_out_values(splits, score_split)


@dataclass(frozen=True)
class VectorSamples:
    """Samples whose features are in memory. Each of `blocks` has the shape (n, d) or (views, n, d)."""

    blocks: Sequence[Array]

    def get_vectors(self, block_index: int, indices: Array) -> Array:
        """Return the (views, len(indices), d) vectors of one block."""
        block = self.blocks[block_index]
        views = block if block.ndim == 3 else block[None]
        return views.take(indices, axis=1)

    def get_all_indices(self) -> Array:
        """Return the index of every sample."""
        return np.arange(self.blocks[0].shape[-2])


@dataclass(frozen=True)
class LabelledVectors(VectorSamples, LabelledSamples):
    """`VectorSamples` with the labels and groups that a fit needs."""


@dataclass(frozen=True)
class FittedVectorBranch(FittedBranch, Serializable, name="vector branch", version=1):
    """A classifier on one block of `VectorSamples`. Without a `classifier`, the block holds the decision values."""

    block_index: int
    classifier: FittedClassifier | None = None
    test_view_count: int = 1

    def decision_function(self, samples: VectorSamples, indices: Array) -> Array:
        x = samples.get_vectors(self.block_index, indices)
        return average_decision_values(self.classifier, x[: self.test_view_count])


@dataclass(frozen=True)
class VectorBranch(Branch):
    """A branch that fits a classifier on one block of `LabelledVectors`."""

    trainer: ClassifierTrainer
    block_index: int = 0

    def fit(
        self, samples: LabelledVectors, train_indices: TrainingIndices, rng: np.random.Generator
    ) -> FittedVectorBranch:
        indices = train_indices.labelled
        classifier = self.trainer.fit(samples.get_vectors(self.block_index, indices), samples.y[indices], rng)
        return FittedVectorBranch(self.block_index, classifier, self.trainer.test_view_count)

    def fit_with_held_out(
        self, samples: LabelledVectors, train_indices: TrainingIndices, splits: InnerSplits, rng: np.random.Generator
    ) -> HeldOutFit:
        indices = train_indices.labelled
        x = samples.get_vectors(self.block_index, indices)
        classifier, positions, values = self.trainer.fit_with_held_out(x, samples.y[indices], splits, rng)
        branch = FittedVectorBranch(self.block_index, classifier, self.trainer.test_view_count)
        return HeldOutFit(branch, positions, values)
