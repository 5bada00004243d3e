"""The labels of a supervised encoding: the target, another column, or the masks of a structure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.decoding.mask import check_aspect_ratio, decode_structure_mask
from dermbof.datasets.images import hash_file, read_file, resize_mask
from dermbof.datasets.records import Record
from dermbof.datasets.structure_masks import find_structure_masks
from dermbof.encoding.bags import BagChunk, ChunkedBags, TrainingBags
from dermbof.encoding.base import Encoding
from dermbof.features.extraction import compute_bag_key
from dermbof.features.lazy_image import LazyImage
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.supervised_encoding.base import UNKNOWN_LABEL, SupervisedEncoding
from dermbof.supervised_encoding.instance_classifier import Labeller

MIN_PATCH_COVERAGE = 0.5
"""A patch is positive if the structure's mask covers at least this fraction of it."""


def compute_mask_coverage(mask: Array, boxes: Array) -> Array:
    """Return the fraction of each (left, top, side) box that `mask` covers, ignoring any part outside the image."""
    integral = cv2.integral(mask.view(np.uint8))
    image_size = mask.shape[::-1]
    left, top = np.clip(boxes[:, :2], 0, image_size).T
    right, bottom = np.clip(boxes[:, :2] + boxes[:, 2:], 0, image_size).T
    covered_areas = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
    return covered_areas / np.maximum((right - left) * (bottom - top), 1)


@dataclass(frozen=True)
class SupervisionTargets:
    """The labels that an encoding is fitted to, for every record.

    Attributes
    ----------
    y : ndarray
        Class indices, or `UNKNOWN_LABEL`. If the encoding is fitted to masks, 0 for each record that has a mask.
    mask_paths, mask_digests : sequence
        The path and digest of each record's structure mask. Both are empty unless the encoding is fitted to masks.
    """

    y: Array
    mask_paths: Sequence[str | None] = ()
    mask_digests: Sequence[str] = ()

    @classmethod
    def from_encoding(cls, encoding: Encoding, records: Sequence[Record]) -> "SupervisionTargets | None":
        """Read the `masks` or the `labels` of `encoding`. Return None if it uses the target, or no labels."""
        if isinstance(encoding, Labeller) and encoding.masks:
            paths = find_structure_masks(encoding.masks, encoding.attribute, records)
            digests = [hash_file(path) if path else "" for path in paths]
            return cls(np.array([0 if path else UNKNOWN_LABEL for path in paths]), paths, digests)
        if isinstance(encoding, SupervisedEncoding) and encoding.labels:
            try:
                classes = encoding.labels.encode_labels(records)
            except InputError as error:
                raise InputError(f"{encoding.get_type_name()}.labels: {str(error).removeprefix('target: ')}") from error
            encoding.check_two_classes(classes.y)
            return cls(classes.y)
        return None

    def get_key_components(self, indices: Array) -> list[int] | list[str]:
        """Return the mask digests, or else the labels, of the records at `indices`, for a cache key."""
        if self.mask_paths:
            return [self.mask_digests[index] for index in indices.tolist()]
        return self.y[indices].tolist()

    def _load_patch_labels(self, samples: SampleTable, spec: FeatureSpec, index: int) -> Array:
        """Return the label of each patch of one sample, from its structure mask."""
        path, record = self.mask_paths[index], samples.records[index]
        if not path:
            return np.full(samples.patch_counts[spec.key][index], UNKNOWN_LABEL)
        bag_key = compute_bag_key(samples.image_keys[index], spec)
        key = hash_values(bag_key, self.mask_digests[index], hash_source_code(__name__))
        patch_labels = samples.cache.get("features", key)
        if patch_labels is None:
            image = LazyImage(record)
            mask = decode_structure_mask(read_file(path), path)
            check_aspect_ratio(image.load_shape(), mask.shape, record.image, path)
            mask = resize_mask(mask, image.load_downscaled_rgb(spec.preprocessing.max_side).shape)
            patch_labels = compute_mask_coverage(mask, samples.load_bag(index, spec).patches) >= MIN_PATCH_COVERAGE
            samples.cache.put("features", key, patch_labels)
        return patch_labels

    def load_training_bags(self, samples: SampleTable, specs: Sequence[FeatureSpec], indices: Array) -> TrainingBags:
        """Return the bags and labels of the samples at `indices`.

        If the encoding is fitted to masks, each patch's label is appended as its last feature. Only the masks of the
        samples at `indices` are decoded.
        """
        if not self.mask_paths:
            return TrainingBags(samples.load_bags(specs), indices, self.y[indices])
        bags = samples.load_bags(specs, indices)
        patch_labels = np.concatenate([self._load_patch_labels(samples, specs[0], index) for index in indices])

        def iter_labelled_chunks() -> Iterator[BagChunk]:
            start = 0
            for chunk in bags.iter_chunks():
                stop = start + len(chunk.features)
                label_column = patch_labels[start:stop].astype(np.float32)
                yield chunk._replace(features=np.column_stack([chunk.features, label_column]))
                start = stop

        return TrainingBags(ChunkedBags(bags.counts, iter_labelled_chunks), np.arange(len(indices)), self.y[indices])
