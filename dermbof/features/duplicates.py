"""Cached, parallel search for exact and near-duplicate images in a data set."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from dermbof.cache import Cache
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.records import Record
from dermbof.duplicates.keypoints import Keypoints
from dermbof.duplicates.lsh import KeypointIndex, find_candidate_pairs
from dermbof.duplicates.verification import is_near_duplicate
from dermbof.features.image_metadata import ImageMetadata, load_keypoints
from dermbof.parallel.executor import Executor

MAX_SEARCH_ROUNDS = 5
MIN_MATCH_FRACTION = 0.01
"""The search runs another round if the last round found at least this many duplicate pairs per image.

Several rounds are needed because an image's closest duplicates displace its other duplicates from the candidates.
"""
PAIRS_PER_TASK = 64

IndexPair = tuple[int, int]


class _UniqueImage(NamedTuple):
    """The digest of an image's pixels, and one record with those pixels."""

    pixel_digest: str
    record: Record


def _load_keypoints(cache: Cache, image: _UniqueImage) -> Keypoints:
    return load_keypoints(cache, image.pixel_digest, image.record).unpack_signs()


def _verify_pairs(cache: Cache, pairs: Sequence[tuple[_UniqueImage, _UniqueImage, bool]]) -> list[bool]:
    return [
        is_near_duplicate(_load_keypoints(cache, first), _load_keypoints(cache, second), is_mirrored)
        for first, second, is_mirrored in pairs
    ]


def _search_near_duplicates(executor: Executor, images: Sequence[_UniqueImage]) -> list[IndexPair]:
    """Alternate between proposing pairs from different groups, verifying them, and merging their groups."""
    keypoint_index = KeypointIndex(len(images), (_load_keypoints(executor.cache, image) for image in images))
    groups = np.arange(len(images))
    duplicate_pairs: list[IndexPair] = []
    seen_candidates: set[tuple[int, int, bool]] = set()
    for round_index in range(MAX_SEARCH_ROUNDS):
        proposals = find_candidate_pairs(keypoint_index, groups, round_index)
        candidates = [candidate for candidate in proposals if candidate not in seen_candidates]
        seen_candidates.update(candidates)
        image_pairs = [(images[first], images[second], is_mirrored) for first, second, is_mirrored in candidates]
        tasks = [image_pairs[start : start + PAIRS_PER_TASK] for start in range(0, len(image_pairs), PAIRS_PER_TASK)]
        matches = chain.from_iterable(executor.map("duplicates", partial(_verify_pairs, executor.cache), tasks, len))
        new_pairs = [candidate[:2] for candidate, is_match in zip(candidates, matches, strict=True) if is_match]
        duplicate_pairs += new_pairs
        if len(new_pairs) < MIN_MATCH_FRACTION * len(images):
            break
        groups = find_connected_groups([()] * len(images), duplicate_pairs)
    return duplicate_pairs


def find_duplicate_pairs(
    executor: Executor,
    records: Sequence[Record],
    metadata: Sequence[ImageMetadata],
    method: Literal["geometric", "exact"],
) -> list[IndexPair]:
    """Find pairs of duplicate images, whose connected components are the sets of duplicates.

    The sets depend on the images' pixels alone, not on their names or order.

    Parameters
    ----------
    executor : Executor
    records : sequence of Record
    metadata : sequence of ImageMetadata
        One item per record.
    method : {"geometric", "exact"}
        `exact` matches equal pixels. `geometric` also matches images that show the same area of skin.

    Returns
    -------
    list of (int, int)
        Sorted pairs of indices into `records`. Not every pair of a set is listed.
    """
    first_index_by_digest: dict[str, int] = {}
    pairs = []
    for index, image in enumerate(metadata):
        pairs.append((first_index_by_digest.setdefault(image.pixel_digest, index), index))
    if method == "geometric" and len(first_index_by_digest) > 1:
        digests = sorted(first_index_by_digest)
        record_indices = [first_index_by_digest[digest] for digest in digests]
        key = hash_values(digests, hash_source_code(__name__))
        near_pairs = executor.cache.get("images", key)
        if near_pairs is None:
            images = [_UniqueImage(metadata[index].pixel_digest, records[index]) for index in record_indices]
            near_pairs = _search_near_duplicates(executor, images)
            executor.cache.put("images", key, near_pairs)
        pairs += [(record_indices[first], record_indices[second]) for first, second in near_pairs]
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
