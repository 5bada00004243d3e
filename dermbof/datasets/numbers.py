"""Parsing numeric columns in the notations of spreadsheets and registries.

All values of a column are assumed to use the same separators. A censored value states only a bound, as in `> 89`.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dermbof.datasets.labels import normalize_label
from dermbof.io.serialization import Array

_UNITS = r"%|mm2?|cm2?|px|kg|years?|yrs?|y|months?|days?"
_NUMERIC_VALUE = re.compile(
    r"(?P<comparison>[<>]=?|[≤≥]|over|under)? ?(?P<number>[-+]?[\d.,][\d.,' ’]*?(e[-+]?\d+)?)"
    rf" ?(?P<plus>\+)? ?(?P<unit>{_UNITS})? ?(?P<suffix>(or|and) (older|over|more|above))?"
)
_GROUPED_TEMPLATE = r"[-+]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?"
_GROUPED_BY_SEPARATOR = {
    ",": re.compile(_GROUPED_TEMPLATE.format(",", r"\.")),
    ".": re.compile(_GROUPED_TEMPLATE.format(r"\.", ",")),
}
_GROUPED_BY_SPACE = re.compile(_GROUPED_TEMPLATE.format("[ '’]", "[.,]"))
_UNGROUPED_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")


class ParsedNumbers(NamedTuple):
    """The result of `parse_numbers`: three arrays with one element for each input text."""

    values: Array
    """NaN for blank and non-numeric input. A censored value is its bound, or the next float if the bound is strict."""
    is_text: Array
    """Whether the input is neither a number nor blank or unknown."""
    censoring: Array
    """1 where the value is a lower bound, as in `> 89` or `85+`; −1 for an upper bound; else 0."""


def _find_thousands_separator(numbers: Sequence[str]) -> str:
    """Return the comma or the point if a number such as `3,891.4` proves that it groups digits, or an empty string."""
    grouped_numbers = [number for number in numbers if not _UNGROUPED_NUMBER.fullmatch(number)]
    for separator, pattern in _GROUPED_BY_SEPARATOR.items():
        if any(map(pattern.fullmatch, grouped_numbers)):
            return separator
    return ""


def _parse_number(text: str, thousands_separator: str) -> float | None:
    if _GROUPED_BY_SPACE.fullmatch(text):
        text = re.sub("[ '’]", "", text)
    elif thousands_separator and thousands_separator in text:
        if not _GROUPED_BY_SEPARATOR[thousands_separator].fullmatch(text):
            return None
        text = text.replace(thousands_separator, "")
    return float(text.replace(",", ".")) if _UNGROUPED_NUMBER.fullmatch(text) else None


def _get_censoring(match: re.Match[str]) -> int:
    if match["comparison"]:
        return 1 if match["comparison"] in (">", ">=", "≥", "over") else -1
    return int(bool(match["plus"] or match["suffix"]))


def parse_numbers(raw_texts: Array) -> ParsedNumbers:
    """Parse a text array, allowing thousands separators, decimal commas, one unit, and censored values.

    If several units occur, the values with a unit count as text. Censored values count as text if they outnumber
    the other numbers, because `<50` and `>=50` are then categories.

    Parameters
    ----------
    raw_texts : ndarray of StringDType, shape (n,)

    Returns
    -------
    ParsedNumbers
    """
    censoring = np.zeros(len(raw_texts), np.int8)
    with suppress(ValueError):
        return ParsedNumbers(raw_texts.astype(float), np.zeros(len(raw_texts), bool), censoring)
    texts = [
        " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
        for text in raw_texts.tolist()
    ]
    matches = {index: match for index, text in enumerate(texts) if (match := _NUMERIC_VALUE.fullmatch(text))}
    thousands_separator = _find_thousands_separator([match["number"] for match in matches.values()])
    has_one_unit = len({match["unit"].rstrip("s") for match in matches.values() if match["unit"]}) <= 1
    values = np.full(len(raw_texts), np.nan)
    for index, match in matches.items():
        value = _parse_number(match["number"], thousands_separator)
        if value is not None and (has_one_unit or not match["unit"]):
            censoring[index] = _get_censoring(match)
            is_strict = match["comparison"] in ("<", ">", "over", "under")
            values[index] = np.nextafter(value, censoring[index] * np.inf) if is_strict else value
    if 2 * np.count_nonzero(censoring) > np.count_nonzero(~np.isnan(values)):
        values[censoring != 0] = np.nan
        censoring[:] = 0
    is_known = np.array([bool(normalize_label(text)) for text in texts])
    return ParsedNumbers(values, np.isnan(values) & is_known, censoring)


def find_ambiguous_comma(raw_texts: Array) -> str | None:
    """Return a value such as `1,234` if no other one shows whether the comma marks decimals or thousands, or None."""
    comma_texts = raw_texts[np.strings.find(raw_texts, ",") >= 0].tolist()
    is_ambiguous = all(re.fullmatch(r"\D*[1-9]\d{0,2},\d{3}\D*", text) for text in comma_texts)
    return comma_texts[0] if comma_texts and is_ambiguous else None
