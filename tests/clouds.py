"""Small point clouds for tests."""

import laspy
import numpy as np
import pyproj
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct

from tests.rasters import NORTH, WEST


def write_cloud(path, fields, *, crs="EPSG:32633", point_format=6, keys=None):
    """`keys` are GeoTIFF keys, written in place of a CRS."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales = np.full(3, 1e-7 if crs == "EPSG:4326" else 0.001)
    header.scales[2] = 0.001
    header.offsets = np.array([np.floor(fields[axis][:1].sum()) for axis in "xyz"])
    if keys:
        directory = GeoKeyDirectoryVlr()
        directory.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
        directory.geo_keys_header.number_of_keys = len(keys)
        header.vlrs.append(directory)
    elif crs:
        header.add_crs(pyproj.CRS(crs))
    count = len(fields["x"])
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(count, header=header))
    for name, values in fields.items():
        setattr(cloud, name, np.broadcast_to(values, count).copy())
    cloud.write(path)
    return path


def hillside(east, south):
    return 300 + 0.1 * east - 0.05 * south


def garden(size=64, *, classified=True, terrain=hillside):
    """Nine pulses a square metre, a house 6 m high at 10-30 x 10-22 m, and a tree at 45, 45 m."""
    random = np.random.default_rng(0)
    lattice = (np.indices((size * 3,) * 2).reshape(2, -1) + 0.5) / 3
    east, south = (lattice + random.uniform(-0.15, 0.15, lattice.shape)).round(3)
    on_roof = (east >= 10) & (east < 30) & (south > 10) & (south <= 22)
    is_split = np.hypot(east - 45, south - 45) < 6
    in_tree = is_split & (random.random(len(east)) < 0.7)
    return {
        "x": WEST + east,
        "y": NORTH - south,
        "z": terrain(east, south) + 6 * on_roof + in_tree * random.uniform(4, 12, len(east)),
        "classification": np.select([on_roof, in_tree], [6, 5], 2) * classified,
        "return_number": 1 + (is_split & ~in_tree),
        "number_of_returns": 1 + is_split,
        "intensity": np.where(on_roof, 2000, 1000),
        "point_source_id": np.ones(len(east), int),
    }


def part(fields, chosen):
    return {name: values[chosen] for name, values in fields.items()}


def joined(*clouds):
    return {name: np.concatenate([cloud[name] for cloud in clouds]) for name in clouds[0]}
