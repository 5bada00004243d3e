"""One step of AdamW on a batch: in shards on the threads of a CPU, or as a CUDA graph on a GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from dermbof.finetuning.augmentation import augment_images
from dermbof.finetuning.inference import convert_inputs
from dermbof.finetuning.network import FineTunedNetwork, serialize_tensors
from dermbof.finetuning.precision import autocast, select_compute_dtype
from dermbof.finetuning.threads import MapFunction
from dermbof.io.serialization import Array

WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.05
MAX_GRADIENT_NORM = 1.0
WARMUP_FRACTION = 0.1
DEPTH_FACTORS = (0.2, 0.35, 0.6, 1.0)
"""The factor of the learning rate for each quarter of the parameters, since early layers need the least change."""
EAGER_STEP_COUNT = 3
"""The steps before a CUDA graph is captured, in which libraries allocate their workspaces."""


class Batch(NamedTuple):
    """The samples of one step, as arrays or tensors.

    Attributes
    ----------
    inputs
        (n, values) cached inputs.
    augmentations
        (n, parameters) from `sample_parameters`, or (n, 0) for none.
    labels, weights
        (n,) class indices, and each sample's factor in the loss, which is a sum.
    """

    inputs: Array
    augmentations: Array
    labels: Array
    weights: Array


def compute_schedule_factor(step: int, step_count: int) -> float:
    """Return the factor of the learning rate at the zero-based `step`: a linear warm-up, times a cosine decay."""
    warmup = min((step + 1) / (WARMUP_FRACTION * step_count + 1), 1)
    return warmup * (1 + math.cos(math.pi * step / step_count)) / 2


def _group_parameters(network: FineTunedNetwork) -> list[dict[str, object]]:
    """Group by depth, and exempt biases and normalisation from weight decay. Final blocks alone get one rate."""
    parameters = network.get_trainable_parameters()
    factors = DEPTH_FACTORS[-1:] if network.is_partly_frozen else DEPTH_FACTORS
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for index, parameter in enumerate(parameters):
        factor = factors[index * len(factors) // len(parameters)]
        groups.setdefault((factor, WEIGHT_DECAY if parameter.ndim > 1 else 0), []).append(parameter)
    return [
        {"params": members, "depth_factor": factor, "weight_decay": decay}
        for (factor, decay), members in groups.items()
    ]


class Optimizer:
    """Trains `network` with AdamW, gradient clipping and mixed precision.

    On a CPU, `map_shards` from `open_thread_pool` computes the gradients of each `shard_size` images.
    """

    def __init__(self, network: FineTunedNetwork, map_shards: MapFunction, shard_size: int) -> None:
        self.network = network
        self.map_shards = map_shards
        self.shard_size = shard_size
        self.parameters = network.get_trainable_parameters()
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)  # Fused AdamW needs the memory layout of the parameter.
        self.dtype = select_compute_dtype(network.device)
        self.scaler = torch.amp.GradScaler(network.device, enabled=self.dtype == torch.float16)
        self.uses_graph = network.device == "cuda" and not self.scaler.is_enabled()
        self.adamw = torch.optim.AdamW(_group_parameters(network), fused=True, capturable=self.uses_graph)
        self.eager_step_count = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.graph_inputs: list[torch.Tensor] = []
        self.graph_loss = torch.zeros(())

    def _set_learning_rate(self, learning_rate: float) -> None:
        for group in self.adamw.param_groups:
            value = learning_rate * group["depth_factor"]
            if not self.uses_graph:
                group["lr"] = value
            elif self.graph:
                group["lr"].fill_(value)  # The graph reads this tensor.
            else:
                group["lr"] = torch.tensor(value, device=self.network.device)

    def _compute_gradients(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Return the loss of a batch or shard, followed by the gradient of each parameter."""
        values, augmentations, labels, weights = tensors
        inputs = convert_inputs(self.network, values)
        if augmentations.shape[1]:
            inputs = augment_images(inputs, augmentations)
        with autocast(self.network.device, self.dtype):
            logits = self.network(inputs)
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=LABEL_SMOOTHING)
        loss = (losses * weights).sum()
        return [loss.detach(), *torch.autograd.grad(self.scaler.scale(loss), self.parameters)]

    def _update_parameters(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        shard_size = self.shard_size if self.network.device == "cpu" else len(tensors[0])
        shards = zip(*(tensor.split(shard_size) for tensor in tensors), strict=True)
        shard_results = self.map_shards(self._compute_gradients, shards)
        loss, *gradients = next(shard_results)
        totals = [parameter.grad for parameter in self.parameters]
        torch._foreach_copy_(totals, gradients)
        for shard_loss, *gradients in shard_results:
            loss += shard_loss
            torch._foreach_add_(totals, gradients)
        self.scaler.unscale_(self.adamw)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=self.network.device != "mps")
        self.scaler.step(self.adamw)
        self.scaler.update()
        return loss

    def _capture_graph(self, tensors: list[torch.Tensor]) -> None:
        """Record a step, so that one call replaces the launches of about a thousand kernels."""
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.graph_loss = self._update_parameters(tensors)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # A forward pass that waits for the device cannot be captured.
            torch.cuda.set_stream(stream)
            return
        self.graph, self.graph_inputs = graph, tensors

    def run_step(self, batch: Batch, learning_rate: float) -> torch.Tensor:
        """Update the network, and return the batch's loss, which a GPU may not have computed yet.

        All batches must have one size.
        """
        self._set_learning_rate(learning_rate)
        tensors = [torch.from_numpy(np.ascontiguousarray(values)) for values in batch]
        if self.graph:
            for graph_input, tensor in zip(self.graph_inputs, tensors, strict=True):
                graph_input.copy_(tensor.pin_memory(), non_blocking=True)
        else:
            tensors = [tensor.to(self.network.device) for tensor in tensors]
            if self.uses_graph and self.eager_step_count == EAGER_STEP_COUNT:
                self._capture_graph(tensors)
            self.eager_step_count += 1
        if not self.graph:
            return self._update_parameters(tensors)
        self.graph.replay()
        return self.graph_loss.clone()

    def serialize_state(self) -> bytes:
        """Return AdamW's moments in the safetensors format."""
        states = self.adamw.state_dict()["state"]
        return serialize_tensors(
            {f"{index}.{name}": tensor for index, state in states.items() for name, tensor in state.items()}
        )

    def load_state(self, data: bytes) -> None:
        """Load the result of `serialize_state`."""
        parameters = [parameter for group in self.adamw.param_groups for parameter in group["params"]]
        for key, tensor in safetensors.torch.load(data).items():
            index, name = key.split(".")
            parameter = parameters[int(index)]
            # The fused kernel needs the moments in the memory layout of their parameter.
            value = tensor.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
            self.adamw.state[parameter][name] = value
