"""What all cells of a comparison share: the ground, its split and the truth."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fusion.project import Project
from fusion.results import Timings
from fusion.run import cache_ground
from fusion.training.identity import held_out_blocks
from fusion.truth import Truth
from sensors.sar.adapter import Despeckle
from sensors.source import Source, parse_options

if TYPE_CHECKING:
    from fusion.training.ground import Ground


@dataclass(frozen=True)
class Speckle:
    """A filter that takes the place of the SAR sources' own `despeckle`."""

    label: str
    options: Despeckle | None

    def applied(self, source: Source) -> Source:
        if source.sensor != "sar":
            return source
        typed = {key: getattr(source, key) for key in source.model_fields_set}
        return parse_options(type(source), typed | {"despeckle": self.options}, "--filters")


@dataclass
class Bench:
    """Each part is made when first needed, so classical rows alone need no training cache."""

    project: Project
    cache: Path
    device: object = None
    keep: Path | None = None
    """For the state of a scout, which outlives an interruption there."""
    finished: Path | None = None
    """The model of a finished cell, which knows the held-out blocks."""
    _projects: dict[Speckle, Project] = field(default_factory=dict)
    _grounds: dict[Speckle | None, "Ground"] = field(default_factory=dict)

    @cached_property
    def truth(self) -> Truth:
        held_out = []
        if self.project.holds_out_test and self.finished:
            from fusion.checkpoint import Model

            held_out = held_out_blocks(self.project, Model.load(self.finished))
        elif self.project.holds_out_test:  # The labels alone decide them, whatever the filter.
            held_out = self.ground(next(iter(self._grounds), None)).test_blocks
        truth = Truth.of(self.project, held_out)
        assert truth is not None
        return truth

    def filtered(self, speckle: Speckle | None) -> Project:
        if speckle is None:
            return self.project
        if speckle not in self._projects:
            self._projects[speckle] = _with_sources(self.project, speckle.applied)
        return self._projects[speckle]

    def ground(self, speckle: Speckle | None) -> "Ground":
        if speckle not in self._grounds:
            with Timings().step("Cache"):
                folder = self.cache / str(len(self._grounds))
                self._grounds[speckle] = cache_ground(
                    self.filtered(speckle), folder, device=self.device, keep=self.keep
                )
        return self._grounds[speckle]


def only(project: Project, names: Collection[str]) -> Project:
    """Without the sources that no row reads, which must not lend it their alignment either."""

    def kept(sources: Mapping[str, Source]) -> dict[str, Source]:
        return {name: source for name, source in sources.items() if name in names}

    sources, test = kept(project.sources), replace(project.test, sources=kept(project.test.sources))
    has_ground = any(source.sets_grid for source in sources.values())
    if not has_ground or project.teachers or (project.test.sources and not test.sources):
        return project
    return replace(project, sources=sources, test=test)


def _with_sources(project: Project, change: Callable[[Source], Source]) -> Project:
    """On the same scenes and with the same alignment."""
    sources, tested = (
        {name: change(source) for name, source in each.items()}
        for each in (project.sources, project.test.sources)
    )
    other = replace(project, sources=sources, test=replace(project.test, sources=tested))
    vars(other).update(
        stack=replace(project.stack, sources=sources),
        test_stack=replace(project.test_stack, sources=sources | tested),
    )
    return other
