"""Auto-context features: the input of the segmenter's perceptrons, given a previous probability map (Tu and Bai 2010).

Lengths are in pixels of the planes of `SkinContrast`. Every feature lies roughly between −3 and 3, and none is an
absolute colour. The order of the features is that of the stored weights.
"""

import cv2
import numpy as np

from dermbof.io.serialization import Array
from dermbof.preprocess.filters import blur_plane
from dermbof.segmentation.initial_mask import SkinContrast, compute_position_terms

RESIDUAL_SCALE = 6
"""In units of L*a*b*. Larger residuals are compressed, because black is no stronger evidence of a lesion than brown."""
COVARIANCE_RIDGE = 0.5
"""Added to the diagonal of a covariance matrix, so that it is invertible."""


def _downsample_plane(plane: Array, factor: int) -> Array:
    size = (plane.shape[1] // factor, plane.shape[0] // factor)
    return cv2.resize(plane.astype(np.float32, copy=False), size, interpolation=cv2.INTER_AREA)


def _fit_gaussian(colors: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean and the regularised covariance of (3, n) `colors`."""
    weights = weights / (weights.sum() + 1e-6)
    mean = colors @ weights
    centered = colors - mean[:, None]
    return mean, (centered * weights) @ centered.T + COVARIANCE_RIDGE * np.eye(3, dtype=np.float32)


def _compute_squared_mahalanobis(colors: Array, mean: Array, covariance: Array) -> Array:
    return np.square(np.linalg.inv(np.linalg.cholesky(covariance)) @ (colors - mean[:, None])).sum(axis=0)


def compute_pixel_features(contrast: SkinContrast, probability: Array, factor: int) -> Array:
    """Compute the features of each pixel.

    Parameters
    ----------
    contrast : SkinContrast
    probability : 2-D array
        The previous estimate of each pixel's lesion probability, at any resolution.
    factor : int
        The factor by which the planes of `contrast` are downsampled.

    Returns
    -------
    (feature_count, height // factor, width // factor) float32 array
    """

    def blur(plane: Array, sigma: float) -> Array:
        return blur_plane(plane, sigma / factor)

    field = _downsample_plane(contrast.field, factor)
    shape = field.shape
    difference = _downsample_plane(contrast.difference, factor)
    residuals = np.array([_downsample_plane(plane, factor) for plane in contrast.residuals]) * field
    probability = cv2.resize(probability.astype(np.float32), shape[::-1])

    # Appearance: the residuals, their ratio to the threshold, the texture, and the position.
    compressed = np.sign(residuals) * np.log1p(np.abs(residuals) / RESIDUAL_SCALE)
    threshold_ratio = np.log((difference + 1) / np.float32(contrast.threshold + 1))
    roughness = np.log(blur(np.abs(residuals[0] - blur(residuals[0], 2)), 3) + np.float32(0.1))
    fine_texture = np.log(blur(_downsample_plane(contrast.fine_texture, factor), 3) + np.float32(0.5))
    position_terms, _, _ = compute_position_terms(*shape)
    features = [*compressed, *(blur(plane, 4) for plane in compressed)]
    features += [threshold_ratio, blur(threshold_ratio, 2), blur(threshold_ratio, 6)]
    features += [roughness, roughness - roughness.mean(), fine_texture - fine_texture.mean()]
    features += [position_terms[-1], blur(field, 4)]
    # A pale lesion that fills the image appears as curvature of the skin model.
    skin_planes = [_downsample_plane(plane, factor) for plane in contrast.skin_model]
    features += [(plane - plane.mean()) / 3 for plane in skin_planes]

    # Colour, relative to Gaussian models of the lesion and the skin that are weighted by `probability`.
    colors = residuals.reshape(3, -1)
    lesion_mean, lesion_covariance = _fit_gaussian(colors, (probability * field).ravel())
    skin_mean, skin_covariance = _fit_gaussian(colors, ((1 - probability) ** 2 * field).ravel())
    color_axis = lesion_mean - skin_mean
    projection = color_axis @ (colors - skin_mean[:, None]) / (color_axis @ color_axis + 1)
    projection = np.clip(projection, -0.5, 2).reshape(shape)
    skin_distance = _compute_squared_mahalanobis(colors, skin_mean, skin_covariance)
    lesion_distance = _compute_squared_mahalanobis(colors, lesion_mean, lesion_covariance)
    distance_ratio = np.log((skin_distance + 1) / (lesion_distance + 1)).reshape(shape) / 2
    local_difference = blur(difference * probability, 8) / (blur(probability, 8) + np.float32(0.01))
    features += [projection, blur(projection, 3), blur(distance_ratio, 1), blur(distance_ratio, 4)]
    features.append(np.log((difference + 1) / (local_difference + 1)))

    # Context: the probability in neighbourhoods of four sizes.
    area_fraction = float(probability.mean())
    lesion_radius = factor * np.sqrt(area_fraction * probability.size / np.pi)
    features += [2 * blur(probability, sigma) - 1 for sigma in (1.5, 4, 10, 2 + 0.5 * lesion_radius)]

    # Constant per image: the lesion's size, contrast and hue, and the colour variances of the lesion and the skin.
    axis_length = np.linalg.norm(color_axis) + 1
    constants = [3 * np.sqrt(area_fraction) - 1.5, np.log(axis_length / 15), *(color_axis / axis_length)]
    constants += [np.log(np.trace(covariance) / 20) / 2 for covariance in (lesion_covariance, skin_covariance)]
    features += [np.full(shape, value) for value in constants]
    return np.array(features, np.float32)
