"""What a backscatter raster says of itself, in its tags, its name and its provider's side file."""

import json
import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from rasterio import DatasetReader
from rasterio.enums import ColorInterp
from rasterio.warp import transform

from sensors.dates import in_utc, time_in_name
from sensors.sar.channels import FLATTENED
from sensors.sar.scales import Scale

Pass = Literal["ascending", "descending"]

_SCALE_WORDS: dict[Scale, str] = {
    "dB": "db|decibels?",
    "amplitude": "amplitude|amp|magnitude",
    "power": "power|pwr|intensity|m2 m-2|m2/m2",
}
_SCALE_TAGS = ("units", "unit", "scale", "output_backscatter_expression_convention")
_CALIBRATION_TAGS = ("calibration", "output_backscatter_normalization_convention")
_TIME_TAGS = ("datetime", "acquisition_start_time", "zero_doppler_start_time")
_ANCILLARY = re.compile(
    r"(?<![a-z\d])(dem|area|rgb|ratio|alpha|(data|ls)?mask|ls_map|inc(_map|_geo)?|angle|shadow)$"
    r"|incidence|layover|scatteringarea"
)
_HYP3_NAME = re.compile(r"_RTC\d\d_[A-Z]_([gs])([pad])[a-z]{4}_")
_HYP3_SCALES: dict[str, Scale] = {"p": "power", "a": "amplitude", "d": "dB"}
_PYROSAR_NAME = re.compile(r"\w{4}_\w{4}_([AD])_\d{8}T\d{6}_")
_EARTH_ENGINE_SCALES: dict[str, Scale] = {"S1_GRD": "dB", "S1_GRD_FLOAT": "power"}

# Sentinel-1 repeats 175 orbits in 12 days. These are times at which relative orbit 107 began.
_ORBIT_PERIOD = timedelta(days=12) / 175
_ORBIT_107 = {"S1A": datetime(2020, 6, 7, 0, 27, 16), "S1B": datetime(2020, 6, 13, 0, 26, 34)}
_INCLINATION, _FURTHEST_LATITUDE = 98.18, 72


class Metadata:
    """The statements of one file. Each answer is None where the file makes none."""

    def __init__(self, raster: DatasetReader) -> None:
        self.path = Path(raster.name.partition("?")[0] if "://" in raster.name else raster.name)
        self.descriptions = [text or "" for text in raster.descriptions]
        self.colours = raster.colorinterp
        self.crs, self.centre = raster.crs, raster.xy(raster.height // 2, raster.width // 2)
        self.units = [text or "" for text in raster.units]
        self.own_tags = raster.tags()
        self.tags = _plain_keys(self.own_tags)
        self.band_tags = [self.tags | _plain_keys(raster.tags(band)) for band in raster.indexes]
        self.hyp3 = _HYP3_NAME.search(self.path.name)
        self.pyrosar = _PYROSAR_NAME.match(self.path.name)
        side_file = self.path.with_name("metadata.json")
        self.earth_engine = _json_object(side_file.read_bytes() if side_file.is_file() else "")
        collect = _json_object(self.tags.get("tifftag_imagedescription", "")).get("collect", {})
        self.capella = collect.get("image", {})

    def backscatter_bands(self) -> list[int]:
        """Those with a polarisation or, if there are none, all but angles and masks."""
        bands = list(range(1, len(self.descriptions) + 1))
        # GDAL marks any fourth 8-bit band as alpha, so only a second one is believed.
        if self.colours[1:] == (ColorInterp.alpha,):
            return [1]
        plain = [band for band in bands if not is_ancillary(self.descriptions[band - 1])] or bands
        return list(filter(self.polarisation, plain)) or plain

    def polarisation(self, band: int) -> str | None:
        tags = self.band_tags[band - 1]
        texts = [self.descriptions[band - 1], tags.get("polarization", "")]
        if len(self.descriptions) == 1:
            texts += [self.path.stem, self.path.parent.name]
        found = (set(_words("[hv][hv]", text)) for text in texts)
        return next((names.pop().upper() for names in found if len(names) == 1), None)

    def scale(self, band: int) -> Scale | None:
        tags = self.band_tags[band - 1]
        texts = [self.units[band - 1], *(tags.get(key, "") for key in _SCALE_TAGS)]
        for text in [*texts, self.descriptions[band - 1]]:
            for scale, words in _SCALE_WORDS.items():
                if _words(words, text):
                    return scale
        # A name counts only where it follows a provider's convention.
        if self.hyp3:
            return _HYP3_SCALES[self.hyp3[2]]
        if self.pyrosar:
            return "dB" if _words("db", self.path.stem) else "power"
        if "scale_factor" in self.capella:
            return "amplitude"
        return _EARTH_ENGINE_SCALES.get(self._earth_engine_collection)

    @property
    def gain(self) -> float:
        """The factor that calibrates the amplitudes of a Capella file."""
        return float(self.capella.get("scale_factor", 1))

    def calibration(self, band: int) -> str | None:
        tags = self.band_tags[band - 1]
        if "calibration" in tags:
            return tags["calibration"]
        texts = [tags.get(key, "") for key in _CALIBRATION_TAGS]
        texts += [self.capella.get("radiometry", ""), self.descriptions[band - 1], self.path.stem]
        for text in texts:
            if found := _words("(sigma|gamma|beta)[ _-]?(?:0|nought|naught)", text):
                is_flattened = found[0] == "gamma" and _words("rtc", self.path.stem)
                return FLATTENED if is_flattened else f"{found[0]}0"
        if self.hyp3:
            return {"g": FLATTENED, "s": "sigma0"}[self.hyp3[1]]
        return "sigma0" if self._earth_engine_collection in _EARTH_ENGINE_SCALES else None

    def time(self) -> datetime | None:
        for text in filter(None, (self.tags.get(key) for key in _TIME_TAGS)):
            try:
                time = datetime.fromisoformat(text)
            except ValueError:
                continue
            return in_utc(time)
        return time_in_name(self.path) or time_in_name(self.path.parent)

    def track(self) -> tuple[Pass | None, int | None]:
        """The pass and the relative orbit."""
        state = _first(
            self.tags.get("orbit_pass_direction"),
            self.tags.get("orbit_state"),
            self.earth_engine.get("orbitProperties_pass"),
            self.pyrosar and self.pyrosar[1],
            *_words("asc|ascending|de?sc|descending", self._names),
        )
        orbit = _first(
            self.tags.get("track_number"),
            self.tags.get("relative_orbit"),
            self.earth_engine.get("relativeOrbitNumber_start"),
        )
        timed_state, timed_orbit = self._sentinel1_track()
        passes: dict[str, Pass] = {"a": "ascending", "d": "descending"}
        return (
            passes.get(state[:1].lower(), timed_state),
            int(orbit) if orbit.isdigit() else timed_orbit,
        )

    def lasting_tags(self) -> dict[str, str]:
        """What still holds once the gain is applied, the pixels filtered and the name lost."""
        stale = {"scale_factor", "add_offset", "_fillvalue", *_SCALE_TAGS}
        stale |= {"tifftag_imagedescription"} if self.capella else set()
        facts = zip(
            ("datetime", "orbit_state", "relative_orbit"), (self.time(), *self.track()), strict=True
        )
        added = {key: str(fact) for key, fact in facts if fact and key not in self.tags}
        return added | {
            key: text for key, text in self.own_tags.items() if key.lower() not in stale
        }

    def _sentinel1_track(self) -> tuple[Pass | None, int | None]:
        """Many providers keep only the satellite and the time, which fix the track."""
        satellites, time = _words("s1[a-d]", self._names), self.time()
        if not satellites or time is None or not (time.hour or time.minute or time.second):
            return None, None
        if start := _ORBIT_107.get(satellites[0].upper()):
            orbits = (time - start) / _ORBIT_PERIOD
        elif (seen := self._part_of_orbit(time)) is not None:
            # Later satellites follow the same tracks whole days apart. The place tells how many.
            days = (time + timedelta(day) - _ORBIT_107["S1A"] for day in range(12))
            candidates = (since / _ORBIT_PERIOD for since in days)
            orbits = min(candidates, key=lambda each: abs((each - seen + 0.5) % 1 - 0.5))
        else:
            return None, None
        state: Pass = "descending" if 0.25 < orbits % 1 < 0.75 else "ascending"
        return state, (math.floor(orbits) + 106) % 175 + 1

    def _part_of_orbit(self, time: datetime) -> float | None:
        """Roughly how far Sentinel-1 had come from the equator, which it crosses north at dusk."""
        if not self.crs or not (self.crs.is_projected or self.crs.is_geographic):
            return None
        (lon,), (lat,) = transform(self.crs, "EPSG:4326", *zip(self.centre))
        if not abs(lat) <= _FURTHEST_LATITUDE:
            return None
        sine = math.sin(math.radians(lat)) / math.sin(math.radians(_INCLINATION))
        part = math.asin(sine) / math.tau
        return part if (time.hour + lon / 15) % 24 > 12 else 0.5 - part

    @property
    def _names(self) -> str:
        return f"{self.path.stem} {self.path.parent.name}"

    @property
    def _earth_engine_collection(self) -> str:
        return Path(str(self.earth_engine.get("system:id", ""))).parent.name


def is_ancillary(name: str) -> bool:
    """Whether a file or band is named as the masks, heights and angles beside backscatter are."""
    return bool(_ANCILLARY.search(name.lower()))


def _words(pattern: str, text: str) -> list[str]:
    """Matches that stand alone, as `db` does in `VV_db` but not in the identifier `03DB2F`."""
    return re.findall(rf"(?<![a-z\d])(?:{pattern})(?![a-z\d])", text.lower())


def _plain_keys(tags: Mapping[str, str]) -> dict[str, str]:
    return {key.lower().removeprefix("processing_information_"): tags[key] for key in tags}


def _first(*values: object) -> str:
    return next((str(value) for value in values if value), "")


def _json_object(text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}
