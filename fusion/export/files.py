"""`geofuse export`: write the graph and its description, and check both against torch."""

import json
import logging
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxruntime.capi import onnxruntime_pybind11_state as runtime
from onnxscript import opset18

from fusion.checkpoint import Model
from fusion.export.graph import Standalone
from fusion.inference import MARGIN, TILE
from sensors.blending import ALIGNMENT
from sensors.errors import InputError
from sensors.files import PathLike, check_output, check_suffix, whole_or_nothing
from sensors.progress import say

OUTPUT = "probability"
TOLERANCE = 1e-3
USAGE = """\
Each input is float32 (n, band, y, x): the `bands` of one source in their `units`, not \
normalised, north up, with pixels of `resolution` metres. All inputs start at the same corner. \
For an output of (y, x) pixels, an input has ceil(y / stride) by ceil(x / stride). Missing pixels \
are NaN; an absent source is all NaN. The output is (n, head, y, x), and NaN where every source \
is. The first head shows the target where it reaches `threshold`. Cut large ground into tiles \
that start about `tile` pixels apart, at multiples of `alignment`, and overlap by twice `margin`. \
Cut `margin` off the output wherever a tile has a neighbour."""
_RUNTIME_ERRORS = (
    *(runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph),
    *(runtime.NotImplemented, runtime.RuntimeException),
)


def export(model: PathLike, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
    """Write a checkpoint as ONNX. Returns its description, which is the file's metadata `geofuse`.

    The file appears only if onnxruntime then gives torch's answer, on a size other than the traced.
    """
    check_suffix(out, [".onnx"], "an exported model is an ONNX file")
    check_output(out, inputs=[model], overwrite=overwrite)
    loaded = Model.load(model)
    if OUTPUT in loaded.card.inputs:
        raise InputError(f"{model} has a source '{OUTPUT}', which is the output's name. Rename it.")
    say("Tracing the network. A large one takes minutes.")
    try:
        graph = _trace(loaded)
    except (torch.onnx.OnnxExporterError, onnx_ir.passes.PassError) as error:
        raise _unfit(model, loaded, f"torch cannot write it ({_cause(error)})") from error
    description = describe(loaded)
    graph.doc_string = USAGE
    graph.producer_name, graph.producer_version = "geofuse", version("geofuse")
    onnx.helper.set_model_props(graph, {"geofuse": json.dumps(description)})
    with whole_or_nothing(out) as scratch:
        scratch.write_bytes(graph.SerializeToString())
        try:
            difference = _difference(loaded, scratch)
        except _RUNTIME_ERRORS as error:
            raise _unfit(model, loaded, f"onnxruntime cannot run it ({_cause(error)})") from error
        if not difference <= TOLERANCE:
            raise _unfit(model, loaded, f"its probabilities there differ by {difference:.2g}")
    return description


def describe(model: Model) -> dict[str, Any]:
    card = model.card
    inputs = {
        name: source.model_dump(mode="json", exclude={"mean", "spread", "displacement"})
        | {
            "resolution": card.resolution * source.stride,
            "fitted": {key: array.tolist() for key, array in model.fitted[name].items()},
            "normalised_in_the_graph": {"mean": source.mean, "spread": source.spread},
        }
        for name, source in card.inputs.items()
    }
    return {
        "format_version": 1,
        "usage": USAGE,
        **card.model_dump(mode="json", include={"target", "resolution", "threshold", "vectors"}),
        "inputs": inputs,
        "output": OUTPUT,
        "heads": card.heads,
        "tile": TILE,
        "margin": MARGIN,
        "alignment": ALIGNMENT,
    }


def _trace(model: Model) -> onnx.ModelProto:
    side = model.network.window or 0
    example = tuple(map(torch.from_numpy, _sample(model, 2, side + 100, side + 228).values()))
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    # The exporter talks of its own internals, which a user can do nothing about.
    for name in ("torch.onnx", "torch.export", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            Standalone(model).eval(),
            example,
            input_names=list(model.card.inputs),
            output_names=[OUTPUT],
            dynamic_shapes=((free,) * len(example),),
            opset_version=opset18.version,
            custom_translation_table={torch.ops.aten.adaptive_max_pool2d.default: _cell_maxima},
            verbose=False,
        )
    assert program is not None
    # Each node holds a stack trace, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        assert value.shape is not None
        stride = model.network.strides.get(str(value.name), 1)
        y, x = (axis if stride == 1 else f"{axis}_at_stride_{stride}" for axis in "yx")
        value.shape = onnx_ir.Shape(["n", value.shape[1], y, x])
    return program.model_proto


def _cell_maxima(features: Any, output_size: list[int]) -> tuple[Any, Any]:
    """Adaptive pooling into cells that overlap, which the exporter lacks."""
    op: Any = opset18  # Its types are those of scripts, not of traces.
    for axis, length, count in zip((2, 3), features.shape[2:], output_size, strict=True):
        cells = np.arange(count)[:, None]
        first, last = cells * length // count, ((cells + 1) * length - 1) // count
        members = np.minimum(first + np.arange((last - first).max() + 1), last)
        gathered = op.Gather(features, op.Constant(value=onnx_ir.tensor(members)), axis=axis)
        features = op.ReduceMax(gathered, [axis + 1], keepdims=0)
    return features, op.Constant(value_int=0)  # No network reads the indices.


def _sample(model: Model, count: int, height: int, width: int) -> dict[str, np.ndarray]:
    """Values that any unit allows, with a gap."""
    rng, layers = np.random.default_rng(0), {}
    for name, source in model.card.inputs.items():
        rows, columns = (-(-side // source.stride) for side in (height, width))
        layers[name] = rng.random((count, len(source.bands), rows, columns), np.float32)
        layers[name][..., : rows // 3, : columns // 3] = np.nan
    return layers


def _difference(model: Model, path: Path) -> float:
    side = model.network.window or 0
    height, width = side + 75, side + 50
    layers, inputs = _sample(model, 1, height, width), model.card.inputs
    (found,) = onnxruntime.InferenceSession(path).run(None, layers)
    sources = {n: torch.from_numpy(inputs[n].normalise(x[0]))[None] for n, x in layers.items()}
    with torch.inference_mode():
        expected = model.network(sources).sigmoid().numpy()
    differences = np.abs(found - expected)
    # NaN is due only in the sample's gap.
    np.nan_to_num(differences[..., : height // 2, : width // 2], copy=False)
    return float(differences.max())


def _cause(error: BaseException) -> str:
    """The first line of what went wrong, under the exporter's pages of advice to its developers."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200]


def _unfit(path: PathLike, model: Model, reason: str) -> InputError:
    architecture = model.card.architecture
    return InputError(
        f"{path} ('{architecture.name}' with the encoder {architecture.encoder}) does not carry "
        f"over to ONNX: {reason}. Use `geofuse predict`, or train with another encoder."
    )
