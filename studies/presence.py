"""Fit and cross-validate the logistic classifiers that predict each structure's presence. See docs/patterns.md."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold

from dermbof.datasets.config import AUTOMATIC_MASK, DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.io.serialization import Array
from dermbof.parallel.executor import Executor
from dermbof.patterns.detector import Measures
from dermbof.patterns.presence import COEFFICIENTS_PATH, PRESENCE_DETECTORS, compute_signed_sqrt, predict_from_measures
from dermbof.preprocess.pipeline import PreprocessingPipeline
from studies.experiments import parse_dataset_arguments
from studies.tables import publish_table

MEASURE_NAMES = {
    "network": ("fine_balance_p20", "fine_light_p90", "density", "blueness_p50"),
    "dots": ("middle_balance_p90", "coarse_dark_p99", "round_share"),
    "streaks": ("fine_radial_p90", "darkness"),
    "veil": ("blueness_p99", "picture_share"),
    "regression": ("pale_clearing_p90",),
}
"""The input features of each structure's classifier."""
# Every lesion of PH2 has a typical or an atypical network, so PH2 has no negative example of that structure.
LABEL_COLUMNS = {
    "PH2": {"dots": "dots_globules", "streaks": "streaks", "veil": "blue_whitish_veil", "regression": "regression"},
    "ISIC 2017": {"network": "pigment_network", "dots": "globules", "streaks": "streaks"},
}
"""For each data set, the column that labels each structure."""
FOLD_COUNT = 10
REPEAT_COUNT = 3


class Example(NamedTuple):
    """One image's presence labels and detector measures, both by structure."""

    dataset_name: str
    labels: dict[str, bool]
    measures: dict[str, Measures]


def compute_measures(extraction: ExtractionResult) -> dict[str, Measures] | None:
    """Return the detector measures of each structure, or None if the image has no lesion."""
    if not extraction.image.has_lesion():
        return None
    lesion = extraction.image.load_lesion(PreprocessingPipeline())
    return {structure: detector.detect_in_lesion(lesion).measures for structure, detector in PRESENCE_DETECTORS.items()}


def load_examples(dataset_name: str, path: str) -> list[Example]:
    """Measure a data set's images with automatic masks, and skip those in which no lesion is found."""
    records = [replace(record, mask=AUTOMATIC_MASK) for record in load_dataset([DatasetConfig(path=path)]).records]
    with Executor(quiet=True) as executor:
        measures_by_record = raise_on_image_errors(FeatureExtractor().run(executor, "", records, compute_measures))
    columns = LABEL_COLUMNS[dataset_name]
    examples = []
    for record, measures in zip(records, measures_by_record, strict=True):
        if measures:
            labels = {structure: record.labels[column] not in ("absent", "0") for structure, column in columns.items()}
            examples.append(Example(dataset_name, labels, measures))
    return examples


def assign_strata(structure: str, examples: list[Example]) -> Array:
    """Return each example's stratum index. A stratum is a combination of data set and label."""
    keys = [f"{example.dataset_name} {example.labels[structure]}" for example in examples]
    return np.unique(keys, return_inverse=True)[1]


def fit_coefficients(structure: str, examples: list[Example]) -> dict[str, float]:
    """Fit a logistic regression in which every stratum has the same total weight.

    Returns
    -------
    dict
        The coefficient of each measure's signed square root, and the intercept as "bias", to 4 significant digits.
    """
    names = MEASURE_NAMES[structure]
    x = np.array([[compute_signed_sqrt(example.measures[structure][name]) for name in names] for example in examples])
    y = [example.labels[structure] for example in examples]
    strata = assign_strata(structure, examples)
    weights = 1 / np.bincount(strata)[strata]
    mean, std = x.mean(axis=0), x.std(axis=0)
    model = LogisticRegression(C=0.3).fit((x - mean) / std, y, sample_weight=weights / weights.mean())
    coefficients = model.coef_[0] / std
    parameters = dict(zip(names, coefficients, strict=True)) | {"bias": model.intercept_[0] - mean @ coefficients}
    return {name: float(f"{value:.4g}") for name, value in parameters.items()}


def predict_out_of_fold(structure: str, examples: list[Example]) -> Array:
    """Return the (REPEAT_COUNT, n) cross-validated probabilities that `structure` is present."""
    probabilities = np.zeros((REPEAT_COUNT, len(examples)))
    strata = assign_strata(structure, examples)
    splitter = RepeatedStratifiedKFold(n_splits=FOLD_COUNT, n_repeats=REPEAT_COUNT, random_state=0)
    for split_index, (train_indices, test_indices) in enumerate(splitter.split(strata, strata)):
        coefficients = fit_coefficients(structure, [examples[index] for index in train_indices])
        probabilities[split_index // FOLD_COUNT, test_indices] = [
            predict_from_measures(coefficients, examples[index].measures[structure])[0] for index in test_indices
        ]
    return probabilities


def evaluate_structure(structure: str, examples: list[Example]) -> list[dict[str, Any]]:
    """Return one row of cross-validated errors per data set."""
    all_probabilities = predict_out_of_fold(structure, examples)
    all_labels = np.array([example.labels[structure] for example in examples])
    rows = []
    for dataset_name in dict.fromkeys(example.dataset_name for example in examples):
        in_dataset = [example.dataset_name == dataset_name for example in examples]
        y, probabilities = all_labels[in_dataset], all_probabilities[:, in_dataset]
        false_positive_rate = (probabilities[:, ~y] >= 0.5).mean()
        false_negative_rate = (probabilities[:, y] < 0.5).mean()
        rows.append(
            {
                "structure": f"{structure}, {dataset_name}",
                "false positives": f"{false_positive_rate * (~y).sum():.0f} of {(~y).sum()}",
                "false negatives": f"{false_negative_rate * y.sum():.0f} of {y.sum()}",
                "balanced accuracy": 1 - (false_positive_rate + false_negative_rate) / 2,
                "AUC": np.mean([roc_auc_score(y, scores) for scores in probabilities]),
            }
        )
    return rows


def main() -> None:
    datasets = parse_dataset_arguments(__doc__, required=("ph2", "isic"))
    examples = [example for name in LABEL_COLUMNS for example in load_examples(name, datasets[name]["dataset"])]
    rows = []
    coefficients = {}
    for structure in MEASURE_NAMES:
        labelled_examples = [example for example in examples if structure in example.labels]
        rows += evaluate_structure(structure, labelled_examples)
        coefficients[structure] = fit_coefficients(structure, labelled_examples)
    publish_table("patterns/calls", rows)
    COEFFICIENTS_PATH.write_text(json.dumps(coefficients, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
