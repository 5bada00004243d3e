"""Options that several commands share.

`out_option` and the `with_*` decorators add options to a command, convert their values, and pass the results to the
command as keyword arguments.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from dermbof.core.task_settings import DEVICE_NAMES, TaskSettings, apply_task_settings
from dermbof.parallel import BACKEND_NAMES

Command = Callable[..., Any]
PATH_TYPE = click.Path(path_type=Path)
COMMAND_LINE_KEY = "dermbof.command_line"

cache_option = click.option(
    "--cache",
    type=PATH_TYPE,
    envvar="DERMBOF_CACHE",
    show_envvar=True,
    help="The cache directory. [default: the user's cache directory]",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace output that dermbof wrote from other inputs."
)
no_report_option = click.option("--no-report", is_flag=True, help="Write tables only: no HTML report and no images.")
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a config key: a dotted key and a YAML value.",
)
images_argument = click.argument("images", nargs=-1, required=True, type=PATH_TYPE)
masks_option = click.option("--masks", type=PATH_TYPE, help="A directory of masks. An image without one is segmented.")
bit_depth_option = click.option(
    "--bit-depth",
    type=click.IntRange(8, 16),
    help="The depth of 16-bit files that do not state theirs. [default: the model's, or inferred from all IMAGES]",
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE", help="A plug-in file or module to load. Repeatable."
)
columns_option = click.option(
    "--columns", type=PATH_TYPE, help="A table of input columns by id, for a model that was trained with one."
)


def get_command_line() -> str:
    """Return the invocation as shell text, for `run.json`."""
    return click.get_current_context().meta[COMMAND_LINE_KEY]


def out_option(help_text: str, required: bool = False) -> Callable[[Command], Command]:
    """Return a decorator that adds --out and --overwrite, and passes `out` and `overwrite_policy`."""

    def decorate(command: Command) -> Command:
        @click.option("--out", type=PATH_TYPE, required=required, help=help_text)
        @overwrite_option
        @wraps(command)
        def wrapper(overwrite: bool, **options: Any) -> Any:
            from dermbof.io.overwrite_policy import OverwritePolicy

            parameters = click.get_current_context().params
            input_paths = [parameters[name] for name in ("config", "model") if parameters.get(name)]
            return command(overwrite_policy=OverwritePolicy(overwrite, input_paths), **options)

        return wrapper

    return decorate


def with_chart_formats(command: Command) -> Command:
    """Add --no-report and --pdf, and pass `chart_formats`, which is empty with --no-report."""

    @no_report_option
    @click.option("--pdf", is_flag=True, help="Write the charts as PDF too, besides SVG.")
    @wraps(command)
    def wrapper(no_report: bool, pdf: bool, **options: Any) -> Any:
        if no_report and pdf:
            raise click.UsageError("--no-report writes no charts, so it cannot be combined with --pdf")
        formats = ("svg", "pdf") if pdf else ("svg",)
        return command(chart_formats=() if no_report else formats, **options)

    return wrapper


def with_config(command: Command) -> Command:
    """Add CONFIG and --set, and pass the resulting `raw_config`, and the file's stem as `name`."""

    @click.argument("config", type=PATH_TYPE)
    @set_option
    @wraps(command)
    def wrapper(config: Path, settings: tuple[str, ...], **options: Any) -> Any:
        from dermbof.config.loader import load_raw_config, parse_overrides

        return command(raw_config=load_raw_config(config, parse_overrides(settings)), name=config.stem, **options)

    return wrapper


def with_model_and_dataset(command: Command) -> Command:
    """Add MODEL, DATASET and their options, and pass the loaded `model`, its `name` and `external_data`."""

    @click.argument("model", type=PATH_TYPE)
    @click.argument("dataset")
    @set_option
    @plugin_option
    @columns_option
    @wraps(command)
    def wrapper(
        model: Path,
        dataset: str,
        settings: tuple[str, ...],
        plugins: tuple[str, ...],
        columns: Path | None,
        **options: Any,
    ) -> Any:
        from dermbof.config.loader import parse_overrides
        from dermbof.experiment.external_validation import ExternalData
        from dermbof.models.fitted import FittedPipeline

        dataset_config = parse_overrides([f"dataset={dataset}"])["dataset"]
        external_data = ExternalData(dataset_config, parse_overrides(settings), columns)
        # The executor is not entered yet, but the device is part of the model's cache keys.
        with apply_task_settings(TaskSettings(options["device"])):
            pipeline = FittedPipeline.load(model, plugins)
        return command(model=pipeline, name=model.stem, external_data=external_data, **options)

    return wrapper


def with_executor(command: Command) -> Command:
    """Add the options for the cache, parallelism and verbosity, and run the command in the context of `executor`."""

    @cache_option
    @click.option(
        "--cache-limit",
        metavar="SIZE",
        envvar="DERMBOF_CACHE_LIMIT",
        show_envvar=True,
        help="Above this size, the least recently used entries are evicted. [default: 20GB]",
    )
    @click.option("--jobs", type=click.IntRange(1, 1024), help="Simultaneous tasks. [default: all cores]")
    @click.option(
        "--backend",
        type=click.Choice(BACKEND_NAMES),
        default="auto",
        show_default=True,
        help="The joblib backend: threads, or loky's worker processes. 'auto' chooses per stage.",
    )
    @click.option(
        "--device",
        type=click.Choice(DEVICE_NAMES),
        default="auto",
        show_default=True,
        help="Where networks run. 'auto' is a GPU if there is one.",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    @click.option("--quiet", is_flag=True, help="Show no progress and no notes, only warnings.")
    @wraps(command)
    def wrapper(**options: Any) -> Any:
        from dermbof.parallel.executor import Executor

        option_names = ("cache", "cache_limit", "jobs", "backend", "device", "scheduler", "quiet")
        executor_options = {name: options.pop(name) for name in option_names}
        with Executor(**executor_options) as executor:
            return command(executor=executor, **options)

    return wrapper
