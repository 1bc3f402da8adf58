"""Clusters, with real processes."""

import contextvars
import os

import dask
import fsspec
import geopandas as gpd
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security
from geopandas.testing import assert_geodataframe_equal

from fusion.buildings import buildings
from fusion.predict import predict
from fusion.stack import stack
from sensors import blending, sending, tiling
from sensors.cluster import cluster, worker_share
from sensors.gps import traces
from sensors.labels import burn
from sensors.raster import RasterFile
from tests import killing
from tests.fusion.scaling.results import (
    CHUNK,
    assert_same_cubes,
    assert_same_map,
    assert_same_probabilities,
    listing,
)
from tests.rasters import utm_grid, write_raster


@pytest.fixture(scope="class")
def workers(expected):
    """Only after `expected`, which the workers would otherwise compute too."""
    limit = os.environ.get("OMP_NUM_THREADS")
    with cluster(workers=2) as started:
        yield started.client
    assert os.environ.get("OMP_NUM_THREADS") == limit


@pytest.fixture
def joining(workers):
    """The option that joins them, with their key in dask's configuration."""
    own = workers.security
    keys = {"ca-file": own.tls_ca_file}
    keys |= {"client.key": own.tls_client_key, "client.cert": own.tls_client_cert}
    with dask.config.set({f"distributed.comm.tls.{key}": text for key, text in keys.items()}):
        yield ["--scheduler", workers.scheduler.address]


def assert_only_tls_on_loopback(workers):
    pids = [os.getpid(), *workers.run(os.getpid).values()]
    sockets = [c for pid in pids for c in psutil.Process(pid).net_connections()]
    listening = {f"tls://{c.laddr.ip}:{c.laddr.port}" for c in sockets if c.status == "LISTEN"}
    known = workers.scheduler_info()["workers"]
    assert listening == {workers.scheduler.address, *known, *(w["nanny"] for w in known.values())}
    assert all(address.startswith("tls://127.0.0.1:") for address in listening)
    assert len(set(pids)) == 3


class TestWorkerProcesses:
    def test_they_listen_on_loopback_only_and_serve_no_http(self, workers):
        assert_only_tls_on_loopback(workers)

    def test_a_client_without_their_key_is_refused(self, workers):
        own, other = workers.security, Security.temporary()
        other.tls_ca_file = own.tls_ca_file  # It trusts them, so the refusal is theirs.
        with pytest.raises(OSError):
            Client(workers.scheduler.address, security=other, timeout=1, set_as_default=False)

    def test_each_has_a_number_of_its_own_for_its_gpu(self, workers):
        shares = [workers.submit(worker_share, workers=w, pure=False) for w in workers.nthreads()]
        assert len({number for number, _ in workers.gather(shares)}) == 2

    def test_they_predict_what_threads_do(self, workers, model, sources, expected, tmp_path, calls):
        here = calls(blending, "_weighted_sum")
        assert_same_map(predict(model, sources, tmp_path, chunk_size=CHUNK), expected)
        assert not here
        # The model and the traces, whatever the number of scenes and chunks.
        opened = workers.run(lambda: sending._open_object.cache_info().misses)
        assert 0 < max(opened.values()) <= 2

    def test_killing_one_changes_nothing(self, workers, model, sources, expected, tmp_path):
        before = workers.run(os.getpid)
        busy = min(before)
        workers.run(killing.die_at, "sensors.store:Store.writing", 2, workers=[busy])
        predict(model, sources, tmp_path, chunk_size=CHUNK, probability_only=True)
        assert_same_probabilities(tmp_path, expected)
        assert listing(tmp_path) == [n for n in listing(expected) if n.startswith("probability")]
        assert not psutil.pid_exists(before[busy])
        workers.wait_for_workers(2)
        assert_only_tls_on_loopback(workers)

    @pytest.mark.parametrize("form", ["zarr", "netcdf"])
    def test_they_stack_what_threads_do(self, joining, project, tmp_path, geofuse, form):
        path = project(cube={"format": form})
        options = ["--out", tmp_path / "joined", *joining, "--chunk-size", 200]
        paths = geofuse("stack", path, *options).split()
        assert_same_cubes(paths, on_threads(stack, path, tmp_path / "threads"))

    def test_they_find_the_buildings_that_threads_do(self, workers, town, tmp_path):
        grid = RasterFile.open(town / "train/roads.tif").grid
        pixels = burn(gpd.read_file(town / "train/buildings.gpkg").to_crs(grid.crs).geometry, grid)
        mask = write_raster(tmp_path / "mask.tif", pixels.astype("u1"), grid)
        with tiling.chunked(100):
            found = buildings(mask, tmp_path / "workers.gpkg")
        assert len(found) > 20
        assert_geodataframe_equal(found, on_threads(buildings, mask, tmp_path / "threads.gpkg"))
        assert listing(tmp_path) == ["mask.tif", "threads.gpkg", "workers.gpkg"]

    def test_bad_input_on_a_worker_is_named(self, joining, tmp_path, geofuse):
        pixels = np.random.default_rng(0).integers(0, 255, (512, 512), "u1")
        options = {"tiled": True, "compress": "deflate", "metadata": {"scales": [1 / 254]}}
        path = write_raster(tmp_path / "holed.tif", pixels, utm_grid(512, 512), **options)
        with path.open("r+b") as file:
            file.seek(20_000)
            file.write(bytes(70_000))
        printed = geofuse("roads", path, tmp_path / "out.gpkg", *joining, status=2)
        assert "holed.tif cannot be read" in printed
        assert listing(tmp_path) == ["holed.tif"]


def on_threads(function, *arguments):
    return contextvars.Context().run(function, *arguments)


def test_chunks_and_spilled_traces_go_through_fsspec(project, tmp_path, monkeypatch, calls):
    monkeypatch.setattr(traces, "PART_FIXES", 500)
    path, fetched = project(coregister="false"), calls(sending.Sender, "send_file")
    here = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=1, **here) as local,
        cluster(scheduler=local, scratch="memory://chunks"),
    ):
        paths = stack(path, tmp_path / "memory")
    assert fetched and not fsspec.filesystem("memory").find("/chunks")
    assert_same_cubes(paths, stack(path, tmp_path / "disk"))


def test_a_cluster_that_cannot_be_had_is_named(tmp_path, geofuse):
    command = ["roads", "in.tif", tmp_path / "out.gpkg"]
    assert "Both" in geofuse(*command, "--workers", 1, "--scheduler", "x", status=2)
    assert "expected 1 to" in geofuse(*command, "--workers", 10**6, status=2)
    assert "No dask scheduler" in geofuse(*command, "--scheduler", "no-such://x", status=2)
