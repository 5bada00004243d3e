"""Prediction tasks, which define each image's class. All other steps of sample preparation are shared.

A tile model is trained with `LesionTask`, on images whose mask is the whole image. It predicts in `models/tiles.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from dermbof.config.schema import Config
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.diagnoses import is_melanoma
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Record
from dermbof.datasets.table import normalize_column_name
from dermbof.datasets.target import EncodedTarget


class Task(ABC):
    """Derives the classes by which the samples are labelled and the folds stratified."""

    @abstractmethod
    def encode_target(self, config: Config, records: Sequence[Record]) -> EncodedTarget:
        """Return each record's class index, or -1 if it has no usable label."""

    @abstractmethod
    def get_exclusion_reason(self, config: Config, record: Record) -> str:
        """Return why `encode_target` gave `record` the index -1."""

    def get_warnings(self, config: Config, records: Sequence[Record], classes: EncodedTarget) -> list[Message]:
        """Return warnings about the `classes` of the `records` that are used."""
        return []


class LesionTask(Task):
    """Image classification, with the class from the target column."""

    def encode_target(self, config: Config, records: Sequence[Record]) -> EncodedTarget:
        return config.target.encode_labels(records)

    def get_exclusion_reason(self, config: Config, record: Record) -> str:
        column = normalize_column_name(config.target.column)
        label = record.labels.get(column, "")
        if normalize_label(label):
            return f"its label '{label}' is in no class"
        return f"its '{column}' is blank or unknown"

    def get_warnings(self, config: Config, records: Sequence[Record], classes: EncodedTarget) -> list[Message]:
        """Warn if `target.positive` lists melanoma, but another melanoma label falls in the negative class."""
        target = config.target
        if target.classes or target.negative or not any(map(is_melanoma, target.positive)):
            return []
        column = normalize_column_name(target.column)
        negative_labels = {record.labels[column] for record, y in zip(records, classes.y, strict=True) if y == 0}
        melanoma_labels = format_truncated_list(sorted(filter(is_melanoma, negative_labels)))
        if not melanoma_labels:
            return []
        return [Message.warning(f"{melanoma_labels} count as negative, since 'positive' does not list them.")]


class PixelTask(Task):
    """Pixel classification, with the labels from each image's mask. All images form one stratum."""

    def encode_target(self, config: Config, records: Sequence[Record]) -> EncodedTarget:
        if not any(record.has_mask_file for record in records):
            raise InputError("dataset: pixel labelling learns from masks, and there are none")
        return EncodedTarget(("images",), np.array([0 if record.has_mask_file else -1 for record in records]))

    def get_exclusion_reason(self, config: Config, record: Record) -> str:
        return "it has no mask"


LESION_TASK = LesionTask()
PIXEL_TASK = PixelTask()
