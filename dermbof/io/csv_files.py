"""Reading and writing the CSV files of results. Text that a spreadsheet would evaluate as a formula is escaped."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

ROWS_PER_CHUNK = 4096
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def escape_csv_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula. Other values are unchanged."""
    is_formula = isinstance(value, str) and _FORMULA_PREFIX.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def unescape_csv_formula(text: str) -> str:
    """Invert `escape_csv_formula`."""
    return text[1:] if escape_csv_formula(text[1:]) == text else text


def format_csv_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Yield the CSV text of `header`, and then of `rows` in chunks of `ROWS_PER_CHUNK`."""
    remaining_rows = iter(rows)
    chunk = [header]
    while chunk:
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(escape_csv_formula, row) for row in chunk)
        yield buffer.getvalue()
        chunk = list(islice(remaining_rows, ROWS_PER_CHUNK))


def format_csv(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the CSV text of `rows`. The header is the union of their keys, and a missing value is empty."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    return format_csv_lines(header, ([row.get(key, "") for key in header] for row in rows))


def format_uniform_csv(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the CSV text of `rows` that all have the same keys in the same order, without holding them in memory."""
    remaining_rows = iter(rows)
    first_row = next(remaining_rows, {})
    return format_csv_lines(list(first_row), (list(row.values()) for row in chain([first_row], remaining_rows)))


def read_csv_rows(path: Path) -> Iterator[dict[str, str]]:
    """Yield each row of a UTF-8 CSV file as a dict by column name. Escaped values stay escaped."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        yield from csv.DictReader(file)
