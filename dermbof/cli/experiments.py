"""Commands that run experiments: `run`, `sweep`, `demo`, `features` and `preview`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dermbof.cli.options import get_command_line, out_option, set_option, with_chart_formats, with_config, with_executor
from dermbof.core.errors import InputError, format_multiline_list
from dermbof.core.messages import logger

if TYPE_CHECKING:
    from dermbof.config.loader import RawConfig
    from dermbof.io.overwrite_policy import OverwritePolicy
    from dermbof.parallel.executor import Executor


DEFAULT_PREVIEW_COUNT = 4
MAX_PREVIEW_COUNT = 50
results_option = out_option("The results directory. [default: results/<config name>/<digest>]")


def _run_experiment(
    raw_config: RawConfig,
    executor: Executor,
    is_sweep: bool,
    name: str,
    out: Path | None,
    overwrite_policy: OverwritePolicy,
    chart_formats: tuple[str, ...],
    default_directory: Path | None = None,
) -> None:
    """Run and save the experiment, and print its summary. The exit status is 1 if a sweep configuration fails."""
    from dermbof.commands.experiment import OutputOptions, format_failures, run_and_save

    output_options = OutputOptions(name, out, overwrite_policy, chart_formats, default_directory, get_command_line())
    summary, directory = run_and_save(raw_config, executor, is_sweep, output_options)
    results = summary.experiment
    click.echo(summary.format_text())
    logger.info(f"Results are in {directory}")
    if results.failures:
        raise click.ClickException(
            format_multiline_list(
                f"{len(results.failures)} rows failed, and the others are written", format_failures(results)
            )
        )


@click.command()
@with_config
@results_option
@with_chart_formats
@with_executor
def run(**options: Any) -> None:
    """Run one cross-validated experiment."""
    _run_experiment(is_sweep=False, **options)


@click.command()
@with_config
@results_option
@with_chart_formats
@click.option("--dry-run", is_flag=True, help="Count the rows and stages without running them.")
@with_executor
def sweep(dry_run: bool, **options: Any) -> None:
    """Run every point of the config's sweep grid. After an interrupt, the same command resumes."""
    if not dry_run:
        return _run_experiment(is_sweep=True, **options)
    from dermbof.experiment.plan import ExperimentPlan

    plan = ExperimentPlan(options["raw_config"])
    for stage, count in plan.count_work(options["executor"]).items():
        click.echo(f"{count:>9} {stage}")


@click.command()
@set_option
@out_option("The results directory. The synthetic data is written there too. [default: dermbof-demo]")
@with_chart_formats
@with_executor
def demo(settings: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Generate a small synthetic data set, and run an experiment on it."""
    from dermbof.commands.experiment import write_demo
    from dermbof.config.loader import load_raw_config, parse_overrides

    directory = out or Path("dermbof-demo")
    raw_config = load_raw_config(write_demo(directory, options["overwrite_policy"]), parse_overrides(settings))
    click.echo("Synthetic lesions: this shows that the software works, not how accurate it is.\n")
    _run_experiment(raw_config, is_sweep=False, name="demo", out=out, default_directory=directory, **options)


@click.command()
@with_config
@out_option("The .npz file.", required=True)
@with_executor
def features(
    raw_config: RawConfig, name: str, executor: Executor, out: Path, overwrite_policy: OverwritePolicy
) -> None:
    """Export patch descriptors: id, xy, features and names."""
    from dermbof.commands.features import export_features

    patch_count, feature_count = export_features(raw_config, executor, out, overwrite_policy)
    logger.info(f"{patch_count} patches with {feature_count} features are in {out}")


@click.command()
@with_config
@out_option("The directory for preview.html. [default: results/<config name>/preview]")
@click.option(
    "--count",
    type=click.IntRange(1, MAX_PREVIEW_COUNT),
    help=f"The number of images, drawn from each class in turn. [default: {DEFAULT_PREVIEW_COUNT}, or those of --id]",
)
@click.option("--id", "image_ids", multiple=True, metavar="ID", help="An image to show. Repeatable.")
@with_executor
def preview(out: Path | None, count: int | None, image_ids: tuple[str, ...], **options: Any) -> None:
    """Show the preprocessing, masks, patches and descriptor values of a few images, without fitting anything."""
    from dermbof.commands.preview import write_preview
    from dermbof.features.image_errors import format_image_errors

    image_count = count or (0 if image_ids else DEFAULT_PREVIEW_COUNT)
    page_path, errors = write_preview(output_directory=out, image_count=image_count, image_ids=image_ids, **options)
    logger.info(f"The preview is in {page_path}")
    if errors:
        raise InputError(format_image_errors(errors, f"{page_path} is written, and shows these errors"))
