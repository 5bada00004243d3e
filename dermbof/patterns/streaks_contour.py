"""The detector of streaks as finger-like segments of the pigment's contour (Betta 2005; Fabbrocini 2010)."""

from typing import Annotated, ClassVar, NamedTuple

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_border_distance, compute_brightness, compute_lab
from dermbof.patterns.detector import DetectionResult
from dermbof.patterns.filters import compute_gradients
from dermbof.patterns.region_features import (
    count_true,
    measure_color,
    measure_moments,
    measure_percentiles,
    prefix_measures,
)
from dermbof.patterns.streaks import compute_border_band
from dermbof.patterns.trainable import CANDIDATE, NOT_CANDIDATE, POSITIVE_BY_RULE, Instances, TrainableDetector
from dermbof.preprocess.filters import blur_plane, compute_percentile
from dermbof.preprocess.morphology import dilate_mask, fill_holes

SEGMENT_COUNT = 16
BROWN_HUE, HUE_TOLERANCE = 52.5, 32.5
"""The hue angle of brown in the a*b* plane, and the maximum deviation from it, in degrees."""


class ContourSegments(NamedTuple):
    """The segments of a contour. Each array has `SEGMENT_COUNT` elements.

    Attributes
    ----------
    points : list of (n, 2) arrays
        The (x, y) points of each segment. The list is empty if the contour is too short to split.
    length_ratio : array
        The segment's length divided by that of its chord.
    brownness : array
        `HUE_TOLERANCE` minus the distance of the segment's hue from `BROWN_HUE`.
    sharpness : array
        The mean gradient magnitude of L*.
    is_artifact_free : bool array
    """

    points: list[Array]
    length_ratio: Array
    brownness: Array
    sharpness: Array
    is_artifact_free: Array


@memoize_per_lesion
def _compute_gradient_magnitude(crop: Crop) -> Array:
    return cv2.magnitude(*compute_gradients(blur_plane(compute_lab(crop, 0)[0], 1.5), scale=1 / 8))


def _find_contour(crop: Crop, level: float) -> Array:
    """Return the longest contour of the brightness at `level`, from 0 for the skin to 1 for the lesion's border."""
    brightness = compute_brightness(crop, 1.5)
    border_values = brightness[crop.mask & compute_border_band(crop)]
    skin_values = brightness[~crop.mask & crop.artifact_free]
    if border_values.size and skin_values.size:
        threshold = level * compute_percentile(border_values, 50) + (1 - level) * compute_percentile(skin_values, 50)
    else:
        threshold = brightness.max() + 1
    pigment = fill_holes((brightness < threshold) & (compute_border_distance(crop) > -20))
    contours, _ = cv2.findContours(pigment.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return max(contours, key=len, default=np.zeros((0, 1, 2), np.int32))[:, 0]


def _compute_mean_at_points(plane: Array, points: Array) -> float:
    """Return the mean of `plane` at the (n, 2) `points`, which are (x, y)."""
    return plane[points[:, 1], points[:, 0]].mean()


@memoize_per_lesion
def _split_contour(crop: Crop, levels: tuple[float, ...]) -> ContourSegments:
    """Split the sharpest of the contours at `levels`. In Betta's method, an operator selects the contour."""
    contours = [_find_contour(crop, level) for level in levels]
    contours = [contour for contour in contours if len(contour) >= 4 * SEGMENT_COUNT]
    if not contours:
        zeros = np.zeros(SEGMENT_COUNT)
        return ContourSegments([], zeros, zeros, zeros, zeros.astype(bool))
    gradient_magnitude = _compute_gradient_magnitude(crop)
    sharpest_contour = max(contours, key=lambda contour: _compute_mean_at_points(gradient_magnitude, contour))
    segments = np.array_split(sharpest_contour, SEGMENT_COUNT)

    def compute_segment_means(plane: Array) -> Array:
        return np.array([_compute_mean_at_points(plane, points) for points in segments])

    length_ratios = []
    for points in segments:
        chord_length = np.abs(points[-1] - points[0]).max() + 1
        length_ratios.append(len(points) / max(chord_length, len(points) / 8))
    _, a_plane, b_plane = compute_lab(crop, 3.0)
    hue = np.degrees(np.arctan2(compute_segment_means(b_plane), compute_segment_means(a_plane)))
    return ContourSegments(
        points=segments,
        length_ratio=np.array(length_ratios),
        brownness=HUE_TOLERANCE - np.abs(hue - BROWN_HUE),
        sharpness=compute_segment_means(gradient_magnitude),
        is_artifact_free=compute_segment_means(crop.artifact_free) > 0.8,
    )


class StreaksBetta(TrainableDetector):
    """Detects streaks as protrusions of the pigment's contour (Betta 2005).

    The contour is split into 16 segments. A segment is a streak if it is brown and passes the thresholds `ratio` and
    `sharpness`.
    """

    structure: ClassVar[str] = "streaks"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("border_*",)
    map_measures: ClassVar[tuple[str, ...]] = ("share",)
    levels: tuple[Annotated[float, Field(gt=0, le=2)], ...] = Field(
        (0.3, 0.5, 0.7),
        min_length=1,
        max_length=8,
        description="The brightness levels of the contours, from 0 for the skin to 1 for the lesion's border.",
    )
    ratio: float = Field(
        1.2, ge=1, description="The minimum ratio of a streak segment's arc length to its chord length."
    )
    sharpness: float = Field(
        1.4,
        ge=0,
        description="The minimum gradient of a streak segment, in L* per pixel. It excludes faint contours that are "
        "irregular because of noise.",
    )

    def _classify_segments(self, segments: ContourSegments) -> Array:
        """Return whether each segment is a streak by the fixed rule."""
        is_finger_like = (segments.length_ratio > self.ratio) & (segments.sharpness >= self.sharpness)
        return is_finger_like & (segments.brownness > 0) & segments.is_artifact_free

    def detect(self, crop: Crop) -> DetectionResult:
        segments = _split_contour(crop, self.levels)
        is_streak = self._classify_segments(segments)
        region = np.zeros_like(crop.mask)
        for index in np.flatnonzero(is_streak):
            x, y = segments.points[index].T
            region[y, x] = True
        finger_scores = (segments.length_ratio - 1).clip(0, 1) * segments.sharpness * segments.is_artifact_free
        measures = {
            "parts": count_true(is_streak),
            "irregularity_most": segments.length_ratio.max(),
            **measure_moments("irregularity", segments.length_ratio),
            **prefix_measures("border", measure_color(crop, compute_border_band(crop) & crop.mask)),
            **measure_percentiles("fingers", finger_scores, (50, 90)),
        }
        return DetectionResult(dilate_mask(region, 2) & crop.artifact_free, measures)

    def extract_instances(self, crop: Crop) -> Instances:
        segments = _split_contour(crop, self.levels)
        patches = np.tile([0, 0, 1], (SEGMENT_COUNT, 1))
        for index, points in enumerate(segments.points):
            patches[index] = *points.min(axis=0), np.ptp(points, axis=0).max() + 1
        is_streak = self._classify_segments(segments)
        status = np.select([is_streak, segments.is_artifact_free], [POSITIVE_BY_RULE, CANDIDATE], NOT_CANDIDATE)
        features = np.column_stack([segments.length_ratio, segments.brownness, segments.sharpness])
        return Instances(patches, status, features)
