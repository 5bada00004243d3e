"""The `init` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dermbof.cli.options import out_option

if TYPE_CHECKING:
    from dermbof.io.overwrite_policy import OverwritePolicy


@click.command()
@click.argument("name", default="starter")
@click.option("--list", "list_configs", is_flag=True, help="List the shipped configs.")
@out_option("The file or directory to write to. [default: experiment.yaml, or the shipped config's file name]")
def init(name: str, list_configs: bool, out: Path | None, overwrite_policy: OverwritePolicy) -> None:
    """Write a commented starter config, or the shipped config NAME, with a JSON Schema for editors."""
    from dermbof.commands.init import list_shipped_configs, normalize_config_name, read_config_summary, write_config

    shipped_configs = list_shipped_configs()
    if list_configs:
        for config_name, path in shipped_configs.items():
            click.echo(f"{config_name:<28}{read_config_summary(path)}")
    elif name.endswith((".yaml", ".yml")) and not out and normalize_config_name(name) not in shipped_configs:
        # NAME is not a shipped config, so it is the output path of the starter config.
        click.echo(f"Wrote {write_config('starter', Path(name), overwrite_policy)}")
    else:
        click.echo(f"Wrote {write_config(name, out, overwrite_policy)}")
