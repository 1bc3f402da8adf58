"""Tables of fixes: delimited text, Parquet and vector files."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import shapely
from odc.geo import CRS

from sensors.errors import InputError
from sensors.gps.columns import (
    check_named_columns,
    find_columns,
    has_position,
    speed_unit_in,
    to_numbers,
    to_text,
)
from sensors.gps.options import SPEED_UNITS, TraceFiles
from sensors.gps.rows import LOOSE, Rows
from sensors.gps.streams import open_bytes, read_ahead
from sensors.gps.times import Clock
from sensors.grid import LONLAT

BLOCK_BYTES = 4 * 2**20
BATCH_ROWS = 2**18
POLYLINE_INTERVAL = 15
_GEOLIFE = ["lat", "lon", "zero", "altitude", "days", "date", "time"]
_T_DRIVE = ["taxi", "time", "lon", "lat"]
_T_DRIVE_ROW = r"\d+,\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,[\d.]+,[\d.]+"


@dataclass(frozen=True)
class Layout:
    header: Sequence[str]
    delimiter: str = ","
    first_row: int = 0


def find_layout(head: Sequence[str], options: TraceFiles) -> Layout | None:
    """How a text file that starts with these lines is laid out, if it is a table of fixes."""
    if head and head[0].lower().startswith("geolife trajectory"):
        return Layout(_GEOLIFE, first_row=6)
    if head and re.fullmatch(_T_DRIVE_ROW, head[0].strip()):
        return Layout(_T_DRIVE)
    for number, line in enumerate(head):
        for delimiter in ",;\t| ":
            header = next(csv.reader([line], delimiter=delimiter), [])
            # A title such as "Fixes as lon, lat" is no header: numbers follow a header.
            below = next((row for row in head[number + 1 :] if re.search(r"\w", row)), None)
            is_above_data = below is None or (delimiter in below and re.search(r"\d", below))
            if has_position(find_columns(header, options)) and (is_above_data or delimiter != " "):
                return Layout(header, delimiter, number + 1)
    return None


def read_text(path: str, layout: Layout, options: TraceFiles) -> Iterator[Rows]:
    table = _Table(layout.header, options)
    names = [str(index) for index in range(len(layout.header))]
    wanted = [names[index] for index in table.columns.values()]
    with open_bytes(path) as stream:
        batches = pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(
                column_names=names, skip_rows=layout.first_row, block_size=BLOCK_BYTES
            ),
            pa.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=_skip_notes
            ),
            pa.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        with closing(read_ahead(iter(batches))) as parsed:
            for batch in parsed:
                yield table.rows(batch.columns)


def read_parquet(path: str, options: TraceFiles) -> Iterator[Rows]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False) as file:
        header = file.schema_arrow.names
        table = _Table(header, options)
        wanted = [header[index] for index in table.columns.values()]
        geo = json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}"))
        if geo:
            name = geo["primary_column"]
            crs = geo["columns"][name].get("crs", LONLAT)
            for batch in file.iter_batches(BATCH_ROWS, columns=[*wanted, name]):
                shapes = shapely.from_wkb(batch[name].to_numpy(zero_copy_only=False))
                yield from table.shapes(map(batch.column, wanted), shapes, crs and CRS(crs))
        elif has_position(table.columns):
            for batch in file.iter_batches(BATCH_ROWS, columns=wanted):
                yield table.rows(map(batch.column, wanted))
        else:
            raise no_position(", ".join(header))


def read_vector(path: str, options: TraceFiles) -> Iterator[Rows]:
    from sensors.vectors import read_vectors

    features = read_vectors(path, crs=options.crs)
    table = _Table(list(features.columns), options)
    cells = (pa.array(features.iloc[:, index]) for index in table.columns.values())
    yield from table.shapes(cells, features.geometry.to_numpy(), CRS(features.crs))


def no_position(header: str) -> InputError:
    return InputError(
        f"found the columns {header[:200]!r}; expected longitude and latitude, x and y, or "
        "POLYLINE. Name them, as in `columns: {lon: A, lat: B}`, and save text as UTF-8."
    )


def _skip_notes(row: pa.csv.InvalidRow) -> str:
    """A row with too few or too many cells is an error, unless it is blank or a remark."""
    return "error" if re.search(r"^[^#]*(\d.*[,;\t|]|[,;\t|].*\d)", row.text) else "skip"


# pyarrow cannot hand over a row that is not UTF-8: it prints a traceback, then raises its error.
sys.unraisablehook = lambda event, show=sys.unraisablehook: (  # type: ignore[misc]
    event.object is _skip_notes or show(event)
)


class _Table:
    """Turns the batches of one table into fixes. Cells come in the order of `columns`."""

    def __init__(self, header: Sequence[str], options: TraceFiles) -> None:
        check_named_columns(header, options)
        self.columns = find_columns(header, options)
        unit = "speed" in self.columns and (
            options.speed_unit or speed_unit_in(header[self.columns["speed"]])
        )
        if not unit:
            self.columns.pop("speed", None)
        self.speed_scale = SPEED_UNITS[unit or "m/s"]
        self.clock = Clock(options)
        self.ids = [role for role in ("trip", "segment", "vehicle", "id") if role in self.columns]
        self.is_loose = options.columns.get("trip", "") is None and not self.ids
        self.rows_read = 0

    def rows(self, columns: Iterable[pa.Array]) -> Rows:
        cells = dict(zip(self.columns, columns, strict=True))
        for east, north in (("lon", "lat"), ("x", "y")):
            if east in cells and north in cells:
                x, y = to_numbers(cells[east], east), to_numbers(cells[north], north)
                return self._points(cells, Rows(x, y, crs=None, named_lonlat=east == "lon"))
        return self._polylines(cells)

    def shapes(
        self, columns: Iterable[pa.Array], shapes: np.ndarray, crs: CRS | None
    ) -> Iterator[Rows]:
        parts, owners = shapely.get_parts(shapes, return_index=True)
        dimensions = np.where(shapely.is_empty(parts), -1, shapely.get_dimensions(parts))
        if (dimensions == 2).any():
            raise InputError("it holds polygons; expected points or lines. Check the path.")
        if (dimensions == 0).any():
            points = owners[dimensions == 0]
            cells = {role: c.take(points) for role, c in zip(self.columns, columns, strict=True)}
            x, y = shapely.get_coordinates(parts[dimensions == 0]).T
            yield self._points(cells, Rows(x, y, crs=crs))
        vertices, lines = shapely.get_coordinates(parts[dimensions == 1], return_index=True)
        yield Rows(vertices[:, 0], vertices[:, 1], self._number(len(parts))[lines], crs=crs)

    def _points(self, cells: dict[str, pa.Array], rows: Rows) -> Rows:
        may_number_rows = self.ids == ["id"] and not self.rows_read
        if may_number_rows and pc.count_distinct(cells["id"]).as_py() > 0.9 * len(rows.x):
            self.ids = []
        self.rows_read += len(rows.x)
        if self.ids:
            rows.trace, rows.has_global_ids = _hash([cells[role] for role in self.ids]), True
        elif self.is_loose or "time" not in cells:
            rows.trace = LOOSE
        if "time" in cells:
            rows.time, rows.needs_time = self.clock.seconds(cells["time"], cells.get("date")), True
        if "speed" in cells:
            rows.speed = to_numbers(cells["speed"], "speed") * self.speed_scale
        return rows

    def _polylines(self, cells: dict[str, pa.Array]) -> Rows:
        """Porto's layout: a trip a row, as a JSON list of positions at a fixed interval."""
        text = to_text(cells["polyline"].cast(pa.string()))
        unread = text[~text.str.fullmatch(r"(?:\[\s*(?:\[[^,\[\]]+,[^,\[\]]+\],?\s*)*\])?")]
        if len(unread):
            raise InputError(
                f"a POLYLINE reads '{unread.iloc[0][:60]}'; expected [[lon, lat], ...]. "
                "If the file is truncated, copy it again."
            )
        flat = text.str.replace(r"[\[\]\s]", "", regex=True)
        lists = pc.split_pattern(pa.array(flat.where(flat != ""), pa.string()), ",")
        x, y = to_numbers(lists.flatten(), "POLYLINE").reshape(-1, 2).T
        trips = pc.list_parent_indices(lists).to_numpy()[::2]
        rows = Rows(x, y, self._number(len(text))[trips], crs=None, named_lonlat=True)
        if "time" not in cells:
            return rows
        start = self.clock.seconds(cells["time"])
        if "missing" in cells:
            is_incomplete = to_text(cells["missing"]).str.lower().isin(["true", "1"])
            start = np.where(is_incomplete, np.nan, start)
        steps = np.arange(len(trips)) - np.searchsorted(trips, trips)
        return replace(rows, time=start[trips] + POLYLINE_INTERVAL * steps)

    def _number(self, count: int) -> np.ndarray:
        self.rows_read += count
        return np.arange(self.rows_read - count, self.rows_read) + 1


def _hash(columns: Sequence[pa.Array]) -> np.ndarray:
    """One number for each combination of ids; LOOSE where all are empty."""
    traces = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        plain = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        coded = pc.dictionary_encode(plain, null_encoding="encode")
        names = pc.ascii_trim_whitespace(coded.dictionary.cast(pa.string())).fill_null("")
        text = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
        hashes = pd.util.hash_array(text, categorize=False) * (text != b"")
        traces = traces * np.uint64(31) + hashes[coded.indices.to_numpy()]
    return traces
