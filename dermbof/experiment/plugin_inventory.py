"""List the plug-ins of a run, with the files that they read and the versions of their packages."""

import inspect
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dermbof.classifiers.sklearn_adapter import Sklearn
from dermbof.core.hashing import hash_values
from dermbof.datasets.images import hash_content
from dermbof.features.extraction import compute_bag_key
from dermbof.features.provenance import get_plugin_code, load_manifests
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec, deduplicate_specs
from dermbof.model_selection.search import GridSearch
from dermbof.plugins.base import UserComponent, list_user_components
from dermbof.plugins.dependencies import Manifest, hash_path
from dermbof.plugins.loading import PluginFile, normalize_path
from dermbof.plugins.registry import PluginRegistry
from dermbof.plugins.sources import is_user_file
from dermbof.plugins.user_code import UserCode


class PathParameter(NamedTuple):
    """The `Path` parameter `key` of the plug-in `type_name`. If `is_implicit`, it has a relative default value."""

    type_name: str
    key: str
    path: Path
    is_implicit: bool


class PluginRecord(NamedTuple):
    """An entry of `plugins` in `run.json`. `kind` is `file`, `module` or `object`, and only a module has a version."""

    kind: str
    name: str
    digest: str
    version: str = ""


@dataclass(frozen=True)
class PluginInventory:
    """Everything outside the config and the data on which the plug-ins of a run depend.

    Attributes
    ----------
    files : sequence of PluginFile
    data_digests : dict of str to str
        The digest that each file had when a call read it, by the path with which it was opened.
    parameters : sequence of PathParameter
    modules : sequence of PluginRecord
        The components and estimators that were imported from a module or an entry point.
    object_sources : dict of str to str
        The source text of each component or estimator that was passed from Python, by its name in the config.
    base_directory : Path
        The directory that relative `Path` parameters start from.
    """

    files: Sequence[PluginFile] = ()
    data_digests: dict[str, str] = field(default_factory=dict)
    parameters: Sequence[PathParameter] = ()
    modules: Sequence[PluginRecord] = ()
    object_sources: dict[str, str] = field(default_factory=dict)
    base_directory: Path = Path()

    def list_records(self) -> list[PluginRecord]:
        """Return a record of each file, module and object. A file is named without its directory, as its copy is."""
        digests = dict(self.data_digests)
        for file in self.files:
            for path, content in (*file.sources.items(), *file.data_files.items()):
                digests[str(path)] = hash_path(str(path)) if content is None else hash_content(content)
        records = [PluginRecord("file", os.path.basename(path), digest) for path, digest in digests.items()]
        records += [PluginRecord("object", name, hash_values(text)) for name, text in self.object_sources.items()]
        return sorted({*records, *self.modules})


def _find_version(module_name: str) -> str:
    """Return the version of the package that contains `module_name`, or "" if it has none."""
    package = module_name.partition(".")[0]
    if version := getattr(sys.modules.get(package), "__version__", None):
        return str(version)
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(metadata.packages_distributions().get(package, [package])[0])
    return ""


def _read_source_text(value: object) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(value)  # type: ignore[arg-type]
    if inspect.isroutine(value) or inspect.isclass(value):  # Its repr may hold a memory address.
        return f"# The source of {value.__qualname__} is not available.\n"
    return f"{value!r}\n"


def _list_path_parameters(components: Iterable[UserComponent]) -> list[PathParameter]:
    parameters = []
    for component in components:
        for name, path in component.get_path_parameters().items():
            field_info = type(component).model_fields[name]
            is_default = name not in component.model_fields_set and isinstance(field_info.default, str | Path)
            is_implicit = is_default and not os.path.isabs(field_info.default)
            key = field_info.alias or name
            parameters.append(PathParameter(component.get_type_name(), key, Path(os.path.abspath(path)), is_implicit))
    return list(dict.fromkeys(parameters))


def _load_bag_manifests(samples: SampleTable, spec: FeatureSpec) -> list[Manifest]:
    rows = zip(samples.image_keys, samples.bag_digests.get(spec.key, ()), strict=False)
    return load_manifests(samples.cache, {compute_bag_key(key, spec): digest.decode() for key, digest in rows})


def _merge_manifests(
    manifests: Sequence[Manifest], parameters: Sequence[PathParameter], files: Sequence[PluginFile]
) -> dict[str, str]:
    """Return the digest of each data file of the plug-ins, by path."""
    digests = {str(parameter.path): hash_path(str(parameter.path)) for parameter in parameters}
    for manifest in manifests:
        digests |= {normalize_path(path): digest for path, digest in manifest["files"].items()}
    # A path that has a digest but does not exist was deleted during the run.
    paths = [path for path, digest in digests.items() if is_user_file(path) or (digest and not os.path.exists(path))]
    # A manifest looks for each name in the code in the working directory too. If that file was not opened, and the
    # name also matches a parameter or a file that is found through `__file__`, it is not a dependency.
    opened_paths = {path for manifest in manifests for path in manifest["opened_files"]}
    matched_names = {parameter.path.name for parameter in parameters}
    if any(file.uses_own_path for file in files):
        matched_names.update(os.path.basename(path) for path in paths if os.path.isabs(path))
    return {
        path: digests[path]
        for path in paths
        if os.path.isabs(path) or path in opened_paths or os.path.basename(path) not in matched_names
    }


def collect_plugin_inventory(
    registry: PluginRegistry, searches: Sequence[GridSearch], sample_tables: Sequence[SampleTable]
) -> PluginInventory:
    """List the plug-ins of `searches` after they have run on `sample_tables`.

    The files that a plug-in read in a worker process, or in the run that filled the cache, are looked up in the cache.
    """
    pipelines = [pipeline for search in searches for pipeline in search.candidates]
    components = list_user_components([[search.config for search in searches], [item.config for item in pipelines]])
    code_by_name: dict[tuple[str, int], UserCode] = {
        (component.get_type_name(), id(component.user_code)): component.user_code for component in components
    }
    for classifier in (classifier for pipeline in pipelines for classifier in pipeline.get_classifiers()):
        if isinstance(classifier, Sklearn):
            code = registry.resolve_estimator(classifier.estimator)
            code_by_name[classifier.estimator, id(code)] = code

    file_origins = {origin for file in registry.files for origin in (file.path.name, file.path.stem)}
    modules, object_sources = [], {}
    for (name, _), code in code_by_name.items():
        module_name = code.origin or name.replace(":", ".").rpartition(".")[0]
        if not module_name:
            object_sources[name] = _read_source_text(code.value)
        elif module_name not in file_origins:
            digest = hash_values(sorted(map(hash_path, code.references.source_paths)))
            full_name = name if name.startswith(f"{module_name}.") else f"{module_name}:{name}"
            modules.append(PluginRecord("module", full_name, digest, _find_version(module_name)))

    parameters = _list_path_parameters(components)
    manifests = [code.recorder.build_manifest() for code in code_by_name.values()]
    specs = deduplicate_specs(spec for search in searches for spec in search.get_feature_specs())
    for spec in specs:
        if any(code.references.may_read_files for code in get_plugin_code(spec)):
            manifests += [manifest for samples in sample_tables for manifest in _load_bag_manifests(samples, spec)]
    data_digests = _merge_manifests(manifests, parameters, registry.files)
    return PluginInventory(registry.files, data_digests, parameters, modules, object_sources, registry.base_directory)
