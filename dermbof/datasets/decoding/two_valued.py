"""Distinguishing masks from photographs by content.

An image is called two-valued if its pixel values are those of a mask, as `is_two_valued` defines them.
"""

import os
import zlib

import numpy as np
from PIL import Image

from dermbof.datasets.decoding.header import FORMATS, MAX_PIXEL_COUNT
from dermbof.io.serialization import Array

MAX_LABEL_VALUES = 8
SATURATION_TOLERANCE = 16
MIN_SATURATED_FRACTION = 0.95
SAMPLED_SIDE = 256
COARSE_SIDE = 16
MAX_COARSE_VALUES = 32
"""An image with more distinct values on a grid of `COARSE_SIDE` is a photograph. This test is fast and runs first."""
TAIL_BYTES = 4096
MAX_TAIL_COMPRESSION_RATIO = {"JPEG": 0.9, "other": 0.25}
"""A file may be a mask if zlib compresses its last `TAIL_BYTES` to less than this fraction.

Uniform regions give repeated bytes, even after JPEG's entropy coding.
"""
MAX_BYTES_PER_PIXEL = {"progressive JPEG": 0.06, "other": 0.25}
"""A smaller file may be a mask, because uniform regions take almost no bytes in these encodings."""
MAX_JPEG_BYTES_PER_SIDE_PIXEL = 12
"""The size limit of a baseline JPEG mask, in bytes per pixel of width plus height.

With optimized Huffman tables, the file size of a mask is proportional to its perimeter.
"""


def _sample_pixels(pixels: Array, side: int) -> Array:
    """Return the pixels of a grid with about `side` points on its longer side, with shape (n, channels)."""
    step = max(1, max(pixels.shape[:2]) // side)
    return pixels[::step, ::step].reshape(-1, pixels.shape[2])


def is_two_valued(pixels: Array) -> bool:
    """Return whether an image has the values of a mask.

    A mask has exactly two values, or up to eight with black among them. One with lossy compression or a soft edge
    has 95% of its pixels black or saturated.

    Parameters
    ----------
    pixels : ndarray, shape (height, width, channels)
    """
    if len(np.unique(_sample_pixels(pixels, COARSE_SIDE)[:, 0])) > MAX_COARSE_VALUES:
        return False
    values = _sample_pixels(pixels, SAMPLED_SIDE)
    if len(np.unique(values[:, 0])) <= MAX_LABEL_VALUES:
        # Sorting rows is slow, so each run of equal pixels is first reduced to one.
        is_run_start = np.append(True, (values[1:] != values[:-1]).any(axis=1))
        colors = np.unique(values[is_run_start], axis=0)
        has_black = not colors[0, :3].any()
        if len(colors) == 2 or (has_black and 2 < len(colors) <= MAX_LABEL_VALUES):
            return True
    if values.dtype != np.uint8:
        return False
    brightest = np.maximum.reduce(list(values.T[:3]))
    black_count = np.count_nonzero(brightest < SATURATION_TOLERANCE)
    saturated_count = np.count_nonzero(brightest > 255 - SATURATION_TOLERANCE)
    other_count = len(values) - black_count - saturated_count
    if other_count > (1 - MIN_SATURATED_FRACTION) * len(values) or other_count >= min(black_count, saturated_count):
        return False
    # An overexposed photograph with a vignette saturates one channel, and varies in the others.
    foreground = values[brightest > 255 - SATURATION_TOLERANCE, :3]
    return bool(np.mean(np.abs(foreground - np.median(foreground, axis=0)) < SATURATION_TOLERANCE / 2) > 0.9)


def _has_low_entropy(image: Image.Image, tail: bytes, file_size: int) -> bool:
    """Return whether the file's mode, its last bytes `tail` or its size suggest large uniform regions."""
    if image.mode in ("1", "P"):
        return True
    is_jpeg = image.format in ("JPEG", "MPO")
    if len(zlib.compress(tail, 1)) < MAX_TAIL_COMPRESSION_RATIO["JPEG" if is_jpeg else "other"] * len(tail):
        return True
    if is_jpeg and not image.info.get("progressive"):
        return file_size < TAIL_BYTES + MAX_JPEG_BYTES_PER_SIDE_PIXEL * (image.width + image.height)
    limit = MAX_BYTES_PER_PIXEL["progressive JPEG" if is_jpeg else "other"]
    return file_size < TAIL_BYTES + limit * image.width * image.height


def is_two_valued_file(path: str) -> bool:
    """Return whether an image file has the values of a mask.

    A photograph is recognised from its header and its last 4 kB. Only files of low entropy are decoded.

    Parameters
    ----------
    path : str
        The image file. An unreadable one gives False, and its error is reported by `decode_image`.
    """
    try:
        with open(path, "rb") as file:
            file_size = file.seek(0, os.SEEK_END)
            file.seek(max(0, file_size - TAIL_BYTES))
            tail = file.read()
            image = Image.open(file, formats=FORMATS)
            if image.width * image.height > MAX_PIXEL_COUNT or not _has_low_entropy(image, tail, file_size):
                return False
            image.draft(None, (SAMPLED_SIDE, SAMPLED_SIDE))
            pixels = np.asarray(image.convert("RGBA") if image.mode in ("1", "P", "LA") else image)
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError, Image.DecompressionBombWarning):
        return False
    return is_two_valued(np.atleast_3d(pixels))
