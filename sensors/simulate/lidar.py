"""Classified airborne LiDAR as LAZ tiles, flown in east-west lines."""

from pathlib import Path

import laspy
import numpy as np
import pyproj

from sensors.simulate.materials import LOOKS, Material
from sensors.simulate.town import CRS, DETAIL, Town
from sensors.tiling import windows

PULSES_PER_SQUARE_METRE = 2
SWATH_METRES = 200
GROUND, TREE, BUILDING, LOW_NOISE, WATER, HIGH_NOISE = 2, 5, 6, 7, 9, 18
_LASER_NM = np.array(1064)


def write_lidar(town: Town, folder: Path, rng: np.random.Generator) -> None:
    folder.mkdir()
    gains = rng.uniform(0.8, 1.2, town.size // SWATH_METRES + 1)
    for number, window in enumerate(windows(town.grid, town.grid.width // 2), 1):
        header = laspy.LasHeader(version="1.4", point_format=6)
        header.system_identifier = "Simulated data"
        header.scales = np.full(3, 0.01)
        header.offsets = np.array([*town.grid.transform @ (0, 0), 0])
        header.add_crs(pyproj.CRS(CRS))
        rows, columns = _pulses(town, window, rng)
        fields = _returns(town, rows, columns, gains, rng)
        points = laspy.ScaleAwarePointRecord.zeros(len(fields["x"]), header=header)
        tile = laspy.LasData(header, points)
        for name, values in fields.items():
            setattr(tile, name, values)
        tile.write(folder / f"tile-{number}.laz")


def _pulses(town: Town, window: tuple[slice, slice], rng: np.random.Generator) -> np.ndarray:
    """Fractional rows and columns of the pulses that come back. Water swallows most."""
    spacing = DETAIL / np.sqrt(PULSES_PER_SQUARE_METRE)
    axes = [
        np.arange(part.start + spacing / 2, part.stop - spacing / 2, spacing) for part in window
    ]
    pulses = np.array(np.meshgrid(*axes, indexing="ij")).reshape(2, -1)
    pulses += rng.uniform(-0.45 * spacing, 0.45 * spacing, pulses.shape)
    cells = tuple(pulses.astype(int))
    is_water = (town.floor[cells] == Material.WATER.code) & (town.canopy[cells] == 0)
    return pulses[:, ~is_water | (rng.random(len(is_water)) < 0.1)]


def _returns(
    town: Town, rows: np.ndarray, columns: np.ndarray, gains: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """LAS fields. In a tree, a pulse gives up to three returns; the last of several is ground."""
    cells = rows.astype(int) * town.grid.width + columns.astype(int)
    counts = np.where(town.canopy.take(cells) > 0, rng.integers(1, 4, len(cells)), 1)
    pulse = np.repeat(np.arange(len(cells)), counts)
    order = np.arange(len(pulse)) - (counts.cumsum() - counts)[pulse] + 1
    rows, columns, cells, counts = rows[pulse], columns[pulse], cells[pulse], counts[pulse]

    canopy, roofs = town.canopy.take(cells), town.roofs.take(cells)
    in_tree = (canopy > 0) & ((order == 1) | (order < counts))
    material = np.where(in_tree, Material.TREE.code, town.floor.take(cells))
    in_crown = canopy * (1 - rng.random(len(cells)) * np.where(order == 1, 0.08, 0.5))
    in_crown[order > 1] *= 0.9
    z = (
        town.terrain.take(cells)
        + np.where(in_tree, in_crown, roofs)
        + rng.normal(0, 0.03, len(cells))
    )
    classes = np.select(
        [in_tree, roofs > 0, material == Material.WATER.code], [TREE, BUILDING, WATER], GROUND
    )
    for noise_class, offsets in ((LOW_NOISE, (-30, -5)), (HIGH_NOISE, (40, 150))):
        strays = rng.choice(len(z), 4, replace=False)
        z[strays] += rng.uniform(*offsets, len(strays))
        classes[strays] = noise_class

    line = (rows / (SWATH_METRES * DETAIL)).astype(int)
    reflectance = np.array([look.reflectance(_LASER_NM) for look in LOOKS])[material]
    energy = reflectance * town.tone.take(cells) * gains[line] / counts
    west, north = town.grid.transform @ (0, 0)
    return {
        "x": west + columns / DETAIL,
        "y": north - rows / DETAIL,
        "z": z,
        "intensity": (4000 * energy * rng.uniform(0.88, 1.12, len(z))).astype(np.uint16),
        "return_number": order,
        "number_of_returns": counts,
        "classification": classes,
        "point_source_id": line + 1,
    }
