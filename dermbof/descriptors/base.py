"""Base classes of descriptors.

A `PatchDescriptor` describes the patches that a sampling selects, a `BagDescriptor` selects its patches itself, and a
`LesionDescriptor` computes one vector per lesion. δ, or `delta`, is the side length of a patch.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dermbof.core.component import Component
from dermbof.core.serializable import Serializable
from dermbof.datasets.lesion import Lesion, get_bounding_box
from dermbof.io.serialization import Array

ENTRY_KEYS = ("preprocess", "augment", "delta", "K", "encoding", "classifier")
"""The keys of a descriptor's config entry that override top-level settings, and so cannot be parameter names."""


@dataclass(frozen=True)
class Bag(Serializable, name="bag", version=1, field_keys={"is_fallback": "is_stand_in"}):
    """The patches of one lesion and their feature vectors.

    Attributes
    ----------
    patches : (n, 3) int32 array
        The left edge, top edge and side length of each patch, in pixels.
    features : (n, d) float32 array
    is_fallback : bool
        Whether no patch was more than half inside the mask, so that the bag has only the patch that overlaps it most.
    """

    patches: Array
    features: Array
    is_fallback: bool = False


class Descriptor(Component):
    """Base class of all feature extractors."""

    uses_color: ClassVar[bool] = False
    """The default result of `requires_color`."""
    is_slow: ClassVar[bool] = False
    """Whether extraction is much slower than decoding. If so, all image files are validated before it starts."""
    is_skewed: ClassVar[bool] = False
    """Whether the lesion's vector consists of counts and fractions. If so, their square roots are classified."""
    reads_table: ClassVar[bool] = False
    """Whether the features are read from a table instead of being extracted from the image."""
    is_network_input: ClassVar[bool] = False
    """Whether its bags hold the input of a network that is trained, in their own dtype, instead of features."""
    has_decision_values: ClassVar[bool] = False
    """Whether its branch gives decision values itself, so that no encoding or classifier applies."""
    lesions_per_batch: ClassVar[int] = 1
    """The maximum number of lesions per call of `BagDescriptor.bags`."""

    def names(self) -> list[str]:
        """Return the name of each feature. If the list is empty, the features are numbered."""
        return []

    def get_feature_names(self, feature_count: int) -> list[str]:
        """Return `names()` if it has `feature_count` items, and otherwise numbered names."""
        names = self.names()
        if len(names) == feature_count:
            return names
        return [f"{self.get_type_name()}_{index}" for index in range(feature_count)]

    def get_leaf_descriptors(self) -> list["Descriptor"]:
        """Return the non-composite descriptors that this descriptor consists of. By default, that is `[self]`."""
        return [self]

    def is_global(self) -> bool:
        """Return whether each lesion has a single feature vector, which needs no bag encoding."""
        return False

    def requires_color(self) -> bool:
        """Return whether a greyscale image is an input error."""
        return self.uses_color

    def supports_mixed_patch_sizes(self) -> bool:
        """Return whether one call may describe patches of several sizes δ."""
        return True

    def resolve_checkpoint(self) -> Self:
        """Return a descriptor whose parameters identify its external weights exactly, for use in cache keys."""
        return self

    def get_network_metadata(self) -> dict[str, Any] | None:
        """Return the `model`, `revision` and `digest` of any pretrained network, and a frozen one's runtime."""
        return None

    def load_resources(self) -> None:
        """Load external resources before any image is read, and raise `InputError` if one is unavailable."""


class PatchDescriptor(Descriptor):
    """Base class of descriptors that compute one vector for each sampled patch."""

    @abstractmethod
    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute the feature vector of each patch.

        Parameters
        ----------
        lesion : Lesion
        patches : (n, 3) int32 array
            Rows of (left, top, side), inside the image. One call may contain patches of several sizes.

        Returns
        -------
        (n, d) array
            A row must not depend on the other patches of the call.
        """

    def check_patch_size(self, delta: int) -> None:
        """Raise `ValueError` if patches of side length `delta` cannot be described."""


def memoize_per_patches(lesion: Lesion, patches: Array, name: object, compute: Callable[[], Array]) -> Array:
    """Return `compute()`, cached in `lesion` under `name` and the patch coordinates.

    Descriptors of the same patches share the result, so callers must not modify it.
    """
    key = (name, patches.tobytes())
    if key not in lesion.cache:
        lesion.cache[key] = compute()
    return lesion.cache[key]


class BagDescriptor(Descriptor):
    """Base class of descriptors that select their patches themselves, so that δ and `sampling` do not apply."""

    is_slow: ClassVar[bool] = True

    @abstractmethod
    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        """Compute one bag for each lesion. A call has at most `lesions_per_batch` lesions."""

    def get_sharing_key(self) -> str:
        """Return a key that is equal for descriptors that share a computation, such as a network's forward pass."""
        return self.get_cache_key()

    def compute_shared_bags(self, descriptors: Sequence[Self], lesions: Sequence[Lesion]) -> list[list[Bag]]:
        """Compute `bags(lesions)` for each of `descriptors`, which all have this descriptor's sharing key."""
        return [descriptor.bags(lesions) for descriptor in descriptors]


def create_global_bag(lesion: Lesion, vector: Array) -> Bag:
    """Wrap a (d,) vector in a bag whose only patch is a square that covers the lesion's bounding box."""
    box = get_bounding_box(lesion)
    side = max(box.right - box.left, box.bottom - box.top)
    return Bag(np.array([[box.left, box.top, side]], np.int32), vector[None])


class LesionDescriptor(BagDescriptor):
    """Base class of descriptors that compute one vector of named measures per lesion."""

    @abstractmethod
    def measure(self, lesion: Lesion) -> dict[str, float]:
        """Compute the measures by name. Every lesion must have the same names, in the same order."""

    def is_global(self) -> bool:
        return True

    def names(self) -> list[str]:
        """Return the names that `measure` gives for a square lesion of uniform colour."""
        rgb = np.full((64, 64, 3), (150, 110, 80), np.uint8)
        mask = np.pad(np.ones((32, 32), bool), 16)
        return list(self.measure(Lesion(rgb, mask)))

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [create_global_bag(lesion, np.array(list(self.measure(lesion).values()))) for lesion in lesions]
