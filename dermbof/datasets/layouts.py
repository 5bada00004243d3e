"""The layouts of the public releases' label tables, and the rules that derive standard labels from them.

A release is a published dataset, such as PH2 or ISIC 2019, and a layout is the set of columns of one of its tables. A
layout is detected by its columns, so directories and files can be renamed, moved or flattened.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from dermbof.datasets.diagnoses import is_diagnosis, is_melanoma, may_be_melanoma, mentions_melanoma
from dermbof.datasets.labels import normalize_label

Row = Mapping[str, str]
IMAGE_COLUMNS = ("image", "image_path", "image_file", "filename", "file_name", "file", "path")
ID_COLUMNS = ("id", "image_id", "isic_id", "image_name", "name")


class LabelRule(NamedTuple):
    """A function that derives a label from a row, with the columns to name in its messages."""

    derive_label: Callable[[Row], str | None]
    """Returns the label, an empty string if it is unknown, or None if it is ambiguous."""
    source_column: str = ""
    validation_column: str = ""
    """If set, a result of None means that this column contradicts `source_column`."""


@dataclass(frozen=True)
class Layout:
    """The format of a release's table. A table matches if it has `key_column` and all of `columns`."""

    name: str
    key_column: str
    """The column that identifies each image or lesion."""
    columns: tuple[str, ...]
    rules: Mapping[str, LabelRule] = field(default_factory=dict)
    """The rule for each derived label, in order of application. A rule can read the labels of earlier rules.

    A rule does not overwrite a column that the user added to the table.
    """
    key_pattern: str = ".*"
    """Rows whose key does not match, such as those of a legend, are skipped."""
    file_name: str | None = None
    """The required file name, if the columns are not distinctive. The rules then overwrite any column."""
    withdrawn_image_count: int = 0
    """The number of test images that the release lists but does not contain."""
    has_shard_directories: bool = False
    """Whether the release splits its images into small directories, which must not be interpreted as patients."""


def create_mapping_rule(column: str, mapping: Mapping[str, str]) -> LabelRule:
    """Create a rule that translates the label in `column` by `mapping`, and keeps any other label."""

    def derive_label(row: Row) -> str:
        label = normalize_label(row[column])
        return mapping.get(label, label)

    return LabelRule(derive_label, column)


def _find_marked_column(row: Row, columns: list[str], default: str) -> str:
    """Return the name of the only one of `columns` whose value is 1 or x.

    Return `default` if all values are 0, and an empty string in any other case.
    """
    values = [normalize_label(row.get(column, "0")) for column in columns]
    marked_columns = [column for column, value in zip(columns, values, strict=True) if value in ("1", "x")]
    if len(marked_columns) == 1:
        return marked_columns[0]
    return default if set(values) == {"0"} else ""


def create_one_hot_rule(*columns: str, default: str = "") -> LabelRule:
    """Create a rule that decodes the one-hot `columns`: the label is the name of the column whose value is 1 or x.

    If all of `columns` are 0, the other columns that are named after a diagnosis are decoded too. If these are also 0,
    the label is `default`.
    """

    def derive_label(row: Row) -> str:
        marked_column = _find_marked_column(row, list(columns), "none")
        if marked_column != "none":
            return marked_column
        return _find_marked_column(row, [*columns, *filter(is_diagnosis, row.keys() - set(columns))], default)

    return LabelRule(derive_label)


def _derive_isic_diagnosis(row: Row) -> str:
    """Decode ISIC's one-hot columns. UNK, in the 2019 test set, is a known diagnosis outside the training classes."""
    diagnosis = create_one_hot_rule(*_ISIC_CLASSES, "unk").derive_label(row)
    return "other (unk)" if diagnosis == "unk" else diagnosis or ""


def _format_binary_label(value: bool | None) -> str | None:
    return None if value is None else str(int(value))


def create_melanoma_rule(column: str) -> LabelRule:
    """Create a rule that gives 1 or 0 by the diagnosis in `column`, and an empty label if there is none."""
    return LabelRule(
        lambda row: normalize_label(row[column]) and _format_binary_label(is_melanoma(row[column])), column
    )


@lru_cache(maxsize=16)
def select_melanoma_rule(classes: frozenset[str]) -> LabelRule | None:
    """Return the rule that derives `melanoma` from `diagnosis`, or None if none of `classes` mentions melanoma.

    `classes` are the distinct values of `diagnosis`, which come from directory names or one-hot columns. If they are
    exactly `benign` and `malignant`, the second counts as melanoma.
    """
    melanoma_classes = {"malignant"} if classes == {"benign", "malignant"} else set(filter(is_melanoma, classes))
    other_classes = classes - melanoma_classes
    if melanoma_classes and len(other_classes) == 1 and not may_be_melanoma(*other_classes):
        # A single other class is the negative one, regardless of its name.
        return create_mapping_rule(
            "diagnosis", dict.fromkeys(melanoma_classes, "1") | dict.fromkeys(other_classes, "0")
        )
    return create_melanoma_rule("diagnosis") if any(map(mentions_melanoma, classes)) else None


def _create_validated_melanoma_rule(column: str) -> LabelRule:
    """Create a rule that copies the binary `column`, and gives None where it contradicts `diagnosis`.

    A clinic's table can have a release's column names, but use 1 for any cancer.
    """

    def derive_label(row: Row) -> str | None:
        label = normalize_label(row[column])
        expected_label = _format_binary_label(is_melanoma(row.get("diagnosis", "")))
        return label if not label or expected_label in (None, label) else None

    return LabelRule(derive_label, column, validation_column="diagnosis")


def _create_hierarchy_melanoma_rule(prefix: str) -> LabelRule:
    """Create the `melanoma` rule for ISIC's diagnosis hierarchy, the columns `<prefix>_1` to `<prefix>_3`.

    Melanoma is named at level 2 or 3. If a row has only level 1, `benign` gives 0 and any other value is unknown.
    """

    def derive_label(row: Row) -> str | None:
        levels = [normalize_label(row.get(f"{prefix}_{level}", "")) for level in (2, 3)]
        diagnosis = normalize_label(row.get("diagnosis", ""))
        top_level = (row.get(f"{prefix}_1", "") or row.get("benign_malignant", "")).lower()
        if levels[0].startswith("malignant melanocytic") or any(map(is_melanoma, [*levels, diagnosis])):
            return "1"
        if top_level == "benign":
            return "0"
        if top_level.startswith("indeterminate") and "melanocytic" in "".join([*levels, diagnosis]):
            return ""
        names = [name for name in (*levels, diagnosis) if name and not name.startswith("collision")]
        if not names or diagnosis in ("aimp", "atypical melanocytic proliferation"):
            return ""
        is_other_archive_category = "proliferation" in names[0] and "melanom" not in " ".join(names)
        return "0" if is_other_archive_category else _format_binary_label(is_melanoma(names[-1]))

    return LabelRule(derive_label, "diagnosis")


def _create_hierarchy_rules(prefix: str) -> dict[str, LabelRule]:
    def get_most_specific_diagnosis(row: Row) -> str:
        columns = ("diagnosis", f"{prefix}_3", f"{prefix}_2", f"{prefix}_1", "benign_malignant")
        return next((row[column] for column in columns if row.get(column)), "")

    return {"melanoma": _create_hierarchy_melanoma_rule(prefix), "diagnosis": LabelRule(get_most_specific_diagnosis)}


def _derive_roboflow_class(row: Row) -> str:
    """Decode Roboflow's one-hot columns, which are all columns except `filename`."""
    return _find_marked_column(row, [column for column in row if column != "filename"], "").replace("_", " ")


def _derive_roboflow_melanoma(row: Row) -> str | None:
    classes = {normalize_label(column.replace("_", " ")) for column in row.keys() - {"filename", "class", "diagnosis"}}
    rule = select_melanoma_rule(frozenset(classes - {""}))
    return rule.derive_label(row) if rule else ""


def _create_ph2_criterion_rules(*columns: str) -> dict[str, LabelRule]:
    names = ("asymmetry", "pigment_network", "dots_globules", "streaks", "regression", "blue_whitish_veil")
    codes = {"a": "absent", "p": "present", "t": "typical", "at": "atypical"}
    return {name: create_mapping_rule(column, codes) for name, column in zip(names, columns, strict=True)}


_PH2_CLASSES = ("common_nevus", "atypical_nevus", "melanoma")
_PH2_TEXT_COLUMNS = (
    "asymmetry",
    "pigment_network",
    "dots_globules",
    "streaks",
    "regression_areas",
    "blue_whitish_veil",
)
_PH2_WORKBOOK_COLUMNS = (
    "asymmetry_0_1_2",
    "pigment_network_at_t",
    "dots_globules_a_at_t",
    "streaks_a_p",
    "regression_areas_a_p",
    "blue_whitish_veil_a_p",
)
_MELANOMA_RULES = {"melanoma": create_melanoma_rule("diagnosis")}
_ISIC_CLASSES = ("mel", "nv", "bcc", "akiec", "ak", "bkl", "df", "vasc", "scc")
_MILK_CLASSES = ("akiec", "bcc", "ben_oth", "bkl", "df", "inf", "mal_oth", "mel", "nv", "sccka", "vasc")
ISIC_2016_COLUMNS = ["isic_2016_image", "benign_malignant"]
"""The column names for the tables of ISIC 2016, which have no header."""

LAYOUTS = (
    Layout(
        "PH2",
        "name",
        ("clinical_diagnosis", *_PH2_TEXT_COLUMNS),
        {"diagnosis": create_mapping_rule("clinical_diagnosis", dict(zip("012", _PH2_CLASSES, strict=True)))}
        | _MELANOMA_RULES
        | _create_ph2_criterion_rules(*_PH2_TEXT_COLUMNS),
        r"IMD\d+",
    ),
    Layout(
        "PH2",
        "image_name",
        _PH2_CLASSES + _PH2_WORKBOOK_COLUMNS,
        {"diagnosis": create_one_hot_rule(*_PH2_CLASSES)}
        | _MELANOMA_RULES
        | _create_ph2_criterion_rules(*_PH2_WORKBOOK_COLUMNS),
        r"IMD\d+",
    ),
    Layout(
        "ISIC 2016",
        ISIC_2016_COLUMNS[0],
        ("benign_malignant",),
        {
            "benign_malignant": create_mapping_rule("benign_malignant", {"0": "benign", "1": "malignant"}),
            "melanoma": create_mapping_rule("benign_malignant", {"benign": "0", "malignant": "1"}),
        },
    ),
    Layout(
        "ISIC 2017",
        "image_id",
        ("melanoma", "seborrheic_keratosis"),
        {
            "diagnosis": create_one_hot_rule("melanoma", "seborrheic_keratosis", default="nevus"),
            "melanoma": LabelRule(lambda row: "1" if is_melanoma(row["diagnosis"]) else row["melanoma"], "diagnosis"),
        },
    ),
    Layout(
        "ISIC 2018 or 2019",
        "image",
        ("mel", "nv", "bcc"),
        {"diagnosis": LabelRule(_derive_isic_diagnosis)} | _MELANOMA_RULES,
    ),
    Layout(
        "ISIC 2020", "image_name", ("patient_id", "target"), {"melanoma": _create_validated_melanoma_rule("target")}
    ),
    Layout(
        "ISIC 2020", "image_name_1", ("image_name_2",), {"duplicate_of": LabelRule(lambda row: row["image_name_2"])}
    ),
    Layout(
        "HAM10000",
        "image_id",
        ("lesion_id", "dx"),
        {"diagnosis": create_mapping_rule("dx", {}), "melanoma": create_melanoma_rule("dx")},
        withdrawn_image_count=1,
    ),
    Layout("ISIC Archive", "isic_id", ("diagnosis",), _create_hierarchy_rules("diagnosis")),
    Layout("ISIC Archive", "isic_id", ("diagnosis_1",), _create_hierarchy_rules("diagnosis")),
    Layout(
        "ISIC 2024",
        "isic_id",
        ("iddx_1", "target"),
        _create_hierarchy_rules("iddx") | {"malignant": create_mapping_rule("target", {})},
    ),
    Layout("ISIC 2024", "isic_id", ("iddx_1",), _create_hierarchy_rules("iddx")),
    Layout("ISIC 2024", "isic_id", ("target",), {"malignant": create_mapping_rule("target", {})}),
    Layout("ISIC 2024", "isic_id", ("malignant",)),
    Layout("MILK10k", "lesion_id", _MILK_CLASSES, {"diagnosis": create_one_hot_rule(*_MILK_CLASSES)} | _MELANOMA_RULES),
    Layout(
        "PAD-UFES-20",
        "img_id",
        ("diagnostic", "patient_id"),
        {
            "diagnosis": create_mapping_rule("diagnostic", {}),
            "melanoma": create_melanoma_rule("diagnostic"),
            "image_type": LabelRule(lambda _: "clinical"),
        },
    ),
    Layout(
        "Derm7pt",
        "derm",
        ("diagnosis", "seven_point_score"),
        _MELANOMA_RULES | {"lesion_id": LabelRule(lambda row: row.get("case_num", ""))},
        has_shard_directories=True,
    ),
    Layout(
        "Roboflow",
        "filename",
        (),
        {
            "class": LabelRule(_derive_roboflow_class),
            "diagnosis": create_mapping_rule("class", {}),
            "melanoma": LabelRule(_derive_roboflow_melanoma, "class"),
        },
        file_name="_classes.csv",
    ),
)


def detect_layout(columns: list[str], file_name: str) -> Layout | None:
    """Return the first of `LAYOUTS` that matches a table's columns and file name, or None."""
    candidates = (layout for layout in LAYOUTS if {layout.key_column, *layout.columns} <= set(columns))
    return next((layout for layout in candidates if layout.file_name in (None, file_name)), None)
