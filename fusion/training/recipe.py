"""How one project's network is trained: its preset's ways, changed by the project's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fusion.inputs import Input
from fusion.models.presets import PRESETS
from fusion.project import Project
from fusion.targets import Target
from fusion.training.heads import BANDS
from fusion.training.objective import Objective
from fusion.training.settings import Training
from sensors.errors import InputError


@dataclass(frozen=True)
class Recipe:
    settings: Training
    own_bands: tuple[str, ...]
    """The target's heads."""
    extra_bands: Mapping[str, float]
    """The bands of the other heads, with the weights of their losses."""
    products: tuple[str, ...]
    """The first few bands, which the model keeps. The rest only help it to learn."""

    @classmethod
    def of(cls, project: Project, target: Target) -> "Recipe":
        preset = PRESETS[project.model.name]
        for head, weight in project.training.heads.items():
            if weight and head not in target.extra_heads:
                raise InputError(
                    f"{project.path}: training.heads has '{head}', which {target.name} lack; "
                    f"their heads are {', '.join(target.heads)}. Remove it."
                )
        settings = project.training.following(preset)
        heads = {h: w for h, w in settings.heads.items() if w and h in target.extra_heads}
        extra_bands = {
            band: heads[head] / len(bands)
            for head, bands in BANDS.items()
            if head in heads
            for band in bands
        }
        # A published network that finds intersections is wanted for those too.
        finds_junctions = "junction" in preset.heads and "junction" in heads
        products = target.heads + ("junction",) * finds_junctions
        return cls(
            settings.model_copy(update={"heads": heads}), target.heads, extra_bands, products
        )

    def for_inputs(self, inputs: Mapping[str, Input], target: Target) -> "Recipe":
        sensors = [each.sensor for each in inputs.values()]
        chances = self.settings.augment.settled(sensors, any_size=target.has_any_size)
        return replace(self, settings=self.settings.model_copy(update={"augment": chances}))

    @property
    def bands(self) -> tuple[str, ...]:
        return (*self.own_bands, *self.extra_bands)

    def objective(self, *, share: float) -> Objective:
        """For ground of which this share is the target."""
        helpers = self.own_bands[1:]
        others = {band: 1 / len(helpers) for band in helpers} | dict(self.extra_bands)
        return Objective(self.settings.loss, others, share=share)
