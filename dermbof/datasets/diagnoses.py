"""Classifying diagnosis labels as melanoma or not, in the terminology of public releases and clinics.

Only the words that are listed here determine the result. Any other label, such as `rule out melanoma`, is ambiguous.
"""

import re
import unicodedata
from functools import lru_cache

MELANOMA_WORDS = frozenset("melanoma melanomas melanom melanome melanomata mel mm ssm lmm alm mis".split())
MELANOMA_QUALIFIERS = frozenset(
    """malignant maligna malignes maligno cutaneous primary invasive in situ insitu nodular superficial spreading
    lentigo lentiginous acral amelanotic hypomelanotic desmoplastic nevoid naevoid spitzoid mucosal subungual nos
    metastasis metastases metastatic recurrent thin thick early stage breslow less more than to mm i ii iii iv
    images image skin lesion lesions class positive""".split()
)
"""Words that can accompany `melanoma` without making the label ambiguous."""
OTHER_DIAGNOSES = frozenset(
    """nv nev nevus nevi naevus naevi nevo nevos mole moles spitz reed benign benigne benigno
    bcc scc sccka ak ack akiec iec bkl sk sek lplk df vasc inf carcinoma carcinomas bowen bowens keratoacanthoma
    keratosis keratoses lentigo lentigines melanosis macule dermatofibroma vascular angioma hemangioma haemangioma
    angiokeratoma angiofibroma granuloma acanthoma acrochordon neurofibroma hyperplasia
    verruca wart scar cyst""".split()
)
GENERIC_NEGATIVE_LABELS = frozenset(
    ["other", "others", "miscellaneous", "normal", "healthy", "control", "controls", "negative", "ben oth", "mal oth"]
    + ["other unk"]
)
"""Complete labels that name no disease, and mean `not melanoma`."""
NEGATION_WORDS = frozenset("non not no".split())
UNCERTAINTY_WORDS = frozenset(
    "possible possibly probable probably suspected suspicious likely versus vs or rule uncertain collision".split()
)


def split_words(label: str) -> list[str]:
    """Split a label into lower-case words without accents or digits: `2_Nævus (bleu)` gives `naevus`, `bleu`."""
    label = re.sub(r"(?i)\b(non|not)(?=melanom)", r"\1 ", label)
    decomposed = unicodedata.normalize("NFKD", label.casefold().replace("æ", "ae"))
    return re.findall(r"[^\W\d_]+", "".join(letter for letter in decomposed if not unicodedata.combining(letter)))


def mentions_melanoma(label: str) -> bool:
    """Return whether any word of `label` refers to melanoma or malignancy, even if it is negated or uncertain."""
    return any(
        word in MELANOMA_WORDS or re.search("melanom|^malign|^lm$|^hutchinson", word) for word in split_words(label)
    )


@lru_cache(maxsize=4096)
def is_melanoma(label: str) -> bool | None:
    """Return whether the diagnosis `label` is melanoma, or None if the label is ambiguous or unknown."""
    words = split_words(label)
    word_set = set(words)
    if "?" in label or word_set & UNCERTAINTY_WORDS:
        return None
    names_melanoma = word_set & MELANOMA_WORDS or {"lentigo", "maligna"} <= word_set
    if names_melanoma and word_set <= MELANOMA_WORDS | MELANOMA_QUALIFIERS:
        return True
    if len(words) > 1 and words[0] in NEGATION_WORDS and words[1] in MELANOMA_WORDS:
        return False
    if " ".join(words) in GENERIC_NEGATIVE_LABELS:
        return False
    if word_set & OTHER_DIAGNOSES and not mentions_melanoma(label) and not word_set & NEGATION_WORDS:
        return False
    return None


@lru_cache(maxsize=4096)
def is_diagnosis(label: str) -> bool:
    """Return whether `label` is a recognised diagnosis, or mentions melanoma."""
    return is_melanoma(label) is not None or mentions_melanoma(label)


def may_be_melanoma(label: str) -> bool:
    """Return whether an unrecognised label has words associated with melanoma, such as `in situ` or `suspicious`."""
    words = set(split_words(label))
    return mentions_melanoma(label) or bool(words & UNCERTAINTY_WORDS) or (bool(words) and words <= MELANOMA_QUALIFIERS)
