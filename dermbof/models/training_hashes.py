"""Perceptual hashes of a model's training images, by which `evaluate` and `adapt` detect those images in new data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dermbof.core.serializable import Serializable
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import Bag, BagDescriptor, create_global_bag
from dermbof.duplicates.perceptual_hash import compute_dct_coefficients, compute_perceptual_hashes, match_known_hashes
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.preprocess.pipeline import PreprocessingPipeline


class DctHashFeatures(BagDescriptor):
    """The 16 × 16 DCT coefficients from which an image's perceptual hash is computed."""

    is_slow: ClassVar[bool] = False

    def is_global(self) -> bool:
        return True

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [create_global_bag(lesion, compute_dct_coefficients(lesion.rgb).ravel()) for lesion in lesions]


PERCEPTUAL_HASH_SPEC = FeatureSpec(PreprocessingPipeline(), DctHashFeatures())


def _load_dct_coefficients(samples: SampleTable) -> Array:
    chunks = samples.load_bags([PERCEPTUAL_HASH_SPEC]).iter_chunks()
    return np.concatenate([chunk.features for chunk in chunks]).reshape(-1, 16, 16)


@dataclass(frozen=True)
class TrainingImageHashes(Serializable, name="training images", version=1, field_keys={"hashes": "sketches"}):
    """The sorted, distinct perceptual `hashes` of the training images.

    A `SampleTable` that is passed to a method must hold the bags of `PERCEPTUAL_HASH_SPEC`.
    """

    hashes: Array

    @classmethod
    def from_samples(cls, samples: SampleTable, previous: "TrainingImageHashes | None") -> "TrainingImageHashes":
        """Hash `samples`, and add the `previous` hashes of a model that is being adapted."""
        hashes = compute_perceptual_hashes(_load_dct_coefficients(samples))
        if previous:
            hashes = np.concatenate([hashes, previous.hashes])
        return cls(np.unique(hashes, axis=0))

    def find_matches(self, samples: SampleTable) -> Array:
        """Return whether each of `samples` matches a training image."""
        return match_known_hashes(_load_dct_coefficients(samples), self.hashes)
