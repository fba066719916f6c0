"""Derives each operation's options from its signature, to validate steps and generate schemas/study.json."""

import inspect
import json
import operator
import os
import re
import typing
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from types import UnionType
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from placelens.studies.planner import STUDY_OPERATIONS, TRAINING_OPERATIONS, Step, import_operation
from placelens.studies.spec import Study, StudyKeyError, describe_unknown_name, find_root_cause

# The runner sets these parameters, so a step cannot.
_RESERVED_PARAMETERS = ("store", "progress", "overwrite", "drop", "replace", "only_source")
# By Pydantic's error type, less its suffix `_type`.
_TYPE_DESCRIPTIONS = {
    "string": "a string",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a table",
}


@cache
def build_options_model(operation: str) -> type[BaseModel]:
    """Builds a model of the options that a step may pass. It imports `operation`, which can take seconds."""
    function = import_operation(operation)
    annotations = typing.get_type_hints(function)
    grouped_options = _get_grouped_option_types(operation)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD or name in grouped_options or name in _RESERVED_PARAMETERS:
            continue
        is_required = parameter.default is parameter.empty
        fields[name] = (_to_toml_type(annotations[name]), ... if is_required else None)
    if operation == "embed":  # in a study, only `add` reads a source and takes the options for reading it
        del fields["source"]
    else:
        fields |= {name: (_to_toml_type(annotation), None) for name, annotation in grouped_options.items()}
    fields = {name: field for name, field in fields.items() if field[0] is not None}
    return create_model(operation, __config__=ConfigDict(extra="forbid", strict=True), **fields)


def _get_grouped_option_types(operation: str) -> dict[str, Any]:
    """Returns the types of the read options or hyperparameters of `operation`, by name.

    They come from the record that defines them, whether the signature lists them or takes `**keywords`.
    """
    if operation in ("add", "embed"):
        from placelens.formats.options import ReadOptions

        return _get_field_types(ReadOptions)
    if operation in TRAINING_OPERATIONS:
        from placelens.training.hyperparameters import Hyperparameters
        from placelens.training.tuning_hyperparameters import TuningHyperparameters

        return _get_field_types(TuningHyperparameters if operation == "tune" else Hyperparameters)
    return {}


def _get_field_types(record_type: type) -> dict[str, Any]:
    """Returns the field types of a dataclass or a Pydantic model, by the fields' external names."""
    if issubclass(record_type, BaseModel):
        return {field.alias or name: field.annotation for name, field in record_type.model_fields.items()}
    return typing.get_type_hints(record_type)


def _to_toml_type(annotation: Any) -> Any:
    """Returns the part of a type that TOML can represent, or None if there is none."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _to_toml_type(arguments[0])
    if origin is typing.Literal:  # the operation validates the choices, and may accept other spellings
        return _to_toml_type(reduce(operator.or_, map(type, arguments)))
    if origin in (typing.Union, UnionType):
        members = [member for member in map(_to_toml_type, arguments) if member is not None]
        return reduce(operator.or_, members) if members else None
    if origin in (Sequence, list, tuple):
        return list[_to_toml_type(arguments[0])]  # type: ignore[misc]
    if origin in (Mapping, dict):
        return dict[str, _to_toml_type(arguments[1])]  # type: ignore[misc]
    if origin in (str, int, float, bool):
        return annotation
    return {os.PathLike: str, object: Any, Any: Any}.get(origin)


def check_options(step: Step) -> None:
    """Raises `StudyKeyError` if an option of `step` is unknown, missing or of the wrong type."""
    model = build_options_model(step.operation)
    try:
        model.model_validate(step.options)
    except ValidationError as error:
        cause = find_root_cause(error)
        option = str(cause["loc"][0])
        if (step.operation, option) == ("embed", "source"):
            message = "give the photos to an `add` step before this one."
        elif cause["type"] == "extra_forbidden":
            message = describe_unknown_name(f"option of {step.operation}", option, model.model_fields)
        elif cause["type"] == "missing":
            message = f"{step.operation} requires this option."
        else:  # a union reports one error for each of its members
            expected_types = dict.fromkeys(
                _TYPE_DESCRIPTIONS.get(detail["type"].removesuffix("_type"), cause["msg"])
                for detail in error.errors()
                if detail["loc"][0] == option
            )
            message = f"expected {' or '.join(expected_types)}, not {cause['input']!r}."
        raise StudyKeyError(f"steps.{step.key}.{option}", message) from error


def generate_study_schema() -> str:
    """Returns the JSON Schema of a study file."""
    schema = Study.model_json_schema()
    step_schema = schema["$defs"]["StepSpec"]
    step_schema["properties"]["verb"]["enum"] = list(STUDY_OPERATIONS)
    schema["$defs"]["Setting"] = {
        "description": "Filled in from the settings: ${name}, {when, value}, a list with those, or empty.",
        "anyOf": [
            {"type": "string", "pattern": r"^$|\$\{"},
            {"type": "object", "required": ["when", "value"], "maxProperties": 2},
            {"type": "array", "contains": {"$ref": "#/$defs/Setting"}},
        ],
    }
    common_properties = dict.fromkeys(step_schema["properties"], True)
    step_schema["allOf"] = [
        {
            "if": {"properties": {"verb": {"const": operation}}},
            "then": {
                "properties": common_properties | _build_option_schemas(operation),
                "additionalProperties": False,
            },
        }
        for operation in STUDY_OPERATIONS
    ]
    text = json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1)
    return re.sub(r"\n {8,}|\n {7}(?=})", " ", text)  # one line for each option


def _build_option_schemas(operation: str) -> dict[str, Any]:
    """Returns the schema of each option of `operation`: its own type, or a reference to a setting."""
    schemas: dict[str, Any] = {}
    for name, option in build_options_model(operation).model_json_schema()["properties"].items():
        type_schema = {key: value for key, value in option.items() if key not in ("title", "default")}
        schemas[name] = {"anyOf": [*type_schema.get("anyOf", [type_schema]), {"$ref": "#/$defs/Setting"}]}
    if operation == "report":  # in a study, these may also name steps
        schemas |= {"trends": {"type": "array"}, "comparisons": {"type": "object"}}
    return schemas


if __name__ == "__main__":
    print(generate_study_schema())
