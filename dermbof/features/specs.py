"""Specifications of features, with the keys that identify equal computations."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from dermbof.core.hashing import hash_values
from dermbof.descriptors.base import BagDescriptor, Descriptor
from dermbof.plugins.base import UserComponent, list_user_components
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.sampling import Sampling


@dataclass(frozen=True)
class HashableSpec:
    """The specification of a computation. Specs with equal keys give equal results, so they are computed once."""

    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", hash_values(*self._get_key_components()))

    def _get_key_components(self) -> tuple[Any, ...]:
        """Return everything that the result depends on, except the data."""
        raise NotImplementedError


SpecT = TypeVar("SpecT", bound=HashableSpec)


def deduplicate_specs(specs: Iterable[SpecT]) -> list[SpecT]:
    """Return one spec per key, in order of first appearance."""
    return list({spec.key: spec for spec in specs}.values())


@dataclass(frozen=True)
class FeatureSpec(HashableSpec):
    """The specification of how one bag of features is computed from an image.

    Attributes
    ----------
    preprocessing : PreprocessingPipeline
    descriptor : Descriptor
    sampling : Sampling or None
        None if the descriptor selects its patches itself.
    delta : int
        The patch side δ in pixels, or 0 if there is no `sampling`.
    """

    preprocessing: PreprocessingPipeline
    descriptor: Descriptor
    sampling: Sampling | None = None
    delta: int = 0

    def _get_key_components(self) -> tuple[Any, ...]:
        components = (
            self.preprocessing.get_cache_key(),
            self.descriptor.get_cache_key(),
            self.sampling and self.sampling.get_cache_key(),
        )
        return *components, self.delta

    @cached_property
    def call_key(self) -> str:
        """A key that is equal for specs that one descriptor call can compute together."""
        preprocessing_key = self.preprocessing.get_cache_key()
        if isinstance(self.descriptor, BagDescriptor):
            return hash_values(preprocessing_key, self.descriptor.get_sharing_key())
        call_key = hash_values(preprocessing_key, self.descriptor.get_cache_key())
        return call_key if self.descriptor.supports_mixed_patch_sizes() else call_key + self.key

    @cached_property
    def plugins(self) -> list[UserComponent]:
        """The user-defined components that compute the bags, in the order of the pipeline."""
        preprocessing = self.preprocessing
        return list_user_components([preprocessing.segmenter, preprocessing.steps, self.sampling, self.descriptor])

    def with_augmentation(self, augmentation: AugmentationSpec | None) -> "FeatureSpec":
        """Return the spec of the same features on an augmented image. Tabular features are not augmented."""
        if augmentation is None or self.descriptor.reads_table:
            return self
        if augmentation not in self._augmented_specs:
            preprocessing = replace(self.preprocessing, augmentation=augmentation)
            self._augmented_specs[augmentation] = replace(self, preprocessing=preprocessing)
        return self._augmented_specs[augmentation]

    @cached_property
    def _augmented_specs(self) -> dict[AugmentationSpec, "FeatureSpec"]:
        """Memoizes `with_augmentation`: hashing a spec is slow, and `predict` needs the results for each image."""
        return {}

    def format_name(self) -> str:
        """Return the name for messages, such as `laws at δ=24`."""
        name = self.descriptor.get_display_name()
        return f"{name} at δ={self.delta}" if self.delta else name

    def get_patch_layout_key(self) -> object:
        """Return a key that identifies the patch layout among the specs of one config.

        Specs with equal keys have the same patches, so their features can be concatenated.
        """
        if self.delta:
            return self.delta, self.preprocessing.get_cache_key()
        return "lesion" if self.descriptor.is_global() else self.key

    def is_slow(self) -> bool:
        """Return whether extraction is so much slower than decoding that the files are checked in a separate pass."""
        stages = (*self.preprocessing.steps, self.sampling, self.descriptor)
        return any(stage.is_slow for stage in stages if stage)
