"""The visual words and the feature names of fitted encoders, for `BagOfFeatures`."""

import numpy as np

from dermbof.encoding.base import Encoder
from dermbof.encoding.fisher import FisherEncoder, compute_sufficient_statistics
from dermbof.encoding.histogram import HistogramEncoder
from dermbof.encoding.kmeans import find_nearest_centers
from dermbof.encoding.pooled import PooledEncoder
from dermbof.encoding.tabular import TabularEncoder
from dermbof.encoding.vlad import VladEncoder
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.models.encoder_cache import EncoderSpec

CodebookEncoder = HistogramEncoder | VladEncoder | FisherEncoder


def _format_encoder_name(spec: EncoderSpec) -> str:
    """Return the descriptor types of `spec` with any patch size, such as `color+laws_delta24`."""
    name = "+".join(feature_spec.descriptor.get_type_name() for feature_spec in spec.features)
    return f"{name}_delta{spec.features[0].delta}" if spec.features[0].delta else name


def load_patch_features(samples: SampleTable, spec: EncoderSpec, index: int) -> Array:
    """Return the (patches, d) features that the encoder of `spec` receives for one sample."""
    return np.hstack([samples.load_bag(index, feature_spec).features for feature_spec in spec.features])


def _get_centers(encoder: CodebookEncoder) -> Array:
    return encoder.mixture.means if isinstance(encoder, FisherEncoder) else encoder.centers


def compute_codebook(encoder: CodebookEncoder, training_features: Array) -> Array:
    """Return the (K, d) visual words in the descriptor's units, by inverting the PCA, scaling and compression.

    The (n, d) `training_features` provide the values of the constant features, which the encoder has dropped.
    """
    preprocessor = encoder.preprocessor
    scaling = preprocessor.scaling
    points = _get_centers(encoder).astype(float)
    if preprocessor.axes is not None:
        points = points @ preprocessor.axes.T
    points = np.divide(points, scaling.factor, out=np.zeros_like(points), where=scaling.factor > 0) + scaling.mean
    if preprocessor.compress == "sqrt":
        points = points * np.abs(points)
    elif preprocessor.compress == "log":
        points = np.sinh(points) / 10
    codebook = np.tile(np.median(training_features, axis=0).astype(float), (len(points), 1))
    codebook[:, scaling.kept_columns] = points
    return codebook


def find_words(encoder: CodebookEncoder, features: Array) -> Array:
    """Return the index of the visual word that gets most of the weight of each of the (n, d) `features`."""
    points = encoder.preprocessor.transform(features)
    if isinstance(encoder, FisherEncoder):
        return encoder.mixture.compute_responsibilities(compute_sufficient_statistics(points)).argmax(axis=0)
    return find_nearest_centers(points, encoder.centers)


def build_feature_names(encoder: Encoder, spec: EncoderSpec, samples: SampleTable) -> list[str]:
    """Return the name of each element of the vectors of `encoder`, which was fitted on `samples`."""
    input_names = [name for feature_spec in spec.features for name in samples.get_feature_names(feature_spec)]
    length = encoder.encode_bags(samples.load_bags(spec.features, np.zeros(1, int))).shape[1]
    if isinstance(encoder, HistogramEncoder):
        names = [f"word{word}" for word in range(length)]
    elif isinstance(encoder, CodebookEncoder):
        word_count = len(_get_centers(encoder))
        names = [f"word{word}_{index}" for word in range(word_count) for index in range(length // word_count)]
    elif isinstance(encoder, PooledEncoder):
        prefixes = [""] if spec.features[0].descriptor.is_global() else [f"{name}_" for name in encoder.statistics]
        all_names = [prefix + name for prefix in prefixes for name in input_names]
        names = [all_names[column] for column in encoder.scaling.kept_columns.tolist()]
    elif isinstance(encoder, TabularEncoder):
        all_names = input_names + [f"{input_names[column]}_missing" for column in encoder.incomplete_columns.tolist()]
        names = [all_names[column] for column in encoder.scaling.kept_columns.tolist()]
    else:
        names = list(map(str, range(length)))
    return [f"{_format_encoder_name(spec)}_{name}" for name in names]
