"""Detectors of veil and regression from colour relative to the skin. They are original to dermbof.

A colour cast multiplies each channel by a constant, which cancels in ln(pixel / skin). `patterns.presence` uses these
detectors.
"""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_lab, compute_radius, compute_skin_lab, label_bands
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.region_features import compute_area_fraction, measure_percentiles
from dermbof.preprocess.connected_components import remove_small_components
from dermbof.preprocess.filters import compute_percentile
from dermbof.preprocess.morphology import close_mask, create_disk, open_mask

LOG_OFFSET = 8
"""Added to the 8-bit levels before the logarithm, so that noise in black areas does not appear as colour."""
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + LOG_OFFSET)
MIN_VEIL_BLUENESS = -0.08
"""The blueness of the palest part of a veil, which is a slightly brownish grey."""
MIN_CLEARING_RADIUS = 100
"""The minimum radius of the top-hat filter that finds clearings, which are locally depigmented areas, in pixels."""
CLEARING_STEP = 4
"""Clearings are detected in every fourth row and column."""


@memoize_per_lesion
def _compute_log_skin_ratio(crop: Crop) -> list[Array]:
    """Return ln(pixel / skin) of the blurred image, as planes of R, G and B."""
    planes = cv2.split(cv2.LUT(cv2.GaussianBlur(crop.rgb, (0, 0), 3), _LOG_TABLE))
    return [plane - np.log(skin_level + LOG_OFFSET) for plane, skin_level in zip(planes, crop.skin_color, strict=True)]


@memoize_per_lesion
def compute_blueness(crop: Crop) -> Array:
    """Return the plane ln(B / B_skin) − ln(R / R_skin).

    It is negative for brown, since melanin absorbs more blue than red, and positive for grey and blue.
    """
    red, _, blue = _compute_log_skin_ratio(crop)
    return blue - red


@memoize_per_lesion
def compute_darkness(crop: Crop) -> Array:
    """Return −ln(pixel / skin), averaged over the channels: 0 for the skin, and 0.7 at half its reflectance."""
    red, green, blue = _compute_log_skin_ratio(crop)
    return (red + green + blue) / -3


def compute_lesion_darkness(crop: Crop) -> float:
    """Return the skin's L* minus the 15th percentile of the lesion's L*."""
    return compute_skin_lab(crop)[0] - compute_percentile(compute_lab(crop, 3.0)[0][crop.valid], 15)


def _clean_region(crop: Crop, region: Array) -> Array:
    """Close and open the valid part of `region`, and remove its small components."""
    return remove_small_components(open_mask(close_mask(region & crop.valid, 5), 4), 250) & crop.mask


class VeilRelative(Detector):
    """Detects blue-white veil as dark pigment that is at least as blue as the surrounding skin."""

    structure: ClassVar[str] = "veil"
    uses_color: ClassVar[bool] = True
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("darkness",)

    def detect(self, crop: Crop) -> DetectionResult:
        blueness = compute_blueness(crop)
        is_dark = crop.valid & (compute_darkness(crop) > 0.2)
        measures = measure_percentiles("blueness", blueness[crop.valid])
        measures |= measure_percentiles("dark_blueness", blueness[is_dark])
        threshold = max(MIN_VEIL_BLUENESS, measures["dark_blueness_p99"] - 0.3)
        region = _clean_region(crop, is_dark & (blueness > threshold))
        measures["darkness"] = compute_lesion_darkness(crop)
        measures["picture_share"] = float(crop.uncrop_region(region).mean())
        measures["share"] = compute_area_fraction(crop, region)
        return DetectionResult(region, measures)


class RegressionRelative(Detector):
    """Detects regression as locally depigmented areas away from the lesion's border.

    Areas that are less brown have a higher weight.
    """

    structure: ClassVar[str] = "regression"
    uses_color: ClassVar[bool] = True

    def detect(self, crop: Crop) -> DetectionResult:
        darkness = np.ascontiguousarray(compute_darkness(crop)[::CLEARING_STEP, ::CLEARING_STEP])
        radius = round(max(MIN_CLEARING_RADIUS, compute_radius(crop) / 2) / CLEARING_STEP)
        black_top_hat = cv2.morphologyEx(darkness, cv2.MORPH_BLACKHAT, create_disk(radius))
        clearing = cv2.resize(black_top_hat, crop.mask.shape[::-1])
        pale_clearing = clearing * np.clip(1 + 3 * compute_blueness(crop), 0, 2)
        interior = crop.valid & (label_bands(crop, 10) >= 3)
        measures = measure_percentiles("clearing", clearing[interior])
        measures |= measure_percentiles("pale_clearing", pale_clearing[interior])
        threshold = max(0.08, 0.8 * measures["pale_clearing_p90"])
        region = _clean_region(crop, interior & (pale_clearing > threshold))
        measures["share"] = compute_area_fraction(crop, region)
        return DetectionResult(region, measures)
