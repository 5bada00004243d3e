"""Resolving the image and mask references of a dataset's tables to paths."""

import os
import re
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from dermbof.core.errors import InputError
from dermbof.datasets.config import AUTOMATIC_MASK, FULL_IMAGE_MASK, DatasetConfig
from dermbof.datasets.file_index import (
    DISTANT_MASK,
    GENERATED_MASK,
    ExclusionReason,
    FileIndex,
    MaskCandidate,
    describe_dangling_link,
)
from dermbof.datasets.file_matching import find_mask_for_image, find_referenced_image, find_referenced_mask
from dermbof.datasets.file_names import get_match_key, get_stem
from dermbof.datasets.labels import normalize_label
from dermbof.datasets.mask_directories import is_annotation_directory, is_beside_image

_LABEL_STUDIO_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?(?P<prefix>[0-9a-f]{8}-)(?P<name>[^/]+)")
_LABEL_STUDIO_LOCAL_FILE = re.compile(r".*/local-files/?\?d=(?P<path>.+)")


def _parse_label_studio_url(reference: str) -> list[str]:
    """Return the references for a Label Studio URL: the stored name, then the name before upload."""
    if upload := _LABEL_STUDIO_UPLOAD.fullmatch(reference):
        name = unquote(upload["name"])
        # Label Studio replaces the spaces of an uploaded file's name with underscores.
        return [upload["prefix"] + name, name, name.replace("_", " ")]
    local_file = _LABEL_STUDIO_LOCAL_FILE.fullmatch(reference)
    return [f"/{unquote(local_file['path'])}"] if local_file else []


def _reject_dangling_link(path: str) -> str:
    """Return `path`, or raise InputError if it is a dangling link."""
    if os.path.islink(path) and not os.path.exists(path):
        raise InputError(describe_dangling_link(path))
    return path


def _find_file(reference: str, directory: str | Path) -> str | None:
    path = os.path.normpath(os.path.join(directory, reference.replace("\\", "/")))
    return path if os.path.isfile(path) else None


class PathResolver:
    """Finds the images and masks of one dataset. A directory is scanned only when it is first needed.

    Attributes
    ----------
    config : DatasetConfig
    path : Path
        The value of `dataset.path`.
    root : Path
        `path` if that is a directory, and otherwise `dataset.root` or the parent of `path`.
    """

    def __init__(self, config: DatasetConfig) -> None:
        self.config = config
        self.path = Path(config.path)
        self.root = self.path if self.path.is_dir() else Path(config.root or self.path.parent)
        self._masks_path = None if config.masks in (AUTOMATIC_MASK, FULL_IMAGE_MASK) else config.masks
        self._external_indexes: dict[Path, FileIndex] = {}

    @cached_property
    def root_index(self) -> FileIndex:
        """The index of `root`."""
        return FileIndex(self.root)

    @cached_property
    def image_index(self) -> FileIndex:
        """The index of `dataset.images`, or by default of `root`."""
        return FileIndex(Path(self.config.images)) if self.config.images else self.root_index

    @cached_property
    def mask_index(self) -> FileIndex:
        """The index of `dataset.masks`, or by default of `root`."""
        return FileIndex(Path(self._masks_path), only_masks=True) if self._masks_path else self.root_index

    def get_inventoried_indexes(self) -> list[FileIndex]:
        """Return the indexes of the directories that the config names, whose files are all in the inventory.

        The parent directory of a table is not among them, because it can contain unrelated files.
        """
        indexes = []
        if self._masks_path:
            indexes.append(self.mask_index)
        if self.config.images:
            indexes.append(self.image_index)
        if self.path.is_dir():
            indexes.append(self.root_index)
        return indexes

    def _find_image(self, table_path: Path, reference: str) -> str | None:
        directory = self.config.images or self.config.root or table_path.parent
        for name in _parse_label_studio_url(reference) or [reference]:
            if path := _find_file(name, directory) or find_referenced_image(self.image_index, name):
                return path
        return None

    def resolve_image(self, table_path: Path, reference: str) -> str | None:
        """Return the path of the image that `reference`, a value in the table `table_path`, identifies, or None.

        Raises
        ------
        InputError
            If `reference` is ambiguous, or a dangling link can be the reason why the image is missing.
        """
        path = self._find_image(table_path, reference)
        if self.config.missing == "skip":
            return path if path and os.path.exists(path) else None
        if path:
            return _reject_dangling_link(path)
        if reference and self._dangling_directories:
            raise InputError(
                f"the image '{reference}' is missing, and {describe_dangling_link(self._dangling_directories[0])}"
            )
        return None

    @cached_property
    def _dangling_directories(self) -> list[str]:
        """The dangling links without an image suffix, whose targets can be directories."""
        return [link for link in self.image_index.dangling_links if get_stem(link) == os.path.basename(link)]

    def references_image(self, table_path: Path, value: str) -> bool:
        """Return whether `value`, in the table `table_path`, matches at least one image."""
        try:
            return bool(value) and self._find_image(table_path, value) is not None
        except InputError:  # It matches several images.
            return True

    def _select_mask_index(self, image: str) -> FileIndex:
        """Return the index in which to search for the mask of `image`.

        This is the index of `dataset.masks` if that is set, or else of `root` or `dataset.images` if it contains
        `image`. For any other image, only the image's directory is indexed.
        """
        if self._masks_path or Path(image).is_relative_to(self.root):
            return self.mask_index
        if self.config.images and Path(image).is_relative_to(self.config.images):
            return self.image_index
        directory = Path(image).parent
        if directory not in self._external_indexes:
            self._external_indexes[directory] = FileIndex(directory, recursive=False)
        return self._external_indexes[directory]

    @cached_property
    def _are_masks_named_by_file(self) -> bool:
        """Whether most masks have the name of an image file, as opposed to the id of a row."""
        masks_by_key = self.mask_index.masks
        all_paths = {mask.path for masks in masks_by_key.values() for mask in masks}
        matched_paths = {mask.path for key in self.image_index.images for mask in masks_by_key.get(key, ())}
        return 2 * len(matched_paths) > len(all_paths)

    def _search_mask(
        self, image: str, row_id: str | None, same_name_images: set[str], allow_any_name: bool
    ) -> str | None:
        """Find the mask that is named after `image`, or else after `row_id`."""
        index = self._select_mask_index(image)

        def get_exclusion(mask: MaskCandidate) -> ExclusionReason | None:
            if self._masks_path:
                return None
            if not is_beside_image(mask.path, image, allow_any_name):
                return DISTANT_MASK
            return GENERATED_MASK if index.is_generated(mask.path) and not self.path.is_dir() else None

        if mask := find_mask_for_image(index, image, same_name_images, get_exclusion):
            return mask
        if row_id and get_match_key(row_id) in index.masks:
            # With the id 2, `2_mask.png` can be the mask of another image, `2.jpg`.
            belongs_to_other_image = get_match_key(row_id) in self.image_index.images and self._are_masks_named_by_file
            if not belongs_to_other_image and (mask := find_mask_for_image(index, image, (), get_exclusion, row_id)):
                return mask
        self._reject_unreadable_masks(index, image)
        return None

    def _reject_unreadable_masks(self, index: FileIndex, image: str) -> None:
        """Raise InputError if the mask of `image` can be in a file or directory that could not be read."""
        for path, message in index.unreadable_annotations.items():
            if self._masks_path or is_beside_image(path, image):
                raise InputError(message)
        for link in index.dangling_links:
            name = os.path.basename(link)
            is_adjacent = is_annotation_directory(name) and is_beside_image(os.path.join(link, "mask"), image)
            if get_stem(link) == name and (self._masks_path or is_adjacent):
                raise InputError(describe_dangling_link(link))

    def resolve_mask(
        self,
        table_path: Path,
        reference: str | None,
        image: str,
        row_id: str | None,
        same_name_images: set[str],
        is_release: bool,
    ) -> str:
        """Determine the mask of one image.

        Parameters
        ----------
        table_path : Path
            The table, to whose directory a relative `reference` is joined.
        reference : str or None
            The value of the mask column, or None if there is no such column.
        image : str
            The image's path.
        row_id : str or None
            The value of the id column, after which a mask can be named.
        same_name_images : set of str
            The paths of the dataset's images that have the match key of `image`.
        is_release : bool
            Whether the table has the layout of a public release, whose directories may have been renamed.

        Returns
        -------
        str
            A path, `AUTOMATIC_MASK` or `FULL_IMAGE_MASK`.

        Raises
        ------
        InputError
            If the referenced mask is missing, or the match is ambiguous.
        """
        if self.config.masks in (AUTOMATIC_MASK, FULL_IMAGE_MASK):
            return self.config.masks
        if reference is None or (self.config.masks and not reference):
            mask = self._search_mask(image, row_id, same_name_images, allow_any_name=False)
            if mask is None and is_release and self.path.is_dir():
                mask = self._search_mask(image, row_id, same_name_images, allow_any_name=True)
            return _reject_dangling_link(mask) if mask else AUTOMATIC_MASK
        if not normalize_label(reference):
            return AUTOMATIC_MASK
        directory = self.config.masks or self.config.root or table_path.parent
        mask = _find_file(reference, directory) or find_referenced_mask(self.mask_index, reference)
        if mask is None:
            message = f"the mask '{reference}' is missing"
            if dangling_links := self.mask_index.dangling_links:
                message += f", and {describe_dangling_link(dangling_links[0])}"
            raise InputError(message)
        return _reject_dangling_link(mask)
