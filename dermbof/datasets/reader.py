"""Reading one dataset: joining its table rows to its files, and building its inventory."""

import os
import re
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets import path_labels
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.config_checks import check_dataset_keys
from dermbof.datasets.decoding.dicom import read_patient_id
from dermbof.datasets.file_index import UNSUPPORTED_SPREADSHEET
from dermbof.datasets.file_names import derive_image_ids, get_stem, group_images_by_name
from dermbof.datasets.identifiers import (
    MIN_DISTINCT_VALUES,
    PATIENT_DIRECTORY,
    PATIENT_IN_DICOM,
    PATIENT_IN_NAME,
    is_identifier_name,
    parse_patient_from_name,
)
from dermbof.datasets.image_types import IMAGE_TYPE, find_type_exclusions, infer_types_from_directories
from dermbof.datasets.inventory_builder import InventoryBuilder
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.merged_cells import resolve_blank_identifiers
from dermbof.datasets.metadata_table import MetadataRow, MetadataTable
from dermbof.datasets.parent_tables import join_parent_table
from dermbof.datasets.path_resolver import PathResolver
from dermbof.datasets.records import Dataset, Record
from dermbof.datasets.row_filter import ID_COLUMN, RowFilter
from dermbof.datasets.table_row import TableRow, merge_labels
from dermbof.datasets.table_selection import select_tables

_ROW_INDEX_COLUMN = re.compile(r"|unnamed_\d+|index|no|nr|row|sheet")
"""These columns can differ between two rows of one image without being a conflict."""


class _ResolvedRow(NamedTuple):
    """A row with the path of its image. An image that no table lists has an empty row and no `metadata`."""

    metadata: MetadataTable | None
    row: MetadataRow
    image: str


def _has_diagnoses(rows: list[MetadataRow]) -> bool:
    return any("melanoma" in row.labels or "diagnosis" in row.labels for row in rows)


def _get_reported_name(row: MetadataRow) -> str:
    """Return the key in `Dataset.excluded` of a row that has no record."""
    return row.id or get_stem(row.image) or row.location


def _merge_records(existing: Record, new: Record, location: str) -> Record:
    """Merge two records with the same id.

    Conflicting labels within one table raise InputError. A conflict between two tables is stored in `ambiguities`, so
    it is an error only if its column is used.
    """
    have_different_masks = existing.has_mask_file and new.has_mask_file and existing.mask != new.mask
    if existing.image != new.image or have_different_masks:
        paths = (existing.image, new.image) if existing.image != new.image else (existing.mask, new.mask)
        raise InputError(
            f"id '{new.id}' is assigned to two different files: {format_truncated_list(paths)}. If it identifies the "
            "patient, name its column as dataset.group."
        )
    labels = merge_labels(existing.labels, {})
    ambiguities = new.ambiguities | existing.ambiguities
    for column, value in new.labels.items():
        existing_label = normalize_label(labels.get(column, ""))
        new_label = normalize_label(value)
        if not existing_label:
            labels[column] = value
        elif new_label and existing_label != new_label and not _ROW_INDEX_COLUMN.fullmatch(column):
            conflict = f"id '{new.id}' has two different labels in '{column}': '{existing_label}' and '{new_label}'"
            if existing.numbering_scope == new.numbering_scope:
                raise InputError(conflict)
            if is_identifier_name(column):  # Each table has a separate numbering, and both define groups.
                table_number = sum(name.startswith(f"{column} ") for name in labels) + 2
                labels[f"{column} of table {table_number}"] = value
            else:
                ambiguities[column] = f"{location}: {conflict}"
    return replace(
        existing,
        mask=existing.mask if existing.has_mask_file else new.mask,
        labels=labels,
        source_columns=new.source_columns | existing.source_columns,
        ambiguities=ambiguities,
    )


def _add_split_column(rows: list[MetadataRow], split_names: list[str], has_tables: bool) -> None:
    """Set `split` from the directory-derived `split_names` in the rows that lack that column."""
    for row, split_name in zip(rows, split_names, strict=True):
        if split_name or not has_tables:
            row.labels.setdefault("split", split_name)
    # In HAM10000, only the test table has its split in its name.
    if {row.labels.get("split") for row in rows} == {"test", None}:
        for row in rows:
            row.labels.setdefault("split", "train")


class _DatasetReader:
    """The state that is accumulated while one dataset is read."""

    def __init__(self, config: DatasetConfig) -> None:
        self.config = config
        self.resolver = PathResolver(config)
        self.selection = select_tables(self.resolver)
        self.inventory = InventoryBuilder(self.resolver.root, self.resolver.path)
        self.row_filter = RowFilter(config.where)
        self.dataset = Dataset()

    def read_records(self) -> Dataset:
        """Return the dataset. This method can be called only once."""
        selection = self.selection
        resolved_rows = []
        for metadata in selection.image_tables:
            self.dataset.messages += map(Message, resolve_blank_identifiers(metadata, self.config))
            resolved_rows += self._resolve_images(metadata)
        for image in self._find_unlisted_images(resolved_rows):
            resolved_rows.append(_ResolvedRow(None, MetadataRow(image, TableRow()), image))
        self._add_path_labels([row for _, row, _ in resolved_rows], [image for _, _, image in resolved_rows])
        records = self._create_records(resolved_rows)
        # Tables of lesions are joined first, because they can supply the key for a table of patients.
        for metadata in sorted(selection.parent_tables, key=lambda item: "lesion" not in "".join(item.table.columns)):
            records = self._join_parent_table(records, metadata)
        if not self.dataset.errors:  # A row's error message is more specific than those of this check.
            check_dataset_keys(self.config, selection, records)
        type_exclusions = find_type_exclusions(records, self.config.image_type)
        self.inventory.add_tables_and_files(
            selection, records, self.resolver.get_inventoried_indexes(), type_exclusions
        )
        self.dataset.records = [record for record in records if record.id not in type_exclusions]
        self.dataset.inventory = self.inventory.entries
        self.dataset.excluded = self.inventory.excluded
        self._add_table_information()
        return self.dataset

    def _add_table_information(self) -> None:
        tables = [*self.selection.image_tables, *self.selection.parent_tables]
        for metadata in tables:
            self.dataset.add_derivations(metadata.derived_from)
            self.dataset.original_headers |= metadata.table.original_headers
        self.dataset.tables = list(dict.fromkeys(str(metadata.path) for metadata in tables))
        layout_names = {metadata.layout.name for metadata in tables if metadata.layout}
        default_layout = "plain table" if self.selection.image_tables else "a folder per class"
        self.dataset.layouts = sorted(layout_names) or [default_layout]

    def _add_row_error(self, row: MetadataRow, message: str, is_in_table: bool = True) -> None:
        """Record an error, unless `dataset.where` excludes the row, whose files then need not exist."""
        labels = {**row.labels, ID_COLUMN: row.id} if row.id else row.labels
        if is_in_table and (reason := self.row_filter.get_exclusion_reason(labels, is_complete=False)):
            self.inventory.add_excluded_row(row, reason, _get_reported_name(row))
            return
        self.dataset.errors.append(f"{row.location}: {message}")
        if is_in_table:
            self.inventory.add_excluded_row(row, message)

    def _resolve_images(self, metadata: MetadataTable) -> list[_ResolvedRow]:
        """Return the rows whose image exists. Each other row becomes an error or an exclusion."""
        resolved_rows = []
        missing_rows = []
        for row in metadata.rows:
            try:
                image = self.resolver.resolve_image(metadata.path, row.image)
            except InputError as error:
                self._add_row_error(row, str(error))
                continue
            if image:
                resolved_rows.append(_ResolvedRow(metadata, row, image))
            else:
                missing_rows.append(row)
        if not missing_rows:
            return resolved_rows
        allow_missing = self.config.missing == "skip" or self._are_missing_images_expected(
            metadata, len(resolved_rows), missing_rows
        )
        type_exclusions = find_type_exclusions(
            [Record(row.location, "", labels=row.labels) for row in metadata.rows], self.config.image_type
        )
        for row in missing_rows:
            if allow_missing or row.location in type_exclusions:
                self.inventory.add_excluded_row(row, "its image is not there", _get_reported_name(row))
            elif row.image:
                self._add_row_error(row, f"the image '{row.image}' is missing")
            else:
                self._add_row_error(row, "the row names no image")
        return resolved_rows

    def _are_missing_images_expected(
        self, metadata: MetadataTable, resolved_count: int, missing_rows: list[MetadataRow]
    ) -> bool:
        """Return whether the missing images of `missing_rows` are excluded without an error.

        This applies to the table of a split that was not downloaded, to a release's table without melanoma labels, and
        to test images that a release has withdrawn.
        """
        has_several_files = len({table.path for table in self.selection.image_tables}) > 1
        if has_several_files and not resolved_count:
            return True
        if metadata.layout is None:
            return False
        labels = missing_rows[0].labels
        is_auxiliary_table = has_several_files and "melanoma" not in labels
        are_withdrawn = len(missing_rows) <= metadata.layout.withdrawn_image_count and labels.get("split") == "test"
        return is_auxiliary_table or are_withdrawn

    def _find_unlisted_images(self, resolved_rows: list[_ResolvedRow]) -> list[str]:
        """Return the images that need a record although no table lists them.

        These are all images if there is no table, and the unlisted ones if the diagnoses come from directory names.
        """
        if not self.resolver.path.is_dir() or _has_diagnoses([row for _, row, _ in resolved_rows]):
            return []
        index = self.resolver.image_index
        images = index.list_images()
        if not self.selection.image_tables:
            return images
        directories = (path_labels.get_relative_directories(index.root, image) for image in images)
        if not path_labels.has_diagnosis_directories(list(map(path_labels.select_label_directories, directories))):
            return []
        listed_images = {image for _, _, image in resolved_rows}
        return [image for image in images if image not in listed_images]

    def _add_path_labels(self, rows: list[MetadataRow], images: list[str]) -> None:
        """Add the split, image type, patient and class that the image files imply, unless a table has the column."""
        has_tables = bool(self.selection.image_tables)
        if has_tables and not images:
            return
        if has_tables:
            root = Path(os.path.commonpath(list(map(os.path.dirname, images))))
        else:
            root = self.resolver.image_index.root
        directories = [path_labels.get_relative_directories(root, image) for image in images]
        label_paths = list(map(path_labels.select_label_directories, directories))
        _add_split_column(rows, list(map(path_labels.find_split_name, directories)), has_tables)
        diagnosis_depth = path_labels.find_diagnosis_depth(label_paths)
        if not has_tables and len(path_labels.get_labels_at_depth(label_paths, diagnosis_depth)) < 2:
            raise self._create_no_labels_error(len(images))
        patient_paths = label_paths
        if not has_tables and diagnosis_depth == 0:  # The top level is the class.
            patient_paths = [path[1:] for path in label_paths]
        new_columns = {IMAGE_TYPE: infer_types_from_directories(label_paths)}
        new_columns |= self._infer_patient_columns(images, patient_paths)
        for column, values in new_columns.items():
            if any(values):
                for row, value in zip(rows, values, strict=True):
                    row.labels.setdefault(column, value)
        if not has_tables or (not _has_diagnoses(rows) and path_labels.has_diagnosis_directories(label_paths)):
            self.dataset.add_derivations(path_labels.add_class_columns(rows, label_paths))

    def _infer_patient_columns(self, images: list[str], patient_paths: list[list[str]]) -> dict[str, list[str]]:
        """Return columns of patient identifiers from directory names, DICOM headers and file names."""
        columns = {}
        if not any(table.layout and table.layout.has_shard_directories for table in self.selection.image_tables):
            directories = path_labels.find_patient_directories(patient_paths)
            for level, names in enumerate(zip_longest(*directories, fillvalue=""), 1):
                columns[f"{PATIENT_DIRECTORY} {level}" if level > 1 else PATIENT_DIRECTORY] = list(names)
        dicom_ids = list(map(read_patient_id, images))
        if len(set(dicom_ids) - {""}) > 1:  # An anonymiser may give every file the same id.
            columns[PATIENT_IN_DICOM] = dicom_ids
        file_name_ids = [parse_patient_from_name(get_stem(image)) for image in images]
        if len(set(file_name_ids)) >= MIN_DISTINCT_VALUES:
            columns[PATIENT_IN_NAME] = file_name_ids
        return columns

    def _create_no_labels_error(self, image_count: int) -> InputError:
        details = [f"{sheet}: {reason}" for sheet, reason in self.selection.excluded_sheets]
        for metadata in self.selection.parent_tables:
            table = metadata.table
            details.append(f"{table.sheet}: none of {format_truncated_list(table.columns, 30)} names an image")
        for path, exclusion in self.resolver.root_index.files.items():
            if exclusion == UNSUPPORTED_SPREADSHEET:
                details.append(f"{path}: {exclusion.message}")
        return InputError(
            f"dataset: {self.resolver.path} contains {image_count} images, but neither a table with a column that "
            "names them nor a directory per class" + "".join(f"\n  {line}" for line in details[:10])
        )

    def _create_records(self, resolved_rows: list[_ResolvedRow]) -> list[Record]:
        derived_ids = derive_image_ids([image for _, row, image in resolved_rows if not row.id])
        same_name_images = group_images_by_name(image for _, _, image in resolved_rows)
        records: dict[str, Record] = {}
        for metadata, row, image in resolved_rows:
            record_id = row.id or derived_ids[image]
            table_path = metadata.path if metadata else self.resolver.root
            numbering_scope = str(metadata.table.sheet) if metadata else f"{table_path} {row.labels.get('split')}"
            is_release = bool(metadata and metadata.layout)
            try:
                record = Record(
                    record_id,
                    image,
                    self.resolver.resolve_mask(
                        table_path, row.mask, image, row.id, same_name_images[image], is_release
                    ),
                    labels=row.labels,
                    source_columns=row.source_columns,
                    ambiguities=row.ambiguities,
                    numbering_scope=numbering_scope,
                )
                if record_id in records:
                    record = _merge_records(records[record_id], record, row.location)
            except InputError as error:
                self.inventory.image_errors[image] = str(error)
                self._add_row_error(row, str(error), is_in_table=metadata is not None)
                continue
            records[record_id] = record
            if metadata:
                self.inventory.add_used_row(row, [record_id])
        return list(records.values())

    def _join_parent_table(self, records: list[Record], metadata: MetadataTable) -> list[Record]:
        """Add the columns of a table of patients or lesions to their records, or exclude the table."""
        result = join_parent_table(records, metadata)
        if result is None:
            reason = "it lists no image, and has no one row per patient or lesion of the images"
            self.selection.exclude_table(metadata, reason)
            return records
        joined_records, ids_by_location = result
        for row in metadata.rows:
            if row.location in ids_by_location:
                self.inventory.add_used_row(row, ids_by_location[row.location])
            else:
                self.inventory.add_excluded_row(row, "no image is of this patient or lesion")
        return joined_records


def read_dataset(config: DatasetConfig) -> Dataset:
    """Read one entry of the `dataset` key. The records have no group keys yet, and no photograph is decoded."""
    if not os.path.exists(config.path):
        raise InputError(f"dataset: {config.path} does not exist")
    if config.root and os.path.isdir(config.path):
        raise InputError(f"dataset.root applies to a table, but dataset.path is the directory {config.path}")
    if config.root and not os.path.isdir(config.root):
        raise InputError(f"dataset.root: {config.root} is not a directory")
    return _DatasetReader(config).read_records()
