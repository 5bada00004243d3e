"""Gabor filter energy.

The kernels are large, so they are applied by overlap-save convolution: the image is divided into tiles, each tile is
multiplied with each kernel in the Fourier domain, and the tile's margin, where the convolution wraps, is discarded.
"""

import math
from functools import lru_cache
from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field
from scipy import fft

from dermbof.core.component import ensure_list
from dermbof.datasets.lesion import Box, Lesion, get_bounding_box, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.statistics import (
    accumulate_energy,
    compute_energy_features,
    convert_to_rectangles,
    format_energy_names,
)
from dermbof.io.serialization import Array

ASPECT_RATIO = 0.5
"""γ, the spatial aspect ratio of the Gaussian envelope."""
SIGMA_PER_WAVELENGTH = 0.56
"""σ/λ, the ratio of the envelope's standard deviation to the wavelength."""
MIN_TILE_SIDE = 120
ROW_BLOCK_SIZE = 16
"""The inverse FFT is applied to a multiple of this many rows. See `_compute_tile_energy`."""
TOP_LEFT, BOTTOM_RIGHT, BOTTOM = slice(0, 2), slice(2, 4), 3
"""Column indices into (left, top, right, bottom) rectangles."""
ORIGIN_OFFSET = 10
"""The tile grid starts this many pixels above and left of the lesion, since patches extend slightly beyond it."""


def _compute_kernel_radius(sigma: float) -> int:
    """Return three standard deviations of the envelope's major axis, in pixels."""
    return int(np.ceil(3 * sigma / ASPECT_RATIO))


def build_gabor_kernel(sigma: float, angle: float) -> Array:
    """Build an even Gabor kernel, exp(−(u² + γ²v²) / 2σ²)·cos(2πu/λ) (Grigorescu, Petkov and Kruizinga 2002).

    Parameters
    ----------
    sigma : float
        σ, the envelope's standard deviation along u, in pixels. The wavelength λ is σ/0.56.
    angle : float
        The direction of the u axis, in radians. The v axis is perpendicular to it.

    Returns
    -------
    (2r + 1, 2r + 1) array
        The kernel, with r = ⌈3σ/γ⌉. It is not normalised: its centre is 1.
    """
    radius = _compute_kernel_radius(sigma)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    u = x * np.cos(angle) + y * np.sin(angle)
    v = y * np.cos(angle) - x * np.sin(angle)
    envelope = np.exp(-(u**2 + (ASPECT_RATIO * v) ** 2) / (2 * sigma**2))
    return envelope * np.cos(2 * np.pi * u * SIGMA_PER_WAVELENGTH / sigma)


@lru_cache(maxsize=16)
def _compute_filter_spectra(sigmas: tuple[float, ...], orientation_count: int, tile_side: int) -> Array:
    """Compute the (pairs, tile_side, tile_side) spectra of the kernels, two per complex plane.

    The kernels are real, so one is stored as the real part and one as the imaginary part of a plane. One inverse FFT
    then gives two responses.
    """
    angles = [np.pi * index / orientation_count for index in range(orientation_count)]
    kernels = [build_gabor_kernel(sigma, angle) for sigma in sigmas for angle in angles]
    planes = np.zeros(((len(kernels) + 1) // 2, tile_side, tile_side), np.complex128)
    for index, kernel in enumerate(kernels):
        # Negative indices wrap, which puts the kernel's centre at the origin.
        offsets = np.arange(len(kernel)) - len(kernel) // 2
        planes[index // 2][np.ix_(offsets, offsets)] += kernel * (1j if index % 2 else 1)
    return fft.fft2(planes).astype(np.complex64)


def _compute_tile_energy(tile: Array, spectra: Array, rectangles: Array, margin: int) -> Array:
    """Compute Σ|response| and Σ response² in each rectangle, with shape (pairs, rectangles, 2 filters, 2 sums).

    `rectangles` are relative to the tile's interior, which excludes `margin` pixels on each side.
    """
    tile_spectrum = fft.fft2(tile.astype(np.float32))
    # Only the rows that the rectangles cover are transformed back. They are taken in complete blocks, so that the
    # rounding error of a row does not depend on the number of rows.
    block_count = math.ceil(rectangles[:, BOTTOM].max() / ROW_BLOCK_SIZE)
    row_count = min(len(tile) - 2 * margin, block_count * ROW_BLOCK_SIZE)
    response_rectangles = (rectangles + (margin, 0, margin, 0)).astype(np.int32)
    sums = np.zeros((len(spectra), len(rectangles), 2, 2))
    product = np.empty(tile.shape, np.complex64)
    for pair_spectrum, pair_sums in zip(spectra, sums, strict=True):
        np.multiply(tile_spectrum, pair_spectrum, out=product)
        column_transform = fft.ifft(product, axis=0, overwrite_x=True)
        responses = fft.ifft(column_transform[margin : margin + row_count], axis=1, overwrite_x=True)
        accumulate_energy(responses.view(np.float32), response_rectangles, pair_sums)
    return sums


def _list_tile_corners(rectangles: Array, tile_stride: int) -> Array:
    """List the (left, top) corners of the tiles that intersect the bounding box of `rectangles`."""
    first_tile = rectangles[:, TOP_LEFT].min(axis=0) // tile_stride
    last_tile = (rectangles[:, BOTTOM_RIGHT].max(axis=0) - 1) // tile_stride
    tile_offsets = np.array(list(np.ndindex(*(last_tile - first_tile + 1))))
    return (first_tile + tile_offsets) * tile_stride


class Gabor(PatchDescriptor):
    """The mean and standard deviation of the absolute response to even Gabor filters, with γ=0.5 and σ/λ=0.56."""

    is_slow: ClassVar[bool] = True
    sigmas: Annotated[tuple[Annotated[float, Field(ge=0.5, le=20)], ...], BeforeValidator(ensure_list)] = Field(
        (1.0, 2.0, 3.0, 4.0, 5.0),
        min_length=1,
        max_length=10,
        description="The standard deviations of the Gaussian envelopes, in pixels.",
    )
    orientations: int = Field(6, ge=1, le=16, description="The number of equally spaced angles in [0°, 180°).")
    log: bool = Field(
        False, description="Whether to apply log(1 + x), which stabilises the variance across strong and weak textures."
    )

    def names(self) -> list[str]:
        filter_names = [f"gabor_s{sigma:g}_o{index}" for sigma in self.sigmas for index in range(self.orientations)]
        return format_energy_names(filter_names)

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 2·sigmas·orientations) non-negative features. See `compute_energy_features`.

        The grey image is filtered with mirrored borders, so a patch's response depends on its surroundings.
        """
        margin = _compute_kernel_radius(max(self.sigmas))
        tile_side = max(MIN_TILE_SIDE, fft.next_fast_len(8 * margin, real=True))
        tile_stride = tile_side - 2 * margin
        spectra = _compute_filter_spectra(self.sigmas, self.orientations, tile_side)
        # Rounding errors depend on the tile positions, so the grid is anchored to the lesion instead of the patches.
        lesion_box = get_bounding_box(lesion)
        origin = np.array([lesion_box.left, lesion_box.top]) - ORIGIN_OFFSET
        rectangles = convert_to_rectangles(patches) - np.tile(origin, 2)

        sums = np.zeros((len(spectra), len(patches), 2, 2))
        for corner in _list_tile_corners(rectangles, tile_stride):
            # A patch that spans several tiles accumulates a partial sum from each.
            intersections = np.clip(rectangles - np.tile(corner, 2), 0, tile_stride)
            patch_indices = np.flatnonzero((intersections[:, BOTTOM_RIGHT] > intersections[:, TOP_LEFT]).all(axis=1))
            if len(patch_indices) == 0:
                continue
            left, top = (origin + corner).tolist()
            tile = Box(left, top, left + tile_stride, top + tile_stride).expand(margin).crop(get_gray_channel(lesion))
            sums[:, patch_indices] += _compute_tile_energy(tile, spectra, intersections[patch_indices], margin)

        sums_by_filter = sums.swapaxes(0, 1).reshape(len(patches), -1, 2)
        # If the number of filters is odd, the second half of the last pair is unused.
        filter_count = len(self.sigmas) * self.orientations
        return compute_energy_features(sums_by_filter[:, :filter_count], patches, self.log)
