"""Detecting a metadata table's header, and its image, mask and id columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.datasets.file_names import IMAGE_SUFFIXES, get_stem
from dermbof.datasets.identifiers import is_identifier_name
from dermbof.datasets.layouts import ID_COLUMNS, IMAGE_COLUMNS, ISIC_2016_COLUMNS, LAYOUTS, Layout
from dermbof.datasets.path_resolver import PathResolver
from dermbof.datasets.table import HeaderCandidate, Sheet, Table, find_header, normalize_column_name, read_table

MASK_COLUMNS = ("mask", "mask_path", "mask_file", "segmentation")
_MASK_WORD = re.compile(r"mask|segment|outline|contour|(^|_)(seg|gt|roi)(_|$)")
_ISIC_2016_ROW = re.compile(r"isic_\d+ (benign|malignant|[01](_0)?)")
SAMPLED_ROW_COUNT = 200
"""File columns are detected from at most this many evenly spaced rows."""


@dataclass(frozen=True)
class FileColumns:
    """The names of the columns with each row's image reference, id and mask reference."""

    image: str
    id: str | None
    mask: str | None


def _find_headers_by_name(
    known_names: set[str], allow_single_column: bool, lines: Sequence[list[str]]
) -> Iterator[HeaderCandidate]:
    """Yield the lines that contain one of `known_names`, and a synthetic header for ISIC 2016, which has none."""
    for line_index, line in enumerate(lines):
        names = list(map(normalize_column_name, line))
        nonempty_names = list(filter(None, names))
        has_enough_columns = len(nonempty_names) > 1 or (allow_single_column and nonempty_names == ["image"])
        if len(nonempty_names) == 2 and _ISIC_2016_ROW.fullmatch(" ".join(nonempty_names)):
            yield line_index, ISIC_2016_COLUMNS
        elif known_names.intersection(nonempty_names) and has_enough_columns:
            yield line_index + 1, names


def _find_header_before_images(
    sheet: Sheet, resolver: PathResolver, lines: Sequence[list[str]]
) -> Iterator[HeaderCandidate]:
    """Yield the header candidate that precedes the first image reference in `lines`.

    This is the last preceding line that has a value in the reference's column. It need not be adjacent to the
    reference, because a REDCap export has data rows without an image.
    """
    candidates: list[HeaderCandidate] = []
    for line_number, line in enumerate(lines, 1):
        for column_index, text in enumerate(map(str.strip, line)):
            if text.lower().endswith(IMAGE_SUFFIXES) or resolver.references_image(sheet.path, text):
                aligned_candidates = [
                    (offset, names) for offset, names in candidates if any(names[column_index : column_index + 1])
                ]
                yield from (aligned_candidates or candidates)[-1:]
                return
        names = list(map(normalize_column_name, line))
        if sum(map(bool, names)) > 1:
            candidates.append((line_number, names))


def _find_headers_with_identifiers(lines: Sequence[list[str]]) -> Iterator[HeaderCandidate]:
    """Yield the lines that have several values, one of which is the name of a patient, case or lesion column."""
    for line_number, line in enumerate(lines, 1):
        names = list(map(normalize_column_name, line))
        if any(map(is_identifier_name, names)) and sum(map(bool, names)) > 1:
            yield line_number, names


def find_metadata_table(sheet: Sheet, resolver: PathResolver) -> Table | None:
    """Return the table in `sheet` if it has the header of a table of images, patients or lesions; otherwise None."""
    config = resolver.config
    known_names = {*IMAGE_COLUMNS, *ID_COLUMNS, *(layout.key_column for layout in LAYOUTS)}
    known_names |= {normalize_column_name(name) for name in (config.image, config.id) if name}
    # A table needs no label column if its worksheet's name is the label, or if it lists images for prediction.
    allow_single_column = bool(sheet.name) or sheet.path == resolver.path
    finders = (
        partial(_find_headers_by_name, known_names, allow_single_column),
        partial(_find_header_before_images, sheet, resolver),
        _find_headers_with_identifiers,
    )
    header = find_header(sheet, finders)
    return read_table(sheet, header) if header else None


def _select_column(table: Table, configured_name: str | None, default_names: Sequence[str]) -> str | None:
    """Return the column `configured_name`, which must exist, or else the first existing one of `default_names`."""
    if configured_name is None:
        return next((name for name in default_names if name in table.columns), None)
    column = normalize_column_name(configured_name)
    if column not in table.columns:
        hint = format_suggestion(configured_name, table.columns)
        raise InputError(f"{table.sheet} has no column '{configured_name}'. {hint}")
    return column


def _sample_values(table: Table, column: str) -> list[str]:
    """Return the non-empty values of `column` in at most `SAMPLED_ROW_COUNT` evenly spaced rows."""
    rows = list(table.rows.values())
    return [row[column] for row in rows[:: len(rows) // SAMPLED_ROW_COUNT + 1] if row[column]]


def _has_image_suffixes(table: Table, column: str) -> bool:
    """Return whether most of the sampled values of `column` end in an image suffix."""
    values = _sample_values(table, column)
    return 2 * sum(value.lower().endswith(IMAGE_SUFFIXES) for value in values) > len(values)


def references_any_image(table: Table, column: str, resolver: PathResolver) -> bool:
    """Return whether any value of `column` references an existing image."""
    return any(resolver.references_image(table.sheet.path, row[column]) for row in table.rows.values())


def _references_distinct_images(table: Table, column: str, resolver: PathResolver) -> bool:
    """Return whether over 90% of the sampled values of `column` reference distinct images.

    The images must be distinct because a column of ages, whose values repeat, can match file names such as `45.jpg`.
    """
    values = _sample_values(table, column)
    references = {value for value in values if resolver.references_image(table.sheet.path, value)}
    return len(references) > 0.9 * len(values)


def _select_unique_column(table: Table, columns: Sequence[str]) -> str | None:
    """Return the first of `columns`, or None if there are none. Raise InputError if their file stems differ."""
    if len({tuple(map(get_stem, _sample_values(table, column))) for column in columns}) > 1:
        raise InputError(
            f"{table.sheet}: the columns {format_truncated_list(columns)} all name images. Select one, "
            f"as in dataset: {{path: ..., image: {columns[0]}}}"
        )
    return columns[0] if columns else None


def _detect_image_column(table: Table, layout: Layout | None, resolver: PathResolver) -> str | None:
    """Return the image column, or None.

    The order of precedence is: `dataset.image`, a default name or the layout's key, a column of file names, the id
    column, and any other column that references distinct images.
    """
    config = resolver.config
    named_column = _select_column(table, config.image, IMAGE_COLUMNS)
    if layout and not is_identifier_name(layout.key_column):
        return named_column or layout.key_column
    if named_column and (config.image or references_any_image(table, named_column, resolver)):
        return named_column
    candidates = [column for column in table.columns if not _MASK_WORD.search(column)]
    file_name_columns = [
        column
        for column in candidates
        if _has_image_suffixes(table, column) and references_any_image(table, column, resolver)
    ]
    if named_column and not file_name_columns:
        return named_column
    id_column = _select_column(table, config.id, ID_COLUMNS)
    if file_name_columns:
        dermoscopic_columns = [column for column in file_name_columns if "derm" in column]
        return _select_unique_column(table, dermoscopic_columns or file_name_columns)
    if id_column and references_any_image(table, id_column, resolver):
        return id_column
    reference_columns = [column for column in candidates if _references_distinct_images(table, column, resolver)]
    return _select_unique_column(table, reference_columns)


def detect_file_columns(table: Table, layout: Layout | None, resolver: PathResolver) -> FileColumns | None:
    """Detect the image, id and mask columns of `table`, or return None if it has no image column.

    Raises
    ------
    InputError
        If a configured column does not exist, or several columns reference different images.
    """
    config = resolver.config
    image_column = _detect_image_column(table, layout, resolver)
    if image_column is None:
        return None
    # Next to an image column, `name` is more likely the patient's name than the image's id.
    non_id_columns = {"name", *map(normalize_column_name, config.group)}
    id_column = _select_column(table, config.id, [name for name in ID_COLUMNS if name not in non_id_columns])
    mask_candidates = [
        column
        for column in table.columns
        if _MASK_WORD.search(column) and column != image_column and _has_image_suffixes(table, column)
    ]
    if len(mask_candidates) > 1:  # These are more likely the masks of structures, or of several readers.
        mask_candidates = []
    mask_column = _select_column(table, config.mask, [*MASK_COLUMNS, *mask_candidates])
    return FileColumns(image_column, id_column if id_column != image_column else None, mask_column)
