"""Decide whether an image contains a lesion, from the contrast between its centre and its periphery."""

import numpy as np

from dermbof.preprocess.filters import blur_plane, compute_percentile
from dermbof.segmentation.initial_mask import SkinContrast, compute_position_terms, find_periphery

MIN_PROMINENCE = 6.5
"""An image with a lower `compute_prominence` has no lesion. docs/data.md reports the error rates of this threshold."""
TYPICAL_SHADING = 5.0
"""The range of L* that uneven illumination causes on plain skin."""
MIN_CENTER_RATIO = 3.0
"""Above this ratio of the centre's contrast to the periphery's, the prominence is increased, by a factor of up to 2."""
MIN_STICKER_FRACTION = 0.02
"""A sticker that covers this fraction of the image was placed to mark a lesion, so it doubles the prominence."""


def compute_prominence(contrast: SkinContrast) -> float:
    """Compute how much the centre of the image differs from its periphery in either direction, in units of L*a*b*.

    The prominence is the geometric mean of the maximum and the mean difference, both weighted towards the centre. It
    is increased in three cases: if the skin model has strong shading, since the model also fits a lesion that fills the
    image; if the periphery is very uniform, since the lesion may be faint; and if the image shows a sticker.
    """
    _, center_weight, narrow_center_weight = compute_position_terms(*contrast.field.shape)
    periphery = find_periphery(contrast.field)
    offsets = np.array([plane - compute_percentile(plane[periphery], 50) for plane in contrast.residuals])
    difference = blur_plane(np.linalg.norm(offsets, axis=0) * contrast.field, 1.5)
    max_difference = (difference * center_weight**2).max()
    mean_difference = np.average(difference, weights=narrow_center_weight)
    periphery_difference = compute_percentile(difference[periphery], 50)

    shading_factor = max(np.ptp(contrast.skin_model[0]) / TYPICAL_SHADING, 1) ** 0.25
    uniformity_factor = np.clip(mean_difference / (MIN_CENTER_RATIO * periphery_difference + 0.5), 1, 2)
    sticker_factor = 2 if contrast.sticker_fraction >= MIN_STICKER_FRACTION else 1
    return float(np.sqrt(max_difference * mean_difference) * shading_factor * uniformity_factor * sticker_factor)
