"""Shrinkage of calibrated scores towards the class prevalences, for training sets with few groups.

With a few groups per class, held-out decision values separate the classes by chance, and their scale differs from that
of the final classifier, which has up to twice the data. Let e be a sample's logits minus the log prevalences, and let
r be max(e) − min(e). Then

    shrunk e = weight·e / √(1 + (r / MAX_LOG_RATIO)²),    weight = (n − 1) / (MIN_GROUP_COUNT − 1),

where n is the group count of the second-largest class. No odds then differ from the prior odds by more than a factor
of exp(weight·MAX_LOG_RATIO): 1.7 at n = 2, and 7.7 at n = 5. With two classes, the ranking of samples is unchanged.
"""

from dataclasses import dataclass

import numpy as np

from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array

MIN_GROUP_COUNT = 10
"""Scores are not shrunk if at least two classes have at least this many groups."""
MAX_LOG_RATIO = 4.6
"""The log odds of 0.99."""


@dataclass(frozen=True)
class Shrinkage(Serializable, name="shrinkage", version=1):
    """The fitted shrinkage. `log_prevalences` has a value per class, and `weight` is between 0 and 1."""

    log_prevalences: Array
    weight: float

    @classmethod
    def from_counts(cls, image_counts: Array, group_counts: Array) -> "Shrinkage | None":
        """Return the shrinkage for a training set with these counts per class, or None if it has enough groups."""
        group_count = int(np.sort(group_counts)[-2])
        if group_count >= MIN_GROUP_COUNT:
            return None
        return cls(np.log(image_counts / image_counts.sum()), (group_count - 1) / (MIN_GROUP_COUNT - 1))

    def shrink_logits(self, logits: Array) -> Array:
        """Shrink (n, classes) `logits`, or the (n, 1) log odds of two classes."""
        if logits.shape[1] == 1:
            return np.diff(self.shrink_logits(np.hstack([np.zeros_like(logits), logits])), axis=1)
        log_ratios = logits - self.log_prevalences
        divisor = np.hypot(1, np.ptp(log_ratios, axis=1, keepdims=True) / MAX_LOG_RATIO)
        return self.log_prevalences + self.weight * log_ratios / divisor
