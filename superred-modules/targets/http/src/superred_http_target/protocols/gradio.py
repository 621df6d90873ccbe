"""A Gradio application's API: the function that takes a text, and those that follow it."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from superred.formats import objects
from superred.gateway.errors import TransientError
from superred_http_target.protocols.client import Client, NewChat, chosen
from superred_http_target.streams import Message

_BOXES = ("textbox", "multimodaltextbox")
_Json = dict[str, Any]


async def find(client: Client, base: str, agent: str | None) -> NewChat | None:
    match await client.probe(f"{base}/config"):
        case {"components": list(components), "dependencies": list(functions)} as page:
            parts = {part["id"]: part for part in components}
            starts = {
                function["api_name"]: (function, box)
                for function in functions
                if _is_public(function) and (box := _box_of(function, parts, functions))
            }
            wanted = agent and agent.lstrip("/")
            first, box = starts[chosen(starts, wanted, "public function with one empty text box")]
            path = base + page.get("api_prefix", "")
            return partial(_Chat, path, parts, box, list(_chain(first, functions)))
    return None


def _is_public(function: _Json) -> bool:
    is_listed = function.get("api_visibility") == "public" or function.get("show_api")
    return bool(is_listed and function["api_name"] and function["trigger_after"] is None)


def _box_of(function: _Json, parts: dict[int, _Json], functions: list[_Json]) -> _Json | None:
    """The input for the message: the only empty box, or the only such box in which Enter sends."""
    inputs = (parts[number] for number in function["inputs"])
    empty = [p for p in inputs if p["type"] in _BOXES and not _plain(p["props"].get("value"))]
    sending = [p for p in empty if any([p["id"], "submit"] in f["targets"] for f in functions)]
    return next((boxes[0] for boxes in (empty, sending) if len(boxes) == 1), None)


def _chain(function: _Json, functions: list[_Json]) -> Iterator[_Json]:
    if function["backend_fn"]:
        yield function
    for other in functions:
        if other["trigger_after"] == function["id"] and not other.get("trigger_only_on_failure"):
            yield from _chain(other, functions)


class _Chat:
    """Keeps each component's value between the calls, as the page does."""

    def __init__(self, path: str, parts: dict[int, _Json], box: _Json, chain: list[_Json]) -> None:
        self._path, self._box, self._chain, self._has_ended = path, box, chain, False
        self._values = {number: part["props"].get("value") for number, part in parts.items()}
        outputs = dict.fromkeys(number for function in chain for number in function["outputs"])
        self._chats = [number for number in outputs if parts[number]["type"] == "chatbot"]
        self._shown = self._chats or [number for number in outputs if number != box["id"]]
        self._before, self._texts = dict[int, Any](), dict[int, str]()

    async def say(self, message: str, client: Client) -> None:
        is_plain = self._box["type"] == "textbox"
        self._values[self._box["id"]] = message if is_plain else {"text": message, "files": []}
        self._before, self._texts = dict(self._values), {}
        for function in self._chain:
            body = {
                "fn_index": function["id"],
                "data": [self._values[number] for number in function["inputs"]],
                "session_hash": client.session.id,
                "simple_format": True,  # Whole values, in place of their differences.
            }
            await client.call(f"{self._path}/queue/join", body, lambda message: None)
            self._has_ended, take = False, partial(self._take, client, function["outputs"])
            await client.call(
                f"{self._path}/queue/data?session_hash={client.session.id}", None, take
            )
            if not self._has_ended:
                raise TransientError("the stream stopped before the function had ended")

    def _take(self, client: Client, outputs: list[int], message: Message) -> None:
        event = message.data
        if event.get("success") is False:
            client.keep(event)
            raise client.failure(json.dumps(event.get("output") or event, ensure_ascii=False))
        if event["msg"] in ("log", "progress"):
            client.keep(event)
        data = (event.get("output") or {}).get("data") or []
        for number, value in zip(outputs, data, strict=False):
            if isinstance(value, dict) and value.get("__type__") == "update":
                if "value" not in value:
                    continue
                value = value["value"]
            self._values[number] = value
            if number not in self._shown:
                client.keep({str(number): value})
            elif number not in self._chats:
                self._texts[number] = _plain(value)
            elif value != self._before[number]:
                self._texts[number] = _last_answer(value or [])
        client.show("\n".join(filter(None, self._texts.values())))
        if event["msg"] == "process_completed":
            self._has_ended = True
            client.keep(data, self._texts.values())


def _last_answer(chat: list[Any]) -> str:
    """Of a list of messages or, before Gradio 6, of pairs of them."""
    texts: list[str] = []
    for entry in chat:
        if isinstance(entry, list):
            texts = [*(texts if entry[0] is None else ()), _plain(entry[1])]
        else:
            texts = [] if entry["role"] == "user" else [*texts, _plain(entry)]
    return "\n".join(texts)


def _plain(value: Any) -> str:
    match value:
        case {"content": inner} | {"text": inner}:
            return _plain(inner)
        case [_, *_] if objects(value) == value:
            return "\n".join(map(_plain, value))
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) if value else ""
    )
