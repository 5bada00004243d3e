"""Synthetic lesions with known masks and labels. They test the software, and give no estimate of accuracy.

A canvas is a (height, width, 3) float32 RGB image in the range 0 to 255. An opacity is a (height, width) array.
"""

import csv
import io

import cv2
import numpy as np
from numpy.random import Generator

from dermbof.core.random import RandomStream, create_rng
from dermbof.datasets.images import encode_image
from dermbof.io.serialization import Array

SKIN_RGB = (226, 184, 164)
BROWN_RGB = (160, 110, 74)
DARK_BROWN_RGB = (74, 46, 32)
VEIL_RGB = (104, 118, 146)
SCAR_RGB = (232, 214, 208)
PATTERNS = ("reticular", "globular", "cobblestone", "homogeneous", "parallel")
CRITERION_PROBABILITIES = {
    "pigment_network": (0.2, 0.8),
    "dots_globules": (0.3, 0.6),
    "streaks": (0.1, 0.5),
    "regression": (0.05, 0.4),
    "blue_whitish_veil": (0.08, 0.7),
}
"""The probability of each criterion in a nevus and in a melanoma. The classes overlap, so no classifier is perfect."""
_CRITERION_LABELS = dict.fromkeys(CRITERION_PROBABILITIES, ("absent", "present")) | {
    "pigment_network": ("typical", "atypical"),
    "dots_globules": ("absent", "atypical"),
}
"""The label of a lesion without and with each criterion."""


def generate_smooth_noise(shape: tuple[int, ...], scale: float, rng: Generator) -> Array:
    """Generate (height, width) noise with about unit variance and a correlation length of about `scale` pixels."""
    coarse = rng.standard_normal((int(shape[0] / scale) + 3, int(shape[1] / scale) + 3)).astype(np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def blend_color(canvas: Array, color: tuple[float, ...], opacity: Array) -> None:
    """Alpha-blend `color` into `canvas` in place. `opacity` is clipped to the range 0 to 1."""
    canvas += np.clip(opacity, 0, 1)[..., None] * (np.array(color, np.float32) - canvas)


def blur_region(region: Array, sigma: float) -> Array:
    """Return `region` as float32, blurred by a Gaussian with a standard deviation of `sigma` pixels."""
    return cv2.GaussianBlur(region.astype(np.float32), (0, 0), sigma)


def _generate_lattice(shape: tuple[int, ...], spacing: float, jitter: float, rng: Generator) -> tuple[Array, Array]:
    """Return the distance to the nearest point of a jittered hexagonal lattice, and the mask of its Voronoi edges."""
    rows, columns = np.mgrid[: int(shape[0] / spacing / 0.87) + 2, : int(shape[1] / spacing) + 2]
    points = np.stack([rows * 0.87, columns + rows % 2 / 2]) + rng.normal(0, jitter, (2, *rows.shape))
    y, x = np.round(points * spacing).astype(int).reshape(2, -1)
    is_inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
    seeds = np.ones(shape[:2], np.uint8)
    seeds[y[is_inside], x[is_inside]] = 0
    distance, labels = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)
    return distance, (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))


def generate_texture(
    pattern: str, shape: tuple[int, ...], rng: Generator, disorder: float = 0.12, size: float = 1
) -> Array:
    """Generate the pigment opacity of a global pattern.

    Parameters
    ----------
    pattern : str
        One of `PATTERNS`.
    shape : tuple of int
        The height and width.
    rng : Generator
    disorder : float
        The standard deviation of the lattice's jitter, relative to its spacing.
    size : float
        The scale factor of the pattern's elements.

    Returns
    -------
    ndarray, shape (height, width)
        Values from 0 to 1.
    """
    if pattern == "reticular":
        _, edges = _generate_lattice(shape, 11 * size, disorder, rng)
        return np.clip(2 * blur_region(edges, 0.9), 0, 1)
    if pattern == "globular":
        distance, _ = _generate_lattice(shape, 19 * size, 2 * disorder, rng)
        return blur_region(distance < 3.5 * size, 0.9)
    if pattern == "cobblestone":
        _, edges = _generate_lattice(shape, 20 * size, disorder, rng)
        return 1 - np.clip(3 * blur_region(edges, 1.3), 0, 1)
    if pattern == "parallel":
        y, x = np.mgrid[: shape[0], : shape[1]]
        angle = rng.uniform(0, np.pi)
        position = x * np.cos(angle) + y * np.sin(angle) + 1.5 * generate_smooth_noise(shape, 40, rng)
        return blur_region(np.sin(position * 2 * np.pi / (16 * size)) > 0.4, 1)
    return np.clip(0.4 + 0.08 * generate_smooth_noise(shape, 30, rng), 0, 1)


def generate_hairs(shape: tuple[int, ...], count: int, rng: Generator) -> Array:
    """Generate the opacity of `count` long, slightly curved hairs."""
    layer = np.zeros(shape[:2], np.uint8)
    offsets = np.linspace(-0.6, 0.6, 40)[:, None] * max(shape)
    for _ in range(count):
        angle = rng.uniform(0, np.pi)
        center = rng.uniform(0.2, 0.8, 2) * shape[1::-1]
        tangent, normal = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        points = center + offsets * tangent + offsets**2 * normal * rng.normal(0, 0.4 / max(shape))
        cv2.polylines(layer, [points.astype(np.int32)], False, 255, 2, cv2.LINE_AA)
    return blur_region(layer, 0.6) / 255


def add_camera_noise(canvas: Array, rng: Generator) -> Array:
    """Return `canvas` as a uint8 image, with a random colour cast and Gaussian noise."""
    noisy = canvas * rng.normal(1, 0.025, 3) + rng.normal(0, 2, canvas.shape[:2])[..., None]
    return np.clip(noisy, 0, 255).astype(np.uint8)


def generate_lesion(criteria: set[str], rng: Generator, shape: tuple[int, int] = (288, 384)) -> tuple[Array, Array]:
    """Generate the image and mask of a lesion.

    Parameters
    ----------
    criteria : set of str
        The keys of `CRITERION_PROBABILITIES` that are present. Every lesion has a pigment network; `pigment_network`
        makes it atypical.
    rng : Generator
    shape : (int, int)
        The height and width.

    Returns
    -------
    rgb : ndarray of uint8, shape (height, width, 3)
    mask : ndarray of bool, shape (height, width)
    """
    center = np.array(shape) * rng.uniform(0.46, 0.54, 2)
    y, x = np.mgrid[: shape[0], : shape[1]] - center[:, None, None]
    angle = np.arctan2(y, x)
    outline = 1 + sum(
        rng.normal(0, 0.09 / harmonic) * np.cos(harmonic * angle + rng.uniform(0, 7)) for harmonic in range(2, 7)
    )
    radius = np.hypot(y, x / 1.2) / (outline * min(shape) * (rng.uniform(0.26, 0.37) + 0.008 * len(criteria)))
    mask = radius < 1
    opacity = blur_region(mask, 3)
    canvas = np.array(SKIN_RGB, np.float32) + 3 * generate_smooth_noise(shape, 50, rng)[..., None]
    blend_color(canvas, BROWN_RGB, opacity * (rng.uniform(0.7, 0.95) + 0.08 * generate_smooth_noise(shape, 35, rng)))
    if "pigment_network" in criteria:
        network = generate_texture("reticular", shape, rng, disorder=0.3, size=1.4)
        blend_color(canvas, DARK_BROWN_RGB, opacity * network * (0.6 + 0.25 * generate_smooth_noise(shape, 40, rng)))
    else:
        blend_color(canvas, DARK_BROWN_RGB, opacity * generate_texture("reticular", shape, rng, disorder=0.1) * 0.4)
    if "dots_globules" in criteria:
        globules = generate_texture("globular", shape, rng)
        region = (radius < 0.9) & (generate_smooth_noise(shape, 50, rng) > 0)
        blend_color(canvas, DARK_BROWN_RGB, globules * blur_region(region, 1))
    if "streaks" in criteria:
        streaks = (np.cos(44 * angle) > 0.6) & (np.cos(angle + rng.uniform(0, 7)) > 0) & (abs(radius - 0.92) < 0.14)
        blend_color(canvas, DARK_BROWN_RGB, 0.9 * blur_region(streaks, 0.8))
    for criterion, color in (("regression", SCAR_RGB), ("blue_whitish_veil", VEIL_RGB)):
        if criterion in criteria:
            offset = rng.normal(0, 0.08 * min(shape), 2)
            distance = np.hypot(y - offset[0], x - offset[1]) + 6 * generate_smooth_noise(shape, 25, rng)
            region = (distance < 0.15 * min(shape)) & (radius < 0.85)
            blend_color(canvas, color, rng.uniform(0.6, 0.9) * blur_region(region, 5))
    blend_color(canvas, DARK_BROWN_RGB, 0.8 * generate_hairs(shape, int(rng.integers(0, 4)), rng))
    return add_camera_noise(canvas, rng), mask


def generate_tile(pattern: str, rng: Generator, side: int = 96) -> Array:
    """Generate a square RGB tile of one of `PATTERNS`. Its colour, contrast and scale are independent of `pattern`."""
    shape = (side, side)
    canvas = (
        np.array(BROWN_RGB, np.float32) * rng.uniform(0.8, 1.25) + 6 * generate_smooth_noise(shape, 30, rng)[..., None]
    )
    pigment = generate_texture(pattern, shape, rng, disorder=rng.uniform(0.08, 0.3), size=rng.uniform(0.75, 1.35))
    blend_color(canvas, DARK_BROWN_RGB, pigment * rng.uniform(0.15, 0.8))
    return add_camera_noise(canvas, rng)


def generate_lesion_files(count: int, seed: int, shape: tuple[int, int] = (288, 384)) -> dict[str, bytes]:
    """Generate the images, masks and `lesions.csv` of `count` lesions, as file contents by relative path.

    Every third lesion is a melanoma.
    """
    files = {}
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["id", "image", "mask", "melanoma", *CRITERION_PROBABILITIES])
    for index in range(count):
        rng = create_rng(seed, RandomStream.SYNTHETIC_LESION, index)
        label = int(index % 3 == 0)
        criteria = {
            name for name, probabilities in CRITERION_PROBABILITIES.items() if rng.random() < probabilities[label]
        }
        rgb, mask = generate_lesion(criteria, rng, shape)
        lesion_id = f"synthetic_{index:03}"
        image_path = f"images/{lesion_id}.png"
        mask_path = f"masks/{lesion_id}_segmentation.png"
        files[image_path] = encode_image(rgb, ".png")
        files[mask_path] = encode_image(mask, ".png")
        criterion_labels = (labels[name in criteria] for name, labels in _CRITERION_LABELS.items())
        writer.writerow([lesion_id, image_path, mask_path, label, *criterion_labels])
    return files | {"lesions.csv": table.getvalue().encode()}


def generate_tile_files(count_per_class: int, seed: int) -> dict[str, bytes]:
    """Generate a directory of `count_per_class` tiles for each of `PATTERNS`, as file contents by relative path."""
    files = {}
    for pattern in PATTERNS:
        for index in range(count_per_class):
            tile = generate_tile(pattern, create_rng(seed, pattern, index))
            files[f"{pattern}/synthetic_{pattern}_{index:03}.png"] = encode_image(tile, ".png")
    return files
