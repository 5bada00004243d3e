"""Infer one bit depth for the 16-bit files of a data set that do not declare their bit depth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from dermbof.cache import Cache
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.core.messages import Message, log_messages
from dermbof.datasets.decoding.bit_depth import BIT_DEPTH_SETTING, CONTAINER_BIT_DEPTH, estimate_min_bit_depth
from dermbof.datasets.decoding.image import may_need_bit_depth, read_raster
from dermbof.datasets.images import hash_content, read_file
from dermbof.datasets.records import Record
from dermbof.parallel.executor import Executor

MIN_IMAGE_COUNT = 5
"""A smaller set of images may be entirely underexposed, so its bit depth is rounded up to a common bit depth."""
COMMON_BIT_DEPTHS = (8, 12, 16)
SUSPECT_UNUSED_BITS = 4
"""An image that leaves at least this many of its data set's high bits unused probably has a different bit depth."""


def _estimate_bit_depths(cache: Cache, records: Sequence[Record]) -> list[int]:
    """Return each image's minimum bit depth, or 0 if the file states its depth or cannot be decoded."""
    estimates = []
    for record in records:
        try:
            data = read_file(record.image)
            key = hash_values(hash_content(data), hash_source_code(__name__))
            if (estimate := cache.get("images", key)) is None:
                raster = read_raster(data, record.image)
                estimate = 0 if raster.bit_depth else estimate_min_bit_depth(raster.pixels)
                cache.put("images", key, estimate)
        except InputError:  # Feature extraction reports this error later, together with all other image errors.
            estimate = 0
        estimates.append(estimate)
    return estimates


def _choose_bit_depth(estimates: Sequence[int]) -> int:
    if len(estimates) >= MIN_IMAGE_COUNT:
        return max(estimates)
    return min(bit_depth for bit_depth in COMMON_BIT_DEPTHS if bit_depth >= max(estimates))


def assign_bit_depths(executor: Executor, records: Sequence[Record]) -> tuple[list[Record], list[Message]]:
    """Infer one bit depth per data source, for the records that get none from their file, config or model.

    The result is the smallest bit depth that can represent every image. For 8-bit files, only the header is read.

    Parameters
    ----------
    executor : Executor
        Decodes the 16-bit files, and caches the estimate for each.
    records : sequence of Record
        Only the records that the run uses, so that no other file affects the bit depth.

    Returns
    -------
    records : list of Record
        The input records, in the same order, with the inferred bit depths.
    notes : list of Message
        A note for each inferred bit depth, and warnings about images that may have a different one.
    """
    records = list(records)
    notes: list[Message] = []
    indices = [
        index
        for index, record in enumerate(records)
        if not record.bit_depth and not record.for_model_format_1_or_2 and may_need_bit_depth(record.image)
    ]
    if not indices:
        return records, notes
    batches = executor.split_into_batches([records[index] for index in indices])
    results = executor.map("bit depth", partial(_estimate_bit_depths, executor.cache), batches, len)
    estimates_by_source: dict[int, dict[int, int]] = defaultdict(dict)
    for index, estimate in zip(indices, chain.from_iterable(results), strict=True):
        if estimate:
            estimates_by_source[records[index].source_index][index] = estimate
    for estimates in estimates_by_source.values():
        bit_depth = _choose_bit_depth(list(estimates.values()))
        for index in estimates:
            records[index] = replace(records[index], bit_depth=bit_depth)
        notes.append(
            Message(
                f"Bit depth: {bit_depth}, inferred for the {CONTAINER_BIT_DEPTH}-bit files that state none "
                f"({len(estimates)}). To override it, set {BIT_DEPTH_SETTING}."
            )
        )
        max_suspect_depth = bit_depth - SUSPECT_UNUSED_BITS
        if dark_ids := [records[index].id for index, estimate in estimates.items() if estimate <= max_suspect_depth]:
            notes.append(
                Message.warning(
                    f"{format_truncated_list(dark_ids, 5)} use at most 1/{2**SUSPECT_UNUSED_BITS} of the "
                    f"{bit_depth}-bit range. If they have another bit depth, list them as a separate data set."
                )
            )
    return records, notes


def assign_and_report_bit_depths(executor: Executor, records: Sequence[Record]) -> list[Record]:
    """Return the records of `assign_bit_depths`, and log its notes."""
    records, notes = assign_bit_depths(executor, records)
    log_messages(notes)
    return records


def get_common_bit_depth(records: Sequence[Record]) -> int | None:
    """Return the bit depth that `records` have in common, or None if they have no bit depth or several."""
    bit_depths = {record.bit_depth for record in records} - {None}
    return bit_depths.pop() if len(bit_depths) == 1 else None


def apply_default_bit_depth(records: Sequence[Record], bit_depth: int | None) -> list[Record]:
    """Return `records`, with `bit_depth` set in each record that has no bit depth."""
    if bit_depth is None:
        return list(records)
    return [replace(record, bit_depth=record.bit_depth or bit_depth) for record in records]
