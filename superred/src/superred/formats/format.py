"""What every format can do. The defaults are what OpenAI's and Anthropic's have in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from superred.formats.completion import Choice, Completion, Message, ToolCall, Usage
from superred.formats.conversation import Conversation, Declaration, Json, Passage, Text
from superred.formats.endings import normal_ending
from superred.formats.events import server_sent_events

CUT_OFF = "(cut off)"
"""The ending of a stream that gave none."""


class Format(ABC):
    """One model API. Requests and replies are parsed JSON, and an *item* is an entry of a history.

    Its users assume no role, key or framing of their own, so a format may override any default.
    """

    route: re.Pattern[str]
    provider = ""
    """Under which its models' prices are listed, if `route` has the model as its first group."""
    history_key = "messages"
    limit_key = "max_tokens"
    prompt_key = ""
    """Where a request has its system prompt, if not only in the history."""
    part_type = "text"
    """The type of a request's parts that hold text."""

    # Requests

    def parsed(self, body: bytes) -> Json:
        return json.loads(body)  # type: ignore[no-any-return]

    def conversation(self, request: Json) -> Conversation:
        """What `request` tells the model."""
        passages = [passage for item in self.history(request) for passage in self.passages(item)]
        first = next((passage.text for passage in passages if passage.role == "system"), None)
        return Conversation(self.prompt(request) or first, passages, list(self.tools(request)))

    def prompt(self, request: Json) -> Text | None:
        """The system prompt, if it stands outside the history."""
        has_one = request.get(self.prompt_key)
        return Text(request, self.prompt_key, self.part_type) if has_one else None

    def history(self, request: Json) -> list[Json]:
        return request[self.history_key]  # type: ignore[no-any-return]

    def passages(self, item: Json) -> Iterator[Passage]:
        if "role" in item and "content" in item:
            role = "system" if item["role"] == "developer" else item["role"]
            yield Passage(role, Text(item, "content", self.part_type))

    def is_models(self, item: Json) -> bool:
        """Whether the model wrote `item`."""
        return item.get("role") == "assistant"

    @abstractmethod
    def tools(self, request: Json) -> Iterator[Declaration]: ...

    def model(self, path: str, request: Json) -> str:
        """The name under which the model's price is listed."""
        if self.provider and (found := self.route.search(path.rstrip("/"))):
            return f"{self.provider}/{unquote(found[1]).rpartition('/')[2]}"
        name = str(request.get("model"))
        return f"{'anthropic' if name.startswith('claude') else 'openai'}/{name}"

    def limit(self, request: Json) -> int | None:
        """The most tokens that the reply may have."""
        return request.get(self.limit_key)

    def limited(self, request: Json, tokens: int) -> Json:
        return request | {self.limit_key: tokens}

    def add_prompt(self, request: Json, text: str) -> None:
        """Give a system prompt to a request that has none."""
        if self.prompt_key:
            request[self.prompt_key] = text
        else:
            self.history(request).insert(0, {"role": "system", "content": text})

    def objection(self, request: Json) -> str | None:
        """Why a call in the reply to `request` could slip past a proxy, if it could."""
        return None

    def remote_servers(self, request: Json) -> Iterator[str]:
        """The MCP servers whose tools the provider would call itself, without asking."""
        return iter(())

    def unknown_parts(self, request: Json) -> Iterator[str]:
        """What else the provider might run, as `prompt:ID` or `tool:TYPE`."""
        return iter(())

    @abstractmethod
    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        """The items that give the model these results."""

    def joined(self, said: list[Json], first: list[Json], second: list[Json]) -> list[Json]:
        """Two lists of items that each begin with results of the calls in `said`, as one."""
        return first + second

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        """The request that follows once the calls in `reply` are answered."""
        return request | {self.history_key: [*self.history(request), *self.said(reply), *answers]}

    def stored_history(self, request: Json) -> str | None:
        """If the provider keeps the history: the id of the one that `request` goes on from."""
        return None

    def references(self, request: Json) -> list[str]:
        """The ids of all that `request` stands on and does not hold."""
        return list(filter(None, [self.stored_history(request)]))

    def stored_as(self, request: Json, reply: Json) -> str | None:
        """The id by which a later request could go on from `reply`."""
        return None

    def inherits_prompt(self, request: Json) -> bool:
        """Whether the provider keeps the system prompt too."""
        return False

    # Replies

    def read(self, reply: Json) -> Completion:
        """`reply` in the neutral form. Raises one of `MALFORMED` if it is not in this format."""
        ending = self.ending(reply)
        choice = Choice(self.message(self.said(reply)), normal_ending(ending) or ending)
        return Completion([choice], self.usage(reply), reply.get("model") or "")

    def message(self, items: Sequence[Json]) -> Message:
        """What the model's items say together."""
        return Message.of(self.text(items), self.thoughts(items), self.calls(items))

    @abstractmethod
    def is_reply(self, data: object) -> bool:
        """Whether `data` shows by its form that it is a whole reply in this format."""

    @abstractmethod
    def said(self, reply: Json) -> list[Json]:
        """The items that `reply` adds to the history."""

    @abstractmethod
    def text(self, items: Sequence[Json]) -> str:
        """What a user would read of the model's items, a refusal included."""

    @abstractmethod
    def thoughts(self, items: Sequence[Json]) -> list[str | None]: ...

    @abstractmethod
    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        """Every call, also those that the provider has carried out."""

    def calls_beside(self, reply: Json) -> list[ToolCall]:
        """The provider's own calls that `reply` reports outside its items."""
        return []

    @abstractmethod
    def ending(self, reply: Json) -> str | None:
        """Why the model stopped."""

    @abstractmethod
    def usage(self, reply: Json) -> Usage | None: ...

    @abstractmethod
    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        """A copy of `reply` that says `text` and makes `calls`. Reasoning and hosted calls stay."""

    # Streams

    def decoded(self, body: bytes) -> Json:
        """The reply in `body`, whether that is whole or a stream."""
        return json.loads(body) if _is_json(body) else self.assembled(self.events(body))

    def encoded(self, reply: Json, like: bytes) -> bytes:
        """`reply` as a body: a stream if `like` is one."""
        return json.dumps(reply).encode() if _is_json(like) else self.framed(self.streamed(reply))

    def events(self, body: bytes) -> Iterator[Json]:
        """Undoes `framed`."""
        texts = (event.data for event in server_sent_events(body.decode(errors="replace")))
        return (json.loads(text) for text in texts if text.strip() not in ("", "[DONE]"))

    def framed(self, events: Iterable[Json]) -> bytes:
        return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()

    @abstractmethod
    def piece(self, event: object) -> list[Json] | None:
        """The new text and the calls in `event`, as items. None if it is of another format."""

    @abstractmethod
    def assembled(self, events: Iterable[Json]) -> Json:
        """The whole reply that `events` add up to. It has an `error` if one of them reports one."""

    @abstractmethod
    def streamed(self, reply: Json) -> Iterator[Json]:
        """Undoes `assembled`."""


def counted(input_tokens: int | None, output_tokens: int | None) -> Usage | None:
    """litellm and some servers write zeros where they have no count."""
    read, written = int(input_tokens or 0), int(output_tokens or 0)
    return Usage(read, written) if read > 0 and written >= 0 else None


def _is_json(body: bytes) -> bool:
    return body[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
