"""Laws' texture energy measures, as used by Barata et al."""

from collections.abc import Iterator
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import Lesion, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.statistics import (
    accumulate_energy,
    compute_energy_features,
    convert_to_rectangles,
    format_energy_names,
)
from dermbof.io.serialization import Array
from dermbof.sampling import compute_patch_bounds, translate_patches

LAWS_VECTORS = {
    3: np.array([[1, 2, 1], [1, 0, -1], [1, -2, 1]], np.float32),
    5: np.array([[1, 4, 6, 4, 1], [-1, -2, 0, 2, 1], [-1, 0, 2, 0, -1]], np.float32),
}
"""The Level, Edge and Spot vectors, by length."""
MASK_NAMES = [vertical + horizontal for vertical in "LES" for horizontal in "LES"]


def iter_laws_responses(plane: Array, mask_size: int) -> Iterator[Array]:
    """Filter `plane` with the nine outer products of `LAWS_VECTORS[mask_size]`, with mirrored borders.

    Yields
    ------
    (height, width) float32 array
        One response for each of `MASK_NAMES`, in that order.
    """
    for vertical_kernel in LAWS_VECTORS[mask_size]:
        for horizontal_kernel in LAWS_VECTORS[mask_size]:
            yield cv2.sepFilter2D(plane, cv2.CV_32F, horizontal_kernel, vertical_kernel)


class Laws(PatchDescriptor):
    """The mean and standard deviation of the absolute response to nine masks, the products of Level, Edge and Spot."""

    size: Literal[3, 5] = Field(5, description="The side length of the masks.")
    log: bool = Field(
        False, description="Whether to apply log(1 + x), which stabilises the variance across strong and weak textures."
    )

    def names(self) -> list[str]:
        return format_energy_names([f"laws_{mask_name}" for mask_name in MASK_NAMES])

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 18) non-negative features of the grey image. See `compute_energy_features`.

        In a constant region, only the mean of the LL mask is nonzero.
        """
        box = compute_patch_bounds(patches).expand(self.size // 2).clip(lesion.mask.shape)
        gray = box.crop(get_gray_channel(lesion)).astype(np.float32)
        rectangles = convert_to_rectangles(translate_patches(patches, box))
        sums = np.zeros((len(MASK_NAMES), len(patches), 1, 2))
        for response, mask_sums in zip(iter_laws_responses(gray, self.size), sums, strict=True):
            accumulate_energy(response, rectangles, mask_sums)
        return compute_energy_features(sums[:, :, 0].swapaxes(0, 1), patches, self.log)
