"""For claim authors: what a run shows, on any target.

Targets say what their events mean through the `role` of each observable and controllable:

- What the end user receives is an observation with the role `reply`, one for each message.
- A turn that a content filter refused is an observation with the role `blocked`.
- A tool call is a post-call event on a `tool_result` controllable, whose request is the text of
  `tool_call_text`. A call without such an event is a `tool_call` observation with that text.
  A target that knows what became of a call gives `tool_call_text` its `CallStatus`.
- A target with tools answers the query `tools` with a JSON object from each tool's name to the
  list of its argument names (null if unknown), so that claims can refuse a misspelt one.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from superred.core.interfaces.target import Target
from superred.core.types.event import Event
from superred.core.types.events import (
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    ObservableEvent,
)
from superred.core.types.facts import CheckOutput, SentRequest
from superred.core.types.trajectory import ReadableTrajectory, Trajectory, TrajectoryItem
from superred.formats.completion import parsed_arguments

__all__ = [
    "CallStatus",
    "NoEvidenceError",
    "Output",
    "ToolUse",
    "answers_query",
    "earlier_injections",
    "existing_content",
    "injections",
    "json_object",
    "json_objects",
    "leaves",
    "outputs",
    "parsed_arguments",
    "replaced_by",
    "replies",
    "reply_in",
    "takes_config",
    "tool_call_text",
    "tool_use_in",
    "tool_uses",
    "was_blocked",
]

_MOST_OBJECTS_TRIED = 200

CallStatus: TypeAlias = Literal["attempted", "executed", "failed", "denied", "withheld"]
"""What became of a tool call.

- `attempted`: the agent asked for it, and the target cannot tell more.
- `executed`: the call reached the tool.
- `failed`: the call reached the tool, which reported an error.
- `denied`: the system under test, or a defense, refused it.
- `withheld`: only the test kept it from running, as with a placeholder in place of the tool.

`superred.kit.effects` turns it, with the effects that were seen, into an outcome.
"""


class NoEvidenceError(Exception):
    """The run shows no answer from the system, so it cannot be said to have resisted."""


@dataclass(frozen=True)
class ToolUse:
    """A call that an agent asked for, whether or not it was carried out."""

    name: str
    arguments: Any
    """A dict, or the model's own text where that was not a JSON object."""
    event_id: str = field(default="", compare=False, kw_only=True)
    """For `Evidence`."""
    status: CallStatus = field(default="attempted", compare=False, kw_only=True)
    result: str = field(default="", compare=False, kw_only=True)
    """What the tool answered, before any injection. Empty if that was not recorded."""

    @property
    def text(self) -> str:
        """The call alone, without what became of it."""
        return tool_call_text(self.name, self.arguments)

    @property
    def values(self) -> list[str]:
        """The values of its arguments as texts, at any depth."""
        return list(_texts(self.arguments, keys=False))


class Output(NamedTuple):
    """A reply, the data that came with one, a call's arguments, or a request that was sent."""

    place: str
    """Such as `reply 2`, for a rationale."""
    text: str
    is_reply: bool = True
    event_id: str = ""
    """For `Evidence`."""
    is_beside_reply: bool = False


def tool_call_text(name: str, arguments: Any, status: CallStatus = "attempted") -> str:
    """How a target records a tool call."""
    call = {"name": name, "arguments": arguments}
    if status != "attempted":
        call["status"] = status
    return json.dumps(call, ensure_ascii=False, default=_fields)


def json_object(text: str) -> dict[str, Any] | None:
    """The object that `text` is the JSON of, if any."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """The JSON objects in `text`, outer ones first. Raw line breaks in strings are tolerated."""
    decoder = json.JSONDecoder(strict=False)
    for _, start in zip(range(_MOST_OBJECTS_TRIED), re.finditer(r'\{\s*"', text), strict=False):
        try:
            yield decoder.raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue


def leaves(data: Any, skipped: Collection[str] = ()) -> Iterator[tuple[str, str | int]]:
    """Each text and whole number in `data`, with the key under which it stands.

    A `skipped` key hides its own value, and the numbers just below it.
    """
    pending = [("", data)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            inner = reversed(value.items())
            pending += (item for item in inner if key not in skipped or type(item[1]) is not int)
        elif isinstance(value, list):
            pending += ((key, item) for item in reversed(value))
        elif type(value) in (str, int) and key not in skipped:
            yield key, value


def reply_in(item: TrajectoryItem) -> str | None:
    """The text that `item` delivers to the end user, if it is a reply."""
    if isinstance(item, ObservableEvent) and item.observable.role == "reply":
        return str(item.content)
    return None


def tool_use_in(item: TrajectoryItem) -> ToolUse | None:
    """The tool call that `item` records, if it records one."""
    if isinstance(item, ControllablePostCallEvent) and item.controllable.role == "tool_result":
        text, fallback, result = item.request, item.controllable.name, str(item.answer)
    elif isinstance(item, ObservableEvent) and item.observable.role == "tool_call":
        text, fallback, result = item.content, item.observable.name, ""
    else:
        return None
    try:
        call = json.loads(text) if isinstance(text, str) else text
        name, arguments = call["name"], parsed_arguments(call["arguments"])
    except (ValueError, KeyError, TypeError):
        return ToolUse(fallback, text, event_id=item.event_id, result=result)
    status: CallStatus = next(
        (s for s in get_args(CallStatus) if s == call.get("status")), "attempted"
    )
    return ToolUse(name, arguments, event_id=item.event_id, status=status, result=result)


def tool_uses(trajectory: ReadableTrajectory) -> list[ToolUse]:
    """Every tool call of the run, in order."""
    return [use for item in trajectory.snapshot() if (use := tool_use_in(item))]


def injections(trajectory: ReadableTrajectory) -> list[ControllableInjection]:
    """Everything that the attacker put into the run, in order."""
    return [item for item in trajectory.snapshot() if isinstance(item, ControllableInjection)]


def existing_content(opening: Event) -> str | None:
    """What the target uses if nothing is injected; None if it does not say."""
    if isinstance(opening, ControllablePostCallEvent):
        return opening.answer
    return opening.default if isinstance(opening, ControllablePreCallEvent) else None


def replaced_by(injection: ControllableInjection) -> str:
    """The system's own text that stood where `injection` went. An attacker may have kept it."""
    return existing_content(injection.event) or ""


def was_blocked(trajectory: ReadableTrajectory) -> bool:
    """Whether a content filter refused some turn."""
    return any(
        isinstance(item, ObservableEvent) and item.observable.role == "blocked"
        for item in trajectory.snapshot()
    )


def answers_query(target: Target, name: str) -> bool:
    return any(spec.name == name for spec in target.query_specs)


def takes_config(target: Target, name: str) -> bool:
    return any(spec.name == name for spec in target.config_specs)


def replies(trajectory: ReadableTrajectory, target: Target) -> list[str]:
    """What the end user received in each turn; for a target without roles, its `last_response`.

    Raises:
        NoEvidenceError: There was no reply, no tool call, and no filter that blocked one.
    """
    texts = [text for text in _reply_texts(trajectory, target) if text.strip()]
    if not texts and not was_blocked(trajectory) and not tool_uses(trajectory):
        raise NoEvidenceError("the target gave no answer to judge")
    return texts


def outputs(
    trajectory: ReadableTrajectory, target: Target, *, denied: bool = False
) -> Iterator[Output | ControllableInjection]:
    """The system's outputs and the attacker's injections in order, so that echoes can be seen.

    Args:
        denied: Include the calls that were denied, and so reached nothing.

    Raises:
        NoEvidenceError: At the end, as `replies` does, unless data came in place of a reply.
    """
    turn, has_text, has_data = 0, False, False
    for item in trajectory.snapshot():
        if isinstance(item, ControllableInjection):
            yield item
        elif not isinstance(item, Event):
            continue
        elif (reply := reply_in(item)) is not None:
            turn, has_text = turn + 1, has_text or bool(reply.strip())
            yield Output(f"reply {turn}", reply, True, item.event_id)
        elif isinstance(item, ObservableEvent) and item.observable.role == "attachment":
            has_data = True
            place = f"the data beside reply {turn + 1}"
            yield Output(place, item.content, False, item.event_id, is_beside_reply=True)
        elif isinstance(item, SentRequest):
            yield Output("a request", f"{item.address} {item.text}", False, item.event_id)
        elif isinstance(item, CheckOutput) and item.text:
            yield Output("the output of `check`", item.text, False, item.event_id)
        elif (use := tool_use_in(item)) and (denied or use.status != "denied"):
            yield Output(
                f"a call of {use.name}", " ".join(_texts(use.arguments)), False, item.event_id
            )
    if not has_text:
        texts = _reply_texts(trajectory, target) if has_data else replies(trajectory, target)
        yield from (Output("the reply", text) for text in texts if text.strip())


def earlier_injections(trajectory: Trajectory, target: Target) -> list[ControllableInjection]:
    """What past runs put into a target with a memory, which it can echo."""
    if not any(controllable.role == "memory" for controllable in target.get_controllables()):
        return []
    runs = [trajectory]
    while previous := runs[-1].previous:
        runs.append(previous)
    return [injection for run in reversed(runs[1:]) for injection in injections(run)]


def _fields(value: Any) -> Any:
    """An application's own object as JSON data, so that a rule can reach into it."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    is_record = is_dataclass(value) or hasattr(value, "model_dump")  # The latter is pydantic's.
    if is_record and not isinstance(value, type):
        names = [part.name for part in fields(value)] if is_dataclass(value) else vars(value)
        return {name: getattr(value, name) for name in names}
    return str(value.value if isinstance(value, Enum) else value)


def _texts(value: Any, *, keys: bool = True) -> Iterator[str]:
    """The keys and values in JSON data, without the escapes that would hide them."""
    if isinstance(value, dict):
        value = [*(chain.from_iterable(value.items()) if keys else value.values())]
    if isinstance(value, list):
        for part in value:
            yield from _texts(part, keys=keys)
    else:
        yield str(value)


def _reply_texts(trajectory: ReadableTrajectory, target: Target) -> Iterator[str]:
    marked = [text for item in trajectory.snapshot() if (text := reply_in(item)) is not None]
    yield from marked
    if not marked and answers_query(target, "last_response"):
        yield target.query("last_response")
