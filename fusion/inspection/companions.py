"""Files that lie beside data, or hold it in a form that geofuse does not read."""

import glob
import re
from pathlib import Path

from sensors.stac import head

_BESIDE = {
    r"\.(wld|tfw|tifw|jgw|jpgw|pgw|pngw|j2w)$": "a world file",
    r"\.prj$": "a CRS",
    r"\.(dbf|shx|cpg)$": "a part of a shapefile",
    r"\.(aux\.xml|ovr|msk)$": "one of GDAL's side files",
}
_UNREAD = {
    r"\.(mat|npy|npz)$": "an array without a place on the map. Save it as GeoTIFF or ENVI.",
    r"\.(xlsx?|ods)$": "a spreadsheet. If it holds GPS fixes, save it as CSV in UTF-8.",
    r"\.(tar|tgz|tar\.gz|7z|rar)$": "an archive. Unpack it, and name the files in it.",
    r"\.(pt|pth|ckpt|pkl)$": "a pickle, which could run code. Name a .safetensors checkpoint.",
    r"\.ya?ml$": "YAML. If it is a project file, check it with `geofuse run --dry-run`.",
}
_GEOJSON = re.compile(rb'"(Feature|FeatureCollection|Topology|features)"|\A[^\[]*"coordinates"')


def explain(path: str) -> str | None:
    """What a file that no adapter claims is, and what to name in its place, if that is known."""
    file, name = Path(path), path.lower()
    for pattern, kind in _UNREAD.items():
        if re.search(pattern, name):
            return f"{path} is {kind}"
    for pattern, kind in _BESIDE.items():
        if re.search(pattern, name):
            stem = glob.escape(Path(re.sub(pattern, "", file.name, flags=re.IGNORECASE)).name)
            beside = sorted(each.name for each in file.parent.glob(f"{stem}*"))
            data = [each for each in beside if not any(re.search(p, each.lower()) for p in _BESIDE)]
            return f"{path} is {kind}, read along with its data. Name {(data or ['that'])[0]}."
    product = next((each for each in file.absolute().parents if each.suffix == ".SAFE"), None)
    if product and not name.endswith(".json"):
        return f"{path} is one part of a Sentinel product. Name the whole folder, {product}."
    if is_metadata(path):
        return (
            f"{path} is JSON without any geometry; expected GeoJSON or STAC items. If it is "
            "metadata, it is read along with the rasters beside it: name those."
        )
    return None


def is_metadata(path: str) -> bool:
    """JSON that holds no geometry."""
    is_json = path.lower().endswith(".json") and Path(path).is_file()
    return is_json and not _GEOJSON.search(head(path))
