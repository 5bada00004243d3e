"""Selection of the lesion among the labelled shapes of a LabelMe, COCO or YOLO annotation."""

import re
from collections.abc import Iterable

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.diagnoses import is_diagnosis, split_words

LESION_WORDS = frozenset("lesion lesions mole tumor tumour".split())
NON_LESION_WORDS = frozenset(
    """hair hairs ruler scale marker ink bubble bubbles sticker background artifact artifacts artefact artefacts ignore
    perilesional peri surrounding around adjacent outside""".split()
)
"""A label with one of these words is not a lesion, regardless of its other words."""
SKIN_WORDS = frozenset("skin normal healthy control reference".split())
"""A label with one of these words is not a lesion unless it also names one, as `skin lesion` does."""
_NON_LESION_PHRASE = re.compile(
    r"\b(non?|not|without) ?(an? |skin )?(lesion|mole|tumou?r|roi)|\b(lesion|tumou?r) free|(normal|healthy) skin"
)


def _is_non_lesion(label: str) -> bool:
    words = split_words(label)
    if NON_LESION_WORDS.intersection(words) or _NON_LESION_PHRASE.search(" ".join(words)):
        return True
    names_lesion = any(word in LESION_WORDS or is_diagnosis(word) for word in set(words) - SKIN_WORDS)
    return bool(SKIN_WORDS.intersection(words)) and not names_lesion


def select_lesion_labels(labels: Iterable[str], path: str) -> set[str]:
    """Select the labels whose shapes form the lesion mask of one image.

    Labels of skin and artifacts are discarded. Of the others, those that name a lesion take precedence over
    diagnoses, and diagnoses over a generic `ROI`. Any other label is selected only if it is the only one.

    Parameters
    ----------
    labels : iterable of str
        The label of each shape.
    path : str
        The annotation file, for error messages.

    Returns
    -------
    set of str
        At least one label.

    Raises
    ------
    InputError
        If no label can be the lesion, or if the choice is ambiguous.
    """
    all_labels = set(labels)
    candidates = {label for label in all_labels if not _is_non_lesion(label)}
    if not candidates:
        details = f", only of {format_truncated_list(sorted(all_labels))}" if all_labels else ""
        raise InputError(f"{path}: the mask is empty; it has no outline of a lesion{details}")
    if lesion_labels := {label for label in candidates if LESION_WORDS.intersection(split_words(label))}:
        return lesion_labels
    diagnoses = set(filter(is_diagnosis, candidates))
    regions = {label for label in candidates if "roi" in split_words(label)}
    if diagnoses and candidates <= diagnoses | regions:
        return diagnoses
    selected = candidates if diagnoses or not regions else regions
    if len(selected) > 1:
        raise InputError(
            f"{path}: which of {format_truncated_list(sorted(selected))} is the lesion? Name that outline 'lesion'."
        )
    return selected
