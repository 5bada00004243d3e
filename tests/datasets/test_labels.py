"""Mapping labels to classes, and deriving the melanoma label from diagnoses."""

import pytest

from dermbof.config.loader import parse_overrides, validate_config
from dermbof.config.yaml_loader import parse_yaml
from dermbof.core.errors import InputError
from dermbof.datasets.diagnoses import is_melanoma
from dermbof.datasets.records import Record
from dermbof.datasets.target import Target
from tests.datasets.helpers import get_melanoma_labels, load_files


def encode_labels(labels, **target):
    return Target(column="x", **target).encode_labels([Record("", "", labels={"x": label}) for label in labels])


@pytest.mark.parametrize("pair", ["0 1", "No YES", "absent present", "benign malignant", "typical atypical"])
def test_second_label_of_known_pair_is_positive(pair):
    assert encode_labels(pair.split()).y.tolist() == [0, 1]


def test_unknown_labels_are_never_negative():
    encoded = encode_labels(["mel", "nv", "", "Unknown", "N/A", "#REF!"], positive=["MEL"])
    assert encoded.y.tolist() == [1, 0, -1, -1, -1, -1]
    assert encode_labels(["mel", "nv", "bcc"], positive="mel", negative="nv").y.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("labels", "target", "message"),
    [
        (["a", "b"], {}, "which of"),
        (["1", "1.0"], {}, "only one class"),
        (["mel", "nv"], {"positive": "mell"}, "Did you mean 'mel'"),
        (["a", "b"], {"classes": {"x": "a", "y": "b"}}, "positive: x"),
        (["a", "b"], {"classes": {"x": "a", "y": "b"}, "positive": "z"}, "no class is 'z'"),
        (["a", "b"], {"classes": {"x": "a", "y": ["a", "b"]}}, "in two classes"),
        (["a", "b", "lentigo"], {"classes": {"x": "a", "y": ["b", "lentgo"]}}, "Did you mean 'lentigo'"),
    ],
)
def test_invalid_target_is_rejected(labels, target, message):
    with pytest.raises(InputError, match=message):
        encode_labels(labels, **target)


@pytest.mark.parametrize("target", [{}, {"positive": "1"}])
@pytest.mark.parametrize("code", ["-1", "9", "99", "0.5", "maybe"])
def test_missing_value_code_is_rejected_with_suggested_config(code, target):
    labels = ["0", "1", code]
    with pytest.raises(InputError, match=f"1 × '{code}'") as error:
        encode_labels(labels, **target)
    suggested = parse_yaml(str(error.value).splitlines()[-1], "")["target"]
    encoded = encode_labels(labels, positive=suggested["positive"], negative=suggested["negative"])
    assert encoded.y.tolist() == [0, 1, -1]


@pytest.mark.parametrize("labels", ["0 1 2", "0 1 3", "0 1 2 3 4 5 6 7 8 9", "1 2 3"])
def test_numbered_classes_are_not_missing_value_codes(labels):
    assert encode_labels(labels.split()).names == tuple(labels.split())


def test_minus_one_is_a_class_if_binary_or_configured():
    assert encode_labels(["-1", "1"], positive="1").y.tolist() == [0, 1]
    assert encode_labels(["-1", "0", "1"], classes={"a": "-1", "b": "0", "c": "1"}).y.tolist() == [0, 1, 2]


def test_classes_are_named_and_merged():
    labels = ["Melanoma", "lentigo maligna", "nevus", "bcc", "scar"]
    class_labels = {"b": ["melanoma", "Lentigo maligna"], "a": "nevus"}
    for positive, expected in (("b", [1, 1, 0, -1, -1]), ("a", [0, 0, 1, -1, -1])):
        binary_target = encode_labels(labels, classes=class_labels, positive=positive)
        assert binary_target.y.tolist() == expected
        assert binary_target.names[1] == positive
    multiclass_target = encode_labels(labels, classes=class_labels | {"c": ["bcc"]})
    assert multiclass_target.y.tolist() == [1, 1, 0, 2, -1]
    assert multiclass_target.names == ("a", "b", "c")
    assert encode_labels(labels, classes={"mel": class_labels["b"], "nv": "nevus"}).names == ("nv", "mel")


def test_trailing_zero_distinguishes_decimal_labels():
    from_yaml = parse_yaml("target: {column: x, positive: [1.10]}", "")["target"]
    from_override = {"column": "x", "positive": parse_overrides(["target.positive=[1.10]"])["target.positive"]}
    for target in (from_yaml, from_override):
        positive = validate_config({"dataset": ".", "target": target}).target.positive
        assert encode_labels(["1.1", "1.10", "1,10"], positive=positive).y.tolist() == [0, 1, 1]


LABELS_BY_IS_MELANOMA = {
    True: "MEL;Nodular melanoma;Malignant melanoma;melanoma_in_situ;Lentigo maligna;melanoma (<0.76 mm);Mélanome",
    False: "nv;non-melanoma;Not melanoma;nonmelanoma;Spitz nævus;solar lentigo;melanosis;Basal cell carcinoma;other",
    None: "rule out melanoma;melanoma?;nevus vs melanoma;kein Melanom;malignant;not nevus;melanoma in a nevus;class 3",
}


@pytest.mark.parametrize(
    ("label", "expected"),
    [(label, expected) for expected, labels in LABELS_BY_IS_MELANOMA.items() for label in labels.split(";")],
)
def test_is_melanoma_classifies_diagnosis(label, expected):
    assert is_melanoma(label) is expected


HEADERS = ["image_id,lesion_id,dx", "isic_id,lesion_id,diagnosis", "derm,seven_point_score,diagnosis"]
"""Table headers of the public datasets HAM10000, ISIC Archive and Derm7pt."""


def load_clinic_table(directory, header, labels):
    rows = "".join(f"{index},{index},{label}\n" for index, label in enumerate(labels))
    return load_files(directory, {"t.csv": f"{header}\n{rows}"}, [f"{index}.jpg" for index in range(len(labels))])


@pytest.mark.parametrize("header", HEADERS)
def test_public_dataset_layout_accepts_free_text_diagnoses(tmp_path, header):
    labels = ["Nodular melanoma", "Malignant melanoma", "non-melanoma", "Nevus", "unknown"]
    assert get_melanoma_labels(load_clinic_table(tmp_path, header, labels)) == [1, 1, 0, 0, -1]


@pytest.mark.parametrize("header", HEADERS)
def test_unknown_diagnosis_is_rejected_with_suggested_config(tmp_path, header):
    dataset = load_clinic_table(tmp_path, header, ["Melanoma", "Nevus", "Hautkrebs"])
    with pytest.raises(InputError, match="'Hautkrebs' is a melanoma") as error:
        get_melanoma_labels(dataset)
    target = Target(**parse_yaml(str(error.value).splitlines()[-1], "")["target"])
    assert target.encode_labels(dataset.records).y.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("melanoma melanoma_in_situ nevus to_review", [1, 1, 0, -1]),
        ("Melanoma Muttermal", [1, 0]),
        ("Melanoma NotMelanoma", [1, 0]),
        ("mel/dermoscopic nv/dermoscopic mel/clinical", [1, 0]),
        ("benign malignant", [0, 1]),
        ("benign/nevus malignant/melanoma malignant/bcc", [0, 1, 0]),
        ("export/0_nv export/1_mel", [0, 1]),
    ],
)
def test_class_directories_give_melanoma_label(tmp_path, directories, expected):
    dataset = load_files(tmp_path, {}, [f"{name}/{index}.jpg" for index, name in enumerate(directories.split())])
    assert get_melanoma_labels(dataset) == expected


def test_unknown_class_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'from_dr_b' is a melanoma"):
        get_melanoma_labels(load_files(tmp_path, {}, ["melanoma/1.jpg", "nevus/2.jpg", "from_dr_b/3.jpg"]))


@pytest.mark.parametrize(
    "directories", ["melanoma in_situ", "melanoma LM", "melanoma suspicious", "benign/nevus malignant/bcc"]
)
def test_ambiguous_pair_of_class_directories_is_rejected(tmp_path, directories):
    with pytest.raises(InputError, match="'melanoma'"):
        get_melanoma_labels(
            load_files(tmp_path, {}, [f"{name}/{index}.jpg" for index, name in enumerate(directories.split())])
        )


def test_tables_that_resemble_a_public_dataset_are_labelled_by_diagnosis(tmp_path):
    dataset = load_clinic_table(tmp_path, "isic_id,diagnosis_1,diagnosis_2", ["Malignant melanoma", "Nevus"])
    assert get_melanoma_labels(dataset) == [1, 0]
    one_hot_header = "image_id,nr,melanoma,seborrheic_keratosis,melanoma_in_situ"
    assert get_melanoma_labels(load_clinic_table(tmp_path, one_hot_header, ["0,0,1", "0,0,0"])) == [1, 0]
    with pytest.raises(InputError, match="'target' is 1 where the diagnosis is 'bcc'"):
        get_melanoma_labels(load_clinic_table(tmp_path, "image_name,patient_id,target,diagnosis", ["1,bcc", "0,nevus"]))


def test_table_without_diagnoses_does_not_override_class_directories(tmp_path):
    image_paths = ["train_set/melanoma/1.jpg", "test_set/nevus/2.jpg", "test_set/nevus/3.jpg"]
    dataset = load_files(tmp_path, {"notes.csv": "image,note\n2,hairy\n"}, image_paths)
    assert get_melanoma_labels(dataset) == [1, 0, 0]
    assert [record.labels["split"] for record in dataset.records] == ["train", "test", "test"]
