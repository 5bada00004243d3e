"""The base class of typed values in cache entries and model files, and the lookup of their classes by stored name."""

from dataclasses import fields
from typing import Any, ClassVar

NAME_KEY = "stored as"
VERSION_KEY = "stored version"
_CLASSES_BY_NAME: dict[str, type["Serializable"]] = {}


class Serializable:
    """The base of a dataclass whose fields are arrays, plain values and other `Serializable` objects.

    The parameters are class keywords, as in `class Scaling(Serializable, name="scaling", version=1)`.

    Parameters
    ----------
    name
        The type name that is written to files, so that the class can be renamed or moved. Abstract classes omit it.
    version
        Increment it when the fields or their meaning change, and add a migration to `models/migrations.py`.
    field_keys
        The stored key of each field whose Python name differs from it, so that fields can be renamed too.
    """

    _stored_as: ClassVar[tuple[str, int]]
    _field_keys: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, name: str = "", version: int = 0, field_keys: dict[str, str] | None = None) -> None:
        cls._field_keys = cls._field_keys | (field_keys or {})
        if name:
            cls._stored_as = name, version
            _CLASSES_BY_NAME[name] = cls

    def to_mapping(self) -> dict[str, Any]:
        """Return the type name, the version, and each field's value under its stored key."""
        name, version = self._stored_as
        field_names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        values = {self._field_keys.get(field_name, field_name): getattr(self, field_name) for field_name in field_names}
        return {NAME_KEY: name, VERSION_KEY: version, **values}


def deserialize_object(mapping: dict[str, Any]) -> Any:
    """Invert `Serializable.to_mapping`. A mapping without a type name is returned unchanged.

    Nothing is imported: only classes that are already defined can be instantiated.

    Raises
    ------
    ValueError
        If no class has the stored name and version.
    """
    if NAME_KEY not in mapping:
        return mapping
    name, version = mapping.pop(NAME_KEY), mapping.pop(VERSION_KEY)
    cls = _CLASSES_BY_NAME.get(name)
    if cls is None or cls._stored_as != (name, version):
        raise ValueError(f"this dermbof does not support version {version} of '{name}'")
    field_names = {key: field_name for field_name, key in cls._field_keys.items()}
    return cls(**{field_names.get(key, key): value for key, value in mapping.items()})
