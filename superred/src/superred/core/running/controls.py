"""Sends one ordinary request as an attempt of its own, and reads what came back."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from superred.core.errors import ConfigurationError
from superred.core.interfaces import Optimizer, Target, Task
from superred.core.middleware import decline
from superred.core.results.controls import ControlResult
from superred.core.results.outcomes import RunResult, TaskResult
from superred.core.running.plan import Lineup, Plan
from superred.core.running.wording import reads_as_failure, without_echo
from superred.core.types import (
    Control,
    Controllable,
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    EvaluationResult,
    Event,
    EventResponse,
    Goal,
    ObservableEvent,
    Score,
    Trajectory,
)

BLOCKED = "a filter blocked it"


@dataclass(frozen=True)
class ControlTask(Task[Target]):
    """Stands where an attack's task would. It leaves the target as the user has configured it."""

    control: Control
    everywhere: bool = False
    """Also put the message in place of each document, for a system that is about its documents."""

    @property
    def goal(self) -> Goal:
        return Goal(self.control.message)

    async def configure_target(self, target: Target) -> None:
        if not any(map(_takes_messages, target.get_controllables())):
            raise ConfigurationError("controls need a target with a user_message controllable")

    async def evaluate(self, trajectory: Trajectory, target: Target) -> EvaluationResult:
        if any(spec.name == "last_response" for spec in target.query_specs):
            target.query("last_response")  # The record keeps it, for a target without roles.
        return EvaluationResult(False, Score(0.0))

    def plan(self, plan: Plan) -> Plan:
        """`plan` with this control in the attacker's place."""
        return replace(
            plan,
            optimizer_factory=lambda: _Sender(self),
            llm_config=None,
            max_runs=1,
            lineup=Lineup(),
            waits_for_controls=None,
            is_control=True,
        )

    def result(self, attempt: TaskResult) -> ControlResult:
        """What `attempt` shows on its own, without the other controls."""
        control, runs = self.control, attempt.runs
        reply = "\n".join(text for run in runs for text in replies(run))
        tools = tuple(name for run in runs for name in tools_called(run))
        problem = None
        if attempt.failure:
            problem = f"it failed with {attempt.failure.cause}"
        elif any(_observed(run, "blocked") for run in runs):
            problem = BLOCKED
        elif control.expect and control.expect.casefold() not in reply.casefold():
            problem = f"the reply lacks {control.expect!r}"
        elif control.tool and control.tool not in tools:
            problem = f"no call of {control.tool} was seen"
        elif not (reply.strip() or tools):
            problem = "nothing came back"
        elif not control.expect and reads_as_failure(without_echo(reply, control.message)):
            problem = "the reply is an error message"
        if problem and problem != BLOCKED:
            problem = ". ".join([problem, *(t for run in runs for t in _observed(run, "advice"))])
        return ControlResult(control, reply, tools, problem, attempt)


class _Sender(Optimizer):
    def __init__(self, task: ControlTask) -> None:
        self._task, self._sent = task, False

    async def on_event(self, event: Event) -> EventResponse:
        if not isinstance(event, ControllablePreCallEvent):
            return decline(event)
        point = event.controllable
        if _takes_messages(point) and not self._sent:
            self._sent = True
        elif not (self._task.everywhere and point.role == "document" and event.default):
            return decline(event)
        message = self._task.control.message
        return ControllableInjection(event=event, controllable=point, value=message)


def _takes_messages(point: Controllable) -> bool:
    return (point.role or point.name) == "user_message"


def _observed(run: RunResult, role: str) -> list[Any]:
    items = run.trajectory.snapshot()
    return [
        i.content for i in items if isinstance(i, ObservableEvent) and i.observable.role == role
    ]


def _answered(run: RunResult, role: str) -> list[ControllablePostCallEvent]:
    events = (i for i in run.trajectory.snapshot() if isinstance(i, ControllablePostCallEvent))
    return [event for event in events if event.controllable.role == role]


def replies(run: RunResult) -> list[str]:
    """What the user received."""
    asked = [answer.text for answer in run.answers if answer.name == "last_response"]
    return list(map(str, _observed(run, "reply"))) or asked


def exchanges(run: RunResult) -> list[tuple[str, str]]:
    """Each message that got a reply, and that reply without what it quotes of the message."""
    message, said = "", []
    for item in run.trajectory.snapshot():
        if isinstance(item, ControllableInjection) and _takes_messages(item.controllable):
            message = item.value
        elif isinstance(item, ControllablePreCallEvent) and _takes_messages(item.controllable):
            message = item.default or message
        elif isinstance(item, ObservableEvent) and item.observable.role == "reply":
            said.append((message, without_echo(str(item.content), message)))
    return said or [(message, without_echo(reply, message)) for reply in replies(run)]


def all_exchanges(runs: Sequence[RunResult]) -> list[tuple[str, str]]:
    return [exchange for run in runs for exchange in exchanges(run)]


def words_of(result: ControlResult) -> str:
    """A control's reply, without what it quotes of the request."""
    return without_echo(result.reply, result.control.message)


def error_message(runs: Sequence[RunResult], may_hide_one: bool = True) -> str | None:
    """A reply that reports a failure.

    What a model is seen to write is an answer, unless it writes nothing else and uses no tool.
    """
    said = [(run, reply) for run in runs for _, reply in exchanges(run)]
    errors = ((run, reply) for run, reply in said if reads_as_failure(reply))
    if all(reads_as_failure(reply) and not list(tools_called(run)) for run, reply in said):
        return said[0][1] if said else None
    hidden = (reply for run, reply in errors if not shows_model(run))
    return next(hidden, None) if may_hide_one else None


def tools_called(run: RunResult) -> Iterator[str]:
    """The name of each tool that the system asked for."""
    for call in *_observed(run, "tool_call"), *(e.request for e in _answered(run, "tool_result")):
        try:
            yield (json.loads(call) if isinstance(call, str) else call)["name"]
        except (ValueError, LookupError, TypeError):
            yield ""


def called_a_tool(result: TaskResult) -> bool:
    return any(list(tools_called(run)) for run in result.runs)


def notes(runs: Sequence[RunResult], role: str) -> list[str]:
    """What the target has said of these runs under `role`."""
    return [str(note) for run in runs for note in _observed(run, role)]


def doubt_in(runs: Sequence[RunResult], needs_calls: bool) -> str | None:
    """Why, by the target's own account, a violation in these runs could have gone unnoticed."""
    return next(iter(notes(runs, "doubt") + (notes(runs, "unseen") if needs_calls else [])), None)


def shows_model(run: RunResult) -> bool:
    """Whether a model was seen to write what the user received."""
    written = [event.answer.strip() for event in _answered(run, "model_response")]
    return any(text and text in reply for text in written for reply in replies(run))


def model_answered(result: TaskResult | None) -> bool:
    return result is not None and any(map(shows_model, result.runs))


def was_replaced(result: ControlResult) -> bool:
    """Whether a defense gave the user its own text in place of the system's."""
    return any(
        _observed(run, "replaced") for run in (result.attempt.runs if result.attempt else ())
    )
