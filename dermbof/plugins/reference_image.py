"""A fixed synthetic lesion on which plug-in descriptors are tested.

Model files store the resulting features, so its pixels must never change.
"""

import numpy as np

from dermbof.datasets.lesion import Lesion

SKIN_RGB = np.array([215, 170, 150])
PIGMENT_RGB = np.array([70, 45, 40])


def create_reference_lesion(delta: int) -> Lesion:
    """Create a dark ellipse with concentric rings and noise, in a square at least three patches of `delta` wide."""
    side = max(192, 3 * delta)
    y, x = np.mgrid[:side, :side]
    # Integer arithmetic gives the same pixels on every machine. `squared_radius` is 100 on the border.
    squared_radius = (625 * (2 * x - side) ** 2 + 900 * (2 * y - side) ** 2) // (4 * side * side)
    pigment = np.clip(130 - squared_radius, 0, 100) * (6 + squared_radius // 7 % 3) // 8
    noise = ((x * x + 3 * y * y + x * y)[..., None] * np.array([7, 11, 13]) + x[..., None]) % 61 - 30
    rgb = SKIN_RGB + (PIGMENT_RGB - SKIN_RGB) * pigment[..., None] // 100 + noise
    return Lesion(np.clip(rgb, 0, 255).astype(np.uint8), squared_radius < 100)
