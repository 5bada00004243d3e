"""Real processes that are killed, run concurrently, or run out of disk space."""

import json
import os
import resource
import signal
from contextlib import suppress

import psutil
import pytest

from tests.parallel.processes import (
    LONG_SWEEP,
    TIMEOUT_SECONDS,
    count_cache_entries,
    is_running,
    read_worker_pids,
    wait_until,
    write_blocking_config,
)


def restore_interrupt_handler():
    """Restore the default SIGINT handler in a subprocess, which may have inherited SIG_IGN from the shell."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.mark.parametrize(("signal_number", "stage"), [(signal.SIGINT, "features"), (signal.SIGKILL, "folds")])
def test_stopped_sweep_writes_no_output_and_resumes(workspace, signal_number, stage):
    expected_directory = workspace.run_experiment("--cache", "other", command="sweep", sweep=LONG_SWEEP)
    arguments = ("sweep", workspace.write_config(sweep=LONG_SWEEP), "--out", "out", "--no-report")
    process = workspace.start_process(*arguments, preexec_fn=restore_interrupt_handler)
    wait_until(lambda: count_cache_entries(workspace, stage) >= 3)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (1 if signal_number == signal.SIGINT else -signal_number)
    output_directory = workspace.directory / "out"
    assert not output_directory.exists()
    finished_count = count_cache_entries(workspace, stage)
    workspace(*arguments)
    assert json.loads((output_directory / "run.json").read_text())["cache"][stage]["hits"] == finished_count
    assert (output_directory / "predictions.csv").read_text() == (expected_directory / "predictions.csv").read_text()


@pytest.mark.parametrize(
    ("backend", "send_signal", "signal_number", "expected_status"),
    [
        pytest.param("threading", os.kill, signal.SIGINT, 1, id="threads-SIGINT"),
        pytest.param("loky", os.killpg, signal.SIGINT, 1, id="loky-terminal-SIGINT"),
        pytest.param("loky", os.kill, signal.SIGTERM, -signal.SIGTERM, id="loky-SIGTERM"),
        pytest.param("loky", os.kill, signal.SIGKILL, -signal.SIGKILL, id="loky-SIGKILL"),
    ],
)
def test_signal_during_blocked_tasks_leaves_no_process(workspace, backend, send_signal, signal_number, expected_status):
    arguments = ("run", write_blocking_config(workspace), "--backend", backend, "--jobs", 2, "--no-report")
    process = workspace.start_process(*arguments, preexec_fn=restore_interrupt_handler, start_new_session=True)
    try:
        if backend == "loky":
            wait_until(lambda: len(read_worker_pids(workspace) - {process.pid}) == 2)
        else:
            wait_until(lambda: read_worker_pids(workspace))
        child_pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        send_signal(process.pid, signal_number)
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        wait_until(lambda: not any(map(is_running, child_pids)))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == expected_status
    assert "Traceback" not in stderr
    if signal_number == signal.SIGINT:
        assert "interrupted" in stderr.splitlines()[-1]


@pytest.mark.parametrize(("second_codebook_size", "expected_statuses"), [(12, [0, 0]), (9, [0, 2])])
def test_concurrent_runs_share_cache_and_output_directory(workspace, second_codebook_size, expected_statuses):
    config = workspace.write_config()
    processes = [
        workspace.start_process("run", config, "--set", f"K={codebook_size}", "--out", "out", "--no-report")
        for codebook_size in (12, second_codebook_size)
    ]
    for process in processes:
        assert "Traceback" not in process.communicate()[1]
    assert sorted(process.returncode for process in processes) == expected_statuses
    written_codebook_size = 12 if processes[0].returncode == 0 else second_codebook_size
    expected_directory = workspace.run_experiment("--cache", "other", K=written_codebook_size)
    expected = (expected_directory / "predictions.csv").read_text()
    assert (workspace.directory / "out/predictions.csv").read_text() == expected


@pytest.mark.parametrize("cache", ["cache", "empty"])
def test_full_disk_is_reported_and_keeps_earlier_results(workspace, cache):
    workspace.run_experiment(K=9)
    output_directory = workspace.run_experiment()
    original_files = {path.name: path.read_bytes() for path in output_directory.iterdir()}
    config_path = workspace.write_config(K=9)
    arguments = ("run", config_path, "--out", output_directory, "--overwrite", "--no-report", "--cache", cache)
    process = workspace.start_process(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    )
    stderr = process.communicate()[1]
    assert process.returncode == 1
    assert "cannot write" in stderr
    assert "Traceback" not in stderr
    assert {path.name: path.read_bytes() for path in output_directory.iterdir()} == original_files
    assert not list(workspace.directory.rglob("*.partial"))


def test_uncreatable_cache_is_reported(workspace):
    (workspace.directory / "dangling").symlink_to(workspace.directory / "absent/subdirectory")
    workspace.run_experiment("--cache", "dangling/cache", status=1)
    assert "cannot write to the cache" in workspace.last_result.stderr
