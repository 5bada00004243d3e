"""Classification of each vector of a bag, with a model fitted on image-level labels (Wighton 2011)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import Encoder, Encoding
from dermbof.encoding.gaussians import ProjectedGaussians
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array

MAX_INSTANCE_COUNT = 60_000


@dataclass(frozen=True)
class LabelFractionEncoder(
    Encoder, name="label shares", version=1, field_keys={"preprocessor": "space", "instance_classifier": "labeller"}
):
    """Encodes a bag as 2·classes values in [0, 1].

    The first half is the fraction of its instances for which each class is the most probable. The second half is the
    mean posterior probability of each class.
    """

    preprocessor: PatchPreprocessor
    instance_classifier: ProjectedGaussians

    def encode_chunk(self, chunk: BagChunk) -> Array:
        points = self.preprocessor.transform(chunk.features)
        posteriors = softmax(self.instance_classifier.compute_log_posteriors(points), axis=1)
        is_most_probable = posteriors == posteriors.max(axis=1, keepdims=True)
        return chunk.average_by_bag(np.hstack([is_most_probable, posteriors]))


class PixelLabels(Encoding):
    """Classifies each pixel or patch by linear discriminant analysis and a Gaussian maximum a posteriori rule.

    In training, each has its image's label. A lesion's vector is the fraction of them that is assigned to each class.
    """

    is_supervised: ClassVar[bool] = True
    is_signed: ClassVar[bool] = False

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> LabelFractionEncoder:
        sample = training.sample_features(MAX_INSTANCE_COUNT, rng, include_every_bag=True)
        preprocessor, points = PatchPreprocessor.fit(sample.features, self.compress)
        bag_indices = sample.get_bag_indices()
        instance_labels = training.y[bag_indices]
        # All classes have equal total weight, and so do all lesions of a class, regardless of their area.
        weights = 1 / (sample.counts[bag_indices] * np.bincount(training.y)[instance_labels])
        return LabelFractionEncoder(preprocessor, ProjectedGaussians.fit(points, instance_labels, weights))
