"""Measure the time and memory of whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

DERMBOF_COMMAND = [sys.executable, "-m", "dermbof"]
MAX_REPEATED_SECONDS = 60
"""`measure_medians` runs its benchmarks only once if any of them takes at least this long."""


class Measurement(NamedTuple):
    """The wall time, CPU time, peak resident memory and standard output of one process."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def measure_command(command: Sequence[object]) -> Measurement:
    """Run `command`, and exit if it fails."""
    arguments = [str(argument) for argument in command]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"Command failed with exit code {os.waitstatus_to_exitcode(status)}: {' '.join(arguments)}")
        output.seek(0)
        # ru_maxrss is in bytes on macOS, and in kilobytes on Linux.
        peak_megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, peak_megabytes, output.read())


def measure_medians(benchmarks: Sequence[Callable[[], Measurement]]) -> list[Measurement]:
    """Return each benchmark's run with the median wall time, out of three runs.

    The runs are interleaved, so that background load affects every benchmark equally. See `MAX_REPEATED_SECONDS` for
    slow benchmarks.
    """
    rounds = [[run_benchmark() for run_benchmark in benchmarks]]
    if max(measurement.seconds for measurement in rounds[0]) < MAX_REPEATED_SECONDS:
        for _ in range(2):
            rounds.append([run_benchmark() for run_benchmark in benchmarks])
    return [sorted(measurements)[len(rounds) // 2] for measurements in zip(*rounds, strict=True)]
