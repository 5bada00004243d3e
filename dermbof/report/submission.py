"""The submission format of Task 3 of the ISIC 2018 challenge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets.diagnoses import split_words
from dermbof.io.csv_files import format_csv_lines
from dermbof.models.fitted import FittedPipeline

MIN_CLASS_COUNT = 3
DIAGNOSES_BY_CODE = {
    "MEL": ("melanoma",),
    "NV": ("nevus", "melanocytic nevus", "melanocytic nevi"),
    "BCC": ("basal cell carcinoma",),
    "AKIEC": ("actinic keratosis", "actinic keratoses"),
    "BKL": ("benign keratosis", "pigmented benign keratosis"),
    "DF": ("dermatofibroma",),
    "VASC": ("vascular lesion", "vascular lesions"),
}
"""The challenge's column codes in submission order, each with the other class names that match it."""


@dataclass(frozen=True)
class Submission:
    """A formatter of `submission.csv`. `class_by_code` maps the challenge's columns to a model's class names."""

    class_by_code: dict[str, str]

    @classmethod
    def from_model(cls, model: FittedPipeline) -> "Submission":
        """Match the classes of `model` to the challenge's columns.

        Raises
        ------
        InputError
            If `model` classifies tiles, has fewer than `MIN_CLASS_COUNT` classes, or has a class that matches no column
            or the same column as another class.
        """
        code_by_name = {name: code for code, names in DIAGNOSES_BY_CODE.items() for name in (code.lower(), *names)}
        class_by_code = {code_by_name.get(" ".join(split_words(name)), ""): name for name in model.classes}
        has_distinct_codes = "" not in class_by_code and len(class_by_code) == len(model.classes)
        if not has_distinct_codes or len(model.classes) < MIN_CLASS_COUNT or model.state.tile_side:
            raise InputError(
                f"--format isic requires a lesion classifier whose classes are {MIN_CLASS_COUNT} or more of "
                f"{format_truncated_list(DIAGNOSES_BY_CODE)}. This model has the classes "
                f"{format_truncated_list(model.classes)}. To rename them, set target.classes in training."
            )
        return cls(class_by_code)

    def _get_scores(self, row: dict[str, Any]) -> list[float]:
        """Return the balanced scores, since the challenge predicts by argmax. They are 0 for an unscored image."""
        scores = dict.fromkeys(DIAGNOSES_BY_CODE, 0.0)
        if row["called"] is not None:
            scores |= {code: row[f"balanced_score_{name}"] for code, name in self.class_by_code.items()}
        return list(scores.values())

    def format_lines(self, rows: Sequence[dict[str, Any]]) -> Iterator[str]:
        """Yield the text of `submission.csv` for the `rows` of `predictions.csv`."""
        return format_csv_lines(["image", *DIAGNOSES_BY_CODE], ([row["id"], *self._get_scores(row)] for row in rows))
