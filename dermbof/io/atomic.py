"""Atomic file writes: a reader sees the old file or the complete new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _create_file(path: str) -> BinaryIO:
    try:
        return open(path, "xb", buffering=65536)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "xb")


@contextmanager
def open_atomic(path: str | Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block succeeds. Missing directories are created."""
    temporary_path = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with _create_file(temporary_path) as file:
            yield file
        os.replace(temporary_path, path)
    except BaseException:
        Path(temporary_path).unlink(missing_ok=True)
        raise


def write_bytes_atomic(path: str | Path, data: bytes) -> None:
    """Write `data` to `path` through `open_atomic`."""
    with open_atomic(path) as file:
        file.write(data)
