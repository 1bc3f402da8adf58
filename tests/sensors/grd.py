"""A small simulated GRD product. Its radar flies a straight line, so its geometry is exact."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pyproj
import rasterio
from scipy.optimize import fsolve

from tests.rasters import NORTH, WEST, utm_grid

NAME = "S1A_IW_GRDH_1SDV_20240531T170000_20240531T170025_054000_069000_ABCD.SAFE"
SIZE, SPACING, SPEED, LIGHT = 240, 10.0, 7000.0, 299_792_458.0
INCIDENCE, RANGE = np.radians(38), 880e3
GAINS = {"sigmaNought": 600.0, "betaNought": 470.0, "gamma": 530.0, "dn": 470.0}
START = datetime(2024, 5, 31, 17)
_UTM = pyproj.CRS("EPSG:32633").to_3d()
_EARTH_FIXED = pyproj.Transformer.from_crs(_UTM, "EPSG:4978", always_xy=True)
_LONLAT = pyproj.Transformer.from_crs("EPSG:32633", "EPSG:4326", always_xy=True)


def around_centre(size, resolution=10.0):
    half = size * resolution / 2
    return utm_grid(size, size, resolution, WEST - half, NORTH + half)


def earth_fixed(x, y, height):
    return np.stack(_EARTH_FIXED.transform(*np.broadcast_arrays(x, y, height)), axis=-1)


class Radar:
    """It looks to the right of its heading, at an image centred on (WEST, NORTH)."""

    def __init__(self, heading=-12):
        centre = earth_fixed(WEST, NORTH, 0)
        east, north, up = (earth_fixed(*np.add((WEST, NORTH, 0), s)) - centre for s in np.eye(3))
        along = np.sin(np.radians(heading)) * east + np.cos(np.radians(heading)) * north
        self.heading, self.along = heading, along / np.linalg.norm(along)
        left = np.cross(up, self.along)
        abeam = centre + RANGE * (np.cos(INCIDENCE) * up + np.sin(INCIDENCE) * left)
        self.origin = abeam - self.along * SPACING * SIZE / 2
        self.near = RANGE - np.sin(INCIDENCE) * SPACING * SIZE / 2

    def sight(self, points):
        """Row, column, and the unit vector to the radar."""
        flown = (points - self.origin) @ self.along
        look = self.origin + flown[..., None] * self.along - points
        distance = np.linalg.norm(look, axis=-1)
        row = (flown - SPEED * (distance - RANGE) / LIGHT) / SPACING
        return row, (distance - self.near) / np.sin(INCIDENCE) / SPACING, look / distance[..., None]

    @cache  # noqa: B019
    def ground(self, row, column, height=0.0):
        def miss(xy):
            return np.subtract(self.sight(earth_fixed(*xy, height))[:2], (row, column))

        return fsolve(miss, (WEST, NORTH), xtol=1e-10, epsfcn=1e-12)

    def beta0(self, relief, gamma0, step=3.0):
        """What ground of uniform gamma0 returns, summed over small facets. It casts no shadow."""
        x, y = np.meshgrid(*[np.arange(-1100, 1100, step)] * 2)
        corners = earth_fixed(WEST + x, NORTH + y, relief(x, y))
        diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
        row, column, look = self.sight((corners[1:, 1:] + corners[:-1, :-1]) / 2)
        returned = gamma0 * np.vecdot(np.cross(*diagonals) / 2, look).clip(0)
        image = np.zeros(SIZE * SIZE)
        for i in (np.floor(row), np.floor(row) + 1):
            for j in (np.floor(column), np.floor(column) + 1):
                inside = (i >= 0) & (i < SIZE) & (j >= 0) & (j < SIZE)
                share = returned * (1 - abs(row - i)) * (1 - abs(column - j))
                image += np.bincount((i * SIZE + j)[inside].astype(int), share[inside], SIZE**2)
        return image.reshape(SIZE, SIZE) / (SPACING**2 * np.sin(INCIDENCE))


RADAR = Radar()


def tags(**children):
    texts = {k: v if np.isscalar(v) else " ".join(map(str, v)) for k, v in children.items()}
    return "".join(f"<{name}>{text}</{name}>" for name, text in texts.items())


def flat_noise(level, layout="noiseRange"):
    vector = tags(line=0, pixel=[0, SIZE], **{f"{layout}Lut": [level, level]})
    return tags(**{f"{layout}Vector": vector})


def write_grd(folder, numbers, *, radar=RADAR, version="003.71", noise=None, height=0.0):
    """`numbers` are VV's; VH gets half of them. Control points lie at `height`."""
    safe = folder / NAME
    for part in ("annotation/calibration", "measurement"):
        (safe / part).mkdir(parents=True)
    (safe / "manifest.safe").write_text(
        f'<x xmlns:s="s"><s:software name="Sentinel-1 IPF" version="{version}"/>'
        "<s:relativeOrbitNumber>117</s:relativeOrbitNumber></x>"
    )
    gains = tags(line=0, pixel=[0, SIZE], **{name: [gain] * 2 for name, gain in GAINS.items()})
    for band, factor in (("vv", 1), ("vh", 0.5)):
        stem = f"s1a-iw-grd-{band}-20240531t170000-001"
        for name, text in {
            stem: _annotation(radar, height),
            f"calibration/calibration-{stem}": tags(calibrationVector=gains),
            f"calibration/noise-{stem}": noise or flat_noise(0),
        }.items():
            (safe / f"annotation/{name}.xml").write_text(tags(root=text))
        path = safe / f"measurement/{stem}.tiff"
        with rasterio.open(path, "w", "GTiff", SIZE, SIZE, 1, dtype="uint16") as raster:
            raster.write(np.broadcast_to(numbers * factor, (SIZE, SIZE)).round().astype("u2"), 1)
    return safe


def _annotation(radar, height):
    orbits = points = ""
    for second in range(-40, 41, 10):
        position = dict(zip("xyz", radar.origin + radar.along * SPEED * second, strict=True))
        time = (START + timedelta(seconds=second)).isoformat()
        orbits += tags(orbit=tags(time=time, position=tags(**position)))
    for row in (0, SIZE // 2, SIZE - 1):
        for column in (0, SIZE // 2, SIZE - 1):
            lon, lat = _LONLAT.transform(*radar.ground(row, column, height))
            point = tags(line=row, pixel=column, latitude=lat, longitude=lon, height=height)
            points += tags(geolocationGridPoint=point)
    conversion = tags(
        azimuthTime=START.isoformat(),
        sr0=radar.near,
        srgrCoefficients=[0, 1 / np.sin(INCIDENCE)],
        grsrCoefficients=[radar.near, np.sin(INCIDENCE)],
    )
    return tags(
        adsHeader=tags(mode="IW"),
        **{"pass": "Ascending" if abs(radar.heading) < 90 else "Descending"},
        orbitList=orbits,
        imageInformation=tags(
            productFirstLineUtcTime=START.isoformat(),
            numberOfLines=SIZE,
            numberOfSamples=SIZE,
            azimuthTimeInterval=SPACING / SPEED,
            rangePixelSpacing=SPACING,
        ),
        geolocationGrid=points,
        coordinateConversionList=tags(coordinateConversion=conversion),
    )


def bright_spot(layer, grid):
    """The map coordinates of the centre of what stands out from the background."""
    excess = np.nan_to_num(layer - 2 * np.nanmedian(layer)).clip(0)
    row, column = (np.average(at, weights=excess) + 0.5 for at in np.indices(excess.shape))
    return np.array(grid.transform @ (column, row))


def decibels(ratio):
    return 10 * np.log10(ratio)
