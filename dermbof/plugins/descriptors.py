"""Wrappers that give a user-defined descriptor private copies of its inputs, and validate its results."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.descriptors import CLASSIC_DESCRIPTORS
from dermbof.descriptors.base import ENTRY_KEYS, Bag, Descriptor, PatchDescriptor
from dermbof.io.serialization import Array
from dermbof.plugins.audit import audit_file_access
from dermbof.plugins.base import UserComponent
from dermbof.plugins.descriptor_functions import REFERENCE_DELTA, NamedFeatureDescriptor
from dermbof.plugins.reference_image import create_reference_lesion
from dermbof.plugins.user_code import wrap_plugin_errors
from dermbof.sampling import Dense

MAX_REFERENCE_ROWS = 16


def _copy_lesion(lesion: Lesion) -> Lesion:
    """Copy the arrays of `lesion`, which other descriptors share and user code may modify."""
    return Lesion(lesion.rgb.copy(), lesion.mask.copy())


class UserDescriptor(UserComponent, Descriptor):
    """Wraps a user's descriptor class, or one that was created from a function."""

    kind: ClassVar[str] = CLASSIC_DESCRIPTORS.kind
    reserved_keys: ClassVar[tuple[str, ...]] = ("type", *ENTRY_KEYS)

    def supports_mixed_patch_sizes(self) -> bool:
        return False

    def load_resources(self) -> None:
        self.user_code.restore_imports()
        with wrap_plugin_errors(f"{self.get_type_name()} failed"), audit_file_access():
            super().load_resources()

    def names(self) -> list[str]:
        try:
            with self._wrap_user_call():
                return super().names()
        except Exception:  # Names come from a synthetic lesion, on which user code is allowed to fail.
            return []

    def _validate_features(self, features: Any, patch_count: int) -> Array:
        rows = np.asarray(features, float)
        if rows.ndim != 2 or len(rows) != patch_count or rows.size == 0:
            raise ValueError(
                f"{self.get_type_name()} must return a row of numbers for each of {patch_count} patches, "
                f"not an array of shape {rows.shape}"
            )
        return rows

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        with self._wrap_user_call():
            features = super().describe(_copy_lesion(lesion), patches.copy())  # type: ignore[misc]
            return self._validate_features(features, len(patches))

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        with self._wrap_user_call():
            bags = super().bags([_copy_lesion(lesion) for lesion in lesions])  # type: ignore[misc]
            validated_bags = []
            for bag, _ in zip(bags, lesions, strict=True):  # `strict` checks that there is one bag per lesion.
                patches = np.reshape(bag.patches, (-1, 3))
                validated_bags.append(Bag(patches, self._validate_features(bag.features, len(patches))))
            return validated_bags

    def compute_reference_output(self, delta: int) -> Array:
        """Return up to `MAX_REFERENCE_ROWS` evenly spaced feature vectors of the reference lesion."""
        lesion = create_reference_lesion(delta)
        self.load_resources()
        if isinstance(self, PatchDescriptor):
            patches, _ = Dense().sample_patches(lesion, delta)
            return self.describe(lesion, patches[:: 1 + len(patches) // MAX_REFERENCE_ROWS])
        features = self.bags([lesion])[0].features
        return features[:: 1 + len(features) // MAX_REFERENCE_ROWS]


class OrderedMeasures(NamedFeatureDescriptor):
    """A mixin that gives the measures of a user's `LesionDescriptor` the same order for every lesion."""

    def _describe_reference_lesion(self) -> Any:
        return super().measure(create_reference_lesion(REFERENCE_DELTA))  # type: ignore[misc]

    def measure(self, lesion: Lesion) -> dict[str, float]:
        return self.order_features(super().measure(lesion))  # type: ignore[misc]
