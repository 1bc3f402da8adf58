"""How the numbers in a raster stand for backscatter: its scale, its gain and its missing pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from rasterio import DatasetReader
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from sensors.errors import InputError
from sensors.sar.metadata import Metadata
from sensors.sar.scales import Scale, are_decibels, contradiction, to_power

_HOW_TO_STATE = (
    "`scale: power` in a project, `--scale power` for despeckle or `--option scale=power` for "
    "inspect"
)
_CUSTOMARY_FILLS = (-99, -999, -9999, -32767, -32768, -99999)
_LOWEST: dict[Scale, float] = {"power": -1, "amplitude": 0, "dB": -98}
"""Anything lower is a fill value that lacks its tag, not backscatter."""


@dataclass(frozen=True)
class Encoding:
    """How to turn some bands of one file into power."""

    path: str
    scale: Scale | None
    """None for a file that seems blank and states none. Complex numbers count as amplitude."""
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    nodata: float | None

    @classmethod
    def of(
        cls,
        raster: DatasetReader,
        bands: Sequence[int],
        *,
        scale: Scale | None = None,
        nodata: float | None = None,
    ) -> "Encoding":
        """Settle the scale from the user's word, the metadata and a sample of the values."""
        metadata = Metadata(raster)
        gains = tuple(raster.scales[band - 1] * metadata.gain for band in bands)
        offsets = tuple(raster.offsets[band - 1] for band in bands)
        nodata = raster.nodata if nodata is None else nodata
        is_untagged = nodata is None and not has_mask(raster)
        encoding = cls(raster.name, None, gains, offsets, 0 if is_untagged else nodata)
        if is_complex(raster):
            return replace(encoding, scale="amplitude")
        samples = encoding._sample(raster, bands)
        found = {
            _settle(raster.name, values, metadata.scale(band), scale)
            for band, values in zip(bands, samples, strict=True)
        } - {None}
        if len(found) > 1:
            raise InputError(
                f"{raster.name} mixes bands in {' and '.join(sorted(map(str, found)))}; expected "
                "one scale. Put them in separate files, or choose some with `bands`."
            )
        encoding = replace(encoding, scale=next(iter(found), None))
        # Among whole decibels, 0 is a value like any other.
        counts_decibels = found == {"dB"} and raster.dtypes[0].startswith("int") and gains[0] == 1
        return replace(encoding, nodata=nodata) if counts_decibels else encoding

    def power(self, stored: np.ndarray) -> np.ndarray:
        """Stored `(band, y, x)` numbers as power with NaN where missing. It may reuse them."""
        scale = self.scale or "power"
        values = self._values(stored)
        lowest = np.fmin.reduce(values, axis=None)
        if lowest < _LOWEST[scale]:
            values[values < _LOWEST[scale]] = np.nan
        if self.scale is None and np.isfinite(values).any():
            raise _ambiguous(self.path, values[np.isfinite(values)])
        power = to_power(values, scale)
        if scale == "power" and lowest < 0:
            np.maximum(power, 0, out=power)
        if np.fmax.reduce(power, axis=None) == np.inf:
            power[np.isinf(power)] = np.nan
        return power

    def _values(self, stored: np.ndarray) -> np.ndarray:
        has_nodata = self.nodata is not None and not np.isnan(self.nodata)
        missing = stored == self.nodata if has_nodata else np.False_
        values = np.abs(stored) if np.iscomplexobj(stored) else stored
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        for plane, gain, offset in zip(values, self.gains, self.offsets, strict=True):
            if (gain, offset) != (1, 0):
                plane *= gain
                plane += offset
        if missing.any():
            np.copyto(values, np.nan, where=missing)
        return values

    def _sample(self, raster: DatasetReader, bands: Sequence[int]) -> list[np.ndarray]:
        """Valid values of each band from nine patches or, if those are blank, from all over."""
        tops, lefts = ([size * sixths // 6 for sixths in (1, 3, 5)] for size in raster.shape)
        patches = [{"window": Window(left, top, 32, 32)} for top in tops for left in lefts]
        overview = [{"out_shape": (len(bands), *np.minimum(raster.shape, 512))}]
        for requests in (patches, overview):
            parts = [raster.read(bands, masked=has_mask(raster), **each) for each in requests]
            stored = np.ma.concatenate([part.reshape(len(bands), -1) for part in parts], axis=1)
            is_fill = np.ma.getmaskarray(stored) | np.isin(stored.data, _CUSTOMARY_FILLS)
            values = self._values(stored.data)
            is_valid = ~is_fill & (np.abs(values) < 1e30)
            if is_valid.sum(axis=1).min() >= 256:
                break
        return [plane[valid] for plane, valid in zip(values, is_valid, strict=True)]


def has_mask(raster: DatasetReader) -> bool:
    flags = raster.mask_flag_enums[0]
    return MaskFlags.per_dataset in flags and (MaskFlags.alpha not in flags or raster.count == 2)


def is_complex(raster: DatasetReader) -> bool:
    return raster.dtypes[0].startswith("complex")


def _ambiguous(path: str, values: np.ndarray) -> InputError:
    low, high = np.quantile(values, (0.01, 0.99))
    return InputError(
        f"{path} does not say whether it holds power, amplitude or dB, and its values "
        f"({low:.3g} to {high:.3g}) do not settle it. State it, as in {_HOW_TO_STATE}."
    )


def _settle(
    path: str, values: np.ndarray, stated: Scale | None, given: Scale | None
) -> Scale | None:
    """The scale of one band. The user overrules the file only where its values do so too."""
    if given and stated and given != stated and not contradiction(values, stated):
        raise InputError(
            f"{path} says that it is in {stated}, but the scale given is "
            f"{given}. Leave the scale out, or correct the file's metadata."
        )
    scale = given or stated or ("dB" if are_decibels(values) else None)
    if scale is None and values.size:
        raise _ambiguous(path, values)
    if scale and (reason := contradiction(values, scale)):
        claim = "was given the scale" if given else "says that it is in"
        raise InputError(
            f"{path} {claim} {scale}, but {reason}. State the right scale (power, amplitude or "
            f"db), as in {_HOW_TO_STATE}. One source cannot mix scales."
        )
    return scale
