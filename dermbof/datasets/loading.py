"""The entry points for loading records, from the `dataset` key or from image files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.config import AUTOMATIC_MASK, DatasetConfig
from dermbof.datasets.config_checks import check_masks_used
from dermbof.datasets.decoding.two_valued import is_two_valued_file
from dermbof.datasets.file_index import SECOND_MASK, TWO_VALUED, UNLISTED, FileIndex
from dermbof.datasets.file_matching import find_mask_for_image
from dermbof.datasets.file_names import derive_image_ids, group_images_by_name
from dermbof.datasets.group_keys import add_group_keys
from dermbof.datasets.inventory_builder import describe_ignored_pages
from dermbof.datasets.reader import read_dataset
from dermbof.datasets.records import Dataset, Record
from dermbof.datasets.row_filter import RowFilter
from dermbof.datasets.table import SUFFIXES, UNSUPPORTED_SPREADSHEET_SUFFIXES
from dermbof.datasets.table_row import merge_labels

ROLE_COLUMN = "dermbof role"
"""The column that marks the records of a separate test set. It cannot collide, as column names have no spaces."""


def load_dataset(configs: Sequence[DatasetConfig], test_configs: Sequence[DatasetConfig] = ()) -> Dataset:
    """Load and concatenate datasets, and assign their group keys. No photograph is decoded.

    Parameters
    ----------
    configs : sequence of DatasetConfig
        The entries of the `dataset` key.
    test_configs : sequence of DatasetConfig
        A separate test set, whose records get the value `test` in `ROLE_COLUMN`.

    Returns
    -------
    Dataset
    """
    all_configs = [*configs, *test_configs]
    datasets = [read_dataset(config) for config in all_configs]
    for index, (config, dataset) in enumerate(zip(all_configs, datasets, strict=True)):
        if index or config.bit_depth:
            dataset.records = [
                replace(record, bit_depth=config.bit_depth, source_index=index) for record in dataset.records
            ]
    add_group_keys(all_configs, datasets)
    # Identifier columns are inferred before the rows are filtered, since a subset may not show that a value repeats.
    for config, dataset in zip(all_configs, datasets, strict=True):
        RowFilter(config.where).filter_dataset(dataset)
    if any(config.numbering for config in all_configs):
        for dataset in datasets:
            dataset.records = [replace(record, numbering_scope="") for record in dataset.records]
    training_set = _concatenate_datasets(datasets[: len(configs)], [config.path for config in configs])
    if not test_configs:
        return training_set
    test_set = _concatenate_datasets(datasets[len(configs) :], [config.path for config in test_configs])
    test_set.records = [
        replace(record, labels=merge_labels(record.labels, {ROLE_COLUMN: "test"})) for record in test_set.records
    ]
    return _concatenate_datasets([training_set, test_set], ["training set", "test set"])


def _concatenate_datasets(datasets: Sequence[Dataset], names: Sequence[str]) -> Dataset:
    """Concatenate `datasets` and number them in the column `source`. A colliding id gets a suffix such as `#2`."""
    if len(datasets) == 1:
        return datasets[0]
    combined = Dataset()
    used_ids: set[str] = set()
    for number, (dataset, dataset_name) in enumerate(zip(datasets, names, strict=True), 1):
        new_ids = {}
        for record in dataset.records:
            new_id = record.id
            while new_id in used_ids:
                new_id = f"{new_id}#{number}"
            used_ids.add(new_id)
            new_ids[record.id] = new_id
            labels = merge_labels(record.labels, {"source": str(number)})
            combined.records.append(replace(record, id=new_id, labels=labels))
        combined.excluded |= {
            f"{name}#{number}" if name in combined.excluded else name: reason
            for name, reason in dataset.excluded.items()
        }
        prefix = f"{number} ({os.path.basename(dataset_name)}): "
        for entry in dataset.inventory:
            ids = tuple(new_ids.get(record_id, record_id) for record_id in entry.ids)
            combined.inventory.append(entry._replace(location=prefix + entry.location, ids=ids))
        combined.errors += dataset.errors
        combined.layouts += dataset.layouts
        combined.messages += dataset.messages
        combined.tables += dataset.tables
        combined.add_derivations(dataset.derived_from)
    combined.excluded = {
        f"{name} (unused)" if name in used_ids else name: reason for name, reason in combined.excluded.items()
    }
    combined.records.sort(key=lambda record: record.id)
    return combined


def _collect_images(paths: Sequence[Path]) -> tuple[list[str], dict[str, str]]:
    """Return the images among and below `paths`, and the reason for each reported exclusion, by path."""
    images: list[str] = []
    excluded: dict[str, str] = {}
    for path in map(os.path.abspath, paths):
        if os.path.isdir(path):
            index = FileIndex(Path(path))
            images += index.list_images()
            for excluded_path, exclusion in (index.files | index.skipped_directories).items():
                if exclusion.is_reported and exclusion != UNLISTED:
                    excluded[excluded_path] = exclusion.message
        elif is_two_valued_file(path):
            excluded[path] = TWO_VALUED.message
        else:
            images.append(path)
    if not images:
        details = "".join(f"\n  {path}: {reason}" for path, reason in list(excluded.items())[:5])
        raise InputError(f"found no images in {format_truncated_list(paths)}{details}")
    return images, excluded


def _load_image_files(paths: Sequence[Path], masks_path: Path | None) -> Dataset:
    """Create unlabelled records for image files and directories. Masks come only from `masks_path`."""
    images, excluded = _collect_images(paths)
    mask_index = FileIndex(Path(os.path.abspath(masks_path)), only_masks=True) if masks_path else None
    same_name_images = group_images_by_name(images)
    records = []
    for image, record_id in derive_image_ids(images).items():
        mask = find_mask_for_image(mask_index, image, same_name_images[image]) if mask_index else None
        records.append(Record(record_id, image, mask or AUTOMATIC_MASK))
    if mask_index:
        check_masks_used(records, mask_index.root, "--masks")
        excluded |= {path: reason.message for path, reason in mask_index.files.items() if reason == SECOND_MASK}
    used_paths = {path for record in records for path in record.list_files()}
    excluded = {path: reason for path, reason in excluded.items() if path not in used_paths}
    excluded |= {f"{image}, from page 2": reason for image in images if (reason := describe_ignored_pages(image))}
    return Dataset(sorted(records, key=lambda record: record.id), excluded)


def is_table_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a text table or a workbook, and is not a directory."""
    return path.suffix.lower() in (*SUFFIXES, *UNSUPPORTED_SPREADSHEET_SUFFIXES) and not path.is_dir()


def load_input_images(paths: Sequence[Path], masks: Path | None, needs_columns: bool = False) -> Dataset:
    """Load the images that are passed to a command such as `predict`.

    Parameters
    ----------
    paths : sequence of Path
        Either image files and directories, or tables that list images.
    masks : Path or None
        A directory of masks, or a COCO file.
    needs_columns : bool
        Whether the caller needs metadata columns. If so, and each path is a directory that contains a table, the
        tables are read too.

    Returns
    -------
    Dataset
    """
    table_count = sum(map(is_table_file, paths))
    if 0 < table_count < len(paths):
        raise InputError("give either tables or images, not both")
    if not table_count and not (needs_columns and all(path.is_dir() and FileIndex(path).tables for path in paths)):
        return _load_image_files(paths, masks)
    masks_path = os.path.abspath(masks) if masks else None
    return load_dataset([DatasetConfig(path=os.path.abspath(path), masks=masks_path) for path in paths])
