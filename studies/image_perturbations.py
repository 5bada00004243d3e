"""Changes of an image that another camera could cause. Each maps (h, w, 3) float32 RGB in [0, 255] to the same."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.core.random import create_rng
from dermbof.io.serialization import Array

GAMMA = 2.2
BLUR_SIGMA = 1 / 400
"""As a fraction of the image's long side."""
BORDER_WIDTH = 0.08
"""As a fraction of the image's short side."""


def scale_contrast(rgb: Array, factor: float) -> Array:
    """Scale each pixel's difference from the image's mean colour."""
    mean_color = rgb.mean(axis=(0, 1), dtype=float)
    return mean_color + factor * (rgb - mean_color)


def scale_saturation(rgb: Array, factor: float) -> Array:
    """Scale each pixel's difference from its luma."""
    luma = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
    return luma + factor * (rgb - luma)


def scale_exposure(rgb: Array, factor: float) -> Array:
    """Multiply the linear intensities by `factor`."""
    return rgb * factor ** (1 / GAMMA)


def shift_white_balance(rgb: Array, factor: float) -> Array:
    """Multiply the linear red by `factor`, and divide the linear blue by it."""
    return rgb * np.array([factor, 1, 1 / factor]) ** (1 / GAMMA)


def scale_sharpness(rgb: Array, factor: float) -> Array:
    """Scale the difference from a Gaussian blur: a `factor` of 0 blurs, and one above 1 is an unsharp mask."""
    blurred = cv2.GaussianBlur(rgb, (0, 0), BLUR_SIGMA * max(rgb.shape[:2]))
    return blurred + factor * (rgb - blurred)


def scale_resolution(rgb: Array, factor: float) -> Array:
    """Resize the image by `factor`."""
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def scale_field_of_view(rgb: Array, factor: float) -> Array:
    """Scale the field of view about the centre, keeping the size in pixels.

    A wider field is filled with synthetic skin: the median colour of the image's border with faint noise, into which
    that border fades.
    """
    height, width = rgb.shape[:2]
    resized = scale_resolution(rgb, 1 / factor)
    top, left = abs(height - resized.shape[0]) // 2, abs(width - resized.shape[1]) // 2
    if factor <= 1:
        return resized[top : top + height, left : left + width]
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) for side in resized.shape[:2])
    opacity = np.minimum(np.minimum.outer(rows, columns) / (BORDER_WIDTH * min(resized.shape[:2])), 1)
    noise = create_rng(0, "skin noise").normal(0, 2, (height, width, 1))
    canvas = np.median(resized[opacity < 1], axis=0) + noise
    window = canvas[top : top + resized.shape[0], left : left + resized.shape[1]]
    window += opacity[..., None] * (resized - window)
    return canvas


class Perturbation(NamedTuple):
    """One setting of a `transform`. A `factor` of 1 leaves the image unchanged."""

    name: str
    transform: Callable[[Array, float], Array]
    factor: float

    def apply(self, rgb: Array) -> Array:
        """Return the perturbed copy of the uint8 image `rgb`."""
        return np.clip(self.transform(rgb.astype(np.float32), self.factor), 0, 255).round().astype(np.uint8)


IDENTITY = Perturbation("none", scale_exposure, 1)
PERTURBATIONS = [
    Perturbation(name, transform, factor)
    for name, transform, factors in (
        ("contrast", scale_contrast, (0.7, 1.4)),
        ("saturation", scale_saturation, (0.7, 1.4)),
        ("exposure", scale_exposure, (0.7, 1.4)),
        ("white balance", shift_white_balance, (0.85, 1.18)),
        ("sharpness", scale_sharpness, (0, 2)),
        ("field of view", scale_field_of_view, (0.75, 1.5)),
        ("resolution", scale_resolution, (0.5, 2)),
    )
    for factor in factors
]
