"""The base classes of descriptors that are decorated functions, and the order of their named features.

The reference lesion is the fixed synthetic image of `dermbof.plugins.reference_image`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dermbof.core.errors import format_truncated_list
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import Bag, BagDescriptor, Descriptor, PatchDescriptor, create_global_bag
from dermbof.io.serialization import Array
from dermbof.plugins.functions import FunctionComponent
from dermbof.plugins.reference_image import create_reference_lesion

REFERENCE_DELTA = 32
"""The patch size at which a descriptor is run on the reference lesion to find its feature names."""


def _convert_to_vector(name: str, values: Any) -> Array:
    try:
        vector = np.asarray(values)
    except ValueError:  # A ragged sequence.
        vector = np.asarray(None)
    if vector.dtype.kind not in "biuf" or vector.size == 0:
        raise TypeError(f"{name} must return a number, or a list or an array of numbers, not {values!r:.80}")
    return vector.astype(float).ravel()


class NamedFeatureDescriptor(Descriptor):
    """A descriptor that may return a mapping, whose values must have the same column order for every image."""

    feature_names_by_config: ClassVar[dict[str, list[Any]]]

    def _describe_reference_lesion(self) -> Any:
        """Return the user code's unprocessed result for the reference lesion."""
        raise NotImplementedError

    def _get_feature_order(self, features: Mapping[Any, Any]) -> list[Any]:
        """Return the feature names in the order that the reference lesion gives, so that no input image affects it.

        If the user code fails on the reference lesion, the names in `features` are sorted instead.
        """
        key = repr(self)
        if key not in self.feature_names_by_config:
            try:
                names = list(self._describe_reference_lesion().keys())
            except Exception:  # User code is allowed to fail on a synthetic lesion.
                names = sorted(features, key=str)
            self.feature_names_by_config.setdefault(key, names)
        return self.feature_names_by_config[key]

    def order_features(self, features: Mapping[Any, Any]) -> dict[Any, Any]:
        """Return `features` in the fixed order, or raise `ValueError` if their names differ from the expected ones."""
        names = self._get_feature_order(features)
        if mismatched_names := set(names) ^ set(features):
            examples = format_truncated_list(sorted(map(repr, mismatched_names)), 3)
            raise ValueError(f"{self.get_type_name()} must return the same names every time, but differs in {examples}")
        return {name: features[name] for name in names}


class _FunctionDescriptor(FunctionComponent, NamedFeatureDescriptor):
    def _compute_vector(self, *arrays: Array) -> Array:
        result = self._call_function(*(array.copy() for array in arrays))  # The function may modify its arguments.
        if isinstance(result, Mapping):
            result = list(self.order_features(result).values())
        return _convert_to_vector(self.get_type_name(), result)

    def names(self) -> list[str]:
        result = self._describe_reference_lesion()
        return [f"{self.get_type_name()}_{key}" for key in result] if isinstance(result, Mapping) else []


class PatchFunctionDescriptor(_FunctionDescriptor, PatchDescriptor):
    """The base class for a function that is decorated with `patch_descriptor`."""

    argument_names: ClassVar[tuple[str, ...]] = ("patch",)

    def _describe_reference_lesion(self) -> Any:
        center = slice(2 * REFERENCE_DELTA, 3 * REFERENCE_DELTA)
        return self._call_function(create_reference_lesion(REFERENCE_DELTA).rgb[center, center].copy())

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        rows = [
            self._compute_vector(lesion.rgb[top : top + side, left : left + side])
            for left, top, side in patches.tolist()
        ]
        lengths = sorted({len(row) for row in rows})
        if len(lengths) > 1:
            raise ValueError(
                f"{self.get_type_name()} returned {lengths[0]} values for one patch, and {lengths[-1]} for another"
            )
        return np.array(rows)


class LesionFunctionDescriptor(_FunctionDescriptor, BagDescriptor):
    """The base class for a function that is decorated with `lesion_descriptor`."""

    argument_names: ClassVar[tuple[str, ...]] = ("rgb", "mask")
    is_slow: ClassVar[bool] = False

    def is_global(self) -> bool:
        return True

    def _describe_reference_lesion(self) -> Any:
        lesion = create_reference_lesion(REFERENCE_DELTA)
        return self._call_function(lesion.rgb, lesion.mask)

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [create_global_bag(lesion, self._compute_vector(lesion.rgb, lesion.mask)) for lesion in lesions]
