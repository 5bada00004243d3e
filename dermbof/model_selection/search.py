"""The config key `tune`: a grid search over pipelines, by cross-validation within a training set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dermbof.config.grid import expand_grid
from dermbof.config.loader import RawConfig
from dermbof.config.schema import Config
from dermbof.core.component import format_config_value
from dermbof.core.random import RandomStream, create_rng
from dermbof.features.specs import FeatureSpec, HashableSpec, deduplicate_specs
from dermbof.io.serialization import Array
from dermbof.metrics.classification import Predictions, compute_metrics, compute_nanmean, compute_selection_score
from dermbof.models.encoder_cache import EncoderCache, EncoderSpec
from dermbof.models.fitting import fit_and_predict
from dermbof.models.pipeline import Pipeline, build_pipeline
from dermbof.splitters.group_folds import INNER_FOLD_COUNT, split_inner_folds
from dermbof.stacking.branch import TrainingIndices


@dataclass(frozen=True)
class GridSearch(HashableSpec):
    """The candidate pipelines from which each fold selects one. Without `tune`, there is a single candidate.

    Attributes
    ----------
    candidates : tuple of Pipeline
    candidate_parameters : tuple of dict
        Each candidate's values of the tuned keys, as text.
    config : Config
    """

    candidates: tuple[Pipeline, ...]
    candidate_parameters: tuple[dict[str, str], ...]
    config: Config

    def _get_key_components(self) -> tuple[Any, ...]:
        tuning = (self.candidate_parameters, self.config.select_by) if self.candidate_parameters[0] else ()
        return [pipeline.key for pipeline in self.candidates], tuning

    def is_tuned(self) -> bool:
        """Return whether there is more than one candidate."""
        return len(self.candidates) > 1

    def holds_gil(self) -> bool:
        """Return whether any candidate has a classifier or an encoding that may spend its time in Python code."""
        return any(spec.encoding.holds_gil for spec in self.get_encoder_specs()) or any(
            classifier.holds_gil
            for pipeline in self.candidates
            for classifier in pipeline.config.get_branch_classifiers()
        )

    def get_encoder_specs(self) -> list[EncoderSpec]:
        """Return the distinct encoder specs of all candidates."""
        return deduplicate_specs(spec for pipeline in self.candidates for spec in pipeline.get_encoder_specs())

    def get_feature_specs(self) -> list[FeatureSpec]:
        """Return the distinct feature specs of all candidates, in their training views."""
        return deduplicate_specs(
            spec for pipeline in self.candidates for spec in pipeline.get_feature_specs(pipeline.training_views)
        )

    def get_label_columns(self) -> list[str]:
        """Return the metadata columns, besides the target, that any candidate may read labels from."""
        meta_classifiers = [pipeline.meta_classifier for pipeline in self.candidates]
        return sorted(
            {column for meta_classifier in meta_classifiers for column in meta_classifier.get_label_columns()}
        )

    def _simplify_candidates(self) -> tuple[Pipeline, ...]:
        """Return the candidates to fit in the inner folds.

        A threshold does not change the AUC, so selection by AUC skips fitting the threshold, unless the threshold is
        tuned.
        """
        tunes_threshold = any(key.startswith("threshold") for key in self.config.tune)
        if self.config.select_by == "auc" and not tunes_threshold:
            return tuple(pipeline.simplify_for_ranking() for pipeline in self.candidates)
        return self.candidates

    def select_best_candidate(self, encoder_cache: EncoderCache, indices: Array) -> int:
        """Return the index of the candidate with the best mean `select_by` over inner folds of `indices`.

        Every step is refitted in each inner fold, including the encoders.
        """
        if not self.is_tuned():
            return 0
        y, groups = encoder_cache.samples.y[indices], encoder_cache.samples.groups[indices]
        candidates = self._simplify_candidates()
        miss_weight = self.config.threshold.get_false_negative_weight()
        rng = create_rng(self.config.seed, RandomStream.TUNING_FOLDS)
        metrics_by_fold = []
        for train, test in split_inner_folds(y, groups, INNER_FOLD_COUNT, rng):
            train_indices = TrainingIndices.from_indices(indices[train])
            metrics_by_candidate = []
            for pipeline in candidates:
                _, output = fit_and_predict(encoder_cache, pipeline, train_indices, indices[test])
                predictions = Predictions(y[test], output.scores[None], output.predicted[None], miss_weight)
                metrics_by_candidate.append(compute_metrics(predictions)[:, 0])
            metrics_by_fold.append(metrics_by_candidate)
        mean_metrics = compute_nanmean(np.array(metrics_by_fold))  # (candidates, metrics)
        return int(compute_selection_score(mean_metrics.T, self.config.select_by).argmax())


def build_grid_search(raw_config: RawConfig, config: Config) -> GridSearch:
    """Build the search of `config`, which is the validated `raw_config`. Equal pipelines are deduplicated."""
    grid_points = expand_grid(raw_config, "tune") if config.tune else [({}, raw_config, config)]
    candidates: dict[str, tuple[Pipeline, dict[str, str]]] = {}
    for tuned_values, _, candidate_config in grid_points:
        pipeline = build_pipeline(candidate_config)
        parameters = {key: format_config_value(value) for key, value in tuned_values.items()}
        candidates.setdefault(pipeline.key, (pipeline, parameters))
    pipelines, candidate_parameters = zip(*candidates.values(), strict=True)
    return GridSearch(pipelines, candidate_parameters, config)
