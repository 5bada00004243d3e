"""The kinds of plug-in: how each is recognised, and which classes wrap it."""

import inspect
from functools import lru_cache
from typing import Any

from dermbof.core.errors import InputError
from dermbof.descriptors.base import BagDescriptor, LesionDescriptor, PatchDescriptor
from dermbof.plugins import decorators
from dermbof.plugins.base import UserComponent
from dermbof.plugins.descriptor_functions import LesionFunctionDescriptor, PatchFunctionDescriptor
from dermbof.plugins.descriptors import OrderedMeasures, UserDescriptor
from dermbof.plugins.encodings import Encoding, UserEncoding
from dermbof.plugins.functions import FunctionComponent, create_class_from_function
from dermbof.plugins.image_stages import UserPreprocessor, UserSampler, UserSegmenter
from dermbof.plugins.user_code import UserCode

_CLASSES_BY_FUNCTION_KIND: dict[str, tuple[type[UserComponent], type[FunctionComponent]]] = {
    decorators.PATCH_KIND: (UserDescriptor, PatchFunctionDescriptor),
    decorators.LESION_KIND: (UserDescriptor, LesionFunctionDescriptor),
    decorators.PREPROCESSOR_KIND: (UserPreprocessor, UserPreprocessor),
    decorators.SEGMENTER_KIND: (UserSegmenter, UserSegmenter),
    decorators.SAMPLER_KIND: (UserSampler, UserSampler),
}
"""For each decorator, the wrapper, and the base of the class that is created from the function."""
_WRAPPER_BY_BASE_CLASS: dict[type, type[UserComponent]] = {
    PatchDescriptor: UserDescriptor,
    BagDescriptor: UserDescriptor,
    Encoding: UserEncoding,
}


def find_wrapper_class(value: object) -> type[UserComponent] | None:
    """Return the wrapper for a decorated function, or for a user's subclass of a public base class, or else None."""
    if not isinstance(value, type):
        function_kind = inspect.getattr_static(value, decorators.FUNCTION_KIND_ATTRIBUTE, None)
        return None if function_kind is None else _CLASSES_BY_FUNCTION_KIND[function_kind][0]
    if value.__module__.partition(".")[0] == "dermbof":
        return None
    return next((wrapper for base, wrapper in _WRAPPER_BY_BASE_CLASS.items() if issubclass(value, base)), None)


def is_plugin(value: object) -> bool:
    """Return whether `value` is a function or a class that defines a component."""
    return find_wrapper_class(value) is not None


def check_concrete(user_class: Any, kind: str, name: str) -> None:
    """Raise `InputError` if `user_class`, the plug-in of this `kind` and `name`, has an abstract method."""
    if abstract_methods := sorted(user_class.__abstractmethods__):
        raise InputError(f"the {kind} '{name}' lacks the method '{abstract_methods[0]}'")


@lru_cache(maxsize=256)
def create_component_class(code: UserCode, name: str) -> type[UserComponent]:
    """Create the wrapped component class, with the config type `name`, for code that `is_plugin` accepts.

    Raises
    ------
    InputError
        If the class is abstract, or the function's signature is invalid.
    """
    wrapper = find_wrapper_class(code.value)
    assert wrapper
    user_class = code.value
    if not isinstance(user_class, type):
        _, function_base = _CLASSES_BY_FUNCTION_KIND[getattr(code.value, decorators.FUNCTION_KIND_ATTRIBUTE)]
        user_class = create_class_from_function(code.value, name, wrapper.kind, function_base)
    check_concrete(user_class, wrapper.kind, name)
    mixins: list[type] = [] if issubclass(user_class, wrapper) else [wrapper]
    if issubclass(user_class, LesionDescriptor):
        mixins.append(OrderedMeasures)
    namespace = {"__module__": __name__, "__doc__": user_class.__doc__, "__hash__": UserComponent.__hash__}
    component_class: Any = type(user_class.__name__, (*mixins, user_class), namespace)
    component_class.user_code = code
    component_class.registered_name = name
    component_class.class_factory = create_component_class
    if wrapper is UserDescriptor:
        component_class.feature_names_by_config = {}
    return component_class


def check_parameter_names(component_class: type[UserComponent]) -> None:
    """Raise `InputError` if a parameter of `component_class` has the name of a reserved config key."""
    for key in (*component_class.model_fields, *component_class.get_config_keys()):
        if key in component_class.reserved_keys:
            raise InputError(
                f"the {component_class.kind} '{component_class.get_type_name()}' cannot have a parameter '{key}', "
                "since dermbof reserves that config key. Rename the parameter."
            )
