"""The result of loading a dataset: a record for each image, and the inventory of all inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dermbof.core.errors import InputError, format_multiline_list
from dermbof.core.messages import Message
from dermbof.datasets.config import AUTOMATIC_MASK, FULL_IMAGE_MASK
from dermbof.datasets.inventory import InventoryEntry
from dermbof.datasets.segmenter import Segmenter

WHOLE_IMAGE = "whole image"
"""The `mask_kind` of a record whose mask is `FULL_IMAGE_MASK`, such as a tile."""
FALLBACK_MASK = "fallback"
"""The mask kind of a photograph of skin in which the segmenter found no lesion, and a fallback region is scored."""


@dataclass(frozen=True, slots=True)
class Record:
    """The files and metadata of one image."""

    id: str
    image: str
    """The image's path."""
    mask: str = AUTOMATIC_MASK
    """A path, `AUTOMATIC_MASK` or `FULL_IMAGE_MASK`."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The value of each metadata column, by normalized column name."""
    group_keys: dict[str, str] = field(default_factory=dict)
    """Maps each group key, such as `patientid=7`, to its source column. Records with a common key share a fold."""
    source_columns: dict[str, str] = field(default_factory=dict)
    """For each label that dermbof derived, the column from which it was derived."""
    ambiguities: dict[str, str] = field(default_factory=dict)
    """The error message for each unreliable label, by column. It is raised only if the column is used."""
    numbering_scope: str = ""
    """The table or split within which a patient number is known to be unique; empty if `dataset.numbering` is set."""
    lesion_key: str = ""
    """Equal for the images of one lesion; empty without a lesion identifier."""
    for_model_format_1: bool = False
    """Whether to compute the automatic mask and the skin colour as in the training of models of file format 1."""
    for_model_format_1_or_2: bool = False
    """Whether to decode the image and select skin pixels as in the training of models of file formats 1 and 2."""
    bit_depth: int | None = None
    """The significant bits per 16-bit sample, for a file that does not state them.

    The value comes from the config or a model, or is estimated from all images of the dataset.
    """
    source_index: int = 0
    """The index of the record's dataset among the concatenated datasets."""
    segmenter: Segmenter | None = None
    """The plug-in that computes an automatic mask, or None for the built-in segmenter."""

    @property
    def has_mask_file(self) -> bool:
        """Whether `mask` is a path."""
        return self.mask not in (AUTOMATIC_MASK, FULL_IMAGE_MASK)

    @property
    def mask_kind(self) -> str:
        """The mask's origin as result files name it: `given`, `automatic` or `whole image`."""
        return {AUTOMATIC_MASK: "automatic", FULL_IMAGE_MASK: WHOLE_IMAGE}.get(self.mask, "given")

    def list_files(self) -> list[str]:
        """Return the path of the image, and of the mask file if there is one."""
        return [self.image, self.mask] if self.has_mask_file else [self.image]


def assign_segmenter(records: Sequence[Record], segmenter: Segmenter) -> list[Record]:
    """Return `records`, whose automatic masks are computed by `segmenter`."""
    plugin = None if segmenter.is_builtin else segmenter
    return [record if record.segmenter is plugin else replace(record, segmenter=plugin) for record in records]


def list_ambiguities(records: Iterable[Record], column: str) -> list[str]:
    """Return the distinct messages about ambiguous values of `column`."""
    return list(dict.fromkeys(record.ambiguities[column] for record in records if column in record.ambiguities))


def check_unambiguous(records: Iterable[Record], column: str) -> None:
    """Raise InputError if a record has an ambiguous value in `column`."""
    if messages := list_ambiguities(records, column):
        raise InputError(format_multiline_list(f"The column '{column}' is required, but is ambiguous", messages, 5))


@dataclass
class Dataset:
    """The records of a dataset, and the diagnostics from loading it."""

    records: list[Record] = field(default_factory=list)
    """Sorted by id."""
    excluded: dict[str, str] = field(default_factory=dict)
    """The reason for each excluded image, by its id or file name."""
    errors: list[str] = field(default_factory=list)
    """Errors in individual rows or images, any of which prevents a run."""
    layouts: list[str] = field(default_factory=list)
    """The names of the detected layouts."""
    inventory: list[InventoryEntry] = field(default_factory=list)
    """An entry for every file, sheet and row."""
    messages: list[Message] = field(default_factory=list)
    """Information for the user on how the input was interpreted."""
    tables: list[str] = field(default_factory=list)
    """The paths of the tables that were used."""
    derived_from: dict[str, set[str]] = field(default_factory=dict)
    """For each label that dermbof derived, all columns that its rule read."""
    original_headers: dict[str, str] = field(default_factory=dict)
    """The header text of each column before normalization, by column name. Concatenated datasets do not keep it."""

    def add_derivations(self, derived_from: Mapping[str, set[str]]) -> None:
        """Add the source columns of each label in `derived_from` to `self.derived_from`."""
        for label, columns in derived_from.items():
            self.derived_from.setdefault(label, set()).update(columns)

    def override_bit_depth(self, bit_depth: int | None) -> "Dataset":
        """Return a copy whose records all have `bit_depth`, or this dataset if `bit_depth` is None."""
        if bit_depth is None:
            return self
        if bit_depth not in range(8, 17):
            raise InputError(f"bit_depth={bit_depth!r} is not an integer from 8 to 16")
        return replace(self, records=[replace(record, bit_depth=bit_depth) for record in self.records])

    def list_files(self) -> list[str]:
        """Return the paths of the tables, images and masks that are used."""
        return [*self.tables, *(path for record in self.records for path in record.list_files())]


def list_dataset_files(datasets: Iterable[Dataset]) -> list[str]:
    """Return the files of `datasets`. A dataset that several configurations of a sweep share is listed once."""
    distinct_datasets = {id(dataset): dataset for dataset in datasets}.values()
    return [path for dataset in distinct_datasets for path in dataset.list_files()]
