"""Single-threaded, and therefore deterministic, k-means clustering.

Points are stored in blocks of shape (dimension, BLOCK_SIZE). Inner loops run across the points of a block, so they
vectorise for any dimension, and a point's assignment does not depend on the other points of its block. A word, or
visual word, is a cluster centre.
"""

import math
from collections import Counter

import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array

BLOCK_SIZE = 128
SCHEDULE = ((32, 3), (96, 4), (256, 7))
"""The (points per centre, iteration count) of each stage. Early iterations take large steps, and need few points."""
POINTS_PER_WORD = SCHEDULE[-1][0]
SEEDING_POINTS_PER_WORD = 32
ITERATION_COUNT = sum(iteration_count for _, iteration_count in SCHEDULE)
RELAXATION_FACTORS = (1.0, *[1.9] * (ITERATION_COUNT - 2), 1.0)
"""The step size of each iteration, where 1 moves a centre exactly to the mean of its points.

Over-relaxation, a factor above 1, roughly halves the number of iterations until convergence.
"""
NEIGHBORS_PER_WORD = 12
"""In `_prune_candidates`, a block has this many candidate centres for each distinct label of its points."""
MAX_PRUNED_CODEBOOK_SIZE = 2000
"""Above this K, the K×K distances between centres cost too much for pruning."""


@jit_compile
def _pack_blocks(points: Array) -> Array:
    """Transpose (n, d) points to zero-padded (blocks, d rounded up to a multiple of 4, BLOCK_SIZE) float32."""
    point_count, dimension = points.shape
    block_count = (point_count + BLOCK_SIZE - 1) // BLOCK_SIZE
    blocks = np.zeros((block_count, (dimension + 3) // 4 * 4, BLOCK_SIZE), np.float32)
    for block_index in range(len(blocks)):
        block = blocks[block_index]
        block_points = points[block_index * BLOCK_SIZE : (block_index + 1) * BLOCK_SIZE]
        for row in range(len(block_points)):
            for axis in range(dimension):
                block[axis, row] = block_points[row, axis]
    return blocks


@jit_compile
def _assign_blocks(blocks: Array, centers: Array, candidates: Array) -> Array:
    """Return the index of each point's nearest candidate centre c, which minimises the score ½|c|² − x·c.

    `candidates` has one row of centre indices per block, or one row for all, whose length is a multiple of 4. The inner
    loop is unrolled over four centres p, q, r, s and four dimensions 0 to 3, so that their values stay in registers.
    """
    dimension = blocks.shape[1]
    negated = np.zeros((len(centers), dimension), np.float32)
    half_norms = np.zeros(len(centers), np.float32)
    for center in range(len(centers)):
        for axis in range(centers.shape[1]):
            negated[center, axis] = -centers[center, axis]
            half_norms[center] += centers[center, axis] * centers[center, axis] / 2
    labels = np.zeros((len(blocks), BLOCK_SIZE), np.int32)
    p_scores, q_scores, r_scores, s_scores, min_scores = np.empty((5, BLOCK_SIZE), np.float32)
    for block_index in range(len(blocks)):
        block, block_labels = blocks[block_index], labels[block_index]
        block_candidates = candidates[block_index % len(candidates)]
        min_scores[:] = np.inf
        for start in range(0, len(block_candidates), 4):
            p, q = block_candidates[start], block_candidates[start + 1]
            r, s = block_candidates[start + 2], block_candidates[start + 3]
            p_scores[:], q_scores[:] = half_norms[p], half_norms[q]
            r_scores[:], s_scores[:] = half_norms[r], half_norms[s]
            for axis in range(0, dimension, 4):
                p0, p1, p2, p3 = negated[p, axis], negated[p, axis + 1], negated[p, axis + 2], negated[p, axis + 3]
                q0, q1, q2, q3 = negated[q, axis], negated[q, axis + 1], negated[q, axis + 2], negated[q, axis + 3]
                r0, r1, r2, r3 = negated[r, axis], negated[r, axis + 1], negated[r, axis + 2], negated[r, axis + 3]
                s0, s1, s2, s3 = negated[s, axis], negated[s, axis + 1], negated[s, axis + 2], negated[s, axis + 3]
                values0, values1, values2, values3 = block[axis], block[axis + 1], block[axis + 2], block[axis + 3]
                for lane in range(len(values0)):
                    x0, x1, x2, x3 = values0[lane], values1[lane], values2[lane], values3[lane]
                    p_scores[lane] = p_scores[lane] + x0 * p0 + x1 * p1 + x2 * p2 + x3 * p3
                    q_scores[lane] = q_scores[lane] + x0 * q0 + x1 * q1 + x2 * q2 + x3 * q3
                    r_scores[lane] = r_scores[lane] + x0 * r0 + x1 * r1 + x2 * r2 + x3 * r3
                    s_scores[lane] = s_scores[lane] + x0 * s0 + x1 * s1 + x2 * s2 + x3 * s3
            for lane in range(len(block_labels)):
                score, label = min_scores[lane], block_labels[lane]
                score, label = (p_scores[lane], p) if p_scores[lane] < score else (score, label)
                score, label = (q_scores[lane], q) if q_scores[lane] < score else (score, label)
                score, label = (r_scores[lane], r) if r_scores[lane] < score else (score, label)
                score, label = (s_scores[lane], s) if s_scores[lane] < score else (score, label)
                min_scores[lane], block_labels[lane] = score, label
    return labels.ravel()


@jit_compile
def _select_initial_centers(points: Array, uniform_samples: Array) -> Array:
    """Select point indices by greedy k-means++, with one row of `uniform_samples` for the trials of each centre.

    Fewer indices are returned if every point already coincides with a centre. All distances are squared.
    """
    columns = np.ascontiguousarray(points.T)
    center_indices = np.empty(len(uniform_samples), np.int64)
    min_distances = np.full(len(points), 1e20, np.float32)
    trial_distances = np.empty_like(min_distances)
    best_distances = np.empty_like(min_distances)
    cumulative_distances = np.empty(len(min_distances))
    for center in range(len(uniform_samples)):
        # Explicit loops, because Numba's cumsum and searchsorted would make every run import SciPy's BLAS.
        inertia = 0.0
        for row in range(len(min_distances)):
            inertia += min_distances[row]
            cumulative_distances[row] = inertia
        if inertia == 0:
            return center_indices[:center]
        best_inertia = np.float32(np.inf)
        for uniform_sample in uniform_samples[center]:
            candidate = 0
            for row in range(len(cumulative_distances)):
                candidate += cumulative_distances[row] <= uniform_sample * inertia
            trial_distances[:] = 0
            for axis in range(len(columns)):
                column, value = columns[axis], points[candidate, axis]
                for row in range(len(trial_distances)):
                    trial_distances[row] += (column[row] - value) * (column[row] - value)
            trial_inertia = np.float32(0)
            for row in range(len(trial_distances)):
                trial_distances[row] = min(trial_distances[row], min_distances[row])
                trial_inertia += trial_distances[row]
            if trial_inertia < best_inertia:
                best_inertia = trial_inertia
                center_indices[center] = candidate
                best_distances, trial_distances = trial_distances, best_distances
        min_distances, best_distances = best_distances, min_distances
    return center_indices


@jit_compile
def _update_centers(points: Array, labels: Array, centers: Array, relaxation: float) -> None:
    """Update each centre in place to c + relaxation·(mean of its points − c). An empty cluster is unchanged."""
    sums = np.zeros(centers.shape)
    counts = np.zeros(len(centers))
    for row in range(len(points)):
        cluster_sum, point = sums[labels[row]], points[row]
        counts[labels[row]] += 1
        for axis in range(len(point)):
            cluster_sum[axis] += point[axis]
    for center in range(len(centers)):
        if counts[center] > 0:
            for axis in range(centers.shape[1]):
                centers[center, axis] += relaxation * (sums[center, axis] / counts[center] - centers[center, axis])


def _list_all_candidates(centers: Array) -> Array:
    """Return one row with all centre indices. The last is repeated up to a length that is a multiple of 4."""
    padded_count = (len(centers) + 3) // 4 * 4
    return np.minimum(np.arange(padded_count, dtype=np.int32), len(centers) - 1)[None]


def find_nearest_centers(points: Array, centers: Array) -> Array:
    """Return the (n,) index of the nearest of (K, d) `centers` to each of (n, d) `points`, in float32 arithmetic."""
    return _assign_blocks(_pack_blocks(points), centers, _list_all_candidates(centers))[: len(points)]


def compute_squared_distances(points: Array, centers: Array) -> Array:
    """Compute the (n, K) squared Euclidean distances |x|² − 2·x·c + |c|², in float64 and clipped at 0."""
    points, centers = points.astype(float), centers.astype(float)
    return np.maximum((points**2).sum(axis=1)[:, None] - 2 * points @ centers.T + (centers**2).sum(axis=1), 0)


@jit_compile
def _rank_by_greedy_tour(distances: Array) -> Array:
    """Return each centre's position in the nearest-neighbour tour from centre 0, given the (K, K) `distances`."""
    positions = np.full(len(distances), -1, np.int32)
    current = 0
    for position in range(len(distances)):
        positions[current] = position
        nearest, min_distance = 0, np.inf
        for center in range(len(distances)):
            if positions[center] < 0 and distances[current, center] < min_distance:
                nearest, min_distance = center, distances[current, center]
        current = nearest
    return positions


def _prune_candidates(labels: Array, centers: Array) -> tuple[Array, Array] | None:
    """Restrict each block to the neighbours of its points' current centres (Agustsson, Timofte and Van Gool 2017).

    A point is almost never reassigned to a centre that is not such a neighbour.

    Returns
    -------
    (order, candidates) or None
        `order` is a permutation of the points in which each block has few distinct labels. `candidates` has a row of
        centre indices for each block. The result is None if pruning would save too little time.
    """
    labels_per_block = 1 + BLOCK_SIZE * len(centers) / len(labels)
    candidate_count = 4 * math.ceil(NEIGHBORS_PER_WORD * labels_per_block / 4)
    if 2 * candidate_count > len(centers) or len(centers) > MAX_PRUNED_CODEBOOK_SIZE:
        return None
    distances = compute_squared_distances(centers, centers)
    order = np.argsort(_rank_by_greedy_tour(distances).astype(np.int16)[labels], kind="stable")
    neighbor_ranks = distances.argsort(axis=1).argsort(axis=1)
    sorted_labels = labels[order]
    # A run is a sequence of equal labels within one block.
    run_starts = np.union1d(np.flatnonzero(np.diff(sorted_labels)) + 1, np.arange(0, len(labels), BLOCK_SIZE))
    first_runs = np.flatnonzero(run_starts % BLOCK_SIZE == 0)
    min_ranks = np.minimum.reduceat(neighbor_ranks[sorted_labels[run_starts]], first_runs)
    return order, np.argsort(min_ranks, axis=1, kind="stable")[:, :candidate_count].astype(np.int32)


def fit_kmeans(points: Array, codebook_size: int, rng: np.random.Generator) -> Array:
    """Find centres that approximately minimise the inertia, Σₓ min over c of |x − c|².

    Greedy k-means++ is followed by over-relaxed Lloyd iterations on the growing subsamples of `SCHEDULE`.

    Parameters
    ----------
    points : (n, d) float32 array
    codebook_size : int
        K, the number of centres.
    rng : Generator

    Returns
    -------
    (K, d) float32 array

    Raises
    ------
    InputError
        If there are fewer than K distinct points.
    """
    points = points.take(rng.permutation(len(points)), axis=0)
    uniform_samples = rng.random((min(codebook_size, len(points) + 1), 2))
    seed_indices = _select_initial_centers(points[: SEEDING_POINTS_PER_WORD * codebook_size], uniform_samples)
    if len(seed_indices) < codebook_size:  # The subsample has too few distinct points.
        seed_indices = _select_initial_centers(points, uniform_samples)
    if len(seed_indices) < codebook_size:
        raise InputError(
            f"K={codebook_size} exceeds the {len(seed_indices)} distinct patches of a training set. Lower K or δ."
        )
    centers = points[seed_indices]

    # Stages that would use all points are merged.
    iterations_by_sample_size = Counter[int]()
    for points_per_word, iteration_count in SCHEDULE:
        iterations_by_sample_size[min(points_per_word * codebook_size, len(points))] += iteration_count
    relaxation_factors = iter(RELAXATION_FACTORS)
    for sample_size, iteration_count in iterations_by_sample_size.items():
        sample = points[:sample_size]
        blocks = _pack_blocks(sample)
        candidates = _list_all_candidates(centers)
        for iteration in range(iteration_count):
            labels = _assign_blocks(blocks, centers, candidates)[:sample_size]
            _update_centers(sample, labels, centers, next(relaxation_factors))
            if iteration == 0 and (pruning := _prune_candidates(labels, centers)):
                order, candidates = pruning
                sample = sample.take(order, axis=0)
                blocks = _pack_blocks(sample)
    return centers
