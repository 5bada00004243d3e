"""k-means and the bag encodings, against reference implementations and worked examples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skimage.feature import fisher_vector
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture

from dermbof.core.errors import InputError
from dermbof.encoding import ENCODINGS
from dermbof.encoding.bags import BagChunk, ChunkedBags, TrainingBags
from dermbof.encoding.codebook import apply_power_normalization
from dermbof.encoding.histogram import HistogramEncoder
from dermbof.encoding.kmeans import find_nearest_centers, fit_kmeans
from dermbof.encoding.scaling import PatchPreprocessor, Standardizer
from dermbof.encoding.vlad import VladEncoder
from dermbof.io.serialization import deserialize_value, serialize_value

# `labeller` and `roc_thresholds` need patch coordinates. They are tested on complete experiments.
ENCODING_SPECS = [
    *(name for name in ENCODINGS if name not in ("labeller", "roc_thresholds")),
    {"type": "histogram", "assignment": "soft", "pca": 3},
]
TRAIN_INDICES = np.arange(5, 25)


def generate_bags(seed):
    """Generate 30 bags of different sizes, whose five features have different scales."""
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(rng.integers(1, 40), 5)) * (1, 2, 3, 4, 500)).astype(np.float32) for _ in range(30)]


def fit_encoder(spec, bags, train_indices=None):
    """Fit with K=4. Bags with an odd index are the positive class."""
    if train_indices is None:
        train_indices = np.arange(len(bags))
    training = TrainingBags(ChunkedBags.from_arrays(bags), train_indices, train_indices % 2)
    return ENCODINGS.create_component(spec).fit(training, 4, np.random.default_rng(0))


def encode_arrays(encoder, bags):
    return encoder.encode_chunk(BagChunk.from_arrays(bags))


@given(st.integers(1, 300), st.integers(1, 11), st.integers(1, 11))
def test_find_nearest_centers_matches_scipy(point_count, dimension, center_count):
    points = np.random.default_rng(point_count).normal(size=(point_count, dimension)).astype(np.float32)
    centers = np.random.default_rng(center_count).normal(size=(center_count, dimension)).astype(np.float32)
    distances = cdist(points, centers)
    labels = find_nearest_centers(points, centers)
    np.testing.assert_allclose(distances[np.arange(point_count), labels], distances.min(axis=1), atol=1e-3)


def test_kmeans_inertia_is_close_to_scikit_learn():
    points = make_blobs(6000, 10, centers=15, cluster_std=4, random_state=0)[0].astype(np.float32)
    centers = fit_kmeans(points, 40, np.random.default_rng(0))
    inertia = cdist(points, centers, "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.02 * KMeans(40, n_init=1, random_state=0).fit(points).inertia_


def test_kmeans_codebook_size_is_limited_by_distinct_points():
    points = np.vstack([np.zeros((5000, 2)), np.eye(2)]).astype(np.float32)
    centers = fit_kmeans(points, 3, np.random.default_rng(0))
    assert len(np.unique(centers.round(4), axis=0)) == 3
    with pytest.raises(InputError, match="K=4 exceeds the 3 distinct patches"):
        fit_kmeans(points, 4, np.random.default_rng(0))


@pytest.mark.parametrize("spec", ENCODING_SPECS)
def test_fit_ignores_bags_outside_training_set(spec):
    bags = generate_bags(0)
    altered_bags = generate_bags(1)[:5] + bags[5:25] + generate_bags(2)[:9]
    expected = serialize_value(fit_encoder(spec, bags, TRAIN_INDICES))
    assert serialize_value(fit_encoder(spec, altered_bags, TRAIN_INDICES)) == expected


@pytest.mark.parametrize("spec", ENCODING_SPECS)
def test_deserialized_encoder_is_invariant_to_feature_units(spec):
    bags = generate_bags(0)
    expected = encode_arrays(fit_encoder(spec, bags, TRAIN_INDICES), bags)
    rescaled_bags = [bag * np.float32([1024, 1, 1, 1, 1 / 64]) for bag in bags]
    encoder = deserialize_value(serialize_value(fit_encoder(spec, rescaled_bags, TRAIN_INDICES)))
    np.testing.assert_allclose(encode_arrays(encoder, rescaled_bags), expected, atol=1e-4)


@pytest.mark.parametrize("spec", ENCODING_SPECS)
def test_encoded_vector_is_independent_of_other_bags(spec):
    bags = generate_bags(0)
    encoder = fit_encoder(spec, bags, TRAIN_INDICES)
    np.testing.assert_allclose(encode_arrays(encoder, bags[7:8])[0], encode_arrays(encoder, bags)[7], atol=1e-9)


def test_sample_features_is_independent_of_chunk_boundaries():
    bags = generate_bags(0)
    train_indices = np.arange(0, 30, 2)

    def sample_features(chunked_bags):
        return TrainingBags(chunked_bags, train_indices, train_indices).sample_features(50, np.random.default_rng(0))

    def iter_large_chunks():
        return (BagChunk.from_arrays(bags[start : start + 7]) for start in range(0, 30, 7))

    single_bag_chunks = ChunkedBags.from_arrays(bags)
    sample = sample_features(single_bag_chunks)
    np.testing.assert_equal(sample_features(ChunkedBags(single_bag_chunks.counts, iter_large_chunks)), sample)
    assert len(sample.features) == 50
    assert set(sample.features[:, 0]) <= set(np.vstack(bags[::2])[:, 0])


def test_histogram_and_vlad_match_worked_example():
    identity = PatchPreprocessor("none", Standardizer(np.uint32([0]), np.float32([0]), np.float32([1])), None)
    centers = np.float32([[0], [10]])
    bags = [np.float32([[1], [4], [4], [-6], [26]])]
    np.testing.assert_allclose(encode_arrays(HistogramEncoder(identity, centers, None, 1), bags), [[0.8, 0.2]])
    # The residuals sum to 3 and 16.
    expected_vlad = np.array([[3**0.5, 4]]) / 19**0.5
    np.testing.assert_allclose(encode_arrays(VladEncoder(identity, centers, 0.5), bags), expected_vlad)


def test_fisher_vector_matches_scikit_image():
    bags = generate_bags(0)
    encoder = fit_encoder("fisher", bags)
    mixture = GaussianMixture(4, covariance_type="diag")
    mixture.weights_ = encoder.mixture.weights
    mixture.means_ = encoder.mixture.means.astype(float)
    mixture.covariances_ = encoder.mixture.variances
    mixture.precisions_cholesky_ = encoder.mixture.variances**-0.5
    # scikit-image's vector starts with 4 weight gradients, and its standard deviation gradients have the opposite sign.
    expected = fisher_vector(encoder.preprocessor.transform(bags[0]).astype(float), mixture)[4:]
    expected[20:] *= -1
    expected = apply_power_normalization(expected[None], 0.5)
    np.testing.assert_allclose(encode_arrays(encoder, bags[:1]), expected, atol=1e-6)


def test_mil_selects_instance_common_to_positive_bags():
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(5, 3)).astype(np.float32) for _ in range(40)]
    for positive_bag in bags[1::2]:
        positive_bag[2] = rng.normal(5, 0.2, 3)
    encoder = fit_encoder("mil", bags)
    [expected] = encoder.preprocessor.transform(np.float32([[5, 5, 5]]))
    np.testing.assert_allclose(encoder.concepts[0, 0], expected, atol=0.3)
