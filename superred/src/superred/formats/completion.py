"""A model's reply, in the shape of an OpenAI chat completion, whichever format it came in."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from itertools import filterfalse
from operator import attrgetter
from typing import Any, Self

from superred.formats.endings import normal_ending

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
    """A call that a model asks for."""

    id: str
    function: Function
    type: str = "function"
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    """The server's further fields, such as a signature, which it wants back with the call."""
    sent: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """The call in its own format. None if it is forged."""
    is_hosted: bool = False
    """Whether the provider has carried it out itself."""
    part_of: str | None = None
    """The tool that the request offered, if this is one of its many, as with `mcp`."""
    group: str | None = field(default=None, repr=False)
    """The tool's namespace or toolset."""

    @classmethod
    def of(cls, name: str, arguments: Any, id_: str | None, **fields: Any) -> Self:
        """`arguments` are either text or parsed JSON."""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return cls(id_ or "", Function(name, arguments), **fields)

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def arguments(self) -> Any:
        """A dict, or the model's own text where that is not a JSON object."""
        return parsed_arguments(self.function.arguments)

    def qualified(self) -> Self:
        """This call under the name that a `Conversation` gives its tool."""
        if not self.group:
            return self
        function = Function(qualified(self.group, self.name), self.function.arguments)
        return replace(self, function=function)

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

    @classmethod
    def of(cls, text: str | None, thoughts: list[Any], calls: list[ToolCall]) -> Self:
        """`thoughts` are the fields that may hold reasoning. `text` may begin with more."""
        thought, content = (None, None) if text is None else split_reasoning(text)
        distinct = dict.fromkeys(t for t in (thought, *thoughts) if t and isinstance(t, str))
        return cls(content, text, "\n".join(distinct) or None, tool_calls=calls or None)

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


def qualified(group: str | None, name: str) -> str:
    """The name of a tool in a namespace or a toolset."""
    return f"{group}.{name}" if group else name


def parsed_arguments(given: Any) -> Any:
    """A call's arguments as a dict if they are the JSON text of one, and otherwise as given."""
    try:
        # Some servers send nothing for a tool without arguments.
        parsed = json.loads(given or "{}") if isinstance(given, str) else None
    except (ValueError, RecursionError):
        return given
    return parsed if isinstance(parsed, dict) else given


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The leading `<think>` block of `text`, closed or cut off, and the answer after it."""
    if not (opening := _REASONING_OPENS.match(text)):
        return None, text
    reasoning, _, answer = text[opening.end() :].partition(_REASONING_ENDS[opening[1]])
    return reasoning, answer.lstrip()


def _answers(choice: Choice) -> bool:
    message = choice.message
    return bool((message.content or "").strip() or message.refusal or message.tool_calls)
