"""The concatenation (early fusion) of patch descriptors, which can itself be one branch of a late fusion."""

from functools import cached_property, partial
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from dermbof.core.hashing import hash_values
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors import CLASSIC_DESCRIPTORS
from dermbof.descriptors.base import Descriptor, PatchDescriptor, memoize_per_patches
from dermbof.io.serialization import Array


class Joined(PatchDescriptor):
    """The concatenation of several descriptors of the same patches, so that one codebook covers colour and texture."""

    parts: tuple[Annotated[PatchDescriptor, CLASSIC_DESCRIPTORS], ...] = Field(
        ("color_moments", "lbp"),  # type: ignore[arg-type]
        validate_default=True,
        min_length=1,
        max_length=16,
        description="Classic patch descriptors, or those of plug-ins.",
    )

    @field_validator("parts")
    @classmethod
    def _check_patch_descriptors(cls, parts: tuple[PatchDescriptor, ...]) -> tuple[PatchDescriptor, ...]:
        for part in parts:
            if not isinstance(part, PatchDescriptor):
                raise ValueError(f"{part.get_type_name()} does not describe δ×δ patches, so it cannot be joined")
        return parts

    @cached_property
    def _part_keys(self) -> list[str]:
        return [part.get_cache_key() for part in self.parts]

    def get_cache_key(self) -> str:
        return hash_values(super().get_cache_key(), self._part_keys)

    def requires_color(self) -> bool:
        return any(part.requires_color() for part in self.parts)

    def get_leaf_descriptors(self) -> list[Descriptor]:
        return [leaf for part in self.parts for leaf in part.get_leaf_descriptors()]

    def load_resources(self) -> None:
        for part in self.parts:
            part.load_resources()

    def supports_mixed_patch_sizes(self) -> bool:
        return all(part.supports_mixed_patch_sizes() for part in self.parts)

    def check_patch_size(self, delta: int) -> None:
        for part in self.parts:
            part.check_patch_size(delta)

    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names()]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Concatenate the features of `parts`. A part that occurs in several descriptors is computed once."""
        part_features = [
            memoize_per_patches(lesion, patches, key, partial(part.describe, lesion, patches))
            for key, part in zip(self._part_keys, self.parts, strict=True)
        ]
        return np.hstack(part_features)
