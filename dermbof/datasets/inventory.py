"""The input inventory, written to `ledger.csv`: each file, sheet and row is used, or is excluded with a reason."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

EntryKind = Literal["file", "folder", "page", "sheet", "row"]


class InventoryEntry(NamedTuple):
    """The status of one input."""

    kind: EntryKind
    location: str
    """The path relative to the dataset's root, followed by the sheet, line or page where that applies."""
    ids: tuple[str, ...] = ()
    """The ids of the records that use this input."""
    reason: str = ""
    """Why the input is excluded; empty if it is used."""
    is_mask: bool = False


def apply_exclusions(
    inventory: Iterable[InventoryEntry], excluded: Mapping[str, str], unused_masks: Mapping[str, str] | None = None
) -> list[InventoryEntry]:
    """Return a copy of `inventory` in which the inputs that only excluded records use are excluded too.

    Parameters
    ----------
    inventory : iterable of InventoryEntry
    excluded : mapping of str to str
        The reason for each excluded record, by id.
    unused_masks : mapping of str to str, optional
        The reason for each record whose mask file is not used, by id.
    """
    mask_reasons = {**(unused_masks or {}), **excluded}
    entries = []
    for entry in inventory:
        reasons = mask_reasons if entry.is_mask else excluded
        is_unused = entry.ids and not entry.reason and all(record_id in reasons for record_id in entry.ids)
        entries.append(entry._replace(reason=reasons[entry.ids[0]]) if is_unused else entry)
    return entries


def format_inventory_totals(inventory: Sequence[InventoryEntry]) -> str:
    """Return the used and total counts of each kind of input, such as `401 of 403 files, 200 of 200 rows`."""
    total_counts = Counter(entry.kind for entry in inventory)
    used_counts = Counter(entry.kind for entry in inventory if not entry.reason)
    kinds: tuple[EntryKind, ...] = ("file", "sheet", "row")
    return ", ".join(f"{used_counts[kind]} of {total_counts[kind]} {kind}s" for kind in kinds if total_counts[kind])
