"""The validation metrics that a model file stores."""

from collections.abc import Mapping
from dataclasses import dataclass

from dermbof.core.serializable import Serializable

SUMMARY_METRICS = ("sensitivity", "specificity", "auc")


@dataclass(frozen=True)
class ValidationSummary(
    Serializable, name="validated", version=1, field_keys={"image_count": "images", "description": "how"}
):
    """A model's performance on held-out images.

    Attributes
    ----------
    metrics : dict
        Each of `SUMMARY_METRICS`, with the bounds of its confidence interval under the suffixes `_low` and `_high`.
    image_count : int
        The number of test images.
    description : str
        A description of the validation scheme, in full sentences.
    """

    metrics: dict[str, float]
    image_count: int
    description: str

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, float], image_count: int, description: str) -> "ValidationSummary":
        """Select the stored values from all `metrics` of a result."""
        names = (f"{name}{suffix}" for name in SUMMARY_METRICS for suffix in ("", "_low", "_high"))
        return cls({name: float(metrics[name]) for name in names}, image_count, description)
