"""Decorators that mark a function as a plug-in. They only set an attribute, so calls behave as before."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
FUNCTION_KIND_ATTRIBUTE = "dermbof_describes"
"""Its name and values enter the code digests that model files store, so they must not change."""
PATCH_KIND = "patch"
LESION_KIND = "lesion"
PREPROCESSOR_KIND = "preprocessor"
SEGMENTER_KIND = "segmenter"
SAMPLER_KIND = "sampler"


def _mark_function(function: Any, kind: str) -> Any:
    if inspect.ismethod(function):  # A bound method accepts no new attributes.
        function = update_wrapper(partial(function), function)
    setattr(function, FUNCTION_KIND_ATTRIBUTE, kind)
    return function


def patch_descriptor(function: F) -> F:
    """Mark `function` as a patch descriptor, whose config `type` is the function's name.

    Parameters
    ----------
    function
        Called as `function(patch, **parameters)` with a (δ, δ, 3) uint8 RGB array. It returns a number, a sequence, an
        array or a mapping of names to numbers, of the same length for every patch.
    """
    return _mark_function(function, PATCH_KIND)


def lesion_descriptor(function: F) -> F:
    """Mark `function` as a descriptor of whole lesions, whose config `type` is the function's name.

    Parameters
    ----------
    function
        Called as `function(rgb, mask, **parameters)` with (h, w, 3) uint8 and (h, w) bool arrays. It returns a number,
        a sequence, an array or a mapping of names to numbers, of the same length for every lesion.
    """
    return _mark_function(function, LESION_KIND)


def preprocessor(function: F) -> F:
    """Mark `function` as a step of the config key `preprocess`, whose `type` is the function's name.

    Parameters
    ----------
    function
        Called as `function(rgb, mask, **parameters)` with (h, w, 3) uint8 and (h, w) bool arrays. It returns an RGB
        image of the same shape, with values from 0 to 255, or floats from 0 to 1.
    """
    return _mark_function(function, PREPROCESSOR_KIND)


def segmenter(function: F) -> F:
    """Mark `function` as a value of the config key `segmenter`, whose `type` is the function's name.

    Parameters
    ----------
    function
        Called as `function(rgb, **parameters)` with an (h, w, 3) uint8 array. It returns an (h, w) bool mask that is
        True in the lesion.
    """
    return _mark_function(function, SEGMENTER_KIND)


def sampler(function: F) -> F:
    """Mark `function` as a value of the config key `sampling`, whose `type` is the function's name.

    Parameters
    ----------
    function
        Called as `function(rgb, mask, delta, **parameters)` with (h, w, 3) uint8 and (h, w) bool arrays and the patch
        size δ. It returns (left, top, side) in pixels for each patch, which must lie inside the image.
    """
    return _mark_function(function, SAMPLER_KIND)
