"""Map the labels of new images to the classes of a saved model, and the model's predictions to the new classes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dermbof.config.schema import Config
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.diagnoses import is_melanoma, mentions_melanoma
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Record
from dermbof.datasets.target import NEGATIVE_LABELS, POSITIVE_LABELS, EncodedTarget, Target
from dermbof.experiment.label_matching import (
    find_synonym,
    format_target,
    is_other_diagnosis,
    is_same_positive_class,
)
from dermbof.experiment.tasks import LesionTask
from dermbof.io.serialization import Array
from dermbof.stacking.base import ClassifierOutput


def _index_by_name(class_names: Sequence[str]) -> dict[str, int]:
    return {normalize_label(name): index for index, name in enumerate(class_names)}


def _map_labels_to_classes(target: Target, class_names: Sequence[str]) -> tuple[dict[str, int], int]:
    """Return the class index of each label that `target` lists, and the default index of all other labels.

    `target` and `class_names` are those of a saved model. An index of -1 excludes the image.
    """
    if target.classes:
        index_by_name = _index_by_name(class_names)
        class_by_label: dict[str, int] = {}
        for name, labels in target.classes.items():
            class_index = index_by_name.get(normalize_label(name), -1)  # An adapted model may lack some classes.
            class_by_label |= dict.fromkeys(map(normalize_label, labels), class_index)
        return class_by_label, -1
    if target.positive:
        negatives = dict.fromkeys(map(normalize_label, target.negative), 0)
        positives = dict.fromkeys(map(normalize_label, target.positive), 1)
        default_class = -1 if target.negative else 0
        return negatives | positives, default_class
    if class_names[0] == f"not {target.column}":
        return dict.fromkeys(NEGATIVE_LABELS, 0) | dict.fromkeys(POSITIVE_LABELS, 1), -1
    return _index_by_name(class_names), -1


def _is_synonym(first: str, second: str) -> bool:
    return normalize_label(first) == normalize_label(second) or bool(is_melanoma(first) and is_melanoma(second))


def _get_positive_labels(classes: EncodedTarget) -> list[str]:
    """Split the name of a binary target's positive class, such as `mel or bcc`, into its labels."""
    return classes.names[1].split(" or ")


def _is_positive_synonym(label: str, classes: EncodedTarget) -> bool:
    return any(_is_synonym(label, positive_label) for positive_label in _get_positive_labels(classes))


@dataclass(frozen=True)
class ClassMapping(LesionTask):
    """The task of testing a saved model on data whose config may have another target.

    Attributes
    ----------
    class_names : tuple of str
        The model's classes.
    training_target : Target
        The `target` of the model's config, from which `class_names` were derived.
    has_explicit_classes : bool
        Whether `target.classes` was set for the new data, so that a label in no class is excluded on purpose.
    """

    class_names: tuple[str, ...]
    training_target: Target
    has_explicit_classes: bool = False

    def encode_target(self, config: Config, records: Sequence[Record]) -> EncodedTarget:
        """Encode the labels as the model's classes, or as two classes into which the model's can be merged.

        Raises
        ------
        InputError
            If the classes differ in meaning from the model's, or a label may be another spelling of a known one.
        """
        target = config.target
        if target == self.training_target:
            return self._encode_as_in_training(records)
        classes = target.encode_labels(records)
        labels = target.get_labels(records)
        if len(self.class_names) == 2:
            self._check_positive_class(target, classes, labels)
        elif not self._is_mergeable(classes):
            return self._encode_by_name(classes, target.column, labels)
        if not target.classes and not target.negative:
            negative_labels = {label for label, y in zip(labels, classes.y, strict=True) if label and y == 0}
            if synonyms := sorted(label for label in negative_labels if _is_positive_synonym(label, classes)):
                problem = f"{format_truncated_list(map(repr, synonyms))} would count as negative"
                raise self._create_error(problem, target.column, labels)
        return classes

    def _encode_as_in_training(self, records: Sequence[Record]) -> EncodedTarget:
        target = self.training_target
        try:
            labels = target.get_labels(records)
        except InputError as error:
            raise InputError(f"{error} To use another column, add --set target=COLUMN.") from error
        class_by_label, default_class = _map_labels_to_classes(target, self.class_names)
        if not self.has_explicit_classes:
            # A target that lists labels assigns all other labels to `default_class`. That default is trusted only if
            # every listed label occurs in `records`, which shows that both data sets use the same spelling.
            has_default_rule = bool(target.classes or target.positive) and class_by_label.keys() <= set(labels)
            self._reject_unknown_labels(labels, class_by_label, has_default_rule, target.column, labels)
        y = [class_by_label.get(label, default_class) if label else -1 for label in labels]
        return EncodedTarget(self.class_names, np.array(y))

    def _check_positive_class(self, target: Target, classes: EncodedTarget, labels: Sequence[str]) -> None:
        """For a binary model, raise InputError unless `classes` is binary with the same positive class."""
        if len(classes.names) > 2:
            problem = f"the model has two classes, but '{target.column}' has {format_truncated_list(classes.names)}"
            raise self._create_error(problem, target.column, labels)
        model_positive = self.class_names[1]
        data_positive = classes.names[1]
        if target.classes and normalize_label(data_positive) == normalize_label(model_positive):
            return
        if not is_same_positive_class(data_positive, target.column, model_positive, self.training_target.column):
            problem = f"the model's positive class is '{model_positive}', not '{data_positive}'"
            raise self._create_error(problem, target.column, labels)

    def _is_mergeable(self, classes: EncodedTarget) -> bool:
        """For a multiclass model, return whether `classes` is binary, with positive labels in `class_names`."""
        if len(classes.names) > 2 or _index_by_name(classes.names).keys() == _index_by_name(self.class_names).keys():
            return False
        return all(
            any(_is_synonym(name, label) for name in self.class_names) for label in _get_positive_labels(classes)
        )

    def _encode_by_name(self, classes: EncodedTarget, column: str, labels: Sequence[str]) -> EncodedTarget:
        """Re-encode `classes` as the model's classes of the same names. A class that the model lacks gets -1."""
        index_by_name = _index_by_name(self.class_names)
        names = [normalize_label(name) for name in classes.names]
        if index_by_name.keys().isdisjoint(names):
            problem = f"these images' classes are {format_truncated_list(classes.names)}"
            raise self._create_error(problem, column, labels)
        image_class_names = [names[y] for y in classes.y if y >= 0]
        self._reject_unknown_labels(
            image_class_names, index_by_name, has_default_rule=False, column=column, labels=labels
        )
        model_indices = np.array([index_by_name.get(name, -1) for name in names])
        return EncodedTarget(self.class_names, np.where(classes.y >= 0, model_indices[classes.y], -1))

    def _reject_unknown_labels(
        self,
        names: Sequence[str],
        known_names: Collection[str],
        has_default_rule: bool,
        column: str,
        labels: Sequence[str],
    ) -> None:
        """Raise InputError if one of `names` is not in `known_names`, but may be a synonym of a known name.

        With `has_default_rule`, only a recognised synonym is rejected. Without it, every unknown name is rejected
        unless it is certainly another diagnosis. `column` and `labels` are used for the error message only.
        """
        has_melanoma = any(map(is_melanoma, known_names))

        def is_possible_synonym(name: str) -> bool:
            if is_other_diagnosis(name, known_names):
                return False
            if not has_default_rule:
                return True
            return bool(find_synonym(name, known_names)) or (has_melanoma and mentions_melanoma(name))

        counts = Counter(name for name in names if name and name not in known_names)
        if unknown := [f"{count} × '{name}'" for name, count in sorted(counts.items()) if is_possible_synonym(name)]:
            problem = f"'{column}' has labels that the model does not: {format_truncated_list(unknown)}"
            raise self._create_error(problem, column, labels)

    def _suggest_classes(self, column: str, labels: Sequence[str]) -> dict[int, list[str]]:
        """Group the distinct `labels` by the index of their class in the model, or by -1 if the class is uncertain."""
        class_by_label, default_class = _map_labels_to_classes(self.training_target, self.class_names)
        class_by_label |= _index_by_name(self.class_names)
        is_other_column = column != self.training_target.column
        if is_other_column:  # A 1 in another column has another meaning.
            for label in NEGATIVE_LABELS | POSITIVE_LABELS:
                class_by_label.pop(label, None)
        is_melanoma_model = len(self.class_names) == 2 and is_melanoma(self.class_names[1])
        other_diagnoses_are_negative = is_melanoma_model and (default_class == 0 or is_other_column)
        labels_by_index: dict[int, list[str]] = {}
        for label in sorted(set(labels) - {""}):
            index = -1
            if synonym := find_synonym(label, class_by_label):
                index = class_by_label[synonym]
            elif other_diagnoses_are_negative and is_melanoma(label) is False:
                index = 0
            labels_by_index.setdefault(index, []).append(label)
        return labels_by_index

    def _create_error(self, problem: str, column: str, labels: Sequence[str]) -> InputError:
        """Return an error that suggests a `target.classes` override, with each label whose class is certain."""
        labels_by_index = self._suggest_classes(column, labels)
        unassigned = labels_by_index.pop(-1, [])
        indices = range(len(self.class_names)) if len(labels_by_index) < 2 else sorted(labels_by_index)
        labels_by_class = {self.class_names[index]: labels_by_index.get(index, []) for index in indices}
        positive_class = self.class_names[indices[1]] if len(indices) == 2 else None
        override = format_target(column, labels_by_class, positive_class)
        remainder = f" Still to assign: {format_truncated_list(map(repr, unassigned), 30)}." if unassigned else ""
        return InputError(
            f"target: {problem}. In target.classes, put each label in one of the model's classes "
            f"({format_truncated_list(self.class_names, 30)}), or in none to exclude it.{remainder}\n"
            f'  --set "target={override}"'
        )

    def find_positive_classes(self, classes: EncodedTarget) -> list[int]:
        """Return the indices of the model's classes that make up the positive class of the binary `classes`."""
        return [index for index, name in enumerate(self.class_names) if _is_positive_synonym(name, classes)]

    def create_merge_matrix(self, classes: EncodedTarget) -> Array:
        """Return a (model classes, data classes) matrix with a 1 where a model class maps to one of `classes`."""
        if len(classes.names) == len(self.class_names):
            return np.eye(len(self.class_names))
        is_positive = np.isin(np.arange(len(self.class_names)), self.find_positive_classes(classes))
        return np.eye(2)[is_positive.astype(int)]

    def map_predictions(self, classes: EncodedTarget, output: ClassifierOutput) -> ClassifierOutput:
        """Express the model's `output` in `classes`. A merged positive class gets the sum of its classes' scores."""
        if len(classes.names) == len(self.class_names):
            return output
        merge_matrix = self.create_merge_matrix(classes)
        scores = np.minimum(output.scores @ merge_matrix[:, 1:], 1)
        return ClassifierOutput(scores, merge_matrix.argmax(axis=1)[output.predicted], threshold=np.nan)
