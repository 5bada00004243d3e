"""Decoding a mask file with any pixel values to a boolean array, and validating that it is a mask."""

import math

import cv2
import numpy as np
from PIL import Image, ImageOps

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.decoding import labelme
from dermbof.datasets.decoding.header import open_image
from dermbof.io.serialization import Array

ASPECT_TOLERANCE = 0.01
MAX_LEVEL_COUNT = 8
"""A file with more distinct values has soft or noisy edges, as opposed to one value per region."""
BORDER_RADIUS_FRACTION = 0.015
"""A region that vanishes under erosion by this fraction of the longer side is a border between two other regions."""
MAX_FRAME_FRACTION = 0.01
"""The maximum width of a frame that `_remove_frame` removes, as a fraction of the longer side; at least 3 pixels.

A frame of this width is assumed to be drawn over the mask. A wider margin shifts the mask relative to its image.
"""
MIN_MODE_FRACTION = 0.5
"""In a mask, at least this fraction of the dark pixels, and of the bright ones, is within one level of their mode."""
_MODE_CONVERSIONS = {"1": "L", "P": "RGBA"}


def _decode_pixels(data: bytes, path: str) -> Array:
    """Return the pixels with the EXIF orientation applied, with shape (height, width) or (height, width, channels)."""
    with open_image(data, path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.convert(_MODE_CONVERSIONS[image.mode]) if image.mode in _MODE_CONVERSIONS else image)


def _is_wider_than_border(region: Array) -> bool:
    radius = max(4, round(BORDER_RADIUS_FRACTION * max(region.shape)))
    side = 2 * radius + 1
    return bool(cv2.erode(region.view(np.uint8), np.ones((side, side), np.uint8)).any())


def _merge_border_regions(values: Array, regions: list[Array], description: str, path: str) -> Array:
    """Return the binary mask of a file that has more than two `regions`, each with one pixel value.

    Exactly two regions must be wide, and the brighter of these is the result. Each pixel of a narrow region, such as a
    border with the value 255, is assigned to the nearer wide region.
    """
    wide_regions = list(filter(_is_wider_than_border, regions))
    if len(wide_regions) != 2 or np.mean(wide_regions[0] | wide_regions[1]) < 0.8:
        raise InputError(f"{path}: the mask has {description}, so the lesion is ambiguous. Save it with two values.")
    wide_regions.sort(key=lambda region: values[region][0])
    dark_distance, bright_distance = (
        cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 5) for region in wide_regions
    )
    return bright_distance < dark_distance


def _check_bimodal(values: Array, is_gray: bool, path: str) -> None:
    """Raise InputError unless the histogram has one sharp mode in each half, unlike a photograph or an overlay."""
    low, high = float(values.min()), float(values.max())
    levels = np.rint((values[::2, ::2].astype(np.float32) - low) * (255 / (high - low))).astype(np.uint8)
    histogram = np.bincount(levels.ravel(), minlength=256)
    tolerance = 1 if values.dtype.kind == "f" else int(np.ceil(255 / max(high - low, 8)))
    for counts in (histogram[:128], histogram[:127:-1]):  # Each half starts at its extreme value.
        mode = int(counts.argmax())
        count_near_mode = counts[max(mode - tolerance, 0) : mode + tolerance + 1].sum()
        is_uniform = count_near_mode >= MIN_MODE_FRACTION * counts.sum()
        # The probabilities from a network are not uniform, but are close to 0 or 1.
        is_probability_map = is_gray and counts[:20].sum() >= 0.6 * counts.sum()
        if not (is_uniform or is_probability_map):
            raise InputError(
                f"{path}: this is not a binary mask; it has the continuous values of a photograph or an overlay. "
                "Set dataset.masks to the correct masks, or to auto."
            )
    if min(histogram[:32].max(), histogram[64:192].max(), histogram[224:].max()) > 0.02 * histogram.sum():
        raise InputError(f"{path}: the mask has three regions, so the lesion is ambiguous. Save it with two values.")


def _binarize_pixels(pixels: Array, path: str) -> Array:
    """Return the boolean mask of the brighter region. Of several channels, that with the widest range is used."""
    values = pixels
    is_gray = True
    if pixels.ndim == 3:
        values = max(cv2.split(pixels), key=lambda channel: float(channel.max()) - float(channel.min()))
        is_gray = pixels.shape[2] < 3 or bool((pixels[::4, ::4, :2] == pixels[::4, ::4, 2:3]).all())
        colors = [color for _, color in Image.fromarray(pixels).getcolors(MAX_LEVEL_COUNT) or ()]
        if len(colors) > 2:
            regions = [(pixels == color).all(axis=2) for color in colors]
            return _merge_border_regions(values, regions, f"{len(colors)} colours", path)
    low, high = values.min().item(), values.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"{path}: the mask has NaN or infinite values")
    if high == 0:
        raise InputError(f"{path}: the mask is empty")
    is_high = values == high
    is_low = values == low
    if np.count_nonzero(is_high) + np.count_nonzero(is_low) >= values.size:
        return is_high
    levels = [low, *np.unique(values[~is_high & ~is_low]).tolist(), high]
    if len(levels) <= MAX_LEVEL_COUNT:
        regions = [values == level for level in levels]
        return _merge_border_regions(values, regions, f"the values {format_truncated_list(levels)}", path)
    _check_bimodal(values, is_gray, path)
    return values > (low + high) / 2


def _get_edge_pixels(binary: Array) -> Array:
    return np.concatenate([binary[0], binary[-1], binary[:, 0], binary[:, -1]])


def _count_true_corners(binary: Array) -> int:
    return int(np.count_nonzero(binary[[0, 0, -1, -1], [0, -1, 0, -1]]))


def _is_convex(region: Array) -> bool:
    hull = cv2.convexHull(cv2.findNonZero(region.astype(np.uint8)))
    return bool(np.count_nonzero(region) > 0.95 * cv2.contourArea(hull))


def _is_inverted(is_bright: Array) -> bool:
    """Return whether the lesion is the dark region of the binarized mask `is_bright`.

    This is the case if the image's edges are mostly bright, or if its corners are bright and the dark region is
    central.
    """
    bright_edge_fraction = _get_edge_pixels(is_bright).mean()
    if bright_edge_fraction > 0.6 and bright_edge_fraction > np.count_nonzero(is_bright) / is_bright.size + 0.001:
        return True
    bright_corner_count = _count_true_corners(is_bright)
    if bright_corner_count < 2 or is_bright.all():
        return False
    y, x = (np.linspace(-1, 1, length) for length in is_bright.shape)
    squared_radius = y[:, None] ** 2 + x**2
    if squared_radius[~is_bright].mean() >= squared_radius[is_bright].mean():
        return False
    return bright_corner_count > 2 or (_is_convex(~is_bright) and not _is_convex(is_bright))


def _remove_frame(binary: Array, path: str) -> Array:
    """Replace a thin uniform frame, as from a plotting program or padding, with the adjacent interior pixels."""
    frame_value = binary[0, 0]
    if (_get_edge_pixels(binary) != frame_value).any():
        return binary
    left, top, width, height = cv2.boundingRect((binary != frame_value).view(np.uint8))
    if width == 0:
        return binary
    margins = np.array([(top, binary.shape[0] - top - height), (left, binary.shape[1] - left - width)])
    max_frame_width = max(3, MAX_FRAME_FRACTION * max(binary.shape))
    if margins.min() <= max_frame_width:  # Where the lesion touches the frame, the margin overstates its width.
        margins[margins > max_frame_width] = margins.min()
    (top, bottom), (left, right) = margins
    interior = binary[top:-bottom, left:-right]
    if 2 * interior.size < binary.size or (interior != frame_value).all():
        return binary
    # A lesion does not reach the corners of its bounding box, whereas the background inside a frame does.
    filled_corner_count = _count_true_corners(interior != frame_value)
    if margins.max() <= max_frame_width and filled_corner_count >= (1 if frame_value else 3):
        return np.pad(interior, margins, "edge")
    if filled_corner_count == 4 and np.mean(_get_edge_pixels(interior) != frame_value) > 0.9:
        raise InputError(f"{path}: the mask lies within a margin, as in a saved plot. Save it without the margin.")
    return binary


def _fill_closed_outline(region: Array) -> Array:
    """Return `region` filled if it is one closed curve, and otherwise unchanged.

    Hair and other thin structures are not filled, because they have several components or are open curves.
    """
    area = np.count_nonzero(region)
    _, _, width, height = cv2.boundingRect(region.view(np.uint8))
    if 3 * area > width * height:
        return region
    contours, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if len(contours) > 1:
        return region
    if cv2.contourArea(contours[0]) < max(3 * area, 0.6 * cv2.contourArea(cv2.convexHull(contours[0]))):
        return region
    filled = cv2.drawContours(np.zeros(region.shape, np.uint8), contours, 0, 1, cv2.FILLED).view(bool)
    _, hole_labels = cv2.connectedComponents((filled & ~region).view(np.uint8), connectivity=4)
    hole_areas = np.bincount(hole_labels.ravel())[1:]
    return filled if hole_areas.max() > 0.9 * hole_areas.sum() else region


def decode_mask(data: bytes, path: str) -> Array:
    """Decode a lesion mask.

    A raster file is binarized. A thin frame is then removed, a dark lesion on a bright background is inverted, and a
    closed outline is filled.

    Parameters
    ----------
    data : bytes
        The content of an image file or a LabelMe file.
    path : str
        The file's name, which selects LabelMe by its suffix and appears in error messages.

    Returns
    -------
    ndarray of bool, shape (height, width)
        True in the lesion.

    Raises
    ------
    InputError
        If the file is unreadable, empty or not a mask, or the lesion is ambiguous.
    """
    if path.lower().endswith(labelme.SUFFIX):
        return labelme.decode_labelme(data, path)
    is_bright = _remove_frame(_binarize_pixels(_decode_pixels(data, path), path), path)
    return _fill_closed_outline(~is_bright if _is_inverted(is_bright) else is_bright)


def decode_structure_mask(data: bytes, path: str) -> Array:
    """Decode the mask of a dermoscopic structure to a (height, width) bool array that is True in the brighter region.

    It may be empty. No shape heuristic is applied, because a pigment network consists of lines that enclose holes.
    """
    pixels = _decode_pixels(data, path)
    if (pixels == pixels[0, 0]).all():
        channels = np.ravel(pixels[0, 0])
        color_channels = channels[:3] if len(channels) > 2 else channels[:1]
        return np.full(pixels.shape[:2], color_channels.any())
    return _binarize_pixels(pixels, path)


def check_aspect_ratio(
    image_shape: tuple[int, ...], mask_shape: tuple[int, ...], image_path: str, mask_path: str
) -> None:
    """Raise InputError unless a mask has its image's aspect ratio, to within `ASPECT_TOLERANCE` or rounding."""
    height, width = image_shape[:2]
    mask_height, mask_width = mask_shape
    tolerance = max(ASPECT_TOLERANCE, 1 / min(height, width, mask_height, mask_width))
    if abs(mask_width * height / (mask_height * width) - 1) > tolerance:
        raise InputError(f"{mask_path} is {mask_width}×{mask_height}, but its image {image_path} is {width}×{height}")
