"""Hessian, band-pass and orientation filters that several detectors share. Contrasts are in percent of brightness."""

from typing import NamedTuple

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_brightness
from dermbof.preprocess.filters import blur_plane


class Curvature(NamedTuple):
    """The eigendecomposition of the scale-normalised Hessian at each pixel.

    Attributes
    ----------
    across, along : arrays
        The larger and the smaller eigenvalue. On a dark line, `across` is large and `along` is near 0. On a dark dot,
        both are large.
    cos2, sin2 : arrays
        cos 2θ and sin 2θ, where θ is the direction of the eigenvector of `across`.
    """

    across: Array
    along: Array
    cos2: Array
    sin2: Array


@jit_compile
def _decompose_hessian(xx: Array, xy: Array, yy: Array) -> Array:
    """Return the (4, n) fields of `Curvature` for n symmetric matrices [[xx, xy], [xy, yy]]."""
    fields = np.empty((4, len(xx)), xx.dtype)
    across, along, cos2, sin2 = fields[0], fields[1], fields[2], fields[3]
    for index in range(len(xx)):
        mean = (xx[index] + yy[index]) * np.float32(0.5)
        half_difference = (xx[index] - yy[index]) * np.float32(0.5)
        half_gap = np.sqrt(half_difference * half_difference + xy[index] * xy[index]) + np.float32(1e-6)
        cos, sin = half_difference / half_gap, xy[index] / half_gap
        across[index], along[index], cos2[index], sin2[index] = mean + half_gap, mean - half_gap, cos, sin
    return fields


def compute_plane_curvature(plane: Array, sigma: float) -> Curvature:
    """Decompose σ² times the Hessian of a float32 `plane` that is already blurred by `sigma`."""
    xx, xy, yy = (cv2.Sobel(plane, -1, x_order, 2 - x_order, scale=sigma * sigma / 4) for x_order in (2, 1, 0))
    return Curvature(*_decompose_hessian(xx.ravel(), xy.ravel(), yy.ravel()).reshape(4, *plane.shape))


@memoize_per_lesion
def compute_curvature(crop: Crop, sigma: float) -> Curvature:
    """Return the curvature of the crop's brightness at the scale `sigma`."""
    return compute_plane_curvature(compute_brightness(crop, sigma), sigma)


def compute_lineness(curvature: Curvature) -> Array:
    """Return max(across − |along|, 0), which is large on dark lines and small on dots."""
    return np.maximum(curvature.across - np.abs(curvature.along), 0)


@memoize_per_lesion
def compute_band_pass(crop: Crop, fine_sigma: float, coarse_sigma: float) -> Array:
    """Return the difference of Gaussians of the brightness, which is positive at locally bright pixels."""
    return compute_brightness(crop, fine_sigma) - compute_brightness(crop, coarse_sigma)


@memoize_per_lesion
def compute_graininess(crop: Crop) -> Array:
    """Return the local mean amplitude of the band-pass response at the scale of a pigment network."""
    return blur_plane(np.abs(compute_band_pass(crop, 1.2, 3.0)), 8)


def compute_gradients(plane: Array, scale: float = 1) -> tuple[Array, Array]:
    """Return the Sobel derivatives of `plane` in x and in y, times `scale`. A `scale` of 1/8 gives units per pixel."""
    return cv2.Sobel(plane, -1, 1, 0, scale=scale), cv2.Sobel(plane, -1, 0, 1, scale=scale)


def compute_orientation(plane: Array, sigma: float) -> tuple[Array, Array, Array]:
    """Estimate the dominant gradient direction θ from the structure tensor J, averaged with a Gaussian of `sigma`.

    Returns
    -------
    cos2, sin2 : (height, width) float32 arrays
        cos 2θ and sin 2θ: the unit vector along (Jxx − Jyy, 2·Jxy).
    coherence : (height, width) float32 array
        The length of that vector divided by Jxx + Jyy, from 0 for isotropic texture to 1 for parallel lines.
    """
    gradient_x, gradient_y = compute_gradients(plane)
    xx = blur_plane(gradient_x * gradient_x, sigma)
    xy = blur_plane(gradient_x * gradient_y, sigma)
    yy = blur_plane(gradient_y * gradient_y, sigma)
    cos2, sin2 = xx - yy, 2 * xy
    length = cv2.magnitude(cos2, sin2) + np.float32(1e-6)
    return cos2 / length, sin2 / length, length / (xx + yy + np.float32(1e-3))


def sample_mask_grid(mask: Array, step: int) -> Array:
    """Return the (2, n) rows and columns of the grid points in `mask`. The fallback is the mask's first pixel."""
    points = np.argwhere(mask[step // 2 :: step, step // 2 :: step]) * step + step // 2
    if len(points) == 0:
        points = np.argwhere(mask)[:1]
    return points.T
