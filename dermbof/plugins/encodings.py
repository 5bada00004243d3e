"""The public base class of user-defined encodings, and the wrapper that fits one on a sample of training patches."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dermbof.core.errors import InputError
from dermbof.encoding import ENCODINGS, base
from dermbof.encoding.bags import BagChunk, ChunkedBags, TrainingBags
from dermbof.encoding.codebook import compute_sample_size
from dermbof.encoding.scaling import compress_features
from dermbof.io.serialization import Array
from dermbof.plugins.base import TrialKeyedComponent

TRIAL_SHAPE = (200, 8)
TRIAL_CODEBOOK_SIZE = 4
REFERENCE_PATCH_COUNT = 64
State = dict[str, Any]


class Encoding(base.Encoding):
    """The base class of a user's encoding. Its name in snake case is its `type`, and its fields are its parameters.

    Attributes
    ----------
    has_codebook : bool
        Set it to False in the class if the encoding ignores K. `codebook_size` is then 0.
    is_signed : bool
        Set it to False in the class if no vector has a negative value, which the χ² and intersection kernels require.
    """

    has_codebook: ClassVar[bool] = True

    @abstractmethod
    def fit(self, features: Array, codebook_size: int, rng: np.random.Generator) -> State:  # type: ignore[override]
        """Learn from the patches of one training set.

        Parameters
        ----------
        features : (n, d) float32 array
            A uniform sample of the training patches. They are not standardised.
        codebook_size : int
            The config's K.
        rng : numpy.random.Generator
            The source of all randomness, which derives from the config's `seed`.

        Returns
        -------
        dict
            Numeric arrays, numbers or strings by name. The cache and the model file store them.
        """

    @abstractmethod
    def encode(self, state: State, features: Array) -> Any:
        """Return the vector of one lesion, with the same length for every lesion.

        Parameters
        ----------
        state : dict
            The result of `fit`, with read-only arrays.
        features : (m, d) float32 array
            The lesion's patches.
        """


def _convert_state(state: Any) -> State:
    """Return `state` in the form that it has after it was stored and loaded."""
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise TypeError(f"fit must return a dict of arrays by name, not {state!r:.60}")
    converted: State = {}
    for name, value in state.items():
        if value is None or isinstance(value, str | int | float | np.generic):
            converted[name] = value.item() if isinstance(value, np.generic) else value
            continue
        converted[name] = np.array(value, order="C")
        if converted[name].dtype.kind not in "biuf":
            raise TypeError(
                f"fit must return numeric arrays, since a model stores no objects, but '{name}' is {value!r:.60}. "
                "Return its arrays instead, such as cluster_centers_."
            )
    return converted


def _protect_array(value: Any) -> Any:
    """Return a read-only view of an array, so that one lesion cannot change the vectors of others."""
    return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value


class UserEncoding(TrialKeyedComponent, base.Encoding):
    """Wraps a subclass of `Encoding`."""

    kind: ClassVar[str] = ENCODINGS.kind
    holds_gil: ClassVar[bool] = True

    def estimate_output_length(self, feature_count: int, codebook_size: int) -> int:
        return max(4 * feature_count, codebook_size)

    def _fit_features(self, features: Array, codebook_size: int, rng: np.random.Generator) -> "UserEncoder":
        with self._wrap_user_call():
            state = super().fit(compress_features(features, self.compress), codebook_size, rng)  # type: ignore[arg-type,safe-super]
            return UserEncoder(_convert_state(state), features.shape[1], self)

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> "UserEncoder":
        sample_size = compute_sample_size(codebook_size, training.get_feature_count())
        return self._fit_features(training.sample_features(sample_size, rng).features, codebook_size, rng)

    def encode_bag(self, state: State, features: Array, expected_length: int | None = None) -> Array:
        """Return the validated float32 vector of one bag, or raise `InputError`."""
        with self._wrap_user_call():
            result = self.encode(state, compress_features(features.copy(), self.compress))  # type: ignore[attr-defined]
            vector = np.asarray(result)
            if vector.dtype.kind not in "biuf" or vector.ndim > 1 or not vector.size:
                found = f"an array of shape {vector.shape}" if vector.ndim > 1 else f"{result!r:.60}"
                raise TypeError(f"encode must return one vector of numbers, not {found}")
            if expected_length not in (None, vector.size):
                raise ValueError(f"encode returned {vector.size} values here, and {expected_length} for another lesion")
            with np.errstate(over="ignore"):
                vector = vector.astype(np.float32).ravel()
            if not np.isfinite(vector).all():
                raise ValueError("encode returned a value that is not a finite number")
            if not self.is_signed and vector.min() < 0:
                raise ValueError("encode returned a negative value, but is_signed is False")
            return vector

    def compute_reference_output(self, delta: int) -> Array:
        rng = np.random.default_rng(0)
        return self._fit_features(rng.random(TRIAL_SHAPE, np.float32), TRIAL_CODEBOOK_SIZE, rng).encode_reference_bag()


@dataclass(frozen=True)
class UserEncoder(base.Encoder, name="plug-in encoder", version=1):
    """A fitted `UserEncoding`.

    Attributes
    ----------
    state : dict
        The result of the user's `fit`.
    feature_count : int
        d, the length of a patch vector.
    encoding : UserEncoding or None
        The user's code. It is never stored, so it is None after loading, until `bind_encoding` is called.
    """

    state: State
    feature_count: int
    encoding: UserEncoding | None = None

    def to_mapping(self) -> dict[str, Any]:
        return super().to_mapping() | {"encoding": None}

    def bind_encoding(self, encoding: base.Encoding) -> "UserEncoder":
        assert isinstance(encoding, UserEncoding)
        return self if self.encoding else replace(self, encoding=encoding)

    def _encode_bag(self, features: Array, expected_length: int | None = None) -> Array:
        assert self.encoding
        state = {name: _protect_array(value) for name, value in self.state.items()}
        return self.encoding.encode_bag(state, features, expected_length)

    def encode_chunk(self, chunk: BagChunk) -> Array:
        return self.encode_bags(ChunkedBags(chunk.counts, lambda: iter([chunk])))

    def encode_bags(self, bags: ChunkedBags) -> Array:
        vectors: list[Array] = []
        for chunk in bags.iter_chunks():
            for features in chunk.split_by_bag(chunk.features):
                try:
                    vectors.append(self._encode_bag(features, len(vectors[0]) if vectors else None))
                except InputError as error:
                    raise base.BagEncodingError(str(error), len(vectors)) from error
        return np.array(vectors)

    def encode_occluded(self, features: Array, region_indices: Array, region_count: int) -> Array:
        """A region counts as having no effect if the user's code rejects the remaining patches, which may be few."""
        vectors = np.tile(self._encode_bag(features), (region_count, 1))
        for region in np.intersect1d(region_indices, np.arange(region_count)):
            with suppress(InputError):
                vectors[region] = self._encode_bag(features[region_indices != region], vectors.shape[1])
        return vectors

    def encode_reference_bag(self) -> Array:
        """Return the vector of a fixed bag of values in (0, 1). A model stores it, so the bag must never change."""
        rows, columns = np.mgrid[1 : REFERENCE_PATCH_COUNT + 1, 1 : self.feature_count + 1]
        return self._encode_bag((((rows * rows + 7 * rows * columns) % 101 + 1) / 102).astype(np.float32))
