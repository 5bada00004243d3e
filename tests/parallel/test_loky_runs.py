"""Whole commands give the same output on loky's worker processes as on threads."""

import json

import numpy as np
import pytest

import dermbof
from dermbof.parallel import joblib_backend
from tests.conftest import SMALL_CONFIG, write_files
from tests.parallel.processes import read_worker_pids, write_blocking_config

MEMOIZING_PLUGIN = """
import pathlib
import dermbof

MEMO = {}

@dermbof.lesion_descriptor
def channel_mean(rgb, mask):
    if not MEMO:  # No string literal names the file.
        MEMO["channel"] = int(pathlib.Path(__file__).with_name(".".join(["channel", "txt"])).read_text())
    return rgb[mask][:, MEMO["channel"]].mean()
"""


@pytest.fixture
def auto_backend_on_processes(monkeypatch):
    """Make the backend 'auto' move to processes after its first tasks, however short they are."""
    monkeypatch.setattr(joblib_backend, "should_use_processes", lambda *_: True)


def test_loky_and_threads_give_equal_results(workspace, capsys):
    offset = 3

    @dermbof.patch_descriptor
    def shifted_mean(patch):
        return patch.mean(axis=(0, 1)) + offset

    estimator = {"type": "sklearn", "estimator": "sklearn.linear_model.LogisticRegression", "params": {"max_iter": 1}}
    config = SMALL_CONFIG | {
        "dataset": workspace.table_path,
        "descriptor": ["color", shifted_mean],
        "sweep": {"classifier": ["svm", {"type": "random_forest", "trees": 5}, estimator]},
    }
    results = {}
    for backend in ("threading", "loky"):
        results[backend] = dermbof.run(config, cache=backend, backend=backend, jobs=2, quiet=True)
        assert capsys.readouterr().err.count("LogisticRegression did not converge") == 1
    assert results["loky"].failures == {}
    assert results["loky"].predictions.equals(results["threading"].predictions)
    assert results["loky"].folds.equals(results["threading"].folds)


def test_loky_and_threads_write_equal_prediction_files(workspace):
    workspace("train", workspace.write_config(), "--out", "model")
    images = sorted(workspace.data_directory.glob("images/*.png"))[:4]
    manifests = []
    for backend in ("threading", "loky"):
        workspace("predict", "model", *images, "--backend", backend, "--jobs", 2, "--out", backend)
        manifests.append(json.loads((workspace.directory / backend / ".dermbof-files.json").read_text()))
    assert "cases.html" in manifests[0]["files"]
    assert manifests[0] == manifests[1]


def test_auto_backend_runs_plugin_on_processes(workspace, auto_backend_on_processes):
    config = write_blocking_config(workspace)
    (workspace.directory / "block").unlink()
    workspace("features", config, "--jobs", 2, "--out", "features.npz")
    assert len(read_worker_pids(workspace)) > 1


@pytest.mark.parametrize(("classifier", "expected"), [("svm", False), ({"type": "random_forest", "trees": 2}, True)])
def test_auto_backend_considers_processes_only_for_gil_bound_classifiers(workspace, monkeypatch, classifier, expected):
    estimates = []
    monkeypatch.setattr(joblib_backend, "should_use_processes", lambda *arguments: estimates.append(arguments))
    workspace.run_experiment("--jobs", 2, classifier=classifier)
    assert bool(estimates) == expected


def test_data_file_memoized_before_pickling_invalidates_worker_features(workspace, auto_backend_on_processes):
    write_files(workspace.directory, {"memoizing.py": MEMOIZING_PLUGIN, "channel.txt": "0"})
    config = workspace.write_config(plugins=["memoizing.py"], descriptor="channel_mean")
    workspace("features", config, "--jobs", 2, "--out", "before.npz")
    (workspace.directory / "channel.txt").write_text("2")
    workspace("features", config, "--backend", "threading", "--out", "after.npz")
    assert (np.load("before.npz")["features"] != np.load("after.npz")["features"]).all()


def test_plugin_error_on_worker_shows_plugin_traceback(workspace):
    source = "import dermbof\n@dermbof.lesion_descriptor\ndef failing(rgb, mask):\n    return 1 / 0\n"
    write_files(workspace.directory, {"failing.py": source})
    config = workspace.write_config(plugins=["failing.py"], descriptor="failing")
    stderr = workspace("features", config, "--backend", "loky", "--jobs", 2, "--out", "out.npz", status=2).stderr
    assert 'failing.py", line 4' in stderr
    assert "ZeroDivisionError" in stderr
