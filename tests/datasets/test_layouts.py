"""Minimal examples of each public dataset's layout. No image is decoded, so the image files are placeholders."""

import io

import openpyxl
import pytest

from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.image_types import describe_modality
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.target import Target
from tests.conftest import write_files
from tests.datasets.helpers import get_column, get_groups, get_melanoma_labels, load_files

PH2_TEXT = """\
||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Pigment Network | Dots/Globules | Streaks | Regression Areas | Blue-Whitish Veil || Colors ||
|| IMD001 ||          || 1 || 0 |  T |  A | A | A | A ||    4 ||
|| IMD002 || Melanoma || 2 || 2 | AT | AT | P | A | P || 3  4 ||

Legends for Clinical Diagnosis:
   0 - Common Nevus;
"""  # noqa: E501


def encode_ph2_workbook():
    workbook = openpyxl.Workbook()
    criteria = ["Pigment Network\n(AT/T)", "Dots/Globules\n(A/AT/T)"]
    criteria += [f"{name}\n(A/P)" for name in ("Streaks", "Regression Areas", "Blue-Whitish Veil")]
    workbook.active.append([None, "Legends"])
    workbook.active.append(
        ["Image Name", "Common Nevus", "Atypical Nevus", "Melanoma", "Asymmetry\n(0/1/2)", *criteria]
    )
    workbook.active.append(["IMD001", None, "X", None, 0, "T", "A", "A", "A", "A"])
    workbook.active.append(["IMD002", None, None, "X", 2, "AT", "AT", "P", "A", "P"])
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("tables", [["PH2_dataset.txt"], ["labels.xlsx"], ["PH2_dataset.txt", "labels.xlsx"]])
@pytest.mark.parametrize(
    "paths",
    ["PH2 Dataset images/@/@_Dermoscopic_Image/@.bmp|PH2 Dataset images/@/@_lesion/@_lesion.bmp", "@.BMP|@_lesion.bmp"],
)
def test_ph2_tables_give_labels_and_masks(tmp_path, tables, paths):
    files = {name: PH2_TEXT if name.endswith("txt") else encode_ph2_workbook() for name in tables}
    image_paths = [
        path.replace("@", name)
        for name in ("IMD001", "IMD002")
        for path in [*paths.split("|"), "@_roi/@_R1_Label4.bmp"]
    ]
    dataset = load_files(tmp_path, files, image_paths)
    assert get_melanoma_labels(dataset) == [0, 1]
    assert dataset.excluded == {}
    assert dataset.records[1].mask.endswith("IMD002_lesion.bmp")
    names = "diagnosis asymmetry pigment_network dots_globules streaks regression blue_whitish_veil".split()
    labels = [dataset.records[1].labels[name] for name in names]
    assert labels == "melanoma 2 atypical atypical present absent present".split()


def test_isic_2016_is_read_without_header(tmp_path):
    tables = {
        "Part3_Training_GroundTruth.csv": "ISIC_1,benign\nISIC_2,malignant\n",
        "Part3_Test_GroundTruth.csv": "ISIC_3,1.0\n",
    }
    dataset = load_files(
        tmp_path, tables, ["a/ISIC_1.jpg", "a/ISIC_2.jpg", "b/ISIC_3.jpg", "c/ISIC_1_Segmentation.png"]
    )
    assert get_melanoma_labels(dataset) == [0, 1, 1]
    assert get_column(dataset, "split") == ["train", "train", "test"]
    assert [record.mask_kind for record in dataset.records] == ["given", "automatic", "automatic"]


def test_isic_2017_excludes_split_that_was_not_downloaded(tmp_path):
    header = "image_id,melanoma,seborrheic_keratosis\n"
    rows = {"Training": "ISIC_1,0.0,0.0\nISIC_2,0.0,1.0", "Validation": "ISIC_3,1.0,0.0", "Test_v2": "ISIC_4,1.0,0.0"}
    tables = {f"ISIC-2017_{split}_Part3_GroundTruth.csv": header + text for split, text in rows.items()}
    dataset = load_files(
        tmp_path, tables, ["ISIC_1.jpg", "ISIC_1_superpixels.png", "ISIC_2.jpg", "ISIC_3.jpg", "ISIC_9.jpg"]
    )
    assert get_column(dataset, "diagnosis") == ["nevus", "seborrheic_keratosis", "melanoma"]
    assert get_column(dataset, "split") == ["train", "train", "valid"]
    assert sorted(dataset.excluded) == ["ISIC_4", "ISIC_9"]


def test_isic_2019_joins_ground_truth_and_metadata(tmp_path):
    tables = {
        "GroundTruth.csv": "image,MEL,NV,BCC,UNK\nISIC_1_downsampled,1.0,0,0,0\nISIC_2,0,0,1.0,0\nISIC_3,0,0,0,1\n",
        "Metadata.csv": "image,lesion_id\nISIC_1_downsampled,\nISIC_2,L\nISIC_3,L\n",
    }
    dataset = load_files(
        tmp_path, tables, ["ISIC_1_downsampled.jpg", "ISIC_2.jpg", "ISIC_3.jpg", "ISIC_1_segmentation.png"]
    )
    assert get_melanoma_labels(dataset) == [1, 0, 0]
    assert get_groups(dataset) == [0, 1, 1]
    assert dataset.records[0].mask_kind == "given"
    assert Target(column="diagnosis").encode_labels(dataset.records).names == ("bcc", "mel", "other (unk)")


def test_isic_2020_groups_patients_and_duplicates(tmp_path):
    rows = "".join(f"ISIC_{index},{patient},L{index},unknown,{index % 2}\n" for index, patient in enumerate("AABC"))
    tables = {
        "v2.csv": "image_name,patient_id,lesion_id,diagnosis,target\n" + rows,
        "Duplicates.csv": "image_name_1,image_name_2\nISIC_2,ISIC_3\nISIC_7,ISIC_8\n",
    }
    dataset = load_files(tmp_path, tables, [f"train/ISIC_{index}.jpg" for index in range(4)])
    assert get_melanoma_labels(dataset) == [0, 1, 0, 1]
    assert get_groups(dataset) == [0, 0, 1, 1]


def test_ham10000_accepts_duplicated_directories(tmp_path):
    tables = {"HAM10000_metadata": "lesion_id,image_id,dx\nH1,ISIC_1,mel\nH1,ISIC_2,mel\nH2,ISIC_3,nv\n"}
    write_files(tmp_path, {"copy/ISIC_1.jpg": "part_1/ISIC_1.jpg"})
    dataset = load_files(tmp_path, tables, ["part_1/ISIC_1.jpg", "part_2/ISIC_2.jpg", "part_2/ISIC_3.jpg"])
    assert get_melanoma_labels(dataset) == [1, 1, 0]
    assert get_groups(dataset) == [0, 0, 1]


def test_isic_archive_hierarchy_gives_melanoma_label(tmp_path):
    rows = [
        "Malignant,Malignant melanocytic proliferations (Melanoma),",
        "Benign,,",
        "Malignant,,",
        ",,",
        "Malignant,x,Basal cell carcinoma",
    ]
    text = "isic_id,diagnosis_1,diagnosis_2,diagnosis_3\n" + "".join(
        f"ISIC_{index},{row}\n" for index, row in enumerate(rows)
    )
    dataset = load_files(tmp_path, {"metadata.csv": text}, [f"ISIC_{index}.jpg" for index in range(5)])
    assert get_melanoma_labels(dataset) == [1, 0, -1, -1, 0]


def test_derm7pt_uses_dermoscopic_images_and_index_files(tmp_path):
    tables = {
        "meta/meta.csv": "case_num,diagnosis,seven_point_score,clinic,derm\n1,melanoma (in "
        "situ),4,A/a1.jpg,A/a2.jpg\n2,melanosis,0,B/b1.jpg,b/B2.jpg\n",
        "meta/train_indexes.csv": "indexes\n1\n",
        "meta/test_indexes.csv": "indexes\n0\n",
    }
    dataset = load_files(tmp_path, tables, ["images/A/a1.jpg", "images/A/a2.jpg", "images/B/b1.jpg", "images/B/b2.JPG"])
    assert [record.id for record in dataset.records] == ["a2", "b2"]
    assert get_melanoma_labels(dataset) == [1, 0]
    assert get_column(dataset, "split") == ["test", "train"]


def test_class_directories_allow_repeated_file_names(tmp_path):
    image_paths = ["train/Nevus/1.png", "train/Melanoma/1.png", "train/Melanoma/1_mask.png", "test/Nevus/2.png"]
    dataset = load_files(tmp_path, {}, image_paths)
    assert [record.id for record in dataset.records] == ["2", "Melanoma/1.png", "Nevus/1.png"]
    assert get_melanoma_labels(dataset) == [0, 1, 0]
    assert get_column(dataset, "split") == ["test", "train", "train"]
    assert [record.mask_kind for record in dataset.records] == ["automatic", "given", "automatic"]


def test_concatenated_datasets_keep_both_images_of_one_id(tmp_path):
    sources = [
        DatasetConfig(path=str(write_files(tmp_path / name, {"t.csv": "image,melanoma\nISIC_1,1", "ISIC_1.jpg": ""})))
        for name in "ab"
    ]
    dataset = load_dataset(sources)
    assert [record.id for record in dataset.records] == ["ISIC_1", "ISIC_1#2"]
    assert get_groups(dataset) == [0, 0]


def test_ham10000_dataverse_export_ignores_reader_study(tmp_path):
    header = "lesion_id\timage_id\tdx\n"
    ratings = "".join(f"ISIC_{index},{reader},{index + reader}\n" for index in (3, 4, 5) for reader in range(3))
    tables = {
        "HAM10000_metadata.tab": header + "H1\tISIC_1\tmel\nH2\tISIC_2\tnv\n",
        "ISIC2018_Task3_Test_GroundTruth.tab": header + "T1\tISIC_3\tmel\nT2\tISIC_4\tbkl\nT3\tISIC_5\tnv\n",
        "ISIC2018_Task3_Test_NatureMedicine_AI_Interaction_Benefit.csv": "image_id,reader,answer\n" + ratings,
    }
    dataset = load_files(
        tmp_path, tables, ["part_1/ISIC_1.jpg", "part_2/ISIC_2.jpg", "test/ISIC_3.jpg", "test/ISIC_4.jpg"]
    )
    assert get_melanoma_labels(dataset) == [1, 0, 1, 0]
    assert get_column(dataset, "split") == ["train", "train", "test", "test"]
    assert dataset.excluded == {"ISIC_5": "its image is not there"}


def test_isic_2020_prefers_jpeg_to_dicom(tmp_path):
    tables = {"train.csv": "image_name,patient_id,target\nISIC_1,A,1\nISIC_2,B,0\n"}
    dataset = load_files(tmp_path, tables, ["train/ISIC_1.dcm", "train/ISIC_2.dcm", "jpeg/train/ISIC_2.jpg"])
    assert [record.image[-4:] for record in dataset.records] == [".dcm", ".jpg"]
    assert list(dataset.excluded) == ["train/ISIC_2.dcm"]


ISIC_2024_ROWS = [
    "1,Malignant,Malignant melanocytic proliferations (Melanoma),Melanoma in situ",
    "1,Malignant,Malignant adnexal epithelial proliferations - Follicular,Basal cell carcinoma",
    "0,Benign,,",
]


@pytest.mark.parametrize("is_one_table", [True, False])
def test_isic_2024_distinguishes_melanoma_from_malignant(tmp_path, is_one_table):
    rows = [f"ISIC_{index},{row}\n" for index, row in enumerate(ISIC_2024_ROWS)]
    tables = {
        "metadata.csv": "isic_id,patient_id,image_type\n"
        + "".join(f"ISIC_{index},IP_{index // 2},TBP tile\n" for index in range(3))
    }
    if is_one_table:
        tables["train-metadata.csv"] = "isic_id,target,iddx_1,iddx_2,iddx_3\n" + "".join(rows)
    else:
        tables["Supplement.csv"] = "isic_id,unused,iddx_1,iddx_2,iddx_3\n" + "".join(rows)
        tables["GroundTruth.csv"] = "isic_id,malignant\n" + "".join(f"{row[:8]}\n" for row in rows)
    dataset = load_files(tmp_path, tables, [f"ISIC_{index}.jpg" for index in range(3)])
    assert get_melanoma_labels(dataset) == [1, 0, 0]
    assert get_column(dataset, "malignant") == ["1", "1", "0"]
    assert get_groups(dataset) == [0, 0, 1]


def test_pad_ufes_20_is_non_dermoscopic(tmp_path):
    rows = (
        "PAT_1,7,MEL,PAT_1_7_1.png\nPAT_1,8,ACK,PAT_1_8_2.png\nPAT_2,7,SEK,PAT_2_7_3.png\nPAT_3,9,NEV,PAT_3_9_4.png\n"
    )
    tables = {"metadata.csv": "patient_id,lesion_id,diagnostic,img_id\n" + rows}
    dataset = load_files(tmp_path, tables, [f"imgs_part_1/{row[-13:]}" for row in rows.split()])
    assert get_melanoma_labels(dataset) == [1, 0, 0, 0]
    assert get_groups(dataset) == [0, 0, 1, 2]
    assert describe_modality(dataset.records) == "non-dermoscopic"


def test_milk10k_joins_lesion_labels_and_filters_image_type(tmp_path):
    image_types = ["clinical: close-up", "dermoscopic"] * 2
    tables = {
        "MILK10k_Training_GroundTruth.csv": "lesion_id,AKIEC,BCC,BEN_OTH,BKL,DF,INF,MAL_OTH,MEL,NV,SCCKA,VASC\n"
        "IL_0,0,0,0,0,0,0,0,1.0,0,0,0\nIL_1,0,0,0,0,0,0,1.0,0,0,0,0\n",
        "MILK10k_Training_Metadata.csv": "lesion_id,image_type,isic_id\n"
        + "".join(f"IL_{index // 2},{image_type},ISIC_{index}\n" for index, image_type in enumerate(image_types)),
    }
    image_paths = [f"MILK10k_Training_Input/IL_{index // 2}/ISIC_{index}.jpg" for index in range(4)]
    dataset = load_files(tmp_path, tables, image_paths)
    assert get_melanoma_labels(dataset) == [1, 0]
    assert dataset.layouts == ["MILK10k"]
    assert sorted(dataset.excluded) == ["ISIC_0", "ISIC_2"]
    assert get_melanoma_labels(load_files(tmp_path, tables, image_paths, image_type="all")) == [1, 1, 0, 0]
    dataset = load_files(tmp_path, tables, image_paths, image_type="clinical")
    assert [record.id for record in dataset.records] == ["ISIC_0", "ISIC_2"]


def test_roboflow_groups_augmented_copies(tmp_path):
    header = "filename, melanoma, melanoma-in-situ, nevus, Unlabeled\n"
    tables = {
        "train/_classes.csv": header
        + "a_jpg.rf.01.jpg, 1, 0, 0, 0\na_jpg.rf.02.jpg, 1, 0, 0, 0\nb_jpg.rf.03.jpg, 0, 1, 0, 0\n",
        "test/_classes.csv": header + "c_jpg.rf.04.jpg, 0, 0, 1, 0\nd_jpg.rf.05.jpg, 0, 0, 0, 1\n",
    }
    image_paths = [f"{name[:-13]}/{line[:15]}" for name, text in tables.items() for line in text.splitlines()[1:]]
    dataset = load_files(tmp_path, tables, image_paths)
    assert get_melanoma_labels(dataset) == [1, 1, 1, 0, -1]
    assert get_groups(dataset) == [0, 0, 1, 2, 3]
    assert get_column(dataset, "split") == ["train"] * 3 + ["test"] * 2


def test_labelme_files_are_masks_and_other_json_files_are_not(tmp_path):
    files = {"mel/a.json": '{"version": "5", "shapes": []}', "nv/b.json": '{"meta": {}}'}
    dataset = load_files(tmp_path, files, ["mel/a.jpg", "nv/b.jpg"])
    assert [record.mask_kind for record in dataset.records] == ["given", "automatic"]


def test_additional_one_hot_column_overrides_default_class(tmp_path):
    text = "image_id,melanoma,seborrheic_keratosis,bcc\nISIC_1,0,0,1\nISIC_2,0,0,0\n"
    dataset = load_files(tmp_path, {"t.csv": text}, ["ISIC_1.jpg", "ISIC_2.jpg"])
    assert get_column(dataset, "diagnosis") == ["bcc", "nevus"]
