"""Conversion of a config's Python objects (functions, classes and estimators) to plain data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dermbof.core.component import Component
from dermbof.core.errors import InputError
from dermbof.plugins.kinds import is_plugin
from dermbof.plugins.registry import PluginRegistry

_DESCRIPTOR_DECORATORS = "@dermbof.patch_descriptor or @dermbof.lesion_descriptor"
_DECORATORS_BY_KEY = {
    "descriptor": _DESCRIPTOR_DECORATORS,
    "parts": _DESCRIPTOR_DECORATORS,
    "preprocess": "@dermbof.preprocessor",
    "segmenter": "@dermbof.segmenter",
    "sampling": "@dermbof.sampler",
    "type": f"{_DESCRIPTOR_DECORATORS}, or the decorator of another stage",
}


def _is_estimator(value: object) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params")


def _contains_estimator(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_estimator, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_contains_estimator, value))
    return _is_estimator(value)


def register_python_objects(value: Any, plugins: PluginRegistry, key: str = "") -> Any:
    """Return `value` as plain data, with each plug-in or estimator replaced by a reference to it in `plugins`.

    Parameters
    ----------
    value
        A raw config, a mapping of dotted keys, or a part of either.
    plugins
        Receives the objects.
    key
        The last part of the key that holds `value`.

    Raises
    ------
    InputError
        If a function lacks its decorator, or `params` contains an estimator.
    """
    if isinstance(value, np.ndarray | np.generic | range):
        value = np.asarray(value).tolist()
    if isinstance(value, Mapping):
        if any("params" in str(name).split(".") and _contains_estimator(item) for name, item in value.items()):
            raise InputError("classifier.params cannot contain an estimator. Pass the whole estimator as 'classifier'.")
        return {
            name: register_python_objects(item, plugins, str(name).rpartition(".")[2]) for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [register_python_objects(item, plugins, key) for item in value]
    if is_plugin(value):
        return plugins.register_component(value)
    if is_plugin(type(value)):
        return {"type": plugins.register_component(type(value)), **dict(value)}
    if isinstance(value, partial) and is_plugin(value.func) and not value.args:
        return {"type": plugins.register_component(value.func), **value.keywords}
    if isinstance(value, Component):
        return value.to_config()
    if _is_estimator(value) and key in ("classifier", "base", "estimator"):
        name = plugins.register_estimator(value)
        return name if key == "estimator" else {"type": "sklearn", "estimator": name}
    if callable(value) and key in _DECORATORS_BY_KEY:
        name = getattr(value, "__name__", value)
        raise InputError(f"{'descriptor' if key == 'parts' else key}: decorate {name!r} with {_DECORATORS_BY_KEY[key]}")
    if callable(value) and key == "encoding":
        raise InputError(f"encoding: {value!r:.60} is not a subclass of dermbof.Encoding")
    return value
