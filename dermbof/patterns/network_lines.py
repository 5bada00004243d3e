"""Detectors of pigment network that find its dark lines."""

from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field
from scipy import fft

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.patterns.crop import Crop, compute_area, compute_brightness
from dermbof.patterns.detector import DetectionResult, Detector, Measures
from dermbof.patterns.filters import compute_curvature
from dermbof.patterns.region_features import (
    compute_area_fraction,
    compute_sector_coverage,
    count_true,
    divide_or_zero,
    measure_arrangement,
    measure_color,
    measure_moments,
    measure_percentiles,
    prefix_measures,
)
from dermbof.preprocess.connected_components import label_connected_components, remove_small_components
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.line_filters import compute_line_responses
from dermbof.preprocess.morphology import close_mask, compute_distance_transform, dilate_mask, open_mask

MIN_PERIOD, MAX_PERIOD = 7, 28
"""The range in which the spatial period of a network is estimated, in pixels."""
PERIOD_TOLERANCE = 1.8
"""The factor by which the periods of the pass band may differ from the estimated period."""
Period = Annotated[float, Field(ge=2, le=200)]
MIN_SECTOR_COVERAGE = 0.2
"""A sector has a network if meshes cover more than this fraction of it."""
MIN_COMPLETE_SECTORS = 7
"""The network is complete if at least this many of the eight sectors have a network."""


def _find_holes(lines: Array, min_area: int, max_area: int) -> tuple[Array, Array]:
    """Return the mask of the holes that `lines` enclose, and the area of each hole."""
    components = label_connected_components(~lines, connectivity=4)
    is_hole = (components.area >= min_area) & (components.area <= max_area)
    return components.create_mask(is_hole), components.area[is_hole]


def _measure_mesh(crop: Crop, lines: Array, holes: Array, hole_areas: Array, contrast: Array) -> Measures:
    """Measure the lines and holes of a network. Hole densities are per 1,000 pixels."""
    network_area = count_true(lines | holes)
    hole_count = len(hole_areas)
    return {
        "line_share": compute_area_fraction(crop, lines),
        "lines_per_region": divide_or_zero(count_true(lines), network_area),
        "holes": hole_count,
        "holes_per_lesion": 1000 * hole_count / compute_area(crop),
        "holes_per_region": divide_or_zero(1000 * hole_count, network_area),
        **measure_moments("hole_area", hole_areas),
        **measure_moments("contrast", contrast[lines]),
    }


class NetworkBarata(Detector):
    """Detects the pigment network with directional line filters (Barata 2012).

    Large connected components of line pixels are kept if they enclose holes.
    """

    structure: ClassVar[str] = "network"
    contrast: float = Field(0.9, gt=0, description="The minimum filter response of a line, in percent of brightness.")

    def detect(self, crop: Crop) -> DetectionResult:
        brightness = compute_brightness(crop, 0)
        response = compute_line_responses(brightness, sigma_across=1.2, sigma_along=2.5, angle_count=6).max(axis=0)
        threshold = np.maximum(self.contrast, 0.8 * blur_plane(np.abs(response), 6))
        lines = remove_small_components((response > threshold) & crop.valid, 250)
        holes, hole_areas = _find_holes(lines, min_area=4, max_area=500)
        meshes = holes | (lines & dilate_mask(holes, 5))
        region = open_mask(close_mask(meshes, 5), 7) & crop.valid
        measures = {
            **_measure_mesh(crop, lines, holes, hole_areas, response),
            "share": compute_area_fraction(crop, region),
            **measure_arrangement(crop, region),
            **measure_percentiles("response", response[crop.valid]),
        }
        return DetectionResult(region, measures)


def _compute_band_amplitude(plane: Array, min_period: float, max_period: float) -> Array:
    """Return the local RMS amplitude of `plane` after an ideal isotropic band-pass filter."""
    height, width = plane.shape
    fft_height, fft_width = cv2.getOptimalDFTSize(height + 16), cv2.getOptimalDFTSize(width + 16)
    padded = cv2.copyMakeBorder(plane, 0, fft_height - height, 0, fft_width - width, cv2.BORDER_REFLECT)
    column_count = int(fft_width / min_period) + 1  # Higher frequencies are outside the pass band.
    frequency = np.hypot(fft.fftfreq(fft_height)[:, None], fft.rfftfreq(fft_width)[:column_count])
    pass_band = (frequency >= 1 / max_period) & (frequency <= 1 / min_period)
    spectrum = fft.fft(fft.rfft(padded)[:, :column_count], axis=0) * pass_band
    filtered = fft.irfft(fft.ifft(spectrum, axis=0)[:height], fft_width)[:, :width]
    return np.sqrt(np.maximum(blur_plane(filtered * filtered, 8), 0))


def estimate_spatial_period(detail: Array, mask: Array) -> float:
    """Estimate the dominant period from the radially averaged power spectrum P(f).

    Pigment has more power at lower frequencies, so the result maximises f²·P(f), smoothed over log f.

    Parameters
    ----------
    detail : (height, width) array
        A high-pass filtered image.
    mask : (height, width) bool array
        The pixels to analyse.

    Returns
    -------
    float
        One of 25 periods from `MIN_PERIOD` to `MAX_PERIOD`, in pixels.
    """
    fft_size = cv2.getOptimalDFTSize(max(*detail.shape, 4 * MAX_PERIOD))
    power = np.abs(fft.rfft2(detail * mask, (fft_size, fft_size))) ** 2
    frequency_plane = np.hypot(fft.fftfreq(fft_size)[:, None], fft.rfftfreq(fft_size))
    ring_indices = np.rint(fft_size * frequency_plane).astype(np.intp).ravel()
    radial_power = (np.bincount(ring_indices, power.ravel()) / np.bincount(ring_indices))[1:]
    frequencies = np.arange(1, len(radial_power) + 1) / fft_size
    periods = np.geomspace(MIN_PERIOD, MAX_PERIOD, 25)
    weights = np.exp(-0.5 * (np.log(periods[:, None] * frequencies) / 0.1) ** 2)
    scores = weights @ (radial_power * frequencies**2) / weights.sum(axis=1)
    return float(periods[scores.argmax()])


@memoize_per_lesion
def compute_median_contrast(crop: Crop) -> Array:
    """Return how much darker each pixel is than its 13×13 median, in percent of brightness, as uint8."""
    # The brightness ranges from 322 to 563, and the median filter needs uint8.
    quantized = np.clip(compute_brightness(crop, 0.8) - 315, 0, 255).astype(np.uint8)
    return cv2.subtract(cv2.medianBlur(quantized, 13), quantized)


class NetworkBetta(Detector):
    """Detects the pigment network by median and Fourier filtering (Betta 2006; Di Leo 2008).

    A line pixel is darker than the local median, and has a high amplitude in the band of spatial periods `periods`.
    """

    structure: ClassVar[str] = "network"
    periods: Literal["estimated"] | tuple[Period, Period] = Field(
        "estimated",
        description="The minimum and maximum spatial period, in pixels. `estimated` uses a band around the lesion's "
        "dominant period.",
    )

    def detect(self, crop: Crop) -> DetectionResult:
        contrast = compute_median_contrast(crop)
        detail = compute_brightness(crop, 0) - compute_brightness(crop, 6)
        period_measures: Measures = {}
        if self.periods == "estimated":
            period = estimate_spatial_period(detail, crop.valid)
            period_measures["period"] = period
            min_period, max_period = period / PERIOD_TOLERANCE, period * PERIOD_TOLERANCE
        else:
            min_period, max_period = sorted(self.periods)
        amplitude = _compute_band_amplitude(detail, min_period, max_period)
        lines = remove_small_components((contrast >= 2) & (amplitude > 1.3) & crop.valid, 60)
        region = open_mask(close_mask(lines, 6), 6) & crop.valid
        measures = {
            "share": compute_area_fraction(crop, region),
            "line_share": compute_area_fraction(crop, lines),
            **measure_moments("thickness", 2 * compute_distance_transform(lines)[lines]),
            **measure_moments("gap", compute_distance_transform(~lines)[region & ~lines]),
            **measure_moments("contrast", contrast[lines]),
            **measure_percentiles("power", amplitude[crop.valid], (10, 50, 90)),
            **prefix_measures("line", measure_color(crop, lines)),
            **measure_arrangement(crop, region),
            **period_measures,
        }
        return DetectionResult(region, measures)


class NetworkGrana(Detector):
    """Detects the pigment network as a skeleton of ridge lines (Grana 2006).

    Measures the skeleton's holes and end points and the ridges, over the lesion and in eight sectors, and classifies
    the network as absent, partial or complete.
    """

    structure: ClassVar[str] = "network"

    def detect(self, crop: Crop) -> DetectionResult:
        from skimage.morphology import skeletonize

        curvature = compute_curvature(crop, 1.5)
        candidates = (curvature.across > 0.45) & (curvature.across + curvature.along > 0) & crop.valid
        components = label_connected_components(close_mask(candidates, 1))
        ridges = components.create_mask(components.compute_sums(curvature.across > 1) > 10)
        skeleton = skeletonize(ridges)
        end_points = skeleton & (cv2.boxFilter(skeleton.view(np.uint8), -1, (3, 3), normalize=False) == 2)
        holes, hole_areas = _find_holes(skeleton, min_area=16, max_area=700)
        region = open_mask(close_mask(holes, 3), 7) & crop.valid

        measures = _measure_mesh(crop, skeleton, holes, hole_areas, curvature.across)
        measures["loose_ends"] = divide_or_zero(count_true(end_points), count_true(skeleton))
        measures["width"] = divide_or_zero(count_true(ridges), count_true(skeleton))
        for name, mask in (("mesh", holes), ("end", end_points), ("ridge", ridges)):
            measures |= measure_moments(f"sector_{name}", compute_sector_coverage(crop, mask, crop.valid, step=1))
        sector_count = count_true(compute_sector_coverage(crop, region, crop.valid, step=2) > MIN_SECTOR_COVERAGE)
        measures |= {
            "share": compute_area_fraction(crop, region),
            "coverage_sectors": sector_count,
            "coverage_none": float(sector_count == 0),
            "coverage_partial": float(0 < sector_count < MIN_COMPLETE_SECTORS),
            "coverage_complete": float(sector_count >= MIN_COMPLETE_SECTORS),
        }
        return DetectionResult(region, measures)
