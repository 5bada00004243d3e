"""The base of descriptors that use a pretrained network: its checkpoint, and the part of the image that it reads."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from dermbof.core.errors import InputError
from dermbof.datasets.lesion import Box, Lesion, get_bounding_box
from dermbof.descriptors.base import BagDescriptor
from dermbof.io.serialization import Array
from dermbof.networks.checkpoints import Checkpoint, find_checkpoint, find_pinned_checkpoint
from dermbof.networks.input_config import PROCESSOR_FILES, ChannelOrder, InputConfig, Rgb, read_input_config

CROP_MARGIN = 0.1
"""The margin around the lesion's bounding box, as a fraction of its longer side."""
MODEL_DESCRIPTION = "A name on the Hugging Face hub, or a local directory."
PositiveFloat = Annotated[float, Field(gt=0)]


def compute_cell_patches(box: Box, cell_indices: Array, grid_size: int) -> Array:
    """Return (left, top, side) in image pixels for the cells of a grid that covers `box`."""
    rows, columns = np.divmod(cell_indices, grid_size)
    cell_size = np.array([box.right - box.left, box.bottom - box.top]) / grid_size
    corners = np.column_stack([columns, rows]) * cell_size + (box.left, box.top)
    sides = np.full(len(cell_indices), np.ceil(cell_size.max()))
    return np.column_stack([corners, sides]).astype(np.int32)


class NetworkDescriptor(BagDescriptor):
    """The base of descriptors that use a pretrained network. A subclass defines how its input is normalised."""

    extra_checkpoint_files: ClassVar[tuple[str, ...]] = ()
    model: str = Field(description=MODEL_DESCRIPTION)
    revision: str | None = Field(None, description="The hub's commit, tag or branch. A model file records the commit.")
    digest: str | None = Field(
        None, description="The expected digest of the weights; other weights are rejected. A model file records it."
    )
    view: Literal["lesion", "image"] = Field(
        "lesion", description="The lesion's bounding box with a 10% margin, or the whole image."
    )

    def get_input_config(self, checkpoint: Checkpoint) -> InputConfig:
        """Return the size and the normalisation of the network's input."""
        raise NotImplementedError

    def get_network_metadata(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision, "digest": self.digest}

    def find_checkpoint(self) -> Checkpoint:
        """Locate the pretrained weights, and download them if necessary."""
        checkpoint_finder = find_pinned_checkpoint if self.digest else find_checkpoint
        return checkpoint_finder(self.model, self.revision, self.digest, self.extra_checkpoint_files)

    def _require_packages(self, packages: Sequence[str]) -> None:
        if missing_packages := [name for name in packages if not find_spec(name)]:
            raise InputError(
                f"{self.get_type_name()} needs {missing_packages[0]}. "
                "In dermbof's directory, run: pip install '.[deep]'"
            )

    def _verify_checkpoint(self) -> Checkpoint:
        """Locate the weights again, and check that they still match `digest`."""
        find_pinned_checkpoint.cache_clear()
        return self.find_checkpoint()

    def _pin_checkpoint(self, checkpoint: Checkpoint) -> Self:
        """Return a copy with the input config, the revision and the digest filled in."""
        input_config = self.get_input_config(checkpoint)
        resolved: dict[str, Any] = {
            name: value for name, value in input_config._asdict().items() if hasattr(self, name)
        }
        if not self.digest:
            resolved |= {"revision": checkpoint.revision, "digest": checkpoint.digest}
        return self.model_copy(update=resolved)

    def get_crop_box(self, lesion: Lesion) -> Box:
        """Return the region of the image that the network reads."""
        if self.view == "image":
            height, width = lesion.mask.shape
            return Box(0, 0, width, height)
        box = get_bounding_box(lesion)
        margin = round(CROP_MARGIN * max(box.right - box.left, box.bottom - box.top))
        return box.expand(margin).clip(lesion.mask.shape)


class ConfigurableInputDescriptor(NetworkDescriptor):
    """The base of descriptors whose `size`, `mean`, `deviation` and `channels` override the checkpoint's values."""

    extra_checkpoint_files: ClassVar[tuple[str, ...]] = PROCESSOR_FILES
    size: int | None = Field(
        None, ge=16, le=1036, description="The side length of the input, in pixels. By default the network's."
    )
    mean: Rgb | None = Field(
        None, description="Subtracted from R, G and B in [0, 1]. By default the network's, or else ImageNet's."
    )
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(
        None, description="The divisors of R, G and B after subtracting `mean`. The default is as for `mean`."
    )
    channels: ChannelOrder | None = Field(
        None, description="The channel order after normalisation. By default the network's."
    )

    def _get_input_overrides(self) -> dict[str, Any]:
        return {name: value for name in InputConfig._fields if (value := getattr(self, name))}

    def get_input_config(self, checkpoint: Checkpoint) -> InputConfig:
        overrides = self._get_input_overrides()
        if len(overrides) == len(InputConfig._fields):
            return InputConfig(**overrides)
        return read_input_config(checkpoint.directory)._replace(**overrides)
