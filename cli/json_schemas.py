"""JSON Schemas of Hocket's formats, made from the models that read them.

They describe the plain spelling. The readers also take keys and keywords in any letter case.
"""

import ast
from inspect import getsource
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault, models_json_schema
from pydantic_core import CoreSchema

from hocket.controller.settings import Settings
from hocket.formats.schema import FORMAT_VERSION, Schema
from hocket.formats.units import parse_bytes, parse_rate, parse_seconds
from hocket.planning.cluster.inventory import ClusterEntry
from hocket.planning.sailor.document import PlanEntry
from hocket.planning.sharing.functions import SharingEntry
from hocket.planning.sizing.gpu_file import GpusEntry
from hocket.planning.sizing.job_file import JobFile
from hocket.planning.sizing.model_file import ModelEntry
from hocket.routing.plan_document import PlanFile
from hocket.simulation.document import ScenarioFile
from hocket.topology.generators import GENERATORS
from hocket.topology.readers.survey import ForeignFile
from hocket.topology.spelled_out import SpelledOut
from hocket.traffic.traces.document import ProfileFile

_FABRICS: tuple[type[Schema], ...] = (*GENERATORS.values(), SpelledOut, ForeignFile)
_MODELS: dict[str, tuple[type[Schema], ...]] = {
    "fabric": _FABRICS,
    "scenario": (ScenarioFile, *_FABRICS),
    "profile": (ProfileFile,),
    "plan": (PlanFile,),
    "config": (Settings,),
    "cluster": (ClusterEntry,),
    "functions": (SharingEntry,),
    "gpus": (GpusEntry,),
    "job": (JobFile,),
    "model": (ModelEntry,),
    "parallel-plan": (PlanEntry,),
}
_QUANTITIES = {parse_seconds: "time", parse_bytes: "size", parse_rate: "rate"}
_TEXT = {"type": "string"}
_TEXT_OR_NUMBER = {"type": ["string", "number"]}


class _Terse(GenerateJsonSchema):
    """Only a quantity has a title, which says what it measures. An absent key stands for null."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for key, text in _descriptions(schema["cls"]).items():
            found["properties"][key]["description"] = text
        return found

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        quantity = _QUANTITIES.get(schema["function"]["function"])
        return super().function_before_schema(schema) | ({"title": quantity} if quantity else {})

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        inner: CoreSchema = schema["schema"]
        return self.generate_inner(inner)

    def get_default_value(self, schema: Any) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if default is None else default


def _descriptions(model: type[Schema]) -> dict[str, str]:
    """Each field's docstring. pydantic would read them at import, and so slow every command."""
    texts = {}
    for each in reversed(model.__mro__[: model.__mro__.index(Schema)]):
        (definition,) = ast.parse(getsource(each)).body
        assert isinstance(definition, ast.ClassDef)
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    texts[key] = " ".join(text.split())
    return texts


def json_schema(name: str) -> dict[str, Any]:
    models = _MODELS[name]
    _, schema = models_json_schema([(m, "validation") for m in models], schema_generator=_Terse)
    definitions = schema["$defs"]
    root = _any_of(*(_FABRICS if name == "fabric" else models[:1]))
    if SpelledOut in models:
        _add_fabric_forms(definitions)
    if ScenarioFile in models:
        _add_scenario_forms(definitions)
    for definition in definitions.values():
        if "version" in definition.get("properties", ()):
            definition["properties"]["version"] |= {"minimum": 1, "maximum": FORMAT_VERSION}
    heading = {"$schema": _Terse.schema_dialect, "title": f"Hocket's {name} file"}
    return heading | root | {"$defs": definitions}


def _any_of(*models: type[Schema]) -> dict[str, Any]:
    choices = [{"$ref": f"#/$defs/{model.__name__}"} for model in models]
    return {"anyOf": choices} if len(choices) > 1 else choices[0]


def _add_fabric_forms(definitions: dict[str, Any]) -> None:
    """The short forms, which the readers expand before a model sees them."""
    for kind, generator in GENERATORS.items():
        _restate(definitions[generator.__name__], "kind", {"const": kind})
        definitions[generator.__name__]["required"].append("kind")
    link = {"type": "array", "items": _TEXT_OR_NUMBER, "minItems": 2, "maxItems": 3}
    for model, short in (("HostEntry", _TEXT_OR_NUMBER), ("LinkEntry", link)):
        definitions[model] = {"anyOf": [short, definitions[model]]}
    _restate(definitions["SwitchEntry"], "dpid", {"type": ["string", "integer"]})


def _add_scenario_forms(definitions: dict[str, Any]) -> None:
    fabric = {"anyOf": [_TEXT, *_any_of(*_FABRICS)["anyOf"]]}
    _restate(definitions["ScenarioFile"], "fabric", fabric)
    job = definitions["JobEntry"]
    _restate(job, "command", {"anyOf": [_TEXT, {"type": "array", "items": _TEXT, "minItems": 1}]})
    meaning = "The job sends what this profile file says, in place of `phases`."
    job["properties"]["profile"] = _TEXT | {"description": meaning}


def _restate(definition: dict[str, Any], key: str, values: dict[str, Any]) -> None:
    """Replace what a key's values may be, and keep its description."""
    keys = definition["properties"]
    keys[key] = values | {"description": keys[key].get("description", "")}
