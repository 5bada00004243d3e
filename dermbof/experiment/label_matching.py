"""Compare the labels of new data with those that a model was trained on, by the diagnosis that they name."""

import re
from collections.abc import Collection, Mapping, Sequence

from dermbof.datasets.diagnoses import NEGATION_WORDS, UNCERTAINTY_WORDS, is_melanoma, mentions_melanoma, split_words
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.target import NEGATIVE_LABELS, POSITIVE_LABELS

MELANOMA = "melanoma"
_DIAGNOSIS_PATTERNS = {
    "nevus": r"nv|nev|na?ev(us|i|os?)|moles?",
    "basal cell carcinoma": r"bcc|basal cell",
    "squamous cell carcinoma": r"scc|sccka|squamous cell",
    "actinic keratosis": r"ak|ack|akiec|iec|actinic|solar keratos[ie]s|bowens?|intraepithelial",
    "benign keratosis": r"bkl|sk|sek|lplk|(benign|seborrho?eic|like) keratos[ie]s|solar lentigo",
    "dermatofibroma": r"df|dermatofibroma",
    "vascular lesion": r"vasc|vascular|(ha?em)?angioma",
    "unlisted": r"other unk",
}
"""A regular expression for each class of the ISIC challenges, which also matches its names in other data sets."""
_NEUTRAL_WORDS = frozenset(
    "is has label target class y truth ground gt true outcome diagnosis dx binary positive malignant malignancy".split()
)
"""Words that name no diagnosis. In a binary column whose name has only these words, 1 is taken to mean melanoma."""


def identify_diagnosis(label: str) -> str | None:
    """Return the diagnosis that `label` names, such as `nevus` for `NV`, or None if it names none for certain."""
    words = split_words(label)
    if is_melanoma(label):
        return MELANOMA
    if mentions_melanoma(label) or (NEGATION_WORDS | UNCERTAINTY_WORDS) & set(words):
        return None
    text = " ".join(words)
    return next((name for name, pattern in _DIAGNOSIS_PATTERNS.items() if re.search(rf"\b({pattern})\b", text)), None)


def find_synonym(label: str, known_labels: Collection[str]) -> str | None:
    """Return the item of `known_labels` that equals `label` or names the same diagnosis, or None."""
    diagnosis = identify_diagnosis(label)
    for known_label in known_labels:
        if normalize_label(known_label) == normalize_label(label):
            return known_label
    if diagnosis is None:
        return None
    return next((known_label for known_label in known_labels if identify_diagnosis(known_label) == diagnosis), None)


def is_other_diagnosis(label: str, known_labels: Collection[str]) -> bool:
    """Return whether `label` certainly names a diagnosis outside `known_labels`, as `scc` does for `mel` and `nv`."""
    known_diagnoses = set(map(identify_diagnosis, known_labels))
    if known_diagnoses == {MELANOMA}:
        return is_melanoma(label) is False
    return None not in known_diagnoses and identify_diagnosis(label) not in {None, *known_diagnoses}


def _get_canonical_labels(class_name: str, column: str) -> set[str]:
    """Return a canonical name for each label of the positive class `class_name`, such as `mel or bcc`.

    A Boolean label such as `1` or `no` names no diagnosis, so the name of its `column` is interpreted instead.
    """
    canonical_labels = set()
    for label in class_name.split(" or "):
        text = normalize_label(label)
        if text in NEGATIVE_LABELS:
            text = f"not {column}"
        elif text in POSITIVE_LABELS:
            text = column
        words = " ".join(word for word in split_words(text) if word not in _NEUTRAL_WORDS)
        is_neutral = not words and bool(split_words(text))
        canonical_labels.add(MELANOMA if is_neutral else identify_diagnosis(words) or words or text)
    return canonical_labels


def is_same_positive_class(first_name: str, first_column: str, second_name: str, second_column: str) -> bool:
    """Return whether the positive classes of two targets, each given by its name and column, mean the same."""
    return _get_canonical_labels(first_name, first_column) == _get_canonical_labels(second_name, second_column)


def _quote_yaml(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def format_target(column: str, labels_by_class: Mapping[str, Sequence[str]], positive: str | None) -> str:
    """Return a `target` with `classes` as one line of YAML. A class without labels gets an ellipsis to fill in."""
    entries = []
    for name, labels in labels_by_class.items():
        label_list = ", ".join(map(_quote_yaml, labels)) or "..."
        entries.append(f"{_quote_yaml(name)}: [{label_list}]")
    suffix = f", positive: {_quote_yaml(positive)}" if positive else ""
    return f"{{column: {_quote_yaml(column)}, classes: {{{', '.join(entries)}}}{suffix}}}"
