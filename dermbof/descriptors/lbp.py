"""Rotation-invariant uniform local binary patterns (Ojala, Pietikäinen and Mäenpää)."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from dermbof.core.component import ensure_list
from dermbof.core.jit import jit_compile
from dermbof.datasets.lesion import Lesion, get_gray_channel
from dermbof.descriptors.base import PatchDescriptor
from dermbof.descriptors.statistics import compute_index_histograms
from dermbof.io.serialization import Array
from dermbof.sampling import compute_patch_bounds, translate_patches

NEIGHBOR_COUNT = 8
PATTERN_COUNT = NEIGHBOR_COUNT + 2
"""One uniform pattern for each number of set bits from 0 to 8, and one for all non-uniform codes."""


def _build_pattern_table() -> Array:
    """Map each 8-bit code to its number of set bits if it has at most two circular transitions, and otherwise to 9."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    transition_counts = (np.roll(bits, 1, axis=1) != bits).sum(axis=1)
    return np.where(transition_counts <= 2, bits.sum(axis=1), NEIGHBOR_COUNT + 1).astype(np.uint8)


_PATTERN_BY_CODE = _build_pattern_table()


@jit_compile
def compute_lbp_codes(plane: Array, radius: int) -> Array:
    """Compute the code Σ 2ᵖ·[gₚ ≥ g] of each pixel g, from 8 bilinearly interpolated neighbours gₚ on a circle.

    Parameters
    ----------
    plane : (height, width) float32 array
    radius : int
        The circle's radius, in pixels.

    Returns
    -------
    (height − 2·margin, width − 2·margin) uint8 array
        The codes of the pixels that are at least margin = `radius` + 1 from the border.
    """
    margin = radius + 1
    codes = np.zeros((plane.shape[0] - 2 * margin, plane.shape[1] - 2 * margin), np.uint8)
    for neighbor in range(NEIGHBOR_COUNT):
        angle = 2 * np.pi * neighbor / NEIGHBOR_COUNT
        offset_y = round(-radius * np.sin(angle), 5) + margin
        offset_x = round(radius * np.cos(angle), 5) + margin
        top, left = int(offset_y), int(offset_x)
        fraction_y, fraction_x = np.float32(offset_y - top), np.float32(offset_x - left)
        bit = np.uint8(1 << neighbor)
        for y in range(len(codes)):
            center_row = plane[y + margin, margin:]
            upper_row = plane[y + top, left:]
            lower_row = plane[y + top + 1, left:]
            code_row = codes[y]
            for x in range(len(code_row)):
                upper_difference = upper_row[x] - center_row[x] + fraction_x * (upper_row[x + 1] - upper_row[x])
                lower_difference = lower_row[x] - center_row[x] + fraction_x * (lower_row[x + 1] - lower_row[x])
                difference = upper_difference + fraction_y * (lower_difference - upper_difference)
                code_row[x] |= bit if difference >= np.float32(-1e-4) else np.uint8(0)
    return codes


class Lbp(PatchDescriptor):
    """For each radius, a histogram of the ten rotation-invariant uniform patterns of eight neighbours."""

    radii: Annotated[tuple[Annotated[int, Field(ge=1, le=32)], ...], BeforeValidator(ensure_list)] = Field(
        (1, 2, 4), min_length=1, max_length=8, description="The radii of the neighbourhoods, in pixels."
    )

    def names(self) -> list[str]:
        return [f"lbp_r{radius}_{pattern}" for radius in self.radii for pattern in range(PATTERN_COUNT)]

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 10·radii) histograms of the grey image. Each sums to 1, and a constant region has pattern 8."""
        box = compute_patch_bounds(patches)
        local_patches = translate_patches(patches, box)
        histograms = []
        for radius in self.radii:
            gray = box.expand(radius + 1).crop(get_gray_channel(lesion)).astype(np.float32)
            patterns = cv2.LUT(compute_lbp_codes(gray, radius), _PATTERN_BY_CODE)
            histograms.append(compute_index_histograms(patterns, local_patches, PATTERN_COUNT))
        return np.hstack(histograms)
