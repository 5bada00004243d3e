"""Validation of the arguments that several functions of the Python interface take."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dermbof.core.errors import InputError, format_suggestion
from dermbof.parallel.executor import Executor

PathLike = str | Path


def is_path(value: object) -> bool:
    """Return whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def describe_value(value: object) -> str:
    """Return the type of `value` and any shape, for an error message. A `repr` could print a whole image."""
    shape = getattr(value, "shape", ())
    return f"{type(value).__name__} of shape {tuple(shape)}" if shape else type(value).__name__


def require_path(value: Any, parameter: str) -> Path:
    """Return `value` as a path, or raise InputError that names `parameter`."""
    if not is_path(value):
        raise InputError(f"{parameter} must be a path, not {describe_value(value)}")
    return Path(value)


def create_executor(options: Mapping[str, Any]) -> Executor:
    """Create the executor of a call's keyword `options`, or raise InputError for an unknown one."""
    valid_names = inspect.signature(Executor).parameters
    for name in options:
        if name not in valid_names:
            raise InputError(f"unknown option '{name}'. {format_suggestion(name, valid_names)}")
    return Executor(**options)
