"""Naive Bayes on quantile bins, against scikit-learn."""

import numpy as np
import pytest
from sklearn.naive_bayes import CategoricalNB

from dermbof.classifiers.naive_bayes import NaiveBayes


@pytest.mark.parametrize("class_count", [2, 3])
def test_naive_bayes_equals_categorical_nb_on_the_same_bins(class_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 4)).astype(np.float32)
    y = rng.integers(class_count, size=90)
    weights = rng.uniform(0.5, 2, 90)
    tertiles = x.argsort(axis=0).argsort(axis=0) // 30
    expected = CategoricalNB().fit(tertiles, y, weights).predict_log_proba(tertiles)
    actual = NaiveBayes(bins=3).fit(x, y, weights, rng).decision_function(x)
    np.testing.assert_allclose(actual, np.diff(expected) if class_count == 2 else expected, atol=1e-9)
