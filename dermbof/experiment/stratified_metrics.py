"""Metrics per class, per subgroup and per lesion. They are computed on demand, so a sweep stores none of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dermbof.datasets.subgroups import SubgroupLevel
from dermbof.experiment.protocol import EvaluationProtocol
from dermbof.experiment.results import ConfigurationResult
from dermbof.io.serialization import Array
from dermbof.metrics.classification import Predictions
from dermbof.metrics.intervals import compute_metrics_with_intervals
from dermbof.metrics.threshold_shifts import resample_threshold_shifts
from dermbof.stacking.base import ClassifierOutput
from dermbof.stacking.thresholds import Threshold

MetricRow = dict[str, Any]


def compute_class_metrics(result: ConfigurationResult) -> Iterator[MetricRow]:
    """Yield the rows of `classes.csv`: the one-vs-rest metrics of each class."""
    predictions = result.predictions
    bootstrap_samples = result.bootstrap_samples
    for class_index, name in enumerate(result.protocol.samples.classes.names):
        if not predictions.is_binary():
            metrics = compute_metrics_with_intervals(predictions.binarize_one_vs_rest(class_index), bootstrap_samples)
        elif class_index == 1:
            metrics = {key: value for key, value in result.metrics.items() if key != "auc_p"}
        else:
            # For the negative class, sensitivity and specificity are swapped.
            swapped_shifts = resample_threshold_shifts(predictions, bootstrap_samples)[::-1]
            swapped_predictions = predictions.binarize_one_vs_rest(class_index)
            metrics = compute_metrics_with_intervals(swapped_predictions, bootstrap_samples, swapped_shifts)
        yield {"class": name, "count": int(np.count_nonzero(predictions.truth == class_index)), **metrics}


def compute_subgroup_metrics(
    result: ConfigurationResult, levels: Sequence[SubgroupLevel] | None = None
) -> Iterator[MetricRow]:
    """Yield the rows of `subgroups.csv`. The thresholds are those that were fitted on all subgroups together.

    `levels` defaults to all subgroups of the protocol of `result`.
    """
    protocol = result.protocol
    if levels is None:
        levels = protocol.subgroups
    if not levels:
        return
    threshold_shifts = resample_threshold_shifts(result.predictions, protocol.bootstrap_samples)
    for level in levels:
        predictions = result.predictions.select_rows(level.indices)
        bootstrap_samples = result.bootstrap_samples.select_rows(level.indices)
        yield {
            "column": level.column,
            "value": level.value,
            "count": len(level.indices),
            "positives": int(predictions.truth.sum()) if predictions.is_binary() else "",
            **compute_metrics_with_intervals(predictions, bootstrap_samples, threshold_shifts),
        }


def _compute_lesion_means(lesion_indices: Array, values: Array) -> Array:
    """Replace each row of the 2-D `values` by the mean of the rows of its lesion."""
    dense_indices = np.unique(lesion_indices, return_inverse=True)[1]
    sums = np.column_stack([np.bincount(dense_indices, column) for column in values.T])
    return (sums / np.bincount(dense_indices)[:, None])[dense_indices]


def _average_by_lesion(output: ClassifierOutput, lesion_indices: Array) -> ClassifierOutput:
    """Give each image the mean score of its lesion, and the class that this score predicts."""
    scores = _compute_lesion_means(lesion_indices, output.scores)
    if np.isnan(output.threshold):  # The predicted classes were not derived from these scores: use a majority vote.
        positive_fractions = _compute_lesion_means(lesion_indices, output.predicted[:, None])[:, 0]
        return ClassifierOutput(scores, (positive_fractions >= 0.5).astype(int))
    if output.balanced_scores is None:
        return ClassifierOutput(scores, (scores[:, 0] >= output.threshold).astype(int))
    return ClassifierOutput(scores, _compute_lesion_means(lesion_indices, output.balanced_scores).argmax(axis=1))


def pool_by_lesion(
    protocol: EvaluationProtocol, outputs: Sequence[ClassifierOutput], threshold: Threshold
) -> tuple[Predictions, Array]:
    """Pool the `outputs`, one per split, after averaging the scores of each lesion.

    Returns
    -------
    predictions : Predictions
        One row per lesion.
    positions : ndarray
        The position of each lesion's first image in `protocol.test_indices`.
    """
    positions = np.unique(protocol.lesion_indices[protocol.test_indices], return_index=True)[1]
    averaged_outputs = [
        _average_by_lesion(output, protocol.lesion_indices[split.test])
        for split, output in zip(protocol.splits, outputs, strict=True)
    ]
    return protocol.pool_predictions(averaged_outputs, threshold).select_rows(positions), positions


def compute_lesion_metrics(result: ConfigurationResult) -> MetricRow | None:
    """Return the metrics with each lesion counted once, or None if no test lesion has several images."""
    protocol = result.protocol
    if len(np.unique(protocol.lesion_indices[protocol.test_indices])) == len(protocol.test_indices):
        return None
    outputs = [fold_result.output for fold_result in result.fold_results]
    predictions, positions = pool_by_lesion(protocol, outputs, result.configuration.config.threshold)
    metrics = compute_metrics_with_intervals(predictions, result.bootstrap_samples.select_rows(positions))
    return {"count": len(positions), **metrics}
