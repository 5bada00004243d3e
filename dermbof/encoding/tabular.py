"""Imputation and scaling of table columns. Each bag has one row, in which NaN is a missing value."""

from dataclasses import dataclass, replace

import numpy as np

from dermbof.encoding.bags import BagChunk, TrainingBags
from dermbof.encoding.base import Encoder, Encoding
from dermbof.encoding.pooled import MAX_Z_SCORE
from dermbof.encoding.scaling import Standardizer
from dermbof.io.serialization import Array

INDICATOR_FACTOR = np.float32(2)
"""The scale factor of binary columns, which gives a balanced column a standard deviation of 1 (Gelman 2008).

If binary columns were standardised instead, the indicator of a rare category would dominate all other features.
"""


def _impute_missing(values: Array, medians: Array, incomplete_columns: Array) -> Array:
    """Replace NaN by the column's median, and append a missing-value indicator for each of `incomplete_columns`."""
    is_missing = np.isnan(values)
    return np.hstack([np.where(is_missing, medians, values), is_missing[:, incomplete_columns]], dtype=np.float32)


@dataclass(frozen=True)
class TabularEncoder(Encoder, name="imputed", version=1, field_keys={"incomplete_columns": "with_blanks"}):
    """Imputes missing values, standardises the columns, and clips them to ±`MAX_Z_SCORE`.

    Attributes
    ----------
    medians : (d,) array
        The training medians, which replace missing values.
    incomplete_columns : int array
        The columns that had missing values in training. Each gets an additional indicator column.
    scaling : Standardizer
    """

    medians: Array
    incomplete_columns: Array
    scaling: Standardizer

    def encode_chunk(self, chunk: BagChunk) -> Array:
        imputed_values = _impute_missing(chunk.features, self.medians, self.incomplete_columns)
        return np.clip(self.scaling.transform(imputed_values), -MAX_Z_SCORE, MAX_Z_SCORE)


class TabularEncoding(Encoding):
    """The encoding of the `columns` descriptor: median imputation and standardisation."""

    def fit(self, training: TrainingBags, codebook_size: int, rng: np.random.Generator) -> TabularEncoder:
        values = training.summarize_bags(lambda chunk: chunk.features)
        is_missing = np.isnan(values)
        # A column without any training value is imputed with 0.
        medians = np.nanmedian(np.where(is_missing.all(axis=0), 0, values), axis=0)
        incomplete_columns = np.flatnonzero(is_missing.any(axis=0))
        imputed_values = _impute_missing(values, medians, incomplete_columns)
        scaling = Standardizer.fit(imputed_values)
        is_binary = ((imputed_values == 0) | (imputed_values == 1)).all(axis=0)
        is_indicator = is_binary[scaling.kept_columns] & (scaling.factor > 0)
        factor = np.where(is_indicator, INDICATOR_FACTOR, scaling.factor)
        return TabularEncoder(medians, incomplete_columns, replace(scaling, factor=factor))
