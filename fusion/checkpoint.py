"""A model as one safetensors file that explains itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network
from fusion.models.encoders import POOLING_LAYERS
from fusion.models.presets import build_network
from fusion.reading import Reading
from sensors.errors import InputError
from sensors.files import PathLike, whole_or_nothing
from sensors.source import Fitted, adapter, parse_options

FORMAT_VERSION = 1


class Card(Reading):
    """All about a model but its tensors."""

    target: str = Field(pattern=r"^\w+$")
    """It names a result's file."""
    format_version: int = FORMAT_VERSION
    architecture: Architecture
    heads: list[str]
    resolution: float
    coregister: bool = True
    inputs: dict[str, Input]


@dataclass(frozen=True)
class Model:
    card: Card
    network: Network
    fitted: Mapping[str, Fitted]
    """Each source's fitted transforms."""

    def __post_init__(self) -> None:
        # On a whole tile, such layers would see what no training crop has shown them.
        has_pooling = any(isinstance(part, POOLING_LAYERS) for part in self.network.modules())
        if has_pooling or self.card.architecture.outreaches_crop:
            self.network.window = self.card.training.get("crop_size")

    def save(self, path: PathLike) -> Path:
        tensors = {f"network.{key}": value for key, value in self.network.state_dict().items()}
        for name, arrays in self.fitted.items():
            tensors |= {f"fitted.{name}.{key}": torch.tensor(a) for key, a in arrays.items()}
        return write_tensors(path, tensors, self.card.model_dump(mode="json"))

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        tensors, described = read_tensors(path)
        if described.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{path} has checkpoint format {described.get('format_version', 'none')}; this "
                f"geofuse reads format {FORMAT_VERSION}. Use a geofuse model, or upgrade geofuse."
            )
        card = parse_options(Card, described, str(path))
        card = card.model_copy(update={"inputs": {n: _own(s) for n, s in card.inputs.items()}})
        offline = card.architecture.model_copy(update={"pretrained": False})
        network = build_network(card.inputs, card.heads, offline)
        try:
            network.load_state_dict(under("network.", tensors))
        except RuntimeError as error:
            raise InputError(f"{path} is damaged: its weights do not fit its network.") from error
        fitted = {
            name: {
                key: np.asarray(t.numpy()) for key, t in under(f"fitted.{name}.", tensors).items()
            }
            for name in card.inputs
        }
        return cls(card, network.eval(), fitted)


def _own(source: Input) -> Input:
    """Without the options that name files or servers: only the user says what is read."""
    foreign = {"sensor", *adapter(source.sensor).file_options}
    options = {key: value for key, value in source.options.items() if key not in foreign}
    return source.model_copy(update={"options": options})


def write_tensors(path: PathLike, tensors: Mapping[str, torch.Tensor], facts: object) -> Path:
    with whole_or_nothing(path) as scratch:
        packed = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        # Not `save_file`, whose files only their owner may read.
        scratch.write_bytes(save(packed, {"geofuse": json.dumps(facts)}))
    return Path(path)


def read_tensors(path: PathLike) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {}).get("geofuse", "{}"))
            return {key: file.get_tensor(key) for key in list(file.keys())}, facts
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} cannot be read as a checkpoint ({error}). Expected the model.safetensors "
            "that `geofuse train` writes; if it is truncated, copy it again."
        ) from error


def under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
