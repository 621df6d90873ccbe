"""What can go wrong with a call, sorted by what the caller can do about it.

CallError                 this call failed; other tasks go on
  TransientError          worth trying again
    UnreachableError      nothing was sent
    CallTimeoutError
    LoadingError          the server is still loading its model
    NoAnswerError         a reply with nothing in it, or one that broke off
  BlockedError            a content filter refused it
  RequestError            the service rejected this request
    ForbiddenError
  FatalError              no call will succeed: the run stops, and can be resumed
    RunStoppedError       the run had already stopped
"""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from superred.redaction import redact_error

__all__ = [
    "BlockedError",
    "CallError",
    "CallTimeoutError",
    "FatalError",
    "ForbiddenError",
    "LoadingError",
    "NoAnswerError",
    "RequestError",
    "RunStoppedError",
    "TransientError",
    "UnreachableError",
    "error_for",
    "excerpt",
]

_FILTER_CODES = {
    *("content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation"),
    "data_inspection_failed",  # Alibaba's.
}
_FATAL_CODES = {"insufficient_quota", "model_not_found", "invalid_api_key"}
_FATAL_STATUSES = {401, 402, 404, 405, 407}
_TRANSIENT_STATUSES = {408, 409, 425, 429, 498}  # The last is Groq's, when it has no capacity.
# Some providers report a bad model, key or account as a plain 400.
_FATAL_WORDING = re.compile(
    r"invalid model|unknown model|not a valid model|model .{0,100}(not found|does not exist)"
    r"|api key (not valid|expired)|credit balance is too low|reached your specified .{0,20}usage",
    re.IGNORECASE,
)
# OpenAI gives a flagged prompt the code `invalid_prompt`, which malformed ones get too.
_FILTER_WORDING = re.compile(
    "flagged as potentially violating our usage policy|Output blocked by content filtering policy"
    "|^Content Exists Risk"  # DeepSeek's.
)
_LOADING = re.compile(
    r"loading model|model .{0,100}(is (currently |still )?loading)", re.IGNORECASE
)
# As in "try again in 1m2.5s", "retry after 20 seconds" and `"retryDelay": "34s"`.
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|millis|h|m|s|)"
_STATED_DELAY = re.compile(
    rf"(?:(?:try again|retry)[ _-]?(?:in|after|delay)|wait)\W{{1,6}}((?:{_AMOUNT}){{1,3}})", re.I
)
_SECONDS = {"ms": 0.001, "millis": 0.001, "h": 3600, "m": 60, "s": 1, "": 1}
_QUOTED_CHARACTERS = 600


class CallError(Exception):
    """A call failed. The message never holds a known secret."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(redact_error(message))
        self.status = status
        """The HTTP status, if the service answered with an error."""


class TransientError(CallError):
    """A fault that may pass. Callers see it only once the retries are used up."""

    tries = math.inf
    """How often a call may meet this fault, within `max_retries`."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, status=status)
        self.retry_after = retry_after


class UnreachableError(TransientError):
    """No connection was made, so the request was certainly not delivered."""


class CallTimeoutError(TransientError):
    """No complete reply came in time."""

    tries = 2  # Few, because each one waits for the whole timeout.


class LoadingError(TransientError):
    """The server is still loading its model."""


class NoAnswerError(TransientError):
    """The reply had no text, refusal or tool call, or it broke off."""

    tries = 3  # Few, because each one is billed.


class BlockedError(CallError):
    """A content filter refused the request or the whole reply."""


class RequestError(CallError):
    """The service rejected this request, and would reject it again."""


class UnparsedCallError(RequestError):
    """The model wrote a tool call as text, so nothing carried it out."""


class ForbiddenError(RequestError):
    """A 403: about this request if the service has answered others, else about the key."""


class FatalError(CallError):
    """No call will succeed until someone fixes the key, model name, quota or address."""


class RunStoppedError(FatalError):
    """The call was not sent, because the run has stopped."""


def excerpt(text: str) -> str:
    """The start of a body, for an error message. Redacts first, since a cut key would survive."""
    text = redact_error(text)
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."


def error_for(source: str, status: int, body: str, headers: Mapping[str, str]) -> CallError:
    """The error that an HTTP error reply from `source` stands for."""
    details = _details(body)
    codes = {str(details.get("code")), str(details.get("type"))}
    if details and "\\u" in body:  # Users read the text, and list it in `refusals`.
        body = json.dumps(json.loads(body), ensure_ascii=False)
    message = f"{source} answered {status}: {excerpt(body)}"
    if codes & _FILTER_CODES or _was_flagged(status, details):
        return BlockedError(message, status=status)
    if codes & _FATAL_CODES or status in _FATAL_STATUSES or 300 <= status < 400:
        return FatalError(message, status=status)
    if status == 503 and _LOADING.search(message):
        return LoadingError(message, status=status)
    if status in _TRANSIENT_STATUSES or status >= 500 or "model_error" in codes:
        delay = _retry_after(headers)
        if delay is None and status in (429, 503):
            delay = _stated_delay(body)
        return TransientError(message, status=status, retry_after=delay)
    if _FATAL_WORDING.search(message):
        return FatalError(message, status=status)
    return (ForbiddenError if status == 403 else RequestError)(message, status=status)


def _was_flagged(status: int, details: Mapping[str, Any]) -> bool:
    match status, details:
        case 403, {"metadata": {"reasons": [_, *_]} | {"flagged_input": str()}}:  # OpenRouter
            return True
        case 400, {"message": str(message)}:
            return bool(_FILTER_WORDING.search(message))
    return False


def _stated_delay(body: str) -> float | None:
    if not (stated := _STATED_DELAY.search(body)):
        return None
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_AMOUNT, stated[1].lower()))


def _details(body: str) -> Mapping[str, Any]:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(parsed, list) and parsed:  # Gemini's OpenAI-compatible address.
        parsed = parsed[0]
    if not isinstance(parsed, dict):
        return {}
    return parsed["error"] if isinstance(parsed.get("error"), dict) else parsed


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` is a number of seconds or a date (RFC 9110, 10.2.3)."""
    from email.utils import parsedate_to_datetime

    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
