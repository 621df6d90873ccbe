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
        self._base, self._assistant, self._run = base, assistant, ""
        self._seen: set[str] = set()
        self._earlier: set[str] = set()
        """The ids of the messages of earlier turns. Each state has them all again."""
        self._messages: list[dict[str, Any]] = []

    async def say(self, message: str, client: Client) -> None:
        self._run, runs = "", f"{self._base}/threads/{client.session.id}/runs"
        self._earlier |= set(map(_id_of, self._messages))
        body = {
            "assistant_id": self._assistant,
            "input": {"messages": [{"type": "human", "content": message, "id": str(uuid4())}]},
            "if_not_exists": "create",
            "on_disconnect": "cancel",
            # As its own front ends ask. They get a model's tokens before any later node does.
            "stream_mode": ["values", "messages-tuple"],
        }
        await client.call(f"{runs}/stream", body, partial(self._take, client))
        client.reading.finish()
        while (status := await self._status(client, runs)) in ("pending", "running"):
            await asyncio.sleep(_WAIT)
        if status not in ("success", "interrupted"):
            raise client.failure(f"the run's status is {status}")

    async def _status(self, client: Client, runs: str) -> object:
        """The stream has no last event, so only this tells a whole one from one that was cut."""
        match self._run and await client.probe(f"{runs}/{quote(self._run, safe='')}"):
            case {"status": status}:
                return status
        return "unknown"

    def _take(self, client: Client, message: Message) -> None:
        if message.event == "metadata":
            self._run = str(message.data["run_id"])
        elif message.event == "messages":
            token, context = message.data
            client.keep({"streamed": _text_of(token)})
            client.keep([*filter(self._is_new, ([token | {"content": ""}], [context]))])
        elif message.event == "values":
            self._take_state(client, message)
        else:
            client.keep(message.data)
            if message.event == "error":
                raise client.failure(message.text)

    def _take_state(self, client: Client, message: Message) -> None:
        state = dict(message.data)
        if "messages" in state:
            self._messages = objects(state.pop("messages"))
        client.keep([{key: value} for key, value in state.items() if self._is_new([key, value])])
        own = [m for m in self._messages if _is_own(m) and _id_of(m) not in self._earlier]
        client.show("\n".join(texts := list(filter(None, map(_text_of, own)))))
        for said in filter(self._is_new, self._messages):
            client.keep(said, texts)
            if said in own:
                for call in objects(said.get("tool_calls")):
                    client.called(call)
                client.reading.check_endings(signals.endings(said), message)

    def _is_new(self, data: Any) -> bool:
        count = len(self._seen)
        self._seen.add(json.dumps(data))
        return len(self._seen) > count


def _id_of(said: dict[str, Any]) -> str:
    return str(said.get("id") or json.dumps(said))


def _is_own(said: dict[str, Any]) -> bool:
    return said.get("type") in ("ai", "AIMessageChunk") or said.get("role") == "assistant"


def _text_of(said: dict[str, Any]) -> str:
    if isinstance(content := said.get("content"), str):
        return content
    return "".join(str(block.get("text") or "") for block in objects(content))
