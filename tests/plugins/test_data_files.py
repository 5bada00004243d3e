"""An edit of a plug-in's data file invalidates every cached stage, and an unchanged file invalidates none."""

import json
from pathlib import Path

import pytest
from PIL import Image

import dermbof
from dermbof.plugins.dependencies import DependencyRecorder, is_manifest_current
from dermbof.plugins.fingerprint import Fingerprint
from tests.conftest import SMALL_CONFIG, write_files
from tests.plugins.test_descriptors import execute_notebook_cell, read_scores

HEADER = """\
import functools, logging, os, threading
from pathlib import Path
import cv2, dermbof, numpy as np
HERE = Path(__file__).parent
"""
DESCRIPTOR_SOURCE = """
@dermbof.lesion_descriptor
def custom(rgb, mask):
    return rgb[mask][:, int(get_channel())].std()
"""
COMPUTED_PATH = "HERE / 'tables' / ''.join(['channel', '.', 'txt'])"
"""An expression for the path of channel.txt in which no string literal equals the file name."""
READERS = {
    "path in a dict": "FILES = {'a': HERE / 'tables/channel.txt'}\ndef get_channel(): return np.loadtxt(FILES['a'])",
    "class attribute": "class C: path = HERE / 'tables/channel.txt'\ndef get_channel(): return C.path.read_text()",
    "computed path": f"def get_channel(): return np.loadtxt({COMPUTED_PATH})",
    "lru_cache": f"@functools.cache\ndef get_channel(): return np.loadtxt({COMPUTED_PATH})",
    "dict memo": f"""
MEMO = {{}}
def get_channel():
    if not MEMO:
        MEMO['value'] = np.loadtxt({COMPUTED_PATH})
    return MEMO['value']""",
    "background thread": f"""
def get_channel():
    values = []
    thread = threading.Thread(target=lambda: values.append(np.loadtxt({COMPUTED_PATH})))
    thread.start()
    thread.join()
    return values[0]""",
    "helper module": "from helper import get_channel",
    "native reader": "def get_channel(): return cv2.imread(str(HERE / 'tables' / 'channel.png'))[0, 0, 0]",
    "native reader, computed path": "def get_channel(): return cv2.imread('tables/channel.' + 'PNG'.lower())[0, 0, 0]",
    "native reader at import": """
STORAGE = cv2.FileStorage('tables/channel.json', cv2.FILE_STORAGE_READ)
def get_channel(): return STORAGE.getNode('channel').real()""",
    "new file in a directory": "def get_channel(): return len(os.listdir(HERE / 'tables')) - 3",
    "optional file": "def get_channel(): return (HERE / 'tables' / ('flag' + str(1))).exists()",
    "environment variable": "def get_channel(): return np.loadtxt(os.environ['CHANNEL_FILE'])",
}
"""For each way of reading a data file, plug-in source code that defines `get_channel`."""


@pytest.fixture
def workspace(workspace):
    workspace.edit_table(lambda table: table[:18])
    return workspace


def write_channel(directory, channel):
    """Write the index `channel` to the data files below tables/, in each form that `READERS` read."""
    files = {"tables/channel.txt": str(channel), "tables/channel.json": json.dumps({"channel": channel})}
    write_files(directory, files | {f"tables/flag{index + 1}": "" for index in range(channel)})
    Image.new("L", (2, 2), channel).save(directory / "tables/channel.png")


def count_computed_entries(output_directory):
    stages = json.loads((output_directory / "run.json").read_text())["cache"]
    return sum(stage["computed"] for stage in stages.values())


@pytest.mark.parametrize("reader", READERS)
def test_edited_data_file_gives_the_result_of_a_cold_run(workspace, monkeypatch, reader):
    overrides = {"plugins": "plugin.py", "descriptor": "custom", "duplicates": "exact"}
    helper_source = HEADER + READERS["lru_cache"]
    write_files(
        workspace.directory, {"plugin.py": HEADER + READERS[reader] + DESCRIPTOR_SOURCE, "helper.py": helper_source}
    )
    write_files(workspace.directory, {"0.txt": "0", "1.txt": "1"})
    write_channel(workspace.directory, 0)
    monkeypatch.setenv("CHANNEL_FILE", "0.txt")
    original_scores = read_scores(workspace.run_experiment("--jobs", 2, **overrides))
    assert count_computed_entries(workspace.run_experiment("--jobs", 2, **overrides)) == 0
    write_channel(workspace.directory, 1)
    monkeypatch.setenv("CHANNEL_FILE", "1.txt")
    edited_scores = read_scores(workspace.run_experiment("--jobs", 2, **overrides))
    assert edited_scores != original_scores
    assert edited_scores == read_scores(workspace.run_experiment("--cache", "cold", **overrides))


def test_codebooks_and_results_digest_depend_on_a_data_file(workspace):
    source = "\n@dermbof.patch_descriptor\ndef custom(patch): return patch[..., int(get_channel())].std()"
    write_files(workspace.directory, {"plugin.py": HEADER + READERS["lru_cache"] + source})
    overrides = {"plugins": "plugin.py", "descriptor": {"type": "joined", "parts": ["custom", "color_moments"]}, "K": 4}
    write_channel(workspace.directory, 0)
    output_directory = workspace.run_experiment(**overrides)
    arguments = ("run", "experiment.yaml", "--out", output_directory, "--no-report")
    workspace(*arguments)
    write_channel(workspace.directory, 1)
    assert "--overwrite" in workspace(*arguments, status=2).stderr
    assert read_scores(workspace.run_experiment(**overrides)) == read_scores(
        workspace.run_experiment("--cache", "cold", **overrides)
    )


def test_file_memoized_by_another_descriptor_is_a_dependency(workspace):
    other_source = DESCRIPTOR_SOURCE.replace("custom", "other").replace("std", "mean")
    source = HEADER + READERS["lru_cache"] + DESCRIPTOR_SOURCE + other_source
    write_files(workspace.directory, {"plugin.py": source})
    write_channel(workspace.directory, 0)
    workspace.run_experiment("--jobs", 1, plugins="plugin.py", descriptor=["custom", "other"])
    write_channel(workspace.directory, 1)
    for name in ("custom", "other"):
        assert count_computed_entries(workspace.run_experiment(plugins="plugin.py", descriptor=name)) >= 18


def test_file_read_for_one_image_is_a_dependency(workspace):
    Image.new("L", (160, 120), 255).save(workspace.data_directory / "masks/synthetic_007_segmentation.png")
    descriptor = DESCRIPTOR_SOURCE.replace("get_channel()", "get_channel() if mask.all() else 0")
    write_files(workspace.directory, {"plugin.py": HEADER + READERS["computed path"] + descriptor})
    scores = []
    for channel in (0, 1):
        write_channel(workspace.directory, channel)
        scores.append(read_scores(workspace.run_experiment(plugins="plugin.py", descriptor="custom")))
    assert scores[0] != scores[1]


@pytest.mark.parametrize(
    "writer",
    [
        "def get_channel():\n    with open(HERE / 'calls.log', 'a') as log:\n        return log.write('x')",
        "LOG = open('calls.log', 'a', buffering=1)\ndef get_channel(): return LOG.write('\\n')",
        "def get_channel(): return cv2.imwrite('debug.png', np.frombuffer(os.urandom(16), np.uint8))",
    ],
    ids=["log", "log opened at import", "native writer"],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_file_written_by_the_plugin_is_not_a_dependency(workspace, writer):
    write_files(
        workspace.directory, {"plugin.py": HEADER + writer + DESCRIPTOR_SOURCE, "calls.log": "", "debug.png": ""}
    )
    workspace.run_experiment(plugins="plugin.py", descriptor="custom")
    assert count_computed_entries(workspace.run_experiment(plugins="plugin.py", descriptor="custom")) == 0


def test_notebook_function_with_memoized_data_depends_on_its_file(workspace):
    namespace = execute_notebook_cell(
        HEADER.replace("Path(__file__).parent", "Path()") + READERS["lru_cache"] + DESCRIPTOR_SOURCE
    )
    config = {"dataset": workspace.table_path, "descriptor": namespace["custom"]} | SMALL_CONFIG
    scores = []
    for channel in (0, 1):
        write_channel(workspace.directory, channel)
        namespace["get_channel"]()
        scores.append(dermbof.run(config, quiet=True).predictions.score.tolist())
    assert scores[0] != scores[1]


def test_manifest_is_stale_if_a_file_changes_during_a_run(tmp_path):
    path = tmp_path / "weights"
    recorder = DependencyRecorder(Fingerprint(None).collect_references())
    for content in ("1", "22"):
        path.write_text(content)
        with recorder.record_call():
            path.read_text()
    assert not is_manifest_current(recorder.build_manifest())
    path.write_text("1")
    assert not is_manifest_current(recorder.build_manifest())


def test_file_opened_outside_a_call_is_not_a_dependency():
    recorder = DependencyRecorder(Fingerprint(None).collect_references())
    Path(__file__).read_bytes()
    assert recorder.build_manifest()["files"] == {}


def test_model_warns_of_an_edited_data_file_with_equal_reference_features(workspace):
    write_files(workspace.directory, {"plugin.py": HEADER + READERS["path in a dict"] + DESCRIPTOR_SOURCE})
    write_channel(workspace.directory, 0)
    workspace("train", workspace.write_config(plugins="plugin.py", descriptor="custom"), "--out", "model")
    arguments = ("predict", "model", "data/images/synthetic_000.png", "--plugin", "plugin.py", "--no-report", "--out")
    assert "changed since training" not in workspace(*arguments, "first").stderr
    write_files(workspace.directory, {"tables/channel.txt": "0.5"})
    assert "changed since training" in workspace(*arguments, "second").stderr


ESTIMATOR_SOURCE = """
from sklearn.base import BaseEstimator

class Channel(BaseEstimator):
    def fit(self, x, y):
        with open('fits.log', 'a') as log:
            log.write(f'{x.shape[1]}\\n')
        self.index_ = int(get_channel())
        return self

    def decision_function(self, x):
        return x[:, self.index_]
"""
ESTIMATOR_CONFIG = {
    "plugins": "plugin.py",
    "descriptor": "shape",
    "classifier": {"type": "sklearn", "estimator": "plugin.Channel"},
}


@pytest.mark.parametrize("reader", ["path in a dict", "lru_cache", "native reader, computed path"])
def test_cached_folds_depend_on_an_estimator_data_file(workspace, reader):
    write_files(workspace.directory, {"plugin.py": HEADER + READERS[reader] + ESTIMATOR_SOURCE})
    write_channel(workspace.directory, 0)
    original_scores = read_scores(workspace.run_experiment(**ESTIMATOR_CONFIG))
    assert count_computed_entries(workspace.run_experiment(**ESTIMATOR_CONFIG)) == 0
    write_channel(workspace.directory, 1)
    assert read_scores(workspace.run_experiment(**ESTIMATOR_CONFIG)) != original_scores


def test_estimator_without_file_access_gets_no_trial_fit(workspace):
    write_files(workspace.directory, {"plugin.py": "def get_channel(): return 0" + ESTIMATOR_SOURCE})
    workspace.run_experiment(**ESTIMATOR_CONFIG)
    assert len(set((workspace.directory / "fits.log").read_text().split())) == 1
