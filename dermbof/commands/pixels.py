"""`pixels`: cross-validate a pixel classifier, and save it for `segment`."""

from pathlib import Path
from typing import Any

from dermbof.config.loader import RawConfig, validate_config
from dermbof.core.errors import format_truncated_list
from dermbof.core.messages import logger
from dermbof.experiment.pixels import PixelExperimentRunner, PixelResult
from dermbof.io.csv_files import format_csv
from dermbof.io.output_directory import OutputDirectory, resolve_default_directory
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.parallel.executor import Executor

MODEL_FILE = "labeller.dermbof"


def _build_dice_rows(runner: PixelExperimentRunner, result: PixelResult) -> list[dict[str, Any]]:
    """Return the rows of `dice.csv`. The row of an excluded image has only its id."""
    rows: list[dict[str, Any]] = []
    for split in runner.splits:
        for sample_index in split.test.tolist():
            image_id = runner.cohort.samples.records[sample_index].id
            dice = float(result.dice[split.repeat, sample_index])
            rows.append({"repeat": split.repeat, "fold": split.fold, "id": image_id, "dice": dice})
    return rows + [{"id": image_id} for image_id in runner.cohort.excluded]


def train_pixel_classifier(
    raw_config: RawConfig,
    executor: Executor,
    output_directory: Path | None,
    default_directory: Path,
    overwrite_policy: OverwritePolicy,
) -> tuple[str, Path]:
    """Validate and train a pixel classifier, and write `dice.csv`, `summary.csv` and `MODEL_FILE`.

    Returns
    -------
    summary : str
        A sentence with the mean Dice coefficient and its interval.
    directory : Path
        `output_directory`, or if that is None, the result of `resolve_default_directory` for `default_directory`.
    """
    runner = PixelExperimentRunner(validate_config({"descriptor": "scale_space"} | raw_config), executor)
    if exclusions := runner.cohort.excluded:
        reasons = format_truncated_list(f"{name} ({reason})" for name, reason in exclusions.items())
        logger.warning(f"{len(exclusions)} images are excluded: {reasons}.")
    directory = output_directory or resolve_default_directory(default_directory, runner.identity, overwrite_policy)
    input_files = runner.cohort.dataset.list_files()
    output = OutputDirectory(directory, runner.identity, overwrite_policy.with_inputs(input_files))
    output.check_conflicts(["dice.csv", "summary.csv", MODEL_FILE])

    result = runner.run()
    image_count = len({index for split in runner.splits for index in split.test.tolist()})
    summary_row = {"images": image_count, "dice": result.mean, "dice_low": result.low, "dice_high": result.high}
    output.write_files(
        [
            ("dice.csv", format_csv(_build_dice_rows(runner, result))),
            ("summary.csv", format_csv([summary_row])),
            (MODEL_FILE, result.classifier.to_bytes()),
        ]
    )
    scheme = "Cross-validated" if len(runner.splits) > 1 else "Held-out"
    interval = f"95% interval {result.low:.3f}–{result.high:.3f}"
    return f"{scheme} Dice on {image_count} images: {result.mean:.3f} ({interval})", directory
