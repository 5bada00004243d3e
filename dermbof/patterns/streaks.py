"""The detector of streaks as dark radial ridges at the lesion's border, and the geometry of that border."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_border_distance, compute_radius, label_sectors
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.filters import compute_band_pass, compute_curvature, compute_lineness, compute_orientation
from dermbof.patterns.region_features import (
    count_true,
    divide_or_zero,
    measure_arrangement,
    measure_color,
    measure_moments,
    measure_percentiles,
    prefix_measures,
)
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import blur_plane

STREAK_SIGMAS = (1.5, 3.0)
"""The scales of the Hessian at which streaks are detected, in pixels."""
CLUSTER_RADIUS = 45


@memoize_per_lesion
def compute_border_band(crop: Crop) -> Array:
    """Return the artifact-free pixels from 6 pixels outside the lesion's border to max(20, radius / 3) inside it."""
    distance = compute_border_distance(crop)
    return (distance > -6) & (distance < max(20, compute_radius(crop) / 3)) & crop.artifact_free


@memoize_per_lesion
def compute_border_normal(crop: Crop) -> tuple[Array, Array]:
    """Return the planes cos 2θ and sin 2θ, where θ is the direction of the normal to the lesion's border."""
    gradient_y, gradient_x = np.gradient(blur_plane(compute_border_distance(crop), 12))
    squared_x, squared_y = gradient_x * gradient_x, gradient_y * gradient_y
    squared_norm = squared_x + squared_y + np.float32(1e-6)
    return (squared_x - squared_y) / squared_norm, 2 * gradient_x * gradient_y / squared_norm


def _compute_radiality(crop: Crop, cos2: Array, sin2: Array) -> Array:
    """Return 1 for a line normal to the border and −1 for a line parallel to it.

    `cos2` and `sin2` are cos 2θ and sin 2θ, where θ is the direction of the line's normal.
    """
    normal_cos2, normal_sin2 = compute_border_normal(crop)
    return -(cos2 * normal_cos2 + sin2 * normal_sin2)


def _select_clustered(centroids: Array, is_candidate: Array, min_count: int) -> Array:
    """Select the candidates that have `min_count` candidates, including themselves, within `CLUSTER_RADIUS`.

    Streaks occur in groups. An isolated radial line is a hair or a part of a network.
    """
    distances = np.linalg.norm(centroids[:, None] - centroids[is_candidate], axis=2)
    return is_candidate & ((distances < CLUSTER_RADIUS).sum(axis=1) >= min_count)


class StreaksSadeghi(Detector):
    """Detects streaks as long radial ridges near the lesion's border (Sadeghi 2012, 2013).

    Measures their number, length, contrast, colour and spatial distribution.
    """

    structure: ClassVar[str] = "streaks"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("band_?_*",)
    regular: Literal["spread", "complete"] = Field(
        "spread",
        description="The rule for the measure `regular`. `spread`: at least 6 streaks, in at least 4 of 8 sectors "
        "and in every half of the lesion. `complete`: at least 3 distinct streaks, and streaks in at "
        "least 7 sectors.",
    )

    def detect(self, crop: Crop) -> DetectionResult:
        band = compute_border_band(crop)
        lineness = np.maximum(*(compute_lineness(compute_curvature(crop, sigma)) for sigma in STREAK_SIGMAS))
        cos2, sin2, coherence = compute_orientation(compute_band_pass(crop, 1.2, 6), 4)
        radiality = _compute_radiality(crop, cos2, sin2)
        is_radial = radiality > 0.5
        ridges = (lineness > 1.0) & band
        components = label_connected_components(ridges & is_radial & (coherence > 0.35))
        contrast = components.compute_means(lineness)
        lengths = components.compute_box_diagonals()
        is_streak = (lengths >= 18) & (lengths**2 > 4 * components.area) & (contrast > 2)
        # Fine hair crosses the border radially too, but continues over the skin.
        skin = (compute_border_distance(crop) < -10) & crop.artifact_free
        skin_lineness = blur_plane(lineness * is_radial * skin, 14) / (blur_plane(skin, 14) + 0.01)
        is_streak &= contrast > 7 * components.compute_means(skin_lineness)
        is_streak = _select_clustered(components.centroids, is_streak, min_count=3)
        streak_mask = components.create_mask(is_streak)
        streak_count = count_true(is_streak)

        # All streaks are measured. The returned mask shows only distinct groups that are far from artifacts.
        is_far_from_artifacts = components.compute_means(blur_plane(~crop.artifact_free, 25)) < 0.05
        is_distinct = is_streak & is_far_from_artifacts & (contrast > 2.3)
        is_distinct = _select_clustered(components.centroids, is_distinct, min_count=4)

        x, y = components.centroids[is_streak].astype(int).T
        is_occupied = np.bincount(label_sectors(crop, 8)[y, x], minlength=8) > 0
        if self.regular == "spread":
            is_present = streak_count >= 6
            occupies_every_half = all(np.roll(is_occupied, shift)[:4].any() for shift in range(8))
            is_regular = count_true(is_occupied) >= 4 and occupies_every_half
        else:
            is_present = count_true(is_distinct) >= 3
            is_regular = count_true(is_occupied) >= 7
        radial_energy = blur_plane(lineness * radiality * coherence, 12)
        measures = {
            "count": streak_count,
            "per_100_border_pixels": 100 * streak_count / (2 * np.pi * compute_radius(crop)),
            "band_share": divide_or_zero(count_true(streak_mask), count_true(band)),
            "valid_share": divide_or_zero(count_true(streak_mask), count_true(ridges)),
            "regular": is_present and is_regular,
            "irregular": is_present and not is_regular,
            **measure_moments("length", lengths[is_streak]),
            **measure_moments("contrast", contrast[is_streak]),
            **measure_percentiles("radial_energy", radial_energy[band]),
            **measure_arrangement(crop, streak_mask),
            **prefix_measures("streak", measure_color(crop, streak_mask)),
            **prefix_measures("band", measure_color(crop, band)),
        }
        return DetectionResult(components.create_mask(is_distinct), measures)
