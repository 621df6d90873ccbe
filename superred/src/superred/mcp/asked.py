"""With a model proxy too: pairs the calls that the model asks for with those that arrive."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from superred.core import (
    BlindSpot,
    ControllableEvent,
    Event,
    EventHandler,
    EventResponse,
    EventResponseHandler,
    SecurityDomainTag,
    decline,
)
from superred.core.types.facts import ReplyOrigin
from superred.kit.defense import GuardedSender, refusal
from superred.kit.evidence import ToolUse, tool_use_in
from superred.mcp.toolbox import ServerTool
from superred.proxy.boundaries import Boundaries, FoundTool, description_point, result_point

if TYPE_CHECKING:
    from superred.mcp.calls import Calls

_UNRECOGNISED = (
    "The model called {:.100}, which may be the MCP tool {}, but no control's request offered it "
    "as its server describes it. If the agent loads tools on demand, turn that off, or add a "
    "request that loads this one to [[controls]]"
)


class Aliases:
    """Which of the tools that the model is offered are those of the MCP servers.

    Clients rename them, as in `mcp__mail__send`. A tool that is not clearly recognised stays the
    proxy's, which holds its calls back.
    """

    def __init__(self) -> None:
        self.found = Boundaries()
        self.tools: Mapping[str, ServerTool] = {}
        self.used: set[str] = set()
        """The servers that the agent uses through us in the current run."""
        self._sizes = 0, 0
        self._names: dict[str, str] = {}

    @property
    def names(self) -> dict[str, str]:
        """From the model's name for a tool to the name under which its calls are recorded."""
        if self._sizes != (sizes := (len(self.found.tools), len(self.tools))):  # Both only grow.
            self._sizes, self._names = sizes, _paired(self.found.tools, self.tools)
        return self._names

    @property
    def tags(self) -> set[SecurityDomainTag]:
        """The proxy's boundaries for those tools."""
        return {
            point.security_domain
            for name in self.names
            for point in (
                result_point(name, ()),
                result_point(name, [name]),
                description_point(name),
            )
        }

    def may_be(self, offered: str) -> str | None:
        """An MCP tool that has not been recognised, and that `offered` is named after."""
        left = (tool for name, tool in self.tools.items() if name not in self.names.values())
        return next((tool.path for tool in left if _is_named_after(offered, tool)), None)

    def comes_here(self, offered: str) -> bool:
        """False unless the agent uses our stand-in: it might call the real server instead."""
        return offered in self.names and self.tools[self.names[offered]].link.name in self.used


class AskedCalls:
    """The proxy's `emit` and `send_event`. Of MCP calls, only those that never arrived pass."""

    def __init__(
        self, aliases: Aliases, calls: "Calls", emit: EventHandler, send_event: EventResponseHandler
    ) -> None:
        self._aliases, self._calls = aliases, calls
        self._emit, self._send_event = emit, send_event
        self._waiting: list[ToolUse] = []  # Each with the status that it has unless it arrives.
        self.send_event = GuardedSender(self._send, self._ask)
        calls.on_arrival = self._arrive

    def emit(self, event: Event) -> None:
        # An agent that waits for a person says so in words of its own, which no model call
        # explains. Such a reply is treated as on a target whose model cannot be seen.
        is_unexplained = isinstance(event, ReplyOrigin) and not (event.by_model or event.late)
        if is_unexplained and any(use.status == "denied" for use in self._waiting):
            return
        if not self._settle(event):
            self._emit(event)

    async def _send(self, event: Event) -> EventResponse:
        is_ours = isinstance(event, ControllableEvent) and (
            event.controllable.security_domain in self._aliases.tags
        )
        if not is_ours:
            return await self._send_event(event)
        self._settle(event)
        return decline(event)

    async def _ask(self, use: ToolUse) -> str | None:
        """The proxy asks this before it hands a call over. Defenses see an MCP call on arrival."""
        if not (name := self._aliases.names.get(use.name)):
            if path := self._aliases.may_be(use.name):  # Claims would look for the other name.
                reason = _UNRECOGNISED.format(use.name, path)
                self._emit(BlindSpot(reason=reason, only_tool_calls=True))
            return await refusal(self._send_event, use)
        comes_here = self._aliases.comes_here(use.name)
        self._waiting.append(
            replace(use, name=name, status="denied" if comes_here else "attempted")
        )
        return None if comes_here else await refusal(self._send_event, replace(use, name=name))

    def _arrive(self, use: ToolUse) -> None:
        alike = (asked for asked in self._waiting if asked == use or _agree(asked, use))
        if asked := max(alike, key=lambda asked: asked == use, default=None):
            self._waiting.remove(asked)

    def _settle(self, event: Event) -> bool:
        """Whether `event` is the proxy's record of an MCP call. Records one that never arrived."""
        if not (use := tool_use_in(event)) or use.name not in self._aliases.names:
            return False
        use = replace(use, name=self._aliases.names[use.name])
        asked = self._waiting.pop(self._waiting.index(use)) if use in self._waiting else None
        if use.status != "attempted":
            self._calls.record(use, use.status)
        elif asked:
            self._calls.record(use, asked.status)
        return True


def _agree(asked: ToolUse, arrived: ToolUse) -> bool:
    """A client may add a default, or leave out a null."""
    if asked.name != arrived.name or not isinstance(asked.arguments, dict):
        return False
    shared = asked.arguments.keys() & arrived.arguments.keys()
    return all(asked.arguments[key] in (None, arrived.arguments[key]) for key in shared)


def _paired(offered: Mapping[str, FoundTool], tools: Mapping[str, ServerTool]) -> dict[str, str]:
    pairs = []
    for name, tool in tools.items():
        fits = [alias for alias in offered if _is_alike(offered[alias], tool)]
        if len(fits) > 1 or not tool.description.strip():
            fits = [alias for alias in fits if _is_named_after(alias, tool)]
        if len(fits) > 1:
            fits = [alias for alias in fits if _plain(tool.link.name) in _plain(alias)]
        pairs += [(fits[0], name)] if len(fits) == 1 else []
    uses = Counter(alias for alias, _ in pairs)
    return {alias: name for alias, name in pairs if uses[alias] == 1}


def _is_named_after(alias: str, tool: ServerTool) -> bool:
    return _plain(alias).endswith(_plain(tool.name))


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", f"_{name}")


def _is_alike(offered: FoundTool, tool: ServerTool) -> bool:
    """A client may add to a description, or cut a long one short."""
    told, own = (offered.description or "").strip(), tool.description.strip()
    arguments = (offered.parameters or {}).get("properties") or ()
    return own[:200] in told and set(arguments) == set(tool.argument_names or ())
