"""The folders of public benchmarks, as they come, read as the keys of a project file."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sensors.errors import InputError
from sensors.grid import lonlat_box
from sensors.progress import say
from sensors.raster import RasterFile

Tile = Mapping[str, Path]
"""A tile's files, by source name and `_MASK`."""

_MASK = "mask"
_WHITE = list(range(128, 256))
_SEA_CRS, _SEA_WEST, _SEA_NORTH = "EPSG:32631", 400_000, 300_000
"""Tiles without a position are laid out in the Gulf of Guinea, where none passes for real."""
_COLUMNS, _PITCH_METRES = 100, 1500
_SPACENET_IMAGES = ("PS-RGB", "RGB-PanSharpen", "3band", "PS-MS", "MUL-PanSharpen", "MUL")
_SPACENET_ROADS = ("geojson_roads", "geojson_roads_speed", "geojson/spacenetroads", "roads")
_SPACENET_LABELS = (*_SPACENET_ROADS, "geojson_buildings", "geojson/buildings", "geojson")


@dataclass(frozen=True)
class Dataset:
    keys: dict[str, Any]
    files: Sequence[Path]
    """What the keys were read from or refer to."""


def open_dataset(folder: Path) -> Dataset:
    """Recognise BJRoad, TLCGIS, DeepGlobe or one city of SpaceNet by its folders."""
    for read in (_bjroad, _tlcgis, _deepglobe, _spacenet):
        if dataset := read(folder):
            return dataset
    raise InputError(
        f"{folder} is no folder of a known dataset. Expected one that holds train_val/image "
        "(BJRoad), rgb and depth_lpu (TLCGIS), train/*_sat.jpg (DeepGlobe), or a city's images "
        "and GeoJSON (SpaceNet). For other data, `geofuse init` writes a project file."
    )


def _bjroad(folder: Path) -> Dataset | None:
    if not (folder / "train_val/image").is_dir():
        return None
    patterns = {"image": "image/{}_sat.png", "gps": "gps/{}_gps.jpg", _MASK: "mask/{}_mask.png"}
    if not (folder / "train_val/gps").is_dir():
        say(f"{folder} has no heat maps in train_val/gps, so only its images are used.")
        del patterns["gps"]
    train, test = (
        _tiles(part, patterns, _names(part / "mask", "_mask.png"))
        for part in (folder / "train_val", folder / "test")
    )
    return _placed(train, test, metres=512, positive=_WHITE)


def _tlcgis(folder: Path) -> Dataset | None:
    if not ((folder / "rgb").is_dir() and (folder / "depth_lpu").is_dir()):
        return None
    patterns = {"image": "rgb/{}.png", "lidar": "depth_lpu/{}.png", _MASK: "mask/{}.png"}
    train, test = (_tiles(folder, patterns, names) for names in _listed(folder))
    return _placed(train, test, metres=75, positive=[0])


def _deepglobe(folder: Path) -> Dataset | None:
    if not any(folder.glob("train/*_sat.jpg")):
        return None
    if (folder / "test.txt").exists():
        split = _listed(folder)
    else:  # The official validation and test tiles come without masks.
        names = _names(folder / "train", "_mask.png")
        held_out = {name for name in names if zlib.crc32(name.encode()) % 5 == 0} or {names[0]}
        split = [name for name in names if name not in held_out], sorted(held_out)
    patterns = {"image": "train/{}_sat.jpg", _MASK: "train/{}_mask.png"}
    train, test = (_tiles(folder, patterns, names) for names in split)
    return _placed(train, test, metres=512, positive=_WHITE)


def _spacenet(folder: Path) -> Dataset | None:
    def first(names: Sequence[str], pattern: str) -> dict[str, Path]:
        """The files of the first folder that has any, by their last word, such as `img12`."""
        found = (sorted((folder / name).glob(pattern)) for name in names)
        return {path.stem.rpartition("_")[2]: path for path in next(filter(None, found), [])}

    images, labels = first(_SPACENET_IMAGES, "[!.]*.tif"), first(_SPACENET_LABELS, "[!.]*.geojson")
    pairs = [(str(path), labels[tile]) for tile, path in images.items() if tile in labels]
    if not pairs:
        return None
    west, south, east, north = np.transpose(
        [lonlat_box(RasterFile.open(image).grid.extent) for image, _ in pairs]
    ).tolist()
    are_roads = pairs[0][1].parent.relative_to(folder).as_posix() in _SPACENET_ROADS
    keys = {
        "target": "roads" if are_roads else "buildings",
        "sources": {"image": {"sensor": "optical", "path": [image for image, _ in pairs]}},
        "labels": {
            "path": [str(vectors) for _, vectors in pairs],
            # Every tile is labelled throughout, even one whose file is empty.
            "area": [min(west), min(south), max(east), max(north)],
            # Some cities' roads have classes, and the contest counts them all.
            **({"highway": "all"} if are_roads else {}),
        },
    }
    return Dataset(keys, [])


def _names(folder: Path, ending: str) -> list[str]:
    names = sorted(path.name.removesuffix(ending) for path in folder.glob(f"[!.]*{ending}"))
    if not names:
        raise InputError(f"{folder} holds no *{ending}. Unpack the whole dataset.")
    return names


def _listed(folder: Path) -> tuple[list[str], list[str]]:
    def names(path: Path) -> list[str]:
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Expected a tile's name on each line, in UTF-8."
            ) from error
        return list(dict.fromkeys(filter(None, map(str.strip, lines))))

    train, test = names(folder / "train.txt"), names(folder / "test.txt")
    for name in set(train) & set(test):
        raise InputError(f"{folder}: both train.txt and test.txt list '{name}'. Keep it in one.")
    return train, test


def _tiles(folder: Path, patterns: Mapping[str, str], names: Sequence[str]) -> list[Tile]:
    if not names:
        raise InputError(f"{folder} has no tile to train on, or none to test on. Add more tiles.")
    tiles = [{key: folder / form.format(name) for key, form in patterns.items()} for name in names]
    for path in (path for tile in tiles for path in tile.values()):
        if "?" in str(path):
            raise InputError(f"{path}: GDAL cannot place a file with ? in its path. Rename it.")
        if not path.is_file():
            raise InputError(f"{path} is missing from its tile. Unpack the whole dataset.")
    return list(tiles)


def _placed(
    train: Sequence[Tile], test: Sequence[Tile], *, metres: int, positive: list[int]
) -> Dataset:
    """Give each tile a square of its own, `metres` wide and far from the others."""

    def paths(tiles: Sequence[Tile], key: str, start: int) -> list[str]:
        return [_at(tile[key], index, metres) for index, tile in enumerate(tiles, start)]

    names = [name for name in train[0] if name != _MASK]
    keys = {
        "target": "roads",
        "coregister": False,
        # Heat maps and heights come as pictures too, in which black is a value like any other.
        "sources": {
            name: {"sensor": "optical", "path": paths(train, name, 0), "nodata": -1}
            for name in names
        },
        "labels": {"path": paths(train, _MASK, 0), "positive": positive},
        "test": {
            "sources": {name: paths(test, name, len(train)) for name in names},
            "labels": paths(test, _MASK, len(train)),
        },
    }
    return Dataset(keys, [path for tile in (*train, *test) for path in tile.values()])


def _at(path: Path, index: int, metres: int) -> str:
    """A name under which GDAL reads the file with a position. Nothing is copied or written."""
    row, column = divmod(index, _COLUMNS)
    west, north = _SEA_WEST + column * _PITCH_METRES, _SEA_NORTH - row * _PITCH_METRES
    return f"vrt://{path}?a_srs={_SEA_CRS}&a_ullr={west},{north},{west + metres},{north - metres}"
