"""The base class of the structure detectors."""

from abc import abstractmethod
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field

from dermbof.core.component import ensure_list
from dermbof.core.errors import InputError, format_suggestion
from dermbof.datasets.lesion import Lesion, memoize_per_lesion
from dermbof.descriptors.base import LesionDescriptor
from dermbof.io.serialization import Array
from dermbof.patterns.crop import ColorNormalization, Crop, LengthNormalization, crop_lesion

Measures = dict[str, float]


class DetectionResult(NamedTuple):
    """The output of a detector.

    Attributes
    ----------
    region : (height, width) bool array
        The mask of the structure in the crop.
    measures : dict
        The measures by name, without the detector's name as a prefix.
    """

    region: Array
    measures: Measures


class Detector(LesionDescriptor):
    """A fixed rule that finds one structure. Its measures form a global descriptor, and are 0 if nothing is found."""

    is_skewed: ClassVar[bool] = True
    structure: ClassVar[str]
    """The name of the dermoscopic structure that is detected, such as "network"."""
    color_and_size_measures: ClassVar[tuple[str, ...]] = ()
    """Glob patterns of the measures that describe the lesion's colour or size. `added: false` excludes them."""

    lengths: LengthNormalization = Field(
        "lesion",
        description="The unit of the detector's lengths. `lesion`: relative to the widths of both the lesion and the "
        "image. `field`: relative to the image's width. `pixels`: pixels, after downscaling the image to "
        "at most 768.",
    )
    colors: ColorNormalization = Field(
        "skin", description="`skin` first normalises the skin to a reference colour, which removes a colour cast."
    )
    added: bool = Field(True, description="Whether to include the measures of the lesion's colour and size.")
    without: Annotated[tuple[str, ...], BeforeValidator(ensure_list)] = Field(
        (), description="The measures to exclude, without the detector's name as a prefix. `*` matches any text."
    )

    @abstractmethod
    def detect(self, crop: Crop) -> DetectionResult:
        """Find and measure the structure. The names and the order of the measures must not depend on `crop`."""

    def get_crop(self, lesion: Lesion) -> Crop:
        """Return the crop of `lesion` for this detector's `lengths` and `colors`."""
        return crop_lesion(lesion, self.lengths, self.colors)

    def detect_in_lesion(self, lesion: Lesion) -> DetectionResult:
        """Return the memoised result for `lesion`, with all measures, regardless of `added` and `without`."""
        return run_detector(self.get_crop(lesion), self)

    def compute_structure_mask(self, lesion: Lesion) -> Array:
        """Return the mask of the structure in the image, downscaled to at most `crop.WORKING_SIZE`."""
        return self.get_crop(lesion).uncrop_region(self.detect_in_lesion(lesion).region)

    def measure(self, lesion: Lesion) -> Measures:
        """Return the measures that `added` and `without` select, with the detector's name as a prefix."""
        prefix = self.get_type_name()
        excluded_patterns = self.without if self.added else (*self.without, *self.color_and_size_measures)
        return {
            f"{prefix}_{name}": float(value)
            for name, value in self.detect_in_lesion(lesion).measures.items()
            if not any(fnmatchcase(name, pattern) for pattern in excluded_patterns)
        }

    def load_resources(self) -> None:
        """Raise InputError if a pattern of `without` matches no measure, or if no measure remains."""
        if not self.without:
            return
        type_name = self.get_type_name()
        unfiltered = self.model_copy(update={"without": ()})
        measure_names = [name.removeprefix(f"{type_name}_") for name in unfiltered.names()]
        for pattern in self.without:
            if not any(fnmatchcase(name, pattern) for name in measure_names):
                suggestion = format_suggestion(pattern, measure_names)
                raise InputError(f"{type_name}: '{pattern}' in 'without' matches no measure. {suggestion}")
        if not self.names():
            raise InputError(f"{type_name}: without={list(self.without)} excludes every measure")


@memoize_per_lesion
def run_detector(crop: Crop, detector: Detector) -> DetectionResult:
    """Return `detector.detect(crop)`, which is computed once per crop."""
    return detector.detect(crop)
