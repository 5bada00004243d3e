"""The parallel pass over the images that all commands share.

Each image is read once, and decoded at most once per scale. The bags that are not in the cache are computed, and the
caller's callback then runs in the worker, while the pixels are still in memory.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from dermbof.cache import Cache
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.records import Record
from dermbof.descriptors.base import Bag
from dermbof.features.compute import compute_bags, sort_by_shared_work
from dermbof.features.image_errors import ImageError
from dermbof.features.image_regions import ORIGINAL, ImageRegion
from dermbof.features.lazy_image import LazyImage
from dermbof.features.provenance import get_plugin_code, is_bag_current, save_provenance
from dermbof.features.specs import FeatureSpec
from dermbof.parallel.executor import Executor

ResultT = TypeVar("ResultT")
SampleBags = dict[str, Bag]
"""The bags of one sample, by spec key."""


@dataclass
class ExtractionResult:
    """The bags of one image, as the callback of `FeatureExtractor.run` receives them.

    Attributes
    ----------
    image : LazyImage
    regions : sequence of ImageRegion
    bags : list of SampleBags
        One item per region.
    errors_by_spec : dict of str to str
        The error message of each spec that produced no bag, by spec key.
    computed_count : int
        The number of bags that were not in the cache.
    index : int
        The image's index in the `records` of `FeatureExtractor.run`.
    """

    image: LazyImage
    regions: Sequence[ImageRegion]
    bags: list[SampleBags]
    errors_by_spec: dict[str, str] = field(default_factory=dict)
    computed_count: int = 0
    index: int = 0

    def require_all_bags(self) -> None:
        """Raise an InputError with the first message in `errors_by_spec`, if there is one."""
        if self.errors_by_spec:
            raise InputError(next(iter(self.errors_by_spec.values())))


class _CacheMiss(NamedTuple):
    """The uncached `specs` of one region. Computed bags are added to `bags`, which is an item of `result.bags`."""

    region_image: LazyImage
    specs: list[FeatureSpec]
    result: ExtractionResult
    bags: SampleBags


class _ExtractionTask(NamedTuple):
    records: Sequence[Record]
    first_index: int
    precomputed_bags: Sequence[SampleBags]


def compute_bag_key(image_key: str, spec: FeatureSpec) -> str:
    """Return the cache key of an image's bag for `spec`."""
    return hash_values(image_key, spec.key, hash_source_code(compute_bags.__module__))


def _get_original_region(image: LazyImage) -> Sequence[ImageRegion]:
    return [ORIGINAL]


@dataclass(frozen=True)
class FeatureExtractor:
    """Reads images and computes their bags in parallel.

    Attributes
    ----------
    specs : sequence of FeatureSpec
        The bags to compute. If empty, the files are only read.
    cache : Cache or None
        If None, nothing is written to disk.
    get_regions : callable
        Returns the regions of an image for which bags are computed.
    precomputed_bags : sequence of SampleBags
        For each record, the bags that need no extraction, such as tabular features.
    extraction_id : str
        Set by `run`, and unique to each call.
    """

    specs: Sequence[FeatureSpec] = ()
    cache: Cache | None = None
    get_regions: Callable[[LazyImage], Sequence[ImageRegion]] = _get_original_region
    precomputed_bags: Sequence[SampleBags] = ()
    extraction_id: str = ""

    def run(
        self, executor: Executor, stage: str, records: Sequence[Record], callback: Callable[[ExtractionResult], ResultT]
    ) -> Iterator[ResultT | ImageError]:
        """Extract the bags of each record, and pass them to `callback`.

        Parameters
        ----------
        executor : Executor
        stage : str
            The name under which progress and time are reported.
        records : sequence of Record
        callback : callable
            Runs in the worker. Only its return value is sent back.

        Returns
        -------
        iterator
            For each record, in order, the value of `callback`, or an ImageError if reading the image or `callback`
            raised an InputError.
        """
        for descriptor in {spec.descriptor.get_cache_key(): spec.descriptor for spec in self.specs}.values():
            descriptor.load_resources()
        precomputed_bags = self.precomputed_bags or [{}] * len(records)
        tasks = []
        start = 0
        for batch in executor.split_into_batches(records):
            tasks.append(_ExtractionTask(batch, start, precomputed_bags[start : start + len(batch)]))
            start += len(batch)
        image_specs = sort_by_shared_work([spec for spec in self.specs if not spec.descriptor.reads_table])
        # `extractor` is sent with every task, so it omits `precomputed_bags`. Each task carries its own slice of them.
        extractor = replace(self, specs=image_specs, precomputed_bags=(), extraction_id=uuid.uuid4().hex)
        run_task = partial(extractor._run_task, callback)
        has_plugins = any(map(get_plugin_code, image_specs)) or any(record.segmenter for record in records)
        results = executor.map(stage, run_task, tasks, lambda task: len(task.records), holds_gil=has_plugins)
        return chain.from_iterable(results)

    def _run_task(
        self, callback: Callable[[ExtractionResult], ResultT], task: _ExtractionTask
    ) -> list[ResultT | ImageError]:
        values: list[ResultT | ImageError] = []
        batch_size = max((spec.descriptor.lesions_per_batch for spec in self.specs), default=1)
        for start in range(0, len(task.records), batch_size):
            for offset, result in enumerate(self._extract_batch(task.records[start : start + batch_size]), start):
                if isinstance(result, ImageError):
                    values.append(result)
                    continue
                result.index = task.first_index + offset
                for bags in result.bags:
                    bags |= task.precomputed_bags[offset]
                try:
                    values.append(callback(result))
                except InputError as error:
                    values.append(ImageError(result.image.record.image, str(error)))
        return values

    def _extract_batch(self, records: Sequence[Record]) -> list[ExtractionResult | ImageError]:
        results: list[ExtractionResult | ImageError] = []
        misses: list[_CacheMiss] = []
        for record in records:
            try:
                image = LazyImage(record)
                result = ExtractionResult(image, self.get_regions(image), [])
                misses += self._fill_from_cache(result)
                results.append(result)
            except InputError as error:
                results.append(ImageError(record.image, str(error)))
        computed = compute_bags([miss.region_image for miss in misses], [miss.specs for miss in misses])
        for miss, spec_results in zip(misses, computed, strict=True):
            for spec, bag in spec_results:
                self._store_bag(miss, spec, bag)
        return results

    def _get_cached_bag(self, image: LazyImage, spec: FeatureSpec) -> Bag | None:
        if not self.cache:
            return None
        key = compute_bag_key(image.key, spec)
        bag = self.cache.get("features", key)
        return bag if bag and is_bag_current(self.cache, key, spec, bag, image, self.extraction_id) else None

    def _fill_from_cache(self, result: ExtractionResult) -> list[_CacheMiss]:
        """Add the cached bags to `result`, and return a `_CacheMiss` for each region that still lacks a bag."""
        misses = []
        for region in result.regions:
            region_image = region.extract(result.image)
            bags = {}
            for spec in self.specs:
                if bag := self._get_cached_bag(region_image, spec):
                    bags[spec.key] = bag
            result.bags.append(bags)
            if missing_specs := [spec for spec in self.specs if spec.key not in bags]:
                region_image.load_mask()  # Report a corrupt file once for the image, not once per spec.
                misses.append(_CacheMiss(region_image, missing_specs, result, bags))
        return misses

    def _store_bag(self, miss: _CacheMiss, spec: FeatureSpec, bag: Bag | InputError) -> None:
        if isinstance(bag, InputError):
            miss.result.errors_by_spec[spec.key] = str(bag)
            return
        miss.bags[spec.key] = bag
        miss.result.computed_count += 1
        if self.cache:
            key = compute_bag_key(miss.region_image.key, spec)
            save_provenance(self.cache, key, spec, bag)
            self.cache.put("features", key, bag)
