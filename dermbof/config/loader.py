"""Loading a config file, applying overrides, validating the result, and filling in its defaults."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dermbof.config.overrides import GRID_KEYS, RawConfig, apply_overrides
from dermbof.config.paths import resolve_paths
from dermbof.config.python_objects import register_python_objects
from dermbof.config.schema import PLUGIN_REGISTRIES, Config
from dermbof.config.yaml_loader import parse_yaml
from dermbof.core.component import ensure_list
from dermbof.core.errors import InputError, format_multiline_list
from dermbof.datasets.table import decode_text
from dermbof.plugins.registry import PluginRegistry

__all__ = ["SAVED_RUN_KEY", "RawConfig", "load_raw_config", "parse_overrides", "resolve_defaults", "validate_config"]

MAX_CONFIG_BYTES = 1_000_000
SAVED_RUN_KEY = "<saved run>"
"""In a raw config that was read from the `config.yaml` of a results directory, the key of that directory."""


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `--set` into a mapping of dotted keys. Each value is read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        key = key.strip()
        if not separator or not key:
            raise InputError(f"--set {assignment}: write KEY=VALUE")
        # An existing path is taken literally, since ` #` or `: ` in it would be YAML syntax.
        is_path = "dataset" in key and os.path.exists(text)
        overrides[key] = text if is_path else parse_yaml(text, f"--set {key}", key)
    return overrides


def _read_config_file(path: Path) -> RawConfig:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: a config is limited to 1 MB")
    parsed = parse_yaml(decode_text(data, path), str(path))
    if not isinstance(parsed, dict | None):
        raise InputError(f"{path}: a config is a mapping of keys, such as 'dataset: PATH'")
    return parsed or {}


def load_raw_config(config: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> RawConfig:
    """Load a config and its plug-ins, and apply `overrides`, without validating the result.

    Parameters
    ----------
    config
        A YAML file, whose paths are relative to its directory, or a mapping, whose paths are relative to the current
        directory.
    overrides
        Values by dotted key. Their paths are relative to the current directory.

    Returns
    -------
    RawConfig
        The config with absolute paths. Its key `plugins` holds the `PluginRegistry`. See also `SAVED_RUN_KEY`.
    """
    if isinstance(config, Mapping):
        base_directory = os.getcwd()
        raw_config = resolve_paths(config, base_directory)
    else:
        base_directory = str(Path(config).absolute().parent)
        raw_config = resolve_paths(_read_config_file(Path(config)), base_directory)
    resolved_overrides = resolve_paths(overrides or {}, os.getcwd())
    plugin_sources = resolved_overrides.pop("plugins", raw_config.pop("plugins", None))
    plugins = PluginRegistry(ensure_list(plugin_sources or []), PLUGIN_REGISTRIES, base_directory=base_directory)
    raw_config = apply_overrides(
        register_python_objects(raw_config, plugins), register_python_objects(resolved_overrides, plugins)
    )
    if "plugins" in raw_config:
        raise InputError("plugins: set the whole list, not a part of it")
    raw_config.pop(SAVED_RUN_KEY, None)
    if (
        not isinstance(config, Mapping)
        and Path(config).name == "config.yaml"
        and Path(base_directory, "run.json").exists()
    ):
        raw_config[SAVED_RUN_KEY] = Path(base_directory)
    return raw_config | {"plugins": plugins}


def _format_error_key(location: Iterable[object]) -> str:
    """Convert the location of a pydantic error to the dotted key that the user wrote."""
    parts = [str(part) for part in location]
    if parts[:1] == parts[2:3] == ["descriptor"]:  # `DescriptorConfig.descriptor` does not appear in a config.
        del parts[2]
    if parts[1:2] == ["0"]:  # A single value is shorthand for a list of one.
        del parts[1]
    return ".".join(parts)


def _format_validation_error(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "this key is required"
    else:
        message = f"{error['msg'].replace('Input should', 'should')}, not {str(error['input'])[:60]}"
    key = _format_error_key(error["loc"])
    return f"{key}: {message}" if key else message


def validate_config(raw_config: RawConfig) -> Config:
    """Validate `raw_config`. A top-level key whose value is None takes its default.

    Raises
    ------
    InputError
        With one line for each invalid key.
    """
    plugins = raw_config.get("plugins") or PluginRegistry()
    values = {key: value for key, value in raw_config.items() if value is not None and key != SAVED_RUN_KEY}
    try:
        return Config.model_validate(values | {"plugins": plugins.origins}, context=plugins)
    except ValidationError as error:
        details = error.errors()
        if len(details) > 1:  # pydantic also reports a list as too short if its only item is invalid.
            details = [detail for detail in details if detail["type"] != "too_short"]
        messages = [_format_validation_error(detail) for detail in details]
        raise InputError(format_multiline_list("The config is not valid", messages)) from error


def _get_varied_keys(raw_config: RawConfig) -> set[str]:
    """Return the top-level keys that `sweep` or `tune` varies."""
    grids = [raw_config.get("tune") or {}, *ensure_list(raw_config.get("sweep") or [])]
    return {key.removeprefix("tune.").partition(".")[0] for grid in grids for key in grid}


def resolve_defaults(raw_config: RawConfig, config: Config) -> RawConfig:
    """Return `config` as plain data with every default filled in. Keys that a grid varies keep their raw value."""
    resolved = config.model_dump(mode="json")
    for key in ("dataset", "descriptor"):
        if len(resolved[key]) == 1:
            resolved[key] = resolved[key][0]
    for key in _get_varied_keys(raw_config).union(GRID_KEYS):
        resolved[key] = raw_config.get(key)
    return {key: value for key, value in resolved.items() if value is not None and value != {}}
