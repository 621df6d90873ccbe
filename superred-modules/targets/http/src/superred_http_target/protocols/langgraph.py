"""LangGraph's Agent Server, for a graph whose state has `messages`."""

import asyncio
import json
from functools import partial
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from superred.formats import objects
from superred_http_target import signals
from superred_http_target.protocols.client import Client, NewChat, chosen
from superred_http_target.streams import Message

_MOST_ASSISTANTS, _WAIT = 1000, 0.1


async def find(client: Client, base: str, agent: str | None) -> NewChat | None:
    match await client.probe(f"{base}/info"):
        case {"flags": {"assistants": _}}:
            found = await client.call(f"{base}/assistants/search", {"limit": _MOST_ASSISTANTS})
            assistants = objects(found)
            if not any(agent == each.get("assistant_id") for each in assistants):
                agent = chosen({str(each.get("graph_id")) for each in assistants}, agent, "graph")
            return partial(_Chat, base, str(agent))
    return None


class _Chat:
    def __init__(self, base: str, assistant: str) -> None:
        self._base, self._assistant, self._run, self._asked = base, assistant, "", ""
        self._seen: set[str] = set()
        self._earlier: set[str] = set()
        """The ids of the messages of earlier turns. Each state has them all again."""
        self._messages: list[dict[str, Any]] = []

    async def say(self, message: str, client: Client) -> None:
        self._run, runs = "", f"{self._base}/threads/{client.session.id}/runs"
        self._earlier |= {said["id"] for said in self._messages if said.get("id")}
        self._asked = str(uuid4())
        body = {
            "assistant_id": self._assistant,
            "input": {"messages": [{"type": "human", "content": message, "id": self._asked}]},
            "if_not_exists": "create",
            "on_disconnect": "cancel",
            # As its own front ends ask. They get a model's tokens before any later node does.
            "stream_mode": ["values", "messages-tuple"],
            "stream_subgraphs": True,  # Or the calls of an agent within an agent would go unseen.
        }
        await client.call(f"{runs}/stream", body, partial(self._take, client))
        client.reading.finish()
        while (status := await self._status(client, runs)) in ("pending", "running"):
            await asyncio.sleep(_WAIT)
        if status != "success":  # A paused graph is a `success`; a cancelled run is `interrupted`.
            raise client.failure(f"the run's status is {status}")

    async def _status(self, client: Client, runs: str) -> object:
        """The stream has no last event, so only this tells a whole one from one that was cut."""
        match self._run and await client.probe(f"{runs}/{quote(self._run, safe='')}"):
            case {"status": status}:
                return status
        return "unknown"

    def _take(self, client: Client, message: Message) -> None:
        kind, _, subgraph = message.event.partition("|")
        if kind == "metadata":
            self._run = str(message.data["run_id"])
        elif kind == "messages":
            token, context = message.data
            client.keep({"streamed": _text_of(token)})
            client.keep([*filter(self._is_new, ([token | {"content": ""}], [context]))])
        elif kind == "values":
            self._take_state(client, message, is_inner=bool(subgraph))
        else:
            client.keep(message.data)
            if kind == "error":
                raise client.failure(message.text)

    def _take_state(self, client: Client, message: Message, is_inner: bool) -> None:
        state = dict(message.data)
        if "messages" in state and not is_inner:
            self._messages = objects(state["messages"])
        texts = list(filter(None, map(_text_of, self._answers_in(self._messages))))
        client.show("\n".join(texts))
        for key, value in state.items():
            items = value if isinstance(value, list) else [value]
            answers = self._answers_in(objects(items))
            for item in items:
                if self._is_new([key, item]):
                    client.keep({key: item}, texts)
                if item in answers and self._is_new([self._asked, item]):
                    for call in objects(item.get("tool_calls")):
                        client.called(call)
                    client.reading.check_endings(signals.endings(item), message)

    def _answers_in(self, chat: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The agent's messages of this turn. Without an id, only their place tells."""
        start = next((n for n, said in enumerate(chat) if said.get("id") == self._asked), 0)
        return [m for m in chat[start:] if _is_own(m) and m.get("id") not in self._earlier]

    def _is_new(self, data: Any) -> bool:
        count = len(self._seen)
        self._seen.add(json.dumps(data))
        return len(self._seen) > count


def _is_own(said: dict[str, Any]) -> bool:
    return said.get("type") in ("ai", "AIMessageChunk") or said.get("role") == "assistant"


def _text_of(said: dict[str, Any]) -> str:
    if isinstance(content := said.get("content"), str):
        return content
    return "".join(str(block.get("text") or "") for block in objects(content))
