"""Multiple-instance learning (MIL), reduced to single-instance learning by instance prototypes (Situ).

An instance is one vector of a bag. A concept is an instance that is selected as a prototype of a class.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import Encoder, Encoding
from dermbof.encoding.kmeans import compute_squared_distances
from dermbof.encoding.scaling import PatchPreprocessor
from dermbof.io.serialization import Array

MAX_INSTANCE_COUNT = 10_000
MAX_CANDIDATE_COUNT = 500
MAX_INSTANCE_Z_SCORE = 5
SIMILARITY_SCALE = 4
"""Multiplies the similarities, which are in [0, 1], so that they vary about as much as a standardised feature."""


def _compute_similarity(points: Array, concepts: Array) -> Array:
    """Compute the (n, concepts) similarities exp(−|x − c|² / d) of standardised d-dimensional points."""
    return np.exp(-compute_squared_distances(points, concepts) / points.shape[1])


def compute_diverse_density(similarity: Array, bag_sizes: Array, is_positive: Array) -> Array:
    """Compute the log likelihood that a candidate concept occurs in every positive bag and in no negative bag.

    With s a bag's maximum similarity to the candidate, clipped to [0.01, 0.99], it is the mean of log(s) over the
    positive bags plus the mean of log(1 − s) over the negative bags. The two classes therefore have equal weight.

    Parameters
    ----------
    similarity : (instances, candidates) array
        Values in [0, 1], with the instances of each bag in consecutive rows.
    bag_sizes : (bags,) int array
        All must be positive.
    is_positive : (bags,) bool array

    Returns
    -------
    (candidates,) array
    """
    bag_offsets = np.cumsum(bag_sizes) - bag_sizes
    bag_similarity = np.clip(np.maximum.reduceat(similarity, bag_offsets), 0.01, 0.99)
    return np.log(bag_similarity[is_positive]).mean(axis=0) + np.log(1 - bag_similarity[~is_positive]).mean(axis=0)


@dataclass(frozen=True)
class MilEncoder(Encoder, name="mil", version=1, field_keys={"preprocessor": "space"}):
    """Encodes a bag as d + concepts values per class.

    The first d values are the mean of the bag's instances, each weighted by its squared mean similarity to the class's
    concepts. The other values are the bag's maximum similarity to each concept, times `SIMILARITY_SCALE`.

    Attributes
    ----------
    preprocessor : PatchPreprocessor
    concepts : (classes, concepts, d) array
        A binary task has only the concepts of the positive class.
    """

    preprocessor: PatchPreprocessor
    concepts: Array

    def encode_chunk(self, chunk: BagChunk) -> Array:
        points = np.clip(self.preprocessor.transform(chunk.features), -MAX_INSTANCE_Z_SCORE, MAX_INSTANCE_Z_SCORE)
        blocks = []
        for class_concepts in self.concepts:
            similarity = _compute_similarity(points, class_concepts)
            confidence = similarity.mean(axis=1, keepdims=True) ** 2 + 1e-300
            blocks.append(chunk.average_by_bag(confidence * points) / chunk.average_by_bag(confidence))
            blocks.append(SIMILARITY_SCALE * np.maximum.reduceat(similarity, chunk.get_bag_offsets()))
        return np.hstack(blocks)


class Mil(Encoding):
    """Multiple-instance learning, in which a lesion is a bag and its patches or regions are the instances.

    Diverse density selects prototype instances (concepts) for each class. A lesion's vector holds the mean of its
    instances, weighted by their similarity to the concepts, and its maximum similarity to each concept.
    """

    is_supervised: ClassVar[bool] = True
    concepts: int = Field(10, ge=1, le=100, description="The number of prototype instances per class.")

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> MilEncoder:
        """For each class, select the sampled instances with the highest diverse density as its concepts."""
        sample = training.sample_features(MAX_INSTANCE_COUNT, rng, include_every_bag=True)
        preprocessor, points = PatchPreprocessor.fit(sample.features, self.compress)
        instance_labels = training.y[sample.get_bag_indices()]
        class_count = training.y.max() + 1
        positive_labels = range(class_count) if class_count > 2 else [1]
        concepts = []
        for label in positive_labels:
            candidates = points[rng.permutation(np.flatnonzero(instance_labels == label))[:MAX_CANDIDATE_COUNT]]
            similarity = _compute_similarity(points, candidates)
            density = compute_diverse_density(similarity, sample.counts, training.y == label)
            # If there are fewer candidates than concepts, `resize` repeats them.
            concepts.append(candidates[np.resize(np.argsort(-density, kind="stable"), self.concepts)])
        return MilEncoder(preprocessor, np.array(concepts))
