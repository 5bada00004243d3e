"""A further column or directory level can merge groups, but never splits one. No image is decoded."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from tests.conftest import write_files
from tests.datasets.helpers import IMAGE_COUNT, PAIRED_GROUPS, SINGLETON_GROUPS, get_groups, load_groups, write_table

COLUMN_NAMES = (
    "patient_id MRN record_id lesion_id case_id accession study_no Kennung SampleID surname site visit".split()
)


@st.composite
def generate_column(draw):
    """Draw a column of identifiers, with some blanks.

    Each identifier occurs at most three times, so the column is not mistaken for a counter that restarts for each
    patient.
    """
    repeat_count = draw(st.integers(1, 3))
    order = draw(st.just(SINGLETON_GROUPS) | st.permutations(SINGLETON_GROUPS))
    blanks = draw(st.sets(st.sampled_from(SINGLETON_GROUPS), max_size=4))
    return ["" if index in blanks else f"K{order[index] // repeat_count:03}" for index in SINGLETON_GROUPS]


def assert_no_pair_is_separated(groups_before, groups_after):
    """Assert that any two images with the same group in `groups_before` have the same group in `groups_after`."""
    pairs = combinations(range(len(groups_before)), 2)
    separated_pairs = [
        (first, second)
        for first, second in pairs
        if groups_before[first] == groups_before[second] and groups_after[first] != groups_after[second]
    ]
    assert separated_pairs == []


@given(st.dictionaries(st.sampled_from(COLUMN_NAMES), generate_column(), min_size=2, max_size=4), st.booleans())
def test_adding_a_column_never_separates_images(tmp_path, columns, has_group_option):
    *names, _ = columns
    options = {"group": names[0]} if has_group_option else {}
    try:
        groups_before = load_groups(
            DatasetConfig(path=write_table(tmp_path, **{name: columns[name] for name in names}), **options)
        )
        groups_after = load_groups(DatasetConfig(path=write_table(tmp_path, **columns), **options))
    except InputError as error:
        assert "join most images" in str(error)
        return
    assert_no_pair_is_separated(groups_before, groups_after)
    if has_group_option:
        assert_no_pair_is_separated([value or index for index, value in enumerate(columns[names[0]])], groups_after)


@given(
    st.sampled_from(["P{:02}", "Smith {}", "case_{}"]),
    st.sampled_from(["week {}", "P1{:02}", "Room {}", "batch_{}"]),
    st.integers(1, 2),
    st.permutations(SINGLETON_GROUPS),
    st.integers(1, 12),
)
def test_adding_a_directory_level_never_separates_images(
    tmp_path_factory, patient_pattern, level_pattern, depth, order, images_per_directory
):
    paths = []
    for index in SINGLETON_GROUPS:
        directories = [("nevus", "melanoma")[index // 12], patient_pattern.format(index // 2)]
        directories.insert(depth, level_pattern.format(order[index] // images_per_directory))
        paths.append("/".join([*directories, f"{index:02}.jpg"]))
    directory = write_files(tmp_path_factory.mktemp("levels"), dict.fromkeys(paths, ""))
    assert_no_pair_is_separated(PAIRED_GROUPS, load_groups(str(directory)))


@pytest.mark.parametrize("column", ["case_id", "accession", "record_id", "study_no"])
@pytest.mark.parametrize("options", [{}, {"group": "lesion_id"}])
def test_per_visit_number_keeps_lesion_groups(tmp_path, column, options):
    path = write_table(tmp_path, lesion_id=PAIRED_GROUPS, **{column: [7000 + index for index in SINGLETON_GROUPS]})
    assert load_groups(DatasetConfig(path=path, **options)) == PAIRED_GROUPS


def test_lesion_under_two_patients_keeps_lesion_groups(tmp_path):
    patients = ["P0", "P900", *("" if index % 2 else f"P{index}" for index in SINGLETON_GROUPS[2:])]
    assert load_groups(write_table(tmp_path, lesion_id=PAIRED_GROUPS, patient_id=patients)) == PAIRED_GROUPS


def test_restarting_lesion_numbers_are_scoped_by_patient_and_reported(tmp_path):
    dataset = load_dataset([DatasetConfig(path=write_table(tmp_path, patient_id=PAIRED_GROUPS, lesion_id=[1, 2] * 12))])
    assert get_groups(dataset) == PAIRED_GROUPS
    assert len({record.lesion_key for record in dataset.records}) == IMAGE_COUNT
    assert [message.text for message in dataset.messages] == [
        "'lesion_id' restarts for each 'patient_id', so its numbers count within the patient."
    ]


def test_only_a_patient_column_scopes_lesion_numbers(tmp_path):
    path = write_table(tmp_path, case_no=PAIRED_GROUPS, lesion_id=[1, 2] * 12)
    assert load_groups(path) == [0] * IMAGE_COUNT
    assert load_groups(DatasetConfig(path=path, not_group="lesion_id")) == PAIRED_GROUPS


def test_visit_directories_restart_within_the_patient(tmp_path):
    paths = [
        f"{('nv', 'mel')[patient % 2]}/Smith {patient}/visit {visit}" for patient in range(8) for visit in range(6)
    ]
    write_files(tmp_path, {f"{path}/{index:02}.jpg": "" for index, path in enumerate(paths)})
    assert load_groups(str(tmp_path)) == [index // 6 for index in range(48)]


def test_second_identifier_keeps_links_between_tables(tmp_path):
    first_table = write_table(tmp_path, patient_id=[f"K{index}" for index in SINGLETON_GROUPS])
    second_table = write_table(
        tmp_path, "u.csv", "b", subject=[f"K{index}" for index in SINGLETON_GROUPS], mrn=range(500, 500 + IMAGE_COUNT)
    )
    assert load_groups(first_table, second_table) == SINGLETON_GROUPS * 2


def test_identifier_column_does_not_override_patient_in_file_name(tmp_path):
    names = [f"P{index // 2:02}_{index % 2}.jpg" for index in SINGLETON_GROUPS]
    text = "image,case_id\n" + "".join(f"{name},{index}\n" for index, name in enumerate(names))
    assert load_groups(str(write_files(tmp_path, {"t.csv": text} | dict.fromkeys(names, "")))) == PAIRED_GROUPS


def test_parent_table_joins_despite_different_case_numbers(tmp_path):
    write_table(tmp_path, lesion_id=SINGLETON_GROUPS, case_id=SINGLETON_GROUPS)
    rows = "".join(f"L{index}x,{index},{index // 2},{900 + index}\n" for index in SINGLETON_GROUPS)
    write_files(tmp_path, {"lesions.csv": "note,lesion_id,patient_id,case_id\n" + rows})
    assert load_groups(str(tmp_path)) == PAIRED_GROUPS


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (
            "MONET_gel_water_drop_fluid_dermoscopy_liquid",
            [f"0.{patient + 11}" for patient in PAIRED_GROUPS],
            SINGLETON_GROUPS,
        ),
        ("valid", PAIRED_GROUPS, SINGLETON_GROUPS),
        ("mean_id", [patient + 0.25 for patient in PAIRED_GROUPS], SINGLETON_GROUPS),
        ("area_px", [patient + 51234 for patient in PAIRED_GROUPS], SINGLETON_GROUPS),
        ("PatientAge", [patient + 40 for patient in PAIRED_GROUPS], SINGLETON_GROUPS),
        ("EncounterID", PAIRED_GROUPS, PAIRED_GROUPS),
        ("candidate_id", PAIRED_GROUPS, PAIRED_GROUPS),
    ],
)
def test_identifier_names_are_whole_words_and_never_measurements(tmp_path, column, values, expected):
    assert load_groups(write_table(tmp_path, **{column: values})) == expected


@pytest.mark.parametrize("column", ["patient_id", "lesion_id"])
def test_blanks_that_may_be_merged_cells_require_the_blank_ids_key(tmp_path, column):
    path = write_table(tmp_path, **{column: ["" if index % 2 else f"P{index}" for index in SINGLETON_GROUPS]})
    with pytest.raises(InputError, match="blank_ids: above"):
        load_groups(path)
    assert load_groups(DatasetConfig(path=path, blank_ids="above")) == PAIRED_GROUPS
    assert load_groups(DatasetConfig(path=path, blank_ids="unknown")) == SINGLETON_GROUPS


def test_blank_id_is_unknown_if_other_columns_differ_from_the_row_above(tmp_path):
    patients = ["" if index % 2 else f"P{index}" for index in SINGLETON_GROUPS]
    assert load_groups(write_table(tmp_path, patient_id=patients, sex=list("fmm") * 8)) == SINGLETON_GROUPS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "family"}, "blank or unknown in every row"),
        ({"not_group": "famly"}, "Did you mean 'family'"),
        ({"group": "mrn", "not_group": "MRN"}, "both group and not_group"),
    ],
)
def test_invalid_group_column_is_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_groups(DatasetConfig(path=write_table(tmp_path, family=[""] * IMAGE_COUNT, mrn=PAIRED_GROUPS), **options))
