"""Random augmentations that simulate another orientation, illumination or magnification of the same lesion."""

from abc import abstractmethod
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field

from dermbof.core.component import Component
from dermbof.core.hashing import hash_values
from dermbof.core.random import RandomStream, create_rng
from dermbof.datasets.images import hash_content
from dermbof.datasets.lesion import Lesion, is_gray


class Augmentation(Component):
    """A random transform of a lesion."""

    @abstractmethod
    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        """Return the transformed lesion. A geometric transform applies to the image and the mask alike."""


class Flips(Augmentation):
    """One of the seven combinations of a flip and rotations by 90°, which preserve the pixel values."""

    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        is_flipped, rotation_count = divmod(int(rng.integers(1, 8)), 4)
        row_step = -1 if is_flipped else 1
        rgb = np.ascontiguousarray(np.rot90(lesion.rgb[::row_step], rotation_count))
        mask = np.ascontiguousarray(np.rot90(lesion.mask[::row_step], rotation_count))
        return Lesion(rgb, mask)


def _warp_lesion(lesion: Lesion, degrees: float, zoom: float) -> Lesion:
    """Rotate and scale about the image's centre, with reflected borders. Return `lesion` if the mask becomes empty."""
    height, width = lesion.mask.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
    rgb = cv2.warpAffine(lesion.rgb, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(lesion.mask.view(np.uint8), matrix, (width, height), flags=cv2.INTER_NEAREST).view(bool)
    return Lesion(rgb, mask) if mask.any() else lesion


class Rotation(Augmentation):
    """A rotation by a uniformly distributed angle."""

    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        return _warp_lesion(lesion, degrees=rng.uniform(0, 360), zoom=1)


class Color(Augmentation):
    """A change of illuminant and exposure: each channel becomes gain·value^γ, with a gain per channel and one γ."""

    cast: float = Field(0.12, ge=0, le=1, description="The standard deviation of the logarithm of each gain.")
    contrast: float = Field(0.2, ge=0, le=1, description="The standard deviation of the logarithm of γ.")

    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        gains = np.exp(rng.normal(0, self.cast, 3))
        gamma = np.exp(rng.normal(0, self.contrast))
        if is_gray(lesion):
            gains[:] = gains[0]
        gains /= max(gains[0], 1)  # The red channel of skin is often close to saturation already.
        tone_curves = 255 * gains * (np.arange(256)[:, None] / 255) ** gamma
        return Lesion(cv2.LUT(lesion.rgb, np.rint(tone_curves).clip(0, 255).astype(np.uint8)[None]), lesion.mask)


class Sharpness(Augmentation):
    """A change of focus or of in-camera sharpening: image + amount·(image − its Gaussian blur), for a random amount."""

    amount: float = Field(1.0, ge=0, le=1, description="The largest absolute amount. An amount of −1 gives the blur.")
    sigma: float = Field(1.5, gt=0, le=20, description="The standard deviation of the blur, in pixels.")

    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        amount = rng.uniform(-self.amount, self.amount)
        blurred = cv2.GaussianBlur(lesion.rgb, (0, 0), self.sigma)
        return Lesion(cv2.addWeighted(lesion.rgb, 1 + amount, blurred, -amount, 0), lesion.mask)


class Scale(Augmentation):
    """A change of magnification that keeps the image's size."""

    most: float = Field(1.5, ge=1, le=4, description="The maximum factor of enlargement or reduction.")

    def apply(self, lesion: Lesion, rng: np.random.Generator) -> Lesion:
        return _warp_lesion(lesion, degrees=0, zoom=self.most ** rng.uniform(-1, 1))


@dataclass(frozen=True)
class AugmentationSpec:
    """One augmented copy of an image. The `augmentations` are applied in sequence, and `index` numbers the copy."""

    augmentations: tuple[Augmentation, ...]
    seed: int
    index: int

    def get_cache_key(self) -> str:
        """Return a digest of the augmentations, `seed` and `index`."""
        return hash_values([augmentation.get_cache_key() for augmentation in self.augmentations], self.seed, self.index)

    def apply(self, lesion: Lesion) -> Lesion:
        """Augment `lesion`. The random generators are seeded from its pixels, not from its file name or position."""
        pixel_hash = hash_content(lesion.rgb)
        for augmentation in self.augmentations:
            rng = create_rng(self.seed, RandomStream.AUGMENTATION, self.index, augmentation.get_type_name(), pixel_hash)
            lesion = augmentation.apply(lesion, rng)
        return lesion
