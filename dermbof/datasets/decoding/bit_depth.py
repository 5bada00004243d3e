"""Scaling 16-bit samples to 8 bits. Cameras store 10, 12 or 14 significant bits in 16, often without stating it."""

import numpy as np

from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

CONTAINER_BIT_DEPTH = 16
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
RANGE_TOLERANCE = 1.1
"""The factor by which values may exceed 2 ** bit_depth, since a camera can add a black-level offset."""
PEAK_PERCENTILE = 98
"""The percentile that replaces the maximum, since hot pixels and captions can lie far outside the sensor's range."""
BIT_DEPTH_SETTING = "dataset.bit_depth (--bit-depth for predict, segment and detect)"


def _compute_peak(pixels: Array) -> float:
    return float(np.percentile(pixels[::3, ::3], PEAK_PERCENTILE))


def estimate_min_bit_depth(pixels: Array) -> int:
    """Return the smallest of `SENSOR_BIT_DEPTHS` that is consistent with one image.

    Parameters
    ----------
    pixels : (height, width) or (height, width, channels) uint16 array

    Returns
    -------
    int
        A lower bound, since an underexposed image does not use the full range. It is 16 for 8-bit values that were
        multiplied by 256 or 257.
    """
    subsample = pixels[::3, ::3]
    if subsample.any() and (not (subsample % 257).any() or not (subsample % 256).any()):
        return CONTAINER_BIT_DEPTH
    peak = _compute_peak(pixels)
    return next(bit_depth for bit_depth in SENSOR_BIT_DEPTHS if peak < RANGE_TOLERANCE * 2**bit_depth)


def check_bit_depth(pixels: Array, bit_depth: int, path: str) -> None:
    """Raise InputError if scaling the uint16 `pixels` of the file `path` from `bit_depth` bits would saturate them."""
    if bit_depth < CONTAINER_BIT_DEPTH and (peak := _compute_peak(pixels)) >= RANGE_TOLERANCE * 2**bit_depth:
        raise InputError(
            f"{path}: its values reach {peak:.0f}, above the maximum of {2**bit_depth - 1} for a bit depth of "
            f"{bit_depth}. Set {BIT_DEPTH_SETTING} to {estimate_min_bit_depth(pixels)}."
        )


def scale_to_8_bits(pixels: Array, bit_depth: int) -> Array:
    """Return the 8 most significant of the `bit_depth` bits of `pixels`, as uint8. Larger values saturate."""
    if bit_depth < 8:
        return np.rint(pixels * (255 / (2**bit_depth - 1))).clip(0, 255).astype(np.uint8)
    return np.minimum(pixels >> (bit_depth - 8), 255).astype(np.uint8)
