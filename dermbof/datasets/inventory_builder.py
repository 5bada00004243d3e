"""Building the input inventory while a dataset is read."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.header import count_pages
from dermbof.datasets.file_index import SECONDARY_FORMAT, UNLISTED, ExclusionReason, FileIndex
from dermbof.datasets.file_names import get_stem, normalize_file_name
from dermbof.datasets.images import read_file
from dermbof.datasets.inventory import InventoryEntry, apply_exclusions
from dermbof.datasets.metadata_table import MetadataRow, find_split_index_files
from dermbof.datasets.records import Record
from dermbof.datasets.table_selection import TableSelection

MULTI_PAGE_SUFFIXES = (".tif", ".tiff", ".gif", ".heic", ".heif")


def describe_ignored_pages(image: str) -> str | None:
    """Return the exclusion reason for the later pages of a multi-page file, or None for any other file."""
    if not image.lower().endswith(MULTI_PAGE_SUFFIXES):
        return None
    try:
        page_count = count_pages(read_file(image), image)
    except InputError:
        return None
    return f"only the first of the file's {page_count} pages is read" if page_count > 1 else None


class InventoryBuilder:
    """Accumulates the inventory of one dataset: first its rows, then its tables and files.

    Parameters
    ----------
    root : Path
        The directory to which locations are relative.
    dataset_path : Path
        The value of `dataset.path`. If it is a table, the locations of the files beside it are relative to it.

    Attributes
    ----------
    entries : list of InventoryEntry
    excluded : dict of str to str
        The reason for each exclusion that is reported to the user, by id or location. It becomes `Dataset.excluded`.
    image_errors : dict of str to str
        The error message for each image whose record could not be created, by image path.
    """

    def __init__(self, root: Path, dataset_path: Path) -> None:
        directories = {root} if dataset_path.is_dir() else {root, dataset_path.parent}
        self._prefixes = sorted((os.path.join(directory, "") for directory in directories), key=len, reverse=True)
        self.entries: list[InventoryEntry] = []
        self.excluded: dict[str, str] = {}
        self.image_errors: dict[str, str] = {}

    def _get_location(self, path: object) -> str:
        location = str(path)
        return location.removeprefix(next(filter(location.startswith, self._prefixes), ""))

    def add_used_row(self, row: MetadataRow, ids: Iterable[str]) -> None:
        """Add a row that the records `ids` use."""
        self.entries.append(InventoryEntry("row", self._get_location(row.location), tuple(ids)))

    def add_excluded_row(self, row: MetadataRow, reason: str, reported_name: str | None = None) -> None:
        """Add an excluded row. With `reported_name`, it is also listed in `excluded` under that name."""
        self.entries.append(InventoryEntry("row", self._get_location(row.location), reason=reason))
        if reported_name:
            self.excluded[reported_name] = reason

    def add_tables_and_files(
        self,
        selection: TableSelection,
        records: Sequence[Record],
        indexes: Sequence[FileIndex],
        record_exclusions: Mapping[str, str],
    ) -> None:
        """Complete the inventory, after all rows have been added.

        Parameters
        ----------
        selection : TableSelection
            The used and the excluded tables.
        records : sequence of Record
            All records, including those of `record_exclusions`.
        indexes : sequence of FileIndex
            The directories in which every file needs an entry.
        record_exclusions : mapping of str to str
            The reason for each excluded record, by id.
        """
        for record in records:  # One table can exclude an id whose image another table references.
            self.excluded.pop(record.id, None)
        table_reasons = self._add_sheets(selection)
        self._add_files(records, indexes, table_reasons)
        self._add_skipped_directories(indexes)
        self.entries = apply_exclusions(self.entries, record_exclusions)
        self.excluded |= record_exclusions

    def _add_sheets(self, selection: TableSelection) -> dict[str, str]:
        """Add the entries of worksheets and skipped lines.

        Return the exclusion reason of each table file by path, which is an empty string for a file that is used.
        """
        table_reasons = {}
        for sheet, reason in selection.excluded_sheets:
            table_reasons[str(sheet.path)] = reason
            if sheet.name:
                self.entries.append(InventoryEntry("sheet", self._get_location(sheet), reason=reason))
        for metadata in (*selection.image_tables, *selection.parent_tables):
            sheet = metadata.table.sheet
            for path in (sheet.path, *find_split_index_files(sheet.path).values()):
                table_reasons[str(path)] = ""
            if sheet.name:
                self.entries.append(InventoryEntry("sheet", self._get_location(sheet)))
            for line_number, reason in metadata.table.skipped_line_reasons.items():
                location = self._get_location(f"{sheet}, line {line_number}")
                self.entries.append(InventoryEntry("row", location, reason=reason))
        return table_reasons

    def _add_files(
        self, records: Sequence[Record], indexes: Sequence[FileIndex], table_reasons: Mapping[str, str]
    ) -> None:
        ids_by_path = defaultdict(list)
        for record in records:
            for path in dict.fromkeys(record.list_files()):
                ids_by_path[path].append(record.id)
            if reason := describe_ignored_pages(record.image):
                location = f"{self._get_location(record.image)}, from page 2"
                self.entries.append(InventoryEntry("page", location, reason=reason))
                self.excluded[location] = reason
        for path, reason in table_reasons.items():
            self.entries.append(InventoryEntry("file", self._get_location(path), reason=reason))
        masks = {record.mask for record in records} - {record.image for record in records}
        for path, ids in ids_by_path.items():
            self.entries.append(InventoryEntry("file", self._get_location(path), tuple(ids), is_mask=path in masks))
        exclusions = {path: exclusion for index in indexes for path, exclusion in index.files.items()}
        used_stems = {normalize_file_name(get_stem(record.image)) for record in records}
        record_ids = {record.id for record in records}
        for path, exclusion in exclusions.items():
            if path not in ids_by_path and path not in table_reasons:
                self._add_excluded_file(path, exclusion, used_stems, record_ids)

    def _add_excluded_file(
        self, path: str, exclusion: ExclusionReason, used_stems: set[str], record_ids: set[str]
    ) -> None:
        location = self._get_location(path)
        stem = get_stem(path)
        reported_name = location
        if path in self.image_errors:
            exclusion = ExclusionReason(self.image_errors[path])
        elif exclusion == UNLISTED and normalize_file_name(stem) in used_stems:
            exclusion = SECONDARY_FORMAT
        elif exclusion == UNLISTED and stem not in self.excluded and stem not in record_ids:
            reported_name = stem  # This is the id that its record would have.
        self.entries.append(InventoryEntry("file", location, reason=exclusion.message))
        if exclusion.is_reported:
            self.excluded[reported_name] = exclusion.message

    def _add_skipped_directories(self, indexes: Sequence[FileIndex]) -> None:
        exclusions = {path: exclusion for index in indexes for path, exclusion in index.skipped_directories.items()}
        for path, exclusion in exclusions.items():
            location = self._get_location(path)
            self.entries.append(InventoryEntry("folder", location, reason=exclusion.message))
            if exclusion.is_reported:
                self.excluded[location] = exclusion.message
