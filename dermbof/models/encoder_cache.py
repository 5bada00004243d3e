"""Memoisation of fitted encoders and of the vectors that they produce, which the configurations of a sweep share."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from cachetools import LRUCache

from dermbof.core.convergence import collect_nonconvergence, report_nonconvergence
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.core.random import RandomStream, create_rng
from dermbof.descriptors.base import Bag
from dermbof.encoding.bags import ChunkedBags
from dermbof.encoding.base import BagEncodingError, Encoder, Encoding
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec, HashableSpec
from dermbof.io.serialization import Array
from dermbof.models.supervision import SupervisionTargets
from dermbof.preprocess.augmentation import AugmentationSpec

VECTOR_CACHE_BYTES = 250_000_000
SMALL_VECTOR_BYTES = 40_000_000
"""If the vectors of all samples fit in this many bytes, the first request for any sample encodes all samples."""
MAX_CACHED_ENCODERS = 64


@dataclass(frozen=True)
class EncoderSpec(HashableSpec):
    """An unfitted encoder.

    Attributes
    ----------
    features : tuple of FeatureSpec
        The encoder's inputs. They have the same patches, and their features are concatenated.
    encoding : Encoding
    codebook_size : int
        K, or 0 for an encoding without a codebook.
    seed : int
    is_augmented : bool
        If False, every view is the original image.
    """

    features: tuple[FeatureSpec, ...]
    encoding: Encoding
    codebook_size: int
    seed: int
    is_augmented: bool = True

    def _get_key_components(self) -> tuple[Any, ...]:
        feature_keys = [spec.key for spec in self.features]
        return feature_keys, self.encoding.get_cache_key(), self.codebook_size, self.seed, hash_source_code(__name__)

    def get_feature_specs(self, view: AugmentationSpec | None) -> list[FeatureSpec]:
        """Return the specs of the encoder's inputs in `view`, where None is the original image."""
        return [spec.with_augmentation(view if self.is_augmented else None) for spec in self.features]


class BagSource(Protocol):
    """The bags of some samples: a `SampleTable`, which documents these methods, or `InMemoryBags`."""

    def get_all_indices(self) -> Array: ...

    def count_features(self, specs: Sequence[FeatureSpec], /) -> int: ...

    def load_bag(self, index: int, spec: FeatureSpec, /) -> Bag: ...

    def load_bags(self, specs: Sequence[FeatureSpec], indices: Array | None = None, /) -> ChunkedBags: ...


class _CachedVectors(NamedTuple):
    """An entry of `VectorCache`, whose key includes `id(encoder)`.

    The weak reference `encoder` detects an id that was reused after the encoder was garbage-collected.
    """

    encoder: weakref.ref[Encoder]
    vectors: Array


class VectorCache:
    """Encodes the bags of `source`, and keeps the most recently used vectors, up to `VECTOR_CACHE_BYTES`."""

    def __init__(self, source: BagSource) -> None:
        self.source = source
        self._entries: LRUCache[object, _CachedVectors] = LRUCache(
            VECTOR_CACHE_BYTES, getsizeof=lambda entry: entry.vectors.nbytes
        )

    def encode(self, encoder: Encoder, spec: EncoderSpec, indices: Array, view: AugmentationSpec | None) -> Array:
        """Return the (n, d) vectors of the samples at the ascending `indices`. Treat the result as read-only."""
        feature_specs = spec.get_feature_specs(view)
        sample_count = len(self.source.get_all_indices())
        feature_count = self.source.count_features(feature_specs)
        vector_length = spec.encoding.estimate_output_length(feature_count, spec.codebook_size)
        is_small = 4 * sample_count * vector_length <= SMALL_VECTOR_BYTES

        encodes_all = is_small or len(indices) == sample_count
        subset_key = None if encodes_all else indices.tobytes()
        key = id(encoder), subset_key, *(feature_spec.key for feature_spec in feature_specs)
        entry = self._entries.get(key)
        if entry is None or entry.encoder() is not encoder:
            bags = self.source.load_bags(feature_specs, None if encodes_all else indices)
            try:
                entry = _CachedVectors(weakref.ref(encoder), encoder.encode_bags(bags))
            except BagEncodingError as error:
                if not isinstance(self.source, SampleTable):  # The caller knows the image of bags in memory.
                    raise
                record = self.source.records[error.bag_index if encodes_all else indices[error.bag_index]]
                raise InputError(f"{record.image}: {error}") from error
            with suppress(ValueError):  # The vectors are larger than the whole cache.
                self._entries[key] = entry
        return entry.vectors[indices] if is_small else entry.vectors


class EncoderCache:
    """Fits encoders on subsets of `samples`, and caches them in memory and on disk.

    Attributes
    ----------
    samples : SampleTable
    vector_cache : VectorCache
        The vectors of `samples`.
    computed_count : int
        The number of encoders that were fitted because the disk cache lacked them.
    """

    def __init__(self, samples: SampleTable) -> None:
        self.samples = samples
        self.vector_cache = VectorCache(samples)
        self.computed_count = 0
        self._writes_to_disk = True
        self._targets_by_spec: dict[str, SupervisionTargets | None] = {}
        self._encoders: LRUCache[str, tuple[Encoder, list[str]]] = LRUCache(MAX_CACHED_ENCODERS)

    def replace_labels(self, y: Array) -> Self:
        """Return a cache for the permuted labels `y`. It shares the in-memory entries, and never writes to disk."""
        permuted = copy(self)
        permuted.samples = self.samples.replace_labels(y)
        permuted._writes_to_disk = False
        return permuted

    def _get_targets(self, spec: EncoderSpec) -> SupervisionTargets:
        if spec.key not in self._targets_by_spec:
            self._targets_by_spec[spec.key] = SupervisionTargets.from_encoding(spec.encoding, self.samples.records)
        return self._targets_by_spec[spec.key] or SupervisionTargets(self.samples.y)

    def _get_label_key(self, spec: EncoderSpec, indices: Array) -> list[int] | list[str] | None:
        return self._get_targets(spec).get_key_components(indices) if spec.encoding.is_supervised else None

    def get_encoder(self, spec: EncoderSpec, indices: Array) -> Encoder:
        """Return the encoder that is fitted on the samples at `indices`, and re-emit its solver warnings."""
        key = hash_values(spec.key, indices.tolist(), self._get_label_key(spec, indices))
        if key not in self._encoders:
            self._encoders[key] = self._load_or_fit_encoder(spec, indices)
        encoder, solver_warnings = self._encoders[key]
        for message in solver_warnings:
            report_nonconvergence(message)
        return encoder

    def _load_or_fit_encoder(self, spec: EncoderSpec, indices: Array) -> tuple[Encoder, list[str]]:
        """Return the encoder and its solver warnings."""
        samples = self.samples
        key = hash_values(
            spec.key,
            samples.compute_image_digest(indices),
            samples.get_input_digests(spec.features),
            self._get_label_key(spec, indices),
        )
        entry = samples.cache.get("codebooks", key)
        if entry is None:
            training_bags = self._get_targets(spec).load_training_bags(samples, spec.features, indices)
            rng = create_rng(spec.seed, RandomStream.CODEBOOK)
            entry = collect_nonconvergence(spec.encoding.fit, training_bags, spec.codebook_size, rng)
            self.computed_count += 1
            if self._writes_to_disk:
                samples.cache.put("codebooks", key, entry)
        encoder, solver_warnings = entry
        return encoder.bind_encoding(spec.encoding), solver_warnings
