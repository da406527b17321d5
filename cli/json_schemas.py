"""JSON Schemas of Hocket's formats, made from the models that read them.

They describe the plain spelling. The readers also take keys and keywords in any letter case.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault, models_json_schema
from pydantic_core import CoreSchema

from hocket.controller.settings import Settings
from hocket.formats.schema import FORMAT_VERSION, Schema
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
    "functions": (SharingEntry,),
    "gpus": (GpusEntry,),
    "job": (JobFile,),
    "model": (ModelEntry,),
    "parallel-plan": (PlanEntry,),
}
_TEXT = {"type": "string"}
_TEXT_OR_NUMBER = {"type": ["string", "number"]}


class _Terse(GenerateJsonSchema):
    """Without titles, and with an absent key in place of a null."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        inner: CoreSchema = schema["schema"]
        return self.generate_inner(inner)

    def get_default_value(self, schema: Any) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if default is None else default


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
        definitions[generator.__name__]["properties"]["kind"] = {"const": kind}
        definitions[generator.__name__]["required"].append("kind")
    link = {"type": "array", "items": _TEXT_OR_NUMBER, "minItems": 2, "maxItems": 3}
    for model, short in (("HostEntry", _TEXT_OR_NUMBER), ("LinkEntry", link)):
        definitions[model] = {"anyOf": [short, definitions[model]]}
    definitions["SwitchEntry"]["properties"]["dpid"] = {"type": ["string", "integer"]}


def _add_scenario_forms(definitions: dict[str, Any]) -> None:
    fabric = {"anyOf": [_TEXT, *_any_of(*_FABRICS)["anyOf"]]}
    definitions["ScenarioFile"]["properties"]["fabric"] = fabric
    job = definitions["JobEntry"]["properties"]
    job |= {"profile": _TEXT, "command": {"anyOf": [_TEXT, job["command"]]}}
