"""A cached stage is recomputed after a change of its source code or of a library's version."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import write_files
from tests.core.test_hashing import simulate_source_edit

STAGES = ("features", "codebooks", "folds")


@pytest.fixture
def workspace(workspace):
    """A workspace with few images, whose cache holds one run."""
    workspace.edit_table(lambda table: table[:18])
    workspace.run_experiment()
    return workspace


def read_run_record(output_directory):
    return json.loads((output_directory / "run.json").read_text())


@pytest.mark.parametrize("library", ["scikit-learn", "scipy"])
def test_library_upgrade_invalidates_every_stage(workspace, library):
    metadata_path = f"{library.replace('-', '_')}-99.0.dist-info/METADATA"
    metadata = f"Metadata-Version: 2.1\nName: {library}\nVersion: 99.0\n"
    site_directory = write_files(workspace.directory / "site", {metadata_path: metadata})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site_directory), *sys.path])}
    command = [sys.executable, "-m", "dermbof", "run", workspace.write_config(), "--out", "new", "--no-report"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    record = read_run_record(workspace.directory / "new")
    assert record["versions"][library] == "99.0"
    assert [stage for stage, counts in record["cache"].items() if counts["hits"]] == []


@pytest.mark.parametrize(
    ("module", "expected_stages"),
    [
        ("features.compute", STAGES),
        ("features.lazy_image", STAGES),
        ("datasets.decoding.dicom", STAGES),
        ("preprocess.color_spaces", STAGES),
        ("features.samples", ("codebooks", "folds")),
        ("encoding.kmeans", ("codebooks", "folds")),
        ("model_selection.folds", ("folds",)),
        ("classifiers.svm_solvers", ("folds",)),
        ("cli.main", ()),
    ],
)
def test_source_edit_invalidates_the_dependent_stages(workspace, module, expected_stages):
    with simulate_source_edit(f"dermbof.{module}"):
        counts = read_run_record(workspace.run_experiment("--jobs", 1))["cache"]
    assert tuple(stage for stage in STAGES if counts.get(stage, {}).get("computed")) == expected_stages
