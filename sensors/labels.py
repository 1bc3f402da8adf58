"""Labels from masks or vectors, as a layer of 1 (present), 0 (absent) and NaN (unlabelled)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import rasterio.features
import shapely
import xarray as xr
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pydantic import Field
from rasterio.enums import ColorInterp

from sensors import osm, tiling
from sensors.errors import InputError
from sensors.files import VECTOR_SUFFIXES, find_files, is_vector
from sensors.grid import Footprint, overlapping, reproject, touching_groups
from sensors.layer import grid_of
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Files, Paths

if TYPE_CHECKING:
    import geopandas as gpd

CLUSTER_GAP = 500.0
"""Metres without any feature that part one labelled patch from the next."""
CLUSTER_MARGIN = 20.0
ROAD_WIDTH = 7.0
"""Two lanes, in metres."""
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_GREY = 64
"""How far the colour bands of a grey picture may differ after JPEG."""

Width = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Labels(Files):
    suffixes = RASTER_SUFFIXES + VECTOR_SUFFIXES + osm.OSM_SUFFIXES

    positive: list[int] | None = None
    """The classes of a mask that are the target. Default: its one value other than 0."""
    ignore: list[int] | None = None
    """The classes of a mask that are unlabelled, besides its nodata."""
    width: Width | dict[str, Width] = ROAD_WIDTH
    """The full width, in metres, at which lines are drawn; or one a highway class, and `other`."""
    highway: list[str] | Literal["drivable", "all"] | None = None
    """The classes of road to keep. Only `all` keeps tunnels. Default: `drivable` in OSM files."""
    points: bool = False
    """Whether the features are points on the target, each drawn as a disc of `width`."""
    area: tuple[float, float, float, float] | Paths | None = None
    """The labelled ground: files of polygons, or a lon/lat box. Default: all of the masks, or
    the hull of each cluster of features."""
    layer_name: str | None = Field(None, alias="layer")

    # What training does to the labels. See `fusion.weak`.
    align: bool | None = None
    """Whether to move them onto the imagery. Default: lines, onto optical imagery."""
    complete: bool | None = None
    """Whether they hold every road. Default: as the traces say, or else unless they are OSM's."""
    min_density: float = Field(0, ge=0, allow_inf_nan=False)
    """Tiles with fewer kilometres of road a square kilometre are unlabelled."""
    propagate: bool = False
    """Whether lines are scribbles, to be spread over the imagery."""

    @cached_property
    def is_vector(self) -> bool:
        kinds = {is_vector(path) or osm.is_osm(path) for path in self.files}
        if len(kinds) > 1:
            raise InputError(f"{self.path[0]} holds both masks and vectors. Name just one kind.")
        return kinds.pop()

    @property
    def is_osm(self) -> bool:
        return any(map(osm.is_osm, self.files))

    @cached_property
    def are_lines(self) -> bool:
        return self.is_vector and bool((self.vectors.geom_type == "LineString").all())

    @cached_property
    def widths(self) -> np.ndarray:
        """Of each feature, were it a line."""
        if isinstance(self.width, dict):
            other = self.width.get("other", ROAD_WIDTH)
            return osm.widths_by_class(self.vectors, self.width, other, self.path[0])
        return np.full(len(self.vectors), self.width)

    @cached_property
    def area_files(self) -> list[str]:
        return find_files(self.area, VECTOR_SUFFIXES) if isinstance(self.area, list) else []

    def footprints(self) -> list[Footprint]:
        return self._footprints

    @cached_property
    def _footprints(self) -> list[Footprint]:
        if self.is_vector:
            return [Footprint(self._labelled_outline, float(self.widths.min()))]
        return [mask.footprint for mask in self._masks]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        """A mask that is resampled gives the share of each pixel that is present."""
        if not self.is_vector:
            return self._within_area(mosaic(self._masks, grid, ["label"]))
        radii = np.maximum(self.widths, abs(grid.resolution.x)) / 2
        reach = reproject(grid.extent, CRS(self.vectors.crs)).geom.buffer(CLUSTER_GAP + radii.max())
        near = self.vectors.sindex.query(reach)
        shapes = self.vectors.geometry.iloc[near].to_crs(grid.crs.proj).to_numpy()
        outline = reproject(self._labelled_outline, grid.crs).geom
        draw = partial(_draw, shapely.STRtree(shapes), radii[near], outline)
        return tiling.generate(draw, grid, ["label"])

    def native_layers(self) -> list[xr.DataArray]:
        """Each mask on its own grid. Ground that several label is in the first alone."""
        layers = []
        for index, mask in enumerate(self._masks):
            layer, grid = mask.own_layer(["label"]), mask.grid
            # Tiles that only adjoin may share a sliver, by rounding.
            inner = grid.extent.buffer(-(abs(grid.transform.determinant) ** 0.5) / 4)
            near = overlapping(self._masks, lambda each: each.grid.extent, inner)
            if earlier := [self._masks[at] for at in near if at < index]:
                taken = mosaic(earlier, grid, ["label"], categorical=True)
                layer = tiling.map_chunks(_where_free, layer, taken)
            layers.append(self._within_area(layer))
        return layers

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
        features = features[(features.geom_type == "Point") == self.points]
        if features.empty:
            raise InputError(
                f"{self.path[0]} holds no point. Check the file, or remove `points`."
                if self.points
                else f"{self.path[0]} holds no line or polygon. Check the file; training on "
                "points takes {path: ..., points: true}."
            )
        if (self.highway or ("drivable" if self.is_osm else "all")) == "all":
            return features
        classes = self.highway if isinstance(self.highway, list) else None
        return features[osm.are_wanted(features, classes, self.path[0])]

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
            _Mask(**vars(raster), positive=tuple(positive), ignore=tuple(self.ignore or ()))
            for raster in rasters
        ]

    def _infer_positive(self, rasters: Sequence[RasterFile]) -> Sequence[float]:
        found = []
        for raster in rasters:
            if raster.colours[:3] == _RGB:
                raster = replace(raster, bands=(1, 2, 3), scales=(1,) * 3, offsets=(0,) * 3)
            layer = raster.own_layer([str(band) for band in raster.bands])
            found += tiling.collect(partial(_distinct, raster.path), layer)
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


def _distinct(path: str, window: GeoBox, pixels: np.ndarray) -> np.ndarray:
    if (np.abs(pixels[1:] - pixels[0]) > _GREY).any():
        raise InputError(
            f"{path} is a mask in colours; expected grey, or one band of classes. Save the band "
            "that shows the target (gdal_translate -b)."
        )
    return np.unique(pixels[0][np.abs(pixels[0]) > 0])[-256:]


def _where_free(own: np.ndarray, taken: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(taken), own, np.float32(np.nan))


def _fill(outline: shapely.Geometry, window: GeoBox) -> np.ndarray:
    return np.where(burn([outline], window), np.float32(1), np.float32(np.nan))[None]


def _draw(
    features: shapely.STRtree, radii: np.ndarray, outline: shapely.Geometry, window: GeoBox
) -> np.ndarray:
    found = features.query(window.extent.geom.buffer(radii.max(initial=0)))
    near = features.geometries[found]
    is_thin = shapely.get_dimensions(near) < 2
    near[is_thin] = shapely.buffer(near[is_thin], radii[found][is_thin])
    return _fill(outline, window) * burn(near, window)


def _valid_outline(window: GeoBox, pixels: np.ndarray) -> Geometry:
    valid = np.isfinite(pixels[0])
    if valid.all():
        return window.extent
    patches = rasterio.features.shapes(valid.view(np.uint8), valid, transform=window.transform)
    return Geometry(
        shapely.MultiPolygon([shapely.geometry.shape(p) for p, _ in patches]), window.crs
    )
