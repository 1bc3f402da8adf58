"""Labels from masks or vectors, as a layer of 1 (present), 0 (absent) and NaN (unlabelled)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import rasterio.features
import shapely
import xarray as xr
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pydantic import Field

from sensors import tiling
from sensors.errors import InputError
from sensors.files import VECTOR_SUFFIXES, find_files
from sensors.grid import Footprint, reproject, touching_groups
from sensors.layer import grid_of
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Files, Paths

if TYPE_CHECKING:
    import geopandas as gpd

CLUSTER_GAP = 500.0
"""Metres without any feature that part one labelled patch from the next."""
CLUSTER_MARGIN = 20.0


class Labels(Files):
    suffixes = RASTER_SUFFIXES + VECTOR_SUFFIXES

    positive: list[int] | None = None
    """The classes of a mask that are the target. Default: its one value other than 0."""
    ignore: list[int] | None = None
    """The classes of a mask that are unlabelled, besides its nodata."""
    width: float = Field(7.0, gt=0)
    """The full width, in metres, at which lines are drawn."""
    area: tuple[float, float, float, float] | Paths | None = None
    """The labelled ground: files of polygons, or a lon/lat box. Default: all of the masks, or
    the hull of each cluster of features."""
    layer_name: str | None = Field(None, alias="layer")

    @cached_property
    def is_vector(self) -> bool:
        kinds = {path.lower().endswith(VECTOR_SUFFIXES) for path in self.files}
        if len(kinds) > 1:
            raise InputError(f"{self.path[0]} holds both masks and vectors. Name just one kind.")
        return kinds.pop()

    @cached_property
    def area_files(self) -> list[str]:
        return find_files(self.area, VECTOR_SUFFIXES) if isinstance(self.area, list) else []

    def footprints(self) -> list[Footprint]:
        return self._footprints

    @cached_property
    def _footprints(self) -> list[Footprint]:
        if self.is_vector:
            return [Footprint(self._labelled_outline, self.width)]
        return [mask.footprint for mask in self._masks]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        """A mask that is resampled gives the share of each pixel that is present."""
        if not self.is_vector:
            return self._within_area(mosaic(self._masks, grid, ["label"]))
        half_width = max(self.width, abs(grid.resolution.x)) / 2
        reach = reproject(grid.extent, CRS(self.vectors.crs)).geom.buffer(CLUSTER_GAP + half_width)
        near = self.vectors.geometry.iloc[self.vectors.sindex.query(reach)]
        shapes = near.to_crs(grid.crs.proj).to_numpy()
        outline = reproject(self._labelled_outline, grid.crs).geom
        draw = partial(_draw, shapely.STRtree(shapes), half_width, outline)
        return tiling.generate(draw, grid, ["label"])

    def native_layers(self) -> list[xr.DataArray]:
        """Each mask on its own grid."""
        layers = (tiling.generate(mask.read, mask.grid, ["label"]) for mask in self._masks)
        return [self._within_area(layer) for layer in layers]

    @cached_property
    def vectors(self) -> "gpd.GeoDataFrame":
        """All features, in a metric CRS."""
        from sensors.vectors import read_all_vectors

        features = read_all_vectors(self.files, crs=self.crs, layer=self.layer_name)
        if self.positive or self.ignore:
            raise InputError(
                f"{self.path[0]} holds vectors, but `positive` and `ignore` name a mask's classes. "
                "Remove them, and keep only the wanted features in the file."
            )
        if (features.geom_type == "Point").all():
            raise InputError(f"{self.path[0]} holds no line or polygon. Check the file.")
        return features[features.geom_type != "Point"]

    def _within_area(self, layer: xr.DataArray) -> xr.DataArray:
        return masked(layer, self._stated_area) if self.area else layer

    @cached_property
    def _stated_area(self) -> Geometry:
        from sensors.vectors import read_area

        areas = [self.area] if isinstance(self.area, tuple) else self.area_files
        outlines = [read_area(area, crs=self.crs) for area in areas]
        crs = outlines[0].crs
        return Geometry(shapely.union_all([reproject(each, crs).geom for each in outlines]), crs)

    @cached_property
    def _labelled_outline(self) -> Geometry:
        shapes = self.vectors.geometry.to_numpy()
        if self.area:
            if not self.vectors.sindex.query(
                reproject(self._stated_area, CRS(self.vectors.crs)).geom, "intersects"
            ).size:
                raise InputError(
                    f"No feature of {self.path[0]} lies in the area {self.area}. "
                    "Check both, and their CRS."
                )
            return self._stated_area
        hulls = [
            shapely.GeometryCollection(list(shapes[group])).convex_hull.buffer(CLUSTER_MARGIN)
            for group in touching_groups(shapes, CLUSTER_GAP)
        ]
        return Geometry(shapely.union_all(hulls), CRS(self.vectors.crs))

    @cached_property
    def _masks(self) -> list["_Mask"]:
        rasters = [_first_band(RasterFile.open(path, crs=self.crs)) for path in self.files]
        positive = self.positive or self._infer_positive(rasters)
        return [
            _Mask(
                **{field.name: getattr(raster, field.name) for field in fields(raster)},
                positive=tuple(positive),
                ignore=tuple(self.ignore or ()),
            )
            for raster in rasters
        ]

    def _infer_positive(self, rasters: Sequence[RasterFile]) -> Sequence[float]:
        layers = [tiling.generate(raster.read, raster.grid, ["label"]) for raster in rasters]
        found = [values for layer in layers for values in tiling.collect(_distinct, layer)]
        classes = np.setdiff1d(np.concatenate(found), [0, *(self.ignore or ())])
        if len(classes) <= 1:
            return classes.tolist()
        if len(classes) > 32 and classes[-1] == 255:
            return range(128, 256)  # Black and white, with smoothed edges or saved as JPEG.
        raise InputError(
            f"{self.path[0]} has the values {', '.join(f'{v:g}' for v in classes[:12])} besides 0; "
            "expected one. Say which are meant: {path: ..., positive: [1], ignore: [255]}."
        )


def labelled_area(layers: Sequence[xr.DataArray], crs: CRS) -> Geometry:
    """The outline of the pixels that are not NaN."""
    pieces = [piece for layer in layers for piece in tiling.collect(_valid_outline, layer)]
    # The grid size closes hairline cracks that rounding leaves between chunks and files.
    shapes = [reproject(piece, crs).geom for piece in pieces]
    return Geometry(shapely.union_all(shapes, grid_size=1e-3 if crs.projected else None), crs)


def burn(shapes: Sequence[shapely.Geometry], window: GeoBox) -> np.ndarray:
    """Which pixels have their centre in one of the shapes."""
    drawn = [shape for shape in shapes if not shape.is_empty]
    if not drawn:
        return np.zeros(window.shape, bool)
    pixels = rasterio.features.rasterize(
        drawn, window.shape, transform=window.transform, dtype="u1"
    )
    return pixels.view(bool)


def inside(outline: Geometry, grid: GeoBox) -> xr.DataArray:
    """A lazy layer that is 1 inside an outline and NaN outside."""
    return tiling.generate(partial(_fill, reproject(outline, grid.crs).geom), grid, ["inside"])


def masked(layer: xr.DataArray, outline: Geometry) -> xr.DataArray:
    """A layer with NaN outside an outline."""
    return tiling.map_chunks(np.multiply, layer, inside(outline, grid_of(layer)))


@dataclass(frozen=True)
class _Mask(RasterFile):
    positive: tuple[float, ...] = ()
    ignore: tuple[float, ...] = ()

    def decode(self, stored: np.ndarray) -> np.ndarray:
        pixels = np.isin(stored, self.positive).astype(np.float32)
        pixels[np.isin(stored, self.ignore) | np.isnan(stored)] = np.nan
        return pixels


def _first_band(raster: RasterFile) -> RasterFile:
    # Rasterisers tag their background of 0 as nodata, which would leave no negative example.
    nodata = None if raster.nodata == 0 else raster.nodata
    return replace(raster, bands=(1,), nodata=nodata, scales=(1,), offsets=(0,))


def _distinct(window: GeoBox, pixels: np.ndarray) -> np.ndarray:
    return np.unique(pixels[np.abs(pixels) > 0])[-256:]


def _fill(outline: shapely.Geometry, window: GeoBox) -> np.ndarray:
    return np.where(burn([outline], window), np.float32(1), np.float32(np.nan))[None]


def _draw(
    features: shapely.STRtree, half_width: float, outline: shapely.Geometry, window: GeoBox
) -> np.ndarray:
    near = features.geometries[features.query(window.extent.geom.buffer(half_width))]
    is_line = shapely.get_dimensions(near) == 1
    near[is_line] = shapely.buffer(near[is_line], half_width)
    return _fill(outline, window) * burn(near, window)


def _valid_outline(window: GeoBox, pixels: np.ndarray) -> Geometry:
    valid = np.isfinite(pixels[0])
    if valid.all():
        return window.extent
    patches = rasterio.features.shapes(valid.view(np.uint8), valid, transform=window.transform)
    return Geometry(
        shapely.MultiPolygon([shapely.geometry.shape(p) for p, _ in patches]), window.crs
    )
