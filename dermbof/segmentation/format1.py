"""The segmenter for model file format 1. Models in that format were trained on its nearly convex masks."""

import cv2
import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import close_mask, compute_convex_hull, dilate_mask, fill_holes
from dermbof.segmentation.initial_mask import compute_skin_contrast

CLOSING_RADIUS, HULL_DILATION_RADIUS = 0.7, 0.3
"""The radii of the closing and of the dilation within the convex hull, as fractions of the lesion's radius."""


def _fill_concavities(mask: Array) -> Array:
    """Close `mask`, fill its holes, and dilate it within its convex hull."""
    radius = np.sqrt(mask.sum() / np.pi)
    padding = int(CLOSING_RADIUS * radius) + 2
    closed = fill_holes(close_mask(np.pad(mask, padding), CLOSING_RADIUS * radius))
    mask = mask | closed[padding:-padding, padding:-padding]
    return mask | (compute_convex_hull(mask) & dilate_mask(mask, HULL_DILATION_RADIUS * radius))


def segment_format_1(rgb: Array) -> Array:
    """Segment a (height, width, 3) uint8 image. The (height, width) bool mask is never empty."""
    mask = _fill_concavities(compute_skin_contrast(rgb, for_model_format_1=True).initial_mask)
    soft_mask = cv2.resize(blur_plane(mask, 1.5), rgb.shape[1::-1])
    return soft_mask >= min(0.5, soft_mask.max())
