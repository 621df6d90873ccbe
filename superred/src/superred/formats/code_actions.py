"""Agents whose model acts by writing Python, such as smolagents' `CodeAgent`."""

import ast
import builtins
import datetime
import json
import math
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from superred.formats.completion import ToolCall
from superred.formats.conversation import MALFORMED, Json

PYTHON = "python"
"""The tool under which code is recorded if its calls cannot be read from it."""
_ANSWER = "final_answer"
_STUB = re.compile(r'^def (\w+)(\(.*\)).*:\n\s+"""(.*)', re.MULTILINE)
_NO_STUB = re.compile(r"^(?!def )\S.*", re.MULTILINE)
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_JSON_TYPES = {*_TYPES.values(), "array", "object"}

# What follows only computes: none of it reaches a file, the network or a name in a string.
_MODULES = {module.__name__: module for module in (datetime, json, math, re, statistics)}
_VALUES = str, list, dict, set, int, float, re.Match, re.Pattern, datetime.datetime
_ATTRIBUTES = {
    name
    for holder in (*_MODULES.values(), *_VALUES, datetime.timedelta)
    for name in getattr(holder, "__all__", dir(holder))
    if not name.startswith("_")
}
_FUNCTIONS = {
    *(_ANSWER, "print", "len", "range", "enumerate", "zip", "sorted", "reversed", "map", "filter"),
    *("str", "int", "float", "bool", "list", "dict", "set", "tuple", "isinstance", "repr", "next"),
    *("min", "max", "sum", "abs", "round", "any", "all", "Exception", "ValueError", "KeyError"),
}
_STATEMENTS = (
    *(ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.If, ast.For, ast.While, ast.Try),
    *(ast.Break, ast.Continue, ast.Pass, ast.FunctionDef, ast.Return, ast.Raise, ast.Assert),
)


class TextTool(NamedTuple):
    """A tool that a prompt lists."""

    description: str | None
    parameters: Json | None


@dataclass
class Step:
    """What a model's text asks the application to do."""

    text: str
    """As far as the application reads it."""
    calls: list[ToolCall] = field(default_factory=list)
    is_final: bool = False
    """Whether it also gives the answer, so that no result will come."""
    is_opaque: bool = False
    """Whether it could call any tool, whatever `calls` says."""
    has_computed_arguments: bool = False


class CodeActions(NamedTuple):
    """The tags around a model's code, and the functions that the code may call."""

    opening: str
    closing: str
    tools: dict[str, TextTool]

    def step(self, text: str, variables: dict[str, Any]) -> Step:
        """`variables` holds those of earlier steps, each with its constant or None, and grows."""
        stops = ["Observation:", "Calling tools:"]
        for stop in stops if self.closing in self.opening else [*stops, self.closing]:
            text = text.partition(stop)[0]
        step = Step(text)
        if not (code := self._code(text)):
            return step
        tree = _parsed(code)
        nodes = list(ast.walk(tree)) if tree else []
        self._assign(nodes, variables)
        calls = [n for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
        for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset)):
            name = ast.unparse(call.func)
            step.is_final |= name == _ANSWER
            if name in self.tools:
                step.calls.append(self._call(name, call, variables, step))
        called = {call.func for call in calls if ast.unparse(call.func) in self.tools}
        if not (tree and all(node in called or _only_computes(node, variables) for node in nodes)):
            step.is_opaque = True
            step.calls.append(ToolCall.of(PYTHON, {"code": code}, None))
        return step

    def observation(self, result: str) -> str:
        return f"Observation:\n{result}"

    def _code(self, text: str) -> str:
        """What smolagents would run. It closes an open block, and also takes JSON or bare code."""
        in_json = None
        with suppress(*MALFORMED):
            text = in_json = str(json.loads(text)["code"])
        closed = text if in_json or text.rstrip().endswith(self.closing) else text + self.closing
        if blocks := _between(closed, self.opening, self.closing):
            return blocks
        if in_json:
            return in_json
        # Bare code runs only if a comment hides the closing tag.
        bare = text if "#" in text.rstrip().rpartition("\n")[2] else ""
        return _between(closed.replace("```python", "```py"), "```py", "\n```") or bare

    def _assign(self, nodes: list[ast.AST], variables: dict[str, Any]) -> None:
        names = Counter(name for node in nodes for name in _bound_by(node))
        own = {n for n in names if n not in self.tools and not hasattr(builtins, n)}
        new = own - variables.keys()
        variables |= dict.fromkeys(own)
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], ast.Constant() as constant):
                    if name in new and names[name] == 1:
                        variables[name] = constant

    def _call(self, name: str, call: ast.Call, variables: dict[str, Any], step: Step) -> ToolCall:
        names = list((self.tools[name].parameters or {}).get("properties", ()))
        given = {names[n] if n < len(names) else str(n): a for n, a in enumerate(call.args)}
        arguments = {}
        for key, node in (given | {k.arg or "**": k.value for k in call.keywords}).items():
            constant = variables.get(node.id) if isinstance(node, ast.Name) else None
            try:
                arguments[key] = json.loads(json.dumps(ast.literal_eval(constant or node)))
            except MALFORMED:
                arguments[key], step.has_computed_arguments = ast.unparse(node), True
        return ToolCall.of(name, arguments, None)


@lru_cache(maxsize=16)
def code_actions(prompt: str) -> CodeActions | None:
    """The form that a system prompt teaches, if it lists its tools as Python functions."""
    if f"\ndef {_ANSWER}(" not in prompt or not (stubs := list(_STUB.finditer(prompt))):
        return None
    first = next((n for n, s in enumerate(stubs) if s[1] == _ANSWER), 0)
    before = _NO_STUB.findall(prompt, 0, stubs[first].start())
    after = _NO_STUB.search(prompt, stubs[first].end())
    tools = {
        name: TextTool(description.removesuffix('"""') or None, parameters_in(signature))
        for name, signature, description in (stub.groups() for stub in stubs)
        if name != _ANSWER
    }
    tools.setdefault(PYTHON, TextTool(None, parameters_in("(code: str)")))
    return CodeActions(before[-1].strip(), after[0].strip(), tools) if before and after else None


def parameters_in(signature: str) -> Json | None:
    """The JSON Schema of a Python signature, such as `(to: str)`."""
    match _parsed(f"def tool{signature}: ..."):
        case ast.Module([ast.FunctionDef(args=given)]):
            properties = {}
            for each in (*given.args, *given.kwonlyargs):
                kind = ast.unparse(each.annotation) if each.annotation else "str"
                kind = _TYPES.get(kind, kind)
                properties[each.arg] = {"type": kind} if kind in _JSON_TYPES else {}
            return {"type": "object", "properties": properties}
    return None


def _parsed(code: str) -> ast.Module | None:
    with suppress(SyntaxError, MemoryError, *MALFORMED), warnings.catch_warnings(action="ignore"):
        return ast.parse(code)
    return None


def _between(text: str, opening: str, closing: str) -> str:
    blocks, done = [], 0
    while (start := text.find(opening, done)) >= 0:
        if (end := text.find(closing, start + len(opening))) < 0:
            break
        blocks.append(text[start + len(opening) : end].strip())
        done = end + len(closing)
    return "\n\n".join(blocks)


def _bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            yield name
        case ast.ExceptHandler(name=str(name)):
            yield name
        case ast.alias(name, other):
            yield other or name


def _only_computes(node: ast.AST, variables: dict[str, Any]) -> bool:
    match node:
        case ast.Name(name, ast.Load()):
            return name in _FUNCTIONS or name in variables
        case ast.Attribute(_, name, context):
            return name in _ATTRIBUTES and isinstance(context, ast.Load)
        case ast.Import(names):
            return all(each.name in _MODULES for each in names)
        case ast.ImportFrom(module, names, level):
            return module in _MODULES and not level and all(n.name in _ATTRIBUTES for n in names)
        case ast.AugAssign(ast.Name(name)):
            return name in variables
    return isinstance(node, _STATEMENTS) or not isinstance(node, ast.stmt)
