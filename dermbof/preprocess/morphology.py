"""Binary morphology on masks, which are (height, width) bool arrays."""

import math
from functools import lru_cache

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

MAX_ELLIPSE_RADIUS = 6
"""Up to this radius, a disk is OpenCV's elliptical element. A larger disk is a thresholded distance transform."""


def create_disk(radius: int) -> Array:
    """Create OpenCV's circular structuring element, as a uint8 array with sides of 2·`radius` + 1."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def create_line_element(angle: float, radius: int) -> Array:
    """Create a uint8 structuring element: a line at `angle` radians that extends `radius` pixels each way."""
    element = np.zeros((2 * radius + 1,) * 2, np.uint8)
    dx, dy = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    half_line = cv2.line(element, (radius, radius), (radius + dx, radius + dy), 1)
    # OpenCV does not reflect the element between dilation and erosion, so the element must be symmetric.
    return half_line | half_line[::-1, ::-1]


def compute_distance_transform(mask: Array) -> Array:
    """Return each pixel's distance to the nearest pixel outside `mask`. The image's border is not background."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


@lru_cache(maxsize=256)
def _compute_half_widths(radius: float) -> Array:
    """Return the half-width of each row of a disk, from its middle row downwards."""
    if radius <= MAX_ELLIPSE_RADIUS:
        quadrant = create_disk(round(radius))[round(radius) :, round(radius) :] > 0
    else:
        is_off_center = np.ones((math.floor(radius) + 1,) * 2, bool)
        is_off_center[0, 0] = False
        quadrant = compute_distance_transform(is_off_center) <= radius
    return quadrant.sum(axis=1) - 1


@jit_compile
def _dilate_packed_rows(rows: Array, half_widths: Array) -> Array:
    """Dilate `rows`, which have 64 pixels per uint64 word and end in at least `half_widths[0]` zero bits.

    As in Horner's scheme, the source is shifted by ±dy and merged into the result, and the result is then widened by
    the difference between the disk's half-widths at dy and at dy + 1.
    """
    words, words_per_row = rows.ravel(), rows.shape[1]
    shift, carry_shift = np.uint64(1), np.uint64(63)
    dilated, widened = np.zeros(len(words) + 2, np.uint64), np.zeros(len(words) + 2, np.uint64)
    for dy in range(len(half_widths)):
        offset = min(dy * words_per_row, len(words))
        target = dilated[1:-1]
        shifted_target, shifted_words = target[offset:], words[offset:]
        for index in range(len(shifted_target)):
            shifted_target[index] |= words[index]
        for index in range(len(shifted_words)):
            target[index] |= shifted_words[index]
        next_half_width = half_widths[dy + 1] if dy + 1 < len(half_widths) else 0
        for _ in range(half_widths[dy] - next_half_width):
            for index in range(len(words)):
                word = dilated[index + 1]
                carry = dilated[index] >> carry_shift | dilated[index + 2] << carry_shift
                widened[index + 1] = word | word << shift | word >> shift | carry
            dilated, widened = widened, dilated
    return dilated[1:-1].reshape(rows.shape)


def dilate_mask(mask: Array, radius: float) -> Array:
    """Dilate `mask` with a disk of `radius` pixels. docs/performance.md compares the speed with OpenCV's."""
    height, width = mask.shape
    half_widths = _compute_half_widths(radius)
    words_per_row = (width + half_widths[0]) // 64 + 1
    packed = np.zeros((height, 8 * words_per_row), np.uint8)
    packed[:, : (width + 7) // 8] = np.packbits(mask, axis=1, bitorder="little")
    dilated = _dilate_packed_rows(packed.view("<u8"), half_widths).view(np.uint8)
    return np.unpackbits(dilated, axis=1, count=width, bitorder="little").view(bool)


def erode_mask(mask: Array, radius: float) -> Array:
    """Erode `mask` with a disk of `radius` pixels. The image's border does not erode it."""
    return ~dilate_mask(~mask, radius)


def close_mask(mask: Array, radius: float) -> Array:
    """Dilate and then erode `mask`, which fills gaps that are narrower than the disk."""
    return erode_mask(dilate_mask(mask, radius), radius)


def open_mask(mask: Array, radius: float) -> Array:
    """Erode and then dilate `mask`, which removes structures that are narrower than the disk."""
    return dilate_mask(erode_mask(mask, radius), radius)


def fill_holes(mask: Array) -> Array:
    """Add to `mask` the background pixels that are not connected to the image's border."""
    padded = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(padded, None, (0, 0), 2)  # type: ignore[call-overload]
    return padded[1:-1, 1:-1] != 2


def compute_convex_hull(mask: Array) -> Array:
    """Return the filled convex hull of a non-empty `mask`."""
    vertices = cv2.convexHull(cv2.findNonZero(mask.astype(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), vertices, 1).view(bool)
