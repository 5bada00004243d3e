"""Reading the worksheets of an Excel workbook as text, with each value as the spreadsheet displays it."""

import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dermbof.core.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
UNSAVED_FORMULA = "(a formula without a saved value)"
"""The placeholder text of a formula cell without a result. Libraries that write formulas do not evaluate them."""
MAX_CELL_COUNT = 20_000_000
_FORMAT_LITERAL = r'(?:"[^"]*"|\\.|[- ])*'
_ZERO_PADDED_FORMAT = re.compile(
    rf"(?P<prefix>{_FORMAT_LITERAL})(?P<integer>0+)(?:\.(?P<fraction>0+))?(?P<suffix>{_FORMAT_LITERAL})"
)


@dataclass(frozen=True)
class Worksheet:
    """The name, visibility and text of one worksheet."""

    name: str
    is_hidden: bool
    lines: list[list[str]]


def _format_cell(cell: Any) -> str:
    """Return a cell's text. A number keeps the zeros and literals of its format, as in `0007`, but is not rounded."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    match = _ZERO_PADDED_FORMAT.fullmatch(cell.number_format)
    if match is None:
        return str(value)
    decimal_count = len(match["fraction"] or "")
    if round(value, decimal_count) != value:
        return str(value)
    prefix, suffix = (re.sub(r'["\\]', "", literal) for literal in match.group("prefix", "suffix"))
    width = len(match["integer"]) + (decimal_count + 1 if decimal_count else 0)
    return f"{prefix}{value:0{width}.{decimal_count}f}{suffix}"


def _read_lines(value_sheet: Any, formula_sheet: Any) -> list[list[str]]:
    """Return the text of a worksheet that was opened once for its saved values and once for its formulas."""
    if value_sheet.max_row * value_sheet.max_column > MAX_CELL_COUNT:
        raise ValueError(f"the sheet '{value_sheet.title}' spans more than {MAX_CELL_COUNT:,} cells")
    cells = list(value_sheet.iter_rows(min_row=1, min_col=1))
    lines = [[_format_cell(cell) for cell in row] for row in cells]
    if any("" in line for line in lines):
        formula_sheet.reset_dimensions()  # Some programs save wrong dimensions, which would truncate the rows.
        formula_cells = (cell for row in formula_sheet.iter_rows() for cell in row if cell.data_type == "f")
        for formula_cell in formula_cells:
            value_cell = cells[formula_cell.row - 1][formula_cell.column - 1]
            if value_cell.value is None and value_cell.data_type == "n":  # A saved empty string has the type `str`.
                lines[formula_cell.row - 1][formula_cell.column - 1] = UNSAVED_FORMULA
    for merged_range in value_sheet.merged_cells.ranges:
        # Values are copied down but not across, so a title that spans several columns remains one value.
        column_index = merged_range.min_col - 1
        for line in lines[merged_range.min_row : merged_range.max_row]:
            line[column_index] = lines[merged_range.min_row - 1][column_index]
    return lines


def read_workbook(path: Path) -> list[Worksheet]:
    """Read all worksheets of an .xlsx or .xlsm file. Raise InputError if it cannot be parsed."""
    import openpyxl

    data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # The warnings concern styles and validation rules.
            value_book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
            formula_book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
            return [
                Worksheet(sheet.title, sheet.sheet_state != "visible", _read_lines(sheet, formula_book[sheet.title]))
                for sheet in value_book.worksheets
            ]
    except Exception as error:  # openpyxl propagates zip, XML and key errors.
        raise InputError(f"{path}: not a readable workbook ({error})") from error
