"""The interface of a branch: a model that is fitted on training samples and outputs decision values.

The type of `samples` depends on the branch. The branches of a pipeline read cached features (`models/branch.py`), and a
`VectorBranch` reads a matrix. Fusion, calibration and thresholds use only the decision values, not the features.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dermbof.io.serialization import Array

MetadataValues = Mapping[str, str]
"""One sample's row of the metadata table, by column name."""
InnerSplits = Sequence[tuple[Array, Array]]
"""The (train, test) pairs of an inner cross-validation, as positions in `TrainingIndices.labelled`."""


@dataclass(frozen=True, kw_only=True)
class LabelledSamples:
    """The base class of training `samples`: each sample's class index `y`, its group and, optionally, its metadata."""

    y: Array
    groups: Array
    metadata: Sequence[MetadataValues] = ()


@dataclass(frozen=True)
class TrainingIndices:
    """The samples that a fit may read, as ascending indices. Each field is a subset of the one before it.

    Attributes
    ----------
    all : ndarray
        The whole training set, for unsupervised steps.
    supervised : ndarray
        The samples that any supervised step may read, including an encoder that is fitted to labels other than `y`.
    labelled : ndarray
        The samples whose `y` the classifier is fitted to. It is smaller than `supervised` if a checklist criterion has
        missing labels.
    """

    all: Array
    supervised: Array
    labelled: Array

    @classmethod
    def from_indices(cls, indices: Array, labelled: Array | None = None) -> Self:
        """Create a training set whose supervised steps read the subset `labelled`, by default all of `indices`."""
        labelled = indices if labelled is None else labelled
        return cls(indices, labelled, labelled)

    def select_inner_fold(self, positions: Array) -> Self:
        """Restrict all supervised steps to the samples at `positions` of `labelled`."""
        return self.from_indices(self.all, self.labelled[positions])


class FittedBranch(ABC):
    """The result of `Branch.fit`."""

    @abstractmethod
    def decision_function(self, samples: Any, indices: Array) -> Array:
        """Compute the decision values of the samples at `indices`.

        Returns
        -------
        ndarray of shape (len(indices), 1) or (len(indices), classes)
            With two classes, there is one column, and a value above 0 indicates the positive class. Each row depends
            only on its own sample.
        """


class HeldOutFit(NamedTuple):
    """A fitted branch, and decision values of its training samples from fits that did not see their groups.

    Attributes
    ----------
    branch : FittedBranch
        The branch that predicts new samples.
    positions : ndarray of shape (m,)
        The positions in `TrainingIndices.labelled` that have a held-out value, in any order.
    decision_values : ndarray of shape (m, 1) or (m, classes)
        The value at each of `positions`.
    """

    branch: FittedBranch
    positions: Array
    decision_values: Array


def collect_held_out_values(splits: InnerSplits, score_split: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
    """Return the test positions of all `splits`, and their decision values from `score_split(train, test)`."""
    positions = np.concatenate([test for _, test in splits])
    return positions, np.concatenate([score_split(train, test) for train, test in splits])


class Branch(ABC):
    """An unfitted model whose decision values are fused with those of other branches."""

    @abstractmethod
    def fit(self, samples: Any, train_indices: TrainingIndices, rng: np.random.Generator) -> FittedBranch:
        """Fit the branch to `samples.y` at `train_indices.labelled`.

        Parameters
        ----------
        samples : LabelledSamples
            The labels at `train_indices.labelled` are consecutive class indices from 0, and include every class.
        train_indices : TrainingIndices
            No sample outside these indices may affect the result.
        rng : Generator
            The source of the fit's randomness.
        """

    def fit_with_held_out(
        self, samples: Any, train_indices: TrainingIndices, splits: InnerSplits, rng: np.random.Generator
    ) -> HeldOutFit:
        """Fit the branch as `fit` does, and compute held-out decision values for the calibration.

        By default, the branch is refitted on each of `splits`, from the same state of `rng`. A branch that is expensive
        to fit can override this method, and return only the values of `splits[0]`, or the held-out values of its
        ensemble members. The calibration uses the samples for which every branch has a value.
        """

        def score_split(train: Array, test: Array) -> Array:
            inner_branch = self.fit(samples, train_indices.select_inner_fold(train), deepcopy(rng))
            return inner_branch.decision_function(samples, train_indices.labelled[test])

        fitted_branch = self.fit(samples, train_indices, deepcopy(rng))
        return HeldOutFit(fitted_branch, *collect_held_out_values(splits, score_split))
