"""The encoding `roc_thresholds`."""

import numpy as np

from dermbof.encoding.bags import BagChunk, ChunkedBags, TrainingBags
from dermbof.patterns.trainable import CANDIDATE
from dermbof.supervised_encoding.roc_thresholds import RocThresholds


def test_thresholds_isolate_the_feature_region_that_only_positive_bags_occupy():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    features = rng.uniform(size=(60, 16, 2))
    features[(features > 0.55).all(axis=2)] *= (1, 0.5)
    features[y == 1, 0] = 0.9
    bags = np.dstack([np.full((60, 16), CANDIDATE), features])
    chunk = BagChunk.from_arrays(list(bags))._replace(patches=np.ones((960, 3)))
    training_bags = TrainingBags(ChunkedBags(chunk.counts, lambda: iter([chunk])), np.arange(60), y)
    encoder = RocThresholds().fit(training_bags, 0, rng)
    # A positive bag has 1 of 16 patches above both thresholds, and is encoded as the square root of that fraction.
    assert encoder.encode_chunk(chunk)[:, 0].tolist() == (y / 4).tolist()
