"""Strict JPEG decoding, at full size or at a reduced DCT scale."""

import math
import re

import simplejpeg

from dermbof.io.serialization import Array

REDUCTION_FACTORS = (8, 4, 2)
"""The factors by which libjpeg can reduce an image in its inverse DCT, without computing the full-size pixels."""
MIN_OVERSAMPLING = 1.4
"""The minimum ratio of the decoded size to the final size. Resampling by a ratio near 1 blurs the finest texture."""

# libjpeg also warns of deviations that some cameras write and that lose no data. Extraneous bytes before a restart or
# end marker (d0 to d9) mean that the decoder lost synchronisation, unless they are a few bytes of padding.
_HARMLESS_WARNING = re.compile(
    r"Invalid SOS|unknown JFIF|bytes before marker 0x(?!d\d)|: \d extraneous bytes before marker 0xd9"
)


def select_reduction_factor(longer_side: int, max_side: int) -> int:
    """Return the factor by which to reduce a JPEG while decoding it, if it is then downscaled to `max_side` pixels."""
    return next((factor for factor in REDUCTION_FACTORS if longer_side / factor >= MIN_OVERSAMPLING * max_side), 1)


def decode_jpeg_strictly(data: bytes, reduction_factor: int = 1) -> Array | None:
    """Return the RGB pixels of the JPEG stream `data`, or None if it is intact but libjpeg warns of it.

    The width and height are divided by `reduction_factor`, and rounded up. Raises ValueError for damage that Pillow and
    OpenCV ignore. The entire stream is parsed at any `reduction_factor`.
    """
    try:
        height, width = (math.ceil(side / reduction_factor) for side in simplejpeg.decode_jpeg_header(data)[:2])
        # The decoder selects its smallest scale that gives at least this size, or the full size for 0.
        min_height, min_width = (height, width) if reduction_factor > 1 else (0, 0)
        return simplejpeg.decode_jpeg(data, min_height=min_height, min_width=min_width, strict=True)
    except ValueError as error:
        if re.search("corrupt|premature", str(error), re.IGNORECASE) and not _HARMLESS_WARNING.search(str(error)):
            raise
        return None
