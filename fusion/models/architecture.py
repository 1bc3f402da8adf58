"""The `model` section of a project file."""

from typing import Literal

from pydantic import Field

from sensors.source import Options


class Architecture(Options):
    name: Literal["default"] = "default"
    encoder: str | None = "resnet18.tv_in1k"
    """Any convolutional timm model, for imagery. `null` gives every source a thin encoder."""
    pretrained: bool = True
    width: int = Field(32, ge=4, le=256, multiple_of=4)
    """The decoder's channels at its finest scale."""
