"""Detectors of pigment network that use texture statistics only."""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.descriptors.glcm import PROPERTIES, compute_glcm_properties, compute_offsets, quantize_gray_levels
from dermbof.descriptors.laws import MASK_NAMES, iter_laws_responses
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_brightness
from dermbof.patterns.detector import DetectionResult, Detector, Measures
from dermbof.patterns.filters import compute_band_pass, compute_graininess, compute_orientation
from dermbof.patterns.region_features import compute_area_fraction, measure_percentiles, prefix_measures
from dermbof.preprocess.morphology import open_mask

LEVEL_COUNT = 64
"""The number of grey levels to which the luminance is quantised."""
COOCCURRENCE_DISTANCES = (6, 12, 20, 30, 40)
PADDING = max(COOCCURRENCE_DISTANCES)


@memoize_per_lesion
def _quantize_luminance(crop: Crop) -> Array:
    return quantize_gray_levels(cv2.cvtColor(crop.rgb, cv2.COLOR_RGB2GRAY), LEVEL_COUNT)


@memoize_per_lesion
def _pad_gray_levels(crop: Crop) -> Array:
    """Return the quantised luminance, padded by `PADDING`, with the sentinel `LEVEL_COUNT` outside `crop.valid`."""
    levels = np.maximum(_quantize_luminance(crop), (~crop.valid).view(np.uint8) * np.uint8(LEVEL_COUNT))
    return np.pad(levels, PADDING, constant_values=LEVEL_COUNT)


def _count_pairs(crop: Crop, dy: int, dx: int) -> Array:
    """Count the pairs of valid grey levels at the offset (`dy`, `dx`), in every second row and column."""
    height, width = crop.mask.shape
    padded = _pad_gray_levels(crop)
    levels = padded[PADDING:, PADDING:][:height:2, :width:2]
    neighbor_levels = padded[PADDING + dy :, PADDING + dx :][:height:2, :width:2]
    # The sentinel is outside the histogram's range, so pairs that contain it are not counted.
    return cv2.calcHist([levels, neighbor_levels], [0, 1], None, [LEVEL_COUNT] * 2, [0, LEVEL_COUNT] * 2).astype(float)


@memoize_per_lesion
def measure_cooccurrence(crop: Crop, distance: int) -> Measures:
    """Return the mean and the range over four directions of the GLCM properties.

    The pairs are valid pixels that are `distance` apart, which must be at most `PADDING`.
    """
    properties = []
    for dy, dx in compute_offsets(distance).tolist():
        counts = _count_pairs(crop, dy, dx)
        properties.append(compute_glcm_properties(counts / max(counts.sum(), 1)))
    means = dict(zip(PROPERTIES, np.mean(properties, axis=0), strict=True))
    ranges = dict(zip(PROPERTIES, np.ptp(properties, axis=0), strict=True))
    return prefix_measures(f"d{distance}_average", means) | prefix_measures(f"d{distance}_range", ranges)


class NetworkShrestha(Detector):
    """Co-occurrence statistics of the luminance at five distances (Shrestha 2010).

    Its mask shows strong isotropic texture at the scale of a network.
    """

    structure: ClassVar[str] = "network"

    def detect(self, crop: Crop) -> DetectionResult:
        # An edge has a strong band-pass response too, but a coherent orientation.
        _, _, coherence = compute_orientation(compute_band_pass(crop, 1.2, 3.0), 8)
        region = open_mask((compute_graininess(crop) > 1.3) & (coherence < 0.6), 7) & crop.valid
        measures: Measures = {}
        for distance in COOCCURRENCE_DISTANCES:
            measures |= measure_cooccurrence(crop, distance)
        return DetectionResult(region, measures)


def measure_gray_level_dependence(levels: Array, mask: Array) -> Measures:
    """Compute five statistics of the neighbouring grey-level dependence matrix (Anantha 2004).

    The matrix Q(g, s) is the fraction of the pixels that have level g, and s pixels of level g in their 3×3 window.

    Parameters
    ----------
    levels : (height, width) uint8 array
        Grey levels below `LEVEL_COUNT`.
    mask : (height, width) bool array
        The pixels to count. It must not be empty.
    """
    height, width = levels.shape
    padded = np.pad(levels, 1, "reflect")
    equal_counts = np.zeros_like(levels)
    for y, x in np.ndindex(3, 3):
        equal_counts += (padded[y : y + height, x : x + width] == levels).view(np.uint8)
    counts = cv2.calcHist(
        [levels, equal_counts], [0, 1], mask.view(np.uint8), [LEVEL_COUNT, 9], [0, LEVEL_COUNT, 1, 10]
    ).astype(float)
    matrix = counts / counts.sum()
    sizes = np.arange(1, 10)
    return {
        "small_number_emphasis": (matrix / sizes**2).sum(),
        "large_number_emphasis": (matrix * sizes**2).sum(),
        "number_nonuniformity": (matrix.sum(axis=0) ** 2).sum(),
        "second_moment": (matrix**2).sum(),
        "entropy": -(matrix * np.log(np.maximum(matrix, 1e-12))).sum(),
    }


class NetworkAnantha(Detector):
    """Measures network texture by the neighbouring grey-level dependence matrix and Laws' energies (Anantha 2004)."""

    structure: ClassVar[str] = "network"

    def detect(self, crop: Crop) -> DetectionResult:
        # Laws' masks span five pixels, which at half resolution is about one line of a network and its two sides.
        downsampled = cv2.pyrDown(compute_brightness(crop, 0))
        energies = {
            name: cv2.blur(np.abs(response), (15, 15))
            for name, response in zip(MASK_NAMES, iter_laws_responses(downsampled, 5), strict=True)
        }
        # A network has both horizontal and vertical lines.
        min_line_energy = cv2.resize(np.minimum(energies["LS"], energies["SL"]), crop.mask.shape[::-1])
        region = open_mask(min_line_energy > 45, 7) & crop.valid
        measures = {"share": compute_area_fraction(crop, region)}
        measures |= prefix_measures("ngldm", measure_gray_level_dependence(_quantize_luminance(crop), crop.valid))
        downsampled_valid = np.ascontiguousarray(crop.valid[::2, ::2])
        for name in MASK_NAMES[1:]:
            measures |= measure_percentiles(f"laws_{name}", energies[name][downsampled_valid], (50, 90))
        return DetectionResult(region, measures)
