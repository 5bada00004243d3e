"""Run descriptors on images. This module has no caching and no parallelism."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from dermbof.core.errors import InputError
from dermbof.datasets.lesion import Lesion, is_gray, memoize_per_lesion
from dermbof.descriptors.base import Bag, BagDescriptor, PatchDescriptor
from dermbof.features.lazy_image import LazyImage
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.sampling import Sampling

SpecResult = tuple[FeatureSpec, Bag | InputError]
"""A spec with its bag, or with the error that computing the bag raised."""


@memoize_per_lesion
def _sample_patches(lesion: Lesion, sampling: Sampling, delta: int) -> tuple[Array, bool]:
    return sampling.sample_patches(lesion, delta)


def _finalize_bag(spec: FeatureSpec, lesion: Lesion, bag: Bag) -> Bag | InputError:
    """Convert the features to finite float32 (a network's input keeps its dtype), and map the patches to the image."""
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(bag.features, None if spec.descriptor.is_network_input else np.float32)
    if not np.isfinite(features).all():
        return InputError(f"{spec.format_name()} gave a value that is not a finite number")
    return Bag(lesion.crop_transform.map_patches_to_image(bag.patches), features, bag.is_fallback)


def _load_lesion(image: LazyImage, spec: FeatureSpec) -> Lesion:
    lesion = image.load_lesion(spec.preprocessing)
    if spec.descriptor.requires_color() and is_gray(lesion):
        raise InputError(f"the image is grey, and {spec.descriptor.get_display_name()} describes colour")
    return lesion


def _check_patch_sizes(spec: FeatureSpec, patches: Array) -> None:
    """A plug-in sampler can return patches that are smaller than the δ for which the config was validated."""
    min_side = int(patches[:, 2].min())
    if min_side < spec.delta and isinstance(spec.descriptor, PatchDescriptor):
        try:
            spec.descriptor.check_patch_size(min_side)
        except ValueError as error:
            raise InputError(f"the sampler returned a patch of {min_side} pixels: {error}") from error


def _compute_patch_bags(image: LazyImage, specs: Sequence[FeatureSpec]) -> Iterator[SpecResult]:
    """Compute specs that differ only in their patches with one descriptor call, which filters the image once."""
    sampled_specs = []
    for spec in specs:
        assert spec.sampling
        try:
            lesion = _load_lesion(image, spec)
            patches, is_fallback = _sample_patches(lesion, spec.sampling, spec.delta)
            _check_patch_sizes(spec, patches)
        except InputError as error:
            yield spec, error
        else:
            sampled_specs.append((spec, patches, is_fallback))
    if not sampled_specs:
        return
    descriptor = specs[0].descriptor
    assert isinstance(descriptor, PatchDescriptor)
    try:
        features = descriptor.describe(lesion, np.concatenate([patches for _, patches, _ in sampled_specs]))
    except InputError as error:
        yield from ((spec, error) for spec, _, _ in sampled_specs)
        return
    start = 0
    for spec, patches, is_fallback in sampled_specs:
        yield spec, _finalize_bag(spec, lesion, Bag(patches, features[start : start + len(patches)], is_fallback))
        start += len(patches)


def _compute_lesion_batch(specs: Sequence[FeatureSpec], lesions: Sequence[Lesion]) -> list[list[SpecResult]]:
    """Return each lesion's results for `specs`, whose bag descriptors share one computation."""
    descriptors = [spec.descriptor for spec in specs if isinstance(spec.descriptor, BagDescriptor)]
    try:
        bags_by_lesion = zip(*descriptors[0].compute_shared_bags(descriptors, lesions), strict=True)
        return [
            [(spec, _finalize_bag(spec, lesion, bag)) for spec, bag in zip(specs, bags, strict=True)]
            for lesion, bags in zip(lesions, bags_by_lesion, strict=True)
        ]
    except InputError as error:
        if len(lesions) == 1:
            return [[(spec, error) for spec in specs]]
        # Retry each lesion separately, so that the error is attributed only to the lesion that raises it.
        return [_compute_lesion_batch(specs, [lesion])[0] for lesion in lesions]


def sort_by_shared_work(specs: Sequence[FeatureSpec]) -> list[FeatureSpec]:
    """Sort `specs` so that those with the same preprocessing or descriptor call are adjacent."""
    return sorted(specs, key=lambda spec: (spec.preprocessing.get_cache_key(), spec.call_key))


def compute_bags(
    images: Sequence[LazyImage], specs_by_image: Sequence[Sequence[FeatureSpec]]
) -> list[list[SpecResult]]:
    """Compute the requested bags of several images.

    Parameters
    ----------
    images : sequence of LazyImage
    specs_by_image : sequence of sequence of FeatureSpec
        The specs to compute for each image. Only adjacent specs share work: see `sort_by_shared_work`.

    Returns
    -------
    list of list of SpecResult
        The results of each image, not necessarily in the order of its specs.
    """
    results: list[list[SpecResult]] = [[] for _ in images]
    # Descriptors that select their patches themselves, such as networks, run on batches of lesions.
    specs_by_call: dict[tuple[str, ...], list[FeatureSpec]] = {}
    queues: dict[tuple[str, ...], list[tuple[int, Lesion]]] = defaultdict(list)
    for image_index, (image, image_specs) in enumerate(zip(images, specs_by_image, strict=True)):
        for _, group in groupby(image_specs, lambda spec: spec.call_key):
            specs = list(group)
            if specs[0].sampling:
                results[image_index] += _compute_patch_bags(image, specs)
                continue
            try:
                lesion = _load_lesion(image, specs[0])
            except InputError as error:
                results[image_index] += [(spec, error) for spec in specs]
                continue
            spec_keys = tuple(spec.key for spec in specs)
            specs_by_call[spec_keys] = specs
            queues[spec_keys].append((image_index, lesion))
    for spec_keys, queue in queues.items():
        specs = specs_by_call[spec_keys]
        batch_size = specs[0].descriptor.lesions_per_batch
        for start in range(0, len(queue), batch_size):
            image_indices, lesions = zip(*queue[start : start + batch_size], strict=True)
            for image_index, lesion_results in zip(image_indices, _compute_lesion_batch(specs, lesions), strict=True):
                results[image_index] += lesion_results
    return results


def compute_bag(image: LazyImage, spec: FeatureSpec) -> Bag:
    """Compute one bag of one image, or raise the InputError of its descriptor."""
    [[(_, result)]] = compute_bags([image], [[spec]])
    if isinstance(result, InputError):
        raise result
    return result
