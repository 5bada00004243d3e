"""Flattening REDCap exports, which distribute a record's fields over rows for events and repeating instruments."""

from collections import defaultdict

from dermbof.datasets.table import Table

_REDCAP_COLUMNS = frozenset(
    f"{prefix}{name}" for prefix in ("redcap_", "") for name in ("repeat_instrument", "repeat_instance", "event_name")
)
"""REDCap's event and instrument columns. They have the prefix `redcap_` in a raw export, but not in a labelled one."""
_RECORD_ID = "record_id"


def flatten_redcap_records(table: Table, image_column: str) -> None:
    """Copy each record's non-repeating fields to its image rows, and skip the rows without an image.

    The first column identifies the record, whatever its name. A field comes from the image's event, or else from
    the record's other events if they agree. A table that is not a REDCap export is left unchanged.
    """
    redcap_columns = _REDCAP_COLUMNS.intersection(table.columns)
    id_column = table.columns[0]
    if redcap_columns <= {"event_name"} or id_column == image_column:
        return
    instance_columns = [column for column in redcap_columns if "repeat" in column]
    event_columns = [column for column in redcap_columns if "event" in column]
    rows_by_record = defaultdict(list)
    for line_number, row in list(table.rows.items()):
        if row[image_column]:
            continue
        del table.rows[line_number]
        if any(row[column] for column in instance_columns):
            table.skipped_line_reasons[line_number] = "it is an instance of a repeating instrument, and names no image"
        else:
            table.skipped_line_reasons[line_number] = (
                "it names no image; its fields are copied to the images of its record"
            )
            rows_by_record[row[id_column]].append(row)
    for row in table.rows.values():
        row.setdefault(_RECORD_ID, row[id_column])
        source_rows = rows_by_record[row[id_column]]
        event_rows = [
            source for source in source_rows if all(source[column] == row[column] for column in event_columns)
        ]
        for column in table.columns:
            if row[column]:
                continue
            values = {source[column] for source in event_rows} - {""}
            values = values or {source[column] for source in source_rows} - {""}
            if len(values) == 1:
                row[column] = values.pop()
