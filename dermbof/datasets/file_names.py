"""Comparison of file names and paths, and the image ids that are derived from them."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

PRIMARY_SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .gif".split())
SECONDARY_SUFFIXES = (".heic", ".heif", ".dcm", ".dicom")
"""Public datasets and phones often provide an image in one of these formats and as a JPEG. The JPEG is preferred."""
IMAGE_SUFFIXES = (*PRIMARY_SUFFIXES, *SECONDARY_SUFFIXES)


def normalize_file_name(name: str) -> str:
    """Return `name` case-folded and in Unicode NFC, so that names compare as they do on Windows and macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def get_stem(path: str) -> str:
    """Return the file name of a POSIX or Windows path, without its suffix if that is in `IMAGE_SUFFIXES`."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def get_match_key(path: str) -> str:
    """Return the normalized stem of `path`, by which table values, images and masks are matched.

    The suffix `_downsampled`, which some images of ISIC 2019 have, is removed.
    """
    return normalize_file_name(get_stem(path)).removesuffix("_downsampled")


def is_secondary_format(path: str) -> bool:
    """Return whether an image file lacks a primary suffix. A DICOM file may have no suffix at all."""
    return not path.lower().endswith(PRIMARY_SUFFIXES)


def split_path(path: str) -> list[str]:
    """Return the case-folded components of a POSIX or Windows path, without `.` and `..`."""
    components = normalize_file_name(path).replace("\\", "/").split("/")
    return [component for component in components if component not in (".", "..")] or [""]


def select_closest_paths(paths: Iterable[str], reference: str) -> list[str]:
    """Return the paths that have the most components in common with `reference`, aligned at the file name."""
    reference_components = split_path(reference)[::-1]
    match_counts = {}
    for path in paths:
        pairs = zip(split_path(path)[::-1], reference_components, strict=False)
        match_counts[path] = sum(first == second for first, second in pairs)
    max_match_count = max(match_counts.values(), default=0)
    return [path for path, count in match_counts.items() if count == max_match_count]


def derive_image_ids(paths: Sequence[str]) -> dict[str, str]:
    """Return the id of each path: its stem or, where stems collide, its path relative to the common directory."""
    ids = {path: get_stem(path) for path in set(paths)}
    stem_counts = Counter(map(normalize_file_name, ids.values()))
    colliding_paths = [path for path, stem in ids.items() if stem_counts[normalize_file_name(stem)] > 1]
    if colliding_paths:
        common_directory = os.path.commonpath([os.path.dirname(path) for path in colliding_paths])
        for path in colliding_paths:
            ids[path] = Path(os.path.relpath(path, common_directory)).as_posix()
    return ids


def group_images_by_name(images: Iterable[str]) -> dict[str, set[str]]:
    """Return, for each path in `images`, the paths with its match key, including itself."""
    images_by_key = defaultdict(set)
    for image in images:
        images_by_key[get_match_key(image)].add(image)
    return {image: group for group in images_by_key.values() for image in group}
