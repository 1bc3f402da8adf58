"""The `training` section of a project file."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from fusion.models.presets import Preset
from sensors.errors import suggest
from sensors.source import Options, Paths

Term = Literal[
    "bce",
    "weighted-bce",
    "dice",
    "jaccard",
    "focal",
    "tversky",
    "lovasz",
    "boundary",
    "cldice",
    "skeleton-recall",
    "gap",
    "tolerance",
]
Head = Literal["centreline", "edge", "junction", "orientation"]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Chance = Annotated[float, Field(ge=0, le=1)]

HEAD_WEIGHT = 0.5
USUAL_CHANCES = {
    "colour": 0.5,
    "drop": 0.3,
    "gps": 0.5,
    "look": 0.5,
    "quadrant": 0.5,
    "regions": 0.3,
    "speckle": 0.5,
    "turn": 0.5,
    "zoom": 0.5,
}
USUAL_REGIMES = {
    "mean-teacher": 3.0,
    "cross-pseudo": 3.0,
    "adversarial": 0.01,
    "classmix": 0.5,
    "paste": 0.5,
}
COMPANIONS = {
    "boundary": {"bce": 1.0, "dice": 1.0},
    "cldice": {"dice": 1.0},
    "skeleton-recall": {"bce": 1.0, "dice": 1.0},
}
"""These terms do not say where a surface lies, so their bare names bring others along."""


def _by_name(typed: object, names: tuple[str, ...], usual: float) -> dict[str, Any]:
    """A name, a list of names or a mapping, as a mapping."""
    if not isinstance(typed, Mapping):
        listed = typed if isinstance(typed, list | tuple) else [typed]
        typed = dict.fromkeys(map(str, listed), usual)
    for name in typed.keys() - names:
        raise ValueError(f"there is no '{name}'. {suggest(str(name), names).rstrip('.')}")
    return dict(typed)


class Augment(Options):
    """Chances, from 0 to 1. `true` stands for the usual one."""

    drop: Chance = USUAL_CHANCES["drop"]
    """That a crop loses one of its sources, so that the network can do without any."""
    turn: Chance = USUAL_CHANCES["turn"]
    """That a crop is turned by any angle."""
    zoom: Chance | None = None
    """That a crop is enlarged, up to twice."""
    colour: Chance = USUAL_CHANCES["colour"]
    """That an image of three bands gets another hue and saturation."""
    gps: Chance = 0.0
    """Of each of Sun et al.'s four changes to the fixes."""
    quadrant: Chance = 0.0
    """That a source loses a quarter of the crop."""
    regions: Chance = 0.0
    """That one source of a crop has gaps shaped like clouds."""
    look: Chance | None = None
    """That a crop keeps a radar's look direction, and is at most mirrored north to south."""
    speckle: Chance | None = None
    """That a SAR source gets another gain and more speckle."""

    def settled(self, sensors: Collection[str], *, any_size: bool = False) -> "Augment":
        """With each open chance the usual one where it suits the sensors and the target, else 0."""
        radar_leads = "sar" in sensors and "optical" not in sensors
        suits = {"look": radar_leads, "speckle": radar_leads, "zoom": any_size}
        left_open = [name for name, chance in self if chance is None]
        return self.model_copy(update={n: USUAL_CHANCES[n] * suits[n] for n in left_open})

    @field_validator("*", mode="before")
    @classmethod
    def _usual(cls, chance: object, info: ValidationInfo) -> object:
        return USUAL_CHANCES[str(info.field_name)] if chance is True else chance


class Regime(Options):
    """Ways to learn from unlabelled ground: three weights of losses, and two chances of mixing."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"), serialize_by_alias=True
    )

    mean_teacher: Weight = 0.0
    cross_pseudo: Weight = 0.0
    adversarial: Weight = 0.0
    classmix: Chance = 0.0
    """That an unlabelled crop gets the predicted target of another."""
    paste: Chance = 0.0
    """That an unlabelled crop gets the target of a labelled one."""

    def __bool__(self) -> bool:
        return any(amount for _, amount in self)

    @model_validator(mode="before")
    @classmethod
    def _read(cls, typed: Any) -> object:
        named = _by_name(typed or {}, tuple(USUAL_REGIMES), True)
        amounts = {name: USUAL_REGIMES[name] if a is True else a for name, a in named.items()}
        if amounts.get("mean-teacher") and amounts.get("cross-pseudo"):
            raise ValueError("expected mean-teacher or cross-pseudo, not both")
        mixes = amounts.get("classmix") or amounts.get("paste")
        if mixes and not (amounts.get("mean-teacher") or amounts.get("cross-pseudo")):
            amounts["mean-teacher"] = USUAL_REGIMES["mean-teacher"]  # Mixing needs pseudo-labels.
        return amounts


class Training(Options):
    crops: int = Field(8000, ge=1)
    """The budget, counted in crops of 256 x 256 pixels."""
    seed: int = Field(0, ge=0)
    batch_size: int = Field(8, ge=2)
    crop_size: int = Field(192, ge=64, multiple_of=32)
    optimiser: Literal["muon", "adamw", "adam"] = "muon"
    learning_rate: float = Field(2e-3, gt=0)
    pretrained_rate: Weight = 0.3
    """The learning rate of pretrained weights, as a share of that of fresh ones."""
    schedule: Literal["trapezoid", "constant"] = "trapezoid"
    loss: dict[Term, Weight] = Field(default_factory=lambda: dict(Preset().loss))  # type: ignore[arg-type]
    heads: dict[Head, Weight] = Field(default_factory=dict)
    """Heads besides the target's own, with the weights of their losses."""
    augment: Augment = Augment()
    regime: Regime = Regime()
    unlabelled: float = Field(0.5, gt=0, lt=1)
    """Under a regime, the share of each batch that is unlabelled. It counts in the budget."""
    start: Annotated[Paths, Field(max_length=1)] | None = None
    """A checkpoint to fine-tune."""

    @property
    def steps(self) -> int:
        return math.ceil(self.crops * (256 / self.crop_size) ** 2 / self.batch_size)

    def following(self, preset: Preset) -> "Training":
        """These settings, with the preset's wherever none was stated.

        A stated `loss` replaces the preset's; `heads` and `augment` change it entry by entry.
        """
        recipe = Training.model_validate(
            {"loss": dict(preset.loss), "heads": dict(preset.heads), **preset.recipe}
        ).model_dump()
        stated = self.model_dump(exclude_unset=True)
        merged = {key: recipe[key] | stated.get(key, {}) for key in ("heads", "augment")}
        return Training.model_validate(recipe | stated | merged)

    @field_validator("loss", mode="before")
    @classmethod
    def _read_loss(cls, loss: Any) -> object:
        terms = _by_name(loss, get_args(Term), 1.0)
        if not any(terms.values()):
            raise ValueError("expected a term with a weight above 0")
        return COMPANIONS.get(loss, {}) | terms if isinstance(loss, str) else terms

    @field_validator("heads", mode="before")
    @classmethod
    def _read_heads(cls, heads: Any) -> object:
        return _by_name(heads, get_args(Head), HEAD_WEIGHT)

    @field_validator("augment", mode="before")
    @classmethod
    def _read_augment(cls, augment: Any) -> object:
        is_read = isinstance(augment, Augment)
        return augment if is_read else _by_name(augment, tuple(USUAL_CHANCES), True)
