"""Reading and hashing image files, and resizing and encoding image arrays."""

import os

import cv2
import numpy as np
import xxhash

from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

MAX_FILE_BYTES = 1 << 30
MAX_BILINEAR_RATIO = 3
"""A three-tap filter cannot prevent aliasing when an image is downscaled by a larger ratio."""
RESAMPLING_VARIANCE = 0.125
"""In squared pixels. With this value, photographs keep the mean absolute Laplacian that area averaging gives them."""
UNCOMPRESSED_PNG_OPTIONS = [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]


def read_file(path: str) -> bytes:
    """Return the content of a file. Raise InputError if it is unreadable or exceeds `MAX_FILE_BYTES`."""
    try:
        if (size := os.path.getsize(path)) > MAX_FILE_BYTES:
            raise InputError(f"{path}: the file is above the limit of 1 GB")
        with open(path, "rb", buffering=0) as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def hash_content(data: bytes | Array) -> str:
    """Return the 128-bit XXH3 digest of bytes or of a contiguous array, in hexadecimal."""
    return xxhash.xxh3_128_hexdigest(data)  # type: ignore[arg-type]


def hash_file(path: str) -> str:
    """Return the digest of a file's content, or an empty string if it is unreadable.

    The read error is reported later, when the image is decoded.
    """
    try:
        return hash_content(read_file(path))
    except InputError:
        return ""


def resize_mask(mask: Array, shape: tuple[int, ...]) -> Array:
    """Resize a boolean mask to the height and width in `shape`, by interpolating and thresholding at one half."""
    if mask.shape == shape[:2]:
        return mask
    interpolation = cv2.INTER_AREA if mask.shape[0] > shape[0] else cv2.INTER_LINEAR
    return cv2.resize(mask.view(np.uint8) * np.uint8(255), (shape[1], shape[0]), interpolation=interpolation) > 127


def _compute_downscaled_size(shape: tuple[int, ...], max_side: int) -> tuple[int, int]:
    """Return the (width, height) of an image of `shape` whose longer side is scaled to `max_side`."""
    height, width = shape[:2]
    scale = max_side / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def downscale_image(rgb: Array, max_side: int) -> Array:
    """Downscale an image by area averaging so that its longer side is at most `max_side` pixels."""
    if max(rgb.shape[:2]) <= max_side:
        return rgb
    return cv2.resize(rgb, _compute_downscaled_size(rgb.shape, max_side), interpolation=cv2.INTER_AREA)


def downscale_reduced_image(rgb: Array, full_shape: tuple[int, int], max_side: int) -> Array:
    """Approximate `downscale_image` of a file of `full_shape`, given the pixels `rgb` of its reduced decoding.

    Averaging over `ratio` pixels is a blur of variance ratio² / 12. The reduced decoding and bilinear interpolation
    contribute `RESAMPLING_VARIANCE`, and a three-tap filter adds the remainder. That is several times faster.
    """
    size = _compute_downscaled_size(full_shape, max_side)
    ratio = max(rgb.shape[:2]) / max_side
    if ratio > MAX_BILINEAR_RATIO:
        return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    if (variance := ratio**2 / 12 - RESAMPLING_VARIANCE) > 0:
        sigma = np.sqrt(0.5 / np.log(2 / variance - 2))  # Truncated to three taps, this Gaussian has that variance.
        rgb = cv2.GaussianBlur(rgb, (3, 3), sigma)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR)


def encode_image(pixels: Array, suffix: str, deflate: bool = True) -> bytes:
    """Encode an array as the content of an image file.

    Parameters
    ----------
    pixels : ndarray
        A (height, width, 3) uint8 RGB image, or a (height, width) boolean mask.
    suffix : str
        The file format, such as `.png` or `.jpg`.
    deflate : bool
        Whether to compress a PNG. Compression reduces a photograph's size by less than half, and makes encoding
        twelve times slower.
    """
    bgr_or_gray = pixels.astype(np.uint8) * 255 if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    if suffix == ".jpg":
        options = [cv2.IMWRITE_JPEG_QUALITY, 88]
    elif deflate:
        options = []
    else:
        options = UNCOMPRESSED_PNG_OPTIONS
    return cv2.imencode(suffix, bgr_or_gray, options)[1].tobytes()
