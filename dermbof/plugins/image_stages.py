"""User-defined preprocessing steps, segmenters and samplers, and the validation of their results."""

from typing import Any, ClassVar

import cv2
import numpy as np

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.value_range import convert_to_unsigned
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.segmenter import Segmenter
from dermbof.io.serialization import Array
from dermbof.plugins.base import TrialKeyedComponent, UserComponent
from dermbof.plugins.functions import FunctionComponent
from dermbof.plugins.reference_image import create_reference_lesion
from dermbof.preprocess import PREPROCESSING_STEPS
from dermbof.preprocess.base import PreprocessingStep
from dermbof.sampling import SAMPLINGS, Sampling
from dermbof.segmentation.builtin import SEGMENTERS

REFERENCE_GRID_SIZE = 12
"""A model stores the means of this many blocks a side of a reference image or mask."""


def _convert_to_array(result: Any, expected: str) -> Array:
    """Return `result` as a finite numeric array, or raise an error that says that `expected` is required."""
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it must return {expected}, not {result!r:.60}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"it must return {expected}, but a value is not finite")
    return array


def _convert_to_shape(result: Any, shape: tuple[int, ...], noun: str) -> Array:
    expected = f"{noun} of shape {shape}"
    array = _convert_to_array(result, expected)
    if array.shape != shape:
        raise ValueError(f"it must return {expected}, not of shape {array.shape}")
    return array


def convert_image(result: Any, shape: tuple[int, ...]) -> Array:
    """Convert a preprocessor's result to uint8. Floats up to 1 are scaled by 255, as in scikit-image."""
    image = _convert_to_shape(result, shape, "an image")
    try:
        # Unlike a 16-bit file, a uint16 result is on the scale of the 8-bit input.
        pixels = image.astype(int) if image.dtype == np.uint16 else image
        return np.ascontiguousarray(convert_to_unsigned(pixels, "its result"))
    except InputError as error:
        raise ValueError(str(error)) from None


def convert_mask(result: Any, shape: tuple[int, ...]) -> Array:
    """Convert a segmenter's result to bool. A numeric mask must have the values 0 and 1, or 0 and 255."""
    mask = _convert_to_shape(result, shape, "a mask")
    is_lesion = np.ascontiguousarray(mask != 0)
    if mask.dtype != bool and not any((mask[is_lesion] == value).all() for value in (1, 255)):
        raise ValueError(
            f"it must return a bool mask, not {mask.dtype} values from {mask.min():g} to {mask.max():g}. "
            "Apply a threshold, or select one label."
        )
    return is_lesion


def convert_patches(result: Any, shape: tuple[int, ...]) -> Array:
    """Convert a sampler's result to an (n, 3) int32 array of patches inside an image of `shape`. n can be 0."""
    expected = "(left, top, side) for each patch"
    rows = _convert_to_array(result, expected)
    if not rows.size:
        return np.zeros((0, 3), np.int32)
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise ValueError(f"it must return {expected}, not an array of shape {rows.shape}")
    rows = np.rint(rows.astype(float))
    corners, sides = rows[:, :2], rows[:, 2:]
    is_invalid = ((sides < 2) | (corners < 0) | (corners + sides > shape[::-1])).any(axis=1)
    if is_invalid.any():
        left, top, side = rows[is_invalid][0]
        raise ValueError(
            f"each patch must be at least 2 pixels wide and inside the {shape[1]}×{shape[0]} image, but "
            f"{is_invalid.sum()} are not, such as (left={left:g}, top={top:g}, side={side:g}). Omit or move them."
        )
    return np.ascontiguousarray(rows, np.int32)


def _compute_block_means(image: Array) -> Array:
    return cv2.resize(image.astype(np.float32), (REFERENCE_GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA)


class UserPreprocessor(UserComponent, FunctionComponent, PreprocessingStep):
    """The base class for a function that is decorated with `preprocessor`."""

    kind: ClassVar[str] = PREPROCESSING_STEPS.kind
    argument_names: ClassVar[tuple[str, ...]] = ("rgb", "mask")
    is_slow: ClassVar[bool] = False

    def apply(self, lesion: Lesion) -> Lesion:
        with self._wrap_user_call():
            rgb = convert_image(self._call_function(lesion.rgb.copy(), lesion.mask.copy()), lesion.rgb.shape)
        return Lesion(rgb, lesion.mask, lesion.crop_transform)

    def compute_reference_output(self, delta: int) -> Array:
        return _compute_block_means(self.apply(create_reference_lesion(0)).rgb)


class UserSegmenter(TrialKeyedComponent, FunctionComponent, Segmenter):
    """The base class for a function that is decorated with `segmenter`."""

    kind: ClassVar[str] = SEGMENTERS.kind
    argument_names: ClassVar[tuple[str, ...]] = ("rgb",)

    def segment(self, rgb: Array) -> Array:
        with self._wrap_user_call():
            return convert_mask(self._call_function(rgb.copy()), rgb.shape[:2])

    def compute_reference_output(self, delta: int) -> Array:
        return _compute_block_means(self.segment(create_reference_lesion(0).rgb))


class UserSampler(UserComponent, FunctionComponent, Sampling):
    """The base class for a function that is decorated with `sampler`."""

    kind: ClassVar[str] = SAMPLINGS.kind
    argument_names: ClassVar[tuple[str, ...]] = ("rgb", "mask", "delta")

    def find_patches(self, lesion: Lesion, delta: int) -> Array:
        with self._wrap_user_call():
            result = self._call_function(lesion.rgb.copy(), lesion.mask.copy(), delta)
            return convert_patches(list(result) if hasattr(result, "__next__") else result, lesion.mask.shape)

    def compute_reference_output(self, delta: int) -> Array:
        return self.find_patches(create_reference_lesion(delta), delta)
