"""The immutable table of samples. Image features stay in the cache, from which the table reads them in chunks."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from cachetools import LRUCache, cached

from dermbof.cache import Cache
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.identifiers import FILE_NAME_PSEUDO_COLUMN
from dermbof.datasets.images import hash_content
from dermbof.datasets.records import Record
from dermbof.datasets.target import EncodedTarget
from dermbof.descriptors.base import Bag
from dermbof.encoding.bags import BagChunk, ChunkedBags
from dermbof.features.caching import CachedFeatureInfo
from dermbof.features.compute import compute_bag
from dermbof.features.extraction import compute_bag_key
from dermbof.features.image_errors import ImageError, format_image_errors
from dermbof.features.image_metadata import ImageMetadata
from dermbof.features.lazy_image import LazyImage
from dermbof.features.provenance import get_plugin_code, hash_bag
from dermbof.features.specs import FeatureSpec
from dermbof.features.tabular import TabularFeatures
from dermbof.io.serialization import Array

MAX_CHUNK_PATCHES = 16_384
MAX_CHUNK_VALUES = 2_000_000
MAX_CHUNK_BAGS = 512
CHUNK_CACHE_BYTES = 500_000_000

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class SampleTable:
    """One row per image, with its record, class, group and features.

    No method modifies the table. Rows are removed only by `select_rows`, which applies to all columns at once, and a
    subset such as a training set is an ascending array of row indices. Columns that depend on the images are empty
    until the images have been read. The mappings are by spec key.

    Attributes
    ----------
    records : sequence of Record
        Each row's id, files and metadata columns.
    image_keys : sequence of str
        Each row's `LazyImage.key`.
    groups : ndarray of shape (n,)
        Consecutive group indices. The rows of a group must share a fold.
    classes : EncodedTarget
        The class names, and each row's class index.
    patch_counts : mapping of str to ndarray of shape (n,)
        The number of patches in each row's bag.
    feature_counts : mapping of str to int
        The number of features per patch.
    feature_cache : Cache or None
        The cache that holds the bags.
    tabular_features : mapping of str to TabularFeatures
        The features that come from table columns.
    bag_digests : mapping of str to ndarray of shape (n,)
        For the specs with a plug-in, the digest of each row's bag.
    bag_errors : mapping of str to ndarray of shape (n,)
        For the specs that failed on some image, each row's error message, or an empty string.
    fallback_flags : mapping of str to ndarray of shape (n,)
        Whether sampling found no patch for each row, so that its bag holds a single fallback patch.
    metadata : sequence of ImageMetadata
    duplicate_pairs : sequence of (int, int)
        Pairs of row indices whose images are duplicates or near-duplicates.
    record_indices : sequence of int
        Each row's index in the `records` that were passed to `from_records`.
    """

    records: Sequence[Record]
    image_keys: Sequence[str]
    groups: Array
    classes: EncodedTarget
    patch_counts: Mapping[str, Array] = field(default_factory=dict)
    feature_counts: Mapping[str, int] = field(default_factory=dict)
    feature_cache: Cache | None = None
    tabular_features: Mapping[str, TabularFeatures] = field(default_factory=dict)
    bag_digests: Mapping[str, Array] = field(default_factory=dict)
    bag_errors: Mapping[str, Array] = field(default_factory=dict)
    fallback_flags: Mapping[str, Array] = field(default_factory=dict)
    metadata: Sequence[ImageMetadata] = ()
    duplicate_pairs: Sequence[tuple[int, int]] = ()
    record_indices: Sequence[int] = ()

    @classmethod
    def from_records(cls, records: Sequence[Record], classes: EncodedTarget) -> Self:
        """Create a table without features, in which each row is a separate group."""
        return cls(tuple(records), (), np.arange(len(records)), classes, record_indices=range(len(records)))

    @property
    def y(self) -> Array:
        """Each row's class index."""
        return self.classes.y

    @property
    def cache(self) -> Cache:
        """The `feature_cache`, which `with_cached_features` must have set."""
        assert self.feature_cache is not None
        return self.feature_cache

    @cached_property
    def column_values(self) -> list[Mapping[str, str]]:
        """Each row's metadata, by column name."""
        return [record.labels for record in self.records]

    @cached_property
    def lesion_indices(self) -> Array:
        """Each row's lesion index. Duplicates share one, as do images with the same lesion id."""
        lesion_keys = []
        for record, group in zip(self.records, self.groups.tolist(), strict=True):
            file_keys = [key for key, column in record.group_keys.items() if column == FILE_NAME_PSEUDO_COLUMN]
            lesion_keys.append([(group, key) for key in (record.lesion_key, *file_keys) if key])
        return find_connected_groups(lesion_keys, self.duplicate_pairs)

    def count_lesion_images(self, indices: Array) -> Array:
        """Return for each row at `indices` the number of those rows that show its lesion."""
        lesion_indices = self.lesion_indices[indices]
        return np.bincount(lesion_indices)[lesion_indices]

    def get_all_indices(self) -> Array:
        """Return the indices of all rows."""
        return np.arange(len(self.records))

    def select_rows(self, indices: Array) -> Self:
        """Return the table of the rows at `indices`, with its groups renumbered from 0."""
        row_indices = indices.tolist()

        def select_items(column: Sequence[ValueT]) -> tuple[ValueT, ...]:
            return tuple(column[index] for index in row_indices) if column else ()

        def select_arrays(columns: Mapping[str, Array]) -> dict[str, Array]:
            return {key: column[indices] for key, column in columns.items()}

        new_index_by_old = {old: new for new, old in enumerate(row_indices)}
        return replace(
            self,
            records=select_items(self.records),
            image_keys=select_items(self.image_keys),
            groups=np.unique(self.groups[indices], return_inverse=True)[1],
            classes=replace(self.classes, y=self.y[indices]),
            patch_counts=select_arrays(self.patch_counts),
            tabular_features={
                key: replace(features, values=features.values[indices])
                for key, features in self.tabular_features.items()
            },
            bag_digests=select_arrays(self.bag_digests),
            bag_errors=select_arrays(self.bag_errors),
            fallback_flags=select_arrays(self.fallback_flags),
            metadata=select_items(self.metadata),
            duplicate_pairs=tuple(
                (new_index_by_old[first], new_index_by_old[second])
                for first, second in self.duplicate_pairs
                if first in new_index_by_old and second in new_index_by_old
            ),
            record_indices=select_items(self.record_indices),
        )

    def select_features(self, specs: Sequence[FeatureSpec]) -> Self:
        """Return the table with only the columns that fitting on `specs` reads, to keep a worker's task small."""
        patch_counts = {spec.key: self.patch_counts[spec.key] for spec in specs}
        return replace(
            self,
            patch_counts=patch_counts,
            tabular_features={key: features for key, features in self.tabular_features.items() if key in patch_counts},
            bag_digests={key: digests for key, digests in self.bag_digests.items() if key in patch_counts},
            bag_errors={},
            fallback_flags={},
            metadata=(),
            record_indices=(),
        )

    def regroup(self) -> Self:
        """Return the table whose groups are the connected components of its group keys and `duplicate_pairs`."""
        group_keys = [record.group_keys for record in self.records]
        return replace(self, groups=find_connected_groups(group_keys, self.duplicate_pairs))

    def replace_labels(self, y: Array) -> Self:
        """Return the table with the class indices `y`."""
        return replace(self, classes=replace(self.classes, y=y))

    def with_tabular_features(self, features_by_key: Mapping[str, TabularFeatures]) -> Self:
        """Return the table with `features_by_key` added. Each row's values form a bag of one patch."""
        patch_counts = {key: np.ones(len(self.records), int) for key in features_by_key}
        feature_counts = {key: features.values.shape[1] for key, features in features_by_key.items()}
        return replace(
            self,
            patch_counts={**self.patch_counts, **patch_counts},
            feature_counts={**self.feature_counts, **feature_counts},
            tabular_features={**self.tabular_features, **features_by_key},
        )

    def with_cached_features(
        self, cache: Cache, feature_infos: Sequence[CachedFeatureInfo], specs: Sequence[FeatureSpec]
    ) -> Self:
        """Return the table with the bags of `specs` in `cache`, given one item of `feature_infos` per row."""
        patch_counts = dict(self.patch_counts)
        feature_counts = dict(self.feature_counts)
        bag_digests, bag_errors, fallback_flags = {}, {}, {}
        for spec in specs:
            if spec.descriptor.reads_table:
                continue
            key = spec.key
            patch_counts[key] = np.array([info.shapes.get(key, (0,))[0] for info in feature_infos])
            fallback_flags[key] = np.array([key in info.fallback_spec_keys for info in feature_infos])
            if frequencies := Counter(info.shapes[key][1] for info in feature_infos if key in info.shapes):
                feature_counts[key] = frequencies.most_common(1)[0][0]
            errors = [_describe_bag_error(info, spec, feature_counts) for info in feature_infos]
            if any(errors):
                bag_errors[key] = np.array(errors, object)
            if get_plugin_code(spec):
                bag_digests[key] = np.array([info.bag_digests.get(key, "") for info in feature_infos], "S32")
        return replace(
            self,
            image_keys=tuple(info.image_key for info in feature_infos),
            patch_counts=patch_counts,
            feature_counts=feature_counts,
            feature_cache=cache,
            bag_digests=bag_digests,
            bag_errors=bag_errors,
            fallback_flags=fallback_flags,
        )

    def get_bag_errors(self, specs: Iterable[FeatureSpec]) -> list[ImageError]:
        """Return an error for each pair of a row and a spec in `specs` that has no usable bag."""
        errors = []
        for spec in specs:
            for record, reason in zip(self.records, self.bag_errors.get(spec.key, ()), strict=False):
                if reason:
                    errors.append(ImageError(record.image, reason))
        return errors

    def require_bags(self, specs: Iterable[FeatureSpec]) -> None:
        """Raise one InputError that lists the errors from `get_bag_errors(specs)`, if there are any."""
        if errors := self.get_bag_errors(specs):
            raise InputError(format_image_errors(errors))

    def get_input_digests(self, specs: Sequence[FeatureSpec]) -> list[str]:
        """Return the digests of the inputs that the keys of `specs` omit: table values, and plug-in features."""
        keys = [spec.key for spec in specs]
        table_digests = [self.tabular_features[key].key for key in keys if key in self.tabular_features]
        plugin_digests = [hash_content(self.bag_digests[key].tobytes()) for key in keys if key in self.bag_digests]
        return table_digests + plugin_digests

    def compute_image_digest(self, indices: Array) -> str:
        """Return a digest of the images and masks of the rows at `indices`."""
        return hash_values([self.image_keys[index] for index in indices.tolist()])

    def _is_expected_bag(self, index: int, spec: FeatureSpec, bag: Bag) -> bool:
        """Return whether `bag` has the digest that was recorded during extraction.

        A concurrent run whose plug-in reads different data may have overwritten the cache entry.
        """
        return spec.key not in self.bag_digests or self.bag_digests[spec.key][index] == hash_bag(bag).encode()

    def load_bag(self, index: int, spec: FeatureSpec) -> Bag:
        """Return the bag of the row at `index`. A bag that has been evicted from the cache is recomputed.

        Raises
        ------
        InputError
            If the image, its mask or a plug-in's output has changed since the extraction.
        """
        if spec.key in self.tabular_features:
            return self.tabular_features[spec.key].get_bag(index)
        cached_bag = self.cache.get("features", compute_bag_key(self.image_keys[index], spec))
        if cached_bag and self._is_expected_bag(index, spec, cached_bag):
            return cached_bag
        record = self.records[index]
        image = LazyImage(record)
        if image.key != self.image_keys[index]:
            raise InputError(f"{record.image} or its mask changed during the run")
        bag = compute_bag(image, spec)
        if not self._is_expected_bag(index, spec, bag):
            raise InputError(
                f"{spec.format_name()} gave other features for {record.image} than earlier in this run. "
                "Its data files changed, or it is not deterministic."
            )
        return bag

    def get_feature_names(self, spec: FeatureSpec) -> list[str]:
        """Return the descriptor's feature names, or numbered names if it does not name every feature."""
        if spec.key in self.tabular_features:
            return self.tabular_features[spec.key].schema.get_feature_names()
        return spec.descriptor.get_feature_names(self.feature_counts[spec.key])

    def count_features(self, specs: Sequence[FeatureSpec]) -> int:
        """Return the total number of features of `specs`."""
        return sum(self.feature_counts[spec.key] for spec in specs)

    def load_bags(self, specs: Sequence[FeatureSpec], indices: Array | None = None) -> ChunkedBags:
        """Return a lazy reader of bags, in chunks of bounded size.

        Parameters
        ----------
        specs : sequence of FeatureSpec
            Specs with the same patches. Their features are concatenated.
        indices : ndarray, optional
            The rows to read. If omitted, all rows are read, and their chunks are cached in memory if they fit in
            `CHUNK_CACHE_BYTES`.
        """
        row_indices = self.get_all_indices() if indices is None else indices
        patch_counts = self.patch_counts[specs[0].key][row_indices]
        feature_count = self.count_features(specs)
        max_patch_count = min(MAX_CHUNK_PATCHES, max(1, MAX_CHUNK_VALUES // feature_count))
        first_patch_indices = np.cumsum(patch_counts) - patch_counts
        chunk_ids = first_patch_indices // max_patch_count + np.arange(len(row_indices)) // MAX_CHUNK_BAGS
        _, chunk_starts = np.unique(chunk_ids, return_index=True)
        chunks = np.split(row_indices, chunk_starts[1:])
        # A scan that is larger than the LRU cache would only evict its own first chunks.
        fits_in_memory = 4 * patch_counts.sum() * feature_count <= CHUNK_CACHE_BYTES
        load_chunk = _load_chunk_cached if indices is None and fits_in_memory else _load_chunk
        return ChunkedBags(patch_counts, lambda: (load_chunk(self, specs, chunk.tolist()) for chunk in chunks))


def _describe_bag_error(info: CachedFeatureInfo, spec: FeatureSpec, feature_counts: Mapping[str, int]) -> str:
    """Return why an image has no bag with the expected number of features, or an empty string if it has one."""
    if spec.key not in info.shapes:
        return info.errors_by_spec[spec.key]
    actual_count = info.shapes[spec.key][1]
    if actual_count != feature_counts[spec.key]:
        return f"{spec.format_name()} gave {actual_count} values here, and {feature_counts[spec.key]} for other images"
    return ""


def _load_chunk(samples: SampleTable, specs: Sequence[FeatureSpec], indices: list[int]) -> BagChunk:
    return BagChunk.from_aligned_bags([[samples.load_bag(index, spec) for spec in specs] for index in indices])


def _compute_chunk_key(samples: SampleTable, specs: Sequence[FeatureSpec], indices: list[int]) -> str:
    image_keys = [samples.image_keys[index] for index in indices]
    return hash_values([spec.key for spec in specs], samples.get_input_digests(specs), image_keys, indices[0])


_load_chunk_cached = cached(
    LRUCache(CHUNK_CACHE_BYTES, getsizeof=lambda chunk: chunk.features.nbytes + chunk.require_patch_boxes().nbytes),
    key=_compute_chunk_key,
    condition=threading.Condition(),
)(_load_chunk)
