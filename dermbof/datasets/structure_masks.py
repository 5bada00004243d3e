"""Matching images to masks of one dermoscopic structure, such as the ground truth of ISIC 2018 Task 2."""

import re
from collections.abc import Sequence
from pathlib import Path

from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.datasets.file_index import UNUSED_MASK, ExclusionReason, FileIndex, MaskCandidate, MaskRank
from dermbof.datasets.file_matching import find_mask_for_image
from dermbof.datasets.file_names import get_match_key, group_images_by_name, normalize_file_name
from dermbof.datasets.records import Record

_ATTRIBUTE_MASK_NAME = re.compile(
    r"(?P<image>.+?)(?:_downsampled)?_attribute_(?P<attribute>\w+)\.(?:png|bmp|gif|tiff?|jpe?g)"
)


def _group_masks_by_attribute(index: FileIndex) -> dict[str, dict[str, str]]:
    """Return the paths of the files named `<image>_attribute_<attribute>`, by attribute and then by image."""
    masks_by_attribute: dict[str, dict[str, str]] = {}
    for path in index.files:
        name = normalize_file_name(Path(path).name)
        if not name.startswith(".") and (match := _ATTRIBUTE_MASK_NAME.fullmatch(name)):
            masks = masks_by_attribute.setdefault(match["attribute"], {})
            if masks.setdefault(match["image"], path) != path:
                raise InputError(f"labeller: {masks[match['image']]} and {path} are masks of the same image")
    return masks_by_attribute


def _exclude_polygons(mask: MaskCandidate) -> ExclusionReason | None:
    """Exclude polygon files, from which only the lesion outline is read."""
    return UNUSED_MASK if mask.rank == MaskRank.POLYGONS else None


def find_structure_masks(root: str, attribute: str | None, records: Sequence[Record]) -> list[str | None]:
    """Find the structure mask of each record.

    Parameters
    ----------
    root : str
        The directory of masks.
    attribute : str or None
        The structure in names of the form `<image>_attribute_<attribute>.png`. It is required if there are several.
    records : sequence of Record

    Returns
    -------
    list of str or None
        The path for each record, or None if it has no mask.

    Raises
    ------
    InputError
        If `attribute` is unknown or is required, or no record has a mask.
    """
    index = FileIndex(Path(root), only_masks=True)
    masks_by_attribute = _group_masks_by_attribute(index)
    attributes = sorted(masks_by_attribute)
    if attribute and normalize_file_name(attribute) not in attributes:
        raise InputError(f"labeller: {root} has no masks of '{attribute}'. {format_suggestion(attribute, attributes)}")
    if not attribute and len(attributes) > 1:
        raise InputError(f"labeller: {root} has masks of {format_truncated_list(attributes)}. Name one as 'attribute'.")
    if attributes:
        masks = masks_by_attribute[normalize_file_name(attribute or attributes[0])]
        paths = [
            masks.get(get_match_key(record.image)) or masks.get(normalize_file_name(record.id)) for record in records
        ]
    else:
        same_name_images = group_images_by_name(record.image for record in records)
        paths = [
            find_mask_for_image(index, record.image, same_name_images[record.image], _exclude_polygons)
            for record in records
        ]
    if not any(paths):
        raise InputError(f"labeller: no mask in {root} is named after an image of the data set")
    return paths
