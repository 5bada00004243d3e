"""Export of fitted scikit-learn classifiers to plain arrays, which load without pickle under any library version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from dermbof.classifiers.base import VOTE_SMOOTHING, FittedClassifier, convert_votes_to_log_odds, normalize_logits
from dermbof.classifiers.logistic import LinearModel
from dermbof.classifiers.svm import FittedSvm
from dermbof.classifiers.trees import BoostedTrees, Forest, PackedTrees, Tree
from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


@dataclass(frozen=True)
class BiasedBoostedTrees(FittedClassifier, name="shifted", version=1):
    """Boosted trees whose initial prediction is the (1 or classes,) `bias` instead of 0."""

    trees: BoostedTrees
    bias: Array

    def decision_function(self, x: Array) -> Array:
        return normalize_logits(self.trees.decision_function(x) + self.bias)


@dataclass(frozen=True)
class MultilayerPerceptron(FittedClassifier, name="perceptron", version=1):
    """The forward pass of an `MLPClassifier`. Its decision values are the smoothed log odds of its probabilities.

    Attributes
    ----------
    weights : list of (inputs, outputs) arrays
        One per layer. The last layer has one output for two classes.
    biases : list of (outputs,) arrays
    activation : str
        The key in `ACTIVATIONS` of the hidden layers' activation function.
    """

    weights: list[Array]
    biases: list[Array]
    activation: str

    def decision_function(self, x: Array) -> Array:
        for weights, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = ACTIVATIONS[self.activation](x @ weights + bias)
        logits = (x @ self.weights[-1] + self.biases[-1]).astype(float)
        probabilities = expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
        return convert_votes_to_log_odds(probabilities, VOTE_SMOOTHING)


def _export_linear(estimator: Any) -> FittedClassifier:
    coefficients = np.atleast_2d(estimator.coef_).T.astype(float)
    return LinearModel(coefficients, np.atleast_1d(estimator.intercept_).astype(float))


def _export_forest(estimator: Any) -> FittedClassifier:
    """Export a forest, or a single tree as a forest of one."""
    return Forest(PackedTrees.from_sklearn(getattr(estimator, "estimators_", [estimator])), VOTE_SMOOTHING)


def _add_initial_prediction(estimator: Any, trees: BoostedTrees) -> FittedClassifier:
    """Recover the constant initial prediction, as the difference between `estimator` and `trees` at the origin."""
    origin = np.zeros((1, estimator.n_features_in_), np.float32)
    [bias] = estimator.decision_function(origin).reshape(1, -1) - trees.decision_function(origin)
    return BiasedBoostedTrees(trees, bias)


def _export_gradient_boosting(estimator: Any) -> FittedClassifier:
    trees = PackedTrees.from_sklearn(estimator.estimators_.ravel())
    return _add_initial_prediction(estimator, BoostedTrees(trees, len(estimator.estimators_), estimator.learning_rate))


def _convert_histogram_tree(nodes: Array) -> Tree:
    """Convert the structured node array of one predictor of a `HistGradientBoostingClassifier`."""
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(int)
    children[nodes["is_leaf"].astype(bool)] = -1
    depth = int(nodes["depth"].max())
    return Tree(children, nodes["feature_idx"], nodes["num_threshold"], nodes["value"][:, None], depth)


def _export_histogram_boosting(estimator: Any) -> FittedClassifier:
    iterations = estimator._predictors
    trees = [_convert_histogram_tree(predictor.nodes) for predictors in iterations for predictor in predictors]
    # The leaf values already include the learning rate.
    return _add_initial_prediction(estimator, BoostedTrees(PackedTrees.from_trees(trees), len(iterations), 1.0))


def _export_svc(estimator: Any) -> FittedClassifier:
    if estimator.kernel == "linear":
        return _export_linear(estimator)
    vectors = estimator.support_vectors_
    origin = np.zeros(vectors.shape[1], np.float32)
    return FittedSvm("rbf", estimator._gamma, origin, vectors, estimator.dual_coef_.T, estimator.intercept_)


def _export_mlp(estimator: Any) -> FittedClassifier:
    return MultilayerPerceptron(estimator.coefs_, estimator.intercepts_, estimator.activation)


EXPORTERS: dict[str, Callable[[Any], FittedClassifier]] = {
    "LogisticRegression": _export_linear,
    "LogisticRegressionCV": _export_linear,
    "RidgeClassifier": _export_linear,
    "RidgeClassifierCV": _export_linear,
    "SGDClassifier": _export_linear,
    "Perceptron": _export_linear,
    "LinearSVC": _export_linear,
    "LinearDiscriminantAnalysis": _export_linear,
    "DecisionTreeClassifier": _export_forest,
    "ExtraTreeClassifier": _export_forest,
    "RandomForestClassifier": _export_forest,
    "ExtraTreesClassifier": _export_forest,
    "GradientBoostingClassifier": _export_gradient_boosting,
    "HistGradientBoostingClassifier": _export_histogram_boosting,
    "MLPClassifier": _export_mlp,
    "SVC": _export_svc,
    "NuSVC": _export_svc,
}
"""The export function of each scikit-learn class, by class name."""


def _is_exportable(estimator: Any, class_count: int) -> bool:
    estimator_type = type(estimator)
    if not estimator_type.__module__.startswith("sklearn.") or estimator_type.__name__ not in EXPORTERS:
        return False
    if EXPORTERS[estimator_type.__name__] is _export_svc:
        return class_count <= 2 and estimator.kernel in ("linear", "rbf")
    return True


def check_exportable(name: str, estimator: Any, class_count: int) -> None:
    """Raise `InputError` unless `estimator`, which may be unfitted, can be exported for `class_count` classes."""
    if not _is_exportable(estimator, class_count):
        raise InputError(
            f"{name} cannot be stored in a model file, which does not use pickle. 'run' and 'sweep' can use it. Model "
            "files support all built-in classifiers; scikit-learn's linear models, trees, forests, gradient boosting "
            "and MLPClassifier; and SVC for two classes with a linear or rbf kernel."
        )


def export_estimator(name: str, estimator: Any) -> FittedClassifier:
    """Convert a fitted estimator to a serialisable classifier.

    Parameters
    ----------
    name : str
        The estimator's name in the config, for error messages.
    estimator : object

    Raises
    ------
    InputError
        If its class is not supported, or its attributes differ in the installed version of scikit-learn.
    """
    check_exportable(name, estimator, len(getattr(estimator, "classes_", ())))
    try:
        return EXPORTERS[type(estimator).__name__](estimator)
    except (AttributeError, KeyError, ValueError) as error:  # Two exporters read private attributes.
        raise InputError(f"{name} of this version of scikit-learn cannot be stored in a model file") from error
