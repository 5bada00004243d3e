"""Conversion of in-memory images and masks to the pixels of a PNG file."""

from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.icc import apply_icc_profile
from dermbof.datasets.decoding.value_range import convert_to_unsigned
from dermbof.io.serialization import Array

CHANNEL_COUNTS = (1, 3, 4)
_ARRAY_MODES = ("1", "L", "I", "F")
"""The prefixes of the Pillow modes that NumPy reads as one channel of intensities."""


def is_pixel_array(value: object) -> bool:
    """Return whether `value` is a Pillow image, or a numeric array or tensor with at least two axes."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUT":
        return False
    return isinstance(value, Image.Image) or (not isinstance(value, pd.DataFrame) and getattr(value, "ndim", 0) >= 2)


def _convert_pillow_image(image: Image.Image, label: str) -> Image.Image:
    """Return `image` as one channel, or as RGB or RGBA in sRGB."""
    if image.mode.partition(";")[0] in _ARRAY_MODES:
        return image
    profile = image.info.get("icc_profile")
    if not profile:
        return image if image.mode == "RGB" else image.convert("RGBA")
    return apply_icc_profile(image if image.mode == "CMYK" else image.convert("RGB"), profile, label).convert("RGB")


def _to_channels_last(value: Any, label: str) -> Array:
    """Return `value` as a (height, width, channels) array."""
    try:
        pixels = np.asarray(_convert_pillow_image(value, label) if isinstance(value, Image.Image) else value)
    except (TypeError, ValueError, RuntimeError, OSError) as error:  # Such as a tensor on a GPU, or a closed file.
        raise InputError(f"{label} cannot be converted to a NumPy array: {error}") from error
    if pixels.size and pixels.ndim == 2:
        return pixels[:, :, None]
    if pixels.size and pixels.ndim == 3:
        if pixels.shape[2] in CHANNEL_COUNTS:
            return pixels
        if pixels.shape[0] in CHANNEL_COUNTS:
            return np.moveaxis(pixels, 0, 2)
    raise InputError(
        f"{label} has the shape {pixels.shape}, but must be (height, width), or (height, width, channels) or "
        "(channels, height, width) with 1, 3 or 4 channels"
    )


def convert_pixels(value: Any, label: str, is_mask: bool) -> Array:
    """Convert an array, a tensor or a Pillow image to the samples of a PNG file.

    Parameters
    ----------
    value : object
        A value for which `is_pixel_array` holds.
    label : str
        Its name in error messages.
    is_mask : bool
        A mask keeps its channels, since its alpha channel may hold the lesion. An image becomes RGB.

    Returns
    -------
    uint8 or uint16 ndarray of shape (height, width) or (height, width, channels)

    Raises
    ------
    InputError
        If the shape or the range of the values has no unambiguous reading.
    """
    pixels = _to_channels_last(value, label)
    if not is_mask:
        pixels = np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[:, :, :3]
    return np.ascontiguousarray(convert_to_unsigned(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels, label))
