"""Parsing metadata tables, and detecting their columns."""

import contextlib

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.target import Target
from tests.conftest import write_files

PLAIN_TABLE = "id,image,melanoma\n007,img/lésion a.png,1\n695e0514,img/b.png,0\n"
EXPECTED_ROWS = [("007", "lésion a.png", 1), ("695e0514", "b.png", 0)]


@pytest.fixture
def directory(tmp_path):
    return write_files(tmp_path, {"img/lésion a.png": "a", "img/b.png": "b"})


def load_rows(path, **overrides):
    """Return (id, image file name, melanoma label) for each record of the dataset at `path`."""
    dataset = load_dataset([DatasetConfig(path=str(path), **overrides)])
    assert dataset.errors == []
    target = Target(column="melanoma").encode_labels(dataset.records)
    return [
        (record.id, record.image.rpartition("/")[2], y) for record, y in zip(dataset.records, target.y, strict=True)
    ]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_TABLE,
        *(PLAIN_TABLE.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(PLAIN_TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        PLAIN_TABLE.replace("\n", "\r\n"),
        PLAIN_TABLE.replace("\n", "\r"),
        PLAIN_TABLE.replace("\n", "\n,,\n\n"),
        PLAIN_TABLE.replace("\n", ",,\n"),
        "Study 4, spring\n\n" + PLAIN_TABLE,
        "Name,Study 4\n\n" + PLAIN_TABLE,
        "sep=;\n" + PLAIN_TABLE.replace(",", ";").replace(";1\n", ";1,0\n"),
        PLAIN_TABLE.replace("id,image,melanoma", " ID ,Image,MELANOMA "),
        PLAIN_TABLE.replace(",1\n", ",1.0\n").replace(",0\n", ", No\n"),
        PLAIN_TABLE.replace("img/", "img\\"),
        PLAIN_TABLE.replace("img/b.png", "C:\\Users\\me\\img\\B.PNG"),
        PLAIN_TABLE + PLAIN_TABLE,
        PLAIN_TABLE.replace(",1\n", ",1.0e+00\n").replace(",0\n", ",０\n"),
        PLAIN_TABLE.replace("id,", "lesion_id,dx,image_id,").replace("007", "a,MM,007").replace("695e", "b,mel,695e"),
    ],
    ids=range(22),
)
def test_table_dialects_give_same_records(directory, content):
    assert load_rows(write_files(directory, {"t.csv": content}) / "t.csv") == EXPECTED_ROWS


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("first_header", [[], ['""']])
def test_r_row_names_are_ignored(directory, delimiter, first_header):
    lines = [[f'"{cell}"' for cell in line.split(",")] for line in PLAIN_TABLE.splitlines()]
    lines = [first_header + lines[0], ['"1"', *lines[1]], ['"2"', *lines[2]]]
    text = "".join(delimiter.join(line) + "\n" for line in lines)
    assert load_rows(write_files(directory, {"t.csv": text}) / "t.csv") == EXPECTED_ROWS


@pytest.mark.parametrize(
    "header",
    ["record_id,redcap_repeat_instrument,redcap_repeat_instance", "Study No,Repeat Instrument,Repeat Instance"],
)
def test_redcap_record_fields_are_copied_to_images(directory, header):
    rows = "8,,,f,,\n8,lesion,1,,img/b.png,0\n8,therapy,1,,,\n8,lesion,2,,img/lésion a.png,1\n9,,,m,,\n"
    dataset = load_dataset(
        [DatasetConfig(path=str(write_files(directory, {"t.csv": f"{header},sex,photo,melanoma\n{rows}"})))]
    )
    assert dataset.errors == []
    assert [(record.labels["sex"], record.labels["melanoma"]) for record in dataset.records] == [("f", "0"), ("f", "1")]
    assert dataset.records[0].group_keys.keys() & dataset.records[1].group_keys.keys()
    assert sum(entry.kind == "row" for entry in dataset.inventory) == 5


def test_workbook_cover_sheet_is_ignored(directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this study"])
    sheet = workbook.create_sheet()
    for row in (
        ["Lesions"],
        [],
        ["ID", "Image", "Melanoma"],
        ["007", "img/lésion a.png", 1.0],
        ["695e0514", "b", False],
    ):
        sheet.append(row)
    workbook.save(directory / "t.xlsx")
    assert load_rows(directory / "t.xlsx") == EXPECTED_ROWS
    assert load_rows(directory) == EXPECTED_ROWS


def test_configured_column_names_are_used(directory):
    write_files(directory, {"t.csv": PLAIN_TABLE.replace("id,image", "Nr,Foto")})
    assert load_rows(directory / "t.csv", id="nr", image="Foto") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN_TABLE + "007,img/lésion a.png,0\n", "id '007' has two different labels"),
        (PLAIN_TABLE + "007,img/b.png,1\n", "two different files"),
        (PLAIN_TABLE + "c,other/b.png,1\n", "line 4: the image 'other/b.png' is missing"),
        (PLAIN_TABLE + "c,test/img/b.png,1\n", "is missing"),
        (PLAIN_TABLE + "c,img/b.png,1,5\n", "line 4: more cells"),
        (PLAIN_TABLE.replace("007,", '007,"'), "line 2 has an unterminated quoted field"),
        (PLAIN_TABLE.replace(",1\n", ',"1\n'), "line 2 has an unterminated quoted field"),
        ("image,melanoma,melanoma\nimg/b.png,0,1\n", "two columns are named 'melanoma'"),
        ("a,b\n1,2\n", "no header"),
    ],
)
def test_malformed_table_is_reported(directory, text, message):
    try:
        errors = load_dataset([DatasetConfig(path=str(write_files(directory, {"t.csv": text}) / "t.csv"))]).errors
    except InputError as error:
        errors = [str(error)]
    assert message in errors[0]


def test_image_column_is_detected_by_content(directory):
    for text in (
        PLAIN_TABLE.replace("image", "Photo"),
        "file," + PLAIN_TABLE.replace("image", "Photo").replace("\n", "\nF1,", 2),
        "Study 4\n" + PLAIN_TABLE.replace("image", "Bild").replace(".png", ""),
    ):
        assert load_rows(write_files(directory, {"t.csv": text}) / "t.csv") == EXPECTED_ROWS
        assert load_rows(directory) == EXPECTED_ROWS
    write_files(
        directory,
        {"t.csv": "Alter,Foto,Outline,melanoma\n1,img/b.png,m.png,0\n1,lésion a.png,,1\n", "1.png": "", "m.png": ""},
    )
    dataset = load_dataset([DatasetConfig(path=str(directory))])
    assert [(record.id, record.mask_kind) for record in dataset.records] == [("b", "given"), ("lésion a", "automatic")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "Photo,Befund\nnone.png,1\n", r"t\.csv: .*Photo, Befund"),
        ("t.csv", "Near,Far,melanoma\nimg/b.png,img/lésion a.png,1\n", "near, far all name images.*image: near"),
        ("t.xls", "", r"t\.xls: .*Save it as \.xlsx"),
        ("t.npz", "", "NumPy archive"),
    ],
)
def test_unusable_table_is_rejected(directory, name, text, message):
    with pytest.raises(InputError, match=message):
        load_rows(write_files(directory, {name: text}) / name)


def test_directory_with_only_xls_table_is_rejected(directory):
    with pytest.raises(InputError, match=r"t\.xls: .*save it as \.xlsx"):
        load_rows(write_files(directory, {"t.xls": ""}))


@pytest.mark.parametrize(
    "document", ["x" * 200_000, 'name, "and so on\n' + "word, word, word\n" * 9, b"\xff\xfe\0\xd8"], ids=range(3)
)
def test_text_document_is_ignored(directory, document):
    assert load_rows(write_files(directory, {"t.csv": PLAIN_TABLE, "notes.txt": document})) == EXPECTED_ROWS


def test_conflict_between_tables_is_an_error_only_in_used_column(directory):
    write_files(
        directory,
        {
            "a.csv": PLAIN_TABLE.replace("\n", ",x\n").replace("a,x", "a,note"),
            "b.csv": "id,image,note\n007,img/lésion a.png,y\n",
        },
    )
    assert load_rows(directory) == EXPECTED_ROWS
    with pytest.raises(InputError, match="two different labels in 'melanoma'"):
        load_rows(write_files(directory, {"b.csv": "id,image,melanoma\n007,img/lésion a.png,0\n"}))


TABLE_WORDS = (
    "image id mask melanoma image_id dx lesion_id derm diagnosis seven_point_score isic_id diagnosis_1 ISIC_1 "
    "benign 1 img/b.png b"
)
TABLE_VALUES = st.sampled_from([*TABLE_WORDS.split(), "", '"', "\0", "..", "/", "a" * 300]) | st.text(max_size=4)


@given(
    st.binary(max_size=60) | st.lists(st.lists(TABLE_VALUES, max_size=5).map(",".join), max_size=5).map("\n".join),
    st.sampled_from(["t.csv", "t.xlsx"]),
)
def test_arbitrary_table_gives_records_or_input_error(directory, content, name):
    write_files(directory, {name: content})
    for path in (directory / name, directory):
        with contextlib.suppress(InputError):
            ids = [record.id for record in load_dataset([DatasetConfig(path=str(path))]).records]
            assert ids == sorted(set(ids))
    (directory / name).unlink()
