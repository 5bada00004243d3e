"""Salted digests of the ids and group keys of a model's training set."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dermbof.core.hashing import hash_values
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array


class IdentityKey(NamedTuple):
    """A normalised group key or id, such as `IdentityKey("any lesion", "ham-118")`."""

    name: str
    value: str


def _hash_keys(keys: Iterable[IdentityKey], salt: str) -> Array:
    texts = (f"{salt} {key.name}={key.value}".encode(errors="surrogatepass") for key in keys)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8")


@dataclass(frozen=True)
class TrainingKeys(Serializable, name="training keys", version=1):
    """The salted `digests` of one training set's keys, and the distinct `names` of those keys.

    `digests` is sorted, so its order does not link a key to another key, a label or a feature.
    """

    salt: str
    names: list[str]
    digests: Array

    @classmethod
    def create(cls, keys: Collection[IdentityKey], content_digests: Iterable[str]) -> Self:
        """Hash the keys of a training set.

        Parameters
        ----------
        keys
            The ids and group keys of all training images.
        content_digests
            The digests of the training images. The salt derives from them, so training stays deterministic and
            models of different data sets share no digest.
        """
        salt = hash_values("training keys", sorted(content_digests))
        return cls(salt, sorted({key.name for key in keys}), np.unique(_hash_keys(keys, salt)))

    def find_matches(self, keys: Iterable[IdentityKey]) -> set[IdentityKey]:
        """Return the subset of `keys` that occurs in the training set."""
        distinct_keys = list(set(keys))
        is_match = np.isin(_hash_keys(distinct_keys, self.salt), self.digests)
        return {distinct_keys[index] for index in np.flatnonzero(is_match)}
