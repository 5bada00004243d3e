"""Fingerprints of user-defined functions and classes, for cache keys.

A fingerprint is computed from the objects in memory, not from files, since a notebook has no file and an imported
module may be older than its file. It covers the bytecode and, recursively, everything that the code refers to: helpers,
constants, arrays and imports. An installed library is represented by its version. The content of data files is tracked
by `dermbof.plugins.dependencies`.
"""

import ast
import copyreg
import dis
import importlib
import importlib.util
import inspect
import io
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import xxhash
from numpy.lib.npyio import NpzFile

from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.images import hash_file

_LIBRARY_DIRECTORIES = tuple(
    os.path.join(directory, "")
    for directory in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
)
_STATELESS_MODULES = ("_thread", "_io", "threading")
"""The modules of locks and open files, which cannot be pickled but hold no settings."""
_AUDITED_PACKAGES = (sys.stdlib_module_names | {"dermbof", "numpy", "pydantic", "pydantic_core"}) - {
    *("concurrent", "ctypes", "dbm", "http", "multiprocessing", "shelve", "socket", "sqlite3", "subprocess", "urllib")
}
"""Packages that read data only in this process and through Python's `open`, which raises an audit event."""
_UNAUDITED_NAMES = frozenset("exists is_file is_dir isfile isdir getsize stat popen system".split())
"""Functions of `_AUDITED_PACKAGES` whose results depend on the file system, but which raise no `open` event."""
_WORKING_DIRECTORY_NAMES = frozenset("cwd getcwd absolute abspath resolve realpath".split())
_READER_NAME_PATTERN = re.compile(r"(?i)(?<!th)read|load|from_?file|genfrom|memmap|^file")
_WRITER_NAME_PATTERN = re.compile(r"write|save|dump|touch|to_csv|print")
_FILE_NAME_PATTERN = re.compile(r".*[^/.]\.[A-Za-z]\w{0,11}")
_MAX_PATH_LENGTH = 1024


@dataclass(frozen=True)
class References:
    """The files and environment variables that plug-in code refers to, as found by `Fingerprint`."""

    named_paths: frozenset[str]
    """The files that the code's string and `Path` values may name. They need not exist."""
    output_paths: frozenset[str]
    """The files that the code's file objects have open for writing."""
    source_paths: frozenset[str]
    """The source files of the user's modules."""
    environment_names: frozenset[str]
    uses_working_directory: bool
    has_unaudited_access: bool
    """Whether the code can read a file without an audit event, as cv2.imread and h5py do."""
    may_read_files: bool
    """Whether the code calls a reading function, or else opens or names a file and calls no writing function."""


def is_library_file(path: str) -> bool:
    """Return whether `path` is in the standard library or in a site-packages directory."""
    return path.startswith(_LIBRARY_DIRECTORIES)


def _get_library_version(name: str) -> str:
    """Return the version of the library that contains the module `name`, or else its modification time."""
    package = name.partition(".")[0]
    if package == "dermbof":
        return hash_source_code(name)
    if package in sys.stdlib_module_names:
        return sys.version.split()[0]
    module = sys.modules.get(package)
    if version := getattr(module, "__version__", None):
        return str(version)
    file = getattr(module, "__file__", None)
    return str(os.stat(file).st_mtime_ns) if file and os.path.exists(file) else ""


def _find_package(function: Any) -> str:
    """Return the top-level package of a compiled function, or "" if it has no `__module__`, as in OpenCV."""
    module = getattr(function, "__module__", None)
    if module is None and not inspect.isbuiltin(function):  # A NumPy ufunc.
        module = type(function).__module__
    return (module or "").partition(".")[0]


def _find_string_literals(source_path: str) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(Path(source_path).read_bytes()))
    except (OSError, SyntaxError, ValueError):  # A compiled extension, or a file that was edited after the import.
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and, recursively, the code of the functions and comprehensions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code_objects(constant)


def _find_local_imports(function: FunctionType) -> Iterator[str]:
    """Yield the full name of each module, and of each name from a module, that `function` imports when it is called."""
    package = function.__globals__.get("__package__")
    for code in _walk_code_objects(function.__code__):
        instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname != "IMPORT_NAME":
                continue
            # The two preceding instructions push the number of leading dots and the imported names.
            level = instructions[index - 2].argval
            names = instructions[index - 1].argval or ()
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * level + instruction.argval, package)
                yield module
                yield from (f"{module}.{name}" for name in names)


class Fingerprint:
    """The digest of an object and of everything that it refers to.

    Parameters
    ----------
    value
        A function, a class or any other object.
    source_module
        The name of the module that `value` was just loaded from, or "" if it was passed from Python. The module's
        package counts as user code, even if it is installed.

    Attributes
    ----------
    digest
        Changes whenever the behaviour of `value` may have changed.
    modules
        The user's modules that the traversal reached, by name.
    local_imports
        Those of `modules` that a function imports only when it is called.
    """

    def __init__(self, value: object, source_module: str = "") -> None:
        self._user_package = source_module.partition(".")[0]
        self.modules: dict[str, ModuleType] = {}
        self.local_imports: dict[str, ModuleType] = {}
        self._visited: dict[int, tuple[int, object]] = {}
        self._has_hidden_state = False
        self._strings: set[str] = set()
        self._identifiers: set[str] = set()
        self._packages: set[str] = set()
        self._output_paths: set[str] = set()
        self.digest = hash_values(self._encode_value(value), self._encode_hidden_state())

    def collect_references(self) -> References:
        """Return the files and environment variables that the value may use."""
        sources = {file for module in self.modules.values() if (file := getattr(module, "__file__", None))}
        strings = set(self._strings)
        if self._has_hidden_state:  # Such an object may have been loaded from a file at import.
            strings.update(string for source in sources for string in _find_string_literals(source))
        strings = {string for string in strings if 0 < len(string) <= _MAX_PATH_LENGTH and string.isprintable()}
        environment_names = set()
        if self._identifiers & {"environ", "getenv"}:
            environment_names = set(filter(str.isidentifier, strings))
            strings.update(os.environ[name] for name in environment_names if name in os.environ)
        roots = {"", *map(os.path.dirname, sources)}
        paths = {os.path.join(root, string) for root in roots for string in strings}
        directories = roots | set(filter(os.path.isdir, paths))
        file_names = list(filter(_FILE_NAME_PATTERN.fullmatch, strings))
        named_paths = {os.path.join(directory, name) for directory in directories for name in file_names}
        named_paths.update(filter(os.path.isfile, paths))
        uses_files = "open" in self._identifiers or any(map(os.path.isfile, named_paths))
        has_reader = any(map(_READER_NAME_PATTERN.search, self._identifiers))
        has_writer = any(map(_WRITER_NAME_PATTERN.search, self._identifiers))
        return References(
            named_paths=frozenset(path for path in named_paths if not path.endswith(".py") and not os.path.isdir(path)),
            output_paths=frozenset(self._output_paths),
            source_paths=frozenset(sources),
            environment_names=frozenset(environment_names),
            uses_working_directory=bool(self._identifiers & _WORKING_DIRECTORY_NAMES),
            has_unaudited_access=bool(self._packages - _AUDITED_PACKAGES or self._identifiers & _UNAUDITED_NAMES),
            may_read_files=has_reader or (uses_files and not has_writer),
        )

    def _encode_hidden_state(self) -> object:
        """Represent objects that do not expose their state, such as OpenCV's, by the source files that created them.

        Code without a file gets a random value, and so is not cached across runs.
        """
        if not self._has_hidden_state:
            return None
        files = [getattr(module, "__file__", None) for module in self.modules.values()]
        if not (self._user_package and files and all(files)):
            return os.urandom(16).hex()
        return sorted(hash_file(str(file)) for file in files)

    def _is_library(self, name: str | None) -> bool:
        """Return whether the module `name` is library code, and record it in `_packages` or `modules`."""
        package = (name or "").partition(".")[0]
        if package == "dermbof" or package in sys.builtin_module_names:
            return True
        module = sys.modules.get(name or "")
        if module is None or package == "__main__":
            return False
        location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
        if package != self._user_package and (location is None or is_library_file(location)):
            self._packages.add(package)
            return True
        self.modules[module.__name__] = module
        return False

    def _encode_value(self, value: Any) -> object:
        """Convert `value` to JSON-serializable data that changes whenever `value` does."""
        if issubclass(type(value), str | PurePath):
            self._strings.add(os.fspath(value))
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return xxhash.xxh3_128_hexdigest(value)
        if type(value) in (tuple, frozenset):  # Python may intern these, so `id` must not affect the digest.
            return self._encode_data(value)
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value  # The reference prevents reuse of the id.
        if isinstance(value, ModuleType):
            return self._encode_module(value)
        if isinstance(value, FunctionType):
            return self._encode_function(value)
        if isinstance(value, type):
            return self._encode_class(value)
        if isinstance(value, CodeType):
            return [
                self._encode_value(part) for part in (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            ]
        return self._encode_data(value)

    def _encode_module(self, module: ModuleType) -> object:
        if self._is_library(module.__name__):
            return module.__name__, _get_library_version(module.__name__)
        return [
            (name, self._encode_value(item)) for name, item in list(vars(module).items()) if not name.startswith("__")
        ]

    def _encode_function(self, function: FunctionType) -> object:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                closure.append(self._encode_value(cell.cell_contents))
        module_name = function.__globals__.get("__name__", "")
        if self._is_library(module_name):  # The closure of a library's wrapper may hold a user function.
            return function.__qualname__, _get_library_version(module_name), closure
        names = dict.fromkeys(name for code in _walk_code_objects(function.__code__) for name in code.co_names)
        self._identifiers.update(names)
        global_values = [
            (name, self._encode_value(function.__globals__[name])) for name in names if name in function.__globals__
        ]
        imports = [self._encode_import(name) for name in _find_local_imports(function)]
        defaults = self._encode_value((function.__defaults__, function.__kwdefaults__, function.__dict__))
        # The trailing empty list must remain, or the digest would differ from the one in existing model files.
        return self._encode_value(function.__code__), defaults, closure, global_values, imports, []

    def _encode_import(self, name: str) -> object:
        try:
            module = importlib.import_module(name)
        except Exception:  # `name` is an attribute of a module, or the function itself will raise this error.
            return None
        if not self._is_library(name):
            self.local_imports[name] = module
        return self._encode_value(module)

    def _encode_class(self, cls: type) -> object:
        if self._is_library(cls.__module__):
            return cls.__module__, cls.__qualname__, _get_library_version(cls.__module__)
        # Of the attributes that Python and pydantic add to a class, only the field defaults affect its behaviour.
        attributes = {
            name: item
            for name, item in vars(cls).items()
            if inspect.isfunction(item) or not name.startswith(("__", "_abc_", "model_config"))
        }
        fields = {**getattr(cls, "__pydantic_fields__", {}), **getattr(cls, "__private_attributes__", {})}
        defaults = {name: (field.default, field.default_factory) for name, field in fields.items()}
        return (
            cls.__qualname__,
            self._encode_value(cls.__bases__),
            self._encode_data(attributes),
            self._encode_data(defaults),
        )

    def _encode_data(self, value: Any) -> object:
        """Encode a container, an array, a wrapper of a function, or else the pickle state of `value`."""
        if type(value) in (list, tuple):
            return [self._encode_value(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(hash_values(self._encode_value(item)) for item in value)
        if type(value) in (dict, MappingProxyType, NpzFile):
            return [(self._encode_value(key), self._encode_value(item)) for key, item in list(value.items())]
        if type(value) is np.ndarray and value.dtype.kind in "biufcSU":
            return value.dtype.str, value.shape, self._encode_value(value.tobytes())
        if isinstance(value, property):
            return self._encode_value(value.fget)
        if isinstance(value, cached_property):
            return self._encode_value(value.func)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # Numba, lru_cache, staticmethod.
            if hasattr(value, "cache_clear") and not self._is_library(getattr(value, "__module__", None)):
                value.cache_clear()  # Memoized results cannot be hashed, and would hide the files that were read.
            if inspect.ismemberdescriptor(wrapped):
                wrapped = value.__wrapped__
            return self._encode_value(type(value)), self._encode_value(wrapped)
        return self._encode_value(type(value)), self._encode_pickle_state(value)

    def _encode_pickle_state(self, value: Any) -> object:
        """Encode the state that pickle would write for `value`."""
        if isinstance(value, io.IOBase) and isinstance(path := getattr(value, "name", None), str):
            if "r" in str(getattr(value, "mode", "r")):
                self._strings.add(path)
            else:
                self._output_paths.add(os.path.abspath(path))
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            self._has_hidden_state |= type(value).__module__ not in _STATELESS_MODULES
            return None
        if isinstance(reduced, str):  # A compiled function, such as cv2.imread imported by name.
            self._packages.add(_find_package(value))
            return reduced, _get_library_version(getattr(value, "__module__", None) or type(value).__module__)
        return [self._encode_value(list(part) if isinstance(part, Iterator) else part) for part in reduced]
