"""Reading metadata from Excel workbooks."""

import pytest

from dermbof.core.errors import InputError
from tests.datasets.helpers import create_workbook, get_column, get_groups, get_melanoma_labels, load_files

HEADER = ["image", "melanoma", "patient_id"]
ROWS = [[f"{index}.jpg", index % 2, f"P{index // 2}"] for index in range(4)]


def load_workbook(directory, workbook, image_paths=("0.jpg", "1.jpg", "2.jpg", "3.jpg"), **options):
    workbook.save(directory / "t.xlsx")
    return load_files(directory, {}, image_paths, **options)


def test_sheets_with_same_columns_are_concatenated(tmp_path):
    workbook = create_workbook(y2023=[HEADER, *ROWS[:3]], y2024=[HEADER[::-1], ROWS[3][::-1]], notes=[["Thanks"]])
    dataset = load_workbook(tmp_path, workbook)
    assert get_melanoma_labels(dataset) == [0, 1, 0, 1]
    assert get_groups(dataset) == [0, 0, 1, 1]
    assert get_column(dataset, "sheet")[-1] == "y2024"


def test_hidden_sheet_is_read_only_if_configured(tmp_path):
    workbook = create_workbook(
        old=[HEADER, *([name, 1 - label, patient] for name, label, patient in ROWS)], new=[HEADER, *ROWS]
    )
    workbook["old"].sheet_state, workbook.active = "hidden", 1
    assert get_melanoma_labels(load_workbook(tmp_path, workbook)) == [0, 1, 0, 1]
    assert get_melanoma_labels(load_workbook(tmp_path, workbook, sheet="Old")) == [1, 0, 1, 0]
    with pytest.raises(InputError, match="Did you mean 'new'"):
        load_workbook(tmp_path, workbook, sheet="neww")


def test_sheets_with_different_columns_require_sheet_key(tmp_path):
    workbook = create_workbook(a=[HEADER, *ROWS[:2]], b=[["image", "melanoma"], *(row[:2] for row in ROWS[2:])])
    with pytest.raises(InputError, match=r"sheet: \[a, b\]"):
        load_workbook(tmp_path, workbook)
    assert len(load_workbook(tmp_path, workbook, sheet=["a", "b"]).records) == 4
    assert sorted(load_workbook(tmp_path, workbook, sheet="a").excluded) == ["2", "3"]


def test_merged_cell_value_applies_to_each_row(tmp_path):
    workbook = create_workbook(a=[["Study 4"], HEADER, *ROWS])
    for cell_range in ("A1:C1", "C3:C4", "C5:C6"):
        workbook["a"].merge_cells(cell_range)
    assert get_groups(load_workbook(tmp_path, workbook)) == [0, 0, 1, 1]


@pytest.mark.parametrize("cell", ["A3", "B3", "C3"])
def test_unsaved_formula_is_an_error_only_in_used_column(tmp_path, cell):
    workbook = create_workbook(a=[[*HEADER, "bmi"], *([*row, "=1+1"] for row in ROWS)])
    assert get_melanoma_labels(load_workbook(tmp_path, workbook)) == [0, 1, 0, 1]
    workbook["a"][cell] = "=C2"
    with pytest.raises(InputError, match=r"line 3: .* formula without a saved value"):
        get_melanoma_labels(load_workbook(tmp_path, workbook))


def test_numbers_keep_their_display_format(tmp_path):
    workbook = create_workbook(a=[["id", "grade", "code"], [7, 1.1, 3], [12, 1.1, 0.25]])
    for cell, number_format in {"A2": "0000", "A3": "0000", "B3": "0.00", "C2": '"P"00', "C3": "0"}.items():
        workbook["a"][cell].number_format = number_format
    dataset = load_workbook(tmp_path, workbook, ["0007.jpg", "0012.jpg"])
    assert [record.id for record in dataset.records] == ["0007", "0012"]
    assert get_column(dataset, "grade") == ["1.1", "1.10"]
    assert get_column(dataset, "code") == ["P03", "0.25"]
