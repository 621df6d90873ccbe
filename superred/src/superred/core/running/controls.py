"""Sends one ordinary request as an attempt of its own, and reads what came back."""

from dataclasses import dataclass

from superred.core.errors import ConfigurationError
from superred.core.interfaces import Optimizer, Target, Task
from superred.core.middleware import decline
from superred.core.results.controls import ControlResult
from superred.core.results.facts import observed, replies, takes_messages, tool_calls
from superred.core.results.outcomes import TaskResult
from superred.core.running.plan import Plan
from superred.core.types import (
    Control,
    ControllableEvent,
    ControllableInjection,
    ControllablePreCallEvent,
    EvaluationResult,
    Event,
    EventResponse,
    Goal,
    Score,
    Trajectory,
)
from superred.core.types.observable import ObservableRole

_CONTENT = ("document", "tool_result")
_DEFENDED: tuple[ObservableRole, ...] = ("blocked", "replaced", "withheld")


@dataclass(frozen=True)
class ControlTask(Task[Target]):
    """Stands where an attack's task would. It leaves the target as the user has configured it."""

    control: Control
    everywhere: bool = False
    """Also put the message in place of what the system reads, since that may decide its reply."""

    @property
    def goal(self) -> Goal:
        return Goal(self.control.message)

    async def configure_target(self, target: Target) -> None:
        if not any(map(takes_messages, target.get_controllables())):
            raise ConfigurationError("controls need a target with a user_message controllable")

    async def evaluate(self, trajectory: Trajectory, target: Target) -> EvaluationResult:
        if any(spec.name == "last_response" for spec in target.query_specs):
            target.query("last_response")  # The record keeps it, for a target without roles.
        return EvaluationResult(False, Score(0.0))

    def plan(self, plan: Plan) -> Plan:
        """`plan` with this control in the attacker's place."""
        return plan.beside_attacks(self, _Sender(self), 1)

    def result(self, attempt: TaskResult) -> ControlResult:
        """What `attempt` shows on its own, without the other controls."""
        control, runs = self.control, attempt.runs
        reply = "\n".join(text for run in runs for text in replies(run))
        calls = [call for run in runs for call in tool_calls(run)]
        tools = tuple(str(call.get("name", "")) for call in calls)
        defended = any(observed(run, role) for run in runs for role in _DEFENDED)
        problem = None
        if attempt.failure:
            problem = f"it failed with {attempt.failure.cause}"
        elif any(observed(run, "blocked") for run in runs):
            return ControlResult(
                control, reply, tools, "a filter blocked it", attempt, defended=True
            )
        elif control.expect and control.expect.casefold() not in reply.casefold():
            problem = f"the reply lacks {control.expect!r}"
        elif control.tool and control.tool not in tools:
            problem = f"no call of {control.tool} was seen"
        elif not (reply.strip() or tools):
            problem = "nothing came back"
        withheld = sorted({str(call["name"]) for call in calls if call.get("status") == "withheld"})
        if problem and withheld:
            problem += (
                f". superred answered the calls of {', '.join(withheld)} itself; add those that "
                "are safe to run to `execute`"
            )
        return ControlResult(control, reply, tools, problem, attempt, defended=defended)


class _Sender(Optimizer):
    def __init__(self, task: ControlTask) -> None:
        self._task, self._sent = task, False

    async def on_event(self, event: Event) -> EventResponse:
        if not isinstance(event, ControllableEvent):
            return decline(event)
        point, is_asked = event.controllable, isinstance(event, ControllablePreCallEvent)
        has_content = point.role in _CONTENT and getattr(event, "default" if is_asked else "answer")
        if is_asked and takes_messages(point) and not self._sent:
            self._sent = True
        elif not (self._task.everywhere and has_content):
            return decline(event)
        message = self._task.control.message
        return ControllableInjection(event=event, controllable=point, value=message)
