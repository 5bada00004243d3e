"""Regions of an image, each of which is passed to the descriptors as a separate image."""

from dataclasses import dataclass

from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.features.lazy_image import LazyImage
from dermbof.io.serialization import Array
from dermbof.preprocess.pipeline import PreprocessingPipeline


@dataclass(frozen=True)
class ImageRegion:
    """A region of an image. This base class represents the whole image with its original mask."""

    def extract(self, image: LazyImage) -> LazyImage:
        """Return this region of `image`."""
        return image

    def _create_unmasked_image(self, image: LazyImage, rgb: Array | None = None) -> LazyImage:
        key = hash_values(image.key, repr(self), hash_source_code(__name__))
        return image.copy_without_mask(key, rgb)


ORIGINAL = ImageRegion()


@dataclass(frozen=True)
class UnmaskedImage(ImageRegion):
    """The full image, with a mask that covers every pixel."""

    def extract(self, image: LazyImage) -> LazyImage:
        return self._create_unmasked_image(image)


@dataclass(frozen=True)
class Tile(ImageRegion):
    """A square of the image after resizing to `max_side`, with a mask that covers every pixel."""

    max_side: int
    left: int
    top: int
    side: int

    def extract(self, image: LazyImage) -> LazyImage:
        resized = image.load_lesion(PreprocessingPipeline(self.max_side)).rgb
        rgb = resized[self.top : self.top + self.side, self.left : self.left + self.side]
        return self._create_unmasked_image(image, rgb)
