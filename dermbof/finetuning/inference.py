"""Forward passes over cached inputs: the frozen blocks' activations, and a fine-tuned network's outputs."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from dermbof.core.errors import InputError
from dermbof.finetuning.augmentation import FLIP_AXES, augment_images, convert_pixels, sample_parameters
from dermbof.finetuning.blocks import ForwardFunction
from dermbof.finetuning.network import FineTunedNetwork
from dermbof.finetuning.precision import autocast, select_compute_dtype
from dermbof.finetuning.threads import open_thread_pool
from dermbof.io.serialization import Array
from dermbof.networks.modules import limit_torch_threads

InputLoader = Callable[[int], Array]
"""Returns a sample's (views, values) cached input: one uint8 image, or the float16 activations of each view."""
CPU_BATCH_SIZE = 4
GPU_BATCH_SIZE = 128


class NetworkOutputs(NamedTuple):
    """The (n, channels) `embeddings` and the (n, classes) `logits` of n samples, averaged over their views."""

    embeddings: Array
    logits: Array


def compute_view_activations(
    frozen_blocks: ForwardFunction,
    image: Array,
    view_count: int,
    color_jitter: float,
    rng: np.random.Generator,
    device: str,
) -> Array:
    """Return the (view_count, values) float16 activations of a (size, size, 3) `image` and of augmented copies."""
    limit_torch_threads()
    with torch.inference_mode():
        views = convert_pixels(torch.from_numpy(image[None]).to(device))
        if view_count > 1:
            parameters = torch.from_numpy(sample_parameters(view_count - 1, color_jitter, rng)).to(device)
            views = torch.cat([views, augment_images(views.expand(view_count - 1, -1, -1, -1), parameters)])
        with autocast(device, select_compute_dtype(device)):
            return frozen_blocks(views).flatten(1).half().cpu().numpy()


def convert_inputs(network: FineTunedNetwork, values: torch.Tensor) -> torch.Tensor:
    """Convert (batch, values) rows of cached inputs to the input of `network`."""
    if network.is_partly_frozen:
        return values.float().reshape(-1, *network.input_shape)
    return convert_pixels(values.reshape(-1, *network.input_shape[1:], 3))


def _create_views(network: FineTunedNetwork, cached_inputs: Sequence[Array], is_averaged: bool) -> torch.Tensor:
    """Return the (views, samples, …) inputs: the flips or the cached views, or only the original."""
    values = np.stack([views if is_averaged else views[:1] for views in cached_inputs], axis=1)
    inputs = convert_inputs(network, torch.from_numpy(values).to(network.device).flatten(0, 1))
    if is_averaged and not network.is_partly_frozen:
        return torch.stack([inputs.flip(axes) for axes in FLIP_AXES])
    return inputs.unflatten(0, values.shape[:2])


def _compute_cells(network: FineTunedNetwork, views: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    with autocast(network.device, dtype):
        return network.compute_cells(views.flatten(0, 1))


def _select_prediction_dtype(device: str) -> torch.dtype:
    """A CPU predicts in float32, so that a saved model's scores do not depend on the processor."""
    return torch.float32 if device == "cpu" else select_compute_dtype(device)


def _embed_samples(
    network: FineTunedNetwork, load_input: InputLoader, indices: Array, is_averaged: bool, dtype: torch.dtype
) -> Array:
    def embed_batch(batch: Array) -> Array:
        with torch.inference_mode():
            views = _create_views(network, [load_input(index) for index in batch.tolist()], is_averaged)
            embeddings = network.embed_cells(_compute_cells(network, views, dtype))
            return embeddings.unflatten(0, views.shape[:2]).mean(0).cpu().numpy()

    batch_size = CPU_BATCH_SIZE if network.device == "cpu" else GPU_BATCH_SIZE
    if is_averaged:
        batch_size //= len(FLIP_AXES)  # On a CPU this is one sample, whose result then depends on no other.
    batches = np.split(indices, range(batch_size, len(indices), batch_size))
    with open_thread_pool(network.device, len(batches)) as map_batches:
        embeddings = np.concatenate(list(map_batches(embed_batch, batches)))
    if not np.isfinite(embeddings).all():  # The loss does not show a divergence in the last step.
        raise InputError("finetune: the network's output is not finite. If its training diverged, lower learning_rate.")
    return embeddings


def embed_originals(network: FineTunedNetwork, load_input: InputLoader, indices: Array) -> Array:
    """Return the (n, channels) embeddings of the samples at `indices`, in one view and the precision of training."""
    return _embed_samples(network, load_input, indices, False, select_compute_dtype(network.device))


def apply_head(network: FineTunedNetwork, embeddings: Array) -> Array:
    """Return the (n, classes) logits of `embeddings`, in float64, so that no row depends on the others."""
    center, weight, bias = network.get_head()
    return (embeddings - center) @ weight + bias


def predict_samples(network: FineTunedNetwork, load_input: InputLoader, indices: Array) -> NetworkOutputs:
    """Run `network` on all views of the samples at `indices`."""
    embeddings = _embed_samples(network, load_input, indices, True, _select_prediction_dtype(network.device))
    return NetworkOutputs(embeddings, apply_head(network, embeddings))


def compute_cell_embeddings(network: FineTunedNetwork, cached_input: Array) -> Array:
    """Return one sample's (rows, columns, channels) cells, whose mean is its embedding.

    The head maps them to the class activation map (Zhou et al. 2016). They are averaged over the four flips. Cached
    views are not aligned with the image, so only the original is used.
    """
    limit_torch_threads()
    with torch.inference_mode():
        views = _create_views(network, [cached_input], is_averaged=not network.is_partly_frozen)
        cells = network.embed_each_cell(_compute_cells(network, views, _select_prediction_dtype(network.device)))
        grid_size = math.isqrt(cells.shape[1])
        maps = cells.transpose(1, 2).unflatten(2, (grid_size, grid_size))
        aligned_maps = torch.stack([item.flip(axes) for item, axes in zip(maps, FLIP_AXES, strict=False)])
        return aligned_maps.mean(0).permute(1, 2, 0).cpu().numpy()
