"""Evaluate automatic masks, preprocessing steps and sparse sampling. See docs/data.md."""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from dermbof.config.loader import load_raw_config
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.images import resize_mask
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import Record
from dermbof.experiment.external_validation import EvaluationRunner, ExternalData
from dermbof.experiment.training import train_model
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.io.csv_files import format_csv
from dermbof.io.serialization import Array
from dermbof.metrics.overlap import compute_dice
from dermbof.parallel.executor import Executor
from dermbof.segmentation import segment_lesion
from studies.experiments import SEED_SWEEP, compute_mean_metric, parse_dataset_arguments, run_config
from studies.segmenter import is_training_record
from studies.tables import publish_table

VARIANTS: dict[str, dict[str, Any]] = {
    "given masks, dense sampling": {},
    "automatic masks": {"dataset.masks": "auto"},
    "color_constancy": {"preprocess": ["color_constancy"]},
    "hair and reflections": {"preprocess": ["hair", "reflections"]},
    "dog sampling": {"sampling": "dog"},
    "harris_laplace sampling": {"sampling": "harris_laplace"},
}
"""Config overrides, by row label."""


class SegmentationScore(NamedTuple):
    """The segmenter's result on one image."""

    dice: float
    seconds: float
    is_empty: bool
    false_positive: float
    """1 if a lesion-free crop of the image gets a mask, 0 if it does not, and NaN if the image has no such crop."""


def crop_lesion_free_skin(rgb: Array, mask: Array) -> Array | None:
    """Crop the largest square outside `mask`, less a margin.

    Return None if the crop is under 140 pixels wide, or if its pixel values indicate a vignette or another lesion.
    """
    distances = cv2.distanceTransform(np.pad(~mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    radius = int(distances.max()) - 12
    if radius < 70:
        return None
    y, x = np.unravel_index(distances.argmax(), distances.shape)
    crop = np.ascontiguousarray(rgb[y - radius : y + radius, x - radius : x + radius])
    green = cv2.medianBlur(cv2.resize(crop[..., 1], (32, 32), interpolation=cv2.INTER_AREA), 3)
    return crop if crop.max(axis=2).min() > 45 and np.ptp(green) < 45 else None


def score_segmentation(extraction: ExtractionResult) -> SegmentationScore:
    """Segment one image and a lesion-free crop of it, and compare with the reference mask."""
    rgb, reference_mask = extraction.image.decode()
    reference_mask = resize_mask(reference_mask, rgb.shape)
    start = time.thread_time()
    predicted_mask = segment_lesion(rgb)
    seconds = time.thread_time() - start
    skin = crop_lesion_free_skin(rgb, reference_mask)
    return SegmentationScore(
        dice=compute_dice(predicted_mask, reference_mask),
        seconds=seconds,
        is_empty=not predicted_mask.any(),
        false_positive=np.nan if skin is None else float(segment_lesion(skin).any()),
    )


def evaluate_segmenter(path: str) -> dict[str, Any]:
    """Summarize `score_segmentation` over the images of a data set that the segmenter was not trained on."""
    records = [record for record in load_dataset([DatasetConfig(path=path)]).records if not is_training_record(record)]
    with Executor(quiet=True) as executor:
        scores = raise_on_image_errors(FeatureExtractor().run(executor, "", records, score_segmentation))
    dice, seconds, is_empty, false_positives = np.transpose(scores)
    return {
        "images": len(records),
        "mean Dice": dice.mean(),
        "median Dice": np.median(dice),
        "Dice < 0.7": f"{np.mean(dice < 0.7):.1%}",
        "no lesion found": int(is_empty.sum()),
        "false positives on normal skin": f"{np.nansum(false_positives):.0f} of {np.isfinite(false_positives).sum()}",
        "ms per image": round(1000 * seconds.mean()),
    }


def _write_table(path: Path, records: Iterable[Record]) -> None:
    rows = [{"image": record.image, "mask": record.mask, "melanoma": record.labels["melanoma"]} for record in records]
    path.write_text("".join(format_csv(rows)), encoding="utf-8")


def evaluate_mask_mismatch(path: str) -> dict[str, float]:
    """Train a `shape` model with reference masks, and return its test AUC with reference and with automatic masks.

    `is_training_record` splits the images, so the segmenter was not trained on any test image.
    """
    records = load_dataset([DatasetConfig(path=path)]).records
    aucs = {}
    with tempfile.TemporaryDirectory() as directory, Executor(quiet=True) as executor:
        train_table, test_table = Path(directory, "train.csv"), Path(directory, "test.csv")
        _write_table(train_table, (record for record in records if is_training_record(record)))
        _write_table(test_table, (record for record in records if not is_training_record(record)))
        model = train_model(load_raw_config({"dataset": str(train_table), "descriptor": "shape"}), executor)
        for kind, masks in (("given", None), ("automatic", "auto")):
            test_data = ExternalData({"path": str(test_table), "masks": masks})
            [result] = EvaluationRunner(model, test_data, executor).run().results
            aucs[f"tested with {kind} masks"] = result.metrics["auc"]
    return aucs


def evaluate_variant(variant_overrides: dict[str, Any], datasets: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Return the mean AUC over seeds with one entry of `VARIANTS`, by data set and descriptor (`color`, `laws`)."""
    aucs = {}
    for name, dataset_overrides in datasets.items():
        for descriptor in ("color", "laws"):
            overrides = dataset_overrides | SEED_SWEEP | variant_overrides | {"descriptor": descriptor}
            aucs[f"{name}, {descriptor}"] = compute_mean_metric(run_config("ph2-color", overrides), "auc")
    return aucs


def main() -> None:
    datasets = parse_dataset_arguments(__doc__)
    for table_name, evaluate in (("segmentation", evaluate_segmenter), ("swapped-masks", evaluate_mask_mismatch)):
        rows = [{"data": name} | evaluate(overrides["dataset"]) for name, overrides in datasets.items()]
        publish_table(f"data/{table_name}", rows)
    rows = [{"variant": label} | evaluate_variant(overrides, datasets) for label, overrides in VARIANTS.items()]
    publish_table("data/variants", rows)


if __name__ == "__main__":
    main()
