"""Dense SIFT (Lowe), without rotation normalisation or spatial interpolation between cells."""

import numpy as np
from pydantic import Field

from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.gradient import compute_sobel_gradients
from dermbof.descriptors.statistics import normalize_rows
from dermbof.io.serialization import Array
from dermbof.sampling import translate_patches

ORIENTATION_COUNT = 8
CLIP_LIMIT = 0.2
"""The maximum of a normalised histogram value, which limits the influence of strong edges."""


@jit_compile
def _compute_cell_histograms(amplitude: Array, orientation: Array, patches: Array, cells_per_side: int) -> Array:
    """Accumulate each pixel's amplitude in the two nearest orientation bins of its cell, with linear weights.

    `orientation` is positive and in units of one bin.
    """
    histograms = np.zeros((len(patches), cells_per_side, cells_per_side, ORIENTATION_COUNT), np.float32)
    for patch_index in range(len(patches)):
        left, top, side = patches[patch_index]
        cell_columns = np.arange(side) * cells_per_side // side
        for y in range(side):
            cell_row = histograms[patch_index, y * cells_per_side // side]
            for x in range(side):
                angle = orientation[top + y, left + x]
                weight = amplitude[top + y, left + x]
                lower_bin = np.int64(angle)
                cell_row[cell_columns[x], lower_bin % ORIENTATION_COUNT] += weight * (lower_bin + 1 - angle)
                cell_row[cell_columns[x], (lower_bin + 1) % ORIENTATION_COUNT] += weight * (angle - lower_bin)
    return histograms.reshape(len(patches), -1)


class Sift(PatchDescriptor):
    """Gradient histograms of eight orientations in a grid of cells, L2-normalised, clipped at 0.2 and renormalised."""

    cells: int = Field(4, ge=1, le=8, description="Cells along each side of a patch.")

    def check_patch_size(self, delta: int) -> None:
        if self.cells > delta:
            raise ValueError(f"sift: cells={self.cells} must not exceed the patch size δ={delta}")

    def names(self) -> list[str]:
        return [f"sift_y{y}_x{x}_a{angle}" for y, x, angle in np.ndindex(self.cells, self.cells, ORIENTATION_COUNT)]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 8·cells²) features in [0, 1]. A row has unit L2 norm, or is zero in a constant region."""
        box, gradient_x, gradient_y = compute_sobel_gradients(lesion, patches)
        amplitude = np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y)
        bins_per_radian = np.float32(ORIENTATION_COUNT / (2 * np.pi))
        orientation = np.arctan2(gradient_y, gradient_x) * bins_per_radian + ORIENTATION_COUNT
        histograms = _compute_cell_histograms(amplitude, orientation, translate_patches(patches, box), self.cells)
        return normalize_rows(np.minimum(normalize_rows(histograms), CLIP_LIMIT))
