"""Resize, augment and preprocess a decoded image and its mask, which gives the `Lesion` that descriptors receive."""

from dataclasses import dataclass, replace

import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.images import downscale_image, resize_mask
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.segmenter import Segmenter
from dermbof.io.serialization import Array
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.preprocess.base import PreprocessingStep


@dataclass(frozen=True)
class PreprocessingPipeline:
    """Downscaling to at most `max_side` pixels, then an optional `augmentation`, then the `steps` in sequence.

    If `segmenter` is set, `LazyImage` computes an automatic mask with it, and not with the segmenter of the record. The
    two differ only between the candidates of `tune`.
    """

    max_side: int = 1024
    steps: tuple[PreprocessingStep, ...] = ()
    augmentation: AugmentationSpec | None = None
    segmenter: Segmenter | None = None

    def get_cache_key(self) -> str:
        """Return a digest of the parameters and of the code that applies them."""
        step_keys = [step.get_cache_key() for step in self.steps]
        augmentation_key = self.augmentation.get_cache_key() if self.augmentation else None
        segmenter_key = self.segmenter.get_cache_key() if self.segmenter else None
        return hash_values(self.max_side, step_keys, augmentation_key, segmenter_key, hash_source_code(__name__))

    def create_lesion(self, rgb: Array, mask: Array, for_model_format_1_or_2: bool = False) -> Lesion:
        """Apply the pipeline to an image.

        Parameters
        ----------
        rgb : (height, width, 3) uint8 array
        mask : 2-D bool array
            The lesion mask, at any resolution.
        for_model_format_1_or_2 : bool
            Whether the steps count padding and stickers as skin, which model file formats 1 and 2 require.

        Raises
        ------
        InputError
            If the mask is empty after downscaling.
        """
        rgb = downscale_image(rgb, self.max_side)
        mask = resize_mask(mask, rgb.shape)
        if not mask.any():
            raise InputError(f"the mask is empty after the image is downscaled to max_side={self.max_side}")
        lesion = Lesion(np.ascontiguousarray(rgb), np.ascontiguousarray(mask))
        if self.augmentation:
            lesion = self.augmentation.apply(lesion)
        for step in self.steps:
            lesion = step.apply(replace(lesion, for_model_format_1_or_2=for_model_format_1_or_2))
        return lesion
