"""The wrapper that gives every kind of user-defined component its cache key, error handling and pickling."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationInfo, model_validator

from dermbof.core.component import Component
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.images import hash_content
from dermbof.io.serialization import Array
from dermbof.plugins.dependencies import hash_path
from dermbof.plugins.user_code import UserCode, wrap_plugin_errors


class UserComponent(Component):
    """A mixin that precedes the user's class in the method resolution order, and so wraps its methods."""

    kind: ClassVar[str]
    """The `kind` of the registry that the component extends."""
    reserved_keys: ClassVar[tuple[str, ...]] = ("type",)
    """The config keys that cannot be parameters."""
    user_code: ClassVar[UserCode]
    registered_name: ClassVar[str]
    class_factory: ClassVar[Callable[[UserCode, str], type["UserComponent"]]]
    """Creates this class from `user_code` and `registered_name` in a worker process."""

    @classmethod
    def get_type_name(cls) -> str:
        return cls.registered_name

    def get_path_parameters(self) -> dict[str, Path]:
        """Return the parameters that are `Path` objects, by field name."""
        return {name: value for name, value in self if isinstance(value, Path)}

    @model_validator(mode="after")
    def _resolve_path_parameters(self, info: ValidationInfo) -> Self:
        if info.context:
            vars(self).update(
                {name: info.context.base_directory / path for name, path in self.get_path_parameters().items()}
            )
        return self

    def get_cache_key(self) -> str:
        paths = [str(value) for _, value in self if isinstance(value, str | Path)]
        file_digests = [hash_path(path) for path in paths if os.path.isfile(path)]
        source_digest = hash_source_code(type(self).__module__)
        return hash_values(self.to_config(), self.user_code.digest, file_digests, source_digest)

    def compute_reference_output(self, delta: int) -> Array:
        """Return a small numeric summary of the output for a fixed input, which a model stores to verify its plug-in.

        Parameters
        ----------
        delta
            The patch side δ with which the component is used, or 0.
        """
        raise NotImplementedError

    @contextmanager
    def _wrap_user_call(self) -> Iterator[None]:
        """Record the dependencies of the user code in the block, and convert its exceptions to `InputError`."""
        self.user_code.restore_imports()
        with wrap_plugin_errors(f"{self.get_type_name()} failed"), self.user_code.recorder.record_call():
            yield

    def __hash__(self) -> int:
        """Hash the name only, since a parameter can be a list."""
        return hash(self.registered_name)

    def _get_pickled_state(self) -> dict[str, Any]:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._get_pickled_state()
        return _unpickle_component, (type(self).class_factory, self.user_code, self.registered_name, state)


class TrialKeyedComponent(UserComponent):
    """A component whose cache key covers the files that it reads, because its results are cached without provenance.

    A key is needed before any real call, so code that may read files is first run on a fixed input.
    """

    @cached_property
    def _cache_key(self) -> str:
        if not self.user_code.references.may_read_files:
            return super().get_cache_key()
        output = b""
        with suppress(InputError):  # The files that the code read before it failed are still recorded.
            output = self.compute_reference_output(0).tobytes()
        return hash_values(super().get_cache_key(), self.user_code.recorder.hash_input_files(), hash_content(output))

    def get_cache_key(self) -> str:
        return self._cache_key

    def _get_pickled_state(self) -> dict[str, Any]:
        """Include the key, so that all workers use the same one."""
        return dict(self) | {"_cache_key": self._cache_key}


def _unpickle_component(
    class_factory: Callable[[UserCode, str], type[UserComponent]], code: UserCode, name: str, state: dict[str, Any]
) -> UserComponent:
    component_class = class_factory(code, name)
    component = component_class.model_construct(**state)
    vars(component).update(state)
    return component


def list_user_components(value: object) -> list[UserComponent]:
    """List the plug-ins in a config, a component, or a sequence of them, in order of appearance."""
    if isinstance(value, UserComponent):
        return [value]
    if isinstance(value, BaseModel):
        value = [item for _, item in value]
    if isinstance(value, list | tuple):
        return [component for item in value for component in list_user_components(item)]
    return []
