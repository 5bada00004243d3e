"""Tests, through the commands, that a data set's 16-bit files are decoded with one bit depth."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from tests.conftest import read_csv
from tests.experiment.helpers import EXACT_DUPLICATES, evaluate_model, train_model

UNDEREXPOSED_STRIDE = 5


def convert_to_tiff(workspace, name, bit_depth):
    """Write the lesions to the directory `name` as 16-bit TIFF files, and return the path of the new table.

    The pixel values use `bit_depth` bits. Every fifth image is darkened, in the 8-bit original too, so that the
    originals equal the expected result of decoding.
    """
    table = read_csv(workspace.table_path)
    rng = np.random.default_rng(0)
    directory = workspace.directory / name
    shutil.copytree(workspace.data_directory / "masks", directory / "masks")
    (directory / "images").mkdir()
    scale = 2 ** (bit_depth - 8)
    for index, image_id in enumerate(table.id):
        original_path = workspace.data_directory / f"images/{image_id}.png"
        rgb = np.asarray(Image.open(original_path))
        if index % UNDEREXPOSED_STRIDE == 0 and rgb.max() > 63:
            rgb = rgb // 4
            Image.fromarray(rgb).save(original_path)
        pixels = rgb.astype(np.uint16) * scale + rng.integers(scale, size=rgb.shape, dtype=np.uint16)
        tifffile.imwrite(directory / f"images/{image_id}.tif", pixels, photometric="rgb")
    table = table.assign(image=table.id + ".tif").drop(columns="mask", errors="ignore")
    table.to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"


def read_scores(directory):
    return read_csv(directory / "predictions.csv").set_index("id").score


def cross_validate(workspace, dataset):
    return read_scores(workspace.run_experiment(dataset=dataset, **EXACT_DUPLICATES))


def predict_score(workspace, image_path, *options):
    options = ("--masks", workspace.data_directory / "masks", "--no-report", "--overwrite", *options)
    workspace("predict", "model", image_path, "--out", "prediction", *options)
    return read_scores(workspace.directory / "prediction").item()


@pytest.mark.parametrize("bit_depth", [12, 16])
def test_run_equals_run_on_8_bit_images(workspace, bit_depth):
    actual = cross_validate(workspace, str(convert_to_tiff(workspace, "tiff", bit_depth)))
    assert f"Bit depth: {bit_depth}," in workspace.last_result.output
    pd.testing.assert_series_equal(actual, cross_validate(workspace, str(workspace.table_path)))


def test_inferred_depth_ignores_unused_files_and_row_order(workspace):
    table_path = convert_to_tiff(workspace, "tiff", 12)
    expected = cross_validate(workspace, str(table_path))
    pixels = np.random.default_rng(0).integers(2**16, size=(120, 160, 3), dtype=np.uint16)
    for name in ("unlisted", "unlabelled"):
        tifffile.imwrite(table_path.parent / f"images/{name}.tif", pixels, photometric="rgb")
    unlabelled_row = pd.DataFrame([{"id": "unlabelled", "image": "unlabelled.tif"}])
    pd.concat([read_csv(table_path).astype(str), unlabelled_row])[::-1].to_csv(table_path, index=False)
    pd.testing.assert_series_equal(cross_validate(workspace, str(table_path)), expected)


def test_depth_is_inferred_per_source(workspace):
    cross_validate(workspace, [str(convert_to_tiff(workspace, f"tiff{depth}", depth)) for depth in (12, 16)])
    assert "Bit depth: 12," in workspace.last_result.output
    assert "Bit depth: 16," in workspace.last_result.output


def test_configured_depth_overrides_inferred_depth_in_warm_cache(workspace):
    table_path = str(convert_to_tiff(workspace, "tiff", 12))
    inferred_scores = cross_validate(workspace, table_path)
    assert not cross_validate(workspace, {"path": table_path, "bit_depth": 13}).equals(inferred_scores)
    assert "dataset.bit_depth" in workspace.run_expecting_input_error(dataset={"path": table_path, "bit_depth": 10})


@pytest.mark.parametrize(("bit_depth", "is_trained_on_8_bits"), [(14, False), (16, False), (12, True), (16, True)])
def test_predict_does_not_brighten_single_dark_image(workspace, bit_depth, is_trained_on_8_bits):
    table_path = convert_to_tiff(workspace, "tiff", bit_depth)
    training_path = workspace.table_path if is_trained_on_8_bits else table_path
    train_model(workspace, dataset=str(training_path), **EXACT_DUPLICATES)
    expected = predict_score(workspace, workspace.data_directory / "images/synthetic_000.png")
    assert predict_score(workspace, table_path.parent / "images/synthetic_000.tif") == expected


def test_bit_depth_option_overrides_model_depth(workspace):
    train_model(workspace, dataset=str(convert_to_tiff(workspace, "tiff12", 12)), **EXACT_DUPLICATES)
    image_path = convert_to_tiff(workspace, "tiff16", 16).parent / "images/synthetic_001.tif"
    assert "--bit-depth" in workspace("predict", "model", image_path, "--out", "rejected", status=2).output
    expected = predict_score(workspace, workspace.data_directory / "images/synthetic_001.png")
    assert predict_score(workspace, image_path, "--bit-depth", 16) == expected


def test_files_on_command_line_share_one_depth(workspace):
    def segment_first_images(directory, output_name):
        workspace("segment", *sorted((directory / "images").iterdir())[:6], "--out", output_name)
        return [path.read_bytes() for path in sorted(workspace.directory.glob(f"{output_name}/*.png"))]

    actual = segment_first_images(convert_to_tiff(workspace, "tiff", 14).parent, "actual")
    assert len(actual) >= 5
    assert actual == segment_first_images(workspace.data_directory, "expected")


def test_evaluate_applies_model_depth_to_dark_dataset(workspace):
    table_path = convert_to_tiff(workspace, "tiff", 16)
    is_dark = np.arange(48) % UNDEREXPOSED_STRIDE == 0
    read_csv(table_path)[~is_dark].to_csv(table_path.parent / "training.csv", index=False)
    train_model(workspace, dataset=str(table_path.parent / "training.csv"), **EXACT_DUPLICATES)

    def evaluate_dark_images(path):
        read_csv(path)[is_dark].to_csv(path.parent / "dark.csv", index=False)
        evaluate_model(workspace, dataset=path.parent / "dark.csv")
        return read_scores(workspace.directory / "new")

    pd.testing.assert_series_equal(evaluate_dark_images(table_path), evaluate_dark_images(workspace.table_path))


def test_predict_detects_structures_at_inferred_depth(workspace):
    tiff_directory = convert_to_tiff(workspace, "tiff", 12).parent
    train_model(workspace, dataset=str(workspace.table_path), **EXACT_DUPLICATES)

    def render_case_sections(directory, output_name):
        image_paths = sorted((directory / "images").iterdir())[:6]
        workspace("predict", "model", *image_paths, "--structures", "--out", output_name)
        return (workspace.directory / output_name / "cases.html").read_text(encoding="utf-8").split("<section")[1:]

    actual = render_case_sections(tiff_directory, "actual")
    assert len(actual) >= 5
    assert actual == render_case_sections(workspace.data_directory, "expected")
