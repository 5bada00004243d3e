"""The config model of the `dataset` key."""

from collections.abc import Iterable, Mapping, Set
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dermbof.core.component import ConfigModel, ensure_list

AUTOMATIC_MASK = "auto"
"""The value of `dataset.masks` and `Record.mask` that selects automatic segmentation."""
FULL_IMAGE_MASK = "whole"
"""The value of `dataset.masks` and `Record.mask` that selects every pixel of the image."""
Names = Annotated[tuple[str, ...], BeforeValidator(ensure_list)]


def _coerce_column_values(value: Any) -> list[Any]:
    """Convert a value of `where`, or any collection of values, to a list. None stands for a blank cell."""
    if isinstance(value, Set):
        value = sorted(value, key=str)
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    items = list(value) if is_collection else [value]
    return ["" if item is None else str(item) if isinstance(item, bool) else item for item in items]


SelectedValues = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_coerce_column_values)]


class DatasetConfig(ConfigModel):
    """The location of one dataset, and the options for reading it."""

    path: str = Field(
        min_length=1, description="The directory of a release, a directory with a subdirectory per class, or a table."
    )
    root: str | None = Field(
        None, description="The directory from which a table's relative paths start. By default, the table's directory."
    )
    images: str | None = Field(None, description="The directory in which to search for images.")
    masks: str | None = Field(
        None,
        description="A directory of masks, or a COCO file. `auto` segments every image; `whole` uses the full "
        "image, as for tiles.",
    )
    sheet: Names = Field((), description="The workbook's sheets to read. By default, all visible ones.")
    id: str | None = Field(None, description="The column of ids.")
    image: str | None = Field(None, description="The column of image paths or names.")
    mask: str | None = Field(None, description="The column of mask paths or names.")
    where: dict[str, SelectedValues] = Field(
        {}, description="Maps a column to the values to keep. A row is used if it matches in every listed column."
    )
    group: Names = Field(
        (), description="Additional grouping columns. Images with the same value in one of them share a fold."
    )
    not_group: Names = Field((), description="Columns, including `patient_folder`, not to treat as identifiers.")
    blank_ids: Literal["above", "unknown"] | None = Field(
        None,
        description="How a blank patient or lesion id is read: `above` copies the id of the previous row; `unknown` "
        "treats it as missing.",
    )
    numbering: Literal["shared", "separate"] | None = Field(
        None, description="Whether equal ids denote the same patient across datasets and splits. By default they do."
    )
    image_type: Names = Field(
        (),
        description="The values of `image_type` to use, or `all`. By default, a data set with several types is "
        "restricted to its dermoscopic images.",
    )
    bit_depth: int | None = Field(
        None,
        ge=8,
        le=16,
        description="The bit depth of 16-bit files that do not declare one. By default, the smallest depth that "
        "holds all their values.",
    )
    encoding: str | None = Field(None, description="The table's text encoding, if it is not recognised.")
    missing: Literal["error", "skip"] = Field(
        "error", description="`skip` excludes and reports rows whose image is missing."
    )

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | int) else value


DatasetConfigs = Annotated[tuple[DatasetConfig, ...], BeforeValidator(ensure_list)]
