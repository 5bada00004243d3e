"""Compare the methods of Sáez et al.'s review on identical folds. See docs/patterns.md."""

import csv
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from dermbof.commands.pixels import train_pixel_classifier
from dermbof.config.loader import load_raw_config
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.synthetic import generate_tile_files
from dermbof.datasets.target import Target
from dermbof.experiment.results import ConfigurationResult
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.io.manifest import SYNTHETIC_DATA_IDENTITY
from dermbof.io.output_directory import OutputDirectory
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.metrics.intervals import compute_paired_difference, estimate_metrics
from dermbof.models.baselines import AREA_BASELINE
from dermbof.parallel.executor import Executor
from dermbof.patterns.criteria import MIN_MELANOMA_SCORE, score_criteria
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.report.metric_format import format_metric
from studies.experiments import CONFIG_DIRECTORY, parse_dataset_arguments, run_config
from studies.tables import format_main_metrics, publish_table, update_docs_table, write_result_csv


class Task(NamedTuple):
    """A classification target, and the structures whose methods are compared on it."""

    dataset_name: str
    target: str | dict[str, Any]
    structures: tuple[str, ...]


TASKS = {
    "network": Task("PH2", "pigment_network", ("network",)),
    "network-isic": Task("ISIC 2017", "pigment_network", ("network",)),
    "dots": Task("PH2", {"column": "dots_globules", "positive": ["typical", "atypical"]}, ("dots",)),
    "dots-isic": Task("ISIC 2017", "globules", ("dots",)),
    "streaks": Task("PH2", "streaks", ("streaks",)),
    "streaks-isic": Task("ISIC 2017", "streaks", ("streaks",)),
    "veil": Task("PH2", "blue_whitish_veil", ("veil",)),
    "regression": Task("PH2", "regression", ("regression",)),
    "unlabelled": Task("PH2", "melanoma", ("blotches", "pigmentation", "hypopigmentation", "vessels", "melanoma")),
}
"""The tasks, by the name of their result table."""
MIL_LABELS = ("mil", "mil, boosted", "mil's whole-lesion baseline")
"""The row labels of the configurations in configs/patterns/mil.yaml."""
GLOBAL_PATTERN_GLOBS = ("global-*", "global")
"""Match the configs in configs/patterns that classify global patterns."""
REPEAT_COUNT = 3


def find_config_names(*globs: str) -> list[str]:
    """List the configs in configs/patterns that match `globs`, in that order, as names for `run_config`."""
    paths = [path for glob in globs for path in sorted(CONFIG_DIRECTORY.glob(f"patterns/{glob}.yaml"))]
    return [path.relative_to(CONFIG_DIRECTORY).with_suffix("").as_posix() for path in paths]


def find_task_config_names(task: Task) -> list[str]:
    """List the published methods for the task's structures, then dermbof's configs for them, then the baselines."""
    globs = [f"methods/{structure}-*" for structure in task.structures]
    if task.dataset_name == "PH2" and task.target != "melanoma":
        globs.append("mil")
    return find_config_names(*globs, *task.structures, "baseline-*")


def _format_method_label(config_name: str, result: ConfigurationResult) -> str:
    configuration = result.configuration
    if config_name == "patterns/mil":
        return MIL_LABELS[configuration.index]
    method = Path(config_name).name
    variant = configuration.config.name or " ".join(configuration.swept_values.values())
    return f"{method}, {variant}" if variant else method


def publish_comparison(table_name: str, config_names: list[str], overrides: dict[str, Any]) -> None:
    """Run each config, and write all metrics to results/ and the main ones to the docs.

    Each method's AUC is also compared with that of the lesion-area baseline. The last rows are the baselines.
    """
    result_rows: list[dict[str, Any]] = []
    docs_rows = []
    for config_name in config_names:
        experiment = run_config(config_name, overrides | {"validation.repeats": REPEAT_COUNT})
        protocol = experiment.protocols[0]
        area_estimates = estimate_metrics(protocol.baselines[AREA_BASELINE].predictions, protocol.bootstrap_samples)
        for result in experiment.results:
            label = _format_method_label(config_name, result)
            estimates = estimate_metrics(result.predictions, result.protocol.bootstrap_samples)
            gain = compute_paired_difference(area_estimates, estimates)
            auc_gain = {f"{column}_over_area": value for column, value in gain.items() if column.startswith("auc")}
            result_rows.append({"method": label, **result.metrics, **auc_gain})
            gain_text = format_metric(gain, "auc", "+")
            docs_rows.append({"method": label, **format_main_metrics(result.metrics), "AUC over area": gain_text})
    for label, baseline in protocol.baselines.items():
        result_rows.append({"method": label, **baseline.metrics})
        docs_rows.append({"method": label, **format_main_metrics(baseline.metrics)})
    write_result_csv(f"patterns/{table_name}", result_rows)
    update_docs_table(f"patterns/{table_name}", docs_rows)


def compute_checklist_score(extraction: ExtractionResult) -> int:
    """Return one image's total score on the seven-point checklist."""
    return sum(score_criteria(extraction.image.load_lesion(PreprocessingPipeline())).values())


def evaluate_checklist_rules(path: str) -> dict[str, Any]:
    """Return the AUC, sensitivity and specificity of the seven-point checklist with fixed rules and automatic masks."""
    records = load_dataset([DatasetConfig(path=path, masks="auto")]).records
    with Executor(quiet=True) as executor:
        scores = np.array(raise_on_image_errors(FeatureExtractor().run(executor, "", records, compute_checklist_score)))
    y = Target(column="melanoma").encode_labels(records).y == 1
    predicted = scores >= MIN_MELANOMA_SCORE
    return {
        "AUC": roc_auc_score(y, scores),
        "sensitivity, %": f"{100 * predicted[y].mean():.1f}",
        "specificity, %": f"{100 * (1 - predicted[~y].mean()):.1f}",
    }


def publish_synthetic_comparison() -> None:
    """Compare the global-pattern methods on synthetic tiles."""
    with tempfile.TemporaryDirectory() as directory:
        tile_directory = Path(directory, "tiles")
        output_directory = OutputDirectory(tile_directory, SYNTHETIC_DATA_IDENTITY, OverwritePolicy())
        output_directory.write_files(generate_tile_files(20, 0).items())
        overrides = {"dataset": {"path": str(tile_directory), "masks": "whole"}, "target": "class"}
        publish_comparison("global-synthetic", find_config_names(*GLOBAL_PATTERN_GLOBS), overrides)


def evaluate_pixel_classifier(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the Dice coefficient of Wighton et al.'s lesion segmentation, with its interval."""
    config = load_raw_config(CONFIG_DIRECTORY / "patterns/wighton-segmentation.yaml", overrides)
    with tempfile.TemporaryDirectory() as directory, Executor(quiet=True) as executor:
        output_directory = Path(directory, "pixels")
        train_pixel_classifier(config, executor, output_directory, output_directory, OverwritePolicy())
        [summary] = csv.DictReader((output_directory / "summary.csv").read_text().splitlines())
    return {column: value if column == "images" else float(value) for column, value in summary.items()}


def main() -> None:
    datasets = parse_dataset_arguments(__doc__, required=("ph2",))
    if "ISIC 2017" in datasets:
        datasets["ISIC 2017"]["dataset.masks"] = "auto"
    for table_name, task in TASKS.items():
        if task.dataset_name in datasets:
            overrides = datasets[task.dataset_name] | {"target": task.target}
            publish_comparison(table_name, find_task_config_names(task), overrides)
    rule_rows = [{"data": name} | evaluate_checklist_rules(datasets[name]["dataset"]) for name in datasets]
    publish_table("patterns/rules", rule_rows)
    publish_comparison("seven-point", find_config_names("seven-point"), datasets["PH2"])
    if "ISIC 2017" in datasets:
        overrides = datasets["ISIC 2017"] | {"target": "structure"}
        publish_comparison("global-proxy", find_config_names(*GLOBAL_PATTERN_GLOBS), overrides)
    publish_synthetic_comparison()
    publish_table("patterns/wighton-dice", [evaluate_pixel_classifier(datasets["PH2"])])


if __name__ == "__main__":
    main()
