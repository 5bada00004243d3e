"""Reading one image's mask from a raster file or from a LabelMe, COCO or YOLO annotation."""

import json
from dataclasses import dataclass
from typing import Literal

from dermbof.core.errors import InputError
from dermbof.datasets.decoding import coco, labelme, yolo
from dermbof.datasets.decoding.mask import decode_mask
from dermbof.datasets.file_names import get_match_key, select_closest_paths
from dermbof.datasets.images import read_file
from dermbof.io.serialization import Array


@dataclass(frozen=True)
class MaskContent:
    """An undecoded mask. `data` is a file's content, or one image's COCO or YOLO instances as JSON."""

    data: bytes
    path: str
    encoding: Literal["file", "coco", "yolo"] = "file"

    def decode(self, image_shape: tuple[int, ...] | None) -> Array | None:
        """Return the boolean mask, or None if it has relative coordinates (YOLO) and `image_shape` is unknown."""
        if self.encoding == "coco":
            return coco.rasterize_annotation(json.loads(self.data), self.path)
        if self.encoding == "yolo":
            return yolo.rasterize_polygons(json.loads(self.data), image_shape, self.path) if image_shape else None
        return decode_mask(self.data, self.path)


def read_mask_content(mask_path: str, image_path: str) -> MaskContent:
    """Read the part of a mask file that concerns one image, without decoding it.

    Parameters
    ----------
    mask_path : str
        A raster image, or a LabelMe, COCO or YOLO file.
    image_path : str
        The image, which selects an entry of a COCO file.

    Returns
    -------
    MaskContent
    """
    if mask_path.lower().endswith(yolo.SUFFIX):
        return MaskContent(json.dumps(yolo.read_polygons(mask_path)).encode(), mask_path, "yolo")
    if mask_path.lower().endswith(labelme.SUFFIX) and (annotations := coco.read_annotations(mask_path)):
        entries = annotations.get(get_match_key(image_path), {})
        file_names = select_closest_paths(entries, image_path)
        if len(file_names) != 1:
            raise InputError(f"{mask_path}: {len(file_names)} annotated images match {image_path}; expected 1")
        return MaskContent(json.dumps(entries[file_names[0]]).encode(), f"{mask_path}, image '{file_names[0]}'", "coco")
    return MaskContent(read_file(mask_path), mask_path)
