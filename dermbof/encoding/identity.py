"""The identity encoding, for a lesion's feature vector that must reach the meta-classifier unscaled."""

from dataclasses import dataclass

import numpy as np

from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import Encoder, Encoding
from dermbof.io.serialization import Array


@dataclass(frozen=True)
class IdentityEncoder(Encoder, name="unchanged", version=1):
    """Returns the single vector of each bag."""

    def encode_chunk(self, chunk: BagChunk) -> Array:
        return chunk.features


class IdentityEncoding(Encoding):
    """Passes a lesion's single vector through unchanged. It has no parameters to fit."""

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> IdentityEncoder:
        return IdentityEncoder()
