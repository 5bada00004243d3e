"""Parsing delimited text files and workbooks into tables. Every value remains text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import chardet
import numpy as np
from numpy.dtypes import StringDType

from dermbof.core.errors import InputError
from dermbof.datasets import workbook
from dermbof.datasets.table_row import TableRow

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *workbook.SUFFIXES)
UNSUPPORTED_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1252 cp1250 cp1251 cp1253 cp932 cp949 gb18030".split()
MAX_TABLE_BYTES = 500_000_000
VALUES_PER_BLOCK = 65_536
"""Rows are converted to arrays in blocks of about this size, which bounds the number of live Python strings."""
HEADER_SEARCH_LINE_COUNT = 50
_END_SENTINEL = "\uffff"
"""A Unicode noncharacter, which does not occur in text."""
_R_HEADER = re.compile(rb'"[^"\n]*"( "[^"\n]*")+\r?\n')
"""R's `write.table` separates quoted names with spaces."""

LineReader = Callable[[], Iterator[list[str]]]
"""Iterates over the lines of a sheet, each split into values."""
HeaderCandidate = tuple[int, list[str]]
"""The number of lines before the data, and the column names."""
HeaderFinder = Callable[[Sequence[list[str]]], Iterable[HeaderCandidate]]
"""Yields the possible headers among the first lines of a sheet."""


class Header(NamedTuple):
    """The position and the column names of a table in a sheet."""

    read_lines: LineReader
    """The reader whose delimiter produced this header."""
    data_offset: int
    """The number of lines before the data."""
    columns: list[str]
    """The column name at each index of a line. A column with an empty name is not read."""


@dataclass(frozen=True)
class Sheet:
    """A worksheet or a text file, before its header is known."""

    path: Path
    line_readers: list[LineReader]
    """One reader for a worksheet, or one for each possible delimiter of a text file."""
    name: str = ""
    """The worksheet's name; empty for a text file."""
    is_hidden: bool = False

    def __str__(self) -> str:
        return f"{self.path}, sheet '{self.name}'" if self.name else str(self.path)


@dataclass
class Table:
    """The parsed rows of a sheet."""

    sheet: Sheet
    columns: list[str]
    """The distinct, non-empty column names."""
    rows: dict[int, TableRow] = field(default_factory=dict)
    """The rows, by line number."""
    skipped_line_reasons: dict[int, str] = field(default_factory=dict)
    """The reason for each non-empty line that is neither the header nor in `rows`, by line number."""
    error: str | None = None
    """The first parse error. The caller raises it if it needs this table."""
    column_indices: dict[str, int] = field(default_factory=dict)
    """The index of each column in the rows' values."""
    original_headers: dict[str, str] = field(default_factory=dict)
    """The header text of each column before normalization, which keeps the word boundaries in a name like `StudyID`."""


def normalize_column_name(text: str) -> str:
    """Return the form in which headers are compared: `Lesion ID` and `lesion-id` both become `lesion_id`."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def _detect_encoding(data: bytes) -> str:
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def decode_text(data: bytes, path: Path, encoding: str | None = None) -> str:
    """Decode `data`, the content of the file `path`. By default the encoding is detected."""
    try:
        return data.decode(encoding or _detect_encoding(data))
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path}: cannot be read as text ({error}). Save it as UTF-8.") from error


def _read_delimited_lines(data: bytes, encoding: str, delimiter: str) -> Iterator[list[str]]:
    lines: Iterable[str] = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    if delimiter == "|":  # PH2's table uses both `|` and `||` as delimiters.
        lines = (line.replace("||", "|") if line.lstrip().startswith("||") else line for line in lines)
    # The reader accepts a file that ends inside a quoted field, which then absorbs the sentinel line.
    reader = csv.reader(chain(lines, [_END_SENTINEL]), delimiter=delimiter, skipinitialspace=delimiter != " ")
    start_line_number = 1
    for values in reader:
        if values == [_END_SENTINEL]:
            return
        if values and values[-1].endswith(_END_SENTINEL):
            raise csv.Error(f"line {start_line_number} has an unterminated quoted field")
        start_line_number = reader.line_num + 1
        yield values


def read_sheets(path: Path, encoding: str | None) -> list[Sheet]:
    """Read the worksheets of a workbook, or a text file as one sheet.

    Parameters
    ----------
    path : Path
        The file.
    encoding : str or None
        The encoding of a text file, or None to detect it.

    Raises
    ------
    InputError
        If the file is unreadable, exceeds `MAX_TABLE_BYTES`, or is a workbook of an unsupported format.
    """
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SPREADSHEET_SUFFIXES:
        raise InputError(f"{path}: dermbof does not read {suffix} workbooks. Save it as .xlsx or CSV.")
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: the file size exceeds the limit of {MAX_TABLE_BYTES // 10**6} MB")
        if suffix in workbook.SUFFIXES:
            worksheets = workbook.read_workbook(path)
            return [Sheet(path, [sheet.lines.__iter__], sheet.name, sheet.is_hidden) for sheet in worksheets]
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    encoding = encoding or _detect_encoding(data)
    decode_text(data, path, encoding)  # Raises for invalid bytes now, and not while the rows are parsed.
    delimiters = " " if _R_HEADER.match(data) else ",;\t|"
    return [Sheet(path, [partial(_read_delimited_lines, data, encoding, delimiter) for delimiter in delimiters])]


def read_first_lines(read_lines: LineReader) -> list[list[str]]:
    """Return the lines in which the header is searched for."""
    lines: list[list[str]] = []
    # The file may not be a table. If it is one, `read_table` reports the same error.
    with suppress(csv.Error):
        lines.extend(islice(read_lines(), HEADER_SEARCH_LINE_COUNT))
    return lines


def _add_row_name_column(header: Header) -> Header:
    """Prepend an unnamed column if each row starts with a unique row name, as R's `write.table` writes it."""
    lines = [line for line in read_first_lines(header.read_lines)[header.data_offset :] if line]
    is_shifted = all(len(line) == len(header.columns) + 1 for line in lines) and any(line[-1] for line in lines)
    if is_shifted and len({line[0] for line in lines}) == len(lines) > 1:
        return header._replace(columns=["", *header.columns])
    return header


def _find_last_named_column_index(header: Header) -> int:
    return max(index for index, name in enumerate(header.columns) if name)


def find_header(sheet: Sheet, finders: Iterable[HeaderFinder]) -> Header | None:
    """Return the header of `sheet`, or None if no finder yields a candidate.

    `finders` are tried in order, each with every delimiter. The first one that yields any candidates decides, and its
    candidate with the most columns is returned.
    """
    first_lines = [(read_lines, read_first_lines(read_lines)) for read_lines in sheet.line_readers]
    for finder in finders:
        headers = [Header(read_lines, *candidate) for read_lines, lines in first_lines for candidate in finder(lines)]
        if headers:
            # A title such as "Name, Study 4" is a candidate too, but has fewer columns than the header.
            return _add_row_name_column(max(headers, key=_find_last_named_column_index))
    return None


def _create_line_parser(table: Table, header: Header) -> Callable[[int, list[str]], list[str]]:
    """Return a function from a line's number and raw values to the stripped values of `table.columns`.

    The first malformed line sets `table.error`.
    """
    column_count = len(header.columns)
    raw_indices: dict[str, int] = {}
    repeated_columns = []
    for raw_index, name in enumerate(header.columns):
        if name and raw_indices.setdefault(name, raw_index) != raw_index:
            repeated_columns.append((name, raw_index))

    def parse_line(line_number: int, raw_values: list[str]) -> list[str]:
        errors = []
        if "".join(raw_values[column_count:]).strip():
            errors.append(f"more cells than the header's {column_count}. Is a quote missing?")
        if len(raw_values) < column_count:
            raw_values = raw_values + [""] * (column_count - len(raw_values))
        for name, raw_index in repeated_columns:
            if raw_values[raw_index].strip() != raw_values[raw_indices[name]].strip():
                errors.append(f"two columns are named '{name}', and their values differ")
        if errors and not table.error:
            table.error = f"{table.sheet}, line {line_number}: {errors[0]}"
        return [raw_values[raw_index].strip() for raw_index in raw_indices.values()]

    return parse_line


def _iterate_rows(table: Table, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and values of each data line, and record skipped lines and the header in `table`."""
    parse_line = _create_line_parser(table, header)
    try:
        for line_number, raw_values in enumerate(header.read_lines(), 1):
            if line_number == header.data_offset:
                table.original_headers = {normalize_column_name(text): text for text in raw_values}
                continue
            if not any(map(str.strip, raw_values)):
                continue
            if line_number < header.data_offset:
                table.skipped_line_reasons[line_number] = "it precedes the header"
                continue
            values = parse_line(line_number, raw_values)
            if not any(values):
                table.skipped_line_reasons[line_number] = "all of its named columns are empty"
            elif all(normalize_column_name(value) == name for name, value in zip(table.columns, values, strict=True)):
                # Concatenated tables have such lines.
                table.skipped_line_reasons[line_number] = "it repeats the header"
            else:
                yield line_number, values
    except csv.Error as error:
        table.error = table.error or f"{table.sheet}: not a readable table ({error})"


def read_table(sheet: Sheet, header: Header) -> Table:
    """Parse the rows of `sheet`, keeping the columns that `header` names. A parse error is stored in `Table.error`."""
    table = Table(sheet, list(dict.fromkeys(filter(None, header.columns))))
    table.column_indices = {name: index for index, name in enumerate(table.columns)}
    rows = _iterate_rows(table, header)
    rows_per_block = max(1, VALUES_PER_BLOCK // len(table.columns))
    while block := dict(islice(rows, rows_per_block)):
        values = np.array(list(block.values()), StringDType())
        for line_number, row_values in zip(block, values, strict=True):
            table.rows[line_number] = TableRow(None, table.column_indices, row_values)
    return table
