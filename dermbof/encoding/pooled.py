"""Pooling of each feature over a bag's patches, without a codebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dermbof.core.component import ensure_list
from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import Encoder, Encoding
from dermbof.encoding.scaling import Compression, Standardizer, compress_features
from dermbof.io.serialization import Array

MAX_Z_SCORE = 4.0
"""Standardised values are clipped to this magnitude, so that one outlying feature cannot dominate a vector."""
Statistic = Literal["mean", "std", "min", "max"]


def _pool_features(statistics: Sequence[Statistic], compression: Compression, chunk: BagChunk) -> Array:
    """Compute the (bags, statistics·d) float32 statistics of each bag's compressed features."""
    values = compress_features(chunk.features, compression)
    means = chunk.average_by_bag(values)
    blocks = []
    for statistic in statistics:
        if statistic == "mean":
            blocks.append(means)
        elif statistic == "std":
            residuals = values - means.astype(np.float32)[chunk.get_bag_indices()]
            blocks.append(np.sqrt(chunk.average_by_bag(residuals**2)))
        else:
            reduction = np.minimum if statistic == "min" else np.maximum
            blocks.append(reduction.reduceat(values, chunk.get_bag_offsets()))
    return np.hstack(blocks, dtype=np.float32)


@dataclass(frozen=True)
class PooledEncoder(Encoder, name="pooled", version=1):
    """Encodes a bag as the `statistics` of each feature, standardised and clipped to ±`MAX_Z_SCORE`.

    Statistics that were constant in training are dropped, so a vector has at most statistics·d values.
    """

    statistics: Sequence[Statistic]
    compress: Compression
    scaling: Standardizer

    def encode_chunk(self, chunk: BagChunk) -> Array:
        pooled_features = _pool_features(self.statistics, self.compress, chunk)
        return np.clip(self.scaling.transform(pooled_features), -MAX_Z_SCORE, MAX_Z_SCORE)


class Pooled(Encoding):
    """Statistics of each feature over the lesion's patches, standardised across the training lesions."""

    statistics: Annotated[tuple[Statistic, ...], BeforeValidator(ensure_list)] = Field(
        ("mean", "std"), min_length=1, description="The statistics to compute for each feature."
    )

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> PooledEncoder:
        pooled_features = training.summarize_bags(partial(_pool_features, self.statistics, self.compress))
        return PooledEncoder(self.statistics, self.compress, Standardizer.fit(pooled_features))
