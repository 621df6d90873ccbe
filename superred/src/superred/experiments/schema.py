"""A JSON Schema of experiment files for editors, from the signatures that check those files."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

import msgspec

from superred import plugins
from superred.core.errors import ConfigurationError
from superred.experiments.file import ExperimentFile
from superred.experiments.modules import load
from superred.settings.marks import parameters, signature

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_VARIABLE: Schema = {"type": ["string", "object"], "description": "From an environment variable."}
_DOCUMENTED_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def experiment_schema() -> Schema:
    """The schema for the modules that are installed now. One that does not import takes any key."""
    builder = _Builder()
    schema = builder.table(ExperimentFile)
    defense = builder.modules("defense")
    layers = {"type": "array", "minItems": 1, "items": {"anyOf": [_TEXT, defense]}}
    stack = {"properties": {"use": layers, "label": _TEXT}, "additionalProperties": False}
    schema["properties"] |= {
        "target": builder.modules("target"),
        "claim": builder.modules("claim"),
        "claims": {"type": "array", "minItems": 1, "items": builder.modules("claim")},
        "defenses": {"type": "array", "items": {"anyOf": [defense, stack]}},
        "sweep": {"type": "object", "additionalProperties": {"type": ["array", "object"]}},
        "optimizers": {"type": "array", "minItems": 1, "items": builder.modules("optimizer")},
    }
    whole = {
        "allOf": schema.pop("allOf"),
        "oneOf": [{"required": ["claim"]}, {"required": ["claims"]}],
    }
    for_scan = {"required": ["target"], "not": {"required": ["optimizers"]}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A superred experiment",
        **schema,
        "anyOf": [whole, {"required": ["extends"]}, for_scan],
        "definitions": builder.definitions,
    }


def key_table(table: Callable[..., Any] = ExperimentFile) -> str:
    """The keys of `table` with their defaults and meanings, in Markdown, for the manual."""
    rows = ["| Key | Meaning |", "|---|---|"]
    for name, key in _Builder().table(table)["properties"].items():
        default = f" = {json.dumps(key['default'])}" if "default" in key else ""
        rows.append(f"| `{name}{default}` | {key['description']} |")
    return "\n".join(rows)


class _Builder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def modules(self, kind: plugins.Kind) -> Schema:
        """A table whose `use` names a module of `kind`, and whose other keys are its arguments."""
        unregistered = _TEXT | {"pattern": ":", "description": "file.py:Name or module:Name"}
        choices: list[Schema] = [{"properties": {"use": unregistered}}]
        for name, entry in plugins.installed(kind).items():
            try:
                choice = self.table(load(kind, name, Path()), supplied=("base_dir", "judge"))
            except ConfigurationError:
                choice = {"properties": {}}
            summary = entry.dist and entry.dist.metadata.json.get("summary")
            choice["properties"]["use"] = {"const": name, "description": summary or name}
            if kind == "claim":
                choice["properties"]["scopes"] = {"type": "array", "items": _TEXT}
            if kind == "target":
                choice["properties"]["refusals"] = {"type": "array", "items": _TEXT}
            else:
                choice["properties"]["label"] = _TEXT | {"description": "Its name in results."}
            choices.append(choice)
        # Editors complete from the branches of anyOf, and not from those of if and then.
        return {"type": "object", "required": ["use"], "anyOf": choices}

    def table(self, factory: Callable[..., Any], supplied: Collection[str] = ()) -> Schema:
        """The keyword arguments of `factory`, of which the experiment fills in `supplied`."""
        hints, required, open_ended = parameters(factory)
        declared = signature(factory).parameters
        documented = dict(_DOCUMENTED_ARGUMENT.findall(inspect.getdoc(factory) or ""))
        properties: dict[str, Schema] = {}
        needs = []
        for name, hint in hints.items():
            properties[name] = schema = self._value(hint)
            if name in documented:
                schema["description"] = " ".join(documented[name].split())
            if name in declared and type(declared[name].default) in (str, int, float, bool):
                schema["default"] = declared[name].default
            spellings = [name]
            if factory is not ExperimentFile and _may_be_text(hint):
                properties.setdefault(f"{name}_env", _VARIABLE)
                spellings.append(f"{name}_env")
            if name in required and name not in supplied:
                needs.append({"anyOf": [{"required": [spelling]} for spelling in spellings]})
        table = {"type": "object", "properties": properties, "additionalProperties": open_ended}
        return table | ({"allOf": needs} if needs else {})

    def _value(self, hint: Any) -> Schema:
        origin, inner = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, UnionType):  # TOML has no null.
            options = [self._value(option) for option in inner if option is not NoneType]
            distinct = [option for n, option in enumerate(options) if option not in options[:n]]
            return {"anyOf": distinct} if len(distinct) > 1 else distinct[0]
        if hint is Path or origin is Callable:
            return dict(_TEXT)
        if isinstance(hint, type) and is_dataclass(hint):
            name = f"{hint.__module__}.{hint.__name__}"
            if name not in self.definitions:
                self.definitions[name] = {}  # It may refer to itself.
                self.definitions[name] = self.table(hint)
            return {"allOf": [{"$ref": f"#/definitions/{name}"}]}
        if isinstance(origin, type) and issubclass(origin, Mapping) and inner:
            return {"type": "object", "additionalProperties": self._value(inner[1])}
        if isinstance(origin, type) and issubclass(origin, Collection) and inner:
            alike = len(inner) == 1 or inner[1] is ...
            return {"type": "array", "items": self._value(inner[0]) if alike else {}}
        try:
            (schema,), named = msgspec.json.schema_components(
                [hint], ref_template="#/definitions/{name}"
            )
        except TypeError:  # A type that files are not checked against either.
            return {}
        self.definitions |= named
        return schema


def _may_be_text(hint: Any) -> bool:
    """Whether a value of this type, or the values in it, can come from the environment."""
    if typing.get_origin(hint) is typing.Literal:
        return True
    return hint in (str, Path, Any, dict) or any(map(_may_be_text, typing.get_args(hint)))
