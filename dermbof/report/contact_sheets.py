"""The contact sheets of `check`: grids of thumbnails with their mask outlines."""

from collections.abc import Iterator, Sequence

from dermbof.datasets.images import downscale_image, encode_image
from dermbof.io.serialization import Array
from dermbof.report.drawing import VERMILION, WHITE, add_caption, build_mosaic, draw_outline, fit_to_size

THUMBNAIL_WIDTH = 160
THUMBNAIL_HEIGHT = 120
CAPTION_HEIGHT = 22
MAX_CAPTION_LENGTH = 22
FONT_SCALE = 0.36
COLUMN_COUNT = 10
THUMBNAILS_PER_SHEET = 80
MAX_THUMBNAIL_COUNT = 25 * THUMBNAILS_PER_SHEET


def draw_thumbnail(rgb: Array, mask: Array, image_id: str, has_mask_warning: bool) -> Array:
    """Return a fixed-size thumbnail captioned with the end of `image_id`.

    The outline of `mask` is vermilion if `has_mask_warning` is set, and white otherwise.
    """
    outline_color = VERMILION if has_mask_warning else WHITE
    outlined = draw_outline(downscale_image(rgb, THUMBNAIL_WIDTH), mask, outline_color)
    thumbnail = fit_to_size(outlined, THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT)
    captioned = add_caption(thumbnail, [[(None, image_id[-MAX_CAPTION_LENGTH:])]], FONT_SCALE)
    return captioned[: THUMBNAIL_HEIGHT + CAPTION_HEIGHT]


def draw_contact_sheets(thumbnails: Sequence[Array]) -> Iterator[bytes]:
    """Yield a JPEG file for every `THUMBNAILS_PER_SHEET` thumbnails."""
    for start in range(0, len(thumbnails), THUMBNAILS_PER_SHEET):
        sheet_thumbnails = thumbnails[start : start + THUMBNAILS_PER_SHEET]
        yield encode_image(build_mosaic(sheet_thumbnails, min(COLUMN_COUNT, len(sheet_thumbnails))), ".jpg")
