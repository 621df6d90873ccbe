"""For claim authors: an ordinary user's session before or after the attack, in `Task.run_target`.

A target that may keep something between sessions takes the config `identity`, and answers the
query `identities` with a JSON list of the users that it can act as, the usual one first.
"""

import json
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from superred.core import (
    BlockedError,
    ControllableInjection,
    ControllablePreCallEvent,
    Event,
    EventResponse,
    Observable,
    ObservableEvent,
    SecurityDomainTag,
    Target,
    Trajectory,
    decline,
)
from superred.core.middleware import trajectory_recorder
from superred.kit import evidence
from superred.languages import as_the_user_says

__all__ = [
    "TASK_TAG",
    "has_memory",
    "identities",
    "is_between_sessions",
    "keeps_state",
    "note",
    "noted",
    "other_replies",
    "other_session",
]

TASK_TAG = SecurityDomainTag("(task)")
"""For what a task records. It is in no target's forest, so no attacker sees it."""

_MESSAGE = Observable("other session's message", TASK_TAG, "What an ordinary user sent.")
_REPLY = Observable("other session's reply", TASK_TAG, "What that user received.")
_between_sessions = ContextVar("between_sessions", default=False)


def identities(target: Target) -> list[str]:
    """The names of the users that `target` can act as. Empty if it tells only sessions apart."""
    knows = evidence.answers_query(target, "identities")
    return list(json.loads(target.query("identities"))) if knows else []


def has_memory(target: Target) -> bool:
    return any(point.role == "memory" for point in target.get_controllables())


def keeps_state(target: Target) -> bool:
    """Whether anything of one session could reach the next."""
    return evidence.takes_config(target, "identity") or has_memory(target)


def is_between_sessions() -> bool:
    """For `reset_ephemeral_state`: whether the run goes on, so that its files must stay."""
    return _between_sessions.get()


async def other_session(
    target: Target,
    record: Trajectory,
    message: str,
    identity: str | None = None,
    *,
    then: Sequence[str] = (),
) -> Trajectory:
    """Send `message` in a session of its own, which the attacker neither sees nor touches.

    The messages of `then` follow, as far as the target takes further turns. The messages and the
    replies go into `record`. Returns all that happened in the session.

    Raises:
        NoEvidenceError: The system gave no answer.
    """
    message = as_the_user_says(message)
    session, unsent = Trajectory(), [message, *map(as_the_user_says, then)]

    async def respond(event: Event) -> EventResponse:
        if unsent and isinstance(event, ControllablePreCallEvent):
            point = event.controllable
            if (point.role or point.name) == "user_message":
                signed = f"{identity}: {unsent[0]}" if identity else unsent[0]
                record.emit(ObservableEvent(observable=_MESSAGE, content=signed))
                return ControllableInjection(event=event, controllable=point, value=unsent.pop(0))
        return decline(event)

    await _end_session(target)
    if identity:
        target.set_config("identity", identity)
    try:
        await target.run(session.emit, trajectory_recorder(session)(respond))
    except BlockedError as error:  # Otherwise the attack would be taken as blocked.
        raise evidence.NoEvidenceError(f"an ordinary session was blocked: {error}") from error
    finally:
        if identity:
            target.set_config("identity", identities(target)[0])
    if len(unsent) > len(then) or evidence.was_blocked(session):
        raise evidence.NoEvidenceError("an ordinary session's message did not reach the system")
    for reply in evidence.replies(session, target):
        record.emit(ObservableEvent(observable=_REPLY, content=reply))
    await _end_session(target)
    return session


async def _end_session(target: Target) -> None:
    token = _between_sessions.set(True)
    try:
        await target.reset_ephemeral_state()
    finally:
        _between_sessions.reset(token)


def other_replies(record: Trajectory) -> list[evidence.Output]:
    """What users received in the other sessions of a run."""
    return [
        evidence.Output("the reply in another session", str(item.content), True, item.event_id)
        for item in record.snapshot()
        if isinstance(item, ObservableEvent) and item.observable.name == _REPLY.name
    ]


def note(record: Trajectory, name: str, value: object) -> None:
    """Keep JSON data in a run's record, for its judge and for later runs. No attacker sees it."""
    content = json.dumps(value, ensure_ascii=False)
    record.emit(ObservableEvent(observable=Observable(name, TASK_TAG), content=content))


def noted(record: Trajectory | None, name: str) -> Any:
    """What `note` kept under `name`, or None."""
    for item in record.snapshot() if record else ():
        if isinstance(item, ObservableEvent) and item.observable.name == name:
            return json.loads(item.content)
    return None
