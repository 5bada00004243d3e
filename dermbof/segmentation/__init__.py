"""Automatic lesion segmentation: threshold the contrast to the skin, then refine that mask with three perceptrons."""

import cv2
import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import dilate_mask
from dermbof.preprocess.padding import find_content_box, uncrop_mask
from dermbof.segmentation.initial_mask import (
    SkinContrast,
    compute_position_terms,
    compute_skin_contrast,
    select_main_components,
)
from dermbof.segmentation.perceptron import DOWNSAMPLING_FACTORS, load_perceptrons, refine_probability
from dermbof.segmentation.presence import MIN_PROMINENCE, compute_prominence


def _postprocess_probability(probability: Array) -> Array:
    """Upsample and smooth `probability`, so that it exceeds 0.5 only in its main components, which have no holes."""
    factor = DOWNSAMPLING_FACTORS[-1]
    probability = blur_plane(cv2.resize(probability, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC), 0.8)
    _, center_weight, _ = compute_position_terms(*probability.shape)
    mask = select_main_components(probability > 0.5, probability * center_weight)
    return np.where(mask, np.maximum(probability, 0.51), np.minimum(probability, 0.49) * dilate_mask(mask, 2))


def segment_candidate(contrast: SkinContrast, shape: tuple[int, ...]) -> Array:
    """Return the region that is most likely a lesion, as a bool mask with the height and width in `shape`."""
    probability = refine_probability(contrast, load_perceptrons())
    # The image is assumed to contain a lesion, so the most probable pixel is scaled to a probability of 1.
    probability = _postprocess_probability(probability / (probability.max() + 1e-30))
    return cv2.resize(probability, shape[1::-1]) > 0.5


def _segment_unpadded(rgb: Array, for_model_format_1_or_2: bool) -> Array:
    """Segment an image as `segment_lesion` does, without detecting padding."""
    contrast = compute_skin_contrast(rgb, for_model_format_1_or_2=for_model_format_1_or_2)
    if compute_prominence(contrast) < MIN_PROMINENCE:
        return np.zeros(rgb.shape[:2], bool)
    return segment_candidate(contrast, rgb.shape)


def segment_lesion(rgb: Array, for_model_format_1_or_2: bool = False) -> Array:
    """Segment the lesion, ignoring padding, the vignette and stickers.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    for_model_format_1_or_2 : bool
        Whether to count padding and white or grey stickers as skin, which reproduces the masks that models with file
        format 2 were trained on.

    Returns
    -------
    (height, width) bool array
        Empty if the image shows no lesion.
    """
    if for_model_format_1_or_2:
        return _segment_unpadded(rgb, for_model_format_1_or_2)
    box = find_content_box(rgb)
    return uncrop_mask(_segment_unpadded(box.crop(rgb), for_model_format_1_or_2), box, rgb.shape)
