"""Sorting a heap of files into sources, labels and areas, each for training or for the test."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fusion.inspection import inspect
from fusion.inspection.companions import is_metadata
from fusion.inspection.descriptions import describe_source
from sensors.errors import InputError
from sensors.files import VECTOR_SUFFIXES, PathLike, find_files, is_remote
from sensors.source import adapter, adapters, open_source

MASKS, VECTORS = "none (classes)", "none (vectors)"
_TEST, _TRAIN = {"test", "testing"}, {"train", "training", "val", "valid", "validation"}
_TARGET_WORDS = {
    "roads": re.compile(r"road|street|highway|freeway|cent(re|er)line"),
    "buildings": re.compile(r"building|footprint|house|roof"),
}
_AREA_WORDS = {"area", "aoi", "roi", "boundary", "extent", "outline"}
_LABEL_WORDS = {"label", "labels", "labelled", "labeled", "mask", "masks", "gt", "truth"}
_TILE_OR_BAND = re.compile(r"(?<![a-z\d])(b8a|b\d\d?|scl|boa|[hv]{2})(?![a-z\d])|\d\d+")


@dataclass
class Group:
    """Files of one kind, and what `inspect` says of one of them."""

    facts: dict[str, Any]
    options: dict[str, Any]
    folders: tuple[str, ...]
    stem: str
    """This and `folders` are without the words for training and test."""
    train: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    terrain: dict[str, list[str]] = field(default_factory=dict)
    """The files of its option `dem` or `dtm`."""
    is_described_whole: bool = False

    @property
    def kind(self) -> str:
        return self.facts.get("sensor", "")

    @property
    def is_source(self) -> bool:
        return self.kind in adapters() and "guessed_from" not in self.facts

    @property
    def is_area(self) -> bool:
        is_polygons = set(self.facts.get("features", ())) == {"Polygon"}
        return is_polygons and bool(_AREA_WORDS & set(_words(self.stem))) and not self.named_target

    @property
    def is_labels(self) -> bool:
        shapes = {"LineString", "Polygon"} & set(self.facts.get("features", ()))
        return self.kind == MASKS or (bool(shapes) and not self.is_area)

    @property
    def says_labels(self) -> bool:
        return bool(_LABEL_WORDS & set(_words(" ".join([*self.folders[-1:], self.stem]))))

    @property
    def has_many_classes(self) -> bool:
        return len(set(self.facts.get("classes", ())) - {0}) > 1

    @property
    def named_target(self) -> str | None:
        for name in (self.stem, *self.folders[-1:]):
            for target, words in _TARGET_WORDS.items():
                if words.search(name):
                    return target
        return None

    def is_like(self, other: "Group") -> bool:
        own, others = self.facts, other.facts
        if self.kind != other.kind or self.options != other.options:
            return False
        if not self.is_source:
            are_tiles = self.kind == MASKS or (self.kind == VECTORS and self.says_labels)
            traits = ("folders", "is_source", "is_area", "named_target", "has_many_classes")
            is_same = all(getattr(self, trait) == getattr(other, trait) for trait in traits)
            return is_same and (are_tiles or self.stem == other.stem)
        if self.kind in ("gps", "lidar"):
            return other.is_source
        # Each band of a product may be a file of its own, with a pixel size of its own.
        if "dates" in own and "dates" in others and own.get("units") == others.get("units"):
            return True
        sizes = sorted(facts.get("resolution", 1) for facts in (own, others))
        return own.get("bands") == others.get("bands") and sizes[1] < 1.5 * sizes[0]


def survey(paths: Sequence[PathLike], options: Mapping[str, Any]) -> list[Group]:
    """Of files whose names differ only in numbers or in a band, the largest speaks for all."""
    for path in filter(is_remote, paths):
        raise InputError(f"{path} is not on this machine. Add it to the project file by hand.")
    suffixes = [*VECTOR_SUFFIXES, *(s for name in adapters() for s in adapter(name).suffixes)]
    files = [Path(os.path.normpath(Path(f).absolute())) for f in find_files(paths, suffixes)]
    root = os.path.commonpath([file.parent for file in files])
    families = defaultdict(list)
    for file in dict.fromkeys(files):
        families[file.parent, _TILE_OR_BAND.sub("", file.name.lower())].append(file)

    groups: list[Group] = []
    for (folder, name), members in families.items():
        parts = [*folder.relative_to(root).parts, name.partition(".")[0]]
        *folders, stem = (" ".join(_words(part, _TEST | _TRAIN)) for part in parts)
        facts, needed = _inspect(max(members, key=lambda file: file.stat().st_size), options)
        found = Group(facts, needed, tuple(filter(None, folders)), stem)
        group = next((each for each in groups if each.is_like(found)), found)
        if group is found:
            groups.append(found)
        is_test = _TEST & set(_words(" ".join(parts)))
        (group.test if is_test else group.train).extend(map(str, members))
    for group in groups:
        if group.is_source and group.facts["usable"] and "dates" in group.facts and group.train:
            _describe_whole(group)
    return [g for g in groups if g.facts["usable"] or not is_metadata(g.facts["file"])]


def _describe_whole(series: Group) -> None:
    """One of its files may be a single band of a single date, without the cloud mask."""
    with suppress(InputError):  # The plan names it.
        source = open_source(series.kind, series.train, **series.options)
        series.facts |= {"problems": [], **dict(describe_source(source))}
        series.is_described_whole = True


def _inspect(file: Path, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's facts, and the options that apply to it. A CRS does only where there is none."""
    given = {key: value for key, value in options.items() if key != "crs"}
    (facts,) = inspect([file], **given)
    if not facts["usable"] and "crs" in options:
        (with_crs,) = inspect([file], **options)
        if with_crs["problems"] != facts["problems"]:
            facts, given = with_crs, dict(options)
    known = adapter(facts["sensor"]).model_fields if facts.get("sensor") in adapters() else ["crs"]
    return facts, {key: value for key, value in given.items() if key in known}


def _words(text: str, but: set[str] | None = None) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in (but or ())]
