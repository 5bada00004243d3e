"""Matching table references to the files of a `FileIndex`, and masks to images.

A reference is the text by which a table identifies a file: an id, a file name or a path.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.decoding import labelme, yolo
from dermbof.datasets.file_index import (
    MASK_NAME_SUFFIX,
    SECOND_MASK,
    ExclusionReason,
    FileIndex,
    MaskCandidate,
    MaskRank,
)
from dermbof.datasets.file_names import (
    SECONDARY_SUFFIXES,
    get_match_key,
    get_stem,
    is_secondary_format,
    select_closest_paths,
    split_path,
)
from dermbof.datasets.images import hash_content, read_file


def _have_equal_content(paths: Sequence[str]) -> bool:
    return len(paths) < 2 or len({hash_content(read_file(path)) for path in paths}) == 1


def _select_referenced_path(paths: list[str], reference: str) -> str | None:
    """Select, among `paths` with the same name, the one whose trailing components best match `reference`.

    Return None if none matches. Raise InputError if several files with different content match equally well.
    """
    components = split_path(reference)
    if len(components) == 1 and len(paths) == 1:
        return paths[0]
    is_absolute = re.fullmatch(r"([a-z]:)?", components[0])
    if not is_absolute:
        # All directories of a relative path must match, or a file of the same name could replace a missing one.
        # An absolute path that does not exist comes from another computer, so it may match in part.
        paths = [path for path in paths if split_path(path)[-len(components) : -1] == components[:-1]]
    paths = select_closest_paths(paths, reference)
    if not _have_equal_content(paths):
        raise InputError(f"the reference '{reference}' matches several files: {format_truncated_list(paths)}")
    return paths[0] if paths else None


def find_referenced_image(index: FileIndex, reference: str) -> str | None:
    """Return the path of the image that `reference` identifies, or None.

    Raises
    ------
    InputError
        If several files with different content match equally well.
    """
    name = reference
    if reference.isdecimal() and reference not in index.images:
        # Spreadsheets remove the leading zeros of a name such as `0007`.
        name = index.image_keys_by_number.get(reference.lstrip("0"), reference)
    paths = index.images.get(get_match_key(name), [])
    if not name.lower().endswith(SECONDARY_SUFFIXES):
        paths = [path for path in paths if not is_secondary_format(path)] or paths
    return _select_referenced_path(paths, name) or _find_image_indexed_as_mask(index, reference)


def _find_image_indexed_as_mask(index: FileIndex, reference: str) -> str | None:
    """Find a photograph such as `scan_seg.jpg`, which is indexed as a mask although a table lists it as an image."""
    key = get_match_key(reference)
    candidates = index.masks.get(key, []) if MASK_NAME_SUFFIX.search(key) else []
    return _select_referenced_path([mask.path for mask in candidates if get_match_key(mask.path) == key], reference)


def find_referenced_mask(index: FileIndex, reference: str) -> str | None:
    """Return the path of the mask that `reference` identifies, or None.

    This function can modify `index`. A mask without a mask suffix or directory is initially indexed as an image, so the
    two-valued files with the name in `reference` are first moved from `index.images` to `index.masks`.

    Raises
    ------
    InputError
        If several files with different content match equally well.
    """
    key = get_match_key(reference.removesuffix(labelme.SUFFIX).removesuffix(yolo.SUFFIX))
    if key in index.images:
        index.reclassify_two_valued_files([key])
    candidates = index.masks.get(key) or index.masks.get(get_match_key(MASK_NAME_SUFFIX.sub("", key)), [])
    best_rank = min((mask.rank for mask in candidates), default=None)
    return _select_referenced_path([mask.path for mask in candidates if mask.rank == best_rank], reference)


def _count_shared_directories(image: str, mask: MaskCandidate) -> int:
    return (Counter(Path(image).parent.parts) & Counter(Path(mask.location).parent.parts)).total()


def find_mask_for_image(
    index: FileIndex,
    image: str,
    same_name_images: Collection[str],
    get_exclusion: Callable[[MaskCandidate], ExclusionReason | None] = lambda _: None,
    name: str | None = None,
) -> str | None:
    """Find the mask that is named after an image, and record in `index.files` why other candidates are rejected.

    Parameters
    ----------
    index : FileIndex
        The files to search.
    image : str
        The image's path.
    same_name_images : collection of str
        The paths of all images with the match key of `image`. A mask is assigned to the image with which it has the
        most directory names in common.
    get_exclusion : callable
        Returns the reason why a candidate is not eligible, or None.
    name : str, optional
        The name to search for, instead of the image's file name.

    Returns
    -------
    str or None
        The mask's path.

    Raises
    ------
    InputError
        If the image has several different masks of equal rank, or a mask matches several images equally well.
    """
    candidates = []
    for mask in index.masks.get(get_match_key(name or image), []):
        if mask.path == image or mask.path in same_name_images:
            continue
        shared_count = _count_shared_directories(image, mask)
        max_other_count = max(
            (_count_shared_directories(path, mask) for path in same_name_images if path != image), default=-1
        )
        if shared_count < max_other_count:
            continue
        if reason := get_exclusion(mask):
            index.files[mask.path] = reason
        elif shared_count == max_other_count:
            raise InputError(
                f"the mask {mask.path} matches several images: {format_truncated_list(sorted(same_name_images))}"
            )
        else:
            candidates.append(mask)
    if not candidates:
        return None
    priorities = {mask: (mask.rank, -_count_shared_directories(image, mask)) for mask in candidates}
    best_priority = min(priorities.values())
    # A numbered mask can be another component of the lesion, so it is kept at any rank.
    paths = sorted({mask.path for mask in candidates if priorities[mask] == best_priority or mask.is_numbered})
    for mask in candidates:
        if mask.rank < MaskRank.INSTANCE_MAP and mask.path not in paths:
            index.files[mask.path] = SECOND_MASK
    if not _have_equal_content(paths):
        raise InputError(
            f"'{get_stem(image)}' has {len(paths)} different masks: {format_truncated_list(paths)}. Merge them into "
            "one file, or select one with dataset.masks or a column of masks."
        )
    return paths[0]
