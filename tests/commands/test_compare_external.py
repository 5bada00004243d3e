"""`compare` on tables whose scores may contradict their predicted labels, and on unusual class names."""

import numpy as np
import pandas as pd
import pytest

from tests.conftest import read_csv

SAMPLE_COUNT = 90
IDS = [f"image_{index:02}" for index in range(SAMPLE_COUNT)]
FOLDS = np.arange(SAMPLE_COUNT) // 30
TRUTH = (np.arange(SAMPLE_COUNT) % 3 == 0).astype(int)
PROBABILITIES = 0.4 * TRUTH + 0.6 * np.random.default_rng(0).random(SAMPLE_COUNT)
CLASS_SCORES = np.random.default_rng(0).dirichlet(np.ones(3), SAMPLE_COUNT)


def compare_table(workspace, status, **columns):
    """Compare a table with `columns` to itself, assert the exit `status`, and return stderr."""
    pd.DataFrame({"id": IDS, "truth": TRUTH} | columns).to_csv("table.csv", index=False)
    return workspace("compare", "table.csv", "table.csv", status=status).stderr


def compare_class_scores(workspace, status, scores, predicted):
    names = np.array(list("abc"))
    columns = {f"score_{name}": column for name, column in zip(names, scores.T, strict=True)}
    return compare_table(
        workspace, status, truth=names[np.arange(SAMPLE_COUNT) % 3], predicted=names[predicted], **columns
    )


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7, np.array([0.3, 0.5, 0.6])[FOLDS], 1.0])
@pytest.mark.parametrize("scale", [1, 100])
def test_probability_of_the_predicted_class_is_rejected(workspace, threshold, scale):
    probabilities = PROBABILITIES if np.max(threshold) < 1 else PROBABILITIES / 2
    predicted = (probabilities > threshold).astype(int)
    scores = scale * np.where(predicted, probabilities, 1 - probabilities)
    assert "'score' contradicts 'predicted'" in compare_table(workspace, 2, score=scores, predicted=predicted)


@pytest.mark.parametrize("scores", [1 - PROBABILITIES, -PROBABILITIES, np.abs(PROBABILITIES - 0.5)])
@pytest.mark.parametrize("folds", [FOLDS, np.arange(SAMPLE_COUNT)])
def test_inverted_or_unsigned_score_is_rejected(workspace, scores, folds):
    message = compare_table(workspace, 2, score=scores, predicted=(PROBABILITIES > 0.5).astype(int), fold=folds)
    assert "'score' contradicts 'predicted'" in message


@pytest.mark.parametrize("scores", [PROBABILITIES, 100 * PROBABILITIES, np.log(PROBABILITIES), PROBABILITIES.round(1)])
def test_thresholds_per_fold_are_accepted_without_a_fold_column(workspace, scores):
    compare_table(workspace, 0, score=scores, predicted=(np.array([0.2, 0.5, 0.7])[FOLDS] < PROBABILITIES).astype(int))


def test_fold_column_allows_any_thresholds(workspace):
    scores = 0.5 + PROBABILITIES / 2
    predicted = (scores > np.array([0.52, 0.75, 0.95])[FOLDS]).astype(int)
    assert "add a column 'fold'" in compare_table(workspace, 2, score=scores, predicted=predicted)
    compare_table(workspace, 0, score=scores, predicted=predicted, fold=FOLDS)


@pytest.mark.parametrize("scores", [CLASS_SCORES[:, [1, 0, 2]], 1 - CLASS_SCORES, -np.log(CLASS_SCORES)])
def test_swapped_or_inverted_class_scores_are_rejected(workspace, scores):
    assert "contradict 'predicted'" in compare_class_scores(workspace, 2, scores, CLASS_SCORES.argmax(axis=1))


def test_class_weights_in_the_decision_rule_are_accepted(workspace):
    compare_class_scores(workspace, 0, CLASS_SCORES, (CLASS_SCORES * [1, 3, 6]).argmax(axis=1))


@pytest.mark.parametrize("names", [("-1", "0", "1"), ("=a", "+", "@b c"), ("a+", "a-", "-x")])
def test_predictions_with_any_class_names_are_read(workspace, names):
    workspace.edit_table(lambda table: table.assign(kind=list("xyz") * 16, id="=" + table.id))
    directory = workspace.run_experiment(target={"column": "kind", "classes": dict(zip(names, "xyz", strict=True))})
    for reference_path in (directory, directory / "predictions.csv"):
        workspace(
            "compare", reference_path, directory / "predictions.csv", "--out", "both", "--overwrite", "--no-report"
        )
        comparison = read_csv(workspace.directory / "both/comparison.csv")
        assert comparison.auc_difference[0] == 0
        assert comparison.sensitivity_difference[0] == 0


@pytest.mark.parametrize("validation", [{"type": "kfold", "folds": 5}, "leave_one_out"])
def test_predictions_csv_of_random_labels_is_accepted(workspace, validation):
    workspace.edit_table(lambda table: table.assign(melanoma=np.random.default_rng(0).permutation(table.melanoma)))
    directory = workspace.run_experiment(validation=validation, descriptor="shape")
    workspace("compare", directory, directory / "predictions.csv")
