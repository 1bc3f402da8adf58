"""What stands on each block between the streets: buildings, car parks, parks and fields."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import shapely

from sensors.simulate.materials import Material
from sensors.simulate.streets import Plan, remoteness

_PAVING = {Material.BITUMEN: Material.ASPHALT, Material.METAL: Material.CONCRETE}
_FIELDS = (Material.CROP, Material.CROP, Material.STUBBLE, Material.SOIL, Material.GRASS)
_FLAT_ROOFS = tuple(_PAVING)
_HOUSE_ROOFS = (Material.TILE, Material.TILE, Material.TILE, Material.BITUMEN)


@dataclass(frozen=True)
class Patch:
    """A piece of one material. Later patches cover earlier ones; a building has a height."""

    shape: shapely.Geometry
    material: Material
    height: float = 0.0
    """Of the walls, in metres."""
    is_pitched: bool = False


def fill_blocks(plan: Plan, rng: np.random.Generator) -> list[Patch]:
    verges = plan.roads.buffer(plan.roads["width"] / 2 + 3, cap_style="square")
    streets = shapely.union_all(verges)
    shapely.prepare(streets)
    free = plan.ground.buffer(-1) - streets - plan.river.buffer(9)
    blocks = [block for block in shapely.get_parts(free) if block.area > 500]
    offsets = shapely.get_coordinates(shapely.centroid(blocks)) - plan.ground.centroid.coords[0]
    patches: list[Patch] = []
    for rank, index in enumerate(np.argsort(np.hypot(*offsets.T))):
        block, remote = blocks[index], remoteness(offsets[index], plan.ground.length / 4)
        if remote > 1.05 or block.area > 40_000:
            farms = list(_houses(block, streets, rng, share=0.12))
            yards = [Patch(farm.shape.buffer(7) & block, Material.GRASS) for farm in farms]
            patches += [*_fields(block, rng), *yards, *farms]
        elif rank % 7 == 3:
            patches += _works(block, rng)
        elif remote < 0.36 and block.area < 9000:
            patches += _perimeter(block, rng, is_one_building=rank % 3 == 0)
        elif rank % 13 != 6:
            patches += _houses(block, streets, rng, share=0.9)
    return patches


def pave_roofs(patches: list[Patch], rng: np.random.Generator) -> list[Patch]:
    """Give every building a flat grey roof, then turn half into paving, so shape tells nothing."""

    def disguise(building: Patch) -> Patch:
        roof = _pick(_FLAT_ROOFS, rng)
        if rng.random() < 0.5:
            return Patch(building.shape, _PAVING[roof])
        return replace(building, material=roof, is_pitched=False)

    return [disguise(patch) if patch.height else patch for patch in patches]


def _perimeter(
    block: shapely.Polygon, rng: np.random.Generator, *, is_one_building: bool
) -> Iterator[Patch]:
    """A closed front around a courtyard."""
    yield Patch(block.buffer(3), Material.CONCRETE)
    outline = block.buffer(-9, join_style="mitre").buffer(8, join_style="bevel").simplify(1)
    for front in shapely.get_parts(outline):
        if front.area < 200:
            continue
        courtyard = front.buffer(-13, join_style="mitre")
        yield Patch(courtyard.buffer(-2), Material.GRASS)
        ring = front - courtyard
        if is_one_building:
            houses = shapely.get_parts(ring)
        else:
            stations = np.linspace(0, 1, max(int(front.length / 30), 2), endpoint=False)
            doors = shapely.line_interpolate_point(front.exterior, stations, normalized=True)
            lots = shapely.voronoi_polygons(shapely.multipoints(doors), extend_to=front)
            houses = shapely.get_parts(shapely.intersection(shapely.get_parts(lots), ring))
        for house in houses[shapely.area(houses) > 40]:
            yield Patch(house, _pick(_HOUSE_ROOFS, rng), rng.uniform(9, 16), is_pitched=True)


def _houses(
    block: shapely.Polygon, streets: shapely.Geometry, rng: np.random.Generator, *, share: float
) -> Iterator[Patch]:
    """Detached houses and terraces that face the street, on a `share` of the lots."""
    front = shapely.orient_polygons(block).exterior
    built: list[shapely.Polygon] = []
    station = 0.0
    while station < front.length:
        count = 3 if rng.random() < 0.12 else 1
        width, depth, setback = rng.uniform((11, 9, 2), (17, 13, 5))
        start, end = shapely.get_coordinates(front.interpolate([station, station + count * width]))
        along = (end - start) / max(float(np.linalg.norm(end - start)), 1e-9)
        walls = np.arange(count + 1) * width
        row = _rectangles(start, along, walls, np.array([setback, setback + depth]))
        fits = block.contains(row).all() and shapely.dwithin(streets, row, 6).all()
        if not fits or shapely.dwithin(row[:, None], built, 4).any():
            station += 5
            continue
        station += count * width + rng.uniform(5, 9)
        if rng.random() < share and row[0].area > 0:
            built += list(row)
            roof, height = _pick(_HOUSE_ROOFS, rng), rng.uniform(4, 7)
            yield from (Patch(house, roof, height, is_pitched=True) for house in row)


def _works(block: shapely.Polygon, rng: np.random.Generator) -> Iterator[Patch]:
    """Flat-roofed halls, and car parks of the same sizes and colours."""
    for lot in _parcels(block, 46, 36):
        shape = lot.buffer(-3, join_style="mitre").simplify(2)
        if shape.geom_type != "Polygon" or shape.area < 250:
            continue
        roof = _pick(_FLAT_ROOFS, rng)
        if rng.random() < 0.6:
            yield Patch(shape, roof, rng.uniform(6, 11))
            continue
        yield Patch(shape, _PAVING[roof])
        bays = _parcels(shape.buffer(-2, join_style="mitre"), 3, 5)
        for bay in bays[(rng.random(len(bays)) < 0.2) & (shapely.area(bays) > 10)]:
            yield Patch(bay.buffer(-0.5, join_style="mitre"), Material.CAR)


def _fields(block: shapely.Polygon, rng: np.random.Generator) -> Iterator[Patch]:
    for parcel in _parcels(block, 130, 62):
        yield Patch(parcel.buffer(-1.5), _pick(_FIELDS, rng))


def _parcels(block: shapely.Geometry, length: float, width: float) -> np.ndarray:
    """A block cut, along its own axes, into pieces of about `length` x `width` metres."""
    if block.is_empty:
        return np.empty(0, object)
    corners = shapely.get_coordinates(shapely.orient_polygons(shapely.oriented_envelope(block)))
    sides = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    cuts = (
        np.linspace(0, side, max(round(side / step), 1) + 1)
        for side, step in zip(sides, (length, width), strict=True)
    )
    pieces = _rectangles(corners[0], (corners[1] - corners[0]) / sides[0], *cuts)
    return shapely.intersection(pieces, block)


def _rectangles(
    origin: np.ndarray, along: np.ndarray, stations: np.ndarray, depths: np.ndarray
) -> np.ndarray:
    """The cells between `stations` along a direction and `depths` to its left."""
    left = np.array([-along[1], along[0]])
    points = origin + stations[:, None, None] * along + depths[:, None] * left
    corners = [points[:-1, :-1], points[1:, :-1], points[1:, 1:], points[:-1, 1:]]
    return shapely.polygons(np.stack(corners, axis=2).reshape(-1, 4, 2))


def _pick(materials: tuple[Material, ...], rng: np.random.Generator) -> Material:
    return materials[rng.integers(len(materials))]
