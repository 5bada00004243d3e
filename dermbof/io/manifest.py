"""The manifest of an output directory, which lists the files that dermbof wrote there.

The manifest also stores the directory's identity: a string that identifies the inputs from which the files came.
"""

import json
from pathlib import Path

from dermbof.io.atomic import write_bytes_atomic

MANIFEST_FILE_NAME = ".dermbof-files.json"
RESULTS_FORMAT = 1
"""The format version of a results directory, as stated in its `run.json`."""
SYNTHETIC_DATA_IDENTITY = "demo"
"""The identity of a directory that holds a generated data set rather than results."""

Checksums = dict[str, list[str]]
"""Maps a relative file name to its accepted checksums. A file has both its old and new one while it is replaced."""


def _stays_inside_directory(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def read_manifest(directory: Path) -> tuple[str | None, Checksums]:
    """Read the manifest of `directory`.

    Returns
    -------
    identity : str or None
        Identifies the inputs that the files came from. None if the manifest is absent or invalid.
    checksums : Checksums
        Names that lead outside `directory` are omitted, so that such files are never deleted.
    """
    try:
        manifest = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
        checksums = {name: list(values) for name, values in manifest["files"].items() if _stays_inside_directory(name)}
        return manifest["identity"], checksums
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None, {}


def write_manifest(directory: Path, identity: str, checksums: Checksums) -> None:
    """Replace the manifest of `directory` atomically."""
    text = json.dumps({"identity": identity, "files": checksums}, indent=1)
    write_bytes_atomic(directory / MANIFEST_FILE_NAME, text.encode())
