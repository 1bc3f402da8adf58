"""Polarisations and calibrations: their names, and choosing among them."""

from collections.abc import Sequence
from typing import Literal, get_args

from sensors.errors import InputError, suggest
from sensors.files import PathLike

Polarisation = Literal["VV", "VH", "HH", "HV"]
POLARISATIONS: tuple[str, ...] = get_args(Polarisation)
Calibration = Literal["sigma0", "beta0", "gamma0"]
FLATTENED = "gamma0 flattened"


def choose_polarisations(
    path: PathLike, present: Sequence[str], wanted: Sequence[str] | None
) -> list[str]:
    """Those `wanted`, each once and in capitals, or else all that are `present`."""
    chosen = list(dict.fromkeys([name.upper() for name in wanted] if wanted else present))
    if not chosen or not set(chosen) <= set(present):
        raise InputError(
            f"{path} has {', '.join(dict.fromkeys(present)) or 'no polarisation'}; expected "
            f"{', '.join(chosen or POLARISATIONS)}. Check `polarisations` and the files."
        )
    return chosen


def choose_calibration(wanted: Calibration | None, has_dem: bool) -> tuple[str, str]:
    """What to read from the product, and the name of the result."""
    known = get_args(Calibration)
    if wanted not in (None, *known):
        raise InputError(f"Unknown calibration '{wanted}'. {suggest(str(wanted), known)}")
    if has_dem and wanted in (None, "gamma0"):
        return "beta0", FLATTENED
    return wanted or "sigma0", wanted or "sigma0"
