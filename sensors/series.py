"""Sources whose files may be dated: filtering, same-day mosaics, tracks and composites."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry, box
from pydantic import Field, PositiveInt, PrivateAttr

from sensors import tiling
from sensors.acquisition import (
    Acquisition,
    OrbitState,
    Overpass,
    Track,
    as_series,
    check_alike,
    distinct_footprints,
    overlay,
    probe,
)
from sensors.errors import InputError
from sensors.files import find_files
from sensors.grid import LONLAT, Footprint, Move, reproject, touching
from sensors.layer import as_layer, band_names, band_units, read_moved
from sensors.origin import LocalFile, Locality, local_files
from sensors.raster import WARP_BLOCK, RasterFile
from sensors.saved_cube import CUBE_SUFFIXES, is_cube, read_acquisitions, sensors_in
from sensors.source import Source

if TYPE_CHECKING:
    from pystac import Item

STAC_SUFFIXES = (".json", ".geojson")
SAME_OVERPASS = timedelta(hours=1)
_SERIES_CHUNK_BYTES = 2**28


class SeriesSource(Source):
    """A source of acquisitions. Its layer has `time` in front if they are dated.

    They come from one of three places: `acquisitions`, STAC items (`from_item`) or saved cubes
    (`from_cube`). `series` holds those that the options select.
    """

    file_options = Source.file_options | {
        "area",
        "collection",
        "variable",
        "orbit_state",
        "relative_orbit",
    }

    composite: Literal["median", "mean", "best"] = "median"
    """How dates are joined. `best` takes all bands of a pixel from its most typical date."""
    period: Literal["week", "month", "quarter", "year", "all"] | None = None
    """One composite for each such period, in place of the single dates."""
    steps: int = Field(1, ge=1, le=24)
    """A network is given this many consecutive runs of dates, each as one composite."""
    orbit_state: OrbitState | None = None
    relative_orbit: PositiveInt | None = None
    collection: str | None = None
    """Search this collection of the STAC API at `path`."""
    area: tuple[float, float, float, float] | None = None
    """West, south, east and north in degrees. Dated products elsewhere are left out."""
    variable: str | None = None
    """Which variable of a saved cube is meant, if it has several of this sensor."""
    _moves: dict[int, Move] = PrivateAttr(default_factory=dict)
    """By the index of an overpass."""

    @abstractmethod
    def acquisitions(self) -> list[Acquisition]:
        """What `files` hold. It is called once, and not for STAC items or saved cubes."""

    @classmethod
    def is_in_cube(cls, path: str) -> bool:
        """Whether this is a saved cube with a variable of this sensor."""
        return cls.sensor in sensors_in(path).values()

    def from_item(self, item: "Item") -> Acquisition:
        """What a STAC item holds. It is called from several threads."""
        raise InputError(f"{self.path[0]}: the {self.sensor} sensor does not read STAC items.")

    def from_cube(self, saved: Acquisition) -> Acquisition:
        """One date of a saved cube, with the bands and units that `layer` gave when it was saved.

        Choose bands or convert units here. It is not passed to `refine` again.
        """
        return saved

    def refine(self, layer: xr.DataArray) -> xr.DataArray:
        """Improve the series of one track, or the undated layer, before any composite."""
        return layer

    @cached_property
    def files(self) -> list[str]:
        found = []
        for pattern in self.path:
            names_items = pattern.lower().endswith(STAC_SUFFIXES)
            found += find_files(
                [pattern], STAC_SUFFIXES if names_items else self.suffixes + CUBE_SUFFIXES
            )
        return list(dict.fromkeys(found))

    @cached_property
    def origin(self) -> Literal["products", "STAC items", "cubes"]:
        if self.collection:
            return "STAC items"
        examples = {_origin(path): path for path in self.files}
        if len(examples) > 1:
            found = " and ".join(f"{kind} ({path})" for kind, path in examples.items())
            raise InputError(f"{self.path[0]} mixes {found}. Name files of one kind.")
        return next(iter(examples))

    @cached_property
    def series(self) -> list[Acquisition]:
        """The acquisitions in use, oldest first."""
        found = self._find()
        undated = [each for each in found if each.time is None]
        if 0 < len(undated) < len(found):
            dated = next(each for each in found if each.time)
            raise InputError(
                f"{dated.path} is dated {dated.time:%Y-%m-%d}, but {undated[0].path} has no date. "
                "Put a date such as 2024-05-31 in every name, or make two sources."
            )
        chosen = undated or sorted(self._select(found), key=lambda each: each.time or datetime.min)
        check_alike(chosen)
        return chosen

    def footprints(self) -> list[Footprint]:
        return distinct_footprints(self.series)

    def layer(self, grid: GeoBox) -> xr.DataArray:
        if self.series[0].time is None:
            return self._refined(overlay(self._near(self.series, grid), grid))
        with self._chunked():
            return self._dated(grid)

    def features(self, grid: GeoBox, fitted: Any) -> xr.DataArray:
        if self.series[0].time is None and self.steps == 1:
            return self.layer(grid)
        with self._chunked():
            runs = [self._composite_run(grid, run) for run in self._runs()]
        names, units = band_names(runs[0]), band_units(runs[0])
        if self.steps > 1:
            names = [f"{name}_t{step + 1}" for step in range(self.steps) for name in names]
        size = tiling.chunk_size()
        pixels = da.concatenate([run.data for run in runs]).rechunk((-1, size, size))
        return as_layer(pixels, grid, names, units * self.steps).assign_attrs(runs[0].attrs)

    def describe(self) -> dict[str, Any]:
        if self.series[0].time is None:
            return {}
        facts: dict[str, Any] = {"dates": [f"{group[0].time:%Y-%m-%d}" for group in self._passes]}
        tracks = sorted({each.track for each in self.series} - {("", 0)})
        if tracks:
            facts["tracks"] = [f"{state} {orbit or ''}".strip() for state, orbit in tracks]
        return facts | ({"moved dates": self.moved_dates()} if self._moves else {})

    def aligned(self, area: Geometry | None = None) -> Self:
        if len(self._passes if self.series[0].time else ()) < 2 or self.origin == "cubes":
            return self
        from sensors.drift import measure_drift

        moves = measure_drift(self._passes, self.sensor, area)
        source = self.model_copy()
        source._moves = moves
        return source

    def moved_dates(self) -> list[str]:
        return [
            f"{_time(self._passes[index][0]):%Y-%m-%d} {east:+z.1f} m east, {north:+z.1f} m north"
            for index, (east, north) in self._moves.items()
        ]

    def whole_rasters(self) -> Iterable[RasterFile]:
        """Those of `files` that are tiles of a mosaic, and not products or parts of one."""
        return ()

    def locality(self) -> Locality:
        if self.origin == "STAC items":
            return Locality()
        local = local_files(self.whole_rasters() if self.origin == "products" else ())
        tiles = {file.path for file in local}
        products: dict[Path, list[Footprint]] = defaultdict(list)
        for each in self.series:
            if each.path not in tiles:
                products[Path(each.path)] += each.footprints
        local += [
            LocalFile(path, footprint)
            for path in self.all_files()
            for home in (Path(path), *Path(path).parents)
            for footprint in products.get(home, ())
        ]
        runs = self._runs() if self.steps > 1 else None
        return Locality(local, (band_names(probe(self.series[0])), runs))

    def has_hidden_files(self) -> bool:
        return self.origin == "STAC items"

    def _find(self) -> list[Acquisition]:
        if self.origin == "products":
            return self.acquisitions()
        if self.origin == "cubes":
            saved = (read_acquisitions(path, self.sensor, self.variable) for path in self.files)
            return [self.from_cube(each) for dates in saved for each in dates]
        from sensors.stac import open_items

        return open_items(self)

    def _select(self, found: list[Acquisition]) -> list[Acquisition]:
        chosen = self.within_dates(found, [each.time for each in found])
        for option in ("orbit_state", "relative_orbit"):
            wanted, present = getattr(self, option), {getattr(each, option) for each in chosen}
            if wanted and wanted not in present:
                listing = ", ".join(sorted(str(value or "none stated") for value in present))
                raise InputError(
                    f"{self.path[0]} has nothing with `{option}: {wanted}`; found {listing}. "
                    "Change that option or leave it out."
                )
            chosen = [each for each in chosen if not wanted or getattr(each, option) == wanted]
        if self.area is None:
            return chosen
        west, south, east, north = self.area
        area = box(west, south, east + 360 * (east < west), north, LONLAT)
        inside = [
            each
            for each in chosen
            if any(reproject(area, f.outline.crs).intersects(f.outline) for f in each.footprints)
        ]
        return inside or chosen  # The stack explains a source that lies elsewhere.

    @cached_property
    def _passes(self) -> list[list[Acquisition]]:
        groups: list[list[Acquisition]] = []
        latest: dict[Track, list[Acquisition]] = {}
        for each in self.series:
            group = latest.get(each.track)
            if group is None or _time(each) - _time(group[0]) > SAME_OVERPASS:
                group = latest[each.track] = []
                groups.append(group)
            group.append(each)
        return groups

    def _stamp(self, overpass: Overpass) -> np.datetime64:
        """Where an overpass lies on the layer's time axis: at its own time, or its period's."""
        import pandas as pd

        if self.period in (None, "all"):
            return np.datetime64(_time(self.series[0] if self.period else overpass[0]), "ns")
        start = pd.Period(_time(overpass[0]), self.period[0].upper()).start_time
        # A stamp before `dates` would be left out when the saved cube is read with the same dates.
        return np.datetime64(max(start, pd.Timestamp(self.dates[0])) if self.dates else start, "ns")

    def _dated(self, grid: GeoBox) -> xr.DataArray:
        reach = max((math.hypot(*move) for move in self._moves.values()), default=0)
        near = {id(each) for each in self._near(self.series, grid.buffered(reach))}
        tracks: dict[Track, list[tuple[Overpass, xr.DataArray]]] = defaultdict(list)
        for index, overpass in enumerate(self._passes):
            if parts := [each for each in overpass if id(each) in near]:
                layer = read_moved(partial(overlay, parts), grid, *self._moves.get(index, (0, 0)))
                tracks[overpass[0].track].append((overpass, layer))
        slices = []
        for track, members in tracks.items():
            passes, dates = zip(*members, strict=True)
            times = [np.datetime64(_time(overpass[0]), "ns") for overpass in passes]
            series = self._refined(as_series(dates, times, [track] * len(dates)))
            stamps = np.array([self._stamp(overpass) for overpass in passes])
            for stamp in np.unique(stamps):
                # The dates are in order, and a slice of them copies nothing.
                first, last = np.flatnonzero(stamps == stamp)[[0, -1]]
                slices.append((stamp, track, self._join(series[first : last + 1])))
        stamps, order, layers = zip(*sorted(slices, key=lambda entry: entry[:2]), strict=True)
        return as_series(layers, stamps, order)

    def _runs(self) -> list[np.ndarray]:
        """The times of each step. They follow the whole source, so any window agrees."""
        is_dated = self.series[0].time is not None
        stamps = np.unique([self._stamp(each) for each in self._passes] if is_dated else [])
        if len(stamps) < self.steps:
            raise InputError(
                f"{self.path[0]} has {len(stamps)} dates or periods, but `steps` is {self.steps}. "
                "Widen `dates`, add files or ask for fewer steps."
            )
        return np.array_split(stamps, self.steps)

    def _composite_run(self, grid: GeoBox, run: np.ndarray) -> xr.DataArray:
        series = self._dated(grid)
        within = np.isin(series["time"].values, run)
        if within.all():  # Choosing dates would copy them.
            return self._join(series)
        return self._join(series[within] if within.any() else series[:1] * np.float32("nan"))

    def _join(self, series: xr.DataArray) -> xr.DataArray:
        if len(series) == 1:
            return series[0].drop_vars(["time", "orbit_state", "relative_orbit"])
        from sensors.composite import composite

        return composite(series, method=self.composite)

    def _refined(self, layer: xr.DataArray) -> xr.DataArray:
        return layer if self.origin == "cubes" else self.refine(layer)

    def _near(self, found: list[Acquisition], grid: GeoBox) -> list[Acquisition]:
        if len(found) == 1:
            return found
        near = [each for each in found if touching([f.outline for f in each.footprints], grid)]
        return near or found[:1]

    @cached_property
    def _band_count(self) -> int:
        return probe(self.series[0]).sizes["band"]

    def _chunked(self) -> AbstractContextManager[Any]:
        """Smaller chunks for a long series, all of whose dates are in memory at once."""
        side = math.sqrt(_SERIES_CHUNK_BYTES / 4 / self._band_count / len(self.series))
        size = max(2 ** int(math.log2(side)), WARP_BLOCK)
        return tiling.chunked(min(size, tiling.chunk_size()))


def _time(acquisition: Acquisition) -> datetime:
    assert acquisition.time is not None
    return acquisition.time


def _origin(path: str) -> Literal["products", "STAC items", "cubes"]:
    if is_cube(path):
        return "cubes"
    return "STAC items" if path.lower().endswith(STAC_SUFFIXES) else "products"
