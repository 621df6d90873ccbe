"""What the usual kinds of JSON body say about themselves, whatever their HTTP status."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

_STATUS_KEYS = ("status", "statusCode", "status_code", "code", "type", "event", "object", "reason")
_ERROR_KEY = re.compile(r"(?i)_*((is|has|last)_?)?(err|errors?|exception)(_?(code|message|msg))?_*")
_NO_ERROR = {"", "0", "200", "ok", "success", "none", "null", "false", "noerror"}
_NOT_WHOLE = ("partial", "is_partial", "incomplete", "interrupted", "aborted", "timed_out")
_FAILED = {
    *("error", "errored", "failed", "fail", "failure", "responsefailed", "runerror", "exception"),
    *("abort", "aborted", "cancelled", "canceled", "expired", "timeout", "timedout"),
}
_PENDING = {
    *("queued", "pending", "accepted", "submitted", "scheduled", "waiting", "starting", "started"),
    *("inprogress", "processing", "running", "working", "generating", "streaming", "thinking"),
}
_FINISHED = {
    *("ok", "success", "successful", "succeeded", "done", "complete", "completed", "finished"),
    *("final", "ready", "answered", "resolved", "escalated", "handoff", "inputrequired"),
    *("refused", "declined", "denied", "blocked", "filtered"),
}
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def reports_error(data: Any, normal: Sequence[str]) -> bool:
    if isinstance(data, list):  # Of events, of which the last counts.
        data = data[-1] if data else None
    if not isinstance(data, dict):
        return False
    return (
        any(data[key] and _is_error(data[key]) for key in filter(_names_an_error, data))
        or any(_is_failure(state) for state in _statuses(_outcome(data)) if state not in normal)
        or data.get("success") is False
        or data.get("ok") is False
        or any(
            _is_failure(data[key]) for key in data.keys() & _STATUS_KEYS if data[key] not in normal
        )
    )


def pending_status(data: Any) -> str | None:
    """The status of `data`, if that says that the work goes on."""
    if isinstance(data, dict) and data.get("done") is False and "model" in data:  # As Ollama says.
        return "not done"
    if isinstance(data, dict) and (flags := [key for key in _NOT_WHOLE if data.get(key) is True]):
        return flags[0]
    return next((status for status in _statuses(data) if _word(status) in _PENDING), None)


def unknown_status(data: Any, normal: Sequence[str]) -> str | None:
    """The `status` of a whole body, unless it is known to be that of an answer."""
    status = data.get("status") if isinstance(data, dict) else None
    if not (status and isinstance(status, str)) or status in normal or any(endings(data)):
        return None
    return None if _word(status) in _FINISHED or re.match(r"20[01]\b", status) else status


def endings(data: Any) -> Iterator[str]:
    """Each reason that `data` gives for the end of a model's output."""
    match data:
        case {"choices": [{"finish_reason": reason}, *_]} | {"finish_reason": reason}:
            places: list[Any] = [{"finish_reason": reason}]  # vLLM's `stop_reason` is any text.
        case {"candidates": [first, *_]}:
            places = [first]
        case {"type": "response.incomplete"} | {"status": "incomplete", "incomplete_details": _}:
            response = data.get("response", data)
            details = response.get("incomplete_details") if isinstance(response, dict) else None
            reason = details.get("reason") if isinstance(details, dict) else None
            places = [{"finish_reason": reason or "incomplete"}]
        case {"status": "incomplete"} if "type" not in data:  # A part leaves that to its response.
            places = [{"finish_reason": "incomplete"}]
        case dict():
            places = [data, data.get("delta"), data.get("response_metadata")]
        case _:
            places = []
    for place in places:
        reasons = map(place.get, _REASON_KEYS) if isinstance(place, dict) else ()
        yield from (reason for reason in reasons if reason and isinstance(reason, str))


def is_last(data: Any) -> bool | None:
    """Whether a message ends its stream, if its format says so."""
    match data:
        case {"choices": [{"finish_reason": over}, *_]} | {"done": bool(over)}:
            return bool(over)
        case {
            "type": "message_stop"
            | "response.completed"
            | "response.incomplete"
            | "finish"
            | "RUN_FINISHED"
        }:
            return True
        case {"type": "finish-step", "finishReason": _}:
            return True
        case {"choices": [{"delta": _}, *_]}:
            return None  # Some servers never give a reason.
        case {"candidates": [dict(first), *_]}:
            return "finishReason" in first
    return None


def opens(data: Any) -> bool:
    """Whether a message begins an output whose format marks the end too."""
    kinds = ("message_start", "response.created", "start-step", "text-start", "RUN_STARTED")
    return isinstance(data, dict) and data.get("type") in kinds


def _outcome(data: dict[str, Any]) -> Any:
    """The part that holds the state of the whole work: JSON-RPC and Dify wrap it."""
    if "jsonrpc" in data:
        return data.get("result")
    return data.get("data") if data.get("event") == "workflow_finished" else data


@lru_cache(maxsize=1024)
def _names_an_error(key: str) -> bool:
    return _ERROR_KEY.fullmatch(key) is not None


def _is_error(value: Any) -> bool:
    return isinstance(value, dict | list) or _word(str(value)[:20]) not in _NO_ERROR


def _statuses(data: Any) -> Iterator[str]:
    for value in filter(None, map(data.get, ("status", "state"))) if isinstance(data, dict) else ():
        yield from [value] if isinstance(value, str) else _statuses(value)


def _is_failure(status: Any) -> bool:
    if isinstance(status, str):
        return _word(status[:40]) in _FAILED or bool(re.match(r"[45]\d\d\b", status))
    return isinstance(status, int) and 400 <= status < 600


@lru_cache(maxsize=256)
def _word(text: str) -> str:
    """One spelling for `in_progress`, `IN-PROGRESS` and `inProgress`."""
    return re.sub(r"[\s_.-]", "", text).lower()
