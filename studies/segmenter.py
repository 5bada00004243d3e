"""Train the built-in segmenter on the even-numbered images of each data set. See docs/data.md."""

import json
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import Record
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.io.serialization import Array
from dermbof.parallel.executor import Executor
from dermbof.segmentation.initial_mask import SkinContrast, compute_skin_contrast
from dermbof.segmentation.perceptron import DOWNSAMPLING_FACTORS, WEIGHTS_PATH, Perceptron, refine_probability
from dermbof.segmentation.pixel_features import compute_pixel_features
from dermbof.segmentation.training_ids import TRAINING_IDS_PATH, serialize_training_ids
from studies.experiments import parse_dataset_arguments

HIDDEN_UNIT_COUNT = 16
PIXELS_PER_IMAGE = 200
EPOCH_COUNT = 12
L2_PENALTY = 0.01


class Example(NamedTuple):
    """One training image, at the resolution of its `contrast`."""

    contrast: SkinContrast
    lesion_fraction: Array
    """The fraction of each pixel that the reference mask covers."""
    weight: float = 1


def is_training_record(record: Record) -> bool:
    """Return whether the record's id ends in an even digit, which puts it in the segmenter's training set."""
    return record.id[-1] in "02468"


def create_example(extraction: ExtractionResult) -> Example:
    """Compute an image's skin contrast, and downscale its reference mask to the same size."""
    rgb, mask = extraction.image.decode()
    contrast = compute_skin_contrast(rgb)
    size = contrast.field.shape[::-1]
    return Example(contrast, cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA))


def sample_pixels(
    example: Example, previous_stages: Sequence[Perceptron], rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Sample n = `PIXELS_PER_IMAGE` pixels for the next stage, with importance sampling that favours the border.

    Returns
    -------
    features : ndarray of shape (n, feature_count)
    labels : bool ndarray of shape (n,)
    weights : ndarray of shape (n,)
        Inversely proportional to the sampling probability.
    """
    previous_output = refine_probability(example.contrast, previous_stages)
    features = compute_pixel_features(example.contrast, previous_output, DOWNSAMPLING_FACTORS[len(previous_stages)])
    feature_count, height, width = features.shape
    target = cv2.resize(example.lesion_fraction, (width, height), interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(target, (0, 0), height / 15).ravel()
    sampling_density = 0.04 + blurred * (1 - blurred) + 0.1 * blurred
    indices = rng.choice(target.size, PIXELS_PER_IMAGE, p=sampling_density / sampling_density.sum(dtype=float))
    # A misclassified pixel lowers the Dice coefficient in inverse proportion to the lesion's area.
    weights = example.weight * sampling_density.mean() / sampling_density[indices] / (target.mean() + 0.15)
    return features.reshape(feature_count, -1)[:, indices].T, target.ravel()[indices] > 0.5, weights


def fit_stage(examples: Sequence[Example], previous_stages: Sequence[Perceptron]) -> Perceptron:
    """Fit the perceptron that refines the output of `previous_stages`."""
    rng = np.random.default_rng(len(previous_stages))
    samples = [sample_pixels(example, previous_stages, rng) for example in examples]
    x, y, weights = map(np.concatenate, zip(*samples, strict=True))
    network = MLPClassifier(
        (HIDDEN_UNIT_COUNT,),
        alpha=L2_PENALTY,
        batch_size=1024,
        learning_rate_init=0.004,
        max_iter=EPOCH_COUNT,
        random_state=0,
        tol=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(x, y, sample_weight=weights / weights.mean())
    hidden, output = (np.vstack(layer).T for layer in zip(network.coefs_, network.intercepts_, strict=True))
    return Perceptron(hidden.round(3), output[0].round(3))


def fit_segmenter(datasets: Sequence[Sequence[Example]]) -> list[Perceptron]:
    """Fit one stage for each of `DOWNSAMPLING_FACTORS`.

    A data set's total weight is the square root of its size, so that the largest one's annotation style does not
    dominate.
    """
    examples = [example._replace(weight=len(dataset) ** -0.5) for dataset in datasets for example in dataset]
    stages: list[Perceptron] = []
    for _ in DOWNSAMPLING_FACTORS:
        stages.append(fit_stage(examples, stages))
    return stages


def serialize_perceptrons(perceptrons: Sequence[Perceptron]) -> str:
    """Return the JSON text that `load_perceptrons` reads."""
    stages = [
        {layer: weights.astype(float).round(3).tolist() for layer, weights in perceptron._asdict().items()}
        for perceptron in perceptrons
    ]
    return json.dumps(stages) + "\n"


def main() -> None:
    datasets = []
    training_records = []
    with Executor(quiet=True) as executor:
        for overrides in parse_dataset_arguments(__doc__).values():
            all_records = load_dataset([DatasetConfig(path=overrides["dataset"])]).records
            records = [record for record in all_records if is_training_record(record)]
            training_records += records
            datasets.append(raise_on_image_errors(FeatureExtractor().run(executor, "", records, create_example)))
        WEIGHTS_PATH.write_text(serialize_perceptrons(fit_segmenter(datasets)), encoding="utf-8")
    TRAINING_IDS_PATH.write_text(serialize_training_ids(training_records), encoding="utf-8")


if __name__ == "__main__":
    main()
