from dataclasses import replace

import dask
import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sensors import spilling, tiling
from sensors.cog import write_cog
from sensors.layer import as_layer
from sensors.raster import RasterFile, mosaic, read_raster
from tests.rasters import centres, utm_grid, write_raster

sides = st.integers(1, 40)


def noise(height, width, bands=("a", "b")):
    pixels = np.random.default_rng(0).random((len(bands), height, width), np.float32)
    return as_layer(pixels, utm_grid(height, width), bands)


@given(sides, sides, st.integers(5, 50), st.integers(0, 9))
def test_a_halo_makes_chunked_equal_whole(height, width, size, halo):
    def local_maximum(pixels):
        return ndimage.maximum_filter(np.nan_to_num(pixels), (1, 2 * halo + 1, 2 * halo + 1))

    layer = noise(height, width)
    with tiling.chunked(size):
        result = tiling.map_chunks(local_maximum, layer, halo=halo)
    np.testing.assert_array_equal(result.values, local_maximum(layer.values))


def test_kernels_take_series_and_several_layers_and_name_new_bands():
    layer = noise(20, 30)
    series = layer.expand_dims(time=3)
    with tiling.chunked(8):
        result = tiling.map_chunks(
            lambda dates, one: dates.sum(0)[:1] - one[:1], series, layer, halo=2, bands=["twice"]
        )
    np.testing.assert_allclose(result.sel(band="twice"), 2 * layer[0], atol=1e-6)


@given(sides, sides, st.integers(5, 50), st.integers(1, 16))
def test_each_chunk_is_generated_for_its_own_window(height, width, size, block):
    grid = utm_grid(height, width)
    with tiling.chunked(size):
        layer = tiling.generate(lambda w: centres(w).astype("f4"), grid, ["x", "y"], block=block)
    np.testing.assert_array_equal(layer.values, centres(grid))


@given(sides, sides, st.integers(5, 50), st.integers(0, 6))
def test_collect_sees_every_pixel_once_in_its_place(height, width, size, halo):
    def count_placed(window, pixels):
        core = pixels[:, halo : halo + window.height, halo : halo + window.width]
        return (core == centres(window)).all(axis=0).sum()

    grid = utm_grid(height, width)
    with tiling.chunked(size):
        counts = tiling.collect(count_placed, as_layer(centres(grid), grid, ["x", "y"]), halo=halo)
    assert sum(counts) == height * width


@pytest.mark.parametrize("fraction", [False, True])
def test_a_cog_reads_back_with_its_gaps(tmp_path, fraction):
    layer = noise(700, 600)
    layer[:, :10] = np.nan
    path = write_cog(
        layer.astype("f8").chunk(y=300, x=250), tmp_path / "out.tif", fraction=fraction
    )
    np.testing.assert_allclose(read_raster(path), layer, atol=0.002 if fraction else 0)
    with rasterio.open(path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    assert [file.name for file in tmp_path.iterdir()] == ["out.tif"]


@pytest.mark.parametrize(("fraction", "is_big"), [(False, False), (True, True)])
def test_overviews_are_means_whatever_the_chunk_size(tmp_path, monkeypatch, fraction, is_big):
    monkeypatch.setattr("sensors.cog._CLASSIC_BYTES", 0 if is_big else 2**31)
    layer = noise(1100, 602, ["a"])
    layer[:, :3, :5] = np.nan
    whole = write_cog(layer, tmp_path / "whole.tif", fraction=fraction).read_bytes()
    with tiling.chunked(64):
        path = write_cog(layer.chunk(y=300, x=250), tmp_path / "out.tif", fraction=fraction)
    assert path.read_bytes() == whole and whole.startswith(b"II+" if is_big else b"II*")
    with rasterio.open(path) as full, rasterio.open(path, overview_level=0) as half:
        assert full.overviews(1) == [2, 4]
        found = half.read(masked=True).astype("f4").filled(np.nan) * full.scales[0]
    np.testing.assert_allclose(found, layer.coarsen(y=2, x=2).mean(), atol=0.004 * fraction + 1e-6)


@given(sides, sides, st.integers(5, 50), st.integers(1, 5))
def test_overlaps_that_are_read_equal_those_that_are_joined(height, width, step, overlap):
    grid = utm_grid(height + overlap, width + overlap)
    with tiling.chunked(16):
        layer = tiling.generate(lambda window: np.float32(centres(window)), grid, ["x", "y"])
        read, joined = (
            tiling.with_overlap(x, (step, 7), [overlap] * 2) for x in (layer, layer + 0)
        )
    assert len(read.dask) == read.npartitions and read.chunks == joined.chunks
    np.testing.assert_array_equal(read, joined)


@given(sides, sides, st.integers(5, 50), st.integers(0, 9))
def test_halos_that_are_read_again_equal_those_that_are_joined(height, width, size, halo):
    with tiling.chunked(size):
        read, joined = (tiling.with_halo(noise(height, width), halo, reread=r) for r in (1, 0))
    assert read.chunks == joined.chunks
    np.testing.assert_array_equal(read, joined)


def test_only_whole_chunks_of_plain_integers_stay_integers(tmp_path):
    pixels = np.random.default_rng(0).integers(1, 256, (1, 24, 40), "u1")
    pixels[0, 3, 30] = 0
    file = RasterFile.open(write_raster(tmp_path / "a.tif", pixels, utm_grid(24, 40), nodata=0))
    for raster, first in ((file, "u1"), (replace(file, scales=(2,)), "f4")):
        layer = mosaic([raster], file.grid, ["a"])
        whole, holed = dask.compute(
            *tiling.with_overlap(layer, (24, 16), (0, 8)).to_delayed().ravel()
        )
        assert (whole.dtype, holed.dtype, layer.values.dtype) == (first, "f4", "f4")
        np.testing.assert_array_equal([whole, holed], [layer[..., :24], layer[..., 16:]])


def test_waiting_chunks_go_to_disk_and_change_nothing(tmp_path, monkeypatch):
    def shifted(path):
        with tiling.chunked(16):
            layer = tiling.map_chunks(lambda p: np.roll(p, 2, axis=2), noise(64, 64), halo=2)
        return read_raster(write_cog(layer, path)).values

    in_memory, save, saved = shifted(tmp_path / "a.tif"), np.save, []
    monkeypatch.setattr(spilling, "MAX_BYTES", 4000)
    monkeypatch.setattr(np, "save", lambda path, array: saved.append(path) or save(path, array))
    np.testing.assert_array_equal(shifted(tmp_path / "b.tif"), in_memory)
    assert saved and not any(path.exists() for path in saved)


def test_a_failed_write_leaves_the_earlier_result(tmp_path):
    def fail(pixels):
        raise OSError("disk full")

    path = write_cog(noise(9, 9), tmp_path / "out.tif")
    before = path.read_bytes()
    with pytest.raises(OSError, match="disk full"):
        write_cog(tiling.map_chunks(fail, noise(9, 9)), path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("room", [100_000, 3_000_000])
def test_a_disk_that_fills_up_is_an_error_and_not_a_cog_with_holes(tmp_path, room):
    resource = pytest.importorskip("resource")
    layer, limits = noise(700, 600), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_cog(layer, tmp_path / "out.tif")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
