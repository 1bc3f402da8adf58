"""The project file's JSON schema, for editors. It comes from the models that check the file."""

import ast
import inspect
import json
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from fusion.models.presets import PRESETS
from fusion.project_file import ProjectFile
from sensors.labels import Labels
from sensors.source import Options, adapter, adapters

Schema = dict[str, Any]
_SHORTHANDS = ["string", "boolean", "array", "null"]
_PATHS = {"type": ["string", "array"], "items": {"type": "string"}}


def schema_text() -> str:
    return json.dumps(project_schema(), indent=2) + "\n"


def project_schema() -> Schema:
    """With the options of every installed sensor. It allows all that `load_project` does."""
    sensors = {name: adapter(name) for name in sorted(adapters())}
    models: list[type[BaseModel]] = [ProjectFile, Labels, *sensors.values()]
    references, schema = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/definitions/{model}",
        schema_generator=_AsTyped,
    )
    definitions = schema["$defs"]

    def definition(model: type[BaseModel]) -> Schema:
        return definitions[references[model, "validation"]["$ref"].rpartition("/")[2]]

    for name, model in sensors.items():
        definition(model)["properties"]["sensor"] = {"const": name}
    for each in models:
        definition(each).pop("required")  # A dataset, or the training source, may supply them.
    source = {
        "type": "object",
        "properties": {"sensor": {"enum": list(sensors)}},
        "allOf": [
            {
                "if": {"properties": {"sensor": {"const": name}}, "required": ["sensor"]},
                "then": references[model, "validation"],
            }
            for name, model in sensors.items()
        ],
    }
    labels = {"anyOf": [_PATHS, references[Labels, "validation"], {"type": "null"}]}
    any_source = {"anyOf": [_PATHS, *(references[each, "validation"] for each in sensors.values())]}

    keys, test = definition(ProjectFile)["properties"], definitions["_TestSection"]["properties"]
    keys["dataset"] = keys["dataset"] | {"type": ["string", "null"]}
    keys["sources"]["additionalProperties"] = source
    test["sources"]["additionalProperties"] = any_source
    for entry in (keys["labels"], test["labels"], test["vectors"]):
        entry |= labels
    for amount in definitions["Regime"]["properties"].values():
        amount["type"] = ["number", "boolean"]
    names = {"enum": list(PRESETS)}
    definitions["Architecture"]["properties"]["name"] |= names
    keys["model"]["anyOf"] = [names, {"$ref": "#/definitions/Architecture"}]
    # A section whose lines are all commented out is empty.
    for key in ("cube", "test", "model", "training"):
        section = keys[key].pop("anyOf", None) or [{"$ref": keys[key].pop("$ref")}]
        keys[key]["anyOf"] = [*section, {"type": "null"}]
    whole_sources = {"additionalProperties": {"required": ["sensor", "path"]}}
    return {
        # The newest draft that the YAML support of all common editors knows.
        "$schema": "http://json-schema.org/draft-07/schema#",
        **definitions.pop(ProjectFile.__name__),
        "title": "A geofuse project",
        "if": {"not": {"required": ["dataset"]}},
        "then": {"required": ["sources"], "properties": {"sources": whole_sources}},
        "definitions": definitions,
    }


class _AsTyped(GenerateJsonSchema):
    """Pydantic describes values as they are after the validators that read users' shorthands."""

    def function_before_schema(self, schema: Any) -> Schema:
        strict = self.generate_inner(schema["schema"])
        if strict.get("type") == "array":  # One item will do for a list.
            return {"anyOf": [strict, strict["items"]]} if "items" in strict else strict
        if "enum" in strict:  # In any letter case.
            return {"anyOf": [strict, {"type": "string"}]}
        if strict.get("type") == "string":  # An EPSG code may be a number.
            return {"type": ["string", "integer"]}
        if strict.get("type") == "number":  # `true` stands for a usual value.
            return strict | {"type": ["number", "boolean"]}
        if strict.get("type") == "object":
            return strict | {"type": ["object", *_SHORTHANDS]}
        return {"anyOf": [strict, {"type": _SHORTHANDS}]}

    def tuple_schema(self, schema: Any) -> Schema:
        described = super().tuple_schema(schema)
        if "prefixItems" in described:
            described["items"] = described.pop("prefixItems")[0]
        return described

    def model_schema(self, schema: Any) -> Schema:
        described, model = super().model_schema(schema), schema["cls"]
        keys = self.resolve_ref_schema(described)["properties"]
        for name, text in _docstrings(model).items():
            if name in model.model_fields:
                keys[model.model_fields[name].alias or name]["description"] = text
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Pydantic can read these too, but would parse the sources whenever a sensor is imported."""
    found = {}
    for parent in (each for each in model.__mro__[::-1] if issubclass(each, Options)):
        body: Any = ast.parse(dedent(inspect.getsource(parent))).body[0]
        for declared, below in pairwise(body.body):
            match declared, below:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found
