"""Detect the vignette: the dark corners and margins outside the dermatoscope's circular field of view.

Radii are normalised so that the distance from the image's centre to a corner is 1.
"""

from functools import lru_cache

import cv2
import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import compute_percentile
from dermbof.preprocess.morphology import dilate_mask

BLACK_LEVEL = 50
"""A pixel is black if its brightest channel is below this 8-bit level."""
MAX_DARK_RATIO = 0.45
"""A pixel is dark if its brightest channel is below this fraction of the image's 90th percentile."""
MARGIN_FRACTION = 0.02
"""Within this fraction of the width from the border, black pixels are vignette whatever the shape of the field."""
MIN_CORNER_RADIUS = 0.95
"""Pixels beyond this normalised radius are the corner pixels."""
MIN_DARK_CORNER_FRACTION = 0.2
"""The image has a circular vignette if more than this fraction of the corner pixels is dark."""
MIN_CENTERED_CORNER_FRACTION = 0.8
"""The field of view is centred if more than this fraction of the corner pixels is dark."""
MAX_ASYMMETRY = 0.08
"""The fraction of the longer side by which a centred vignette may be wider on one side than on the opposite one."""
RING_COUNT, MIN_EDGE_RING, MAX_EDGE_RING = 50, 20, 48
"""The number of concentric rings, and the range of ring indices in which the vignette's edge is searched for."""


def _find_outer_rings(is_dark: Array, radius: Array) -> Array:
    """Return the pixels in or beyond the ring with the fewest dark pixels, which separates lesion from vignette."""
    ring_index = (radius * RING_COUNT).astype(np.intp)
    ring_sizes = np.maximum(np.bincount(ring_index.ravel(), minlength=RING_COUNT + 1), 1)
    dark_counts = np.bincount(ring_index[is_dark], minlength=RING_COUNT + 1)
    dark_fractions = (dark_counts / ring_sizes)[MIN_EDGE_RING:MAX_EDGE_RING]
    inner_penalty = np.linspace(0.02, 0, len(dark_fractions))  # Breaks near ties in favour of the outermost ring.
    return ring_index >= MIN_EDGE_RING + int(np.argmin(dark_fractions + inner_penalty))


@lru_cache(maxsize=4)
def _compute_image_geometry(height: int, width: int) -> tuple[Array, Array, Array]:
    """Return each pixel's radius, the mask of the corners and the mask of the margin."""
    y, x = np.ogrid[:height, :width]
    radius = np.hypot(x - width / 2, y - height / 2, dtype=np.float32) / np.hypot(width / 2, height / 2)
    border_distance = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    return radius, radius > MIN_CORNER_RADIUS, border_distance < MARGIN_FRACTION * width


def find_vignette(rgb: Array, for_model_format_1: bool = False) -> Array:
    """Find the dark corners and margins outside the field of view.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    for_model_format_1 : bool
        Whether to skip the symmetry test, which model file format 1 requires.

    Returns
    -------
    (height, width) bool array
    """
    red, green, blue = cv2.split(rgb)
    brightness = cv2.max(cv2.max(red, green), blue)
    radius, corners, margin = _compute_image_geometry(*brightness.shape)
    is_black = brightness < BLACK_LEVEL
    vignette = margin & is_black
    is_dark = brightness < MAX_DARK_RATIO * compute_percentile(brightness[::2, ::2].astype(np.float32), 90)
    if corners.any() and is_dark[corners].mean() > MIN_DARK_CORNER_FRACTION:
        components = label_connected_components(is_dark & _find_outer_rings(is_dark, radius))
        dark_corners = components.create_mask(components.compute_sums(corners | margin) > 0)
        if not for_model_format_1 and is_dark[corners].mean() > MIN_CENTERED_CORNER_FRACTION:
            # A dark lesion that extends beyond the field resembles the vignette, but is neither symmetric nor black.
            rotated = np.ascontiguousarray(dark_corners[::-1, ::-1])
            dark_corners &= dilate_mask(rotated, MAX_ASYMMETRY * max(rotated.shape)) | is_black
        vignette |= dark_corners
    return vignette
