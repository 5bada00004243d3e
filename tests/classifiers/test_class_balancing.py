"""Class weights and oversampling."""

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from dermbof.classifiers.class_balancing import balance_classes, compute_balanced_weights


def test_balanced_weights_equal_those_of_scikit_learn():
    y = np.array([0, 0, 0, 2, 2, 3])
    np.testing.assert_allclose(compute_balanced_weights(y), compute_sample_weight("balanced", y))


@pytest.mark.parametrize("min_value", [0, -1])
def test_oversampling_repeats_rare_vectors_with_a_twentieth_of_the_standard_deviation(min_value):
    y = np.repeat([0, 1], [2002, 2])
    columns = np.random.default_rng(0).uniform(1, 100, len(y)), np.arange(len(y)) % 2 + min_value
    x = np.column_stack(columns).astype(np.float32)
    x[-2:, 0] = 20, 80
    balanced_x, balanced_y, weights = balance_classes(x, y, "oversample", np.random.default_rng(0))
    copies = balanced_x[len(y) :]
    assert np.bincount(balanced_y).tolist() == [2002, 2002]
    assert (weights == 1).all()
    assert (balanced_x[: len(y)] == x).all()
    assert (copies[:, 0] > 50).sum() == 1000
    assert (copies[:, 1].min() == 0) == (min_value == 0)
    assert copies[copies[:, 0] > 50, 0].std() == pytest.approx(0.05 * x[:, 0].std(), rel=0.1)
