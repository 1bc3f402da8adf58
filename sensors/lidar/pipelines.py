"""PDAL as a source: a user's pipeline, or a format that only PDAL reads.

Either is run once into a scratch LAS file. A pipeline may come with someone else's project, so it
is held to stages and options that neither run code nor write files.
"""

import json
from pathlib import Path
from typing import Any

from sensors.errors import InputError
from sensors.files import is_remote
from sensors.lidar.las import LasFile
from sensors.lidar.store import scratch_path

CLOUD_SUFFIXES = (".bpf", ".e57", ".pcd", ".ply", ".pts", ".ptx")
_READER_OF = {suffix: suffix[1:] for suffix in CLOUD_SUFFIXES} | {
    ".las": "las",
    ".laz": "las",
    ".csv": "text",
    ".txt": "text",
    ".xyz": "text",
    ".qi": "qfit",
    ".bin": "terrasolid",
    ".fbi": "fbi",
    "ept.json": "ept",
}
_FILTERS = """
    approximatecoplanar assign covariancefeatures crop csf decimation eigenvalues elm expression
    ferry hag_delaunay hag_nn head iqr mad merge neighborclassifier normal outlier planefit pmf
    radialdensity range reprojection returns sample skewnessbalancing smrf sort tail transformation
    voxelcenternearestneighbor voxelcentroidnearestneighbor voxeldownsize
"""
_STAGES = {f"readers.{name}" for name in (*_READER_OF.values(), "copc")} | {
    f"filters.{name}" for name in _FILTERS.split()
}
# Other options load libraries (`plugin`), write files (`log`, `dir`) or bring in unchecked readers.
_OPTIONS = """
    a_srs algorithm allow_extrapolation always_up assignment bounds cell cell_size class classbits
    compression condition count cut default_srs dimension dimensions discard_missing_points distance
    domain error_on_failure exponential expression extra_dims feature_set filename fix_dims
    flip_coordinates ground_class groups hdiff header ignore ignore_missing_vlrs ignore_vlr
    in_axis_ordering in_coord_epoch in_srs initial_distance inputs invert iterations k knn limit
    limits mad_multiplier matrix max_distance max_window_size mean_k method min_k mode multiplier
    normalize nosrs offset only_ground optimized order origin origin_x origin_y origin_z other_class
    out_axis_ordering out_coord_epoch out_srs outside override_srs point polygon radius refine
    requests resolution returns rigidness scalar scale_z separator skip slope smooth
    spatialreference srs_vlr_order start step stride tag threads thresh1 thresh2 threshold type
    use_eb_vlr value viewpoint where where_merge window
"""
Stage = dict[str, Any]


def needs_pdal(path: str) -> bool:
    return path.lower().endswith((*_READER_OF, ".json")) and _reader_of(path) != "readers.las"


def is_pipeline(path: str) -> bool:
    file = Path(path)
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(4096)
    return b'"features"' not in start and (b'"pipeline"' in start or b'"readers.' in start)


def open_with_pdal(path: str, crs: str | None, up: float | None) -> LasFile | None:
    reader = _reader_of(path)
    stages = [{"type": reader, "filename": path}] if reader else read_pipeline(path)
    file = LasFile.open(_run(stages, path, 0.001), path, crs, up)
    if file and file.place.crs.geographic:
        Path(file.path).unlink()
        file = LasFile.open(_run(stages, path, 1e-7), path, crs, up)
    return file


def read_pipeline(path: str) -> list[Stage]:
    """The stages of a pipeline file, checked, with paths taken relative to it."""
    try:
        content = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Mend the pipeline.") from error
    stages = content.get("pipeline") if isinstance(content, dict) else content
    if not stages or not isinstance(stages, list):
        raise InputError(f"{path} is not a PDAL pipeline: expected a list of stages.")
    # PDAL takes a bare file name at the end for an output.
    return [
        _checked(stage, path, is_output=0 < number == len(stages) - 1)
        for number, stage in enumerate(stages)
    ]


def _checked(written: object, path: str, *, is_output: bool) -> Stage:
    stage = dict(written) if isinstance(written, dict) else {"filename": written}
    filename = stage.get("filename", "")
    if not isinstance(filename, str):
        raise InputError(f"{path} has the stage {written!r}; expected a file name or an object.")
    kind = stage.setdefault("type", "a writer" if is_output else _reader_of(filename))
    unsafe = sorted(stage.keys() - _OPTIONS.split())
    if str(kind) not in _STAGES or unsafe:
        found = f"the option '{unsafe[0]}'" if str(kind) in _STAGES else kind or "an unknown reader"
        raise InputError(
            f"{path} uses {found}{filename and f' ({filename})'}, but a source may only read and "
            "filter points, with known options: it may not write files or run code. Remove it, "
            "or run the pipeline with `pdal pipeline` and use its output."
        )
    if is_remote(filename):
        raise InputError(f"{path} reads {filename}; expected a local file. Download it first.")
    if filename:
        stage["filename"] = str(Path(path).absolute().parent / filename)
    return stage


def _reader_of(path: str) -> str | None:
    names = (name for suffix, name in _READER_OF.items() if path.lower().endswith(suffix))
    return next((f"readers.{name}" for name in names), None)


def _run(stages: list[Stage], name: str, scale: float) -> str:
    try:
        import pdal
    except ImportError:
        raise InputError(
            f"{name} needs PDAL, which is not installed. Get it with `conda env create -f "
            "environment.yml`, or convert the cloud to LAS or LAZ."
        ) from None
    out = str(scratch_path(".las"))
    writer = {"type": "writers.las", "filename": out, "minor_version": 4, "dataformat_id": 6}
    writer |= {"scale_x": scale, "scale_y": scale, "scale_z": 0.001}
    writer |= {"offset_x": "auto", "offset_y": "auto"}
    try:
        pipeline = pdal.Pipeline(json.dumps([*stages, writer]))
        pipeline.execute_streaming() if pipeline.streamable else pipeline.execute()
    except (RuntimeError, ValueError) as error:
        raise InputError(f"PDAL cannot read {name}: {error}") from error
    return out
