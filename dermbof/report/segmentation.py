"""The summary and the page of `segment`, which compare automatic masks with reference masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.images import downscale_image, encode_image
from dermbof.datasets.records import Record
from dermbof.io.serialization import Array
from dermbof.metrics.bootstrap import RESAMPLE_COUNT
from dermbof.metrics.overlap import MIN_JACCARD, Overlap, compute_mean_intervals
from dermbof.report.drawing import SKY_BLUE, YELLOW, draw_outline
from dermbof.report.html import CaptionedImage, render_page
from dermbof.report.table_format import Table

OVERLAY_SIDE = 400
HEADER = ["Images", "n", "Dice", "Jaccard", "Thresholded Jaccard", f"Jaccard < {MIN_JACCARD}", "No lesion found"]


class MaskScore(NamedTuple):
    """The comparison of one image's predicted mask with its reference mask."""

    record: Record
    overlap: Overlap
    is_empty: bool
    """Whether the segmenter found no lesion."""
    is_training_image: bool
    """Whether the segmenter is known to have been trained on the image."""


def _format_interval(mean: float, low: float, high: float) -> str:
    return f"{mean:.3f} ({low:.3f}–{high:.3f})" if np.isfinite(low) else f"{mean:.3f}"


def _summarize_scores(label: str, scores: Sequence[MaskScore]) -> list[str]:
    groups = find_connected_groups([score.record.group_keys for score in scores])
    intervals = compute_mean_intervals(np.array([score.overlap for score in scores]), groups)
    failure_count = sum(score.overlap.jaccard < MIN_JACCARD for score in scores)
    return [
        label,
        str(len(scores)),
        *(_format_interval(*interval) for interval in intervals),
        f"{failure_count} ({failure_count / len(scores):.1%})",
        str(sum(score.is_empty for score in scores)),
    ]


def draw_overlay(score: MaskScore, rgb: Array, predicted: Array, reference: Array) -> CaptionedImage:
    """Outline both masks on the image."""
    overlay = draw_outline(downscale_image(rgb, OVERLAY_SIDE), reference, SKY_BLUE, 2)
    caption = f"{score.record.id}: Dice {score.overlap.dice:.3f}, Jaccard {score.overlap.jaccard:.3f}"
    if score.is_empty:
        caption += "; no lesion was found"
    return CaptionedImage(caption, encode_image(draw_outline(overlay, predicted, YELLOW, 2), ".jpg"))


@dataclass(frozen=True)
class SegmentationReport:
    """The scores of one segmenter.

    Attributes
    ----------
    segmenter_label : str
    is_builtin : bool
    scores : sequence of MaskScore
        One for each image with a reference mask. There is at least one.
    unscored_count : int
        The number of segmented images without a usable reference mask.
    """

    segmenter_label: str
    is_builtin: bool
    scores: Sequence[MaskScore]
    unscored_count: int

    @cached_property
    def table(self) -> Table:
        """The means over all images and, if the segmenter was trained on some, over the others."""
        rows = [HEADER, _summarize_scores("All", self.scores)]
        unseen_scores = [score for score in self.scores if not score.is_training_image]
        if 0 < len(unseen_scores) < len(self.scores):
            rows.append(_summarize_scores("Not in the segmenter's training set", unseen_scores))
        return rows

    def describe_training_overlap(self) -> str:
        """Return a warning if the built-in segmenter was trained on any scored image, and otherwise ""."""
        if training_count := sum(score.is_training_image for score in self.scores):
            return (
                f"The built-in segmenter was trained on the masks of {training_count} of these {len(self.scores)} "
                "images, so its scores on them are optimistic. The other images may show the same lesions."
            )
        return ""

    def list_captions(self) -> list[str]:
        """Return the sentences that define the table."""
        captions = [
            f"Means over images, with 95% percentile intervals from {RESAMPLE_COUNT} bootstrap samples of patients or "
            f"lesions, where the data identify them. The thresholded Jaccard index is 0 below {MIN_JACCARD} (ISIC "
            "2018). An image in which no lesion was found scores 0."
        ]
        if self.unscored_count:
            captions.append(f"Another {self.unscored_count} images have no usable reference mask.")
        if self.is_builtin:
            captions.append(
                "The built-in segmenter was trained on the even-numbered images of PH2, of HAM10000 and of a subset of "
                "ISIC 2017. They are recognised by name only."
            )
        return captions

    def render_page(self, overlays: Sequence[CaptionedImage]) -> bytes:
        """Return `segmentation.html`, with the `overlays` of the worst masks."""
        return render_page("segmentation.html", title="Segmentation", report=self, overlays=overlays)
