"""The files and environment variables that plug-in code depends on, and whether they have changed."""

import hashlib
import os
import stat
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypedDict

import xxhash
from cachetools import LRUCache, cached

from dermbof.core.hashing import hash_values
from dermbof.plugins.audit import add_listener, audit_file_access
from dermbof.plugins.fingerprint import References

_MODIFIED_DURING_RUN = "modified during the run"
"""A sentinel that equals no digest, so that results that mix two versions of a file are never reused."""
FileStatus = tuple[int, ...] | None
"""The `os.stat` fields that change with a file, starting with `st_mode`; None if the file is inaccessible."""


class Manifest(TypedDict):
    """The state of a plug-in's dependencies. A relative path is resolved against the current directory."""

    files: dict[str, str]
    opened_files: list[str]
    """Those of `files` that an audit event reported. The code only names the others."""
    environment: dict[str, str | None]
    working_directory: str | None


def _get_file_status(path: str) -> FileStatus:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mode, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cached(LRUCache(4096), condition=threading.Condition())
def _hash_file(path: str, _status: FileStatus) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def hash_path(path: str) -> str:
    """Return the digest of a file's content or of a directory's listing, or "" if `path` is neither or unreadable."""
    status = _get_file_status(path)
    with suppress(OSError):
        if status and stat.S_ISDIR(status[0]):
            return hash_values(sorted(os.listdir(path)))
        if status and stat.S_ISREG(status[0]):
            return _hash_file(path, status)
    return ""


def is_manifest_current(manifest: Manifest) -> bool:
    """Return whether every dependency in `manifest` still has its recorded_digest value."""
    return (
        manifest["working_directory"] in (None, os.getcwd())
        and all(os.environ.get(name) == value for name, value in manifest["environment"].items())
        and all(hash_path(path) == recorded_digest for path, recorded_digest in manifest["files"].items())
    )


class DependencyRecorder:
    """Accumulates the dependencies of one plug-in object over all of its calls in this process.

    Dependencies are not kept per call, since a file that is read once and memoised affects every later call. A
    file that plug-in code writes, such as a log, is not a dependency.

    Parameters
    ----------
    references
        The files and environment variables that the code refers to. Its `named_paths` are dependencies even if no
        audit event reports them.
    """

    def __init__(self, references: References) -> None:
        self.id = uuid.uuid4().hex
        self._references = references
        self._lock = threading.RLock()
        self._inputs: dict[str, tuple[FileStatus, str]] = {}
        self._opened_paths: set[str] = set()
        self._outputs = set(references.output_paths)
        self._environment = {name: os.environ.get(name) for name in references.environment_names}
        self._working_directory = os.getcwd() if references.uses_working_directory else None
        self._unaudited_paths: set[str] = set()
        self._has_started = False
        self._saved_destination: str | None = None
        add_listener(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a new recorder with the files read so far, since a worker may receive their memoized content."""
        with self._lock:
            # A worker hashes `named_paths` itself, because its file system can differ.
            inputs = {path: state for path, state in self._inputs.items() if path not in self._references.named_paths}
            return DependencyRecorder, (self._references,), {"_inputs": inputs, "_outputs": set(self._outputs)}

    def add_input(self, path: str) -> None:
        """Record that `path` was opened for reading, or listed."""
        if path in self._references.source_paths:  # The fingerprint covers this code, and tracebacks open the file.
            return
        status = _get_file_status(path)
        with self._lock:
            self._unaudited_paths.discard(path)
            if path not in self._opened_paths:
                self._opened_paths.add(path)
                self._saved_destination = None
            if path not in self._inputs:
                self._inputs[path] = (status, hash_path(path))
                self._saved_destination = None
            elif self._inputs[path][0] != status and self._inputs[path][1] != hash_path(path):
                self._inputs[path] = (status, _MODIFIED_DURING_RUN)
                self._saved_destination = None

    def add_output(self, path: str) -> None:
        """Record that `path` was opened for writing."""
        path = os.path.abspath(path)
        with self._lock:
            if path not in self._outputs:
                self._outputs.add(path)
                self._saved_destination = None

    @contextmanager
    def record_call(self) -> Iterator[None]:
        """Record the dependencies of the plug-in code that runs in the block."""
        with self._lock:
            if not self._has_started:
                self._has_started = True
                self._unaudited_paths = set(self._references.named_paths) - set(self._inputs)
                self._inputs |= {path: (_get_file_status(path), hash_path(path)) for path in self._unaudited_paths}
        try:
            with audit_file_access():
                yield
        finally:
            with self._lock:
                # Native writers such as cv2.imwrite raise no audit event, so a named path that changes during the
                # first call counts as an output.
                for path in self._unaudited_paths:
                    if _get_file_status(path) != self._inputs[path][0]:
                        self.add_output(path)
                self._unaudited_paths = set()

    def build_manifest(self) -> Manifest:
        """Return the dependencies so far, each with the value that it had when it was first seen."""
        with self._lock:
            inputs = {path: value for path, (_, value) in self._inputs.items()}
            outputs = set(self._outputs)
            opened_paths = set(self._opened_paths)
        files = {path: value for path, value in inputs.items() if os.path.abspath(path) not in outputs}
        # A variable that holds the path of an output file is not a dependency.
        environment = {
            name: value
            for name, value in self._environment.items()
            if not (value and os.path.abspath(value) in outputs)
        }
        working_directory = self._working_directory if any(files.values()) else None
        return Manifest(
            files=files,
            opened_files=sorted(opened_paths & files.keys()),
            environment=environment,
            working_directory=working_directory,
        )

    def save_manifest(self, destination: str, write: Callable[[Manifest], None]) -> None:
        """Call `write` with the manifest, unless `destination` already has this version of it."""
        with self._lock:
            if self._saved_destination != destination:
                write(self.build_manifest())
                self._saved_destination = destination

    def hash_input_files(self) -> list[str]:
        """Return the sorted digests of all existing input files so far."""
        return sorted(filter(None, self.build_manifest()["files"].values()))

    def hash_named_files(self) -> list[str]:
        """Return the sorted digests of the existing input files that the code names."""
        files = self.build_manifest()["files"]
        return sorted({files.get(path, "") for path in self._references.named_paths} - {""})
