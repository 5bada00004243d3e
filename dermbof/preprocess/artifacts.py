"""Detect hair and specular reflections, and remove them by inpainting."""

from typing import NamedTuple

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.images import downscale_image, resize_mask
from dermbof.io.serialization import Array
from dermbof.preprocess.base import ImageStep
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import blur_plane, compute_coarse_median
from dermbof.preprocess.line_filters import compute_line_responses
from dermbof.preprocess.morphology import create_disk, create_line_element, dilate_mask

f32 = np.float32


class AdaptiveThreshold(NamedTuple):
    """A threshold on line strength that rises with the local texture, so that pigment networks are not detected."""

    offset: float
    texture_weight: float

    def is_exceeded(self, strength: Array, texture: Array) -> Array:
        """Return where `strength` > offset + texture_weight·`texture`."""
        return strength > self.offset + self.texture_weight * texture


HAIR_WORKING_SIZE = 384
"""The length of the image's longer side during hair detection. Hair lengths below are in pixels at this size."""
HAIR_ANGLE_COUNT = 16
HAIR_SIGMA_ACROSS, HAIR_SIGMA_ALONG = 0.9, 3.0
HAIR_OPENING_RADIUS = 9
"""A hair is straight for this distance in both directions, unlike the lines of a pigment network."""
LOW_THRESHOLD = AdaptiveThreshold(12, 100)
MEDIUM_THRESHOLD = AdaptiveThreshold(30, 150)
HIGH_THRESHOLD = AdaptiveThreshold(120, 250)
"""The three hysteresis thresholds on line strength. See `find_hair`."""
MIN_PIXELS_ABOVE_THRESHOLD = 8
"""A line exceeds the medium or the high threshold if at least this many of its pixels do."""
MIN_HAIR_LENGTH, MIN_HIGH_CONTRAST_HAIR_LENGTH = 55, 36

MIN_REFLECTION_CONTRAST = 55
"""The minimum difference between a reflection and its neighbourhood, in 8-bit levels of the blue channel."""
MIN_BRIGHT_REFLECTION_CONTRAST, BRIGHT_LEVEL = 36, 170
"""A lower minimum contrast applies to pixels whose blue value exceeds `BRIGHT_LEVEL`."""
MIN_BLUE_TO_RED_CONTRAST = 0.9
"""The minimum ratio of a reflection's blue contrast to its red contrast. Skin between pigment has a lower ratio."""

INPAINT_WINDOWS = ((7, 1.0), (17, 1e-2), (61, 1e-4))
"""The (side length, weight) of each averaging window.

A window matters only where the narrower windows contain no known pixel.
"""


def _compute_valley_depth(log_red: Array) -> Array:
    """Return the black top-hat minus its local median. Unlike the line filters, it does not respond to step edges."""
    depth = cv2.morphologyEx(log_red, cv2.MORPH_BLACKHAT, create_disk(3))
    # In a pigment network, most of the neighbourhood is as deep as the line itself, so the median cancels it.
    # The median filter needs uint8, so depths are quantised in steps of 1/4.
    quantized = np.clip(4 * depth, 0, 255).astype(np.uint8)
    return depth - compute_coarse_median(cv2.dilate(quantized, create_disk(1)), 12) / np.float32(4)


@jit_compile
def _compute_line_strengths(responses: Array, valley_depth: Array) -> tuple[Array, Array]:
    """Score each pixel as a dark line at each angle.

    Returns
    -------
    strengths : (angle_count, height, width) uint8 array
        The response minus that of the perpendicular filter, limited by `valley_depth`.
    isotropic_response : (height, width) float32 array
        The minimum absolute response over all angles.
    """
    strengths = np.empty(responses.shape, np.uint8)
    isotropic_response = np.full(valley_depth.shape, np.inf, np.float32)
    depth, min_response = valley_depth.ravel(), isotropic_response.ravel()
    for angle in range(HAIR_ANGLE_COUNT):
        along, across = responses[angle].ravel(), responses[angle - HAIR_ANGLE_COUNT // 2].ravel()
        output = strengths[angle].ravel()
        for index in range(len(output)):
            # A pigment network or a dot responds in several directions, but a hair responds in only one.
            strength = f32(40) * min(along[index] - max(across[index], f32(0)), f32(0.6) * depth[index])
            output[index] = np.int32(min(max(strength, f32(0)), f32(255)))
            min_response[index] = min(min_response[index], abs(along[index]))
    return strengths, isotropic_response


def _open_along_lines(strengths: Array) -> Array:
    """Open each plane of `strengths` with a line at its angle, and return the maximum over the angles."""
    maximum = np.zeros(strengths.shape[1:], np.uint8)
    for angle_index, plane in enumerate(strengths):
        element = create_line_element(angle_index * np.pi / HAIR_ANGLE_COUNT, HAIR_OPENING_RADIUS)
        np.maximum(maximum, cv2.morphologyEx(plane, cv2.MORPH_OPEN, element), out=maximum)
    return maximum


def find_hair(rgb: Array) -> Array:
    """Find hair and long ruler marks: dark lines that stay straight for longer than those of a pigment network.

    Directional filters (Barata 2012) give the candidates, which are thresholded with hysteresis: a component above
    `LOW_THRESHOLD` is kept if it is long and partly above `MEDIUM_THRESHOLD`.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array

    Returns
    -------
    (height, width) bool array
    """
    # Melanin in the skin absorbs least in red. The logarithm gives a hair equal contrast on a dark lesion and on skin.
    log_red = 50 * np.log(downscale_image(cv2.extractChannel(rgb, 0), HAIR_WORKING_SIZE).astype(np.float32) + 20)
    responses = compute_line_responses(log_red, HAIR_SIGMA_ACROSS, HAIR_SIGMA_ALONG, HAIR_ANGLE_COUNT)
    strengths, isotropic_response = _compute_line_strengths(responses, _compute_valley_depth(log_red))
    strength = _open_along_lines(strengths)
    texture = blur_plane(isotropic_response, 8)

    lines = label_connected_components(LOW_THRESHOLD.is_exceeded(strength, texture))
    exceeds_medium = lines.compute_sums(MEDIUM_THRESHOLD.is_exceeded(strength, texture)) >= MIN_PIXELS_ABOVE_THRESHOLD
    exceeds_high = lines.compute_sums(HIGH_THRESHOLD.is_exceeded(strength, texture)) >= MIN_PIXELS_ABOVE_THRESHOLD
    # A short line needs a high contrast, which excludes the streaks and folds of the lesion.
    is_long = lines.compute_box_diagonals() > np.where(exceeds_high, MIN_HIGH_CONTRAST_HAIR_LENGTH, MIN_HAIR_LENGTH)
    hair = resize_mask(lines.create_mask(exceeds_medium & is_long), rgb.shape)
    return dilate_mask(hair, max(1, max(rgb.shape) / 400))


def _compute_local_contrast(plane: Array, radius: float) -> Array:
    """Return the uint8 `plane` minus its median within `radius`, saturated at 0."""
    # Closing first keeps the dark lines of a pigment network from lowering the median.
    closed = cv2.morphologyEx(plane, cv2.MORPH_CLOSE, create_disk(2))
    return cv2.subtract(plane, compute_coarse_median(closed, radius))


def find_reflections(rgb: Array) -> Array:
    """Find specular reflections: small white spots that are much brighter than their neighbourhood.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array

    Returns
    -------
    (height, width) bool array
    """
    scale = max(rgb.shape) / 768
    red, _, blue = cv2.split(rgb)
    blue_contrast = _compute_local_contrast(blue, 8 * scale)
    mask = blue_contrast > MIN_REFLECTION_CONTRAST
    mask |= (blue > BRIGHT_LEVEL) & (blue_contrast > MIN_BRIGHT_REFLECTION_CONTRAST)
    if mask.any():
        red_contrast = _compute_local_contrast(red, 8 * scale)
        mask[mask] = blue_contrast[mask] >= MIN_BLUE_TO_RED_CONTRAST * red_contrast[mask].astype(f32)
    return dilate_mask(mask, max(1, 2 * scale))


@jit_compile
def _fill_pixels(rgb: Array, flat_indices: Array, integral: Array, margin: int) -> None:
    """Set the pixels of `rgb` at `flat_indices` to the weighted mean over `INPAINT_WINDOWS`.

    `integral` is the integral image of the known pixels' (R, G, B, 1), padded by `margin` on each side.
    """
    sums = np.empty(4)
    for flat_index in flat_indices:
        y, x = divmod(flat_index, rgb.shape[1])
        sums[:] = 0
        for side, weight in INPAINT_WINDOWS:
            top, left = y + margin - side // 2, x + margin - side // 2
            bottom, right = top + side, left + side
            for channel in range(4):
                total = integral[bottom, right, channel] - integral[top, right, channel]
                total += integral[top, left, channel] - integral[bottom, left, channel]
                # The int32 integral of a very large image overflows. The cast restores the window's sum.
                sums[channel] += weight / side**2 * np.int32(total)
        if sums[3] > 1e-8:
            for channel in range(3):
                rgb[y, x, channel] = np.rint(sums[channel] / sums[3])


def inpaint_region(rgb: Array, region: Array) -> Array:
    """Fill `region` by normalised convolution: (k ∗ known·rgb) / (k ∗ known), with k the sum of `INPAINT_WINDOWS`.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    region : (height, width) bool array
        The unknown pixels.

    Returns
    -------
    (height, width, 3) uint8 array
        A copy, or `rgb` itself if `region` is empty or covers the image.
    """
    if not region.any() or region.all():
        return rgb
    flat_indices = np.flatnonzero(region)
    # A fourth channel of ones is summed with the colours, and so counts the known pixels.
    known = cv2.merge([*cv2.split(rgb), np.full(region.shape, 1, np.uint8)])
    known.reshape(-1, 4)[flat_indices] = 0
    margin = INPAINT_WINDOWS[-1][0] // 2
    integral = cv2.integral(cv2.copyMakeBorder(known, margin, margin, margin, margin, cv2.BORDER_REFLECT_101))
    inpainted = rgb.copy()
    _fill_pixels(inpainted, flat_indices, integral, margin)
    return inpainted


class Hair(ImageStep):
    """Detects hair with directional filters and inpaints it (after Barata 2012)."""

    def transform_image(self, rgb: Array) -> Array:
        return inpaint_region(rgb, find_hair(rgb))


class Reflections(ImageStep):
    """Detects the specular reflections of gel and air bubbles and inpaints them (after Barata 2012)."""

    def transform_image(self, rgb: Array) -> Array:
        return inpaint_region(rgb, find_reflections(rgb))
