"""An image and its mask, which are read immediately but decoded only on demand."""

from copy import copy
from dataclasses import replace

import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.decoding.image import DecodedImage, decode_reduced_image
from dermbof.datasets.decoding.mask import check_aspect_ratio
from dermbof.datasets.decoding.two_valued import is_two_valued
from dermbof.datasets.images import downscale_image, downscale_reduced_image, hash_content, read_file, resize_mask
from dermbof.datasets.lesion import Lesion
from dermbof.datasets.mask_files import MaskContent, read_mask_content
from dermbof.datasets.records import FALLBACK_MASK, Record
from dermbof.datasets.segmenter import Segmenter
from dermbof.io.serialization import Array
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.segmentation import segment_lesion
from dermbof.segmentation.builtin import BUILTIN_SEGMENTER
from dermbof.segmentation.fallback import find_fallback_region
from dermbof.segmentation.format1 import segment_format_1

NO_LESION = "no lesion was found in it. If it has one, give it a mask"
WORKING_SIDE = 1024
"""The longer side at which an image is segmented. Every `max_side` up to this shares one decoding of the file."""


class LazyImage:
    """The image file and the mask of one record. A cache hit needs only `key`, and so decodes nothing.

    Attributes
    ----------
    record : Record
    file_digest : str
        The digest of both files' content, and of the settings with which they are decoded.
    key : str
        The digest of `file_digest` and of the code that computes an automatic mask.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self._image_bytes = read_file(record.image)
        self._mask_content = read_mask_content(record.mask, record.image) if record.has_mask_file else None
        self.file_digest = hash_values(
            hash_content(self._image_bytes),
            hash_content(self._mask_content.data if self._mask_content else record.mask.encode()),
            record.for_model_format_1,
            record.for_model_format_1_or_2,
            record.bit_depth,
        )
        self.key = self.file_digest
        self._segmenter = None
        """None if the mask is not automatic."""
        if record.mask == AUTOMATIC_MASK:
            self._segmenter = record.segmenter or BUILTIN_SEGMENTER
            source_digest = hash_source_code(segment_format_1.__module__, find_fallback_region.__module__)
            self.key = hash_values(self.file_digest, source_digest, self._segmenter.get_cache_key())
        self._images_by_segmenter: dict[Segmenter, LazyImage] = {}
        self._decoded: dict[int | None, DecodedImage] = {}
        self._downscaled: dict[int, Array] = {}
        self._masks: dict[tuple[int, ...] | None, Array] = {}
        """The mask, by the image shape that it was resized to. None is the key of its original resolution."""
        self._is_fallback = False
        self._lesion: tuple[PreprocessingPipeline, Lesion] | None = None

    def _decode_image(self, max_side: int | None = WORKING_SIDE) -> DecodedImage:
        """Decode the image at a scale that depends only on the file and `max_side`. None selects the full size."""
        if max_side != WORKING_SIDE and WORKING_SIDE in self._decoded and not self._decoded[WORKING_SIDE].is_reduced:
            return self._decoded[WORKING_SIDE]
        if max_side not in self._decoded:
            record = self.record
            image = decode_reduced_image(
                self._image_bytes, record.image, record.bit_depth, record.for_model_format_1_or_2, max_side
            )
            if is_two_valued(image.rgb):
                raise InputError(f"{record.image}: the image is two-valued, as a mask is. Name the photograph.")
            self._decoded[max_side] = image
        return self._decoded[max_side]

    def load_shape(self) -> tuple[int, int]:
        """Return the upright (height, width) of the file, or raise InputError if the image cannot be decoded."""
        return self._decode_image().full_shape

    def load_rgb(self) -> Array:
        """Return the image at the size of its file, as an (h, w, 3) uint8 array."""
        return self._decode_image(None).rgb

    def load_downscaled_rgb(self, max_side: int) -> Array:
        """Return the image with a longer side of at most `max_side` pixels. Callers must not modify the result."""
        if max_side not in self._downscaled:
            image = self._decode_image(max(max_side, WORKING_SIDE))
            if image.is_reduced:
                self._downscaled[max_side] = downscale_reduced_image(image.rgb, image.full_shape, max_side)
            else:
                self._downscaled[max_side] = downscale_image(image.rgb, max_side)
        return self._downscaled[max_side]

    def segment_lesion(self) -> Array:
        """Return the segmenter's mask, at any resolution and without a fallback, even if the record has a mask."""
        if self.record.for_model_format_1:
            return segment_format_1(self.load_rgb())
        if self.record.for_model_format_1_or_2:
            return segment_lesion(self.load_rgb(), for_model_format_1_or_2=True)
        segmenter = self._segmenter or self.record.segmenter or BUILTIN_SEGMENTER
        return segmenter.segment(self.load_downscaled_rgb(WORKING_SIDE))

    def segment_at_full_size(self) -> Array:
        """Return the result of `segment_lesion` at the size of the file."""
        return resize_mask(self.segment_lesion(), self.load_shape())

    def _segment_with_fallback(self) -> Array:
        mask = self.segment_lesion()
        if not mask.any() and not self.record.for_model_format_1_or_2:
            mask = find_fallback_region(self.load_downscaled_rgb(WORKING_SIDE))
            self._is_fallback = bool(mask.any())
        return mask

    def _decode_mask_file(self, content: MaskContent) -> Array:
        """Decode the mask file, or raise InputError with the errors of both files."""
        errors = []
        shape = None
        try:
            shape = self.load_shape()
        except InputError as error:
            errors.append(str(error))
        try:
            mask = content.decode(shape)
        except InputError as error:
            errors.append(str(error))
        if errors:
            raise InputError("; ".join(errors))
        assert shape and mask is not None
        check_aspect_ratio(shape, mask.shape, self.record.image, self.record.mask)
        return mask

    def load_mask(self) -> Array:
        """Return the boolean mask. That of a file has the file's size, and an automatic one can be empty.

        Raises
        ------
        InputError
            If the image or the mask file cannot be decoded.
        """
        if None not in self._masks:
            if self._mask_content:
                self._masks[None] = self._decode_mask_file(self._mask_content)
            elif self.record.mask == AUTOMATIC_MASK:
                self._masks[None] = self._segment_with_fallback()
            else:
                self._masks[None] = np.ones(self._decode_image().rgb.shape[:2], bool)
        return self._masks[None]

    def decode(self) -> tuple[Array, Array]:
        """Return the results of `load_rgb` and `load_mask`, whose sizes can differ."""
        mask = self.load_mask()
        return self.load_rgb(), mask

    def has_lesion(self) -> bool:
        """Return False if the mask is automatic and empty."""
        return self.record.mask != AUTOMATIC_MASK or bool(self.load_mask().any())

    def has_fallback_mask(self) -> bool:
        """Return whether the mask is a fallback region, because the segmenter found no lesion."""
        return self.record.mask == AUTOMATIC_MASK and self.has_lesion() and self._is_fallback

    def get_mask_kind(self) -> str:
        """Return `FALLBACK_MASK` or the record's `mask_kind`. An image without a mask file is segmented."""
        return FALLBACK_MASK if self.has_fallback_mask() else self.record.mask_kind

    def _replace_segmenter(self, segmenter: Segmenter) -> "LazyImage":
        """Return a memoized copy that shares the decoded pixels, and computes its mask with `segmenter`."""
        if segmenter not in self._images_by_segmenter:
            image = self._images_by_segmenter[segmenter] = copy(self)
            image._segmenter = segmenter
            image._images_by_segmenter = {}
            image._masks = {}
            image._lesion = None
        return self._images_by_segmenter[segmenter]

    def load_lesion(self, preprocessing: PreprocessingPipeline) -> Lesion:
        """Return the preprocessed lesion, or raise InputError if there is none. The last result is memoized."""
        if self._segmenter and preprocessing.segmenter and preprocessing.segmenter != self._segmenter:
            return self._replace_segmenter(preprocessing.segmenter).load_lesion(preprocessing)
        if self._lesion is None and not self.has_lesion():
            raise InputError(NO_LESION)
        if self._lesion is None or self._lesion[0] != preprocessing:
            record = self.record
            mask = self.load_mask()
            rgb = self.load_downscaled_rgb(preprocessing.max_side)
            if rgb.shape not in self._masks:
                self._masks[rgb.shape] = resize_mask(mask, rgb.shape)
            lesion = preprocessing.create_lesion(rgb, self._masks[rgb.shape], record.for_model_format_1_or_2)
            lesion = replace(
                lesion,
                for_model_format_1=record.for_model_format_1,
                for_model_format_1_or_2=record.for_model_format_1_or_2,
            )
            self._lesion = preprocessing, lesion
        return self._lesion[1]

    def copy_without_mask(self, key: str, rgb: Array | None = None) -> "LazyImage":
        """Return a copy with the digest `key` and a mask that covers every pixel. `rgb` replaces the pixels."""
        image = copy(self)
        image.key = image.file_digest = key
        image._segmenter = None
        if rgb is not None:
            image._decoded = {WORKING_SIDE: DecodedImage(rgb, (rgb.shape[0], rgb.shape[1]))}
            image._downscaled = {}
        image._masks = {None: np.ones(image._decode_image().rgb.shape[:2], bool)}
        image._is_fallback = False
        image._lesion = None
        return image
