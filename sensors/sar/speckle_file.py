"""Speckle filters from file to file, strip by strip, on the file's own pixels.

Importing xarray and dask takes as long as filtering 8192 x 8192 pixels, so this module avoids them.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.errors import RasterioIOError
from rasterio.rpc import RPC
from rasterio.windows import Window

from sensors.errors import InputError
from sensors.files import PathLike, check_output, is_remote, whole_or_nothing
from sensors.gdal import check_written, open_raster, write_failure
from sensors.sar.encoding import Encoding, has_mask, is_complex
from sensors.sar.metadata import Metadata
from sensors.sar.scales import from_power, parse_scale
from sensors.sar.sentinel1 import is_sentinel1
from sensors.sar.sicd import nitf_kind
from sensors.sar.speckle_filters import Looks, SpeckleFilter, all_cores, histogram

_STRIP_PIXELS = 2**23
_TILE = 256


def despeckle_file(
    source: PathLike,
    out: PathLike,
    *,
    filter: str = "lee",
    size: int = 7,
    looks: Looks = 1.0,
    damping: float | None = None,
    coverage: float = 0.9,
    scale: str | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a raster's backscatter, filtered, as a tiled float32 GeoTIFF in the scale it came in.

    Its transform, control points or RPCs are kept, and it needs none. Complex pixels come out as
    power, or in `scale`. `quegan` takes the bands as dates.
    """
    settings = SpeckleFilter.of(filter, size, looks, damping, coverage)
    given = None if scale is None else parse_scale(scale)
    if nitf_kind(source) == "SICD" or is_sentinel1(source):
        raise InputError(
            f"{source} is a radar product; expected a raster of backscatter. Make it a `sar` "
            "source with `despeckle` in a project, and run `geofuse stack`."
        )
    if not is_remote(source) and not Path(source).is_file():
        raise InputError(f"{source}: found no file; expected one raster. Check the path.")
    if Path(out).is_dir():
        raise InputError(f"{out} is a folder; expected the name of a GeoTIFF to write.")
    with open_raster(source) as raster, rasterio.Env(GDAL_CACHEMAX=2**27):
        check_output(out, inputs=[source, *raster.files], overwrite=overwrite)
        metadata = Metadata(raster)
        bands = metadata.backscatter_bands()
        if not bands:
            raise InputError(
                f"{source} holds several datasets, not one raster. Save one with gdal_translate."
            )
        if settings.name == "quegan" and len(bands) < 2:
            raise InputError(
                f"{source} has 1 band of backscatter; quegan needs one for "
                "each date. Join the dates with `gdalbuildvrt -separate`, or choose another filter."
            )
        encoding = Encoding.of(raster, bands, scale=given, nodata=nodata)
        units = given or ("power" if is_complex(raster) else encoding.scale) or "power"
        strips = _Strips(raster, bands, encoding, size if settings.name == "multilook" else 1)
        settings = settings.fitted(strips.count)
        halo, threads = 0 if settings.name == "multilook" else settings.halo, all_cores()
        results = strips.map(lambda power: from_power(settings(power, threads), units), halo)
        with _writing(out, _profile(strips)) as target:
            _label(target, metadata, bands, units)
            for top, pixels in results:
                window = Window(0, top // strips.step, target.width, pixels.shape[1])
                target.write(pixels, bands, window=window)
                strips.copy_other_bands(target, window)
    # GDAL would take the statistics and overviews of a replaced file for this one's.
    for suffix in (".aux.xml", ".ovr", ".msk"):
        Path(f"{out}{suffix}").unlink(missing_ok=True)
    return Path(out)


@dataclass(frozen=True)
class _Strips:
    """A raster's backscatter as full-width strips of power. Only the calling thread uses GDAL."""

    raster: rasterio.DatasetReader
    bands: Sequence[int]
    encoding: Encoding
    step: int
    """How many rows and columns become one of the output."""

    @property
    def rows(self) -> int:
        """The height of a strip in the output, and of its tiles."""
        fitting = _STRIP_PIXELS // (self.raster.width * len(self.bands) * self.step)
        return min(max(fitting // 16 * 16, 16), _TILE)

    def map(
        self, kernel: Callable[[np.ndarray], np.ndarray], halo: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each strip's first row and result. One is worked on while its neighbours do I/O."""
        height = self.rows * self.step

        def work(top: int, stored: np.ndarray, masks: Any) -> tuple[int, np.ndarray]:
            power = self.encoding.power(stored)
            if masks is not None:
                power[masks == 0] = np.nan
            return top, kernel(power)[:, min(top, halo) :][:, : self.rows if halo else None]

        with ThreadPoolExecutor(1) as worker:
            pending = []
            for top in range(0, self.raster.height, height):
                rows = max(top - halo, 0), min(top + height + halo, self.raster.height)
                request = {"indexes": self.bands, "window": (rows, (0, self.raster.width))}
                masks = self.raster.read_masks(**request) if has_mask(self.raster) else None
                pending.append(worker.submit(work, top, self.raster.read(**request), masks))
                if len(pending) > 2:
                    yield pending.pop(0).result()
            yield from (each.result() for each in pending)

    def count(self, measure: Callable[[np.ndarray], np.ndarray], halo: int) -> np.ndarray:
        return np.asarray(sum(histogram(values) for _, values in self.map(measure, halo)))

    def copy_other_bands(self, target: Any, window: Window) -> None:
        """Angles and masks pass through, by nearest neighbour if the grid gets coarser."""
        for band in set(self.raster.indexes) - set(self.bands):
            rows = Window(
                0, window.row_off * self.step, self.raster.width, window.height * self.step
            )
            stored = self.raster.read(band, window=rows, masked=True)[:: self.step, :: self.step]
            values = stored * self.raster.scales[band - 1] + self.raster.offsets[band - 1]
            target.write(values.astype(np.float32).filled(np.nan), band, window=window)


@contextmanager
def _writing(out: PathLike, profile: dict[str, Any]) -> Iterator[Any]:
    """A GeoTIFF that appears only if every tile reached the disk."""
    with whole_or_nothing(out) as scratch:
        try:
            with rasterio.open(scratch, "w", **profile) as target:
                yield target
        except RasterioIOError as error:
            if str(error).startswith("Read"):
                raise
            raise write_failure(out) from error
        check_written(scratch, out)


def _profile(strips: _Strips) -> dict[str, Any]:
    raster, step = strips.raster, strips.step
    profile = {
        "driver": "GTiff",
        "height": -(-raster.height // step),
        "width": -(-raster.width // step),
        "count": raster.count,
        "dtype": "float32",
        "nodata": np.nan,
        "tiled": True,
        "blockxsize": _TILE,
        "blockysize": strips.rows,
        "interleave": "band",
        "bigtiff": "if_needed",
        "crs": raster.crs,
    }
    points, crs = raster.gcps
    if not raster.transform.is_identity:
        profile["transform"] = raster.transform @ Affine.scale(step)
    elif points:
        moved = [
            {**point.asdict(), "row": point.row / step, "col": point.col / step} for point in points
        ]
        profile |= {
            "gcps": [GroundControlPoint(**point) for point in moved],
            "crs": crs or rasterio.CRS(),
        }
    if raster.rpcs:
        terms = raster.rpcs.to_dict()
        for axis in ("line", "samp"):
            # RPCs count from the centre of the first pixel.
            terms[f"{axis}_off"] = (terms[f"{axis}_off"] + 0.5) / step - 0.5
            terms[f"{axis}_scale"] /= step
        profile["rpcs"] = RPC(**terms)
    return profile


def _label(target: Any, metadata: Metadata, bands: Sequence[int], units: str) -> None:
    """Write down what the input's name and side files said, since the output has neither."""
    target.update_tags(**metadata.lasting_tags())
    for band, name in enumerate(metadata.descriptions, 1):
        is_filtered = band in bands
        target.set_band_description(band, name or metadata.polarisation(band) or "")
        target.set_band_unit(band, units if is_filtered else metadata.units[band - 1])
        if is_filtered and (calibration := metadata.calibration(band)):
            target.update_tags(band, calibration=calibration)
