"""The images and bar charts of the preview page."""

from typing import NamedTuple

import cv2
import numpy as np

from dermbof.datasets.images import encode_image, resize_mask
from dermbof.datasets.lesion import Box, Lesion
from dermbof.io.serialization import Array
from dermbof.report.drawing import (
    BLACK,
    FONT,
    SKY_BLUE,
    WHITE,
    YELLOW,
    Color,
    apply_tint,
    draw_outline,
    resize_for_display,
)
from dermbof.report.html import CaptionedImage

PANEL_SIDE = 560
"""About twice the displayed size, since a panel can be enlarged."""
MIN_LABELLED_SIDE = 26
"""The side of the smallest patch, in panel pixels, that has room for its number. A smaller one has it on its right."""
MAX_BAR_COUNT = 400
MAX_LINEAR_RATIO = 30
"""Positive features get a logarithmic scale if their maximum exceeds this multiple of their median."""
DIFFERENCE_PERCENTILE = 99
"""The percentile of the non-zero differences that is drawn in white, so that a few outliers do not darken the rest."""


class BarChart(NamedTuple):
    """A bar chart as the data of an SVG path in the box (0, 0, `width`, 100). Bars start at the height `baseline`."""

    path: str
    width: int
    baseline: float
    is_logarithmic: bool


def create_panel(caption: str, rgb: Array) -> CaptionedImage:
    """Return `rgb` as a JPEG of at most `PANEL_SIDE` pixels."""
    return CaptionedImage(caption, encode_image(resize_for_display(rgb, PANEL_SIDE), ".jpg"))


def format_size(rgb: Array) -> str:
    """Return the size of an image as `width×height`."""
    return f"{rgb.shape[1]}×{rgb.shape[0]}"


def _scale_to_panel(rgb: Array) -> tuple[Array, float]:
    """Return a copy of `rgb` with a longer side of `PANEL_SIDE`, so that lines have one width, and the scale factor."""
    scale = PANEL_SIDE / max(rgb.shape[:2])
    size = (max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale)))
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR), scale


def _draw_box(canvas: Array, box: Array, color: Color, line_width: int) -> None:
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    cv2.rectangle(canvas, (left, top), (right, bottom), color, line_width)


def draw_mask(caption: str, lesion: Lesion, outside_opacity: float = 0.45) -> CaptionedImage:
    """Return the image with the outline of its mask, and dimmed by the fraction `outside_opacity` outside it."""
    canvas, _ = _scale_to_panel(lesion.rgb)
    canvas = apply_tint(canvas, BLACK, outside_opacity * ~resize_mask(lesion.mask, canvas.shape))
    return create_panel(caption, draw_outline(canvas, lesion.mask, line_width=2))


def draw_difference(before: Lesion, after: Lesion) -> CaptionedImage:
    """Return what a preprocessing step changed.

    That is each pixel's largest absolute difference in R, G or B, or the retained region if the step crops or resizes.
    """
    if before.rgb.shape != after.rgb.shape or before.crop_transform != after.crop_transform:
        height, width = after.mask.shape
        origin_before, origin_after = (np.array(lesion.crop_transform[:2] * 2) for lesion in (before, after))
        box = origin_after + after.crop_transform.scale * np.array([0, 0, width, height])
        canvas, scale = _scale_to_panel(before.rgb)
        _draw_box(canvas, (box - origin_before) / before.crop_transform.scale * scale, YELLOW, 3)
        factor = before.crop_transform.scale / after.crop_transform.scale
        return create_panel(f"The retained region, resized by {factor:.2f} to {format_size(after.rgb)}", canvas)
    difference = cv2.absdiff(before.rgb, after.rgb).max(axis=2)
    changes = difference[difference > 0]
    if not changes.size:
        return create_panel("Difference: no pixel changed", np.zeros_like(after.rgb))
    white_level = int(np.percentile(changes, DIFFERENCE_PERCENTILE))
    gray = cv2.convertScaleAbs(difference, alpha=255 / white_level)
    caption = (
        f"Difference: {changes.size:,} pixels changed ({changes.size / difference.size:.1%}), by up to "
        f"{changes.max()} of 255. White is {white_level} or more"
    )
    return create_panel(caption, cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB))


def draw_patches(caption: str, lesion: Lesion, patches: Array, numbered_indices: Array) -> CaptionedImage:
    """Return the image with its mask and (n, 3) `patches`, of which those at `numbered_indices` are numbered from 1."""
    canvas, scale = _scale_to_panel(lesion.rgb)
    canvas = draw_outline(canvas, lesion.mask)
    boxes = np.hstack([patches[:, :2], patches[:, :2] + patches[:, 2:]]) * scale
    for box in boxes:
        _draw_box(canvas, box, SKY_BLUE, 2 if box[2] - box[0] >= MIN_LABELLED_SIDE else 1)
    for box in boxes[numbered_indices]:
        _draw_box(canvas, box, YELLOW, 3)
    for number, box in enumerate(boxes[numbered_indices], 1):
        is_inside = box[2] - box[0] >= MIN_LABELLED_SIDE
        left = (box[0] + box[2]) / 2 - 9 if is_inside else min(box[2] + 4, canvas.shape[1] - 20)
        origin = (round(left), max(round((box[1] + box[3]) / 2) + 9, 22))
        for color, line_width in ((BLACK, 6), (WHITE, 2)):
            cv2.putText(canvas, str(number), origin, FONT, 0.9, color, line_width, cv2.LINE_AA)
    return create_panel(caption, canvas)


def encode_patch(rgb: Array, patch: Array) -> bytes:
    """Return the pixels of one (left, top, side) `patch` as a PNG, which is lossless since the page enlarges it."""
    left, top, side = patch.tolist()
    left, top = min(max(left, 0), rgb.shape[1] - 1), min(max(top, 0), rgb.shape[0] - 1)
    pixels = Box(left, top, left + max(side, 1), top + max(side, 1)).clip(rgb.shape).crop(rgb)
    return encode_image(resize_for_display(np.ascontiguousarray(pixels), PANEL_SIDE // 2), ".png")


def create_bar_charts(vectors: Array) -> list[BarChart]:
    """Return a bar chart for each row of the (n, d) `vectors`, on one scale.

    With more than `MAX_BAR_COUNT` features, a bar spans the range of several adjacent ones.
    """
    vectors = vectors.astype(float)
    is_logarithmic = bool(vectors.min() > 0 and vectors.max() > MAX_LINEAR_RATIO * np.median(vectors))
    if is_logarithmic:
        vectors = np.log2(2 * vectors / vectors.min())
    low, high = min(vectors.min(), 0), max(vectors.max(), 0)
    scale = 100 / (high - low) if high > low else 0
    baseline = high * scale if scale else 100
    bar_count = min(vectors.shape[1], MAX_BAR_COUNT)
    starts = np.arange(bar_count) * vectors.shape[1] // bar_count
    tops = baseline - scale * np.maximum(np.maximum.reduceat(vectors, starts, axis=1), 0)
    bottoms = baseline - scale * np.minimum(np.minimum.reduceat(vectors, starts, axis=1), 0)
    charts = []
    for row_tops, row_bottoms in zip(tops, bottoms, strict=True):
        bars = zip(range(bar_count), row_tops, row_bottoms, strict=True)
        path = "".join(f"M{x}.5 {top:.1f}V{bottom:.1f}" for x, top, bottom in bars)
        charts.append(BarChart(path, bar_count, round(baseline, 1), is_logarithmic))
    return charts
