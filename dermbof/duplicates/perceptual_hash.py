"""A 256-bit perceptual hash that matches an image after resizing, recompression, mirroring or rotation by 90°.

The bits are the signs of the mid-frequency DCT coefficients of the image's centre.
The image cannot be reconstructed from them.
"""

import cv2
import numpy as np

from dermbof.duplicates.lsh import match_known_codes
from dermbof.io.serialization import Array

DCT_SIDE = 64
FREQUENCY_BAND = slice(8, 24)
BORDER_WIDTH = 20
"""The width of the thumbnail's border, which is excluded because many images have the same vignette and ruler."""
MAX_HAMMING_DISTANCE = 32


def compute_dct_coefficients(rgb: Array) -> Array:
    """Compute the (16, 16) `FREQUENCY_BAND` of the DCT of the centre of an image's green channel."""
    thumbnail_side = DCT_SIDE + 2 * BORDER_WIDTH
    interpolation = cv2.INTER_AREA if min(rgb.shape[:2]) > thumbnail_side else cv2.INTER_LINEAR
    green = cv2.extractChannel(rgb, 1).astype(np.float32)
    thumbnail = cv2.resize(green, (thumbnail_side, thumbnail_side), interpolation=interpolation)
    center = np.ascontiguousarray(thumbnail[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH])
    return cv2.dct(center)[FREQUENCY_BAND, FREQUENCY_BAND]


def compute_perceptual_hashes(coefficients: Array) -> Array:
    """Pack the signs of (n, 16, 16) DCT coefficients into (n, 4) uint64 hashes."""
    return np.packbits(coefficients.reshape(len(coefficients), -1) > 0, axis=1).view("<u8")


def match_known_hashes(coefficients: Array, known_hashes: Array) -> Array:
    """Test whether each image matches a known hash in any of its eight rotations and reflections.

    Parameters
    ----------
    coefficients : (n, 16, 16) array
        From `compute_dct_coefficients`.
    known_hashes : (m, 4) uint64 array
        From `compute_perceptual_hashes`.

    Returns
    -------
    (n,) bool array
    """
    # Reflecting an axis negates its odd frequencies, and transposing the image transposes its coefficients.
    alternating_signs = np.resize([1, -1], coefficients.shape[1])
    reflection_signs = [
        1,
        alternating_signs,
        alternating_signs[:, None],
        np.outer(alternating_signs, alternating_signs),
    ]
    is_match = np.zeros(len(coefficients), bool)
    for oriented_coefficients in (coefficients, coefficients.transpose(0, 2, 1)):
        for signs in reflection_signs:
            hashes = compute_perceptual_hashes(oriented_coefficients * signs)
            is_match |= match_known_codes(hashes, known_hashes, MAX_HAMMING_DISTANCE)
    return is_match
