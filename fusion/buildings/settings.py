"""What decides the polygons, in metres, and what that comes to in pixels."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sensors.source import Options

Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class PixelSettings:
    """`BuildingSettings` on one grid: every length and area is in pixels."""

    threshold: float
    wall: float | None
    neck: int
    """The radius of the disc that a neck is too narrow for."""
    min_area: float
    min_core: float
    """A part whose core is smaller than this belongs to the building it touches."""
    wall_fee: float | None
    """The sum of squared distances to the pixel outline that one more wall must save."""

    @property
    def context(self) -> int:
        """How far the pixels lie that decide whether a pixel is core."""
        return 2 * self.neck + 2

    @property
    def growth(self) -> int:
        """How many steps a core grows to take back its rim."""
        return 3 * self.neck + 6

    @property
    def halo(self) -> int:
        return self.context + self.growth + 1


class BuildingSettings(Options):
    threshold: float = Field(0.5, gt=0, le=1)
    """The lowest probability that counts as building."""
    wall: float | None = Field(0.5, gt=0, le=1)
    """The lowest `boundary` that parts two buildings. None leaves all that touch joined."""
    neck: Size = 2.0
    """Without a `boundary` band, buildings part where they narrow to about this many metres."""
    min_area: Size = 4.0
    """Buildings and courtyards of fewer square metres are dropped."""
    detail: Size = 0.7
    """Steps in a wall of about this many metres are evened out. 0 keeps the pixel outline."""

    def in_pixels(self, resolution: float) -> PixelSettings:
        # The error of ignoring a step grows with its depth squared times its length.
        # The floor keeps the corners that a network rounds from passing for walls.
        wall_fee = max((self.detail / resolution) ** 3, 4.0)
        return PixelSettings(
            threshold=self.threshold,
            wall=self.wall,
            neck=min(int(self.neck / 2 / resolution + 0.25), 25),
            min_area=self.min_area / resolution**2,
            min_core=max(self.min_area / resolution**2, 1),
            wall_fee=wall_fee if self.detail else None,
        )
