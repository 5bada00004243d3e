"""Features of the image outside the lesion. If they predict the label, a model may be confounded by the camera."""

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.images import resize_mask
from dermbof.io.serialization import Array
from dermbof.preprocess.padding import find_content_box

SAMPLES_PER_SIDE = 48
MIN_SAMPLE_COUNT = 10
VIGNETTE_LEVEL = 60
"""A pixel with every channel below this level is counted as vignette."""
COLOR_FEATURE_COUNT = 17
LOG_OFFSET = 8
"""Added to each 8-bit value before its logarithm is taken, which keeps the logarithm of 0 finite."""
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + LOG_OFFSET)


@jit_compile
def _sample_background(rgb: Array, background: Array, step: int) -> tuple[Array, Array, float]:
    """Measure the n pixels of `rgb[::step, ::step]` where `background` is true.

    Returns
    -------
    channels : (3, n) float32 array
        Brightness, redness and blueness, from the logarithms of R, G and B.
    mean_color : (3,) array
    vignette_fraction : float
    """
    rows, columns = np.nonzero(background)
    channels = np.empty((3, len(rows)), np.float32)
    color_sum = np.zeros(3)
    vignette_count = 0
    for index in range(len(rows)):
        red, green, blue = rgb[rows[index] * step, columns[index] * step]
        log_red, log_green, log_blue = _LOG_TABLE[red], _LOG_TABLE[green], _LOG_TABLE[blue]
        channels[0, index] = (log_red + log_green + log_blue) / 3
        channels[1, index] = log_red - log_green
        channels[2, index] = log_blue - log_green
        color_sum[0] += red
        color_sum[1] += green
        color_sum[2] += blue
        vignette_count += max(red, green, blue) < VIGNETTE_LEVEL
    return channels, color_sum / len(rows), vignette_count / len(rows)


def compute_background_features(rgb: Array, mask: Array, for_model_format_1_or_2: bool = False) -> Array:
    """Describe the size of the image and the colours of the pixels outside the lesion.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    mask : 2-D bool array
        The lesion mask, at any resolution.
    for_model_format_1_or_2 : bool
        If True, padding counts as skin. If False, colours are measured without the padding, and its area is added to
        the non-skin fraction, because padding can reveal an image's source. Stickers are always measured, because they
        are a possible confounder.

    Returns
    -------
    (2 + COLOR_FEATURE_COUNT,) array
        The logarithms of the height and the width; the 10th, 50th and 90th percentiles of brightness, redness and
        blueness; their standard deviations; the means of R, G and B; the fraction that is not skin; and the median
        brightness minus the corners' brightness. All but the first two values are NaN if the lesion fills the image.
    """
    log_size = np.log(rgb.shape[:2])
    non_skin_fraction = 0.0
    if not for_model_format_1_or_2:
        pixel_count = rgb.shape[0] * rgb.shape[1]
        box = find_content_box(rgb)
        if box.crop(rgb).shape != rgb.shape:
            mask = box.crop(resize_mask(mask, rgb.shape))
            rgb = np.ascontiguousarray(box.crop(rgb))
        non_skin_fraction = 1 - rgb.shape[0] * rgb.shape[1] / pixel_count
    step = max(1, max(rgb.shape[:2]) // SAMPLES_PER_SIDE)
    subsampled = rgb[::step, ::step]
    subsampled_mask = cv2.resize(mask.view(np.uint8), subsampled.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    background = cv2.dilate(subsampled_mask, np.ones((3, 3), np.uint8)) == 0
    channels, mean_color, vignette_fraction = _sample_background(rgb, background, step)
    sample_count = channels.shape[1]
    if sample_count < MIN_SAMPLE_COUNT:
        return np.concatenate([log_size, np.full(COLOR_FEATURE_COUNT, np.nan)])
    channels.sort()
    percentiles = channels[:, [sample_count // 10, sample_count // 2, sample_count * 9 // 10]]
    corner_indices = [0, 0, -1, -1], [0, -1, 0, -1]
    corners = subsampled[corner_indices][background[corner_indices]]
    corner_falloff = percentiles[0, 1] - np.log(corners.mean() + LOG_OFFSET) if len(corners) else np.nan
    non_skin_fraction += (1 - non_skin_fraction) * vignette_fraction
    return np.concatenate(
        [log_size, percentiles.ravel(), channels.std(axis=1), mean_color, [non_skin_fraction, corner_falloff]]
    )
