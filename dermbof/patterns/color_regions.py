"""Detectors of veil, regression and irregular pigmentation that classify a lesion's colour regions (Di Leo 2009)."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import (
    Crop,
    compute_area,
    compute_border_distance,
    compute_lab,
    compute_radius,
    compute_skin_lab,
    label_bands,
)
from dermbof.patterns.detector import DetectionResult
from dermbof.patterns.filters import compute_graininess
from dermbof.patterns.region_features import (
    compute_area_fraction,
    count_true,
    measure_arrangement,
    measure_color,
    measure_extent,
    measure_percentiles,
    prefix_measures,
    select_measures,
)
from dermbof.patterns.relative_color import compute_blueness, compute_darkness
from dermbof.patterns.trainable import PixelDetector
from dermbof.patterns.veil import find_veil_candidates, is_blue_gray
from dermbof.preprocess.connected_components import remove_small_components
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import create_disk, dilate_mask, open_mask

BIN_COUNT = 48
"""The number of bins along each axis of the 2-D colour histogram."""
MIN_BIN_WIDTH = 0.7
"""About one just-noticeable difference in L*a*b*, so that noise creates no peaks."""
MAX_PEAK_COUNT = 10


class ColorRegions(NamedTuple):
    """A partition of the lesion by colour.

    Attributes
    ----------
    labels : (height, width) uint8 array
        From 1 to region_count at valid pixels, and 0 elsewhere.
    colors : (3, region_count) array
        The mean L*a*b* of each region.
    """

    labels: Array
    colors: Array

    def create_mask(self, is_selected: Array) -> Array:
        """Return the mask of the regions for which the (region_count,) `is_selected` is true."""
        lookup_table = np.zeros(256, np.uint8)
        lookup_table[1 : len(is_selected) + 1] = is_selected
        return cv2.LUT(self.labels, lookup_table).view(bool)


def _compute_label_means(labels: Array, region_count: int, planes: Array) -> Array:
    """Return the (plane_count, region_count) means of `planes`, from every second row and column."""
    sampled_labels = labels[::2, ::2].ravel()
    areas = np.bincount(sampled_labels, minlength=region_count + 1)
    sums = np.array([np.bincount(sampled_labels, plane[::2, ::2].ravel(), region_count + 1) for plane in planes])
    return sums[:, 1:] / np.maximum(areas[1:], 1)


@memoize_per_lesion
def segment_color_regions(crop: Crop) -> ColorRegions:
    """Assign each pixel to the nearest peak of the 2-D histogram of the first two principal components of L*a*b*."""
    lab = compute_lab(crop, 3.0)
    centered = np.array([plane[crop.valid] for plane in lab])
    centered -= centered.mean(axis=1, keepdims=True)
    scatter_matrix = np.array([[first @ second for second in centered] for first in centered])
    _, eigenvectors = np.linalg.eigh(scatter_matrix)
    projected = np.ascontiguousarray(eigenvectors[:, 1:].T) @ centered

    minimum = projected.min(axis=1, keepdims=True)
    bin_width = np.maximum((projected.max(axis=1, keepdims=True) - minimum) / (BIN_COUNT - 1), MIN_BIN_WIDTH)
    rows, columns = ((projected - minimum) / bin_width).astype(np.int16)
    bin_indices = (rows * BIN_COUNT + columns).astype(np.intp)
    histogram = blur_plane(np.bincount(bin_indices, minlength=BIN_COUNT**2).reshape(BIN_COUNT, BIN_COUNT), 0.8)

    peaks = np.argwhere((histogram >= cv2.dilate(histogram, create_disk(2))) & (histogram > 0.01 * histogram.max()))
    peaks = peaks[np.argsort(-histogram[tuple(peaks.T)], kind="stable")[:MAX_PEAK_COUNT]]
    squared_dy, squared_dx = (np.arange(BIN_COUNT)[:, None] - peaks.T[:, None]) ** 2
    label_by_bin = (1 + (squared_dy[:, None] + squared_dx).argmin(axis=2)).astype(np.uint8)
    labels = np.zeros(crop.mask.shape, np.uint8)
    labels[crop.valid] = label_by_bin.take(bin_indices)
    return ColorRegions(labels, _compute_label_means(labels, len(peaks), lab))


class ColorRegionDetector(PixelDetector):
    """The base class of the detectors that classify colour regions.

    Every pixel has the features of its region, so a region is classified as a unit and weighted by its area.
    """

    uses_color: ClassVar[bool] = True
    default_classifier: ClassVar[Any] = "logistic"
    map_measures: ClassVar[tuple[str, ...]] = (
        "share",
        "largest_share",
        "largest_offset",
        "solidity",
        "sector_asymmetry",
    )

    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        """Return planes in which each pixel has the features of its colour region.

        The features are the region's L*a*b* colour, that colour minus the lesion's mean colour, its area fraction, and
        its mean blueness, darkness, relative distance from the border and graininess.
        """
        labels, colors = segment_color_regions(crop)
        region_count = colors.shape[1]
        relative_distance = compute_border_distance(crop) / compute_radius(crop)
        planes = [compute_blueness(crop), compute_darkness(crop), relative_distance, compute_graininess(crop)]
        plane_means = _compute_label_means(labels, region_count, np.array(planes, np.float32))
        area_fractions = np.bincount(labels.ravel(), minlength=region_count + 1)[1:] / count_true(labels)
        relative_colors = colors - (colors @ area_fractions)[:, None]
        region_features = [*colors, *relative_colors, area_fractions, *plane_means]
        return [np.append(0, values).astype(np.float32)[labels] for values in region_features]


class VeilDiLeo(ColorRegionDetector):
    """Detects blue-white veil as the blue-grey regions of a colour segmentation (Di Leo 2009).

    Measures their geometry and colour.
    """

    structure: ClassVar[str] = "veil"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("regions", "bluest_*")

    def find_candidates(self, crop: Crop) -> Array:
        return find_veil_candidates(crop)

    def detect(self, crop: Crop) -> DetectionResult:
        regions = segment_color_regions(crop)
        veil = open_mask(regions.create_mask(is_blue_gray(regions.colors, compute_skin_lab(crop))), 3)
        bluest_region = regions.labels == 1 + int(regions.colors[2].argmin())
        measures = {
            **select_measures(measure_extent(crop, veil), "share", "largest_share", "largest_offset", "solidity"),
            "regions": regions.colors.shape[1],
            "bluest_share": compute_area_fraction(crop, bluest_region),
            **prefix_measures("bluest", measure_color(crop, bluest_region)),
        }
        return DetectionResult(veil, measures)


def _compute_pallor(lab: Array, skin_lab: Array) -> Array:
    """Return a score that is positive where (3, ...) `lab` is scar-like: about as light as skin, and less yellow."""
    return np.minimum((lab[0] - max(skin_lab[0] - 22, 42)) / 3, skin_lab[2] - 3 - lab[2])


class RegressionDiLeo(ColorRegionDetector):
    """Detects regression as the white or light blue-grey regions of a colour segmentation (Di Leo 2009).

    Regions at the lesion's border are excluded.
    """

    structure: ClassVar[str] = "regression"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("palest_*", "regions", "lesion_pixels", "pallor_*", "inner_*")

    def find_candidates(self, crop: Crop) -> Array:
        return (label_bands(crop, 10) >= 2) & (compute_darkness(crop) < 0.8) & (compute_blueness(crop) > -0.25)

    def detect(self, crop: Crop) -> DetectionResult:
        regions = segment_color_regions(crop)
        skin_lab = compute_skin_lab(crop)
        interior = crop.valid & (label_bands(crop, 10) >= 3)
        pixel_pallor = _compute_pallor(compute_lab(crop, 3.0), skin_lab)
        region_pallor = _compute_pallor(regions.colors, skin_lab)
        regression = open_mask(regions.create_mask(region_pallor > -3) & (pixel_pallor > 0) & interior, 4)
        palest_region = regions.labels == 1 + int(region_pallor.argmax())
        measures = {
            **measure_extent(crop, regression),
            **measure_arrangement(crop, regression),
            **prefix_measures("palest", measure_color(crop, palest_region)),
            "regions": regions.colors.shape[1],
            "pixels": count_true(regression),
            "lesion_pixels": compute_area(crop),
            **measure_percentiles("pallor", pixel_pallor[interior]),
            **prefix_measures("inner", measure_color(crop, interior)),
        }
        return DetectionResult(regression, measures)


class PigmentationDiLeo(ColorRegionDetector):
    """Detects pigmentation as the dark brown to black regions of a colour segmentation (Di Leo 2010).

    Measures the asymmetry of their distribution.
    """

    structure: ClassVar[str] = "pigmentation"
    MAX_RELATIVE_LIGHTNESS: ClassVar[float] = 0.45
    """The maximum L* of a dark region, as a fraction of the skin's L*."""

    def find_candidates(self, crop: Crop) -> Array:
        return compute_darkness(crop) > 0.5

    def detect(self, crop: Crop) -> DetectionResult:
        regions = segment_color_regions(crop)
        dark_mask = regions.create_mask(regions.colors[0] < self.MAX_RELATIVE_LIGHTNESS * compute_skin_lab(crop)[0])
        # Artifacts belong to no colour region, so a hair would otherwise split a dark area.
        adjacent_artifacts = dilate_mask(dark_mask, 4) & crop.mask & ~crop.valid
        pigmentation = remove_small_components(open_mask(dark_mask | adjacent_artifacts, 4), 400)
        measures = measure_extent(crop, pigmentation) | measure_arrangement(crop, pigmentation)
        return DetectionResult(pigmentation, measures)
