"""Fast gradients of depthwise convolutions on a CPU.

For most kernel sizes and strides, PyTorch computes them with one matrix product per channel, which takes longer than
the rest of a training step of EfficientNet or ConvNeXt.
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array


@jit_compile
def _compute_gradients(
    inputs: Array, weight: Array, output_gradient: Array, stride: int, padding: int
) -> tuple[Array, Array]:
    """Return the gradients of the (batch, rows, columns, channels) `inputs` and the (size, size, channels) `weight`."""
    batch_size, row_count, column_count, channel_count = output_gradient.shape
    kernel_size = len(weight)
    input_gradient, weight_gradient = np.zeros_like(inputs), np.zeros_like(weight)
    for image in range(batch_size):
        for row in range(row_count):
            top = row * stride - padding
            for column in range(column_count):
                left = column * stride - padding
                for i in range(max(0, -top), min(kernel_size, inputs.shape[1] - top)):
                    for j in range(max(0, -left), min(kernel_size, inputs.shape[2] - left)):
                        y, x = np.uint64(top + i), np.uint64(left + j)
                        for channel in range(channel_count):
                            factor = output_gradient[image, row, column, channel]
                            weight_gradient[i, j, channel] += factor * inputs[image, y, x, channel]
                            input_gradient[image, y, x, channel] += factor * weight[i, j, channel]
    return input_gradient, weight_gradient


def _convert_to_channels_last(tensor: torch.Tensor) -> Array:
    return tensor.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Any, weight: Any, bias: Any, stride: int, padding: int) -> torch.Tensor:
        outputs = functional.conv2d(inputs, weight, bias, stride, padding, groups=len(weight))
        context.save_for_backward(inputs, weight)
        context.geometry = stride, padding
        return outputs

    @staticmethod
    def backward(context: Any, output_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        gradient_values = _convert_to_channels_last(output_gradient)
        weight_values = _convert_to_channels_last(weight.transpose(0, 1))[0]
        input_gradient, weight_gradient = map(
            torch.from_numpy,
            _compute_gradients(_convert_to_channels_last(inputs), weight_values, gradient_values, *context.geometry),
        )
        bias_gradient = torch.from_numpy(gradient_values).sum((0, 1, 2)) if context.needs_input_grad[2] else None
        return input_gradient.permute(0, 3, 1, 2), weight_gradient.permute(2, 0, 1)[:, None], bias_gradient, None, None


class _DepthwiseConv2d(torch.nn.Conv2d):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return _DepthwiseFunction.apply(inputs, self.weight, self.bias, self.stride[0], self.padding[0])


def _is_plain_depthwise(module: torch.nn.Module) -> bool:
    if type(module) is not torch.nn.Conv2d or not module.groups == module.in_channels == module.out_channels:
        return False
    is_square = all(len(set(pair)) == 1 for pair in (module.kernel_size, module.stride, module.padding))
    return is_square and module.dilation == (1, 1) and module.padding_mode == "zeros"


def accelerate_depthwise_gradients(network: torch.nn.Module) -> None:
    """Make the square depthwise convolutions of `network`, which must stay on the CPU, use the fast gradient."""
    for module in filter(_is_plain_depthwise, network.modules()):
        module.__class__ = _DepthwiseConv2d
