"""The in-memory lesion: an image and its mask, with memoized derived values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class CropTransform(NamedTuple):
    """The map from a cropped and rescaled image to the original: ``original = (left, top) + scale * cropped``."""

    left: float = 0
    top: float = 0
    scale: float = 1

    def map_patches_to_image(self, patches: Array) -> Array:
        """Map an (n, 3) array of (left, top, side) to the original image's coordinates, as int32."""
        if self == CropTransform():
            return patches.astype(np.int32)
        return np.maximum(np.rint(patches * self.scale + (self.left, self.top, 0)), (0, 0, 1)).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Lesion:
    """An image and its lesion mask.

    Attributes
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
    mask : ndarray of bool, shape (height, width)
        True in the lesion, and never empty.
    crop_transform : CropTransform
        The position of `rgb` in the original image.
    for_model_format_1 : bool
        Whether the lesion is input to a model of file format 1, for which the vignette can count as skin.
    for_model_format_1_or_2 : bool
        Whether the lesion is input to a model of file format 1 or 2, for which padding and stickers count as skin.
    cache : dict
        The values that were memoized for this lesion.
    """

    rgb: Array
    mask: Array
    crop_transform: CropTransform = field(default_factory=CropTransform)
    for_model_format_1: bool = False
    for_model_format_1_or_2: bool = False
    cache: dict[object, Any] = field(default_factory=dict, repr=False)


def memoize_per_lesion(function: FunctionT) -> FunctionT:
    """Cache the result of `function(lesion, *arguments)` in the lesion. Callers must not modify the result."""

    @wraps(function)
    def get_cached_result(lesion: Any, *arguments: object) -> Any:
        key = (function, arguments)
        if key not in lesion.cache:
            lesion.cache[key] = function(lesion, *arguments)
        return lesion.cache[key]

    return cast(FunctionT, get_cached_result)


class Box(NamedTuple):
    """A rectangle of pixels: the columns [`left`, `right`) and the rows [`top`, `bottom`)."""

    left: int
    top: int
    right: int
    bottom: int

    def expand(self, margin: int) -> "Box":
        """Return the box enlarged by `margin` pixels on each side."""
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def clip(self, shape: tuple[int, ...]) -> "Box":
        """Return the intersection with an image of shape `shape`."""
        return Box(max(self.left, 0), max(self.top, 0), min(self.right, shape[1]), min(self.bottom, shape[0]))

    def crop(self, image: Array) -> Array:
        """Return this region of `image`. Pixels outside the image are reflected, without repeating the edge pixel."""
        clipped = self.clip(image.shape)
        region = image[clipped.top : clipped.bottom, clipped.left : clipped.right]
        if clipped == self:
            return region
        row_padding = (clipped.top - self.top, self.bottom - clipped.bottom)
        column_padding = (clipped.left - self.left, self.right - clipped.right)
        return np.pad(region, (row_padding, column_padding, (0, 0))[: image.ndim], "reflect")


@memoize_per_lesion
def get_bounding_box(lesion: Lesion) -> Box:
    """Return the bounding box of the lesion's mask."""
    left, top, width, height = cv2.boundingRect(lesion.mask.view(np.uint8))
    return Box(left, top, left + width, top + height)


@jit_compile
def _compute_channel_histograms(values: Array) -> Array:
    """Return the (3, 256) histograms of interleaved uint8 RGB `values`."""
    # Adjacent pixels often have equal values. Alternating two sets of counters avoids that data dependency.
    counts = np.zeros((6, 256), np.int32)
    for pair_index in range(len(values) // 6):
        for offset in range(6):
            counts[offset, values[6 * pair_index + offset]] += 1
    for offset in range(len(values) % 6):
        counts[offset, values[len(values) - 3 + offset]] += 1
    return counts[:3] + counts[3:]


@memoize_per_lesion
def get_gray_channel(lesion: Lesion) -> Array:
    """Return the RGB channel with the highest entropy, -Σ p log p, of its histogram p over the full image.

    Returns
    -------
    ndarray of uint8, shape (height, width)
    """
    probabilities = _compute_channel_histograms(lesion.rgb.ravel()) / lesion.mask.size
    entropy = -(probabilities * np.log(np.maximum(probabilities, 1e-300))).sum(axis=1)
    return cv2.extractChannel(lesion.rgb, int(entropy.argmax()))


def _has_equal_channels(rgb: Array) -> bool:
    return bool((rgb[..., :2] == rgb[..., 2:]).all())


@memoize_per_lesion
def is_gray(lesion: Lesion) -> bool:
    """Return whether the image is grayscale. A coarse grid is tested first, which rejects most colour images."""
    return _has_equal_channels(lesion.rgb[::32, ::32]) and _has_equal_channels(lesion.rgb)
