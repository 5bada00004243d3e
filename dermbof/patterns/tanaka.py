"""Six families of texture features of grey-level tiles (Tanaka 2008).

Each family is computed for a batch of tiles: an (n, side, side) float32 array with values from 0 to 255.
"""

from typing import ClassVar

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.glcm import PROPERTIES, compute_offsets, compute_patch_properties, quantize_gray_levels
from dermbof.io.serialization import Array
from dermbof.preprocess.connected_components import label_connected_components

Features = dict[str, Array]
RING_EDGES = (1 / 32, 1 / 16, 1 / 10, 1 / 6, 1 / 3)
"""The frequencies that separate the rings of the power spectrum, in cycles per pixel."""
WEDGE_COUNT = 6
"""The number of angular sectors of the power spectrum."""
MIN_PATCH_SIZE = 8


def _center_tiles(tiles: Array) -> Array:
    return tiles - tiles.mean(axis=(1, 2), keepdims=True)


def _compute_histogram_features(tiles: Array) -> Features:
    std = tiles.std(axis=(1, 2))
    standardized = _center_tiles(tiles) / (std[:, None, None] + 1e-6)
    squared = standardized * standardized
    return {
        "mean": tiles.mean(axis=(1, 2)),
        "std": std,
        "skew": (squared * standardized).mean(axis=(1, 2)),
        "kurtosis": (squared * squared).mean(axis=(1, 2)),
    }


def _compute_difference_features(tiles: Array) -> Features:
    """Return the mean absolute and the RMS difference of pixels 1, 2 and 4 apart, averaged over both axes."""
    features = {}
    for distance in (1, 2, 4):
        vertical = tiles[:, distance:] - tiles[:, :-distance]
        horizontal = tiles[:, :, distance:] - tiles[:, :, :-distance]
        absolute_sum = np.abs(vertical).mean(axis=(1, 2)) + np.abs(horizontal).mean(axis=(1, 2))
        squared_sum = (vertical * vertical).mean(axis=(1, 2)) + (horizontal * horizontal).mean(axis=(1, 2))
        features[f"difference{distance}_mean"] = absolute_sum / 2
        features[f"difference{distance}_rms"] = np.sqrt(squared_sum / 2)
    return features


def _compute_spectrum_features(tiles: Array) -> Features:
    """Divide the power spectrum into concentric rings and into angular wedges.

    The features are the square root of each ring's fraction of the power, and the wedges' fractions in descending
    order, which makes them approximately invariant to rotation.
    """
    side = tiles.shape[1]
    window = np.outer(np.hanning(side), np.hanning(side))
    power = np.abs(np.fft.rfft2(_center_tiles(tiles) * window)).reshape(len(tiles), -1) ** 2
    power /= power.sum(axis=1, keepdims=True) + 1e-9
    frequency_y, frequency_x = np.meshgrid(np.fft.fftfreq(side), np.fft.rfftfreq(side), indexing="ij")
    rings = np.digitize(np.hypot(frequency_x, frequency_y), RING_EDGES).ravel()
    wedges = (np.arctan2(frequency_y, frequency_x).ravel() / np.pi * WEDGE_COUNT).round().astype(int) % WEDGE_COUNT
    features = {f"ring{ring}": np.sqrt(power[:, rings == ring].sum(axis=1)) for ring in range(len(RING_EDGES) + 1)}
    wedge_powers = [power[:, (wedges == wedge) & (rings > 0)].sum(axis=1) for wedge in range(WEDGE_COUNT)]
    for rank, fractions in enumerate(np.sort(wedge_powers, axis=0)[::-1]):
        features[f"wedge{rank}"] = fractions
    return features


@jit_compile
def count_runs(levels: Array, level_count: int) -> Array:
    """Compute the grey-level run-length matrix along the rows of each tile.

    Parameters
    ----------
    levels : (n, height, width) uint8 array
        Values below `level_count`.
    level_count : int

    Returns
    -------
    (n, level_count, width) array
        Element [tile, level, length − 1] is the number of runs with that level and length.
    """
    tile_count, height, width = levels.shape
    counts = np.zeros((tile_count, level_count, width))
    for tile in range(tile_count):
        for y in range(height):
            start = 0
            for x in range(1, width + 1):
                if x == width or levels[tile, y, x] != levels[tile, y, start]:
                    counts[tile, levels[tile, y, start], x - start - 1] += 1
                    start = x
    return counts


def _compute_run_length_features(tiles: Array) -> Features:
    levels = (tiles // 16).astype(np.uint8)
    counts = count_runs(levels, 16) + count_runs(np.ascontiguousarray(levels.swapaxes(1, 2)), 16)
    run_count = counts.sum(axis=(1, 2))
    lengths = np.arange(1, tiles.shape[1] + 1)
    length_distribution = counts.sum(axis=1) / run_count[:, None]
    level_distribution = counts.sum(axis=2) / run_count[:, None]
    return {
        "short_runs": (length_distribution / lengths**2).sum(axis=1),
        "long_runs": np.log((length_distribution * lengths**2).sum(axis=1)),
        "level_nonuniformity": (level_distribution**2).sum(axis=1),
        "run_nonuniformity": (length_distribution**2).sum(axis=1),
        "run_share": run_count / (2 * tiles[0].size),
    }


def _compute_component_features(tiles: Array) -> Features:
    """Measure the connected components of the pixels that are darker, and lighter, than their tile's mean."""
    tile_count, side = tiles.shape[:2]
    centered = _center_tiles(tiles)
    features: Features = {}
    for polarity, masks in (("dark", centered < -1), ("light", centered > 1)):
        # All tiles are labelled in one call, stacked vertically with a background row between them.
        stacked_mask = np.pad(masks, ((0, 0), (0, 1), (0, 0))).reshape(-1, side)
        components = label_connected_components(stacked_mask, connectivity=4)
        is_large = components.area >= 5
        tile_indices = components.top[is_large] // (side + 1)
        areas = components.area[is_large].astype(float)
        fill_ratios = areas / components.compute_box_sizes()[is_large] ** 2
        component_counts = np.bincount(tile_indices, minlength=tile_count)
        area_sums = np.bincount(tile_indices, areas, tile_count)
        squared_area_sums = np.bincount(tile_indices, areas**2, tile_count)
        fill_ratio_sums = np.bincount(tile_indices, fill_ratios, tile_count)
        features[f"{polarity}_parts"] = component_counts
        features[f"{polarity}_part_share"] = squared_area_sums / (area_sums**2 + 1)
        features[f"{polarity}_roundness"] = fill_ratio_sums / np.maximum(component_counts, 1)
    return features


def _compute_cooccurrence_features(tiles: Array) -> Features:
    tile_count, side = tiles.shape[:2]
    # The tiles are the patches of one vertically stacked image.
    stacked_levels = quantize_gray_levels(tiles.reshape(-1, side), 32)
    patches = np.column_stack([np.zeros(tile_count), np.arange(tile_count) * side, np.full(tile_count, side)])
    features = {}
    for distance in (1, 3, 6):
        properties = compute_patch_properties(stacked_levels, patches.astype(np.int32), compute_offsets(distance), 1)
        for index, name in enumerate(PROPERTIES):
            features[f"glcm{distance}_{name}"] = properties[:, index, 0]
    return features


def compute_tile_features(tiles: Array) -> Features:
    """Return an (n,) array for each feature name, from (n, side, side) float32 `tiles` with values from 0 to 255."""
    return {
        **_compute_histogram_features(tiles),
        **_compute_difference_features(tiles),
        **_compute_spectrum_features(tiles),
        **_compute_run_length_features(tiles),
        **_compute_cooccurrence_features(tiles),
        **_compute_component_features(tiles),
    }


class Tanaka(PatchDescriptor):
    """Histogram, difference, Fourier, run-length, co-occurrence and component features of the grey image (Tanaka
    2008).
    """

    is_slow: ClassVar[bool] = True

    def check_patch_size(self, delta: int) -> None:
        if delta < MIN_PATCH_SIZE:
            raise ValueError(f"tanaka requires delta >= {MIN_PATCH_SIZE}, got {delta}")

    def names(self) -> list[str]:
        blank_tiles = np.zeros((1, MIN_PATCH_SIZE, MIN_PATCH_SIZE), np.float32)
        return [f"tanaka_{name}" for name in compute_tile_features(blank_tiles)]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        feature_blocks, index_blocks = [], []
        for side in np.unique(patches[:, 2]).tolist():
            indices = np.flatnonzero(patches[:, 2] == side)
            windows = np.lib.stride_tricks.sliding_window_view(get_gray_channel(lesion), (side, side))
            tiles = windows[patches[indices, 1], patches[indices, 0]].astype(np.float32)
            feature_blocks.append(np.column_stack(list(compute_tile_features(tiles).values())))
            index_blocks.append(indices)
        return np.concatenate(feature_blocks)[np.argsort(np.concatenate(index_blocks))]
