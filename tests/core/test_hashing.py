"""A module's source digest depends on the modules that it imports, and on no others."""

import ast
import importlib.util
from contextlib import contextmanager

import pytest

from dermbof.core import hashing
from tests.conftest import REPOSITORY_ROOT

MODULE_PATHS = {
    ".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in REPOSITORY_ROOT.glob("dermbof/**/*.py")
}


@contextmanager
def simulate_source_edit(module):
    """Make `hash_source_code` see an appended comment in `module` within the block."""
    assert module in MODULE_PATHS
    read_source = hashing._read_module_source
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            hashing, "_read_module_source", lambda name: read_source(name) + (b"#" if name == module else b"")
        )
        hashing.hash_source_code.cache_clear()
        try:
            yield
        finally:
            hashing.hash_source_code.cache_clear()


def parse_imports(module):
    """Return the dermbof modules that `module` imports with a statement of any form."""
    path = MODULE_PATHS[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names.update([origin], (f"{origin}.{alias.name}" for alias in node.names))
    return names & MODULE_PATHS.keys()


@pytest.mark.parametrize(
    ("edited_module", "is_dependency"),
    [
        ("dermbof.io.serialization", True),
        ("dermbof.core.serializable", True),
        ("dermbof.core.errors", False),
    ],
)
def test_source_digest_depends_on_imported_modules_only(edited_module, is_dependency):
    original_digest = hashing.hash_source_code("dermbof.io.serialization")
    with simulate_source_edit(edited_module):
        assert (hashing.hash_source_code("dermbof.io.serialization") != original_digest) == is_dependency


def test_find_dependencies_misses_no_import_statement():
    missed_imports = [
        f"{module} imports {imported_module}"
        for module in MODULE_PATHS
        for imported_module in parse_imports(module) - hashing.find_dependencies(module)
    ]
    assert missed_imports == [], "write these as 'from dermbof... import', or cache keys will omit them"
