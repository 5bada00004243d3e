"""The interface of segmenters. It is defined here because a `Record` refers to its segmenter."""

from abc import abstractmethod
from typing import ClassVar

from dermbof.core.component import Component
from dermbof.io.serialization import Array


class Segmenter(Component):
    """A method that finds the lesion in an image that has no mask."""

    is_builtin: ClassVar[bool] = False

    @abstractmethod
    def segment(self, rgb: Array) -> Array:
        """Return the (height, width) bool mask of a (height, width, 3) uint8 image. It is empty without a lesion."""
