"""Conversion of a decorated function to a component class whose fields are the function's keyword parameters."""

import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, create_model

from dermbof.core.component import Component
from dermbof.core.errors import InputError

_VALIDATED_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


class FunctionComponent(Component):
    """A component that calls `user_function` with the arguments in `argument_names`, and its fields as keywords."""

    argument_names: ClassVar[tuple[str, ...]]
    user_function: ClassVar[Callable[..., Any]]

    def _call_function(self, *arguments: Any) -> Any:
        parameters = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        return type(self).user_function(*arguments, **parameters)


def _is_config_value(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_config_value, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int | Path)


def _infer_field_type(parameter: inspect.Parameter) -> Any:
    """Return the type that validates `parameter` in a config: a `Path`, one of `_VALIDATED_TYPES`, or else `Any`."""
    # Annotations are matched as text, since `from __future__ import annotations` leaves them unevaluated.
    annotation = parameter.annotation
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    is_path = re.search(r"\bPath\b", text) and not re.search(r"list|tuple|Sequence|dict", text)
    field_type: Any = Path if is_path or isinstance(parameter.default, Path) else _VALIDATED_TYPES.get(text, Any)
    if parameter.default is None and field_type is not Any:
        return field_type | None
    if field_type is int and isinstance(parameter.default, float):
        return float
    return field_type


def _is_configurable(parameter: inspect.Parameter) -> bool:
    """Return whether `parameter` is public, can be passed by keyword, and has no default that YAML cannot hold."""
    is_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    is_plain = parameter.default is parameter.empty or _is_config_value(parameter.default)
    return is_keyword and is_plain and not parameter.name.startswith("_")


def create_class_from_function(
    function: Callable[..., Any], name: str, kind: str, base: type[FunctionComponent]
) -> type[FunctionComponent]:
    """Create a subclass of `base` called `name`, with a field for each configurable parameter of `function`.

    Raises
    ------
    InputError
        If `function` does not accept `base.argument_names` as its first arguments. The message calls it a `kind`.
    """
    signature = inspect.signature(function)
    try:
        positional_parameters = signature.bind_partial(*base.argument_names).arguments
    except TypeError as error:
        raise InputError(f"the {kind} '{name}' must take ({', '.join(base.argument_names)}) first") from error
    fields: dict[str, Any] = {}
    for parameter in signature.parameters.values():
        if parameter.name in positional_parameters or not _is_configurable(parameter):
            continue
        # A field must not shadow an attribute of the base class. The alias keeps the user's name as the config key.
        field_name = f"parameter_{parameter.name}" if hasattr(base, parameter.name) else parameter.name
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[field_name] = _infer_field_type(parameter), Field(default, alias=parameter.name, validate_default=True)
    component_class = create_model(name, __base__=base, __doc__=function.__doc__, **fields)
    component_class.user_function = function
    return component_class
