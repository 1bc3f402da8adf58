"""A reflectance cube at 4 m in ENVI format: each pixel a linear mix of its materials' spectra."""

from pathlib import Path

import numpy as np

from sensors.simulate.materials import LOOKS
from sensors.simulate.texture import coarsen
from sensors.simulate.town import DETAIL, Town

RESOLUTION = 4
WAVELENGTHS = np.linspace(400, 2450, 60).round(1)
FWHM = 35.0
WATER_VAPOUR_NM = ((1340, 1460), (1790, 1960))
_SCALE = 10_000


def write_hyperspectral(town: Town, path: Path, rng: np.random.Generator) -> None:
    surface = town.surface
    shares = [
        coarsen((surface == code) * town.tone, RESOLUTION * DETAIL) for code in range(len(LOOKS))
    ]
    cube = np.tensordot(_spectra().T, np.array(shares), axes=1)
    # Next to no light gets through water vapour, so those bands hold only amplified noise.
    is_absorbed = np.any(
        [(a < WAVELENGTHS) & (b > WAVELENGTHS) for a, b in WATER_VAPOUR_NM], axis=0
    )
    cube[is_absorbed] = 0
    cube += np.where(is_absorbed, 0.15, 0.004)[:, None, None] * rng.standard_normal(cube.shape)
    np.rint(cube * _SCALE).astype("<i2").tofile(path)

    west, north = town.grid.transform @ (0, 0)
    header = {
        "description": "{Simulated data}",
        "samples": cube.shape[2],
        "lines": cube.shape[1],
        "bands": len(cube),
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 2,
        "interleave": "bsq",
        "byte order": 0,
        "map info": _list("UTM", 1, 1, west, north, RESOLUTION, RESOLUTION, 33, "North", "WGS-84"),
        "reflectance scale factor": _SCALE,
        "wavelength units": "Nanometers",
        "wavelength": _list(*WAVELENGTHS),
        "fwhm": _list(*[FWHM] * len(cube)),
    }
    lines = ["ENVI", *(f"{key} = {value}" for key, value in header.items())]
    path.with_suffix(".hdr").write_text("\n".join(lines) + "\n")


def _spectra() -> np.ndarray:
    """`(material, band)` reflectance, through each band's Gaussian response."""
    nanometres = np.arange(350, 2500, 5)
    response = 0.5 ** ((2 * (nanometres[:, None] - WAVELENGTHS) / FWHM) ** 2)
    return np.array([look.reflectance(nanometres) for look in LOOKS]) @ (response / response.sum(0))


def _list(*values: object) -> str:
    return "{" + ", ".join(map(str, values)) + "}"
