"""Inference in float32 with PyTorch, or in int8 with ONNX Runtime, which needs PyTorch only for the first export."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from dermbof.core.hashing import hash_source_code
from dermbof.core.random import RandomStream, create_rng
from dermbof.datasets.synthetic import generate_lesion
from dermbof.io.serialization import Array
from dermbof.networks.assets import load_or_compute
from dermbof.networks.checkpoints import Checkpoint
from dermbof.networks.devices import acquire_device
from dermbof.networks.input_config import InputConfig, resize_to_input
from dermbof.networks.onnx_sessions import create_onnx_session

GPU_BATCH_SIZE = 8
MAX_LOADED_NETWORKS = 8
CALIBRATION_STRUCTURES = ({"pigment_network"}, {"dots_globules", "blue_whitish_veil"})
OUT_OF_MEMORY_HINT = "Use a smaller size or network, or --device cpu."


class NetworkSpec(NamedTuple):
    """Everything that determines a network's outputs.

    Attributes
    ----------
    name
        The model's name in the config, for error messages.
    is_legacy
        Whether to reproduce the outputs that models of formats 1 and 2 were trained on.
    """

    name: str
    checkpoint: Checkpoint
    input_config: InputConfig
    is_legacy: bool

    def preprocess_image(self, rgb: Array) -> Array:
        """Resize and normalise a (height, width, 3) uint8 RGB image to a (3, size, size) float32 input."""
        size, mean, deviation, channels = self.input_config
        offset, scale = np.array([mean, deviation], np.float32)[:, :, None, None] * 255
        planes = np.ascontiguousarray(resize_to_input(rgb, size).transpose(2, 0, 1))
        normalized = (planes - offset) / scale
        return normalized if channels == "rgb" else normalized[::-1].copy()


class Runner(ABC):
    """A loaded network in one inference back end."""

    channel_counts: list[int]
    """The number of channels of each layer that is run."""

    @abstractmethod
    def run_layers(self, images: Sequence[Array]) -> list[list[Array]]:
        """Compute the tokens of every layer. An image's result does not depend on the other images.

        Parameters
        ----------
        images
            Outputs of `NetworkSpec.preprocess_image`.

        Returns
        -------
        list[list[Array]]
            For each image and each layer, (1 + cells, channels) tokens, of which the first is the global token.
        """


class _TorchRunner(Runner):
    def __init__(self, network: NetworkSpec, depth: int | None, device: str) -> None:
        from dermbof.networks.modules import load_module

        size = network.input_config.size
        self.device = device
        module = load_module(network.name, network.checkpoint.directory, size, depth, network.is_legacy)
        with acquire_device(device, OUT_OF_MEMORY_HINT):
            self.module = module.to(device)
        [layers] = self.run_layers([np.zeros((3, size, size), np.float32)])
        self.channel_counts = [layer.shape[1] for layer in layers]

    def run_layers(self, images: Sequence[Array]) -> list[list[Array]]:
        import torch

        from dermbof.networks.modules import limit_torch_threads

        limit_torch_threads()
        # Rounding depends on the batch size, so it is fixed. On a CPU, batches of more than one image are no faster.
        batch_size = 1 if self.device == "cpu" else GPU_BATCH_SIZE
        padding = [images[0]] * (-len(images) % batch_size)
        results: list[list[Array]] = []
        with acquire_device(self.device, OUT_OF_MEMORY_HINT), torch.inference_mode():
            for batch in torch.from_numpy(np.array([*images, *padding])).split(batch_size):
                layers = [layer.cpu().numpy() for layer in self.module(batch.to(self.device))]
                results += map(list, zip(*layers, strict=True))
        return results[: len(images)]


def _truncate_graph(graph: bytes, depth: int) -> bytes:
    """Extract the part of a serialized ONNX model that computes its first `depth` outputs."""
    import onnx.utils

    model = onnx.load_from_string(graph)
    input_names = [tensor.name for tensor in model.graph.input]
    output_names = [tensor.name for tensor in model.graph.output[:depth]]
    return bytes(onnx.utils.Extractor(model).extract_model(input_names, output_names).SerializeToString())


class _OnnxRunner(Runner):
    def __init__(self, graph: bytes) -> None:
        self.session = create_onnx_session(graph)
        self.input_name = self.session.get_inputs()[0].name
        self.channel_counts = [output.shape[2] for output in self.session.get_outputs()]

    def run_layers(self, images: Sequence[Array]) -> list[list[Array]]:
        return [[layer[0] for layer in self.session.run(None, {self.input_name: image[None]})] for image in images]


@dataclass(frozen=True)
class QuantizedNetwork:
    """The result of exporting a network to int8.

    Attributes
    ----------
    graph
        The serialized ONNX model.
    cosines
        For each layer, the mean cosine similarity of its int8 and float32 tokens on the calibration images.
    error_message
        Why the export failed, in which case the other attributes are empty; otherwise "".
    """

    graph: bytes
    cosines: list[float]
    error_message: str = ""


def _compute_mean_cosine(x: Array, y: Array) -> float:
    """Return the mean cosine similarity of the corresponding rows of `x` and `y`."""
    norm_products = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    return float(np.mean((x * y).sum(axis=1) / np.maximum(norm_products, 1e-20)))


def _quantize_network(network: NetworkSpec) -> QuantizedNetwork:
    from dermbof.networks.quantization import export_quantized_graph

    float_runner = _TorchRunner(network, None, "cpu")
    images = []
    for structures in CALIBRATION_STRUCTURES:
        rgb, _ = generate_lesion(structures, create_rng(0, RandomStream.QUANTIZATION_IMAGES))
        images.append(network.preprocess_image(rgb))
    try:
        graph = export_quantized_graph(float_runner.module.prepare_export(), images)
        float_outputs = float_runner.run_layers(images)
        int8_outputs = _OnnxRunner(graph).run_layers(images)
    except Exception as error:  # Not every network can be exported, and each library raises different exception types.
        return QuantizedNetwork(b"", [], str(error).partition("\n")[0])
    cosines = [
        list(map(_compute_mean_cosine, float_layers, int8_layers))
        for float_layers, int8_layers in zip(float_outputs, int8_outputs, strict=True)
    ]
    return QuantizedNetwork(graph, np.mean(cosines, axis=0).tolist())


@cached(LRUCache(MAX_LOADED_NETWORKS), condition=threading.Condition())
def load_quantized_network(network: NetworkSpec) -> QuantizedNetwork:
    """Export `network` to int8 ONNX, and cache the graph on disk by checkpoint digest."""
    key = network.checkpoint.digest, network.input_config, network.is_legacy, hash_source_code(__name__)
    return QuantizedNetwork(**load_or_compute(key, "int8", lambda: vars(_quantize_network(network))))


@cached(LRUCache(MAX_LOADED_NETWORKS), condition=threading.Condition())
def load_runner(network: NetworkSpec, precision: str, depth: int | None, device: str) -> Runner:
    """Load `network` for inference.

    Parameters
    ----------
    network
        The checkpoint and its input config.
    precision
        `float32` for PyTorch, or `int8` for ONNX Runtime.
    depth
        The minimum number of layers to run, or None for all.
    device
        The result of `select_device`. int8 always runs on the CPU.
    """
    if precision == "float32":
        return _TorchRunner(network, depth, device)
    quantized = load_quantized_network(network)
    if depth and depth < len(quantized.cosines):
        return _OnnxRunner(_truncate_graph(quantized.graph, depth))
    return _OnnxRunner(quantized.graph)
