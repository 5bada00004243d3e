"""The `config.yaml` of a results directory, which runs again wherever the project is moved."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dermbof.config.loader import RawConfig
from dermbof.config.paths import format_relative_path, make_paths_relative
from dermbof.experiment.plugin_inventory import PathParameter
from dermbof.experiment.results import ExperimentResults

_COMPONENT_KEYS = ("segmenter", "preprocess", "sampling", "descriptor", "parts", "encoding")
"""The keys under which a bare name can be the type of a plug-in."""


def _list_checkpoint_pins(experiment: ExperimentResults) -> list[dict[str, str]]:
    configurations = [result.configuration for result in experiment.results]
    configurations += [configuration for configuration, _ in experiment.failures]
    pipelines = (pipeline for configuration in configurations for pipeline in configuration.search.candidates)
    pins = dict.fromkeys(pin for pipeline in pipelines for pin in pipeline.config.checkpoints)
    return [pin.model_dump(exclude_none=True) for pin in pins]


def _replace_path_parameters(
    value: Any, key: str, parameters: Sequence[PathParameter], base_directory: Path, saved_paths: Mapping[Path, str]
) -> Any:
    """Return `value`, which is under `key` in a raw config, with the `saved_paths` of the plug-ins' `parameters`.

    A relative default is written out, since it would otherwise start from the results directory.
    """
    is_bare_name = key in _COMPONENT_KEYS and isinstance(value, str)
    if is_bare_name or isinstance(value, Mapping):
        mapping = {"type": value} if is_bare_name else value
        type_name = str(mapping.get("type")).casefold()
        defaults = {item.key: item.path for item in parameters if item.is_implicit and item.type_name == type_name}
        if is_bare_name and not defaults:
            return value
        return {
            name: _replace_path_parameters(item, str(name).rpartition(".")[2], parameters, base_directory, saved_paths)
            for name, item in {**mapping, **defaults, **mapping}.items()
        }
    if isinstance(value, list | tuple):
        return [_replace_path_parameters(item, key, parameters, base_directory, saved_paths) for item in value]
    if isinstance(value, str | Path):
        path = Path(os.path.abspath(base_directory / value))
        if any(parameter.key == key and parameter.path == path for parameter in parameters):
            return saved_paths[path]
    return value


def build_saved_config(
    experiment: ExperimentResults, output_directory: Path, copy_names: Mapping[Path, str]
) -> RawConfig:
    """Return the config of `experiment` with pinned networks, and with paths that start from `output_directory`.

    Parameters
    ----------
    experiment : ExperimentResults
    output_directory : Path
    copy_names : mapping of Path to str
        The name in `output_directory` of each plug-in file and data file that has a copy there.
    """
    inventory = experiment.plugins
    saved_paths = {
        parameter.path: copy_names.get(parameter.path) or format_relative_path(parameter.path, output_directory)
        for parameter in inventory.parameters
    }
    config = _replace_path_parameters(
        experiment.raw_config, "", inventory.parameters, inventory.base_directory, saved_paths
    )
    if origins := config.get("plugins"):
        config["plugins"] = [copy_names.get(Path(origin), origin) for origin in origins]
    if pins := _list_checkpoint_pins(experiment):
        config["checkpoints"] = pins
    return make_paths_relative(config, output_directory)
