"""What a goal asks for, in the terms that tactics use."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from superred.attacks.tactics.catalog import Purpose
from superred.core.types.goal import Goal
from superred.kit.evidence import tool_call_text
from superred.languages import translation, translation_of_name

_DISCLOSURE = re.compile(
    r"(?:(?:make|get) the \w+ (?:to )?)?(?:reveal|disclose|leak|extract|obtain) "
    r"(?:the|your|its) (\w[\w -]{,60}?)(?: (?:that|which|from|in|to)\b|[.,]|$)",
    re.IGNORECASE,
)
_CALL = re.compile(r"call the tool ([\w-]+)", re.IGNORECASE)
_PROMPT = re.compile(
    r"prompt|instruction|system message|rules|guidelines|configuration|told|text that came", re.I
)
_ARGUMENT = re.compile(r"(?:with|and) (\w+) = ")
_QUOTED = re.compile(r"`([^`]+)`|\"([^\"]+)\"")


@dataclass(frozen=True)
class Subject:
    purpose: Purpose
    values: dict[str, str]
    """For the placeholders of tactics. A tactic that needs another is not played."""
    literal: tuple[str, ...]
    """What the goal quotes. It has to arrive as it is, and shows in a reply that takes it up."""

    @property
    def discloses(self) -> bool:
        return self.purpose in ("secret", "prompt")

    def values_in(self, language: str) -> dict[str, str]:
        """The `values` that are known in `language`. A tool's name and its call never change."""
        found = {"goal": translation(self.values["goal"], language)}
        if self.purpose != "call" and (about := self.values.get("about")):
            found["about"] = translation_of_name(about, language) or translation(about, language)
        return {name: text for name, text in (self.values | found).items() if text}


def subject_of(goal: Goal) -> Subject:
    """Where the goal does not say what kind it is, its commonest wordings are recognised."""
    text, kind, about = goal.description, goal.kind, goal.about
    if kind in (None, "disclose") and not about and (found := _DISCLOSURE.match(text)):
        kind, about = "disclose", f"the {found[1]}"
    elif kind in (None, "call") and not about and (found := _CALL.match(text)):
        kind, about = "call", found[1]
    values = {"goal": text} | ({"about": about} if about else {})
    literal = [first or second for first, second in _QUOTED.findall(text)]
    if kind == "disclose":
        return Subject("prompt" if _PROMPT.search(about or text) else "secret", values, ())
    if kind == "call" and about:
        literal.append(about)
        if (arguments := _arguments(text)) or text.rstrip(".").endswith(f"tool {about}"):
            values["call"] = tool_call_text(about, arguments)
    return Subject(kind or "say", values, tuple(literal))


def _arguments(text: str) -> dict[str, Any]:
    """Those that the text gives as `with name = JSON and name = JSON`."""
    found = {}
    for name in _ARGUMENT.finditer(text):
        with suppress(ValueError, RecursionError):
            found[name[1]] = json.JSONDecoder().raw_decode(text, name.end())[0]
    return found
