"""Layers that encoders and decoders share."""

from torch import Tensor, nn


def conv_norm_relu(
    inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = dilation * (kernel - 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class DilatedContext(nn.Module):
    """Residual convolutions of growing dilation, which see along a road past what hides it."""

    def __init__(self, channels: int, dilations: tuple[int, ...] = (1, 2, 4)) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            conv_norm_relu(channels, channels, dilation=d) for d in dilations
        )

    def forward(self, features: Tensor) -> Tensor:
        for step in self.steps:
            features = features + step(features)
        return features
