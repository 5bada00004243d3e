"""The output of each format's decoder."""

from typing import NamedTuple

from dermbof.io.serialization import Array


class Raster(NamedTuple):
    """Pixels as a file stores them, with the metadata that converts them to upright 8-bit sRGB."""

    pixels: Array
    """(height, width) grey, (height, width, 3) RGB or (height, width, 4) CMYK; uint8 or uint16."""
    bit_depth: int | None = 8
    """None for 16-bit samples whose file does not state how many bits are significant."""
    icc_profile: bytes | None = None
    orientation: int = 1
    """The value of EXIF's Orientation tag."""
    is_adobe_rgb: bool = False
    nclx_profile: dict[str, int] | None = None
    is_inverted: bool = False
    """Whether 0 is white."""
    full_shape: tuple[int, int] | None = None
    """The (height, width) that the file stores, if `pixels` were decoded at a reduced size."""
