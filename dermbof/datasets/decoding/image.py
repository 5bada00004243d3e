"""Decoding an image of any supported format, bit depth and colour mode to 8-bit sRGB, and validating it."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from dermbof.core.errors import InputError
from dermbof.datasets.decoding import dicom, png, tiff
from dermbof.datasets.decoding.bit_depth import (
    CONTAINER_BIT_DEPTH,
    check_bit_depth,
    estimate_min_bit_depth,
    scale_to_8_bits,
)
from dermbof.datasets.decoding.header import open_image
from dermbof.datasets.decoding.icc import (
    apply_icc_profile,
    convert_adobe_rgb_to_srgb,
    convert_nclx_to_srgb,
    is_adobe_rgb,
)
from dermbof.datasets.decoding.jpeg import decode_jpeg_strictly, select_reduction_factor
from dermbof.datasets.decoding.raster import Raster
from dermbof.io.serialization import Array

MIN_SIDE_LENGTH = 8
MAX_BLACK_LEVEL = 8
"""An 8-bit image with no value above this is rejected as black."""
UNDECODED_GRAY = 128
"""The value with which a JPEG decoder fills the missing rows of a truncated file."""
JPEG_FORMATS = ("JPEG", "MPO")
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
"""The values of EXIF's Orientation tag that swap the width and the height."""


class DecodedImage(NamedTuple):
    """Upright sRGB pixels, and the upright (height, width) of their file, which can be larger."""

    rgb: Array
    full_shape: tuple[int, int]

    @property
    def is_reduced(self) -> bool:
        """Whether `rgb` has fewer pixels than the file."""
        return self.rgb.shape[:2] != self.full_shape


def _decode_without_pillow(image: Image.Image, data: bytes, reduction_factor: int) -> Array | None:
    """Decode `data` to RGB with simplejpeg or OpenCV, or return None if Pillow must decode it.

    simplejpeg detects more damage than Pillow, and OpenCV is faster and keeps 16-bit samples. Neither the orientation
    nor a colour profile is applied.
    """
    if image.format in JPEG_FORMATS:
        pixels = decode_jpeg_strictly(data, reduction_factor)
        return pixels if image.mode == "RGB" else None
    if png.is_16_bit_png(data) or (image.mode == "RGB" and image.format in ("PNG", "BMP")):
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if pixels is None:
            image.load()  # Pillow's exception describes the error.
            raise ValueError("OpenCV cannot decode it")
        return pixels
    return None


def read_raster(data: bytes, path: str, for_model_format_1_or_2: bool = False, max_side: int | None = None) -> Raster:
    """Decode a file by its content, without converting its values. The parameters are `decode_reduced_image`'s."""
    if dicom.has_dicom_prefix(data):
        return dicom.read_dicom(data, path, for_model_format_1_or_2)
    if data.startswith(tiff.SIGNATURES) and (raster := tiff.read_high_depth_tiff(data, path)):
        return raster
    with open_image(data, path) as image:
        width, height = image.size
        reduction_factor = 1
        if max_side and image.format in JPEG_FORMATS and min(width, height) >= MIN_SIDE_LENGTH:
            reduction_factor = select_reduction_factor(max(width, height), max_side)
        pixels = _decode_without_pillow(image, data, reduction_factor)
        # `getexif` would decode a whole PNG to search for a trailing eXIf chunk, so it is called only if needed.
        has_exif = pixels is None or "exif" in image.info or b"eXIf" in data[-4096:]
        if pixels is None:
            if reduction_factor > 1:
                image.draft(None, (width // reduction_factor, height // reduction_factor))
            image.load()  # This rotates a TIFF and removes its orientation tag, so it precedes getexif.
            pixels = np.array(image if image.mode in ("RGB", "CMYK") else image.convert("RGBA").convert("RGB"))
        exif = image.getexif() if has_exif else Image.Exif()
        return Raster(
            pixels,
            png.read_png_bit_depth(data, pixels) if pixels.dtype == np.uint16 else 8,
            image.info.get("icc_profile"),
            exif.get(ExifTags.Base.Orientation, 1),
            is_adobe_rgb(exif),
            None if for_model_format_1_or_2 else image.info.get("nclx_profile"),
            full_shape=(height, width) if reduction_factor > 1 else None,
        )


def may_need_bit_depth(path: str) -> bool:
    """Return whether the file `path` can have 16-bit samples of unstated depth. Only its header is read."""
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(dicom.HEADER_LENGTH)
            if header.startswith(tiff.SIGNATURES) and not dicom.has_dicom_prefix(header):
                file.seek(0)
                return tiff.read_tiff_bit_depth(file, path) is None
            return png.is_16_bit_png(header)
    except (OSError, InputError):  # `decode_image` reports the error.
        return False


def _scale_raster(raster: Raster, path: str, bit_depth: int | None, for_model_format_1_or_2: bool) -> Array:
    """Return the pixels as uint8. A depth that the file states takes precedence over `bit_depth`."""
    pixels = raster.pixels
    if pixels.dtype == np.uint8 and (raster.bit_depth == 8 or for_model_format_1_or_2):
        return pixels
    if for_model_format_1_or_2 and not bit_depth:
        bit_depth = estimate_min_bit_depth(pixels)
    elif raster.bit_depth:
        bit_depth = raster.bit_depth
    else:
        bit_depth = bit_depth or CONTAINER_BIT_DEPTH
        check_bit_depth(pixels, bit_depth, path)
    pixels = scale_to_8_bits(pixels, bit_depth)
    return 255 - pixels if raster.is_inverted else pixels


def _convert_to_upright_srgb(pixels: Array, raster: Raster, path: str) -> Array:
    """Apply the orientation and the colour profile of `raster` to its 8-bit `pixels`."""
    if raster.icc_profile or raster.orientation != 1 or pixels.shape[2:] != (3,):
        image = Image.fromarray(pixels, "CMYK") if pixels.shape[2:] == (4,) else Image.fromarray(pixels).convert("RGB")
        image.getexif()[ExifTags.Base.Orientation] = raster.orientation
        ImageOps.exif_transpose(image, in_place=True)
        image = apply_icc_profile(image, raster.icc_profile, path) if raster.icc_profile else image
        pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    if raster.icc_profile:
        return pixels
    if raster.is_adobe_rgb:
        return convert_adobe_rgb_to_srgb(pixels)
    return convert_nclx_to_srgb(pixels, raster.nclx_profile, path) if raster.nclx_profile else pixels


def _check_content(image: DecodedImage, path: str) -> None:
    """Raise InputError if the image is too small, is black, or ends in the fill value of a truncated JPEG."""
    rgb, (height, width) = image
    if min(height, width) < MIN_SIDE_LENGTH:
        raise InputError(f"{path}: at {width}×{height} pixels, the image is too small to show a lesion")
    if rgb[::8, ::8].max() <= MAX_BLACK_LEVEL and rgb.max() <= MAX_BLACK_LEVEL:
        raise InputError(f"{path}: the image is black; its brightest value is {rgb.max()} of 255")
    last_rows = rgb[-max(1, MIN_SIDE_LENGTH * len(rgb) // height) :]
    # An image that is padded to a square can end in the same grey, but then its first row is grey too.
    if (last_rows == UNDECODED_GRAY).all() and not (rgb[0] == UNDECODED_GRAY).all():
        raise InputError(f"{path}: the image is damaged; it ends in the grey of a truncated JPEG that was saved again")


def decode_reduced_image(
    data: bytes, path: str, bit_depth: int | None, for_model_format_1_or_2: bool, max_side: int | None
) -> DecodedImage:
    """Decode a photograph to upright sRGB, at a reduced size if it is a JPEG that is much larger than `max_side`.

    Parameters
    ----------
    data : bytes
        The file's content, which decides its format.
    path : str
        The file's name in error messages.
    bit_depth : int, optional
        The data set's depth, for 16-bit samples whose file states none. By default 16.
    for_model_format_1_or_2 : bool
        Whether to decode as for models of file formats 1 and 2: at full size, ignoring `nclx` profiles and, without
        `bit_depth`, with a depth that is estimated for each image.
    max_side : int or None
        The length to which the caller will downscale the longer side. None selects the full size.

    Returns
    -------
    DecodedImage
    """
    raster = read_raster(data, path, for_model_format_1_or_2, None if for_model_format_1_or_2 else max_side)
    pixels = _scale_raster(raster, path, bit_depth, for_model_format_1_or_2)
    rgb = np.ascontiguousarray(_convert_to_upright_srgb(pixels, raster, path))
    height, width = raster.full_shape or rgb.shape[:2]
    if raster.full_shape and raster.orientation in TRANSPOSING_ORIENTATIONS:
        height, width = width, height
    image = DecodedImage(rgb, (height, width))
    _check_content(image, path)
    return image


def decode_image(data: bytes, path: str, bit_depth: int | None = None, for_model_format_1_or_2: bool = False) -> Array:
    """Decode a photograph to a full-size (height, width, 3) uint8 array. See `decode_reduced_image`."""
    return decode_reduced_image(data, path, bit_depth, for_model_format_1_or_2, None).rgb
