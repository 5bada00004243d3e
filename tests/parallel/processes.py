"""Helpers for tests that observe other processes."""

import time

import psutil
import pytest

TIMEOUT_SECONDS = 100
LONG_SWEEP = {"descriptor": ["color", "laws"], "K": [6, 8, 10, 12, 14, 16], "classifier": ["svm", "adaboost", "knn"]}
"""A sweep with enough tasks that a test can interrupt it before it finishes."""
BLOCKING_PLUGIN = """
import os, pathlib, time
import dermbof

@dermbof.lesion_descriptor
def blocking(rgb, mask, directory: str = ""):
    "Record the process id, and then wait while the file 'block' exists."
    pathlib.Path(directory, f"pid-{os.getpid()}").touch()
    while pathlib.Path(directory, "block").exists():
        time.sleep(0.01)
    return rgb[mask].mean(axis=0)
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"the condition was still false after {TIMEOUT_SECONDS} s")
        time.sleep(0.005)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_blocking_config(workspace):
    """Write a config whose feature tasks wait until the file 'block' is deleted."""
    (workspace.directory / "blocking.py").write_text(BLOCKING_PLUGIN)
    (workspace.directory / "block").touch()
    descriptor = {"type": "blocking", "directory": str(workspace.directory)}
    return workspace.write_config(plugins=["blocking.py"], descriptor=descriptor)


def read_worker_pids(workspace):
    """Return the ids of the processes that have called the blocking plug-in."""
    return {int(path.name.removeprefix("pid-")) for path in workspace.directory.glob("pid-*")}


def count_cache_entries(workspace, stage):
    return len(list((workspace.directory / "cache" / stage).glob("*/*.dermbof")))
