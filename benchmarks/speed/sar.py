"""Speckle filters and a line detector."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Job, Peer, run
from benchmarks.speed.rasters import STRIP, grid, read, write_square

LOOKS, RADIUS = 4, 3
ORFEO_SETTINGS = {"lee": ("nblooks", LOOKS), "frost": ("deramp", 2), "gammamap": ("nblooks", LOOKS)}


def fields(folder: Path, pixels: int) -> None:
    """Speckled fields, with a slanting margin of zeros like that of a geocoded scene."""

    def strip(top: int, side: int) -> np.ndarray:
        rows, columns = np.ogrid[top : top + STRIP, :side]
        power = np.random.default_rng(top).standard_gamma(LOOKS, (STRIP, side), np.float32)
        power *= np.where((rows // 90 + columns // 70) % 2, np.float32(0.01), np.float32(0.05))
        return power * (columns > rows // 20)

    write_square(folder / "sar.tif", pixels, 10, strip, dtype="float32", nodata=0)


@cache
def _power(inputs: Path) -> np.ndarray:
    return read(inputs / "sar.tif")


def _layer(power: np.ndarray):
    from sensors.layer import as_layer

    return as_layer(power[None], grid(*power.shape), ["VV"], "power")


def despeckle(name: str, inputs: Path, out: Path) -> Path:
    from sensors.sar import despeckle_file

    return despeckle_file(inputs / "sar.tif", out / "sar.tif", filter=name, looks=LOOKS)


def with_orfeo(name: str, inputs: Path, out: Path) -> Path:
    key, value = ORFEO_SETTINGS[name]
    settings = "-filter", name, f"-filter.{name}.rad", RADIUS, f"-filter.{name}.{key}", value
    run("otbcli_Despeckle", "-in", inputs / "sar.tif", "-out", out / "sar.tif", *settings)
    return out / "sar.tif"


def lee(inputs: Path, _: Path) -> np.ndarray:
    from sensors.sar import despeckle

    return despeckle(_layer(_power(inputs)), filter="lee", looks=LOOKS).values[0]


@cache
def _filled(inputs: Path) -> np.ndarray:
    return np.nan_to_num(read(inputs / "sar.tif"))


def lee_with_opencv(inputs: Path, _: Path) -> np.ndarray:
    """The usual form, which knows nothing of missing pixels."""
    import cv2

    power, window = _filled(inputs), (2 * RADIUS + 1,) * 2
    mean = cv2.boxFilter(power, -1, window)
    variance = cv2.boxFilter(power * power, -1, window) - mean * mean
    weight = np.maximum(0, 1 - mean * mean / (LOOKS * np.maximum(variance, 1e-12)))
    return mean + weight * (power - mean)


def same_power(most: float, *answers: Path | np.ndarray) -> str:
    """The mean relative difference, away from the margin and the edges, which peers smear."""
    ours, theirs = (read(each) if isinstance(each, Path) else each for each in answers)
    inner = np.s_[RADIUS:-RADIUS, len(ours) // 19 + RADIUS : -RADIUS]
    difference = np.abs(ours[inner] / theirs[inner] - 1).mean()
    assert difference <= most, difference
    return f"mean relative difference {difference:.1e}"


def _line_detector():
    from sensors.sar.detectors import Detection

    return Detection().line_detector(10)


def _whole_ground(inputs: Path) -> np.ndarray:
    return np.ascontiguousarray(_power(inputs)[:, len(_power(inputs)) // 19 :])


def tupin(inputs: Path, _: Path) -> np.ndarray:
    from sensors.sar.detectors import detect

    detect(_layer(_whole_ground(inputs)), ["ratio", "correlation", "tupin"], looks=LOOKS).compute()
    return _whole_ground(inputs)


def tupin_with_scipy(inputs: Path, _: Path) -> np.ndarray:
    from benchmarks.detectors import tupin_with_ndimage

    return tupin_with_ndimage(_whole_ground(inputs), _line_detector())


def same_responses(power: np.ndarray, expected: np.ndarray) -> str:
    """`detect` gives calibrated values, so the responses behind them are computed again."""
    from benchmarks.detectors import difference

    largest = difference(power, _line_detector(), expected)
    assert largest < 1e-3, largest
    return f"largest difference {largest:.1e}"


JOBS = {
    name: Job(
        "pixels",
        (1024**2, 8192**2, 20_000**2 if name == "lee" else None),
        fields,
        partial(despeckle, name),
        f"despeckle {{inputs}}/sar.tif {{out}}/sar.tif --filter {name} --looks {LOOKS}",
        Peer(
            "Orfeo ToolBox",
            partial(with_orfeo, name),
            partial(same_power, 1e-4),
            program="otbcli_Despeckle",
        ),
    )
    for name in ORFEO_SETTINGS
} | {
    "lee-in-memory": Job(
        "pixels",
        (1024**2, 4096**2, None),
        fields,
        lee,
        None,
        Peer("OpenCV", lee_with_opencv, partial(same_power, 0.01), module="cv2"),
    ),
    "tupin": Job(
        "pixels",
        (256**2, 512**2, None),
        fields,
        tupin,
        None,
        Peer("scipy.ndimage", tupin_with_scipy, same_responses, module="scipy"),
    ),
}
