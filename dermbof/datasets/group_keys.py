"""Assigning each record the keys that link it to the other images of its patient, case or lesion.

A group key is a string such as `patientid=7`. Records with a common key are in the same cross-validation fold.

A further identifier column can merge groups, but cannot split one. The exception is a patient column that scopes
another column: if lesion numbers restart at 1 for each patient, equal lesion numbers link no records of different
patients.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.file_names import get_stem
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.identifiers import (
    FILE_NAME_PSEUDO_COLUMN,
    GROUP_COLUMN_DISPLAY_NAMES,
    MAX_GROUP_FRACTION,
    PATIENT_DIRECTORY,
    PATIENT_IN_NAME,
    IdentifierKind,
    find_identifier_columns,
    get_plain_name,
    is_numbered_per_parent,
    normalize_identifier,
    strip_column_suffix,
)
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Dataset, Record
from dermbof.datasets.table import normalize_column_name

_PATIENT_RANKS = {"patient": 0, "named": 1, "inferred": 2, "case": 3}
"""The kinds of column that can identify the patient, ranked from the most likely (0) to the least likely."""

PatientColumns = tuple[tuple[str, IdentifierKind], ...]
"""The columns of a record's table that can identify the patient, with their kinds, the most likely first."""


@dataclass(frozen=True)
class _IdentifierColumns:
    """The identifier columns of one dataset."""

    kinds: dict[str, IdentifierKind]
    values: dict[str, list[str]]
    """By column, each record's normalized value, which can be empty."""
    scope_columns: dict[str, str]
    """For each column whose numbers restart for each patient, that patient column."""


def _is_from_path(column: str) -> bool:
    """Return whether dermbof derived `column` from the images' directory or file names."""
    return strip_column_suffix(column) in (PATIENT_DIRECTORY, PATIENT_IN_NAME)


def _is_patient_column(column: str, kind: IdentifierKind) -> bool:
    return kind == "patient" and not _is_from_path(column)


def _find_scope_columns(
    kinds: Mapping[str, IdentifierKind], values: Mapping[str, list[str]], configured_columns: Collection[str]
) -> dict[str, str]:
    """Map each column whose numbers restart for each patient to the patient column that scopes it."""
    patient_columns = [column for column, kind in kinds.items() if _is_patient_column(column, kind)]
    scope_columns: dict[str, str] = {}
    for column in kinds.keys() - set(patient_columns):
        if kinds[column] != "lesion" and (
            column in configured_columns or strip_column_suffix(column) == PATIENT_DIRECTORY
        ):
            continue
        for patient_column in patient_columns:
            pairs = set(filter(all, zip(values[patient_column], values[column], strict=True)))
            if is_numbered_per_parent(pairs):
                scope_columns.setdefault(column, patient_column)
    return scope_columns


def _compute_largest_group_size(columns: Collection[str], values: Mapping[str, list[str]]) -> int:
    """Return the record count of the largest group that equal values in `columns` link, also transitively."""
    rows = zip(*(values[column] for column in columns), strict=True)
    groups = find_connected_groups([[(index, value) for index, value in enumerate(row) if value] for row in rows])
    return int(np.bincount(groups, minlength=1).max())


def _reject_oversized_groups(
    kinds: dict[str, IdentifierKind], values: Mapping[str, list[str]], configured_columns: Collection[str]
) -> None:
    """Raise InputError if the inferred columns create a group with over `MAX_GROUP_FRACTION` of the records.

    `configured_columns`, those of `dataset.group`, take precedence: an inferred column that creates such a group in
    combination with them alone raises no error, and is removed from `kinds` in place.
    """
    inferred_columns = [column for column, kind in kinds.items() if kind == "inferred"]
    if not inferred_columns:
        return
    max_group_size = MAX_GROUP_FRACTION * len(values[inferred_columns[0]])

    def creates_oversized_group(added_columns: Collection[str], base_columns: Collection[str]) -> bool:
        base_size = _compute_largest_group_size(base_columns, values)
        return _compute_largest_group_size([*base_columns, *added_columns], values) > max(max_group_size, base_size)

    configured_identifiers = [column for column in kinds if column in configured_columns]
    for column in list(inferred_columns):
        if configured_identifiers and creates_oversized_group([column], configured_identifiers):
            del kinds[column]
            inferred_columns.remove(column)
    if inferred_columns and creates_oversized_group(inferred_columns, kinds.keys() - set(inferred_columns)):
        raise InputError(
            f"dataset: the columns {format_truncated_list(kinds)} look like identifiers, but together they join most "
            f"images in one group. Name the patient column, as in dataset: {{path: ..., group: {next(iter(kinds))}}}, "
            f"or name one that identifies no patient or lesion, as in not_group: {inferred_columns[-1]}"
        )


def _read_identifiers(
    dataset: Dataset, columns: Collection[str], config: DatasetConfig, configured_columns: Collection[str]
) -> _IdentifierColumns:
    """Detect the identifiers among `columns`, except those of `dataset.not_group`, and normalize their values."""
    ignored_columns = set(map(normalize_column_name, config.not_group))
    candidates = [column for column in columns if strip_column_suffix(column) not in ignored_columns]
    kinds = find_identifier_columns(dataset.records, candidates, configured_columns, dataset.original_headers)
    values = {
        column: [normalize_identifier(record.labels.get(column, "")) for record in dataset.records] for column in kinds
    }
    scope_columns = _find_scope_columns(kinds, values, configured_columns)
    unscoped_kinds = {column: kind for column, kind in kinds.items() if column not in scope_columns}
    _reject_oversized_groups(unscoped_kinds, values, configured_columns)
    kinds = {column: kind for column, kind in kinds.items() if column in unscoped_kinds or column in scope_columns}
    return _IdentifierColumns(kinds, values, scope_columns)


def _check_group_columns(config: DatasetConfig, datasets: Sequence[Dataset], columns: Collection[str]) -> None:
    """Validate `group` and `not_group` against `columns`, the columns of all `datasets`."""
    for key, names in (("group", config.group), ("not_group", config.not_group)):
        for name in names:
            column = normalize_column_name(name)
            if column not in columns and (key == "group" or column not in GROUP_COLUMN_DISPLAY_NAMES):
                hint = format_suggestion(column, sorted(columns))
                raise InputError(f"dataset.{key}: there is no column '{name}'. {hint}")
    ignored_columns = set(map(normalize_column_name, config.not_group))
    for name in config.group:
        column = normalize_column_name(name)
        if column in ignored_columns:
            raise InputError(f"dataset: '{name}' is in both group and not_group")
        values = (record.labels.get(column, "") for dataset in datasets for record in dataset.records)
        if not any(map(normalize_identifier, values)):
            raise InputError(f"dataset.group: the column '{name}' is blank or unknown in every row")


def _list_patient_columns(records: Sequence[Record], identifiers: _IdentifierColumns) -> list[PatientColumns]:
    """Return, for each of `records`, the columns of its table that can identify the patient."""
    kinds = identifiers.kinds
    columns = [
        column for column, kind in kinds.items() if kind in _PATIENT_RANKS and column not in identifiers.scope_columns
    ]
    columns.sort(key=lambda column: (_is_from_path(column), _PATIENT_RANKS[kinds[column]], "patient" not in column))
    patient_columns_by_record = (
        tuple((column, kinds[column]) for column in columns if column in record.labels) for record in records
    )
    interned_tuples: dict[PatientColumns, PatientColumns] = {}  # Sharing equal tuples saves memory.
    return [interned_tuples.setdefault(item, item) for item in patient_columns_by_record]


def _match_across_tables(values_by_table: Mapping[PatientColumns, set[str]]) -> dict[PatientColumns, set[str]]:
    """Return, for each table, its patient values that also occur in a table with other patient columns.

    A table is represented by its `PatientColumns`. If two tables have no patient column in common, any of their columns
    may hold the same patient numbers under another name, so all values are compared. Other tables are matched column by
    column, so that two numberings of the same patients remain separate.
    """
    matched: dict[PatientColumns, set[str]] = defaultdict(set)
    for first, second in permutations(values_by_table, 2):
        if not any(_is_patient_column(*column) for column in set(first) & set(second)):
            matched[first] |= values_by_table[first] & values_by_table[second]
    return matched


def _get_file_name_keys(record: Record) -> dict[str, str]:
    """Return the group keys that link copies of one image by file name.

    ISIC ids are unique across datasets, and the names of Roboflow's augmented copies differ only after `.rf.`.
    """
    stem = get_stem(record.image)
    names = []
    if ".rf." in stem:
        names.append(re.sub(r"_(jpe?g|png|bmp)$", "", stem.partition(".rf.")[0], flags=re.IGNORECASE))
    for name in (record.id, stem, record.labels.get("duplicate_of", "")):
        if name.startswith("ISIC_") and ".rf." not in name:
            names.append(name)
    return {f"image={name.removesuffix('_downsampled')}": FILE_NAME_PSEUDO_COLUMN for name in names}


def _assign_record_keys(
    record: Record,
    index: int,
    identifiers: _IdentifierColumns,
    prefix: str,
    patient_columns: PatientColumns,
    matched_values: set[str],
) -> Record:
    """Return a copy of `record`, which is at `index` in its dataset, with `group_keys` and `lesion_key` set.

    Each identifier column gives a key that starts with `prefix` and contains the column's name. A further key, `any
    lesion` or `any patient`, links records across tables whose columns are named differently. `any patient` is added
    for the first of `patient_columns`, and for `matched_values`, which come from `_match_across_tables`.
    """
    group_keys = _get_file_name_keys(record)
    lesion_keys = []
    for column, kind in identifiers.kinds.items():
        if not (value := identifiers.values[column][index]):
            continue
        scope_column = identifiers.scope_columns.get(column)
        patient = identifiers.values[scope_column][index] if scope_column else ""
        if kind == "lesion":
            lesion_keys.append(f"{patient} {column}={value}".lstrip())
        if patient:
            continue  # The key of the patient column links these images.
        group_keys[f"{prefix}{get_plain_name(column) or column}={value}"] = column
        if kind == "lesion":
            group_keys[f"{prefix}any lesion={value}"] = column
        elif not scope_column and (column == patient_columns[0][0] or value in matched_values):
            group_keys[f"{prefix}any patient={value}"] = column
    return replace(record, group_keys=group_keys, lesion_key=prefix + " ".join(lesion_keys) if lesion_keys else "")


def _describe_scope(column: str, scope_column: str) -> str:
    name, scope_name = (GROUP_COLUMN_DISPLAY_NAMES.get(item, repr(item)) for item in (column, scope_column))
    return f"{name} restarts for each {scope_name}, so its numbers count within the patient."


def add_group_keys(configs: Sequence[DatasetConfig], datasets: Sequence[Dataset]) -> None:
    """Set `group_keys` and `lesion_key` on every record, and sort the records of each dataset by id.

    Equal values in one column link their records. Patients also link across tables whatever their columns are named,
    and so do lesions. With `numbering: separate`, a value links only within its dataset and split.

    Parameters
    ----------
    configs : sequence of DatasetConfig
    datasets : sequence of Dataset
        The dataset that was read from each config. They are modified in place.

    Raises
    ------
    InputError
        If `group` or `not_group` is invalid, or inferred identifiers would join most images in one group.
    """
    columns_by_dataset = [set().union(*(record.labels for record in dataset.records)) for dataset in datasets]
    if all_columns := set().union(*columns_by_dataset):
        for config in configs:
            _check_group_columns(config, datasets, all_columns)
    configured_columns = {normalize_column_name(name) for config in configs for name in config.group}
    identifiers_by_dataset = []
    patient_columns_by_dataset = []
    values_by_table: dict[PatientColumns, set[str]] = defaultdict(set)
    for config, dataset, columns in zip(configs, datasets, columns_by_dataset, strict=True):
        dataset.records.sort(key=lambda record: record.id)
        identifiers = _read_identifiers(dataset, columns, config, configured_columns)
        patient_columns_by_record = _list_patient_columns(dataset.records, identifiers)
        if config.numbering != "separate":
            for index, patient_columns in enumerate(patient_columns_by_record):
                values_by_table[patient_columns].update(
                    identifiers.values[column][index] for column, _ in patient_columns
                )
        dataset.messages += [
            Message(_describe_scope(*columns)) for columns in sorted(identifiers.scope_columns.items())
        ]
        identifiers_by_dataset.append(identifiers)
        patient_columns_by_dataset.append(patient_columns_by_record)
    matched_values_by_table = _match_across_tables(values_by_table)
    for dataset_index, (config, dataset) in enumerate(zip(configs, datasets, strict=True)):
        identifiers = identifiers_by_dataset[dataset_index]
        for index, record in enumerate(dataset.records):
            patient_columns = patient_columns_by_dataset[dataset_index][index]
            if config.numbering == "separate":
                prefix = f"{dataset_index} {normalize_label(record.labels.get('split', ''))} "
                matched_values = set()
            else:
                prefix = ""
                matched_values = matched_values_by_table[patient_columns]
            dataset.records[index] = _assign_record_keys(
                record, index, identifiers, prefix, patient_columns, matched_values
            )
