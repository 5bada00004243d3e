"""Colour constancy: preprocessing steps that remove the colour cast with one gain per channel."""

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import Lesion, is_gray
from dermbof.io.serialization import Array
from dermbof.preprocess.base import ImageStep, PreprocessingStep
from dermbof.preprocess.skin import estimate_skin_color

STANDARD_SKIN_COLOR = np.array([205, 165, 160])
"""The 8-bit (R, G, B) colour to which `SkinTone` scales the skin."""


def apply_channel_gains(rgb: Array, gains: Array) -> Array:
    """Multiply the channels of a uint8 image by three `gains`, with rounding and saturation."""
    return cv2.LUT(rgb, np.clip(np.rint(np.arange(256.0)[:, None] * gains), 0, 255).astype(np.uint8)[None])


class ColorConstancy(ImageStep):
    """Shades of Gray (Finlayson and Trezzi): divides each channel by its Minkowski mean, which estimates the
    illuminant.
    """

    power: float = Field(6, ge=1, le=50, description="The Minkowski power. 1 is Gray World.")

    def transform_image(self, rgb: Array) -> Array:
        """Apply the gains ‖e‖ / (√3·e), where e = (Σ valueᵖ)^(1/p) per channel and p is `power`."""
        histograms = np.array([cv2.calcHist([rgb], [channel], None, [256], [0, 256]).ravel() for channel in range(3)])
        illuminant = (histograms @ np.arange(256.0) ** self.power) ** (1 / self.power) + 1e-9
        return apply_channel_gains(rgb, np.linalg.norm(illuminant) / (np.sqrt(3) * illuminant))


class SkinTone(PreprocessingStep):
    """Scales each channel so that the skin around the lesion has a standard colour, for any illuminant and patient."""

    def apply(self, lesion: Lesion) -> Lesion:
        target_color = STANDARD_SKIN_COLOR.mean() if is_gray(lesion) else STANDARD_SKIN_COLOR
        rgb = apply_channel_gains(lesion.rgb, target_color / estimate_skin_color(lesion))
        return Lesion(rgb, lesion.mask, lesion.crop_transform)
