"""The input of every detector: the lesion cropped and normalised in scale and colour, with its artifacts masked.

The functions that take a `Crop` derive planes and geometry from it. They are memoised, so that detectors share them.
A tile is an image whose mask covers it entirely, such as a region cut from a larger image.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.datasets.images import downscale_image, resize_mask
from dermbof.datasets.lesion import Box, CropTransform, Lesion, get_bounding_box, is_gray, memoize_per_lesion
from dermbof.io.serialization import Array
from dermbof.preprocess.artifacts import find_hair, find_reflections, inpaint_region
from dermbof.preprocess.color_constancy import apply_channel_gains
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.filters import blur_plane, compute_percentiles
from dermbof.preprocess.morphology import compute_distance_transform, dilate_mask
from dermbof.preprocess.padding import find_content_box, uncrop_mask
from dermbof.preprocess.skin import estimate_skin_color
from dermbof.preprocess.stickers import compute_sticker_mask
from dermbof.preprocess.vignette import find_vignette

WORKING_SIZE = 768
"""The maximum side of the working image, in which artifacts are detected and structure masks are given."""
CROP_MARGIN = 32
"""The width of the skin that a crop includes on each side of the lesion, in pixels of the crop."""
REFERENCE_DIAMETER = 420
"""The typical diameter of a lesion in PH2, on which the detectors' lengths were tuned."""
MAX_ZOOM = 4
STREAK_ZONE_WIDTH = 24
"""The width of the band inside the lesion's border in which streaks can resemble reflections, in pixels."""
MIN_REFLECTION_SKIN_CONTRAST = 15
"""In that band and on the skin, a reflection must exceed the skin's blue value by this many 8-bit levels."""
IMAGE_BORDER_WIDTH = 8
"""This many pixels along the image's border are excluded, because some cameras leave a line there."""
REFERENCE_SKIN_COLOR = np.array([215, 165, 135])
LengthNormalization = Literal["lesion", "field", "pixels"]
ColorNormalization = Literal["skin", "camera"]
_LOG_TABLE = 100 * np.log(np.arange(256, dtype=np.float32) + 25)


@dataclass(frozen=True, eq=False)
class Crop:
    """A lesion with a margin of skin, at the scale for which the detectors are tuned.

    Attributes
    ----------
    rgb : (height, width, 3) uint8 array
        The image, with hair and reflections inpainted.
    mask : (height, width) bool array
        The lesion. It is never empty.
    artifact_free : (height, width) bool array
        The field of view without hair and reflections.
    valid : (height, width) bool array
        `mask & artifact_free`, or `mask` if that is empty.
    skin_color : (3,) array
        The RGB colour of the skin in `rgb`.
    box : Box
        The crop's location in the working image, which is the image downscaled to at most `WORKING_SIZE`.
    image_shape : tuple of int
        The height and width of the working image.
    cache : dict
        The results of functions that are decorated with `memoize_per_lesion`.
    """

    rgb: Array
    mask: Array
    artifact_free: Array
    valid: Array
    skin_color: Array
    box: Box
    image_shape: tuple[int, ...]
    cache: dict[object, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_mask(cls, mask: Array) -> "Crop":
        """Create a crop with a black image, which suffices to measure the geometry of a region."""
        black = np.zeros((*mask.shape, 3), np.uint8)
        return cls(black, mask, np.ones_like(mask), mask, np.ones(3), Box(0, 0, *mask.shape[::-1]), mask.shape)

    def uncrop_region(self, region: Array) -> Array:
        """Map the mask `region` from the crop to the working image."""
        image_mask = np.zeros(self.image_shape, bool)
        window = self.box.crop(image_mask)
        window[:] = resize_mask(region, window.shape)
        return image_mask

    def get_crop_transform(self, lesion: Lesion) -> CropTransform:
        """Return the transform from the crop's coordinates to those of `lesion`, from which it was cropped."""
        scale = max(lesion.mask.shape) / max(self.image_shape)
        left, top, right, _ = self.box
        return CropTransform(scale * left, scale * top, scale * (right - left) / self.mask.shape[1])


class _WorkingImage(NamedTuple):
    """The image downscaled to at most `WORKING_SIZE`, with its masks. `artifacts` are hair and reflections."""

    rgb: Array
    mask: Array
    outside_field: Array
    artifacts: Array


def _find_outside_field(rgb: Array, mask: Array, for_model_format_1: bool) -> Array:
    """Return the mask of the vignette and the image's border. A tile, whose `mask` covers the image, has neither."""
    if mask.all():
        return np.zeros_like(mask)
    outside = resize_mask(dilate_mask(find_vignette(downscale_image(rgb, 192), for_model_format_1), 3), rgb.shape)
    if not for_model_format_1:
        outside[:IMAGE_BORDER_WIDTH] = outside[-IMAGE_BORDER_WIDTH:] = True
        outside[:, :IMAGE_BORDER_WIDTH] = outside[:, -IMAGE_BORDER_WIDTH:] = True
    return outside


@memoize_per_lesion
def _create_working_image(lesion: Lesion) -> _WorkingImage:
    """Downscale the image of `lesion`, and find its artifacts and the pixels outside the field of view."""
    rgb = downscale_image(lesion.rgb, WORKING_SIZE)
    mask = resize_mask(lesion.mask, rgb.shape)
    if lesion.for_model_format_1_or_2 or mask.all():
        outside_field = _find_outside_field(rgb, mask, lesion.for_model_format_1)
    else:
        box = find_content_box(rgb)
        content, content_mask = box.crop(rgb), box.crop(mask)
        stickers = compute_sticker_mask(content) & ~content_mask
        outside_field = _find_outside_field(content, content_mask, lesion.for_model_format_1) | stickers
        outside_field = uncrop_mask(outside_field, box, rgb.shape, fill_value=True)
    if (visible_mask := mask & ~outside_field).any():
        mask = visible_mask
    elif not mask.any():
        mask = np.ones_like(mask)
    reflections = find_reflections(rgb)
    if not lesion.for_model_format_1:
        # The skin between two dark streaks is a small bright spot too, but no brighter than the skin further out.
        streak_zone = dilate_mask(~mask & ~outside_field, STREAK_ZONE_WIDTH)
        is_brighter_than_skin = rgb[..., 2] > estimate_skin_color(lesion)[2] + MIN_REFLECTION_SKIN_CONTRAST
        reflections &= ~streak_zone | dilate_mask(is_brighter_than_skin, 3)
    return _WorkingImage(rgb, mask, outside_field, find_hair(rgb) | reflections)


def _compute_zoom(mask: Array, lengths: LengthNormalization) -> float:
    """Return the scale factor from the working image to the crop.

    An image file does not record its magnification, so that is estimated from the widths of the image and the lesion.
    A tile, whose `mask` covers the image, is not scaled, because its size is arbitrary.
    """
    if lengths == "pixels" or mask.all():
        return 1
    field_zoom = WORKING_SIZE / max(mask.shape)
    lesion_zoom = REFERENCE_DIAMETER / np.sqrt(4 * np.count_nonzero(mask) / np.pi)
    return min(field_zoom if lengths == "field" else np.sqrt(field_zoom * lesion_zoom), MAX_ZOOM)


def _resample_box(lesion: Lesion, box: Box, size: tuple[int, int]) -> Array:
    """Return `box` of the working image at `size` (width, height), resampled from the full-resolution image."""
    working_rgb = _create_working_image(lesion).rgb
    if box.crop(working_rgb).shape[1::-1] == size:
        return np.ascontiguousarray(box.crop(working_rgb))
    scale = max(lesion.mask.shape) / max(working_rgb.shape[:2])
    source = Box(*(round(scale * edge) for edge in box)).clip(lesion.mask.shape).crop(lesion.rgb)
    return cv2.resize(source, size, interpolation=cv2.INTER_AREA if source.shape[1] > size[0] else cv2.INTER_CUBIC)


@memoize_per_lesion
def crop_lesion(lesion: Lesion, lengths: LengthNormalization, colors: ColorNormalization) -> Crop:
    """Crop, scale and inpaint `lesion`.

    Parameters
    ----------
    lesion : Lesion
    lengths : {"lesion", "field", "pixels"}
        "field" scales the image to `WORKING_SIZE`. "lesion" uses the geometric mean of that factor and the factor
        that scales the lesion to `REFERENCE_DIAMETER`. "pixels" keeps the scale of the working image.
    colors : {"skin", "camera"}
        "skin" scales the channels so that the skin has `REFERENCE_SKIN_COLOR`, except in greyscale images and tiles.
    """
    image = _create_working_image(lesion)
    zoom = _compute_zoom(image.mask, lengths)
    box = get_bounding_box(Lesion(image.rgb, image.mask)).expand(round(CROP_MARGIN / zoom)).clip(image.mask.shape)
    width = max(1, round(zoom * (box.right - box.left)))
    height = max(1, round(zoom * (box.bottom - box.top)))
    mask, outside_field, artifacts = (
        resize_mask(np.ascontiguousarray(box.crop(plane)), (height, width))
        for plane in (image.mask, image.outside_field, image.artifacts)
    )
    if not mask.any():
        mask = np.ones_like(mask)
    artifact_free = ~dilate_mask(artifacts, 2) & ~outside_field
    valid = mask & artifact_free
    if not valid.any():
        valid = mask
    rgb = inpaint_region(_resample_box(lesion, box, (width, height)), artifacts)
    skin_color = estimate_skin_color(lesion)
    if colors == "skin" and not is_gray(lesion) and not lesion.mask.all():
        rgb = apply_channel_gains(rgb, REFERENCE_SKIN_COLOR / skin_color)
        skin_color = REFERENCE_SKIN_COLOR.astype(np.float32)
    return Crop(rgb, mask, artifact_free, valid, skin_color, box, image.mask.shape)


@memoize_per_lesion
def compute_lab(crop: Crop, sigma: float) -> Array:
    """Return the (3, height, width) L*a*b* planes, blurred by a Gaussian unless `sigma` is 0."""
    if sigma == 0:
        return convert_color(crop.rgb, "lab")
    return np.array([blur_plane(plane, sigma) for plane in compute_lab(crop, 0)])


@memoize_per_lesion
def compute_median_rgb(crop: Crop) -> Array:
    """Return the RGB image after a 5×5 median filter."""
    return cv2.medianBlur(crop.rgb, 5)


@memoize_per_lesion
def compute_skin_lab(crop: Crop) -> Array:
    """Return the (3,) L*a*b* colour of the skin."""
    return convert_color(np.rint(crop.skin_color).astype(np.uint8)[None, None], "lab").ravel()


def compute_log_channel(crop: Crop, channel: int) -> Array:
    """Return 100·ln(value + 25) of an RGB `channel`. A difference of 1 is then a contrast of about 1%."""
    return cv2.LUT(cv2.extractChannel(crop.rgb, channel), _LOG_TABLE)


@memoize_per_lesion
def compute_brightness(crop: Crop, sigma: float) -> Array:
    """Return the `compute_log_channel` of green, blurred by a Gaussian unless `sigma` is 0."""
    if sigma == 0:
        return compute_log_channel(crop, 1)
    return blur_plane(compute_brightness(crop, 0), sigma)


@memoize_per_lesion
def compute_area(crop: Crop) -> int:
    """Return the lesion's area in pixels."""
    return int(np.count_nonzero(crop.mask))


def compute_radius(crop: Crop) -> float:
    """Return the radius of the disc with the lesion's area."""
    return float(np.sqrt(compute_area(crop) / np.pi))


@memoize_per_lesion
def compute_border_distance(crop: Crop) -> Array:
    """Return each pixel's signed distance to the lesion's border, which is positive inside.

    The edge of the crop counts as border only if the lesion fills the crop.
    """
    if crop.mask.all():
        return compute_distance_transform(np.pad(crop.mask, 1))[1:-1, 1:-1].copy()
    return compute_distance_transform(crop.mask) - compute_distance_transform(~crop.mask)


@memoize_per_lesion
def compute_centroid_and_angle(crop: Crop) -> tuple[Array, float]:
    """Return the lesion's (x, y) centroid, and the angle ½·atan2(2μ₁₁, μ₂₀ − μ₀₂) of its major axis."""
    moments = cv2.moments(crop.mask.view(np.uint8), True)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    return centroid, float(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)


@jit_compile
def _label_octants(height: int, width: int, center: Array, angle: float) -> Array:
    """Return ⌊8·θ / 2π⌋ for each pixel, where θ is its direction from `center`, measured from `angle`."""
    octants = np.empty((height, width), np.uint8)
    cos, sin = np.cos(angle), np.sin(angle)
    for y in range(height):
        row, dy = octants[y], y - center[1]
        for x in range(width):
            along, across = (x - center[0]) * cos + dy * sin, dy * cos - (x - center[0]) * sin
            # The point is rotated back into the first quadrant: by 180° if necessary, and then by 90°.
            is_second_half = (across < 0) | ((across == 0) & (along < 0))
            along, across = (-along, -across) if is_second_half else (along, across)
            is_second_quadrant = (along <= 0) & (across > 0)
            along, across = (across, -along) if is_second_quadrant else (along, across)
            row[x] = 4 * is_second_half + 2 * is_second_quadrant + ((across >= along) & (across > 0))
    return octants


@memoize_per_lesion
def label_sectors(crop: Crop, sector_count: int) -> Array:
    """Return each pixel's uint8 sector index around the centroid, from the major axis. `sector_count` is 4 or 8."""
    if sector_count != 8:
        return label_sectors(crop, 8) // (8 // sector_count)
    height, width = crop.mask.shape
    return _label_octants(height, width, *compute_centroid_and_angle(crop))


@memoize_per_lesion
def label_bands(crop: Crop, band_count: int) -> Array:
    """Return each lesion pixel's uint8 index among `band_count` concentric bands of equal area. 0 is the outermost."""
    distance = compute_border_distance(crop)
    sampled_distances = distance[crop.mask][:: 1 + compute_area(crop) // 20_000]
    edges = compute_percentiles(sampled_distances, 100 * np.arange(1, band_count) / band_count)
    band_by_distance = np.searchsorted(edges, np.arange(4096)).astype(np.uint8)
    return band_by_distance.take(np.clip(distance, 0, 4095).astype(np.intp))
