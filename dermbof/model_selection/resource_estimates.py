"""Estimates of disk and memory use. They limit how many tasks run at once, and reject oversized configs."""

import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from dermbof.cache import Cache
from dermbof.core.errors import InputError
from dermbof.core.messages import logger
from dermbof.datasets.records import Record
from dermbof.descriptors.base import PatchDescriptor
from dermbof.encoding.codebook import compute_sample_size
from dermbof.features.compute import compute_bag
from dermbof.features.extraction import compute_bag_key
from dermbof.features.lazy_image import LazyImage
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.model_selection.search import GridSearch
from dermbof.models.encoder_cache import VECTOR_CACHE_BYTES, EncoderSpec
from dermbof.parallel.executor import Executor

NEGLIGIBLE_BYTES = 1_000_000_000
"""If a job's rough upper estimate is below this size, no image is measured and the job is assumed to fit."""
PROBE_IMAGE_COUNT = 8
DEFAULT_FEATURE_COUNT = 1024
"""Assumed for a descriptor that does not declare its feature names."""
DEFAULT_PATCH_SIDE = 14
"""Assumed for a descriptor that selects its patches itself."""
BYTES_PER_VALUE = 4
VALUES_PER_PATCH_BOX = 3
BAG_COPIES = 5
"""The peak number of copies of a bag in memory, while it is computed and written."""
CODEBOOK_SAMPLE_COPIES = 5
"""The peak number of copies of the patch sample that a codebook is fitted on."""
VECTOR_COPIES = 1.5
"""The memory of a branch's encoded vectors and its classifier's working arrays, as a multiple of the vectors' size."""
SIZE_REDUCTION_HINT = "Use a larger δ, a lower max_side or fewer features."

FeatureCounts = Mapping[str, int]
"""The number of features, by the key of a feature spec."""


class _BagSize(NamedTuple):
    patch_count: int
    feature_count: int
    is_cached: bool = False
    value_bytes: int = BYTES_PER_VALUE

    @classmethod
    def from_features(cls, features: Array, is_cached: bool = False) -> Self:
        return cls(len(features), features.shape[1], is_cached, features.itemsize)

    @property
    def byte_count(self) -> int:
        return self.patch_count * (self.value_bytes * self.feature_count + BYTES_PER_VALUE * VALUES_PER_PATCH_BOX)


def format_byte_count(byte_count: float) -> str:
    """Format `byte_count` in GB, or in MB below 0.1 GB."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e8 else f"{byte_count / 1e6:.1f} MB"


def get_total_memory() -> int:
    """Return this machine's physical memory in bytes."""
    import psutil

    return int(psutil.virtual_memory().total)


def get_free_disk_space(directory: str) -> int:
    """Return the free bytes on the file system of `directory`, which need not exist yet."""
    existing_path = next(path for path in (Path(directory), *Path(directory).parents) if path.exists())
    return shutil.disk_usage(existing_path).free


def _count_features(spec: EncoderSpec, feature_counts: FeatureCounts) -> int:
    return sum(feature_counts.get(feature_spec.key, 1) for feature_spec in spec.features)


def estimate_codebook_bytes(specs: Sequence[EncoderSpec], feature_counts: FeatureCounts) -> int:
    """Estimate the peak memory of fitting the largest codebook of `specs`."""
    max_value_count = 0
    for spec in specs:
        if spec.codebook_size:
            feature_count = _count_features(spec, feature_counts)
            patch_count = compute_sample_size(spec.codebook_size, feature_count)
            max_value_count = max(max_value_count, patch_count * feature_count)
    return BYTES_PER_VALUE * CODEBOOK_SAMPLE_COPIES * max_value_count


def _estimate_vector_length(specs: Sequence[EncoderSpec], feature_counts: FeatureCounts) -> int:
    return sum(
        spec.encoding.estimate_output_length(_count_features(spec, feature_counts), spec.codebook_size)
        for spec in specs
    )


def estimate_fold_bytes(searches: Sequence[GridSearch], feature_counts: FeatureCounts, row_count: int) -> int:
    """Estimate the peak memory of fitting the largest candidate of `searches` on `row_count` training rows.

    The estimate covers the vectors of the largest branch, and the vectors that the encoder cache retains.
    """
    max_bytes = 0.0
    for search in searches:
        for pipeline in search.candidates:
            vector_count = row_count * len(pipeline.training_views)
            branch_bytes = [
                BYTES_PER_VALUE * vector_count * _estimate_vector_length(branch.get_encoder_specs(), feature_counts)
                for branch in pipeline.branches
            ]
            max_bytes = max(max_bytes, VECTOR_COPIES * max(branch_bytes) + min(sum(branch_bytes), VECTOR_CACHE_BYTES))
    return int(max_bytes)


def _estimate_max_bag_size(spec: FeatureSpec) -> _BagSize:
    """Estimate the bag of a lesion that fills the image, without reading an image."""
    step = max(1, spec.delta // getattr(spec.sampling, "density", 1)) if spec.delta else DEFAULT_PATCH_SIDE
    declared_count = len(spec.descriptor.names()) if spec.sampling else 0
    return _BagSize((spec.preprocessing.max_side // step) ** 2, declared_count or DEFAULT_FEATURE_COUNT)


def _measure_bag(cache: Cache, image: LazyImage, spec: FeatureSpec) -> _BagSize:
    """Measure one bag. A patch descriptor is run on the first patch only."""
    if cached_bag := cache.get("features", compute_bag_key(image.key, spec)):
        return _BagSize.from_features(cached_bag.features, is_cached=True)
    if spec.sampling and isinstance(spec.descriptor, PatchDescriptor):
        lesion = image.load_lesion(spec.preprocessing)
        patches, _ = spec.sampling.sample_patches(lesion, spec.delta)
        return _BagSize(len(patches), spec.descriptor.describe(lesion, patches[:1]).shape[1])
    return _BagSize.from_features(compute_bag(image, spec).features)


def _probe_bag_sizes(cache: Cache, records: Sequence[Record], specs: Sequence[FeatureSpec]) -> list[list[_BagSize]]:
    """Measure the bags of evenly spaced images. An image with an InputError is skipped: extraction reports it."""
    sizes_by_image = []
    for record in records[:: math.ceil(len(records) / PROBE_IMAGE_COUNT)]:
        with suppress(InputError):
            image = LazyImage(record)
            sizes_by_image.append([_measure_bag(cache, image, spec) for spec in specs])
    return sizes_by_image


def _check_extraction(
    executor: Executor, image_count: int, specs: Sequence[FeatureSpec], sizes_by_image: Sequence[Sequence[_BagSize]]
) -> None:
    """Extrapolate the probed bags to `image_count` images, and check the disk space, memory and cache limit."""
    cache = executor.cache
    sizes = [size for image_sizes in sizes_by_image for size in image_sizes]
    images_per_probe = image_count / len(sizes_by_image)
    total_bytes = images_per_probe * sum(size.byte_count for size in sizes)
    uncached_bytes = images_per_probe * sum(size.byte_count for size in sizes if not size.is_cached)
    largest_bag, spec = max(zip(sizes_by_image[0], specs, strict=True), key=lambda pair: pair[0].byte_count)
    explanation = (
        f"{spec.format_name()} gives {largest_bag.patch_count:,} patches of {largest_bag.feature_count:,} values "
        f"for the first image. {SIZE_REDUCTION_HINT}"
    )

    free_bytes = get_free_disk_space(cache.root)
    if uncached_bytes > free_bytes:
        raise InputError(
            f"The features of {image_count:,} images would take about {format_byte_count(uncached_bytes)}, and the "
            f"disk of the cache {cache.root} has {format_byte_count(free_bytes)} free: {explanation} "
            "Or choose another --cache."
        )
    concurrent_count = 1 if executor.scheduler else min(executor.jobs, image_count)
    max_image_bytes = max(sum(size.byte_count for size in image_sizes) for image_sizes in sizes_by_image)
    memory_bytes = concurrent_count * BAG_COPIES * max_image_bytes
    if memory_bytes > NEGLIGIBLE_BYTES and memory_bytes > get_total_memory():
        raise InputError(
            f"Describing {concurrent_count} images at once would take about {format_byte_count(memory_bytes)} of "
            f"memory, and this machine has {format_byte_count(get_total_memory())}: {explanation} Or use fewer --jobs."
        )
    if total_bytes > cache.limit:
        logger.info(
            f"The features take about {format_byte_count(total_bytes)}, and the cache's limit is "
            f"{format_byte_count(cache.limit)}. Unless you raise --cache-limit, a later run recomputes some of them."
        )


def check_resources(
    executor: Executor, records: Sequence[Record], specs: Sequence[FeatureSpec], searches: Sequence[GridSearch] = ()
) -> None:
    """Check, from a few images, that there is enough disk space and memory for extraction and fitting.

    Parameters
    ----------
    executor : Executor
        With a cluster, the memory for fitting is not checked, since the workers may have more memory than this machine.
    records : sequence of Record
    specs : sequence of FeatureSpec
        The features to extract. Global descriptors are negligible, and are not counted.
    searches : sequence of GridSearch
        The searches that will be fitted on these features.

    Raises
    ------
    InputError
        If an estimate exceeds the free disk space or the total memory.
    """
    image_count = len(records)
    local_specs = [spec for spec in specs if not spec.descriptor.is_global()]

    def estimate_fitting_bytes(sizes: Sequence[_BagSize]) -> int:
        feature_counts = {spec.key: size.feature_count for spec, size in zip(local_specs, sizes, strict=True)}
        return 0 if executor.scheduler else estimate_fold_bytes(searches, feature_counts, image_count)

    max_sizes = [_estimate_max_bag_size(spec) for spec in local_specs]
    max_feature_bytes = image_count * sum(size.byte_count for size in max_sizes)
    is_extraction_large = max_feature_bytes >= min(NEGLIGIBLE_BYTES, executor.cache.limit)
    is_fitting_large = estimate_fitting_bytes(max_sizes) >= NEGLIGIBLE_BYTES
    if not is_extraction_large and not is_fitting_large:
        return
    # Fitting depends on the feature counts alone, for which one image is enough.
    sizes_by_image = _probe_bag_sizes(executor.cache, records if is_extraction_large else records[:1], local_specs)
    if not sizes_by_image:
        return
    if is_extraction_large:
        _check_extraction(executor, image_count, local_specs, sizes_by_image)
    if is_fitting_large and (fitting_bytes := estimate_fitting_bytes(sizes_by_image[0])) > get_total_memory():
        raise InputError(
            f"The encoded vectors of {image_count:,} images would take about {format_byte_count(fitting_bytes)} of "
            f"memory, and this machine has {format_byte_count(get_total_memory())}. Lower K, or set encoding.pca."
        )
