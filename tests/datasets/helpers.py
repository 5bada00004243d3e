"""Synthetic files and loaders that the dataset tests share."""

import io

import numpy as np
import openpyxl
import pydicom
from PIL import Image

from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.synthetic import generate_lesion
from dermbof.datasets.target import Target
from tests.conftest import write_files


def encode_image(image, image_format="PNG", **options):
    """Encode an array or a Pillow image in `image_format`, and return the bytes."""
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_dicom(pixels, photometric, jpeg=None, **tags):
    """Return the bytes of a DICOM file. If `jpeg` is given, that JPEG stream replaces the pixel data."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.VLPhotographicImageStorage
    dataset.SOPInstanceUID = "1.2.3"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    if jpeg:
        dataset.PixelData = pydicom.encaps.encapsulate([jpeg])
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    dataset.update(tags)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


RGB, MASK = generate_lesion(set(), np.random.default_rng(0), (90, 120))
DISK_MASK = np.hypot(*np.ogrid[-90:90, -110:130]) < 50
NOISE_IMAGE = np.random.default_rng(0).integers(60, 200, (*DISK_MASK.shape, 3), np.uint8)
IMAGE_BYTES = encode_image(NOISE_IMAGE, "JPEG")
TABLE = "id,image,melanoma\n1,a.jpg,1\n2,b.jpg,0\n"
LISTED_FILES = {"labels.csv": TABLE, "images/a.jpg": IMAGE_BYTES, "images/b.jpg": IMAGE_BYTES}
"""A minimal dataset whose images are listed in a table, as file content by path."""
CLASS_FILES = {"melanoma/a.jpg": IMAGE_BYTES, "nevus/b.jpg": IMAGE_BYTES}
"""A minimal dataset with one directory per class, as file content by path."""
IMAGE_COUNT = 24
SINGLETON_GROUPS = list(range(IMAGE_COUNT))
PAIRED_GROUPS = [index // 2 for index in range(IMAGE_COUNT)]
"""The group index of each image if consecutive pairs share a group. In `SINGLETON_GROUPS`, no images do."""


def create_workbook(**rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def write_table(directory, name="t.csv", prefix="a", **columns):
    """Write `IMAGE_COUNT` empty image files and a table that lists them with `columns`, and return its path."""
    image_names = [f"{prefix}{index:02}.jpg" for index in range(IMAGE_COUNT)]
    lines = [["image", *columns], *zip(image_names, *columns.values(), strict=True)]
    text = "".join(",".join(map(str, line)) + "\n" for line in lines)
    return str(write_files(directory, {name: text} | dict.fromkeys(image_names, "")) / name)


def load_path(path, **options):
    """Load the dataset at `path`. `options` are further fields of `DatasetConfig`."""
    return load_dataset([DatasetConfig(path=str(path), **options)])


def load_files(directory, tables, image_paths, **options):
    """Write a dataset to `directory`, load it, and assert that it has no errors.

    `tables` maps file names to content. The content of each image file is its own path, so it cannot be decoded. Some
    unrelated files are added.
    """
    unrelated_files = {"Thumbs.db": "", "LICENSE.txt": "image, name", "._ISIC_1.jpg": ""}
    write_files(directory, tables | {path: path for path in image_paths} | unrelated_files)
    dataset = load_path(directory, **options)
    assert dataset.errors == []
    return dataset


def get_melanoma_labels(dataset):
    return Target(column="melanoma").encode_labels(dataset.records).y.tolist()


def get_groups(dataset):
    return find_connected_groups([record.group_keys for record in dataset.records]).tolist()


def get_column(dataset, name):
    return [record.labels.get(name) for record in dataset.records]


def load_groups(*sources):
    """Return the groups of the concatenated `sources`, each of which is a path or a config."""
    configs = [source if isinstance(source, DatasetConfig) else DatasetConfig(path=source) for source in sources]
    return get_groups(load_dataset(configs))
