"""Synthetic round lesions, each with one structure at a known position."""

from functools import cache

import cv2
import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import (
    BROWN_RGB,
    DARK_BROWN_RGB,
    SCAR_RGB,
    SKIN_RGB,
    VEIL_RGB,
    blend_color,
    blur_region,
    generate_hairs,
    generate_texture,
)

SHAPE = (420, 560)
Y, X = np.mgrid[-210:210, -280:280]
DISTANCE_FROM_CENTER, ANGLE = np.hypot(X, Y), np.arctan2(Y, X)
MASK = DISTANCE_FROM_CENTER < 170
SPOT_MASK = np.hypot(X - 45, Y) < 70
RIGHT_BORDER_MASK = (abs(DISTANCE_FROM_CENTER - 165) < 26) & (X > 0)
SPOT_COLORS = {
    "veil": VEIL_RGB,
    "regression": SCAR_RGB,
    "hypopigmentation": SKIN_RGB,
    "tan": (200, 155, 110),
    "blotches": (45, 28, 18),
    "pigmentation": (45, 28, 18),
}


def create_skin_canvas():
    return np.tile(np.array(SKIN_RGB, np.float32), (*SHAPE, 1))


def generate_layer(structure, rng):
    """Return the colour and the opacity plane of `structure`."""
    match structure:
        case "network":
            return DARK_BROWN_RGB, 0.5 * generate_texture("reticular", SHAPE, rng) * SPOT_MASK
        case "dots":
            return DARK_BROWN_RGB, 0.7 * generate_texture("globular", SHAPE, rng) * SPOT_MASK
        case "streaks":
            return DARK_BROWN_RGB, 0.8 * blur_region(
                (np.cos(80 * ANGLE) > 0.5) & (abs(DISTANCE_FROM_CENTER - 156) < 18) & (X > 0), 0.8
            )
        case "rings":
            return DARK_BROWN_RGB, 0.6 * blur_region(
                (np.cos(DISTANCE_FROM_CENTER / 2) > 0.5) & RIGHT_BORDER_MASK & MASK, 0.8
            )
        case "radial hair":
            return DARK_BROWN_RGB, 0.6 * blur_region(
                (abs(np.sin(12 * ANGLE)) * DISTANCE_FROM_CENTER < 12) & (DISTANCE_FROM_CENTER > 90), 0.6
            )
        case "vessels":
            return (190, 70, 80), blur_region((np.cos(X / 3 + 2 * np.sin(Y / 9)) > 0.85) & SPOT_MASK, 0.7)
        case _:
            return SPOT_COLORS[structure], blur_region(SPOT_MASK, 3)


@cache
def render_lesion(structure):
    """Return a lesion with `structure`.

    "none" gives a uniformly pigmented lesion. "artifacts" gives the same lesion with hair, reflections and a vignette.
    """
    rng = np.random.default_rng(0)
    canvas = create_skin_canvas()
    pigment_radius = 150 if structure == "streaks" else 170
    blend_color(canvas, BROWN_RGB, blur_region(pigment_radius > DISTANCE_FROM_CENTER, 2))
    if structure == "artifacts":
        blend_color(canvas, DARK_BROWN_RGB, generate_hairs(SHAPE, 4, rng))
        for center in rng.integers(150, 300, (12, 2)).tolist():
            cv2.circle(canvas, center, 3, (255, 255, 255), -1)
        canvas[DISTANCE_FROM_CENTER > 300] = 15
    elif structure != "none":
        blend_color(canvas, *generate_layer(structure, rng))
    return Lesion(np.clip(canvas + rng.normal(0, 1, (*SHAPE, 1)), 0, 255).astype(np.uint8), MASK)


def get_structure_mask(structure):
    """Return the mask of the area in which `render_lesion` places `structure`."""
    return RIGHT_BORDER_MASK if structure == "streaks" else SPOT_MASK
