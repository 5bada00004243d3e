"""Inferring the split, class and patient of each image from the names of its directories.

A label path is the list of an image's directory names below the root, as `select_label_directories` filters it.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dermbof.datasets.diagnoses import MELANOMA_QUALIFIERS, is_diagnosis, is_melanoma, split_words
from dermbof.datasets.identifiers import is_numbered_per_parent
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.layouts import select_melanoma_rule
from dermbof.datasets.metadata_table import MetadataRow

MAX_IMAGES_PER_PATIENT = 100
"""A directory with more images is a patient only if its name or its sibling directories suggest so."""
MAX_PATIENT_FRACTION = 0.2
"""The same limit as `MAX_IMAGES_PER_PATIENT`, as a fraction of all images. The lower of the two applies."""
MAX_CATEGORY_COUNT = 12
"""If one depth has more distinct directory names than this, they are not categories such as classes or years."""
MAX_YEAR_COUNT = 8
MIN_IMAGES_PER_YEAR = 10
"""Names such as `2003` are years if they number at most `MAX_YEAR_COUNT`, or have more images than this on average."""
_SPLIT_DIRECTORY = re.compile(
    r"(train|training|val|valid|validation|test|testing)([-_ ]?(set|data|images))?", re.IGNORECASE
)
_STORAGE_DIRECTORY = re.compile(
    r"(.*[\W_])?(part|batch|fold|chunk)[\W_]*\d+|(dermoscopic|dermoscopy|images?|imgs?|photos?|pictures?|jpe?g|png|dicom"
    r"|dcim|raw|originals?|data|(no|with|without)[\W_]masks?)|(19|20)\d\d[-_.]\d\d([-_.]\d\d)?"
)
"""Shards, file types and dates, which organise storage and identify no patient."""
_CATEGORY_WORDS = frozenset(
    """back face arm leg scalp chest trunk torso head neck hand foot palm sole abdomen ear nail genital extremity
    jan feb mar apr may jun jul aug sep oct nov dec january february march april june july august september october
    november december dermlite heine fotofinder molemax canon nikon sony iphone polarized polarised camera device site
    clinic hospital center centre
    junctional compound dermal intradermal congenital dysplastic atypical blue common
    nodular acral superficial""".split()
)
"""Body sites, months, devices and subtypes."""
_PATIENT_NUMBER = re.compile(r"(p|pt|pat|patient|subj|subject|mrn)[\W_]*\d+", re.IGNORECASE)
_CASE_NUMBER = re.compile(r"(case|lesion|id)[\W_]*\d+")


def get_relative_directories(root: Path, image: str) -> list[str]:
    """Return the directory names between `root` and `image`, which must be below it."""
    return image.removeprefix(str(root)).strip(os.sep).split(os.sep)[:-1]


def find_split_name(directories: Sequence[str]) -> str:
    """Return the split, such as `train`, that the first matching directory names, or an empty string."""
    return next((match[1] for match in map(_SPLIT_DIRECTORY.fullmatch, directories) if match), "")


def select_label_directories(directories: Sequence[str]) -> list[str]:
    """Return the directory names that can be a class or a patient."""
    return [name for name in directories if name and name.lower() != "images" and not _SPLIT_DIRECTORY.fullmatch(name)]


def _are_diagnoses(names: set[str]) -> bool:
    """Return whether at least half of `names` are distinct diagnoses.

    `mel_001` and `mel_002` count once, and one match is not enough, because a patient can have a name such as Reed.
    """
    diagnoses = {
        tuple(split_words(name))
        for name in names
        if is_diagnosis(name) or (name.replace("_", "").isalpha() and set(split_words(name)) <= MELANOMA_QUALIFIERS)
    }
    return 2 * len(diagnoses) >= len(names)


def get_labels_at_depth(paths: Sequence[list[str]], depth: int) -> set[str]:
    """Return the distinct normalized labels at index `depth` of the label paths."""
    return {normalize_label(path[depth]) for path in paths if len(path) > depth} - {""}


def _are_diagnoses_with_melanoma(names: set[str]) -> bool:
    return len(names) > 1 and any(map(is_melanoma, names)) and _are_diagnoses(names)


def find_diagnosis_depth(paths: Sequence[list[str]]) -> int:
    """Return the first depth at which the label paths are diagnoses that include melanoma, or else 0."""
    for depth in range(max(map(len, paths), default=0)):
        if _are_diagnoses_with_melanoma(get_labels_at_depth(paths, depth)):
            return depth
    return 0


def has_diagnosis_directories(paths: Sequence[list[str]]) -> bool:
    """Return whether one level of the label paths consists of diagnoses that include melanoma."""
    return _are_diagnoses_with_melanoma(get_labels_at_depth(paths, find_diagnosis_depth(paths)))


def add_class_columns(rows: Sequence[MetadataRow], paths: Sequence[list[str]]) -> dict[str, set[str]]:
    """Add the columns `class`, `label`, `diagnosis` and `subfolder` to rows that lack them, and derive `melanoma`.

    Parameters
    ----------
    rows : sequence of MetadataRow
    paths : sequence of list of str
        The label path of each row.

    Returns
    -------
    dict of str to set of str
        The entries for `Dataset.derived_from`.
    """
    depth = find_diagnosis_depth(paths)
    for row, path in zip(rows, paths, strict=True):
        top_directory, *subdirectories = path or [""]
        row.labels.setdefault("class", top_directory)
        row.labels.setdefault("label", top_directory)
        row.labels.setdefault("diagnosis", path[depth] if len(path) > depth else top_directory)
        row.labels.setdefault("subfolder", "/".join(subdirectories))
    derived_from = {"class": {"label", "diagnosis", "subfolder"} if depth else {"label", "diagnosis"}}
    rule = select_melanoma_rule(frozenset(normalize_label(row.labels["diagnosis"]) for row in rows) - {""})
    has_non_melanoma_cancers = any(
        path[0].lower() == "malignant" and is_melanoma(path[1]) is False for path in paths if len(path) > 1
    )
    if rule and (depth or not has_non_melanoma_cancers):
        for row in rows:
            row.apply_rule("melanoma", rule, derived_from.setdefault("melanoma", set()))
    return derived_from


def _select_patient_names(names: Sequence[str], total_image_count: int) -> set[str]:
    """Return the case-folded directory names that are inferred to be patients, among those at one depth.

    `names` has one entry per image: the name of its directory at that depth.
    """
    image_counts = Counter(name.casefold() for name in names)
    directory_count = len(image_counts)
    if _are_diagnoses(set(image_counts)):
        return set()
    if 2 * sum(bool(_CATEGORY_WORDS.intersection(split_words(name))) for name in image_counts) > directory_count:
        return set()
    are_years = all(re.fullmatch(r"(19|20)\d\d", name) for name in image_counts) and (
        directory_count <= MAX_YEAR_COUNT or len(names) > MIN_IMAGES_PER_YEAR * directory_count
    )
    case_names = set(filter(_CASE_NUMBER.fullmatch, image_counts))
    if directory_count <= MAX_CATEGORY_COUNT and not case_names and are_years:
        return set()
    max_image_count = min(MAX_IMAGES_PER_PATIENT, MAX_PATIENT_FRACTION * total_image_count)
    small_names = {name for name, count in image_counts.items() if count <= max_image_count}
    if len(small_names) > MAX_CATEGORY_COUNT and 10 * len(small_names) >= 9 * directory_count:
        return set(image_counts)  # The few large directories are patients with many images.
    patient_names = small_names | case_names
    return patient_names if 2 * len(patient_names) > directory_count else set()


def find_patient_directories(paths: Sequence[list[str]]) -> list[list[str]]:
    """Return, for each label path, every directory that is inferred to be a patient or a lesion.

    A directory qualifies by a name such as `patient 7`, or if its depth has many directories with few images each that
    are not named after a category. Every depth is examined, so patients are still found below an additional parent
    directory. Names that restart in each patient's directory, such as `visit 1`, are ignored.
    """
    paths = [[name for name in path if not _STORAGE_DIRECTORY.fullmatch(name.lower())] for path in paths]
    directories = [list(filter(_PATIENT_NUMBER.fullmatch, path)) for path in paths]
    for depth in range(max(map(len, paths), default=0)):
        names = {index: path[depth] for index, path in enumerate(paths) if len(path) > depth}
        patient_names = _select_patient_names(list(names.values()), len(paths))
        pairs = {(directories[index][0], name.casefold()) for index, name in names.items() if directories[index]}
        has_few_names = len({name for _, name in pairs}) <= len({parent for parent, _ in pairs})
        is_restarting = has_few_names and is_numbered_per_parent(pairs)
        for index, name in names.items():
            if directories[index] and is_restarting:
                continue
            if name.casefold() in patient_names and name not in directories[index]:
                directories[index].append(name)
    return directories
