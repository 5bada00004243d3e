"""Normalizing labels for comparison."""

import re
import unicodedata
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from dermbof.core.component import ensure_list

UNKNOWN_LABELS = frozenset(
    ["not available", "not known", *"? - -- – — . na n/a n.a. <na> nan null unk unknown missing".split()]
    + "indeterminate indeterminate/benign indeterminate/malignant uncertain unlabeled unlabelled pending tbd".split()
    + "#n/a #div/0! #value! #ref! #name? #num! #null!".split()
)
_NOT_YET_LABELLED = re.compile(
    r"_*((to|for|needs?)[ _-]?(be[ _-])?(review|check|label|sort|do)(l?ed)?|un(sorted|classified|clear|sure))"
)


@lru_cache(maxsize=4096)
def normalize_label(value: str) -> str:
    """Return the form in which labels are compared, or an empty string for an unknown label.

    Case, spacing and a trailing `.0` are ignored, but `1.10` differs from `1.1`.
    """
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if re.fullmatch(r"[-+]?\d+[.,]\d+", text):
        text = re.sub(r"\.0+$", "", text.replace(",", "."))
    elif re.fullmatch(r"\d(\.\d+)?e\+0\d", text):
        text = f"{float(text):.12g}"
    return "" if text in UNKNOWN_LABELS or _NOT_YET_LABELLED.fullmatch(text) else text


def normalize_category(value: str) -> str:
    """Return the normalized label without stray punctuation at its ends, as in `male.`."""
    return normalize_label(normalize_label(value).strip("\0.,;:'\"` "))


def _coerce_labels(value: Any) -> list[Any]:
    """Convert a config value to a list, in which each boolean becomes a string."""
    return [str(label) if isinstance(label, bool) else label for label in ensure_list(value)]


Labels = Annotated[tuple[str, ...], BeforeValidator(_coerce_labels)]
