"""Detection of the library that saved a checkpoint, from its config files alone."""

import json
from pathlib import Path
from typing import Any, Literal

from dermbof.core.errors import InputError

CONFIG_FILE = "config.json"
OPEN_CLIP_CONFIG_FILE = "open_clip_config.json"


def read_json_config(path: Path) -> dict[str, Any]:
    """Read a JSON object, and raise `InputError` if the file is missing or malformed."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot load the network's {path}: {error}") from error


def is_open_clip_checkpoint(directory: Path) -> bool:
    """Return whether `directory` has open_clip's config, and none of timm or Transformers.

    Those take precedence, since stored models record the digests and features of repositories with both configs. The
    weight files cannot decide, since a fine-tuned network is rebuilt without them.
    """
    if not (directory / OPEN_CLIP_CONFIG_FILE).exists():
        return False
    path = directory / CONFIG_FILE
    return not path.exists() or read_json_config(path).keys().isdisjoint({"architecture", "model_type"})


def detect_library(directory: Path) -> Literal["open_clip", "timm", "transformers"]:
    """Return the library that loads the checkpoint in `directory`."""
    if is_open_clip_checkpoint(directory):
        return "open_clip"
    return "timm" if "architecture" in read_json_config(directory / CONFIG_FILE) else "transformers"
