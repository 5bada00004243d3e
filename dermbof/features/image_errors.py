"""Collect the errors of individual images, so that one message lists them all."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from dermbof.core.errors import MAX_LISTED_ITEMS, InputError, format_multiline_list

ResultT = TypeVar("ResultT")
DEFAULT_TITLE = "These files cannot be used"
MAX_LISTED_TRACEBACKS = 2


class ImageError(NamedTuple):
    """The path of an image that cannot be used, and the reason. It is returned as a value, not raised."""

    image: str
    reason: str

    def __str__(self) -> str:
        return self.reason if self.image in self.reason else f"{self.image}: {self.reason}"


def format_image_errors(
    errors: Iterable[ImageError | str], title: str = DEFAULT_TITLE, max_error_count: int = MAX_LISTED_ITEMS
) -> str:
    """Format up to `max_error_count` distinct errors as an indented list below `title`."""
    lines = list(dict.fromkeys(map(str, errors)))
    if any("\n" in line for line in lines):  # A plug-in's traceback is usually the same for every image.
        max_error_count = min(max_error_count, MAX_LISTED_TRACEBACKS)
    return format_multiline_list(title, lines, max_error_count)


def raise_on_image_errors(
    results: Iterable[ResultT | ImageError], previous_errors: Sequence[str] = ()
) -> list[ResultT]:
    """Return `results` as a list, if all images succeeded.

    Raises
    ------
    InputError
        Listing `previous_errors` and every ImageError among `results`, if there are any.
    """
    values: list[ResultT] = []
    errors: list[ImageError | str] = list(previous_errors)
    for result in results:
        if isinstance(result, ImageError):
            errors.append(result)
        else:
            values.append(result)
    if errors:
        raise InputError(format_image_errors(errors))
    return values
