"""The examples in the documentation run, and its links resolve."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from dermbof.config.grid import expand_grid
from dermbof.config.loader import load_raw_config
from dermbof.config.yaml_loader import parse_yaml
from tests.conftest import REPOSITORY_ROOT, read_csv, write_files

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "text",
    [text for page in PAGES for text in extract_code_blocks(page, "yaml") if "plugins:" not in text],
    ids=lambda text: str(len(text)),
)
def test_documented_config_is_valid(text):
    assert list(expand_grid(load_raw_config(parse_yaml(text, "docs")), "sweep"))


def test_python_page_runs(workspace):
    workspace("demo", "--no-report")
    namespace = {}
    exec("".join(extract_code_blocks(REPOSITORY_ROOT / "docs/python.md", "python")), namespace)
    assert len(namespace["results"].predictions) == 90


def test_example_notebook_runs_and_displays_its_results(workspace, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(workspace.directory / "ipython"))
    notebook = nbformat.read(REPOSITORY_ROOT / "docs/example.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=None).execute()
    outputs = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("90 test images" in output.get("text/html", "") for output in outputs)
    figures = [output for output in outputs if output["text/plain"].startswith("<Figure")]
    assert ["image/png" in figure for figure in figures] == [True] * 4


def run_python(*arguments, **options):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_plugin_page_runs_from_an_installed_wheel(workspace):
    wheel_directory = workspace.directory / "dist"
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", wheel_directory, cwd=REPOSITORY_ROOT)
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *wheel_directory.glob("*.whl"))
    environment = os.environ | {"PYTHONPATH": str(workspace.directory / "site")}
    assert str(workspace.directory) in run_python("-c", "import dermbof; print(dermbof.__file__)", env=environment)

    page = REPOSITORY_ROOT / "docs/plugins.md"
    write_files(
        workspace.directory,
        {"mine.py": "".join(extract_code_blocks(page, "python"))}
        | dict(zip(["mine.yaml", "stages.yaml"], extract_code_blocks(page, "yaml"), strict=False)),
    )
    workspace("demo", "--no-report")
    class_command = "dermbof run mine.yaml --set descriptor=edge_strength --no-report"
    for command in (*"".join(extract_code_blocks(page, "sh")).splitlines(), class_command):
        run_python("site/bin/dermbof", *shlex.split(command)[1:], env=environment)
    assert len(read_csv(workspace.directory / "mine/summary.csv")) == 4
    assert len(read_csv(workspace.directory / "predicted/predictions.csv")) == 90
    stage_predictions = read_csv(workspace.directory / "stages/predictions.csv")
    assert stage_predictions.groupby("config").score.sum().nunique() == 5
    assert len(read_csv(workspace.directory / "stages-predicted/predictions.csv")) == 90
    assert len(read_csv(workspace.directory / "otsu/segmentation.csv")) == 90


def write_fake_ham10000(directory):
    """Lay out the demo's images as the HAM10000 download, with arbitrary labels."""
    for subdirectory in ("images", "masks"):
        shutil.copytree(f"dermbof-demo/data/{subdirectory}", directory / subdirectory)
    image_ids = read_csv("dermbof-demo/data/lesions.csv").id
    lesion_indices = np.minimum(image_ids.index, 85)
    rng = np.random.default_rng(0)
    metadata = {
        "lesion_id": [f"HAM_{index}" for index in lesion_indices],
        "image_id": image_ids,
        "dx": np.array("mel nv bcc akiec bkl df vasc".split())[lesion_indices % 7],
        "age": rng.choice([30, 45, 70, ""], 90),
        "sex": rng.choice(["male", "female"], 90),
        "localization": rng.choice(["back", "face"], 90),
    }
    pd.DataFrame(metadata).to_csv(directory / "HAM10000_metadata.csv", index=False)


def write_fake_isic2016(directory, image_directory):
    """Lay out 12 images of `image_directory` as the ISIC 2016 download."""
    files = {
        f"ISIC_{index:07}.png": (image_directory / f"synthetic_{index:03}.png").read_bytes() for index in range(12)
    }
    ground_truth = "".join(f"ISIC_{index:07},{'benign' if index % 3 else 'malignant'}\n" for index in range(12))
    write_files(directory, files | {"ISBI2016_ISIC_Part3_Training_GroundTruth.csv": ground_truth})


def test_tutorial_runs_on_synthetic_data(workspace):
    workspace("demo", "--no-report")
    write_fake_ham10000(workspace.data_directory / "HAM10000")
    write_fake_isic2016(workspace.data_directory / "ISIC2016", workspace.data_directory / "images")
    page = REPOSITORY_ROOT / "docs/tutorial.md"
    script = "".join(extract_code_blocks(page, "sh"))
    for name, text, command in re.findall(r"(?ms)^cat > (\S+) <<END\n(.*?)^END$|^dermbof ([^\n]*)", script):
        if command:
            last_output = workspace(*shlex.split(command)).stdout
        else:
            write_files(workspace.directory, {name: text})
    assert all(name in last_output for name in ("methods", "two-tones", "curve", "outside"))
    documented_files = re.findall(r"`((?:two-tones|comparison|curve|outside)/\S+)`", page.read_text(encoding="utf-8"))
    assert len(documented_files) > 10
    assert [name for name in documented_files if not (workspace.directory / "results" / name).is_file()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
