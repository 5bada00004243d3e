"""Staged writes to an output directory.

Files are moved into the directory only when all are complete. Files that the user created or edited are never
overwritten.
"""

import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

import xxhash

from dermbof.core.errors import format_truncated_list
from dermbof.io.manifest import Checksums, read_manifest, write_manifest
from dermbof.io.overwrite_policy import OverwritePolicy, check_writable

LOCK_FILE_NAME = ".dermbof-lock"
STAGING_DIRECTORY_NAME = ".dermbof-staging"


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    """Ignore SIGINT and SIGTERM within the block. Only the main thread can set signal handlers."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(signal_number, signal.SIG_IGN)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _write_with_checksum(path: Path, content: bytes | Iterable[str]) -> str:
    chunks = [content] if isinstance(content, bytes) else (line.encode(errors="replace") for line in content)
    checksum = xxhash.xxh3_128()
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            checksum.update(chunk)
    return checksum.hexdigest()


def resolve_default_directory(path: Path, identity: str, overwrite_policy: OverwritePolicy) -> Path:
    """Return the output directory of a command that is run without --out.

    This is `path`, unless it holds output of another `identity` and --overwrite is not set. In that case it is a
    subdirectory that is named after `identity`.
    """
    stored_identity, _ = read_manifest(path)
    if overwrite_policy.overwrite or stored_identity in (None, identity):
        return path
    return path / identity[:10]


class OutputDirectory:
    """A directory whose manifest records which files dermbof wrote, and from which inputs.

    Parameters
    ----------
    path : Path
        The directory, which is created when files are written.
    identity : str
        Identifies the inputs of the new files.
    overwrite_policy : OverwritePolicy
        Decides which existing files may be replaced.
    append : bool
        Whether to keep earlier files of the same `identity` that are not written again.
    compare_contents : bool
        Whether replacing a file with different content requires --overwrite. Set it if each file has separate inputs,
        which `identity` does not cover.
    """

    def __init__(
        self,
        path: Path,
        identity: str,
        overwrite_policy: OverwritePolicy,
        append: bool = False,
        compare_contents: bool = False,
    ) -> None:
        self.path = path
        self.identity = identity
        self.overwrite_policy = overwrite_policy
        self.append = append
        self.compare_contents = compare_contents

    def check_conflicts(self, names: Iterable[str] = ()) -> None:
        """Raise InputError if the policy forbids writing the files `names`, which are relative to the directory."""
        check_writable(self.path)
        policy = self.overwrite_policy
        stored_identity, stored_checksums = self._read_manifest()
        existing_names = [name for name in names if os.path.lexists(self.path / name)]
        policy.reject_unmanaged_files([self.path / name for name in existing_names if name not in stored_checksums])
        if stored_identity != self.identity:
            policy.require_overwrite(f"{self.path} holds the results of another experiment")
        if policy.overwrite:
            return
        if edited_names := [
            name for name in existing_names if self._has_checksum_mismatch(name, stored_checksums[name])
        ]:
            policy.require_overwrite(
                f"In {self.path}, {format_truncated_list(edited_names)} changed since dermbof wrote it"
            )

    def write_files(self, files: Iterable[tuple[str, bytes | Iterable[str]]]) -> None:
        """Write the files to a staging directory, and move them into place once all are complete.

        Parameters
        ----------
        files : iterable of (name, content)
            `content` is bytes, or lines of text. The iterable is consumed lazily, under the directory's lock.

        Raises
        ------
        InputError
            If the overwrite policy forbids it. Existing files are then unchanged.
        """
        from filelock import FileLock

        self.check_conflicts()
        staging_directory = self.path / STAGING_DIRECTORY_NAME
        checksums = {}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / LOCK_FILE_NAME):
                shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.mkdir()
                try:
                    for name, content in files:
                        checksums[name] = _write_with_checksum(self._get_staging_path(name), content)
                    self.check_conflicts(checksums)
                    self._check_contents(checksums)
                    with _ignore_interrupts():
                        self._commit_staged_files(checksums)
                finally:
                    shutil.rmtree(staging_directory, ignore_errors=True)
        except OSError as error:
            raise OSError(error.errno, f"cannot write in {self.path}: {error.strerror}") from error

    def _read_manifest(self) -> tuple[str, Checksums]:
        """Return the stored identity and checksums. Without a manifest, the identity is `self.identity`."""
        stored_identity, stored_checksums = read_manifest(self.path)
        return stored_identity or self.identity, stored_checksums

    def _get_staging_path(self, name: str) -> Path:
        return self.path / STAGING_DIRECTORY_NAME / xxhash.xxh3_128_hexdigest(name.encode())

    def _has_checksum_mismatch(self, name: str, checksums: list[str]) -> bool:
        """Return whether the file exists and matches none of `checksums`."""
        path = self.path / name
        return path.is_file() and xxhash.xxh3_128_hexdigest(path.read_bytes()) not in checksums

    def _check_contents(self, checksums: dict[str, str]) -> None:
        """Apply the policy to the existing files that the staged ones would change."""
        changed_names = [name for name, checksum in checksums.items() if self._has_checksum_mismatch(name, [checksum])]
        self.overwrite_policy.reject_inputs([self.path / name for name in changed_names])
        if self.compare_contents and changed_names:
            self.overwrite_policy.require_overwrite(
                f"In {self.path}, {format_truncated_list(changed_names)} came from other images or another method"
            )

    def _back_up_edited_file(self, name: str) -> None:
        """Rename the file to `<name>.edited`, since a user's changes are kept even with --overwrite."""
        suffixes = chain([".edited"], (f".edited-{number}" for number in count(2)))
        backup_paths = (self.path / f"{name}{suffix}" for suffix in suffixes)
        os.rename(self.path / name, next(path for path in backup_paths if not os.path.lexists(path)))

    def _remove_file(self, name: str) -> None:
        """Delete the file, and the subdirectories that become empty."""
        (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            for subdirectory in Path(name).parents[:-1]:
                (self.path / subdirectory).rmdir()

    def _commit_staged_files(self, checksums: dict[str, str]) -> None:
        """Move the staged files, which are the keys of `checksums`, into the directory, and update the manifest.

        The old files are removed first, so that a crash never leaves a mix of two experiments.
        """
        stored_identity, stored_checksums = self._read_manifest()
        has_same_identity = stored_identity == self.identity
        retained_checksums = stored_checksums if self.append and has_same_identity else {}
        obsolete_paths = [self.path / name for name in stored_checksums if name not in retained_checksums]
        input_paths = set(self.overwrite_policy.select_inputs(obsolete_paths))
        # List the old and the new checksums first, so that the manifest covers every file after a crash.
        merged_checksums = {name: [*stored_checksums.get(name, ()), checksum] for name, checksum in checksums.items()}
        write_manifest(self.path, stored_identity, stored_checksums | merged_checksums)
        for name in reversed(stored_checksums):
            is_input = self.path / name in input_paths
            if name in checksums:
                if self._has_checksum_mismatch(name, stored_checksums[name]):
                    self._back_up_edited_file(name)
                elif not has_same_identity and not is_input:
                    self._remove_file(name)
            elif (
                name not in retained_checksums
                and not is_input
                and not self._has_checksum_mismatch(name, stored_checksums[name])
            ):
                self._remove_file(name)
        for name in checksums:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self._get_staging_path(name), self.path / name)
        write_manifest(
            self.path, self.identity, retained_checksums | {name: [checksum] for name, checksum in checksums.items()}
        )
