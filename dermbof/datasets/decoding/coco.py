"""Instance segmentations in COCO format: polygons and run-length encodings, rasterized by pycocotools."""

import json
import os
from collections import defaultdict
from threading import Condition
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from pycocotools import mask as coco_mask

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.header import check_size
from dermbof.datasets.decoding.shape_labels import select_lesion_labels
from dermbof.datasets.file_names import get_match_key
from dermbof.datasets.images import read_file
from dermbof.io.serialization import Array

MAX_CACHED_IMAGES = 1_000_000

Annotation = dict[str, Any]
"""One image's `instances`, as (label, segmentation) pairs, and its `size` as (height, width)."""


@cached(LRUCache(MAX_CACHED_IMAGES, getsizeof=lambda annotations: len(annotations) + 1), condition=Condition())
def _parse_file(path: str, _file_version: tuple[int, int]) -> dict[str, dict[str, Annotation]]:
    """Parse a COCO file. `_file_version` is only a component of the cache key."""
    data = read_file(path)
    if not all(key in data for key in (b'"annotations"', b'"image_id"', b'"segmentation"', b'"file_name"')):
        return {}
    try:
        document = json.loads(data)
        labels = {category["id"]: str(category["name"]) for category in document.get("categories", ())}
        instances = defaultdict(list)
        for instance in document["annotations"]:
            if segmentation := instance.get("segmentation"):
                category_id = instance.get("category_id")
                instances[instance["image_id"]].append((labels.get(category_id, str(category_id)), segmentation))
        annotations: dict[str, dict[str, Annotation]] = {}
        for image in document["images"]:
            if image["id"] in instances:
                file_name = image["file_name"].replace("\\", "/")
                annotation = {"size": (int(image["height"]), int(image["width"])), "instances": instances[image["id"]]}
                annotations.setdefault(get_match_key(file_name), {})[file_name] = annotation
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a readable COCO file ({type(error).__name__}: {error})") from error
    return annotations


def read_annotations(path: str) -> dict[str, dict[str, Annotation]]:
    """Read a COCO file, which is parsed again only if its size or modification time changes.

    Parameters
    ----------
    path : str
        A JSON file.

    Returns
    -------
    dict
        By `get_match_key` and then by `file_name`, the annotation of each image that has a segmentation.
        It is empty for JSON in another format.
    """
    try:
        status = os.stat(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return _parse_file(path, (status.st_size, status.st_mtime_ns))


def _rasterize_polygons(polygons: list[list[float]], height: int, width: int) -> Array:
    for polygon in polygons:
        # pycocotools allocates memory in proportion to the perimeter.
        if not (np.abs(polygon) <= 10 * max(height, width)).all():
            raise ValueError(f"a vertex is far outside the image of {width}×{height} pixels")
    # pycocotools would interpret two vertices as a bounding box.
    polygons = [polygon for polygon in polygons if len(polygon) >= 6]
    if not polygons:
        return np.zeros((height, width), np.uint8)
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))


def _decode_run_lengths(encoding: dict[str, Any], height: int, width: int) -> Array:
    """Decode a run-length encoding, whose total is validated because pycocotools leaves other pixels uninitialized."""
    counts = encoding["counts"]
    if list(encoding["size"]) == [height, width]:
        if isinstance(counts, str):
            pixels = coco_mask.decode(encoding)
            if coco_mask.encode(pixels)["counts"].decode() == counts:
                return pixels
        elif sum(counts) == height * width:
            return coco_mask.decode(coco_mask.frPyObjects(encoding, height, width))
    raise ValueError(f"the run lengths do not match the image of {width}×{height} pixels")


def rasterize_annotation(annotation: Annotation, path: str) -> Array:
    """Rasterize the union of one image's lesion instances.

    Parameters
    ----------
    annotation : dict
        An entry of `read_annotations`.
    path : str
        The annotation file, for error messages.

    Returns
    -------
    ndarray of bool, shape (height, width)
    """
    height, width = annotation["size"]
    check_size(width, height, path)
    lesion_labels = select_lesion_labels((label for label, _ in annotation["instances"]), path)
    try:
        mask = np.zeros((height, width), bool)
        for label, segmentation in annotation["instances"]:
            if label in lesion_labels:
                rasterize = _rasterize_polygons if isinstance(segmentation, list) else _decode_run_lengths
                mask |= rasterize(segmentation, height, width) > 0
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path}: invalid segmentation ({type(error).__name__}: {error})") from error
    if not mask.any():
        raise InputError(f"{path}: the mask is empty")
    return mask
