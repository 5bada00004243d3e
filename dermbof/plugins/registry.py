"""The registry of one config's or one command's plug-ins. Nothing is registered globally."""

import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import metadata
from itertools import count
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from dermbof.core.component import Component, Registry
from dermbof.core.errors import InputError
from dermbof.plugins import loading
from dermbof.plugins.base import UserComponent
from dermbof.plugins.kinds import (
    check_concrete,
    check_parameter_names,
    create_component_class,
    find_wrapper_class,
    is_plugin,
)
from dermbof.plugins.user_code import UserCode, wrap_plugin_errors

ENTRY_POINT_GROUP = "dermbof.components"


def _derive_type_name(plugin: Any) -> str:
    """Return the config type name of a plug-in class or function. A lambda gets the name `function`."""
    is_component = inspect.isclass(plugin) and issubclass(plugin, Component)
    name: str = plugin.get_type_name() if is_component else getattr(plugin, "__name__", "")
    return name.casefold() if name.isidentifier() else "function"


def _get_kind(plugin: Any) -> str:
    wrapper = find_wrapper_class(plugin)
    assert wrapper
    return wrapper.kind


def _generate_numbered_names(base_name: str) -> Iterator[str]:
    yield base_name
    for number in count(2):
        yield f"{base_name}_{number}"


def _find_plugins(module: ModuleType) -> list[Any]:
    return [value for name, value in vars(module).items() if not name.startswith("_") and is_plugin(value)]


class PluginRegistry:
    """User-defined components and estimators, by the name that a config gives them.

    Parameters
    ----------
    plugins
        What to load: file paths, module names, modules, decorated functions or component classes.
    builtin_registries
        A plug-in must not use a type name from the registry of its kind.
    allow_imports
        Whether a config may name code outside `plugins`, through an entry point or an estimator's import path. It is
        False for a model file, which must not cause any code to run.
    base_directory
        The directory that the plug-ins' relative `Path` parameters start from.

    Attributes
    ----------
    origins
        The file paths and module names among `plugins`.
    files
        The files among `plugins`, with the content that was executed.
    """

    def __init__(
        self,
        plugins: Iterable[Any] = (),
        builtin_registries: Iterable[Registry] = (),
        allow_imports: bool = True,
        base_directory: str = ".",
    ) -> None:
        self.allow_imports = allow_imports
        self.base_directory = Path(base_directory).absolute()
        self.origins: list[str] = []
        self.files: list[loading.PluginFile] = []
        self._builtin_registries = {registry.kind: registry for registry in builtin_registries}
        self._code_by_object_id: dict[int, UserCode] = {}
        self._classes_by_kind: dict[str, dict[str, type[UserComponent]]] = defaultdict(dict)
        self._abstract_classes: dict[tuple[str, str], type] = {}
        self._modules: dict[str, ModuleType] = {}
        self._estimators: dict[str, UserCode] = {}
        for plugin in plugins:
            self._add_plugin(plugin)

    def _add_plugin(self, plugin: Any) -> None:
        if isinstance(plugin, ModuleType):
            self._add_module(plugin, plugin.__name__)
        elif is_plugin(plugin):
            self.register_component(plugin)
        elif not isinstance(plugin, str | Path) or not plugin:
            raise InputError(f"plugins: give files or module names, not {plugin!r:.60}")
        elif isinstance(plugin, Path) or loading.is_file_name(plugin):
            self.origins.append(str(plugin))
            with loading.open_plugin_file(Path(plugin)) as file:
                self.files.append(file)
                self._add_module(file.execute(), Path(plugin).name)
        else:
            self.origins.append(plugin)
            self._add_module(loading.import_plugin_module(plugin), plugin)

    def _add_module(self, module: ModuleType, origin: str) -> None:
        self._modules[origin.removesuffix(".py")] = module
        for value in _find_plugins(module):
            if inspect.isabstract(value):  # It may be the base of other classes, so it is an error only if it is used.
                self._abstract_classes[_get_kind(value), _derive_type_name(value)] = value
            else:
                self._add_component(_derive_type_name(value), UserCode(value, origin))

    def _add_component(self, name: str, code: UserCode) -> None:
        kind = _get_kind(code.value)
        classes = self._classes_by_kind[kind]
        existing = classes.get(name)
        if name in self._builtin_registries.get(kind, ()):
            raise InputError(f"{code.origin or 'plugins'}: '{name}' is the name of a built-in {kind}. Rename it.")
        if existing and existing.user_code.digest != code.digest:
            raise InputError(f"{existing.user_code.origin} and {code.origin} both have the {kind} '{name}'")
        classes[name] = existing or create_component_class(code, name)
        if self.allow_imports:  # Skipped for a model file, whose plug-in may use a key that was reserved later.
            check_parameter_names(classes[name])

    def _get_user_code(self, value: Any) -> UserCode:
        """Return the `UserCode` of `value`, which is created once per object."""
        if id(value) not in self._code_by_object_id:
            self._code_by_object_id[id(value)] = UserCode(value)
        return self._code_by_object_id[id(value)]

    def register_component(self, plugin: Any) -> str:
        """Register a decorated function or a component class, and return its type name.

        Different plug-ins of the same kind and name, such as closures, get the suffixes `_2`, `_3` and so on.
        """
        code = self._get_user_code(plugin)
        classes = self._classes_by_kind[_get_kind(plugin)]
        for name in _generate_numbered_names(_derive_type_name(plugin)):
            if name not in classes or classes[name].user_code.digest == code.digest:
                break
        self._add_component(name, code)
        return name

    def register_estimator(self, estimator: Any) -> str:
        """Register a scikit-learn-compatible classifier or its class, and return a unique name for it."""
        code = self._get_user_code(estimator)
        for name in _generate_numbered_names(getattr(estimator, "__name__", type(estimator).__name__)):
            if self._estimators.setdefault(name, code).digest == code.digest:
                break
        return name

    def resolve_estimator(self, name: str) -> UserCode:
        """Find an estimator by its registered name, else in a loaded plug-in (`mine.Forest`), else by importing it."""
        if name not in self._estimators:
            origin, _, attribute_name = name.rpartition(".")
            module = self._modules.get(origin)
            with wrap_plugin_errors(f"'{name}' cannot be imported"):
                estimator = getattr(module, attribute_name) if module else pkgutil.resolve_name(name)
            # Only the plug-in's package is fingerprinted as user code, not the library of the estimator's class.
            self._estimators[name] = UserCode(estimator, origin, module.__name__) if module else UserCode(estimator)
        return self._estimators[name]

    @cached_property
    def _entry_points(self) -> list[metadata.EntryPoint]:
        return list(metadata.entry_points(group=ENTRY_POINT_GROUP)) if self.allow_imports else []

    def _load_entry_points(self, name: str) -> None:
        """Load the entry point called `name`, or, if there is none, every entry point that is a module."""
        entry_points = [entry_point for entry_point in self._entry_points if entry_point.name.casefold() == name]
        if not entry_points:
            entry_points = [entry_point for entry_point in self._entry_points if not entry_point.attr]
        for entry_point in entry_points:
            module = loading.import_plugin_module(entry_point.module)
            if not entry_point.attr:
                self._add_module(module, entry_point.module)
                continue
            with wrap_plugin_errors(f"the entry point '{entry_point.name}' cannot be loaded"):
                plugin = attrgetter(entry_point.attr)(module)
            if not is_plugin(plugin):
                raise InputError(
                    f"the entry point '{entry_point.name}' is neither a decorated function nor a descriptor or encoding"
                )
            self._add_component(name, UserCode(plugin, entry_point.module))

    def list_kinds(self, name: str) -> list[str]:
        """Return the kinds of the loaded plug-ins with the type `name`."""
        return [kind for kind, classes in self._classes_by_kind.items() if name in classes]

    def find_component(self, kind: str, name: str) -> type[Component] | None:
        """Return the class with the type `name` for the registry `kind`, loading entry points if necessary."""
        if kind not in self._builtin_registries:
            return None
        classes = self._classes_by_kind[kind]
        if name not in classes:
            self._load_entry_points(name)
        if name not in classes and (kind, name) in self._abstract_classes:
            check_concrete(self._abstract_classes[kind, name], kind, name)
        if name not in classes and (other_kinds := self.list_kinds(name)):
            raise ValueError(f"the plug-in '{name}' is of the kind '{other_kinds[0]}', not '{kind}'")
        return classes.get(name)

    def list_type_names(self, kind: str) -> list[str]:
        """Return the type names for the registry `kind`, and those of entry points, whose kind is not yet known."""
        if kind not in self._builtin_registries:
            return []
        entry_point_names = [entry_point.name for entry_point in self._entry_points if entry_point.attr]
        return [*self._classes_by_kind[kind], *entry_point_names]
