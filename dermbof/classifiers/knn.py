"""The k-nearest-neighbour classifier, with the histogram distances of Barata et al."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import Classifier, FittedClassifier, convert_votes_to_log_odds
from dermbof.classifiers.distances import (
    compute_chi_square,
    compute_kolmogorov,
    compute_kullback_leibler,
    compute_squared_euclidean,
)
from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

DISTANCES = {
    "euclidean": compute_squared_euclidean,
    "chi_square": compute_chi_square,
    "kolmogorov": compute_kolmogorov,
    "kullback_leibler": compute_kullback_leibler,
}
SLOW_SAMPLE_COUNT = 6000
"""Above this training set size, the user is warned about the quadratic run time."""
QUERY_CHUNK_SIZE = 256
TIE_BREAK_WEIGHT = 1e-4
"""The weight with which the inverse distances to each class's nearest sample are mixed into the vote fractions."""


@dataclass(frozen=True)
class FittedKnn(FittedClassifier, name="neighbours", version=1):
    """The training set of a kNN classifier.

    Attributes
    ----------
    k : int
    distance : str
        A key of `DISTANCES`.
    vectors : (n, d) float32 array
    votes : (n, classes) array
        Each training sample's weight in the column of its class, and 0 in the others.
    """

    k: int
    distance: str
    vectors: Array
    votes: Array

    def _compute_vote_fractions(self, x: Array) -> Array:
        """Compute each class's fraction of the weight of the k nearest neighbours, with shape (len(x), classes)."""
        distances = DISTANCES[self.distance](x, self.vectors)
        neighbor_indices = np.argpartition(distances, self.k - 1, axis=1)[:, : self.k]
        vote_sums = self.votes[neighbor_indices].sum(axis=1)
        vote_fractions = vote_sums / vote_sums.sum(axis=1, keepdims=True)
        # Tied votes are frequent, and would coarsen the ROC curve. Each class's nearest sample breaks the tie.
        min_distances = np.column_stack([distances[:, class_votes > 0].min(axis=1) for class_votes in self.votes.T])
        inverse_distances = 1 / (np.maximum(min_distances, 0).astype(float) + 1e-9)
        tie_break_fractions = inverse_distances / inverse_distances.sum(axis=1, keepdims=True)
        return vote_fractions + TIE_BREAK_WEIGHT * (tie_break_fractions - vote_fractions)

    def decision_function(self, x: Array) -> Array:
        """Compute the log odds of the vote fractions, smoothed by half a vote, with shape (n, 1 or classes)."""
        vote_fractions = [
            self._compute_vote_fractions(x[start : start + QUERY_CHUNK_SIZE])
            for start in range(0, len(x), QUERY_CHUNK_SIZE)
        ]
        return convert_votes_to_log_odds(np.concatenate(vote_fractions), 0.5 / self.k)


class Knn(Classifier):
    """A vote of the k nearest training lesions, each counted with its class's weight."""

    k: int = Field(11, ge=1, description="The number of neighbours.")
    distance: Literal["euclidean", "chi_square", "kolmogorov", "kullback_leibler"] = Field(
        "euclidean", description="The distance between two vectors. `kullback_leibler` is the symmetrised divergence."
    )

    def requires_nonnegative_features(self) -> bool:
        return self.distance in ("chi_square", "kullback_leibler")

    def check_training_size(self, sample_count: int) -> str | None:
        if self.k > sample_count:
            raise InputError(f"knn: k={self.k} exceeds the {sample_count} images of a training fold")
        if sample_count > SLOW_SAMPLE_COUNT:
            return f"The run time of kNN is quadratic in the number of training images, which is {sample_count}."
        return None

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> FittedKnn:
        votes = np.eye(y.max() + 1)[y] * weights[:, None]
        return FittedKnn(min(self.k, len(x)), self.distance, x, votes)
