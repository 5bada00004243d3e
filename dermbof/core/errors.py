"""The exception for invalid user input, and formatting helpers for error messages."""

import difflib
from collections.abc import Iterable, Sequence

MAX_LISTED_ITEMS = 100


class InputError(ValueError):
    """An error in the config or the data. The command line prints it without a traceback and exits with status 2."""


def format_multiline_list(title: str, items: Sequence[str], max_item_count: int = MAX_LISTED_ITEMS) -> str:
    """Format `title` and one indented line per item. Items beyond `max_item_count` are only counted."""
    lines = [f"{title}:", *(f"  {item}" for item in items[:max_item_count])]
    if len(items) > max_item_count:
        lines.append(f"  ... and {len(items) - max_item_count} more")
    return "\n".join(lines)


def format_truncated_list(items: Iterable[object], max_item_count: int = 8) -> str:
    """Join the first `max_item_count` items with commas, and append the number of omitted items."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_item_count} more" if len(texts) > max_item_count else ""
    return ", ".join(texts[:max_item_count]) + suffix


def format_suggestion(unknown_name: object, valid_names: Iterable[str]) -> str:
    """Format a sentence that suggests the one of `valid_names` that is closest to `unknown_name`, ignoring case.

    If none is close, the sentence lists `valid_names`.
    """
    names_by_casefold = {name.casefold(): name for name in valid_names}
    if not names_by_casefold:
        return "It takes none."
    if matches := difflib.get_close_matches(str(unknown_name)[:100].casefold(), names_by_casefold, n=1):
        return f"Did you mean '{names_by_casefold[matches[0]]}'?"
    return f"Choose from: {format_truncated_list(names_by_casefold.values(), 60)}."
