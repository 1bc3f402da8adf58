"""Layers that encoders and decoders share."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


def conv_norm_relu(
    inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = dilation * (kernel - 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_norm_relu(inputs, outputs), conv_norm_relu(outputs, outputs))


def conv_norm(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(*conv_norm_relu(inputs, outputs, kernel, stride=stride)[:2])


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None) -> Tensor:
    """Attention between the positions of maps `(n, channel, ...)`, laid out like the queries."""
    rows = (part.flatten(2).mT.contiguous().unsqueeze(1) for part in (queries, keys, values))
    attended = scaled_dot_product_attention(*rows, scale=scale)  # type: ignore[arg-type, misc]
    return attended.squeeze(1).mT.unflatten(2, queries.shape[2:])


def members(modules: nn.ModuleList) -> list[Any]:
    """The modules of a list, whose own methods its type would hide."""
    return list(modules)
