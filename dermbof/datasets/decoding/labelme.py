"""Rasterizing the lesion outlines of LabelMe annotations."""

import json
import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.header import check_size
from dermbof.datasets.decoding.shape_labels import select_lesion_labels
from dermbof.io.serialization import Array

SUFFIX = ".json"
MAX_SEARCHED_BYTES = 50_000_000
AREA_SHAPE_TYPES = ("polygon", "rectangle", "circle", "mask")


def is_labelme(path: str) -> bool:
    """Return whether a JSON file is a LabelMe annotation, as opposed to metadata such as the ISIC Archive's."""
    try:
        with open(path, "rb") as file:
            return b'"shapes"' in file.read(MAX_SEARCHED_BYTES)
    except OSError:
        return False


def _select_lesion_shapes(shapes: list[dict[str, Any]], path: str) -> list[dict[str, Any]]:
    area_shapes = [shape for shape in shapes if (shape.get("shape_type") or "polygon") in AREA_SHAPE_TYPES]
    lesion_labels = select_lesion_labels((shape["label"] for shape in area_shapes), path)
    return [shape for shape in area_shapes if shape["label"] in lesion_labels]


def _draw_shape(drawing: ImageDraw.ImageDraw, shape: dict[str, Any], path: str) -> None:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    shape_type = shape.get("shape_type")
    if shape_type == "mask":
        raise InputError(f"{path}: the outline is a painted mask, not a polygon. Export it as a PNG.")
    if shape_type == "circle":  # The points are the centre and a point on the circumference.
        drawing.circle(points[0], math.dist(*points), fill=1)
    elif shape_type == "rectangle":
        drawing.rectangle([*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()], fill=1)
    else:
        drawing.polygon(points, fill=1)


def decode_labelme(data: bytes, path: str) -> Array:
    """Rasterize the lesion shapes in `data`, the content of the file `path`, as a bool array of the recorded size."""
    try:
        document = json.loads(data)
        size = (int(document["imageWidth"]), int(document["imageHeight"]))
        check_size(*size, path)
        canvas = Image.new("L", size)
        for shape in _select_lesion_shapes(document["shapes"], path):
            _draw_shape(ImageDraw.Draw(canvas), shape, path)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{path}: not a readable LabelMe file ({type(error).__name__}: {error})") from error
    if canvas.getbbox() is None:
        raise InputError(f"{path}: the mask is empty; it has no outline of a lesion")
    return np.asarray(canvas) > 0
