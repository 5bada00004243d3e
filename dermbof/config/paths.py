"""Conversion of the paths in a config to absolute paths, and back to relative ones."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dermbof.datasets.config import AUTOMATIC_MASK, FULL_IMAGE_MASK
from dermbof.plugins.loading import is_file_name

_PATH_KEYS = (
    ("dataset", "path"),
    ("dataset", "root"),
    ("dataset", "images"),
    ("descriptor", "file"),
    ("encoding", "masks"),
)
"""The (parent key, key) pairs whose value is always a path."""


def _make_absolute(value: object, base_directory: str) -> str:
    return os.path.abspath(os.path.join(base_directory, os.path.expanduser(str(value).replace("\\", "/"))))


def _resolve_scalar(value: str | int | Path, parent_key: str, key: str, base_directory: str) -> object:
    """Return `value` as an absolute path if `parent_key` and `key` mark it as a path, and otherwise unchanged."""
    path = _make_absolute(value, base_directory)
    if key == "dataset" or (parent_key, key) in _PATH_KEYS:
        return path
    if (parent_key, key) == ("dataset", "masks"):
        return value if value in (AUTOMATIC_MASK, FULL_IMAGE_MASK) else path
    if key == "model":  # A directory, or else a name on the Hugging Face hub.
        return path if os.path.isdir(path) else value
    if key == "plugins":  # A file, or else a module name.
        if isinstance(value, Path) or is_file_name(str(value)):
            return path
        return f"{path}.py" if os.path.isfile(f"{path}.py") else value
    return value


def _map_scalars(value: Any, convert: Callable[[Any, str, str], object], key_path: tuple[str, ...] = ()) -> Any:
    """Return a copy of `value` with `convert(scalar, parent_key, key)` in place of each scalar that can be a path."""
    if isinstance(value, Mapping):
        return {key: _map_scalars(item, convert, (*key_path, *str(key).split("."))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_scalars(item, convert, key_path) for item in value]
    if not isinstance(value, str | int | Path) or value == "":
        return value
    named_keys = [key for key in key_path if not key.isdecimal()]
    parent_key, key = ["", "", *named_keys][-2:]
    if parent_key == "where":  # The key is a column, such as HAM10000's `dataset`.
        return value
    return convert(value, parent_key, key)


def resolve_paths(value: Any, base_directory: str) -> Any:
    """Return a copy of `value` in which every path is absolute.

    Parameters
    ----------
    value
        A raw config, a mapping of dotted keys, or a part of either.
    base_directory
        The directory that relative paths start from.
    """
    return _map_scalars(value, partial(_resolve_scalar, base_directory=base_directory))


def format_relative_path(path: str | Path, base_directory: Path) -> str:
    """Return the absolute `path` relative to `base_directory`, with forward slashes.

    The result is absolute if the two are on different drives, or if `..` would pass through a symbolic link, where
    its meaning depends on the working directory.
    """
    if Path(path).anchor != base_directory.absolute().anchor:
        return Path(path).as_posix()
    text = Path(os.path.relpath(path, base_directory)).as_posix()
    if (base_directory.resolve() / text).resolve() != Path(path).resolve():
        return Path(path).as_posix()
    return f"./{text}" if text in (AUTOMATIC_MASK, FULL_IMAGE_MASK) or text.startswith("~") else text


def make_paths_relative(raw_config: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Invert `resolve_paths`: return a copy of `raw_config` whose absolute paths start from `base_directory`."""

    def convert(value: Any, parent_key: str, key: str) -> object:
        is_path = key in ("dataset", "model", "plugins") or (parent_key, key) in (*_PATH_KEYS, ("dataset", "masks"))
        return format_relative_path(value, base_directory) if is_path and os.path.isabs(str(value)) else value

    return _map_scalars(raw_config, convert)
