"""Detecting the columns that identify a patient, a case or a lesion.

An ambiguous column counts as an identifier: groups that are too large slightly reduce the precision of the results,
whereas groups that are too small cause data leakage between folds. Each column is classified by its name and values
alone, so no other column can change the result.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal

from dermbof.datasets.diagnoses import is_diagnosis
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.records import Record, check_unambiguous
from dermbof.datasets.table import normalize_column_name

IdentifierKind = Literal["patient", "case", "lesion", "named", "inferred"]
"""What an identifier column identifies.

`named` is a column of `dataset.group` that is not detected as a patient, case or lesion column. `inferred` is a column
with an unrecognised name whose values resemble codes and repeat.
"""
PATIENT_DIRECTORY = "patient_folder"
"""The derived column that holds the name of an image's patient directory."""
PATIENT_IN_NAME = "patient_in_name"
"""The derived column that holds the patient prefix of a file name such as `P01_left.jpg`."""
PATIENT_IN_DICOM = "patient_in_dicom"
"""The derived column that holds the PatientID of a DICOM header."""
FILE_NAME_PSEUDO_COLUMN = "the file's name"
"""The pseudo-column of a group key that is derived from an image's file name."""
GROUP_COLUMN_DISPLAY_NAMES = {
    FILE_NAME_PSEUDO_COLUMN: "original file name",
    PATIENT_DIRECTORY: "patient folder",
    PATIENT_IN_NAME: "patient in the file name",
    PATIENT_IN_DICOM: "DICOM PatientID",
}

MIN_DISTINCT_VALUES = 5
"""A column with an ambiguous name is an identifier only if it has at least this many distinct values."""
MAX_GROUP_FRACTION = 0.25
"""A column with an ambiguous name is not a patient identifier if one value has a larger fraction of the rows."""
MAX_MEAN_GROUP_SIZE = 30
"""A column with an unknown name is a category if it has more images per value on average."""
SMALL_GROUP_SIZE = 3
MIN_LARGE_GROUP_COUNT = 12
"""With over `SMALL_GROUP_SIZE` images per value on average, an inferred identifier needs this many distinct values."""
MEASUREMENT_SAMPLE_SIZE = 1000

_NUMBER_WORDS = (
    "(id|ids|no|nr|n|num|number|nummer|numero|code|key|ref|uid|uuid|identifier|hash|pseudonym|index|idx|name)"
)
_PATIENT_WORDS = "patient(e|en)?|pacienti?e|paziente|pacjent|пациент|患者|subject|participant|proband"
_WORDS_BY_KIND: dict[IdentifierKind, str] = {
    "patient": f"{_PATIENT_WORDS}|pat|pt|subj|person|individual|client|(medical)?record|chart|dossier|nhs",
    "case": "case|fall|caso|accession",
    "lesion": "lesione?|lasion|laesion|lesao|mole",
}
_NAME_PREFIX = f"(anon(ymi[sz]ed|ymous)?|pseudo|hashed|unique|study|internal|original)?({_NUMBER_WORDS}(de|of|du)?)?"
_PATIENT_COLUMN = re.compile(
    f"patient(folder|inname|indicom)?|(patient)?mrn{_NUMBER_WORDS}?|pid|uhid|nhc|ipp|hospital(no|nr|number)"
)
_PERSON_NAME_COLUMN = re.compile("(sur|last|family|full)?name")
_ATTRIBUTE_WORD = re.compile(
    "(^|_)(age|sex|dx)(_|$)|gender|icd|snomed|diagnos|histolog|morpholog|class|fold|split|zip|post|(?<!candi)date|time"
    "|year|size|stage|sheet|score|(?<!ac)(?<!en)count|width|height|weight|mitos|type|history|city|visit|batch"
    "|area|perimeter|diameter|length|volume|thickness|pixel|bytes"
)
"""In a column name, these mark an attribute of an image or a patient, as opposed to an identifier."""
_ACQUISITION_WORD = re.compile(
    "site|location|cent(er|re)|clinic|hospital|device|camera|scanner|doctor|operator|reader|rater"
)
"""Words for sites, devices and staff, whose values many patients share.

A column with such a name is an identifier only if it has few images per value: `Hospital ID` can be the hospital's
patient number.
"""
_IDENTIFIER_WORD = re.compile(r"(^|_)(no|nr|num|number|nummer|code|key|id|uid|uuid|guid)$|^id_")
_PLACEHOLDERS = frozenset("none anonymous anonymized anonymised anon x".split())
_PATIENT_FILE_NAME = re.compile(r"((?:p|pt|pat|patient|subj|subject|case|lesion|mrn)[-_ ]?\d+)[-_ (].*", re.IGNORECASE)
_TUMOR_STAGE = re.compile(r"p?t(is|\d[ab]?)", re.IGNORECASE)
_TEXT_WITH_DIGIT = re.compile(r".*\d.*")
_NON_INTEGER_NUMBER = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?")
_DATE_VALUE = re.compile(r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}.*|(19|20)\d\d[01]\d[0-3]\d")
_CODE_VALUE = re.compile(r"[^\W\d_]{1,12}[\W_]?\d{2,}[\w\-/]*|\d{5,}|[0-9a-fA-F-]{12,}")


def strip_column_suffix(column: str) -> str:
    """Return the column's name without the suffix that dermbof adds after a space, as in `patient_folder 2`."""
    return column.partition(" ")[0]


def get_plain_name(column: str) -> str:
    """Return the result of `strip_column_suffix` without accents and separators."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", strip_column_suffix(column)))


def _convert_to_snake_case(header: str) -> str:
    return normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header))


@lru_cache(maxsize=1024)
def _classify_column_name(column: str) -> tuple[IdentifierKind | None, bool]:
    """Return the kind of identifier that the name `column` suggests, and whether the name alone is conclusive."""
    name = get_plain_name(column)
    if _PATIENT_COLUMN.fullmatch(name):
        return "patient", True
    for kind, words in _WORDS_BY_KIND.items():
        if re.fullmatch(f"{_NAME_PREFIX}({words}){_NUMBER_WORDS}*", name) and name != "ptn":
            # `case` may distinguish cases from controls, and `lesion_code` may be a diagnosis.
            ambiguous_pattern = f"({words})" if kind == "patient" else f"({words})(code|name)?"
            return kind, not re.fullmatch(ambiguous_pattern, name)
    mentions_patient = re.search(f"{_PATIENT_WORDS}|mrn", name) and not _ATTRIBUTE_WORD.search(column)
    if mentions_patient or _PERSON_NAME_COLUMN.fullmatch(name):
        return "patient", False
    return None, False


def parse_patient_from_name(image_stem: str) -> str:
    """Return the identifier at the start of a stem such as `P01_left`, or an empty string."""
    match = _PATIENT_FILE_NAME.fullmatch(image_stem)
    return match[1] if match else ""


def is_identifier_name(column: str) -> bool:
    """Return whether the name `column` alone proves that the column is an identifier."""
    return get_identifier_kind(column) is not None


def get_identifier_kind(column: str) -> IdentifierKind | None:
    """Return the kind of identifier that the name `column` alone proves, or None."""
    kind, is_conclusive = _classify_column_name(column)
    return kind if is_conclusive else None


@lru_cache(maxsize=4096)
def normalize_identifier(value: str) -> str:
    """Return the form in which identifiers are compared: `P-007` equals `p7`, but `1-12` differs from `11-2`.

    An unknown value or a placeholder such as `anonymous` becomes an empty string.
    """
    text = normalize_label(value)
    if re.fullmatch(r"\d+\.\d+", text):
        return text
    if text in _PLACEHOLDERS:
        return ""
    return "-".join(token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\W\d_]+", text))


def _has_many_small_groups(value_counts: Counter[str]) -> bool:
    """Return whether there are at least `MIN_DISTINCT_VALUES` values, none in over `MAX_GROUP_FRACTION` of the rows."""
    if len(value_counts) < MIN_DISTINCT_VALUES:
        return False
    return max(value_counts.values()) <= MAX_GROUP_FRACTION * value_counts.total()


def _matches_majority(pattern: re.Pattern[str], distinct_values: Collection[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(value)) for value in distinct_values) > len(distinct_values)


def _count_known_values(records: Sequence[Record], column: str) -> Counter[str]:
    value_counts = Counter(record.labels.get(column, "") for record in records)
    return Counter({value: count for value, count in value_counts.items() if normalize_label(value)})


def _detect_kind_by_name(records: Sequence[Record], column: str, snake_case_name: str) -> IdentifierKind | None:
    """Return the kind that the column's name proves, or that it suggests and the values confirm."""
    if kind := get_identifier_kind(column):
        return kind
    kind, _ = _classify_column_name(snake_case_name)
    if kind is None:
        return None
    check_unambiguous(records, column)
    value_counts = _count_known_values(records, column)
    if len(value_counts) < MIN_DISTINCT_VALUES:
        return None
    if kind == "patient":  # The column `pT` can be the tumour stage.
        is_confirmed = _has_many_small_groups(value_counts) and not _matches_majority(_TUMOR_STAGE, value_counts)
    else:
        are_diagnoses = len(value_counts) < 20 and all(map(is_diagnosis, value_counts))
        is_confirmed = _matches_majority(_TEXT_WITH_DIGIT, value_counts) and not are_diagnoses
    return kind if is_confirmed else None


def _has_measurements(records: Sequence[Record], column: str) -> bool:
    values = filter(None, (record.labels.get(column, "") for record in records))
    return _matches_majority(_NON_INTEGER_NUMBER, set(islice(values, MEASUREMENT_SAMPLE_SIZE)))


def _has_repeated_codes(records: Sequence[Record], column: str, snake_case_name: str) -> bool:
    """Return whether `column` has many distinct values, some of which repeat, and its name or values suggest ids."""
    if _ATTRIBUTE_WORD.search(snake_case_name) or _has_measurements(records, column):
        return False
    value_counts = _count_known_values(records, column)
    if not _has_many_small_groups(value_counts):
        return False
    mean_group_size = value_counts.total() / len(value_counts)
    if not 1 < mean_group_size <= MAX_MEAN_GROUP_SIZE:
        return False
    may_be_category = len(value_counts) < MIN_LARGE_GROUP_COUNT or _ACQUISITION_WORD.search(column)
    if mean_group_size > SMALL_GROUP_SIZE and may_be_category:
        return False
    if _IDENTIFIER_WORD.search(snake_case_name):
        return True
    return _matches_majority(_CODE_VALUE, value_counts) and not _matches_majority(_DATE_VALUE, value_counts)


def find_identifier_columns(
    records: Sequence[Record],
    columns: Collection[str],
    configured_columns: Collection[str],
    original_headers: Mapping[str, str],
) -> dict[str, IdentifierKind]:
    """Return the kind of each of `columns` that is an identifier.

    Parameters
    ----------
    records : sequence of Record
        The records of one dataset, sorted by id.
    columns : collection of str
        The candidates.
    configured_columns : collection of str
        The columns of `dataset.group`, which are always identifiers.
    original_headers : mapping of str to str
        The original header of each column.

    Raises
    ------
    InputError
        If an identifier has an ambiguous value.
    """
    kinds: dict[str, IdentifierKind] = {}
    for column in sorted(columns):
        base_name = strip_column_suffix(column)
        snake_case_name = _convert_to_snake_case(original_headers.get(base_name, base_name))
        if kind := _detect_kind_by_name(records, column, snake_case_name):
            kinds[column] = kind
        elif base_name in configured_columns:
            kinds[column] = "named"
        elif _has_repeated_codes(records, column, snake_case_name):
            kinds[column] = "inferred"
    for column in kinds:
        check_unambiguous(records, column)
    return kinds


def is_numbered_per_parent(pairs: Collection[tuple[str, str]]) -> bool:
    """Return whether the values of distinct (parent, value) `pairs` restart for each parent, such as a patient.

    If the numbering restarts, its first number occurs under many parents. In contrast, a typing error in a parent id
    gives a value only two parents.
    """
    parent_count = len({parent for parent, _ in pairs})
    max_parents_per_value = max(Counter(value for _, value in pairs).values(), default=0)
    is_majority = max_parents_per_value > max(1, parent_count / 2)
    return is_majority or max_parents_per_value >= max(MIN_DISTINCT_VALUES, parent_count / 5)
