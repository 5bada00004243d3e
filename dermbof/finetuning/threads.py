"""The threads on which one network runs on a CPU.

Each operation runs on one thread, and a batch is divided into shards of a fixed size. The order of every sum is then
fixed, so results do not depend on the number of threads, as they would with PyTorch's own parallelism.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from dermbof.core.task_settings import apply_task_settings, get_task_settings
from dermbof.networks.modules import limit_torch_threads

MapFunction = Callable[..., Iterator[Any]]


@contextmanager
def open_thread_pool(device: str, task_count: int) -> Iterator[MapFunction]:
    """Yield an order-preserving `map` for up to `task_count` simultaneous tasks. For a GPU it is serial.

    joblib polls for results every 10 ms, which is too slow for the steps of a training loop.
    """
    limit_torch_threads()
    thread_count = min(get_task_settings().thread_count, task_count)
    if device != "cpu" or thread_count <= 1:
        yield map
        return
    settings = get_task_settings()

    def run_task(function: Callable[[Any], Any], task: Any) -> Any:
        with apply_task_settings(settings):
            return function(task)

    pool = ThreadPoolExecutor(thread_count, initializer=limit_torch_threads)
    try:
        yield lambda function, tasks: pool.map(partial(run_task, function), tasks)
    finally:
        pool.shutdown(cancel_futures=True)
