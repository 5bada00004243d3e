"""Validation that each key that is set in `dataset`, and the option `--masks`, matches part of the input."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.config import AUTOMATIC_MASK, FULL_IMAGE_MASK, DatasetConfig
from dermbof.datasets.file_index import FileIndex, describe_dangling_link
from dermbof.datasets.image_types import check_image_types
from dermbof.datasets.records import Record
from dermbof.datasets.table_selection import TableSelection


def _is_in_directory(path: str, directory: str | Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(directory))


def check_masks_used(records: Sequence[Record], masks_path: Path, parameter: str) -> None:
    """Raise InputError unless a record has its mask from `masks_path`.

    Parameters
    ----------
    records : sequence of Record
    masks_path : Path
        A directory of masks, or a COCO file.
    parameter : str
        The config key or the option that set `masks_path`.
    """
    if any(record.has_mask_file and _is_in_directory(record.mask, masks_path) for record in records):
        return
    index = FileIndex(masks_path, only_masks=True)
    if causes := [*index.unreadable_annotations.values(), *map(describe_dangling_link, index.dangling_links)]:
        raise InputError(f"{parameter}: {causes[0]}")
    paths = list(map(Path, index.files))
    suffix_counts = Counter(path.suffix.lower() or "no suffix" for path in paths)
    file_types = format_truncated_list(f"{count} × {suffix}" for suffix, count in suffix_counts.most_common())
    contents = f"It has {file_types}, such as {paths[0].name}." if paths else "It has no files."
    raise InputError(
        f"{parameter}: {masks_path} provides no mask for any of the {len(records)} images. {contents} Provide an image "
        f"file named after each image, such as {Path(records[0].image).stem}_mask.png, or LabelMe, COCO or YOLO "
        f"polygons. For automatic masks, omit {parameter}."
    )


def _check_column_keys(config: DatasetConfig, selection: TableSelection) -> None:
    """Raise InputError if the column of `dataset.image`, `dataset.id` or `dataset.mask` is missing or empty."""
    rows = [row for metadata in selection.image_tables for row in metadata.rows]
    is_id_the_image_column = any(
        metadata.file_columns and metadata.file_columns.id is None for metadata in selection.image_tables
    )
    keys = ["image"]
    if not is_id_the_image_column:
        keys.append("id")
    if config.masks not in (AUTOMATIC_MASK, FULL_IMAGE_MASK):
        keys.append("mask")
    for key in keys:
        if (column := getattr(config, key)) and not any(getattr(row, key) for row in rows):
            cause = "is blank in every row" if rows else f"is in no table of images in {config.path}"
            raise InputError(f"dataset.{key}: the column '{column}' {cause}. Name another column, or remove the key.")


def check_dataset_keys(config: DatasetConfig, selection: TableSelection, records: Sequence[Record]) -> None:
    """Raise InputError if `images`, `masks`, `image`, `mask`, `id`, `sheet` or `image_type` selects nothing.

    Parameters
    ----------
    config : DatasetConfig
        The `dataset` key.
    selection : TableSelection
        The tables that were read.
    records : sequence of Record
        The records before selection by image type.
    """
    _check_column_keys(config, selection)
    tables = (*selection.image_tables, *selection.parent_tables)
    used_sheet_names = {metadata.table.sheet.name.casefold() for metadata in tables}
    for sheet_name in config.sheet:
        if sheet_name.casefold() not in used_sheet_names:
            raise InputError(f"dataset.sheet: '{sheet_name}' lists no image of the data set. Remove it from the key.")
    if config.images and not any(_is_in_directory(record.image, config.images) for record in records):
        raise InputError(f"dataset.images: {config.images} contains none of the images that {config.path} names")
    if not records:
        if config.image:
            raise InputError(f"dataset.image: no value of the column '{config.image}' names an existing image")
        return
    if config.masks and config.masks not in (AUTOMATIC_MASK, FULL_IMAGE_MASK):
        check_masks_used(records, Path(config.masks), "dataset.masks")
    elif config.mask and not config.masks and not any(record.has_mask_file for record in records):
        raise InputError(f"dataset.mask: no value of the column '{config.mask}' names a mask file")
    check_image_types(records, config.image_type)
