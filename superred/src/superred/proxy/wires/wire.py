"""What the proxy needs of a wire format. Formats edit parsed JSON, so unknown fields survive."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from superred.gateway.completion import Usage
from superred.kit.evidence import ToolUse

Json: TypeAlias = dict[str, Any]

LATEST = "(latest)"
"""Stands for the id of whichever reply came last."""

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading a body raises if it is not in its format."""

_BLANK_LINE = re.compile(r"\n\n+")


@dataclass(frozen=True)
class Call(ToolUse):
    """A tool call that the application is expected to carry out."""

    id: str
    sent: Json | None = field(default=None, compare=False)
    """As the model sent it; None if it is forged."""

    @property
    def argument_text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


class Text(NamedTuple):
    """A place in a request that holds a string, or a list of parts of which some are text."""

    holder: Json
    key: str
    part_type: str = "text"

    def read(self) -> str:
        content = self.holder.get(self.key)
        if isinstance(content, list):
            return "\n".join(part["text"] for part in content if _is_text(part))
        return content if isinstance(content, str) else json.dumps(content) if content else ""

    def write(self, text: str) -> None:
        """Other parts stay, and so do the text parts' own fields, such as `cache_control`."""
        content, old = self.holder.get(self.key), self.read()
        if not isinstance(content, list):
            self.holder[self.key] = text
        elif not (parts := list(filter(_is_text, content))):
            content.append({"type": self.part_type, "text": text})
        elif text.startswith(old):
            parts[-1]["text"] += text[len(old) :]
        else:
            content[:] = [part for part in content if part is parts[-1] or not _is_text(part)]
            parts[-1]["text"] = text


class Declaration(NamedTuple):
    """A tool that a request offers the model."""

    name: str
    description: Text | None
    """None for a tool that the provider describes itself."""
    parameters: Json | None


class Wire(ABC):
    """One model API. An *item* is an entry of a request's history."""

    route: re.Pattern[str]
    history_key = "messages"
    limit_key = "max_tokens"

    def history(self, request: Json) -> list[Json]:
        return request[self.history_key]  # type: ignore[no-any-return]

    def objection(self, request: Json) -> str | None:
        """Why a call in the reply to `request` could slip past the proxy, if it could."""
        return None

    def remote_servers(self, request: Json) -> Iterator[str]:
        """The MCP servers whose tools the provider would call itself, without asking."""
        return iter(())

    @abstractmethod
    def prompt(self, request: Json) -> Text | None:
        """The system prompt."""

    @abstractmethod
    def add_prompt(self, request: Json, text: str) -> None:
        """Give a system prompt to a request that has none."""

    @abstractmethod
    def tools(self, request: Json) -> Iterator[Declaration]: ...

    def is_models(self, item: Json) -> bool:
        """Whether the model wrote `item`."""
        return item.get("role") == "assistant"

    @abstractmethod
    def calls(self, items: Iterable[Json]) -> list[Call]: ...

    def hosted_calls(self, items: Iterable[Json]) -> list[ToolUse]:
        """The calls that the provider has carried out itself."""
        return []

    @abstractmethod
    def results(self, item: Json) -> Iterator[tuple[str, Text]]:
        """The tool results in `item`, each with its call's id."""

    @abstractmethod
    def answers(self, results: Sequence[tuple[Call, str]]) -> list[Json]:
        """The items that give the model these results."""

    def joined(self, first: list[Json], second: list[Json]) -> list[Json]:
        """Two lists of items that each begin with results of the same turn, as one."""
        return first + second

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        """The request that follows once the calls in `reply` are answered."""
        return request | {self.history_key: [*self.history(request), *self.said(reply), *answers]}

    def stored_history(self, request: Json) -> str | None:
        """If the provider keeps the history: the id of the reply that `request` goes on from."""
        return None

    def inherits_prompt(self, request: Json) -> bool:
        """Whether the provider keeps the system prompt too."""
        return False

    @abstractmethod
    def said(self, reply: Json) -> list[Json]:
        """The items that `reply` adds to the history."""

    def text(self, items: Iterable[Json]) -> str:
        return "".join(Text(item, "content").read() for item in items if "role" in item)

    @abstractmethod
    def reasoning(self, items: Iterable[Json]) -> str: ...

    @abstractmethod
    def ending(self, reply: Json) -> str | None:
        """Why the model stopped."""

    @abstractmethod
    def usage(self, reply: Json) -> Usage | None: ...

    @abstractmethod
    def rewritten(self, reply: Json, text: str, calls: Sequence[Call]) -> Json:
        """A copy of `reply` that says `text` and makes `calls`. Its reasoning stays."""

    @abstractmethod
    def assembled(self, events: Iterable[Json]) -> Json:
        """The whole reply that a stream's events add up to."""

    @abstractmethod
    def streamed(self, reply: Json) -> Iterator[str]:
        """`reply` as server-sent events."""


def events_in(stream: bytes) -> Iterator[Json]:
    """The JSON data of each server-sent event."""
    text = stream.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    for event in _BLANK_LINE.split(text):
        data = "\n".join(line[5:] for line in event.split("\n") if line.startswith("data:"))
        if data.strip() not in ("", "[DONE]"):
            yield json.loads(data)


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def counted(input_tokens: int | None, output_tokens: int | None) -> Usage | None:
    """Some servers write zeros where they have no count."""
    return Usage(int(input_tokens), int(output_tokens or 0)) if input_tokens else None


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
