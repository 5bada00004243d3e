"""dermbof does not change the global settings of the calling process."""

import subprocess
import sys
import warnings
from functools import partial

import cv2
import pytest
from threadpoolctl import threadpool_info

import dermbof
from tests.conftest import SMALL_CONFIG

IMPORT_SCRIPT = """
import warnings, cv2, sklearn.base, scipy.special, pandas, numba, joblib, jinja2, pydantic

def get_settings():
    return cv2.getNumThreads(), cv2.utils.logging.getLogLevel(), list(warnings.filters)

cv2.setNumThreads(3)
original_settings = get_settings()
import dermbof.api.experiments, dermbof.api.transformer
assert get_settings() == original_settings
"""


def get_global_settings():
    thread_pools = [(pool["filepath"], pool["num_threads"]) for pool in threadpool_info()]
    return cv2.getNumThreads(), cv2.utils.logging.getLogLevel(), list(warnings.filters), thread_pools


def test_run_uses_the_environment_cache_and_restores_global_settings(workspace, request):
    config = {"dataset": workspace.table_path} | SMALL_CONFIG
    request.addfinalizer(partial(cv2.setNumThreads, cv2.getNumThreads()))
    dermbof.run(config, quiet=True)
    assert (workspace.directory / "cache/features").is_dir()
    cv2.setNumThreads(3)
    original_settings = get_global_settings()
    dermbof.run(config, {"K": 9}, out="out", quiet=True)
    with pytest.raises(dermbof.InputError):
        dermbof.run(config, {"K": 9000}, quiet=True)
    assert get_global_settings() == original_settings


def test_import_changes_no_global_setting():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)


def test_command_exits_without_a_warning(workspace):
    """With the start method `spawn`, multiprocessing warns of leaked semaphores at exit.

    `spawn` is the default on macOS. The default of Python 3.14 on Linux, `forkserver`, gives the same warning.
    """
    script = "import multiprocessing; multiprocessing.set_start_method('spawn'); import dermbof.cli.main as m; m.main()"
    command = [sys.executable, "-c", script, "run", workspace.write_config(), "--no-report"]
    assert b"Warning" not in subprocess.run(command, capture_output=True, check=True).stderr
