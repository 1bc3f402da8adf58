"""NetCDF files with a variable for each band, as openEO and odc-stac save them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from sensors.raster import RasterFile
from sensors.saved_cube import open_dataset


def read_dates(
    path: str, band_in: Callable[[str], str | None], crs: str | None
) -> list[tuple[datetime | None, dict[str, RasterFile]]]:
    """Each date's bands: the variables in whose names `band_in` finds one."""
    dataset = open_dataset(path)
    names = {str(name): band for name in dataset.data_vars if (band := band_in(str(name)))}
    layouts = {dataset[name].dims for name in names}
    if len(names) < 2 or len(layouts) > 1 or len(set(names.values())) < len(names):
        return []
    axes = [dataset[axis].values for axis in layouts.pop()[:-2]]
    if len(axes) > 1 or (axes and axes[0].dtype.kind != "M"):
        return []
    rasters = {
        band: RasterFile.open(f'netcdf:"{path}":{name}', crs=crs) for name, band in names.items()
    }
    return [
        (time, {band: replace(raster, bands=(number,)) for band, raster in rasters.items()})
        for number, time in enumerate(axes[0].astype("M8[us]").tolist() if axes else [None], 1)
    ]
