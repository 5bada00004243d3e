"""The base classes of encodings that are fitted to locate a structure in a lesion."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field

from dermbof.core.errors import InputError
from dermbof.datasets.target import Target
from dermbof.descriptors.base import Descriptor
from dermbof.encoding.bags import BagChunk
from dermbof.encoding.base import Encoder, Encoding
from dermbof.io.serialization import Array
from dermbof.patterns import DETECTORS
from dermbof.patterns.trainable import InstancesOf, TrainableDetector

UNKNOWN_LABEL = -1
"""The label of a lesion or a patch that is excluded from fitting."""


@dataclass(frozen=True)
class LocalizingEncoder(Encoder):
    """An encoder that classifies patches, and whose vector describes the mask that the positive patches form."""

    supports_occlusion: ClassVar[bool] = False

    @abstractmethod
    def classify_patches(self, chunk: BagChunk) -> Array:
        """Return whether each patch of `chunk` shows the structure."""


class SupervisedEncoding(Encoding):
    """An encoding whose `TrainingBags.y` says whether each lesion has the structure."""

    is_supervised: ClassVar[bool] = True
    labels: Target | None = Field(
        None,
        description="The label that marks the lesions with the structure, in the format of `target`. By default, the "
        "target.",
    )

    def uses_target(self) -> bool:
        return self.labels is None

    def apply_detector_defaults(self, detector: TrainableDetector) -> Self:
        """Return a copy whose unset parameters follow the publication of `detector`."""
        return self

    def accepts_descriptor(self, descriptor: Descriptor) -> bool:
        return isinstance(descriptor, TrainableDetector) or super().accepts_descriptor(descriptor)

    def describe_accepted_detectors(self) -> str:
        """Return the part of an error message that lists the detectors that this encoding accepts."""
        names = ", ".join(name for name in DETECTORS if self.accepts_descriptor(DETECTORS.create_component(name)))
        return f"Of the detectors, it accepts {names}. Set it on those entries only."

    def bind_descriptor(self, descriptor: Descriptor) -> tuple[Descriptor, Encoding]:
        if isinstance(descriptor, TrainableDetector):
            return InstancesOf(detector=descriptor), self.apply_detector_defaults(descriptor)
        return descriptor, self

    def check_two_classes(self, y: Array) -> None:
        """Raise InputError if the class indices `y` have more than two classes."""
        if y.max() > 1:
            raise InputError(
                f"{self.get_type_name()} fits the presence of a structure, so it needs 'labels' of two classes, "
                f"not {y.max() + 1}."
            )
