"""The encoding `roc_thresholds`: a threshold per feature, chosen by Youden's index in training (Fabbrocini 2010)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dermbof.descriptors.base import Descriptor
from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.io.serialization import Array
from dermbof.patterns.streaks_contour import StreaksBetta
from dermbof.patterns.trainable import NOT_CANDIDATE, POSITIVE_BY_RULE
from dermbof.supervised_encoding.base import UNKNOWN_LABEL, LocalizingEncoder, SupervisedEncoding

QUANTILES = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95])
"""The quantiles of each feature that are tried as its threshold."""
MAX_TRAINING_BAGS = 2000


@dataclass(frozen=True)
class ThresholdEncoder(LocalizingEncoder, name="roc thresholds", version=1, field_keys={"thresholds": "least"}):
    """A candidate instance is positive if every feature reaches its threshold.

    If `thresholds` is None, the detector's fixed rule decides.
    """

    thresholds: Array | None

    def classify_patches(self, chunk: BagChunk) -> Array:
        status = chunk.features[:, 0]
        if self.thresholds is None:
            return status == POSITIVE_BY_RULE
        return (status != NOT_CANDIDATE) & (chunk.features[:, 1:] >= self.thresholds).all(axis=1)

    def encode_chunk(self, chunk: BagChunk) -> Array:
        """Return the (bags, 1) square root of each bag's fraction of positive instances."""
        return np.sqrt(chunk.average_by_bag(self.classify_patches(chunk)[:, None]))


class RocThresholds(SupervisedEncoding):
    """Learns the thresholds of `streaks_betta` that maximise Youden's index on the training lesions.

    A lesion is positive if any of its contour segments reaches all thresholds.
    """

    is_signed: ClassVar[bool] = False

    def accepts_descriptor(self, descriptor: Descriptor) -> bool:
        return isinstance(descriptor, StreaksBetta)

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> ThresholdEncoder:
        """Search all combinations of the features' `QUANTILES`. A bag is positive if any of its instances is."""
        self.check_two_classes(training.y)
        positions = np.sort(rng.permutation(np.flatnonzero(training.y != UNKNOWN_LABEL))[:MAX_TRAINING_BAGS])
        y = training.y[positions]
        if len(np.unique(y)) < 2:
            return ThresholdEncoder(None)
        chunk = training.select_bags(positions)
        status, *features = chunk.features.T
        candidate_thresholds = np.quantile(features, QUANTILES, axis=1).T.astype(np.float32)  # (features, quantiles)

        # The loop adds one axis per feature, so `is_positive` has the shape (quantiles, ..., quantiles, instances).
        is_positive = status != NOT_CANDIDATE
        for values, thresholds in zip(features, candidate_thresholds, strict=True):
            is_positive = is_positive[..., None, :] & (values >= thresholds[:, None])
        is_bag_positive = np.logical_or.reduceat(is_positive, chunk.get_bag_offsets(), axis=-1)
        youden_indices = is_bag_positive[..., y == 1].mean(axis=-1) - is_bag_positive[..., y == 0].mean(axis=-1)
        best_quantiles = np.unravel_index(youden_indices.argmax(), youden_indices.shape)
        return ThresholdEncoder(candidate_thresholds[np.arange(len(features)), best_quantiles])
