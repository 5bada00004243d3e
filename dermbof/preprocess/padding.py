"""Detect the uniform padding that software adds to the sides of an image, such as a letterbox."""

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Box
from dermbof.io.serialization import Array

MIN_SAMPLES_PER_ROW = 96
"""The minimum number of pixels that are read along each row."""
MAX_PADDING_NOISE = 3
"""The maximum median deviation of a padding row from the padding's colour, in 8-bit levels."""
MIN_EDGE_CONTRAST = 8
"""The minimum median deviation of the first content row from the padding's colour, in 8-bit levels."""
JPEG_BLOCK_SIZE = 16
"""Compression artifacts extend this many pixels into the padding."""
EDGE_WIDTH = 2
"""Resampling and chroma subsampling mix the padding's colour into this many pixels on each side of its edge."""
MIN_PADDING_WIDTH = 5
"""In pixels. Thinner lines come from frame grabbers, and the segmenter was trained on images that have them."""
MIN_CONTENT_SIZE = 16
"""In pixels. Padding is not removed if the remaining width or height would be smaller."""


@jit_compile
def _compute_deviation(samples: Array, color: Array) -> Array:
    """Return the largest difference from `color` among the channels of each of the (rows, columns, 3) `samples`."""
    deviation = np.zeros(samples.shape[:2], np.int32)
    for row in range(samples.shape[0]):
        for column in range(samples.shape[1]):
            for channel in range(3):
                difference = abs(np.int16(samples[row, column, channel]) - color[channel])
                deviation[row, column] = max(deviation[row, column], difference)
    return deviation


def _count_top_padding_rows(rgb: Array) -> int:
    """Count the leading rows that have one colour and end in a straight, sharp edge. The count includes the edge."""
    samples = rgb[:, :: max(1, rgb.shape[1] // MIN_SAMPLES_PER_ROW)]
    color = np.sort(samples[0], axis=0)[samples.shape[1] // 2].astype(np.int16)
    first_row = np.sort(_compute_deviation(samples[:1], color)[0])
    first_median, first_upper_decile = first_row[len(first_row) // 2], first_row[len(first_row) * 9 // 10]
    if first_median > MAX_PADDING_NOISE or first_upper_decile > MIN_EDGE_CONTRAST:
        return 0
    deviation = _compute_deviation(samples, color)
    # Columns inside the left or right padding have no edge, so they are excluded.
    deviation = np.sort(deviation[:, (deviation > MIN_EDGE_CONTRAST).mean(axis=0) > 0.1], axis=1)
    if not deviation.size:
        return 0
    medians = deviation[:, deviation.shape[1] // 2]
    upper_deciles = deviation[:, deviation.shape[1] * 9 // 10]
    start = int(np.argmax(medians > MIN_EDGE_CONTRAST))
    window = medians[start : start + JPEG_BLOCK_SIZE]
    half_contrast = max(window.max() / 2, MIN_EDGE_CONTRAST)
    edge = start + int(np.argmax(window > half_contrast))
    interior = slice(0, max(1, edge - EDGE_WIDTH))
    # A circular vignette or a colour gradient changes gradually, and so fails one of these two tests.
    is_uniform = np.median(medians[interior]) <= MAX_PADDING_NOISE and upper_deciles[interior].max() <= half_contrast
    is_sharp = medians[interior][-1] <= half_contrast / 2
    return edge + EDGE_WIDTH if is_uniform and is_sharp and edge >= MIN_PADDING_WIDTH else 0


def find_content_box(rgb: Array) -> Box:
    """Find the image content inside any padding.

    Each side can have its own width and colour, and several layers of padding.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array

    Returns
    -------
    Box
        The entire image if it has no padding.
    """
    box = full_box = Box(0, 0, rgb.shape[1], rgb.shape[0])
    while True:
        content = box.crop(rgb)
        transposed = content.swapaxes(0, 1)
        left, top, right, bottom = map(_count_top_padding_rows, (transposed, content, transposed[::-1], content[::-1]))
        inner = Box(box.left + left, box.top + top, box.right - right, box.bottom - bottom)
        if inner == box:
            return box
        if min(inner.right - inner.left, inner.bottom - inner.top) < MIN_CONTENT_SIZE:
            return box
        # If the remainder has one colour, it is the lesion of a synthetic image, and the image has no padding.
        if np.ptp(inner.crop(rgb)[::4, ::4], axis=(0, 1)).max() <= MAX_PADDING_NOISE:
            return full_box
        box = inner


def uncrop_mask(mask: Array, box: Box, shape: tuple[int, ...], fill_value: bool = False) -> Array:
    """Return a bool array of an image's `shape` that is `mask` inside `box` and `fill_value` elsewhere."""
    margins = (box.top, shape[0] - box.bottom), (box.left, shape[1] - box.right)
    return np.pad(mask, margins, constant_values=fill_value) if np.any(margins) else mask
