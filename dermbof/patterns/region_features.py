"""Named measures of a region, which is a (height, width) bool mask of a structure within a `Crop`."""

import cv2
import numpy as np

from dermbof.datasets.lesion import memoize_per_lesion
from dermbof.descriptors.shape import measure_outline
from dermbof.io.serialization import Array
from dermbof.patterns.crop import (
    Crop,
    compute_area,
    compute_centroid_and_angle,
    compute_lab,
    compute_radius,
    compute_skin_lab,
    label_bands,
    label_sectors,
)
from dermbof.patterns.detector import Measures
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import compute_percentiles


def divide_or_zero(numerator: float, denominator: float) -> float:
    """Return the quotient, or 0 if `denominator` is 0."""
    return float(numerator / denominator) if denominator else 0.0


def count_true(mask: Array) -> int:
    """Return the number of true elements of `mask`."""
    return int(np.count_nonzero(mask))


def compute_area_fraction(crop: Crop, region: Array) -> float:
    """Return the area of `region` divided by the area of the lesion."""
    return count_true(region) / compute_area(crop)


def prefix_measures(prefix: str, measures: Measures) -> Measures:
    """Return `measures` with each name changed to `<prefix>_<name>`."""
    return {f"{prefix}_{name}": value for name, value in measures.items()}


def select_measures(measures: Measures, *names: str) -> Measures:
    """Return the `measures` with these `names`, in that order."""
    return {name: measures[name] for name in names}


def measure_moments(prefix: str, values: Array) -> Measures:
    """Return the mean, standard deviation and coefficient of variation of non-negative `values`, or 0 if empty."""
    mean = std = 0.0
    if values.size:
        mean, std = np.ravel(cv2.meanStdDev(values.astype(float)[None])).tolist()
    return prefix_measures(prefix, {"mean": mean, "std": std, "variation": divide_or_zero(std, abs(mean))})


def measure_percentiles(prefix: str, values: Array, percents: tuple[float, ...] = (50, 90, 99)) -> Measures:
    """Return `<prefix>_p<percent>` for a regular subsample of at most 20,000 of the 1-D `values`, or 0 if empty."""
    percentiles = np.zeros(len(percents))
    if values.size:
        percentiles = compute_percentiles(values[:: 1 + values.size // 20_000], percents)
    return {f"{prefix}_p{percent:g}": float(value) for percent, value in zip(percents, percentiles, strict=True)}


def compute_sector_coverage(crop: Crop, region: Array, domain: Array, step: int) -> Array:
    """Return the fraction of the mask `domain` that `region` covers, in each of eight sectors.

    Only every `step`-th row and column is counted. A sector without pixels of `domain` gives 0.
    """
    sectors, region, domain = (plane[::step, ::step] for plane in (label_sectors(crop, 8), region, domain))
    covered_areas, sector_areas = (
        cv2.calcHist([sectors], [0], mask.view(np.uint8), [8], [0, 8]).ravel().astype(float)
        for mask in (region & domain, domain)
    )
    return covered_areas / np.maximum(sector_areas, 1)


@memoize_per_lesion
def _subsample_lab(crop: Crop) -> Array:
    """Return every second row and column of L*a*b*, with the channels on the last axis."""
    return cv2.merge([plane[::2, ::2] for plane in compute_lab(crop, 0)])


def measure_color(crop: Crop, region: Array) -> Measures:
    """Return each L*a*b* channel's mean in `region` minus the skin's value, and its standard deviation.

    All measures are 0 if `region` is empty.
    """
    subsampled_region = np.ascontiguousarray(region[::2, ::2])
    means, stds = np.zeros(3), np.zeros(3)
    if subsampled_region.any():
        means, stds = np.squeeze(cv2.meanStdDev(_subsample_lab(crop), mask=subsampled_region.view(np.uint8)))
        means -= compute_skin_lab(crop)
    measures = {f"{channel}_minus_skin": mean for channel, mean in zip("lab", means, strict=True)}
    return measures | {f"{channel}_std": std for channel, std in zip("lab", stds, strict=True)}


def measure_arrangement(crop: Crop, region: Array) -> Measures:
    """Measure how evenly `region` is distributed around the lesion's centroid, from its coverage c of eight sectors.

    Returns
    -------
    dict
        `sectors_present` counts the sectors with c > max(mean(c) / 4, 0.002). `sector_variation` is std(c) / mean(c).
        `sector_asymmetry` is Σ|cᵢ − cᵢ₊₄| / Σc over the four pairs of opposite sectors, from 0 to 1.
    """
    coverage = compute_sector_coverage(crop, region, crop.mask, step=2)
    return {
        "sectors_present": count_true(coverage > max(0.25 * coverage.mean(), 0.002)),
        "sector_variation": divide_or_zero(coverage.std(), coverage.mean()),
        "sector_asymmetry": divide_or_zero(np.abs(coverage[:4] - coverage[4:]).sum(), coverage.sum()),
    }


def measure_extent(crop: Crop, region: Array) -> Measures:
    """Measure the area and connected components of `region`, and the position and shape of its largest component.

    `share` and `largest_share` are fractions of the lesion's area. `parts` is the number of components.
    `largest_offset` is the distance from the largest component to the lesion's centroid, in lesion radii, and
    `dispersion` is the area-weighted mean of that distance over all components. `irregularity` is 1 / `circularity`.
    """
    components = label_connected_components(region)
    areas = components.area
    largest_index = int(areas.argmax()) if areas.size else 0
    lesion_centroid, _ = compute_centroid_and_angle(crop)
    offsets = np.linalg.norm(components.centroids - lesion_centroid, axis=1) / compute_radius(crop)
    shape_measures = measure_outline(components.create_mask(np.arange(len(components)) == largest_index))
    return {
        "share": areas.sum() / compute_area(crop),
        "parts": len(areas),
        "largest_share": areas.max(initial=0) / compute_area(crop),
        "largest_pixels": areas.max(initial=0),
        "largest_offset": offsets[largest_index] if areas.size else 0.0,
        "dispersion": divide_or_zero(offsets @ areas, areas.sum()),
        "irregularity": divide_or_zero(1, shape_measures["circularity"]),
        **shape_measures,
    }


def measure_deciles(crop: Crop, region: Array) -> Measures:
    """Return the fractions of `region` in the outermost of ten concentric bands, and in the inner seven bands."""
    band_areas = np.bincount(label_bands(crop, 10)[region], minlength=10)
    return {
        "outer_decile_ratio": divide_or_zero(band_areas[0], band_areas.sum()),
        "inner_deciles_ratio": divide_or_zero(band_areas[3:].sum(), band_areas.sum()),
    }


def compute_quadrant_asymmetry(quadrant_sums: Array) -> Measures:
    """Return the imbalance about each axis and between the diagonals, and the range, as fractions of the total.

    `quadrant_sums` holds the amount of a structure in each of the four sectors of `label_sectors`.
    """
    first, second, third, fourth = quadrant_sums
    imbalances = {
        "major": first + second - third - fourth,
        "minor": first + fourth - second - third,
        "diagonal": first + third - second - fourth,
        "range": np.ptp(quadrant_sums),
    }
    return {f"asymmetry_{name}": divide_or_zero(abs(value), quadrant_sums.sum()) for name, value in imbalances.items()}


def measure_quadrants(crop: Crop, region: Array) -> Measures:
    """Return the `compute_quadrant_asymmetry` of the area of `region`."""
    return compute_quadrant_asymmetry(np.bincount(label_sectors(crop, 4)[region], minlength=4))
