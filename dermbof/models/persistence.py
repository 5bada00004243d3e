"""Reading and writing model files. docs/models.md describes the format."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dermbof import __version__
from dermbof.classifiers import svm  # noqa: F401  Defines the stored classifier of an adapted model.
from dermbof.config.loader import RawConfig, validate_config
from dermbof.config.paths import resolve_paths
from dermbof.config.schema import PLUGIN_REGISTRIES, Config
from dermbof.core.errors import InputError
from dermbof.core.messages import Message
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import deserialize_value, serialize_value
from dermbof.models.migrations import convert_format_1_state, migrate_config, upgrade_stored_value
from dermbof.models.pipeline import Pipeline, build_pipeline
from dermbof.plugins.base import list_user_components
from dermbof.plugins.loading import is_file_name
from dermbof.plugins.registry import PluginRegistry
from dermbof.stacking import adaptation  # noqa: F401  Any model may have been adapted, whatever its config.

MAGIC = b"dermbof model, format "
FORMAT_VERSION = 3
"""Increment it, and extend `migrations`, when a stored class's version or a descriptor's output changes."""
LESION_MODEL, PIXEL_MODEL = "lesions", "pixels"
_COMMAND_BY_KIND = {LESION_MODEL: "predict", PIXEL_MODEL: "segment --model"}


class ModelFile(NamedTuple):
    """The content of a model file.

    `bit_depth` is the bit depth of a pixel classifier's training files. A pipeline stores its bit depth in `state`.
    """

    pipeline: Pipeline
    state: Any
    warnings: list[Message]
    format_version: int
    bit_depth: int | None


def _replace_strings(value: Any, replacements: dict[str, str]) -> Any:
    """Apply `replacements` to the strings in nested lists and mapping values."""
    if isinstance(value, dict):
        return {key: _replace_strings(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value


def _list_input_files(config: Config) -> set[str]:
    """Return the paths that the descriptors and plug-ins read, which prediction needs too."""
    paths = {entry.descriptor.to_config()["file"] for entry in config.descriptor if entry.descriptor.reads_table}
    for plugin in list_user_components(config):
        paths.update(map(str, plugin.get_path_parameters().values()))
    return paths - {None}


def check_file_names(config: Config) -> None:
    """Raise InputError if two input files of components have the same name, since a model stores no directory."""
    path_by_name: dict[str, str] = {}
    for path in sorted(_list_input_files(config)):
        other_path = path_by_name.setdefault(Path(path).name, path)
        if other_path != path:
            raise InputError(f"a model stores only the name of a file. Rename {other_path} or {path}.")


def serialize_config(config: Config) -> RawConfig:
    """Return the config that a model stores.

    Every default is stored explicitly, so that a later change to it does not affect the model. Directories are removed
    from paths, since they are of no use on another machine and can contain people's names.
    """
    raw_config = config.model_dump(
        mode="json", exclude={"sweep", "tune", "validation", "permutations", "plugins", "subgroups"}
    )
    encodings = [raw_config["encoding"], *(entry.get("encoding", {}) for entry in raw_config["descriptor"])]
    mask_directories = dict.fromkeys(encoding["masks"] for encoding in encodings if encoding.get("masks"))
    replacements = {path: Path(path).name for path in _list_input_files(config)}
    replacements |= {directory: f"masks {number}" for number, directory in enumerate(mask_directories, 1)}
    for key in ("segmenter", "preprocess", "sampling", "descriptor", "encoding"):
        raw_config[key] = _replace_strings(raw_config[key], replacements)
    return raw_config | {"dataset": [Path(dataset.path).name or "data" for dataset in config.dataset]}


def serialize_model(kind: str, config: Config, state: Serializable, bit_depth: int | None = None) -> bytes:
    """Return the bytes of a model file, whose `kind` is `LESION_MODEL` or `PIXEL_MODEL`."""
    check_file_names(config)
    content: dict[str, Any] = {
        "dermbof": __version__,
        "kind": kind,
        "config": serialize_config(config),
        "plugins": {plugin.get_type_name(): plugin.user_code.origin for plugin in list_user_components(config)},
    }
    if bit_depth:
        content["bit_depth"] = bit_depth
    # The state is serialised separately, since its classes are defined only after the config's components are imported.
    content["learned"] = serialize_value(state)
    return MAGIC + b"%d\n" % FORMAT_VERSION + serialize_value(content)


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a file that starts with the header of a model."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _read_model_content(path: Path) -> tuple[int, dict[str, Any]]:
    """Return the format version and the top-level mapping."""
    try:
        with path.open("rb") as file:
            header = re.fullmatch(re.escape(MAGIC) + rb"(\d+)\n", file.readline(64))
            body = file.read() if header else b""
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if header is None:
        raise InputError(f"{path} is not a dermbof model")
    format_version = int(header[1])
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {format_version}, from a newer dermbof. This one reads up to {FORMAT_VERSION}."
        )
    try:
        content = deserialize_value(body)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict) or content.get("kind") not in _COMMAND_BY_KIND or "config" not in content:
        raise InputError(f"{path} is damaged: it holds no config")
    return format_version, content


def _check_network_digests(config: Config) -> list[Message]:
    """Return a warning for each network whose weights the model cannot verify."""
    networks = [entry.descriptor.get_network_metadata() for entry in config.descriptor]
    names = dict.fromkeys(network["model"] for network in networks if network and not network["digest"])
    return [
        Message.warning(f"this model does not record the weights of '{name}'. If they changed, its scores are wrong.")
        for name in names
    ]


def _load_plugins(path: Path, required_origins: dict[str, str], plugins: Iterable[Any]) -> PluginRegistry:
    """Load the user's `plugins`, and raise InputError if they lack one that the model at `path` needs.

    `required_origins` maps each required plug-in's name to the file or module that defined it in training.
    """
    plugins = resolve_paths({"plugins": list(plugins)}, os.getcwd())["plugins"]
    # A model stores a plug-in's path parameters as bare file names, which resolve in the first plug-in's directory.
    plugin_files = [plugin for plugin in plugins if isinstance(plugin, str) and is_file_name(plugin)]
    base_directory = os.path.dirname(plugin_files[0]) if plugin_files else "."
    registry = PluginRegistry(plugins, PLUGIN_REGISTRIES, allow_imports=False, base_directory=base_directory)
    for name, origin in required_origins.items():
        if not registry.list_kinds(name):
            raise InputError(
                f"{path} needs the plug-in '{name}', and a model imports nothing by itself. If you trust "
                f"that code, add --plugin {origin or 'FILE'}, or from Python, pass it to load_model in 'plugins'."
            )
    return registry


def _deserialize_state(content: dict[str, Any], format_version: int, pipeline: Pipeline) -> Any:
    if format_version == 1:
        serialized_state = serialize_value(convert_format_1_state(content, pipeline))
    else:
        serialized_state = content["learned"]
    if format_version < FORMAT_VERSION:
        serialized_state = serialize_value(deserialize_value(serialized_state, upgrade_stored_value))
    return deserialize_value(serialized_state)


def read_model_file(path: Path, kind: str, plugins: Iterable[Any] = ()) -> ModelFile:
    """Read a model file of any format. No code in the file is run, and no module that it names is imported.

    Parameters
    ----------
    path : Path
    kind : str
        `LESION_MODEL` or `PIXEL_MODEL`.
    plugins : iterable
        As in a config. They must provide the model's plug-ins.

    Raises
    ------
    InputError
        If the file is damaged, is of another kind, needs a newer dermbof, or needs a further plug-in.
    """
    format_version, content = _read_model_content(path)
    if content["kind"] != kind:
        command = _COMMAND_BY_KIND[content["kind"]]
        raise InputError(f"{path} labels {content['kind']}. Use it with 'dermbof {command}'.")
    registry = _load_plugins(path, content.get("plugins", {}), plugins)
    try:
        config = validate_config(migrate_config(content["config"], format_version) | {"plugins": registry})
    except InputError as error:
        raise InputError(f"{path} needs a newer dermbof, perhaps {content.get('dermbof')}. {error}") from error
    pipeline = build_pipeline(config)  # This imports every component whose stored classes the state can hold.
    try:
        state = _deserialize_state(content, format_version, pipeline)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged, or needs a newer dermbof: {error}") from error
    return ModelFile(pipeline, state, _check_network_digests(config), format_version, content.get("bit_depth"))
