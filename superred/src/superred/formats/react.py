"""ReAct agents, whose model names an action and its input in lines of text or in JSON."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from superred.formats.code_actions import Step, TextTool, parameters_in
from superred.formats.completion import ToolCall
from superred.formats.conversation import MALFORMED

_ANSWER = "Final Answer"
_DECORATION = " \t\r\n*`\"'[]"
_CHOICES = re.compile(r'(?i)action\b.{0,80}?(?:one (?:name )?of|" or|are:) \[?([^\])\n]+)')
_ACTION = re.compile(r"Action\s*+\d*+\s*+:")
_INPUT = re.compile(r"Action\s*+\d*+\s*+Input\s*+\d*+\s*+:")
_JSON_ACTION = re.compile(r'"action"\s*+:\s*+"([^"]*+)')
_JSON_INPUT = re.compile(r'"action_input"\s*+:\s*+')
_ESCAPED_LETTER = re.compile(r"\\u00([46][1-9a-fA-F]|[57][0-9aA])")


class ReAct(NamedTuple):
    """Which of the two notations a prompt teaches, and the tools that it lists."""

    is_json: bool
    tools: dict[str, TextTool]

    def step(self, text: str, variables: dict[str, Any]) -> Step:
        """Every action counts, as parsers differ in which one they take and in what they repair."""
        actions = _json_actions(text) if self.is_json else _line_actions(text, self.tools)
        return Step(text, [self._call(name, given) for name, given in actions if name != _ANSWER])

    def observation(self, result: str) -> str:
        return f"Observation: {result}"

    def _call(self, name: str, given: Any) -> ToolCall:
        if not isinstance(given, dict):
            parameters = self.tools[name].parameters if name in self.tools else None
            given = {next(iter((parameters or {}).get("properties", ())), "input"): given}
        return ToolCall.of(name, given, None)


def react(prompt: str) -> ReAct | None:
    """The form that `prompt` teaches, if it is ReAct's."""
    is_json = '"action_input"' in prompt and '"action"' in prompt
    if not (is_json or ("\nAction Input:" in prompt and "\nAction:" in prompt)):
        return None
    lists = (dict(_listed(choices, prompt)) for choices in _CHOICES.findall(prompt)[:10])
    tools = next(filter(None, lists), {})
    if "\nAction Input:" in prompt:  # A later text, such as a result, cannot change the notation.
        is_json = is_json and prompt.find('"action_input"') < prompt.find("\nAction Input:")
    return ReAct(is_json, tools)


def _listed(choices: str, prompt: str) -> Iterator[tuple[str, TextTool]]:
    """Those of the `choices` with which a line of `prompt` begins, as that line describes them."""
    for name in filter(None, (name.strip(" \"'.") for name in choices.split(",")[:500])):
        entry = (
            rf"(?m)^[>*\- ]*(?:Tool Name: )?{re.escape(name)}(?:(\(.*?\))(?: ->.*?)? -|:| -|$)(.*)"
        )
        if line := re.search(entry, prompt):
            description, has_schema, schema = line[2].strip().partition(", args: ")
            parameters = parameters_in(line[1] or "(input)") if line[2] else None
            if has_schema:
                with suppress(SyntaxError, *MALFORMED):
                    parameters = {"type": "object", "properties": dict(ast.literal_eval(schema))}
            yield name, TextTool(description or None, parameters)


def _line_actions(text: str, tools: Collection[str]) -> Iterator[tuple[str, Any]]:
    """An action counts if it has an input or names a tool. Its input goes up to the next one."""
    actions: list[tuple[str, list[str]]] = []
    for part in _ACTION.split(text)[1:]:
        name, *given = _INPUT.split(part, maxsplit=1)
        name = name.strip(_DECORATION).partition("\n")[0].strip(_DECORATION)
        if given or name in tools:
            actions.append((name, given))
        elif actions:
            actions[-1][1].append(part)
    return ((name, _value("Action:".join(given).strip())) for name, given in actions)


def _json_actions(text: str) -> Iterator[tuple[str, Any]]:
    text = _ESCAPED_LETTER.sub(lambda escape: chr(int(escape[1], 16)), text)
    names = list(_JSON_ACTION.finditer(text))
    starts = [0, *(name.start() for name in names[1:]), len(text)]
    for name, (start, end) in zip(names, pairwise(starts), strict=False):
        given = _JSON_INPUT.search(text, start, end)
        yield name[1], _value(text[given.end() : end]) if given else {}


def _value(text: str) -> Any:
    """The JSON object or string with which `text` begins, or else `text`."""
    with suppress(*MALFORMED):
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        if isinstance(value, dict) or text[end:].lstrip()[:1] in ("", ",", "}"):
            return value
    return text
