"""Which files become samples and masks. All images are synthetic."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.datasets.decoding import two_valued
from dermbof.datasets.loading import load_input_images
from dermbof.datasets.records import Record
from dermbof.features.lazy_image import LazyImage
from tests.conftest import read_csv, write_files
from tests.datasets.helpers import (
    CLASS_FILES,
    DISK_MASK,
    IMAGE_BYTES,
    LISTED_FILES,
    NOISE_IMAGE,
    TABLE,
    create_workbook,
    encode_image,
    load_path,
)

MASK_BYTES = encode_image(DISK_MASK)
OTHER_MASK_BYTES = encode_image(DISK_MASK[::-1])


def get_relative_masks(dataset, root):
    """Return each record's mask path relative to `root`, or "auto" if the record has no mask file."""
    assert dataset.errors == []
    return [
        Path(record.mask).relative_to(root).as_posix() if record.has_mask_file else record.mask
        for record in dataset.records
    ]


@pytest.mark.parametrize("dataset_path", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("image_directory", "mask"),
    [
        ("images", "images/a_mask.png"),
        ("images", "images/a.png"),
        ("images", "images/a_lesion_mask_1.png"),
        ("images", "images/masks/a.png"),
        ("images", "masks/a.png"),
        ("images", "outlines/a.png"),
        ("images/train/P1", "masks/a_segmentation.png"),
        ("images/train", "labels/train/a.png"),
        ("train/images", "train/masks/a.png"),
        ("JPEGImages", "SegmentationClass/a.png"),
        ("Training_Data/Training_Data", "Part1_GroundTruth/Part1_GroundTruth/a_Segmentation.png"),
        ("HAM10000_images_part_1", "HAM10000_segmentations_lesion_tschandl/a_segmentation.png"),
    ],
)
def test_mask_in_conventional_location_is_found(tmp_path, dataset_path, image_directory, mask):
    images = {f"{image_directory}/{name}.jpg": IMAGE_BYTES for name in "ab"}
    write_files(tmp_path, images | {"labels.csv": TABLE, mask: MASK_BYTES})
    assert get_relative_masks(load_path(tmp_path / dataset_path), tmp_path) == [mask, "auto"]


@pytest.mark.parametrize("directory", ["run_3", "unet/masks", "predicted_masks", "masks/old", "old_experiment/output"])
def test_mask_in_unconventional_directory_is_used_only_if_configured(tmp_path, directory):
    mask = f"{directory}/a_segmentation.png"
    dataset = load_path(write_files(tmp_path, LISTED_FILES | {mask: MASK_BYTES}))
    assert get_relative_masks(dataset, tmp_path) == ["auto", "auto"]
    assert "set dataset.masks" in dataset.excluded[mask]
    assert get_relative_masks(load_path(tmp_path, masks=str(tmp_path / directory)), tmp_path) == [mask, "auto"]


def test_images_outside_table_directory_get_adjacent_masks(tmp_path):
    files = {"study/labels.csv": "image,melanoma\n../photos/a.jpg,1\n../photos/b.jpg,0\n"}
    files |= {"photos/a.jpg": IMAGE_BYTES, "photos/b.jpg": IMAGE_BYTES}
    write_files(tmp_path, files | {"photos/a_mask.png": MASK_BYTES, "study/masks/b.png": MASK_BYTES})
    assert get_relative_masks(load_path(tmp_path / "study/labels.csv"), tmp_path) == ["photos/a_mask.png", "auto"]


def test_segment_output_beside_table_is_used_only_after_correction(workspace):
    write_files(workspace.data_directory, {"study/labels.csv": "image,melanoma\na.png,1\nb.png,0\n"})
    for name, source in zip("ab", sorted((workspace.data_directory / "images").iterdir()), strict=False):
        write_files(workspace.data_directory, {f"study/images/{name}.png": source.read_bytes()})
    root = workspace.data_directory / "study"
    workspace("segment", root / "images", "--out", root / "masks")
    assert get_relative_masks(load_path(root / "labels.csv"), root) == ["auto", "auto"]
    (root / "masks/a_segmentation.png").write_bytes(MASK_BYTES)
    assert get_relative_masks(load_path(root / "labels.csv"), root) == ["masks/a_segmentation.png", "auto"]


def test_row_id_does_not_select_mask_of_unlisted_image(tmp_path):
    files = {"masks/a.png": MASK_BYTES, "images/2.jpg": IMAGE_BYTES, "masks/2.png": MASK_BYTES}
    dataset = load_path(write_files(tmp_path, LISTED_FILES | files))
    assert get_relative_masks(dataset, tmp_path) == ["masks/a.png", "auto"]
    assert "2" not in dataset.excluded


def test_masks_named_by_row_id_are_used_despite_unlisted_image(tmp_path):
    files = {"masks/1.png": MASK_BYTES, "masks/2.png": MASK_BYTES, "images/2.jpg": IMAGE_BYTES}
    dataset = load_path(write_files(tmp_path, LISTED_FILES | files))
    assert get_relative_masks(dataset, tmp_path) == ["masks/1.png", "masks/2.png"]


def generate_files(directories, names, content):
    """Return a Hypothesis strategy for (path, `content`), where a path joins one of `directories` to one of `names`."""
    return st.tuples(st.tuples(st.sampled_from(directories), st.sampled_from(names)).map("".join), st.just(content))


UNUSED_FILES = st.one_of(
    generate_files(
        ["old/", "run_1/masks/", "masks_backup/"], ["a_mask.png", "b_seg.png", "2_mask.png"], OTHER_MASK_BYTES
    ),
    generate_files(["melanoma/", "nevus/", "other/"], ["a_hair.png", "c.png", "z_mask_2.png"], OTHER_MASK_BYTES),
    generate_files(
        ["melanoma/@eaDir/a.jpg/", "#recycle/nevus/", "nevus/Thumbnails/", "$RECYCLE.BIN/", "nevus/.@__thumb/"],
        ["a.jpg", "b.jpg", "SYNOPHOTO_THUMB_M.jpg"],
        encode_image(NOISE_IMAGE[::2, ::2], "JPEG"),
    ),
    generate_files(["", "nevus/"], ["b.json", "b.txt", "DICOMDIR", "b.cr2", "IM000001"], b"[]"),
)


@given(st.lists(UNUSED_FILES, max_size=6), st.sampled_from(["classes", "directory", "table"]), st.booleans())
def test_unused_files_change_no_record(unused_files, layout, has_directory_link):
    files = CLASS_FILES | {"masks/a.png": MASK_BYTES} | ({} if layout == "classes" else {"labels.csv": TABLE})
    with tempfile.TemporaryDirectory() as directory:
        root = write_files(Path(directory), files)
        path = root / "labels.csv" if layout == "table" else root
        expected = load_path(path).records
        write_files(root, dict(unused_files))
        if has_directory_link:
            (root / "latest").symlink_to(root / "nevus")
        dataset = load_path(path)
    assert dataset.errors == []
    assert dataset.records == expected


MASK_ENCODINGS = [
    (".png", MASK_BYTES),
    (".png", encode_image(DISK_MASK.astype(np.uint16))),
    (".png", encode_image(DISK_MASK[..., None] * np.array((60, 140, 90), np.uint8))),
    (".png", encode_image(DISK_MASK[..., None] * np.array((0, 0, 0, 255), np.uint8))),
    (".bmp", encode_image(np.where(DISK_MASK, 0, 255).astype(np.uint8), "BMP")),
    (".tif", encode_image(DISK_MASK.astype(np.float32), "TIFF")),
    (".jpg", encode_image(DISK_MASK, "JPEG")),
    (".jpg", encode_image(DISK_MASK, "JPEG", quality=95, optimize=True)),
    (".jpg", encode_image(DISK_MASK, "JPEG", progressive=True)),
]


@given(st.text("acmsk_- 12", min_size=1, max_size=9), st.sampled_from(range(len(MASK_ENCODINGS))))
def test_two_valued_file_is_never_a_sample(name, encoding_index):
    suffix, content = MASK_ENCODINGS[encoding_index]
    with tempfile.TemporaryDirectory() as directory:
        root = write_files(Path(directory), CLASS_FILES | {f"nevus/{name}{suffix}": content})
        datasets = [load_path(root), load_input_images([root], None), load_input_images(sorted(root.glob("*/*")), None)]
    assert [[record.id for record in dataset.records] for dataset in datasets] == [["a", "b"]] * 3


def test_listed_two_valued_file_is_rejected(tmp_path):
    write_files(tmp_path, {"a.png": MASK_BYTES})
    with pytest.raises(InputError, match="two-valued"):
        LazyImage(Record("a", str(tmp_path / "a.png"))).load_rgb()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "TIFF"])
def test_photograph_is_not_decoded_during_discovery(tmp_path, monkeypatch, image_format):
    monkeypatch.setattr(two_valued, "is_two_valued", lambda _: pytest.fail("the photograph was decoded"))
    write_files(tmp_path, {f"a.{image_format}": encode_image(NOISE_IMAGE, image_format)})
    assert len(load_input_images([tmp_path], None).records) == 1


def test_photograph_with_mask_like_name_is_a_sample(tmp_path):
    dataset = load_path(write_files(tmp_path, CLASS_FILES | {"nevus/b_lesion_2.jpg": IMAGE_BYTES}))
    assert [record.id for record in dataset.records] == ["a", "b", "b_lesion_2"]


def test_second_numbered_mask_is_reported(tmp_path):
    files = {"nevus/b_mask.png": MASK_BYTES, "nevus/b_mask_1.png": OTHER_MASK_BYTES}
    (error,) = load_path(write_files(tmp_path, CLASS_FILES | files)).errors
    assert "b_mask_1.png" in error


def test_voc_class_map_takes_precedence_over_instance_map(tmp_path):
    files = {"SegmentationClass/a.png": MASK_BYTES, "SegmentationObject/a.png": OTHER_MASK_BYTES}
    dataset = load_path(write_files(tmp_path, LISTED_FILES | files))
    assert get_relative_masks(dataset, tmp_path) == ["SegmentationClass/a.png", "auto"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"masks": "volumes"}, r"dataset.masks: .* 1 × \.nrrd"),
        (TABLE, {"masks": "images"}, "dataset.masks"),
        (TABLE, {"masks": "boxes.json"}, "dataset.masks"),
        (TABLE, {"images": "volumes", "missing": "skip"}, "dataset.images"),
        (TABLE, {"image_type": "dermoscopic"}, "dataset.image_type"),
        ("image,image_type\na,dermoscopic\nb,clinical\n", {"image_type": ["derm", "rcm"]}, "type 'rcm'"),
        ("image,outline\na,\nb,\n", {"mask": "outline"}, "dataset.mask:"),
        ("image,outline\na,n/a\nb,n/a\n", {"mask": "outline"}, "dataset.mask:"),
        ("image,code\na,\nb,\n", {"id": "code"}, "dataset.id"),
        ("image,code\na,x\nb,y\n", {"image": "code", "missing": "skip"}, "dataset.image:"),
    ],
)
def test_dataset_key_that_matches_nothing_is_an_error(tmp_path, table, options, message):
    boxes = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "segmentation": []}]}
    write_files(tmp_path, LISTED_FILES | {"labels.csv": table, "volumes/a.nrrd": "", "boxes.json": json.dumps(boxes)})
    paths = {key: str(tmp_path / options[key]) for key in ("images", "masks") if key in options}
    with pytest.raises(InputError, match=message):
        load_path(tmp_path / "labels.csv", **options | paths)


@pytest.mark.parametrize("key", ["image", "id", "mask", "sheet"])
def test_table_key_without_table_is_an_error(tmp_path, key):
    with pytest.raises(InputError, match=f"dataset.{key}:"):
        load_path(write_files(tmp_path, CLASS_FILES), **{key: "name"})


def test_named_sheet_without_images_is_an_error(tmp_path):
    write_files(tmp_path, CLASS_FILES)
    create_workbook(cover=[["Hello"]], cases=[["image", "melanoma"], ["a", 1], ["b", 0]]).save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match=r"dataset\.sheet: 'cover'"):
        load_path(tmp_path, sheet=["cases", "cover"])


def test_masks_option_that_matches_no_mask_is_an_input_error(workspace):
    write_files(workspace.directory, {"volumes/synthetic_000.nrrd": ""})
    result = workspace("detect", workspace.data_directory / "images", "--masks", "volumes", "--out", "found", status=2)
    assert "--masks" in result.stderr


@pytest.mark.parametrize(
    ("files", "link"),
    [
        (CLASS_FILES, "nevus/P01"),
        (CLASS_FILES, "nevus/c.jpg"),
        (LISTED_FILES, "masks"),
        (LISTED_FILES, "images/a_mask.png"),
        ({"labels.csv": TABLE, "a.jpg": IMAGE_BYTES}, "b.jpg"),
        ({"labels.csv": TABLE}, "images"),
    ],
)
def test_dangling_link_is_an_input_error(workspace, files, link):
    root = write_files(workspace.directory / "linked", files)
    (root / link).symlink_to("../unmounted")
    message = workspace.run_expecting_input_error(dataset="linked")
    assert f"{root / link} is a symbolic link to '../unmounted'" in message


def test_dangling_link_that_no_row_needs_is_ignored(tmp_path):
    (write_files(tmp_path, LISTED_FILES) / "archive").symlink_to("unmounted")
    assert get_relative_masks(load_path(tmp_path / "labels.csv"), tmp_path) == ["auto", "auto"]


@pytest.mark.parametrize(
    ("url", "file_name"),
    [
        ("/data/upload/3/0a1b2c3d-c.jpg", "c.jpg"),
        ("/data/upload/3/0a1b2c3d-c.jpg", "0a1b2c3d-c.jpg"),
        ("/data/upload/3/0a1b2c3d-left_arm.jpg", "left arm.jpg"),
        ("/data/local-files/?d=study/images/left%20arm.jpg", "left arm.jpg"),
    ],
)
def test_label_studio_url_names_an_image(tmp_path, url, file_name):
    write_files(tmp_path, {"labels.csv": f"image,choice\n{url},nevus\n", f"images/{file_name}": IMAGE_BYTES})
    assert [Path(record.image).name for record in load_path(tmp_path / "labels.csv").records] == [file_name]


def test_date_prefix_is_not_stripped_like_a_label_studio_prefix(tmp_path):
    write_files(tmp_path, LISTED_FILES | {"labels.csv": "image,melanoma\na.jpg,1\n20240101-b.jpg,0\n"})
    assert "'20240101-b.jpg' is missing" in load_path(tmp_path).errors[0]


def encode_dicom_object(has_pixels):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = "1.2.840.10008.5.1.4.1.1.77.1.7"
    dataset.SOPInstanceUID = "1.2.3"
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if has_pixels:
        dataset.set_pixel_data(NOISE_IMAGE, "RGB", 8)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def test_dicom_images_are_found_by_content(tmp_path):
    files = dict.fromkeys(["melanoma/IM000001", "nevus/1.2.840.5", "nevus/1.2.840.6"], encode_dicom_object(True))
    files |= dict.fromkeys(["DICOMDIR", "nevus/SR000001"], encode_dicom_object(False))
    dataset = load_path(write_files(tmp_path, files))
    assert [record.id for record in dataset.records] == ["1.2.840.5", "1.2.840.6", "IM000001"]


@pytest.mark.parametrize("name", ["@eaDir", "@tmp", "@SynologyDrive", "@Recycle", "@Recently-Snapshot", "@Transcode"])
def test_file_server_directory_is_skipped(tmp_path, name):
    dataset = load_path(write_files(tmp_path, CLASS_FILES | {f"{name}/c.jpg": IMAGE_BYTES}))
    assert [record.id for record in dataset.records] == ["a", "b"]
    assert list(dataset.excluded) == [name]


def test_class_directory_can_start_with_at_sign(tmp_path):
    dataset = load_path(write_files(tmp_path, CLASS_FILES | {"@risk/c.jpg": IMAGE_BYTES}))
    assert [record.labels["class"] for record in dataset.records] == ["melanoma", "nevus", "@risk"]


def test_thumbnails_are_in_inventory_and_not_in_results(workspace):
    write_files(workspace.data_directory, {"images/@eaDir/synthetic_000.png/SYNOPHOTO_THUMB_M.jpg": IMAGE_BYTES})
    output_directory = workspace.run_experiment(dataset="data")
    assert len(read_csv(output_directory / "images.csv")) == 48
    assert "images/@eaDir" in set(read_csv(output_directory / "ledger.csv")["place"])
