"""The results of an experiment, and the selection of a sweep's best configuration."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dermbof.config.loader import RawConfig
from dermbof.core.messages import Message
from dermbof.experiment.plan import SweepConfiguration
from dermbof.experiment.plugin_inventory import PluginInventory
from dermbof.experiment.protocol import EvaluationProtocol
from dermbof.metrics.bootstrap import BootstrapSamples
from dermbof.metrics.classification import PRIMARY_METRICS, Predictions, compute_selection_score
from dermbof.metrics.intervals import compute_metrics_with_intervals, compute_paired_difference, estimate_metrics
from dermbof.metrics.selection import compute_selection_corrected_metrics
from dermbof.model_selection.folds import FitError, FoldResult

ConfigurationFailure = tuple[SweepConfiguration, FitError]


@dataclass(frozen=True)
class ConfigurationResult:
    """The result of one configuration that ran on all splits.

    Attributes
    ----------
    configuration : SweepConfiguration
    protocol : EvaluationProtocol
    fold_results : sequence of FoldResult
        One item per split.
    predictions : Predictions
        The pooled predictions of the test rows.
    metrics : dict of str to float
        The point estimates and the bounds of their intervals.
    candidate_count : int
        The number of configurations from which this one was selected. The intervals are Bonferroni-corrected for it.
    """

    configuration: SweepConfiguration
    protocol: EvaluationProtocol
    fold_results: Sequence[FoldResult]
    predictions: Predictions
    metrics: dict[str, float]
    candidate_count: int = 1

    @classmethod
    def from_fold_results(
        cls, configuration: SweepConfiguration, protocol: EvaluationProtocol, fold_results: Sequence[FoldResult]
    ) -> "ConfigurationResult":
        """Pool the `fold_results`, one per split, and compute their metrics."""
        outputs = [fold_result.output for fold_result in fold_results]
        predictions = protocol.pool_predictions(outputs, configuration.config.threshold)
        metrics = compute_metrics_with_intervals(predictions, protocol.bootstrap_samples)
        return cls(configuration, protocol, fold_results, predictions, metrics)

    @property
    def bootstrap_samples(self) -> BootstrapSamples:
        """The protocol's bootstrap samples, with this result's `candidate_count`."""
        return replace(self.protocol.bootstrap_samples, candidate_count=self.candidate_count)

    def adjust_for_selection(self, candidate_count: int) -> "ConfigurationResult":
        """Return this result with its intervals and p-value Bonferroni-corrected for `candidate_count` candidates."""
        selected = replace(self, candidate_count=candidate_count)
        metrics = self.metrics | compute_metrics_with_intervals(self.predictions, selected.bootstrap_samples)
        if "auc_p" in metrics:
            metrics["auc_p"] = min(metrics["auc_p"] * candidate_count, 1.0)
        return replace(selected, metrics=metrics)


@dataclass(frozen=True)
class Selection:
    """The best of `candidate_count` results on the same test images, and its metrics corrected for selection bias."""

    best: ConfigurationResult
    candidate_count: int
    corrected_metrics: dict[str, float]


@dataclass(frozen=True)
class ExperimentResults:
    """The results of all configurations of a config.

    Attributes
    ----------
    raw_config : RawConfig
        The config with its defaults filled in.
    identity : str
        A digest of the configurations, the data and the code.
    is_sweep : bool
    protocols : list of EvaluationProtocol
        One item per cohort.
    results : list of ConfigurationResult
    failures : list of (SweepConfiguration, FitError)
    selections : list of Selection
        For a sweep, one item per set of test images.
    run_notes : sequence of Message
        The notes from fitting and predicting. The notes from sample preparation are in `Cohort.notes`.
    plugins : PluginInventory
    """

    raw_config: RawConfig
    identity: str
    is_sweep: bool
    protocols: list[EvaluationProtocol]
    results: list[ConfigurationResult]
    failures: list[ConfigurationFailure]
    selections: list[Selection]
    run_notes: Sequence[Message] = ()
    plugins: PluginInventory = field(default_factory=PluginInventory)

    def get_primary_results(self) -> list[ConfigurationResult]:
        """Return a single run's result, or a sweep's best result for each set of test images."""
        return [selection.best for selection in self.selections] or self.results[:1]

    def get_comparable_results(self, reference: ConfigurationResult) -> list[ConfigurationResult]:
        """Return the results with the same test images as `reference`, including `reference` itself."""
        return [result for result in self.results if result.protocol.test_digest == reference.protocol.test_digest]

    def get_notes(self) -> list[Message]:
        """Return the distinct notes of all cohorts, followed by `run_notes`."""
        return [*collect_notes(self.protocols), *self.run_notes]

    def get_exclusions(self) -> dict[str, str]:
        """Return the reason for each image that some cohort excludes, by id or file name."""
        return {name: reason for protocol in self.protocols for name, reason in protocol.cohort.excluded.items()}


def collect_notes(protocols: Sequence[EvaluationProtocol]) -> list[Message]:
    """Return the distinct notes of the cohorts of `protocols`."""
    return list(dict.fromkeys(note for protocol in protocols for note in protocol.cohort.notes))


def rank_results(results: Sequence[ConfigurationResult]) -> list[ConfigurationResult]:
    """Sort `results` by the config's `select_by`, the best first. Ties keep their order."""
    metric_values = np.array([[result.metrics[metric] for result in results] for metric in PRIMARY_METRICS])
    scores = compute_selection_score(metric_values, results[0].configuration.config.select_by)
    return [results[index] for index in np.argsort(-scores, kind="stable")]


def select_best_result(results: Sequence[ConfigurationResult]) -> ConfigurationResult:
    """Return the result that is best by the config's `select_by`."""
    return rank_results(results)[0]


def compute_auc_gain(result: ConfigurationResult, selection: Selection | None, baseline: Predictions) -> list[float]:
    """Return the AUC of `result` minus that of `baseline`, and the lower and upper bound of the paired interval.

    If `selection` is given, its estimate of the selection bias is subtracted from all three values.
    """
    bootstrap_samples = result.protocol.bootstrap_samples
    optimism = result.metrics["auc"] - selection.corrected_metrics["auc"] if selection else 0
    difference = compute_paired_difference(
        estimate_metrics(baseline, bootstrap_samples), estimate_metrics(result.predictions, bootstrap_samples)
    )
    return [difference[key] - optimism for key in ("auc", "auc_low", "auc_high")]


def select_per_test_set(results: Sequence[ConfigurationResult]) -> list[Selection]:
    """Group `results` by their test images, and select the best result for each set of test images."""
    results_by_test_set = defaultdict(list)
    for result in results:
        results_by_test_set[result.protocol.test_digest].append(result)
    selections = []
    for candidates in results_by_test_set.values():
        corrected_metrics = compute_selection_corrected_metrics(
            [candidate.predictions for candidate in candidates],
            candidates[0].protocol.bootstrap_samples,
            candidates[0].configuration.config.select_by,
        )
        best = select_best_result(candidates).adjust_for_selection(len(candidates))
        selections.append(Selection(best, len(candidates), corrected_metrics))
    return selections
