"""The `gps` adapter: traces of vehicles as densities, speeds and headings."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pydantic import Field, field_validator

from sensors import tiling
from sensors.errors import InputError, suggest
from sensors.files import VECTOR_SUFFIXES
from sensors.gps.clean import Limits
from sensors.gps.draw import BANDS, draw
from sensors.gps.formats import PARQUET_SUFFIXES, TEXT_SUFFIXES, holds_fixes, is_map
from sensors.gps.options import TraceFiles
from sensors.gps.outlines import outlines
from sensors.gps.rasters import TIFF_SUFFIXES, is_gps_raster, open_gps_raster
from sensors.gps.traces import Traces
from sensors.grid import LONLAT, Footprint, centre_lonlat, parse_crs, reproject
from sensors.origin import Locality, local_files
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Source

RESOLUTION = 2.0


class Gps(Source, TraceFiles):
    sensor = "gps"
    sets_grid = False
    suffixes = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *VECTOR_SUFFIXES, *TIFF_SUFFIXES)
    file_options = Source.file_options | set(TraceFiles.model_fields)

    bands: list[str] = Field(list(BANDS), min_length=1)
    max_speed: float = Field(70.0, gt=0)
    """Metres a second; a faster step is a jump."""
    max_gap: float = Field(300.0, gt=0)
    """Seconds without a fix that end a trip."""
    parked_after: float = Field(120.0, gt=0)
    """Seconds in one spot that make a vehicle parked."""
    max_segment: float = Field(250.0, ge=0, le=2000)
    """Metres; fixes further apart are not joined by a line."""

    @field_validator("bands")
    @classmethod
    def _check_bands(cls, bands: list[str]) -> list[str]:
        for band in set(bands) - BANDS.keys():
            raise ValueError(f"there is no band '{band}'. {suggest(band, BANDS).rstrip('.')}")
        if ("heading_cos2" in bands) != ("heading_sin2" in bands):
            raise ValueError("heading_cos2 and heading_sin2 go together")
        return list(dict.fromkeys(bands))

    def footprints(self) -> list[Footprint]:
        if self.rasters:
            return [raster.footprint for raster in self.rasters]
        return [Footprint(outline, RESOLUTION) for outline in self._outlines]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        units = [BANDS[band] for band in self.bands]
        if self.rasters:
            return mosaic(self.rasters, grid, self.bands, units)
        read = partial(draw, self.traces, self.bands, self.max_segment)
        return tiling.generate(read, grid, self.bands, units)

    def fixes(self, near: GeoBox | None = None) -> Iterator[pd.DataFrame]:
        """The cleaned fixes, in tables that each hold whole trips in the order of time.

        Columns: `lon`, `lat` (WGS 84), `time` (seconds since 1970), `trip`, `speed` (m/s), and
        `interval` (s) and `step` (m) to the trip's next fix. What is unknown is NaN.
        With `near`, most fixes beyond that grid are left out, and the index skips where they were.
        """
        if self.rasters:
            raise InputError(f"{self.files[0]} is a raster; expected fixes. Give the traces.")
        return self.traces.frames(near)

    def describe(self) -> dict[str, Any]:
        return {} if self.rasters else self.traces.facts

    def locality(self) -> Locality:
        """Not of traces, as a trip may run through several files."""
        return Locality(local_files(self.rasters))

    def explain_no_overlap(self, ground: Sequence[Geometry]) -> str:
        if self.rasters:
            return super().explain_no_overlap(ground)
        places = self.traces.places
        crs = parse_crs(self.crs) if self.crs else LONLAT
        x, y = LONLAT.transformer_to_crs(crs)(places["west"].values, places["south"].values)
        readings = [(LONLAT, places["south"].values, places["west"].values), (crs, y, x)]
        lon, lat = centre_lonlat(self._outlines[0])
        found = f"The fixes lie near longitude {lon:.3f}, latitude {lat:.3f}."
        for system, *swapped in readings:
            # Each cell's corner stands for its fixes, which lie within 3 km of it.
            reach = 0.03 if system.geographic else 3000
            shapes = [reproject(outline, system).geom for outline in ground]
            points = shapely.STRtree(shapely.points(np.column_stack(swapped)))
            if points.query(shapes, "dwithin", distance=reach).size:
                return (
                    f"{found} With latitude and longitude (or x and y) swapped they would overlap: "
                    "exchange their names in the header, or write `columns: {lon: lat, lat: lon}`."
                )
        return f"{found} {super().explain_no_overlap(ground)}"

    @classmethod
    def recognises(cls, path: str) -> bool:
        if path.lower().endswith(TIFF_SUFFIXES):
            return is_gps_raster(path)
        if path.lower().endswith(PARQUET_SUFFIXES):
            return not is_map(path, cls(path=[path]))
        if path.lower().endswith(VECTOR_SUFFIXES + RASTER_SUFFIXES) or not Path(path).is_file():
            return False
        return holds_fixes(path, cls(path=[path])) or path.lower().endswith(
            (".gpx", ".plt", ".nmea")
        )

    @cached_property
    def files(self) -> list[str]:
        """Beside traces, a folder may hold notes and rasters, which are left out."""
        found = self.original_files()
        # Spark writes a folder of parts, named like one file.
        folders = [f for f in found if f.lower().endswith(PARQUET_SUFFIXES) and Path(f).is_dir()]
        found = [file for file in found if file not in folders]
        found += sorted(str(part) for name in folders for part in Path(name).rglob("[!.]*.parquet"))
        wanted = [
            file
            for file in found
            if file in self.path
            or not file.lower().endswith((".txt", ".log", *TIFF_SUFFIXES))
            or (not file.lower().endswith(TIFF_SUFFIXES) and holds_fixes(file, self))
        ]
        return wanted or found

    @cached_property
    def rasters(self) -> list[RasterFile]:
        rasters = [file for file in self.files if file.lower().endswith(TIFF_SUFFIXES)]
        if 0 < len(rasters) < len(self.files):
            raise InputError(f"{rasters[0]} is a raster among traces. Give only one kind of file.")
        return [open_gps_raster(file, self.bands) for file in rasters]

    @cached_property
    def traces(self) -> Traces:
        period = None
        if self.dates:
            days, zone = (self.dates[0], self.dates[1] + timedelta(1)), ZoneInfo(self.time_zone)
            start, end = (datetime.combine(day, time(), zone).timestamp() for day in days)
            period = start, end
        limits = Limits(self.max_speed, self.max_gap, self.parked_after)
        return Traces(self.files, self, limits, period)

    @cached_property
    def _outlines(self) -> list[Geometry]:
        return outlines(self.traces.places, parse_crs(self.crs) if self.crs else None)
