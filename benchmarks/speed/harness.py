"""Timing a job through its function, command and peer, each in a new process. Linux only."""

import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

MOST_TIME, MOST_MEMORY = 12, 1.5
"""What ten times the input may cost."""

Side = Callable[[Path, Path], Any]
"""From the folder of inputs and an empty one to the answer, or to its path."""


@dataclass(frozen=True)
class Peer:
    name: str
    run: Side
    check: Callable[[Any, Any], str]
    """Asserts that our answer and the peer's agree, and says how well."""
    module: str | None = None
    program: str | None = None

    @property
    def is_installed(self) -> bool:
        return bool(shutil.which(self.program) if self.program else find_spec(self.module))


@dataclass(frozen=True)
class Job:
    unit: str
    sizes: tuple[float, float | None, float | None]
    """Small, large, and the larger of the two for the tenfold check."""
    prepare: Callable[[Path, int], object]
    function: Side
    command: str | None = None
    """The words after `geofuse`, with `{inputs}` and `{out}` for the two folders."""
    peer: Peer | None = None


class Cost(NamedTuple):
    seconds: float
    cpu: float
    peak: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s (CPU {self.cpu:6.2f} s) {self.peak / 1e6:5.0f} MB"


@dataclass(frozen=True)
class Bench:
    job: Job
    folder: Path
    scratch: Path
    runs: int

    def compare(self, name: str, size: str | int, with_first: bool = False) -> None:
        job, peer = self.job, self.job.peer
        count = {"small": job.sizes[0], "large": job.sizes[1]}.get(size, size)
        if count is None:
            return
        inputs = self._inputs(count)
        for out in self.scratch.glob("out-*"):
            shutil.rmtree(out)
        print(f"{name}, {count:,.0f} {job.unit}", flush=True)
        (_, *warm), answer = self._apart(job.function, [inputs] * (1 + self.runs))
        script = function = None
        if peer and peer.is_installed:
            # A program has no warm state, so it is timed once for both interfaces.
            (script, *more), expected = self._apart(
                peer.run, [inputs] * (1 if peer.program else 1 + self.runs)
            )
            function = min(more, default=script)
        _show("function", min(warm), function)
        if job.command:
            command = partial(_command, job.command, False)
            _show("command", min(self._apart(command, [inputs] * self.runs)[0]), script)
        if job.command and with_first:
            (first,), _ = self._apart(partial(_command, job.command, True), [inputs])
            _show("first run", first, script)
        if script:
            print(f"  {peer.name}: {peer.check(answer, expected)}", flush=True)
        else:
            print(f"  Not compared: {peer.name} is not installed." if peer else "  No peer.")

    def scale(self, name: str) -> None:
        """Through the function, after a small input, since start-up would flatter the ratio."""
        small, _, top = self.job.sizes
        if top is None:
            return
        print(f"{name}, tenfold", flush=True)
        costs = []
        for count in (top / 10, top):
            costs.append(self._apart(self.job.function, [*map(self._inputs, (small, count))])[0][1])
            print(f"  {count:,.0f} {self.job.unit}: {costs[-1]}", flush=True)
        seconds, _, peak = (high / low for low, high in zip(*costs, strict=True))
        verdict = "within" if seconds <= MOST_TIME and peak <= MOST_MEMORY else "BEYOND"
        limits = f"{verdict} {MOST_TIME}x and {MOST_MEMORY}x"
        print(f"  {seconds:.1f}x the time, {peak:.2f}x the memory: {limits}", flush=True)

    def _inputs(self, count: float) -> Path:
        folder = self.folder / f"{self.job.prepare.__name__}-{count:.0f}"
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            self.job.prepare(folder, round(count))
            (folder / "complete").touch()
        for path in filter(Path.is_file, folder.rglob("*")):  # So that no side waits for the disk.
            with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
                shutil.copyfileobj(file, nowhere)
        return folder

    def _apart(self, side: Side, inputs: Sequence[Path]) -> tuple[list[Cost], Any]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_measure, side, inputs, self.scratch).result()


def run(*words: object, **options: Any) -> None:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed: {done.stderr or done.stdout}")


def _command(words: str, compiles: bool, inputs: Path, out: Path) -> None:
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(out / "numba")} if compiles else {})
    filled = (word.format(inputs=inputs, out=out) for word in words.split())
    run(Path(sys.executable).with_name("geofuse"), *filled, env=environment)


def _measure(side: Side, inputs: Sequence[Path], scratch: Path) -> tuple[list[Cost], Any]:
    """The cost of each call, of which the first includes the imports, and the last answer."""
    costs = []
    for folder in inputs:
        out, answer = Path(tempfile.mkdtemp(prefix="out-", dir=scratch)), None
        start, before = time.perf_counter(), sum(os.times()[:4])
        answer = side(folder, out)
        costs.append(Cost(time.perf_counter() - start, sum(os.times()[:4]) - before, _peak()))
        if len(costs) < len(inputs):
            shutil.rmtree(out)
    return costs, answer


def _peak() -> float:
    # A process's own `ru_maxrss` starts from its parent's.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def _show(interface: str, ours: Cost, theirs: Cost | None) -> None:
    beside = f" | peer {theirs} | {theirs.seconds / ours.seconds:.1f}x" if theirs else ""
    print(f"  {interface:9} {ours}{beside}", flush=True)
