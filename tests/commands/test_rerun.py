"""The `config.yaml` of a results directory gives the same predictions again, or says what has changed."""

import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

import dermbof
from dermbof.plugins.sources import read_sibling_sources
from tests.conftest import REPOSITORY_ROOT, SMALL_CONFIG, write_files

PLUGIN = """\
import cv2, dermbof, numpy as np
from pathlib import Path
from lab_helpers.channels import CHANNEL

HERE = Path(__file__).parent
POWER = np.loadtxt(HERE / "".join(["power", ".txt"]))
GAIN = int(cv2.imread(str(HERE.parent / "assets" / "gain.png")).max())

@dermbof.lesion_descriptor
def tone(rgb, mask, offset: Path = Path("offset.txt")):
    level = float((HERE / f"level{rgb.ndim}.txt").read_text())
    values = rgb[mask][:, CHANNEL] / 255
    return [np.sin(GAIN * values.mean() ** POWER + float(offset.read_text())), (values > level).mean()]
"""
PLUGIN_FILES = {
    "methods/mine.py": PLUGIN,
    "methods/lab_helpers/__init__.py": "",
    "methods/lab_helpers/channels.py": "from .constants import CHANNEL",
    "methods/lab_helpers/constants.py": "CHANNEL = 2",
    "methods/power.txt": "2",
    "methods/level3.txt": "0.3",
    "assets/gain.png": cv2.imencode(".png", np.full((1, 1), 9, np.uint8))[1].tobytes(),
}
SIMPLE_PLUGIN = """\
import dermbof
from lab_settings import CHANNEL

@dermbof.lesion_descriptor
def {name}(rgb, mask):
    return rgb[mask][:, CHANNEL].mean()
"""
FAST_CONFIG = {"classifier": "logistic", "duplicates": "exact"}


@pytest.fixture(autouse=True)
def _use_few_images(workspace):
    workspace.edit_table(lambda table: table[:18])


def write_simple_plugin(directory, name="tone", channel=2):
    files = {"mine.py": SIMPLE_PLUGIN.format(name=name), "lab_settings.py": f"CHANNEL = {channel}"}
    return write_files(Path(directory), files)


def read_copies(directory):
    paths = (path for path in (directory / "plugins").rglob("*") if path.is_file())
    return {path.relative_to(directory / "plugins").as_posix(): path.read_bytes() for path in paths}


def assert_rerun_is_equal(workspace, directory, command="run"):
    """Run the saved config with an empty cache, and assert that it gives the same predictions without a warning."""
    result = workspace(command, directory / "config.yaml", "--out", "again", "--no-report", "--cache", "empty")
    assert Path("again/predictions.csv").read_bytes() == (directory / "predictions.csv").read_bytes()
    assert "saved run" not in result.stderr


def test_moved_sweep_runs_again_without_the_original_plugin_files(workspace, tmp_path_factory):
    write_files(workspace.directory, PLUGIN_FILES | {"offset.txt": "1", "other.txt": "2", "methods/unused.txt": ""})
    sweep = [{"seed": [0]}, {"descriptor.offset": ["other.txt"]}]
    overrides = {"plugins": "methods/mine.py", "descriptor": "tone", "sweep": sweep} | FAST_CONFIG
    cold_copies = read_copies(workspace.run_experiment(command="sweep", **overrides))
    warm_directory = workspace.run_experiment(command="sweep", **overrides)
    assert set(cold_copies) == {*PLUGIN_FILES, "offset.txt", "other.txt"}
    assert read_copies(warm_directory) == cold_copies
    assert str(workspace.directory) not in (warm_directory / "config.yaml").read_text()

    destination = tmp_path_factory.mktemp("moved")
    for name in ("data", warm_directory.name):
        shutil.move(name, destination)
    for name in ("methods", "assets"):
        shutil.rmtree(name)
    write_files(workspace.directory, {"offset.txt": "5", "other.txt": "5"})
    assert_rerun_is_equal(workspace, destination / warm_directory.name, "sweep")


def test_plugins_with_one_file_name_keep_their_own_modules(workspace):
    write_simple_plugin("first", "red", 0)
    write_simple_plugin("second", "blue", 2)
    plugins = ["first/mine.py", "second/mine.py"]
    directory = workspace.run_experiment(plugins=plugins, descriptor=["red", "blue"], **FAST_CONFIG)
    assert yaml.safe_load((directory / "config.yaml").read_text())["plugins"] == [f"plugins/{name}" for name in plugins]
    shutil.rmtree("first")
    shutil.rmtree("second")
    assert_rerun_is_equal(workspace, directory)


def test_copy_holds_the_executed_source_and_ignores_modules_of_the_working_directory(workspace, monkeypatch):
    write_simple_plugin(".")
    source = Path("mine.py").read_text() + "open('lab_settings.py', 'w').write('CHANNEL = 0 # edited')\n"
    source += "open('mine.py', 'w').write('')\n"
    Path("mine.py").write_text(source)
    monkeypatch.syspath_prepend(os.getcwd())
    directory = workspace.run_experiment(plugins="mine.py", descriptor="tone", **FAST_CONFIG)
    assert read_copies(directory) == {"mine.py": source.encode(), "lab_settings.py": b"CHANNEL = 2"}
    assert_rerun_is_equal(workspace, directory)


def test_rerun_in_place_keeps_the_copies_and_reports_an_edited_one(workspace):
    write_simple_plugin("methods")
    directory = workspace.run_experiment(plugins="methods/mine.py", descriptor="tone", **FAST_CONFIG)
    copies = read_copies(directory)
    shutil.rmtree("methods")
    arguments = ("run", directory / "config.yaml", "--out", directory, "--no-report", "--overwrite")
    assert "saved run" not in workspace(*arguments).stderr
    assert read_copies(directory) == copies
    (directory / "plugins/lab_settings.py").write_text("CHANNEL = 0")
    assert "plug-ins differ from the saved run's: lab_settings.py" in workspace(*arguments).stderr
    assert read_copies(directory)["lab_settings.py"] == b"CHANNEL = 0"
    assert read_copies(directory)["mine.py"] == copies["mine.py"]


def test_copies_never_replace_the_users_own_plugins_directory(workspace):
    write_simple_plugin("plugins")
    originals = read_copies(workspace.directory)
    config_path = workspace.write_config(plugins="plugins/mine.py", descriptor="tone", **FAST_CONFIG)
    workspace("run", config_path, "--out", ".", "--no-report")
    assert read_copies(workspace.directory) == originals | {f"plugins/{name}": text for name, text in originals.items()}
    workspace(
        "run", workspace.write_config(descriptor="shape", **FAST_CONFIG), "--out", ".", "--no-report", "--overwrite"
    )
    assert sorted(os.listdir("plugins")) == sorted(originals)


def test_files_that_are_not_copied_are_named_and_checked(workspace):
    write_simple_plugin("methods")
    settings = (
        "import os\nCHANNEL = int(open('channel.txt').read())\nopen(os.path.dirname(__file__) + '/.token').close()"
    )
    write_files(workspace.directory, {"methods/lab_settings.py": settings, "methods/.token": "", "channel.txt": "2"})
    directory = workspace.run_experiment(plugins="methods/mine.py", descriptor="tone", **FAST_CONFIG)
    assert set(read_copies(directory)) == {"mine.py", "lab_settings.py"}
    assert "plug-ins read channel.txt" in workspace.last_result.stderr
    assert ".token" in workspace.last_result.stderr
    (directory / "plugins/.token").touch()
    Path("channel.txt").write_text("1")
    assert "saved run's: channel.txt." in workspace("run", directory / "config.yaml", "--no-report").stderr


def test_file_beside_a_plugin_in_the_working_directory_is_copied_from_a_worker_process(workspace):
    source = """\
import dermbof, pathlib

@dermbof.lesion_descriptor
def tone(rgb, mask):
    names = "channel.txt", f"level{rgb.ndim}.txt"
    channel, level = (int(pathlib.Path(__file__).with_name(name).read_text()) for name in names)
    return (rgb[mask][:, channel] > level).mean()
"""
    write_files(workspace.directory, {"mine.py": source, "channel.txt": "2", "level3.txt": "80"})
    options = ("--backend", "loky", "--jobs", 2)
    directory = workspace.run_experiment(*options, plugins="mine.py", descriptor="tone", **FAST_CONFIG)
    assert set(read_copies(directory)) == {"mine.py", "channel.txt", "level3.txt"}
    assert "does not include" not in workspace.last_result.stderr
    Path("channel.txt").write_text("0")
    assert_rerun_is_equal(workspace, directory)


def test_dermbof_is_not_a_sibling_of_a_plugin_in_its_checkout():
    path = REPOSITORY_ROOT / "mine.py"
    sources = read_sibling_sources(path, b"import dermbof, benchmarks")
    assert set(sources) == {path, REPOSITORY_ROOT / "benchmarks/__init__.py"}


def test_module_version_is_recorded_and_checked(workspace, monkeypatch):
    source = SIMPLE_PLUGIN.format(name="tone").replace("from lab_settings import CHANNEL", "CHANNEL = 1")
    write_files(workspace.directory, {"site/lab_package.py": f"{source}__version__ = '1.2'\n"})
    monkeypatch.syspath_prepend(workspace.directory / "site")
    directory = workspace.run_experiment(plugins="lab_package", descriptor="tone", **FAST_CONFIG)
    [record] = json.loads((directory / "run.json").read_text())["plugins"]
    assert (record["name"], record["version"]) == ("lab_package:tone", "1.2")
    assert not (directory / "plugins").exists()
    sys.modules["lab_package"].__version__ = "2.0"
    assert "(2.0, previously 1.2)" in workspace("run", directory / "config.yaml", "--no-report").stderr
    del sys.modules["lab_package"]


def test_python_object_is_saved_as_text_and_can_be_passed_again(workspace):
    @dermbof.lesion_descriptor
    def spread(rgb, mask):
        return rgb[mask].std()

    config = {"dataset": "data/lesions.csv", "descriptor": spread} | SMALL_CONFIG | FAST_CONFIG
    results = dermbof.run(config, out="out")
    assert "return rgb[mask].std()" in Path("out/plugins/spread.txt").read_text()
    assert any("Python objects spread" in note for note in json.loads(Path("out/run.json").read_text())["notes"])
    assert dermbof.run("out/config.yaml", {"plugins": [spread]}).predictions.equals(results.predictions)


def test_each_change_of_the_data_is_named(workspace):
    workspace.edit_table(lambda table: table.assign(age=table.index % 5))
    directory = workspace.run_experiment(descriptor={"type": "columns", "names": "age"}, **FAST_CONFIG)
    shutil.copytree("data", "original")

    def rerun_and_restore():
        result = workspace("run", directory / "config.yaml", "--out", "again", "--overwrite", "--no-report")
        shutil.copytree("original", "data", dirs_exist_ok=True)
        notes = [note for note in json.loads(Path("again/run.json").read_text())["notes"] if "saved run" in note]
        assert all(note in result.stderr for note in notes)
        return "".join(notes).partition("saved run: ")[2]

    workspace.edit_table(lambda table: table[::-1])
    assert rerun_and_restore() == ""
    workspace.edit_table(lambda table: table[1:])
    assert rerun_and_restore().startswith("1 image missing (synthetic_000); other ids")
    workspace.edit_table(lambda table: table.assign(melanoma=[table.melanoma[1], *table.melanoma[1:]]))
    assert rerun_and_restore() == "other labels (13 not melanoma, 5 melanoma, previously 12 not melanoma, 6 melanoma)."
    workspace.edit_table(lambda table: table.assign(age=table.index % 4, patient_id=table.index % 9))
    assert rerun_and_restore() == "other groups of patients, lesions or duplicates; other values in the input columns."
    shutil.copy("data/images/synthetic_040.png", "data/images/synthetic_001.png")
    assert rerun_and_restore() == "1 image with other pixels (synthetic_001)."
    shutil.copy("data/masks/synthetic_040_segmentation.png", "data/masks/synthetic_001_segmentation.png")
    assert rerun_and_restore().startswith("other mask files")

    metadata = json.loads((directory / "run.json").read_text())  # As an older version wrote it.
    (directory / "run.json").write_text(
        json.dumps({key: metadata[key] for key in metadata.keys() - {"data", "plugins"}})
    )
    workspace.edit_table(lambda table: table[1:])
    assert rerun_and_restore() == "1 image missing (synthetic_000)."


def test_saved_config_behind_a_symbolic_link_runs_from_its_own_directory(workspace, tmp_path_factory):
    Path("linked").symlink_to(tmp_path_factory.mktemp("scratch"))
    workspace("run", workspace.write_config(descriptor="shape", **FAST_CONFIG), "--out", "linked/out", "--no-report")
    os.chdir("linked/out")
    assert_rerun_is_equal(workspace, Path())
