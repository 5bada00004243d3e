"""Time dermbof on fixed workloads, optionally against the peer. See docs/performance.md.

The peer is an independent script for the same tasks, and is not part of this repository.
"""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import DERMBOF_COMMAND, Measurement, measure_command, measure_medians
from studies.tables import publish_table

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_DESCRIPTOR_NAMES = {"color": "lab", "glcm": "glcm", "laws": "laws", "gradient": "gradient", "gabor": "gabor"}
"""The peer's name for each descriptor, by dermbof's name."""


class Workload(NamedTuple):
    """The same task as command-line arguments of dermbof and of the peer."""

    name: str
    arguments: list[object]
    peer_arguments: list[object]


def list_workloads(small_table: Path | None, large_table: Path | None) -> list[Workload]:
    """List the workloads, except those that need a table whose argument is None."""
    workloads = []
    for command, table in (("run", small_table), ("run", large_table), ("sweep", small_table)):
        if table:
            arguments = [command, BENCHMARK_DIRECTORY / f"{command}.yaml", "--set", f"dataset={table}", "--no-report"]
            workloads.append(Workload(f"{command} {table.name}", arguments, [command, table]))
    if large_table:
        for descriptor, peer_descriptor in PEER_DESCRIPTOR_NAMES.items():
            overrides = ["--set", f"dataset={large_table}", "--set", f"descriptor={descriptor}"]
            arguments = ["features", BENCHMARK_DIRECTORY / "run.yaml", *overrides]
            peer_arguments = ["extract", large_table, "--descriptor", peer_descriptor]
            workloads.append(Workload(f"features {descriptor}", arguments, peer_arguments))
    return workloads


def measure_dermbof(arguments: list[object]) -> Measurement:
    """Run dermbof with an empty cache. The measurement's `output` is the text of `summary.csv`, if one is written."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "out")
        options = ["--quiet", "--cache", Path(directory, "cache"), "--out", output_path]
        measurement = measure_command([*DERMBOF_COMMAND, *arguments, *options])
        return measurement._replace(output=(output_path / "summary.csv").read_text() if output_path.is_dir() else "")


def _format_mean_auc(rows: list[dict[str, str]]) -> str:
    return f"{statistics.mean(float(row['auc']) for row in rows):.3f}" if rows else ""


def benchmark_workload(workload: Workload, peer_script: Path | None) -> dict[str, str]:
    """Return a row with the median times and the mean AUCs. The speed-up is relative to the peer's faster backend."""
    # The warm-up run fills Numba's cache and the operating system's page cache.
    warm_up = measure_dermbof(workload.arguments)
    auc = _format_mean_auc(list(csv.DictReader(warm_up.output.splitlines())))
    benchmarks = {"dermbof": partial(measure_dermbof, workload.arguments)}
    if auc:  # Only `run` and `sweep` give an AUC.
        arguments = [*workload.arguments, "--set", "duplicates=geometric"]
        benchmarks["with duplicate detection"] = partial(measure_dermbof, arguments)
    if peer_script:
        peer_command = [sys.executable, peer_script, "tuned", *workload.peer_arguments]
        benchmarks["peer, threads"] = partial(measure_command, [*peer_command, "--threads"])
        benchmarks["peer, processes"] = partial(measure_command, peer_command)
    medians = dict(zip(benchmarks, measure_medians(list(benchmarks.values())), strict=True))
    times = {f"{label}, s": f"{median.seconds:.2f}" for label, median in medians.items()}
    row = {"workload": workload.name, **times, "AUC": auc}
    if peer_script:
        peer_seconds = min(medians["peer, threads"].seconds, medians["peer, processes"].seconds)
        row["peer's AUC"] = _format_mean_auc(json.loads(medians["peer, threads"].output)["results"]) if auc else ""
        row["speedup"] = f"{peer_seconds / medians['dermbof'].seconds:.2f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, help="a CSV file of about 200 images, for `run` and `sweep`")
    parser.add_argument("--large", type=Path, help="a CSV file of about 2,000 images, for `run` and `features`")
    parser.add_argument("--peer", type=Path, help="the peer's script")
    parser.add_argument("--only", default="", help="run only the workloads whose name contains this text")
    options = parser.parse_args()
    if not (options.small or options.large):
        parser.error("--small or --large is required (SMALL= or LARGE= with make)")
    rows = []
    for workload in list_workloads(options.small, options.large):
        if options.only in workload.name:
            rows.append(benchmark_workload(workload, options.peer))
            print(rows[-1], flush=True)
    if options.peer and options.small and options.large and not options.only:
        publish_table("speed/peer", rows)


if __name__ == "__main__":
    main()
