"""Measure how a saved model's melanoma score depends on the camera. The original image size stands for the camera.

Choose configs on the side `selection` only. The sides `held-out` and `isic2016` are for reporting.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

from dermbof.commands.predict import PredictionInputs, predict_images
from dermbof.config.loader import load_raw_config, validate_config
from dermbof.core.random import create_rng
from dermbof.datasets.cameras import partition_by_size
from dermbof.datasets.records import Dataset, Record
from dermbof.experiment.preparation import create_cohort, load_configured_dataset
from dermbof.features.image_errors import format_image_errors
from dermbof.metrics.bootstrap import draw_bootstrap_samples
from dermbof.metrics.classification import Predictions
from dermbof.metrics.intervals import compute_metrics_with_intervals
from dermbof.models.fitted import FittedPipeline
from dermbof.parallel.executor import Executor
from dermbof.report.metric_format import format_metric
from studies.tables import publish_table

CAMERAS_BY_SIDE = {
    "selection": ("1872x1053", "5184x3456", "2592x1936"),
    "held-out": ("640x480", "3264x2448", "4288x2848", "6000x4000"),
}
ISIC2016_SIDE = "isic2016"
SIDES = (*CAMERAS_BY_SIDE, ISIC2016_SIDE)
MAX_BENIGN_IMAGES_PER_CAMERA = 250


def select_isic2020_images(directory: Path, side: str) -> pd.DataFrame:
    """Return the images of one side of `CAMERAS_BY_SIDE`: all melanomas, and a seeded sample of benign images.

    A patient who has any image from a held-out camera is excluded from the selection side.
    """
    images = pd.read_csv(directory / "train.csv").rename(columns={"image_name": "id", "target": "melanoma"})
    images = images.sort_values("id")
    images["image"] = [str(directory.absolute() / "train" / f"{image_id}.jpg") for image_id in images["id"]]
    images["camera"] = images["width"].astype(str) + "x" + images["height"].astype(str)
    if side == "selection":
        held_out_patients = images["patient_id"][images["camera"].isin(CAMERAS_BY_SIDE["held-out"])]
        images = images[~images["patient_id"].isin(held_out_patients)]
    parts = []
    for camera in CAMERAS_BY_SIDE[side]:
        camera_images = images[images["camera"] == camera]
        benign = camera_images[camera_images["melanoma"] == 0]
        sample_size = min(len(benign), MAX_BENIGN_IMAGES_PER_CAMERA)
        parts.append(camera_images[camera_images["melanoma"] == 1])
        parts.append(benign.sample(sample_size, random_state=create_rng(0, "cameras", camera)))
    return pd.concat(parts).sort_values("id")[["id", "image", "melanoma", "patient_id", "camera"]]


def list_isic2016_images(path: Path) -> pd.DataFrame:
    """Return all images of a directory or table, with the columns of `select_isic2020_images`."""
    config = validate_config(load_raw_config({"dataset": {"path": str(path.absolute()), "masks": "auto"}}))
    samples = create_cohort(config, load_configured_dataset(config)).samples
    sizes = []
    for record in samples.records:
        with Image.open(record.image) as image:
            sizes.append(image.size)
    cameras = np.empty(len(sizes), object)
    for level in partition_by_size(np.array(sizes)):
        cameras[level.indices] = level.value
    images = pd.DataFrame([{"id": record.id, "image": record.image} for record in samples.records])
    return images.assign(melanoma=samples.y, patient_id=samples.groups, camera=cameras)


def predict_table(model: FittedPipeline, images: pd.DataFrame, executor: Executor) -> pd.DataFrame:
    """Return the rows of `predictions.csv` for `images`, with automatic masks."""
    records = [Record(image_id, path) for image_id, path in zip(images["id"], images["image"], strict=True)]
    batch = predict_images(model, PredictionInputs(model.apply_training_settings(Dataset(records)), {}, []), executor)
    if batch.errors:
        raise SystemExit(format_image_errors(batch.errors))
    return pd.DataFrame(batch.rows)


def join_predictions(images: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `score` and `predicted` to `images` by id. Both are NaN for an image without a lesion."""
    predictions = predictions[predictions["id"].isin(images["id"])]
    missing_ids = images["id"][~images["id"].isin(predictions["id"])]
    if len(missing_ids):
        raise SystemExit(f"{len(missing_ids)} images have no row in the predictions, such as {missing_ids.iloc[0]}")
    if predictions["id"].duplicated().any():
        raise SystemExit("an image has several rows in the predictions")
    if not predictions["predicted"].dropna().isin([0, 1]).all():
        raise SystemExit("the column 'predicted' must be 0 or 1: use a model of two classes")
    return images.merge(predictions[["id", "score", "predicted"]], on="id")


def compute_image_metrics(images: pd.DataFrame) -> dict[str, float]:
    """Return the metrics of the scored `images`, with intervals by patient."""
    scores = images["score"].to_numpy(float)[None, :, None]
    predicted = images["predicted"].to_numpy(np.int8)[None]
    predictions = Predictions(images["melanoma"].to_numpy(int), scores, predicted, miss_weight=1)
    return compute_metrics_with_intervals(predictions, draw_bootstrap_samples(images["patient_id"].to_numpy(), 0, 1))


def tabulate_side(side: str, images: pd.DataFrame) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return a row for each camera of `images`, and a row for the whole side.

    The balanced pooled AUC gives each class of each camera the same total weight, so that differences in prevalence
    between cameras do not affect it. It and the mean AUC omit the cameras that lack a class.
    """
    scored = images.dropna(subset="score")
    camera_rows = []
    aucs = {}
    false_positive_rates = []
    for camera, camera_images in scored.groupby("camera"):
        metrics = compute_image_metrics(camera_images)
        if camera_images["melanoma"].nunique() == 2:
            aucs[camera] = metrics["auc"]
        false_positive_rate = 100 * camera_images["predicted"][camera_images["melanoma"] == 0].astype(float).mean()
        false_positive_rates.append(false_positive_rate)
        camera_rows.append(
            {
                "side": side,
                "camera": camera,
                "images": len(camera_images),
                "melanomas": int(camera_images["melanoma"].sum()),
                "AUC": format_metric(metrics, "auc"),
                "sensitivity, %": format_metric(metrics, "sensitivity"),
                "false-positive rate, %": f"{false_positive_rate:.1f}",
            }
        )
    comparable = scored[scored["camera"].isin(list(aucs))]
    weights = 1 / comparable.groupby(["camera", "melanoma"])["id"].transform("size")
    side_row = {
        "side": side,
        "images": len(scored),
        "without a score": len(images) - len(scored),
        "pooled AUC": format_metric(compute_image_metrics(scored), "auc"),
        "balanced pooled AUC": roc_auc_score(comparable["melanoma"], comparable["score"], sample_weight=weights),
        "mean AUC per camera": float(np.mean(list(aucs.values()))),
        "false-positive rates, %": f"{np.nanmin(false_positive_rates):.1f}–{np.nanmax(false_positive_rates):.1f}",
    }
    return camera_rows, side_row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label", help="the suffix of the tables' names")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=Path, help="a saved melanoma model that was trained on none of these images")
    source.add_argument("--predictions", type=Path, nargs="+", help="predictions.csv files of predict or evaluate")
    parser.add_argument("--isic2020", type=Path, help="a directory with train/, and train.csv with width and height")
    parser.add_argument("--isic2016", type=Path, help="the ISIC 2016 directory or table, with images of original size")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="by default, all")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args(arguments)

    images_by_side = {}
    for side in dict.fromkeys(options.sides):
        if side == ISIC2016_SIDE and options.isic2016:
            images_by_side[side] = list_isic2016_images(options.isic2016)
        elif side != ISIC2016_SIDE and options.isic2020:
            images_by_side[side] = select_isic2020_images(options.isic2020, side)
        else:
            parser.error(f"the side '{side}' needs {'--isic2016' if side == ISIC2016_SIDE else '--isic2020'}")
    if options.predictions:
        predictions = pd.concat([pd.read_csv(path, dtype={"id": str}) for path in options.predictions])
    else:
        with Executor(jobs=options.jobs) as executor:
            predictions = predict_table(
                FittedPipeline.load(options.model), pd.concat(images_by_side.values()), executor
            )
    tables = [tabulate_side(side, join_predictions(images, predictions)) for side, images in images_by_side.items()]
    publish_table(f"accuracy/cameras-{options.label}", [row for camera_rows, _ in tables for row in camera_rows])
    publish_table(f"accuracy/cameras-pooled-{options.label}", [side_row for _, side_row in tables])


if __name__ == "__main__":
    main()
