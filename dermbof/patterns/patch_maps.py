"""Rasterise classified patches to a mask, and measure it. The mask is the union of the patches (Skrøvseth 2010)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop
from dermbof.patterns.detector import Measures
from dermbof.patterns.region_features import measure_arrangement, measure_deciles, measure_extent, measure_quadrants

CANVAS_SIZE = 64
"""The side length to which a lesion is scaled before its patch mask is measured."""
CROP_CACHE_SIZE = 256
"""The number of lesions whose axes, sectors and bands are cached, since every fold measures the same lesions."""
MEASURE_NAMES_BY_FUNCTION = {
    measure_extent: (
        *("share", "parts", "largest_share", "largest_offset", "dispersion"),
        *("irregularity", "circularity", "solidity", "eccentricity", "ellipticity"),
    ),
    measure_arrangement: ("sectors_present", "sector_variation", "sector_asymmetry"),
    measure_deciles: ("outer_decile_ratio", "inner_deciles_ratio"),
    measure_quadrants: ("asymmetry_major", "asymmetry_minor", "asymmetry_diagonal", "asymmetry_range"),
}
MAP_MEASURES = tuple(name for names in MEASURE_NAMES_BY_FUNCTION.values() for name in names)


@jit_compile
def _fill_patches(canvas: Array, patches: Array) -> None:
    """Set the pixels of `canvas` that `patches` cover. Each patch is clipped to the canvas, but keeps one pixel."""
    height, width = canvas.shape
    for left, top, side in patches:
        start_x, start_y = min(max(round(left), 0), width - 1), min(max(round(top), 0), height - 1)
        for y in range(start_y, min(max(round(top + side), start_y + 1), height)):
            for x in range(start_x, min(max(round(left + side), start_x + 1), width)):
                canvas[y, x] = True


def rasterize_patches(patches: Array, shape: tuple[int, ...]) -> Array:
    """Return the union of (n, 3) `patches` (left, top, side) as a mask of `shape`. Each covers at least one pixel."""
    canvas = np.zeros(shape[:2], bool)
    _fill_patches(canvas, np.ascontiguousarray(patches, float))
    return canvas


@lru_cache(maxsize=CROP_CACHE_SIZE)
def _create_crop(mask_bytes: bytes) -> Crop:
    """Create a crop from the bytes of a lesion's mask, which unlike an array can be a cache key."""
    return Crop.from_mask(np.frombuffer(mask_bytes, bool).reshape(CANVAS_SIZE, CANVAS_SIZE).copy())


def measure_patch_map(patches: Array, is_positive: Array, names: Sequence[str]) -> list[float]:
    """Measure the union of the positive patches, with the union of all patches as the lesion.

    Parameters
    ----------
    patches : (n, 3) array
        Left, top and side of all patches of a bag.
    is_positive : (n,) bool array
    names : sequence of str
        The `MAP_MEASURES` to return, in this order.
    """
    left, top, side = patches.T
    origin = np.array([left.min(), top.min(), 0])
    extent = max((left + side).max() - origin[0], (top + side).max() - origin[1])
    scaled_patches = (patches - origin) * CANVAS_SIZE / extent
    canvas_shape = (CANVAS_SIZE, CANVAS_SIZE)
    crop = _create_crop(rasterize_patches(scaled_patches, canvas_shape).tobytes())
    region = rasterize_patches(scaled_patches[is_positive], canvas_shape)
    measures: Measures = {}
    for measure_function, provided_names in MEASURE_NAMES_BY_FUNCTION.items():
        if set(provided_names).intersection(names):
            measures |= measure_function(crop, region)
    return [measures[name] for name in names]
