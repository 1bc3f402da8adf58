"""What decides a road graph, in metres, and what that comes to in pixels."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sensors.source import Options

COARSE_PIXEL = 3.0
"""On pixels larger than this many metres, default lengths grow with the pixel."""

Metres = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class PixelSettings:
    """`RoadSettings` on one grid: every length is in pixels."""

    threshold: float
    bridge: float
    max_gap: int
    spur: float
    stub: float
    speck: float
    hole: int
    look_back: int
    """How much of a road gives the direction of its dead end."""
    thinning_steps: int

    @property
    def halo(self) -> int:
        exact_skeleton = self.hole + self.thinning_steps + self.look_back + 8
        return exact_skeleton + max(self.max_gap, self.look_back)


class RoadSettings(Options):
    """Lengths are in metres. Those left out suit the pixel size: see `in_pixels`."""

    threshold: float = Field(0.3, gt=0, le=1)
    """The lowest probability that counts as road."""
    bridge: Metres | None = None
    """The longest straight gap to close with no evidence; evidence stretches it. 0 closes none."""
    max_gap: Metres | None = None
    """The furthest that a dead end is carried on, whatever the evidence."""
    spur: Metres | None = None
    """Dead ends that stick out of a road by less than this are cut."""
    stub: Metres | None = None
    """Doubtful dead ends are cut unless their evidence adds up to this much certain road."""
    speck: Metres | None = None
    """Isolated pieces shorter than this are dropped."""
    hole: Metres | None = None
    """Holes in a road that fit in a square of this side are filled."""

    def in_pixels(self, resolution: float) -> PixelSettings:
        def pixels(metres: float | None, default: float) -> float:
            if metres is None:
                return default / min(resolution, COARSE_PIXEL)
            return metres / resolution

        bridge, steps = pixels(self.bridge, 20), min(math.ceil(pixels(None, 60)), 250)
        max_gap = pixels(self.max_gap, 120)
        if self.max_gap is None:
            # Even without bridging, an end is carried through the mask to the edge of the data.
            max_gap = max(max_gap, 1.5 * bridge) if bridge else steps / 2
        # The caps bound the halo, and with it the memory, on very fine grids.
        return PixelSettings(
            threshold=self.threshold,
            bridge=bridge,
            max_gap=min(round(max_gap), 400),
            spur=pixels(self.spur, 6),
            stub=pixels(self.stub, 25),
            speck=pixels(self.speck, 20),
            hole=min(round(pixels(self.hole, 8)), 100),
            look_back=min(round(pixels(None, 20)), 100),
            thinning_steps=steps,
        )
