"""Detectors whose published method learns which pixels, regions or border segments show the structure.

Nothing is fitted here, because features are cached before the folds exist. Such a detector extracts *instances*, in
the sense of multiple-instance learning, and an encoding of `dermbof.supervised_encoding` classifies them in each fold.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dermbof.core.hashing import hash_values
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import Bag, BagDescriptor
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_area
from dermbof.patterns.detector import Detector, run_detector
from dermbof.patterns.filters import sample_mask_grid

NOT_CANDIDATE, CANDIDATE, POSITIVE_BY_RULE = range(3)
"""The status of an instance.

A candidate is an instance that may show the structure. `POSITIVE_BY_RULE` means that the detector's fixed rule finds
the structure there.
"""
MIN_GRID_STEP = 2


class Instances(NamedTuple):
    """The n instances of one lesion.

    Attributes
    ----------
    patches : (n, 3) int array
        Left, top and side, in the crop.
    status : (n,) int array
        `NOT_CANDIDATE`, `CANDIDATE` or `POSITIVE_BY_RULE`.
    features : (n, d) array
    """

    patches: Array
    status: Array
    features: Array


class TrainableDetector(Detector):
    """A detector whose fixed rule can be replaced by a classifier of instances."""

    default_classifier: ClassVar[Any] = "decision_tree"
    """The config of the classifier that is closest to the classifier of the published method."""
    map_measures: ClassVar[tuple[str, ...]]
    """The `patch_maps.MAP_MEASURES` that the published method computes from the positive instances."""

    @abstractmethod
    def extract_instances(self, crop: Crop) -> Instances:
        """Return the instances of `crop`."""


class PixelDetector(TrainableDetector):
    """A trainable detector whose instances are the pixels of a regular grid in the lesion."""

    grid_point_count: ClassVar[int] = 1200
    """The approximate number of instances per lesion."""

    @abstractmethod
    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        """Return a (height, width) plane for each feature of an instance."""

    @abstractmethod
    def find_candidates(self, crop: Crop) -> Array:
        """Return a permissive mask of where the structure can be.

        Without this constraint, a classifier would learn any feature that correlates with the image-level labels.
        """

    def extract_instances(self, crop: Crop) -> Instances:
        step = max(MIN_GRID_STEP, round(np.sqrt(compute_area(crop) / self.grid_point_count)))
        y, x = sample_mask_grid(crop.mask, step)
        is_candidate = (self.find_candidates(crop) & crop.valid)[y, x]
        is_positive = run_detector(crop, self).region[y, x]
        return Instances(
            patches=np.column_stack([x - step // 2, y - step // 2, np.full(len(x), step)]),
            status=np.select([is_positive, is_candidate], [POSITIVE_BY_RULE, CANDIDATE], NOT_CANDIDATE),
            features=np.column_stack([plane[y, x] for plane in self.compute_feature_planes(crop)]),
        )


class InstancesOf(BagDescriptor):
    """The instances of `detector` as a bag, in which the first feature is the status."""

    detector: TrainableDetector

    def to_config(self) -> dict[str, Any]:
        return self.detector.to_config()

    def get_display_name(self) -> str:
        return self.detector.get_type_name()

    def get_cache_key(self) -> str:
        return hash_values(super().get_cache_key(), self.detector.get_cache_key())

    def requires_color(self) -> bool:
        return self.detector.requires_color()

    def _create_bag(self, lesion: Lesion) -> Bag:
        crop = self.detector.get_crop(lesion)
        instances = self.detector.extract_instances(crop)
        patches = crop.get_crop_transform(lesion).map_patches_to_image(instances.patches.astype(float))
        patches[:, 2] += 1  # Rounding would otherwise leave gaps between adjacent patches.
        return Bag(patches, np.column_stack([instances.status, instances.features]))

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [self._create_bag(lesion) for lesion in lesions]
