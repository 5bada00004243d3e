"""The detector of vascular patterns."""

from collections.abc import Sequence
from typing import Any, ClassVar

import cv2
import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_lab
from dermbof.patterns.detector import DetectionResult
from dermbof.patterns.region_features import (
    compute_area_fraction,
    count_true,
    measure_arrangement,
    measure_moments,
    measure_percentiles,
)
from dermbof.patterns.trainable import PixelDetector
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import blur_plane


@memoize_per_lesion
def _compute_hls(crop: Crop) -> Sequence[Array]:
    """Return the planes of hue in degrees, and of luminance and saturation from 0 to 1."""
    return cv2.split(cv2.cvtColor(cv2.blur(crop.rgb, (3, 3)) / np.float32(255), cv2.COLOR_RGB2HLS))


@memoize_per_lesion
def _compute_redness(crop: Crop) -> Array:
    """Return the local contrast in a* that brown pigment does not explain."""
    a_contrast, b_contrast = (blur_plane(plane, 1.0) - blur_plane(plane, 6.0) for plane in compute_lab(crop, 0)[1:])
    # Brown pigment raises a* and b* together. Blood raises a* far more.
    return a_contrast - 0.7 * np.maximum(b_contrast, 0)


class VesselsBetta(PixelDetector):
    """Detects vessels by thresholds on hue, saturation and luminance (Betta 2006).

    A vessel pixel must also be redder than its neighbourhood.
    """

    structure: ClassVar[str] = "vessels"
    uses_color: ClassVar[bool] = True
    default_classifier: ClassVar[Any] = "naive_bayes"
    map_measures: ClassVar[tuple[str, ...]] = ("share", "parts", "sectors_present", "sector_asymmetry")
    grid_point_count: ClassVar[int] = 4000

    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        """Return hue, saturation and luminance. Hue is rotated by 180°, so that red is in the middle of its range."""
        hue, luminance, saturation = _compute_hls(crop)
        return [(hue + 180) % 360, saturation, luminance]

    def find_candidates(self, crop: Crop) -> Array:
        return _compute_redness(crop) > 1.5

    def detect(self, crop: Crop) -> DetectionResult:
        hue, luminance, saturation = _compute_hls(crop)
        redness = _compute_redness(crop)
        is_red = ((hue > 335) | (hue < 12)) & (saturation > 0.2) & (luminance > 0.35) & (luminance < 0.85) & crop.valid
        components = label_connected_components(is_red & (redness > 3))
        is_vessel = components.area >= 16
        is_elongated = components.compute_box_diagonals() ** 2 > 5 * components.area
        region = components.create_mask(is_vessel)
        measures = {
            "share": compute_area_fraction(crop, region),
            "red_share": compute_area_fraction(crop, is_red),
            "dotted": count_true(is_vessel & ~is_elongated),
            "linear": count_true(is_vessel & is_elongated),
            **measure_moments("size", components.area[is_vessel]),
            **measure_percentiles("redness", redness[crop.valid], (99,)),
            **measure_arrangement(crop, region),
        }
        return DetectionResult(region, measures)
