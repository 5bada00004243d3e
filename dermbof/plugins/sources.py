"""Static analysis of a plug-in file: the modules beside it that it imports, and the data files that it names."""

import ast
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dermbof.plugins.fingerprint import is_library_file

MAIN_GUARD = "__name__ == '__main__'"
MAX_PARENT_LEVELS = 2
"""How far above its own directory the files of a plug-in that uses `__file__` are looked for."""
_SYSTEM_DIRECTORIES = tuple(
    os.path.join(os.path.expanduser(directory), "")
    for directory in (Path(__file__).parents[1], "/etc", "/usr/lib", "/usr/share", "~/.cache", "~/.config")
)


def is_user_file(path: str) -> bool:
    """Return whether `path` is an existing file that belongs to neither a library, dermbof nor the system."""
    return os.path.isfile(path) and not is_library_file(path) and not path.startswith(_SYSTEM_DIRECTORIES)


def _walk_module(source: bytes) -> Iterator[ast.AST]:
    """Yield the syntax nodes of `source`, except those that run only if it is a script."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # Executing the file reports the error.
        return
    for statement in statements:
        if not (isinstance(statement, ast.If) and ast.unparse(statement.test) == MAIN_GUARD):
            yield from ast.walk(statement)


def _list_imported_files(source: bytes, path: Path, directory: Path) -> Iterator[Path]:
    """Yield the files that the imports of the module at `path` would execute if `directory` were on `sys.path`."""
    for node in _walk_module(source):
        if isinstance(node, ast.Import):
            root, names = directory, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            root = path.parents[node.level - 1] if node.level else directory
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for name in names:
            location = root
            for part in name.split("."):
                location /= part
                candidates = (location / "__init__.py", location.with_name(f"{part}.py"))
                yield from (candidate for candidate in candidates if is_user_file(str(candidate)))


def read_sibling_sources(path: Path, source: bytes) -> dict[Path, bytes]:
    """Read the modules in the directory of `path` that its `source` imports, directly or indirectly.

    Imports within functions count too. The result includes `path` itself.
    """
    sources = {path: source}
    stack = [path]
    while stack:
        importer = stack.pop()
        for sibling in _list_imported_files(sources[importer], importer, path.parent):
            if sibling not in sources and os.access(sibling, os.R_OK):
                sources[sibling] = sibling.read_bytes()
                stack.append(sibling)
    return sources


def _count_parent_levels(nodes: Sequence[ast.AST]) -> int:
    """Return an upper bound on the number of directories above its own that a module reaches from `__file__`."""
    names = [getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "value", None) for node in nodes]
    if "parents" in names:
        return MAX_PARENT_LEVELS
    return min(sum(name in ("parent", "dirname", os.pardir) for name in names) - 1, MAX_PARENT_LEVELS)


def find_named_files(path: Path, source: bytes) -> set[Path]:
    """Return the existing files that the string literals of the module at `path` name, relative to its directory.

    A literal may name a subdirectory and another the file, as in ``HERE.parent / "assets" / "mask.png"``. The result
    is empty if `source` does not use `__file__`, since a relative path then starts from the working directory.
    """
    if b"__file__" not in source:
        return set()
    nodes = list(_walk_module(source))
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    names = {value.lstrip("/") for value in constants if isinstance(value, str) and value.isprintable()}
    roots = path.parents[: 1 + max(_count_parent_levels(nodes), 0)]
    directories = {*roots, *filter(os.path.isdir, (root / name for root in roots for name in names))}
    candidates = (os.path.abspath(directory / name) for directory in directories for name in names)
    return set(map(Path, filter(is_user_file, candidates)))
