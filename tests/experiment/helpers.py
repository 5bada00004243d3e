"""Helpers for the tests that train a model in a `Workspace` and evaluate it."""

import json

from tests.conftest import read_csv

EXACT_DUPLICATES = {"duplicates": "exact"}
"""A config override that skips keypoint detection, which dominates the time of a small run."""
FAST_CONFIG = {"descriptor": "color_moments", "encoding": "pooled"} | EXACT_DUPLICATES


def train_model(workspace, *options, **config):
    """Train `config`, save the model as `model`, and return the command's result."""
    return workspace("train", workspace.write_config(**config), "--out", "model", *options)


def evaluate_model(workspace, *overrides, model="model", dataset="data/new.csv", status=0, report=False):
    """Run `evaluate` with the `--set` values `overrides`, into the directory `new`."""
    options = ["--set", "duplicates=exact"]
    for override in overrides:
        options += ["--set", override]
    if not report:
        options.append("--no-report")
    return workspace("evaluate", model, dataset, "--out", "new", "--overwrite", *options, status=status)


def write_table(workspace, name, table):
    table.to_csv(workspace.data_directory / name, index=False)


def read_evaluation(workspace, name="predictions.csv"):
    """Read a CSV file from the output directory of `evaluate_model`."""
    return read_csv(workspace.directory / "new" / name)


def read_exclusions(workspace):
    return json.loads((workspace.directory / "new/run.json").read_text())["exclusions"]
