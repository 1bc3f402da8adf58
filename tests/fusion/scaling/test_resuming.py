"""Jobs that are killed, interrupted or run again."""

import json
import multiprocessing
import shutil
import signal
from pathlib import Path

import dask
import numpy as np
import pytest
import rasterio
from geopandas.testing import assert_geodataframe_equal

from fusion.checkpoint import read_tensors, write_tensors
from fusion.mapper import Mapper
from fusion.predict import predict
from fusion.project import load_project
from fusion.results import result_folder
from fusion.roads import roads, skeleton
from fusion.run import cache_ground, run
from fusion.scenes import scene_files
from fusion.stack import stack
from fusion.training import ground, identity
from fusion.truth import Truth
from sensors import blending, cube_chunks, scratch, tiling
from sensors.errors import InputError
from sensors.raster import RasterFile, read_raster
from tests import killing
from tests.fusion.scaling.results import (
    CHUNK,
    assert_same_cubes,
    assert_same_map,
    assert_same_probabilities,
    listing,
)
from tests.rasters import utm_grid, write_raster

NETWORK = "sensors.blending._weighted_sum"


@pytest.fixture
def killed(tmp_path):
    """Runs the command in a process that dies by SIGKILL at a call."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.killing"])
    (temporary := tmp_path / "tmp").mkdir()

    def call(arguments, place, number):
        job = context.Process(
            target=killing.doomed_command, args=(arguments, place, number, temporary)
        )
        job.start()
        job.join()
        assert job.exitcode == -signal.SIGKILL

    with dask.config.set({"temporary-directory": str(temporary)}):
        yield call
    assert listing(temporary) == [] or [*temporary.iterdir()] == [scratch._own(str(temporary))]


@pytest.mark.parametrize(
    ("place", "number", "tiles_left"),
    [
        (NETWORK, 5, 3),
        ("fsspec.implementations.local:LocalFileSystem.mv", 2, 6),
        ("sensors.cog._header", 1, 1),
        ("fusion.mapping:Map.extract", 1, 0),
    ],
)
def test_a_killed_prediction_resumes(
    model, sources, expected, tmp_path, killed, calls, geofuse, place, number, tiles_left
):
    out, named = tmp_path / "out", [f"{name}={path}" for name, path in sources.items()]
    command = ["predict", model, *named, "--out", out, "--chunk-size", CHUNK]
    killed(command, place, number)
    assert [path.name for path in out.iterdir()] == [".unfinished"]
    tiles = calls(blending, "_weighted_sum")
    geofuse(*command, *["--probability-only"] * bool(tiles_left))
    assert len(tiles) == tiles_left
    assert_same_probabilities(out, expected)
    if tiles_left:
        assert listing(out) == [name for name in listing(expected) if "probability" in name]
    else:
        assert_same_map(out, expected)


def test_killed_while_moving_its_results_it_needs_no_overwrite(
    model, sources, expected, tmp_path, killed, calls, geofuse
):
    out, named = tmp_path / "out", [f"{name}={path}" for name, path in sources.items()]
    command = ["predict", model, *named, "--out", out, "--probability-only"]
    killed(command, "sensors.store:Store.remove", 3)
    assert_same_probabilities(out, expected)
    tiles = calls(blending, "_weighted_sum")
    geofuse(*command)
    assert not tiles and [path.name for path in out.iterdir()] == ["probability"]
    assert "--overwrite" in geofuse(*command, status=2)


def test_a_killed_stack_resumes(project, tmp_path, killed, calls):
    image = {"sensor": "optical", "path": "train/image"}
    path = project(sources={"image": image, "gps": image}, resolution=0.5, test=None)
    out = tmp_path / "out"
    killed(
        ["stack", path, "--out", out, "--chunk-size", 512], "sensors.cube_chunks._write_chunk", 4
    )
    assert not (out / "cubes").exists()
    written = calls(cube_chunks, "_write_chunk")
    paths = stack(path, out, chunk_size=512)
    resumed = len(written)
    assert_same_cubes(paths, stack(path, tmp_path / "unbroken", chunk_size=512))
    assert len(written) - resumed == resumed + 3
    assert listing(out) == listing(tmp_path / "unbroken")


def test_an_interrupted_graph_resumes_unless_a_setting_differs(town, tmp_path, monkeypatch, calls):
    pixels = np.tile(read_raster(town / "train/roads.tif").values == 1, 2).astype("u1")
    mask = write_raster(tmp_path / "mask.tif", pixels, utm_grid(*pixels.shape[1:]))
    out = tmp_path / "roads.gpkg"
    with tiling.chunked(128):
        whole, traced = roads(mask, out), calls(skeleton, "_trace_chunk")
        for threshold, again in (None, 0), (0.6, 1):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(skeleton.Skeleton, "bridged", interrupt)
                roads(mask, out, overwrite=True)
            count = len(traced)
            assert_geodataframe_equal(roads(mask, out, threshold=threshold, overwrite=True), whole)
            assert count > 1 and len(traced) == count * (1 + again)
            traced.clear()
    assert listing(tmp_path) == ["mask.tif", "roads.gpkg"]


def interrupt(*arguments, **keywords):
    raise KeyboardInterrupt


def test_a_rerun_redoes_only_what_a_change_bears_on(model, sources, tmp_path, calls):
    images, out = shutil.copytree(sources["image"], tmp_path / "images"), tmp_path / "out"
    tiles = calls(blending, "_weighted_sum")

    def tiles_predicted(model=model, image=images, chunk_size=CHUNK):
        tiles.clear()
        options = {"probability_only": True, "overwrite": True, "chunk_size": chunk_size}
        predict(model, {"image": image}, out, **options)
        return len(tiles)

    assert [tiles_predicted(), tiles_predicted(chunk_size=200)] == [7, 0]
    with rasterio.open(images / "b.tif", "r+") as raster:
        raster.write(raster.read()[:, ::-1])
    assert tiles_predicted() == 1
    fresh = predict(model, {"image": images}, tmp_path / "fresh", probability_only=True)
    assert_same_probabilities(out, fresh)
    (images / "b.tif.aux.xml").write_text("<PAMDataset/>")
    assert tiles_predicted() == 1
    with rasterio.open(
        out / "probability/scene-002.tif", "r+", IGNORE_COG_LAYOUT_BREAK=True
    ) as tif:
        tif.update_tags(edited="yes")
    assert tiles_predicted() == 1

    tensors, card = read_tensors(model)
    card["vectors"] |= {"bridge": 1.5}
    assert tiles_predicted(write_tensors(tmp_path / "other.safetensors", tensors, card)) == 0
    with rasterio.open(out / "probability/scene-001.tif") as raster:
        assert json.loads(raster.tags()["GEOFUSE_VECTORS"])["bridge"] == 1.5
    assert_same_probabilities(out, fresh)

    assert tiles_predicted(image={"path": images, "nodata": 7}) == 7
    tiles_predicted()
    next(t for t in tensors.values() if t.is_floating_point()).add_(0.01)
    assert tiles_predicted(write_tensors(tmp_path / "other.safetensors", tensors, card)) == 7


def test_a_changed_file_spares_the_chunks_far_from_it(model, tmp_path, monkeypatch, calls):
    pixels = np.random.default_rng(0).integers(1, 255, (3, 96, 96), "u1")
    for index in range(8):
        grid = utm_grid(96, 96, west=500_000 + 96 * index)
        write_raster(tmp_path / f"in/{index}.tif", pixels, grid, photometric="rgb")

    def strip(out):
        sources = {"image": tmp_path / "in"}
        return predict(model, sources, tmp_path / out, chunk_size=CHUNK, probability_only=True)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sensors.cog._header", interrupt)
        strip("out")
    write_raster(tmp_path / "in/7.tif", pixels // 2 + 1, grid, photometric="rgb")
    tiles = calls(blending, "_weighted_sum")
    strip("out")
    assert len(tiles) == 2
    assert_same_probabilities(tmp_path / "out", strip("fresh"))


def test_a_run_caches_and_trains_again_only_if_that_would_differ(
    project, tmp_path, calls, monkeypatch
):
    keys = {"training": {"crops": 4, "crop_size": 64}, "test": None}
    keys["sources"] = {"image": {"sensor": "optical", "path": "train/image"}}
    cached, tiles = calls(ground, "prepare_ground"), calls(blending, "_weighted_sum")
    blocks, real = [], Truth.of
    monkeypatch.setattr(Truth, "of", lambda p, held: blocks.append(held) or real(p, held))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Mapper, "map", interrupt)
        run(project(**keys), tmp_path)
    scores, first = run(project(**keys), tmp_path), (tmp_path / "model.safetensors").read_bytes()
    tiles.clear()
    again = run(project(**keys | {"test": {"snap": 9}}), tmp_path, overwrite=True)
    assert (again["snap"], again["iou"], len(cached), tiles) == (9, scores["iou"], 1, [])
    assert (tmp_path / "model.safetensors").read_bytes() == first
    whole = cache_ground(load_project(project(**keys)), tmp_path / "cache")
    assert whole.test_blocks and blocks == [whole.test_blocks] * 3


def test_a_training_has_one_key_for_all_that_decides_it(project, town, tmp_path, monkeypatch):
    def key(names=("image", "gps"), **changes):
        return identity.training_origin(load_project(project(**changes)), names).common

    test = {"sources": {"image": "test/image"}, "labels": "test/roads.tif"}
    keys = [key(test=test)]
    assert key(test=test | {"snap": 9, "sources": {"image": "train/image"}}) == keys[0]
    keys += [key(test=test | {"labels": "train/roads.tif"}), key(["gps"], test=test)]
    # Stated, the default's own rate overrules a preset's.
    keys += [key(test=test, training=each) for each in (None, {"learning_rate": 2e-3})]
    monkeypatch.setattr(identity, "code_version", lambda: "another")
    assert len({*keys, key(test=test)}) == 6


def test_a_result_that_cannot_be_moved_leaves_the_old_ones(tmp_path, monkeypatch):
    def write(text, **options):
        with result_folder(tmp_path, ["a", "b"], inputs=(), **options) as work:
            for name in "ab":
                (work / name).write_text(text)

    def rename(path, target, real=Path.rename):
        if path == tmp_path / "a":
            raise PermissionError("It is open in another program.")
        return real(path, target)

    write("old", overwrite=False)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(PermissionError):
        write("new", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_a_scene_edited_during_an_interruption_is_made_again(tmp_path):
    def make(is_interrupted=False):
        with (
            result_folder(tmp_path, ["scenes"], inputs=(), overwrite=True) as work,
            scene_files(work / "scenes", is_watched=True) as files,
        ):
            if not files.fetch("a", "key"):
                files.folder.mkdir()
                (files.folder / "a").write_text("made")
            files.keep("a", "key")
            if is_interrupted:
                raise KeyboardInterrupt

    make()
    with pytest.raises(KeyboardInterrupt):
        make(is_interrupted=True)
    (tmp_path / "scenes/a").write_text("edited")
    make()
    assert (tmp_path / "scenes/a").read_text() == "made"


def test_two_commands_do_not_share_a_folder(tmp_path):
    with result_folder(tmp_path, ["a"], inputs=(), overwrite=False) as work:
        (work / "a").touch()
        with pytest.raises(InputError, match="Another geofuse"):
            result_folder(tmp_path, ["b"], inputs=(), overwrite=False).__enter__()
    assert listing(tmp_path) == ["a"]


def test_imagery_that_is_all_nodata_is_refused(model, sources, tmp_path, geofuse):
    grid = RasterFile.open(sources["image"] / "a.tif").grid
    pixels = np.zeros((3, *grid.shape), "u1")
    blank = write_raster(tmp_path / "blank.tif", pixels, grid, photometric="rgb")
    command = ["predict", model, f"image={blank}", "--out", tmp_path / "out", "--probability-only"]
    for others in [], [f"gps={sources['gps']}"]:
        assert "blank.tif (source 'image'): every pixel" in geofuse(*command, *others, status=2)
        assert not Path(tmp_path, "out").exists()
    pixels[:, -1, -1] = 9
    write_raster(blank, pixels, grid, photometric="rgb")
    geofuse(*command)
