"""Out-of-distribution detection for single images, by the distance to the nearest training reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dermbof.core.random import RandomStream, create_rng
from dermbof.core.serializable import Serializable
from dermbof.descriptors.global_statistics import GlobalImageStatistics
from dermbof.encoding.kmeans import compute_squared_distances
from dermbof.encoding.scaling import compress_features
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.models.encoder_cache import BagSource
from dermbof.preprocess.pipeline import PreprocessingPipeline

MAX_REFERENCE_COUNT = 300
MAX_QUERY_COUNT = 3000
"""The maximum number of training images whose nearest-neighbour distances determine the threshold."""
THRESHOLD_QUANTILE = 0.995
"""A model's two detectors together flag about 1% of the images from the training population."""
APPEARANCE_SPEC = FeatureSpec(PreprocessingPipeline(), GlobalImageStatistics())
"""Colour and edge statistics, which do not depend on the config's descriptors."""


def compute_mean_features(bags: BagSource, specs: Sequence[FeatureSpec]) -> list[Array]:
    """Return, for each of `specs`, the (samples, d) means of each bag's square-rooted features.

    The means are taken before encoding, because a histogram hides how far the patches are from every visual word.
    """
    blocks = []
    for spec in specs:
        chunks = bags.load_bags([spec]).iter_chunks()
        means = [chunk.average_by_bag(compress_features(chunk.features, "sqrt")).astype(np.float32) for chunk in chunks]
        blocks.append(np.concatenate(means))
    return blocks


@dataclass(frozen=True)
class NoveltyDetector(
    Serializable, name="familiarity", version=1, field_keys={"scale": "factor", "threshold": "limit"}
):
    """A nearest-neighbour detector in the space (x − mean)·scale.

    `references` are training images in that space, and `threshold` is the highest in-distribution squared distance.
    """

    mean: Array
    scale: Array
    references: Array
    threshold: float

    @classmethod
    def fit(cls, blocks: Sequence[Array], groups: Array, seed: int) -> Self:
        """Fit to the `blocks` of `compute_mean_features`. All blocks have equal weight, as do a block's features."""
        block_scales = []
        for block in blocks:
            std = block.std(axis=0)
            # With this floor, a feature that was constant in training has a high but finite weight.
            block_scales.append(1 / (np.maximum(std, 0.1 * std.mean() + 1e-6) * np.sqrt(block.shape[1])))
        features = np.hstack(blocks)
        mean, scale = features.mean(axis=0), np.concatenate(block_scales).astype(np.float32)

        query_indices = create_rng(seed, RandomStream.NOVELTY_PROBES).permutation(len(groups))[:MAX_QUERY_COUNT]
        queries, query_groups = (features[query_indices] - mean) * scale, groups[query_indices]
        # The test for distribution shift needs independent references, so at most one is taken per group.
        reference_indices = np.sort(np.unique(query_groups, return_index=True)[1])[:MAX_REFERENCE_COUNT]
        squared_distances = compute_squared_distances(queries, queries[reference_indices])
        # A new image shares no group with a reference, so pairs within a group are excluded.
        squared_distances[query_groups[:, None] == query_groups[reference_indices]] = squared_distances.max()
        threshold = float(np.quantile(squared_distances.min(axis=1), THRESHOLD_QUANTILE))
        return cls(mean, scale, queries[reference_indices], max(threshold, 1e-12))

    def transform(self, blocks: Sequence[Array]) -> "StandardizedFeatures":
        """Map the `blocks` of new images into the space of the references."""
        return StandardizedFeatures(self, (np.hstack(blocks) - self.mean) * self.scale)


class StandardizedFeatures(NamedTuple):
    """New images as (n, d) `points` in the space of `detector`."""

    detector: NoveltyDetector
    points: Array


def compute_novelty(features: Sequence[StandardizedFeatures]) -> Array:
    """Return each image's novelty score. A score above 1 marks the image as out of distribution.

    The score is the distance to the nearest reference, divided by the threshold distance, and maximised over detectors.
    """
    squared_ratios = [
        compute_squared_distances(points, detector.references).min(axis=1) / detector.threshold
        for detector, points in features
    ]
    return np.sqrt(np.max(squared_ratios, axis=0))
