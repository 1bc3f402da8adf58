"""The calibration and noise tables of a GRD product."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

_CALIBRATION_TAGS = {"sigma0": "sigmaNought", "beta0": "betaNought", "gamma0": "gamma"}
_OLD_NOISE_GAINS = {"IW": 75088.7, "EW": 56065.87}


def numbers(element: Element, child: str = ".") -> np.ndarray:
    return np.array(element.findtext(child, "").split(), float)


@dataclass(frozen=True)
class Table:
    """Values along some lines, each at its own columns. The outermost ones extend to the edges."""

    lines: np.ndarray
    vectors: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def parse(cls, vectors: list[Element], tag: str) -> "Table":
        found = {}
        for vector in vectors:
            columns, values = numbers(vector, "pixel"), numbers(vector, tag)
            if count := min(len(columns), len(values)):
                found[numbers(vector, "line")[0]] = columns[:count], values[:count]
        if not found:
            raise ValueError(f"its {tag} table is empty")
        return cls(np.array(sorted(found)), [found[line] for line in sorted(found)])

    def over(self, rows: slice, columns: slice) -> np.ndarray:
        """Bilinear interpolation over a window."""
        places = np.interp(np.r_[rows], self.lines, np.arange(len(self.lines), dtype=float))
        result = np.empty((len(places), columns.stop - columns.start), np.float32)
        for index in range(int(places[0]), int(places[-1]) + 1):
            upper, lower = (
                np.interp(np.r_[columns], *self.vectors[each]).astype(np.float32)
                for each in (index, min(index + 1, len(self.lines) - 1))
            )
            span = slice(*np.searchsorted(places, [index, index + 1]))
            result[span] = upper + np.outer(
                (places[span] - index).astype(np.float32), lower - upper
            )
        return result


@dataclass(frozen=True)
class AzimuthBlock:
    """A factor on the noise that varies from line to line, within one rectangle."""

    rows: slice
    columns: slice
    lines: np.ndarray
    factors: np.ndarray

    @classmethod
    def parse(cls, vector: Element) -> "AzimuthBlock":
        rows, columns = (
            slice(
                int(numbers(vector, f"first{axis}")[0]), int(numbers(vector, f"last{axis}")[0]) + 1
            )
            for axis in ("AzimuthLine", "RangeSample")
        )
        return cls(rows, columns, numbers(vector, "line"), numbers(vector, "noiseAzimuthLut"))

    def apply(self, noise: np.ndarray, rows: slice, columns: slice) -> None:
        inside = tuple(
            slice(max(own.start - window.start, 0), max(own.stop - window.start, 0))
            for own, window in ((self.rows, rows), (self.columns, columns))
        )
        if count := min(len(self.lines), len(self.factors)):
            factors = np.interp(np.r_[rows][inside[0]], self.lines[:count], self.factors[:count])
            noise[inside] *= factors.astype(np.float32)[:, None]


@dataclass(frozen=True)
class Radiometry:
    """Backscatter is (DN² - noise) / gain²."""

    gain: Table
    range_noise: Table
    azimuth_noise: list[AzimuthBlock]
    noise_scale: float

    @classmethod
    def parse(
        cls, calibration: Element, noise: Element, annotation: Element, kind: str, version: float
    ) -> "Radiometry":
        """`version` is that of the processor (IPF), which changed the noise's layout at 2.90."""
        gain = Table.parse(calibration.findall(".//calibrationVector"), _CALIBRATION_TAGS[kind])
        if vectors := noise.findall(".//noiseRangeVector"):
            range_noise = Table.parse(vectors, "noiseRangeLut")
        else:
            range_noise = Table.parse(noise.findall(".//noiseVector"), "noiseLut")
        scale = 1.0
        if annotation.findtext(".//thermalNoiseCorrectionPerformed") == "true":
            scale = 0.0
        elif version < 2.5:
            # No factor is published for stripmap, whose noise therefore stays in.
            scale = _OLD_NOISE_GAINS.get(annotation.findtext("adsHeader/mode", ""), 0.0)
            scale *= numbers(calibration, ".//calibrationVector/dn")[0] ** (1 + (version >= 2.34))
        blocks = [AzimuthBlock.parse(vector) for vector in noise.iter("noiseAzimuthVector")]
        return cls(gain, range_noise, blocks, float(scale))

    def noise(self, rows: slice, columns: slice) -> np.ndarray:
        """Thermal noise in DN²."""
        noise = self.range_noise.over(rows, columns) * self.noise_scale
        for block in self.azimuth_noise:
            block.apply(noise, rows, columns)
        return noise
