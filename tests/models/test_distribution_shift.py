"""The false positive rate and the power of the test for distribution shift."""

import numpy as np

from dermbof.models.distribution_shift import run_shift_test
from dermbof.models.novelty import NoveltyDetector


def run_batch_tests(offset):
    """Test 60 batches whose 12 latent factors are shifted by `offset` standard deviations."""
    rng = np.random.default_rng(0)
    mixing_matrix = rng.normal(size=(12, 40))
    detector = NoveltyDetector.fit([rng.normal(size=(150, 12)) @ mixing_matrix], np.arange(150), 0)
    batches = (rng.normal(offset, 1, (40, 12)) @ mixing_matrix for _ in range(60))
    return [run_shift_test([detector.transform([batch])]) for batch in batches]


def test_shift_test_controls_the_false_positive_rate():
    results = run_batch_tests(offset=0)
    assert np.mean([result.is_significant() for result in results]) <= 0.05
    assert 0.3 < np.mean([result.p_value for result in results]) < 0.7


def test_shift_test_detects_a_slight_shift():
    assert np.mean([result.is_significant() for result in run_batch_tests(offset=0.4)]) >= 0.95
