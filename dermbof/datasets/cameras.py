"""Partitioning images by camera, from a table column or from the image size."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dermbof.core.errors import InputError
from dermbof.datasets.feature_table import get_record_columns
from dermbof.datasets.numbers import parse_numbers
from dermbof.datasets.records import Record
from dermbof.datasets.subgroups import UNKNOWN_LEVEL, Subgroup, SubgroupLevel
from dermbof.io.serialization import Array

SIZE_COLUMN = "image size"
"""The `SubgroupLevel.column` of the levels that are derived from image sizes."""
MIN_IMAGE_COUNT = 20
"""A camera with fewer images is pooled with others."""
MAX_FREQUENT_SIZE_COUNT = 8
SIZE_TOLERANCE = 0.02
"""Sizes whose sides differ by at most this fraction are treated as crops of one size."""
BIN_RATIO = 1.5
"""A bin of infrequent sizes extends to at least this multiple of its shortest long side."""
MIN_SIDE = 100
"""Columns with a smaller width or height are not taken to hold an image size in pixels."""

_CAMERA_COLUMN = re.compile(
    r"((acquisition|capture|image|imaging)_?)?(camera|device|derm(at)?oscope|scanner)(_?(model|name|type|make|id))?"
    r"|(acquisition|image|imaging)_?(source|system)"
)
_SIZE_COLUMNS = (("width", "height"), ("image_width", "image_height"), ("pixels_x", "pixels_y"))


def _bin_by_long_side(long_sides: Array, indices: Array) -> list[SubgroupLevel]:
    """Bin the images at `indices` in ascending order. Only the last bin can have fewer than `MIN_IMAGE_COUNT`."""
    levels = []
    while indices.size:
        sides = np.sort(long_sides[indices])
        is_in_bin = long_sides[indices] <= max(BIN_RATIO * sides[0], sides[:MIN_IMAGE_COUNT][-1])
        low, high = sides[0], long_sides[indices[is_in_bin]].max()
        side_range = f"{low} to {high}" if low < high else str(low)
        levels.append(SubgroupLevel(SIZE_COLUMN, f"other, {side_range} wide", indices[is_in_bin]))
        indices = indices[~is_in_bin]
    return levels


def partition_by_size(sizes: Array) -> list[SubgroupLevel]:
    """Partition images by size, regardless of orientation.

    Parameters
    ----------
    sizes : int ndarray of shape (n, 2)
        The width and height of each image.

    Returns
    -------
    list of SubgroupLevel
        The frequent sizes in ascending order, each with the sizes within `SIZE_TOLERANCE` of it, and then bins of the
        other images by their long side.
    """
    sizes = np.sort(sizes, axis=1)[:, ::-1]
    is_assigned = np.zeros(len(sizes), bool)
    indices_by_size: dict[tuple[int, ...], Array] = {}
    for size, _ in Counter(sorted(map(tuple, sizes.tolist()))).most_common():
        is_match = ~is_assigned & (np.abs(sizes / size - 1) <= SIZE_TOLERANCE).all(axis=1)
        if is_match.sum() >= MIN_IMAGE_COUNT:
            indices_by_size[size] = np.flatnonzero(is_match)
            is_assigned |= is_match
        if len(indices_by_size) == MAX_FREQUENT_SIZE_COUNT:
            break
    levels = []
    for size, indices in sorted(indices_by_size.items()):
        prefix = "" if (sizes[indices] == size).all() else "about "
        levels.append(SubgroupLevel(SIZE_COLUMN, f"{prefix}{size[0]}×{size[1]}", indices))
    return levels + _bin_by_long_side(sizes[:, 0], np.flatnonzero(~is_assigned))


def _partition_by_column(records: Sequence[Record]) -> list[SubgroupLevel]:
    """Return the levels of the camera column that has the most frequent values, with its rare values pooled.

    The result is empty if no camera column has a value with `MIN_IMAGE_COUNT` images.
    """
    columns = {column for record in records for column in record.labels}
    best_levels: list[SubgroupLevel] = []
    for column in sorted(filter(_CAMERA_COLUMN.fullmatch, columns)):
        with suppress(InputError):  # The user did not ask for this column, so an unusable one is skipped.
            levels = Subgroup(column=column, cuts=()).partition_records(records)
            frequent_levels = [level for level in levels if len(level.indices) >= MIN_IMAGE_COUNT]
            has_known_value = any(level.value != UNKNOWN_LEVEL for level in frequent_levels)
            if has_known_value and len(frequent_levels) > len(best_levels):
                best_levels = frequent_levels
    if not best_levels:
        return []
    rare_indices = np.setdiff1d(np.arange(len(records)), np.concatenate([level.indices for level in best_levels]))
    if rare_indices.size:
        best_levels.append(SubgroupLevel(best_levels[0].column, "rare values", rare_indices))
    return best_levels


def _read_size_columns(records: Sequence[Record]) -> Array | None:
    """Return the (n, 2) sizes that the table states, or None unless every record has a plausible one."""
    for names in _SIZE_COLUMNS:
        with suppress(InputError):
            columns = get_record_columns(records, names).values()
            sizes = np.column_stack([parse_numbers(texts).values for texts in columns])
            if np.isfinite(sizes).all() and (sizes >= MIN_SIDE).all() and (sizes % 1 == 0).all():
                return sizes.astype(int)
    return None


def partition_by_camera(records: Sequence[Record], file_sizes: Array) -> list[SubgroupLevel]:
    """Partition `records` by a camera column, else by the size that their table states, else by `file_sizes`.

    Parameters
    ----------
    records : sequence of Record
    file_sizes : int ndarray of shape (len(records), 2)
        The width and height of each decoded image.

    Returns
    -------
    list of SubgroupLevel
        Empty unless at least two levels have `MIN_IMAGE_COUNT` images.
    """
    levels = _partition_by_column(records)
    if not levels:
        stated_sizes = _read_size_columns(records)
        levels = partition_by_size(file_sizes if stated_sizes is None else stated_sizes)
    return levels if sum(len(level.indices) >= MIN_IMAGE_COUNT for level in levels) > 1 else []
