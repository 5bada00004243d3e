"""Detect the coloured, white or grey stickers that some clinics place beside a lesion."""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.datasets.images import downscale_image, resize_mask
from dermbof.io.serialization import Array
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import compute_percentile
from dermbof.preprocess.morphology import close_mask, compute_convex_hull, dilate_mask, open_mask


class StickerCriteria(NamedTuple):
    """The thresholds that a candidate region must exceed to be a sticker."""

    min_edge_gradient: float
    """The change of colour across two pixels at the region's edge, in units of L*a*b*."""
    min_area_fraction: float
    """The region's area divided by the image's area."""
    min_solidity: float
    """The region's area divided by the area of its convex hull."""


COLORED_CRITERIA = StickerCriteria(min_edge_gradient=14, min_area_fraction=0.002, min_solidity=0.8)
NEUTRAL_CRITERIA = StickerCriteria(min_edge_gradient=7, min_area_fraction=0.015, min_solidity=0.92)
"""For white or grey stickers. The limits on shape are stricter, because pale skin in a corner has the same colour."""
MIN_SHARP_EDGE_FRACTION = 0.7
"""The fraction of a sticker's edge pixels whose gradient must exceed `min_edge_gradient`."""
MIN_COLORED_DISTANCE, MIN_NEUTRAL_DISTANCE = 20, 9
"""The minimum distance from the skin's colour: in a*b* for a coloured sticker, and in L*a*b* for a neutral sticker."""
SKIN_SAMPLE_RADIUS = 0.3
"""The skin's colour is the median within this fraction of the image's height from its centre."""
MAX_NEUTRAL_CHROMA, MIN_NEUTRAL_LIGHTNESS = 13, 35
"""The L*a*b* limits of a neutral (white or grey) sticker. Darker regions are the vignette or a lesion."""
MIN_NEUTRAL_RADIUS = 4
"""In pixels. Thinner grey regions are mostly the blurred edge of the vignette."""
WORKING_SIZE, SHADOW_WIDTH = 160, 3
"""The length of the image's longer side during detection, and the width of a sticker's shadow, in pixels."""


def _select_stickers(candidates: Array, planes: Array, criteria: StickerCriteria, must_touch_border: bool) -> Array:
    """Return the convex hulls of the components of `candidates` that meet `criteria` and exclude the centre."""
    height, width = candidates.shape
    stickers = np.zeros((height, width), bool)
    border = np.ones((height, width), bool)
    border[1:-1, 1:-1] = False
    required_pixels = candidates & border if must_touch_border else candidates
    if not required_pixels.any():
        return stickers
    candidates = open_mask(close_mask(candidates, 1), 1)
    gradients = (cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) for plane in planes)
    edge = candidates & dilate_mask(~candidates, 1)
    sharp_edge = edge & (reduce(np.hypot, gradients) > criteria.min_edge_gradient)
    components = label_connected_components(candidates)
    is_selected = components.compute_sums(sharp_edge) > MIN_SHARP_EDGE_FRACTION * components.compute_sums(edge)
    is_selected &= components.area > criteria.min_area_fraction * border.size
    if must_touch_border:
        is_selected &= components.compute_sums(border) > 0
    for index in np.flatnonzero(is_selected):
        hull = compute_convex_hull(components.create_mask(np.arange(len(components)) == index))
        if components.area[index] > criteria.min_solidity * hull.sum() and not hull[height // 2, width // 2]:
            stickers |= hull
    return stickers


def find_colored_stickers(lab: Array) -> Array:
    """Return the stickers of `find_stickers` that differ from the skin in hue and cross the image's border."""
    _, height, width = lab.shape
    ab_planes = lab[1:]
    y, x = np.ogrid[:height, :width]
    is_central = np.hypot(y - height // 2, x - width // 2) <= SKIN_SAMPLE_RADIUS * height
    a_offset, b_offset = (plane - compute_percentile(plane[is_central], 50) for plane in ab_planes)
    candidates = np.hypot(a_offset, b_offset) > MIN_COLORED_DISTANCE
    return _select_stickers(candidates, ab_planes, COLORED_CRITERIA, must_touch_border=True)


def find_stickers(lab: Array) -> Array:
    """Find convex regions with a sharp edge that exclude the image's centre and whose colour is not the skin's.

    Parameters
    ----------
    lab : (3, height, width) float32 array
        L*a*b*, with a longer side of about `WORKING_SIZE` pixels.

    Returns
    -------
    (height, width) bool array
    """
    stickers = find_colored_stickers(lab)
    is_bright = (lab[0] > MIN_NEUTRAL_LIGHTNESS) & ~dilate_mask(stickers, 1)
    is_neutral = is_bright & (lab[1] ** 2 + lab[2] ** 2 < MAX_NEUTRAL_CHROMA**2)
    if not is_neutral.any():
        return stickers
    skin_lab = [compute_percentile(plane[is_bright], 50) for plane in lab]
    squared_distance = sum((plane - level) ** 2 for plane, level in zip(lab, skin_lab, strict=True))
    candidates = open_mask(is_neutral & (squared_distance > MIN_NEUTRAL_DISTANCE**2), MIN_NEUTRAL_RADIUS)
    stickers |= _select_stickers(candidates, lab, NEUTRAL_CRITERIA, must_touch_border=True)
    # Away from the border, a grey region can be a blue nevus, so it must also be lighter than the skin.
    candidates &= lab[0] > skin_lab[0] + MIN_NEUTRAL_DISTANCE
    return stickers | _select_stickers(candidates, lab, NEUTRAL_CRITERIA, must_touch_border=False)


def compute_sticker_mask(rgb: Array) -> Array:
    """Return the stickers of a (height, width, 3) uint8 image of any size, with their shadows, as a bool array."""
    step = max(1, max(rgb.shape) // (2 * WORKING_SIZE))
    thumbnail = downscale_image(np.ascontiguousarray(rgb[::step, ::step]), WORKING_SIZE)
    stickers = find_stickers(convert_color(cv2.medianBlur(thumbnail, 3), "lab"))
    if not stickers.any():
        return np.zeros(rgb.shape[:2], bool)
    return resize_mask(dilate_mask(stickers, SHADOW_WIDTH), rgb.shape)
