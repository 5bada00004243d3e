"""Overlays of detected dermoscopic structures."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.datasets.images import downscale_image
from dermbof.io.serialization import Array
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import blur_plane
from dermbof.preprocess.morphology import dilate_mask
from dermbof.report import RESEARCH_ONLY
from dermbof.report.drawing import (
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    SKY_BLUE,
    VERMILION,
    WHITE,
    YELLOW,
    CaptionLine,
    Color,
    add_caption,
    apply_tint,
    draw_outline,
)


class AreaStyle(NamedTuple):
    """The colour of an area structure, and the (y, x) normal of its hatch lines. A zero normal gives no hatching."""

    color: Color
    hatch_normal: tuple[int, int]


AREA_STYLES = {
    "veil": AreaStyle(SKY_BLUE, (1, -1)),
    "regression": AreaStyle(PURPLE, (1, 0)),
    "hypopigmentation": AreaStyle(BLUE, (0, 0)),
    "blotches": AreaStyle(ORANGE, (0, 1)),
    "pigmentation": AreaStyle(ORANGE, (2, 1)),
    "network": AreaStyle(GREEN, (1, 1)),
}
"""The outlined structures, by descending priority. Their hatching differs, so that they are distinct without colour."""
MARKER_COLORS = {"dots": YELLOW, "streaks": WHITE, "vessels": VERMILION}
"""The small structures, which are drawn on top of the areas."""
STRUCTURE_COLORS = {structure: style.color for structure, style in AREA_STYLES.items()} | MARKER_COLORS

HATCH_PERIOD = 14
SMOOTHING_SIDE = 128
SMOOTHING_SIGMA = 1.5
"""The Gaussian σ in pixels, after the region is downscaled to `SMOOTHING_SIDE`."""
MAX_COMPONENT_COUNT = 3
MIN_AREA_FRACTION = 0.15
"""The minimum area of a drawn component relative to the largest, and of the part of a region that
remains after subtracting the regions of higher priority, relative to the whole region."""


@lru_cache(maxsize=len(AREA_STYLES))
def _create_hatching(shape: tuple[int, int], normal: tuple[int, int]) -> Array:
    y, x = np.ogrid[:HATCH_PERIOD, :HATCH_PERIOD]
    tile = (normal[0] * y + normal[1] * x) % HATCH_PERIOD == 1
    return np.tile(tile, [side // HATCH_PERIOD + 1 for side in shape])[: shape[0], : shape[1]]


def _simplify_region(region: Array) -> Array:
    """Smooth `region` and keep its largest components, since many small contours would obscure the image."""
    coarse = downscale_image(region.astype(np.float32), SMOOTHING_SIDE)
    smoothed = cv2.resize(blur_plane(coarse, SMOOTHING_SIGMA), region.shape[::-1]) > 0.4
    components = label_connected_components(smoothed)
    if not len(components):
        return region
    largest_areas = np.sort(components.area)[-MAX_COMPONENT_COUNT:]
    min_area = max(largest_areas[0], MIN_AREA_FRACTION * largest_areas[-1])
    return components.create_mask(components.area >= min_area)


def _select_area_regions(regions: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield the name and the simplified region of each structure in `AREA_STYLES`.

    The regions of higher priority are subtracted, unless at most `MIN_AREA_FRACTION` of the region would remain.
    """
    occupied = None
    for structure in AREA_STYLES:
        if structure not in regions or not regions[structure].any():
            continue
        full_region = regions[structure]
        remainder = full_region if occupied is None else full_region & ~dilate_mask(occupied, 4)
        is_large_enough = remainder.sum() > MIN_AREA_FRACTION * full_region.sum()
        region = _simplify_region(remainder if is_large_enough else full_region)
        occupied = region if occupied is None else occupied | region
        yield structure, region


def draw_structures(rgb: Array, regions: Mapping[str, Array]) -> Array:
    """Return a copy of `rgb` with an overlay of `regions`, which maps structure names to masks of the same size."""
    canvas = rgb.copy()
    for structure, region in _select_area_regions(regions):
        color, hatch_normal = AREA_STYLES[structure]
        hatching = region & _create_hatching(canvas.shape[:2], hatch_normal)
        canvas = draw_outline(apply_tint(canvas, color, np.float32(0.8) * hatching), region, color, line_width=2)
    for structure, color in MARKER_COLORS.items():
        if structure in regions:
            marker_mask = regions[structure]
            if structure == "dots":  # A ring leaves the dot itself visible.
                marker_mask = dilate_mask(marker_mask, 3) & ~dilate_mask(marker_mask, 2)
            canvas.reshape(-1, 3)[np.flatnonzero(marker_mask)] = color
    return canvas


def draw_overlay(
    rgb: Array, mask: Array, regions: Mapping[str, Array], probabilities: Mapping[str, float], title: str
) -> Array:
    """Return the original image beside its overlay, above a legend.

    Parameters
    ----------
    rgb : ndarray of shape (h, w, 3)
    mask : ndarray
        The lesion mask, at any size.
    regions : mapping of str to ndarray of shape (h, w)
        The mask of each structure to draw.
    probabilities : mapping of str to float
        The probability of each structure that has a presence classifier.
    title : str
    """

    def format_label(structure: str) -> str:
        return f"{structure} {probabilities[structure]:.2f}" if structure in probabilities else f"{structure} (no call)"

    legend = [(STRUCTURE_COLORS[structure], format_label(structure)) for structure in regions]
    lines: list[CaptionLine] = [legend or [(None, "No structure is predicted to be present.")]]
    if omitted_labels := [format_label(structure) for structure in probabilities if structure not in regions]:
        lines.append([(None, f"Not drawn: {', '.join(omitted_labels)}")])
    lines.append([(None, title), (None, RESEARCH_ONLY)])
    return add_caption(np.hstack([rgb, draw_structures(draw_outline(rgb, mask), regions)]), lines)
