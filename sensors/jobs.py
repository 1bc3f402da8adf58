"""Long jobs: the steps whose chunks are kept, and which a cluster computes if there is one.

Outside a step, everything runs on this process's threads and nothing is kept.
"""

import shutil
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import dask
from filelock import FileLock, Timeout

from sensors.cluster import CLUSTER, Cluster
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.fingerprint import fingerprint
from sensors.origin import Origin
from sensors.progress import say
from sensors.scratch import sweep
from sensors.sending import SENDER, Sender
from sensors.spilling import spilling_cache
from sensors.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")
JOB: ContextVar["Job | None"] = ContextVar("job", default=None)
STEP: ContextVar["Step | None"] = ContextVar("step", default=None)
UNFINISHED, LOCK, KEPT = ".unfinished", "lock", "kept-"
MAX_SCENES_AT_ONCE = 32


@contextmanager
def job(folder: Path, kind: str, out: PathLike) -> Iterator["Job"]:
    """Hold `folder` for the making of `out`. What is kept there goes once the block succeeds."""
    sweep()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another geofuse is writing {out}. Wait, or write elsewhere.") from None
    made = Job(folder / f"{KEPT}{kind}", Path(out), CLUSTER.get())
    token = JOB.set(made)
    try:
        with lock:
            try:
                yield made
            except BaseException:
                made.tidy()
                raise
            made.store.remove()
            shutil.rmtree(made.folder, ignore_errors=True)
    finally:
        JOB.reset(token)
        (folder / LOCK).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def file_job(out: PathLike, origin: Origin) -> Iterator[None]:
    """A job of one step, which makes one file."""
    name = Path(out).name
    with (
        job(Path(out).with_name(f"{UNFINISHED}-{name}"), "file", out),
        step(name, origin).entered(),
    ):
        yield


@dataclass
class Job:
    folder: Path
    out: Path
    cluster: Cluster | None
    _running: list[Any] = field(default_factory=list)
    _stopped: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def store(self) -> Store:
        """Where the chunks are kept."""
        if self.cluster and self.cluster.scratch:
            return self.cluster.scratch / f"geofuse-{fingerprint(str(self.folder.resolve()))}"
        return Store.at(self.folder / "chunks")

    @cached_property
    def sender(self) -> Sender:
        assert self.cluster
        if not self.is_seen_by_workers(self.store):
            raise InputError(
                f"Some workers do not see {self.store.url}. Write to a disk that all machines "
                "mount under the same path, or give --scratch a folder or URL that they all reach."
            )
        return Sender(self.store / "sent", is_one_machine=self.cluster.is_local)

    def is_seen_by_workers(self, store: Store) -> bool:
        if self.cluster is None or self.cluster.is_local:
            return True
        with (mark := store.make() / f"mark-{uuid.uuid4().hex}").writing() as file:
            file.write(b"seen")
        answers = self.cluster.client.run(mark.exists)
        mark.remove()
        return all(answers.values())

    def tidy(self) -> None:
        """After a failure, leave only what a rerun can use."""
        with suppress(OSError):
            (self.store / "sent").remove()
            if not self.store.files():
                self.store.remove()
            self.folder.rmdir()

    def compute(self, tasks: Iterable[Any]) -> list[Any]:
        from distributed import KilledWorker

        assert self.cluster
        client = self.cluster.client
        futures = client.compute(list(tasks))
        self._running.append(futures)
        try:
            if self._stopped.is_set():
                raise InterruptedError("Another scene has failed.")
            return client.gather(futures)
        except KilledWorker as error:
            raise OSError(
                "Several workers died on the same chunk, most likely out of memory. Use fewer "
                "workers or a smaller --chunk-size."
            ) from error
        finally:
            self._running[:] = [each for each in self._running if each is not futures]
            client.cancel(futures)

    def stop(self) -> None:
        assert self.cluster
        self._stopped.set()
        for futures in list(self._running):
            self.cluster.client.cancel(futures)


@dataclass(frozen=True)
class Step:
    job: Job | None
    name: str
    origin: Origin
    on_cluster: bool
    calls: Counter[str] = field(default_factory=Counter)

    @property
    def store(self) -> Store:
        assert self.job
        return self.job.store / fingerprint(self.name)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with ExitStack() as leaving:
            if self.job:
                leaving.callback(STEP.reset, STEP.set(self))
            if self.job and self.on_cluster:
                leaving.callback(SENDER.reset, SENDER.set(self.job.sender))
            yield

    def discard(self) -> None:
        """Remove the chunks, once what they make up is itself kept."""
        if self.job:
            self.store.remove()


def step(name: str, origin: Origin, *, reads_results: bool = False) -> Step:
    """A step of the current job. `origin` must hold all that decides its pixels."""
    current = JOB.get()
    on_cluster = bool(current and current.cluster)
    if current and reads_results and not current.is_seen_by_workers(Store.at(current.folder)):
        say(f"The workers do not see {current.out}, so this machine finds the {name}.")
        on_cluster = False
    return Step(current, name, origin, on_cluster)


def compute(*tasks: Any) -> list[Any]:
    """`dask.compute` within a fixed amount of memory, or on the current step's cluster."""
    current = STEP.get()
    if current and current.job and current.on_cluster:
        return current.job.compute(tasks)
    with spilling_cache() as cache:
        return list(dask.compute(*tasks, cache=cache))


def each(
    work: Callable[[Item], Result], scenes: Iterable[Item], *, own_steps: bool = False
) -> list[Result]:
    """`map`, but for a cluster several at once, as a small scene would occupy only one worker.

    The work is part of the current step, unless each scene enters `own_steps`.
    """
    current, inside = JOB.get(), STEP.get()
    if not (current and current.cluster and (own_steps or (inside and inside.on_cluster))):
        return list(map(work, scenes))
    futures: list[Future[Result]] = []
    running: set[Future[Result]] = set()

    def wait_for_one() -> None:
        for done in wait(running, return_when=FIRST_COMPLETED).done:
            running.remove(done)
            done.result()

    with ThreadPoolExecutor(MAX_SCENES_AT_ONCE) as pool:
        try:
            for scene in scenes:
                futures.append(pool.submit(copy_context().run, work, scene))
                running.add(futures[-1])
                threads = sum(current.cluster.client.nthreads().values())
                while len(running) >= min(2 * threads + 1, MAX_SCENES_AT_ONCE):
                    wait_for_one()
            while running:
                wait_for_one()
        except BaseException:
            current.stop()
            raise
    return [future.result() for future in futures]
