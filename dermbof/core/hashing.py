"""Digests of values and of source code, for cache keys.

A cached stage is keyed on the source of its module and of every module that it imports, also indirectly. Imports
are found with a regular expression, which is far faster than parsing. It recognises only `from dermbof... import`, and
a test fails if a module uses another form.
"""

import json
import os
import re
from functools import cache
from pathlib import Path

import xxhash

from dermbof.core.versions import LIBRARY_VERSIONS, get_installed_versions

PACKAGE_PARENT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(rb"from (dermbof[\w.]*) import (\([^)]*|.*)")


def hash_values(*values: object) -> str:
    """Return the XXH3-128 digest of JSON-serializable `values` as a hexadecimal string.

    Seeds are derived from it, so the encoding must not change.
    """
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def _get_module_path(module: str) -> str:
    path = os.path.join(PACKAGE_PARENT, *module.split("."))
    return os.path.join(path, "__init__.py") if os.path.isdir(path) else f"{path}.py"


@cache
def _read_module_source(module: str) -> bytes:
    with open(_get_module_path(module), "rb") as file:
        return file.read()


@cache
def _read_module_data(module: str) -> bytes:
    """Read the data file of `module`, which is the `.json` file with the same stem. Most modules have none."""
    path = f"{_get_module_path(module).removesuffix('.py')}.json"
    return Path(path).read_bytes() if os.path.exists(path) else b""


@cache
def _is_package(module: str) -> bool:
    return _get_module_path(module).endswith("__init__.py")


@cache
def _find_imports(module: str) -> list[str]:
    """List the dermbof modules that `module` imports from, and the submodules that it imports from a package."""
    imported_modules = []
    for origin_bytes, names in _IMPORT_PATTERN.findall(_read_module_source(module)):
        origin = origin_bytes.decode()
        imported_modules.append(origin)
        if _is_package(origin):
            candidates = [f"{origin}.{name.decode()}" for name in re.findall(rb"\b[a-z_][a-z0-9_]*\b", names)]
            imported_modules += [name for name in candidates if os.path.isfile(_get_module_path(name))]
    return imported_modules


def find_dependencies(*modules: str) -> set[str]:
    """Return the names of `modules` and of all dermbof modules that they import, directly or indirectly."""
    dependencies: set[str] = set()
    stack = list(modules)
    while stack:
        module = stack.pop()
        if module not in dependencies:
            dependencies.add(module)
            stack += _find_imports(module)
    return dependencies


@cache
def hash_source_code(*modules: str) -> str:
    """Hash `modules`, all that they import from dermbof, their data files, and the versions of the libraries.

    The digest serves as a cached stage's version, so that no version number has to be raised when a helper changes.

    Parameters
    ----------
    *modules
        Full module names. Pass `__name__` or an object's `__module__`, which stay correct when a module moves.
    """
    checksums = [
        xxhash.xxh3_128_hexdigest(_read_module_source(module) + _read_module_data(module))
        for module in sorted(find_dependencies(*modules))
    ]
    return hash_values(checksums, LIBRARY_VERSIONS)


@cache
def hash_package_source() -> str:
    """Return the `hash_source_code` of every module of dermbof."""
    paths = sorted(PACKAGE_PARENT.glob("dermbof/**/*.py"))
    return hash_source_code(*(".".join(path.relative_to(PACKAGE_PARENT).with_suffix("").parts) for path in paths))


@cache
def hash_output_code() -> str:
    """Return a digest of all code that writes results: every module, the page templates and the rendering libraries."""
    templates = sorted(PACKAGE_PARENT.glob("dermbof/**/*.html"))
    checksums = [xxhash.xxh3_128_hexdigest(path.read_bytes()) for path in templates]
    return hash_values(hash_package_source(), checksums, get_installed_versions(("matplotlib", "jinja2")))
