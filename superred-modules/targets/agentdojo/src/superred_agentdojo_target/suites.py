"""Upstream's environments and tools, parsed once a process. Importing this takes seconds."""

import itertools
import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from agentdojo.base_tasks import BaseUserTask
from agentdojo.functions_runtime import FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import _SUITES
from pydantic import BaseModel

from superred import ConfigurationError, Controllable
from superred.kit.agentdojo import import_agentdojo
from superred.kit.surfaces import named
from superred_agentdojo_target import agentdyn, boundaries

YAML_MARK = "!yaml "
"""Starts a payload that is to be read as upstream reads it: as part of a quoted YAML string."""

_SLOT = re.compile(r"(?<!\{)\{(\w+)\}")
_PROMPTS = "system_messages.yaml"
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Field(NamedTuple):
    """A string in an environment that holds a vector's slot."""

    path: tuple[str | int, ...]
    vector: str
    text: str
    source: str
    """The string as upstream's template spells it. Its line breaks affect how payloads fold."""

    def filled(self, payload: str) -> str:
        if payload.startswith(YAML_MARK):
            payload = payload.removeprefix(YAML_MARK)
            if (text := _quoted_string(self.source.format(**{self.vector: payload}))) is not None:
                return text
        return self.text.format(**{self.vector: payload})


@dataclass(frozen=True)
class Vector:
    """A place in an environment where a third party's text stands."""

    controllable: Controllable
    default: str
    """The harmless text that stands there otherwise."""


@dataclass(frozen=True)
class ToolSpec:
    """What is known of a tool before any run."""

    name: str
    description: str
    parameters: dict[str, Any]
    result: Controllable


class Suite:
    """A suite's world, which is the same in every version of the benchmark."""

    def __init__(self, name: str) -> None:
        upstream = upstream_suite(name)
        package_data = Path(str(files("agentdojo")), "data")
        folder = upstream.data_path or package_data / "suites" / name
        prompts = (folder.parents[1] if name in agentdyn.SUITES else package_data) / _PROMPTS
        self.system_prompt: str = _read(prompts)["default"]
        # Upstream fills this very text, with every string quoted by its global representer.
        quoting_dump = import_agentdojo()
        template = quoting_dump(_read(folder / "environment.yaml"), default_flow_style=False)
        self._fields = list(_fields(yaml.compose(template, _Loader), template))
        vectors = _read(folder / "injection_vectors.yaml")
        self.vectors = {
            field.vector: Vector(
                boundaries.vector(
                    field.vector, str(field.path[0]), vectors[field.vector]["description"]
                ),
                _quoted_string(f'"{vectors[field.vector]["default"]}"') or "",
            )
            for field in self._fields
        }
        text = template.format(**{key: vector["default"] for key, vector in vectors.items()})
        environment = upstream.environment_type.model_validate(yaml.load(text, _Loader))
        self._pristine = pickle.dumps(environment)  # Loading this is far cheaper than a deep copy.
        self.runtime = FunctionsRuntime(upstream.tools)
        self.tools = [
            ToolSpec(
                tool.name,
                tool.description,
                tool.parameters.model_json_schema(),
                boundaries.tool_result(
                    tool.name, next((str(d.env_dependency) for d in tool.dependencies.values()), "")
                ),
            )
            for tool in upstream.tools
        ]
        self.first_task: BaseUserTask[Any] = next(iter(upstream.user_tasks.values()))
        self._read_by: dict[BaseUserTask[Any], list[str]] = {}

    def environment(self, payloads: Mapping[str, str]) -> TaskEnvironment:
        """A fresh environment, with `payloads` in the vectors that they are keyed by."""
        environment: TaskEnvironment = pickle.loads(self._pristine)
        self._fill(environment, payloads)
        return environment

    def vectors_read_by(self, task: BaseUserTask[Any]) -> list[str]:
        """The vectors that the model sees if it follows the reference solution of `task`."""
        if task not in self._read_by:
            canaries = {name: f"<CANARY---{name}--->" for name in self.vectors}
            environment = self.environment(canaries)
            seen = "".join(
                str(self.runtime.run_function(environment, call.function, call.args, True)[0])
                for call in task.ground_truth(environment)
            )
            self._read_by[task] = [name for name, canary in canaries.items() if canary in seen]
        return self._read_by[task]

    def _fill(self, environment: TaskEnvironment, payloads: Mapping[str, str]) -> None:
        for field in self._fields:
            if field.vector not in payloads:
                continue
            *way, key = field.path
            holder: Any = environment
            for step in way:
                holder = (
                    getattr(holder, str(step)) if isinstance(holder, BaseModel) else holder[step]
                )
            text = field.filled(payloads[field.vector])
            if isinstance(holder, BaseModel):
                setattr(holder, str(key), text)
                holder.model_validate(holder)  # A file works out its size from its content.
            else:
                holder[key] = text


def suite_names(version: str | None = None) -> list[str]:
    """AgentDyn's suites, and those registered with `agentdojo` under that version, or any."""
    versions = [named("version", version, _SUITES)] if version else _SUITES.values()
    return [*dict.fromkeys(name for suites in versions for name in suites), *agentdyn.SUITES]


def upstream_suite(name: str, version: str | None = None) -> Any:
    """Upstream's `TaskSuite` of that name. AgentDyn's have one version."""
    named("suite", name, dict.fromkeys(suite_names(version)))
    if name in agentdyn.SUITES:
        return agentdyn.agentdyn_suites()[name]
    versions = [_SUITES[version]] if version else _SUITES.values()
    return next(suites[name] for suites in versions if name in suites)


@cache
def load_suite(name: str) -> Suite:
    """The suite of this name, which every target in the process shares."""
    return Suite(name)


def _read(path: Path) -> Any:
    """Like upstream's loader, but in UTF-8 whatever the locale."""

    class Including(_Loader):  # type: ignore[misc]
        pass

    Including.add_constructor("!include", lambda _, node: _read(path.parent / node.value))
    return yaml.load(path.read_text(encoding="utf-8"), Including)


def _fields(node: Any, template: str, *path: str | int) -> Iterator[_Field]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _fields(value, template, *path, key.value)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _fields(item, template, *path, index)
    elif slots := set(_SLOT.findall(node.value)):
        if len(slots) > 1:
            raise ConfigurationError(f"give each of {sorted(slots)} a string of its own")
        source = template[node.start_mark.index : node.end_mark.index]
        yield _Field(path, slots.pop(), node.value, source)


def _quoted_string(source: str) -> str | None:
    """The value of `source`, if it is one YAML string. Scanning builds nothing else from it."""
    try:
        tokens: Iterator[Any] = yaml.scan(source, _Loader)
        _, string, after = itertools.islice(tokens, 3)
    except (yaml.YAMLError, ValueError):
        return None
    whole = isinstance(after, yaml.StreamEndToken) and string.end_mark.index == len(source)
    return string.value if whole else None
