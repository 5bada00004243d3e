"""Select the region to score in a photograph of skin whose lesion is too faint for `segment_lesion`.

docs/data.md reports the measurements from which the constants were chosen.
"""

import cv2
import numpy as np

from dermbof.datasets.images import resize_mask
from dermbof.io.serialization import Array
from dermbof.preprocess.padding import find_content_box, uncrop_mask
from dermbof.segmentation import segment_candidate
from dermbof.segmentation.initial_mask import SkinContrast, compute_skin_contrast
from dermbof.segmentation.presence import compute_prominence

MIN_FALLBACK_PROMINENCE = 2.0
"""An image with a lower `compute_prominence` is uniform, apart from noise and shading."""
GRID_SIDE = 32
"""The number of pixels that are sampled along each side, to compare each with its horizontal neighbour."""
MAX_EQUAL_NEIGHBOR_FRACTION = 0.6
"""A chart or a screenshot has a larger fraction of neighbours with exactly equal colours."""
MAX_NEIGHBOR_DIFFERENCE = 20
"""Noise has a larger median difference between neighbours, in 8-bit levels."""
MIN_SKIN_A, MIN_SKIN_B, MIN_SKIN_CHROMA = -10, -35, 0.75
"""Lower bounds of a*, b* and their norm, which exclude green, blue and grey. Some dermatoscopes make skin bluish."""
MAX_CANDIDATE_FRACTION = 0.8
"""A candidate that covers more of the field of view has no border, and is replaced by the ellipse."""
ELLIPSE_SCALE = 0.65
"""The axes of the ellipse, as a fraction of the width and the height of the field of view."""


def _is_skin_photograph(rgb: Array, contrast: SkinContrast) -> bool:
    """Return whether the field of view has the colour and the texture of photographed skin."""
    grid_size = (GRID_SIDE, GRID_SIDE)
    grid = cv2.resize(rgb, grid_size, interpolation=cv2.INTER_NEAREST).astype(np.int16)
    field = resize_mask(contrast.field, grid_size)
    differences = np.abs(np.diff(grid, axis=1)).max(axis=2)[field[:, 1:] & field[:, :-1]]
    if not differences.size:
        return False
    if np.mean(differences == 0) > MAX_EQUAL_NEIGHBOR_FRACTION or np.median(differences) > MAX_NEIGHBOR_DIFFERENCE:
        return False
    _, a, b = np.median(contrast.skin_model[:, contrast.field], axis=1)
    return bool(a >= MIN_SKIN_A and b >= MIN_SKIN_B and np.hypot(a, b) >= MIN_SKIN_CHROMA)


def _create_central_ellipse(field: Array) -> Array:
    """Return the part of the mask `field` that lies in an ellipse at the centre of its bounding box."""
    left, top, width, height = cv2.boundingRect(field.view(np.uint8))
    rows, columns = np.indices(field.shape) + 0.5
    return field & (np.hypot(2 * (columns - left) / width - 1, 2 * (rows - top) / height - 1) < ELLIPSE_SCALE)


def find_fallback_region(rgb: Array) -> Array:
    """Find the region to score in an image for which `segment_lesion` returns an empty mask.

    It is the segmenter's best candidate or, if that is empty or fills the field of view, a central ellipse.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array

    Returns
    -------
    (height, width) bool array
        Empty if the image is uniform, or is not a photograph of skin.
    """
    box = find_content_box(rgb)
    content = box.crop(rgb)
    contrast = compute_skin_contrast(content)
    if compute_prominence(contrast) < MIN_FALLBACK_PROMINENCE or not _is_skin_photograph(content, contrast):
        return np.zeros(rgb.shape[:2], bool)
    region = segment_candidate(contrast, content.shape)
    covered_fraction = resize_mask(region, contrast.field.shape)[contrast.field].mean()
    if not 0 < covered_fraction <= MAX_CANDIDATE_FRACTION:
        region = resize_mask(_create_central_ellipse(contrast.field), content.shape)
    return uncrop_mask(region, box, rgb.shape)
