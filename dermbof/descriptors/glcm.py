"""Statistics of the grey-level co-occurrence matrix (GLCM), after Haralick."""

from typing import Literal

import numpy as np
from pydantic import Field

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.io.serialization import Array
from dermbof.sampling import compute_patch_bounds, translate_patches

PROPERTIES = ("contrast", "correlation", "homogeneity", "energy", "entropy")
ANGLES = (0, 45, 90, 135)


def compute_offsets(distance: int) -> Array:
    """Return the (4, 2) row and column offsets of a pixel pair at `distance`, for each of `ANGLES`."""
    diagonal = round(distance / np.sqrt(2))
    return np.array([[0, distance], [diagonal, diagonal], [distance, 0], [diagonal, -diagonal]])


def quantize_gray_levels(plane: Array, level_count: int) -> Array:
    """Map each uint8 value v to the level ⌊v·level_count / 256⌋."""
    return (plane.astype(np.uint16) * level_count >> 8).astype(np.uint8)


@jit_compile
def compute_glcm_properties(matrix: Array) -> tuple[float, float, float, float, float]:
    """Compute `PROPERTIES` of a co-occurrence matrix, as scikit-image's `graycoprops` defines them.

    Parameters
    ----------
    matrix : (G, G) array
        Relative frequencies that sum to 1. The formulas use its symmetric form, P = (matrix + matrixᵀ) / 2.

    Returns
    -------
    contrast : float
        Σ Pᵢⱼ·(i − j)², in [0, (G − 1)²]. A constant region gives 0.
    correlation : float
        Σ Pᵢⱼ·(i − μ)(j − μ) / σ² = 1 − contrast / 2σ², in [−1, 1]. A constant region gives 1.
    homogeneity : float
        Σ Pᵢⱼ / (1 + (i − j)²), in (0, 1]. A constant region gives 1.
    energy : float
        √(Σ Pᵢⱼ²), in [1/G, 1]. A constant region gives 1.
    entropy : float
        −Σ Pᵢⱼ·ln Pᵢⱼ, in [0, 2·ln G]. A constant region gives 0.
    """
    contrast = homogeneity = sum_of_squares = entropy = mean = second_moment = 0.0
    for i in range(len(matrix)):
        for j in range(i + 1):
            # One term of the lower triangle accounts for both (i, j) and (j, i).
            mass = matrix[i, j] + matrix[j, i] if j < i else matrix[i, i]
            if mass > 0:
                probability = mass / 2 if j < i else mass
                contrast += mass * (i - j) ** 2
                homogeneity += mass / (1 + (i - j) ** 2)
                sum_of_squares += mass * probability
                entropy -= mass * np.log(probability)
                mean += mass * (i + j) / 2
                second_moment += mass * (i * i + j * j) / 2
    variance = second_moment - mean * mean
    correlation = 1 - contrast / (2 * variance) if variance > 1e-10 else 1.0
    return contrast, correlation, homogeneity, np.sqrt(sum_of_squares), entropy


@jit_compile
def compute_patch_properties(levels: Array, patches: Array, offsets: Array, matrix_count: int) -> Array:
    """Compute the GLCM properties of each patch, from the pixel pairs that lie inside it.

    Parameters
    ----------
    levels : (height, width) uint8 array
        Quantised grey levels.
    patches : (n, 3) int array
        Rows of (left, top, side) in the coordinates of `levels`.
    offsets : (directions, 2) int array
        See `compute_offsets`.
    matrix_count : int
        1 to average the matrices of all directions, or `len(offsets)` to keep them separate.

    Returns
    -------
    (n, 5, matrix_count) array
        See `compute_glcm_properties`.
    """
    properties = np.empty((len(patches), 5, matrix_count))
    for patch_index in range(len(patches)):
        left, top, side = patches[patch_index]
        # The properties are invariant to a shift of all levels, so the matrix spans only the patch's range.
        min_level, max_level = np.uint8(255), np.uint8(0)
        for y in range(top, top + side):
            row = levels[y, left : left + side]
            for x in range(len(row)):
                min_level, max_level = min(min_level, row[x]), max(max_level, row[x])
        level_count = np.int64(max_level) - np.int64(min_level) + 1
        matrices = np.zeros((matrix_count, level_count * level_count))
        counts = np.empty((4, level_count * level_count), np.int32)
        pair_codes = np.empty(side * side, np.uint16)  # The index of each pixel pair in the flattened matrix.
        for direction in range(len(offsets)):
            row_offset, column_offset = offsets[direction]
            width = side - abs(column_offset)
            first_column = left + max(0, -column_offset)
            for y in range(side - row_offset):
                reference_row = levels[top + y, first_column:]
                neighbor_row = levels[top + y + row_offset, first_column + column_offset :]
                row_codes = pair_codes[y * width :]
                for x in range(width):
                    row_codes[x] = (reference_row[x] - min_level) * level_count + (neighbor_row[x] - min_level)
            pair_count = width * (side - row_offset)
            counts[:] = 0
            # Adjacent pairs often have the same code. Four counter arrays avoid a store-to-load dependency.
            for group in range(pair_count // 4):
                for lane in range(4):
                    counts[lane, pair_codes[4 * group + lane]] += 1
            for pair_index in range(pair_count - pair_count % 4, pair_count):
                counts[0, pair_codes[pair_index]] += 1
            weight = matrix_count / (pair_count * len(offsets))
            matrix = matrices[direction % matrix_count]
            for code in range(level_count * level_count):
                matrix[code] += weight * (counts[0, code] + counts[1, code] + counts[2, code] + counts[3, code])
        for matrix_index in range(matrix_count):
            values = compute_glcm_properties(matrices[matrix_index].reshape(level_count, level_count))
            for property_index, value in enumerate(values):
                properties[patch_index, property_index, matrix_index] = value
    return properties


class Glcm(PatchDescriptor):
    """Contrast, correlation, homogeneity, energy and entropy of the co-occurrence matrix in four directions."""

    levels: int = Field(32, ge=2, le=256, description="The number of grey levels, G.")
    directions: Literal["average", "separate"] = Field(
        "average", description="Whether to average the matrices of the four directions."
    )
    distance: int = Field(1, ge=1, le=1000, description="The distance between the pixels of a pair.")

    def check_patch_size(self, delta: int) -> None:
        if self.distance >= delta:
            raise ValueError(f"the GLCM distance of {self.distance} must be less than the patch size δ={delta}")

    def names(self) -> list[str]:
        suffixes = [""] if self.directions == "average" else [f"_{angle}" for angle in ANGLES]
        return [f"glcm_{name}{suffix}" for name in PROPERTIES for suffix in suffixes]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 5) features of the grey image, or (n, 20) for separate directions (Barata et al.)."""
        box = compute_patch_bounds(patches)
        levels = quantize_gray_levels(box.crop(get_gray_channel(lesion)), self.levels)
        offsets = compute_offsets(self.distance)
        matrix_count = 1 if self.directions == "average" else len(ANGLES)
        properties = compute_patch_properties(levels, translate_patches(patches, box), offsets, matrix_count)
        return properties.reshape(len(patches), -1)
