"""Fitting a pipeline: the samples that each step reads, and what is shared between fits."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dermbof.descriptors.base import Bag
from dermbof.encoding.base import Encoder
from dermbof.models.branch import BranchSamples, InMemoryBags, TrainingSamples
from dermbof.models.encoder_cache import EncoderCache
from dermbof.models.fitting import fit_and_predict, fit_pipeline
from dermbof.stacking.branch import TrainingIndices
from tests.models.fixed_bags import ALL_INDICES, FEATURES, Y, create_samples, create_search, record_encoder_fits

PARTLY_SUPERVISED = {"descriptor": ["laws", {"type": "color", "encoding": "pixel_labels"}]}
TRAIN_INDICES = TrainingIndices.from_indices(ALL_INDICES[:30], labelled=ALL_INDICES[2:28])
TEST_INDICES = ALL_INDICES[30:]


@pytest.fixture
def samples(tmp_path):
    return create_samples(tmp_path)


@pytest.fixture
def encoder_fits(monkeypatch):
    return record_encoder_fits(monkeypatch)


def create_pipeline(**overrides):
    [pipeline] = create_search(**overrides).candidates
    return pipeline


def fit_embeddings(encoder_cache, pipeline, indices):
    train_indices = TrainingIndices.from_indices(indices)
    samples = TrainingSamples.from_encoder_cache(encoder_cache, train_indices)
    return [branch.fit_embedding(samples, train_indices) for branch in pipeline.branches]


@pytest.mark.parametrize("fusion", ["late", "early"])
def test_supervised_encoders_read_only_labelled_samples_outside_each_inner_fold(samples, encoder_fits, fusion):
    encoder_cache = EncoderCache(samples)
    pipeline = create_pipeline(fusion=fusion, **PARTLY_SUPERVISED)
    _, output = fit_and_predict(encoder_cache, pipeline, TRAIN_INDICES, TEST_INDICES)
    labelled = TRAIN_INDICES.labelled.tolist()
    assert encoder_fits[:2] == [("pooled", TRAIN_INDICES.all.tolist()), ("pixel_labels", labelled)]
    assert [name for name, _ in encoder_fits[2:]] == ["pixel_labels"] * 5
    held_out_indices = [index for _, indices in encoder_fits[2:] for index in set(labelled) - set(indices)]
    assert sorted(held_out_indices) == labelled
    assert encoder_cache.computed_count == 7
    assert roc_auc_score(Y[TEST_INDICES], output.scores[:, 0]) == 1

    _, cached_output = fit_and_predict(EncoderCache(samples), pipeline, TRAIN_INDICES, TEST_INDICES)
    assert len(encoder_fits) == 7
    np.testing.assert_array_equal(cached_output.scores, output.scores)


def test_training_samples_hide_all_other_labels(samples):
    y = TrainingSamples.from_encoder_cache(EncoderCache(samples), TRAIN_INDICES).y
    assert y.tolist() == [-1] * 2 + Y[2:28].tolist() + [-1] * 8


def test_permuted_labels_refit_only_supervised_encoders_and_are_not_cached(samples, encoder_fits, tmp_path):
    encoder_cache, pipeline = EncoderCache(samples), create_pipeline(**PARTLY_SUPERVISED)
    fit_embeddings(encoder_cache, pipeline, ALL_INDICES)
    cache_files = sorted(tmp_path.rglob("*"))
    fit_embeddings(encoder_cache.replace_labels(1 - Y), pipeline, ALL_INDICES)
    assert [name for name, _ in encoder_fits] == ["pooled", "pixel_labels", "pixel_labels"]
    assert sorted(tmp_path.rglob("*")) == cache_files

    fit_embeddings(EncoderCache(samples.replace_labels(1 - Y)), pipeline, ALL_INDICES)
    assert [name for name, _ in encoder_fits[3:]] == ["pixel_labels"]


def test_encoders_of_one_branch_get_equal_parts_of_a_unit_variance(samples):
    indices = ALL_INDICES[:24]
    pipeline = create_pipeline(fusion="early", descriptor=["laws", {"type": "color", "delta": 9}])
    [embedding] = fit_embeddings(EncoderCache(samples), pipeline, indices)
    [x] = embedding.compute_embeddings(BranchSamples.from_bags(samples), indices, (None,))
    first_length = embedding.state.encoders[0].encode_bags(samples.load_bags(pipeline.get_feature_specs())).shape[1]
    variances = [block.var(axis=0).sum() for block in np.split(x, [first_length], axis=1)]
    assert variances == pytest.approx([0.5, 0.5], rel=1e-4)


def test_pipelines_with_one_encoder_encode_the_samples_once(samples, monkeypatch):
    encoded_counts = []
    encode_bags = Encoder.encode_bags

    def record_count(self, bags):
        encoded_counts.append(len(bags.counts))
        return encode_bags(self, bags)

    monkeypatch.setattr(Encoder, "encode_bags", record_count)
    encoder_cache = EncoderCache(samples)
    for classifier in ("gaussian", "svm"):
        fit_and_predict(encoder_cache, create_pipeline(classifier=classifier), TRAIN_INDICES, TEST_INDICES)
    assert encoded_counts == [36]


@pytest.mark.parametrize("small_vector_bytes", [0, 10**6], ids=["encoded by subset", "encoded at once"])
def test_in_memory_bags_give_the_scores_of_the_fold(samples, encoder_fits, monkeypatch, small_vector_bytes):
    monkeypatch.setattr("dermbof.models.encoder_cache.SMALL_VECTOR_BYTES", small_vector_bytes)
    pipeline = create_pipeline(fusion="early", **PARTLY_SUPERVISED)
    model, fold_output = fit_and_predict(EncoderCache(samples), pipeline, TRAIN_INDICES, TEST_INDICES)
    assert [name for name, _ in encoder_fits].count("pooled") == 1

    features = {spec.key: FEATURES[spec.descriptor.get_type_name()] for spec in pipeline.get_feature_specs()}
    bags = [{key: Bag(np.zeros((4, 3), int), features[key][index]) for key in features} for index in TEST_INDICES]
    np.testing.assert_allclose(model.predict(InMemoryBags(bags)).scores, fold_output.scores)


def test_codebook_depends_on_k_and_the_seed(samples):
    codebooks = []
    for seed in (0, 1):
        model = fit_pipeline(
            EncoderCache(samples), create_pipeline(encoding="histogram", K=9, seed=seed), TRAIN_INDICES
        )
        codebooks.append(model.first_fits[0].state.encoders[0].centers)
    assert len(codebooks[0]) == 9
    assert (codebooks[0] != codebooks[1]).any()


@pytest.mark.parametrize(
    "changed_setting",
    [
        {"classifier": {"type": "svm", "C": 2}},
        {"balance": "none"},
        {"threshold": "native"},
        {"seed": 1},
        {"views": 2},
        {"average_views": True},
    ],
    ids=lambda changed_setting: next(iter(changed_setting)),
)
def test_pipeline_key_depends_on_each_setting(changed_setting):
    overrides = {"classifier": "svm", "augment": "flips"}
    assert create_pipeline(**overrides | changed_setting).key != create_pipeline(**overrides).key


@pytest.mark.parametrize("module", ["stacking.stacking_classifier", "models.bag_branch"])
def test_pipeline_key_depends_on_the_source_code(monkeypatch, module):
    original_key = create_pipeline().key
    monkeypatch.setattr(f"dermbof.{module}.hash_source_code", lambda _: "changed")
    assert create_pipeline().key != original_key
