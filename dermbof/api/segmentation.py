"""The Python function that segments lesions."""

from dataclasses import replace
from typing import Any

from dermbof.api.arguments import create_executor
from dermbof.api.images import load_images
from dermbof.api.input_files import InputFiles
from dermbof.commands.batch import NO_MASK, BatchProcessor, ImageResult
from dermbof.config.segmenter import create_segmenter
from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.records import assign_segmenter
from dermbof.features.extraction import ExtractionResult
from dermbof.io.serialization import Array


def _segment_image(extraction: ExtractionResult) -> ImageResult:
    image = extraction.image
    mask = image.segment_at_full_size()
    row = {"id": image.record.id} if mask.any() else {"id": image.record.id, "mask": NO_MASK}
    return ImageResult(row, payload=mask)


def segment(
    images: Any, *, segmenter: Any = "builtin", plugins: Any = (), bit_depth: int | None = None, **options: Any
) -> list[Array]:
    """Find the lesion in each image, as `dermbof segment` does.

    Parameters
    ----------
    images : path, array, PIL image, sequence or pandas.DataFrame
        As for `Model.predict`. Any masks that they come with are ignored.
    segmenter, plugins
        The config keys of the same names. `segmenter` can be a function that is decorated with `dermbof.segmenter`.
    bit_depth : int, optional
        The number of significant bits in 16-bit images that do not declare it.
    **options
        `cache`, `cache_limit`, `jobs`, `backend`, `scheduler` and `quiet`, as for `run`.

    Returns
    -------
    list of bool ndarray of shape (height, width)
        A mask for each image, in the order of `images`, or by id for a directory or a table file. If no lesion is
        found, the mask is all False, and a warning names the image.

    Raises
    ------
    InputError
        If an image cannot be read.
    """
    executor = create_executor(options)
    method = create_segmenter(segmenter, plugins)
    masks: list[Array] = []
    with InputFiles(executor) as files, executor:
        dataset = load_images(images, None, files).dataset.override_bit_depth(bit_depth)
        records = [replace(record, mask=AUTOMATIC_MASK) for record in dataset.records]
        dataset = replace(dataset, records=assign_segmenter(records, method))
        batch = BatchProcessor(executor, "masks", dataset, _segment_image)
        list(batch.iterate_files(on_payload=masks.append))
        batch.raise_image_errors()
    return masks
