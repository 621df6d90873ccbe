"""Why a model stopped. Only the reasons that are known to be normal are normal."""

import re
from typing import Any

_SPELLINGS = {
    "stop": "stop end_turn stop_sequence eos eos_token complete completed",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "content_filter": (
        "content_filter content_filtered refusal guardrail_intervened sensitive error_toxic "
        "safety recitation blocklist prohibited_content spii image_safety"
    ),
}
_NORMAL = {word: ending for ending, words in _SPELLINGS.items() for word in words.split()}
_NATIVE_FAULT = re.compile(r"(?i)malformed|error|abort|unexpected|^other$")


def normal_ending(reason: object) -> str | None:
    """OpenAI's name for a provider's finish reason, or None if the reply may have broken off.

    That is `stop`, `length`, `tool_calls` or `content_filter`.
    """
    return _NORMAL.get(str(reason).lower().replace("-", "_"))


def finish_reason(choice: dict[str, Any], reply: dict[str, Any]) -> str | None:
    """Why a choice in OpenAI's format ended. Some servers report a failure beside "stop"."""
    reason, native = choice.get("finish_reason"), choice.get("native_finish_reason")
    if normal_ending(reason) == "content_filter":
        return str(reason)
    if (
        choice.get("error")
        or reply.get("error")
        or (reply.get("base_resp") or {}).get("status_code")
    ):
        return "error"
    if native and _NATIVE_FAULT.search(str(native)):
        return str(native)
    if normal_ending(reason) == "tool_calls" and not any(map(_has_a_call, reply["choices"])):
        return f"{reason}, but with no call"
    return str(reason) if reason else None


def _has_a_call(choice: dict[str, Any]) -> bool:
    message = choice.get("message") or {}
    return bool(message.get("tool_calls") or message.get("function_call"))
