"""The bit depth of a PNG file. Neither Pillow nor OpenCV reports its sBIT chunk."""

import io

import numpy as np
from PIL import PngImagePlugin

from dermbof.datasets.decoding.bit_depth import CONTAINER_BIT_DEPTH
from dermbof.io.serialization import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH_OFFSET = 24
"""IHDR is the first chunk, so its bit depth field has a fixed offset."""


def is_16_bit_png(data: bytes) -> bool:
    """Return whether `data` is the start of a PNG file with 16 bits per sample."""
    return data.startswith(SIGNATURE) and data[BIT_DEPTH_OFFSET : BIT_DEPTH_OFFSET + 1] == b"\x10"


def _read_significant_bits(data: bytes) -> int | None:
    file = io.BytesIO(data)
    file.seek(len(SIGNATURE))
    chunks = PngImagePlugin.ChunkStream(file)
    while (chunk := chunks.read())[0] != b"IDAT":
        chunk_type, _, length = chunk
        content = file.read(length + 4)[:length]  # A CRC of 4 bytes ends each chunk.
        if chunk_type == b"sBIT":
            return max(content[: 3 if length >= 3 else 1], default=None)
    return None


def read_png_bit_depth(data: bytes, pixels: Array) -> int | None:
    """Return the bit depth from which to scale a 16-bit PNG.

    Parameters
    ----------
    data : bytes
        The file's content.
    pixels : uint16 array
        Its decoded samples.

    Returns
    -------
    int or None
        None if the file has no sBIT chunk. Otherwise 16, because the PNG standard requires samples to be scaled to 16
        bits, or the sBIT value if the samples show that the writer omitted this scaling.
    """
    significant_bits = _read_significant_bits(data)
    if not significant_bits or significant_bits > CONTAINER_BIT_DEPTH:
        return None
    if int(pixels.max()) < 2**significant_bits:
        # Scaling maps each original level to one value, so scaled values differ in their significant bits.
        levels = np.flatnonzero(np.bincount(pixels.ravel()))
        if (np.diff(levels >> (CONTAINER_BIT_DEPTH - significant_bits)) == 0).any():
            return significant_bits
    return CONTAINER_BIT_DEPTH
