"""`segment`: write an automatic lesion mask for each image, and compare it with any reference mask."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.commands.batch import NO_MASK, BatchProcessor, ImageResult, sanitize_file_name
from dermbof.core.errors import InputError
from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.images import encode_image, resize_mask
from dermbof.datasets.records import Dataset, Record, assign_segmenter
from dermbof.datasets.segmenter import Segmenter
from dermbof.features.bit_depth import apply_default_bit_depth
from dermbof.features.extraction import ExtractionResult
from dermbof.features.image_errors import ImageError
from dermbof.features.lazy_image import LazyImage
from dermbof.io.csv_files import format_csv
from dermbof.io.output_directory import OutputDirectory
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.metrics.overlap import compute_overlap
from dermbof.models.pixel_classifier import PixelClassifier
from dermbof.parallel.executor import Executor
from dermbof.report.html import CaptionedImage
from dermbof.report.segmentation import OVERLAY_SIDE, MaskScore, SegmentationReport, draw_overlay
from dermbof.segmentation.training_ids import is_training_image

SCORES_FILE_NAME = "segmentation.csv"
PAGE_FILE_NAME = "segmentation.html"
OVERLAY_COUNT = 12


class _ScoredMask(NamedTuple):
    score: MaskScore
    png: bytes


def _get_mask_file_name(record: Record) -> str:
    return f"{sanitize_file_name(record.id)}_segmentation.png"


def _segment_image(classifier: PixelClassifier | None, extraction: ExtractionResult) -> ImageResult:
    """The payload is a `_ScoredMask`, the `ImageError` of the reference mask, or None without a reference mask."""
    image = extraction.image
    record = image.record
    mask = classifier.predict(image.load_rgb()) if classifier else image.segment_at_full_size()
    png = encode_image(mask, ".png")
    result = ImageResult({"id": record.id, "mask": NO_MASK})
    if classifier or mask.any():
        result = ImageResult({"id": record.id}, {_get_mask_file_name(record): png})
    if record.has_mask_file:
        try:
            overlap = compute_overlap(mask, resize_mask(image.load_mask(), mask.shape))
        except InputError as error:
            result.payload = ImageError(record.image, str(error))
        else:
            is_seen = not classifier and not record.segmenter and is_training_image(record)
            result.payload = _ScoredMask(MaskScore(record, overlap, not mask.any(), is_seen), png)
    return result


def _draw_scored_mask(scored_mask: _ScoredMask) -> CaptionedImage:
    image = LazyImage(scored_mask.score.record)
    predicted = cv2.imdecode(np.frombuffer(scored_mask.png, np.uint8), cv2.IMREAD_GRAYSCALE) > 0
    return draw_overlay(scored_mask.score, image.load_downscaled_rgb(OVERLAY_SIDE), predicted, image.load_mask())


def _discard_own_masks(records: Iterable[Record], output_directory: Path) -> list[Record]:
    """Remove each reference mask that is the image's output file, which an earlier run may have written."""
    directory = output_directory.resolve()
    return [
        replace(record, mask=AUTOMATIC_MASK)
        if record.has_mask_file and Path(record.mask).resolve() == directory / _get_mask_file_name(record)
        else record
        for record in records
    ]


class SegmentationRun:
    """The segmentation of a data set. The work is done by `write_files`.

    Parameters
    ----------
    dataset : Dataset
        Its mask files are the references.
    method : Segmenter or Path
        A path is that of a pixel classifier from `dermbof pixels`.
    executor : Executor

    Attributes
    ----------
    batch : BatchProcessor
    report : SegmentationReport or None
        None if no image has a reference mask.
    """

    def __init__(self, dataset: Dataset, method: Segmenter | Path, executor: Executor) -> None:
        self._dataset = dataset
        self._method = method
        self._executor = executor
        self._classifier = PixelClassifier.load(method) if isinstance(method, Path) else None
        self._scores: list[MaskScore] = []
        self._worst_masks: list[_ScoredMask] = []
        self.batch: BatchProcessor
        self.report: SegmentationReport | None = None

    def _configure_records(self, records: list[Record]) -> list[Record]:
        if isinstance(self._method, Segmenter):
            return assign_segmenter(records, self._method)
        assert self._classifier  # Decode the images with the same settings as the classifier's training images.
        return [
            replace(record, for_model_format_1_or_2=self._classifier.for_model_format_1_or_2)
            for record in apply_default_bit_depth(records, self._classifier.bit_depth)
        ]

    def _collect_payload(self, payload: _ScoredMask | ImageError) -> None:
        if isinstance(payload, ImageError):
            self.batch.errors.append(payload)
            return
        self._scores.append(payload.score)
        candidates = sorted([*self._worst_masks, payload], key=lambda mask: mask.score.overlap.jaccard)
        self._worst_masks = candidates[:OVERLAY_COUNT]

    def _iterate_files(self, has_page: bool) -> Iterator[tuple[str, bytes | Iterable[str]]]:
        yield from self.batch.iterate_files(on_payload=self._collect_payload)
        if not self._scores:
            return
        method = self._method
        label = method.name if isinstance(method, Path) else method.format_label()
        is_builtin = isinstance(method, Segmenter) and method.is_builtin
        unscored_count = len(self.batch.rows) - len(self._scores)
        self.report = SegmentationReport(
            "the built-in segmenter" if is_builtin else label, is_builtin, self._scores, unscored_count
        )
        rows = [{"id": score.record.id, **score.overlap._asdict()} for score in self._scores]
        if is_builtin:
            for row, score in zip(rows, self._scores, strict=True):
                row["in_training_set"] = int(score.is_training_image)
        yield SCORES_FILE_NAME, format_csv(rows)
        if has_page:
            yield PAGE_FILE_NAME, self.report.render_page(list(map(_draw_scored_mask, self._worst_masks)))

    def write_files(self, output_directory: Path, overwrite_policy: OverwritePolicy, has_page: bool) -> None:
        """Write `<id>_segmentation.png` for each image in which a lesion is found, and the scores of the masks."""
        overwrite_policy = overwrite_policy.with_inputs(self._dataset.list_files())
        records = self._configure_records(_discard_own_masks(self._dataset.records, output_directory))
        output = OutputDirectory(output_directory, "masks", overwrite_policy, append=True, compare_contents=True)
        score_files = [SCORES_FILE_NAME, PAGE_FILE_NAME] if any(record.has_mask_file for record in records) else []
        output.check_conflicts([*map(_get_mask_file_name, records), *score_files])
        dataset = replace(self._dataset, records=records)
        self.batch = BatchProcessor(self._executor, "masks", dataset, partial(_segment_image, self._classifier))
        output.write_files(self._iterate_files(has_page))
