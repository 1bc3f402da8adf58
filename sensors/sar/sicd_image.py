"""One complex image with SICD metadata: its detected pixels and its sensor model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from lxml import etree
from numpy.polynomial import polynomial
from rasterio.features import geometry_mask
from sarkit import sicd, wgs84
from shapely import Polygon

from sensors.acquisition import OrbitState
from sensors.dates import in_utc
from sensors.errors import InputError
from sensors.sar.sicd import nitf_kind
from sensors.sar.terrain_image import RadarImage, Sighting, kept_open, outline_through

_SCALE_TAGS = {"sigma0": "SigmaZeroSFPoly", "beta0": "BetaZeroSFPoly", "gamma0": "GammaZeroSFPoly"}
_LOW_ORBIT = 200_000

# They log each blank field of a NITF header, and a traceback beside each error that they raise.
logging.getLogger("jbpy.core").setLevel(logging.CRITICAL)
logging.getLogger("sarpy.io.general.nitf_elements").setLevel(logging.CRITICAL)


def read_images(path: str, calibration: str, height: float | None) -> list["ComplexImage"]:
    """Every polarisation and burst of a product."""
    with _explained(path):
        if nitf_kind(path) == "SICD":
            with Path(path).open("rb") as file:
                reader = sicd.NitfReader(file)
            if int(reader.jbp["FileHeader"]["FL"].value) > Path(path).stat().st_size:
                raise EOFError("it is shorter than its header says")
            tree = reader.metadata.xmltree
            if etree.QName(tree.getroot()).namespace in sicd.VERSION_INFO:
                return [ComplexImage(path, None, etree.tostring(tree), calibration, height)]
        with kept_open(_open_with_sarpy, path) as reader:
            documents = [each.to_xml_bytes() for each in reader.get_sicds_as_tuple()]
        return [ComplexImage(path, i, xml, calibration, height) for i, xml in enumerate(documents)]


class ComplexImage(RadarImage):
    def __init__(
        self, path: str, index: int | None, xml: bytes, calibration: str, height: float | None
    ) -> None:
        """`index` is the image's number in sarpy's reader, or None if sarkit reads the file."""
        self.path, self.index, self.xml = path, index, xml
        tree, fact = self._metadata()
        polarisation = fact("ImageFormation/TxRcvPolarizationProc")
        self.bands = (polarisation.replace(":", ""),)
        self.shape = fact("ImageData/NumRows"), fact("ImageData/NumCols")
        self.first = np.array([fact("ImageData/FirstRow"), fact("ImageData/FirstCol")])
        self.start = in_utc(fact("Timeline/CollectStart"))
        self.height = float(fact("GeoData/SCP/LLH")[2] if height is None else height)
        self.scale = _scale_polynomial(xml, fact, _SCALE_TAGS[calibration])
        self.amplitudes = fact("ImageData/AmpTable")
        valid = fact("ImageData/ValidData")
        self.valid = None if valid is None else Polygon((valid - self.first)[:, ::-1] + 0.5)

        corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * self.shape - 0.5 + self.first
        at = sicd.rowcol_to_xrowycol(tree, corners)
        ground, _, is_solved = sicd.image_to_constant_hae_surface(tree, at, self.height)
        if not is_solved:
            raise InputError(
                f"{path} cannot be projected to a height of {self.height:g} m. Check `height`, "
                "which is in metres above the ellipsoid."
            )
        lat, lon, _ = wgs84.cartesian_to_geodetic(ground).T
        self.outline = outline_through(lon, lat)
        sides = np.linalg.norm(ground[[3, 1]] - ground[0], axis=1) / self.shape
        self.spacing, self.resolution = float(sides.min()), float(np.sqrt(sides.prod()))

        self.orbit_state: OrbitState | None = None
        if wgs84.cartesian_to_geodetic(fact("SCPCOA/ARPPos"))[2] > _LOW_ORBIT:
            self.orbit_state = "ascending" if fact("SCPCOA/ARPVel")[2] > 0 else "descending"

    def locate(self, points: np.ndarray) -> Sighting:
        tree, fact = self._metadata()
        with np.errstate(invalid="ignore"):
            at, misfit, _ = sicd.scene_to_image(tree, points, maxiter=30)
        at[~(misfit < self.spacing / 10)] = np.nan
        time = polynomial.polyval2d(at[:, 0], at[:, 1], fact("Grid/TimeCOAPoly"))
        track = fact("Position/ARPPoly")
        motion = (polynomial.polyval(time, each).T for each in (track, polynomial.polyder(track)))
        return Sighting(sicd.xrowycol_to_rowcol(tree, at) - self.first, *motion)

    def assumed_heights(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return np.full(lon.shape, self.height)

    def power(self, rows: slice, columns: slice) -> np.ndarray:
        power = self._detect(self._stored(rows, columns))
        if self.valid is None:
            power[power == 0] = np.nan
        else:
            corner = Affine.translation(columns.start, rows.start)
            power[geometry_mask([self.valid], power.shape, corner, all_touched=True)] = np.nan
        if self.scale is not None:
            _, fact = self._metadata()
            centre = fact("ImageData/SCPPixel") - self.first
            down = (np.r_[rows] - centre[0]) * fact("Grid/Row/SS")
            across = (np.r_[columns] - centre[1]) * fact("Grid/Col/SS")
            power *= polynomial.polygrid2d(down, across, self.scale)
        return power[None]

    def _stored(self, rows: slice, columns: slice) -> np.ndarray:
        with _explained(self.path):
            if self.index is not None:
                with kept_open(_open_with_sarpy, self.path) as reader:
                    return reader.read(rows, columns, index=self.index, squeeze=False)
            with Path(self.path).open("rb") as file, sicd.NitfReader(file) as reader:
                return reader.read_sub_image(rows.start, columns.start, rows.stop, columns.stop)[0]

    def _detect(self, stored: np.ndarray) -> np.ndarray:
        if stored.dtype.names == ("amp", "phase"):
            parts = [stored["amp"] if self.amplitudes is None else self.amplitudes[stored["amp"]]]
        elif stored.dtype.names:
            parts = [stored["real"], stored["imag"]]
        else:
            parts = [stored.real, stored.imag]
        return np.add.reduce([np.square(part, dtype=np.float32) for part in parts])

    def _metadata(self) -> tuple[Any, Any]:
        """The XML, which cannot be pickled or shared by threads, and a function to look into it."""
        tree = etree.fromstring(self.xml).getroottree()
        helper = sicd.XmlHelper(tree)
        return tree, lambda path: helper.load("{*}" + path.replace("/", "/{*}"))


def _scale_polynomial(xml: bytes, fact: Any, tag: str) -> np.ndarray | None:
    stated = fact(f"Radiometric/{tag}")
    others = (fact(f"Radiometric/{other}") for other in ("RCSSFPoly", *_SCALE_TAGS.values()))
    if stated is not None or all(other is None for other in others):
        return stated
    from sarpy.io.complex.sicd_elements.SICD import SICDType

    metadata = SICDType.from_xml_string(xml)
    metadata.derive()  # Any one scale gives the others.
    return getattr(metadata.Radiometric, tag).get_array()


def _open_with_sarpy(path: str) -> Any:
    from sarpy.io.complex.converter import open_complex

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return open_complex(path)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The vendors' readers raise whatever their parsing runs into.
        is_zip = path.lower().endswith(".zip")
        fix = "Unzip it." if is_zip else "If it is truncated or damaged, download it again."
        raise InputError(
            f"{path} cannot be read as a complex radar product ({str(error) or 'cut off'}). "
            f"Expected SICD or a single-look complex product in a format that sarpy reads. {fix}"
        ) from error
