"""Recognising mask directories by name, and by their position relative to an image."""

import operator
import os
import re
from itertools import takewhile
from pathlib import Path

_MASK_DIRECTORY = re.compile(
    r"(?!(.*[\W_])?(no|not|with|without|missing)[\W_])(.*[\W_])?(masks?|segmentations?)([\W_].*)?"
    r"|gt|labels|segmentation(class|object)"
)
_ANNOTATION_WORD = re.compile(
    r"mask|masque|segmentation|ground.?truth|annot|outline|contour|label|^imd\d+_lesion$"
    r"|(?<![a-z])(gt|segs?|rois?|ann|json|coco|yolo)(?![a-z])"
)
_OUTPUT_OR_BACKUP_WORD = re.compile(
    r"(?<![a-z])(old|backup|bak|pred|preds|predict\w*|auto\w*|outputs?|results?|experiments?)(?![a-z])"
)


def is_mask_directory(directory_name: str) -> bool:
    """Return whether the name marks every image in the directory as a mask."""
    name = directory_name.lower()
    return "image" not in name and bool(_MASK_DIRECTORY.fullmatch(name))


def is_annotation_directory(directory_name: str) -> bool:
    """Return whether the name suggests reference masks, such as `masks` or `Part1_GroundTruth`."""
    return bool(_ANNOTATION_WORD.search(directory_name.lower()))


def is_beside_image(mask_path: str, image_path: str, allow_any_name: bool = False) -> bool:
    """Return whether a mask may be assigned to an image although the config does not name its directory.

    The mask's directory must be the image's directory or one of its ancestors. Otherwise, the first directory of
    `mask_path` that is not in `image_path` must satisfy `is_annotation_directory`.

    Parameters
    ----------
    mask_path, image_path : str
        Absolute paths.
    allow_any_name : bool
        Whether that first directory may have any name, provided that it directly contains the mask.
    """
    mask_components, image_components = (Path(os.path.abspath(path)).parent.parts for path in (mask_path, image_path))
    shared_count = sum(1 for _ in takewhile(bool, map(operator.eq, mask_components, image_components)))
    mask_only_directories = mask_components[shared_count:]
    if not mask_only_directories:
        return True
    if any(
        _OUTPUT_OR_BACKUP_WORD.search(name.lower()) for name in mask_only_directories if name not in image_components
    ):
        return False
    if is_annotation_directory(mask_only_directories[0]):
        return True
    return allow_any_name and len(set(mask_only_directories)) == 1
