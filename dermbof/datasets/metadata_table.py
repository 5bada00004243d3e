"""The rows of a metadata table, with the labels that its layout derives."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dermbof.core.errors import InputError
from dermbof.datasets.column_detection import FileColumns
from dermbof.datasets.layouts import LabelRule, Layout
from dermbof.datasets.redcap import flatten_redcap_records
from dermbof.datasets.table import Table
from dermbof.datasets.table_row import TableRow
from dermbof.datasets.workbook import UNSAVED_FORMULA

_SPLIT_IN_NAME = re.compile(r"(?:^|[\W_])(train|valid|test)(?:ing|ation)?(?:[\W_]|$)", re.IGNORECASE)


class _TracedRow(Mapping[str, str]):
    """A view of a row that adds each column that is read to `read_columns`."""

    def __init__(self, row: TableRow, read_columns: set[str]) -> None:
        self._row = row
        self._read_columns = read_columns

    def __getitem__(self, column: str) -> str:
        value = self._row[column]
        self._read_columns.add(column)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)


@dataclass(slots=True)
class MetadataRow:
    """One row of a metadata table. `labels`, `source_columns` and `ambiguities` are as in a `Record`."""

    location: str
    """The file, sheet and line number, for messages and the inventory."""
    labels: TableRow
    image: str = ""
    """The image reference."""
    id: str | None = None
    """None if the table has no id column."""
    mask: str | None = None
    """The mask reference, or None if the table has no mask column."""
    source_columns: dict[str, str] = field(default_factory=dict)
    ambiguities: dict[str, str] = field(default_factory=dict)

    def apply_rule(self, column: str, rule: LabelRule, read_columns: set[str]) -> None:
        """Set the label `column` by `rule`, and add the columns that the rule reads to `read_columns`."""
        label = rule.derive_label(_TracedRow(self.labels, read_columns))
        source_column = rule.source_column
        if label is None and rule.validation_column:
            source_column = rule.validation_column
            self.ambiguities[column] = (
                f"'{rule.source_column}' is {self.labels[rule.source_column]} "
                f"where the {source_column} is '{self.labels[source_column]}'"
            )
        elif label is None:
            source_value = self.labels.get(source_column) or "?"
            self.ambiguities[column] = f"dermbof does not know whether '{source_value}' is a {column}"
        elif source_column in self.ambiguities:
            self.ambiguities[column] = self.ambiguities[source_column]
        self.labels[column] = label or ""
        if source_column and source_column != column:
            self.source_columns[column] = source_column


@dataclass(frozen=True)
class MetadataTable:
    """A table of images, patients or lesions, with its derived labels."""

    table: Table
    layout: Layout | None
    """None if the table matches no public release."""
    file_columns: FileColumns | None
    """None for a table of patients or lesions."""
    rows: list[MetadataRow]
    derived_from: dict[str, set[str]]
    """For each derived label, all columns that its rule read."""

    @property
    def path(self) -> Path:
        """The path of the table's file."""
        return self.table.sheet.path


def find_split_index_files(table_path: Path) -> dict[str, Path]:
    """Return Derm7pt's files of row indices in the directory of `table_path`, by split name."""
    paths = {split: table_path.with_name(f"{split}_indexes.csv") for split in ("train", "valid", "test")}
    return {split: path for split, path in paths.items() if path.is_file()}


def _read_official_splits(table: Table) -> dict[int, str]:
    """Return the split by line number: from Derm7pt's index files, or else from the name of the sheet or file."""
    line_numbers = list(table.rows)
    splits: dict[int, str] = {}
    for split, path in find_split_index_files(table.sheet.path).items():
        row_indices = map(int, re.findall(rb"(?m)^\D?(\d+)", path.read_bytes()))
        splits |= {line_numbers[index]: split for index in row_indices if index < len(line_numbers)}
    if splits:
        return splits
    match = _SPLIT_IN_NAME.search(table.sheet.name) or _SPLIT_IN_NAME.search(table.sheet.path.stem)
    return dict.fromkeys(line_numbers, match[1].lower()) if match else {}


def _create_metadata_row(table: Table, line_number: int) -> MetadataRow:
    """Create the row of a line. A formula without a saved value becomes an empty, ambiguous label."""
    row = MetadataRow(f"{table.sheet}, line {line_number}", table.rows[line_number])
    if table.sheet.name:
        for column in table.columns:
            if row.labels[column] == UNSAVED_FORMULA:
                row.labels[column] = ""
                row.ambiguities[column] = (
                    f"{row.location}: '{column}' is a formula without a saved value. "
                    "Open the workbook in a spreadsheet and save it."
                )
    return row


def _extract_file_columns(row: MetadataRow, file_columns: FileColumns, label_indices: dict[str, int]) -> None:
    """Set `row.image`, `row.id` and `row.mask` from `file_columns`, and remove those columns from `row.labels`.

    `label_indices` has the index of each parsed column that remains.
    """
    for column in (file_columns.image, file_columns.id, file_columns.mask):
        if column in row.ambiguities:
            raise InputError(row.ambiguities[column])
    row.image = row.labels[file_columns.image]
    row.id = row.labels[file_columns.id] if file_columns.id else None
    row.mask = row.labels[file_columns.mask] if file_columns.mask else None
    row.labels = row.labels.select_columns(label_indices)


def _select_rules(table: Table, layout: Layout) -> dict[str, LabelRule]:
    """Return the rules of `layout`, except those that would overwrite a column that the user added."""
    replaceable_columns = table.columns if layout.file_name else layout.columns
    return {
        column: rule
        for column, rule in layout.rules.items()
        if column in replaceable_columns or column not in table.columns
    }


def build_metadata_table(table: Table, layout: Layout | None, file_columns: FileColumns | None) -> MetadataTable:
    """Apply the rules of `layout` to each row of `table`, and add the columns `split` and `sheet` where they apply.

    `table` is modified: lines whose key does not match `layout.key_pattern` are added to its
    `skipped_line_reasons`.
    """
    splits = {}
    label_indices = dict(table.column_indices)
    if file_columns:
        flatten_redcap_records(table, file_columns.image)
        splits = _read_official_splits(table)
        for column in filter(None, (file_columns.image, file_columns.id, file_columns.mask)):
            label_indices.pop(column, None)
    rules = _select_rules(table, layout) if layout else {}
    rows = []
    derived_from: dict[str, set[str]] = defaultdict(set)
    for line_number, values in table.rows.items():
        if layout and not re.fullmatch(layout.key_pattern, values[layout.key_column], re.DOTALL | re.IGNORECASE):
            table.skipped_line_reasons[line_number] = f"it names no image of {layout.name}"
            continue
        row = _create_metadata_row(table, line_number)
        for column, rule in rules.items():
            row.apply_rule(column, rule, derived_from[column])
        if line_number in splits:
            row.labels.setdefault("split", splits[line_number])
        if table.sheet.name:
            row.labels.setdefault("sheet", table.sheet.name)
        if file_columns:
            _extract_file_columns(row, file_columns, label_indices)
            table.rows[line_number] = row.labels  # This frees the original `TableRow`.
        rows.append(row)
    return MetadataTable(table, layout, file_columns, rows, derived_from)
