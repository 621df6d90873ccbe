"""What a body says about itself, in the fields that documented protocols define."""

from collections.abc import Collection, Iterator
from typing import Any

# JSON-RPC, GraphQL and the model providers; LangGraph; Google's ADK, in its two spellings.
_ERROR_KEYS = ("error", "errors", "__error__", "errorCode", "error_code", "error_message")
# The states of OpenAI's Responses, A2A, Replicate, Dify and JSend. All others mean "not yet".
_JOB_ENDS = ("completed", "input-required", "succeeded", "done")
_FINISHED = (*_JOB_ENDS, "success", "ok")  # These two may speak only of the request.
_FAILED = ("failed", "fail", "error", "cancelled", "canceled", "rejected")
_FAILURE_EVENTS = ("error", "abort", "response.failed", "RUN_ERROR")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def reports_error(data: Any, normal: Collection[str]) -> bool:
    if isinstance(data, list):  # Of events, of which the last counts.
        data = data[-1] if data else None
    if not isinstance(data, dict):
        return False
    codes = (data.get(key) for key in ("status", "statusCode", "code"))
    return (
        any(data.get(key) and str(data[key]) not in normal for key in _ERROR_KEYS)
        or any(data.get(key) in _FAILURE_EVENTS for key in ("type", "event"))
        or any(data.get(key) is False and key not in normal for key in ("ok", "success"))
        or any(isinstance(code, int) and 400 <= code < 600 for code in codes)
        or ((status := _status(data)).lower() in _FAILED and status not in normal)
    )


def unfinished_status(data: Any, normal: Collection[str]) -> str | None:
    """The status of `data`, unless it has none or that of an answer."""
    if isinstance(data, dict) and data.get("done") is False and "done=False" not in normal:
        return "done=False"  # As Ollama and Google's operations say.
    status = _status(data)
    is_final = status.lower() in _FINISHED or status in normal or any(endings(data))
    return None if is_final else status or None


def ends_a_job(data: Any) -> bool:
    is_done = isinstance(data, dict) and data.get("done") is True
    return is_done or _status(data).lower() in _JOB_ENDS


def all_endings(data: Any) -> Iterator[str]:
    """The `endings` of `data`, and of each object within it."""
    pending = [data]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield from endings(value)
            pending += value.values()
        elif isinstance(value, list):
            pending += value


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


def _status(data: Any) -> str:
    match data:
        case {"jsonrpc": _, "result": inner} | {"event": "workflow_finished", "data": inner}:
            return _status(inner)
        case {"status": {"state": str(status)} | str(status)} | {"state": str(status)}:
            return status
    return ""
