"""Handling blank identifiers, which are either unknown or come from merged cells in a CSV export."""

from collections.abc import Sequence
from itertools import pairwise

from dermbof.core.errors import InputError
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.identifiers import MIN_DISTINCT_VALUES, get_identifier_kind, normalize_identifier
from dermbof.datasets.metadata_table import MetadataRow, MetadataTable
from dermbof.datasets.table import normalize_column_name

MAX_MERGED_ROWS = 20
_PATIENT_ATTRIBUTES = ("sex", "gender", "split")


def _may_be_merged(rows: Sequence[MetadataRow], column: str, identifier_columns: Sequence[str]) -> bool:
    """Return whether the blanks of `column` may come from vertically merged cells.

    Each value must occur once, and at least `MIN_DISTINCT_VALUES` values must be followed by a blank row that none of
    `identifier_columns` links to the preceding row. A run is a sequence of consecutive blank rows.
    """
    identifiers = [normalize_identifier(row.labels[column]) for row in rows if row.labels[column]]
    if not rows[0].labels[column] or len(set(identifiers)) < len(identifiers):
        return False
    unlinked_run_count = 0
    run_length = 0
    for previous, current in pairwise(row.labels for row in rows):
        if current[column]:
            run_length = 0
            continue
        run_length += 1
        is_other_patient = any(
            len({current.get(name), previous.get(name)} - {None, ""}) > 1 for name in _PATIENT_ATTRIBUTES
        )
        if is_other_patient or run_length > MAX_MERGED_ROWS:
            return False
        is_linked = any(current[name] and current[name] == previous[name] for name in identifier_columns)
        if run_length == 1 and not is_linked:
            unlinked_run_count += 1
    return unlinked_run_count >= MIN_DISTINCT_VALUES


def resolve_blank_identifiers(metadata: MetadataTable, config: DatasetConfig) -> list[str]:
    """Apply `dataset.blank_ids` to the rows of a table of images, and return the messages for the user.

    Raises
    ------
    InputError
        If `blank_ids` is unset and the blanks may be merged cells, because the groups depend on the interpretation.
    """
    configured_columns = set(map(normalize_column_name, config.group))
    ignored_columns = set(map(normalize_column_name, config.not_group))
    columns = [
        column
        for column in metadata.rows[0].labels
        if (get_identifier_kind(column) or column in configured_columns) and column not in ignored_columns
    ]
    if config.blank_ids == "above":
        for column in columns:
            for previous, row in pairwise(metadata.rows):
                row.labels[column] = row.labels[column] or previous.labels[column]
        return [f"In {metadata.path.name}, a blank '{column}' takes the value above it." for column in columns]
    if config.blank_ids == "unknown" or metadata.layout is not None:
        return []
    for column in columns:
        if _may_be_merged(metadata.rows, column, columns):
            raise InputError(
                f"{metadata.table.sheet}: each '{column}' occurs once, above blank cells, as merged cells are "
                "exported. If a blank repeats the value above it, write dataset: {path: ..., blank_ids: above}. "
                "If it is unknown, write blank_ids: unknown."
            )
    return []
