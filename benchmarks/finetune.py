"""Time `descriptor: finetune` against the peer, with the same network, size, epochs and folds. See docs/finetuning.md.

The peer is an independent script for the same task, and is not part of this repository.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.timing import DERMBOF_COMMAND, Measurement, measure_command, measure_medians
from dermbof.networks.devices import select_device
from studies.tables import publish_table

MODEL = "timm/efficientnet_b0.ra_in1k"
FOLD_COUNT = 3


def sample_lesions(source: Path, lesion_count: int) -> pd.DataFrame:
    """Return one image for each of `lesion_count` random lesions, half of them melanomas, without masks."""
    table = pd.read_csv(source).drop_duplicates("lesion_id")
    counts = {1: lesion_count // 2, 0: lesion_count - lesion_count // 2}
    sample = pd.concat(table[table.melanoma == label].sample(count, random_state=0) for label, count in counts.items())
    return sample[["melanoma", "lesion_id"]].assign(image=[source.parent / path for path in sample.image])


def measure_run(table: Path, size: int, epochs: int) -> Measurement:
    """Run `dermbof run` with an empty cache and its report. The results go to a directory beside `table`."""
    config = {
        "dataset": str(table),
        "descriptor": {"type": "finetune", "model": MODEL, "size": size, "epochs": epochs},
        "validation": {"type": "kfold", "folds": FOLD_COUNT},
    }
    config_path = table.with_suffix(".yaml")
    config_path.write_text(yaml.safe_dump(config))
    with tempfile.TemporaryDirectory() as cache_directory:
        options = ["--cache", cache_directory, "--out", table.with_suffix(""), "--overwrite"]
        return measure_command([*DERMBOF_COMMAND, "run", config_path, *options])


def read_auc(table: Path) -> float:
    """Return the AUC of the last `measure_run` on `table`."""
    return float(pd.read_csv(table.with_suffix("") / "summary.csv").auc[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with the columns image, melanoma and lesion_id")
    parser.add_argument("peer", type=Path, help="the peer's script")
    parser.add_argument("--lesions", type=int, default=235)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    sample = sample_lesions(options.table.absolute(), options.lesions)
    with tempfile.TemporaryDirectory() as directory:
        table, shuffled_table = Path(directory, "lesions.csv"), Path(directory, "shuffled.csv")
        sample.to_csv(table, index=False)
        sample.assign(melanoma=sample.melanoma.sample(frac=1, random_state=0).to_numpy()).to_csv(
            shuffled_table, index=False
        )
        # This run comes first, so that the timed ones exclude the download and Numba's compilation.
        measure_run(shuffled_table, options.size, options.epochs)
        peer_options = ["--model", MODEL, "--size", options.size, "--epochs", options.epochs, "--folds", FOLD_COUNT]
        peer_command = [sys.executable, options.peer, table, *peer_options]
        run, peer_run = measure_medians(
            [partial(measure_run, table, options.size, options.epochs), partial(measure_command, peer_command)]
        )
        row = {
            "task": f"{options.lesions} lesions, {options.size} pixels, {options.epochs} epochs",
            "dermbof, s": f"{run.seconds:.1f}",
            "peer, s": f"{peer_run.seconds:.1f}",
            "speedup": f"{peer_run.seconds / run.seconds:.2f}",
            "AUC": read_auc(table),
            "peer's AUC": json.loads(peer_run.output)["auc"],
            "AUC, shuffled labels": read_auc(shuffled_table),
        }
    publish_table(f"speed/finetune-{select_device()}", [row])


if __name__ == "__main__":
    main()
