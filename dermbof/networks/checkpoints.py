"""Lookup of a network's weights in a directory or on the Hugging Face hub, and their verification by digest."""

import hashlib
import os
import threading
from pathlib import Path
from typing import NamedTuple

import xxhash
from cachetools import LRUCache, TTLCache, cached

from dermbof.core.errors import InputError
from dermbof.networks.checkpoint_format import CONFIG_FILE, OPEN_CLIP_CONFIG_FILE, is_open_clip_checkpoint

ARCHITECTURE_FILES = (CONFIG_FILE, OPEN_CLIP_CONFIG_FILE)
"""The files from which a network is built without its weights. A checkpoint has at least one."""
CHECKPOINT_FILE_PATTERNS = (*ARCHITECTURE_FILES, "*.safetensors", "*.safetensors.index.json")
"""Pickles and code are excluded, since a model file can name a network and must not execute anything."""
HUB_CACHE_SECONDS = 30
"""How long a hub lookup is reused, so that the configs of a sweep share one request."""


class Checkpoint(NamedTuple):
    """A network's files on disk.

    Attributes
    ----------
    directory
        The directory that contains them.
    revision
        The commit on the hub, or None for a local directory.
    digest
        The hash of the weights and of the architecture's config.
    """

    directory: Path
    revision: str | None
    digest: str


def _get_file_signatures(paths: list[Path]) -> tuple[object, ...]:
    statuses = {path: path.stat() for path in paths}
    return tuple((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses.items())


@cached(LRUCache(8), key=_get_file_signatures, condition=threading.Condition())
def _hash_files(paths: list[Path]) -> str:
    """Hash the concatenated content of `paths`. Model files store the digest, so it must not change."""
    checksum = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: checksum)  # type: ignore[arg-type, return-value]
    return checksum.hexdigest()


@cached(TTLCache(8, HUB_CACHE_SECONDS), condition=threading.Condition())
def _download_snapshot(model: str, revision: str | None, extra_checkpoint_files: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class DisabledProgressBar(tqdm):
        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    patterns = [*CHECKPOINT_FILE_PATTERNS, *extra_checkpoint_files]
    try:
        return Path(
            snapshot_download(model, revision=revision, allow_patterns=patterns, tqdm_class=DisabledProgressBar)
        )
    except Exception as error:  # The hub's client also propagates the exceptions of its HTTP library.
        revision_text = f" at revision {revision}" if revision else ""
        raise InputError(
            f"cannot load '{model}'{revision_text} from the hub or a directory: {str(error).strip()}"
        ) from error


def _locate_checkpoint(model: str, revision: str | None, extra_checkpoint_files: tuple[str, ...]) -> Checkpoint:
    is_local = os.path.isdir(model)
    directory = Path(model) if is_local else _download_snapshot(model, revision, extra_checkpoint_files)
    paths = sorted(path for pattern in CHECKPOINT_FILE_PATTERNS for path in directory.glob(pattern))
    if not any(path.suffix == ".safetensors" for path in paths):
        raise InputError(f"cannot load '{model}': it has no weights in the safetensors format")
    if not is_open_clip_checkpoint(directory):  # The file is then unused, and stored digests do not include it.
        paths = [path for path in paths if path.name != OPEN_CLIP_CONFIG_FILE]
    return Checkpoint(directory, None if is_local else directory.name, _hash_files(paths))


def find_checkpoint(
    model: str, revision: str | None, digest: str | None, extra_checkpoint_files: tuple[str, ...] = ()
) -> Checkpoint:
    """Locate a checkpoint, and download it if necessary.

    Parameters
    ----------
    model
        A local directory, or else a repository name on the hub.
    revision
        A commit, tag or branch on the hub, or None for the newest.
    digest
        The required `Checkpoint.digest`, or None to accept any.
    extra_checkpoint_files
        Further files to download, if the repository has them.

    Raises
    ------
    InputError
        If the checkpoint is unavailable, has no safetensors weights, or has another digest.
    """
    try:
        checkpoint = _locate_checkpoint(model, revision, extra_checkpoint_files)
    except InputError:
        if not (revision and digest):
            raise
        # A mirror may hold only the newest revision, which can have the same weights.
        checkpoint = _locate_checkpoint(model, None, extra_checkpoint_files)
    if digest not in (None, checkpoint.digest):
        raise InputError(
            f"the weights of '{model}' are not those that were recorded: their digest is {checkpoint.digest}, not "
            f"{digest}. Restore the recorded weights. Or else train the model again, or remove the digest or the "
            "'checkpoints' from the config."
        )
    return checkpoint


@cached(LRUCache(32), condition=threading.Condition())
def find_pinned_checkpoint(
    model: str, revision: str | None, digest: str | None, extra_checkpoint_files: tuple[str, ...]
) -> Checkpoint:
    """Memoize `find_checkpoint` for a known `digest`, which identifies everything that is loaded from the result."""
    return find_checkpoint(model, revision, digest, extra_checkpoint_files)
