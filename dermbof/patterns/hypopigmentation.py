"""The detector of hypopigmentation: areas of a lesion that are almost as light as the skin."""

from collections.abc import Sequence
from typing import Any, ClassVar

import cv2

from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_area, compute_lab, compute_median_rgb, compute_skin_lab, label_bands
from dermbof.patterns.detector import DetectionResult
from dermbof.patterns.region_features import measure_deciles, measure_extent, select_measures
from dermbof.patterns.trainable import PixelDetector
from dermbof.preprocess.connected_components import remove_small_components
from dermbof.preprocess.filters import compute_percentile
from dermbof.preprocess.morphology import open_mask

EXTENT_MEASURES = ("largest_pixels", "largest_share", "share", "largest_offset", "dispersion", "irregularity")


class HypopigmentationDalal(PixelDetector):
    """Detects hypopigmentation as areas whose lightness is nearer to the skin's than to the lesion's (Dalal 2011).

    Measures their extent, and their distribution over ten concentric bands of the lesion.
    """

    structure: ClassVar[str] = "hypopigmentation"
    default_classifier: ClassVar[Any] = "naive_bayes"
    map_measures: ClassVar[tuple[str, ...]] = (
        *("outer_decile_ratio", "inner_deciles_ratio", "parts", "largest_share", "share", "largest_offset"),
        *("dispersion", "irregularity"),
    )

    def compute_feature_planes(self, crop: Crop) -> Sequence[Array]:
        return cv2.split(compute_median_rgb(crop))

    def find_candidates(self, crop: Crop) -> Array:
        lightness = compute_lab(crop, 3.0)[0]
        return lightness > compute_percentile(lightness[crop.valid], 50) + 3

    def detect(self, crop: Crop) -> DetectionResult:
        lightness = compute_lab(crop, 3.0)[0]
        skin_lightness = compute_skin_lab(crop)[0]
        median_lightness = compute_percentile(lightness[crop.valid], 50)
        threshold = max(median_lightness + 6, median_lightness + 0.6 * (skin_lightness - median_lightness))
        light_mask = remove_small_components(open_mask((lightness > threshold) & crop.valid, 3), 80)
        extent = measure_extent(crop, light_mask)
        measures = {
            **measure_deciles(crop, light_mask),
            "parts_per_10000_pixels": 10_000 * extent["parts"] / compute_area(crop),
            **select_measures(extent, *EXTENT_MEASURES),
        }
        # Nearly every lesion is lighter at its border. The measures include that area, but the returned mask does not.
        region = remove_small_components(open_mask(light_mask & (label_bands(crop, 10) >= 3), 4), 200)
        return DetectionResult(region, measures)
