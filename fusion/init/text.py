"""The lines of a project file, with comments that say what was found and what is left to do."""

import glob
import math
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fusion.init.roles import Roles
from fusion.init.survey import MASKS, Group
from fusion.training.settings import Training

_MAX_UNUSED = 12


def project_text(roles: Roles, folder: Path, schema: str) -> str:
    lines = [
        *_comment(f"yaml-language-server: $schema={schema}", wrap=False),
        "# Paths are relative to this file. A path is a file, a folder, a glob or a list.",
        "",
        f"target: {roles.target}  # roads or buildings; {roles.reason}",
        *_sources(roles, folder),
        *_labels(roles, folder),
        *_test(roles, folder),
        *_settings(roles, folder),
        *_unused(roles, folder),
    ]
    return "\n".join(lines) + "\n"


def _sources(roles: Roles, folder: Path) -> Iterator[str]:
    yield from ("", "sources:")
    for name, group in roles.sources.items():
        # Without a truth there is no test, and its files are just more ground to map.
        files = group.train + ([] if roles.test_truths else group.test)
        keys = {"sensor": group.kind, "path": _path(files, folder), **group.options}
        keys |= {option: _path(files, folder) for option, files in group.terrain.items()}
        yield from _comment(_summary(group, files), "  ")
        for problem in group.facts["problems"]:
            label = "Note" if group.facts["usable"] else "TO DO"
            yield from _comment(f"{label}: {problem.replace(f'{folder}{os.sep}', '')}", "  ")
        yield from _yaml({name: keys}, "  ")


def _labels(roles: Roles, folder: Path) -> Iterator[str]:
    yield ""
    if roles.labels is None:
        yield "# Without labels, roads are found only with GPS or SAR, and buildings with LiDAR."
        if {"sar"} == {"sar", "gps"} & {group.kind for group in roles.sources.values()}:
            yield "# A road must be three pixels wide to show in SAR: at 10 m, add labels."
        yield f"# labels: known-{roles.target}.gpkg  # vectors or masks, for part of the ground"
        return
    options = dict(roles.labels.options)
    if roles.area and roles.area.train and _bounds_labels(roles):
        options["area"] = _path(roles.area.train, folder)
    yield from _comment(_summary(roles.labels, roles.labels.train))
    if "LineString" in roles.labels.facts.get("features", ()):
        yield "# To draw lines at another width: {path: ..., width: METRES}"
    yield from _yaml({"labels": _entry(roles.labels.train, folder, options)})


def _test(roles: Roles, folder: Path) -> Iterator[str]:
    keys: dict[str, Any] = {}
    tested = {name: _path(g.test, folder) for name, g in roles.sources.items() if g.test}
    if tested and roles.test_truths:
        keys["sources"] = tested
    for key, group in sorted(roles.test_truths.items()):
        keys[key] = _entry(group.test, folder, group.options)
    if roles.area and roles.area.test and keys:
        keys["area"] = _path(roles.area.test[:1], folder)
    if keys:
        yield from ("", "# The files with `test` in their path. Nothing is learned from them.")
        yield from _yaml({"test": keys})
    elif roles.labels:
        yield "# Blocks of these are held out for the scores, unless you add a `test` section."


def _settings(roles: Roles, folder: Path) -> Iterator[str]:
    yield ""
    if roles.area and roles.area.train and not _bounds_labels(roles):
        yield from _yaml({"area": _path(roles.area.train[:1], folder)})
    else:
        yield "# area: town.geojson  # or [west, south, east, north] in degrees"
    yield "# resolution: 1  # metres on the ground; default: that of the finest source"
    days = sorted(day for group in roles.sources.values() for day in group.facts.get("dates", ()))
    if days:
        yield f"# dates: [{days[0][:4]}-01-01, {days[-1][:4]}-12-31]  # default: all"
    yield "# model: default"
    yield f"# training: {{crops: {Training().crops}, seed: 0}}  # the budget, in 256 x 256 crops"


def _unused(roles: Roles, folder: Path) -> Iterator[str]:
    if roles.unused:
        yield from ("", "# Found, but not used:")
    for group in sorted(roles.unused, key=lambda each: not each.facts["usable"])[:_MAX_UNUSED]:
        files = group.train or group.test
        about = _summary(group, files) if group.facts["usable"] else "`geofuse inspect` says why."
        if group.has_many_classes:
            about += " As labels, it needs {path: ..., positive: [CLASS]}."
        path = _path(files, folder)
        yield from _comment(f"- {path if isinstance(path, str) else path[0]}", wrap=False)
        yield from _comment(f"  {about}", wrap=False)
    if roles.unused[_MAX_UNUSED:]:
        yield f"# - and {len(roles.unused) - _MAX_UNUSED:,} more"


def _bounds_labels(roles: Roles) -> bool:
    """Whether the area says where the labels are whole, and not which ground to map."""
    if not (roles.area and roles.labels):
        return False
    return roles.area.says_labels or (roles.labels.kind != MASKS and bool(roles.area.test))


def _summary(group: Group, files: Sequence[str]) -> str:
    facts = group.facts
    bands = facts.get("bands", [])
    days = facts.get("dates", [])
    found = [
        f"{len(days):,} dates from {days[0]} to {days[-1]}" if days[1:] else "".join(days),
        f"{len(bands)} bands" if len(bands) > 8 else ", ".join(bands),
        f"the values {facts['classes']}" if "classes" in facts else "",
        ", ".join(f"{count:,} {kind}s" for kind, count in facts.get("features", {}).items()),
        f"{facts['resolution']:.3g} m" if "resolution" in facts else "",
        facts.get("crs"),
    ]
    text = "; ".join(filter(None, found))
    if len(files) == 1:
        return f"One file{text and ': '}{text}."
    lead = ": " if group.is_described_whole else ". One of them: "
    return f"{len(files):,} files{text and lead}{text}."


def _entry(files: Sequence[str], folder: Path, options: Mapping[str, Any]) -> object:
    return {"path": _path(files, folder), **options} if options else _path(files, folder)


def _path(files: Sequence[str], folder: Path) -> str | list[str]:
    """A glob that matches just these files, if there is a simple one."""
    if len(files) > 1:
        root = Path(os.path.commonpath(files))
        names = [Path(file).name for file in files]
        start = re.sub(r"\d+$", "", os.path.commonprefix(names))  # noqa: RUF071
        depth = "*/" * (len(Path(files[0]).relative_to(root).parts) - 1)
        ending = "".join(Path(names[0]).suffixes[-1:])
        end = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
        for before, after in (("", ending), (start, ending), (start, end.lstrip("0123456789"))):
            pattern = f"{depth}{glob.escape(before)}*{glob.escape(after)}"
            if set(map(str, root.glob(pattern))) == set(files):
                return f"{_relative(root, folder)}/{pattern}".removeprefix("./")
    paths = [_relative(Path(file), folder) for file in sorted(files)]
    return paths if paths[1:] else paths[0]


def _relative(path: Path, folder: Path) -> str:
    if not any(path.is_relative_to(near) for near in (folder, *folder.parents[:-1])):
        return path.as_posix()
    # `..` leads out of the folder that a link points to.
    start = folder if path.is_relative_to(folder) else folder.resolve()
    text = Path(os.path.relpath(path, start)).as_posix()
    return f"./{text}" if text.startswith("~") else text


def _yaml(keys: Mapping[str, Any], indent: str = "") -> list[str]:
    text = yaml.safe_dump(dict(keys), sort_keys=False, allow_unicode=True, width=math.inf)
    return [indent + line for line in text.split("\n")[:-1]]


def _comment(text: str, indent: str = "", *, wrap: bool = True) -> list[str]:
    """No character of a file's name or of a band's can end the comment."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    lines = textwrap.wrap(plain, 96, break_long_words=False, break_on_hyphens=False)
    return [f"{indent}# {line}" for line in (lines if wrap else [plain])]
