"""Conversion of in-memory pixels of any numeric type to unsigned integers."""

import numpy as np

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.image import MAX_BLACK_LEVEL
from dermbof.io.serialization import Array

FLOAT_TOLERANCE = 1e-3
"""The amount by which rounding may take a float outside its range."""


def convert_to_unsigned(pixels: Array, label: str) -> Array:
    """Return `pixels` as uint8, or as uint16 if they are that already. Floats up to 1 are multiplied by 255.

    Raises
    ------
    InputError
        If the range of the values has no unambiguous reading. The message calls the array `label`.
    """
    kind = pixels.dtype.kind
    if kind == "b":
        return np.where(pixels, np.uint8(255), np.uint8(0))
    if kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(f"u{pixels.itemsize}", copy=False)
    if kind not in "iuf":
        raise InputError(f"{label} has the dtype {pixels.dtype}, but must hold integers or floats")
    low, high = float(pixels.min()), float(pixels.max())
    if low >= -FLOAT_TOLERANCE:
        if kind == "f" and high <= 1 + FLOAT_TOLERANCE:
            return np.rint(255 * pixels.astype(np.float32)).astype(np.uint8)
        # A float image with a maximum just above 1 is more likely an overshoot than an almost black image.
        if high <= 255 + FLOAT_TOLERANCE and (kind != "f" or high > MAX_BLACK_LEVEL):
            return np.rint(pixels).astype(np.uint8)
    raise InputError(
        f"{label} has {pixels.dtype} values from {low:g} to {high:g}, but must be within 0 to 255, or floats within "
        "0 to 1. Undo any normalisation, or clip the values."
    )
