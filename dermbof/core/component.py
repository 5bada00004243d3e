"""The base classes of config sections and components, and the registry that maps a config `type` to its class."""

import importlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import core_schema

from dermbof.core.errors import format_suggestion
from dermbof.core.hashing import hash_source_code, hash_values

_TYPE_NAMES_BY_CLASS_PATH: dict[str, str] = {}
"""The config type of each built-in component, by the full dotted path of its class. Registries fill it."""


def ensure_list(value: object) -> Any:
    """Wrap `value` in a list, unless it is a list or a tuple, so that a config can give a single item."""
    return value if isinstance(value, list | tuple) else [value]


def format_config_value(value: Any) -> str:
    """Format a config value for a table cell, such as `color(space=lab)`. Parameters that are None are omitted."""
    if isinstance(value, dict):
        type_name = value.get("type", "")
        parameters = ", ".join(
            f"{key}={format_config_value(item)}" for key, item in value.items() if key != "type" and item is not None
        )
        return f"{type_name}({parameters})" if parameters else str(type_name)
    if isinstance(value, list):
        return f"[{', '.join(map(format_config_value, value))}]"
    return "" if value is None else str(value)


def _to_snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


class ConfigModel(BaseModel):
    """A validated, immutable section of a config."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def get_config_keys(cls) -> list[str]:
        """Return the keys that this section accepts, as a config spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Convert a shorthand, such as a bare path, to the full mapping."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        value = cls._expand_shorthand(value)
        if isinstance(value, dict):
            valid_keys = cls.get_config_keys()
            messages = [
                f"unknown key '{key}'. {format_suggestion(key, valid_keys)}" for key in value if key not in valid_keys
            ]
            if messages:
                raise ValueError(" ".join(messages))
        return value


class Component(ConfigModel):
    """One method for a pipeline stage, with its parameters as fields. A config selects it by `type`."""

    @classmethod
    def get_type_name(cls) -> str:
        """Return the `type` that selects this class in a config.

        It is the name under which a `Registry` lists the class. For any other class, such as a plug-in's, it is the
        class name in snake case.
        """
        return _TYPE_NAMES_BY_CLASS_PATH.get(f"{cls.__module__}.{cls.__name__}") or _to_snake_case(cls.__name__)

    def to_config(self) -> dict[str, Any]:
        """Return the config mapping of this component: its `type` and every parameter."""
        return {"type": self.get_type_name(), **self.model_dump(mode="json", by_alias=True)}

    def get_display_name(self) -> str:
        """Return the name that tables and figures show."""
        return self.get_type_name()

    def format_label(self) -> str:
        """Format the type name with those parameters that are neither empty nor `none`."""
        return format_config_value(
            {key: value for key, value in self.to_config().items() if value not in (None, "none", {}, [])}
        )

    def get_cache_key(self) -> str:
        """Return a digest of the parameters and of the source code that uses them."""
        return hash_values(self.to_config(), hash_source_code(type(self).__module__))


class PluginProvider(Protocol):
    """A source of user-defined components. It is passed to pydantic as the validation context of a config."""

    def find_component(self, kind: str, name: str) -> type[Component] | None:
        """Return the class with the type `name` for the registry `kind`, or None if there is none."""

    def list_type_names(self, kind: str) -> list[str]:
        """Return the type names that are available for the registry `kind`."""


class Registry:
    """The built-in components that one config key accepts. A class is imported only when a config names it.

    As `Annotated` metadata, a registry makes a pydantic field accept a type name, or a mapping with `type`.

    Parameters
    ----------
    kind
        What error messages and the JSON Schema call these components.
    locations
        For each type name, the dotted path of its class below `dermbof`. Type names are written to configs and model
        files and hashed into seeds, so they must not change. Classes can be renamed and moved, provided that importing
        the class also imports its registry.
    """

    def __init__(self, kind: str, locations: Mapping[str, str]) -> None:
        self.kind = kind
        self.locations = dict(locations)
        _TYPE_NAMES_BY_CLASS_PATH.update({f"dermbof.{location}": name for name, location in locations.items()})

    def __getitem__(self, name: str) -> type[Component]:
        module_name, _, class_name = self.locations[name].rpartition(".")
        return getattr(importlib.import_module(f"dermbof.{module_name}"), class_name)

    def __contains__(self, name: object) -> bool:
        return name in self.locations

    def __len__(self) -> int:
        return len(self.locations)

    def __iter__(self) -> Iterator[str]:
        return iter(self.locations)

    def _resolve_class(self, name: str, plugins: PluginProvider | None) -> type[Component]:
        if name.casefold() in self:
            return self[name.casefold()]
        if plugins and (component_class := plugins.find_component(self.kind, name.casefold())):
            return component_class
        valid_names = list(self)
        if plugins:
            valid_names += plugins.list_type_names(self.kind)
        raise ValueError(f"unknown {self.kind} '{name}'. {format_suggestion(name, valid_names)}")

    def create_component(self, value: object, plugins: PluginProvider | None = None) -> Any:
        """Create the component that a config value describes.

        Parameters
        ----------
        value
            A type name, a mapping of `type` and parameters, or a component, which is returned unchanged.
        plugins
            Searched for a type name that is not built in.

        Raises
        ------
        ValueError
            If the type is missing or unknown, or a parameter is invalid.
        """
        if isinstance(value, Component):
            return value
        parameters = dict(value) if isinstance(value, dict) else {"type": value}
        name = parameters.pop("type", None)
        if not isinstance(name, str):
            raise ValueError(f"give a name, or a mapping with 'type'. {format_suggestion('', self)}")
        component_class = self._resolve_class(name, plugins)
        valid_keys = component_class.get_config_keys()
        unknown_keys = [key for key in parameters if key not in valid_keys]
        for key in unknown_keys:
            if accepting_types := [other for other in self if key in self[other].get_config_keys()]:
                raise ValueError(
                    f"'{key}' is a parameter of {' and '.join(accepting_types[:3])}, not of {name}. "
                    + format_suggestion(key, valid_keys)
                )
        return component_class.model_validate(parameters, context=plugins)

    def __get_pydantic_core_schema__(self, _source: object, _handler: object) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(lambda component: component.to_config())
        return core_schema.with_info_plain_validator_function(
            lambda value, info: self.create_component(value, info.context), serialization=serializer
        )

    def __get_pydantic_json_schema__(self, _schema: object, _handler: object) -> dict[str, str]:
        return {"registry": self.kind}
