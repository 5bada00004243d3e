"""Export of a PyTorch module to an ONNX graph whose linear layers multiply 8-bit integers.

A product x·W is first smoothed to (x/c)·(c·W), where c is about the square root of each input channel's typical
magnitude (Xiao et al. 2023). Each token is then scaled by its maximum magnitude at run time, each column of W by its
maximum magnitude, and both are rounded (Dettmers et al. 2022). With one scale for all tokens, as in ONNX Runtime's
quantizer, a few outliers determine it, and DINOv2-base keeps a cosine similarity of only 0.26. Convolutions and
attention stay in float32.
"""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

from dermbof.io.serialization import Array
from dermbof.networks.onnx_sessions import create_onnx_session

OPSET_VERSION = 20
RUNTIME_DOMAIN = "com.microsoft"
GRAPH_CONSTANTS = {
    "int8.last_axis": np.array([-1]),
    "int8.min_scale": np.array(1e-20, np.float32),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def quantize_weights(weights: Array) -> tuple[Array, Array]:
    """Quantize a weight matrix symmetrically, with one step size per column.

    Processors without VNNI add adjacent products in 16 bits, with saturation. The step size therefore also keeps the
    sum of any two adjacent weights within 128, since 255 × 128 < 2¹⁵. Integer products are then exact on any processor.

    Parameters
    ----------
    weights
        Shape (inputs, outputs).

    Returns
    -------
    integers
        Shape (inputs, outputs), int8, such that `integers * steps` approximates `weights`.
    steps
        Shape (outputs,), float32.
    """
    max_magnitudes = np.abs(np.vstack([weights, weights[1:] + weights[:-1]])).max(axis=0)
    steps = np.maximum(max_magnitudes / 127, 1e-20).astype(np.float32)
    return np.rint(weights / steps).astype(np.int8), steps


def _create_quantize_nodes(x: str) -> list[Any]:
    """Create the nodes that smooth and quantize the tensor named `x`, into `x.integers` and `x.scale`."""
    return [
        make_node("Mul", [x, f"{x}.smoothing"], [f"{x}.smoothed"]),
        make_node("Abs", [f"{x}.smoothed"], [f"{x}.magnitudes"]),
        make_node("ReduceMax", [f"{x}.magnitudes", "int8.last_axis"], [f"{x}.max_magnitude"]),
        make_node("Max", [f"{x}.max_magnitude", "int8.min_scale"], [f"{x}.scale"]),
        make_node("Div", [f"{x}.smoothed", f"{x}.scale"], [f"{x}.scaled"]),
        make_node("QuantizeLinear", [f"{x}.scaled", "int8.step", "int8.zero"], [f"{x}.integers"]),
    ]


def _create_matmul_nodes(x: str, result: str) -> list[Any]:
    """Create the nodes that compute the tensor named `result` from the quantized `x` and the quantized weights."""
    factors = [f"{x}.integers", f"{result}.weights", "int8.step", f"{result}.steps", "int8.zero"]
    return [
        make_node("MatMulIntegerToFloat", factors, [f"{result}.unscaled"], domain=RUNTIME_DOMAIN),
        make_node("Mul", [f"{result}.unscaled", f"{x}.scale"], [result]),
    ]


def _compute_smoothing_factors(
    model: Any, tensor_names: Sequence[str], calibration_images: Sequence[Array]
) -> dict[str, Array]:
    """Compute c for each tensor's channels. It is a power of two, so that machines that round differently agree."""
    if not tensor_names:
        return {}
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(model)
    output_names = {output.name for output in instrumented.graph.output}
    instrumented.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in tensor_names if name not in output_names
    )
    session = create_onnx_session(instrumented.SerializeToString())
    energies: dict[str, Any] = dict.fromkeys(tensor_names, 0)
    for pixels in calibration_images:
        tensors = session.run(tensor_names, {model.graph.input[0].name: pixels[None]})
        for name, x in zip(tensor_names, tensors, strict=True):
            energies[name] += np.square(x, dtype=float).reshape(-1, x.shape[-1]).mean(axis=0)
    factors = {}
    for name, energy in energies.items():
        # A channel that is weak on synthetic images may not be on real ones, so none below the median is amplified.
        relative_energy = np.clip(energy / (np.median(energy) + 1e-20), 1, 2**32)
        factors[name] = np.exp2(np.rint(np.log2(relative_energy) / 4))
    return factors


def _export_onnx(module: torch.nn.Module, pixels: Array) -> Any:
    """Export `module` for inputs of the shape of `pixels`, and suppress the exporter's internal diagnostics."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            example = (torch.from_numpy(pixels),)
            program = torch.onnx.export(module, example, dynamo=True, opset_version=OPSET_VERSION, verbose=False)
            program.optimize()
            return program.model_proto
    finally:
        logger.setLevel(level)


def export_quantized_graph(module: torch.nn.Module, calibration_images: Sequence[Array]) -> bytes:
    """Export `module` to ONNX, and quantize each multiplication by a constant matrix to int8.

    Parameters
    ----------
    module
        An adapter from `load_module`.
    calibration_images
        Normalised (3, size, size) float32 images, which determine the smoothing factors.

    Returns
    -------
    bytes
        The serialized model, whose input has the shape (1, 3, size, size).
    """
    model = _export_onnx(module, calibration_images[0][None])
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}

    def is_linear(node: Any) -> bool:
        return node.op_type == "MatMul" and node.input[1] in initializers and len(initializers[node.input[1]].dims) == 2

    linear_inputs = list(dict.fromkeys(node.input[0] for node in model.graph.node if is_linear(node)))
    smoothing_factors = _compute_smoothing_factors(model, linear_inputs, calibration_images)
    constants = dict(GRAPH_CONSTANTS)
    nodes = []
    for node in model.graph.node:
        if not is_linear(node):
            nodes.append(node)
            continue
        x, weights_name = node.input
        [result] = node.output
        if f"{x}.smoothing" not in constants:  # Layers with the same input share its quantization.
            constants[f"{x}.smoothing"] = (1 / smoothing_factors[x]).astype(np.float32)
            nodes += _create_quantize_nodes(x)
        smoothed_weights = to_array(initializers[weights_name]) * smoothing_factors[x][:, None]
        constants[f"{result}.weights"], constants[f"{result}.steps"] = quantize_weights(smoothed_weights)
        nodes += _create_matmul_nodes(x, result)
    used_names = {name for node in nodes for name in node.input}
    tensors = [*initializers.values(), *(from_array(array, name) for name, array in constants.items())]
    used_tensors = [tensor for tensor in tensors if tensor.name in used_names]
    graph = onnx.helper.make_graph(nodes, "network", model.graph.input, model.graph.output, used_tensors)
    opsets = [*model.opset_import, make_opsetid(RUNTIME_DOMAIN, 1)]
    quantized_model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=model.ir_version, functions=model.functions
    )
    return bytes(quantized_model.SerializeToString())
