"""The policy for existing files under --out.

A command never replaces its inputs, or unmanaged files: those that dermbof did not write as this kind of output. It
replaces output that came from other inputs only with --overwrite.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dermbof.core.errors import InputError, format_truncated_list


def _get_file_id(path: str | Path) -> tuple[int, int] | None:
    """Return the device and inode, which identify a file through links and on case-insensitive file systems."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def check_writable(path: Path) -> None:
    """Raise InputError unless the directory `path` is writable or can be created. Call it before long computations."""
    absolute_path = path.absolute()
    ancestor = next(directory for directory in (absolute_path, *absolute_path.parents) if os.path.lexists(directory))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"cannot write in {path}: {ancestor} is not a writable directory. Choose another with --out.")


@dataclass(frozen=True)
class OverwritePolicy:
    """Decides which existing files a command may replace.

    Attributes
    ----------
    overwrite : bool
        The --overwrite option.
    inputs : collection of paths
        The files that the command reads.
    """

    overwrite: bool = False
    inputs: Collection[str | Path] = ()

    def with_inputs(self, paths: Iterable[str | Path]) -> "OverwritePolicy":
        """Return a copy that also protects `paths`."""
        return replace(self, inputs=[*self.inputs, *paths])

    def select_inputs(self, paths: Collection[Path]) -> list[Path]:
        """Return those of `paths` that are the same file as one of `inputs`, also through a link."""
        if not paths:
            return []
        input_ids = set(map(_get_file_id, self.inputs)) - {None}
        return [path for path in paths if _get_file_id(path) in input_ids]

    def reject_inputs(self, paths: Collection[Path]) -> None:
        """Raise InputError if any of `paths`, which are about to be replaced, is an input."""
        if input_paths := self.select_inputs(paths):
            raise InputError(
                f"{format_truncated_list(input_paths)} would be replaced, but is an input of this command. "
                "Choose another --out."
            )

    def reject_unmanaged_files(self, paths: Collection[Path]) -> None:
        """Raise InputError unless `paths`, the unmanaged files that would be replaced, is empty."""
        if paths:
            raise InputError(
                f"{format_truncated_list(paths)} exists, and dermbof did not write it as output of this kind. "
                "Choose another --out."
            )

    def require_overwrite(self, reason: str) -> None:
        """Raise InputError with `reason` unless `overwrite` is set."""
        if not self.overwrite:
            raise InputError(f"{reason}. Use --overwrite, or another --out.")

    def check_file(self, path: Path, has_expected_format: bool, has_same_inputs: bool | None = None) -> None:
        """Raise InputError if a command whose output is one file may not write it to `path`.

        Parameters
        ----------
        path : Path
            The output file. An absent or empty one can always be written.
        has_expected_format : bool
            Whether the existing file has the format that this command writes.
        has_same_inputs : bool or None
            Whether the existing file came from the same inputs, or None if that is not yet known.
        """
        check_writable(path.parent)
        if not path.exists() or (path.is_file() and path.stat().st_size == 0):
            return
        self.reject_inputs([path])
        if not has_expected_format:
            self.reject_unmanaged_files([path])
        if has_same_inputs is False:
            self.require_overwrite(f"{path} holds the output of other inputs")
