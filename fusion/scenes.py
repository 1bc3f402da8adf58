"""A folder with a file for each scene, of which a rerun makes only those that would differ."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sensors.files import link, whole_or_nothing
from sensors.fingerprint import fingerprint, stamp
from sensors.jobs import JOB
from sensors.progress import say

INDEX, _KEPT = ".fingerprints.json", "scenes"


class SceneFiles:
    """A finished scene is found in the job's own folder, or in the result that it replaces."""

    def __init__(self, folder: Path, *, is_watched: bool) -> None:
        self.folder, self.job = folder, JOB.get()
        self.keys: dict[str, str] = {}
        self.reused: list[str] = []
        self.earlier = (
            dict(_unedited(self.job.out / folder.name)) if self.job and is_watched else {}
        )

    def fetch(self, name: str, key: str) -> bool:
        """Bring in the file of this fingerprint, if there is one."""
        if found := self._find(key):
            self.folder.mkdir(parents=True, exist_ok=True)
            link(found, self.folder / name)
            self.reused.append(name)
        return found is not None

    def keep(self, name: str, key: str) -> None:
        # One of the earlier result is not linked here, where an edit of it would go unnoticed.
        found = self._find(key)
        if self.job and not (found and stamp(found) == stamp(self.folder / name)):
            with whole_or_nothing(self.job.folder / _KEPT / key) as scratch:
                link(self.folder / name, scratch)
        self.keys[name] = key

    def _find(self, key: str) -> Path | None:
        if self.job and (kept := self.job.folder / _KEPT / key).exists():
            return kept
        return self.earlier.get(key)


@contextmanager
def scene_files(folder: Path, *, is_watched: bool) -> Iterator[SceneFiles]:
    """Unless the inputs are watched, an earlier result is not trusted, nor will this one be."""
    files = SceneFiles(folder, is_watched=is_watched)
    yield files
    if files.reused:
        say(f"Unchanged, and not made again: {len(files.reused):,} of {len(files.keys):,} scenes.")
    if is_watched and files.keys:
        index = {n: [key, fingerprint(stamp(folder / n))] for n, key in sorted(files.keys.items())}
        (folder / INDEX).write_text(json.dumps(index, indent=2) + "\n")


def _unedited(folder: Path) -> Iterator[tuple[str, Path]]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        index = json.loads((folder / INDEX).read_bytes())
        for path in folder.iterdir():
            key, stamped = index.get(path.name, (None, None))
            if stamped == fingerprint(stamp(path)):
                yield key, path
