"""Selecting the tables and worksheets that describe a dataset, with a reason for each one that is excluded."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.datasets.column_detection import detect_file_columns, find_metadata_table, references_any_image
from dermbof.datasets.identifiers import is_identifier_name
from dermbof.datasets.layouts import detect_layout
from dermbof.datasets.metadata_table import MetadataTable, build_metadata_table
from dermbof.datasets.path_resolver import PathResolver
from dermbof.datasets.table import Sheet, read_first_lines, read_sheets

NO_IMAGES_REASON = "it lists no image that is here"
NO_ROWS_REASON = "it has no rows"
ARCHIVE_MESSAGES = {
    ".npz": "a NumPy archive; export its images as files, with a table or a directory per class",
    ".npy": "a NumPy array; export its images as files, with a table or a directory per class",
    ".zip": "an archive; unpack it first",
    ".gz": "an archive; unpack it first",
    ".tar": "an archive; unpack it first",
}


@dataclass
class TableSelection:
    """The role of each worksheet and text file of a dataset."""

    image_tables: list[MetadataTable] = field(default_factory=list)
    """The tables with a row per image."""
    parent_tables: list[MetadataTable] = field(default_factory=list)
    """The tables with a row per patient or lesion."""
    excluded_sheets: list[tuple[Sheet, str]] = field(default_factory=list)
    """The other sheets, each with the reason for its exclusion."""

    def exclude_table(self, metadata: MetadataTable, reason: str) -> None:
        """Move a selected table to `excluded_sheets`."""
        self.image_tables = [other for other in self.image_tables if other is not metadata]
        self.parent_tables = [other for other in self.parent_tables if other is not metadata]
        self.excluded_sheets.append((metadata.table.sheet, reason))


def _read_metadata_table(sheet: Sheet, resolver: PathResolver) -> MetadataTable | None:
    """Return the table of images, patients or lesions in `sheet`, or None."""
    table = find_metadata_table(sheet, resolver)
    if table is None:
        return None
    layout = detect_layout(table.columns, sheet.path.name)
    file_columns = detect_file_columns(table, layout, resolver)
    if file_columns is None and (table.error or not any(map(is_identifier_name, table.columns))):
        return None
    # A text document in a data directory can have a line that resembles a header.
    may_be_document = not layout and sheet.path.suffix.lower() == ".txt" and sheet.path != resolver.path
    if file_columns and may_be_document and not references_any_image(table, file_columns.image, resolver):
        return None
    if table.error:
        raise InputError(table.error)
    return build_metadata_table(table, layout, file_columns)


def _filter_sheets(sheets: list[Sheet], sheet_names: tuple[str, ...], selection: TableSelection) -> list[Sheet]:
    """Return the sheets of `sheet_names`, or by default the visible ones, and exclude the others in `selection`."""
    requested_names = {name.casefold() for name in sheet_names}
    selected_sheets = []
    for sheet in sheets:
        if requested_names and sheet.name and sheet.name.casefold() not in requested_names:
            selection.excluded_sheets.append((sheet, "dataset.sheet does not name it"))
        elif sheet.is_hidden and not requested_names:
            selection.excluded_sheets.append((sheet, "it is hidden"))
        else:
            selected_sheets.append(sheet)
    return selected_sheets


def _add_sheets(sheets: list[Sheet], resolver: PathResolver, selection: TableSelection) -> None:
    """Add the sheets of one file to `selection`."""
    image_tables = []
    for sheet in _filter_sheets(sheets, resolver.config.sheet, selection):
        metadata = _read_metadata_table(sheet, resolver)
        if metadata is None:
            selection.excluded_sheets.append((sheet, NO_IMAGES_REASON))
        elif metadata.file_columns is None:
            selection.parent_tables.append(metadata)
        elif metadata.rows:
            image_tables.append(metadata)
        else:
            selection.excluded_sheets.append((sheet, NO_ROWS_REASON))
    if len({frozenset(metadata.table.columns) for metadata in image_tables}) > 1 and not resolver.config.sheet:
        names = [metadata.table.sheet.name for metadata in image_tables]
        raise InputError(
            f"{sheets[0].path}: the sheets {format_truncated_list(names)} list images, but have different columns. "
            f"Select those to read, as in dataset: {{path: ..., sheet: [{', '.join(names)}]}}"
        )
    selection.image_tables += image_tables


def _check_sheet_names(sheets: list[Sheet], requested_names: tuple[str, ...]) -> None:
    known_names = [sheet.name for sheet in sheets if sheet.name]
    for name in requested_names:
        if name.casefold() not in map(str.casefold, known_names):
            hint = format_suggestion(name, known_names) if known_names else ""
            raise InputError(f"dataset.sheet: there is no sheet '{name}'. {hint}")


def _is_reader_study(metadata: MetadataTable) -> bool:
    """Return whether most images have several rows, as in a table with a row for each reader's rating."""
    row_counts = Counter(row.id or row.image for row in metadata.rows)
    return not metadata.layout and 2 * sum(count > 1 for count in row_counts.values()) > len(row_counts)


def _create_no_table_error(path: Path, sheets: list[Sheet], selection: TableSelection) -> InputError:
    if any(reason == NO_ROWS_REASON for _, reason in selection.excluded_sheets):
        return InputError(f"dataset: {path} lists no image")
    if hidden_names := [sheet.name for sheet in sheets if sheet.is_hidden]:
        hint = f"A hidden sheet is read only if it is named, as in dataset: {{path: ..., sheet: {hidden_names[0]}}}"
    else:
        hint = "Name that column and the image directory, as in dataset: {path: ..., image: NAME, images: DIRECTORY}"
    lines = [line for sheet in sheets for read_lines in sheet.line_readers for line in read_first_lines(read_lines)]
    widest_line = max((list(filter(None, map(str.strip, line))) for line in lines), key=len, default=[])
    columns = format_truncated_list([text[:40] for text in widest_line], 30) or "none"
    return InputError(
        f"{path}: found no header with a column whose values name existing images. "
        f"Its columns seem to be: {columns}. {hint}"
    )


def _select_tables_in_file(resolver: PathResolver) -> TableSelection:
    path = resolver.path
    if message := ARCHIVE_MESSAGES.get(path.suffix.lower()):
        raise InputError(f"dataset: {path} is {message}")
    sheets = read_sheets(path, resolver.config.encoding)
    _check_sheet_names(sheets, resolver.config.sheet)
    selection = TableSelection()
    _add_sheets(sheets, resolver, selection)
    if not selection.image_tables:
        raise _create_no_table_error(path, sheets, selection)
    return selection


def _select_tables_in_directory(resolver: PathResolver) -> TableSelection:
    selection = TableSelection()
    all_sheets = []
    for path in resolver.root_index.tables:
        try:
            sheets = read_sheets(path, resolver.config.encoding)
        except InputError:
            if path.suffix.lower() != ".txt":
                raise
            selection.excluded_sheets.append((Sheet(path, []), "it cannot be read as a table"))
            continue
        all_sheets += sheets
        _add_sheets(sheets, resolver, selection)
    _check_sheet_names(all_sheets, resolver.config.sheet)
    # PH2 provides its labels twice, with different spellings of the histology. The text file sorts first.
    ph2_tables = [metadata for metadata in selection.image_tables if metadata.layout and metadata.layout.name == "PH2"]
    for metadata in ph2_tables[1:]:
        selection.exclude_table(metadata, "PH2's labels are read from its other table")
    reader_studies = list(filter(_is_reader_study, selection.image_tables))
    if len(reader_studies) < len(selection.image_tables):
        for metadata in reader_studies:
            selection.exclude_table(metadata, "it has several rows per image, and another table has one")
    return selection


def select_tables(resolver: PathResolver) -> TableSelection:
    """Read and classify the table at `dataset.path`, or all tables below it if it is a directory."""
    return _select_tables_in_directory(resolver) if resolver.path.is_dir() else _select_tables_in_file(resolver)
