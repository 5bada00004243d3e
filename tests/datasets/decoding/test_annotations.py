"""Lesion masks from COCO, YOLO and LabelMe annotations."""

import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.shape_labels import select_lesion_labels
from dermbof.features.lazy_image import LazyImage
from tests.conftest import write_files
from tests.datasets.helpers import DISK_MASK, IMAGE_BYTES, LISTED_FILES, load_path

HEIGHT, WIDTH = DISK_MASK.shape
RECTANGLE = [60, 45, 180, 45, 180, 90, 60, 90]
RECTANGLE_MASK = np.pad(np.ones((45, 120), bool), ((45, 90), (60, 60)))
SKIN_POLYGON = [0, 0, 30, 0, 30, 30]
RUN_LENGTHS = {"size": [HEIGHT, WIDTH], "counts": [len(list(run)) for _, run in groupby(DISK_MASK.ravel("F"))]}
COMPRESSED_RUN_LENGTHS = RUN_LENGTHS | {"counts": coco_mask.encode(np.asfortranarray(DISK_MASK))["counts"].decode()}


def encode_coco(segmentations):
    """Return COCO JSON with a melanoma annotation and a normal-skin polygon for each file name."""
    document = {"categories": [{"id": 1, "name": "melanoma"}, {"id": 2, "name": "normal skin ROI"}]}
    document["images"] = [{"id": name, "file_name": name, "width": WIDTH, "height": HEIGHT} for name in segmentations]
    document["annotations"] = [
        {"image_id": name, "category_id": category_id, "segmentation": shape}
        for name, segmentation in segmentations.items()
        for category_id, shape in ((1, segmentation), (2, [SKIN_POLYGON]))
    ]
    return json.dumps(document)


def encode_yolo_line(class_index, polygon):
    return " ".join(map(str, [class_index, *(np.reshape(polygon, (-1, 2)) / (WIDTH, HEIGHT)).ravel()])) + "\n"


def decode_record_mask(record):
    return LazyImage(record).decode()[1]


@pytest.mark.parametrize("masks", [None, "annotations", "annotations/instances.json"])
@pytest.mark.parametrize(
    ("segmentation", "expected"),
    [([RECTANGLE], RECTANGLE_MASK), (RUN_LENGTHS, DISK_MASK), (COMPRESSED_RUN_LENGTHS, DISK_MASK)],
)
def test_coco_segmentation_is_the_mask(tmp_path, masks, segmentation, expected):
    write_files(tmp_path, LISTED_FILES | {"annotations/instances.json": encode_coco({"a.jpg": segmentation})})
    annotated, unannotated = load_path(tmp_path, masks=masks and str(tmp_path / masks)).records
    np.testing.assert_array_equal(decode_record_mask(annotated), expected)
    assert unannotated.mask == "auto"


def test_coco_entries_with_same_file_name_are_matched_by_directory(tmp_path):
    segmentations = {"melanoma/1.jpg": [RECTANGLE], "nevus/1.jpg": RUN_LENGTHS}
    write_files(tmp_path, dict.fromkeys(segmentations, IMAGE_BYTES) | {"coco.json": encode_coco(segmentations)})
    np.testing.assert_array_equal(
        list(map(decode_record_mask, load_path(tmp_path).records)), [RECTANGLE_MASK, DISK_MASK]
    )


def test_cache_key_depends_only_on_coco_entry_of_its_image(tmp_path):
    keys = []
    for segmentation in ([RECTANGLE], RUN_LENGTHS):
        write_files(tmp_path, LISTED_FILES | {"coco.json": encode_coco({"a.jpg": [RECTANGLE], "b.jpg": segmentation})})
        keys.append([LazyImage(record).key for record in load_path(tmp_path).records])
    assert keys[0][0] == keys[1][0]
    assert keys[0][1] != keys[1][1]


@pytest.mark.parametrize(
    "segmentation",
    [RUN_LENGTHS | {"counts": [5, 5]}, RUN_LENGTHS | {"size": [9, 9]}, [[0, 0, 1e9, 0, 5, 5]], [["x"] * 6], "abc"],
)
def test_invalid_coco_segmentation_is_rejected(tmp_path, segmentation):
    write_files(tmp_path, LISTED_FILES | {"coco.json": encode_coco({"a.jpg": segmentation})})
    with pytest.raises(InputError, match=r"coco\.json, image 'a\.jpg': invalid segmentation"):
        decode_record_mask(load_path(tmp_path).records[0])


def test_truncated_coco_file_is_an_error(tmp_path):
    write_files(tmp_path, LISTED_FILES | {"coco.json": encode_coco({"a.jpg": [RECTANGLE]})[:-5]})
    assert "not a readable COCO file" in load_path(tmp_path).errors[0]


@pytest.mark.parametrize(
    "class_file",
    [
        {"data.yaml": "names: [hair, nevus]"},
        {"data.yaml": "names: {0: hair, 1: nevus}"},
        {"classes.txt": "hair\nnevus"},
    ],
)
def test_yolo_polygon_is_the_mask_and_a_box_is_not(tmp_path, class_file):
    labels = {"labels/a.txt": encode_yolo_line(1, RECTANGLE) + encode_yolo_line(0, SKIN_POLYGON)}
    write_files(tmp_path, LISTED_FILES | class_file | labels | {"labels/b.txt": "1 0.5 0.5 0.2 0.2\n"})
    with_polygon, with_box = load_path(tmp_path).records
    np.testing.assert_array_equal(decode_record_mask(with_polygon), RECTANGLE_MASK)
    assert with_box.mask == "auto"


LESION_LABELS = ["melanoma", "skin lesion", "Lesion_1", "non-melanoma", "normal mole", "benign nevus", "ROI", "Läsion"]
NON_LESION_LABELS = [
    *("normal skin ROI", "non-lesion", "NonLesion", "not_lesion", "no lesion", "perilesional skin", "healthy"),
    *("skin", "hair on lesion", "skin around lesion", "ruler", "_background_", "normal", "lesion-free"),
]


@given(st.sampled_from(LESION_LABELS), st.sets(st.sampled_from(NON_LESION_LABELS)))
def test_non_lesion_labels_do_not_affect_selection(lesion_label, other_labels):
    assert select_lesion_labels({lesion_label, *other_labels}, "a.json") == {lesion_label}


@pytest.mark.parametrize("label", NON_LESION_LABELS)
def test_non_lesion_shape_alone_is_rejected(label):
    with pytest.raises(InputError, match="no outline of a lesion"):
        select_lesion_labels([label], "a.json")


def test_diagnosis_takes_precedence_over_generic_region():
    assert select_lesion_labels(["melanoma", "ROI"], "a.json") == {"melanoma"}
