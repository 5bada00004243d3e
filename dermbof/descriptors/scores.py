"""The descriptor that supplies the scores of a method that was trained outside dermbof."""

from typing import ClassVar

from pydantic import Field

from dermbof.descriptors.base import Descriptor


class Scores(Descriptor):
    """The out-of-fold scores of a method that was trained elsewhere, on the splits that `check` writes.

    Alone, they are reported unchanged, and only the threshold is fitted. With other entries, they are fused late.
    """

    reads_table: ClassVar[bool] = True
    has_decision_values: ClassVar[bool] = True
    file: str = Field(
        min_length=1,
        description="A table with `id`, `fold` and `score`, or with `score_<class>` for each of more than two classes.",
    )

    def is_global(self) -> bool:
        return True

    def get_display_name(self) -> str:
        return "external scores"
