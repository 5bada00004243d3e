"""Wighton's pixel classification, fitted to masks of lesions, of hair or of any other structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dermbof.config.schema import Config
from dermbof.core.errors import InputError
from dermbof.core.random import RandomStream, create_rng
from dermbof.datasets.images import downscale_image, resize_mask
from dermbof.encoding.gaussians import ProjectedGaussians
from dermbof.io.serialization import Array
from dermbof.models.persistence import PIXEL_MODEL, read_model_file, serialize_model
from dermbof.patterns.filter_banks import PixelDescriptor
from dermbof.preprocess.base import ImageStep

MIN_PIXELS_PER_CLASS, MAX_PIXELS_PER_CLASS = 4, 200
"""The bounds on the sample size for one class of one image."""
MAX_TRAINING_PIXELS = 200_000


def get_pixel_descriptor(config: Config) -> PixelDescriptor:
    """Return the config's only descriptor, or raise InputError unless that is a pixel descriptor."""
    descriptor = config.descriptor[0].descriptor
    if len(config.descriptor) > 1 or not isinstance(descriptor, PixelDescriptor):
        raise InputError("descriptor: pixel labelling takes one descriptor of pixels, scale_space or textons")
    return descriptor


def compute_pixel_features(config: Config, rgb: Array) -> Array:
    """Compute (height, width, d) features of the image `rgb`, after scaling it to `max_side` and preprocessing it."""
    rgb = downscale_image(rgb, config.max_side)
    for step in config.preprocess:
        if not isinstance(step, ImageStep):
            raise InputError(
                f"preprocess: pixel labelling cannot use {step.get_type_name()}, which needs a mask or moves pixels"
            )
        rgb = step.transform_image(rgb)
    planes = [plane for _, plane in get_pixel_descriptor(config).compute_feature_planes(rgb)]
    return np.moveaxis(np.array(planes), 0, 2)


class LabelledPixels(NamedTuple):
    """Pixels sampled from inside and outside one mask. `weights` restore each class's fraction of the image."""

    features: Array
    labels: Array
    weights: Array


def sample_pixels(config: Config, image_id: str, rgb: Array, mask: Array, image_count: int) -> LabelledPixels:
    """Sample training pixels from one image.

    Parameters
    ----------
    config : Config
    image_id : str
        Seeds the random sampling, together with `config.seed`.
    rgb, mask : ndarray
    image_count : int
        The number of images that share `MAX_TRAINING_PIXELS`.
    """
    features = compute_pixel_features(config, rgb)
    is_inside = resize_mask(mask, features.shape).ravel()
    rng = create_rng(config.seed, RandomStream.PIXEL_SAMPLE, image_id)
    pixel_count = max(MIN_PIXELS_PER_CLASS, min(MAX_PIXELS_PER_CLASS, MAX_TRAINING_PIXELS // (2 * image_count)))
    indices = np.concatenate(
        [rng.permutation(np.flatnonzero(is_class))[:pixel_count] for is_class in (~is_inside, is_inside)]
    )
    labels = is_inside[indices].astype(int)
    class_fractions = np.array([1 - is_inside.mean(), is_inside.mean()])
    weights = class_fractions[labels] / np.bincount(labels)[labels]
    return LabelledPixels(features[np.unravel_index(indices, features.shape[:2])], labels, weights)


@dataclass(frozen=True)
class PixelClassifier:
    """Linear discriminant analysis of pixel features, with a Gaussian per class.

    Attributes
    ----------
    config : Config
    gaussians : ProjectedGaussians
    bit_depth : int or None
        The bit depth of the 16-bit training files that did not declare one.
    for_model_format_1_or_2 : bool
        Whether the model was loaded from a file of format 1 or 2, and needs images to be decoded as for that format.
    """

    config: Config
    gaussians: ProjectedGaussians
    bit_depth: int | None = None
    for_model_format_1_or_2: bool = False

    @classmethod
    def fit(cls, config: Config, pixel_samples: Sequence[LabelledPixels]) -> "PixelClassifier":
        """Fit to the result of `sample_pixels` for each training image."""
        features, labels, weights = map(np.concatenate, zip(*pixel_samples, strict=True))
        if len(np.unique(labels)) < 2:
            raise InputError("the training masks are all empty or all full, so one class has no pixels")
        return cls(config, ProjectedGaussians.fit(features, labels, weights))

    def predict_from_features(self, features: Array, shape: tuple[int, ...]) -> Array:
        """Predict the boolean mask of an image of `shape` from the `features` of `compute_pixel_features`."""
        log_posteriors = self.gaussians.compute_log_posteriors(features.reshape(-1, features.shape[2]))
        log_odds = (log_posteriors[:, 1] - log_posteriors[:, 0]).reshape(features.shape[:2]).astype(np.float32)
        return cv2.resize(log_odds, shape[1::-1]) > 0

    def predict(self, rgb: Array) -> Array:
        """Predict the boolean mask of the image `rgb`."""
        return self.predict_from_features(compute_pixel_features(self.config, rgb), rgb.shape)

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""
        return serialize_model(PIXEL_MODEL, self.config, self.gaussians, self.bit_depth)

    @classmethod
    def load(cls, path: Path) -> "PixelClassifier":
        """Load a model file that the command `pixels` wrote."""
        file = read_model_file(path, PIXEL_MODEL)
        return cls(file.pipeline.config, file.state, file.bit_depth, for_model_format_1_or_2=file.format_version <= 2)
