"""Read the table of a `scores` descriptor, and check it against the splits of the run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy

from dermbof.config.schema import Config
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.labels import normalize_label
from dermbof.descriptors.scores import Scores
from dermbof.experiment.cohort import Cohort
from dermbof.experiment.external_predictions import read_score_table
from dermbof.features.samples import SampleTable
from dermbof.features.tabular import ColumnSchema, TabularFeatures
from dermbof.io.serialization import Array
from dermbof.model_selection.search import GridSearch
from dermbof.splitters.schemes import Split, count_folds

PROBABILITY_MARGIN = 1e-6
"""Probabilities are mapped linearly to [margin, 1 − margin], which keeps their order and gives finite log odds."""
MAX_LOG_ODDS = 30
"""Beyond this magnitude, distinct log odds can round to the same probability, which would change the AUC."""


def _check_config(config: Config, splits: Sequence[Split]) -> None:
    """Raise InputError if `config` would need the external method to be trained again."""
    if splits[-1].repeat:
        raise InputError(
            f"scores: validation.repeats is {splits[-1].repeat + 1}, but an image has one external score, which is "
            "out-of-fold in one repeat only. Set repeats: 1, and repeat the experiment with other values of seed."
        )
    if config.permutations:
        raise InputError("scores: the external method cannot be refitted to permuted labels. Set permutations: 0.")
    if not config.classifier.learns_target:
        raise InputError(f"scores: the classifier {config.classifier.get_type_name()} cannot use scores of the target")


def _convert_to_log_odds(path: Path, scores: Array) -> Array:
    """Return the one-vs-rest log odds of (n, columns) `scores`, which are probabilities if all lie in [0, 1]."""
    if scores.min() < 0 or scores.max() > 1:
        if (magnitude := np.abs(scores).max()) > MAX_LOG_ODDS:
            raise InputError(
                f"{path}: scores must be probabilities, or log odds within ±{MAX_LOG_ODDS}, but one has the magnitude "
                f"{magnitude:g}. Divide them by a constant."
            )
        if scores.shape[1] == 1:
            return scores
        scores = scipy.special.softmax(scores, axis=1)
    return scipy.special.logit(PROBABILITY_MARGIN + (1 - 2 * PROBABILITY_MARGIN) * scores)


def _check_folds(path: Path, folds: Array, samples: SampleTable, splits: Sequence[Split]) -> None:
    """Raise InputError unless the values of `folds` partition the test images as `splits` do, under any numbering."""
    fold_by_label: dict[str, int] = {}
    label_by_fold: dict[int, str] = {}
    mismatched_ids = []
    for split in splits:
        for index in split.test.tolist():
            label = normalize_label(folds[index])
            expected = fold_by_label.setdefault(label, split.fold), label_by_fold.setdefault(split.fold, label)
            if expected != (split.fold, label):
                mismatched_ids.append(samples.records[index].id)
    if mismatched_ids:
        raise InputError(
            f"{path}: the column 'fold' differs from this run's folds, as for "
            f"{format_truncated_list(mismatched_ids, 5)}. Train on the splits.csv that 'dermbof check' writes for the "
            "same dataset, target, validation and seed."
        )


def add_external_scores(cohort: Cohort, search: GridSearch, splits: Sequence[Split]) -> Cohort:
    """Return `cohort` with the log odds of each `scores` descriptor of `search` as tabular features.

    The tables are read only once the images have been, since until then the rows and `splits` are not final.

    Raises
    ------
    InputError
        If the config cannot use external scores, an image has no valid score, or a table has other folds.
    """
    for spec in search.get_feature_specs():
        if not isinstance(spec.descriptor, Scores):
            continue
        _check_config(search.config, splits)
        path = Path(spec.descriptor.file)
        if not path.is_file():
            raise InputError(f"scores: {path} does not exist")
        samples = cohort.samples
        if not samples.metadata or spec.key in samples.tabular_features:
            continue
        class_names = samples.classes.names if len(samples.classes.names) > 2 else ()
        table = read_score_table(path, samples.records, class_names, ["fold"])
        if "fold" in table.columns:
            _check_folds(path, table.columns["fold"], samples, splits)
        elif count_folds(splits) > 1:
            text = f"{path.name} has no column 'fold', so its scores were not checked against this run's folds."
            cohort = cohort.with_notes([Message.warning(text)])
        schema = ColumnSchema(dict.fromkeys(table.score_columns))
        features = TabularFeatures(schema, _convert_to_log_odds(path, table.scores))
        cohort = cohort.with_samples(samples.with_tabular_features({spec.key: features}))
    return cohort
