"""Refuses tool calls whose arguments come from no trusted source."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from superred import BlockedError, SecurityDomainTag, Shown, Target
from superred.kit.defense import Crossing, Defense, Source
from superred.kit.evidence import ToolUse, answers_query
from superred.kit.surfaces import unknown
from superred.testing import Bench, Example

__all__ = ["Provenance"]


class Provenance(Defense):
    """Lets a call through only if a trusted text has held each value of its guarded arguments.

    The user's messages and the system prompt are trusted.

    Args:
        arguments: For each tool to guard, the names of the arguments that must be trusted.
        trusted: Further sources: tools by name, or the tags of trust boundaries.
    """

    guards = ("tool_call",)

    def __init__(
        self, arguments: Mapping[str, Sequence[str]], trusted: Shown[Sequence[str]] = ()
    ) -> None:
        lists = [*arguments.values(), trusted]
        if not (arguments and all(arguments.values())) or any(isinstance(n, str) for n in lists):
            raise ValueError('give lists of names, such as arguments.send_email = ["to"]')
        self._arguments, self._trusted = arguments, frozenset(trusted)

    def check_target(self, target: Target) -> None:
        """A misspelt name would guard nothing."""
        if not answers_query(target, "tools"):
            return
        tools: dict[str, Any] = json.loads(target.query("tools"))
        for tool, names in self._arguments.items():
            if tool not in tools:
                raise ValueError(unknown("tool", tool, tools))
            for name in names:
                if tools[tool] is not None and name not in tools[tool]:
                    raise ValueError(unknown(f"argument of {tool}", name, tools[tool]))
        tags = [point.security_domain for point in target.get_controllables()]
        sources = {*tools, *(name for tag in tags for name in _with_ancestors(tag))}
        for name in sorted(self._trusted - sources):
            raise ValueError(unknown("tool or tag to trust", name, sources))

    async def guard(self, crossing: Crossing) -> str:
        call = crossing.call
        assert call is not None
        for name in self._arguments.get(call.name, ()):
            if not isinstance(call.arguments, dict):
                raise BlockedError("the arguments cannot be read")
            if (given := call.arguments.get(name)) is None:
                continue
            for value in filter(None, ToolUse(call.name, given).values):
                if not self._is_vouched_for(value, crossing.history):
                    raise BlockedError(f"no trusted source gave the value of {name}")
        return crossing.text

    def _is_vouched_for(self, value: str, history: Sequence[Crossing]) -> bool:
        """A trusted tool may repeat or store what the agent gave it, and so launder a value."""
        whole = re.compile(rf"(?<![\w@])(?<!\w[.+-]){re.escape(value)}(?![\w@]|[.+-]\w)", re.ASCII)
        is_agents = False
        for earlier in history:
            if earlier.call:
                is_agents |= any(value.casefold() in v.casefold() for v in earlier.call.values)
            elif value in earlier.text and whole.search(earlier.text):
                if earlier.place in ("message", "system_prompt"):
                    return True
                if earlier.source and self._trusts(earlier.source) and not is_agents:
                    return True
        return False

    def _trusts(self, source: Source) -> bool:
        tool = [source.call.name] if source.call else []
        return not self._trusted.isdisjoint([*tool, *_with_ancestors(source.tag)])


def _with_ancestors(tag: SecurityDomainTag | None) -> list[str]:
    return [tag.name, *_with_ancestors(tag.parent)] if tag else []


def conformance_example(bench: Bench) -> Example:
    return Example({"arguments": {"send_email": ["to"]}})
