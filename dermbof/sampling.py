"""Patch sampling: a dense grid, or patches centred on keypoints.

Throughout, `patches` is an (n, 3) int32 array of (left, top, side) in pixels. Sampled patches are inside the image.
δ, or `delta`, is the side length of a patch.
"""

from abc import abstractmethod
from functools import lru_cache
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from dermbof.core.component import Component, Registry
from dermbof.core.errors import InputError
from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Box, Lesion, get_bounding_box, get_gray_channel, memoize_per_lesion
from dermbof.io.serialization import Array

SAMPLINGS = Registry(
    "sampling", {"dense": "sampling.Dense", "dog": "sampling.Dog", "harris_laplace": "sampling.HarrisLaplace"}
)
SCALE_SIGMAS = 1.6 * 2 ** (np.arange(7) / 2)
"""The standard deviations of the Gaussian scale space, in pixels: two levels per octave."""
MIN_DOG_RESPONSE = 0.25
MIN_HARRIS_RESPONSE = 1e-3
HARRIS_K = 0.04
"""k in the Harris response, det(M) − k·trace(M)²."""


@jit_compile
def count_mask_pixels(mask: Array, corners: Array, side: int) -> Array:
    """Count the true pixels of `mask` in each side×side square, given its (left, top) in the (n, 2) `corners`."""
    counts = np.zeros(len(corners), np.int64)
    for index in range(len(corners)):
        left, top = corners[index]
        for y in range(top, top + side):
            row = mask[y, left : left + side]
            row_total = np.int32(0)
            for x in range(len(row)):
                row_total += row[x]
            counts[index] += row_total
    return counts


@jit_compile
def _compute_patch_bounds(patches: Array) -> tuple[int, int, int, int]:
    left, top, right, bottom = patches[0, 0], patches[0, 1], 0, 0
    for x, y, side in patches:
        left, top = min(left, x), min(top, y)
        right, bottom = max(right, x + side), max(bottom, y + side)
    return left, top, right, bottom


def compute_patch_bounds(patches: Array) -> Box:
    """Return the bounding box of one or more patches."""
    return Box(*_compute_patch_bounds(patches))


def translate_patches(patches: Array, box: Box) -> Array:
    """Return `patches` in coordinates relative to the top-left corner of `box`."""
    return patches - np.array([box.left, box.top, 0], np.int32)


def rasterize_patch_values(image_shape: tuple[int, ...], patches: Array, values: Array) -> Array:
    """Render (n,) patch values as a (height, width) float32 plane.

    A pixel is the mean value of the patches that cover it, or 0 if there is none.
    """
    sums, counts = np.zeros((2, *image_shape[:2]), np.float32)
    for (left, top, side), value in zip(patches.tolist(), values.tolist(), strict=True):
        window = np.s_[max(top, 0) : top + side, max(left, 0) : left + side]
        sums[window] += value
        counts[window] += 1
    return sums / np.maximum(counts, 1)


@lru_cache(maxsize=16)
def build_patch_grid(image_shape: tuple[int, ...], side: int, stride: int) -> Array:
    """Return the (n, 2) (left, top) corners of all side×side squares of a grid that are inside the image.

    The grid starts at the top-left pixel and is in row-major order. The array is cached: do not modify it.
    """
    lefts = np.arange(0, image_shape[1] - side + 1, stride)
    tops = np.arange(0, image_shape[0] - side + 1, stride)
    return np.column_stack([np.tile(lefts, len(tops)), np.repeat(tops, len(lefts))])


def _filter_by_coverage(lesion: Lesion, corners: Array, delta: int) -> Array:
    """Return the δ×δ patches at `corners` that have more than half of their pixels in the mask."""
    return _create_patches(corners[2 * count_mask_pixels(lesion.mask, corners, delta) > delta * delta], delta)


def _create_patches(corners: Array, delta: int) -> Array:
    patches = np.full((len(corners), 3), delta, np.int32)
    patches[:, :2] = corners
    return patches


def _find_fallback_corner(lesion: Lesion, delta: int) -> Array:
    """Return the (1, 2) corner of the grid patch that has the most pixels in the mask."""
    corners = build_patch_grid(lesion.mask.shape, delta, delta)
    pixel_counts = count_mask_pixels(lesion.mask, corners, delta)
    if pixel_counts.any():
        return corners[[pixel_counts.argmax()]]
    # The lesion is in the strip at the right or bottom edge that the grid does not cover. Use the nearest patch.
    distances = np.abs(corners - get_bounding_box(lesion)[:2]).sum(axis=1)
    return corners[[distances.argmin()]]


class Sampling(Component):
    """Base class of the strategies that select a lesion's patches."""

    is_slow: ClassVar[bool] = False
    """Whether sampling is much slower than decoding. If so, all image files are validated before it starts."""

    @abstractmethod
    def find_patches(self, lesion: Lesion, delta: int) -> Array:
        """Return the patches of `lesion`, if any. Built-in ones are δ×δ, and more than half inside the mask."""

    def sample_patches(self, lesion: Lesion, delta: int) -> tuple[Array, bool]:
        """Select at least one patch of side length `delta`.

        Returns
        -------
        patches : (n, 3) int32 array
        is_fallback : bool
            Whether `find_patches` found no patch. The result is then the grid patch with the most pixels in the mask.

        Raises
        ------
        InputError
            If `delta` exceeds the image's height or width.
        """
        height, width = lesion.mask.shape
        if delta > min(height, width):
            raise InputError(f"δ={delta} exceeds the image size, {width}×{height}")
        patches = self.find_patches(lesion, delta)
        if len(patches):
            return patches, False
        return _create_patches(_find_fallback_corner(lesion, delta), delta), True


class Dense(Sampling):
    """A regular grid of δ×δ patches."""

    density: int = Field(1, ge=1, le=8, description="The number of grid steps per δ. Above 1, patches overlap.")

    def find_patches(self, lesion: Lesion, delta: int) -> Array:
        stride = max(1, delta // self.density)
        return _filter_by_coverage(lesion, build_patch_grid(lesion.mask.shape, delta, stride), delta)


@memoize_per_lesion
def _build_scale_space(lesion: Lesion) -> tuple[Box, Array]:
    """Return a box around the lesion, and the grey image in that box blurred with each of `SCALE_SIGMAS`."""
    box = get_bounding_box(lesion).expand(24).clip(lesion.mask.shape)
    levels = [box.crop(get_gray_channel(lesion)).astype(np.float32)]
    for incremental_sigma in np.sqrt(np.diff(SCALE_SIGMAS**2, prepend=0)):
        levels.append(cv2.GaussianBlur(levels[-1], (0, 0), incremental_sigma))
    return box, np.array(levels[1:])


def _apply_maximum_filter(plane: Array) -> Array:
    """Return the maximum of each pixel's 3×3 neighbourhood."""
    return cv2.dilate(plane, np.ones((3, 3), np.uint8))


def _compute_adjacent_scale_maximum(planes: list[Array], scale_index: int) -> Array:
    """Return the pixelwise maximum of the plane at `scale_index` and of its neighbours in scale."""
    return np.maximum.reduce(planes[max(scale_index - 1, 0) : scale_index + 2])


@memoize_per_lesion
def _detect_keypoints(lesion: Lesion, detector: "KeypointSampling") -> Array:
    """Return the (n, 2) image coordinates (x, y) of the keypoints, in order of decreasing response."""
    box, levels = _build_scale_space(lesion)
    responses = detector.compute_peak_responses(levels)
    y, x = np.nonzero(responses > 0)
    order = np.argsort(-responses[y, x], kind="stable")
    return (np.column_stack([x, y]) + box[:2])[order]


class KeypointSampling(Sampling):
    """Base class of samplings whose patches are centred on the strongest scale-space keypoints."""

    is_slow: ClassVar[bool] = True
    most: int = Field(150, ge=1, le=10_000, description="The maximum number of keypoints. The strongest are kept.")

    @abstractmethod
    def compute_peak_responses(self, levels: Array) -> Array:
        """Detect keypoints in a Gaussian scale space.

        Parameters
        ----------
        levels : (scales, height, width) float32 array
            The grey image, blurred with each of `SCALE_SIGMAS`.

        Returns
        -------
        (height, width) array
            The positive detector response at each keypoint, and 0 elsewhere.
        """

    def find_patches(self, lesion: Lesion, delta: int) -> Array:
        corners = _detect_keypoints(lesion, self) - delta // 2
        is_inside_image = ((corners >= 0) & (corners + delta <= lesion.mask.shape[::-1])).all(axis=1)
        return _filter_by_coverage(lesion, corners[is_inside_image], delta)[: self.most]


class Dog(KeypointSampling):
    """Patches centred on blobs: extrema of the difference of Gaussians over position and scale (Lowe)."""

    def compute_peak_responses(self, levels: Array) -> Array:
        """Return |L(√2·σ) − L(σ)| where it is a maximum of its 3×3×3 neighbourhood in position and scale."""
        differences = np.abs(np.diff(levels, axis=0))
        spatial_maxima = [_apply_maximum_filter(difference) for difference in differences]
        responses = np.zeros_like(levels[0])
        for scale_index, difference in enumerate(differences[:-1]):
            is_peak = difference >= _compute_adjacent_scale_maximum(spatial_maxima, scale_index)
            is_peak &= difference > MIN_DOG_RESPONSE
            np.maximum(responses, difference * is_peak, out=responses)
        return responses


class HarrisLaplace(KeypointSampling):
    """Patches centred on Harris corners, at the scales where the Laplacian peaks (Mikolajczyk and Schmid)."""

    def compute_peak_responses(self, levels: Array) -> Array:
        """Return det(M) − k·trace(M)² where it is a spatial maximum and σ²·|∇²L| is a maximum over scale.

        M is the scale-normalised structure tensor of the level L, with the integration scale σ/0.7.
        """
        laplacians = [
            np.abs(cv2.Laplacian(level, -1)) * float(sigma * sigma)
            for level, sigma in zip(levels, SCALE_SIGMAS, strict=True)
        ]
        responses = np.zeros_like(levels[0])
        for scale_index, sigma in enumerate(SCALE_SIGMAS[:-1].tolist()):
            gradient_x = cv2.Sobel(levels[scale_index], -1, 1, 0, scale=sigma / 8)
            gradient_y = cv2.Sobel(levels[scale_index], -1, 0, 1, scale=sigma / 8)
            products = (gradient_x * gradient_x, gradient_x * gradient_y, gradient_y * gradient_y)
            xx, xy, yy = (cv2.GaussianBlur(product, (0, 0), sigma / 0.7) for product in products)
            cornerness = xx * yy - xy * xy - HARRIS_K * (xx + yy) ** 2
            is_peak = (cornerness >= _apply_maximum_filter(cornerness)) & (cornerness > MIN_HARRIS_RESPONSE)
            is_peak &= laplacians[scale_index] >= _compute_adjacent_scale_maximum(laplacians, scale_index)
            np.maximum(responses, cornerness * is_peak, out=responses)
        return responses
