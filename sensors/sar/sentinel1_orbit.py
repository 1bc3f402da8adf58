"""The range-Doppler sensor model of a GRD product, from its annotation."""

from datetime import datetime
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import polynomial

from sensors.sar.sentinel1_tables import numbers
from sensors.sar.terrain_image import Sighting

SPEED_OF_LIGHT = 299_792_458.0


class RangeDoppler:
    """Times are in seconds from the first line. `locate` makes no use of the control points."""

    def __init__(self, annotation: Element) -> None:
        def fact(name: str) -> str:
            return annotation.findall(f".//imageInformation/{name}")[0].text or ""

        def seconds(path: str) -> np.ndarray:
            times = (datetime.fromisoformat(each.text or "") for each in annotation.iterfind(path))
            return np.array([(time - self.start).total_seconds() for time in times])

        def column(path: str) -> np.ndarray:
            return np.array([numbers(each) for each in annotation.iterfind(path)])

        self.start = datetime.fromisoformat(fact("productFirstLineUtcTime"))
        self.shape = int(fact("numberOfLines")), int(fact("numberOfSamples"))
        self.line_interval = float(fact("azimuthTimeInterval"))
        self.spacing = float(fact("rangePixelSpacing"))

        times = seconds(".//orbitList/orbit/time")
        positions = np.hstack([column(f".//orbitList/orbit/position/{axis}") for axis in "xyz"])
        self.orbit = polynomial.polyfit(times, positions, min(len(times) - 1, 7))

        record = ".//coordinateConversionList/coordinateConversion"
        self.record_times = seconds(f"{record}/azimuthTime")
        self.near_ranges = column(f"{record}/sr0")[:, 0]
        self.to_ground_range = column(f"{record}/srgrCoefficients")
        to_slant_range = column(f"{record}/grsrCoefficients").mean(axis=0)
        self.swath = polynomial.polyval([0, self.shape[1] * self.spacing], to_slant_range)

        names = ("line", "pixel", "longitude", "latitude", "height")
        points = np.hstack([column(f".//geolocationGridPoint/{name}") for name in names])
        self.control_points = points.reshape(len(np.unique(points[:, 0])), -1, len(names))
        """Row, column, longitude, latitude and height, laid out as in the image."""

    def locate(self, points: np.ndarray) -> Sighting:
        """Newton's method finds the time of zero Doppler; the range then gives the column."""
        motion = [polynomial.polyder(self.orbit, order) for order in range(3)]
        time = np.full(len(points), self.shape[0] * self.line_interval / 2)
        for _ in range(4):
            position, velocity, acceleration = (polynomial.polyval(time, c).T for c in motion)
            offset = points - position
            slope = np.vecdot(velocity, velocity) - np.vecdot(offset, acceleration)
            time = time + np.vecdot(offset, velocity) / slope
        distance = np.linalg.norm(offset, axis=1)
        # Lines are stamped for mid-swath; the satellite moves on while farther echoes travel.
        time -= (distance - self.swath.mean()) / SPEED_OF_LIGHT
        pixel = [time / self.line_interval, self._ground_range(time, distance) / self.spacing]
        return Sighting(np.stack(pixel, axis=1), position, velocity)

    def _ground_range(self, time: np.ndarray, distance: np.ndarray) -> np.ndarray:
        # Far beyond the swath the polynomials turn round, and would fold ground back into it.
        fitted = distance.clip(self.swath[0] - 2000, self.swath[1] + 2000)
        beyond_near = fitted - np.interp(time, self.record_times, self.near_ranges)
        terms = [np.interp(time, self.record_times, term) for term in self.to_ground_range.T]
        return polynomial.polyval(beyond_near, terms, tensor=False) + distance - fitted
