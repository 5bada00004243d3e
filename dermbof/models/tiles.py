"""Applying a model that was trained on tiles to a whole lesion: overlapping tiles vote on each pixel's pattern."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.lesion import Lesion
from dermbof.features.image_regions import ORIGINAL, ImageRegion, Tile, UnmaskedImage
from dermbof.features.lazy_image import LazyImage
from dermbof.io.serialization import Array
from dermbof.models.fitted import FittedPipeline
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.sampling import Dense, rasterize_patch_values

MAX_TILE_SIDE_RATIO = 1.5
"""An image whose side is at most this multiple of the training tiles' side is classified as one tile."""
STEPS_PER_TILE = 3
"""The tile side divided by the stride of overlapping tiles."""
MAX_OVERLAPPING_TILES = 400
"""A lesion that would have more overlapping tiles than this is tiled without overlap."""
MIN_PATTERN_FRACTION = 0.15
MIN_MULTICOMPONENT_PATTERNS = 3
"""A lesion is multicomponent if at least this many patterns each cover at least `MIN_PATTERN_FRACTION` of it."""


def load_lesion_for_tiling(model: FittedPipeline, image: LazyImage) -> tuple[Lesion, int]:
    """Return the lesion at the size at which it is cut into tiles, and the `max_side` that gives that size."""
    max_side = max(model.pipeline.config.max_side, model.state.tile_side)
    return image.load_lesion(PreprocessingPipeline(max_side)), max_side


def select_image_regions(model: FittedPipeline, image: LazyImage) -> Sequence[ImageRegion]:
    """Return the regions of a new image that match the model's training images: tiles, or the whole image."""
    tile_side = model.state.tile_side
    if not tile_side:
        return [ORIGINAL]
    if min(image.load_shape()) <= MAX_TILE_SIDE_RATIO * tile_side:
        return [UnmaskedImage() if image.record.mask == AUTOMATIC_MASK else ORIGINAL]
    if not image.has_lesion():
        return [ORIGINAL]
    lesion, max_side = load_lesion_for_tiling(model, image)
    tile_side = min(tile_side, *lesion.mask.shape)
    overlapping_count = STEPS_PER_TILE**2 * np.count_nonzero(lesion.mask) / tile_side**2
    density = 1 if overlapping_count > MAX_OVERLAPPING_TILES else STEPS_PER_TILE
    boxes, _ = Dense(density=density).sample_patches(lesion, tile_side)
    return [Tile(max_side, *box) for box in boxes.tolist()]


@dataclass(frozen=True)
class PatternMap:
    """The global patterns of one lesion.

    Attributes
    ----------
    pixel_classes : ndarray of shape (height, width)
        Each pixel's class, or −1 outside the lesion and where no tile covers it.
    area_fractions : ndarray of shape (classes,)
    """

    pixel_classes: Array
    area_fractions: Array

    @classmethod
    def from_tile_votes(cls, mask: Array, tiles: Sequence[Tile], predicted: Array, class_count: int) -> "PatternMap":
        """Give each pixel of `mask` the most frequent `predicted` class among the `tiles` that cover it."""
        boxes = np.array([(tile.left, tile.top, tile.side) for tile in tiles])
        votes = np.eye(class_count)[predicted]  # (tiles, classes)
        vote_maps = np.array([rasterize_patch_values(mask.shape, boxes, class_votes) for class_votes in votes.T])
        is_covered = mask & vote_maps.any(axis=0)
        pixel_classes = np.where(is_covered, vote_maps.argmax(axis=0), -1)
        if not is_covered.any():  # The lesion lies in the border that the grid of tiles does not reach.
            return cls(pixel_classes, votes.mean(axis=0))
        return cls(pixel_classes, np.bincount(pixel_classes[is_covered], minlength=class_count) / is_covered.sum())

    def classify_lesion(self, class_names: Sequence[str]) -> str:
        """Return "multicomponent", or else the name of the class with the largest area."""
        if np.count_nonzero(self.area_fractions >= MIN_PATTERN_FRACTION) >= MIN_MULTICOMPONENT_PATTERNS:
            return "multicomponent"
        return class_names[int(self.area_fractions.argmax())]
