"""Fixtures and helpers that all tests share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from dermbof.cli.main import dermbof
from dermbof.config.yaml_loader import dump_yaml
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.synthetic import generate_lesion, generate_lesion_files

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

REPOSITORY_ROOT = Path(__file__).parents[1]
SMALL_CONFIG = {"delta": 16, "K": 12, "validation": {"type": "kfold", "folds": 3}}


def write_files(directory, files):
    """Write a mapping of relative paths to text or bytes below `directory`, and return `directory`."""
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return directory


def read_csv(path):
    return pd.read_csv(path, dtype={"id": str}, keep_default_na=False)


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """A directory of 48 synthetic lesions, of which every third is a melanoma. Tests must not modify it."""
    return write_files(tmp_path_factory.mktemp("synthetic"), generate_lesion_files(48, 1, (120, 160)))


@pytest.fixture(scope="session")
def lesion():
    """A noisy synthetic lesion with dots and a blue-whitish veil."""
    rng = np.random.default_rng(0)
    rgb, mask = generate_lesion({"dots_globules", "blue_whitish_veil"}, rng, (150, 190))
    mask[:45, :45] = mask[-30:, -50:] = True  # So that patches touch the image's edges.
    return Lesion(np.clip(rgb + rng.integers(-9, 9, rgb.shape), 0, 255).astype(np.uint8), mask)


class Workspace:
    """A working directory with a private copy of the synthetic dataset and a private cache.

    Calling it runs the command line in this process, and asserts the exit status.
    """

    def __init__(self, directory):
        self.directory = directory
        self.data_directory = directory / "data"
        self.table_path = directory / "data/lesions.csv"
        self.last_result = None
        self.run_count = 0

    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(dermbof, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def write_config(self, **overrides):
        """Write experiment.yaml with the synthetic dataset, `SMALL_CONFIG` and `overrides`, and return its path."""
        path = self.directory / "experiment.yaml"
        path.write_text(dump_yaml({"dataset": "data/lesions.csv"} | SMALL_CONFIG | overrides), encoding="utf-8")
        return path

    def run_experiment(self, *options, command="run", status=0, report=False, **overrides):
        """Run `command` on `SMALL_CONFIG` with `overrides`, and return its new output directory."""
        self.run_count += 1
        output_directory = self.directory / f"out{self.run_count}"
        if not report:
            options = ("--no-report", *options)
        config_path = self.write_config(**overrides)
        self.last_result = self(command, config_path, "--out", output_directory, *options, status=status)
        return output_directory

    def run_expecting_input_error(self, *options, **overrides):
        """Assert that a run exits with status 2 and writes no results, and return its stderr."""
        output_directory = self.run_experiment(*options, status=2, **overrides)
        assert not output_directory.exists()
        return self.last_result.stderr

    def edit_table(self, transform):
        """Rewrite the dataset's table. `transform` returns a new data frame, or modifies its argument."""
        table = pd.read_csv(self.table_path, dtype=str, keep_default_na=False)
        result = transform(table)
        if isinstance(result, pd.DataFrame):
            table = result
        table.to_csv(self.table_path, index=False)

    def start_process(self, *arguments, **options):
        """Start the command line in a subprocess, and return its `Popen` object without waiting."""
        command = [sys.executable, "-m", "dermbof", *map(str, arguments)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ, **options
        )


@pytest.fixture
def workspace(synthetic_dataset, tmp_path, monkeypatch):
    shutil.copytree(synthetic_dataset, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DERMBOF_CACHE", str(tmp_path / "cache"))
    return Workspace(tmp_path)
