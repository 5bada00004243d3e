"""Tests that a saved model is fitted on its training split, and never tested on that split's lesions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dermbof
from dermbof.models.fitted import FittedPipeline
from dermbof.models.training_keys import IdentityKey, TrainingKeys
from tests.conftest import REPOSITORY_ROOT, read_csv
from tests.experiment.helpers import (
    FAST_CONFIG,
    evaluate_model,
    read_evaluation,
    read_exclusions,
    train_model,
    write_table,
)
from tests.report.pages import ParsedPage

TEST_IDS = [f"synthetic_{index:03}" for index in range(24, 48)]


def train_on_first_half(workspace, training_columns, test_columns, **dataset_options):
    """Train on 24 lesions, save the model as `model`, and list the other 24 lesions in data/new.csv."""
    table = read_csv(workspace.table_path)
    write_table(workspace, "old.csv", table[:24].assign(**training_columns))
    write_table(workspace, "new.csv", table[24:].assign(**test_columns))
    train_model(workspace, dataset={"path": "data/old.csv"} | dataset_options, **FAST_CONFIG)


def read_methods_section(workspace):
    return ParsedPage(workspace.directory / "new/report.html").text.partition("Methods")[2]


def format_values(pattern, start):
    """Return 24 identifiers, by formatting `pattern` with consecutive numbers from `start`."""
    return [pattern.format(number) for number in range(start, start + 24)]


@pytest.mark.parametrize(
    ("training_column", "test_column", "dataset_options"),
    [
        ("lesion_id", "lesion_id", {}),
        ("patient_id", "MRN", {}),
        ("patient_id", "patient_id", {"numbering": "separate"}),
        ("household", "household", {"group": "household"}),
    ],
)
def test_evaluate_excludes_and_names_other_images_of_training_groups(
    workspace, training_column, test_column, dataset_options
):
    train_on_first_half(
        workspace,
        {training_column: format_values("A{:03}", 0)},
        {test_column: format_values("a-{}", 20)},
        **dataset_options,
    )
    evaluate_model(workspace)
    assert list(read_exclusions(workspace)) == TEST_IDS[:4]
    assert test_column.lower() in read_exclusions(workspace)[TEST_IDS[0]]
    assert read_evaluation(workspace).id.tolist() == TEST_IDS[4:]


def test_exclusion_extends_to_the_whole_group_and_changes_no_other_score(workspace):
    patients = ["P100", *format_values("P{}", 100)[1:-1], "P100"]
    train_on_first_half(
        workspace,
        {"lesion_id": format_values("L{}", 0)},
        {"lesion_id": format_values("L{}", 23), "patient_id": patients},
    )
    evaluate_model(workspace, "dataset.numbering=separate")
    expected = read_evaluation(workspace)[1:-1].reset_index()
    evaluate_model(workspace, report=True)
    actual = read_evaluation(workspace)
    assert actual[["id", "truth"]].equals(expected[["id", "truth"]])
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-7)
    assert "an equal 'id' or 'lesion_id' in" in read_methods_section(workspace)
    assert "For 22 images, patients could not be checked" in read_methods_section(workspace)


def test_dataset_of_only_training_lesions_is_rejected(workspace):
    lesions = {"lesion_id": format_values("L{}", 0)}
    train_on_first_half(workspace, lesions, lesions)
    assert "numbering=separate" in evaluate_model(workspace, status=2).stderr
    adaptation = workspace("adapt", "model", "data/new.csv", "--out", "adapted", status=2)
    assert "every image is a training image" in adaptation.stderr


def test_evaluate_excludes_cropped_training_image_by_id(workspace):
    train_on_first_half(workspace, {}, {})
    for path in [*workspace.data_directory.glob("*/synthetic_00[0-3]*.png")]:
        Image.open(path).crop((25, 10, 150, 105)).save(path)
    write_table(workspace, "new.csv", read_csv(workspace.table_path).drop(range(4, 24)))
    evaluate_model(workspace)
    assert list(read_exclusions(workspace).values()) == ["the model was trained on an image with the same 'id'"] * 4


@pytest.mark.parametrize(("column", "pattern"), [("patient_id", "{}"), ("id", "{}"), ("id", "IMG_{:04}")])
def test_equal_sequential_ids_give_a_warning_unless_numbering_is_set(workspace, column, pattern):
    train_on_first_half(workspace, {column: format_values(pattern, 1)}, {column: format_values(pattern, 20)})
    assert f"For 5 images, '{column}' could not be checked" in evaluate_model(workspace, report=True).stderr
    assert read_exclusions(workspace) == {}
    assert f"'{column}' could not be checked" in read_methods_section(workspace)
    assert f"an equal '{column}'" not in read_methods_section(workspace)
    evaluate_model(workspace, "dataset.numbering=shared")
    assert len(read_exclusions(workspace)) == 5
    assert "could not be checked" not in evaluate_model(workspace, "dataset.numbering=separate").stderr
    assert read_exclusions(workspace) == {}


def test_adapted_model_stores_keys_of_both_training_sets(workspace):
    table = read_csv(workspace.table_path).assign(patient_id=[f"P{index}" for index in range(48)])
    write_table(workspace, "old.csv", table[:12])
    write_table(workspace, "local.csv", table[11:36].replace({"patient_id": {"P12": "P0"}}))
    write_table(workspace, "new.csv", table[36:].replace({"patient_id": {"P36": "P1", "P37": "P20"}}))
    train_model(workspace, dataset="data/old.csv", **FAST_CONFIG)
    assert "23 local images" in workspace("adapt", "model", "data/local.csv", "--out", "adapted").stdout
    evaluate_model(workspace, model="adapted")
    assert list(read_exclusions(workspace)) == ["synthetic_036", "synthetic_037"]


@pytest.mark.parametrize("directory", ["format-1", "format-2-c9fc140"])
def test_older_format_reports_unchecked_overlap_even_after_adaptation(workspace, directory):
    train_on_first_half(workspace, {}, {})
    # Rotate the images, so that none matches a perceptual hash of the stored models' training images.
    for name, angle in (("old", 30), ("new", 54)):
        for image_name in read_csv(workspace.data_directory / f"{name}.csv").image:
            path = workspace.data_directory / image_name
            Image.open(path).rotate(angle).save(path)
    model_path = REPOSITORY_ROOT / "tests/stored" / directory / "color_moments.dermbof"
    workspace("adapt", model_path, "data/old.csv", "--out", "adapted", "--set", "duplicates=exact")
    for model in (model_path, "adapted"):
        assert "format 1 or 2" in evaluate_model(workspace, model=model, report=True).stderr
        assert "format 1 or 2" in read_methods_section(workspace)


def test_model_file_contains_no_identifier_and_ignores_row_order(workspace):
    workspace.edit_table(lambda table: table.assign(patient_id=[f"smith{index // 2}" for index in range(48)]))
    workspace("train", workspace.write_config(**FAST_CONFIG), "--out", "first")
    workspace.edit_table(lambda table: table[::-1])
    workspace("train", workspace.write_config(**FAST_CONFIG), "--out", "second")
    content = (workspace.directory / "first").read_bytes()
    assert content == (workspace.directory / "second").read_bytes()
    assert b"smith" not in content
    assert b"synthetic" not in content


KEY_SETS = st.sets(
    st.builds(IdentityKey, st.sampled_from(["any id", "any patient"]), st.text("ab1", min_size=1, max_size=3))
)


@given(KEY_SETS, KEY_SETS)
def test_find_matches_returns_set_intersection(training_keys, test_keys):
    assert TrainingKeys.create(training_keys, ["image"]).find_matches(test_keys) == training_keys & test_keys


def test_models_of_different_images_share_no_digest():
    first, second = (TrainingKeys.create([IdentityKey("any id", "a")], [content]).digests for content in ("x", "y"))
    assert first != second


@pytest.mark.parametrize("by_column", [True, False])
def test_train_with_holdout_equals_holdout_run(workspace, by_column):
    workspace.edit_table(lambda table: table.assign(split=["train"] * 24 + ["test"] * 20 + ["valid"] * 4))
    table = read_csv(workspace.table_path)
    write_table(workspace, "old.csv", table[:24])
    write_table(workspace, "new.csv", table[24:44])
    config = {"validation": "holdout"}
    if not by_column:
        config = {"dataset": "data/old.csv", "validation": {"type": "holdout", "dataset": "data/new.csv"}}
    expected = read_csv(workspace.run_experiment(**FAST_CONFIG, **config) / "predictions.csv").score
    train_model(workspace, "--validate", **FAST_CONFIG, **config)
    for model in (
        dermbof.load_model("model"),
        dermbof.train(workspace.write_config(**FAST_CONFIG, **config), quiet=True),
    ):
        np.testing.assert_allclose(model.predict("data/new.csv", quiet=True).score, expected, atol=1e-7)
    summary = FittedPipeline.load(workspace.directory / "model").state.validation_summary
    assert summary.image_count == 20
    assert "fitted on the 24 training images only" in summary.description
    evaluate_model(workspace)
    assert read_exclusions(workspace) == {}


def test_train_without_holdout_warns_and_evaluate_rejects_test_split(workspace):
    workspace.edit_table(lambda table: table.assign(split=["train"] * 36 + ["test"] * 12))
    assert "--set validation=holdout" in train_model(workspace, "--quiet", **FAST_CONFIG).stderr
    write_table(workspace, "new.csv", read_csv(workspace.table_path)[36:])
    assert "every image is a training image" in evaluate_model(workspace, status=2).stderr
