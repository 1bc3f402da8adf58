"""Reading anything that GDAL reads onto a grid, with validity and scale tags applied."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
import xarray as xr
from affine import Affine
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.windows import Window

from sensors import tiling
from sensors.errors import InputError
from sensors.files import PathLike, is_remote
from sensors.gdal import open_raster
from sensors.grid import Footprint, check_size, crs_name, overlapping, parse_crs

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".vrt", ".img", ".ntf", ".nc")
WARP_BLOCK = 512
"""GDAL approximates a warp for each call, so calls are anchored to the grid and not to chunks."""
FILL = -9999
"""The highest of the numbers that stand for missing pixels without a tag to say so."""
_FINEST_PIXEL = 0.005


@dataclass(frozen=True)
class RasterFile:
    """A raster's metadata and how to read it. Use `dataclasses.replace` to overrule either."""

    path: str
    grid: GeoBox
    dtype: str
    names: tuple[str, ...]
    units: tuple[str, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    colours: tuple[ColorInterp, ...]
    nodata: float | None
    has_mask: bool
    bands: tuple[int, ...]
    """The bands to read, counted from 1."""
    alpha: int | None = None
    """The band whose zeros mark missing pixels."""
    nodata_in_all_bands: bool = False
    """Whether a pixel is missing only if every band holds `nodata`."""
    may_hold_fill: bool = False
    """Whether numbers from `FILL` down, and huge or infinite ones, are missing too."""
    keeps_integers: bool = False
    """Whether a window comes as it is stored, if none of it is missing."""

    @classmethod
    def open(cls, path: PathLike, *, crs: str | None = None) -> "RasterFile":
        """Read the metadata. `crs` is used if the file has none."""
        with open_raster(path) as raster:
            grid = _grid_of(raster, crs)
            if not is_remote(path):
                # The last pixel lies at the file's end: a truncated file fails now, not mid-job.
                raster.read(raster.count, window=Window(raster.width - 1, raster.height - 1, 1, 1))
            flags = raster.mask_flag_enums[0]
            return cls(
                path=str(path),
                grid=grid,
                dtype=raster.dtypes[0],
                names=tuple(name or "" for name in raster.descriptions),
                units=tuple(unit or "" for unit in raster.units),
                scales=raster.scales,
                offsets=raster.offsets,
                colours=raster.colorinterp,
                nodata=raster.nodata,
                has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
                bands=raster.indexes,
            )

    @property
    def footprint(self) -> Footprint:
        return Footprint.of(self.grid)

    def own_layer(self, bands: Sequence[str], units: str | Sequence[str] = "1") -> xr.DataArray:
        """The lazy layer on the file's own grid."""
        check_size(self.grid.shape.yx, self.path)
        return tiling.generate(self.read, self.grid, bands, units)

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        """Some of the file's own pixels, as float32 `(band, y, x)` with NaN where missing."""
        window = Window.from_slices(rows, columns)
        with open_raster(self.path) as raster:
            stored = raster.read(self.bands, window=window)
            missing = [raster.read_masks(1, window=window) == 0] if self.has_mask else []
            if self.alpha:
                missing.append(raster.read(self.alpha, window=window) == 0)
        if self.nodata is not None and not np.isnan(self.nodata):
            # Against a float, numpy would convert every integer first.
            is_whole = stored.dtype.kind in "iu" and self.nodata % 1 == 0
            is_nodata = stored == (int(self.nodata) if is_whole else self.nodata)
            missing.append(is_nodata.all(axis=0) if self.nodata_in_all_bands else is_nodata)
        if self.may_hold_fill:
            missing.append((stored <= FILL) | (stored > 1e30))
        missing = [mask for mask in missing if mask.any()]
        pixels = stored if self.keeps_integers and not missing else self.decode(stored)
        for mask in missing:
            np.copyto(pixels, np.nan, where=mask)
        return pixels

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Stored numbers to float32 quantities. It runs before resampling; subclasses add units."""
        pixels = stored.astype(np.float32, copy=False)
        for plane, band in zip(pixels, self.bands, strict=True):
            if (self.scales[band - 1], self.offsets[band - 1]) != (1, 0):
                plane *= self.scales[band - 1]
                plane += self.offsets[band - 1]
        return pixels

    def read(self, window: GeoBox, *, categorical: bool = False) -> np.ndarray:
        """The file's pixels on another grid: copied if they line up, else resampled."""
        offset = _pixel_offset(self.grid, window)
        if offset is not None:
            return self._copy(window, *offset)
        pixels = _blank(len(self.bands), window)
        for rows, columns in tiling.windows(window, WARP_BLOCK):
            self._warp(window[rows, columns], pixels[:, rows, columns], categorical)
        return pixels

    def _copy(self, window: GeoBox, top: int, left: int) -> np.ndarray:
        rows = slice(max(top, 0), min(top + window.height, self.grid.height))
        columns = slice(max(left, 0), min(left + window.width, self.grid.width))
        if rows.start >= rows.stop or columns.start >= columns.stop:
            return _blank(len(self.bands), window)
        part = self.read_window(rows, columns)
        if part.shape[1:] == window.shape:
            return part
        pixels = _blank(len(self.bands), window)
        pixels[
            :, rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
        ] = part
        return pixels

    def _warp(self, block: GeoBox, out: np.ndarray, categorical: bool) -> None:
        columns, rows = self._locate(block)
        if not np.isfinite([columns, rows]).all():
            return
        shrink = np.hypot(columns[0, -1] - columns[0, 0], rows[0, -1] - rows[0, 0]) / block.width
        if shrink * max(block.shape) > 8 * WARP_BLOCK and max(block.shape) > 1:
            # A much finer file is read in pieces, so that memory stays bounded.
            for piece in tiling.windows(block, -(-max(block.shape) // 2)):
                self._warp(block[piece], out[:, *piece], categorical)
            return
        row_span, column_span = (
            slice(max(int(at.min() - shrink) - 2, 0), min(int(at.max() + shrink) + 3, size))
            for at, size in zip((rows, columns), self.grid.shape, strict=True)
        )
        if row_span.start >= row_span.stop or column_span.start >= column_span.stop:
            return
        source = self.read_window(row_span, column_span)
        out[:] = warp(source, self.grid[row_span, column_span], block, shrink, categorical)

    def _locate(self, block: GeoBox) -> tuple[np.ndarray, np.ndarray]:
        """The file's columns and rows under a 5 x 5 lattice over the block."""
        lattice = np.meshgrid(np.linspace(0, block.width, 5), np.linspace(0, block.height, 5))
        x, y = block.crs.transformer_to_crs(self.grid.crs)(*(block.transform @ tuple(lattice)))
        if self.grid.crs.geographic:
            middle = self.grid.extent.centroid.coords[0][0]
            x = (x - middle + 180) % 360 - 180 + middle
        return ~self.grid.transform @ (x, y)


def warp(
    pixels: np.ndarray, source: GeoBox, target: GeoBox, shrink: float, categorical: bool = False
) -> np.ndarray:
    """Resample `(band, y, x)`. `shrink` is the target's pixel size over the source's."""
    if categorical:
        resampling = Resampling.mode if shrink > 1.5 else Resampling.nearest
    else:
        resampling = Resampling.average if shrink > 1.5 else Resampling.bilinear
    result = _blank(len(pixels), target)
    rasterio.warp.reproject(
        pixels,
        result,
        src_transform=source.transform,
        src_crs=source.crs.to_wkt(),
        src_nodata=np.nan,
        dst_transform=target.transform,
        dst_crs=target.crs.to_wkt(),
        dst_nodata=np.nan,
        resampling=resampling,
        UNIFIED_SRC_NODATA="NO",
        XSCALE=1,
        YSCALE=1,
    )
    return result


def mosaic(
    files: Sequence[RasterFile],
    grid: GeoBox,
    bands: Sequence[str],
    units: str | Sequence[str] = "1",
    *,
    categorical: bool = False,
) -> xr.DataArray:
    """Files with the same bands as one lazy layer. Where they overlap, the first valid one wins."""
    near = _near(files, grid)
    read = partial(_read_mosaic, near, len(bands), categorical)
    if any(_pixel_offset(file.grid, grid) is None for file in near):
        return tiling.generate(read, grid, bands, units, block=WARP_BLOCK)
    return tiling.generate(read, grid, bands, units, compact=partial(read, is_compact=True))


def _compact(file: RasterFile) -> RasterFile:
    is_plain = type(file) is RasterFile and {*file.scales} == {1} and not any(file.offsets)
    return replace(file, keeps_integers=is_plain and file.dtype in ("uint8", "int16", "uint16"))


def _near(files: Sequence[RasterFile], grid: GeoBox) -> list[RasterFile]:
    return [files[i] for i in overlapping(files, lambda file: file.grid.extent, grid.extent)]


def _read_mosaic(
    files: Sequence[RasterFile],
    count: int,
    categorical: bool,
    window: GeoBox,
    is_compact: bool = False,
) -> np.ndarray:
    near = files if is_compact and len(files) == 1 else _near(files, window)
    if is_compact and len(near) == 1:
        near = [_compact(near[0])]
    parts = (file.read(window, categorical=categorical) for file in near)
    pixels = next(parts) if near else _blank(count, window)
    for part in parts:
        np.copyto(pixels, part, where=np.isnan(pixels))
    return pixels


def read_raster(path: PathLike, *, crs: str | None = None) -> xr.DataArray:
    """One file as a lazy layer on its own grid."""
    file = RasterFile.open(path, crs=crs)
    names = [name or f"band{number}" for number, name in enumerate(file.names, 1)]
    return file.own_layer(names, [unit or "1" for unit in file.units])


def _grid_of(raster: rasterio.DatasetReader, crs: str | None) -> GeoBox:
    if raster.count == 0:
        names = ", ".join(name.rpartition(":")[2] for name in raster.subdatasets)
        raise InputError(
            f"{raster.name} holds several datasets ({names}); expected one raster. Put those that "
            f"you want in a VRT file, named as in {''.join(raster.subdatasets[:1])}."
        )
    if raster.transform.is_identity:
        found = "only control points or RPCs" if raster.gcps[0] or raster.rpcs else "no position"
        raise InputError(
            f"{raster.name} has {found}; expected a map grid. Orthorectify or georeference it "
            "(gdalwarp), or put its world file beside it."
        )
    grid = GeoBox(raster.shape, raster.transform, _crs_of(raster, crs))
    x, y = np.abs(grid.transform @ (grid.width / 2, grid.height / 2))
    are_degrees = x <= 360 and y <= 90
    is_microscopic = are_degrees and abs(grid.transform.determinant) < _FINEST_PIXEL**2
    if not are_degrees if grid.crs.geographic else is_microscopic:
        raise InputError(
            f"{raster.name} spans {np.round(raster.bounds, 6).tolist()}, which "
            f"{'look like' if are_degrees else 'are not'} degrees, but its CRS is "
            f"{crs_name(grid.crs)}. Correct the CRS (`crs`, or gdal_edit -a_srs)."
        )
    return grid


def _crs_of(raster: rasterio.DatasetReader, stated: str | None) -> CRS:
    if raster.crs and (raster.crs.is_projected or raster.crs.is_geographic):
        return CRS(raster.crs.to_wkt())
    if stated is not None:
        return parse_crs(stated)
    # GDAL reads a picture's world file, but not the .prj that comes with it.
    beside = Path(raster.name).with_suffix(".prj")
    if not is_remote(raster.name) and beside.is_file():
        with suppress(InputError):
            return parse_crs(beside.read_text("utf-8-sig", errors="replace"))
    raise InputError(f"{raster.name} has no CRS. State it, as in `crs: EPSG:32633`.")


def _pixel_offset(source: GeoBox, window: GeoBox) -> tuple[int, int] | None:
    """The source's row and column at the window's corner, if their pixels coincide."""
    to_source = ~source.transform @ window.transform
    shift = Affine.translation(round(to_source.c), round(to_source.f))
    corners = [(0, 0), (window.width, 0), (0, window.height)]
    coincide = all(math.dist(to_source @ at, shift @ at) < 1.5e-3 for at in corners)
    return (int(shift.f), int(shift.c)) if coincide and source.crs == window.crs else None


def _blank(count: int, window: GeoBox) -> np.ndarray:
    return np.full((count, *window.shape), np.nan, np.float32)
