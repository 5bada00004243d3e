"""A table row as a mapping from column name to text, without a Python object for each value."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from dermbof.io.serialization import Array


class TableRow(Mapping[str, str]):
    """The parsed values of one row, overlaid with the values that were assigned to it.

    Parameters
    ----------
    assigned : mapping of str to str, optional
        Values that add a column, or override a parsed value.
    column_indices : mapping of str to int, optional
        The index in `parsed_values` of each column. The rows of a table share one dictionary.
    parsed_values : ndarray or sequence of str
        Usually a view of a ``StringDType`` array. That takes a quarter of the memory of a dictionary of strings,
        which matters for the 22 million values of ISIC 2024.
    """

    __slots__ = ("_assigned", "_column_indices", "parsed_values")

    def __init__(
        self,
        assigned: Mapping[str, str] | None = None,
        column_indices: Mapping[str, int] | None = None,
        parsed_values: Array | Sequence[str] = (),
    ) -> None:
        self._assigned = dict(assigned or {})
        self._column_indices = column_indices or {}
        self.parsed_values = parsed_values

    def __getitem__(self, column: str) -> str:
        return self._assigned[column] if column in self._assigned else self.parsed_values[self._column_indices[column]]

    def get(self, column: str, default: Any = None) -> Any:
        """Return the value of `column`, or `default`. Unlike `Mapping.get`, this raises no KeyError internally."""
        if column in self._assigned:
            return self._assigned[column]
        index = self._column_indices.get(column)
        return default if index is None else self.parsed_values[index]

    def __contains__(self, column: object) -> bool:
        return column in self._column_indices or column in self._assigned

    def __iter__(self) -> Iterator[str]:
        return chain(self._column_indices, [column for column in self._assigned if column not in self._column_indices])

    def __len__(self) -> int:
        return len(self._column_indices.keys() | self._assigned.keys())

    def __setitem__(self, column: str, value: str) -> None:
        self._assigned[column] = value

    def setdefault(self, column: str, value: str) -> None:
        """Assign `value` unless the row has `column`."""
        if column not in self:
            self._assigned[column] = value

    def select_columns(self, column_indices: Mapping[str, int]) -> "TableRow":
        """Return a copy with all assigned values, and only the parsed values that `column_indices` lists."""
        return TableRow(self._assigned, column_indices, self.parsed_values)

    def __reduce__(self) -> tuple[type["TableRow"], tuple[dict[str, str]]]:
        return TableRow, (dict(self),)

    def __repr__(self) -> str:
        return f"TableRow({dict(self)})"


def merge_labels(labels: Mapping[str, str], changes: Mapping[str, str]) -> TableRow:
    """Return a copy of `labels` with `changes` applied. The parsed values of a `TableRow` are shared, not copied."""
    if isinstance(labels, TableRow):
        return TableRow({**labels._assigned, **changes}, labels._column_indices, labels.parsed_values)
    return TableRow({**labels, **changes})
