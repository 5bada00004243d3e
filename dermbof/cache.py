"""The disk cache: one file per entry, named by the hash of everything that the entry depends on."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from dermbof.core.errors import InputError
from dermbof.io.atomic import write_bytes_atomic
from dermbof.io.serialization import deserialize_value, serialize_value

STAGES = ("images", "features", "codebooks", "networks", "folds")
DEFAULT_LIMIT_BYTES = 20_000_000_000
TRIM_TARGET_FRACTION = 0.9
"""Trimming stops at this fraction of the limit, so that the next runs need not trim again."""
_ENTRY_NAME_PATTERN = re.compile(r"[0-9a-f]{32}\.dermbof(\..*)?")
_SHARD_NAMES = [f"{number:02x}" for number in range(256)]
_SHARD_SAMPLE_STEP = 16
_MIN_RELIABLE_SAMPLE_SIZE = 1000


class CacheEntry(NamedTuple):
    """A file in the cache. Entries sort from the least to the most recently used."""

    last_used_ns: int
    byte_count: int
    path: str


def _parse_byte_size(limit: str | int) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(limit))
    except ValidationError as error:
        raise InputError(f"the cache limit must be a size such as 500MB or 50GB, not '{limit}'") from error


@dataclass
class Cache:
    """A key-value store at `<root>/<stage>/<shard>/<key>.dermbof`, which concurrent processes can share.

    Attributes
    ----------
    root : str
        The absolute path of the cache directory.
    limit : int
        The size in bytes that `trim` enforces after a command. A running command may exceed it.
    has_grown : bool
        Whether this object has written an entry.
    """

    root: str
    limit: int = DEFAULT_LIMIT_BYTES
    has_grown: bool = field(default=False, compare=False)

    @classmethod
    def from_options(cls, directory: str | Path | None, limit: str | int | None = None) -> "Cache":
        """Create the cache that the options, the environment or the defaults specify.

        Parameters
        ----------
        directory : path or None
            By default `DERMBOF_CACHE`, or else the user's cache directory.
        limit : str, int or None
            Bytes, or a size such as "50GB". By default `DERMBOF_CACHE_LIMIT`, or else `DEFAULT_LIMIT_BYTES`.
        """
        directory = directory or os.environ.get("DERMBOF_CACHE")
        if not directory:
            from platformdirs import user_cache_dir

            directory = user_cache_dir("dermbof")
        if limit is None:
            limit = os.environ.get("DERMBOF_CACHE_LIMIT", "")
        limit_bytes = DEFAULT_LIMIT_BYTES if limit == "" else _parse_byte_size(limit)
        return cls(os.path.abspath(directory), limit_bytes)

    def get_entry_path(self, stage: str, key: str) -> str:
        """Return the path of an entry. The first two hex digits of `key` select its shard."""
        return f"{self.root}/{stage}/{key[:2]}/{key}.dermbof"

    def get(self, stage: str, key: str) -> Any:
        """Return the stored value and mark it as used, or return None if the entry is absent or corrupt."""
        path = self.get_entry_path(stage, key)
        try:
            with open(path, "rb", buffering=0) as file:
                entry = deserialize_value(file.read())
        except (OSError, ValueError):
            return None
        with suppress(OSError):  # Another user's entry can be read, but not marked as used.
            os.utime(path)
        return entry["value"] if entry.get("key") == key else None

    def put(self, stage: str, key: str, value: object) -> None:
        """Store `value` atomically. It must be serializable by `serialize_value`."""
        path = self.get_entry_path(stage, key)
        data = serialize_value({"key": key, "value": value})
        self.has_grown = True
        try:
            write_bytes_atomic(path, data)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and os.path.isdir(f"{self.root}/{stage}"):
                return  # The cache is being cleared. The entry is recomputed when it is needed.
            hint = "Choose another directory with --cache, or free space with 'dermbof cache clear'"
            raise OSError(error.errno, f"cannot write to the cache {self.root}: {error.strerror}. {hint}.") from error

    def remove(self, stage: str, key: str) -> None:
        """Delete an entry if it exists."""
        Path(self.get_entry_path(stage, key)).unlink(missing_ok=True)

    def _scan_entries(self, stages: tuple[str, ...] = STAGES, shard_step: int = 1) -> Iterator[CacheEntry]:
        """Yield the entries in every `shard_step`-th shard, skipping files that dermbof did not write."""
        for stage, shard in product(stages, _SHARD_NAMES[::shard_step]):
            with suppress(FileNotFoundError, NotADirectoryError):
                for file in os.scandir(f"{self.root}/{stage}/{shard}"):
                    if _ENTRY_NAME_PATTERN.fullmatch(file.name):
                        with suppress(FileNotFoundError):
                            status = file.stat()
                            yield CacheEntry(status.st_mtime_ns, status.st_size, file.path)

    def get_stage_sizes(self) -> dict[str, tuple[int, int]]:
        """Return the entry count and the byte count of each stage."""
        sizes = {}
        for stage in STAGES:
            byte_counts = [entry.byte_count for entry in self._scan_entries((stage,))]
            sizes[stage] = (len(byte_counts), sum(byte_counts))
        return sizes

    def _may_exceed_limit(self) -> bool:
        """Return whether the cache may exceed `limit`, without scanning all of it.

        Keys are uniformly distributed, so the size is extrapolated from every `_SHARD_SAMPLE_STEP`-th shard. Four
        standard errors are added to that estimate.
        """
        byte_counts = [entry.byte_count for entry in self._scan_entries(shard_step=_SHARD_SAMPLE_STEP)]
        # A few entries that a small sample missed could exceed a small limit.
        if len(byte_counts) < _MIN_RELIABLE_SAMPLE_SIZE and self.limit < DEFAULT_LIMIT_BYTES:
            return True
        standard_error = sum(byte_count**2 for byte_count in byte_counts) ** 0.5
        return _SHARD_SAMPLE_STEP * (sum(byte_counts) + 4 * standard_error) >= self.limit

    def trim(self) -> None:
        """Evict the least recently used entries if the cache exceeds its limit."""
        if not self._may_exceed_limit():
            return
        entries = sorted(self._scan_entries())
        total_bytes = sum(entry.byte_count for entry in entries)
        if total_bytes <= self.limit:
            return
        for entry in entries:
            with suppress(OSError):
                os.unlink(entry.path)
            total_bytes -= entry.byte_count
            if total_bytes <= TRIM_TARGET_FRACTION * self.limit:
                break

    def clear(self) -> int:
        """Delete every entry and return their count. Files that dermbof did not write are kept."""
        paths = [Path(entry.path) for entry in self._scan_entries()]
        for path in paths:
            path.unlink(missing_ok=True)
        for shard_directory in {path.parent for path in paths}:
            with suppress(OSError):
                shard_directory.rmdir()
        return len(paths)
