"""Base classes of encodings, which are config components, and of the encoders that fitting them returns."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from pydantic import Field

from dermbof.core.component import Component
from dermbof.core.errors import InputError
from dermbof.core.serializable import Serializable
from dermbof.descriptors.base import Descriptor
from dermbof.encoding.bags import BagChunk, ChunkedBags, TrainingBags
from dermbof.encoding.scaling import Compression
from dermbof.io.serialization import Array


class BagEncodingError(InputError):
    """The bag at `bag_index` of those that were passed to an encoder cannot be encoded."""

    def __init__(self, message: str, bag_index: int = 0) -> None:
        super().__init__(message)
        self.bag_index = bag_index


class Encoder(Serializable, ABC):
    """A fitted encoding, which maps a bag to one vector. It stores all its parameters."""

    supports_occlusion: ClassVar[bool] = True
    """Whether occlusion, which removes patches from a bag, measures their contribution to a score."""

    def bind_encoding(self, encoding: "Encoding") -> "Encoder":
        """Return this encoder, ready for use after it was loaded. Only a plug-in's encoder needs `encoding`."""
        return self

    @abstractmethod
    def encode_chunk(self, chunk: BagChunk) -> Array:
        """Encode each bag of `chunk` as a row of a (bags, D) array. A row must not depend on the other bags."""

    def encode_bags(self, bags: ChunkedBags) -> Array:
        """Encode all bags, one chunk at a time, as a (bags, D) float32 array."""
        vectors = np.empty((0, 0), np.float32)
        offset = 0
        for chunk in bags.iter_chunks():
            chunk_vectors = self.encode_chunk(chunk)
            if offset == 0:
                vectors = np.empty((len(bags.counts), chunk_vectors.shape[1]), np.float32)
            vectors[offset : offset + len(chunk_vectors)] = chunk_vectors
            offset += len(chunk_vectors)
        return vectors

    def encode_occluded(self, features: Array, region_indices: Array, region_count: int) -> Array:
        """Encode one bag repeatedly, each time without the patches of one region.

        Parameters
        ----------
        features : (n, d) array
        region_indices : (n,) int array
            The region of each patch. No region may contain all patches.
        region_count : int
            The regions 0 to `region_count` − 1 are occluded in turn.

        Returns
        -------
        (region_count, D) float32 array
        """
        occluded_bags = [features[region_indices != region] for region in range(region_count)]
        return self.encode_bags(ChunkedBags.from_arrays(occluded_bags))


class AdditiveEncoder(Encoder):
    """An encoder whose vector is a function of sums over the patches, so that occlusion is a subtraction."""

    @abstractmethod
    def compute_sums(self, chunk: BagChunk) -> Array:
        """Compute the sums over each bag's patches. The first axis indexes the bags."""

    @abstractmethod
    def encode_sums(self, sums: Array, patch_counts: Array) -> Array:
        """Compute the (bags, D) vectors from the result of `compute_sums` and the (bags,) `patch_counts`."""

    def encode_chunk(self, chunk: BagChunk) -> Array:
        return self.encode_sums(self.compute_sums(chunk), chunk.counts)

    def encode_occluded(self, features: Array, region_indices: Array, region_count: int) -> Array:
        region_sizes = np.bincount(region_indices, minlength=region_count)
        is_nonempty = region_sizes > 0
        sorted_features = features[np.argsort(region_indices, kind="stable")]
        nonempty_sums = self.compute_sums(BagChunk(sorted_features, region_sizes[is_nonempty]))
        region_sums = np.zeros((len(region_sizes), *nonempty_sums.shape[1:]))
        region_sums[is_nonempty] = nonempty_sums
        remaining_sums = (region_sums.sum(axis=0) - region_sums)[:region_count]
        remaining_counts = len(region_indices) - region_sizes[:region_count]
        return self.encode_sums(remaining_sums, remaining_counts).astype(np.float32)


class Encoding(Component):
    """Base class of the methods that map a bag of patch vectors to one vector."""

    has_codebook: ClassVar[bool] = False
    """Whether the codebook size K applies."""
    is_supervised: ClassVar[bool] = False
    """Whether fitting uses labels. If so, the encoding is refitted in every inner fold."""
    is_signed: ClassVar[bool] = True
    """Whether the encoded vectors can have negative values."""
    holds_gil: ClassVar[bool] = False
    """Whether fitting and encoding may spend their time in Python code."""

    compress: Compression = Field(
        "none",
        description="The transform applied to patch features before encoding. `log` is asinh(10x), which is also "
        "defined for x ≤ 0.",
    )

    def uses_target(self) -> bool:
        """Return whether fitting uses the labels of the experiment's target."""
        return self.is_supervised

    def accepts_descriptor(self, descriptor: Descriptor) -> bool:
        """Return whether this encoding applies to `descriptor`. By default, global descriptors need no encoding."""
        return not descriptor.is_global()

    def bind_descriptor(self, descriptor: Descriptor) -> tuple[Descriptor, "Encoding"]:
        """Return the descriptor to extract and the encoding to fit, given a `descriptor` that this encoding accepts."""
        return descriptor, self

    def estimate_output_length(self, feature_count: int, codebook_size: int) -> int:
        """Estimate D, the length of an encoded vector, for memory planning."""
        return 4 * feature_count

    @abstractmethod
    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> Encoder:
        """Fit an encoder on the training bags. `codebook_size` is K, and is ignored without `has_codebook`."""
