"""Run whole experiments on images with random labels, where every mean AUC should be 0.5. See docs/methods.md."""

import argparse
import csv
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from dermbof.core.random import create_rng
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import Record
from dermbof.datasets.synthetic import generate_lesion_files
from dermbof.experiment.runner import run_experiment
from dermbof.models.baselines import AREA_BASELINE, BACKGROUND_BASELINE
from dermbof.parallel.executor import Executor
from studies.tables import publish_table

SYNTHETIC_IMAGE_COUNT = 400
Lesions = Sequence[list[Record]]
"""For each lesion, the records of its images."""


class Design(NamedTuple):
    """A sample size and a validation scheme. `positive_count` is the number of positive images."""

    name: str
    image_count: int
    positive_count: int
    validation: dict[str, Any]
    images_per_lesion: int = 1


DESIGNS = (
    Design("leave-one-out", 40, 10, {"type": "leave_one_out"}),
    Design("10 folds", 40, 14, {"type": "kfold", "folds": 10}),
    Design("5 folds", 40, 10, {"type": "kfold", "folds": 5}),
    Design("3 × 5 folds", 60, 20, {"type": "kfold", "folds": 5, "repeats": 3}),
    Design("5 folds, two images a lesion", 80, 24, {"type": "kfold", "folds": 5}, images_per_lesion=2),
    Design("holdout of half", 80, 20, {"type": "holdout"}),
    Design("5 folds", 200, 40, {"type": "kfold", "folds": 5}),
)


def write_random_table(path: Path, design: Design, lesions: Lesions, replicate: int) -> None:
    """Write a CSV file that lists a random sample of `lesions`, with labels that are independent of the images."""
    rng = create_rng(0, "null", design.name, design.image_count, replicate)
    lesion_indices = rng.choice(len(lesions), design.image_count // design.images_per_lesion, replace=False)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "mask", "lesion_id", "melanoma", "split"])
        for position, lesion_index in enumerate(lesion_indices):
            label = int(position * design.images_per_lesion < design.positive_count)
            split = "test" if position % 2 else "train"
            for record in lesions[lesion_index][: design.images_per_lesion]:
                writer.writerow([record.image, record.mask, lesion_index, label, split])


def run_replicate(design: Design, lesions: Lesions, replicate: int, directory: Path) -> dict[str, float]:
    """Sweep two descriptors on one table with random labels.

    Return the AUC of each descriptor and each baseline, and the selection-corrected AUC of the better descriptor.
    """
    table = directory / f"{replicate}.csv"
    write_random_table(table, design, lesions, replicate)
    config = {
        "dataset": str(table),
        "duplicates": "exact",
        "K": 20,
        "validation": design.validation,
        "sweep": {"descriptor": ["color", "laws"]},
    }
    with Executor(directory / "cache", jobs=1, quiet=True) as executor:
        experiment = run_experiment(config, executor, is_sweep=True)
    [protocol] = experiment.protocols
    color_result, laws_result = experiment.results
    return {
        "colour": color_result.metrics["auc"],
        "Laws": laws_result.metrics["auc"],
        **{name: protocol.baselines[name].metrics["auc"] for name in (AREA_BASELINE, BACKGROUND_BASELINE)},
        "selection-corrected": experiment.selections[0].corrected_metrics["auc"],
    }


def compute_mean_aucs(records: Sequence[Record], replicate_count: int) -> list[dict[str, Any]]:
    """Return a row of mean AUCs for each design. A design is skipped if no lesion has enough images for it."""
    records_by_lesion = defaultdict(list)
    for record in records:
        records_by_lesion[record.labels.get("lesion_id", record.id)].append(record)
    rows = []
    with tempfile.TemporaryDirectory() as directory, Parallel(n_jobs=-1) as parallel:
        for design in DESIGNS:
            lesions = [images for images in records_by_lesion.values() if len(images) >= design.images_per_lesion]
            if not lesions:
                continue
            replicates = parallel(
                delayed(run_replicate)(design, lesions, replicate, Path(directory))
                for replicate in range(replicate_count)
            )
            means = {column: float(np.mean([aucs[column] for aucs in replicates])) for column in replicates[0]}
            rows.append({"design": design.name, "images": f"{design.image_count} ({design.positive_count})", **means})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ham", help="the HAM10000 directory or table; by default, synthetic lesions are generated")
    parser.add_argument("--runs", type=int, default=300, help="replicates per design")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if not options.ham:
            for name, content in generate_lesion_files(SYNTHETIC_IMAGE_COUNT, 0).items():
                Path(directory, name).parent.mkdir(exist_ok=True)
                Path(directory, name).write_bytes(content)
        records = load_dataset([DatasetConfig(path=str(Path(options.ham or directory).absolute()))]).records
        publish_table("null/mean-auc", compute_mean_aucs(records, options.runs))


if __name__ == "__main__":
    main()
