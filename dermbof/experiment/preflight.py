"""Check that a cohort's training sets are sufficient for a search, before any features are extracted or fitted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.records import check_unambiguous
from dermbof.datasets.table import normalize_column_name
from dermbof.descriptors.columns import Columns
from dermbof.experiment.cohort import Cohort
from dermbof.experiment.target_leakage import check_outcome_columns, reject_label_columns
from dermbof.features.samples import SampleTable
from dermbof.features.tabular import TabularFeatures, read_descriptor_columns
from dermbof.io.serialization import Array
from dermbof.model_selection.search import GridSearch
from dermbof.models.pipeline import Pipeline
from dermbof.models.supervision import SupervisionTargets
from dermbof.splitters.group_folds import count_groups_per_class
from dermbof.stacking.thresholds import Sensitivity
from dermbof.supervised_encoding.base import UNKNOWN_LABEL, SupervisedEncoding


class TrainingSizes(NamedTuple):
    """The smallest number of groups of each class, and the smallest number of images, in any training set."""

    min_group_counts: Array
    min_image_count: int

    @classmethod
    def from_training_sets(cls, samples: SampleTable, training_sets: Sequence[Array]) -> "TrainingSizes":
        """Measure `training_sets`, each of which is an array of row indices into `samples`."""
        group_counts = np.zeros((len(training_sets), len(samples.classes.names)), int)
        for set_index, indices in enumerate(training_sets):
            counts = count_groups_per_class(samples.y[indices], samples.groups[indices])
            group_counts[set_index, : len(counts)] = counts
        return cls(group_counts.min(axis=0), min(map(len, training_sets)))


def _check_group_counts(class_names: Sequence[str], pipeline: Pipeline, is_tuned: bool, sizes: TrainingSizes) -> None:
    """Raise InputError unless each class has one group, plus one per level of inner cross-validation."""
    required_count = 1
    if pipeline.config.threshold.is_learned or len(pipeline.branches) > 1:
        required_count += 1
    if is_tuned:
        required_count += 1
    group_count = sizes.min_group_counts.min()
    if group_count < required_count:
        rarest_class = class_names[int(sizes.min_group_counts.argmin())]
        purpose = " to learn a threshold, fusion weights or tuned values" if required_count > 1 else ""
        raise InputError(
            f"a training set has {group_count} lesions or groups of '{rarest_class}', "
            f"and needs {required_count}{purpose}"
        )


def _add_tabular_features(cohort: Cohort, search: GridSearch) -> Cohort:
    """Read the input columns of `search` that the cohort lacks, and check that none of them leaks a label."""
    target_column = normalize_column_name(cohort.config.target.column)
    label_columns = [target_column, *search.get_label_columns()]
    derived_from = cohort.dataset.derived_from
    for spec in search.get_feature_specs():
        if not isinstance(spec.descriptor, Columns):
            continue
        samples = cohort.samples
        if spec.key in samples.tabular_features:
            reject_label_columns(samples.tabular_features[spec.key].schema.columns, label_columns, derived_from)
            continue
        columns, schema = read_descriptor_columns(spec.descriptor, samples.records)
        reject_label_columns(columns, label_columns, derived_from)
        warnings = check_outcome_columns(spec.descriptor, columns, samples.classes, samples.groups, target_column)
        features = TabularFeatures(schema, schema.encode_columns(columns, samples.records))
        cohort = cohort.with_samples(samples.with_tabular_features({spec.key: features})).with_notes(warnings)
    return cohort


def _check_supervision(samples: SampleTable, search: GridSearch) -> Iterator[Message]:
    """Check the targets of the supervised encodings, and yield a note on the images that have no target."""
    for spec in search.get_encoder_specs():
        if not isinstance(spec.encoding, SupervisedEncoding):
            continue
        targets = SupervisionTargets.from_encoding(spec.encoding, samples.records)
        if not targets:
            spec.encoding.check_two_classes(samples.y)
        elif ids := [samples.records[index].id for index in np.flatnonzero(targets.y == UNKNOWN_LABEL).tolist()]:
            target_kind = "mask" if targets.mask_paths else "label"
            yield Message(
                f"{len(ids)} images have no {target_kind} of the structure, and are not used to fit its encoder: "
                f"{format_truncated_list(ids, 5)}."
            )


def _check_pipeline(samples: SampleTable, pipeline: Pipeline, sizes: TrainingSizes) -> Iterator[Message]:
    """Check the threshold, the classifiers and the label columns of one candidate, and yield their notes."""
    config = pipeline.config
    class_count = len(samples.classes.names)
    if class_count > 2 and isinstance(config.threshold, Sensitivity):
        raise InputError("threshold: 'sensitivity' needs a target with two classes")
    row_count = sizes.min_image_count * len(pipeline.training_views)
    for classifier in config.get_branch_classifiers():
        for text in (
            classifier.check_training_size(row_count),
            classifier.describe_fit_deviation(row_count, config.balance),
        ):
            if text:
                yield Message(text)
    for branch in pipeline.get_network_branches():
        branch.descriptor.check_trainable()
    if config.augment and pipeline.get_network_branches():
        yield Message("'augment' does not apply to finetune, which has its own augmentation.")
    for column in pipeline.meta_classifier.get_label_columns():
        check_unambiguous(samples.records, column)
    yield from pipeline.meta_classifier.check_training_data(samples.column_values, class_count)


def check_search(cohort: Cohort, search: GridSearch, sizes: TrainingSizes) -> Cohort:
    """Check that every candidate of `search` can be fitted on training sets of `sizes`.

    Returns
    -------
    Cohort
        `cohort` with the tabular features that `search` reads, and with the notes of the checks.

    Raises
    ------
    InputError
        If a class has too few groups, an input column leaks a label, or a component rejects the data.
    """
    cohort = _add_tabular_features(cohort, search)
    samples = cohort.samples
    notes = list(_check_supervision(samples, search))
    for pipeline in search.candidates:
        _check_group_counts(samples.classes.names, pipeline, search.is_tuned(), sizes)
        notes += _check_pipeline(samples, pipeline, sizes)
    return cohort.with_notes(notes)
