"""A bank of directional filters for dark lines, such as hair and a pigment network."""

from functools import lru_cache

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

FILTER_RADIUS = 5
"""The filters are 11×11, which suits a σ of up to 3 pixels. `_accumulate_row` is unrolled for this size."""


@lru_cache(maxsize=16)
def create_line_filters(sigma_across: float, sigma_along: float, angle_count: int) -> list[Array]:
    """Create directional differences of Gaussians (Barata 2012).

    Each filter is G(2.5·sigma_across, sigma_along) − G(sigma_across, sigma_along), where G is an anisotropic Gaussian
    that sums to 1.

    Parameters
    ----------
    sigma_across, sigma_along : float
        The standard deviations of the narrow Gaussian across and along the line, in pixels.
    angle_count : int
        The number of evenly spaced angles in [0, π).

    Returns
    -------
    list of (11, 11) float32 arrays
    """
    y, x = np.mgrid[-FILTER_RADIUS : FILTER_RADIUS + 1, -FILTER_RADIUS : FILTER_RADIUS + 1]
    filters = []
    for angle in np.arange(angle_count) * np.pi / angle_count:
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        narrow, wide = (
            np.exp(-((along / sigma_along) ** 2 + (across / sigma) ** 2) / 2)
            for sigma in (sigma_across, 2.5 * sigma_across)
        )
        filters.append((wide / wide.sum() - narrow / narrow.sum()).astype(np.float32))
    return filters


@lru_cache(maxsize=16)
def _decompose_filters(sigma_across: float, sigma_along: float, angle_count: int) -> tuple[Array, Array]:
    """Split the filters from 0° to 90° into their even and odd parts in x, and return one quadrant of each."""
    filters = np.array(create_line_filters(sigma_across, sigma_along, angle_count)[: angle_count // 2 + 1])
    right, left = filters[:, FILTER_RADIUS:, FILTER_RADIUS:], filters[:, FILTER_RADIUS:, FILTER_RADIUS::-1]
    even, odd = (right + left) / 2, (right - left) / 2
    even[:, 0] /= 2  # The pixels on an axis are summed twice.
    even[:, :, 0] /= 2
    return even, odd


@jit_compile
def _accumulate_row(row: Array, weights: Array, sign: np.float32, output: Array) -> None:
    """Add Σ weights[dx]·(row[x + dx] + sign·row[x − dx]) to `output`. `row` is padded by `FILTER_RADIUS`."""
    w0, w1, w2, w3, w4, w5 = weights[0], weights[1], weights[2], weights[3], weights[4], weights[5]
    for x in range(len(output)):
        right = w0 * row[x + 5] + w1 * row[x + 6] + w2 * row[x + 7] + w3 * row[x + 8] + w4 * row[x + 9]
        left = w0 * row[x + 5] + w1 * row[x + 4] + w2 * row[x + 3] + w3 * row[x + 2] + w4 * row[x + 1]
        output[x] += right + w5 * row[x + 10] + sign * (left + w5 * row[x])


@jit_compile
def _apply_filters(padded: Array, even: Array, odd: Array, angle_count: int) -> Array:
    """Correlate `padded` with all filters, using two symmetries.

    A filter is invariant to rotation by 180°, so the rows at ±dy are combined once for all filters. The filters at θ
    and −θ are mirror images, so their responses are the sum and the difference of one even and one odd response.
    """
    height, width = padded.shape[0] - 2 * FILTER_RADIUS, padded.shape[1] - 2 * FILTER_RADIUS
    responses = np.zeros((angle_count, height, width), np.float32)
    row_sum, row_difference = np.empty(padded.shape[1], np.float32), np.empty(padded.shape[1], np.float32)
    for y in range(height):
        for dy in range(FILTER_RADIUS + 1):
            below, above = padded[y + FILTER_RADIUS + dy], padded[y + FILTER_RADIUS - dy]
            for x in range(len(row_sum)):
                row_sum[x], row_difference[x] = below[x] + above[x], below[x] - above[x]
            for angle in range(len(even)):
                _accumulate_row(row_sum, even[angle, dy], np.float32(1), responses[angle, y])
                if dy > 0 and 0 < 2 * angle < angle_count:
                    _accumulate_row(row_difference, odd[angle, dy], np.float32(-1), responses[angle_count - angle, y])
        # These two rows hold the even and the odd response, and become the responses at θ and at −θ.
        for angle in range(1, (angle_count + 1) // 2):
            direct, mirrored = responses[angle, y], responses[angle_count - angle, y]
            for x in range(width):
                direct[x], mirrored[x] = direct[x] + mirrored[x], direct[x] - mirrored[x]
    return responses


def compute_line_responses(plane: Array, sigma_across: float, sigma_along: float, angle_count: int) -> Array:
    """Apply the filters of `create_line_filters` to a (height, width) float32 `plane`, with reflected borders.

    Returns
    -------
    (angle_count, height, width) float32 array
        Positive where a line through the pixel at that angle is darker than its two sides.
    """
    padded = cv2.copyMakeBorder(plane, *[FILTER_RADIUS] * 4, cv2.BORDER_REFLECT_101)
    return _apply_filters(padded, *_decompose_filters(sigma_across, sigma_along, angle_count), angle_count)
