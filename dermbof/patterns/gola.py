"""Rule-based detection of the globular, reticular and blue-veil global patterns (Gola 2011)."""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.patterns.crop import Crop, compute_area, compute_brightness
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.filters import compute_band_pass, compute_gradients
from dermbof.patterns.region_features import compute_area_fraction, count_true, divide_or_zero
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.morphology import close_mask


class Gola(Detector):
    """Measures the globular, reticular and veil patterns (Gola 2011).

    Compact regions that Canny edges enclose count as globular if they are darker than their neighbourhood, and as
    reticular if they are lighter. Blue pixels count as veil.
    """

    structure: ClassVar[str] = "global"

    def detect(self, crop: Crop) -> DetectionResult:
        gradient_x, gradient_y = compute_gradients(compute_brightness(crop, 1.2), scale=8)
        edges = cv2.Canny(gradient_x.astype(np.int16), gradient_y.astype(np.int16), 20, 50, L2gradient=True) > 0
        near_edges = cv2.dilate(edges.view(np.uint8), None)
        contrast = compute_band_pass(crop, 1.2, 6)

        measures = {"edge_share": compute_area_fraction(crop, edges & crop.valid)}
        region = np.zeros_like(crop.mask)
        for pattern, sign in (("globular", -1), ("reticular", 1)):
            components = label_connected_components((sign * contrast > 1) & ~edges & crop.valid, connectivity=4)
            areas = components.area
            is_enclosed = components.compute_means(near_edges) > 0.1
            is_compact = areas > 0.35 * components.compute_box_sizes() ** 2
            is_cell = is_enclosed & is_compact & (areas >= 6) & (areas <= 500)
            pattern_mask = close_mask(components.create_mask(is_cell), 6) & crop.valid
            region |= pattern_mask
            measures |= {
                f"{pattern}_share": compute_area_fraction(crop, pattern_mask),
                f"{pattern}_density": 1000 * count_true(is_cell) / compute_area(crop),
                f"{pattern}_closed": divide_or_zero(areas[is_cell].sum(), areas.sum()),
                f"{pattern}_cell_area": divide_or_zero(areas[is_cell].sum(), count_true(is_cell)),
            }

        red, green, blue = cv2.split(crop.rgb.astype(np.int16))
        veil = (blue > 60) & (blue >= red - 10) & (blue >= green) & (red < crop.skin_color[0] - 40) & crop.valid
        measures["veil_share"] = compute_area_fraction(crop, veil)
        return DetectionResult(region | veil, measures)
