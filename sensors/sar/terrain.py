"""Radar images onto a map grid: geocoding, terrain flattening, layover and shadow.

The ground is sampled about once for each radar pixel, whatever the grid's resolution. Samples are
then averaged, in power, into a coarser grid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy.ndimage import binary_dilation

from sensors import tiling
from sensors.errors import InputError
from sensors.grid import touching
from sensors.sar.channels import FLATTENED
from sensors.sar.terrain_dem import LATTICE_STEP, Dem, lattice, smooth
from sensors.sar.terrain_image import RadarImage, earth_fixed, unit
from sensors.sar.terrain_kernels import at_heights, bilinear, cast_shadows, spread

GEOMETRY_UNITS = {"layover": "1", "shadow": "1", "incidence": "degree"}
BLOCK = 1024
"""Samples are taken in blocks of this size, anchored to the grid and not to chunks."""
REACH = 640
"""How far away, in radar pixels, relief can cast shadow or layover."""
LEAST_LIT = 0.05
"""A pixel whose lit area is under this share of its own holds mostly noise."""
_SURVEY_STEP = 16


@dataclass(frozen=True)
class Geocoder:
    """The images of one product. Where those of one band overlap, the first valid one wins."""

    images: Sequence[RadarImage]
    calibration: str
    """The name of the result. To be flattened, the images must give beta0."""
    dem: Dem | None = None
    geometry: bool = False

    def __post_init__(self) -> None:
        if self.geometry and not self.dem:
            raise InputError(
                f"{self.images[0].path}: layover, shadow and local incidence depend on the relief. "
                "Give a `dem`, or leave `geometry` out."
            )

    def __call__(self, grid: GeoBox) -> xr.DataArray:
        if self.dem:
            outlines = [image.outline for image in self.images]
            self.dem.check_covers(grid, outlines, self.images[0].path)
        units = [GEOMETRY_UNITS.get(band, "power") for band in self._bands]
        layer = tiling.generate(self._read, grid, self._bands, units, block=self._sampling(grid)[1])
        return layer.assign_attrs(calibration=self.calibration)

    @cached_property
    def _bands(self) -> list[str]:
        names = dict.fromkeys(band for image in self.images for band in image.bands)
        return [*names, *(GEOMETRY_UNITS if self.geometry else ())]

    def _sampling(self, grid: GeoBox) -> tuple[int, int]:
        """Samples along the side of a grid cell, and cells along the side of a block."""
        spacing = min(image.spacing for image in self.images)
        samples = max(math.ceil(abs(grid.resolution.x) / spacing - 0.25), 1)
        return samples, 2 ** int(math.log2(max(BLOCK / samples, 1)))

    def _read(self, window: GeoBox) -> np.ndarray:
        samples, block = self._sampling(window)
        pixels = np.empty((len(self._bands), *window.shape), np.float32)
        for part in tiling.windows(window, block):
            pixels[:, *part] = self._averaged(window[part], samples)
        power, masks = (pixels[:-3], pixels[-3:-1]) if self.geometry else (pixels, pixels[:0])
        # Raising what noise removal left negative any earlier would bias the averages.
        np.maximum(power, self.images[0].floor, out=power)
        np.round(masks, out=masks)
        return pixels

    def _averaged(self, block: GeoBox, samples: int) -> np.ndarray:
        if samples == 1:
            return self._sampled(block)
        fine = _rescaled(block, 1 / samples)
        total, count = np.zeros((2, len(self._bands), *block.shape), np.float32)
        for part in tiling.windows(fine, BLOCK):  # Several only if the block is a single cell.
            values = self._sampled(fine[part])
            is_valid = ~np.isnan(values)
            for sums, terms in ((total, np.where(is_valid, values, 0)), (count, is_valid)):
                rows = terms.reshape(len(terms), block.height, -1, terms.shape[2]).sum(axis=2)
                sums += rows.reshape(*sums.shape, -1).sum(axis=3)
        return total / np.where(count > 0, count, np.nan)

    def _sampled(self, grid: GeoBox) -> np.ndarray:
        values = np.full((len(self._bands), *grid.shape), np.nan, np.float32)
        for image in self.images:
            # Relief moves ground into the image from beyond its nominal outline.
            margin = math.ceil(REACH * image.spacing / abs(grid.resolution.x))
            if not touching([image.outline], grid.pad(margin)):
                continue
            names = [*image.bands, *GEOMETRY_UNITS]
            for name, plane in zip(names, self._project(image, grid), strict=False):
                target = values[self._bands.index(name)]
                np.copyto(target, plane, where=np.isnan(target))
        return values

    def _project(self, image: RadarImage, grid: GeoBox) -> list[np.ndarray]:
        """The image's bands and any geometry; nothing if the image does not reach the grid."""
        flattens = self.calibration == FLATTENED
        if self.dem and (flattens or self.geometry):
            return _project_over_relief(image, grid, self.dem, flattens, self.geometry)
        heights = self.dem.heights(grid) if self.dem else smooth(image.assumed_heights, grid)
        pixel = _view(image, grid, heights)
        window = _window_under(image, pixel)
        return list(bilinear(image.power(*window), *_within(pixel, window))) if window else []


def _project_over_relief(
    image: RadarImage, grid: GeoBox, dem: Dem, flattens: bool, geometry: bool
) -> list[np.ndarray]:
    """Flattening follows Small (2011): beta0 over the lit area that each radar pixel gathers."""
    coarsening = max(int(image.spacing / abs(grid.resolution.x) + 0.25), 1)
    cells = _rescaled(grid, coarsening)
    halo = _halo(image, cells, dem)
    cells = cells.pad(halo)
    heights = dem.heights(cells)

    def on_grid(planes: np.ndarray) -> np.ndarray:
        if coarsening == 1:
            return planes[:, halo:-halo, halo:-halo]
        return bilinear(
            planes, *(np.indices(grid.shape, np.float32) + 0.5) / coarsening + halo - 0.5
        )

    view = _view(image, cells, heights, directions=True)
    window = _window_under(image, on_grid(view[:2]))
    if not window:
        return []
    pixel, look, slant_normal = _within(view[:2], window), view[2:5], view[5:]
    sides = abs(cells.resolution.y), abs(cells.resolution.x)
    slopes = np.gradient(heights, *sides)
    # A cell's area as the radar faces it, and as projected into the slant plane, over its map area.
    facing, slant = (d[2] - slopes[0] * d[0] - slopes[1] * d[1] for d in (look, slant_normal))
    shadow = (facing <= 0) | _hidden(heights, _mean_direction(look), sides)
    areas = np.stack([np.where(shadow, 0, facing), slant, np.maximum(-slant, 0)])
    power = image.power(*window)
    lit, pixel_area, folded = spread(areas, *pixel, *power.shape[1:])

    is_folded = folded > 0.02 * pixel_area
    is_plain = ~is_folded & (pixel_area > 0)
    if flattens:
        # `pixel_area` is a constant but for a ripple from the sampling, which cancels that of
        # `lit`. Where slopes fold over, it is a small difference of large terms.
        pixel_area[~is_plain] = np.median(pixel_area[is_plain][::7]) if is_plain.any() else np.nan
        power *= pixel_area / np.where(lit > LEAST_LIT * pixel_area, lit, np.nan)
    at = on_grid(pixel)
    planes = bilinear(power, *at)
    is_imaged = ((at >= -0.5) & (at < np.reshape(lit.shape, (2, 1, 1)) - 0.5)).all(axis=0)
    shadow_share, facing, *slopes = on_grid(np.stack([shadow, facing, *slopes]))
    if flattens:
        planes[:, shadow_share > 0.5] = np.nan
    if not geometry:
        return list(planes)
    # A sharp crest lies at the very end of its fold, so it is found from the slope beside it.
    overhanging = on_grid(binary_dilation(slant < 0)[None].astype(np.float32))
    layover = np.maximum(bilinear(is_folded[None].astype(np.float32), *at), overhanging)[0]
    cosine = facing / np.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2)
    layers = (layover, shadow_share, np.degrees(np.arccos(cosine.clip(-1, 1))))
    return [*planes, *(np.where(is_imaged & ~np.isnan(facing), each, np.nan) for each in layers)]


def _view(
    image: RadarImage, grid: GeoBox, heights: np.ndarray, *, directions: bool = False
) -> np.ndarray:
    """Each cell's row and column in the image, as `(field, y, x)`.

    With `directions`, the unit vectors to the radar and normal to the slant plane follow, each
    along the grid's rows, its columns and up. The sensor model is solved on a lattice, at heights
    close enough together for linear interpolation.
    """
    lowest, highest = np.fmin.reduce(heights, None), np.fmax.reduce(heights, None)
    if np.isnan(lowest):
        return np.full((8 if directions else 2, *grid.shape), np.nan, np.float32)
    count = min(int((highest - lowest) / (40 * image.spacing)) + 2, 24)
    levels = np.linspace(float(lowest), float(highest) + 1, count)
    lon, lat = lattice(grid)
    points = earth_fixed(lon[..., None], lat[..., None], levels)
    table, position, velocity = (
        each.reshape(*points.shape[:-1], -1) for each in image.locate(points.reshape(-1, 3))
    )
    if directions:
        ground = earth_fixed(lon, lat)
        ends = [earth_fixed(*lattice(grid, by)) for by in ((1, 0), (0, 1))]
        axes = unit(np.stack([*ends, earth_fixed(lon, lat, 1)], axis=-2) - ground[..., None, :])
        look = unit(position - points)
        look, normal = (d @ axes.swapaxes(-1, -2) for d in (look, unit(np.cross(look, velocity))))
        table = np.concatenate([table, look, normal * np.sign(normal[..., 2:])], axis=-1)
    return at_heights(table, LATTICE_STEP, levels[0], levels[1] - levels[0], heights)


def _halo(image: RadarImage, cells: GeoBox, dem: Dem) -> int:
    """How many cells beyond a block there is relief that can shade it or fold over it."""
    survey = _rescaled(cells.pad(REACH), _SURVEY_STEP)
    heights = dem.heights(survey)
    rows, columns = np.indices(survey.shape) * _SURVEY_STEP - REACH
    gaps = [
        -_SURVEY_STEP - rows,
        rows - cells.height,
        -_SURVEY_STEP - columns,
        columns - cells.width,
    ]
    gap = np.max(gaps, axis=0)
    own = heights[(gap < 0) & ~np.isnan(heights)]
    if not own.size:
        return 2 * _SURVEY_STEP
    up = _view(image, cells[:1, :1], own[:1, None], directions=True)[4].item()
    tangent = math.sqrt(1 - up**2) / up
    relief = np.maximum(heights - own.min(), own.max() - heights)
    reaches = relief * max(tangent, 1 / tangent) > gap * abs(cells.resolution.x)
    return int(gap[reaches].max(initial=0)) + 2 * _SURVEY_STEP


def _mean_direction(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, ~np.isnan(vectors[0])][:, ::16].mean(axis=1)


def _hidden(heights: np.ndarray, look: np.ndarray, sides: tuple[float, float]) -> np.ndarray:
    """Cast shadows, with the grid turned so that rays run from its first row to its last."""
    down, across, up = look / (*sides, 1)
    if abs(across) > abs(down):
        return _hidden(heights.T, look[[1, 0, 2]], sides[::-1]).T
    order = slice(None, None, -1 if down > 0 else 1)
    turned = np.ascontiguousarray(heights[order])
    return cast_shadows(turned, -across / abs(down), up / abs(down))[order]


def _window_under(image: RadarImage, pixel: np.ndarray) -> tuple[slice, slice] | None:
    """The image's rows and columns that interpolation at `pixel` needs."""
    first = np.maximum(np.floor(np.fmin.reduce(pixel, axis=(1, 2))), 0)
    last = np.minimum(np.floor(np.fmax.reduce(pixel, axis=(1, 2))) + 2, image.shape)
    if not (first < last).all():
        return None
    return slice(int(first[0]), int(last[0])), slice(int(first[1]), int(last[1]))


def _within(pixel: np.ndarray, window: tuple[slice, slice]) -> np.ndarray:
    return pixel - np.array([span.start for span in window], np.float32)[:, None, None]


def _rescaled(grid: GeoBox, factor: float) -> GeoBox:
    """A grid from the same corner that covers this one, with cells `factor` times as wide."""
    height, width = (math.ceil(round(size / factor, 6)) for size in grid.shape)
    return GeoBox((height, width), grid.transform @ Affine.scale(factor), grid.crs)
