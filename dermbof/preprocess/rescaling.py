"""Preprocessing steps that normalise the scale, so that features do not depend on the camera's resolution."""

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.images import resize_mask
from dermbof.datasets.lesion import Box, CropTransform, Lesion, get_bounding_box
from dermbof.preprocess.base import PreprocessingStep

SKIN_MARGIN = 0.2
"""The width of the skin that `LesionScale` keeps on each side, in lesion diameters."""
MAX_BOX_DIAMETERS = 3
"""An elongated or scattered lesion is scaled so that its bounding box is at most this many target diameters long."""


def _rescale_box(lesion: Lesion, box: Box, factor: float) -> Lesion:
    """Crop `lesion` to `box` and resize it by `factor`. The mask keeps at least one pixel."""
    rgb, mask = box.crop(lesion.rgb), box.crop(lesion.mask)
    size = (max(1, round(factor * rgb.shape[1])), max(1, round(factor * rgb.shape[0])))
    resized_rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)
    resized_mask = resize_mask(np.ascontiguousarray(mask), resized_rgb.shape)
    if not resized_mask.any():
        row, column = np.argwhere(mask)[0] * resized_mask.shape // mask.shape
        resized_mask[row, column] = True
    left, top, scale = lesion.crop_transform
    transform = CropTransform(left + scale * box.left, top + scale * box.top, scale / factor)
    return Lesion(resized_rgb, resized_mask, transform)


class FieldOfViewScale(PreprocessingStep):
    """Enlarges or reduces the image, so that every field of view has the same width in pixels."""

    side: int = Field(600, ge=32, le=4096, description="The length of the longer side, in pixels.")

    def apply(self, lesion: Lesion) -> Lesion:
        height, width = lesion.mask.shape
        if max(height, width) == self.side:
            return lesion
        return _rescale_box(lesion, Box(0, 0, width, height), self.side / max(height, width))


class LesionScale(PreprocessingStep):
    """Crops the lesion with a margin of skin, and resizes it so that every lesion has the same area."""

    diameter: int = Field(240, ge=16, le=2048, description="The diameter of the disc with that area, in pixels.")

    def apply(self, lesion: Lesion) -> Lesion:
        box = get_bounding_box(lesion)
        box_size = max(box.right - box.left, box.bottom - box.top)
        equivalent_diameter = 2 * np.sqrt(np.count_nonzero(lesion.mask) / np.pi)
        diameter = max(equivalent_diameter, box_size / MAX_BOX_DIAMETERS)
        crop_box = box.expand(round(SKIN_MARGIN * diameter)).clip(lesion.mask.shape)
        return _rescale_box(lesion, crop_box, self.diameter / diameter)
