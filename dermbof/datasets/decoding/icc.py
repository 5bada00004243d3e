"""Converting images to sRGB from an ICC profile, from Adobe RGB, or from a HEIC `nclx` profile."""

import io
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

ADOBE_GAMMA = 563 / 256
ADOBE_TO_SRGB = np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]], np.float32)
"""The matrix from linear Adobe RGB (1998) to linear sRGB, two spaces that differ only in the green primary."""
UNCALIBRATED_COLOR_SPACE = 0xFFFF
ADOBE_INTEROP_INDEX = "R03"
"""The EXIF ColorSpace and InteropIndex by which a camera declares Adobe RGB without a profile."""

D65 = (0.3127, 0.3290)
SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
NCLX_PRIMARIES = {
    1: SRGB_PRIMARIES,
    2: SRGB_PRIMARIES,  # Unspecified.
    5: ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06)),  # BT.601, 625 lines.
    6: ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07)),  # BT.601, 525 lines.
    7: ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07)),  # SMPTE 240M.
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020.
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),  # Display P3.
}
"""The (x, y) chromaticities of red, green and blue, by H.273 code point. The white point of each is D65."""
NCLX_SRGB_TRANSFERS = (1, 2, 6, 13, 14, 15)
"""The H.273 transfer functions that are treated as sRGB: sRGB, unspecified, BT.709, BT.601 and BT.2020."""
NCLX_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
"""The exponent of each H.273 transfer function that is a power law."""


@lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if none is needed, so that an sRGB tag changes no pixel."""
    input_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    # Editors can leave a grey or CMYK profile in a file that they convert to RGB.
    if input_profile.profile.xcolor_space.strip() != mode:
        return None
    transform = ImageCms.buildTransform(input_profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    if mode == "RGB":
        test_colors = np.ascontiguousarray(np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T, np.uint8)
        if np.abs(np.asarray(transform.apply(Image.fromarray(test_colors)), int) - test_colors).max() <= 1:
            return None
    return transform


def apply_icc_profile(image: Image.Image, profile: bytes, path: str) -> Image.Image:
    """Convert an RGB or CMYK image, read from the file `path`, from the ICC profile `profile` to sRGB."""
    try:
        transform = _build_transform(profile, image.mode)
    except (OSError, ImageCms.PyCMSError) as error:
        raise InputError(f"{path}: its ICC colour profile is damaged ({error})") from error
    return transform.apply(image) if transform else image


def is_adobe_rgb(exif: Image.Exif) -> bool:
    """Return whether the EXIF tags declare Adobe RGB."""
    exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
    if exif_tags.get(ExifTags.Base.ColorSpace) != UNCALIBRATED_COLOR_SPACE or ExifTags.IFD.Interop not in exif_tags:
        return False
    return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == ADOBE_INTEROP_INDEX


def _convert_to_srgb(rgb: Array, linear_levels: Array, matrix: Array) -> Array:
    """Linearise uint8 `rgb` with the 256 `linear_levels`, map it to linear sRGB with `matrix`, and encode it."""
    linear = linear_levels.astype(np.float32)[rgb] @ matrix.astype(np.float32).T
    linear_values = np.linspace(0, 1, 4096)
    encoded = np.where(linear_values <= 0.0031308, 12.92 * linear_values, 1.055 * linear_values ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)[np.rint(4095 * linear.clip(0, 1)).astype(np.uint16)]


def convert_adobe_rgb_to_srgb(rgb: Array) -> Array:
    """Convert a (height, width, 3) uint8 image from Adobe RGB (1998) to sRGB, clipping colours outside the gamut."""
    return _convert_to_srgb(rgb, np.linspace(0, 1, 256, dtype=np.float32) ** ADOBE_GAMMA, ADOBE_TO_SRGB)


def _compute_rgb_to_xyz(primaries: int) -> Array:
    """Return the 3×3 matrix from linear RGB to XYZ for the H.273 code point `primaries`."""
    x, y = np.array([*NCLX_PRIMARIES[primaries], D65]).T
    xyz = np.array([x, y, 1 - x - y]) / y
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def convert_nclx_to_srgb(rgb: Array, nclx_profile: Mapping[str, int], path: str) -> Array:
    """Convert a HEIC image from the colour space in its `nclx` box to sRGB.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    nclx_profile : mapping
        `color_primaries` and `transfer_characteristics`, as code points of ITU-T H.273.
    path : str
        The file's name in error messages.

    Returns
    -------
    (height, width, 3) uint8 array

    Raises
    ------
    InputError
        For a high-dynamic-range transfer function, or primaries whose white point is not D65.
    """
    primaries, transfer = nclx_profile["color_primaries"], nclx_profile["transfer_characteristics"]
    if primaries not in NCLX_PRIMARIES or transfer not in (*NCLX_SRGB_TRANSFERS, *NCLX_GAMMAS):
        raise InputError(
            f"{path}: its nclx colour profile (color_primaries={primaries}, transfer_characteristics={transfer}) "
            "cannot be converted to sRGB. Export the image as sRGB, without HDR."
        )
    if NCLX_PRIMARIES[primaries] == SRGB_PRIMARIES and transfer in NCLX_SRGB_TRANSFERS:
        return rgb
    levels = np.linspace(0, 1, 256)
    if transfer in NCLX_GAMMAS:
        linear_levels = levels ** NCLX_GAMMAS[transfer]
    else:
        linear_levels = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    return _convert_to_srgb(rgb, linear_levels, np.linalg.solve(_compute_rgb_to_xyz(1), _compute_rgb_to_xyz(primaries)))
