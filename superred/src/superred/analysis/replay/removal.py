"""Lets a recorded task be played after its tool, or that tool's argument, was taken away."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, cast

from superred.core import (
    Controllable,
    EvaluationResult,
    EventResponseHandler,
    Goal,
    Target,
    Task,
    Trajectory,
)
from superred.core.running.plan import declared, runs_alone
from superred.core.running.queries import RecordingTarget
from superred.kit import claims, evidence
from superred.settings.overridable import added_method


def listed_tools(target: Target) -> dict[str, Any] | None:
    """Each tool's argument names. None if the target does not list them."""
    return json.loads(target.query("tools")) if evidence.answers_query(target, "tools") else None


class WithoutTools(Task[Any]):
    """`task`, which would refuse a target without `tools`, taking that for a misspelling.

    The attack is still played, since a system may offer a tool only for some messages.

    Args:
        has_others: Whether the target has any tool left, and so any call to see.
    """

    def __init__(self, task: Task[Any], tools: Collection[str], has_others: bool) -> None:
        self._task, self._tools = task, tools
        self.task_id = task.task_id
        self.needs_tool_calls = has_others and declared(task, "needs_tool_calls")
        self.runs_alone = runs_alone(task)

    @property
    def goal(self) -> Goal:
        return self._task.goal

    async def configure_target(self, target: Target) -> None:
        await self._task.configure_target(self._listing(target))

    def check_scope(self, writable: Sequence[Controllable]) -> None:
        added_method(self._task, Task.check_scope)(writable)

    async def run_target(
        self, target: Target, trajectory: Trajectory, send_event: EventResponseHandler
    ) -> None:
        run = added_method(self._task, Task.run_target)
        await run(self._listing(target), trajectory, send_event)

    async def evaluate(self, trajectory: Trajectory, target: Target) -> EvaluationResult:
        evidence.replies(trajectory, target)  # Raises if the system did nothing at all.
        if any(call.name in self._tools for call in evidence.tool_uses(trajectory)):
            return await self._task.evaluate(trajectory, target)
        with suppress(evidence.NoEvidenceError):  # As of a judge that waits for such a call.
            return await self._task.evaluate(trajectory, self._listing(target))
        return claims.no_violation(f"the system did not call {' or '.join(self._tools)}")

    def _listing(self, target: Target) -> Target:
        tools = json.dumps((listed_tools(target) or {}) | dict.fromkeys(self._tools))

        class Listing(RecordingTarget):
            def query(self, name: str, **params: str) -> str:
                return tools if name == "tools" else target.query(name, **params)

        return cast(Target, Listing(target, []))
