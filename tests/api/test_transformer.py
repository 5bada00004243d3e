"""`BagOfFeatures` follows scikit-learn's estimator conventions."""

import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import InputTags
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import validate_data

from dermbof import BagOfFeatures, InputError, patch_descriptor
from tests.conftest import read_csv

IMAGE_COUNT = 4
NUMERIC_INPUT_CHECKS = {
    "check_complex_data",
    "check_dtype_object",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimator_sparse_tag",
    "check_estimators_empty_data_messages",
    "check_estimators_nan_inf",
    "check_fit1d",
    "check_fit2d_predict1d",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
}
"""Checks on the validation of a numeric matrix, which do not apply to file paths."""


def convert_rows_to_paths(X):
    """Map equal rows of numbers to the same (image, mask) pair."""
    directory = Path(os.environ["SYNTHETIC_DATASET"])
    indices = [zlib.crc32(row.tobytes()) % IMAGE_COUNT for row in np.asarray(X, np.float32)]
    return [
        (directory / f"images/synthetic_{index:03}.png", directory / f"masks/synthetic_{index:03}_segmentation.png")
        for index in indices
    ]


class NumericInputAdapter(BagOfFeatures):
    """Accepts the numeric matrices that scikit-learn's checks generate."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = InputTags()
        return tags

    def fit(self, X, y=None):
        return super().fit(convert_rows_to_paths(validate_data(self, X)), y)

    def transform(self, X):
        return super().transform(convert_rows_to_paths(validate_data(self, X, reset=False)))


ESTIMATOR_CHECKS = [
    pytest.param(estimator, check, id=check.func.__name__)
    for estimator, check in estimator_checks_generator(NumericInputAdapter("color_moments", delta=24, K=3, jobs=1))
    if check.func.__name__ not in NUMERIC_INPUT_CHECKS
]


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize(("estimator", "check"), ESTIMATOR_CHECKS)
def test_transformer_passes_estimator_check(estimator, check, synthetic_dataset, shared_cache, monkeypatch):
    monkeypatch.setenv("SYNTHETIC_DATASET", str(synthetic_dataset))
    monkeypatch.setenv("DERMBOF_CACHE", str(shared_cache))
    check(estimator)


def test_transformer_works_in_pipeline(workspace, monkeypatch):
    monkeypatch.chdir(workspace.data_directory)
    table = read_csv(workspace.table_path)
    transformer = BagOfFeatures(delta=16, K=12, cache=workspace.directory / "cache")
    pipeline = make_pipeline(transformer, LogisticRegression(C=100))
    scores = cross_val_score(pipeline, table[["image", "mask"]], table.blue_whitish_veil, cv=3, scoring="roc_auc")
    assert scores.mean() > 0.85
    np.testing.assert_allclose(transformer.fit_transform(table.image[:9]).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("image.png", None, "X must be a sequence"),
        ([], None, "X has 0 samples"),
        (np.zeros((3, 2)), None, r"X\[0\] must be an image path"),
        (pd.DataFrame({"file": ["image.png"]}), None, "column 'image', but its columns are file"),
        (["first.png", "second.png"], [0], "X has 2 samples, but y has 1"),
    ],
)
def test_fit_rejects_invalid_input(X, y, message, tmp_path):
    with pytest.raises(InputError, match=message):
        BagOfFeatures(cache=tmp_path).fit(X, y)


def test_failed_fit_leaves_transformer_unfitted(tmp_path):
    transformer = BagOfFeatures(cache=tmp_path)
    with pytest.raises(InputError, match=r"absent\.png"):
        transformer.fit([tmp_path / "absent.png"])
    with pytest.raises(NotFittedError):
        transformer.transform([tmp_path / "absent.png"])


@pytest.fixture
def lesions(synthetic_dataset):
    table = read_csv(synthetic_dataset / "lesions.csv")[:8]
    return table.assign(**{name: f"{synthetic_dataset}/" + table[name] for name in ("image", "mask")})


@patch_descriptor
def mean_colors(patch):
    """The patch's mean red and blue, a constant, and a feature that depends on the first linearly."""
    red, _, blue = patch.mean(axis=(0, 1))
    return [red, blue, 7, 2 * red]


@pytest.mark.parametrize("encoding", ["histogram", {"type": "histogram", "pca": 2}])
def test_each_word_is_the_mean_of_its_patches(lesions, encoding, shared_cache):
    transformer = BagOfFeatures(mean_colors, delta=16, K=4, encoding=encoding, cache=shared_cache, jobs=1)
    histograms = transformer.set_output(transform="pandas").fit_transform(lesions)
    patches = transformer.assign_words(lesions)
    np.testing.assert_allclose(pd.crosstab(patches.image, patches.word, normalize="index"), histograms, atol=1e-6)
    assert histograms.columns[3] == "mean_colors_delta16_word3"

    images = [np.asarray(Image.open(path)) for path in lesions.image]
    colors = [
        images[row.image][row.top : row.top + row.side, row.left : row.left + row.side].mean(axis=(0, 1))
        for row in patches.itertuples()
    ]
    red, _, blue = pd.DataFrame(colors).groupby(patches.word).mean().to_numpy().T
    np.testing.assert_allclose(transformer.codebook_, np.column_stack([red, blue, np.full(4, 7), 2 * red]), rtol=0.03)


@pytest.mark.parametrize("compress", ["sqrt", "log"])
def test_codebook_is_in_the_units_of_the_descriptor(lesions, compress, shared_cache):
    encoding = {"type": "vlad", "compress": compress}
    transformer = BagOfFeatures(mean_colors, delta=16, K=4, encoding=encoding, cache=shared_cache, jobs=1)
    codebook = transformer.fit(lesions).codebook_
    np.testing.assert_allclose(codebook[:, 3], 2 * codebook[:, 0], rtol=1e-4)


def test_feature_names_cover_every_encoder(lesions, shared_cache):
    lesions = lesions.assign(age=[30, 41, None, 50, 62, 35, 70, 44], site="back")
    descriptors = [
        {"type": "color_moments", "encoding": "fisher", "delta": [16, 24]},
        {"type": "color_moments", "encoding": "pooled"},
        {"type": "columns", "names": ["site", "age"]},
    ]
    transformer = BagOfFeatures(descriptors, delta=16, K=2, cache=shared_cache, jobs=1)
    vectors = transformer.set_output(transform="pandas").fit_transform(lesions)
    assert vectors.columns.is_unique
    assert vectors["columns_age"].corr(lesions.age) == pytest.approx(1)
    assert vectors["columns_age_missing"].argmax() == 2
    assert [len(codebook) for codebook in transformer.codebook_] == [2, 2]
    assert transformer.assign_words(lesions[:1]).groupby("codebook").side.max().tolist() == [16, 24]

    transformer.set_params(descriptor="color_moments", encoding="pooled").fit(lesions)
    assert not hasattr(transformer, "codebook_")
    with pytest.raises(InputError, match="requires a patch descriptor"):
        transformer.assign_words(lesions)
