"""Tests of the camera and perturbation studies. All images and scores are synthetic."""

import numpy as np
import pandas as pd
import pytest

from studies import cameras, perturbations
from studies.image_perturbations import PERTURBATIONS
from tests.conftest import read_csv
from tests.experiment.helpers import FAST_CONFIG, train_model


@pytest.fixture
def result_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("studies.tables.REPOSITORY_ROOT", tmp_path)
    return tmp_path / "results/accuracy"


def test_camera_tables_separate_offset_from_ranking(tmp_path, result_directory):
    # Each camera ranks its images perfectly, but all scores of the second exceed those of the first.
    blocks = [(1872, 1053, 0, 0.1, 300), (1872, 1053, 1, 0.2, 10), (5184, 3456, 0, 0.6, 10), (5184, 3456, 1, 0.7, 30)]
    rows = [block[:4] for block in blocks for _ in range(block[4])] + [(640, 480, 0, 0.5)]
    table = pd.DataFrame(rows, columns=["width", "height", "target", "score"])
    table["image_name"] = [f"image{index}" for index in table.index]
    table["patient_id"] = [*range(350), 349]  # One melanoma's patient has a held-out image.
    table.to_csv(tmp_path / "train.csv", index=False)
    predictions_path = tmp_path / "predictions.csv"
    table.assign(id=table.image_name, predicted=(table.score > 0.5).astype(int)).to_csv(predictions_path)
    arguments = ["test", "--predictions", str(predictions_path), "--isic2020", str(tmp_path), "--sides", "selection"]
    cameras.main(arguments)
    camera_table = read_csv(result_directory / "cameras-test.csv")
    assert camera_table.images.tolist() == [260, 39]
    assert camera_table["false-positive rate, %"].tolist() == [0, 100]
    [side_row] = read_csv(result_directory / "cameras-pooled-test.csv").to_dict("records")
    assert side_row["pooled AUC"].startswith(f"{1 - 10 * 10 / (260 * 39):.3f}")
    assert side_row["balanced pooled AUC"] == 0.75
    assert side_row["mean AUC per camera"] == 1

    pd.read_csv(predictions_path)[:305].to_csv(predictions_path)
    with pytest.raises(SystemExit, match="44 images have no row"):
        cameras.main(arguments)


@pytest.mark.parametrize("perturbation", PERTURBATIONS[::2], ids=lambda perturbation: perturbation.name)
def test_factor_of_one_leaves_the_image_unchanged(perturbation, lesion):
    np.testing.assert_array_equal(perturbation._replace(factor=1).apply(lesion.rgb), lesion.rgb)
    assert not np.array_equal(perturbation.apply(lesion.rgb), lesion.rgb)


def test_linear_models_shift_is_the_sum_of_its_blocks(workspace, result_directory):
    config = {"descriptor": ["color_moments", "shape"], "fusion": "early", "classifier": "logistic"}
    train_model(workspace, **FAST_CONFIG | config)
    perturbations.main(["test", "model", "data/lesions.csv", "--lesions", "4", "--jobs", "1"])
    totals = read_csv(result_directory / "perturbations-test.csv")["mean shift"].to_numpy()
    components = read_csv(result_directory / "perturbation-components-test.csv")
    assert components.component[:3].tolist() == ["1 early fusion", "1.1 color_moments", "1.2 shape"]
    branch_shifts, color_shifts, shape_shifts = components["mean shift"].to_numpy().reshape(-1, 3).T
    assert np.abs(totals).max() > 0.1
    np.testing.assert_allclose(branch_shifts, totals)
    np.testing.assert_allclose(color_shifts + shape_shifts, totals, atol=1e-3)
