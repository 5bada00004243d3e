"""Lay out `plugins/`, the copy of a run's plug-in files in its results directory."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath

from dermbof.core.errors import format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.images import hash_content
from dermbof.experiment.plugin_inventory import PluginInventory
from dermbof.io.manifest import read_manifest
from dermbof.plugins.loading import MAX_RETAINED_BYTES, PluginFile
from dermbof.plugins.sources import MAX_PARENT_LEVELS, find_named_files

PLUGIN_DIRECTORY = "plugins"


def _find_relative_path(path: Path, plugin: PluginFile) -> Path | None:
    """Return `path` relative to the directory of `plugin`, or None if it must not be copied with that plug-in.

    Hidden files are never copied, since they may hold credentials.
    """
    if not path.is_absolute() or path.anchor != plugin.path.anchor:
        return None
    directory = plugin.path.parent
    candidates = (Path(os.path.relpath(path, start)) for start in (directory, directory.resolve()))
    relative_path = min(candidates, key=lambda candidate: candidate.parts.count(os.pardir))
    level_count = relative_path.parts.count(os.pardir)
    max_level_count = min(MAX_PARENT_LEVELS, len(directory.parents) - 1) if plugin.uses_own_path else 0
    is_hidden = any(part.startswith(".") for part in relative_path.parts[level_count:])
    return None if is_hidden or level_count > max(max_level_count, 0) else relative_path


class PluginCopies:
    """The files of `plugins/` for the results directory `output_directory`.

    Files keep their positions relative to the plug-in, so that its imports and `__file__` find the copies. Plug-ins
    from different directories get a subdirectory each.

    Attributes
    ----------
    names : dict of Path to str
        The name of each copy, relative to `output_directory`, by the absolute path of the original.
    contents : dict of str to bytes
        The content of each copy, by name.
    notes : list of Message
        What the saved config still depends on.
    """

    def __init__(self, inventory: PluginInventory, output_directory: Path) -> None:
        self.names: dict[Path, str] = {}
        self.contents: dict[str, bytes] = {}
        self._inventory = inventory
        self._output_directory = output_directory
        self._managed_names = read_manifest(output_directory)[1]
        self._originals = self._read_originals()

        self._retain_existing_copies()
        self._add_plugin_files([file for file in inventory.files if file.path not in self.names])
        for parameter in inventory.parameters:
            if parameter.path in self._originals and parameter.path not in self.names:
                self.names |= self._add_tree({parameter.path: parameter.path.name}, "data", allow_top_level=True)
        for name, text in inventory.object_sources.items():
            self.contents[f"{PLUGIN_DIRECTORY}/{name}.txt"] = text.encode(errors="replace")
        self.notes = list(self._describe_remaining_dependencies())

    def _read_originals(self) -> dict[Path, bytes]:
        """Return the content of the files that can be copied. Beyond `MAX_RETAINED_BYTES`, the largest are omitted."""
        inventory = self._inventory
        originals: dict[Path, bytes] = {}
        unread_paths = set(map(Path, inventory.data_digests))
        for file in inventory.files:
            originals |= file.sources
            originals |= {Path(path): content for path, content in file.data_files.items() if content is not None}
            for path, source in file.sources.items():  # Native code, such as `cv2.imread`, raises no audit event.
                unread_paths |= find_named_files(path, source)
        parameter_paths = {parameter.path for parameter in inventory.parameters}
        total_bytes = sum(map(len, originals.values()))
        sizes = {path: path.stat().st_size for path in unread_paths - originals.keys() if path.is_file()}
        for path in sorted(sizes, key=lambda path: (sizes[path], path)):
            is_copied = path in parameter_paths or any(_find_relative_path(path, file) for file in inventory.files)
            if is_copied and os.access(path, os.R_OK) and total_bytes + sizes[path] <= MAX_RETAINED_BYTES:
                originals[path] = path.read_bytes()
                total_bytes += len(originals[path])
        return originals

    def _retain_existing_copies(self) -> None:
        """If the run uses the copies in `output_directory` itself, keep all of them under their names."""
        names = [name for name in self._managed_names if name.startswith(f"{PLUGIN_DIRECTORY}/")]
        paths = {name: self._output_directory / name for name in names if (self._output_directory / name).is_file()}
        originals = {path.resolve(): path for path in self._originals}
        if not any(path.resolve() in originals for path in paths.values()):
            return
        for name, path in paths.items():
            original = originals.get(path.resolve())
            self.names[original or path] = name
            self.contents[name] = self._originals[original] if original else path.read_bytes()

    def _add_plugin_files(self, plugins: Sequence[PluginFile]) -> None:
        all_sources = {path for file in self._inventory.files for path in file.sources}
        paths_by_directory: dict[Path, dict[Path, Path]] = defaultdict(dict)
        for plugin in plugins:
            relative_paths = paths_by_directory[plugin.path.parent]
            relative_paths[plugin.path] = Path(plugin.path.name)
            for path in self._originals:
                is_foreign_source = path in all_sources and path not in plugin.sources
                if not is_foreign_source and (relative_path := _find_relative_path(path, plugin)):
                    relative_paths[path] = relative_path
        for directory, relative_paths in paths_by_directory.items():
            level_count = max(path.parts.count(os.pardir) for path in relative_paths.values())
            root = (directory, *directory.parents)[level_count]
            tree = {
                path: Path(os.path.normpath(directory / relative_path)).relative_to(root).as_posix()
                for path, relative_path in relative_paths.items()
            }
            names = self._add_tree(tree, root.name.lstrip(".") or "root", allow_top_level=len(paths_by_directory) == 1)
            # A file that is in several trees is referred to in the tree of its own directory.
            self.names = names | self.names | {path: name for path, name in names.items() if path.parent == directory}

    def _is_available(self, name: str) -> bool:
        """Return whether a copy called `name` replaces neither another copy nor a file of the user."""
        is_unmanaged = name not in self._managed_names and os.path.lexists(self._output_directory / name)
        return name not in self.contents and not is_unmanaged

    def _add_tree(self, tree: dict[Path, str], directory_name: str, allow_top_level: bool) -> dict[Path, str]:
        """Copy the originals in `tree` to the first directory in which their relative names are all available.

        Return the full name of each copy.
        """
        numbered_names = (f"{directory_name}_{number}" for number in count(2))
        for subdirectory in chain([""] if allow_top_level else [], [directory_name], numbered_names):
            names = {path: str(PurePosixPath(PLUGIN_DIRECTORY, subdirectory, name)) for path, name in tree.items()}
            if all(map(self._is_available, names.values())):
                break
        self.contents |= {name: self._originals[path] for path, name in names.items()}
        return names

    def _describe_remaining_dependencies(self) -> Iterator[Message]:
        inventory = self._inventory
        read_paths = [path for file in inventory.files for path in (*file.sources, *map(Path, file.data_files))]
        read_paths += map(Path, inventory.data_digests)
        read_paths += [parameter.path for parameter in inventory.parameters if parameter.path.is_dir()]
        if missing_paths := [path for path in dict.fromkeys(read_paths) if path not in self.names]:
            yield Message.warning(
                f"plug-ins read {format_truncated_list(missing_paths, 5)}, which {PLUGIN_DIRECTORY}/ does not include. "
                f"Only visible files beside a plug-in and the files of Path parameters are copied, up to "
                f"{MAX_RETAINED_BYTES // 10**6} MB in total."
            )
        if edited_paths := [
            path
            for path, digest in inventory.data_digests.items()
            if Path(path) in self.names and hash_content(self._originals[Path(path)]) != digest
        ]:
            yield Message.warning(
                f"{format_truncated_list(edited_paths, 5)} changed during the run, so the copy in {PLUGIN_DIRECTORY}/ "
                "may not reproduce these results."
            )
        if inventory.object_sources:
            yield Message(
                f"config.yaml runs again only with the Python objects {format_truncated_list(inventory.object_sources)}"
                f". Their source text is in {PLUGIN_DIRECTORY}/."
            )
