"""Detectors of blue-whitish veil that classify single pixels."""

from collections.abc import Sequence
from typing import ClassVar

import cv2
import numpy as np

from dermbof.descriptors.glcm import compute_offsets, compute_patch_properties, quantize_gray_levels
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_area, compute_lab, compute_median_rgb, compute_skin_lab
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.region_features import (
    compute_area_fraction,
    measure_arrangement,
    measure_color,
    measure_extent,
    measure_percentiles,
    prefix_measures,
    select_measures,
)
from dermbof.patterns.relative_color import compute_blueness, compute_darkness
from dermbof.patterns.trainable import PixelDetector
from dermbof.preprocess.connected_components import remove_small_components
from dermbof.preprocess.morphology import open_mask
from dermbof.sampling import build_patch_grid

MIN_BLUE_CHROMATICITY = 0.3
MIN_RELATIVE_RED, MAX_RELATIVE_RED = -194, -51
"""The thresholds of Celebi's decision tree, on B / (R + G + B) and on R minus the skin's R."""


def _normalize_rows(rows: Array) -> Array:
    """Divide each row by its sum. A row whose sum is about 0 becomes 0."""
    sums = rows.sum(axis=1, keepdims=True)
    return rows / np.where(np.abs(sums) < 1e-3, np.inf, sums)


def compute_celebi_features(rgb: Array, skin_color: Array, corners: Array) -> dict[str, Array]:
    """Compute fifteen colour features and three GLCM features at the centres of 5×5 windows (Celebi 2008).

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The median-filtered image.
    skin_color : (3,) array
    corners : (n, 2) int array
        The left and top of each window.

    Returns
    -------
    dict
        An (n,) array for each feature name.
    """
    colors = rgb[corners[:, 1] + 2, corners[:, 0] + 2].astype(float)
    color_features = {
        "chromaticity": _normalize_rows(colors),
        "ratio": colors / skin_color,
        "ratio_share": _normalize_rows(colors / skin_color),
        "difference": colors - skin_color,
        "difference_share": np.clip(_normalize_rows(colors - skin_color), -2, 2),
    }
    features = {
        f"{name}_{channel}": values[:, index]
        for name, values in color_features.items()
        for index, channel in enumerate("rgb")
    }
    windows = np.column_stack([corners, np.full(len(corners), 5)]).astype(np.int32)
    gray_levels = quantize_gray_levels(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 16)
    texture = compute_patch_properties(gray_levels, windows, compute_offsets(1), 1)[..., 0]
    return features | {"entropy": texture[:, 4], "contrast": texture[:, 0], "correlation": texture[:, 1]}


class VeilCelebi(Detector):
    """Detects blue-white veil by thresholds on each pixel's blue chromaticity and relative red (Celebi 2008).

    Measures the area and shape of the detected region, and the lesion's mean of each of the paper's 18 features.
    """

    structure: ClassVar[str] = "veil"
    color_and_size_measures: ClassVar[tuple[str, ...]] = (
        *("chromaticity_*", "ratio_*", "difference_*", "entropy", "contrast", "correlation", "blueness_*"),
    )
    uses_color: ClassVar[bool] = True

    def detect(self, crop: Crop) -> DetectionResult:
        rgb = compute_median_rgb(crop)
        red, green, blue = (plane.astype(np.float32) for plane in cv2.split(rgb))
        blue_chromaticity = blue / np.maximum(red + green + blue, 1)
        relative_red = red - crop.skin_color[0]
        is_veil = blue_chromaticity > MIN_BLUE_CHROMATICITY
        is_veil &= (relative_red > MIN_RELATIVE_RED) & (relative_red <= MAX_RELATIVE_RED)
        region = cv2.medianBlur(is_veil.view(np.uint8), 5).view(bool) & crop.valid

        measures = select_measures(measure_extent(crop, region), "share", "largest_share", "circularity", "ellipticity")
        stride = 1 + int(np.sqrt(compute_area(crop) / 2000))  # At most about 2,000 windows are in the lesion.
        corners = build_patch_grid(crop.mask.shape, 5, stride)
        corners = corners[crop.valid[corners[:, 1] + 2, corners[:, 0] + 2]]
        for name, values in compute_celebi_features(rgb, crop.skin_color, corners).items():
            measures[name] = values.mean() if values.size else 0.0
        measures |= measure_percentiles("blueness", blue_chromaticity[crop.valid])
        return DetectionResult(region, measures)


def is_blue_gray(lab: Array, skin_lab: Array) -> Array:
    """Return where (3, ...) `lab` is darker than the skin but not black, and lacks the yellow of brown pigment."""
    lightness, redness, yellowness = lab
    skin_lightness, skin_redness, skin_yellowness = skin_lab
    max_yellowness = min(0.45 * skin_yellowness, skin_yellowness - 4, 9)
    is_dark = (lightness < skin_lightness - 10) & (lightness > 20)
    return is_dark & (yellowness < max_yellowness) & (redness < skin_redness + 8)


def find_veil_candidates(crop: Crop) -> Array:
    """Return the mask of the pixels that are darker than the skin and not strongly brown."""
    return (compute_darkness(crop) > 0.15) & (compute_blueness(crop) > -0.25)


class VeilArroyo(PixelDetector):
    """Detects blue-white veil by a colour rule, and measures the detected region's area and shape (Arroyo 2011)."""

    structure: ClassVar[str] = "veil"
    uses_color: ClassVar[bool] = True
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("veil_*", "yellow_*", "dark_share")
    map_measures: ClassVar[tuple[str, ...]] = (
        *("share", "parts", "largest_share", "largest_offset", "dispersion", "irregularity", "circularity"),
        *("solidity", "eccentricity", "ellipticity", "sectors_present", "sector_asymmetry"),
    )

    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        return [*compute_lab(crop, 3.0), compute_blueness(crop), compute_darkness(crop)]

    def find_candidates(self, crop: Crop) -> Array:
        return find_veil_candidates(crop)

    def detect(self, crop: Crop) -> DetectionResult:
        lab = compute_lab(crop, 3.0)
        skin_lab = compute_skin_lab(crop)
        region = remove_small_components(open_mask(is_blue_gray(lab, skin_lab) & crop.valid, 3), 150)
        is_dark = crop.valid & (lab[0] < skin_lab[0] - 10)
        measures = {
            **measure_extent(crop, region),
            **measure_arrangement(crop, region),
            **prefix_measures("veil", measure_color(crop, region)),
            **measure_percentiles("yellow", lab[2][is_dark], (1, 10, 50)),
            "dark_share": compute_area_fraction(crop, is_dark),
        }
        return DetectionResult(region, measures)
