"""A sample table with fixed random bags, for tests of fitting that need no images."""

from dataclasses import dataclass

import numpy as np

from dermbof.cache import Cache
from dermbof.config.loader import validate_config
from dermbof.datasets.records import Record
from dermbof.datasets.target import EncodedTarget
from dermbof.encoding.bags import BagChunk, ChunkedBags
from dermbof.encoding.pixel_labels import PixelLabels
from dermbof.encoding.pooled import Pooled
from dermbof.features.samples import SampleTable
from dermbof.model_selection.search import build_grid_search

ALL_INDICES = np.arange(36)
Y = (ALL_INDICES % 3 == 0).astype(int)
TARGET = EncodedTarget(("a", "b"), Y)
_rng = np.random.default_rng(0)
FEATURES = {
    "color": _rng.normal(1.5 * Y[:, None, None], 1, (36, 4, 3)),
    "laws": _rng.normal(0, 9, (36, 4, 7)),
    "glcm": _rng.normal(0.3 * Y[:, None, None], 1, (36, 4, 2)),
}
"""Arrays of shape (samples, patches, features). `color` has a strong signal, `glcm` a weak one, and `laws` none."""


@dataclass(frozen=True)
class FixedBagTable(SampleTable):
    """A sample table that reads its bags from `FEATURES` instead of the cache."""

    def load_bags(self, specs, indices=None):
        features = FEATURES[specs[0].descriptor.get_type_name()]
        chunk = BagChunk.from_arrays(list(features if indices is None else features[indices]))
        return ChunkedBags(chunk.counts, lambda: iter([chunk]))

    def count_features(self, specs):
        return FEATURES[specs[0].descriptor.get_type_name()].shape[2]

    def select_features(self, specs):
        return self


def create_samples(cache_directory):
    ids = list(map(str, ALL_INDICES))
    return FixedBagTable(
        records=[Record(sample_id, "") for sample_id in ids],
        image_keys=ids,
        groups=ALL_INDICES,
        classes=TARGET,
        feature_cache=Cache.from_options(cache_directory, None),
    )


def record_encoder_fits(monkeypatch):
    """Return a list that receives the type name and the training indices of each `pooled` and `pixel_labels` fit."""
    fits = []
    for encoding in (Pooled, PixelLabels):

        def fit(self, training_bags, codebook_size, rng, original_fit=encoding.fit):
            fits.append((self.get_type_name(), training_bags.train_indices.tolist()))
            return original_fit(self, training_bags, codebook_size, rng)

        monkeypatch.setattr(encoding, "fit", fit)
    return fits


def create_search(**overrides):
    raw_config = {"dataset": ".", "encoding": "pooled", "classifier": "gaussian"} | overrides
    return build_grid_search(raw_config, validate_config(raw_config))
