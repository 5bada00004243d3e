"""Reading feature columns from a file that is joined to the records."""

import tracemalloc

import pytest

from dermbof.core.errors import InputError
from dermbof.datasets.feature_table import read_feature_columns, read_ids_and_column_names
from dermbof.datasets.records import Record
from dermbof.datasets.table import normalize_column_name
from tests.conftest import write_files
from tests.datasets.helpers import create_workbook

RECORDS = [Record("a", "images/first.jpg"), Record("b", "images/second.jpg")]


def read_columns(directory, text, names=()):
    path = write_files(directory, {"features.csv": text}) / "features.csv"
    return {name: values.tolist() for name, values in read_feature_columns(RECORDS, path, names).items()}


@pytest.mark.parametrize(
    "text",
    [
        "id,x\nb,2\nc,3\na,1\n",
        "Study 4\nx;ID\n1;a\n2;b\n",
        "index,image,x\n0,first.png,1\n1,other/first.jpg,1\n2,second,2\n",
        "id,x\na,1\nid,x\n\nb ,2 \n",
    ],
)
def test_rows_are_joined_by_id_or_image_name(tmp_path, text):
    assert read_columns(tmp_path, text) == {"x": ["1", "2"]}


def test_repeated_column_is_ignored_unless_requested(tmp_path):
    assert read_columns(tmp_path, "id,x,x,y\na,1,2,3\nb,4,5,\n", ["Y"]) == {"y": ["3", ""]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,X\na,1,1\nb,2,2\n", "two columns are named 'x'"),
        ("id,x\na,1\nb,2,3\n", "line 3: more cells"),
        ("id,x\na,1\na,3\nb,2\n", "'a' has 2 rows, and they differ"),
        ("id,x\na,1\n", "no row for 1 of the 2 images: b"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path, text)


def test_unsaved_formula_is_rejected(tmp_path):
    create_workbook(features=[["id", "x"], ["a", 1], ["b", "=1+1"]]).save(tmp_path / "features.xlsx")
    with pytest.raises(InputError, match="line 3: a formula has no saved value"):
        read_feature_columns(RECORDS, tmp_path / "features.xlsx", ())


def test_row_with_empty_id_is_listed(tmp_path):
    path = write_files(tmp_path, {"scores.csv": "id,score\nb,1\n,2\nb,1\n"}) / "scores.csv"
    assert read_ids_and_column_names(path, normalize_column_name) == (["", "b"], ["id", "score"])


def test_wide_table_is_read_without_an_object_per_value(tmp_path):
    records = [Record(f"image{index}", "") for index in range(300)]
    column_count = 2000
    lines = ["id" + "".join(f",x{index}" for index in range(column_count))]
    lines += [record.id + ",0.25" * column_count for record in records]
    path = write_files(tmp_path, {"features.csv": "\n".join(lines)}) / "features.csv"
    read_columns(tmp_path / "warm-up", "id,x\na,1\nb,2\n")  # The encoding detector allocates memory on first use.
    tracemalloc.start()
    try:
        columns = read_feature_columns(records, path, ())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(columns) == column_count
    # A short Python string and its pointer take over 50 bytes.
    assert peak_bytes < 50 * len(records) * column_count
