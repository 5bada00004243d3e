"""Base classes of the preprocessing steps. A step is stateless: its output depends on one image only."""

from abc import abstractmethod
from typing import ClassVar

from dermbof.core.component import Component
from dermbof.datasets.lesion import Lesion
from dermbof.io.serialization import Array


class PreprocessingStep(Component):
    """A deterministic transform of a lesion."""

    is_slow: ClassVar[bool] = True
    """Whether the step is much slower than decoding. If so, all image files are validated before it starts."""

    @abstractmethod
    def apply(self, lesion: Lesion) -> Lesion:
        """Return the transformed lesion, whose `crop_transform` records any cropping or scaling."""


class ImageStep(PreprocessingStep):
    """A step that does not use the mask and does not change the geometry."""

    @abstractmethod
    def transform_image(self, rgb: Array) -> Array:
        """Return a (height, width, 3) uint8 image of the shape of `rgb`, without modifying `rgb`."""

    def apply(self, lesion: Lesion) -> Lesion:
        return Lesion(self.transform_image(lesion.rgb), lesion.mask, lesion.crop_transform)
