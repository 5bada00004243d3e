"""The per-image loop of `predict`, `segment` and `detect`. An invalid image does not stop the others."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dermbof.core.errors import InputError, format_multiline_list, format_truncated_list
from dermbof.core.hashing import hash_values
from dermbof.core.messages import Message, log_messages, logger
from dermbof.datasets.images import hash_file
from dermbof.datasets.records import FALLBACK_MASK, Dataset
from dermbof.features.bit_depth import assign_and_report_bit_depths
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import ImageError, format_image_errors
from dermbof.features.image_metadata import describe_fallback_masks
from dermbof.io.csv_files import format_csv
from dermbof.parallel.executor import Executor

NO_MASK = "no lesion"
"""The value of the column `mask` for an image in which the segmenter found no lesion."""
MAX_FILE_STEM_BYTES = 200
MAX_LOGGED_IDS = 5


@dataclass
class ImageResult:
    """The output of a command for one image.

    Attributes
    ----------
    row : dict
        The image's row in the command's output table.
    files : dict of str to bytes
        The content of the image's output files, by file name.
    payload : object
        Command-specific data. It is passed to the `on_payload` callback of `BatchProcessor.iterate_files`, and is not
        retained.
    """

    row: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)
    payload: Any = None


def sanitize_file_name(image_id: str) -> str:
    """Return `image_id` as a safe file name stem. A stem that differs from `image_id` ends in a digest of the id."""
    replaced = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", image_id)
    stem = replaced.encode(errors="replace")[:MAX_FILE_STEM_BYTES].decode(errors="ignore")
    return stem if stem == image_id else f"{stem}_{hash_values(image_id)[:8]}"


def warn_about_exclusions(dataset: Dataset) -> None:
    """Log a warning that lists the excluded inputs of `dataset` with their reasons, if it has any."""
    if dataset.excluded:
        lines = [f"{name}: {reason}" for name, reason in dataset.excluded.items()]
        logger.warning(format_multiline_list("these inputs are excluded", lines))


def hash_dataset_files(dataset: Dataset) -> list[list[object]]:
    """Return each record's id, bit depth and file digests, which identify the inputs regardless of their paths."""
    return [[record.id, record.bit_depth, *map(hash_file, record.list_files())] for record in dataset.records]


class BatchProcessor:
    """Applies a function to each image of a data set, in parallel. The work is done by consuming `iterate_files`.

    Parameters
    ----------
    executor : Executor
    stage : str
        The name under which progress is reported.
    dataset : Dataset
    process_image : callable
        The function, which runs in a worker. An InputError that it raises is recorded in `errors`.
    extractor : FeatureExtractor, optional
        Computes the bags that `process_image` receives. By default, the images are only read.

    Attributes
    ----------
    records : list of Record
        The records of `dataset`, with their inferred bit depths.
    rows : list of dict
        The row of each processed image. Complete once `iterate_files` is exhausted.
    errors : list of ImageError or str
        The errors of the data set and of its images. Complete once `iterate_files` is exhausted.
    """

    def __init__(
        self,
        executor: Executor,
        stage: str,
        dataset: Dataset,
        process_image: Callable[[ExtractionResult], ImageResult],
        extractor: FeatureExtractor | None = None,
    ) -> None:
        warn_about_exclusions(dataset)
        self.records = assign_and_report_bit_depths(executor, dataset.records)
        self._results = (extractor or FeatureExtractor()).run(executor, stage, self.records, process_image)
        self.rows: list[dict[str, Any]] = []
        self.errors: list[ImageError | str] = list(dataset.errors)

    def iterate_files(
        self, table_name: str | None = None, on_payload: Callable[[Any], None] | None = None
    ) -> Iterator[tuple[str, bytes | Iterable[str]]]:
        """Process the images, and yield the name and content of each output file.

        Parameters
        ----------
        table_name : str, optional
            If set, `rows` are yielded last, as a CSV file of this name.
        on_payload : callable, optional
            Called with each `ImageResult.payload` that is not None, in the order of the records.

        Raises
        ------
        InputError
            If no image could be processed.
        """
        for result in self._results:
            if isinstance(result, ImageError):
                self.errors.append(result)
                continue
            self.rows.append(result.row)
            if on_payload and result.payload is not None:
                on_payload(result.payload)
            yield from result.files.items()
        if not self.rows:
            raise InputError(format_image_errors(self.errors, "No image can be used"))
        columns = max(self.rows, key=len)  # The row of an image without a lesion lacks most columns.
        self.rows = [dict.fromkeys(columns) | row for row in self.rows]
        self._log_mask_kinds()
        if table_name:
            yield table_name, format_csv(self.rows)

    def describe_fallback_masks(self) -> list[Message]:
        """Return a warning that names the processed images whose mask is a fallback region, if there are any."""
        return describe_fallback_masks([row["id"] for row in self.rows if row.get("mask") == FALLBACK_MASK])

    def _log_mask_kinds(self) -> None:
        if segmented_ids := [row["id"] for row in self.rows if row.get("mask") == "automatic"]:
            listed_ids = format_truncated_list(segmented_ids, MAX_LOGGED_IDS)
            logger.info(f"{len(segmented_ids)} of {len(self.rows)} masks are automatic: {listed_ids}.")
        log_messages(self.describe_fallback_masks())
        if ids_without_lesion := [row["id"] for row in self.rows if row.get("mask") == NO_MASK]:
            listed_ids = format_truncated_list(ids_without_lesion, MAX_LOGGED_IDS)
            logger.warning(f"no lesion was found in {listed_ids}. If an image has a lesion, provide its mask.")

    def raise_image_errors(self) -> None:
        """Raise an InputError that lists `errors`, if there are any."""
        if self.errors:
            title = f"{len(self.rows)} images were processed, but these cannot be used"
            raise InputError(format_image_errors(self.errors, title))
