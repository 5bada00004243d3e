"""Domain adaptation of a fitted source model, from a few labelled samples of a new site.

A target model is fitted on those samples alone. Let S and T be the log probabilities of the source and the target
model, each centred over the classes and scaled to unit variance. Then

    P(class) ∝ (the class's frequency at the site) · exp(slope·((1 − w)·S + w·T) + bias).

The target weight w is set to its posterior mean, given held-out values of T. With a few dozen samples, the most
probable w would be dominated by noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from dermbof.io.serialization import Array
from dermbof.splitters.group_folds import count_groups_per_class
from dermbof.stacking.base import ClassifierOutput, FittedMetaClassifier, StackedModel
from dermbof.stacking.branch import LabelledSamples, TrainingIndices
from dermbof.stacking.calibration import MIN_SLOPE
from dermbof.stacking.logistic_loss import LogisticLoss
from dermbof.stacking.stacking_classifier import StackingClassifier, apply_decision_rule

MIN_GROUPS_PER_CLASS = 3
"""A class with fewer groups at the new site is predicted by the source model alone."""
TARGET_WEIGHT_GRID = np.linspace(0, 1, 11)
BIAS_PRIOR_STD, SLOPE_PRIOR_STD = 2.0, 3.0
PROBABILITY_OFFSET = 1e-9
"""Keeps the log of a probability finite."""


def _get_class_probabilities(output: ClassifierOutput) -> Array:
    """Return (n, classes) probabilities. With more than two classes, they assume equal priors."""
    if output.balanced_scores is not None:
        return output.balanced_scores
    return np.hstack([1 - output.scores, output.scores])


def _compute_centered_log_probabilities(
    source_probabilities: Array, target_probabilities: Array, target_classes: Array
) -> Array:
    """Return the centred log probabilities S and T of the module docstring, unscaled, with shape (2, n, classes).

    The target model only redistributes the probability that the source model assigns to `target_classes`.
    """
    redistributed = source_probabilities.copy()
    total = source_probabilities[:, target_classes].sum(axis=1, keepdims=True)
    redistributed[:, target_classes] = target_probabilities * total
    log_probabilities = np.log(np.array([source_probabilities, redistributed]) + PROBABILITY_OFFSET)
    return log_probabilities - log_probabilities.mean(axis=2, keepdims=True)


class _MixtureFit(NamedTuple):
    """The (2,) `slopes` of S and T, the (classes,) `bias`, and the negative log posterior at these values."""

    slopes: Array
    bias: Array
    loss: float


def _fit_mixture(log_probabilities: Array, y: Array, frequencies: Array, target_weight: float) -> _MixtureFit:
    """Fit one slope for all classes and one bias per class, under Gaussian priors, at a fixed `target_weight`."""
    class_count = len(frequencies)
    stds = np.maximum(np.sqrt(log_probabilities.var(axis=1).mean(axis=1)), 1e-6)
    mixing_weights = np.array([1 - target_weight, target_weight]) / stds
    logits = np.tensordot(mixing_weights, log_probabilities, 1).T

    parameter_map = np.zeros((2 * class_count, 1 + class_count))
    parameter_map[0::2, 0] = 1
    parameter_map[1::2, 1:] = np.eye(class_count)
    loss = LogisticLoss(
        features=np.stack([logits, np.ones_like(logits)], axis=2),
        targets=y == np.arange(class_count)[:, None],
        weights=np.ones(len(y)),
        penalty=np.diag(np.append(SLOPE_PRIOR_STD, np.full(class_count, BIAS_PRIOR_STD)) ** -2.0),
        parameter_map=parameter_map,
        offsets=np.log(frequencies)[:, None],
    )
    start = np.append(1, np.zeros(class_count))
    parameters = loss.minimize(start, lower_bounds=np.append(MIN_SLOPE, np.full(class_count, -np.inf)))
    return _MixtureFit(parameters[0] * mixing_weights, parameters[1:] + np.log(frequencies), loss.evaluate(parameters))


@dataclass(frozen=True)
class AdaptedClassifier(
    FittedMetaClassifier,
    name="adapted",
    version=2,
    field_keys={"merge_matrix": "merged", "target": "local", "target_classes": "known", "target_weight": "share"},
):
    """The mixture of a source and a target meta-classifier.

    Attributes
    ----------
    source, target : FittedMetaClassifier
    source_branch_count : int
        The number of leading branches that belong to `source`. The others belong to `target`.
    merge_matrix : ndarray of shape (source classes, classes)
        1 where a class of the source counts as a class of the new site.
    target_classes : ndarray
        The classes that `target` was fitted on.
    slopes : ndarray of shape (2,)
        The coefficients of the source's and the target's centred log probabilities.
    bias : ndarray of shape (classes,)
    target_weight : float
        The weight w of the module docstring. `slopes` already includes it.
    threshold, priors
        As for `apply_decision_rule`.
    """

    source: FittedMetaClassifier
    target: FittedMetaClassifier
    source_branch_count: int
    merge_matrix: Array
    target_classes: Array
    slopes: Array
    bias: Array
    target_weight: float
    threshold: float
    priors: Array | None

    def predict(self, decision_values: Sequence[Array]) -> ClassifierOutput:
        source_output = self.source.predict(decision_values[: self.source_branch_count])
        target_output = self.target.predict(decision_values[self.source_branch_count :])
        log_probabilities = _compute_centered_log_probabilities(
            _get_class_probabilities(source_output) @ self.merge_matrix,
            _get_class_probabilities(target_output),
            self.target_classes,
        )
        scores = scipy.special.softmax(np.tensordot(self.slopes, log_probabilities, 1) + self.bias, axis=1)
        return apply_decision_rule(scores[:, 1:] if self.priors is None else scores, self.threshold, self.priors)

    def predict_target_only(self, decision_values: Sequence[Array]) -> ClassifierOutput:
        """Predict as `predict` does, but with the target model alone."""
        output = self.target.predict(decision_values[self.source_branch_count :])
        if self.priors is None:
            return output
        scores = np.zeros((len(output.scores), len(self.bias)))
        scores[:, self.target_classes] = _get_class_probabilities(output) * self.priors[self.target_classes]
        return apply_decision_rule(scores, self.threshold, self.priors)

    def get_summary(self) -> dict[str, float | str]:
        if self.priors is None:
            return {"local_share": self.target_weight, "threshold": self.threshold}
        return {"local_share": self.target_weight}


@dataclass(frozen=True)
class AdaptedModel(StackedModel):
    """An adapted model. Its `branches` are the source model's branches, followed by the target model's branches."""

    meta_classifier: AdaptedClassifier

    def predict_target_only(self, samples: object, indices: Array | None = None) -> ClassifierOutput:
        """Predict the samples at `indices`, by default all, with the target model alone."""
        return self.meta_classifier.predict_target_only(self.compute_decision_values(samples, indices))


def fit_adapted_model(
    source: StackedModel, merge_matrix: Array, stacking: StackingClassifier, samples: LabelledSamples, indices: Array
) -> AdaptedModel:
    """Adapt a fitted model to the samples at `indices`.

    Parameters
    ----------
    source : StackedModel
        The fitted model to adapt. It is not refitted.
    merge_matrix : ndarray of shape (source classes, classes)
        1 where a class of the source counts as a class of `samples`.
    stacking : StackingClassifier
        The unfitted target model. Its branches must give a held-out value for every training sample.
    samples : LabelledSamples
        The input of the branches of both models.
    indices : ndarray
        The training samples. At least two classes must have `MIN_GROUPS_PER_CLASS` groups among them.
    """
    y, class_count = samples.y[indices], merge_matrix.shape[1]
    target_classes = np.flatnonzero(count_groups_per_class(y, samples.groups[indices]) >= MIN_GROUPS_PER_CLASS)
    is_target_class = np.isin(y, target_classes)
    target, held_out_output = stacking.fit_with_held_out(
        replace(samples, y=np.searchsorted(target_classes, samples.y)),
        TrainingIndices.from_indices(indices[is_target_class]),
    )
    target_probabilities = _get_class_probabilities(target.predict(samples, indices))
    target_probabilities[is_target_class] = _get_class_probabilities(held_out_output)
    source_probabilities = _get_class_probabilities(source.predict(samples, indices)) @ merge_matrix
    log_probabilities = _compute_centered_log_probabilities(source_probabilities, target_probabilities, target_classes)

    frequencies = (np.bincount(y, minlength=class_count) + 1) / (len(y) + class_count)
    log_posteriors = [-_fit_mixture(log_probabilities, y, frequencies, weight).loss for weight in TARGET_WEIGHT_GRID]
    target_weight = float(scipy.special.softmax(log_posteriors) @ TARGET_WEIGHT_GRID)
    slopes, bias, _ = _fit_mixture(log_probabilities, y, frequencies, target_weight)

    threshold, priors = 0.5, None
    if class_count > 2:
        priors = np.ones(class_count) if stacking.balance == "none" else frequencies
    else:
        log_odds = (np.tensordot(slopes, log_probabilities, 1) + bias) @ (-1, 1)
        threshold = float(scipy.special.expit(stacking.threshold.select_threshold(log_odds, y == 1)))
    meta_classifier = AdaptedClassifier(
        source=source.meta_classifier,
        target=target.meta_classifier,
        source_branch_count=len(source.branches),
        merge_matrix=merge_matrix,
        target_classes=target_classes,
        slopes=slopes,
        bias=bias,
        target_weight=target_weight,
        threshold=threshold,
        priors=priors,
    )
    return AdaptedModel([*source.branches, *target.branches], meta_classifier)
