"""Decision trees, random forests and gradient boosting, fitted by scikit-learn and stored as plain arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import VOTE_SMOOTHING, Classifier, FittedClassifier, convert_votes_to_log_odds
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array

SINGLE_TREE_SMOOTHING = 0.05
"""Larger than `VOTE_SMOOTHING`, since one leaf is weaker evidence than the mean of a forest."""


class Tree(NamedTuple):
    """One binary decision tree, whose root is node 0.

    Attributes
    ----------
    children : (nodes, 2) int array
        The indices of the left and right child. They are negative at a leaf.
    feature, threshold : (nodes,) arrays
        A sample goes to the right child if x[feature] > threshold.
    value : (nodes, outputs) array
    depth : int
    """

    children: Array
    feature: Array
    threshold: Array
    value: Array
    depth: int

    @classmethod
    def from_sklearn(cls, estimator: Any) -> "Tree":
        """Convert a fitted scikit-learn decision tree."""
        tree = estimator.tree_
        children = np.column_stack([tree.children_left, tree.children_right])
        return cls(children, np.maximum(tree.feature, 0), tree.threshold, tree.value[:, 0], tree.max_depth)


@dataclass(frozen=True)
class PackedTrees(Serializable, name="trees", version=1):
    """The concatenated node arrays of several trees, with the index of each tree's root in `roots`.

    A leaf has itself as both children, so all trees can be traversed together in `depth` steps.
    """

    roots: Array
    depth: int
    children: Array
    feature: Array
    threshold: Array
    value: Array

    @classmethod
    def from_trees(cls, trees: Sequence[Tree]) -> "PackedTrees":
        """Concatenate the nodes of `trees`."""
        roots = np.cumsum([0] + [len(tree.children) for tree in trees[:-1]])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            node_indices = np.arange(len(tree.children))[:, None]
            children.append(root + np.where(tree.children < 0, node_indices, tree.children))
        return cls(
            roots,
            max(tree.depth for tree in trees),
            np.concatenate(children).astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value for tree in trees]),
        )

    @classmethod
    def from_sklearn(cls, estimators: Iterable[Any]) -> "PackedTrees":
        """Convert and concatenate fitted scikit-learn decision trees."""
        return cls.from_trees([Tree.from_sklearn(estimator) for estimator in estimators])

    def compute_leaf_values(self, x: Array) -> Array:
        """Return the (n, trees, outputs) values of the leaves that the (n, d) samples reach."""
        nodes = np.tile(self.roots, (len(x), 1))
        rows = np.arange(len(x))[:, None]
        for _ in range(self.depth):
            is_right = x[rows, self.feature[nodes]] > self.threshold[nodes]
            nodes = self.children[nodes, is_right.astype(np.intp)]
        return self.value[nodes]


@dataclass(frozen=True)
class Forest(FittedClassifier, name="forest", version=1):
    """Trees with class fractions in their leaves. Decision values are the smoothed log odds of the mean fractions."""

    trees: PackedTrees
    smoothing: float

    def decision_function(self, x: Array) -> Array:
        return convert_votes_to_log_odds(self.trees.compute_leaf_values(x).mean(axis=1), self.smoothing)


@dataclass(frozen=True)
class BoostedTrees(
    FittedClassifier, name="boosted trees", version=1, field_keys={"round_count": "rounds", "learning_rate": "rate"}
):
    """Regression trees, with the decision values learning_rate·Σ leaf value over the rounds.

    Each round has one tree for a binary task, and otherwise one tree per class.
    """

    trees: PackedTrees
    round_count: int
    learning_rate: float

    def decision_function(self, x: Array) -> Array:
        leaf_values = self.trees.compute_leaf_values(x).reshape(len(x), self.round_count, -1)
        return self.learning_rate * leaf_values.sum(axis=1)


def draw_sklearn_seed(rng: np.random.Generator) -> int:
    """Draw a `random_state` for a scikit-learn estimator."""
    return int(rng.integers(2**31))


class RandomForest(Classifier):
    """A random forest, in which each split considers √d of the d features."""

    holds_gil: ClassVar[bool] = True

    trees: int = Field(100, ge=1, le=10_000, description="The number of trees.")
    leaf: int = Field(2, ge=1, description="The minimum number of samples in a leaf.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> Forest:
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(self.trees, min_samples_leaf=self.leaf, random_state=draw_sklearn_seed(rng))
        model.fit(x, y, sample_weight=weights)
        return Forest(PackedTrees.from_sklearn(model.estimators_), VOTE_SMOOTHING)


class DecisionTree(Classifier):
    """One decision tree with the information gain criterion. It approximates C4.5, which some published methods use."""

    depth: int = Field(4, ge=1, le=50, description="The maximum depth.")
    leaf: int = Field(5, ge=1, description="The minimum number of samples in a leaf.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> Forest:
        from sklearn.tree import DecisionTreeClassifier

        model = DecisionTreeClassifier(
            criterion="entropy", max_depth=self.depth, min_samples_leaf=self.leaf, random_state=draw_sklearn_seed(rng)
        )
        model.fit(x, y, sample_weight=weights)
        return Forest(PackedTrees.from_sklearn([model]), SINGLE_TREE_SMOOTHING)


class GradientBoosting(Classifier):
    """Gradient boosting of shallow trees with the logistic loss. It approximates LogitBoost."""

    holds_gil: ClassVar[bool] = True

    rounds: int = Field(60, ge=1, le=5000, description="The number of boosting rounds.")
    depth: int = Field(2, ge=1, le=10, description="The maximum depth of each tree.")
    rate: float = Field(0.1, gt=0, le=1, description="The learning rate.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> BoostedTrees:
        from sklearn.ensemble import GradientBoostingClassifier

        model = GradientBoostingClassifier(
            n_estimators=self.rounds,
            max_depth=self.depth,
            learning_rate=self.rate,
            max_features="sqrt",
            init="zero",
            random_state=draw_sklearn_seed(rng),
        )
        model.fit(x, y, sample_weight=weights)
        return BoostedTrees(PackedTrees.from_sklearn(model.estimators_.ravel()), self.rounds, self.rate)
