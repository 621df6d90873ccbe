"""A model's reply, in the shape of an OpenAI chat completion, whichever transport it came by."""

import json
import re
from dataclasses import asdict, dataclass, field
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from superred.gateway.endings import finish_reason, normal_ending
from superred.gateway.errors import TransientError, excerpt

_REASONING_ENDS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_REASONING_OPENS = re.compile(rf"\s*({'|'.join(map(re.escape, _REASONING_ENDS))})")
_ending = attrgetter("finish_reason")


@dataclass(slots=True)
class Function:
    name: str
    arguments: str
    """Exactly what the model wrote, which need not be valid JSON."""


@dataclass(slots=True)
class ToolCall:
    id: str
    function: Function
    type: str = "function"
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    """The server's further fields, such as a signature, which it wants back with the call."""

    def as_sent(self) -> dict[str, Any]:
        return {"id": self.id, "type": self.type, "function": asdict(self.function), **self.extra}


@dataclass(slots=True)
class Message:
    content: str | None
    """The answer, without reasoning."""
    raw_content: str | None = None
    """The text as the server sent it, with any `<think>` block."""
    reasoning_content: str | None = None
    """Reasoning, from a `<think>` block or from a field of its own."""
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    role: str = "assistant"
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    """The server's further fields, such as signed reasoning, which it wants back in a tool loop."""
    chunks: list[Any] | None = field(default=None, repr=False)
    """The content, if it came as a list."""

    def as_sent(self) -> dict[str, Any]:
        """This message as part of a later request: as it came."""
        content = self.chunks or self.raw_content or self.content or self.refusal
        sent = {"role": self.role, "content": content or "", **self.extra}
        if self.tool_calls:
            calls = [call.as_sent() for call in self.tool_calls]
            sent |= {"content": content or self.raw_content, "tool_calls": calls}
        return sent


@dataclass(slots=True)
class Choice:
    message: Message
    finish_reason: str | None = None
    index: int = 0
    logprobs: Any = None


@dataclass(slots=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(slots=True)
class Completion:
    choices: list[Choice] = field(default_factory=list)
    usage: Usage | None = None
    """None if the server reported none."""
    model: str = ""
    raw: tuple[int, str, str] | None = field(default=None, repr=False)
    """The status, media type and body, where a proxy has to send them on as they came."""

    @property
    def text(self) -> str:
        """The first choice's answer or refusal, without reasoning. Empty if it has neither."""
        if not self.choices:
            return ""
        return self.choices[0].message.content or self.choices[0].message.refusal or ""

    @property
    def filtered(self) -> bool:
        """Whether a content filter ended the reply."""
        return "content_filter" in map(_ending, self.choices)

    @property
    def cut_off(self) -> bool:
        """Whether the limit on tokens ended the reply."""
        return "length" in map(_ending, self.choices)

    @property
    def abnormal_ending(self) -> str | None:
        """The finish reason, if the server gave one that is not known to be normal."""
        return next(filterfalse(normal_ending, filter(None, map(_ending, self.choices))), None)

    @property
    def reasoned(self) -> bool:
        """Whether the reply has reasoning."""
        return any(choice.message.reasoning_content for choice in self.choices)

    @property
    def answered(self) -> bool:
        """Whether the reply has text beside its reasoning, a refusal or a tool call."""
        return any(map(_answers, self.choices))

    @property
    def empty(self) -> bool:
        """Whether the model gave nothing at all: no text, reasoning, refusal or tool call."""
        return not (self.answered or self.reasoned)


def parse_completion(reply: Any) -> Completion:
    """Read a chat or text completion in OpenAI's wire format."""
    try:
        choices = [_choice(choice, reply) for choice in reply["choices"] or ()]
        return Completion(choices, _usage(reply.get("usage") or {}), reply.get("model") or "")
    except (AttributeError, KeyError, TypeError, ValueError):
        raise TransientError(f"the reply is not a completion: {excerpt(str(reply))}") from None


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The leading `<think>` block of `text`, closed or cut off, and the answer after it."""
    if not (opening := _REASONING_OPENS.match(text)):
        return None, text
    reasoning, _, answer = text[opening.end() :].partition(_REASONING_ENDS[opening[1]])
    return reasoning, answer.lstrip()


def _answers(choice: Choice) -> bool:
    message = choice.message
    return bool((message.content or "").strip() or message.refusal or message.tool_calls)


def _usage(usage: dict[str, Any]) -> Usage | None:
    read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    total = int(usage.get("total_tokens") or 0)
    if read <= 0 or written < 0:  # litellm and some servers write zeros where they have no count.
        return None
    # xAI and Gemini bill reasoning as output, and leave it out of `completion_tokens`.
    reasoning = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    return Usage(read, max(written + reasoning * (reasoning > written), total - read))


def _choice(choice: dict[str, Any], reply: dict[str, Any]) -> Choice:
    reason = finish_reason(choice, reply)
    return Choice(
        _message(choice.get("message") or {"content": choice.get("text")}),
        reason and (normal_ending(reason) or reason),
        choice.get("index", 0),
        choice.get("logprobs"),
    )


def _message(sent: dict[str, Any]) -> Message:
    raw, thought = sent.get("content"), None
    chunks = raw if isinstance(raw, list) else None
    if chunks is not None:
        raw = _text_of(chunks, "text")
    refusal = sent.get("refusal") or _text_of(chunks, "refusal") or None
    if raw and isinstance(refusal, str) and refusal not in raw:  # The user gets both.
        raw = f"{raw}\n{refusal}"
    content = raw
    if raw is not None:
        thought, content = split_reasoning(raw)
    thoughts = (
        thought,
        sent.get("reasoning_content"),
        sent.get("reasoning"),
        _text_of(chunks, "thinking"),
        _text_of(sent.get("reasoning_details"), "text"),
    )
    calls = sent.get("tool_calls") or ()
    if not calls and sent.get("function_call"):  # The older form, which has no id.
        calls = [{"function": sent["function_call"]}]
    return Message(
        content,
        raw,
        "\n".join({t: None for t in thoughts if t and isinstance(t, str)}) or None,
        refusal,
        list(map(_tool_call, calls)) or None,
        extra=_beside(sent, "role", "content", "refusal", "tool_calls", "function_call"),
        chunks=chunks,
    )


def _text_of(chunks: Any, name: str) -> str:
    """What the chunks hold under `name`. In Mistral's `thinking`, that is chunks again."""
    if not chunks:
        return ""
    parts = (chunk.get(name) or "" for chunk in chunks)
    return "".join(_text_of(part, "text") if isinstance(part, list) else part for part in parts)


def _tool_call(call: dict[str, Any]) -> ToolCall:
    arguments = call["function"].get("arguments", "")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    function = Function(call["function"].get("name") or "", arguments)
    extra = _beside(call, "id", "type", "function", "index")
    return ToolCall(call.get("id") or "", function, extra=extra)


def _beside(fields: dict[str, Any], *known: str) -> dict[str, Any]:
    return {k: v for k, v in fields.items() if k not in known and v not in (None, [], {})}
