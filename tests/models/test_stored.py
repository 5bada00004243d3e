"""Models and results of each released format load, and give their recorded scores. See tests/stored/README.md."""

import json
import re
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermbof
from dermbof.models.fitted import FittedPipeline
from dermbof.models.persistence import FORMAT_VERSION, MAGIC
from dermbof.segmentation.format1 import segment_format_1
from tests.conftest import REPOSITORY_ROOT, read_csv

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored"
STORED_RESULTS = STORED_DIRECTORY / "results-c9fc140"
STORED_IMAGES = STORED_DIRECTORY / "lesions/images"
NETWORK_MODELS = ("dinov2", "backbone")
DEFAULT_TOLERANCE = 1e-3
SHAPE_TOLERANCE = 0.01
"""`shape` rotates the lesion, and OpenCV 4 and 5 round that differently."""
INT8_TOLERANCE = 0.03
"""Another processor's floating-point error changes the rounding of some activations to 8 bits."""
MODEL_PATHS = [
    pytest.param(
        path, id=f"{path.parent.name}/{path.stem}", marks=pytest.mark.deep if path.stem in NETWORK_MODELS else ()
    )
    for path in sorted(STORED_DIRECTORY.glob("format-*/*.dermbof"))
]
LOAD_MODELS_SCRIPT = """
import multiprocessing, pathlib, sys
from dermbof.models.fitted import FittedPipeline

def load_classes(path):
    return FittedPipeline.load(pathlib.Path(path)).classes

with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(len(pool.map(load_classes, sys.argv[1:], chunksize=1)))
"""
"""Loads each model in its own process, and prints the number of models."""


@cache
def read_stored_predictions(directory):
    return pd.read_csv(directory / "predictions.csv", dtype=str, keep_default_na=False).set_index("model")


def get_tolerance(path):
    if path.stem in NETWORK_MODELS and path.parent.name != "format-1":
        return INT8_TOLERANCE
    return SHAPE_TOLERANCE if path.stem.startswith(("shape", "fusion")) else DEFAULT_TOLERANCE


def get_plugins(path):
    return [str(STORED_DIRECTORY / "plugin.py")] if path.stem == "plugin" else []


@pytest.mark.parametrize("path", MODEL_PATHS)
def test_stored_model_gives_its_predictions_and_round_trips(path, tmp_path):
    model = dermbof.load_model(path, get_plugins(path))
    actual = model.predict(STORED_DIRECTORY / "lesions/lesions.csv", quiet=True, jobs=1)
    expected = read_stored_predictions(path.parent).loc[path.stem]
    tolerance = get_tolerance(path)
    assert len(actual) == len(expected) == 6
    for column in expected.columns[(expected != "").any()]:
        if pd.api.types.is_numeric_dtype(actual[column]):
            expected_values = expected[column].astype(float)
            np.testing.assert_allclose(actual[column], expected_values, 2 * tolerance, tolerance, err_msg=column)
        else:
            assert actual[column].tolist() == expected[column].tolist()

    saved_path = tmp_path / "model"
    model.save(saved_path)
    assert FittedPipeline.load(saved_path, get_plugins(path)).to_bytes() == saved_path.read_bytes()


def test_stored_model_loads_in_a_process_that_has_not_imported_its_classes():
    names = ("adapted", "labeller", "encoding-*")
    paths = [path for name in names for path in STORED_DIRECTORY.glob(f"format-2/{name}.dermbof")]
    process = subprocess.run([sys.executable, "-c", LOAD_MODELS_SCRIPT, *paths], capture_output=True, text=True)
    assert process.stdout == f"{len(paths)}\n", process.stderr


def test_format_1_model_gives_equal_predictions_after_saving_in_the_current_format(tmp_path):
    model = dermbof.load_model(STORED_DIRECTORY / "format-1.dermbof")
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes().startswith(MAGIC + b"%d\n" % FORMAT_VERSION)
    actual = dermbof.load_model(tmp_path / "model").predict(STORED_IMAGES, quiet=True)
    assert actual.equals(model.predict(STORED_IMAGES, quiet=True))


def test_format_1_fusion_of_ten_branches_gives_its_scores(workspace):
    model_path = STORED_DIRECTORY / "format-1.dermbof"
    workspace("predict", model_path, "data/images", "--masks", "data/masks", "--out", "new", "--no-report")
    # The tolerance is wide because the model includes `shape` (see SHAPE_TOLERANCE) and the images are regenerated.
    expected_scores = read_csv(STORED_DIRECTORY / "format-1.csv").score
    np.testing.assert_allclose(read_csv("new/predictions.csv").score, expected_scores, atol=0.02)


def test_compare_of_a_format_1_result_with_itself_gives_a_p_value_of_1(workspace):
    stdout = workspace("compare", STORED_DIRECTORY / "results-1", STORED_DIRECTORY / "results-1").stdout
    assert {float(p_value) for p_value in re.findall(r"\bp = (\d+(?:\.\d+)?(?:e-?\d+)?)", stdout)} == {1}


@pytest.mark.parametrize("name", ["run", "multiclass", "sweep", "evaluate"])
def test_compare_gives_the_auc_of_a_stored_result(workspace, name):
    directory = STORED_RESULTS / name
    best_config = json.loads((directory / "run.json").read_text())["best_config"]
    expected_auc = read_csv(directory / "summary.csv").set_index("config").auc[best_config]
    assert f"{expected_auc:.3f}" in workspace("compare", directory, directory).stdout


def test_list_shows_every_stored_result(workspace):
    workspace("list", STORED_RESULTS, "--out", "list.csv")
    assert sorted(read_csv("list.csv").folder) == ["evaluate", "multiclass", "run", "sweep"]


def test_every_released_format_has_stored_models():
    headers = {path.read_bytes().partition(b"\n")[0] for path in STORED_DIRECTORY.glob("format-*/*.dermbof")}
    assert headers >= {b"dermbof model, format %d" % version for version in range(1, FORMAT_VERSION)}


@pytest.mark.parametrize(
    "directory", sorted(STORED_DIRECTORY.glob("format-*/pixels")), ids=lambda path: path.parent.name
)
def test_stored_pixel_classifier_gives_its_masks(workspace, directory):
    workspace("segment", STORED_IMAGES, "--model", directory / "labeller.dermbof", "--out", "masks")
    mask_paths = list(directory.glob("*.png"))
    assert len(mask_paths) == 6
    for path in mask_paths:
        actual_mask = np.array(Image.open(workspace.directory / "masks" / path.name))
        assert np.mean(actual_mask != np.array(Image.open(path))) < 1e-3


def test_format_1_model_segments_with_the_method_of_its_format(workspace):
    (workspace.directory / "format_1_masks").mkdir()
    for path in STORED_IMAGES.iterdir():
        mask = segment_format_1(np.array(Image.open(path)))
        Image.fromarray(mask).save(f"format_1_masks/{path.stem}_segmentation.png")
    workspace("segment", STORED_IMAGES, "--out", "current_masks")
    model = dermbof.load_model(STORED_DIRECTORY / "format-1/shape.dermbof")
    scores = model.predict(STORED_IMAGES, quiet=True).score
    assert scores.equals(model.predict(STORED_IMAGES, "format_1_masks", quiet=True).score)
    assert not scores.equals(model.predict(STORED_IMAGES, "current_masks", quiet=True).score)
