"""Exclude test images that overlap a saved model's training set, by perceptual hash, id or group key.

A counter is an identifier that unrelated sites assign independently, such as patient `12` or `IMG_0012`. Equal counters
do not prove an overlap, so `dataset.numbering` determines whether they match.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermbof.core.errors import InputError, format_multiline_list, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.diagnoses import is_diagnosis
from dermbof.datasets.file_names import get_stem
from dermbof.datasets.identifiers import (
    FILE_NAME_PSEUDO_COLUMN,
    GROUP_COLUMN_DISPLAY_NAMES,
    get_plain_name,
    normalize_identifier,
    strip_column_suffix,
)
from dermbof.datasets.records import Record
from dermbof.datasets.table import normalize_column_name
from dermbof.experiment.cohort import Cohort
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.models.fitted import ModelState
from dermbof.models.training_keys import IdentityKey, TrainingKeys

# Values of `IdentityKey.name`. Model files store them, so they must not change.
IMAGE_ID = "any id"
GLOBAL_ID = "any release"
"""A name that identifies an image in every data set, such as an ISIC id."""
PATIENT_ID = "any patient"
MAX_COUNTER_DIGITS = 5
"""The maximum length of a counter. Longer numbers, such as hospital numbers or timestamps, rarely coincide."""
_GENERIC_WORDS = frozenset(
    "img im image imagen dsc dscn dscf dcim pic pict picture photo foto bild frame scan capture file".split()
)
_UNSCOPED_KEY_PATTERN = re.compile(r"(any \w+|\S+)=(\S*)$")
"""Matches the name and value of a key in `Record.group_keys`, without the prefix that `numbering: separate` adds."""


@dataclass(frozen=True)
class _Identifier:
    """One key of a record, with the column that it comes from."""

    key: IdentityKey
    column: str
    is_counter: bool = False
    """Whether unrelated sites may assign this value too, as with patient `12` or `IMG_0012`."""


def _is_short_number(value: str) -> bool:
    return bool(re.fullmatch(r"[\d.-]+", value)) and sum(map(str.isdigit, value)) <= MAX_COUNTER_DIGITS


def _is_generic_name(name: str) -> bool:
    """Return whether unrelated sites may use `name`: True for `12`, `IMG_0012` and `left arm`, False for `IMD002`."""
    if not any(map(str.isdigit, name)):
        return True
    parts = normalize_identifier(name).split("-")
    return _is_short_number("-".join(part for part in parts if part not in _GENERIC_WORDS and not is_diagnosis(part)))


def _get_identifiers(records: Sequence[Record]) -> list[list[_Identifier]]:
    """Return the identifiers of each record: its id, its file name if that is unique, and its group keys."""
    stem_counts = Counter(get_stem(record.image) for record in records)
    identifiers_by_record = []
    for record in records:
        # Joining data sets appends `#2` to a repeated id. An id can also be a path, as in `P01/left.jpg`.
        record_id = re.sub(r"(#\d+)+$", "", record.id)
        directory = record_id.replace("\\", "/").rpartition("/")[0]
        stems_by_name = {f"{directory} {get_stem(record_id)}": get_stem(record_id)}
        file_stem = get_stem(record.image)
        if stem_counts[file_stem] == 1:
            stems_by_name[file_stem] = file_stem
        identifiers = [
            _Identifier(IdentityKey(IMAGE_ID, normalize_identifier(name)), "id", _is_generic_name(stem))
            for name, stem in stems_by_name.items()
        ]
        for group_key, column in record.group_keys.items():
            if column == FILE_NAME_PSEUDO_COLUMN:
                name = group_key.partition("=")[2]
                identifiers.append(_Identifier(IdentityKey(GLOBAL_ID, name), "id", _is_generic_name(name)))
            elif match := _UNSCOPED_KEY_PATTERN.search(group_key):
                identifiers.append(_Identifier(IdentityKey(match[1], match[2]), column, _is_short_number(match[2])))
        identifiers_by_record.append([identifier for identifier in identifiers if identifier.key.value])
    return identifiers_by_record


def create_training_keys(samples: SampleTable) -> TrainingKeys:
    """Return the digests of the ids and group keys of `samples`, for a model that was fitted on them."""
    keys = {identifier.key for identifiers in _get_identifiers(samples.records) for identifier in identifiers}
    return TrainingKeys.create(keys, samples.image_keys)


def _get_source(record: Record, sources: Sequence[DatasetConfig]) -> DatasetConfig:
    return sources[int(record.labels["source"]) - 1] if len(sources) > 1 else sources[0]


def _get_comparable_identifiers(cohort: Cohort, key_names: Collection[str]) -> list[list[_Identifier]]:
    """Return each record's identifiers whose names are among the training set's `key_names`.

    A group column of the training set is compared even if it is no group column of `cohort`, unless `dataset.not_group`
    lists it.
    """
    records = cohort.samples.records
    columns = set().union(*(record.labels for record in records))
    training_columns = sorted(column for column in columns if get_plain_name(column) in key_names)
    comparable = []
    for record, identifiers in zip(records, _get_identifiers(records), strict=True):
        source = _get_source(record, cohort.config.dataset)
        for column in training_columns:
            value = normalize_identifier(record.labels.get(column, ""))
            if value and strip_column_suffix(column) not in map(normalize_column_name, source.not_group):
                identifiers.append(
                    _Identifier(IdentityKey(get_plain_name(column), value), column, _is_short_number(value))
                )
        if source.numbering == "separate":
            identifiers = [
                identifier
                for identifier in identifiers
                if identifier.key.name == GLOBAL_ID and not identifier.is_counter
            ]
        comparable.append([identifier for identifier in identifiers if identifier.key.name in key_names])
    return comparable


@dataclass(frozen=True)
class _Comparison:
    """The comparison of one test image's identifiers with those of the training sets.

    Attributes
    ----------
    compared : list of _Identifier
        The image's identifiers whose key names occur in a training set.
    matched : list of _Identifier
        The identifiers that match an image, lesion or patient of a training set.
    ambiguous : list of _Identifier
        The counters that also occur in a training set. Empty if `dataset.numbering` is set.
    is_separate : bool
        Whether the image's data set has `numbering: separate`.
    """

    compared: list[_Identifier]
    matched: list[_Identifier]
    ambiguous: list[_Identifier]
    is_separate: bool


def _compare_keys(cohort: Cohort, training_sets: Sequence[TrainingKeys]) -> list[_Comparison]:
    key_names = {name for training_keys in training_sets for name in training_keys.names}
    identifiers_by_record = _get_comparable_identifiers(cohort, key_names)
    test_keys = {identifier.key for identifiers in identifiers_by_record for identifier in identifiers}
    shared_keys = set().union(*(training_keys.find_matches(test_keys) for training_keys in training_sets))
    comparisons = []
    for record, identifiers in zip(cohort.samples.records, identifiers_by_record, strict=True):
        numbering = _get_source(record, cohort.config.dataset).numbering
        shared = [identifier for identifier in identifiers if identifier.key in shared_keys]
        ambiguous = [identifier for identifier in shared if identifier.is_counter and numbering is None]
        matched = [identifier for identifier in shared if identifier not in ambiguous]
        comparisons.append(_Comparison(identifiers, matched, ambiguous, numbering == "separate"))
    return comparisons


def _format_columns(identifiers: Collection[_Identifier]) -> str:
    return " or ".join(
        sorted(
            {GROUP_COLUMN_DISPLAY_NAMES.get(identifier.column, repr(identifier.column)) for identifier in identifiers}
        )
    )


def _describe_checks(comparisons: Sequence[_Comparison], state: ModelState) -> list[str]:
    """Return a sentence on what was compared with the training set, if anything was."""
    identifiers = {identifier for comparison in comparisons for identifier in comparison.compared}
    ambiguous_columns = {identifier.column for comparison in comparisons for identifier in comparison.ambiguous}
    checks = ["a rescaled or mirrored copy"] if state.training_hashes else []
    if columns := _format_columns(
        [identifier for identifier in identifiers if identifier.column not in ambiguous_columns]
    ):
        checks.append(f"an equal {columns}")
    return [f"No scored image had {', or '.join(checks)} in the model's recorded training set."] if checks else []


def _describe_unchecked_overlap(comparisons: Sequence[_Comparison], state: ModelState) -> list[str]:
    """Return a sentence for each kind of overlap that could not be checked."""
    sentences = []
    if None in state.training_keys:
        unhashed_images = "" if state.training_hashes else "its training images, "
        sentences.append(
            f"The model's training set was saved in format 1 or 2, without ids or group keys, so {unhashed_images}"
            "cropped copies and other images of its lesions or patients could not be checked."
        )
    if not any(state.training_keys):
        return sentences
    if count := sum(bool(comparison.ambiguous) for comparison in comparisons):
        columns = _format_columns([identifier for comparison in comparisons for identifier in comparison.ambiguous])
        sentences.append(
            f"For {count} images, {columns} could not be checked: the training set has the same values, but each "
            "site assigns such numbers or names itself."
        )
    group_key_names = [
        {identifier.key.name for identifier in comparison.compared} - {IMAGE_ID, GLOBAL_ID}
        for comparison in comparisons
        if not comparison.is_separate
    ]
    if count := group_key_names.count(set()):
        sentences.append(
            f"For {count} images, other images of training lesions or patients could not be checked, because they "
            "have no patient or lesion column in common with the training set."
        )
    if count := sum(bool(names) and PATIENT_ID not in names for names in group_key_names):
        sentences.append(
            f"For {count} images, patients could not be checked, for lack of a patient column in both sets."
        )
    return sentences


def _get_exclusion_reasons(
    groups: Array, is_training_image: Array, comparisons: Sequence[_Comparison]
) -> list[str | None]:
    """Return the reason to exclude each row, or None if no image of its group overlaps a training set."""
    reasons: list[str | None] = [None] * len(comparisons)
    for index, comparison in enumerate(comparisons):
        if is_training_image[index]:
            reasons[index] = "the model was trained on it"
        elif comparison.matched:
            reasons[index] = f"the model was trained on an image with the same {_format_columns(comparison.matched)}"
    overlapping_groups = groups[[reason is not None for reason in reasons]]
    for index in np.flatnonzero(np.isin(groups, overlapping_groups)).tolist():
        reasons[index] = reasons[index] or "the model was trained on an image of its group"
    return reasons


def exclude_training_groups(cohort: Cohort, state: ModelState, is_training_image: Array) -> Cohort:
    """Exclude every group that shares an image, an id or a group key with the model's training sets.

    Parameters
    ----------
    cohort : Cohort
        The test images, from `prepare_samples`.
    state : ModelState
        The saved model's fitted state.
    is_training_image : ndarray of shape (n,)
        For each row, whether its perceptual hash matches a training image's.

    Returns
    -------
    Cohort
        The remaining images. Its overlap description and `notes` say what was checked, and what could not be.

    Raises
    ------
    InputError
        If no image remains.
    """
    records = cohort.samples.records
    comparisons = _compare_keys(cohort, [keys for keys in state.training_keys if keys])
    reasons = _get_exclusion_reasons(cohort.samples.groups, is_training_image, comparisons)
    excluded = [(record.id, reason) for record, reason in zip(records, reasons, strict=True) if reason]
    hint = ""
    if any(comparison.matched and not is_training_image[index] for index, comparison in enumerate(comparisons)):
        hint = " If equal identifiers mean other patients and images here, add --set dataset.numbering=separate."
    if len(excluded) == len(records):
        title = "dataset: every image is a training image, or shares its id, lesion or patient with one"
        lines = [f"{record_id}: {reason}" for record_id, reason in excluded]
        raise InputError(f"{format_multiline_list(title, lines, 5)}\n'dermbof predict' scores such images.{hint}")

    statements, warnings = [], []
    if excluded:
        summary = f"{len(excluded)} images were excluded for sharing an image, id or group with the training set"
        statements.append(f"{summary}.")
        warnings.append(f"{summary}: {format_truncated_list((record_id for record_id, _ in excluded), 5)}.{hint}")
    remaining = [comparison for comparison, reason in zip(comparisons, reasons, strict=True) if not reason]
    statements += _describe_checks(remaining, state)
    if count := sum(comparison.is_separate for comparison in remaining):
        statements.append(f"The ids, lesions and patients of {count} images were declared separate from that set's.")
    unchecked_statements = _describe_unchecked_overlap(remaining, state)
    statements += unchecked_statements
    warnings += unchecked_statements
    if any(comparison.ambiguous for comparison in remaining):
        warnings.append(
            "if equal numbers mean the same images or patients, add --set dataset.numbering=shared. "
            "Otherwise, add --set dataset.numbering=separate."
        )
    cohort = cohort.exclude_rows(reasons).with_notes(map(Message.warning, warnings))
    return replace(cohort, training_overlap_description=" ".join(statements))
