"""Tests of `evaluate`, and of `predict --format isic`. All images are synthetic."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.conftest import REPOSITORY_ROOT, read_csv
from tests.experiment.helpers import (
    EXACT_DUPLICATES,
    FAST_CONFIG,
    evaluate_model,
    read_evaluation,
    train_model,
    write_table,
)
from tests.report.pages import ParsedPage

DIAGNOSES = ["mel", "nv", "bcc", "mel", "akiec", "bkl", "nv", "df", "vasc", "nv", "nv", "nv"] * 4
METRIC_COLUMNS = ["sensitivity", "specificity", "auc", "brier"]


def train_on_first_36(workspace, **config):
    """Train on the first 36 lesions, which form the holdout's training split, and list the others in `new.csv`."""
    workspace.edit_table(lambda table: table.assign(dx=DIAGNOSES, split=["train"] * 36 + ["test"] * 12))
    table = read_csv(workspace.table_path)
    write_table(workspace, "old.csv", table[:36])
    write_table(workspace, "new.csv", table[36:])
    train_model(workspace, dataset="data/old.csv", **config)


def assert_equals_holdout(workspace, holdout_directory):
    columns_by_file = {
        "predictions.csv": ["id", "truth", "predicted", "score"],
        "summary.csv": METRIC_COLUMNS,
        "baselines.csv": METRIC_COLUMNS,
    }
    for name, columns in columns_by_file.items():
        actual = read_evaluation(workspace, name)[columns]
        expected = read_csv(holdout_directory / name)[columns]
        pd.testing.assert_frame_equal(actual, expected[: len(actual)], atol=1e-6)
    evaluation_files = {path.name for path in (workspace.directory / "new").iterdir()}
    assert {path.name for path in holdout_directory.iterdir()} <= evaluation_files
    workspace("compare", holdout_directory, "new", "--out", "comparison", "--no-report")
    assert read_csv(workspace.directory / "comparison/comparison.csv").auc_p.tolist() == [1]


def test_evaluate_with_defaults_equals_holdout_run(workspace):
    train_on_first_36(workspace, subgroups="regression")
    holdout_directory = workspace.run_experiment(validation="holdout", subgroups="regression")
    workspace("evaluate", "model", "data/new.csv", "--out", "new", "--set", "subgroups=regression")
    assert_equals_holdout(workspace, holdout_directory)
    report_text = ParsedPage(workspace.directory / "new/report.html").text
    assert "No scored image had a rescaled or mirrored copy" in report_text
    assert "cross-validation" not in report_text.partition("Methods")[2]


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"target": "dx"}, id="multiclass"),
        pytest.param({"target": {"column": "dx", "positive": ["mel", "bcc"]}}, id="two positive labels"),
        pytest.param({"classifier": "seven_point"}, id="checklist"),
        pytest.param({"descriptor": ["color", {"type": "columns", "names": "streaks"}]}, id="tabular input"),
    ],
)
def test_evaluate_equals_holdout_run(workspace, config):
    config = config | EXACT_DUPLICATES | {"subgroups": "regression"}
    train_on_first_36(workspace, **config)
    holdout_directory = workspace.run_experiment(validation="holdout", **config)
    evaluate_model(workspace, "subgroups=regression")
    assert_equals_holdout(workspace, holdout_directory)


def test_evaluate_excludes_training_images_and_their_groups(workspace):
    train_on_first_36(workspace, **FAST_CONFIG)
    workspace.edit_table(lambda table: table.assign(patient_id=[f"p{index % 47}" for index in range(48)]))
    result = evaluate_model(workspace, dataset="{path: data/lesions.csv, masks: auto}")
    assert "37 images were excluded" in result.stderr
    assert read_evaluation(workspace).id.tolist() == [f"synthetic_{index:03}" for index in range(36, 47)]


def test_evaluate_scores_exact_training_set_with_warning(workspace):
    train_on_first_36(workspace, **FAST_CONFIG)
    result = workspace("evaluate", "model", "data/old.csv", "--out", "new", "--set", "duplicates=exact", "--quiet")
    assert "trained on these images" in result.stderr
    methods_html = (workspace.directory / "new/report.html").read_text().partition("Methods")[2]
    assert "These are its own training images" in methods_html


def test_evaluate_recognizes_resized_recompressed_and_rotated_training_images(workspace):
    train_on_first_36(workspace, **FAST_CONFIG)
    table = read_csv(workspace.table_path)
    for index, name in enumerate(table.image):
        image = Image.open(workspace.data_directory / name).resize((200, 150), Image.Resampling.BICUBIC)
        image.transpose(index % 7).save(workspace.data_directory / f"copy{index}.jpg", quality=85)
    copies = table[["id", "melanoma"]].assign(image=[f"copy{index}.jpg" for index in table.index])
    write_table(workspace, "copies.csv", copies)
    # With separate numbering the equal ids are not compared, so only the perceptual hashes can match.
    evaluate_model(workspace, dataset="{path: data/copies.csv, masks: auto, numbering: separate}")
    assert read_evaluation(workspace).id.tolist() == table.id[36:].tolist()


def test_evaluate_keeps_model_classes_for_other_labels(workspace):
    config = {"target": "dx"} | EXACT_DUPLICATES
    train_on_first_36(workspace, **config)
    expected = read_csv(workspace.run_experiment(validation="holdout", **config) / "predictions.csv")
    table = read_csv(workspace.data_directory / "new.csv")

    write_table(workspace, "new.csv", table.replace({"dx": {"bcc": "scc", "df": "nv"}}))
    assert "synthetic_038" in evaluate_model(workspace, report=True).stdout
    np.testing.assert_allclose(read_evaluation(workspace).score_bcc, expected.score_bcc.drop(2), atol=1e-7)
    class_counts = read_evaluation(workspace, "classes.csv").set_index("class")["count"]
    assert class_counts[["bcc", "nv"]].tolist() == [0, 6]

    write_table(workspace, "new.csv", table.drop(columns="dx"))
    assert "--set target=" in evaluate_model(workspace, status=2).stderr
    evaluate_model(workspace, "target=melanoma", report=True)
    predictions = read_evaluation(workspace)
    np.testing.assert_allclose(predictions.score, expected.score_mel, atol=1e-7)
    assert predictions.predicted.tolist() == (expected.predicted == "mel").tolist()
    assert "target.classes" in evaluate_model(workspace, "target=streaks", status=2).stderr
    assert "the model is fixed" in evaluate_model(workspace, "K=3", status=2).stderr


def test_evaluate_accepts_format_1_model(workspace):
    model_path = REPOSITORY_ROOT / "tests/stored/format-1/color.dermbof"
    result = evaluate_model(workspace, model=model_path, dataset=workspace.table_path, report=True)
    assert "its training images, cropped copies" in result.stderr
    assert len(read_evaluation(workspace, "baselines.csv")) == 0


def test_isic_submission_is_highest_for_predicted_class(workspace):
    train_on_first_36(workspace, target="dx", **EXACT_DUPLICATES)
    command = ("predict", "model", workspace.data_directory / "images", "--format", "isic", "--no-report", "--out")
    workspace(*command, "new")
    submission = read_evaluation(workspace, "submission.csv")
    predictions = read_evaluation(workspace)
    assert list(submission) == "image MEL NV BCC AKIEC BKL DF VASC".split()
    assert submission.image.equals(predictions.id)
    scores = submission.set_index("image")
    assert scores.idxmax(axis=1).str.lower().tolist() == predictions.called.tolist()
    assert scores.stack().between(0, 1).all()
    assert (predictions.filter(regex="^score_").idxmax(axis=1) != "score_" + predictions.called).any()

    train_model(workspace, "--overwrite", **EXACT_DUPLICATES)
    assert "classes are 3 or more of MEL" in workspace(*command, "other", status=2).stderr
