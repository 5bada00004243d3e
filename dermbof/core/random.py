"""Seeded random generators, and the labels that keep their streams independent."""

from enum import StrEnum

import numpy as np

from dermbof.core.hashing import hash_values


class RandomStream(StrEnum):
    """The label of each random stream.

    A value is hashed into the seed, so changing it changes results. The members' names are free to change.
    """

    ADAPTATION_FOLDS = "adaptation folds"
    AUGMENTATION = "view"
    BOOTSTRAP = "bootstrap"
    CLASSIFIER = "classifier"
    CODEBOOK = "codebook"
    DUPLICATE_SEARCH = "copies"
    FOLDS = "folds"
    INNER_FOLDS = "inner folds"
    LABEL_PERMUTATION = "permutation"
    NOVELTY_PROBES = "familiar"
    PIXEL_SAMPLE = "pixels"
    QUANTIZATION_IMAGES = "probe"
    SHIFT_PERMUTATIONS = "shuffles"
    SHIFT_SAMPLE = "batch"
    SYNTHETIC_LESION = "lesion"
    TRAINING_EPOCH = "epoch"
    TRAIN_FRACTION = "train fraction"
    TUNING_FOLDS = "tuning folds"
    UNDERSAMPLING = "thinning"


def create_rng(seed: int, stream: str, *keys: object) -> np.random.Generator:
    """Create a generator that depends on its arguments alone, and not on what ran before.

    Parameters
    ----------
    seed
        The experiment's seed.
    stream
        What the numbers are used for, usually a `RandomStream`.
    *keys
        JSON-serializable values that distinguish generators of one stream, such as the repeat and fold indices.
    """
    return np.random.default_rng(int(hash_values(seed, stream, *keys), 16))
