"""Detect input columns that leak the target: copies of the label, and measurements made after the diagnosis.

An outcome column, such as Breslow thickness, is measured for some classes only, and holds a placeholder such as a
blank, 0 or -1 for the others. A row is filled if its value is not a placeholder. The fill rate of a class is the
fraction of its groups that have a filled row.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from dermbof.core.errors import InputError, format_multiline_list, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.diagnoses import is_diagnosis, is_melanoma
from dermbof.datasets.feature_table import ColumnValues
from dermbof.datasets.labels import normalize_category, normalize_label
from dermbof.datasets.table import normalize_column_name
from dermbof.datasets.target import NEGATIVE_LABELS, EncodedTarget
from dermbof.descriptors.base import Descriptor
from dermbof.descriptors.columns import Columns
from dermbof.io.serialization import Array

MAX_CATEGORY_COUNT = 200
"""A column with more distinct values in its first `CATEGORY_PROBE_ROWS` rows is numeric, not categorical."""
CATEGORY_PROBE_ROWS = 1000
MIN_LEAKAGE_ACCURACY = 0.95
"""The minimum balanced accuracy at which a column counts as determining the target. It allows for data entry errors."""
MIN_ROWS_PER_VALUE = 4
"""The minimum mean number of rows per category. With fewer rows, each category may fall in one class by chance."""
MAX_PLACEHOLDERS = 20
"""Only this many of a column's most frequent values are examined as placeholders."""
MIN_FULL_COVERAGE = 0.9
"""The minimum fill rate at which a column counts as filled for a whole class."""
_NOT_APPLICABLE = frozenset(["", "not applicable", "not done", "not assessed", "nd", "nil"])


class _TestLimits(NamedTuple):
    """The minimum ratio of the selected classes' fill rate to the others', and the maximum p-value of Fisher's test."""

    min_rate_ratio: float
    max_p_value: float


# A 0 or a `no` can be a clinical finding and a blank cannot, so the strict limits apply to 0 and `no`.
_LENIENT_LIMITS = _TestLimits(20, 0.01)
_STRICT_LIMITS = _TestLimits(100, 0.001)


def find_related_columns(column: str, derived_from: Mapping[str, set[str]]) -> set[str]:
    """Return `column` and every column that is connected to it through `derived_from`, in either direction."""
    related = {column}
    previous_size = 0
    while previous_size < len(related):
        previous_size = len(related)
        for derived_column, source_columns in derived_from.items():
            if derived_column in related or source_columns & related:
                related |= {derived_column, *source_columns}
    return related


def reject_label_columns(
    input_columns: Collection[str], label_columns: Iterable[str], derived_from: Mapping[str, set[str]]
) -> None:
    """Raise InputError if one of `input_columns` is a label column, or is related to one through `derived_from`."""
    for label in label_columns:
        related_inputs = find_related_columns(label, derived_from).intersection(input_columns)
        if label in related_inputs:
            problem = f"'{label}' is what is to be predicted"
        elif related_inputs:
            problem = f"'{min(related_inputs)}' is a source or a form of the label '{label}'"
        else:
            continue
        raise InputError(f"columns: {problem}, so it cannot be an input. List the others in 'names'.")


def _compute_max_balanced_accuracy(counts: Array) -> float:
    """Return the best balanced accuracy with which a contingency table's column can be predicted from its row."""
    return float((counts / counts.sum(axis=0)).max(axis=1).sum() / counts.shape[1])


def _build_contingency_table(values: Array, y: Array) -> tuple[list[str], Array] | None:
    """Return a column's categories and the (categories, classes) counts, or None if those would be too sparse."""
    if len(set(values[:CATEGORY_PROBE_ROWS].tolist())) > MAX_CATEGORY_COUNT:
        return None
    normalized = np.array([normalize_category(value) for value in values.tolist()])
    is_filled = normalized != ""
    categories, category_indices = np.unique(normalized[is_filled], return_inverse=True)
    classes, class_indices = np.unique(y[is_filled], return_inverse=True)
    shape = len(categories), len(classes)
    if min(shape) < 2 or is_filled.sum() < MIN_ROWS_PER_VALUE * max(shape):
        return None
    counts = np.bincount(category_indices * len(classes) + class_indices, minlength=len(categories) * len(classes))
    return categories.tolist(), counts.reshape(shape)


class _FillPattern(NamedTuple):
    """The rows of a column that have a value, if a certain set of placeholders counts as missing.

    Attributes
    ----------
    is_filled : ndarray of shape (n,)
    has_blank_placeholders : bool
        Whether the placeholders are only blanks, as opposed to values such as 0.
    value_count : int
        The number of distinct values that are not placeholders.
    needs_full_coverage : bool
        True for a column of two findings such as `absent` and `present`, which leaks only if it copies the label.
    """

    is_filled: Array
    has_blank_placeholders: bool
    value_count: int
    needs_full_coverage: bool


def _list_fill_patterns(values: Array) -> Iterator[_FillPattern]:
    """Yield a fill pattern of the column `values` for each of three nested sets of placeholders.

    The first set has the blanks. The second adds 0 and `no`. The third adds the most frequent value, such as -1.
    """
    counts = Counter(values.tolist())
    if len(counts) <= MAX_CATEGORY_COUNT:  # Normalise the categories, as the classifier's input is.
        values = np.array([normalize_category(value) for value in values.tolist()])
        counts = Counter(values.tolist())
    frequent_values = [value for value, _ in counts.most_common(MAX_PLACEHOLDERS)]
    blanks = frozenset(value for value in frequent_values if normalize_label(value) in _NOT_APPLICABLE)
    negatives = blanks | {value for value in frequent_values if normalize_label(value) in {*NEGATIVE_LABELS, "none"}}
    for placeholders in dict.fromkeys([blanks, negatives, negatives | set(frequent_values[:1])]):
        value_count = len(counts) - len(placeholders)
        if value_count and sum(counts[value] for value in placeholders) > 1:
            yield _FillPattern(
                is_filled=np.array([value not in placeholders for value in values.tolist()]),
                has_blank_placeholders=placeholders == blanks,
                value_count=value_count,
                needs_full_coverage=value_count == 1 and placeholders > negatives,
            )


def _find_filled_classes(pattern: _FillPattern, classes: EncodedTarget, groups: Array, column_count: int) -> list[int]:
    """Return the classes to which the filled rows are confined beyond chance, or an empty list.

    The classes are sorted by fill rate, and each prefix is compared with the rest by a one-sided Fisher's exact test,
    Bonferroni-corrected for `column_count` columns. A group counts once per class.
    """
    class_count = len(classes.names)
    group_class_ids = groups * class_count + classes.y
    total_counts = np.bincount(np.unique(group_class_ids) % class_count, minlength=class_count)
    filled_counts = np.bincount(np.unique(group_class_ids[pattern.is_filled]) % class_count, minlength=class_count)
    fill_rates = filled_counts / np.maximum(total_counts, 1)
    ranked_classes = [y for y in np.argsort(-fill_rates, kind="stable").tolist() if total_counts[y]]
    for prefix_length in range(1, len(ranked_classes)):
        selected = ranked_classes[:prefix_length]
        selected_filled = filled_counts[selected].sum()
        selected_total = total_counts[selected].sum()
        selected_rate = selected_filled / selected_total
        other_rate = (filled_counts.sum() - selected_filled) / (total_counts.sum() - selected_total)
        is_fully_covered = selected_rate >= MIN_FULL_COVERAGE
        # A clinical sign may be absent from the positive class or from a rare class, so only a column that is filled
        # for such classes alone suggests an outcome.
        if class_count == 2:
            suggests_outcome = selected == [1]
        else:
            suggests_outcome = prefix_length == 1 or 2 * selected_total <= total_counts.sum()
        allows_partial_coverage = pattern.has_blank_placeholders or (
            suggests_outcome and not pattern.needs_full_coverage
        )
        if not is_fully_covered and not allows_partial_coverage:
            continue
        is_lenient = pattern.has_blank_placeholders or (is_fully_covered and pattern.value_count > 2)
        limits = _LENIENT_LIMITS if is_lenient else _STRICT_LIMITS
        if selected_rate >= limits.min_rate_ratio * other_rate:
            p_value = scipy.stats.hypergeom.sf(
                selected_filled - 1, total_counts.sum(), selected_total, filled_counts.sum()
            )
            if p_value * column_count <= limits.max_p_value:
                return selected
    return []


def _describe_outcome(name: str, values: Array, classes: EncodedTarget, groups: Array, column_count: int) -> str | None:
    """Return the fill counts of a column that is filled for some classes only, and None for any other column."""
    for pattern in _list_fill_patterns(values):
        if filled_classes := _find_filled_classes(pattern, classes, groups, column_count):
            in_classes = np.isin(classes.y, filled_classes)
            return (
                f"'{name}' is filled for {pattern.is_filled[in_classes].sum()} of {in_classes.sum()} images of "
                f"{format_truncated_list(repr(classes.names[y]) for y in filled_classes)}, and for "
                f"{pattern.is_filled[~in_classes].sum()} of the other {(~in_classes).sum()}"
            )
    return None


def _determines_target(name: str, values: Array, y: Array, target_column: str) -> bool:
    """Return whether a categorical column nearly determines the target. Raise InputError if it holds diagnoses."""
    contingency_table = _build_contingency_table(values, y)
    if contingency_table is None:
        return False
    categories, counts = contingency_table
    accuracy = max(_compute_max_balanced_accuracy(counts), _compute_max_balanced_accuracy(counts.T))
    is_named_as_diagnosis = is_melanoma(name) is not None
    if accuracy < MIN_LEAKAGE_ACCURACY:
        # One column of a one-hot encoded diagnosis is 1 in a single class.
        return is_named_as_diagnosis and categories == ["0", "1"] and np.count_nonzero(counts[1]) == 1
    if is_named_as_diagnosis or 2 * sum(map(is_diagnosis, categories)) >= len(categories):
        raise InputError(f"columns: '{name}' is the label '{target_column}' in other words, so it cannot be an input")
    return True


def check_outcome_columns(
    descriptor: Descriptor, columns: ColumnValues, classes: EncodedTarget, groups: Array, target_column: str
) -> list[Message]:
    """Reject outcome columns: inputs that are filled for some classes only, such as Breslow thickness.

    Parameters
    ----------
    descriptor : Descriptor
        The `columns` descriptor. Its `known_before_diagnosis` lists the outcome columns that are allowed.
    columns : ColumnValues
        The values of its columns, by name.
    classes : EncodedTarget
    groups : ndarray of shape (n,)
    target_column : str

    Returns
    -------
    list of Message
        A warning for each outcome column in `known_before_diagnosis`, and for each other column that nearly determines
        the target.

    Raises
    ------
    InputError
        If an outcome column is not allowed, or if a column holds the diagnosis.
    """
    assert isinstance(descriptor, Columns)
    allowed_names = [normalize_column_name(name) for name in descriptor.known_before_diagnosis]
    if missing_names := [name for name in allowed_names if name not in columns]:
        raise InputError(f"columns: '{missing_names[0]}' is in 'known_before_diagnosis', but is not one of the columns")
    warnings = []
    errors_by_name = {}
    for name, values in columns.items():
        determines_target = _determines_target(name, values, classes.y, target_column)
        outcome_description = _describe_outcome(name, values, classes, groups, len(columns))
        if outcome_description and name not in allowed_names:
            errors_by_name[name] = outcome_description
        elif outcome_description or determines_target:
            warnings.append(
                Message.warning(
                    f"the input '{name}' leaks the target '{target_column}'. If it is known only after the diagnosis, "
                    "these results are invalid."
                )
            )
    if errors_by_name:
        title = f"columns: these inputs leak the target '{target_column}'"
        raise InputError(
            f"{format_multiline_list(title, list(errors_by_name.values()), 5)}\n"
            "Remove them from 'names'. If they are known before the diagnosis, add to the columns descriptor:\n"
            f"  known_before_diagnosis: [{', '.join([*allowed_names, *errors_by_name])}]"
        )
    return warnings
