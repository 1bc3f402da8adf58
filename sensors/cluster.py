"""Starting or joining a dask.distributed cluster."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from filelock import FileLock

from sensors.errors import InputError
from sensors.files import PathLike
from sensors.fingerprint import fingerprint
from sensors.progress import say
from sensors.scratch import scratch_folder
from sensors.sending import forget
from sensors.store import Store

if TYPE_CHECKING:
    from distributed import Client

CLUSTER: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)
CONNECT_SECONDS = 10
_MOST_SEATS = 4096
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)


@contextmanager
def cluster(
    workers: int | None = None, scheduler: Any = None, *, scratch: PathLike | None = None
) -> Iterator["Cluster | None"]:
    """Inside this block, stacking, predicting and vectorising are done by worker processes.

    They are so many new `workers` on this machine, or those of a `scheduler`: an address, or any
    of dask's cluster objects. With neither, threads do the work. `scratch` is a folder or an
    fsspec URL for the finished chunks, in place of the folder of the results.
    """
    if workers is not None and scheduler is not None:
        raise InputError("Both --workers and --scheduler were given. Start a cluster, or join one.")
    if workers is not None and not 1 <= workers <= (most := 4 * CPU_COUNT):
        raise InputError(f"--workers is {workers}; expected 1 to {most} on {CPU_COUNT} cores.")
    if workers is None and scheduler is None:
        if scratch is not None:
            raise InputError("--scratch is for a cluster. Add --workers or --scheduler.")
        yield None
        return
    with ExitStack() as closing:
        made = Cluster(workers, Store.at(scratch) if scratch else None, closing)
        if scheduler is not None:
            made.join(scheduler)
        closing.callback(CLUSTER.reset, CLUSTER.set(made))
        yield made


class Cluster:
    def __init__(self, workers: int | None, scratch: Store | None, closing: ExitStack) -> None:
        self.workers, self.scratch, self._closing = workers, scratch, closing
        self._client: Client | None = None
        self._lock = threading.Lock()

    @property
    def is_local(self) -> bool:
        return self.workers is not None

    @property
    def client(self) -> "Client":
        """Local workers start on first use: after the checks of the input, and after a training."""
        with self._lock:
            if self._client is None:
                self._client = self._start()
            return self._client

    def join(self, scheduler: Any) -> None:
        from distributed import Client

        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No dask scheduler answers at {scheduler} ({error}). Expected the address that "
                "`dask scheduler` prints, as in tcp://HOST:8786."
            ) from error
        self._client = self._closing.enter_context(client)
        self._closing.callback(_free_workers, client)
        if not client.nthreads():
            say(f"Waiting for a worker to join {scheduler}.")
            client.wait_for_workers(1)

    def _start(self) -> "Client":
        from distributed import Client, LocalCluster

        assert self.workers
        folder, threads = scratch_folder(), max(CPU_COUNT // self.workers, 1)
        self._closing.callback(shutil.rmtree, folder, ignore_errors=True)
        # dask starts workers by changing this process's own environment. Its default for malloc
        # would make a network fetch each of its buffers from the system anew.
        environment = dict.fromkeys(_THREAD_LIMITS, 1) | {"MALLOC_TRIM_THRESHOLD_": None}
        self._closing.callback(_restore, before := dict(os.environ))
        settings = {
            "distributed.nanny.pre-spawn-environ": environment,
            "distributed.worker.profile.enabled": False,
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "temporary-directory": str(folder),
        }
        with dask.config.set(settings):
            local = LocalCluster(
                n_workers=self.workers,
                threads_per_worker=threads,
                processes=True,
                host="127.0.0.1",
                # A key that only these processes hold, as any account can reach the loopback.
                security=True,
                # dask always starts HTTP servers. They have no routes, and are closed below.
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        _restore(before)
        self._closing.enter_context(local)
        client = self._closing.enter_context(Client(local, set_as_default=False))
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.http_server.stop())
        client.register_worker_callbacks(lambda dask_worker: dask_worker.http_server.stop())
        return client


def worker_share() -> tuple[int, int]:
    """On a worker: its number among those of its machine that see the same GPUs, and its cores."""
    from distributed import get_worker

    return _seat()[0], get_worker().state.nthreads


@cache
def _seat() -> tuple[int, FileLock]:
    """The lowest free number, and the lock that holds it while this process lives.

    A worker's name will not do: `dask worker` gives none, and dask-cuda rotates the GPUs by it.
    """
    peers = fingerprint(str(Path.home()), os.environ.get("CUDA_VISIBLE_DEVICES"))
    for number in range(_MOST_SEATS):
        lock = FileLock(Path(gettempdir(), f"geofuse-seat-{peers}-{number}"), thread_local=False)
        with suppress(OSError):
            lock.acquire(timeout=0)
            return number, lock
    raise OSError(f"A worker cannot lock a file in {gettempdir()}. Set TMPDIR to a local disk.")


def _free_workers(client: "Client") -> None:
    with suppress(Exception):  # The cluster may be gone, and that must not hide why.
        client.run(forget)


def _restore(environment: dict[str, str]) -> None:
    for name in (*_THREAD_LIMITS, "PYTHONHASHSEED", "__DASK_PARENT_PID"):
        os.environ.pop(name, None)
        if name in environment:
            os.environ[name] = environment[name]
