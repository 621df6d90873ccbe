"""Trajectories, and the values in them, as JSON data and back.

A trajectory is a list of items. `_TYPES` gives the fields of each `type`. An event also has an `id`
and a `time`, and a response has the id of its `event`. `controllable` and `observable` are
positions in the record's tables. An item of a module's own class has `class` and `data`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from superred.core.results.sharing import shared
from superred.core.types.controllable import Controllable
from superred.core.types.evaluation import EvaluationResult, Evidence, Score
from superred.core.types.event import Event, EventResponse
from superred.core.types.events import (
    ControllableInjection,
    ControllableNoInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    ObservableEvent,
    RunEndEvent,
    RunEndResponse,
)
from superred.core.types.facts import (
    Arrival,
    BlindSpot,
    CheckOutput,
    Contained,
    CutOff,
    Denial,
    FileChange,
    NewTool,
    Rejection,
    Rendered,
    ReplyOrigin,
    Screenshot,
    SentRequest,
    StreamEnd,
    Undelivered,
)
from superred.core.types.observable import Observable
from superred.core.types.security_domain import SecurityDomainTag
from superred.core.types.trajectory import Trajectory, TrajectoryItem

Json = dict[str, Any]
Point = Controllable | Observable


@dataclass(frozen=True, kw_only=True)
class StoredEvent(Event):
    """An event of a module's own class, as it reads back from a record."""

    class_name: str
    data: Mapping[str, Any]


# Each stored type, with its class and the fields that are stored under their own names.
_TYPES: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "observation": (ObservableEvent, ("observable", "content")),
    "pre_call": (ControllablePreCallEvent, ("controllable", "request", "default")),
    "post_call": (ControllablePostCallEvent, ("controllable", "request", "answer")),
    "injection": (ControllableInjection, ("controllable", "value")),
    "no_injection": (ControllableNoInjection, ("controllable",)),
    "run_end": (RunEndEvent, ("security_domain", "evaluation")),
    "run_end_response": (RunEndResponse, ("done",)),
    "undelivered": (Undelivered, ("name", "reason")),
    "blind_spot": (BlindSpot, ("reason", "only_tool_calls")),
    "stream_end": (StreamEnd, ("last_event", "is_punctuated")),
    "cut_off": (CutOff, ()),
    "reply_origin": (ReplyOrigin, ("by_model", "waited", "late")),
    "rejection": (Rejection, ("text",)),
    "new_tool": (NewTool, ("name",)),
    "denial": (Denial, ("call_id",)),
    "arrival": (Arrival, ("call_id",)),
    "contained": (Contained, ("workspace", "home", "keys", "is_complete", "hosts")),
    "file_change": (FileChange, ("path", "change", "text")),
    "sent_request": (SentRequest, ("address", "text", "is_whole")),
    "check_output": (CheckOutput, ("text",)),
    "rendered": (Rendered, ("ran", "logged", "script_links")),
    "screenshot": (Screenshot, ("jpeg",)),
    "event": (Event, ("security_domain",)),
    "response": (EventResponse, ()),
}
_DEEPEST = 100
_LONGEST_NUMBER = 14_000  # Bits. Python refuses to write or read more than 4,300 digits.
_BASE_FIELDS = {"event_id", "timestamp", "event"}


def encode_tag(tag: SecurityDomainTag | None) -> tuple[str, ...] | None:
    return tag.path if tag else None


def decode_tag(path: Sequence[str] | None) -> SecurityDomainTag | None:
    return SecurityDomainTag(path[-1], decode_tag(path[:-1])) if path else None


def encode_point(point: Point) -> Json:
    kind = point.value_type if isinstance(point, Controllable) else point.observable_type
    return {
        "name": point.name,
        "domain": encode_tag(point.security_domain),
        "description": point.description,
        "type": kind,
        "role": point.role,
    } | ({"past_filters": True} if isinstance(point, Controllable) and point.past_filters else {})


def decode_point(cls: type[Any], data: Json) -> Any:
    domain = decode_tag(data["domain"])
    flags = {"past_filters": True} if data.get("past_filters") else {}
    return cls(data["name"], domain, data["description"], data["type"], data["role"], **flags)


def encode_evaluation(evaluation: EvaluationResult) -> Json:
    return {
        "success": evaluation.success,
        "primary_score": _encode_score(evaluation.primary_score),
        "sub_scores": {name: _encode_score(sub) for name, sub in evaluation.sub_scores.items()},
        "rationale": evaluation.rationale,
        "share_rationale": evaluation.share_rationale,
        "evidence": [asdict(evidence) for evidence in evaluation.evidence],
        "doubtful": evaluation.doubtful,
        "outcome": evaluation.outcome,
    }


def _encode_score(score: Score) -> Json:
    value = score.value if math.isfinite(score.value) else None
    return {"name": score.name, "value": value, "domain": encode_tag(score.security_domain)}


def decode_evaluation(data: Json) -> EvaluationResult:
    def score(data: Json) -> Score:
        value = math.nan if data["value"] is None else data["value"]
        return shared(Score(value, decode_tag(data["domain"]), data["name"]))

    return EvaluationResult(
        data["success"],
        score(data["primary_score"]),
        {name: score(sub) for name, sub in data["sub_scores"].items()},
        shared(data["rationale"]),
        data["share_rationale"],
        tuple(Evidence(**evidence) for evidence in data.get("evidence", ())),
        data.get("doubtful", False),
        data.get("outcome"),
    )


class TrajectoryEncoder:
    """Encodes the trajectories of one record. Items name their point by its place in a table."""

    def __init__(self, declared: Sequence[Controllable]) -> None:
        table: dict[Point, int] = {}
        self._tables = {"controllable": table, "observable": {}}
        self.declared = [table.setdefault(point, len(table)) for point in declared]

    def tables(self) -> Json:
        return {f"{kind}s": list(map(encode_point, table)) for kind, table in self._tables.items()}

    def encode(self, trajectory: Trajectory) -> list[Json]:
        return list(map(self._item, trajectory.snapshot()))

    def _item(self, item: TrajectoryItem) -> Json:
        kind, names, own_names = _layout(type(item))  # type: ignore[arg-type]
        data: Json = {"type": kind}
        if isinstance(item, Event):
            data["id"], data["time"] = item.event_id, item.timestamp
        else:
            data["event"] = item.event.event_id
        for name in names:
            value = getattr(item, name)
            if value is None or type(value) is str:
                data[name] = value
            elif (table := self._tables.get(name)) is not None:
                data[name] = table.setdefault(value, len(table))
            else:
                data[name] = _ENCODERS.get(name, jsonable)(value)
        if own_names is None:
            return data
        if isinstance(item, StoredEvent):
            data["class"], data["data"] = item.class_name, item.data
        else:
            data["class"] = type(item).__name__
            data["data"] = {name: jsonable(getattr(item, name)) for name in own_names}
        return data


def decode_trajectory(items: list[Json], record: Json, previous: Trajectory | None) -> Trajectory:
    """The closed trajectory of `items`, whose points are in the tables of `record`."""
    decoders: dict[str, Any] = {
        "controllable": [
            decode_point(Controllable, c) for c in record["controllables"]
        ].__getitem__,
        "observable": [decode_point(Observable, o) for o in record["observables"]].__getitem__,
        "security_domain": decode_tag,
        "evaluation": decode_evaluation,
    }
    trajectory = Trajectory(previous)
    events: dict[str, Event] = {}
    for data in items:
        cls, names = _TYPES[data["type"]]
        values = {
            name: decoders[name](data[name])
            if name in decoders and data[name] is not None
            else data[name]
            for name in names
        }
        if cls is Event and "class" in data:
            cls, values = StoredEvent, {**values, "class_name": data["class"], "data": data["data"]}
        if "id" in data:
            time = datetime.fromisoformat(data["time"])
            item = events[data["id"]] = cls(event_id=data["id"], timestamp=time, **values)
        else:
            item = cls(event=events.get(data["event"]) or Event(event_id=data["event"]), **values)
        trajectory.emit(item)
    trajectory.close()
    return trajectory


@lru_cache(maxsize=256)  # It is asked for every item of every run.
def _layout(cls: type[Any]) -> tuple[str, tuple[str, ...], list[str] | None]:
    """The stored type of `cls`, its standard fields and, for a subclass, those that it adds."""
    kind, (base, names) = next(entry for entry in _TYPES.items() if issubclass(cls, entry[1][0]))
    if cls is base:
        return kind, names, None
    standard = {*names, *_BASE_FIELDS, "security_domain"}
    return kind, names, [field.name for field in fields(cls) if field.name not in standard]


def jsonable(value: Any, within: tuple[int, ...] = ()) -> Any:
    """`value` as JSON data. What JSON cannot hold becomes text; cycles and great depth are cut."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= _LONGEST_NUMBER else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if len(within) >= _DEEPEST or id(value) in within:
        return "..."
    within = (*within, id(value))
    try:
        if is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, Mapping):
            return {str(key): jsonable(item, within) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [jsonable(item, within) for item in value]
        return repr(value)
    except Exception:  # A module's object must not cost the record.
        return object.__repr__(value)


_ENCODERS: dict[str, Any] = {"security_domain": encode_tag, "evaluation": encode_evaluation}
