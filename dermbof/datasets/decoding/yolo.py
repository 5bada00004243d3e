"""YOLO label files: one line per instance, with a class index and coordinates relative to the image size."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import yaml

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.coco import rasterize_annotation
from dermbof.datasets.images import read_file
from dermbof.io.serialization import Array

SUFFIX = ".txt"
MIN_POLYGON_COORDINATES = 6
CLASS_FILE_LEVELS = 3
"""The number of ancestor directories that are searched for class names. It reaches the root from `train/labels`."""
_LABEL_LINE = re.compile(rb"\d+( +-?[01](\.\d*)?| +-?\d(\.\d*)?e-\d+){4,}")

Polygon = tuple[str, list[float]]
"""A class, and the relative coordinates x1, y1, x2, y2, and so on."""


def is_yolo(data: bytes) -> bool:
    """Return whether every line of a text file is a YOLO bounding box or polygon."""
    return b"." in data and all(_LABEL_LINE.fullmatch(line.strip()) for line in data.splitlines() if line.strip())


def parse_polygons(data: bytes) -> list[Polygon]:
    """Return the class index and the coordinates of each polygon in a YOLO file. Bounding boxes are skipped."""
    lines = [line.decode().split() for line in data.splitlines()]
    return [(line[0], list(map(float, line[1:]))) for line in lines if len(line) > MIN_POLYGON_COORDINATES]


@lru_cache(maxsize=16)
def _parse_class_names(data: bytes, path: Path) -> dict[str, str]:
    if path.suffix in (".txt", ".names"):
        names = data.decode(errors="replace").splitlines()
    else:
        try:
            names = yaml.safe_load(data)["names"] if re.search(rb"(?m)^names:", data) else []
        except (yaml.YAMLError, TypeError, KeyError) as error:
            raise InputError(f"{path}: the YOLO class names are not valid YAML") from error
    if isinstance(names, list):
        names = dict(enumerate(names))  # type: ignore[assignment]
    return {str(index): str(name) for index, name in names.items()} if isinstance(names, dict) else {}


def _find_class_names(label_path: str) -> dict[str, str]:
    for directory in Path(label_path).parents[:CLASS_FILE_LEVELS]:
        paths = [directory / name for name in ("data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names")]
        for path in filter(Path.is_file, paths):
            if names := _parse_class_names(read_file(str(path)), path):
                return names
    return {}


def read_polygons(path: str) -> list[Polygon]:
    """Read the polygons of a YOLO file.

    Parameters
    ----------
    path : str
        The label file.

    Returns
    -------
    list of (str, list of float)
        Each polygon's class name, or its index if no file names the classes, and its relative coordinates.
    """
    data = read_file(path)
    if not is_yolo(data):
        raise InputError(f"{path}: not a YOLO label file; each line must be a class index and coordinates from 0 to 1")
    names = _find_class_names(path)
    return [(names.get(index, f"class {index}"), coordinates) for index, coordinates in parse_polygons(data)]


def rasterize_polygons(polygons: list[Polygon], shape: tuple[int, ...], path: str) -> Array:
    """Rasterize the union of the lesion polygons.

    Parameters
    ----------
    polygons : list of (str, list of float)
        The result of `read_polygons`.
    shape : tuple of int
        The image's shape.
    path : str
        The label file, for error messages.

    Returns
    -------
    ndarray of bool, shape (height, width)
    """
    height, width = shape[:2]
    instances = [
        (label, [(np.resize((width, height), len(coordinates)) * coordinates).tolist()])
        for label, coordinates in polygons
    ]
    return rasterize_annotation({"size": (height, width), "instances": instances}, path)
