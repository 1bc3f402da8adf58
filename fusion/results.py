"""A folder of results, which appear together once all of them are whole."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sensors.errors import InputError
from sensors.files import PathLike, check_output
from sensors.fingerprint import pinned_stamps
from sensors.jobs import KEPT, LOCK, UNFINISHED, job
from sensors.progress import say

MODEL, PROBABILITY, SCORES, REPORT = (
    "model.safetensors",
    "probability",
    "scores.json",
    "report.html",
)
SEEN = "seen.gpkg"
_MOVING = "moving"


@contextmanager
def result_folder(
    out: PathLike, names: Sequence[str], *, inputs: Iterable[PathLike], overwrite: bool
) -> Iterator[Path]:
    """Yield a folder to work in; on success, those of `names` that it holds move to `out`.

    The other `names` are removed from `out`, so that no earlier result passes for part of this
    one. The block is a job, and the folder's parent outlives a failure, for a rerun to resume.
    """
    folder, inputs = Path(out).absolute(), list(inputs)
    if folder.is_file():
        raise InputError(f"{out} is a file; expected a folder for the results.")
    unfinished, is_new = folder / UNFINISHED, not folder.exists()
    work, moving = unfinished / "work", unfinished / _MOVING
    # A command that was killed while it moved its results has not finished, and may run again.
    half_moved = moving.read_text().splitlines() if moving.exists() else []
    for name in names:
        check_output(Path(out, name), inputs=inputs, overwrite=overwrite or name in half_moved)
    try:
        with job(unfinished, names[0], out), pinned_stamps(inputs):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                yield work
                _move(names, work, folder, moving)
            finally:
                shutil.rmtree(work, ignore_errors=True)
            if MODEL in names:
                _remove_trainings(unfinished)
        moving.unlink()
    finally:
        with suppress(OSError):
            unfinished.rmdir()
        with suppress(OSError):
            if is_new:
                folder.rmdir()


def _move(names: Sequence[str], work: Path, folder: Path, mark: Path) -> None:
    """The old results all leave before a new one arrives, and the last name leaves first.

    If one cannot move, as when a viewer holds it open, all go back.
    """
    (replaced := work / ".replaced").mkdir()
    with ExitStack() as undo:
        if not mark.exists():
            undo.callback(mark.unlink)
        mark.write_text("\n".join(names))
        for source, target, order in (folder, replaced, names[::-1]), (work, folder, names):
            for name in order:
                if (source / name).exists():
                    (source / name).rename(target / name)
                    undo.callback((target / name).rename, source / name)
        undo.pop_all()


def _remove_trainings(unfinished: Path) -> None:
    """All but what jobs keep there, which another command may yet resume from."""
    for path in unfinished.iterdir():
        if not path.name.startswith((KEPT, LOCK, _MOVING)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


class Timings(dict[str, float]):
    """Seconds by step."""

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self[name] = self.get(name, 0) + seconds
        say(f"{name}: {seconds:.1f} s")
