"""Time DINOv2 feature extraction in each precision, against the peer. See docs/performance.md.

The peer is an independent script for the same task, and is not part of this repository.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dermbof
from benchmarks.timing import DERMBOF_COMMAND, Measurement, measure_command, measure_medians
from studies.tables import publish_table

TIMED_IMAGE_COUNT = 600
PRECISIONS = ("int8", "float32")


def _build_descriptor_config(precision: str) -> dict[str, str]:
    return {"type": "dinov2", "tokens": "class", "view": "image", "precision": precision}


def write_table_head(source: Path, destination: Path) -> None:
    """Copy the first `TIMED_IMAGE_COUNT` rows of a table, with its paths resolved against its directory."""
    table = pd.read_csv(source).head(TIMED_IMAGE_COUNT)
    for column in ("image", "mask"):
        table[column] = [source.parent / path for path in table[column]]
    table.to_csv(destination, index=False)


def measure_feature_export(table: Path, precision: str) -> Measurement:
    """Run `dermbof features` with an empty cache. It writes `<precision>.npz` in the directory of `table`."""
    config_path = table.with_name(f"{precision}.yaml")
    config_path.write_text(f"dataset: {table}\ndescriptor: {_build_descriptor_config(precision)}")
    with tempfile.TemporaryDirectory() as cache_directory:
        options = ["--quiet", "--cache", cache_directory, "--out", config_path.with_suffix(".npz")]
        return measure_command([*DERMBOF_COMMAND, "features", config_path, *options])


def compute_mean_cosine_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Average the cosine similarity of corresponding rows."""
    dot_products = (first * second).sum(axis=1)
    return float(np.mean(dot_products / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)))


def compute_auc(table: Path, precision: str) -> float:
    """Return the AUC of 3 × 5-fold cross-validation on DINOv2 features that are computed in `precision`."""
    config = {
        "dataset": str(table),
        "descriptor": _build_descriptor_config(precision),
        "validation": {"type": "kfold", "folds": 5, "repeats": 3},
    }
    return float(dermbof.run(config, quiet=True).summary.auc[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help=f"a CSV file of at least {TIMED_IMAGE_COUNT} images and masks")
    parser.add_argument("peer", type=Path, help="the peer's script")
    parser.add_argument("--bf16", action="store_true", help="run the peer in bfloat16, if the CPU supports it")
    options = parser.parse_args()
    full_table = options.table.absolute()
    # Compute the AUCs first: that exports the network to ONNX, so the timed runs exclude the export.
    aucs = {precision: compute_auc(full_table, precision) for precision in PRECISIONS}
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "table.csv")
        write_table_head(full_table, table)
        peer_command = [sys.executable, options.peer, table, Path(directory, "peer.npy")]
        if options.bf16:
            peer_command.append("--bf16")
        benchmarks = [partial(measure_feature_export, table, precision) for precision in PRECISIONS]
        *medians, peer_median = measure_medians([*benchmarks, partial(measure_command, peer_command)])
        features = {precision: np.load(Path(directory, f"{precision}.npz"))["features"] for precision in PRECISIONS}
    rows = [
        {
            "precision": precision,
            "dermbof, s": f"{median.seconds:.1f}",
            "peer, s": f"{peer_median.seconds:.1f}",
            "speedup": f"{peer_median.seconds / median.seconds:.2f}",
            "cosine to float32": f"{compute_mean_cosine_similarity(features[precision], features['float32']):.4f}",
            "AUC": aucs[precision],
        }
        for precision, median in zip(PRECISIONS, medians, strict=True)
    ]
    publish_table("speed/deep", rows)


if __name__ == "__main__":
    main()
