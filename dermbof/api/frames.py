"""Data frames in place of table files: a data set, and the input columns or scores of a descriptor."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dermbof.api.arguments import describe_value, is_path
from dermbof.api.arrays import is_pixel_array
from dermbof.api.input_files import InputFiles
from dermbof.config.loader import RawConfig, load_raw_config
from dermbof.core.component import ensure_list
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.column_detection import MASK_COLUMNS
from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.feature_table import KEY_COLUMNS
from dermbof.datasets.layouts import ID_COLUMNS, IMAGE_COLUMNS
from dermbof.datasets.table import normalize_column_name

_ID_COLUMNS = [name for name in ID_COLUMNS if name != "name"]
"""Beside an image column, `name` is not read as the id."""


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN or another scalar that pandas counts as missing."""
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def list_index_ids(index: pd.Index) -> list[str]:
    """Return the id of each row that has no other: its index label or, if labels repeat, its position."""
    has_usable_labels = index.is_unique and index.nlevels == 1
    return [str(label) for label in (index if has_usable_labels else range(len(index)))]


def _flatten_frame(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """Return a copy of `frame` in which each named level of the index is a column, as a patient id may be."""
    if frame.columns.nlevels > 1 or not frame.columns.is_unique:
        raise InputError(f"{label}: the data frame must have one level of distinct column names")
    if frame.empty:
        raise InputError(f"{label}: the data frame is empty")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame.copy()


def _find_column(frame: pd.DataFrame, names: Iterable[object]) -> Any:
    """Return the column of the first of `names` that `frame` has, comparing them as headers, or else None."""
    columns = {normalize_column_name(str(column)): column for column in reversed(frame.columns)}
    normalized_names = (normalize_column_name(str(name)) for name in names if name is not None)
    return next((columns[name] for name in normalized_names if name in columns), None)


def _write_array_column(
    frame: pd.DataFrame, column: Any, ids: list[str], label: str, is_mask: bool, files: InputFiles
) -> None:
    """Replace each array in `column` by the path of its file, in place."""
    cells = []
    for position, (cell, image_id) in enumerate(zip(frame[column], ids, strict=True)):
        cell_label = f"{label}[{column!r}].iloc[{position}]"
        if is_pixel_array(cell):
            cell = files.write_pixels(cell, image_id, cell_label, is_mask)
        elif isinstance(cell, bytes) or not (is_path(cell) or pd.api.types.is_scalar(cell)):
            raise InputError(f"{cell_label} must be a path, an array or a PIL image, not {describe_value(cell)}")
        cells.append(cell)
    frame[column] = cells


def write_dataset_frame(source: Mapping[str, Any], label: str, files: InputFiles) -> dict[str, Any]:
    """Write the data frame at `source["path"]` and the arrays in its cells to files.

    Parameters
    ----------
    source : mapping
        One entry of the config key `dataset`.
    label : str
        The data frame's name in error messages.
    files : InputFiles

    Returns
    -------
    dict
        The entry that reads those files. Relative paths in the cells start from the current directory by default.
    """
    files.start_subdirectory()
    index_ids = list_index_ids(source["path"].index)
    frame = _flatten_frame(source["path"], label)
    array_columns = [name for name in frame if frame[name].dtype == object and any(map(is_pixel_array, frame[name]))]
    mask_column = _find_column(frame, [source.get("mask"), *MASK_COLUMNS])
    image_column = _find_column(frame, [source.get("image"), *IMAGE_COLUMNS])
    if unknown_columns := [name for name in array_columns if name not in (image_column, mask_column)]:
        if image_column is not None or len(unknown_columns) > 1:
            raise InputError(
                f"{label}: the columns {format_truncated_list(map(repr, unknown_columns))} hold arrays. Name the "
                "images' column 'image' and the masks' column 'mask', and drop any other column of arrays."
            )
        [image_column] = unknown_columns
    id_column = _find_column(frame, [source.get("id"), *_ID_COLUMNS])
    cells = index_ids if id_column is None else frame[id_column]
    ids = [index_id if is_missing(cell) else str(cell) for cell, index_id in zip(cells, index_ids, strict=True)]
    for column, is_mask in ((image_column, False), (mask_column, True)):
        if column is not None:
            _write_array_column(frame, column, ids, label, is_mask, files)
    if len(frame.columns) == 1:  # A header is recognised by having several names.
        frame["row"] = ""

    defaults = {"root": os.getcwd()}
    if image_column in array_columns:
        defaults["image"] = str(image_column)
        if mask_column is None and not source.get("mask"):  # No mask file can lie beside an array.
            defaults["masks"] = AUTOMATIC_MASK
    path = files.write_table(frame, label, has_arrays=bool(array_columns))
    return defaults | {key: value for key, value in source.items() if value is not None} | {"path": str(path)}


def write_keyed_frame(frame: pd.DataFrame, label: str, files: InputFiles) -> Path:
    """Write a table that is joined to the images by id. Without an id column, the index provides the ids."""
    flat_frame = _flatten_frame(frame, label)
    if _find_column(flat_frame, KEY_COLUMNS) is None:
        flat_frame.insert(0, "id", list_index_ids(frame.index))
    return files.write_table(flat_frame, label)


def _write_frames(value: Any, keys: tuple[str, ...], files: InputFiles) -> Any:
    """Return the part `value` of a raw config, which is at `keys`, with each data frame replaced by a file."""
    label = ".".join(keys)
    is_dataset = keys in (("dataset",), ("validation", "dataset"))
    if is_dataset and isinstance(value, pd.DataFrame):
        value = {"path": value}
    if isinstance(value, Mapping):
        if is_dataset and isinstance(value.get("path"), pd.DataFrame):
            value = write_dataset_frame(value, label, files)
        return {key: _write_frames(item, (*keys, *str(key).split(".")), files) for key, item in value.items()}
    if isinstance(value, list):
        return [_write_frames(item, keys, files) for item in value]
    if not isinstance(value, pd.DataFrame):
        return value
    if keys[-1] != "file":
        raise InputError(f"{label}: a data frame is accepted for dataset, validation.dataset and a descriptor's file")
    return str(write_keyed_frame(value, label, files))


def load_config(config: Any, settings: Any, files: InputFiles) -> RawConfig:
    """Run `load_raw_config` on the arguments of `run` or `train`, and write the data frames in them to `files`."""
    if not (is_path(config) or isinstance(config, Mapping)):
        raise InputError(
            f"config must be a path or a mapping, such as {{'dataset': data_frame}}, not {describe_value(config)}"
        )
    if settings is not None and not (isinstance(settings, Mapping) and all(isinstance(key, str) for key in settings)):
        raise InputError(f"settings must be a mapping with dotted config keys, not {describe_value(settings)}")
    for mapping in (config, settings):
        if isinstance(mapping, Mapping) and any(map(is_pixel_array, ensure_list(mapping.get("dataset")))):
            raise InputError(
                "dataset: put arrays in a data frame with their labels, as in "
                "pandas.DataFrame({'image': list(images), 'melanoma': labels})"
            )
    return _write_frames(load_raw_config(config, settings), (), files)
