"""Joining a parent table, which has one row per patient or lesion, to the image records."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dermbof.datasets.identifiers import get_identifier_kind, normalize_identifier
from dermbof.datasets.metadata_table import MetadataRow, MetadataTable
from dermbof.datasets.records import Record
from dermbof.datasets.table_row import merge_labels


def _index_rows(metadata: MetadataTable, key_columns: Sequence[str]) -> dict[tuple[str, ...], MetadataRow] | None:
    """Return the rows by their key, or None if the key is not unique."""
    rows = {tuple(normalize_identifier(row.labels[column]) for column in key_columns): row for row in metadata.rows}
    return rows if key_columns and len(rows) == len(metadata.rows) else None


def _has_conflicting_identifier(record: Record, row: MetadataRow, column: str) -> bool:
    identifiers = {normalize_identifier(record.labels.get(column, "")), normalize_identifier(row.labels[column])}
    return len(identifiers - {""}) > 1


def _add_parent_values(record: Record, row: MetadataRow) -> Record:
    """Fill the record's missing and empty values from `row`. An identifier that differs is added as a new column."""
    values = {column: value for column, value in row.labels.items() if not record.labels.get(column)}
    for column in filter(get_identifier_kind, row.labels.keys() - values.keys()):
        if normalize_identifier(row.labels[column]) != normalize_identifier(record.labels[column]):
            values[f"{column} of another table"] = row.labels[column]
    source_columns = {column: source for column, source in row.source_columns.items() if column in values}
    ambiguities = {column: message for column, message in row.ambiguities.items() if column in values}
    return replace(
        record,
        labels=merge_labels(record.labels, values),
        source_columns=record.source_columns | source_columns,
        ambiguities=record.ambiguities | ambiguities,
    )


def join_parent_table(
    records: Sequence[Record], metadata: MetadataTable
) -> tuple[list[Record], dict[str, list[str]]] | None:
    """Add the columns of a table of patients or lesions to `records`.

    The lesion, patient and case columns that both tables have are added to the join key, in that order, until the key
    is unique in `metadata`. A further identifier in either table therefore does not prevent the join.

    Returns
    -------
    (list of Record, dict of str to list of str) or None
        The joined records, and by row location the ids of the records that use the row. None if the table has no
        unique key.
    """
    record_columns = {column for record in records for column in record.labels}
    kinds = {column: get_identifier_kind(column) for column in metadata.table.columns if column in record_columns}
    candidates = [column for kind in ("lesion", "patient", "case") for column in kinds if kinds[column] == kind]
    for key_length in range(1, len(candidates) + 1):
        key_columns = candidates[:key_length]
        if rows := _index_rows(metadata, key_columns):
            break
    else:
        return None
    # A lesion number can be unique in `metadata` but restart for each patient in `records`, so patients must match too.
    patient_columns = [column for column in candidates if kinds[column] == "patient"]
    joined_records = []
    ids_by_location = defaultdict(list)
    for record in records:
        key = tuple(normalize_identifier(record.labels.get(column, "")) for column in key_columns)
        row = rows.get(key) if all(key) else None
        if row and not any(_has_conflicting_identifier(record, row, column) for column in patient_columns):
            ids_by_location[row.location].append(record.id)
            record = _add_parent_values(record, row)
        joined_records.append(record)
    return joined_records, ids_by_location
