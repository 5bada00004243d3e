"""Descriptors of single pixels: the responses of a filter bank on a regular grid inside the lesion."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import Lesion, get_bounding_box
from dermbof.descriptors.base import Bag, BagDescriptor
from dermbof.io.serialization import Array
from dermbof.patterns.filters import compute_gradients, compute_plane_curvature, sample_mask_grid
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.filters import blur_plane

MIN_CONTRAST = np.float32(0.1)
"""Added to the divisor of the contrast normalisation, in L* units, so that noise on uniform skin is not amplified."""
FILTER_MARGIN = 40
"""The number of pixels around the lesion's bounding box that the filters receive."""


class PixelDescriptor(BagDescriptor):
    """The base class of the descriptors whose bag has one row per grid point."""

    uses_color: ClassVar[bool] = True
    step: int = Field(8, ge=1, le=64, description="The spacing of the grid, in pixels.")

    @abstractmethod
    def compute_feature_planes(self, rgb: Array) -> Iterator[tuple[str, Array]]:
        """Yield the name and the (height, width) plane of each feature of a uint8 image."""

    def names(self) -> list[str]:
        blank_image = np.zeros((8, 8, 3), np.uint8)
        return [f"{self.get_type_name()}_{name}" for name, _ in self.compute_feature_planes(blank_image)]

    def _create_bag(self, lesion: Lesion) -> Bag:
        box = get_bounding_box(lesion).expand(FILTER_MARGIN).clip(lesion.mask.shape)
        y, x = sample_mask_grid(box.crop(lesion.mask), self.step)
        features = np.column_stack([plane[y, x] for _, plane in self.compute_feature_planes(box.crop(lesion.rgb))])
        left, top = x + box.left - self.step // 2, y + box.top - self.step // 2
        return Bag(np.column_stack([left, top, np.full(len(x), self.step)]), features)

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [self._create_bag(lesion) for lesion in lesions]


class Textons(PixelDescriptor):
    """Rotation-invariant responses to intensity, edges, spots and ridges in L*a*b* (after Sadeghi 2012)."""

    means: bool = Field(True, description="Whether the local means of L*, a* and b* are features.")
    normalise: bool = Field(False, description="Whether the responses are divided by the local contrast.")

    def compute_feature_planes(self, rgb: Array) -> Iterator[tuple[str, Array]]:
        lab = convert_color(rgb, "lab")
        if self.means:
            for channel, plane in zip("lab", lab, strict=True):
                yield f"{channel}_mean", blur_plane(plane, 4)
        for sigma in (1, 2, 4):
            smoothed = blur_plane(lab[0], sigma)
            curvature = compute_plane_curvature(smoothed, sigma)
            gradient_x, gradient_y = compute_gradients(smoothed, scale=sigma / 8)
            responses = {
                "edge": np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y),
                "ridge": curvature.across,
                "spot": curvature.along,
            }
            if self.normalise:
                contrast = blur_plane(np.abs(curvature.across) + np.abs(curvature.along), 4 * sigma + 4) + MIN_CONTRAST
                responses = {name: plane / contrast for name, plane in responses.items()}
            for name, plane in responses.items():
                yield f"{name}_{sigma}", plane


class ScaleSpace(PixelDescriptor):
    """Thirty features: each L*a*b* channel's Gaussian and Laplacian of Gaussian at σ from 1.25 to 20 (Wighton 2011)."""

    def compute_feature_planes(self, rgb: Array) -> Iterator[tuple[str, Array]]:
        for channel, plane in zip("lab", convert_color(rgb, "lab"), strict=True):
            for sigma in (1.25, 2.5, 5, 10, 20):
                smoothed = cv2.GaussianBlur(plane, (0, 0), sigma)
                yield f"{channel}_gaussian_{sigma}", smoothed
                yield f"{channel}_log_{sigma}", cv2.Laplacian(smoothed, -1, scale=sigma * sigma)
