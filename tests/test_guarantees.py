"""The guarantees, through the command line: no leakage, determinism, a transparent cache, and no silent exclusion."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.conftest import read_csv

COMPLEX_CONFIG = {
    "descriptor": ["color", {"type": "laws", "encoding": "fisher", "K": 3}, {"type": "regions", "encoding": "mil"}],
    "balance": "oversample",
    "augment": ["flips", "color"],
    "tune": {"delta": [16, 24]},
}


def read_run_metadata(output_directory):
    return json.loads((output_directory / "run.json").read_text())


def count_computed_entries(output_directory):
    return {stage: counts["computed"] for stage, counts in read_run_metadata(output_directory)["cache"].items()}


def read_predictions_text(output_directory):
    return (output_directory / "predictions.csv").read_text()


def modify_image(path, transform=np.invert):
    Image.fromarray(transform(np.array(Image.open(path)))).save(path)


@pytest.mark.parametrize(
    "config_keys", [{}, COMPLEX_CONFIG, {"classifier": "seven_point"}], ids=["default", "complex", "checklist"]
)
def test_holdout_model_is_independent_of_test_images_and_labels(workspace, config_keys):
    def shift_test_labels(table):
        table.iloc[36:47, 3:9] = table.iloc[37:48, 3:9].to_numpy()

    workspace.edit_table(lambda table: table.assign(split=["train"] * 36 + ["test"] * 12))
    original_directory = workspace.run_experiment(validation="holdout", **config_keys)
    # Every test sample changes, except the last.
    for index in range(36, 47):
        modify_image(workspace.data_directory / f"images/synthetic_{index:03}.png")
    workspace.edit_table(shift_test_labels)
    modified_directory = workspace.run_experiment("--cache", "empty", validation="holdout", **config_keys)

    original = read_csv(original_directory / "predictions.csv")
    modified = read_csv(modified_directory / "predictions.csv")
    assert original.score.iloc[-1] == pytest.approx(modified.score.iloc[-1], abs=1e-12)
    assert not original.score.equals(modified.score)
    assert not original.truth.equals(modified.truth)
    confusion_columns = ["tn", "fp", "fn", "tp"]
    original_folds = read_csv(original_directory / "folds.csv").drop(columns=confusion_columns)
    modified_folds = read_csv(modified_directory / "folds.csv").drop(columns=confusion_columns)
    assert original_folds.equals(modified_folds)


def test_fold_model_is_independent_of_its_test_images(workspace):
    original = read_csv(workspace.run_experiment() / "predictions.csv")
    unmodified_id, *modified_ids = original.id[original.fold == 0]
    for image_id in modified_ids:
        modify_image(workspace.data_directory / f"images/{image_id}.png")
    modified = read_csv(workspace.run_experiment() / "predictions.csv")
    has_same_score = np.isclose(original.score, modified.score, rtol=0, atol=1e-12)
    assert original.id[has_same_score].tolist() == [unmodified_id]


def test_only_shuffled_labels_score_at_chance_level(workspace):
    def compute_auc():
        output_directory = workspace.run_experiment(descriptor=["color", {"type": "regions", "encoding": "mil"}])
        return read_csv(output_directory / "summary.csv").auc[0]

    assert compute_auc() > 0.7
    shuffled_aucs = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        workspace.edit_table(lambda table, rng=rng: table.assign(melanoma=rng.permutation(table.melanoma)))
        shuffled_aucs.append(compute_auc())
    assert np.mean(shuffled_aucs) == pytest.approx(0.5, abs=0.1)


def test_predictions_are_independent_of_jobs_cache_and_row_order(workspace):
    expected = read_predictions_text(workspace.run_experiment("--jobs", 1, **COMPLEX_CONFIG))
    cached_directory = workspace.run_experiment(**COMPLEX_CONFIG)
    assert read_predictions_text(cached_directory) == expected
    assert count_computed_entries(cached_directory) == {"features": 0, "codebooks": 0, "folds": 0}
    workspace.edit_table(lambda table: table.sample(frac=1, random_state=0))
    shuffled_directory = workspace.run_experiment("--jobs", 2, "--cache", "empty", **COMPLEX_CONFIG)
    assert read_predictions_text(shuffled_directory) == expected


def test_predictions_depend_on_seed(workspace):
    assert read_predictions_text(workspace.run_experiment()) != read_predictions_text(workspace.run_experiment(seed=1))


def test_new_classifier_reuses_features_and_codebooks(workspace):
    assert count_computed_entries(workspace.run_experiment()) == {"features": 48, "codebooks": 3, "folds": 3}
    knn_directory = workspace.run_experiment(classifier="knn")
    assert count_computed_entries(knn_directory) == {"features": 0, "codebooks": 0, "folds": 3}


@pytest.mark.parametrize("file_name", ["images/synthetic_005.png", "masks/synthetic_005_segmentation.png"])
def test_edited_file_is_recomputed(workspace, file_name):
    original_directory = workspace.run_experiment()
    modify_image(workspace.data_directory / file_name, lambda pixels: np.roll(pixels, 12, axis=1))
    modified_directory = workspace.run_experiment()
    assert count_computed_entries(modified_directory)["features"] == 1
    assert read_predictions_text(modified_directory) != read_predictions_text(original_directory)
    cold_directory = workspace.run_experiment("--cache", "empty")
    assert read_predictions_text(modified_directory) == read_predictions_text(cold_directory)


def test_corrupt_and_swapped_cache_entries_are_recomputed(workspace):
    original_directory = workspace.run_experiment()
    entry_paths = sorted((workspace.directory / "cache").rglob("*.dermbof"))
    other_entry = entry_paths[-1].read_bytes()
    for index, path in enumerate(entry_paths):
        content = path.read_bytes()
        corruptions = [b"", content[:-9], content[:-1] + bytes([content[-1] ^ 0xFF]), other_entry]
        path.write_bytes(corruptions[index % len(corruptions)])
    recomputed_directory = workspace.run_experiment()
    assert read_predictions_text(recomputed_directory) == read_predictions_text(original_directory)
    assert count_computed_entries(recomputed_directory)["features"] == 48


def test_lesions_patients_and_duplicates_share_fold(workspace):
    image_directory = workspace.data_directory / "images"
    shutil.copy(image_directory / "synthetic_030.png", image_directory / "synthetic_033.png")
    resized = Image.open(image_directory / "synthetic_031.png").resize((200, 150))
    resized.save(image_directory / "synthetic_034.png", "JPEG")
    # Row 5 links the patient of rows 0-5 to the lesion of rows 5-8.
    group_columns = {"Patient ID": ["p"] * 6 + [""] * 42, "lesion_id": [""] * 5 + ["l"] * 4 + [""] * 39}
    workspace.edit_table(lambda table: table.assign(**group_columns))
    output_directory = workspace.run_experiment(validation={"type": "kfold", "folds": 3, "repeats": 5})
    folds = read_csv(output_directory / "predictions.csv").pivot(index="id", columns="repeat", values="fold").to_numpy()
    for group_indices in (range(9), [30, 33], [31, 34]):
        assert (folds[group_indices] == folds[group_indices[0]]).all()
    assert (folds[10] != folds[11]).any()


def test_training_image_is_excluded_from_holdout_dataset(workspace):
    header, *rows = workspace.table_path.read_text().splitlines(keepends=True)
    (workspace.data_directory / "other.csv").write_text(header + "".join(f"copy_{row}" for row in rows[30:]))
    workspace.edit_table(lambda table: table[:33])
    output_directory = workspace.run_experiment(validation={"type": "holdout", "dataset": "data/other.csv"})
    assert len(read_csv(output_directory / "predictions.csv")) == 15
    expected_ids = [f"copy_synthetic_{index:03}" for index in (30, 31, 32)]
    assert sorted(read_run_metadata(output_directory)["exclusions"]) == expected_ids


def test_unlabelled_rows_and_label_correlated_masks_are_reported(workspace):
    def remove_labels_and_positive_masks(table):
        table.loc[[1, 2], "melanoma"] = ["", "unknown"]
        table.loc[table.melanoma == "1", "mask"] = ""

    reason = "mask availability is associated with the label"
    workspace.edit_table(remove_labels_and_positive_masks)
    output_directory = workspace.run_experiment("--quiet")
    metadata = read_run_metadata(output_directory)
    assert sorted(metadata["exclusions"]) == ["synthetic_001", "synthetic_002"]
    assert len(read_csv(output_directory / "predictions.csv")) == 46
    assert len(metadata["automatic_masks"]) == 46
    assert "having a mask is correlated with the label" in workspace.last_result.stderr
    assert (read_csv(output_directory / "ledger.csv").reason == reason).sum() == 30
    automatic_directory = workspace.run_experiment(dataset={"path": "data/lesions.csv", "masks": "auto"})
    assert read_predictions_text(output_directory) == read_predictions_text(automatic_directory)


def test_masks_are_kept_when_missing_independently_of_label(workspace):
    def remove_masks_from_both_classes(table):
        table.loc[table.groupby("melanoma").head(3).index, "mask"] = ""

    workspace.edit_table(remove_masks_from_both_classes)
    assert len(read_run_metadata(workspace.run_experiment())["automatic_masks"]) == 6
