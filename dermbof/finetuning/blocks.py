"""The division of any network into frozen blocks, which run once, and the trainable blocks that follow them."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

CONTAINER_TYPES = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
ForwardFunction = Callable[[torch.Tensor], torch.Tensor]


def _find_innermost_blocks(module: torch.nn.Module, is_in_container: bool = False) -> list[torch.nn.Module]:
    is_container = isinstance(module, CONTAINER_TYPES)
    if blocks := [block for child in module.children() for block in _find_innermost_blocks(child, is_container)]:
        return blocks
    weight_count = sum(parameter.ndim > 1 for parameter in module.parameters())
    return [module] if is_in_container and not is_container and weight_count > 1 else []


def record_block_outputs(
    module: torch.nn.Module, forward: ForwardFunction, pixels: torch.Tensor
) -> dict[torch.nn.Module, Any]:
    """Return the blocks of `module` in the order in which `forward(pixels)` runs them, with their outputs.

    A block is an innermost item of a sequence of modules that has at least two weight matrices: a transformer layer,
    or a residual block of a convolutional network.
    """
    outputs: dict[torch.nn.Module, Any] = {}
    with ExitStack() as hooks, torch.no_grad():
        for block in _find_innermost_blocks(module):
            hooks.enter_context(block.register_forward_hook(lambda block, _, output: outputs.update({block: output})))
        forward(pixels)
    return outputs


class _BlockReachedError(Exception):
    """Ends a forward pass early. Its argument is the input of the block that was reached."""


def truncate_before(block: torch.nn.Module, forward: ForwardFunction) -> ForwardFunction:
    """Return a function from pixels to the input of `block`. The network can no longer run to its end."""

    def stop_forward_pass(_: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        raise _BlockReachedError(arguments[0])

    def compute_block_input(pixels: torch.Tensor) -> torch.Tensor:
        try:
            forward(pixels)
        except _BlockReachedError as reached:
            return reached.args[0]
        raise AssertionError("the forward pass did not reach the block")

    block.register_forward_pre_hook(stop_forward_pass)
    return compute_block_input


def resume_from(
    block: torch.nn.Module, outputs: dict[torch.nn.Module, Any], forward: ForwardFunction, pixels: torch.Tensor
) -> ForwardFunction:
    """Return a function from the input of `block` to the network's output. The network no longer reads pixels.

    The network's own forward pass runs on the single image `pixels`, so that whatever lies between its blocks, such as
    position embeddings, works as usual. The earlier blocks return their recorded `outputs` at no cost, and the input of
    `block` is replaced.
    """
    for earlier_block, output in outputs.items():
        if earlier_block is block:
            break
        earlier_block.forward = lambda *_, output=output, **__: output
    current = threading.local()
    block.register_forward_pre_hook(lambda _, arguments: (current.block_input, *arguments[1:]))

    def compute_output(block_input: torch.Tensor) -> torch.Tensor:
        current.block_input = block_input
        return forward(pixels)

    return compute_output
