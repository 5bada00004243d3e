"""Random changes of orientation, magnification, colour and sharpness, applied to a batch on its device.

The parameters are drawn with NumPy, so an image's augmentation depends neither on the device nor on its batch.
"""

import numpy as np
import torch
from torch.nn import functional

from dermbof.io.serialization import Array

PARAMETER_COUNT = 13
MIN_ZOOM, MAX_ZOOM = 0.8, 1.4
MAX_ASPECT_RATIO = 1.2
MAX_SHIFT = 0.12
"""As a fraction of half the image's side."""
MAX_CHANNEL_GAIN, MAX_EXPOSURE, MAX_GAMMA, MAX_CONTRAST, MAX_SATURATION = 1.12, 1.2, 1.25, 1.35, 1.4
"""The largest factor, up or down, of each photometric change at `color_jitter` 1."""
MAX_SHARPENING = 1.0
"""The largest multiple of the image's high frequencies that is added or removed at `color_jitter` 1."""
FLIP_AXES = ((), (-1,), (-2,), (-2, -1))
"""The four flips over which a test image is averaged."""


def sample_parameters(count: int, color_jitter: float, rng: np.random.Generator) -> Array:
    """Draw the parameters of `count` augmentations.

    Returns
    -------
    (count, PARAMETER_COUNT) float32 array
        A 2×3 affine matrix from output to input coordinates in [−1, 1]; three channel gains; γ; the factors of
        contrast and saturation; and the amount of sharpening, which blurs if it is negative.
    """

    def sample_factors(maximum: float, *shape: int) -> Array:
        return maximum ** rng.uniform(-1, 1, (count, *shape))

    angle = rng.uniform(0, 2 * np.pi, count)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
    zoom = MIN_ZOOM * (MAX_ZOOM / MIN_ZOOM) ** rng.random(count)
    stretch = np.sqrt(sample_factors(MAX_ASPECT_RATIO))
    axis_scales = np.column_stack([stretch * rng.choice([-1, 1], count), 1 / stretch]) / zoom[:, None]
    shift = rng.uniform(-MAX_SHIFT, MAX_SHIFT, (count, 2, 1))
    affine = np.concatenate([axis_scales[:, :, None] * rotation, shift], axis=2)

    gains = sample_factors(MAX_CHANNEL_GAIN, 3) * sample_factors(MAX_EXPOSURE, 1)
    factors = np.column_stack([gains, *map(sample_factors, (MAX_GAMMA, MAX_CONTRAST, MAX_SATURATION))])
    sharpening = np.maximum(color_jitter * rng.uniform(-MAX_SHARPENING, MAX_SHARPENING, count), -1)
    return np.column_stack([affine.reshape(count, 6), factors**color_jitter, sharpening]).astype(np.float32)


def convert_pixels(images: torch.Tensor) -> torch.Tensor:
    """Convert (batch, size, size, 3) uint8 images to (batch, 3, size, size) values in [0, 1]."""
    return images.permute(0, 3, 1, 2).float() / 255


def _blur_images(images: torch.Tensor) -> torch.Tensor:
    """Convolve with the 3×3 binomial kernel."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2] + 2 * padded[..., 1:-1] + padded[..., 2:]
    return (rows[..., :-2, :] + 2 * rows[..., 1:-1, :] + rows[..., 2:, :]) / 16


def _warp_images(images: torch.Tensor, affine: torch.Tensor) -> torch.Tensor:
    """Resample bilinearly, with reflected borders."""
    size = images.shape[-1]
    coordinates = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x_axis, y_axis, origin = affine[:, None, None].unbind(-1)
    grid = coordinates[:, None] * x_axis + (coordinates[:, None, None] * y_axis + origin)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def augment_images(images: torch.Tensor, parameters: torch.Tensor) -> torch.Tensor:
    """Augment (batch, 3, size, size) `images` in [0, 1], each with its row of `sample_parameters`."""
    affine, photometric = parameters.split([6, PARAMETER_COUNT - 6], dim=1)
    gains, gamma, contrast, saturation, sharpening = photometric[:, :, None, None].split([3, 1, 1, 1, 1], dim=1)
    images = _warp_images(images, affine.reshape(-1, 2, 3))
    images = torch.lerp(_blur_images(images), images, 1 + sharpening)
    images = torch.lerp(images.mean((2, 3), keepdim=True), images, contrast)
    images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
    return (gains * images.clamp(1e-4, 1) ** gamma).clamp(max=1)
