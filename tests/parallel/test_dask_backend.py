"""Experiments on a real Dask scheduler and real workers, on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client

import dermbof
from dermbof.parallel import dask_backend
from tests.conftest import read_csv, write_files
from tests.experiment.test_solver_failures import CONVERGENCE_WARNING, NONCONVERGING_ESTIMATOR
from tests.parallel.processes import (
    LONG_SWEEP,
    TIMEOUT_SECONDS,
    count_cache_entries,
    read_worker_pids,
    wait_until,
    write_blocking_config,
)
from tests.plugins.test_descriptors import DEPENDENT_PLUGIN_FILES, EXAMPLE_PLUGIN, execute_notebook_cell
from tests.plugins.test_stages import ALL_STAGES, STAGE_PLUGIN

CRASHING_PLUGIN = """
import os
import dermbof

@dermbof.lesion_descriptor
def crash(rgb, mask):
    os._exit(1)
"""
FAILING_KNN_PRELOAD = """
from dermbof.classifiers.knn import Knn

def fail_on_worker(*_):
    1 / 0

Knn.fit = fail_on_worker
"""
PER_PROCESS_CACHE = "/proc/self/cwd/private"
"""Each process resolves this path against its working directory."""
requires_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc/self/cwd")


class Cluster:
    """A scheduler and its workers, which are killed when `exit_stack` closes."""

    def __init__(self, exit_stack, directory):
        self.exit_stack = exit_stack
        self.scheduler_file = directory / "scheduler.json"
        self.worker_count = 0
        # A task fails after it has killed two workers, instead of four.
        self.scheduler = self._start("scheduler", "--port", "0", DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1")
        wait_until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().endswith("}"))
        self.address = json.loads(self.scheduler_file.read_text())["address"]

    def _start(self, *arguments, cwd=None, **environment):
        options = ["--scheduler-file", self.scheduler_file, "--host", "127.0.0.1", "--no-dashboard"]
        command = [sys.executable, "-m", "dask", *arguments, *options, "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            command, env=os.environ | environment, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.exit_stack.enter_context(process)
        self.exit_stack.callback(process.kill)
        return process

    def add_workers(self, count, **options):
        workers = [self._start("worker", "--nthreads", "1", "--no-nanny", **options) for _ in range(count)]
        self.worker_count += count
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(self.worker_count, timeout=TIMEOUT_SECONDS)
        return workers


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as exit_stack:
        yield Cluster(exit_stack, tmp_path)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """A cluster of one worker, on which `Knn.fit` raises. Tests that use it must not block or kill the worker."""
    directory = tmp_path_factory.mktemp("cluster")
    preload_path = directory / "preload.py"
    preload_path.write_text(FAILING_KNN_PRELOAD)
    with ExitStack() as exit_stack:
        cluster = Cluster(exit_stack, directory)
        cluster.add_workers(1, cwd=directory, DASK_DISTRIBUTED__WORKER__PRELOAD=repr([str(preload_path)]))
        yield cluster


def start_blocked_run(workspace, cluster, *options):
    """Start a run, and return its process once a worker is blocked in one of its tasks."""
    config = write_blocking_config(workspace)
    process = workspace.start_process("run", config, "--scheduler", cluster.address, "--no-report", *options)
    cluster.exit_stack.callback(process.kill)
    wait_until(lambda: read_worker_pids(workspace) or process.poll() is not None)
    return process


def test_joining_worker_receives_tasks(workspace, cluster):
    [first_worker] = cluster.add_workers(1)
    process = start_blocked_run(workspace, cluster)
    [second_worker] = cluster.add_workers(1)
    wait_until(lambda: second_worker.pid in read_worker_pids(workspace))
    (workspace.directory / "block").unlink()
    assert process.wait(TIMEOUT_SECONDS) == 0, process.communicate()[1]
    assert read_worker_pids(workspace) == {first_worker.pid, second_worker.pid}


@requires_proc
def test_worker_without_cache_access_is_rejected(workspace, shared_cluster):
    stderr = workspace.run_expecting_input_error("--scheduler", shared_cluster.address, "--cache", PER_PROCESS_CACHE)
    assert "cannot see the cache" in stderr


@requires_proc
def test_joining_worker_without_cache_access_is_rejected(workspace, cluster):
    cluster.add_workers(1)
    process = start_blocked_run(workspace, cluster, "--cache", PER_PROCESS_CACHE)
    cluster.add_workers(1, cwd=workspace.data_directory)
    assert process.wait(TIMEOUT_SECONDS) == 2
    assert "cannot see the cache" in process.communicate()[1]


def test_lost_scheduler_is_reported(workspace, cluster):
    cluster.add_workers(1)
    process = start_blocked_run(workspace, cluster)
    cluster.scheduler.kill()
    stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == 1
    assert "was lost" in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize(
    ("worker_count", "timeout_seconds", "expected_phrases"),
    [(2, 100, ["killed a Dask worker", "synthetic_000"]), (1, 1, ["lost all its workers"])],
)
def test_task_that_kills_workers_ends_run(
    workspace, cluster, monkeypatch, worker_count, timeout_seconds, expected_phrases
):
    monkeypatch.setattr(dask_backend, "NEXT_WORKER_TIMEOUT_SECONDS", timeout_seconds)
    monkeypatch.setattr("dermbof.parallel.executor.MAX_IMAGES_PER_TASK", 48)
    cluster.add_workers(worker_count)
    write_files(workspace.directory, {"crashing.py": CRASHING_PLUGIN})
    workspace.run_experiment(
        "--scheduler", cluster.address, "--jobs", 1, status=1, plugins=["crashing.py"], descriptor="crash"
    )
    for phrase in expected_phrases:
        assert phrase in workspace.last_result.stderr


def test_predictions_equal_local_ones_despite_killed_worker(workspace, cluster):
    workers = cluster.add_workers(2)
    expected_directory = workspace.run_experiment("--cache", "other", command="sweep", sweep=LONG_SWEEP)
    config = workspace.write_config(sweep=LONG_SWEEP)
    process = workspace.start_process("sweep", config, "--scheduler", cluster.address, "--out", "out", "--no-report")
    wait_until(lambda: count_cache_entries(workspace, "codebooks") >= 2 or process.poll() is not None)
    assert process.poll() is None
    workers[0].kill()
    assert process.wait(2 * TIMEOUT_SECONDS) == 0, process.communicate()[1]
    expected = read_csv(expected_directory / "predictions.csv")
    assert read_csv(workspace.directory / "out/predictions.csv").equals(expected)


def test_plugin_files_are_sent_to_workers(workspace, shared_cluster):
    write_files(workspace.directory, DEPENDENT_PLUGIN_FILES | {"more.py": EXAMPLE_PLUGIN})
    descriptor = {"type": "custom", "offsets": str(workspace.directory / "offsets.txt")}
    plugins = ["plugin.py", "more.py"]
    local_options = ["--cache", "local"]
    remote_options = ["--scheduler", shared_cluster.address]
    for shift in (3, 30):  # The worker must reload late.py after the edit.
        write_files(workspace.directory, {"late.py": f"import numpy\nSHIFT = numpy.array([{shift}, 0, 0])"})
        config = workspace.write_config(plugins=plugins, descriptor=descriptor)
        workspace("features", config, "--out", "local.npz", "--overwrite", *local_options)
        workspace("features", config, "--out", "remote.npz", "--overwrite", *remote_options)
        assert (workspace.directory / "local.npz").read_bytes() == (workspace.directory / "remote.npz").read_bytes()
    config_keys = {
        "plugins": plugins,
        "descriptor": [descriptor, "means", "rgb_means"],
        "classifier": {"type": "sklearn", "estimator": "sklearn.naive_bayes.GaussianNB"},
    }
    local_directory = workspace.run_experiment(*local_options, **config_keys)
    remote_directory = workspace.run_experiment(*remote_options, **config_keys)
    assert (local_directory / "predictions.csv").read_text() == (remote_directory / "predictions.csv").read_text()


def test_plugins_of_every_stage_are_sent_to_workers(workspace, shared_cluster):
    write_files(workspace.directory, {"plugin.py": STAGE_PLUGIN})
    local_directory = workspace.run_experiment("--cache", "local", **ALL_STAGES)
    remote_directory = workspace.run_experiment("--scheduler", shared_cluster.address, **ALL_STAGES)
    assert (local_directory / "predictions.csv").read_text() == (remote_directory / "predictions.csv").read_text()


def test_notebook_objects_are_sent_to_workers(workspace, shared_cluster):
    namespace = execute_notebook_cell(EXAMPLE_PLUGIN)
    settings = {"descriptor": [namespace["tint"], namespace["Size"]]}
    local_results = dermbof.run(workspace.write_config(), settings, quiet=True, cache="local")
    remote_results = dermbof.run(workspace.write_config(), settings, quiet=True, scheduler=shared_cluster.address)
    assert local_results.predictions.equals(remote_results.predictions)


def test_unresponsive_scheduler_is_reported(workspace, monkeypatch):
    monkeypatch.setattr(dask_backend, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        assert "does not answer" in workspace.run_expecting_input_error("--scheduler", address)


def test_worker_traceback_and_solver_warning_reach_client(workspace, shared_cluster):
    sweep = {"classifier": ["knn", NONCONVERGING_ESTIMATOR]}
    workspace.run_experiment("--scheduler", shared_cluster.address, command="sweep", status=1, sweep=sweep, report=True)
    assert "in fail_on_worker" in workspace.last_result.stderr
    assert CONVERGENCE_WARNING in workspace.last_result.stderr
