"""Search for candidate near-duplicate pairs by locality-sensitive hashing (LSH), without comparing all pairs.

A code is a keypoint's 256-bit ORB descriptor. The nearest neighbour of each code is approximated by sorting on random
bits (Charikar 2002). Image pairs are then ranked by their support: the number of those matches that agree on one
similarity transform.
"""

from collections.abc import Iterable

import numpy as np
from numba import types
from numba.extending import intrinsic

from dermbof.core.jit import jit_compile
from dermbof.core.random import RandomStream, create_rng
from dermbof.duplicates.keypoints import ANGLE, MAX_KEYPOINT_COUNT, SIZE, Keypoints, X, Y
from dermbof.io.serialization import Array

CODE_BITS = 256
SORT_COUNT = 16
"""The number of times that the codes are sorted in one search round."""
KEY_BITS = 24
"""The number of random bits in each sort key."""
WINDOW_SIZE = 32
"""Each code is compared with this many successors in the sorted order."""
GATHER_BLOCK_SIZE = 4096
"""The number of codes that are gathered at once, so that the latencies of their scattered memory reads overlap."""
MAX_HAMMING_DISTANCE = 60
"""Two codes that differ in more bits do not match."""
CANDIDATES_PER_IMAGE = 3
"""About this many pairs are verified per image and search round, which keeps the cost linear."""
MIN_SUPPORT = 2
"""The minimum number of matches that agree with the transform of another match, for a pair to be a candidate."""
MAX_MATCHES_PER_PAIR = 60
CODES_PER_IMAGE = 2 * MAX_KEYPOINT_COUNT
"""Each keypoint has a code in the image and a code in its mirror image."""


@intrinsic
def _count_set_bits(_typing_context, _word):  # type: ignore[no-untyped-def]
    """Expose LLVM's population count of a uint64 to Numba."""
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@jit_compile
def compute_hamming_distance(first_code: Array, second_code: Array) -> int:
    """Count the differing bits of two (4,) uint64 codes. The result is in [0, 256]."""
    distance = 0
    for word in range(4):
        distance += _count_set_bits(first_code[word] ^ second_code[word])
    return distance


@jit_compile
def match_known_codes(codes: Array, known_codes: Array, max_distance: int) -> Array:
    """Return whether each of the (n, 4) uint64 `codes` is within `max_distance` bits of any of `known_codes`."""
    is_match = np.zeros(len(codes), np.bool_)
    for index in range(len(codes)):
        for known_code in known_codes:
            is_match[index] |= compute_hamming_distance(codes[index], known_code) <= max_distance
    return is_match


@jit_compile
def find_mutual_matches(source_codes: Array, target_codes: Array) -> Array:
    """Find the pairs of codes in which each is a nearest neighbour of the other, in Hamming distance.

    Source codes that are equally near to a target code are all kept. OpenCV's `BFMatcher` keeps only one of them, and
    is several times slower.

    Parameters
    ----------
    source_codes : (n, 4) uint64 array
    target_codes : (m, 4) uint64 array

    Returns
    -------
    (matches, 3) int array
        Rows of source index, target index and distance.
    """
    nearest_targets = np.zeros(len(source_codes), np.int64)
    source_min_distances = np.full(len(source_codes), CODE_BITS + 1)
    target_min_distances = np.full(len(target_codes), CODE_BITS + 1)
    for source in range(len(source_codes)):
        for target in range(len(target_codes)):
            distance = compute_hamming_distance(source_codes[source], target_codes[target])
            target_min_distances[target] = min(target_min_distances[target], distance)
            if distance < source_min_distances[source]:
                source_min_distances[source] = distance
                nearest_targets[source] = target
    matches = np.empty((len(source_codes), 3), np.int64)
    match_count = 0
    for source in range(len(source_codes)):
        target, distance = nearest_targets[source], source_min_distances[source]
        if distance == target_min_distances[target]:
            matches[match_count, 0], matches[match_count, 1], matches[match_count, 2] = source, target, distance
            match_count += 1
    return matches[:match_count]


class KeypointIndex:
    """The keypoints of all images, in zero-padded arrays with a fixed number of rows per image.

    Attributes
    ----------
    points : (images, MAX_KEYPOINT_COUNT, 4) float32 array
        See `Keypoints.points`.
    codes : (images·CODES_PER_IMAGE, 4) uint64 array
        Among the rows of one image, keypoint k has row 2k, and its mirrored code has row 2k + 1.
    used_rows : int32 array
        The rows of `codes` that are not padding.
    """

    def __init__(self, image_count: int, keypoints_by_image: Iterable[Keypoints]) -> None:
        self.points = np.zeros((image_count, MAX_KEYPOINT_COUNT, 4), np.float32)
        codes = np.zeros((image_count, MAX_KEYPOINT_COUNT, 2, 32), np.uint8)
        for image_index, keypoints in enumerate(keypoints_by_image):
            self.points[image_index, : len(keypoints.points)] = keypoints.points
            codes[image_index, : len(keypoints.points)] = keypoints.codes.swapaxes(0, 1)
        self.codes = codes.view(np.uint64).reshape(-1, 4)
        self.used_rows = np.flatnonzero(np.repeat(self.points[..., SIZE] > 0, 2)).astype(np.int32)


@jit_compile
def _fill_sort_keys(codes: Array, rows: Array, bit_indices: Array, keys: Array) -> None:
    """Fill the int64 `keys` with the selected bits of each code in the upper 32 bits, and its row in the lower 32."""
    for position, row in enumerate(rows):
        key = np.int64(0)
        for bit_index in bit_indices:
            word = codes[row, bit_index >> 6]
            key = (key << 1) | (np.int64(word >> np.uint64(bit_index & 63)) & 1)
        keys[position] = (key << 32) | row


@jit_compile
def _update_nearest_codes(
    codes: Array, sorted_keys: Array, groups: Array, nearest_rows: Array, min_distances: Array
) -> None:
    """Compare codes within a window of `sorted_keys`, and update each one's nearest code in another image group."""
    for start in range(0, len(sorted_keys), GATHER_BLOCK_SIZE):
        rows = sorted_keys[start : start + GATHER_BLOCK_SIZE + WINDOW_SIZE] & 0xFFFFFFFF
        block_codes = codes[rows]
        for first in range(min(GATHER_BLOCK_SIZE, len(rows))):
            for second in range(first + 1, min(first + 1 + WINDOW_SIZE, len(rows))):
                distance = compute_hamming_distance(block_codes[first], block_codes[second])
                if distance > MAX_HAMMING_DISTANCE:
                    continue
                first_row, second_row = rows[first], rows[second]
                if groups[first_row // CODES_PER_IMAGE] == groups[second_row // CODES_PER_IMAGE]:
                    continue
                if distance < min_distances[first_row]:
                    min_distances[first_row], nearest_rows[first_row] = distance, second_row
                if distance < min_distances[second_row]:
                    min_distances[second_row], nearest_rows[second_row] = distance, first_row


def _find_nearest_codes(index: KeypointIndex, groups: Array, search_round: int) -> Array:
    """Return for each row of `index.codes` the row of an approximately nearest code in another group, or −1."""
    nearest_rows = np.full(len(index.codes), -1, np.int32)
    min_distances = np.full(len(index.codes), 255, np.uint8)
    keys = np.empty(len(index.used_rows), np.int64)
    rng = create_rng(0, RandomStream.DUPLICATE_SEARCH, search_round)
    for _ in range(SORT_COUNT):
        _fill_sort_keys(index.codes, index.used_rows, rng.choice(CODE_BITS, KEY_BITS, replace=False), keys)
        keys.sort()
        _update_nearest_codes(index.codes, keys, groups, nearest_rows, min_distances)
    return nearest_rows


@jit_compile
def _pack_matches(nearest_rows: Array) -> Array:
    """Pack each match into an int64 that sorts by image pair, then by mirroring, and then by keypoints.

    From the most significant bit, the fields are: the lower image index (22 bits), the higher image index (22),
    whether the match is mirrored (1), and the keypoint index in each of the two images (8 each).
    """
    matches = np.empty(len(nearest_rows), np.int64)
    match_count = 0
    for row in range(len(nearest_rows)):
        if nearest_rows[row] >= 0:
            first_image, first_code = divmod(min(row, int(nearest_rows[row])), CODES_PER_IMAGE)
            second_image, second_code = divmod(max(row, int(nearest_rows[row])), CODES_PER_IMAGE)
            mirror_bit = (first_code ^ second_code) & 1
            pair_key = (first_image << 23) | (second_image << 1) | mirror_bit
            matches[match_count] = (pair_key << 16) | ((first_code // 2) << 8) | (second_code // 2)
            match_count += 1
    return matches[:match_count]


@jit_compile
def _count_supporting_matches(source: Array, target: Array, is_mirrored: bool) -> int:
    """Return the largest number of matches that agree with the similarity transform implied by one other match.

    `source` and `target` are the (matches, 4) keypoints. Displacements are complex numbers, so that rotation and
    scaling are one multiplication.
    """
    max_support = 0
    for anchor in range(len(source)):
        source_angle = np.pi - source[anchor, ANGLE] if is_mirrored else source[anchor, ANGLE]
        scale = target[anchor, SIZE] / source[anchor, SIZE]
        similarity = scale * np.exp(1j * (target[anchor, ANGLE] - source_angle))
        support = 0
        for other in range(len(source)):
            offset_x = source[anchor, X] - source[other, X] if is_mirrored else source[other, X] - source[anchor, X]
            expected = similarity * complex(offset_x, source[other, Y] - source[anchor, Y])
            observed = complex(target[other, X] - target[anchor, X], target[other, Y] - target[anchor, Y])
            # ORB detects one corner at several scales, so a match near the anchor is not independent evidence.
            if abs(observed) > 10 and abs(observed - expected) < 0.25 * abs(observed):
                support += 1
        max_support = max(max_support, support)
    return max_support


@jit_compile
def _find_supported_pairs(points: Array, matches: Array) -> list[tuple[int, int, int, int]]:
    """List (support, first image, second image, mirror bit) for the image pairs with at least `MIN_SUPPORT`.

    `matches` is the sorted and deduplicated result of `_pack_matches`.
    """
    pairs = []
    start = 0
    while start < len(matches):
        pair_key = matches[start] >> 16
        stop = start + 1
        while stop < len(matches) and matches[stop] >> 16 == pair_key:
            stop += 1
        if stop - start > MIN_SUPPORT:
            first_image, second_image, mirror_bit = pair_key >> 23, (pair_key >> 1) & 0x3FFFFF, pair_key & 1
            pair_matches = matches[start : min(stop, start + MAX_MATCHES_PER_PAIR)]
            first_points = points[first_image][(pair_matches >> 8) & 0xFF]
            second_points = points[second_image][pair_matches & 0xFF]
            support = _count_supporting_matches(first_points, second_points, mirror_bit == 1)
            if support >= MIN_SUPPORT:
                pairs.append((support, first_image, second_image, mirror_bit))
        start = stop
    return pairs


def find_candidate_pairs(index: KeypointIndex, groups: Array, search_round: int) -> list[tuple[int, int, bool]]:
    """Find for each image the pairs with the highest support, among the images outside its group.

    Parameters
    ----------
    index : KeypointIndex
    groups : (images,) int array
        Images with equal values are already known to be duplicates.
    search_round : int
        Seeds the choice of sort bits, so that each round can find other pairs.

    Returns
    -------
    list of (first image, second image, is_mirrored)
        In order of decreasing support.
    """
    matches = _pack_matches(_find_nearest_codes(index, groups, search_round))
    matches.sort()
    # A match can be found from both of its keypoints, and again between their mirrored codes.
    matches = matches[np.diff(matches, prepend=-1) != 0]
    pairs = []
    pair_counts = [0] * len(groups)
    for _, first_image, second_image, mirror_bit in sorted(_find_supported_pairs(index.points, matches), reverse=True):
        if min(pair_counts[first_image], pair_counts[second_image]) < CANDIDATES_PER_IMAGE:
            pairs.append((first_image, second_image, bool(mirror_bit)))
            pair_counts[first_image] += 1
            pair_counts[second_image] += 1
    return pairs
