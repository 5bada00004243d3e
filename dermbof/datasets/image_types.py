"""Distinguishing dermoscopic from clinical images, by the column `image_type` or `modality`, or by directory."""

import re
from collections.abc import Sequence

from dermbof.core.errors import InputError, format_suggestion
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Record

IMAGE_TYPE = "image_type"
ALL_TYPES = "all"
_DERMOSCOPIC = re.compile(r"(?!no[nt]?\b|non)(.*derm\w*s[ck]op|derm$)")
_NON_DERMOSCOPIC = re.compile("clinical|tbp|rcm|overview|close.?up|macro|histo|phone|photo|^no[nt].?derm")


def _get_image_type(record: Record) -> str:
    return normalize_label(record.labels.get(IMAGE_TYPE) or record.labels.get("modality", ""))


def _is_non_dermoscopic(image_type: str) -> bool:
    return bool(_NON_DERMOSCOPIC.search(image_type)) and not _DERMOSCOPIC.match(image_type)


def infer_types_from_directories(paths: Sequence[list[str]]) -> list[str]:
    """Return the innermost directory of each path that names an image type.

    The result is empty unless both a dermoscopic and a clinical directory occur in `paths`.
    """
    names = {name for path in paths for name in path}
    dermoscopic_names = {name for name in names if _DERMOSCOPIC.match(name.lower())}
    clinical_names = {name for name in names - dermoscopic_names if re.match("clinical|macro", name.lower())}
    if not dermoscopic_names or not clinical_names:
        return []
    type_names = dermoscopic_names | clinical_names
    return [next((name for name in reversed(path) if name in type_names), "") for path in paths]


def check_image_types(records: Sequence[Record], requested_types: Sequence[str]) -> None:
    """Raise InputError if a value of `dataset.image_type` matches none of the records."""
    known_types = sorted(set(map(_get_image_type, records)) - {""})
    for requested_type in requested_types:
        prefix = normalize_label(requested_type)
        if prefix != ALL_TYPES and not any(name.startswith(prefix) for name in known_types):
            hint = "No column 'image_type' or 'modality' gives the types, so remove the key."
            if known_types:
                hint = format_suggestion(requested_type, known_types)
            raise InputError(f"dataset.image_type: no image has the type '{requested_type}'. {hint}")


def find_type_exclusions(records: Sequence[Record], requested_types: Sequence[str]) -> dict[str, str]:
    """Return the exclusion reason, by id, for each record whose image type is not selected.

    Parameters
    ----------
    records : sequence of Record
    requested_types : sequence of str
        Prefixes of the types to keep, or `all`. If it is empty, non-dermoscopic images are excluded from a dataset
        that also has dermoscopic ones.
    """
    prefixes = tuple(map(normalize_label, requested_types))
    image_types = set(map(_get_image_type, records))
    if ALL_TYPES in prefixes or image_types == {""}:
        return {}
    if prefixes:
        excluded_types = {image_type for image_type in image_types if not image_type.startswith(prefixes)}
    elif any(map(_DERMOSCOPIC.match, image_types)):
        excluded_types = set(filter(_is_non_dermoscopic, image_types))
    else:
        return {}
    return {
        record.id: f"its image_type is '{image_type}'; dataset.image_type chooses the types"
        for record in records
        if (image_type := _get_image_type(record)) in excluded_types
    }


def describe_modality(records: Sequence[Record]) -> str:
    """Return the adjective that precedes "images" in a report. An image without a type counts as dermoscopic."""
    is_non_dermoscopic_values = set(map(_is_non_dermoscopic, set(map(_get_image_type, records))))
    if is_non_dermoscopic_values == {False}:
        return "dermoscopy"
    return "non-dermoscopic" if is_non_dermoscopic_values == {True} else "dermoscopic and other"
