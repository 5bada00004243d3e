"""Histograms of the amplitude and orientation of the Sobel gradient (Barata et al.)."""

from typing import Literal

import cv2
import numpy as np
from numpy import float32
from pydantic import Field

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Box, Lesion, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.statistics import compute_channel_histograms
from dermbof.io.serialization import Array
from dermbof.sampling import compute_patch_bounds, translate_patches

HISTOGRAM_RANGES = {"amplitude": (0.0, 128.0), "orientation": (-np.pi, np.pi)}


@jit_compile
def compute_angles(x: Array, y: Array, out: Array) -> None:
    """Write atan2(y, x), in [−π, π], to `out`. All three are (n,) float32 arrays.

    `np.arctan2` is vectorised only with AVX-512, and on other processors it dominates the extraction time. Here the
    angle θ is reduced to [0, π/4], and θ = 2·atan(t) with t = tan(θ/2) is evaluated by the Taylor series up to t¹⁵,
    which has float32 precision on that range.
    """
    for index in range(len(out)):
        opposite = min(abs(x[index]), abs(y[index]))
        adjacent = max(abs(x[index]), abs(y[index]))
        t = opposite / max(adjacent + np.sqrt(opposite * opposite + adjacent * adjacent), float32(1e-30))
        t2 = t * t
        series = float32(1 / 9) - t2 * (float32(1 / 11) - t2 * (float32(1 / 13) - t2 * float32(1 / 15)))
        series = float32(1) - t2 * (float32(1 / 3) - t2 * (float32(1 / 5) - t2 * (float32(1 / 7) - t2 * series)))
        angle = float32(2) * t * series
        angle = float32(np.pi / 2) - angle if abs(y[index]) > abs(x[index]) else angle
        angle = float32(np.pi) - angle if x[index] < 0 else angle
        out[index] = -angle if y[index] < 0 else angle


def compute_sobel_gradients(lesion: Lesion, patches: Array) -> tuple[Box, Array, Array]:
    """Apply the 3×3 Sobel operator to the grey image around `patches`.

    Returns
    -------
    box : Box
        The image region that was filtered. It contains all patches.
    gradient_x, gradient_y : (box height, box width) float32 arrays
        Unnormalised derivatives, in [−1020, 1020].
    """
    box = compute_patch_bounds(patches).expand(1).clip(lesion.mask.shape)
    # Integer arithmetic avoids negative zeros, which would change an angle of π to −π.
    gradient_x, gradient_y = cv2.spatialGradient(box.crop(get_gray_channel(lesion)))
    return box, gradient_x.astype(np.float32), gradient_y.astype(np.float32)


class Gradient(PatchDescriptor):
    """Histograms of the gradient's amplitude, over 0 to 128 with an open last bin, and of its angle, over 360°."""

    of: Literal["amplitude", "orientation", "both"] = Field("both", description="The histograms to compute.")
    bins: int = Field(25, ge=2, le=256, description="Bins per histogram.")

    def _get_quantities(self) -> list[str]:
        """Return the keys of `HISTOGRAM_RANGES` that the parameter `of` selects."""
        return list(HISTOGRAM_RANGES) if self.of == "both" else [self.of]

    def names(self) -> list[str]:
        return [f"gradient_{quantity}_{index}" for quantity in self._get_quantities() for index in range(self.bins)]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, bins or 2·bins) histograms of √(gx² + gy²) and of atan2(gy, gx). Each sums to 1.

        Pixels are not weighted by amplitude. A constant region has amplitude 0 and angle 0.
        """
        quantities = self._get_quantities()
        box, gradient_x, gradient_y = compute_sobel_gradients(lesion, patches)
        planes = np.empty((len(quantities), *gradient_x.shape), np.float32)
        for quantity, plane in zip(quantities, planes, strict=True):
            if quantity == "amplitude":
                np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y, out=plane)
            else:
                compute_angles(gradient_x.ravel(), gradient_y.ravel(), plane.ravel())
        value_ranges = np.array([HISTOGRAM_RANGES[quantity] for quantity in quantities])
        return compute_channel_histograms(planes, value_ranges, translate_patches(patches, box), self.bins)
