"""Scanning a directory tree and classifying each file as an image, a mask, a table or an excluded file.

A match key is a normalized file stem (`get_match_key`). A two-valued file is an image file whose pixel values are those
of a binary mask (`is_two_valued_file`).
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.datasets import table
from dermbof.datasets.decoding import coco, labelme, yolo
from dermbof.datasets.decoding.dicom import is_dicom_image
from dermbof.datasets.decoding.header import FORMAT_NAMES
from dermbof.datasets.decoding.two_valued import is_two_valued_file
from dermbof.datasets.file_names import IMAGE_SUFFIXES, get_match_key, get_stem, is_secondary_format
from dermbof.datasets.images import hash_file, read_file
from dermbof.datasets.mask_directories import is_mask_directory
from dermbof.io.manifest import MANIFEST_FILE_NAME, SYNTHETIC_DATA_IDENTITY, Checksums, read_manifest

DOCUMENT_SUFFIXES = tuple(
    ".md .rst .pdf .doc .docx .html .yaml .yml .json .xml .py .ipynb .db .ini .names .dermbof".split()
)
MAX_LABEL_FILE_BYTES = 1_000_000
MASK_NAME_SUFFIX = re.compile(r"[_\- ](segmentation|mask|seg|gt)$|(?<=imd\d{3})_lesion$")
"""The end of a stem that marks a file as a mask, whatever its content."""
_MASK_WORDS = r"(?:mask|segmentation|seg|gt|ground.?truth|lesion|label|roi|outline|contour|annotation|binary)s?"
# Photographs have such names too, so these affixes mark a mask only on a two-valued file.
_MASK_AFFIX = re.compile(
    rf"(?:[_\-. ]{_MASK_WORDS}){{1,2}}(?P<number>[_\- ]?\(?\d{{1,3}}\)?)?$|^(?:mask|segmentation|seg|gt)[_\- ]"
)
# Public datasets include such files with their images. They are neither photographs nor lesion masks.
_AUXILIARY_IMAGE_NAME = re.compile(r"_superpixels$|_attribute_\w+$|^imd\d+_r\d+_label")
_DOCUMENT_NAME = re.compile("licen[cs]e|readme|attribution|sample_submission")
_SYNOLOGY_DIRECTORIES = r"@(eadir|tmp|sharebin|sharesnap|cloudstation|synology.*|synofinder.*)|#(recycle|snapshot)"
_QNAP_DIRECTORIES = r"@(recycle|recently-snapshot|transcode|__thumb)"
_SERVICE_DIRECTORY_NAME = re.compile(
    rf"{_SYNOLOGY_DIRECTORIES}|{_QNAP_DIRECTORIES}"
    r"|\$?recycle[rd]?([ ._]?bin)?|(network )?trash(es| folder)?|system volume information"
    r"|lost\+found|~snapshot|_*(thumbs|thumbnails?|previews?)([\W_]*(cache|\d+(x\d+|px)?))?|captureone|.*\.lrdata",
    re.IGNORECASE,
)


class ExclusionReason(NamedTuple):
    """The reason that the inventory states for a file or directory that no `Record` uses."""

    message: str
    """The value of `reason` in `ledger.csv`."""
    is_reported: bool = False
    """Whether the file is also listed in `Dataset.excluded`, because the user may have expected it to be used."""


HIDDEN = ExclusionReason("it is a hidden or temporary file")
GENERATED_FILE = ExclusionReason("dermbof wrote it")
DOCUMENT = ExclusionReason("it is neither an image nor a table of images")
AUXILIARY_IMAGE = ExclusionReason("it is an auxiliary image of the release, not a sample or a lesion mask")
UNUSED_MASK = ExclusionReason("it is a mask that is not needed")
REPEATED_DIRECTORY = ExclusionReason("it is a link to a directory that was read already")
ORPHAN_MASK = ExclusionReason("its name or directory marks it as a mask, but no image has its name", is_reported=True)
UNLISTED = ExclusionReason("no table has a row for this image", is_reported=True)
SECONDARY_FORMAT = ExclusionReason("the image with this name is read from a file in another format", is_reported=True)
UNSUPPORTED_SPREADSHEET = ExclusionReason(
    "dermbof does not read this kind of workbook; save it as .xlsx or CSV", is_reported=True
)
UNSUPPORTED_FORMAT = ExclusionReason(f"it is not {FORMAT_NAMES}", is_reported=True)
SERVICE_DIRECTORY = ExclusionReason(
    "it is a directory of thumbnails, deleted files or file server metadata", is_reported=True
)
TWO_VALUED = ExclusionReason(
    "it is a two-valued image, so it is not a photograph, and no image uses it as a mask", is_reported=True
)
DISTANT_MASK = ExclusionReason(
    "it is a mask that is not beside its image; set dataset.masks to use it", is_reported=True
)
GENERATED_MASK = ExclusionReason("dermbof wrote this mask; set dataset.masks to use it", is_reported=True)
SECOND_MASK = ExclusionReason("it is a second mask of an image; only one is read", is_reported=True)


class MaskRank(IntEnum):
    """The evidence that a file is an image's mask. The lowest rank takes precedence."""

    SUFFIX = 0
    """The image's stem followed by `MASK_NAME_SUFFIX`, as in `a_segmentation.png`."""
    SAME_NAME = 1
    """The image's stem, on a file that is in a mask directory or is two-valued."""
    AFFIX = 2
    """The image's stem with `_MASK_AFFIX`, as in `a_outline.png`."""
    INSTANCE_MAP = 3
    """The image's stem, in the Pascal VOC directory `SegmentationObject`."""
    POLYGONS = 4
    """A LabelMe, COCO or YOLO annotation."""


class MaskCandidate(NamedTuple):
    """A file that can be the mask of an image."""

    path: str
    rank: MaskRank
    location: str
    """`path`, or for an entry of a COCO file its `file_name` joined to the directory of `path`."""
    is_numbered: bool = False
    """Whether the name ends in a number, as in `a_mask_2.png`."""


def _read_yolo_file(path: str) -> bytes | None:
    """Return the content of a YOLO label file, or None for any other file."""
    try:
        data = read_file(path) if os.path.getsize(path) <= MAX_LABEL_FILE_BYTES else b""
    except (OSError, InputError):
        return None
    return data if yolo.is_yolo(data) else None


def describe_dangling_link(path: str) -> str:
    """Return the error message for a symbolic link whose target does not exist."""
    return f"{path} is a symbolic link to '{os.readlink(path)}', which does not exist. Mount it, or remove the link."


def _is_hidden_or_temporary(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _raise_scan_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}") from error


class FileIndex:
    """The classified files below a directory.

    Parameters
    ----------
    root : Path
        The directory. With `only_masks`, it may be a COCO file instead.
    only_masks : bool
        Whether every image file is a mask.
    recursive : bool
        Whether to scan subdirectories.

    Attributes
    ----------
    files : dict of str to ExclusionReason
        Every file, with the reason that applies if it remains unused.
    skipped_directories : dict of str to ExclusionReason
        The directories that were not scanned.
    tables : list of Path
        The files that can be metadata tables.
    images : dict of str to list of str
        The image paths, by `get_match_key`.
    masks : dict of str to list of MaskCandidate
        The masks, by the match key of each image to which they can belong.
    dangling_links : list of str
        The symbolic links whose target does not exist, except those named as documents.
    unreadable_annotations : dict of str to str
        The error message for each COCO file that cannot be parsed.
    """

    def __init__(self, root: Path, only_masks: bool = False, recursive: bool = True) -> None:
        self.root = root
        self.only_masks = only_masks
        self.files: dict[str, ExclusionReason] = {}
        self.skipped_directories: dict[str, ExclusionReason] = {}
        self.tables: list[Path] = []
        self.images: dict[str, list[str]] = defaultdict(list)
        self.masks: dict[str, list[MaskCandidate]] = defaultdict(list)
        self.dangling_links: list[str] = []
        self.unreadable_annotations: dict[str, str] = {}
        self._output_checksums: Checksums = {}
        if root.is_dir():
            self._scan_directory(recursive)
        elif only_masks and root.is_file():
            self.files[str(root)] = self._classify_file(str(root), is_in_mask_directory=True)
        else:
            raise InputError(describe_dangling_link(str(root)) if root.is_symlink() else f"{root}: no such directory")
        # Reading pixels is slow, so only files with a repeated stem or a mask affix are inspected here.
        # `list_images` inspects the other files.
        self.reclassify_two_valued_files([key for key, paths in self.images.items() if len(paths) > 1])
        self.reclassify_two_valued_files(list(filter(_MASK_AFFIX.search, self.images)))
        for key in self.masks.keys() & self.images.keys():
            self.files |= {mask.path: UNUSED_MASK for mask in self.masks[key]}

    def _scan_directory(self, recursive: bool) -> None:
        visited_real_paths: set[str] = set()
        for directory, subdirectories, file_names in os.walk(self.root, onerror=_raise_scan_error, followlinks=True):
            if (real_path := os.path.realpath(directory)) in visited_real_paths:
                self.skipped_directories[directory] = REPEATED_DIRECTORY
                subdirectories.clear()
                continue
            visited_real_paths.add(real_path)
            if MANIFEST_FILE_NAME in file_names:
                self._read_output_checksums(directory)
            paths = [os.path.join(directory, name) for name in sorted(subdirectories)] if recursive else []
            self.skipped_directories |= {
                path: reason for path in paths if (reason := self._get_directory_exclusion(path))
            }
            subdirectories[:] = [os.path.basename(path) for path in paths if path not in self.skipped_directories]
            innermost_names = Path(directory).relative_to(self.root).parts[-2:]
            is_in_mask_directory = self.only_masks or any(map(is_mask_directory, innermost_names))
            for file_name in sorted(file_names):
                path = os.path.join(directory, file_name)
                self.files[path] = self._classify_file(path, is_in_mask_directory)

    def _read_output_checksums(self, directory: str) -> None:
        """Store the checksums in the manifest of `directory`, unless it holds a synthetic dataset, which is input."""
        identity, checksums = read_manifest(Path(directory))
        if identity != SYNTHETIC_DATA_IDENTITY:
            for name, digests in checksums.items():
                self._output_checksums[os.path.join(directory, *name.split("/"))] = digests

    def _get_directory_exclusion(self, directory: str) -> ExclusionReason | None:
        name = os.path.basename(directory)
        if _is_hidden_or_temporary(name):
            return HIDDEN
        if _SERVICE_DIRECTORY_NAME.fullmatch(name):
            return SERVICE_DIRECTORY
        # A directory is indexed under its real path, so a link such as `latest` changes no label or id.
        if os.path.islink(directory) and (target := Path(directory).resolve()).is_relative_to(self.root.resolve()):
            components = target.relative_to(self.root.resolve()).parts
            if not any(_is_hidden_or_temporary(name) or _SERVICE_DIRECTORY_NAME.fullmatch(name) for name in components):
                return REPEATED_DIRECTORY
        return None

    def _classify_file(self, path: str, is_in_mask_directory: bool) -> ExclusionReason:
        """Add the file to the index of its kind, and return the reason that applies if it remains unused."""
        name = os.path.basename(path).lower()
        if _is_hidden_or_temporary(name):
            return HIDDEN
        if path in self._output_checksums and not MASK_NAME_SUFFIX.search(get_stem(name)):
            return GENERATED_FILE
        if not os.path.isfile(path):
            if os.path.exists(path) or not os.path.islink(path):
                return UNSUPPORTED_FORMAT
            if not name.endswith(DOCUMENT_SUFFIXES):
                self.dangling_links.append(path)
            if name.endswith(IMAGE_SUFFIXES):
                self._classify_image(path, is_in_mask_directory)
            return ExclusionReason(
                f"it is a symbolic link whose target '{os.readlink(path)}' is missing", is_reported=True
            )
        if name.endswith(IMAGE_SUFFIXES):
            return self._classify_image(path, is_in_mask_directory)
        if _DOCUMENT_NAME.match(name) or name == "dicomdir":
            return DOCUMENT
        if name.endswith(labelme.SUFFIX):
            return self._classify_json(path)
        if name.endswith(yolo.SUFFIX) and (data := _read_yolo_file(path)):
            return self._add_polygon_file(path, yolo.SUFFIX) if yolo.parse_polygons(data) else DOCUMENT
        if name.endswith((*table.SUFFIXES, "_metadata", "_groundtruth")):
            self.tables.append(Path(path))
            return DOCUMENT
        if name.endswith(table.UNSUPPORTED_SPREADSHEET_SUFFIXES):
            return UNSUPPORTED_SPREADSHEET
        if name.endswith(DOCUMENT_SUFFIXES):
            return DOCUMENT
        return self._classify_image(path, is_in_mask_directory) if is_dicom_image(path) else UNSUPPORTED_FORMAT

    def _add_polygon_file(self, path: str, suffix: str) -> ExclusionReason:
        self.masks[get_match_key(path[: -len(suffix)])].append(MaskCandidate(path, MaskRank.POLYGONS, path))
        return ORPHAN_MASK

    def _classify_json(self, path: str) -> ExclusionReason:
        if labelme.is_labelme(path):
            return self._add_polygon_file(path, labelme.SUFFIX)
        try:
            annotations = coco.read_annotations(path)
        except InputError as error:
            self.unreadable_annotations[path] = str(error)
            return ExclusionReason(str(error), is_reported=True)
        for key, entries in annotations.items():
            for file_name in entries:
                location = os.path.join(os.path.dirname(path), file_name)
                self.masks[key].append(MaskCandidate(path, MaskRank.POLYGONS, location))
        return ORPHAN_MASK if annotations else DOCUMENT

    def _classify_image(self, path: str, is_in_mask_directory: bool) -> ExclusionReason:
        key = get_match_key(path)
        if _AUXILIARY_IMAGE_NAME.search(key):
            return AUXILIARY_IMAGE
        if is_in_mask_directory or MASK_NAME_SUFFIX.search(key):
            self._add_raster_mask(path)
            return ORPHAN_MASK
        self.images[key].append(path)
        return UNLISTED

    def _add_raster_mask(self, path: str) -> None:
        """Index the mask under the key of each image to which its name can refer."""
        key = get_match_key(path)
        is_instance_map = os.path.basename(os.path.dirname(path)).lower() == "segmentationobject"
        candidates = {key: MaskCandidate(path, MaskRank.INSTANCE_MAP if is_instance_map else MaskRank.SAME_NAME, path)}
        if affix := _MASK_AFFIX.search(key):
            image_key = get_match_key(key[: affix.start()] + key[affix.end() :])
            candidates[image_key] = MaskCandidate(path, MaskRank.AFFIX, path, is_numbered=bool(affix["number"]))
        if MASK_NAME_SUFFIX.search(key):
            candidates[get_match_key(MASK_NAME_SUFFIX.sub("", key))] = MaskCandidate(path, MaskRank.SUFFIX, path)
        for image_key, candidate in candidates.items():
            self.masks[image_key].append(candidate)

    def reclassify_two_valued_files(self, keys: Iterable[str]) -> None:
        """Move the two-valued files with these match keys from `images` to `masks`."""
        for key in keys:
            for path in list(filter(is_two_valued_file, self.images[key])):
                self.images[key].remove(path)
                self._add_raster_mask(path)
                self.files[path] = TWO_VALUED
            if not self.images[key]:
                del self.images[key]

    def list_images(self) -> list[str]:
        """Return the sorted paths of all photographs.

        A HEIC or DICOM file is omitted if its directory has a file of the same name in a primary format.

        Raises
        ------
        InputError
            If there is a dangling link, because the list could be incomplete.
        """
        if self.dangling_links:
            first_link, *other_links = self.dangling_links
            message = describe_dangling_link(first_link)
            if other_links:
                message += f" Other such links: {format_truncated_list(other_links, 3)}"
            raise InputError(message)
        self.reclassify_two_valued_files(list(self.images))
        images = []
        for paths in self.images.values():
            primary_directories = {os.path.dirname(path) for path in paths if not is_secondary_format(path)}
            for path in paths:
                if is_secondary_format(path) and os.path.dirname(path) in primary_directories:
                    self.files[path] = SECONDARY_FORMAT
                else:
                    images.append(path)
        return sorted(images)

    def is_generated(self, path: str) -> bool:
        """Return whether dermbof wrote the file and it has not been edited since."""
        return path in self._output_checksums and hash_file(path) in self._output_checksums[path]

    @cached_property
    def image_keys_by_number(self) -> dict[str, str]:
        """Numeric image keys such as `0007`, by their digits without leading zeros, where those are unique."""
        keys = [key for key in self.images if key.isdecimal()]
        counts = Counter(key.lstrip("0") for key in keys)
        return {key.lstrip("0"): key for key in keys if counts[key.lstrip("0")] == 1}
