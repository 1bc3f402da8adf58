"""The `training` section of a project file."""

from pydantic import Field

from sensors.source import Options


class Training(Options):
    crops: int = Field(8000, ge=1)
    """The budget, counted in crops of 256 x 256 pixels."""
    seed: int = Field(0, ge=0)
    batch_size: int = Field(8, ge=2)
    crop_size: int = Field(192, ge=64, multiple_of=32)
    learning_rate: float = Field(2e-3, gt=0)
