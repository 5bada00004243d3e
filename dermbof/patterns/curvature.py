"""Detectors of network, dots and streaks from the Hessian of the brightness. They are original to dermbof.

A network consists of light spots between dark lines, whereas dots are dark spots. The balance of dark and light spots,
normalised by the total curvature nearby, therefore separates a network from dots at any contrast.
`patterns.presence` uses these detectors.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_border_distance, compute_lab, compute_radius
from dermbof.patterns.detector import DetectionResult, Detector, Measures, run_detector
from dermbof.patterns.dots import DotsDiLeo
from dermbof.patterns.filters import compute_curvature, compute_lineness
from dermbof.patterns.network_holes import NetworkSadeghi
from dermbof.patterns.region_features import (
    compute_area_fraction,
    measure_arrangement,
    measure_percentiles,
    select_measures,
)
from dermbof.patterns.relative_color import compute_blueness, compute_darkness, compute_lesion_darkness
from dermbof.preprocess.connected_components import label_connected_components, remove_small_components
from dermbof.preprocess.filters import blur_plane, compute_percentile
from dermbof.preprocess.morphology import close_mask, dilate_mask, open_mask

FINE_SIGMA, MIDDLE_SIGMA, COARSE_SIGMA = 1.2, 2.0, 3.2
CURVATURE_NOISE = 0.4
"""The curvature of structureless pigment, in percent of brightness."""
NEIGHBORHOOD_SIGMA = 14
MAX_NETWORK_DARKNESS = 1.6
"""Above this value of `compute_darkness`, camera noise resembles a network."""


class SpotResponses(NamedTuple):
    """Each pixel's response as a `dark` and as a `light` spot, and `balance`, the local mean of dark² − light²."""

    dark: Array
    light: Array
    balance: Array


@memoize_per_lesion
def compute_spot_responses(crop: Crop, sigma: float) -> SpotResponses:
    """Compute the spot responses from the eigenvalues `across` and `along` of the `Curvature` at `sigma`.

    `dark` is max(along, 0) and `light` is max(−across, 0), each divided by the local mean of |across| + |along|.
    """
    curvature = compute_curvature(crop, sigma)
    magnitude = np.abs(curvature.across) + np.abs(curvature.along)
    local_magnitude = blur_plane(magnitude, 4 * sigma + 4) + np.float32(CURVATURE_NOISE)
    dark = np.maximum(curvature.along, 0) / local_magnitude
    light = np.maximum(-curvature.across, 0) / local_magnitude
    return SpotResponses(dark, light, blur_plane((dark * dark - light * light) * crop.valid, NEIGHBORHOOD_SIGMA))


def _measure_spots(crop: Crop, sigmas: dict[str, float]) -> Measures:
    """Return percentiles of the spot responses at each scale. `sigmas` maps a measure name prefix to a scale."""
    measures: Measures = {}
    for scale_name, sigma in sigmas.items():
        spots = compute_spot_responses(crop, sigma)
        measures |= measure_percentiles(f"{scale_name}_dark", spots.dark[crop.valid], (90, 99, 99.9))
        measures |= measure_percentiles(f"{scale_name}_light", spots.light[crop.valid], (90, 99))
        measures |= measure_percentiles(f"{scale_name}_balance", spots.balance[crop.valid], (3, 20, 50, 90, 99))
    return measures


def _measure_region(crop: Crop, region: Array) -> Measures:
    """Return the area fraction of `region` as `share`, and the measures of `measure_arrangement`."""
    return {"share": compute_area_fraction(crop, region)} | measure_arrangement(crop, region)


class NetworkCurvature(Detector):
    """Detects the pigment network where small light spots (its holes) predominate over dark spots.

    The measures include the density of the graph of holes from `network_sadeghi`.
    """

    structure: ClassVar[str] = "network"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("blueness_*",)

    def detect(self, crop: Crop) -> DetectionResult:
        graph_result = run_detector(crop, NetworkSadeghi())
        fine_spots = compute_spot_responses(crop, FINE_SIGMA)
        middle_spots = compute_spot_responses(crop, MIDDLE_SIGMA)
        light_density = blur_plane((fine_spots.light + middle_spots.light) * crop.valid, NEIGHBORHOOD_SIGMA)
        score = light_density - fine_spots.balance
        blueness = compute_blueness(crop)
        candidates = (score > 0.75 * compute_percentile(score[crop.valid], 90)) & (blueness < 0.05) & crop.valid
        candidates = (candidates | graph_result.region) & (compute_darkness(crop) < MAX_NETWORK_DARKNESS)
        region = remove_small_components(open_mask(close_mask(candidates, 8), 8), 900) & crop.mask
        measures = {
            **_measure_spots(crop, {"fine": FINE_SIGMA, "middle": MIDDLE_SIGMA}),
            **select_measures(graph_result.measures, "density", "links_mean"),
            **_measure_region(crop, region),
            **measure_percentiles("blueness", blueness[crop.valid], (50,)),
        }
        return DetectionResult(region, measures)


class DotsCurvature(Detector):
    """Detects dots as dark spots whose curvature exceeds that of their neighbourhood.

    The measures cover three scales, and include the area fraction that `dots_di_leo` detects.
    """

    structure: ClassVar[str] = "dots"

    def detect(self, crop: Crop) -> DetectionResult:
        region = np.zeros_like(crop.mask)
        for sigma in (MIDDLE_SIGMA, COARSE_SIGMA):
            spots = compute_spot_responses(crop, sigma)
            contrast = compute_curvature(crop, sigma).along
            components = label_connected_components((spots.dark > 0.5) & crop.valid)
            is_dot = (components.compute_maxima(spots.dark) > 1) & (components.compute_maxima(contrast) > 1)
            # A junction of a network is a dark spot too, but is surrounded by light spots.
            is_dot &= components.compute_means(spots.balance) > 0.01
            region |= components.create_mask(is_dot)
        measures = {
            **_measure_spots(crop, {"fine": FINE_SIGMA, "middle": MIDDLE_SIGMA, "coarse": COARSE_SIGMA}),
            "round_share": run_detector(crop, DotsDiLeo()).measures["share"],
            **_measure_region(crop, dilate_mask(region, 2) & crop.mask),
        }
        return DetectionResult(region, measures)


class StreaksCurvature(Detector):
    """Detects streaks as lines near the lesion's border that are perpendicular to the edge of the pigment."""

    structure: ClassVar[str] = "streaks"
    color_and_size_measures: ClassVar[tuple[str, ...]] = ("darkness",)
    SATURATION_GRADIENT: ClassVar[float] = 0.5
    """In L* per pixel. A weaker gradient has no reliable direction, so lines there get a lower weight."""

    def detect(self, crop: Crop) -> DetectionResult:
        smooth_lightness = blur_plane(np.pad(compute_lab(crop, 0)[0], 1, "edge"), 12)
        gradient_y, gradient_x = (gradient[1:-1, 1:-1] for gradient in np.gradient(smooth_lightness))
        squared_gradient = gradient_y * gradient_y + gradient_x * gradient_x + np.float32(1e-8)
        border_distance = compute_border_distance(crop)
        search_area = (border_distance > -12) & crop.artifact_free
        weight = np.minimum(np.sqrt(squared_gradient) / self.SATURATION_GRADIENT, 1) * search_area
        border_band = search_area & (border_distance < max(20, compute_radius(crop) / 3))

        measures: Measures = {}
        region = np.zeros_like(crop.mask)
        for scale_name, sigma in (("fine", 1.5), ("coarse", 2.5)):
            curvature = compute_curvature(crop, sigma)
            # The radiality is 1 for a dark line along the gradient, and −1 for one perpendicular to it.
            cos_term = curvature.cos2 * (gradient_x * gradient_x - gradient_y * gradient_y)
            sin_term = curvature.sin2 * 2 * gradient_x * gradient_y
            radiality = -(cos_term + sin_term) / squared_gradient
            # The sign makes the light lines between streaks count too, since their eigenvectors are rotated by 90°.
            anisotropy = np.minimum(curvature.across - curvature.along, 5) * np.sign(curvature.across + curvature.along)
            energy = blur_plane(anisotropy * radiality * weight, 12)
            measures |= measure_percentiles(f"{scale_name}_radial", energy[border_band], (50, 75, 90, 97))
            high_energy = border_band & (energy > max(0.15, measures[f"{scale_name}_radial_p90"]))
            radial_lines = (compute_lineness(curvature) > 0.5) & (radiality > 0.4)
            components = label_connected_components(radial_lines & dilate_mask(high_energy, 8) & search_area)
            region |= components.create_mask(components.compute_box_diagonals() >= 14)
        measures["darkness"] = compute_lesion_darkness(crop)
        measures |= _measure_region(crop, dilate_mask(region, 3) & crop.mask)
        return DetectionResult(region, measures)
