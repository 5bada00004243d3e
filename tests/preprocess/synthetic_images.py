"""Synthetic images for the tests of preprocessing and segmentation."""

import cv2
import numpy as np

from dermbof.datasets.synthetic import SKIN_RGB, add_camera_noise, blend_color, generate_lesion

SHAPE = (288, 384)
Y, X = np.ogrid[-144:144, -192:192]
RGB, MASK = generate_lesion(set(), np.random.default_rng(0), SHAPE)
WHITE, GRAY = (255, 255, 255), (150, 150, 150)
LETTERBOX = (48, 48, 0, 0)
"""Padding widths (top, bottom, left, right) for `add_padding`."""


def create_skin_canvas():
    return np.tile(np.array(SKIN_RGB, np.float32), (*SHAPE, 1))


def render_uniform_lesion(mask, color=(190, 140, 115), sticker_mask=None, sticker_color=None):
    """Return a noisy image of a lesion with one `color`, and optionally a sticker."""
    canvas = create_skin_canvas()
    blend_color(canvas, color, mask)
    if sticker_mask is not None:
        blend_color(canvas, sticker_color, sticker_mask)
    return add_camera_noise(canvas, np.random.default_rng(0))


def add_padding(rgb, mask, widths, color, quality=85):
    """Pad `rgb` and `mask` by `widths` (top, bottom, left, right), and JPEG-compress the image."""
    padded = cv2.copyMakeBorder(rgb, *widths, cv2.BORDER_CONSTANT, value=color)
    encoded = cv2.imencode(".jpg", padded[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.pad(mask, (widths[:2], widths[2:]))
