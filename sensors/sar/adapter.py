"""The `sar` adapter: radar products and ready-made backscatter, as layers in power."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from sensors.sar import rasters
from sensors.sar.scales import Scale, parse_scale
from sensors.series import Acquisition, SeriesSource

ScaleName = Annotated[Scale, BeforeValidator(parse_scale)]
Polarisation = Annotated[
    Literal["VV", "VH", "HH", "HV"], BeforeValidator(lambda name: str(name).upper())
]


class Sar(SeriesSource):
    sensor = "sar"
    suffixes = (".tif", ".tiff", ".vrt", ".img", ".jp2")
    file_options = SeriesSource.file_options | {"nodata"}

    scale: ScaleName | None = None
    """What the rasters hold, where they do not say."""
    polarisations: list[Polarisation] | None = Field(None, min_length=1)
    """Which to read. It names, in order, the bands of a raster that names none."""
    bands: list[PositiveInt] | None = Field(None, min_length=1)
    nodata: float | None = None
    calibration: Literal["sigma0", "beta0", "gamma0"] | None = None

    def acquisitions(self) -> list[Acquisition]:
        return rasters.group_acquisitions(self._rasters)

    @cached_property
    def _rasters(self) -> list[rasters.Backscatter]:
        names = {"crs", "scale", "nodata", "calibration", "bands", "polarisations"}
        options = self.model_dump(include=names)
        paths = rasters.without_ancillary(self.files)
        return [file for path in paths if (file := rasters.open_backscatter(path, **options))]
