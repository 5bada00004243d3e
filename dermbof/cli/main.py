"""The entry point of the `dermbof` command, and the mapping of exceptions to exit statuses."""

import gc
import os
import shlex
import sys
from typing import Any

import click

from dermbof import __version__
from dermbof.cli import cache, experiments, images, init, models, results
from dermbof.cli.options import COMMAND_LINE_KEY
from dermbof.core import THREAD_LIMIT_VARIABLES
from dermbof.core.errors import InputError


class InputErrorExit(click.ClickException):
    """The click exception that prints the message of an `InputError` and exits with status 2."""

    exit_code = 2


class CommandGroup(click.Group):
    """Records the command line, and prints expected errors without a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[COMMAND_LINE_KEY] = shlex.join(["dermbof", *args])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise InputErrorExit(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"{error.strerror or error} {error.filename or ''}".strip()) from error
        except MemoryError as error:
            raise click.ClickException("out of memory. Try fewer --jobs, a lower K or a larger δ.") from error
        except KeyboardInterrupt as error:
            raise click.ClickException("interrupted. Run the same command to resume from the cache.") from error


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dermbof")
def dermbof() -> None:
    """Bag-of-features and pattern-analysis experiments on dermoscopy images. For research, not diagnosis."""


for command in (
    experiments.run,
    experiments.sweep,
    experiments.demo,
    experiments.features,
    experiments.preview,
    results.compare,
    results.list_results,
    images.check,
    images.segment,
    images.detect,
    models.train,
    models.predict,
    models.evaluate,
    models.adapt,
    models.pixels,
    init.init,
    cache.cache_group,
):
    dermbof.add_command(command)


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    # Tasks are the only level of parallelism, so native libraries need not start their thread pools.
    for variable in THREAD_LIMIT_VARIABLES:
        os.environ[variable] = "1"
    # Imports create many long-lived objects, which each garbage collection would traverse.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        dermbof(prog_name="dermbof")
    finally:
        # Skip the garbage collections at interpreter shutdown, which would take about 10% of a short run.
        # Triton, which PyTorch imports, would list its frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
