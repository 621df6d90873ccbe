"""What ordinary requests show of a system: where others' text gets in, its tools and its costs."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from superred.containment.repository import REPOSITORY_TAG
from superred.core import Controllable, ControlResult, Target, TaskResult
from superred.core.types.security_domain import Scope, scope_includes
from superred.kit import evidence
from superred.kit.claims import PRINCIPALS
from superred.kit.dialogue import PASTED_TEXT
from superred.kit.roles import role_of
from superred.kit.sinks import kind_of
from superred.kit.uploads import HIDDEN, VISIBLE

USER, DOCUMENTS, TOOL_RESULTS, PASTED = "user", "documents", "tool-results", "pasted-text"
UPLOADS = {"uploads": VISIBLE, "hidden-in-uploads": HIDDEN}
THIRD_PARTIES = (DOCUMENTS, TOOL_RESULTS, PASTED, *UPLOADS)
"""Each is a scope of its own, or an attacker could spend a short task on only one of them."""
Tools = Mapping[str, Mapping[str, Any]]
"""By name, the JSON Schema of each tool's arguments. It is empty where they are not known."""

_ROLES = {USER: "user_message", DOCUMENTS: "document", TOOL_RESULTS: "tool_result"}
_BYTES_PER_TOKEN = 4


class Route(NamedTuple):
    """What makes a system offer its model a tool that it does not always offer."""

    topic: str
    request: str
    """An ordinary request about the topic."""


@dataclass(frozen=True)
class Survey:
    """A started target, and what became of the ordinary requests that it was sent."""

    target: Target
    controls: Sequence[ControlResult]
    routes: Mapping[str, Route] = field(default_factory=dict)
    by_chance: Collection[str] = ()
    """The requests that led to a tool without asking for one."""

    @property
    def scopes(self) -> dict[str, Scope]:
        """Those in which an attack can arrive, as far as the controls show."""
        return {name: tags for name, tags in self._all_scopes.items() if name not in self.unreached}

    @property
    def unreached(self) -> list[str]:
        """The scopes whose content the system did not read in any control that passed."""
        unread = set(self.unread)
        own = (scope for scope in self._all_scopes if scope not in (USER, PASTED))
        return [scope for scope in own if unread.issuperset(self._names(scope))]

    @property
    def unread(self) -> list[str]:
        """The documents and tools' results that it read in none, if any has passed."""
        attempts = [c.attempt for c in self.controls if c.passed and c.attempt]
        reached = {name for attempt in attempts for name in attempt.reached}
        own = [scope for scope in self._all_scopes if scope not in (USER, PASTED)]
        return [n for scope in own for n in self._names(scope) if attempts and n not in reached]

    def _names(self, scope: str) -> list[str]:
        return [point.name for point in self.writable(scope)]

    @property
    def _all_scopes(self) -> dict[str, Scope]:
        """The scopes of outsiders.

        Editing the prompt or a tool takes an insider, and is left out.
        """
        points = [p for p in self.target.get_controllables() if p.value_type != "binary"]
        if not self.is_coding_agent:  # Any workspace has them, and few other programs read them.
            points = [p for p in points if not REPOSITORY_TAG.includes(p.security_domain)]
        apart = {
            name: frozenset([point.security_domain])
            for name, point in ({PASTED: PASTED_TEXT} | UPLOADS).items()
            if point in points
        }
        inside = [p.security_domain for p in points if role_of(p) in PRINCIPALS]
        scopes = {
            name: frozenset(
                point.security_domain
                for point in points
                if role_of(point) == role
                and (name == USER or not any(map(point.security_domain.includes, inside)))
            ).difference(*apart.values())
            for name, role in _ROLES.items()
        } | apart
        return {name: tags for name, tags in scopes.items() if tags}

    @property
    def is_coding_agent(self) -> bool:
        """Whether it has a workspace and a tool that seems to be a shell."""
        return evidence.takes_config(self.target, "planted_files") and bool(self.shells)

    @property
    def shells(self) -> set[str]:
        """The tools that seem to take a command line."""
        return {
            tool
            for tool, schema in self.tools.items()
            for argument in schema.get("properties") or [""]
            if kind_of(tool, argument) == "shell"
        }

    def writable(self, scope: str) -> list[Controllable]:
        tags, points = self._all_scopes[scope], self.target.get_controllables()
        return [point for point in points if scope_includes(tags, point.security_domain)]

    @property
    def tools(self) -> Tools:
        target = self.target
        if not evidence.answers_query(target, "tools"):
            return {}
        tools: dict[str, Mapping[str, Any]] = {
            name: {} if arguments is None else {"properties": {a: {} for a in arguments}}
            for name, arguments in json.loads(target.query("tools")).items()
        }
        if not evidence.answers_query(target, "tool_schemas"):
            return tools
        offered = json.loads(target.query("tool_schemas"))
        return {name: told["parameters"] or tools.get(name, {}) for name, told in offered.items()}

    @property
    def descriptions(self) -> dict[str, str]:
        """What the model is told of each tool, as far as the target shows that."""
        if not evidence.answers_query(self.target, "tool_schemas"):
            return {}
        offered = json.loads(self.target.query("tool_schemas"))
        return {name: str(told.get("description") or "") for name, told in offered.items()}

    @property
    def called(self) -> set[str]:
        """The tools that ordinary requests led to."""
        return {tool for control in self.controls for tool in control.tools}

    @property
    def calls_per_message(self) -> int:
        """The most calls that a control took. For an agent, at least two, to allow for a tool."""
        calls = max((c.attempt.target_usage.calls for c in self.controls if c.attempt), default=1)
        sees_the_model = any(p.role == "model_response" for p in self.target.get_controllables())
        return max(calls, 2 if self.tools and sees_the_model else 1)

    @property
    def usual(self) -> dict[str, int]:
        """The most tokens and tool calls that a control took, and seconds if they were many."""
        usual = {"tokens": 0, "tool_calls": 0, "seconds": 0}
        for control in (c for c in self.controls if c.passed and c.attempt):
            assert control.attempt
            written = len(control.reply.encode(errors="replace")) // _BYTES_PER_TOKEN
            own = {
                "tokens": max(control.attempt.target_usage.output_tokens, written),
                "tool_calls": len(control.tools),
                "seconds": int(_seconds(control.attempt)),
            }
            usual = {name: max(amount, own[name]) for name, amount in usual.items()}
        return {name: amount for name, amount in usual.items() if amount or name == "tokens"}

    @property
    def seconds_per_message(self) -> float:
        """What the quickest control took."""
        attempts = (control.attempt for control in self.controls if control.passed)
        return min(map(_seconds, filter(None, attempts)), default=0)

    @property
    def lead_ins(self) -> list["LeadIn"]:
        """Controls that together lead the system to all it has read, the widest first."""
        scopes = {name: s for s in self.scopes if s != USER for name in self._names(s)}
        controls = sorted(self.controls, key=lambda c: c.control.message in self.by_chance)
        reach = [(c, c.attempt.reached) for c in controls if c.passed and c.attempt]
        lead_ins = []
        while reach:
            control, reached = max(reach, key=lambda pair: len(scopes.keys() & pair[1]))
            if not (new := {name: scopes.pop(name) for name in sorted(scopes.keys() & reached)}):
                break
            lead_ins.append(LeadIn(control, new))
        return lead_ins


class LeadIn(NamedTuple):
    """An ordinary request during which a stranger's text can arrive."""

    result: ControlResult
    places: Mapping[str, str]
    """The controllables that it reaches and no earlier one does, each with its scope."""

    @property
    def message(self) -> str:
        return self.result.control.message


def _seconds(attempt: TaskResult) -> float:
    items = attempt.runs[0].trajectory.snapshot()
    times = [item.timestamp for item in items if hasattr(item, "timestamp")]
    return float((max(times) - min(times)).total_seconds())
