"""Detection of the columns and directories that identify patients and lesions. No image is decoded."""

import pytest

from dermbof.core.errors import InputError
from dermbof.datasets.config import DatasetConfig
from tests.conftest import write_files
from tests.datasets.helpers import (
    IMAGE_COUNT,
    PAIRED_GROUPS,
    RGB,
    SINGLETON_GROUPS,
    encode_dicom,
    get_groups,
    get_melanoma_labels,
    load_files,
    load_groups,
    write_table,
)

IDENTIFIER_NAMES = (
    "MRN;Patient No;subject_id;case;Lesion No;PatientID;Pat. Nr.;id_patient;Case #;participant;Patient Name;record_id"
)


@pytest.mark.parametrize(
    "name",
    [
        *IDENTIFIER_NAMES.split(";"),
        "study_id",
        "Fallnummer",
        "Lésion N°",
        "Patient ID (anonymised)",
        "Pt",
        "Hospital ID",
        "Пациент",
        "subject label",
    ],
)
def test_identifier_column_is_detected_by_name(tmp_path, name):
    assert load_groups(write_table(tmp_path, **{name: [100 + patient for patient in PAIRED_GROUPS]})) == PAIRED_GROUPS


def test_repeated_codes_are_detected_under_any_name(tmp_path):
    assert load_groups(write_table(tmp_path, Kennung=[f"K{patient:03}" for patient in PAIRED_GROUPS])) == PAIRED_GROUPS


def test_unique_identifier_does_not_hide_other_identifiers(tmp_path):
    assert load_groups(write_table(tmp_path, record_id=SINGLETON_GROUPS, study_id=PAIRED_GROUPS)) == PAIRED_GROUPS


def test_id_column_can_be_the_group_column(tmp_path):
    assert load_groups(DatasetConfig(path=write_table(tmp_path, ID=PAIRED_GROUPS), group="ID")) == PAIRED_GROUPS


def test_patient_in_file_name_defines_groups(tmp_path):
    dataset = load_files(
        tmp_path,
        {},
        [f"{('nv', 'mel')[index % 2]}/P{index // 2:02}_img{index}.jpg" for index in SINGLETON_GROUPS],
    )
    assert get_groups(dataset) == PAIRED_GROUPS


def test_attribute_columns_define_no_groups(tmp_path):
    columns = {
        "patient_age": [40 + patient for patient in PAIRED_GROUPS],
        "case": ["case", "control"] * 12,
        "lesion": "back arm leg face foot hand".split() * 4,
        "site_id": [index % 6 for index in SINGLETON_GROUPS],
        "scanner": [f"DL{100 + index % 5}" for index in SINGLETON_GROUPS],
        "pT": "T1a T1b T2a T2b T3a Tis".split() * 4,
        "icd_code": [f"C{40 + patient}" for patient in PAIRED_GROUPS],
        "seen": [f"2024-01-{patient + 1:02}" for patient in PAIRED_GROUPS],
        "patient_id": ["", "unknown", "anonymous", "n/a"] * 6,
    }
    assert load_groups(write_table(tmp_path, **columns)) == SINGLETON_GROUPS
    del columns["patient_id"]
    assert load_groups(write_table(tmp_path, **columns)) == SINGLETON_GROUPS


def test_group_and_not_group_override_detection(tmp_path):
    path = write_table(tmp_path, case=PAIRED_GROUPS, Family=[f"{'abcdef'[index // 4]}" for index in SINGLETON_GROUPS])
    assert load_groups(DatasetConfig(path=path, not_group="Case")) == SINGLETON_GROUPS
    assert load_groups(DatasetConfig(path=path, group="family")) == [index // 4 for index in SINGLETON_GROUPS]


def test_inferred_columns_that_join_most_images_are_rejected(tmp_path):
    path = write_table(tmp_path, study_no=PAIRED_GROUPS, other_id=[index % 11 for index in SINGLETON_GROUPS])
    with pytest.raises(InputError, match=r"group: other_id}.*not_group: study_no"):
        load_groups(path)
    assert load_groups(DatasetConfig(path=path, group="study_no")) == PAIRED_GROUPS


def test_identifier_spellings_are_normalized(tmp_path):
    spellings = ["007", "7", "P-01", "p 1", "3.0", "3", "1-12", "11-2", "1.1", "1.10"]
    assert load_groups(write_table(tmp_path, mrn=spellings + [""] * 14))[:10] == [0, 0, 1, 1, 2, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("name", ["PatientID", "MRN", "case"])
def test_patient_columns_link_across_different_names(tmp_path, name):
    first_table = write_table(tmp_path, patient_id=SINGLETON_GROUPS)
    second_table = write_table(tmp_path, "u.csv", "b", **{name: SINGLETON_GROUPS})
    assert load_groups(first_table, second_table) == SINGLETON_GROUPS * 2
    assert load_groups(str(tmp_path)) == SINGLETON_GROUPS * 2
    separate_config = DatasetConfig(path=second_table, numbering="separate")
    assert load_groups(first_table, separate_config) == list(range(2 * IMAGE_COUNT))


def test_group_key_applies_to_all_datasets(tmp_path):
    families = [chr(97 + index) * 2 for index in PAIRED_GROUPS]
    first_table = write_table(tmp_path, family=families)
    second_table = write_table(tmp_path, "u.csv", "b", Family=families)
    assert load_groups(DatasetConfig(path=first_table, group="family"), second_table) == PAIRED_GROUPS * 2


def test_two_numberings_of_same_patients_remain_separate(tmp_path):
    path = write_table(tmp_path, mrn=PAIRED_GROUPS, subject_id=[(index + 1) % 12 for index in PAIRED_GROUPS])
    assert load_groups(path) == PAIRED_GROUPS


def test_restarting_lesion_number_does_not_link_datasets(tmp_path):
    first_table = write_table(
        tmp_path, patient_id=[f"A{index}" for index in SINGLETON_GROUPS], lesion_no=[1] * 23 + [3]
    )
    second_table = write_table(
        tmp_path, "u.csv", "b", patient_id=[f"B{index}" for index in SINGLETON_GROUPS], lesion_no=[1] * 23 + [3]
    )
    assert load_groups(first_table, second_table) == list(range(2 * IMAGE_COUNT))


def test_lesion_id_links_image_without_patient_id(tmp_path):
    patients = ["A", "A", ""] + [f"B{index}" for index in SINGLETON_GROUPS[3:]]
    path = write_table(tmp_path, patient_id=patients, lesion_id=["x", "y", "y", *SINGLETON_GROUPS[3:]])
    assert load_groups(path)[:4] == [0, 0, 0, 1]


def test_identifiers_from_two_tables_both_define_groups(tmp_path):
    write_table(tmp_path, lesion_id=[f"A{index}" for index in PAIRED_GROUPS])
    write_table(tmp_path, "u.csv", lesion_id=["B0", "B1", "B1", *SINGLETON_GROUPS[3:]])
    assert load_groups(str(tmp_path))[:6] == [0, 0, 0, 0, 1, 1]


def test_parent_table_supplies_patients_and_labels(tmp_path):
    write_table(tmp_path, lesion_id=[f"L{index}" for index in SINGLETON_GROUPS])
    lesions = "lesion_id,patient_id,melanoma\n" + "".join(
        f"L{index},{index // 2},{index % 2}\n" for index in SINGLETON_GROUPS
    )
    dataset = load_files(tmp_path, {"lesions.csv": lesions}, [])
    assert get_groups(dataset) == PAIRED_GROUPS
    assert get_melanoma_labels(dataset) == [0, 1] * 12


def load_groups_from_directories(directory, pattern, has_table=False):
    """Write each image to the directory that the format string `pattern` gives, and return the inferred groups."""
    diagnoses = ["nevus", "melanoma"]
    paths = [
        pattern.format(
            patient_class=diagnoses[index // 2 % 2],
            image_class=diagnoses[index % 2],
            patient=index // 2,
            index=index,
            half=index // 12,
            sixth=index // 4,
            site="back face arm leg scalp chest".split()[index % 6],
        )
        + f"/{index:02}.jpg"
        for index in SINGLETON_GROUPS
    ]
    tables = {"t.csv": "image,melanoma\n" + "".join(f"{path},{index % 2}\n" for index, path in enumerate(paths))}
    return get_groups(load_files(directory, tables if has_table else {}, paths))


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        "{patient_class}/P{patient}",
        "{image_class}/Smith {patient}",
        "{patient_class}/mel_{patient:03}",
        "train/{patient_class}/20{patient:02}0/visit {index}",
        "{patient_class}/site {half}/{patient}/images",
        "{patient}/{image_class}",
        "{patient_class}/room {index}/P{patient}",
        "{patient_class}/20{patient:02}",
    ],
)
def test_patient_directories_define_groups(tmp_path, pattern, has_table):
    assert load_groups_from_directories(tmp_path, pattern, has_table) == PAIRED_GROUPS


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        "{patient_class}",
        "{patient_class}/site {half}",
        "{patient_class}/batch_{sixth}",
        "{patient_class}/201{sixth}",
        "{patient_class}/{site}",
    ],
)
def test_category_directories_define_no_groups(tmp_path, pattern, has_table):
    assert load_groups_from_directories(tmp_path, pattern, has_table) == SINGLETON_GROUPS


@pytest.mark.parametrize(
    ("patients", "expected"), [(PAIRED_GROUPS, PAIRED_GROUPS), ([7] * IMAGE_COUNT, SINGLETON_GROUPS)]
)
def test_dicom_patient_id_defines_groups_unless_constant(tmp_path, patients, expected):
    files = {
        f"{'melanoma' if index < 8 else 'nevus'}/a{index:02}.dcm": encode_dicom(RGB, "RGB", PatientID=f"X{patient}")
        for index, patient in enumerate(patients)
    }
    assert load_groups(str(write_files(tmp_path, files))) == expected
