"""Opening an image file without decoding its pixels, and enforcing the size limit."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from PIL import Image

from dermbof.core.errors import InputError

MAX_PIXEL_COUNT = 100_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF")
FORMAT_NAMES = "JPEG, PNG, BMP, TIFF, WebP, GIF, HEIC or DICOM"


def check_size(width: int, height: int, path: str) -> None:
    """Raise InputError if the image `path` has more than `MAX_PIXEL_COUNT` pixels."""
    if width * height > MAX_PIXEL_COUNT:
        raise InputError(f"{path}: above the limit of 100 megapixels")


def _read_header(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.UnidentifiedImageError:
        import pi_heif

        if not pi_heif.is_supported(data):
            raise
        return pi_heif.HeifImageFile(io.BytesIO(data))


@contextmanager
def open_image(data: bytes, path: str) -> Iterator[Image.Image]:
    """Open `data`, the content of the file `path`, lazily. Decoding errors in the context become InputError."""
    try:
        image = _read_header(data)
        check_size(*image.size, path)
        yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"{path}: above the limit of 100 megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image ({FORMAT_NAMES}), or a truncated one") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, cv2.error) as error:
        raise InputError(f"{path}: the image is truncated or damaged ({str(error).strip()})") from error


def count_pages(data: bytes, path: str) -> int:
    """Return the number of pages or frames in a file, or 1 if it cannot be opened, which `decode_image` reports."""
    try:
        with open_image(data, path) as image:
            return getattr(image, "n_frames", 1)
    except (InputError, TypeError):  # Pillow raises TypeError for a TIFF page without a size.
        return 1
