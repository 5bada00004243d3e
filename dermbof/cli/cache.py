"""The `cache` command group."""

from pathlib import Path

import click

from dermbof.cli.options import cache_option


@click.group("cache")
def cache_group() -> None:
    """Show or clear the cache."""


@cache_group.command("info")
@cache_option
def show_cache_info(cache: Path | None) -> None:
    """Show the cache's directory and size."""
    from dermbof.cache import Cache

    store = Cache.from_options(cache)
    sizes = store.get_stage_sizes()
    total_entry_count = sum(entry_count for entry_count, _ in sizes.values())
    total_byte_count = sum(byte_count for _, byte_count in sizes.values())
    sizes["total"] = (total_entry_count, total_byte_count)
    click.echo(store.root)
    for stage, (entry_count, byte_count) in sizes.items():
        click.echo(f"{stage:<10}{entry_count:>9} entries{byte_count / 1e6:>10.1f} MB")
    click.echo(f"{'limit':<27}{store.limit / 1e6:>10.1f} MB")


@cache_group.command("clear")
@cache_option
def clear_cache(cache: Path | None) -> None:
    """Remove the cache's entries. Other files in its directory are kept."""
    from dermbof.cache import Cache

    store = Cache.from_options(cache)
    click.echo(f"Removed {store.clear()} entries from {store.root}")
