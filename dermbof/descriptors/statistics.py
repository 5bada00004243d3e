"""Histograms, moments and filter energies of image planes over square patches.

Throughout, `patches` is an (n, 3) int array of (left, top, side), in the plane's coordinates and inside the plane.
"""

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array


@jit_compile
def _compute_bin_indices(plane: Array, low: float, high: float, bin_count: int) -> Array:
    """Compute each value's index among equal bins of [low, high). Other values get the first or last bin."""
    values = plane.ravel()
    bin_indices = np.empty(plane.size, np.uint8)
    origin = np.float32(low)
    scale = np.float32(bin_count / (high - low))
    last_bin = np.float32(bin_count - 1)
    # Many colours lie exactly on a bin edge. They belong to the upper bin, regardless of float32 rounding.
    tolerance = np.float32(3e-7 * bin_count)
    for index in range(len(values)):
        bin_indices[index] = np.int32(min(max((values[index] - origin) * scale + tolerance, np.float32(0)), last_bin))
    return bin_indices.reshape(plane.shape)


@jit_compile
def compute_index_histograms(bin_indices: Array, patches: Array, bin_count: int) -> Array:
    """Compute each patch's normalised histogram of a plane of bin indices.

    Parameters
    ----------
    bin_indices : (height, width) uint8 array
        Values below `bin_count`.
    patches : (n, 3) int array
    bin_count : int

    Returns
    -------
    (n, bin_count) float32 array
        The fraction of the patch's pixels in each bin. Each row sums to 1.
    """
    histograms = np.empty((len(patches), bin_count), np.float32)
    # Adjacent pixels often fall in the same bin. Four counter arrays avoid a store-to-load dependency.
    counts = np.empty((4, bin_count), np.int32)
    counts0, counts1, counts2, counts3 = counts[0], counts[1], counts[2], counts[3]
    for patch_index in range(len(patches)):
        left, top, side = patches[patch_index]
        counts[:] = 0
        for y in range(top, top + side):
            row = bin_indices[y, left : left + side]
            for x in range(side // 4):
                counts0[row[4 * x]] += 1
                counts1[row[4 * x + 1]] += 1
                counts2[row[4 * x + 2]] += 1
                counts3[row[4 * x + 3]] += 1
            for x in range(side - side % 4, side):
                counts0[row[x]] += 1
        for bin_index in range(bin_count):
            pixel_count = counts0[bin_index] + counts1[bin_index] + counts2[bin_index] + counts3[bin_index]
            histograms[patch_index, bin_index] = pixel_count / (side * side)
    return histograms


@jit_compile
def compute_channel_histograms(planes: Array, value_ranges: Array, patches: Array, bin_count: int) -> Array:
    """Compute each patch's normalised histogram of each channel, with bins of equal width.

    Parameters
    ----------
    planes : (channels, height, width) array
    value_ranges : (channels, 2) array
        The interval [low, high) of each channel. Values outside it are counted in the first or last bin.
    patches : (n, 3) int array
    bin_count : int
        At most 256.

    Returns
    -------
    (n, channels·bin_count) float32 array
        The histograms, concatenated in channel order. Each sums to 1.
    """
    histograms = np.empty((len(patches), len(planes) * bin_count), np.float32)
    for channel in range(len(planes)):
        low, high = value_ranges[channel, 0], value_ranges[channel, 1]
        bin_indices = _compute_bin_indices(planes[channel], low, high, bin_count)
        channel_histograms = compute_index_histograms(bin_indices, patches, bin_count)
        for patch_index in range(len(patches)):
            for bin_index in range(bin_count):
                histograms[patch_index, channel * bin_count + bin_index] = channel_histograms[patch_index, bin_index]
    return histograms


@jit_compile
def compute_patch_moments(plane: Array, patches: Array) -> Array:
    """Compute the first three moments of a (height, width) plane in each patch.

    Returns
    -------
    (n, 3) array
        The mean μ, the standard deviation √mean((v − μ)²) and the moment ∛mean((v − μ)³), all in the unit of the values
        v. The last two are 0 in a constant region.
    """
    moments = np.empty((len(patches), 3))
    for patch_index in range(len(patches)):
        left, top, side = patches[patch_index]
        # Subtracting the patch's first value avoids catastrophic cancellation in the central moments.
        origin = np.float64(plane[top, left])
        moment1 = moment2 = moment3 = 0.0
        for y in range(top, top + side):
            row = plane[y, left : left + side]
            for x in range(len(row)):
                value = row[x] - origin
                moment1 += value
                moment2 += value * value
                moment3 += value * value * value
        moment1, moment2, moment3 = moment1 / side**2, moment2 / side**2, moment3 / side**2
        moments[patch_index, 0] = origin + moment1
        moments[patch_index, 1] = np.sqrt(max(moment2 - moment1 * moment1, 0.0))
        moments[patch_index, 2] = np.cbrt(moment3 - 3 * moment1 * moment2 + 2 * moment1**3)
    return moments


@jit_compile
def accumulate_energy(responses: Array, rectangles: Array, sums: Array) -> None:
    """Add each rectangle's Σ|response| and Σ response² to `sums`.

    Parameters
    ----------
    responses : (height, width·filters) array
        The responses of the filters, interleaved along each row.
    rectangles : (n, 4) int array
        Rows of (left, top, right, bottom), in pixels.
    sums : (n, filters, 2) array
        Updated in place.
    """
    filter_count = sums.shape[1]
    column_sums = np.empty(responses.shape[1])
    column_square_sums = np.empty(responses.shape[1])
    for rectangle_index in range(len(rectangles)):
        left, top, right, bottom = rectangles[rectangle_index]
        value_count = (right - left) * filter_count
        column_sums[:value_count] = 0
        column_square_sums[:value_count] = 0
        for y in range(top, bottom):
            row = responses[y, left * filter_count : right * filter_count]
            for x in range(value_count):
                value = np.float64(abs(row[x]))
                column_sums[x] += value
                column_square_sums[x] += value * value
        for filter_index in range(filter_count):
            for x in range(filter_index, value_count, filter_count):
                sums[rectangle_index, filter_index, 0] += column_sums[x]
                sums[rectangle_index, filter_index, 1] += column_square_sums[x]


def convert_to_rectangles(patches: Array) -> Array:
    """Convert (n, 3) patches to (n, 4) rows of (left, top, right, bottom), with exclusive right and bottom edges."""
    return np.hstack([patches[:, :2], patches[:, :2] + patches[:, 2:]])


def compute_energy_features(sums: Array, patches: Array, apply_log: bool) -> Array:
    """Compute the mean μ and the standard deviation √(mean(R²) − μ²) of each absolute filter response |R|.

    Parameters
    ----------
    sums : (n, filters, 2) array
        Σ|R| and Σ R² over each patch, from `accumulate_energy`.
    patches : (n, 3) int array
    apply_log : bool
        Whether to apply log(1 + x) to the features.

    Returns
    -------
    (n, 2·filters) array
        Non-negative features, in the order of `format_energy_names`.
    """
    patch_areas = patches[:, 2, None, None].astype(float) ** 2
    mean, mean_square = np.moveaxis(sums / patch_areas, 2, 0)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    features = np.stack([mean, std], axis=2).reshape(len(patches), -1)
    return np.log1p(features) if apply_log else features


def format_energy_names(filter_names: list[str]) -> list[str]:
    """Return `<filter>_mean` and `<filter>_std` for each filter."""
    return [f"{name}_{statistic}" for name in filter_names for statistic in ("mean", "std")]


def normalize_rows(vectors: Array) -> Array:
    """Scale each row of an (n, d) array to unit L2 norm. A zero row stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
