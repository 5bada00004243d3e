"""The detector of pigment network that finds its light holes and links them in a graph."""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.patterns.crop import Crop, compute_area, compute_lab, compute_skin_lab
from dermbof.patterns.detector import DetectionResult, Detector
from dermbof.patterns.filters import compute_band_pass
from dermbof.patterns.network_texture import measure_cooccurrence
from dermbof.patterns.region_features import (
    compute_area_fraction,
    count_true,
    divide_or_zero,
    measure_arrangement,
    measure_color,
    measure_moments,
    prefix_measures,
)
from dermbof.patterns.veil import is_blue_gray
from dermbof.preprocess.connected_components import label_connected_components, remove_small_components
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import close_mask, compute_distance_transform, dilate_mask, open_mask

MIN_HOLE_PERIMETER, MAX_HOLE_PERIMETER = 7, 150
"""The range of a hole's perimeter, in pixels."""
MAX_LINK_DIAMETERS = 3
"""Two holes are linked if their distance is at most this multiple of the mean hole diameter."""
MIN_HOLE_CONTRAST = 1.2
"""The minimum mean band-pass response of a hole, in percent of brightness."""


class NetworkSadeghi(Detector):
    """Detects the pigment network as a graph of neighbouring holes (Sadeghi 2010).

    A hole is a region enclosed by zero crossings of the Laplacian. The measures cover structure, geometry, colour and
    texture.
    """

    structure: ClassVar[str] = "network"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("lesion_*",)

    def detect(self, crop: Crop) -> DetectionResult:
        from scipy.spatial import cKDTree

        response = compute_band_pass(crop, 1.2, 3.0)
        is_bright = response > 0.5
        components = label_connected_components(is_bright & crop.mask, connectivity=4)
        eroded = cv2.erode(is_bright.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))).view(bool)
        perimeters = components.compute_sums(is_bright & ~eroded)
        contrast = components.compute_means(response)
        is_hole = (
            (perimeters >= MIN_HOLE_PERIMETER) & (perimeters <= MAX_HOLE_PERIMETER) & (contrast > MIN_HOLE_CONTRAST)
        )
        is_hole &= components.compute_sums(~crop.artifact_free) == 0
        # The light background between globules is one branching component, whereas a hole is compact.
        is_hole &= components.area > 0.3 * components.compute_box_sizes() ** 2

        nodes = np.flatnonzero(is_hole)
        centroids = components.centroids[nodes]
        mean_diameter = 2 * np.sqrt(components.area[nodes] / np.pi).mean() if nodes.size else 0.0
        links = cKDTree(centroids).query_pairs(MAX_LINK_DIAMETERS * mean_diameter, output_type="ndarray")
        link_lengths = np.linalg.norm(centroids[links[:, 0]] - centroids[links[:, 1]], axis=1)
        degrees = np.bincount(links.ravel(), minlength=len(nodes))
        is_hole[nodes[degrees < 2]] = False
        holes = components.create_mask(is_hole)

        # Any grainy area has some adjacent holes. In a network they are dense, and the pigment is brown.
        is_dense = blur_plane(holes, 16) > 0.09
        is_brown = ~is_blue_gray(compute_lab(crop, 3.0), compute_skin_lab(crop))
        candidates = close_mask(dilate_mask(holes, 3), 10) & is_dense & is_brown
        region = remove_small_components(open_mask(candidates, 8), 1800) & crop.valid
        lines = region & (response < 0)
        measures = {
            "density": divide_or_zero(len(links), len(nodes) * np.log(compute_area(crop))),
            "share": compute_area_fraction(crop, region),
            "holes_per_lesion": 1000 * count_true(is_hole) / compute_area(crop),
            "lines_per_hole": divide_or_zero(count_true(lines), count_true(holes)),
            **measure_moments("links", degrees),
            **measure_moments("link_length", link_lengths),
            **measure_moments("hole_area", components.area[is_hole]),
            **measure_moments("hole_contrast", contrast[is_hole]),
            **measure_moments("thickness", 2 * compute_distance_transform(lines)[lines]),
            **prefix_measures("hole", measure_color(crop, holes)),
            **prefix_measures("line", measure_color(crop, lines)),
            **prefix_measures("lesion", measure_color(crop, crop.valid)),
            **measure_arrangement(crop, region),
            **measure_cooccurrence(crop, 20),
        }
        return DetectionResult(region, measures)
