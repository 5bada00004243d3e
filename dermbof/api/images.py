"""The `images` that `predict`, `segment` and `BagOfFeatures` take: paths, arrays, pairs and data frames."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from dermbof.api.arguments import describe_value, is_path
from dermbof.api.arrays import CHANNEL_COUNTS, is_pixel_array
from dermbof.api.frames import is_missing, list_index_ids, write_dataset_frame
from dermbof.api.input_files import FIRST_DATA_LINE, InputFiles
from dermbof.core.errors import InputError
from dermbof.datasets.config import AUTOMATIC_MASK, DatasetConfig
from dermbof.datasets.file_names import derive_image_ids
from dermbof.datasets.loading import is_table_file, load_dataset, load_input_images
from dermbof.datasets.records import Dataset, Record


class LoadedImages(NamedTuple):
    """A data set whose records are in the order of the output, with the `row_index` of the input if it has one."""

    dataset: Dataset
    row_index: pd.Index | None = None


def is_single_image(value: Any) -> bool:
    """Return whether `value` is a Pillow image or a (height, width, channels) array, as opposed to a batch."""
    if not is_pixel_array(value):
        return False
    return isinstance(value, Image.Image) or (value.ndim == 3 and value.shape[2] in CHANNEL_COUNTS)


def list_items(values: Any, parameter: str) -> list[Any]:
    """Return the item of each image in the collection `values`, or raise InputError if it is none or is empty."""
    is_collection = isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    if not is_collection or isinstance(values, str | bytes | Mapping | pd.DataFrame) or is_single_image(values):
        raise InputError(f"{parameter} must be a sequence with one item per image, not {describe_value(values)}")
    items = sorted(values, key=str) if isinstance(values, Set) else list(values)
    if not items:
        raise InputError(f"{parameter} has 0 samples, but at least 1 image is required")
    return items


def list_images(images: Any, parameter: str) -> list[Any]:
    """Run `list_items`, but refuse an array that could be either one image or a stack of grey images."""
    if is_pixel_array(images) and not is_single_image(images) and images.ndim == 3 and len(images) in (3, 4):
        raise InputError(
            f"{parameter} has the shape {tuple(images.shape)}, which is ambiguous. Pass [{parameter}] for one "
            f"channel-first image, or list({parameter}) for grey images."
        )
    return list_items(images, parameter)


def split_pair(item: Any, label: str) -> tuple[Any, Any]:
    """Return the image and the mask, or None, of an `item` that is an image or an (image, mask) pair."""
    if is_path(item) or is_pixel_array(item):
        return item, None
    is_row = isinstance(item, tuple | list) or (isinstance(item, np.ndarray | pd.Series) and item.ndim == 1)
    parts = list(item) if is_row else []
    if not parts or not (is_path(parts[0]) or is_pixel_array(parts[0])):
        raise InputError(
            f"{label} must be an image path, a (height, width, 3) array, a PIL image or an (image, mask) pair, not "
            f"{describe_value(item)}"
        )
    return parts[0], parts[1] if len(parts) > 1 else None


def create_record(image: Any, mask: Any, image_id: str, image_label: str, mask_label: str, files: InputFiles) -> Record:
    """Return the record of an `image` and a `mask`, each a path or an array. A missing mask is automatic."""
    paths = []
    for value, label, is_mask in ((image, image_label, False), (mask, mask_label, True)):
        if is_pixel_array(value):
            paths.append(files.write_pixels(value, image_id, label, is_mask))
        elif is_path(value) and os.fspath(value):
            paths.append(os.fspath(value))
        elif is_mask and (is_path(value) or is_missing(value)):
            paths.append(AUTOMATIC_MASK)
        else:
            raise InputError(f"{label} must be a path, an array or a PIL image, not {describe_value(value)}")
    return Record(image_id, paths[0], paths[1])


def _list_masks(masks: Any, image_count: int) -> list[Any]:
    """Return the mask of each image. A single image's mask need not be in a list."""
    is_single = is_single_image(masks) or (is_pixel_array(masks) and masks.ndim == 2)
    items = [masks] if is_single else list_items(masks, "masks")
    if len(items) != image_count:
        raise InputError(f"there are {image_count} images, but {len(items)} masks")
    return items


def _load_frame(frame: pd.DataFrame, masks: Any, files: InputFiles) -> LoadedImages:
    """Read `frame` as a table, and return the records of its used rows in their order."""
    source: dict[str, Any] = {"path": frame}
    if is_path(masks):
        source["masks"] = os.path.abspath(masks)
    elif masks is not None:
        source["path"] = frame.assign(mask=pd.Series(_list_masks(masks, len(frame)), dtype=object).to_numpy())
    dataset = load_dataset([DatasetConfig(**write_dataset_frame(source, "images", files))])
    id_by_position = {
        int(entry.location.rpartition(" ")[2]) - FIRST_DATA_LINE: entry.ids[0]
        for entry in dataset.inventory
        if entry.kind == "row" and not entry.reason
    }
    positions = sorted(id_by_position)
    record_by_id = {record.id: record for record in dataset.records}
    records = [record_by_id[id_by_position[position]] for position in positions]
    return LoadedImages(replace(dataset, records=records), frame.index[positions])


def _load_items(items: Sequence[Any], masks: Any, index: pd.Index | None, files: InputFiles) -> LoadedImages:
    """Return a record for each of `items`. The id of a file comes from its name, and that of an array from `index`."""
    if is_path(masks):
        raise InputError("masks: a directory is matched by file name, so arrays and pairs need a sequence of masks")
    pairs = [split_pair(item, f"images[{position}]") for position, item in enumerate(items)]
    mask_label = "the mask of images[{}]"
    if masks is not None:
        if any(mask is not None for _, mask in pairs):
            raise InputError("give either (image, mask) pairs or masks, not both")
        pairs = [(image, mask) for (image, _), mask in zip(pairs, _list_masks(masks, len(pairs)), strict=True)]
        mask_label = "masks[{}]"
    id_by_path = derive_image_ids([os.path.abspath(image) for image, _ in pairs if is_path(image)])
    index_ids = list_index_ids(pd.RangeIndex(len(pairs)) if index is None else index)
    records = []
    for position, (image, mask) in enumerate(pairs):
        if is_path(image):
            image = os.path.abspath(image)
        image_id = id_by_path[image] if is_path(image) else index_ids[position]
        records.append(create_record(image, mask, image_id, f"images[{position}]", mask_label.format(position), files))
    return LoadedImages(Dataset(records), index)


def load_images(
    images: Any, masks: Any, files: InputFiles, needs_columns: bool = False, sorts_paths: bool = False
) -> LoadedImages:
    """Load the arguments of `predict` or `segment`.

    Parameters
    ----------
    images : object
        A data frame; one path, array or Pillow image; or a sequence of these or of (image, mask) pairs.
    masks : path, sequence or None
    files : InputFiles
    needs_columns : bool
        As for `load_input_images`.
    sorts_paths : bool
        Whether image files that come without a sequence of masks are sorted by id, as by the commands. The images
        of a directory or of a table file always are.
    """
    if isinstance(images, pd.DataFrame):
        return _load_frame(images, masks, files)
    items = [images] if is_path(images) or is_single_image(images) else list_images(images, "images")
    if all(map(is_path, items)) and (masks is None or is_path(masks)):
        paths = list(map(Path, items))
        if sorts_paths or any(path.is_dir() or is_table_file(path) for path in paths):
            return LoadedImages(load_input_images(paths, Path(masks) if masks else None, needs_columns))
    return _load_items(items, masks, images.index if isinstance(images, pd.Series) else None, files)
