"""The config of a network that is fine-tuned in each training set, and the input that it needs of an image."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.core.random import RandomStream, create_rng
from dermbof.datasets.images import hash_content
from dermbof.datasets.lesion import Box, Lesion
from dermbof.descriptors.base import Bag
from dermbof.descriptors.network import MODEL_DESCRIPTION, ConfigurableInputDescriptor
from dermbof.io.serialization import Array
from dermbof.networks.assets import get_deep_learning_versions
from dermbof.networks.devices import acquire_device, has_cpu_bfloat16, select_device
from dermbof.networks.input_config import InputConfig, resize_to_input

if TYPE_CHECKING:
    from dermbof.finetuning.network import Architecture

REQUIRED_PACKAGES = ("torch", "timm", "transformers")
MAX_SMALL_INPUT_SIZE = 160
"""Up to this size, the fixed cost of each operation matters, so a thread takes more images at once."""
OUT_OF_MEMORY_HINT = "Lower the batch_size or the size of finetune, set its trainable_blocks, or use --device cpu."


class Finetune(ConfigurableInputDescriptor):
    """A pretrained network that is fine-tuned on each training set. It needs the extra `deep`."""

    is_network_input: ClassVar[bool] = True
    has_decision_values: ClassVar[bool] = True
    model: str = Field("timm/efficientnet_b0.ra_in1k", description=MODEL_DESCRIPTION)
    size: int = Field(224, ge=16, le=1036, description="The side length of the input, in pixels.")
    epochs: int = Field(10, ge=1, le=1000, description="Each epoch draws as many images as the training set has.")
    learning_rate: float | None = Field(
        None,
        gt=0,
        le=1,
        description="AdamW's peak rate. By default 0.0005 with batch normalisation, and otherwise 0.0001.",
    )
    batch_size: int = Field(32, ge=1, le=1024, description="The number of images in a step.")
    color_jitter: float = Field(
        1.0, ge=0, le=3, description="The strength of the random changes of colour, contrast and sharpness. 0 is none."
    )
    trainable_blocks: int | None = Field(
        None,
        ge=1,
        description="Train only this many final residual blocks, from the cached activations of the earlier ones. "
        "By default the whole network is trained.",
    )
    cached_views: int = Field(
        4, ge=1, le=32, description="With `trainable_blocks`, the copies of an image: the original and augmented ones."
    )
    ensemble_size: int = Field(
        1, ge=1, le=25, description="The number of networks that are averaged. Each has another validation split."
    )

    def get_architecture(self) -> "Architecture":
        """Return the network's input and trained part. The checkpoint must have been resolved."""
        from dermbof.finetuning.network import Architecture

        return Architecture(self.model, InputConfig(**self._get_input_overrides()), self.trainable_blocks)

    def get_shard_size(self) -> int:
        """Return the number of a batch's images that one thread of a CPU trains on at once."""
        return 8 if self.size <= MAX_SMALL_INPUT_SIZE else 4

    def count_shards(self) -> int:
        """Return the number of shards in a batch, which is the most threads that one network can use."""
        return math.ceil(self.batch_size / self.get_shard_size())

    def _is_resolved(self) -> bool:
        return bool(self.digest) and len(self._get_input_overrides()) == len(InputConfig._fields)

    def resolve_checkpoint(self) -> Self:
        """Return a copy with the input config, the revision and the digest, or itself if the weights are unavailable.

        The config of a saved model is complete, so it needs no checkpoint here.
        """
        if self._is_resolved():
            return self
        try:
            self._require_packages(REQUIRED_PACKAGES)
            return self._pin_checkpoint(self._verify_checkpoint())
        except InputError:
            return self

    def load_resources(self) -> None:
        self._require_packages(REQUIRED_PACKAGES)
        device = select_device()
        if self._is_resolved() and not self.trainable_blocks:
            return
        checkpoint = self._verify_checkpoint()
        from dermbof.finetuning.network import load_frozen_blocks

        descriptor = self._pin_checkpoint(checkpoint)
        if self.trainable_blocks:
            load_frozen_blocks(descriptor.get_architecture(), checkpoint, device)

    def check_trainable(self) -> None:
        """Raise InputError if the pretrained network cannot be loaded. Unlike prediction, training always needs it."""
        self.load_resources()
        from dermbof.finetuning.network import load_pretrained

        load_pretrained(self.get_architecture(), self._verify_checkpoint())

    def get_cache_key(self) -> str:
        """Return a digest of what determines the bags, so that a sweep of the training parameters shares them."""
        key = [self.model, self.digest, self.view, self.size, hash_source_code(__name__)]
        if not self.trainable_blocks:
            return hash_values(*key)
        activation_key = self._get_input_overrides(), self.trainable_blocks, self.cached_views, self.color_jitter
        return hash_values(*key, activation_key, describe_runtime())

    def _compute_activations(self, image: Array) -> Array:
        from dermbof.finetuning.inference import compute_view_activations
        from dermbof.finetuning.network import load_frozen_blocks

        device = select_device()
        rng = create_rng(0, RandomStream.AUGMENTATION, hash_content(image))
        with acquire_device(device, OUT_OF_MEMORY_HINT):
            frozen_blocks = load_frozen_blocks(self.get_architecture(), self.find_checkpoint(), device)
            return compute_view_activations(frozen_blocks, image, self.cached_views, self.color_jitter, rng, device)

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        """Return each lesion's resized pixels as one row, or with `trainable_blocks` a row of activations per view.

        The two patches are the first and the last pixel of the crop: see `get_input_box`.
        """
        bags = []
        for lesion in lesions:
            box = self.get_crop_box(lesion)
            image = resize_to_input(box.crop(lesion.rgb), self.size)
            corners = np.array([[box.left, box.top, 1], [box.right - 1, box.bottom - 1, 1]], np.int32)
            values = self._compute_activations(image) if self.trainable_blocks else image.reshape(1, -1)
            bags.append(Bag(corners, values))
        return bags


def get_input_box(bag: Bag) -> Box:
    """Return the region of the image that a bag of `Finetune` shows."""
    (left, top, _), (last_left, last_top, side) = bag.patches.tolist()
    return Box(left, top, last_left + side, last_top + side)


def describe_runtime() -> list[object]:
    """Return what a network's rounding errors depend on, for cache keys. It does not import PyTorch for a CPU."""
    try:
        device = select_device()
    except InputError:  # `load_resources` reports it.
        device = ""
    return [device, has_cpu_bfloat16(), get_deep_learning_versions()]
