"""TIFF files with more than 8 bits per sample, through tifffile. Pillow would truncate their colour samples."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.header import check_size
from dermbof.datasets.decoding.raster import Raster

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
CHANNEL_COUNTS = {"MINISWHITE": 1, "MINISBLACK": 1, "RGB": 3, "SEPARATED": 4}
"""The colour channel count of each PhotometricInterpretation. One further channel is discarded as alpha."""


@contextmanager
def _open_first_page(file: BinaryIO, path: str) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(file) as tiff:
            yield tiff.pages.first
    except InputError:
        raise
    except Exception as error:  # Each codec raises a different exception type.
        raise InputError(f"{path}: the image is truncated or damaged ({error})") from error


def _get_bit_depth(page: Any) -> int | None:
    if page.bitspersample != 16:
        return int(np.max(page.bitspersample))
    # Some writers store the largest pixel value in MaxSampleValue. It gives a bit depth n only if it is 2 ** n - 1.
    maximum = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return maximum.bit_length() if maximum >= 255 and maximum & (maximum + 1) == 0 else None


def read_tiff_bit_depth(file: BinaryIO, path: str) -> int | None:
    """Return the bit depth in the header of the open TIFF `file`, or None for 16-bit samples without one."""
    with _open_first_page(file, path) as page:
        return _get_bit_depth(page)


def read_high_depth_tiff(data: bytes, path: str) -> Raster | None:
    """Decode the first page of a TIFF file.

    Parameters
    ----------
    data : bytes
        The file's content.
    path : str
        The file's name in error messages.

    Returns
    -------
    Raster or None
        None if the page has at most 8 bits per sample.
    """
    with _open_first_page(io.BytesIO(data), path) as page:
        if np.max(page.bitspersample) <= 8:
            return None
        check_size(page.imagewidth, page.imagelength, path)
        photometric = getattr(page.photometric, "name", page.photometric)
        if page.dtype != np.uint16:
            raise InputError(f"{path}: {page.dtype} pixels have no fixed range; save it with 8 or 16 unsigned bits")
        channel_count = CHANNEL_COUNTS.get(photometric)
        if channel_count is None or page.samplesperpixel not in (channel_count, channel_count + 1):
            raise InputError(
                f"{path}: PhotometricInterpretation {photometric} with {page.samplesperpixel} samples per pixel is "
                "not supported; save it as RGB"
            )
        # The axes are (separate samples, depth, height, width, contiguous samples).
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        pixels = np.moveaxis(samples, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        return Raster(
            pixels[..., 0] if channel_count == 1 else pixels[..., :channel_count],
            _get_bit_depth(page),
            page.tags.valueof("InterColorProfile"),
            int(page.tags.valueof("Orientation", 1)),
            is_inverted=photometric == "MINISWHITE",
        )
