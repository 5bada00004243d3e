"""Detectors of blotches, which are dark structureless areas.

Irregular blotches are the criterion "irregular pigmentation" of the 7-point checklist.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import (
    WORKING_SIZE,
    ColorNormalization,
    Crop,
    compute_area,
    compute_lab,
    compute_median_rgb,
    compute_skin_lab,
    label_sectors,
)
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.filters import compute_band_pass
from dermbof.patterns.region_features import (
    compute_quadrant_asymmetry,
    measure_arrangement,
    measure_color,
    measure_extent,
    prefix_measures,
    select_measures,
)
from dermbof.patterns.trainable import PixelDetector
from dermbof.preprocess.connected_components import label_connected_components, remove_small_components
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import open_mask

MIN_BLOTCH_AREA = 800 * (WORKING_SIZE / 1024) ** 2
"""In pixels of the crop. It corresponds to 800 pixels in an image that is 1,024 pixels wide."""
STOECKER_MEASURES = ("largest_offset", "share", "largest_share", "parts", "largest_pixels", "irregularity")
KHAN_MEMBERSHIP_RANGES = ((80, 140), (70, 130), (50, 110))
"""For R, G and B: the differences from the skin between which the fuzzy membership rises from 0 to 1."""


class BlotchDetector(Detector):
    """The base class of the blotch detectors."""

    structure: ClassVar[str] = "blotches"
    uses_color: ClassVar[bool] = True


@memoize_per_lesion
def _compute_skin_difference(crop: Crop) -> list[Array]:
    """Return the skin's colour minus the median-filtered image, as planes of R, G and B."""
    planes = cv2.split(compute_median_rgb(crop))
    return [skin_level - plane for skin_level, plane in zip(crop.skin_color, planes, strict=True)]


class BlotchesStoecker(BlotchDetector):
    """Detects blotches by thresholds on absolute or skin-relative red and green (Stoecker 2005).

    Six measures describe the size, position, number and irregularity of the blotches.
    """

    color: Literal["relative", "absolute"] = Field("relative", description="Whether the skin's colour is subtracted.")
    colors: ColorNormalization = Field(
        "camera", description="`skin` first normalises the skin's colour. The published thresholds assume `camera`."
    )

    def detect(self, crop: Crop) -> DetectionResult:
        red_difference, green_difference, _ = _compute_skin_difference(crop)
        if self.color == "absolute":
            is_dark = (crop.skin_color[0] - red_difference < 120) & (crop.skin_color[1] - green_difference < 60)
        else:
            is_dark = (red_difference > 140) | ((red_difference > 110) & (green_difference > 140))
        region = remove_small_components(is_dark & crop.mask, MIN_BLOTCH_AREA)
        return DetectionResult(region & crop.valid, select_measures(measure_extent(crop, region), *STOECKER_MEASURES))


def _compute_linear_membership(values: Array, start: float, end: float) -> Array:
    """Return a fuzzy membership that rises linearly from 0 at `start` to 1 at `end`."""
    return np.clip((values - start) / (end - start), 0, 1)


class BlotchesKhan(BlotchDetector, PixelDetector):
    """Detects blotches by fuzzy membership functions of skin-relative R, G and B and of area (Khan 2009).

    The measures include the asymmetry of the membership over four quadrants.
    """

    default_classifier: ClassVar[Any] = "naive_bayes"
    map_measures: ClassVar[tuple[str, ...]] = (
        *("largest_offset", "share", "largest_share", "parts", "irregularity"),
        *("asymmetry_major", "asymmetry_minor", "asymmetry_diagonal", "asymmetry_range"),
    )

    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        return _compute_skin_difference(crop)

    def find_candidates(self, crop: Crop) -> Array:
        return _compute_skin_difference(crop)[0] > 70

    def detect(self, crop: Crop) -> DetectionResult:
        channel_memberships = [
            _compute_linear_membership(plane, start, end)
            for plane, (start, end) in zip(_compute_skin_difference(crop), KHAN_MEMBERSHIP_RANGES, strict=True)
        ]
        color_membership = reduce(np.minimum, channel_memberships) * crop.mask
        components = label_connected_components(color_membership > 0.3)
        size_membership = _compute_linear_membership(components.area, MIN_BLOTCH_AREA / 2, 1.5 * MIN_BLOTCH_AREA)
        membership = color_membership * components.rasterize_values(size_membership.astype(np.float32))
        region = membership >= 0.5

        is_member = membership > 0
        quadrant_sums = np.bincount(label_sectors(crop, 4)[is_member], membership[is_member], 4)
        measures = select_measures(measure_extent(crop, region), *STOECKER_MEASURES)
        measures["fuzzy_share"] = quadrant_sums.sum() / compute_area(crop)
        for channel, plane in zip("rgb", channel_memberships, strict=True):
            measures[f"fuzzy_{channel}"] = plane[crop.valid].mean()
        measures |= compute_quadrant_asymmetry(quadrant_sums)
        return DetectionResult(region & crop.valid, measures)


def _compute_softmin(costs: Array, temperature: float, axis: int) -> Array:
    """Return exp(−costs / temperature), normalised to sum to 1 along `axis`."""
    weights = np.exp((costs.min(axis=axis, keepdims=True) - costs) / temperature)
    return weights / weights.sum(axis=axis, keepdims=True)


def _compute_weighted_distances(columns: Array, centers: Array, weights: Array) -> Array:
    """Return the (cluster_count, n) distances Σ weight·(x − center)² of the (feature_count, n) `columns`."""
    return weights @ columns**2 - 2 * (weights * centers) @ columns + (weights * centers**2).sum(axis=1, keepdims=True)


def fit_fuzzy_coclustering(points: Array, cluster_count: int) -> tuple[Array, Array]:
    """Cluster points and features jointly (Madasu 2009), starting from quantiles of the first feature.

    Ten iterations alternate between the points' memberships, a softmin of their weighted squared distances, and the
    features' weights, a softmin of their variances within each cluster.

    Parameters
    ----------
    points : (n, feature_count) array
    cluster_count : int

    Returns
    -------
    centers, weights : (cluster_count, feature_count) arrays
        Each row of `weights` sums to 1.
    """
    ranks = np.linspace(0.02, 0.98, cluster_count) * (len(points) - 1)
    centers = points[np.argsort(points[:, 0], kind="stable")[ranks.astype(int)]]
    weights = np.full(centers.shape, 1 / points.shape[1])
    columns = np.ascontiguousarray(points.T)
    squared_points = points**2
    for _ in range(10):
        membership = _compute_softmin(_compute_weighted_distances(columns, centers, weights), 8.0, axis=0) + 1e-9
        membership /= membership.sum(axis=1, keepdims=True)
        means = membership @ points
        weights = _compute_softmin(membership @ squared_points - 2 * means * centers + centers**2, 100.0, axis=1)
        centers = means
    return centers, weights


def _compute_local_entropy(detail: Array) -> Array:
    """Return the local entropy, from 0 to 1, of the band-pass response `detail` quantised to three levels."""
    level_masks = detail < -1.5, (detail >= -1.5) & (detail < 1.5), detail >= 1.5
    probabilities = [np.maximum(blur_plane(mask, 3), 1e-6) for mask in level_masks]
    return -sum(probability * np.log(probability) for probability in probabilities) / np.log(3)


class BlotchesMadasu(BlotchDetector):
    """Fuzzy co-clustering of colour and local entropy.

    The darkest cluster is a blotch if it is much darker than the skin (Madasu 2009).
    """

    color_and_size_measures: ClassVar[tuple[str, ...]] = ("darkest_?_*",)

    def detect(self, crop: Crop) -> DetectionResult:
        # Clustering uses every second row and column.
        entropy = _compute_local_entropy(np.ascontiguousarray(compute_band_pass(crop, 1.2, 3.0)[::2, ::2]))
        features = np.array([*compute_lab(crop, 3.0)[:, ::2, ::2], 10 * entropy], np.float32).reshape(4, -1)
        valid_indices = np.flatnonzero(crop.valid[::2, ::2])
        if valid_indices.size == 0:
            valid_indices = np.arange(entropy.shape[1])
        sampled_indices = valid_indices[:: 1 + len(valid_indices) // 1500]
        centers, weights = fit_fuzzy_coclustering(features.T[sampled_indices].astype(float), 4)

        darkest_index = centers[:, 0].argmin()
        labels = _compute_weighted_distances(features, centers, weights).argmin(axis=0).reshape(entropy.shape)
        cluster_mask = cv2.resize((labels == darkest_index).view(np.uint8), crop.mask.shape[::-1]).view(bool)
        cluster_mask = cluster_mask & crop.mask
        is_blotch = centers[darkest_index, 0] < 0.45 * compute_skin_lab(crop)[0]
        region = remove_small_components(open_mask(cluster_mask, 2), MIN_BLOTCH_AREA) & is_blotch
        measures = {
            **select_measures(measure_extent(crop, region), *STOECKER_MEASURES),
            **measure_arrangement(crop, region),
            "darkest_entropy": centers[darkest_index, 3] / 10,
            **prefix_measures("darkest", measure_color(crop, cluster_mask)),
        }
        return DetectionResult(region & crop.valid, measures)
