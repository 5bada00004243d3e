"""Compute the initial mask: the central region whose colour differs most from a smooth model of the skin."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.connected_components import label_connected_components
from dermbof.preprocess.filters import compute_percentile
from dermbof.preprocess.morphology import create_disk, dilate_mask, fill_holes, open_mask
from dermbof.preprocess.stickers import find_colored_stickers, find_stickers
from dermbof.preprocess.vignette import find_vignette

WORKING_SIZE = 160
"""The length of the image's longer side during segmentation. Lengths in this module are in pixels at this size.

The constants were tuned on the images that docs/data.md lists.
"""
CHROMA_WEIGHTS = ((0.7, 0.3), (1.2, 0.5))
"""The weights of a (positive, negative) residual in a* and in b*. A negative residual in L* has the weight 1."""
MIN_SKIN_LIGHTNESS = 55.0
"""The minimum median L* of the skin model, unless the entire image is darker."""
OTSU_EXPONENT, OTSU_SCALE = 0.9, 0.9
"""The threshold is OTSU_SCALE times Otsu's threshold, which is computed on differences raised to OTSU_EXPONENT."""
MAX_THRESHOLD = 22.0
"""A soft upper bound of the threshold. Otsu's threshold for a black lesion would exclude its brown periphery."""
SKIN_MARGIN = 9.6
"""The skin model is refitted to the pixels that are further than this distance from the lesion."""


class SkinContrast(NamedTuple):
    """The contrast of an image to a model of its skin. All planes have a longer side of `WORKING_SIZE` pixels.

    Attributes
    ----------
    skin_model : (3, height, width) float32 array
        The fitted L*a*b* colour of the skin.
    residuals : (3, height, width) float32 array
        The image minus `skin_model`.
    fine_texture : (height, width) uint8 array
        The amplitude of the green channel's detail that is too fine for this resolution.
    field : (height, width) bool array
        The field of view, without stickers.
    difference : (height, width) float32 array
        The weighted norm of `residuals` within `field`.
    threshold : float
        The value of `difference` that separates the lesion from the skin.
    initial_mask : (height, width) bool array
        The main components of `difference > threshold`.
    sticker_fraction : float
        The fraction of the image that stickers cover.
    """

    skin_model: Array
    residuals: Array
    fine_texture: Array
    field: Array
    difference: Array
    threshold: float
    initial_mask: Array
    sticker_fraction: float


def _fit_skin_model(lab: Array, terms: Array, skin_mask: Array) -> Array:
    """Fit each channel of `lab` within `skin_mask` as a linear combination of `terms`, and evaluate it everywhere.

    The ridge regression is iteratively reweighted, to discount pixels that are darker than the model.
    """
    indices = np.flatnonzero(skin_mask[::2, ::2])
    design = terms[:, ::2, ::2].reshape(len(terms), -1).take(indices, axis=1)
    colors = lab[:, ::2, ::2].reshape(len(lab), -1).take(indices, axis=1)
    weights = (colors[0] >= compute_percentile(colors[0], 30)).astype(float)
    colors = colors.astype(float)
    for _ in range(3):
        ridge = 0.005 * weights.sum() * np.diag([0, 1, 1, 0.1])
        weighted_design = design * weights
        coefficients = np.linalg.solve(weighted_design @ design.T + ridge, weighted_design @ colors.T).T
        darkness = coefficients[0] @ design - colors[0]
        weights = 1 / (1 + (np.maximum(darkness, 0) / 3) ** 2)
    return (coefficients @ terms.reshape(len(terms), -1)).astype(np.float32).reshape(lab.shape)


def _compute_otsu_threshold(values: Array, weights: Array) -> float:
    """Return the edge of a weighted 64-bin histogram of `values` that maximises the between-class variance."""
    edges = np.linspace(0, max(values.max(), 1), 65)
    histogram = np.bincount(np.minimum(values / edges[1], 63).astype(np.intp), weights, 64)
    total_weight = histogram.sum()
    lower_weight = np.cumsum(histogram)[:-1]
    cumulative_moment = np.cumsum(histogram * edges[:-1])
    numerator = (cumulative_moment[-1] * lower_weight - cumulative_moment[:-1] * total_weight) ** 2
    between_variance = numerator / np.maximum(lower_weight * (total_weight - lower_weight), 1e-9)
    return float(edges[1 + between_variance.argmax()])


def select_main_components(mask: Array, scores: Array) -> Array:
    """Keep the components of `mask` whose sum of `scores` is at least half the maximum, and fill their holes.

    Thin structures are removed first. If no component remains, `mask` is returned unchanged.
    """
    opened = open_mask(mask, 1)
    # Thick hair would stay attached to the outline. A larger opening removes the hair, but not the lesion.
    core = open_mask(mask, 3)
    if core.any():
        opened &= dilate_mask(core, 4)
    components = label_connected_components(opened)
    if len(components) == 0:
        return mask
    score_sums = components.compute_sums(scores)
    return fill_holes(components.create_mask(score_sums >= 0.5 * score_sums.max()))


def _create_working_planes(
    rgb: Array, for_model_format_1: bool, for_model_format_1_or_2: bool
) -> tuple[Array, Array, Array, Array]:
    """Return L*a*b* without hair, the fine texture, the field of view and the stickers, all at `WORKING_SIZE`."""
    scale = WORKING_SIZE / max(rgb.shape)
    size = (max(16, round(rgb.shape[1] * scale)), max(16, round(rgb.shape[0] * scale)))

    def downscale(image: Array) -> Array:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    interpolation = cv2.INTER_AREA if scale < 1 / 6 else cv2.INTER_LINEAR
    oversampled = cv2.resize(rgb, (3 * size[0], 3 * size[1]), interpolation=interpolation)
    without_hair = cv2.morphologyEx(oversampled, cv2.MORPH_CLOSE, create_disk(3))
    lab = convert_color(cv2.medianBlur(downscale(without_hair), 3), "lab")
    green = cv2.extractChannel(oversampled, 1)
    fine_texture = cv2.medianBlur(downscale(cv2.absdiff(green, cv2.blur(green, (7, 7)))), 5)
    field = ~dilate_mask(find_vignette(downscale(oversampled), for_model_format_1), 3)
    if for_model_format_1:
        stickers = np.zeros_like(field)
    elif for_model_format_1_or_2:
        stickers = find_colored_stickers(lab)
    else:
        stickers = find_stickers(lab)
    field &= ~dilate_mask(stickers, 3)
    if field.mean() <= 0.1:
        field = np.ones_like(field)
    return lab, fine_texture, field, stickers


def _compute_color_difference(lab: Array, skin_model: Array) -> Array:
    """Return the norm of the residuals, weighted by `CHROMA_WEIGHTS`. A positive L* residual is ignored."""
    squared_norm = np.maximum(skin_model[0] - lab[0], 0) ** 2
    for residual, (positive_weight, negative_weight) in zip(lab[1:] - skin_model[1:], CHROMA_WEIGHTS, strict=True):
        squared_norm += np.maximum(positive_weight * residual, -negative_weight * residual) ** 2
    return np.sqrt(squared_norm)


@lru_cache(maxsize=4)
def compute_position_terms(height: int, width: int) -> tuple[Array, Array, Array]:
    """Compute functions of the pixel position, with x and y from −1 to 1.

    Returns
    -------
    terms : (4, height, width) array
        The regressors 1, x, y and r² of the skin model, where r is the distance from the centre.
    center_weight : (height, width) array
        exp(−r² / 1.28).
    narrow_center_weight : (height, width) array
        The fourth power of `center_weight`.
    """
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    squared_radius = (x * x * width**2 + y * y * height**2) / (width * height)
    center_weight = np.exp(-squared_radius / 1.28)
    return np.stack([np.ones_like(x), x, y, squared_radius]), center_weight, center_weight**4


def find_periphery(field: Array) -> Array:
    """Return the 35% of the mask `field` that are furthest from the image's centre."""
    terms, _, _ = compute_position_terms(*field.shape)
    squared_radius = terms[-1]
    return field & (squared_radius >= compute_percentile(squared_radius[field], 65))


def compute_skin_contrast(
    rgb: Array, for_model_format_1: bool = False, for_model_format_1_or_2: bool = False
) -> SkinContrast:
    """Fit a model of the skin, and threshold the image's difference from it.

    The model is fitted twice: to the periphery of the field of view, and then to all pixels outside the first mask.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
    for_model_format_1, for_model_format_1_or_2 : bool
        Whether to reproduce the masks of that model file format. Format 1 excludes no stickers, and format 2 excludes
        only coloured stickers.
    """
    lab, fine_texture, field, stickers = _create_working_planes(rgb, for_model_format_1, for_model_format_1_or_2)
    terms, center_weight, narrow_center_weight = compute_position_terms(*field.shape)
    squared_radius = terms[-1]
    min_lightness = min(MIN_SKIN_LIGHTNESS, compute_percentile(lab[0][field], 99) + 10)
    mask = squared_radius <= max(0.3, squared_radius.min())  # The fallback if no pixel exceeds the threshold.
    skin_mask = periphery = find_periphery(field)
    for _ in range(2):
        skin_model = _fit_skin_model(lab, terms, skin_mask if skin_mask[::2, ::2].any() else np.ones_like(field))
        # A periphery that is darker than any skin belongs to the lesion.
        skin_model[0] += max(0, min_lightness - compute_percentile(skin_model[0], 50))
        difference = _compute_color_difference(lab, skin_model) * field
        otsu_threshold = _compute_otsu_threshold(difference[field] ** OTSU_EXPONENT, center_weight[field])
        threshold = OTSU_SCALE * otsu_threshold ** (1 / OTSU_EXPONENT)
        threshold /= (1 + (threshold / MAX_THRESHOLD) ** 4) ** 0.25
        if (foreground := difference > threshold).any():
            mask = select_main_components(foreground, difference * narrow_center_weight)
        background = field & ~dilate_mask(mask, SKIN_MARGIN)
        skin_mask = background if background[::2, ::2].sum() > 100 else periphery
    residuals = lab - skin_model
    return SkinContrast(skin_model, residuals, fine_texture, field, difference, threshold, mask, float(stickers.mean()))
