"""Collections of bags that are read in chunks, so that they need not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dermbof.descriptors.base import Bag
from dermbof.io.serialization import Array


class BagChunk(NamedTuple):
    """The concatenated bags of consecutive lesions.

    Attributes
    ----------
    features : (n, d) float32 array
        The feature vectors of all bags.
    counts : (bags,) int array
        The number of vectors in each bag. The counts sum to n.
    patches : (n, 3) int32 array or None
        The (left, top, side) of each vector's patch, if known.
    """

    features: Array
    counts: Array
    patches: Array | None = None

    @classmethod
    def from_arrays(cls, bags: Sequence[Array]) -> "BagChunk":
        """Create a chunk without patch coordinates, from one (m, d) array per lesion."""
        return cls(np.concatenate(bags, dtype=np.float32), np.array([len(bag) for bag in bags]))

    @classmethod
    def from_aligned_bags(cls, bags_by_lesion: Sequence[Sequence[Bag]]) -> "BagChunk":
        """Create a chunk by early fusion of each lesion's bags, which must all have the same patches."""
        features = [
            bags[0].features if len(bags) == 1 else np.hstack([bag.features for bag in bags]) for bags in bags_by_lesion
        ]
        patches = np.concatenate([bags[0].patches for bags in bags_by_lesion])
        return cls.from_arrays(features)._replace(patches=patches)

    def require_patch_boxes(self) -> Array:
        """Return `patches`, which must be present."""
        assert self.patches is not None
        return self.patches

    def get_bag_indices(self) -> Array:
        """Return the (n,) index of the bag that each vector belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def get_bag_offsets(self) -> Array:
        """Return the (bags,) index of each bag's first vector."""
        return np.cumsum(self.counts) - self.counts

    def split_by_bag(self, values: Array) -> list[Array]:
        """Split an array with one row per vector into one array per bag."""
        return np.split(values, self.get_bag_offsets()[1:])

    def average_by_bag(self, values: Array) -> Array:
        """Return the (bags, k) float64 mean of each bag's rows of the (n, k) `values`."""
        return np.add.reduceat(values, self.get_bag_offsets(), dtype=float) / self.counts[:, None]


@dataclass(frozen=True)
class ChunkedBags:
    """The bags of many lesions.

    Attributes
    ----------
    counts : (bags,) int array
        The number of vectors in each bag.
    iter_chunks : callable
        Returns a new iterator over the `BagChunk` objects, in order.
    """

    counts: Array
    iter_chunks: Callable[[], Iterator[BagChunk]]

    @classmethod
    def from_arrays(cls, bags: Sequence[Array]) -> "ChunkedBags":
        """Create a collection with one chunk per bag, from one (m, d) array per lesion."""
        return cls(np.array([len(bag) for bag in bags]), lambda: (BagChunk.from_arrays([bag]) for bag in bags))


@dataclass(frozen=True)
class TrainingBags:
    """The training subset of a collection of bags. An encoding is fitted only on it, which prevents leakage.

    Attributes
    ----------
    train_indices : (m,) int array
        The indices of the training bags in the collection, in ascending order.
    y : (m,) int array
        The class index of each training bag.
    """

    _bags: ChunkedBags
    train_indices: Array
    y: Array

    def get_feature_count(self) -> int:
        """Return d, the dimension of the patch vectors."""
        return int(next(self._bags.iter_chunks()).features.shape[1])

    def sample_features(self, max_count: int, rng: np.random.Generator, include_every_bag: bool = False) -> BagChunk:
        """Sample training vectors uniformly without replacement.

        Parameters
        ----------
        max_count : int
            The sample size. If there are no more vectors than this, all are returned.
        rng : Generator
        include_every_bag : bool
            Whether to add one random vector of each bag to the sample, so that no bag is empty.

        Returns
        -------
        BagChunk
            The sampled vectors in their original order, with a count for each training bag.
        """
        train_counts = self._bags.counts[self.train_indices]
        train_ends = np.cumsum(train_counts)
        vector_count = int(train_ends[-1])
        if vector_count <= max_count:
            sampled_indices = np.arange(vector_count)
        else:
            sampled_indices = np.sort(rng.choice(vector_count, max_count, replace=False, shuffle=False))
        if include_every_bag:
            one_index_per_bag = train_ends - 1 - rng.integers(train_counts)
            sampled_indices = np.union1d(sampled_indices, one_index_per_bag)

        # Convert indices among the training vectors to row indices in the full collection.
        bag_indices = np.searchsorted(train_ends, sampled_indices, side="right")
        skipped_counts = np.cumsum(self._bags.counts)[self.train_indices] - train_ends
        rows = sampled_indices + skipped_counts[bag_indices]
        features = []
        row_offset = 0
        for chunk in self._bags.iter_chunks():
            start, stop = np.searchsorted(rows, [row_offset, row_offset + len(chunk.features)])
            features.append(chunk.features.take(rows[start:stop] - row_offset, axis=0))
            row_offset += len(chunk.features)
        return BagChunk(np.concatenate(features), np.bincount(bag_indices, minlength=len(self.train_indices)))

    def select_bags(self, positions: Array) -> BagChunk:
        """Return all vectors and patches of the bags `train_indices[positions]`. `positions` must be ascending."""
        is_selected_bag = np.isin(np.arange(len(self._bags.counts)), self.train_indices[positions])
        features, patches = [], []
        bag_offset = 0
        for chunk in self._bags.iter_chunks():
            is_selected_row = is_selected_bag[bag_offset + chunk.get_bag_indices()]
            features.append(chunk.features[is_selected_row])
            patches.append(chunk.require_patch_boxes()[is_selected_row])
            bag_offset += len(chunk.counts)
        return BagChunk(np.concatenate(features), self._bags.counts[is_selected_bag], np.concatenate(patches))

    def summarize_bags(self, summarize_chunk: Callable[[BagChunk], Array]) -> Array:
        """Apply `summarize_chunk`, which returns one row per bag, and return the rows of the training bags."""
        return np.concatenate([summarize_chunk(chunk) for chunk in self._bags.iter_chunks()])[self.train_indices]
