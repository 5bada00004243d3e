"""The `target` key: mapping the labels of a column to classes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from dermbof.core.component import ConfigModel
from dermbof.core.errors import InputError, format_multiline_list, format_suggestion, format_truncated_list
from dermbof.datasets.diagnoses import is_melanoma
from dermbof.datasets.labels import Labels, normalize_label
from dermbof.datasets.records import Record, list_ambiguities
from dermbof.datasets.table import normalize_column_name
from dermbof.io.serialization import Array

NEGATIVE_LABELS = frozenset({"0", "no", "n", "false"})
POSITIVE_LABELS = frozenset({"1", "yes", "y", "true"})
BINARY_LABEL_PAIRS = (("absent", "present"), ("benign", "malignant"), ("typical", "atypical"), ("negative", "positive"))
"""Known pairs of a negative and a positive label."""
MAX_CLASS_COUNT = 100
_MISSING_VALUE_CODE = re.compile("7+|8+|9+[678]?|255")

ClassAssignment = tuple[tuple[str, ...], dict[str, int]]
"""The class names, and the class index of each normalized label that has a class."""


@dataclass(frozen=True)
class EncodedTarget:
    """The class of each record."""

    names: tuple[str, ...]
    """The class names. With two classes, the second is the positive one."""
    y: Array
    """Each record's index into `names`, or -1 if it has no class."""


def _quote_yaml_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _format_yaml_list(labels: Sequence[str]) -> str:
    """Format up to 30 labels as a YAML list that can be pasted into a config."""
    return "[" + ", ".join(map(_quote_yaml_string, labels[:30])) + "]"


def _format_classes_key(labels: Sequence[str]) -> str:
    """Format the value of `classes` that has one class for each label."""
    items = (f"{_quote_yaml_string(label)}: {_format_yaml_list([label])}" for label in labels)
    return "classes: {" + ", ".join(items) + "}"


def _find_missing_value_codes(labels: Sequence[str], is_binary_by_name: bool) -> list[str]:
    """Return the labels that may mean `unknown`, such as -1 or 9 next to 0 and 1, or `maybe` next to yes and no.

    `is_binary_by_name` is whether the column's name, such as `melanoma`, implies that it has only two classes.
    """
    class_numbers: list[int] = []
    codes: list[int] = []
    for number in sorted(int(label) for label in labels if re.fullmatch(r"-?\d{1,9}", label)):
        is_after_gap = len(class_numbers) >= 2 and number > class_numbers[-1] + 2
        if number < 0 or (is_after_gap and _MISSING_VALUE_CODE.fullmatch(str(number))):
            codes.append(number)
        else:
            class_numbers.append(number)
    has_both_answers = not NEGATIVE_LABELS.isdisjoint(labels) and not POSITIVE_LABELS.isdisjoint(labels)
    if has_both_answers and (is_binary_by_name or set(class_numbers) <= {0, 1}):
        return [label for label in labels if label not in NEGATIVE_LABELS | POSITIVE_LABELS]
    return list(map(str, codes)) if len(class_numbers) >= 2 else []


class Target(ConfigModel):
    """The label to predict."""

    column: str = Field(description="The label column.")
    classes: dict[str, Labels] = Field(
        {}, description="The labels of each class, by class name. Labels that are in no class are excluded."
    )
    positive: Labels = Field((), description="The labels of the positive class; with `classes`, its name.")
    negative: Labels = Field(
        (), description="The labels of the negative class; by default all others. Labels in neither list are excluded."
    )

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | int) else value

    def get_labels(self, records: Sequence[Record]) -> list[str]:
        """Return each record's normalized label. Raise InputError if the column is missing or ambiguous."""
        column = normalize_column_name(self.column)
        if not any(column in record.labels for record in records):
            hint = format_suggestion(column, sorted({name for record in records for name in record.labels}))
            raise InputError(f"target: the data has no column '{self.column}'. {hint}")
        self._reject_ambiguous_labels(records)
        return [normalize_label(record.labels.get(column, "")) for record in records]

    def encode_labels(self, records: Sequence[Record]) -> EncodedTarget:
        """Assign each record its class.

        Raises
        ------
        InputError
            If the config does not match the labels, a label may be a code for a missing value, the positive class
            cannot be inferred, or the number of classes is not from 2 to `MAX_CLASS_COUNT`.
        """
        labels = self.get_labels(records)
        label_counts = Counter(filter(None, labels))
        self._reject_missing_value_codes(label_counts)
        if self.classes:
            names, class_indices = self._assign_named_classes(label_counts)
        elif self.positive or self.negative:
            names, class_indices = self._assign_positive_and_negative(label_counts)
        else:
            names, class_indices = self._assign_class_per_label(label_counts)
        if len(set(class_indices.values())) < 2:
            summary = format_truncated_list(f"{count} × '{label}'" for label, count in label_counts.items())
            raise InputError(f"target: '{self.column}' gives only one class, or none ({summary or 'no labels'})")
        if len(names) > MAX_CLASS_COUNT:
            raise InputError(
                f"target: '{self.column}' has {len(names)} different labels; the limit is {MAX_CLASS_COUNT}"
            )
        return EncodedTarget(names, np.array([class_indices.get(label, -1) for label in labels]))

    def _reject_missing_value_codes(self, label_counts: Counter[str]) -> None:
        """Raise InputError for a possible code of a missing value, unless the config determines its class."""
        if self.classes or self.negative:
            return
        positive = set(map(normalize_label, self.positive))
        candidates = _find_missing_value_codes(sorted(label_counts), bool(is_melanoma(self.column)))
        codes = [code for code in candidates if code not in positive]
        if not codes:
            return
        valid_labels = sorted(label_counts.keys() - set(codes))
        if positive or len(valid_labels) == 2:
            positive = positive or (set(valid_labels) & POSITIVE_LABELS) or set(valid_labels[1:])
            negative = [label for label in valid_labels if label not in positive]
            suggested_keys = f"positive: {_format_yaml_list(sorted(positive))}, negative: {_format_yaml_list(negative)}"
        else:
            suggested_keys = _format_classes_key(valid_labels)
        summary = format_truncated_list(f"{label_counts[code]} × '{code}'" for code in codes)
        raise InputError(
            f"target: '{self.column}' has {summary} beside {format_truncated_list(map(repr, valid_labels))}, which may "
            f"mean 'unknown'. If each label is a class, write {_format_classes_key(sorted(label_counts))}. "
            f"To exclude those rows, write:\n  target: {{column: {self.column}, {suggested_keys}}}"
        )

    def _reject_ambiguous_labels(self, records: Sequence[Record]) -> None:
        column = normalize_column_name(self.column)
        if not (ambiguities := list_ambiguities(records, column)):
            return
        message = format_multiline_list(f"target: '{self.column}' is ambiguous", ambiguities, 20)
        source_column = next(record for record in records if column in record.ambiguities).source_columns.get(column)
        if source_column and column == "melanoma":
            labels = sorted({normalize_label(record.labels.get(source_column, "")) for record in records} - {""})
            melanoma_labels = _format_yaml_list([label for label in labels if is_melanoma(label) is True])
            other_labels = _format_yaml_list([label for label in labels if is_melanoma(label) is False])
            message += (
                "\nDefine the classes, and add each ambiguous label to one of them, or to none to exclude it:\n"
                f"  target: {{column: {source_column}, "
                f"classes: {{melanoma: {melanoma_labels}, other: {other_labels}}}}}"
            )
        raise InputError(message)

    def _create_unknown_label_error(self, label: str, known_labels: Sequence[str]) -> InputError:
        hint = format_suggestion(normalize_label(label), known_labels)
        return InputError(f"target: no '{self.column}' label is '{label}'. {hint}")

    def _order_binary_classes(self, names: Sequence[str]) -> list[str]:
        """Return two class names with the positive one second, or raise InputError if they do not imply an order."""
        names_by_label = {normalize_label(name): name for name in names}
        for pair in BINARY_LABEL_PAIRS:
            if set(pair) == names_by_label.keys():
                return [names_by_label[label] for label in pair]
        if {is_melanoma(name) for name in names} == {True, False}:
            return sorted(names, key=lambda name: bool(is_melanoma(name)))
        first, second = sorted(names)
        example = f"positive: {first}" if self.classes else f"target: {{column: {self.column}, positive: [{first}]}}"
        raise InputError(
            f"target: which of '{first}' and '{second}' is the positive class? Write, for example, {example}"
        )

    def _assign_named_classes(self, label_counts: Counter[str]) -> ClassAssignment:
        """Assign the classes that the key `classes` defines."""
        class_by_label: dict[str, str] = {}
        for name, labels in self.classes.items():
            for label in labels:
                if class_by_label.setdefault(normalize_label(label), name) != name:
                    raise InputError(f"target: the label '{label}' is in two classes")
        unassigned_labels = sorted(label_counts.keys() - class_by_label.keys())
        for name, labels in self.classes.items():
            absent_labels = [label for label in labels if normalize_label(label) not in label_counts]
            # An absent label may be a misspelling of an unassigned one, whose records would then be excluded.
            if absent_labels and (unassigned_labels or len(absent_labels) == len(labels)):
                raise self._create_unknown_label_error(absent_labels[0], unassigned_labels or sorted(label_counts))
            if not labels:
                raise InputError(f"target: the class '{name}' has no label")
        names = sorted(self.classes)
        if self.negative or (self.positive and (len(names) != 2 or len(self.positive) != 1)):
            raise InputError("target: with 'classes', 'positive' names one of two classes, and there is no 'negative'")
        if self.positive:
            [positive_name] = self.positive
            names.sort(key=lambda name: name.casefold() == positive_name.casefold())
            if names[1].casefold() != positive_name.casefold():
                raise InputError(f"target: no class is '{positive_name}'. {format_suggestion(positive_name, names)}")
        elif len(names) == 2:
            names = self._order_binary_classes(names)
        class_indices = {label: names.index(name) for label, name in class_by_label.items() if label in label_counts}
        return tuple(names), class_indices

    def _assign_positive_and_negative(self, label_counts: Counter[str]) -> ClassAssignment:
        """Assign the two classes that the keys `positive` and `negative` define."""
        known_labels = sorted(label_counts)
        for label in self.positive + self.negative:
            if normalize_label(label) not in label_counts:
                raise self._create_unknown_label_error(label, known_labels)
        positive = list(map(normalize_label, self.positive))
        negative = list(map(normalize_label, self.negative))
        if not positive or set(positive) & set(negative):
            raise InputError("target: 'negative' needs a 'positive' list with other labels")
        negative = negative or [label for label in known_labels if label not in positive]
        names = ("other" if len(negative) > 1 else "".join(negative), " or ".join(positive))
        return names, dict.fromkeys(negative, 0) | dict.fromkeys(positive, 1)

    def _assign_class_per_label(self, label_counts: Counter[str]) -> ClassAssignment:
        """Assign a class to each label. The spellings of yes and of no form one class each."""
        labels = sorted(label_counts)
        if label_counts.keys() <= NEGATIVE_LABELS | POSITIVE_LABELS:
            return (f"not {self.column}", self.column), {label: int(label in POSITIVE_LABELS) for label in labels}
        if len(labels) == 2:
            labels = self._order_binary_classes(labels)
        return tuple(labels), {label: index for index, label in enumerate(labels)}
