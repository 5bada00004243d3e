"""Sanity checks that detect masks which probably do not outline a lesion."""

import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.connected_components import label_connected_components

MIN_AREA_FRACTION, MAX_AREA_FRACTION = 0.005, 0.995
"""The plausible range of the mask's area, as a fraction of the image's."""
MIN_COMPONENT_FRACTION = 0.05
"""Connected components with a smaller fraction of the mask's area are not counted."""
MAX_BRIGHTNESS_EXCESS = 15
"""How much brighter than the skin a lesion may be, in 8-bit levels of blue, the channel that pigment absorbs most."""
MIN_BACKGROUND_FRACTION = 0.4
"""Brightness is checked only if more than this fraction is outside the mask. A smaller area may be all vignette."""


def _is_brighter_than_skin(rgb: Array, mask: Array) -> bool:
    blue, inside = rgb[::3, ::3, 2], mask[::3, ::3]
    if inside.all() or not inside.any():
        return False
    return bool(np.median(blue[inside]) > np.median(blue[~inside]) + MAX_BRIGHTNESS_EXCESS)


def check_mask_quality(rgb: Array, mask: Array) -> list[str]:
    """Check the area, the connectivity and the brightness of a lesion mask.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image, which may be a thumbnail.
    mask : (height, width) bool array

    Returns
    -------
    list of str
        A quality warning for each failed check, as it appears in the `doubts` column of `audit.csv`.
    """
    if not mask.any():
        return ["no lesion was found"]
    area_fraction = mask.mean()
    component_areas = label_connected_components(mask).area
    component_count = np.count_nonzero(component_areas > MIN_COMPONENT_FRACTION * component_areas.sum())
    messages = []
    if area_fraction < MIN_AREA_FRACTION:
        messages.append(f"the mask covers less than {MIN_AREA_FRACTION:.1%} of the image")
    if area_fraction > MAX_AREA_FRACTION:
        messages.append("the mask covers the whole image")
    if component_count > 1:
        messages.append(f"the mask has {component_count} connected components")
    if MIN_AREA_FRACTION <= area_fraction < 1 - MIN_BACKGROUND_FRACTION and _is_brighter_than_skin(rgb, mask):
        messages.append("the masked region is brighter than the surrounding skin")
    return messages
