"""The config key `dataset.where`, which selects images by the values of their columns."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.inventory import apply_exclusions
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Dataset, check_unambiguous
from dermbof.datasets.table import normalize_column_name

MAX_LISTED_VALUES = 20
ID_COLUMN = "id"
"""The name under which a filter reads `Record.id`, whichever column or file name that came from."""


class RowFilter:
    """Keeps the rows that have one of the listed values in every listed column.

    Values are compared as labels are, so all blank and unknown values are equal.

    Parameters
    ----------
    where : mapping of str to sequence of str
        The values to keep, by column name.
    """

    def __init__(self, where: Mapping[str, Sequence[str]]) -> None:
        self._conditions = [
            (normalize_column_name(name), {normalize_label(value): value for value in values})
            for name, values in where.items()
        ]

    def get_exclusion_reason(self, labels: Mapping[str, str], is_complete: bool = True) -> str | None:
        """Return why the row with `labels` is not selected, or None if it is.

        A column that `labels` lacks is blank if `is_complete`. Otherwise it is not tested, since a joined table may
        still provide it.
        """
        for column, selected_values in self._conditions:
            value = labels.get(column, "")
            if (is_complete or column in labels) and normalize_label(value) not in selected_values:
                description = f"'{value}'" if value else "blank"
                return f"its '{column}' is {description}, which dataset.where does not select"
        return None

    def _check_conditions(self, dataset: Dataset, rows: Sequence[Mapping[str, str]]) -> None:
        """Raise InputError for a column that none of `rows` has, or a value that none of them has."""
        known_columns = {column for row in rows for column in row}
        for column, selected_values in self._conditions:
            if column not in known_columns:
                hint = format_suggestion(column, sorted(known_columns))
                raise InputError(f"dataset.where: there is no column '{column}'. {hint}")
            check_unambiguous(dataset.records, column)
            known_labels = {normalize_label(row.get(column, "")) for row in rows}
            # The rows of a value may all be among `dataset.errors`, whose messages are more specific.
            for label, value in selected_values.items():
                if label not in known_labels and not dataset.errors:
                    listed_labels = format_truncated_list(sorted(known_labels - {""}), MAX_LISTED_VALUES)
                    raise InputError(
                        f"dataset.where: no image has the value '{value}' in '{column}'. Its values are "
                        f"{listed_labels or 'all blank'}."
                    )

    def filter_dataset(self, dataset: Dataset) -> None:
        """Move the records that are not selected to `dataset.excluded`, and update the inventory, in place.

        Raises
        ------
        InputError
            If a column is unknown or ambiguous, a value matches no image, or no image meets all conditions.
        """
        if not self._conditions or not dataset.records:
            return
        rows = [ChainMap({ID_COLUMN: record.id}, record.labels) for record in dataset.records]  # type: ignore[arg-type]
        self._check_conditions(dataset, rows)
        reasons = {row[ID_COLUMN]: reason for row in rows if (reason := self.get_exclusion_reason(row))}
        if len(reasons) == len(rows) and not dataset.errors:
            columns = format_truncated_list(repr(column) for column, _ in self._conditions)
            raise InputError(f"dataset.where: no image meets the conditions on all of {columns}")
        dataset.records = [record for record in dataset.records if record.id not in reasons]
        dataset.excluded |= reasons
        dataset.inventory = apply_exclusions(dataset.inventory, reasons)
        dataset.messages.append(Message(f"dataset.where selects {len(dataset.records)} of {len(rows)} images."))
