"""Detectors of dots and globules."""

from abc import abstractmethod
from functools import reduce
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from dermbof.io.serialization import Array
from dermbof.patterns.crop import (
    Crop,
    compute_area,
    compute_brightness,
    compute_centroid_and_angle,
    compute_lab,
    compute_radius,
    label_bands,
)
from dermbof.patterns.detector import DetectionResult, Detector, Measures
from dermbof.patterns.filters import compute_graininess
from dermbof.patterns.network_lines import compute_median_contrast
from dermbof.patterns.region_features import (
    compute_area_fraction,
    count_true,
    divide_or_zero,
    measure_arrangement,
    measure_color,
    measure_moments,
    measure_percentiles,
    prefix_measures,
)
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.morphology import create_line_element, dilate_mask

RING_POINT_COUNT = 16


def _measure_regularity(crop: Crop, centroids: Array) -> Measures:
    """Measure how regularly the dots with the (n, 2) `centroids` are distributed.

    `spacing_*` describes the distances to each dot's nearest neighbour. `offset` is the distance from the dots' mean to
    the lesion's centroid, in lesion radii. `peripheral` is the fraction of the dots in the outer 40% of the lesion.
    """
    from scipy.spatial import cKDTree

    spacings = np.zeros(0)
    if len(centroids) > 1:
        distances, _ = cKDTree(centroids).query(centroids, 2)
        spacings = distances[:, 1]  # The first column is each point's distance to itself.
    offset = 0.0
    if len(centroids):
        lesion_centroid, _ = compute_centroid_and_angle(crop)
        offset = float(np.linalg.norm(centroids.mean(axis=0) - lesion_centroid) / compute_radius(crop))
    x, y = centroids.astype(int).T
    peripheral_fraction = divide_or_zero(count_true(label_bands(crop, 10)[y, x] < 4), len(centroids))
    return measure_moments("spacing", spacings) | {"offset": offset, "peripheral": peripheral_fraction}


class DotDetector(Detector):
    """The base class of the detectors that threshold a multi-scale dot score."""

    structure: ClassVar[str] = "dots"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("dot_*",)
    contrast: float = Field(4.0, gt=0, description="The minimum contrast of a dot, in percent of brightness.")

    @abstractmethod
    def compute_scores(self, crop: Crop) -> list[Array]:
        """Return a plane per dot size: how much darker each pixel is than its neighbourhood in every direction."""

    def detect(self, crop: Crop) -> DetectionResult:
        scores_by_size = [plane * crop.valid for plane in self.compute_scores(crop)]
        score = reduce(np.maximum, scores_by_size)
        components = label_connected_components(score > self.contrast / 2)
        contrast = components.compute_maxima(score)
        is_round = (components.area >= 4) & (components.area > 0.3 * components.compute_box_sizes() ** 2)
        # A junction of a network is dark too, but hardly darker than the lines around it.
        prominence = contrast / (components.compute_means(compute_graininess(crop)) + 0.3)
        is_dot = is_round & (contrast > self.contrast) & (prominence > 2.5)
        dot_mask = dilate_mask(components.create_mask(is_dot), 1) & crop.valid

        measures: Measures = {"count": count_true(is_dot), "share": compute_area_fraction(crop, dot_mask)}
        for name, values, thresholds in (
            ("contrast", contrast, self.contrast * np.array([0.6, 1, 2, 3])),
            ("prominence", prominence, (2.5, 4, 6)),
        ):
            for threshold in thresholds:
                dot_count = count_true(is_round & (values > threshold))
                measures[f"density_{name}_{threshold:g}"] = 1000 * dot_count / compute_area(crop)
        for size_index, plane in enumerate(scores_by_size):
            measures |= measure_percentiles(f"size{size_index}_score", plane[crop.valid], (99, 99.9))
        measures |= {
            **measure_moments("size", components.area[is_dot]),
            **measure_moments("contrast", contrast[is_dot]),
            **measure_percentiles("prominence", prominence[is_round], (50, 90, 100)),
            **_measure_regularity(crop, components.centroids[is_dot]),
            **measure_arrangement(crop, dot_mask),
            **prefix_measures("dot", measure_color(crop, dot_mask)),
        }
        # The number of faint dots is informative, but the returned mask shows only the high-contrast dots.
        is_distinct = is_dot & (contrast > 2 * self.contrast) & (prominence > 4)
        return DetectionResult(dilate_mask(components.create_mask(is_distinct), 1) & crop.valid, measures)


def _create_ring_element(radius: int) -> Array:
    """Create a structuring element of `RING_POINT_COUNT` points on a circle."""
    angles = np.arange(RING_POINT_COUNT) * 2 * np.pi / RING_POINT_COUNT
    rows = np.rint(radius + radius * np.sin(angles)).astype(int)
    columns = np.rint(radius + radius * np.cos(angles)).astype(int)
    element = np.zeros((2 * radius + 1,) * 2, np.uint8)
    element[rows, columns] = 1
    return element


class DotsSkrovseth(DotDetector):
    """Detects dots by the brightness of a ring minus that of its centre, at three radii (Skrøvseth 2010).

    The ring's minimum brightness is used, so a pixel on a line has a score of 0.
    """

    def compute_scores(self, crop: Crop) -> list[Array]:
        scores = []
        for radius, sigma in ((4, 1.2), (7, 1.5), (11, 3.0)):
            brightness = compute_brightness(crop, sigma)
            scores.append(cv2.erode(brightness, _create_ring_element(radius)) - brightness)
        return scores


class DotsYoshino(DotDetector):
    """Detects dots by the minimum black top-hat over eight orientations of a short line element (Yoshino 2004)."""

    def compute_scores(self, crop: Crop) -> list[Array]:
        scores = []
        for radius, sigma in ((4, 1.2), (9, 1.5)):
            quantized = np.clip(compute_brightness(crop, sigma) * 100, 0, 65535).astype(np.uint16)
            elements = [create_line_element(angle_index * np.pi / 8, radius) for angle_index in range(8)]
            closings = (cv2.morphologyEx(quantized, cv2.MORPH_CLOSE, element) for element in elements)
            scores.append((reduce(np.minimum, closings) - quantized) / np.float32(100))
        return scores


class DotsDiLeo(Detector):
    """Detects dots as round connected components that are darker than the local median (Di Leo 2010).

    Measures their variation in size, colour and position.
    """

    structure: ClassVar[str] = "dots"

    def detect(self, crop: Crop) -> DetectionResult:
        contrast = compute_median_contrast(crop)
        components = label_connected_components((contrast >= 4) & crop.valid)
        is_round = (components.area >= 7) & (components.area > 0.5 * components.compute_box_sizes() ** 2)
        graininess = components.compute_means(compute_graininess(crop))
        is_dot = is_round & (components.compute_maxima(contrast) > 3 * graininess + 3)
        region = components.create_mask(is_dot)
        measures: Measures = {"count": count_true(is_dot), "share": compute_area_fraction(crop, region)}
        measures |= measure_moments("size", components.area[is_dot])
        for channel, plane in zip("lab", compute_lab(crop, 0), strict=True):
            measures[f"{channel}_std"] = components.compute_means(plane)[is_dot].std() if is_dot.any() else 0.0
        measures |= _measure_regularity(crop, components.centroids[is_dot])
        measures |= measure_arrangement(crop, region)
        return DetectionResult(region, measures)
