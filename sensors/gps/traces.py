"""Reading and cleaning files into a store that may be larger than memory."""

import shutil
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cached_property
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.gps.clean import Limits, changes, clean
from sensors.gps.formats import DAMAGE, open_rows
from sensors.gps.options import TraceFiles
from sensors.gps.places import Part, cells_within, summarise, surroundings
from sensors.gps.rows import LOOSE, RECORD, to_records
from sensors.gps.streams import read_ahead
from sensors.grid import crs_name
from sensors.scratch import scratch_folder

PART_FIXES = 500_000
"""More fixes than this go to disk, and are cleaned in parts of about this size."""
MAX_PART_FIXES = 8_000_000
BUCKETS = 256
RULES = ("no_position", "null_island", "no_time", "outside_dates", "duplicate", "jump", "parked")
Cleaned = tuple[Part, pd.DataFrame, Counter[str]]
Batches = Generator[np.ndarray, None, None]


class Traces:
    """Cleaned fixes, in `parts` that each hold whole trips."""

    sent_once = True

    def __init__(
        self,
        files: Sequence[str],
        options: TraceFiles,
        limits: Limits,
        period: tuple[float, float] | None = None,
    ) -> None:
        self.tallies = Counter[str]()
        self.crs: CRS | None = None
        """That of the first file. The parts are in WGS 84."""

        def batches() -> Iterator[np.ndarray]:
            self.tallies.clear()
            for number, path in enumerate(files):
                yield from self._read(path, number, options, period)

        cleaned = self._clean_in_turn(read_ahead(batches()), limits)
        if cleaned is None:
            cleaned = self._clean_by_bucket(read_ahead(batches()), limits)
        self.parts = [part for part, _, _ in cleaned]
        for _, _, tallies in cleaned:
            self.tallies.update(tallies)
        self._check(files[0] + (f" and {len(files) - 1} more" if files[1:] else ""), limits)
        self.places = summarise(pd.concat([places for _, places, _ in cleaned]))

    @property
    def facts(self) -> dict[str, object]:
        return {
            "crs": crs_name(self.crs),
            "fixes": int(self.places["count"].sum()),
            "trips": self.tallies["trips"],
            "removed": {rule: self.tallies[rule] for rule in RULES},
            "gaps": self.tallies["gaps"],
        }

    def frames(self, near: GeoBox | None = None) -> Iterator[pd.DataFrame]:
        first_trip, cells = 0, self.places.index.to_numpy()
        cells = cells if near is None else cells_within(cells, surroundings(near, 0))
        for part in self.parts:
            rows = np.arange(len(part.fixes)) if near is None else part.rows_in(cells)
            if len(rows):
                frame = pd.DataFrame(part.fixes[rows], rows)
                yield frame.assign(trip=frame["trip"].astype(np.int64) + first_trip)
            first_trip += part.trips

    @cached_property
    def _folder(self) -> Path:
        folder = scratch_folder()
        # Tied to this object alone: a copy that was sent to a worker deletes nothing.
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _read(
        self, path: str, number: int, options: TraceFiles, period: tuple[float, float] | None
    ) -> Iterator[np.ndarray]:
        try:
            for rows in open_rows(path, options):
                records, removed, crs = to_records(rows, number, options, period)
                self.tallies.update(removed, read=len(rows.x))
                if len(records):
                    self.crs = self.crs or crs
                    yield records
        except InputError as error:
            message = str(error)
            raise InputError(message if message.startswith(path) else f"{path}: {error}") from None
        except DAMAGE as error:
            raise InputError(
                f"{path} cannot be read as GPS fixes ({error}). "
                "Mend that place or, if the file is truncated, copy it again."
            ) from error

    def _clean_in_turn(self, batches: Batches, limits: Limits) -> list[Cleaned] | None:
        """Clean while reading, as long as the files hold one trace after another. Else None."""
        cleaning: list[Future[Cleaned]] = []
        seen, rest = np.empty(0, np.uint64), np.empty(0, RECORD)
        with closing(batches), ThreadPoolExecutor(1) as pool:
            while len(records := _gather(rest, batches)):
                is_last = len(records) <= max(PART_FIXES, len(rest))
                starts = np.append(0, changes(records["trace"]))
                cut = len(records) if is_last or records["trace"][-1] == LOOSE else starts[-1]
                records, rest = records[:cut], records[cut:]
                ids = np.setdiff1d(records["trace"][starts[starts < cut]], np.uint64(LOOSE))
                at = np.searchsorted(seen, ids)
                if not cut or (at < np.searchsorted(seen, ids, "right")).any():
                    break
                seen = np.insert(seen, at, ids)
                stem = None if is_last and not cleaning else self._folder / f"part{len(cleaning)}"
                wait(cleaning[-2:-1])
                cleaning.append(pool.submit(_clean_part, records, limits, stem))
            else:
                return [future.result() for future in cleaning]
        for part in self._folder.iterdir():
            part.unlink()
        return None

    def _clean_by_bucket(self, batches: Batches, limits: Limits) -> list[Cleaned]:
        sizes = np.zeros(BUCKETS, np.int64)
        while len(records := _gather(np.empty(0, RECORD), batches)):
            sizes += self._spill(records)
        parts = np.cumsum(sizes) // PART_FIXES
        tasks = [
            dask.delayed(_clean_buckets)(
                [self._folder / str(i) for i in np.flatnonzero((parts == part) & (sizes > 0))],
                limits,
            )
            for part in np.unique(parts[sizes > 0])
        ]
        return [part for parts in dask.compute(*tasks, scheduler="threads") for part in parts]

    def _spill(self, records: np.ndarray) -> np.ndarray:
        """Append each trace's records to its bucket's file. Returns how many each bucket got."""
        mixed = records["trace"] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        buckets = (mixed % BUCKETS).astype(np.uint8)
        grouped = records.take(np.argsort(buckets, kind="stable"))
        starts = np.append(0, np.cumsum(np.bincount(buckets, minlength=BUCKETS)))
        for bucket in np.flatnonzero(np.diff(starts)):
            with (self._folder / str(bucket)).open("ab") as file:
                file.write(grouped[starts[bucket] : starts[bucket + 1]].view(np.uint8).data)
        return np.diff(starts)

    def _check(self, name: str, limits: Limits) -> None:
        read, jumps = self.tallies["read"], self.tallies["jump"]
        if not self.parts:
            lost = ", ".join(f"{rule} {self.tallies[rule]}" for rule in RULES if self.tallies[rule])
            found = f"all {read:,} fixes were removed ({lost})" if read else "found no fixes"
            fix = "`dates`" if self.tallies["outside_dates"] else "the path and the columns"
            raise InputError(f"{name}: {found}; expected recorded positions. Check {fix}.")
        if jumps > max(read / 4, 2):
            raise InputError(
                f"{name}: {jumps:,} of {read:,} fixes jump faster than {limits.max_speed:g} m/s; "
                "expected few. If vehicles are mixed, name their column, as in "
                "`columns: {trip: ID}` (or `{trip: null}` for unconnected points). Else check "
                "that times are to the second, `time_unit`, `crs` and `max_speed`."
            )


def _gather(first: np.ndarray, batches: Batches) -> np.ndarray:
    """`first` and the next batches, until there are more than PART_FIXES records or no more."""
    held, count = [first], len(first)
    for records in batches:
        held.append(records)
        if (count := count + len(records)) > PART_FIXES:
            break
    return _join(held)


def _join(batches: Sequence[np.ndarray]) -> np.ndarray:
    # As bytes, because numpy copies records field by field.
    return np.concatenate([records.view(np.uint8) for records in batches]).view(RECORD)


def _clean_part(records: np.ndarray, limits: Limits, stem: Path | None) -> Cleaned:
    fixes, tallies = clean(records, limits)
    return *Part.index(fixes, stem), tallies


def _clean_buckets(buckets: Sequence[Path], limits: Limits) -> list[Cleaned]:
    cleaned: list[Cleaned] = []
    # A bucket is cut only if one trace alone, or the unconnected points, would not fit in memory.
    pieces = [
        (bucket, start)
        for bucket in buckets
        for start in range(0, bucket.stat().st_size, MAX_PART_FIXES * RECORD.itemsize)
    ]
    for offset in sorted({start for _, start in pieces}):
        records = _join(
            [np.fromfile(b, RECORD, MAX_PART_FIXES, offset=at) for b, at in pieces if at == offset]
        )
        cleaned.append(_clean_part(records, limits, Path(f"{buckets[0]}-{offset}")))
    for bucket in buckets:
        bucket.unlink()
    return cleaned
