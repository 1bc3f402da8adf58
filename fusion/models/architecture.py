"""The `model` section of a project file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from fusion.models.presets import PRESETS
from sensors.errors import suggest
from sensors.source import Options

FusionName = Literal[
    "gated", "gfm", "dem", "cffm", "afm", "attention", "sum", "concat", "early", "late"
]
ContextName = Literal["dilated", "d-block", "aspp", "strip", "se", "cbam", "non-local", "none"]


def _known(name: str) -> str:
    if name not in PRESETS:
        raise ValueError(f"expected a model's name. {suggest(name, PRESETS).rstrip('.')}")
    return name


class Architecture(Options):
    """A preset, which may have other defaults than these, and what is changed about it."""

    name: Annotated[str, AfterValidator(_known)] = "default"
    encoder: str | None = "resnet18.tv_in1k"
    """Any convolutional timm model, for imagery. `null` gives every source a thin encoder."""
    pretrained: bool = True
    width: int = Field(32, ge=4, le=256, multiple_of=4)
    """The decoder has 2, 3 and 4 times so many channels at strides 4, 8 and 16."""
    fusion: FusionName = "gated"
    context: ContextName = "dilated"
    """What widens the view at the coarsest scale."""
    shared: bool = True
    """Whether MSFANet's sources share their fusion weights."""

    @model_validator(mode="wrap")
    @classmethod
    def _with_preset_defaults(cls, typed: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(typed, dict) or str(typed.get("name")) not in PRESETS:
            return validate(typed)
        architecture = validate({**PRESETS[typed["name"]].options, **typed})
        # What the user did not state must not count as stated.
        architecture.model_fields_set.intersection_update(typed)
        return architecture

    @field_validator("encoder", "width", "fusion", "context", "shared")
    @classmethod
    def _applies(cls, value: Any, info: ValidationInfo) -> Any:
        name, key = info.data.get("name", "default"), str(info.field_name)
        options = PRESETS[name].options
        if key not in options and value != cls.model_fields[key].default:
            raise ValueError(f"expected no `{key}` for '{name}', which takes {', '.join(options)}")
        if value is None and name != "default":
            raise ValueError(f"expected a timm model for '{name}', such as {options[key]}")
        return value

    @property
    def outreaches_crop(self) -> bool:
        """Whether a layer pools its whole input, or has taps further apart than a crop is wide."""
        return (
            PRESETS[self.name].outreaches_crop
            or self.fusion in ("dem", "cffm")
            or self.context not in ("dilated", "none")
        )
