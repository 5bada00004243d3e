"""Descriptors that read the tokens or feature-map cells of a frozen, pretrained image network."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from dermbof.core.component import ensure_list
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import Bag, create_global_bag
from dermbof.descriptors.network import (
    MODEL_DESCRIPTION,
    ConfigurableInputDescriptor,
    NetworkDescriptor,
    compute_cell_patches,
)
from dermbof.io.serialization import Array
from dermbof.networks.assets import get_deep_learning_versions
from dermbof.networks.checkpoints import Checkpoint
from dermbof.networks.devices import select_device
from dermbof.networks.inference import GPU_BATCH_SIZE, NetworkSpec, Runner, load_quantized_network, load_runner
from dermbof.networks.input_config import (
    IMAGENET_INPUT,
    InputConfig,
)

POOLED_STATISTICS = ("class", "mean", "std")
MIN_INT8_COSINE = 0.99
"""The cosine similarity of a layer's int8 and float32 tokens below which `precision: auto` selects float32."""
REQUIRED_PACKAGES = {
    "float32": ("torch", "transformers"),
    "int8": ("torch", "transformers", "onnxruntime", "onnxscript"),
}


def _get_grid_size(layer: Array) -> int:
    return math.isqrt(len(layer) - 1)


def _pool_to_grid(layer: Array, grid_size: int) -> Array:
    """Area-average the cells of `layer` to (grid_size², channels). `grid_size` must not exceed the layer's."""
    source_size = _get_grid_size(layer)
    if source_size == grid_size:
        return layer[1:]
    weights = cv2.resize(np.eye(source_size, dtype=np.float32), (source_size, grid_size), interpolation=cv2.INTER_AREA)
    pooled_rows = (weights @ layer[1:].reshape(source_size, -1)).reshape(grid_size, source_size, -1)
    return (weights @ pooled_rows).reshape(grid_size**2, -1)


def _find_lesion_cells(mask: Array, grid_size: int) -> Array:
    """Return the flat indices of the grid cells that are more than half inside `mask`, or else the best-covered one."""
    coverage = cv2.resize(mask, (grid_size, grid_size), interpolation=cv2.INTER_AREA).ravel()
    return np.flatnonzero(coverage > 0.5) if coverage.max() > 0.5 else coverage.argmax()[None]


class PretrainedDescriptor(NetworkDescriptor):
    """The base of descriptors that run a frozen network. A subclass defines how its input is normalised."""

    lesions_per_batch: ClassVar[int] = GPU_BATCH_SIZE
    tokens: Literal["patch", "class", "pooled"] = Field(
        "patch",
        description="`patch`: the tokens or feature-map cells inside the lesion. `class`: the class token, or the "
        "mean of all cells if the network has none. `pooled`: the `class` vector, and the mean and "
        "standard deviation of the lesion's cells.",
    )
    layers: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(ensure_list)] = Field(
        (), max_length=12, description="The blocks or stages to read, numbered from 1. By default, the last."
    )
    precision: Literal["auto", "int8", "float32"] = Field(
        "auto",
        description="`auto` is int8, except on a GPU or if int8 distorts the tokens. A model records the choice.",
    )
    outputs: Literal["library", "legacy"] = Field(
        "library",
        description="`legacy` is set for model files of formats 1 and 2. It omits DINOv3's final normalisation and "
        "Segformer's first stage, and uses a register token if there is no class token.",
    )
    _resolved_device: str = "cpu"
    """The device in the cache key. `resolve_checkpoint` sets it, so that all workers derive the same key."""

    def _resolve_network(self) -> NetworkSpec:
        checkpoint = self.find_checkpoint()
        return NetworkSpec(self.model, checkpoint, self.get_input_config(checkpoint), self.outputs == "legacy")

    def _verify_network(self) -> NetworkSpec:
        """Resolve the network after checking that its libraries are installed and its weights match `digest`."""
        self._require_packages(REQUIRED_PACKAGES["float32" if self.precision == "float32" else "int8"])
        self._verify_checkpoint()
        return self._resolve_network()

    def _select_precision(self, network: NetworkSpec) -> str:
        if self.precision != "auto":
            return self.precision
        if select_device() != "cpu":
            return "float32"
        cosines = load_quantized_network(network).cosines
        layer_numbers = self._get_layer_numbers(len(cosines))
        selected_cosines = [cosines[number - 1] for number in layer_numbers if 0 < number <= len(cosines)]
        return "int8" if min(selected_cosines, default=0) >= MIN_INT8_COSINE else "float32"

    def _get_layer_numbers(self, layer_count: int) -> tuple[int, ...]:
        return self.layers or (layer_count,)

    def resolve_checkpoint(self) -> Self:
        """Return a copy with the precision, the input config, the revision and the digest filled in.

        If the weights are unavailable, the descriptor is returned unchanged, so that a config can be validated without
        them. `load_resources` then raises the error.

        Raises
        ------
        InputError
            If `--device` names an unavailable device.
        """
        try:
            network = self._verify_network()
        except InputError:
            return self
        device = select_device()
        try:
            precision = self._select_precision(network)
        except InputError:
            return self
        descriptor = self._pin_checkpoint(network.checkpoint).model_copy(update={"precision": precision})
        descriptor._resolved_device = device if descriptor.precision == "float32" else "cpu"
        return descriptor

    def get_network_metadata(self) -> dict[str, Any]:
        return super().get_network_metadata() | {"precision": self.precision, "device": self._resolved_device}

    def get_cache_key(self) -> str:
        return hash_values(super().get_cache_key(), get_deep_learning_versions(), self._resolved_device)

    def is_global(self) -> bool:
        return self.tokens != "patch"

    def get_sharing_key(self) -> str:
        return hash_values(
            {name: value for name, value in self.to_config().items() if name not in ("tokens", "layers")}
        )

    def load_resources(self) -> None:
        network = self._verify_network()
        if self._select_precision(network) == "int8" and (reason := load_quantized_network(network).error_message):
            raise InputError(
                f"{self.get_type_name()}: '{self.model}' cannot be run in int8. Use precision: float32. {reason}"
            )
        depth = len(self._load_runner([self]).channel_counts)
        if max(self.layers, default=0) > depth:
            raise InputError(
                f"{self.get_type_name()}: '{self.model}' has {depth} layers, so there is no layer {max(self.layers)}"
            )

    def _load_runner(self, descriptors: Sequence[Self]) -> Runner:
        """Load a runner that stops after the last layer that any of `descriptors` reads."""
        network = self._resolve_network()
        depth = None
        if all(descriptor.layers for descriptor in descriptors):
            depth = max(max(descriptor.layers) for descriptor in descriptors)
        return load_runner(network, self._select_precision(network), depth, select_device())

    def names(self) -> list[str]:
        channel_counts = self._load_runner([self]).channel_counts
        statistics = POOLED_STATISTICS if self.tokens == "pooled" else (self.tokens,)
        return [
            f"{self.get_type_name()}_{statistic}_l{layer_number}_{channel}"
            for statistic in statistics
            for layer_number in self._get_layer_numbers(len(channel_counts))
            for channel in range(channel_counts[layer_number - 1])
        ]

    def _create_bag(self, lesion: Lesion, all_layers: Sequence[Array]) -> Bag:
        """Select the features that `layers` and `tokens` specify from one image's network outputs."""
        layers = [all_layers[number - 1] for number in self._get_layer_numbers(len(all_layers))]
        global_tokens = [layer[0] for layer in layers]
        if self.tokens == "class":
            return create_global_bag(lesion, np.concatenate(global_tokens))
        box = self.get_crop_box(lesion)
        mask = box.crop(lesion.mask).astype(np.float32)
        grid_sizes = {_get_grid_size(layer) for layer in layers}
        indices_by_grid_size = {grid_size: _find_lesion_cells(mask, grid_size) for grid_size in grid_sizes}
        if self.tokens == "pooled":
            lesion_tokens = [layer[1:][indices_by_grid_size[_get_grid_size(layer)]] for layer in layers]
            means = [tokens.mean(axis=0) for tokens in lesion_tokens]
            standard_deviations = [tokens.std(axis=0) for tokens in lesion_tokens]
            return create_global_bag(lesion, np.concatenate([*global_tokens, *means, *standard_deviations]))
        coarsest_size = min(grid_sizes)
        cell_indices = indices_by_grid_size[coarsest_size]
        features = np.hstack([_pool_to_grid(layer, coarsest_size)[cell_indices] for layer in layers])
        return Bag(compute_cell_patches(box, cell_indices, coarsest_size), features)

    def compute_shared_bags(self, descriptors: Sequence[Self], lesions: Sequence[Lesion]) -> list[list[Bag]]:
        network = self._resolve_network()
        images = [network.preprocess_image(self.get_crop_box(lesion).crop(lesion.rgb)) for lesion in lesions]
        outputs = self._load_runner(descriptors).run_layers(images)
        return [
            [descriptor._create_bag(lesion, layers) for lesion, layers in zip(lesions, outputs, strict=True)]
            for descriptor in descriptors
        ]

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return self.compute_shared_bags([self], lesions)[0]


class Backbone(ConfigurableInputDescriptor, PretrainedDescriptor):
    """Any image network of timm, Transformers or open_clip, frozen. It needs the extra `deep`."""


class Dinov2(PretrainedDescriptor):
    """DINOv2 (Oquab et al.): a `backbone` with that network's name, size and normalisation."""

    model: str = Field("facebook/dinov2-small", description=MODEL_DESCRIPTION)
    size: int = Field(224, ge=28, le=1036, multiple_of=14, description="The side length of the input, in pixels.")

    def get_input_config(self, checkpoint: Checkpoint) -> InputConfig:
        return IMAGENET_INPUT._replace(size=self.size)
