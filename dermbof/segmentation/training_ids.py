"""The ids of the public images on whose masks the built-in segmenter was trained."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from dermbof.datasets.records import Record

TRAINING_IDS_PATH = Path(__file__).with_suffix(".json")
_PUBLIC_ID_PATTERN = re.compile(r"(IMD|ISIC)[_-]?(\d+)", re.IGNORECASE)


def _parse_public_id(record: Record) -> tuple[str, int] | None:
    """Return the prefix and the number of a PH2 or ISIC id in the record's file name or id."""
    match = _PUBLIC_ID_PATTERN.search(f"{Path(record.image).name} {record.id}")
    return (match[1].upper(), int(match[2])) if match else None


def serialize_training_ids(records: Iterable[Record]) -> str:
    """Return the content of `TRAINING_IDS_PATH` for a segmenter that was trained on `records`."""
    numbers_by_prefix = defaultdict(list)
    for prefix, number in sorted(filter(None, map(_parse_public_id, records))):
        numbers_by_prefix[prefix].append(number)
    return json.dumps(numbers_by_prefix, separators=(",", ":")) + "\n"


@cache
def _load_training_ids() -> set[tuple[str, int]]:
    numbers_by_prefix = json.loads(TRAINING_IDS_PATH.read_bytes())
    return {(prefix, number) for prefix, numbers in numbers_by_prefix.items() for number in numbers}


def is_training_image(record: Record) -> bool:
    """Return whether the built-in segmenter was trained on this image. A renamed image is not recognised."""
    return _parse_public_id(record) in _load_training_ids()
