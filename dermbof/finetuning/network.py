"""A pretrained network with a new linear head, and its stored form."""

import tempfile
import threading
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from cachetools import LRUCache, cached
from torch.nn import functional

from dermbof.core.errors import InputError
from dermbof.finetuning.blocks import ForwardFunction, record_block_outputs, resume_from, truncate_before
from dermbof.finetuning.depthwise import accelerate_depthwise_gradients
from dermbof.io.serialization import Array
from dermbof.networks.checkpoints import ARCHITECTURE_FILES, Checkpoint
from dermbof.networks.input_config import InputConfig
from dermbof.networks.modules import load_module

MAX_LOADED_NETWORKS = 4
NORM_EPSILON = 1e-5


class Architecture(NamedTuple):
    """A network's input, and the part of it that is trained.

    Attributes
    ----------
    name
        The model's name in the config, for error messages.
    trainable_blocks
        The number of final blocks that are trained, or None for the whole network.
    """

    name: str
    input_config: InputConfig
    trainable_blocks: int | None


class _CellNetwork(torch.nn.Module):
    """Maps (batch, 3, size, size) RGB values in [0, 1] to the (batch, cells, channels) final cells of `adapter`."""

    def __init__(self, adapter: torch.nn.Module, input_config: InputConfig) -> None:
        super().__init__()
        self.adapter = adapter.to(memory_format=torch.channels_last)
        self.size, self.is_bgr = input_config.size, input_config.channels == "bgr"
        self.register_buffer("mean", torch.tensor(input_config.mean)[:, None, None], persistent=False)
        self.register_buffer("deviation", torch.tensor(input_config.deviation)[:, None, None], persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = (images - self.mean) / self.deviation
        if self.is_bgr:
            images = images.flip(1)
        return self.adapter.compute_final_cells(images.contiguous(memory_format=torch.channels_last))

    def create_test_images(self, count: int) -> torch.Tensor:
        """Return `count` different images on the network's device."""
        values = torch.arange(count * 3 * self.size**2, device=self.mean.device) % 251 / 250
        return values.reshape(count, 3, self.size, self.size)


def _load_cell_network(architecture: Architecture, directory: Path, has_weights: bool) -> _CellNetwork:
    size = architecture.input_config.size
    return _CellNetwork(
        load_module(architecture.name, directory, size, None, False, has_weights), architecture.input_config
    )


@cached(LRUCache(MAX_LOADED_NETWORKS), condition=threading.Condition())
def load_pretrained(architecture: Architecture, checkpoint: Checkpoint) -> _CellNetwork:
    """Load the checkpoint once. Callers change only copies of it."""
    return _load_cell_network(architecture, checkpoint.directory, has_weights=True)


def _find_first_trainable_block(architecture: Architecture, blocks: list[torch.nn.Module]) -> torch.nn.Module:
    block_count = architecture.trainable_blocks or 0
    if block_count > len(blocks):
        raise InputError(f"finetune: trainable_blocks is {block_count}, but '{architecture.name}' has {len(blocks)}")
    return blocks[-block_count]


@cached(LRUCache(MAX_LOADED_NETWORKS), condition=threading.Condition())
def load_frozen_blocks(architecture: Architecture, checkpoint: Checkpoint, device: str) -> ForwardFunction:
    """Return a function from images in [0, 1] to the activations that the first trainable block receives.

    Raises
    ------
    InputError
        If the network has too few blocks, or its later blocks read more than those activations.
    """
    network = deepcopy(load_pretrained(architecture, checkpoint)).to(device)
    images = network.create_test_images(2)
    blocks = list(record_block_outputs(network, network, images[:1]))
    first_block = _find_first_trainable_block(architecture, blocks)
    with torch.no_grad():
        expected = network(images)
        compute_activations = truncate_before(first_block, network)
        try:
            trainable_part = FineTunedNetwork.from_checkpoint(architecture, checkpoint, device)
            actual = trainable_part.compute_cells(compute_activations(images))
            is_divisible = (actual - expected).norm() <= 0.01 * expected.norm()
        except (RuntimeError, ValueError, IndexError, TypeError, AttributeError):  # DenseNet's blocks take lists.
            is_divisible = False
    if not is_divisible:
        raise InputError(
            f"finetune: '{architecture.name}' cannot be divided at trainable_blocks={architecture.trainable_blocks}. "
            "Choose another number, or omit it."
        )
    return compute_activations


def read_architecture_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """Return, by name, the files from which the network can be built without its weights."""
    paths = (checkpoint.directory / name for name in ARCHITECTURE_FILES)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


class FineTunedNetwork(torch.nn.Module):
    """A network whose logits are a linear function of its layer-normalised mean cell.

    It stays in evaluation mode, also in training. Batch normalisation thus keeps its pretrained statistics, and an
    image's gradient depends neither on its batch nor on a global random state.

    Its inputs are (batch, 3, size, size) images in [0, 1], or with `trainable_blocks` the activations of
    `load_frozen_blocks`.
    """

    def __init__(self, network: _CellNetwork, architecture: Architecture, device: str) -> None:
        super().__init__()
        self.body = network.to(device).requires_grad_()
        self.device = device
        if device == "cpu":
            accelerate_depthwise_gradients(self.body)
        self.is_partly_frozen = bool(architecture.trainable_blocks)
        self._forward_cells: ForwardFunction = self.body.forward
        inputs = image = network.create_test_images(1)
        if architecture.trainable_blocks:
            outputs = record_block_outputs(network, network, image)
            block = _find_first_trainable_block(architecture, list(outputs))
            block_inputs: list[torch.Tensor] = []
            with block.register_forward_pre_hook(lambda _, values: block_inputs.append(values[0])), torch.no_grad():
                network(image)
            [inputs] = block_inputs
            self._forward_cells = resume_from(block, outputs, self.body.forward, image)
        self.input_shape = inputs.shape[1:]

        # What has no gradient is frozen or unused, as the checkpoint's classifier is.
        with torch.enable_grad():
            cells = self.compute_cells(inputs)
            parameters = list(self.body.parameters())
            gradients = torch.autograd.grad(cells.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        self.channel_count = cells.shape[2]
        self.eval()

    @classmethod
    def from_checkpoint(cls, architecture: Architecture, checkpoint: Checkpoint, device: str) -> "FineTunedNetwork":
        """Create a network with the pretrained weights, and no head yet."""
        return cls(deepcopy(load_pretrained(architecture, checkpoint)), architecture, device)

    @classmethod
    def from_files(cls, architecture: Architecture, files: Mapping[str, bytes], device: str) -> "FineTunedNetwork":
        """Create a network with random weights from the result of `read_architecture_files`."""
        with tempfile.TemporaryDirectory() as directory:
            for name in set(ARCHITECTURE_FILES) & set(files):
                Path(directory, name).write_bytes(files[name])
            return cls(_load_cell_network(architecture, Path(directory), has_weights=False), architecture, device)

    def set_head(self, center: Array, weight: Array, bias: Array) -> None:
        """Set the logits to (embedding − `center`)·`weight` + `bias`, where `weight` is (channels, classes)."""
        center, weight, bias = (
            torch.as_tensor(values).to(self.device, torch.float32).contiguous() for values in (center, weight, bias)
        )
        self.register_buffer("head_center", center)
        self.head_weight, self.head_bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)

    def get_head(self) -> list[Array]:
        """Return the arguments of `set_head`, in float64."""
        tensors = self.head_center, self.head_weight, self.head_bias
        return [tensor.detach().cpu().numpy().astype(float) for tensor in tensors]

    def get_trainable_parameters(self) -> list[torch.nn.Parameter]:
        """Return the parameters that training changes, from the first layer's to the head's."""
        return [*(item for item in self.body.parameters() if item.requires_grad), self.head_weight, self.head_bias]

    def compute_cells(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the (batch, cells, channels) final cells, in float32."""
        return self._forward_cells(inputs).float()

    def embed_cells(self, cells: torch.Tensor) -> torch.Tensor:
        """Return (batch, channels) embeddings: the mean cell, with zero mean and unit variance over its channels."""
        return functional.layer_norm(cells.mean(1), (self.channel_count,), eps=NORM_EPSILON)

    def embed_each_cell(self, cells: torch.Tensor) -> torch.Tensor:
        """Normalise each cell so that their mean is `embed_cells(cells)`."""
        variance = cells.mean(1, keepdim=True).var(2, correction=0, keepdim=True)
        return (cells - cells.mean(2, keepdim=True)) / (variance + NORM_EPSILON).sqrt()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        embeddings = self.embed_cells(self.compute_cells(inputs))
        with torch.autocast(self.device, enabled=False):
            return (embeddings - self.head_center) @ self.head_weight + self.head_bias

    def _get_stored_tensors(self) -> dict[str, torch.Tensor]:
        if not self.is_partly_frozen:
            return self.state_dict()
        trained = {name: item.detach() for name, item in self.named_parameters() if item.requires_grad}
        return trained | {"head_center": self.head_center}

    def serialize_weights(self) -> bytes:
        """Return the weights in the safetensors format. With `trainable_blocks`, the frozen ones are left out."""
        return serialize_tensors(self._get_stored_tensors())

    def load_weights(self, data: bytes) -> None:
        """Load the result of `serialize_weights`."""
        tensors = safetensors.torch.load(data)
        self.set_head(tensors["head_center"], tensors["head_weight"], tensors["head_bias"])
        if different_names := tensors.keys() ^ self._get_stored_tensors().keys():
            raise InputError(
                f"the stored weights do not fit the network that the installed libraries build: {min(different_names)}"
            )
        self.load_state_dict(tensors, strict=False)


def serialize_tensors(tensors: Mapping[str, torch.Tensor]) -> bytes:
    """Return `tensors` in the safetensors format."""
    options = {"device": "cpu", "memory_format": torch.contiguous_format, "copy": True}
    return safetensors.torch.save({name: tensor.to(**options) for name, tensor in tensors.items()})
