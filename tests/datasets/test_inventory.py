"""Every file and row is used, or is excluded with a reason."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from dermbof.config.loader import validate_config
from dermbof.core.errors import InputError
from dermbof.datasets.loading import load_dataset, load_input_images
from dermbof.experiment.preparation import create_cohort
from tests.conftest import write_files
from tests.datasets.helpers import create_workbook, load_files

DIRECTORIES = st.sampled_from(
    ["", "melanoma/", "nevus/", "nevus/no mask/", "nevus/P1/", "masks/", "to_review/", "test/"]
)
NAME_SUFFIXES = ".jpg .JPG .png .jfif .heic .dcm _seg.jpg _mask.png _superpixels.png .cr2 .txt .json .xls .csv".split()
STEMS = st.sampled_from([*"abcdef", "._a", "README", "Thumbs"])
FILES = st.lists(
    st.tuples(DIRECTORIES, STEMS, st.sampled_from(NAME_SUFFIXES)).map("".join), max_size=25, unique_by=str.lower
)
ROWS = st.lists(
    st.tuples(st.sampled_from([*"abcdefg", "image"]), st.sampled_from(["1", "0", "", "?", "melanoma"])), max_size=9
)


@settings(max_examples=150)
@example(["b.jpg", "melanoma/b.jpg", "masks/b.jpg"], [], "directories", False)
@given(FILES, ROWS, st.sampled_from(["directories", "csv", "workbook"]), st.booleans())
def test_inventory_lists_every_file_sheet_and_row(names, rows, layout, has_title):
    names = [*names, "melanoma/x.jpg", "nevus/y.jpg"]
    lines = [("image", "melanoma"), *rows, ("x", "1"), ("y", "0")]
    if has_title:
        lines.insert(0, ("Study",))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_files(Path(temporary_directory), {name: name for name in names})
        if layout == "csv":
            (directory / "labels.csv").write_text("\n".join(map(",".join, lines)))
        elif layout == "workbook":
            create_workbook(cover=[["Hello"]], cases=lines).save(directory / "labels.xlsx")
        config = validate_config({"dataset": {"path": temporary_directory, "missing": "skip"}})
        dataset = load_dataset(config.dataset)
        files = sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())
    try:
        cohort = create_cohort(config, dataset)
        inventory, records = cohort.build_inventory(), cohort.samples.records
    except InputError:  # The inventory must be complete even if the labels define no valid target.
        inventory, records = dataset.inventory, dataset.records
    kind_counts = Counter(entry.kind for entry in inventory)
    assert sorted(entry.location for entry in inventory if entry.kind == "file") == files
    assert kind_counts["row"] == len({entry.location for entry in inventory if entry.kind == "row"})
    assert kind_counts["row"] == (0 if layout == "directories" else len(lines) - 1)
    assert kind_counts["sheet"] == (2 if layout == "workbook" else 0)
    used_files = {entry.location for entry in inventory if entry.kind == "file" and not entry.reason}
    expected_files = {str(Path(path).relative_to(directory)) for record in records for path in record.list_files()}
    assert used_files - {"labels.csv", "labels.xlsx"} == expected_files
    referenced_ids = {name for entry in inventory if entry.kind == "row" and not entry.reason for name in entry.ids}
    assert referenced_ids == (set() if layout == "directories" else {record.id for record in records})


@pytest.mark.parametrize("name", ["a.jfif", "a.HEIC", "a.dcm", "no mask/a.jpg", "without_masks/a.jpg"])
def test_uncommon_suffixes_and_directory_names_are_read(tmp_path, name):
    assert len(load_files(tmp_path, {}, ["nevus/b.jpg", f"melanoma/{name}"]).records) == 2


@pytest.mark.parametrize("name", ["c_seg.jpg", "c.cr2", "c", "masks/c.png", "a.heic"])
def test_unused_image_is_reported(tmp_path, name):
    dataset = load_files(tmp_path, {}, ["nevus/b.jpg", "melanoma/a.jpg", f"melanoma/{name}"])
    assert list(dataset.excluded) == [f"melanoma/{name}"]
    assert list(load_input_images([tmp_path], None).excluded) == [f"{tmp_path}/melanoma/{name}"]


def test_table_can_reference_image_with_mask_suffix(tmp_path):
    dataset = load_files(
        tmp_path, {"t.csv": "image,melanoma\nback_seg,1\nb,0\n"}, ["photos/back_seg.jpg", "photos/b.jpg"]
    )
    assert [record.mask_kind for record in dataset.records] == ["automatic"] * 2
    assert dataset.excluded == {}


def test_ignored_page_is_reported(tmp_path):
    page = Image.new("RGB", (9, 9))
    page.save(write_files(tmp_path, {"nevus/b.jpg": ""}) / "nevus/a.tif", save_all=True, append_images=[page])
    dataset = load_files(tmp_path, {}, ["melanoma/c.jpg"])
    assert dataset.excluded == {"nevus/a.tif, from page 2": "only the first of the file's 2 pages is read"}
    assert len(load_input_images([tmp_path / "nevus/a.tif"], None).excluded) == 1
