"""Tests that samples keep their labels and folds, regardless of row order and of other files in the data directory."""

import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dermbof
from tests.conftest import SMALL_CONFIG, read_csv
from tests.experiment.helpers import EXACT_DUPLICATES, FAST_CONFIG

CONFIG = FAST_CONFIG | {"classifier": "logistic"}
COLUMNS = ["id", "fold", "score", "predicted"]


@pytest.fixture(scope="module")
def numbered_dataset(synthetic_dataset, tmp_path_factory):
    """A dataset directory, its table and its predictions. The ids are 0 to 47, with two images per lesion."""
    directory = shutil.copytree(synthetic_dataset, tmp_path_factory.mktemp("numbered") / "data")
    table = read_csv(directory / "lesions.csv").sort_values("melanoma", ignore_index=True)
    table = table.assign(id=table.index, lesion_id=table.index // 2)
    return directory, table, compute_scores(directory, table)


def compute_scores(directory, table):
    """Return the cross-validated predictions, and the predictions of a model that is trained on all rows."""
    table.to_csv(directory / "lesions.csv", index=False)
    config = {"dataset": str(directory)} | SMALL_CONFIG | CONFIG
    options = {"cache": directory.parent / "cache", "quiet": True}
    model_predictions = dermbof.train(config, **options).predict(directory / "lesions.csv", **options)
    return dermbof.run(config, **options).predictions[COLUMNS], model_predictions[["id", "score"]]


@settings(max_examples=6)
@given(st.permutations(range(48)), st.sets(st.integers(0, 60), min_size=1, max_size=3), st.booleans())
def test_row_order_unused_files_and_visit_numbers_change_no_prediction(
    numbered_dataset, order, unused_numbers, has_case_ids
):
    directory, table, expected = numbered_dataset
    unused_files = [directory / f"images/{number}.png" for number in unused_numbers]
    for path in unused_files:
        shutil.copyfile(directory / table.image[0], path)
    if has_case_ids:
        table = table.assign(case_id=order)
    try:
        actual = compute_scores(directory, table.iloc[list(order)])
    finally:
        for path in unused_files:
            path.unlink()
    for actual_scores, expected_scores in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(actual_scores, expected_scores)


def test_unlisted_file_named_like_row_id_excludes_only_itself(workspace):
    workspace.edit_table(lambda table: table.assign(id=table.index))
    shutil.copyfile(workspace.data_directory / "images/synthetic_000.png", workspace.data_directory / "images/2.png")
    output_directory = workspace.run_experiment(dataset="data", **CONFIG)
    inventory = read_csv(output_directory / "ledger.csv")
    assert len(read_csv(output_directory / "predictions.csv")) == 48
    assert inventory[inventory.reason != ""].place.tolist() == ["images/2.png"]


def test_run_and_check_name_conflicting_labels(workspace):
    table = read_csv(workspace.table_path).sort_values("melanoma", ignore_index=True)
    table["lesion_id"] = ["L007", *[""] * 46, "L007"]
    table.to_csv(workspace.table_path, index=False)
    shutil.copyfile(workspace.data_directory / table.image[1], workspace.data_directory / table.image[46])
    workspace.run_experiment(**CONFIG)
    for output in (
        workspace.last_result.output,
        workspace("check", workspace.write_config(**CONFIG), "--out", "audit").output,
    ):
        assert "2 lesions have images with different labels" in output
        assert "lesion L007: " in output
        assert f"{table.id[46]} is 'melanoma'" in output


def test_directories_named_after_target_labels_do_not_group(workspace):
    table = read_csv(workspace.table_path).assign(pattern=[f"kind {'abcdef'[index % 6]}" for index in range(48)])
    for row in table.itertuples():
        (workspace.data_directory / row.pattern).mkdir(exist_ok=True)
        (workspace.data_directory / row.image).rename(workspace.data_directory / row.pattern / f"{row.id}.png")
    table.assign(image=table.pattern + "/" + table.id + ".png").to_csv(workspace.table_path, index=False)
    workspace.run_experiment(target="pattern", **CONFIG)
    assert "48 images in 48 groups" in workspace.last_result.output


def test_run_reports_types_of_input_columns(workspace):
    areas = [f"{1000.5 + 37 * index:,.1f}" for index in range(48)]
    sexes = ["male", "female", "male.", "female"] * 12  # Every third lesion is a melanoma, so a period of 3 would leak.
    volumes = [f"{index} cc" for index in range(48)]
    workspace.edit_table(lambda table: table.assign(area=areas, sex=sexes, volume=volumes))
    workspace.run_experiment(descriptor={"type": "columns", "names": ["area", "sex"]}, **EXACT_DUPLICATES)
    assert "read as numbers: 'area'." in workspace.last_result.output
    assert "read as categories: 'sex' (female, male)." in workspace.last_result.output
    assert " cc'" in workspace.run_expecting_input_error(descriptor={"type": "columns", "names": ["volume"]})
