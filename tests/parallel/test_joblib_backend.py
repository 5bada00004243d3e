"""The executor's local backends: selection, ordering, limits, errors, and cleanup."""

import os
import threading
import time
import warnings
from contextlib import suppress

import cv2
import joblib
import psutil
import pytest
from threadpoolctl import threadpool_info

from dermbof import InputError
from dermbof.parallel import joblib_backend
from dermbof.parallel.executor import TASK_MEMORY_BUDGET_BYTES, Executor
from dermbof.parallel.joblib_backend import should_use_processes
from tests.parallel.processes import is_running, wait_until

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DERMBOF_CACHE", str(tmp_path))


def create_executor(**options):
    return Executor(quiet=True, **options)


def collect_pids(executor, task_count=4, **options):
    # A lambda is pickled by value, so that workers need not import this module.
    return list(executor.map("test", lambda _: os.getpid(), range(task_count), **options))


@pytest.mark.parametrize("job_count", [1, 3])
def test_map_limits_simultaneous_tasks_by_memory(job_count):
    barrier = threading.Barrier(job_count)

    def get_thread_id(index):
        barrier.wait(60)
        return index, threading.get_ident()

    with create_executor(jobs=8) as executor:
        task_memory_bytes = TASK_MEMORY_BUDGET_BYTES // job_count
        results = list(executor.map("test", get_thread_id, range(12), task_memory_bytes=task_memory_bytes))
    assert [index for index, _ in results] == list(range(12))
    assert len({thread_id for _, thread_id in results}) == job_count


def test_map_bounds_unconsumed_results():
    buffer_size = 2 * joblib_backend.MAX_BUFFERED_TASKS_PER_JOB
    started_indices = []
    with create_executor(jobs=2) as executor:
        results = executor.map("test", started_indices.append, range(10 * buffer_size))
        next(results)
        wait_until(lambda: len(started_indices) >= buffer_size)
        time.sleep(0.1)  # Without a bound, the threads would start more tasks during this time.
        assert len(started_indices) == buffer_size


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ValueError])
def test_executor_leaves_no_thread_after_error_in_consumer(error_type):
    threads = set()
    is_released = threading.Event()
    finished_indices = []

    def run_task(index):
        if index > 0:
            threads.add(threading.current_thread())
            for _ in range(500):
                if is_released.wait(0.01):
                    break
            time.sleep(0.1)
            finished_indices.append(index)

    with suppress(error_type), create_executor(jobs=2) as executor:
        results = executor.map("test", run_task, range(20))
        next(results)
        wait_until(lambda: len(threads) == 2)
        if error_type is ValueError:
            is_released.set()
        raise error_type
    assert not any(thread.is_alive() for thread in threads)
    assert sorted(finished_indices) == ([] if error_type is KeyboardInterrupt else [1, 2])


def test_loky_worker_has_thread_limits_and_forwards_warnings_and_tracebacks(monkeypatch):
    def inspect_worker(_):
        warnings.warn("from a worker", RuntimeWarning, stacklevel=1)
        return os.getpid(), max(cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpool_info()))

    def fail_on_worker(_):
        raise ZeroDivisionError

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with create_executor(jobs=2, backend="loky") as executor:
        with pytest.warns(RuntimeWarning, match="from a worker"):
            pids, thread_counts = zip(*executor.map("test", inspect_worker, range(4)), strict=True)
        with pytest.raises(ZeroDivisionError) as raised:
            list(executor.map("test", fail_on_worker, range(2)))
    assert os.getpid() not in pids
    assert set(thread_counts) == {1}
    assert "in fail_on_worker" in str(raised.value.__cause__)
    assert not any(map(is_running, pids))


def test_parallel_config_selects_loky_and_workers_end_with_executor(tmp_path):
    marker = tmp_path / "initialized"
    with joblib.parallel_config("loky", n_jobs=3, initializer=marker.touch), create_executor() as executor:
        pids = collect_pids(executor, task_count=2)
        assert joblib.effective_n_jobs(None) == 1
    assert executor.jobs == 3
    assert os.getpid() not in pids
    assert marker.exists()
    assert not any(map(is_running, pids))


def test_arguments_override_parallel_config():
    with joblib.parallel_config("loky", n_jobs=3), create_executor(jobs=2, backend="threading") as executor:
        assert set(collect_pids(executor)) == {os.getpid()}
    assert executor.jobs == 2


@pytest.mark.parametrize(
    "config", [{"backend": "threading"}, {"backend": "sequential"}, {"prefer": "threads"}, {"require": "sharedmem"}]
)
def test_parallel_config_keeps_auto_backend_on_threads(config, monkeypatch):
    monkeypatch.setattr(joblib_backend, "should_use_processes", lambda *_: True)
    with joblib.parallel_config(**config), create_executor(jobs=2) as executor:
        assert set(collect_pids(executor, holds_gil=True)) == {os.getpid()}


def test_unsupported_joblib_backend_is_reported(capsys):
    with joblib.parallel_config("multiprocessing"), create_executor(jobs=2) as executor:
        assert set(collect_pids(executor)) == {os.getpid()}
    assert "Warning: joblib's MultiprocessingBackend is not supported" in capsys.readouterr().err


def test_job_count_derives_from_joblib_cpu_count(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    assert [create_executor(jobs=jobs).jobs for jobs in (None, -1, -2, 3, 100)] == [6, 6, 5, 3, 12]


def test_unknown_backend_is_rejected():
    with pytest.raises(InputError, match="backend must be one of auto, threading, loky, not 'dask'"):
        create_executor(backend="dask")


@pytest.mark.parametrize(
    ("task_cpu_seconds", "wall_seconds", "task_count", "expected"),
    [
        pytest.param([1, 1], 2, 20, True, id="serialized by the GIL"),
        pytest.param([1, 1], 1.1, 20, False, id="parallel on threads"),
        pytest.param([1, 1], 2, 4, False, id="little work left"),
        pytest.param([2, 0.01], 2, 100, False, id="only the import was slow"),
        pytest.param([60, 60], 120, 1, False, id="one task left"),
    ],
)
def test_should_use_processes_requires_gil_contention_and_enough_remaining_work(
    task_cpu_seconds, wall_seconds, task_count, expected
):
    assert should_use_processes(task_cpu_seconds, wall_seconds, task_count, job_count=2) == expected


def test_auto_backend_moves_only_gil_bound_stages_to_processes(monkeypatch):
    with create_executor(jobs=2) as executor:
        assert set(collect_pids(executor, 8, holds_gil=True)) == {os.getpid()}
        monkeypatch.setattr(joblib_backend, "should_use_processes", lambda *_: True)
        pids = collect_pids(executor, 8, holds_gil=True)
        assert [pid == os.getpid() for pid in pids] == [True] * 4 + [False] * 4
        assert set(collect_pids(executor, 8)) == {os.getpid()}


def test_unpicklable_task_falls_back_to_threads_only_with_auto_backend(monkeypatch):
    monkeypatch.setattr(joblib_backend, "should_use_processes", lambda *_: True)
    lock = threading.Lock()

    def return_index(index):
        with lock:
            return index

    with create_executor(jobs=2) as executor:
        assert list(executor.map("test", return_index, range(8), holds_gil=True)) == list(range(8))
    with pytest.raises(InputError, match=r"cannot pickle.*lock"), create_executor(jobs=2, backend="loky") as executor:
        list(executor.map("test", return_index, range(8)))


def test_crashed_worker_is_reported():
    with pytest.raises(ChildProcessError, match="killed"), create_executor(jobs=2, backend="loky") as executor:
        list(executor.map("test", lambda _: psutil.Process().kill(), range(2)))
