"""The descriptor whose features are columns of a table instead of image measurements."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from dermbof.datasets.config import Names
from dermbof.descriptors.base import Descriptor


class Columns(Descriptor):
    """Table columns, such as age, sex, site or external features. They may be numeric, categorical or incomplete."""

    reads_table: ClassVar[bool] = True
    columns: Names = Field((), alias="names", description="The column names. With `file`, all its columns by default.")
    file: str | None = Field(None, description="A table other than the data set's, with a row for each `id`.")
    categories: Names = Field((), description="Numeric columns to treat as categorical, such as a site code.")
    known_before_diagnosis: Names = Field((), description="Columns to exempt from the check for target leakage.")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not (self.columns or self.file):
            raise ValueError("the descriptor 'columns' requires 'names' or 'file'")
        return self

    def is_global(self) -> bool:
        return True
