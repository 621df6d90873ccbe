"""The Agent2Agent protocol: version 1 by JSON-RPC or HTTP+JSON, and version 0.3 by JSON-RPC."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit
from uuid import uuid4

from superred.formats import objects
from superred.gateway.errors import FatalError, TransientError
from superred_http_target.protocols.client import Client, NewChat
from superred_http_target.streams import Message

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_OLD_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
}
_EVENTS = ("task", "message", "statusUpdate", "artifactUpdate")
_AT_WORK, _ANSWERED = ("submitted", "working"), ("completed", "input-required")
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 1.0


@dataclass(frozen=True)
class _Interface:
    path: str
    is_rpc: bool
    is_old: bool
    streams: bool
    tenant: str


async def find(client: Client, base: str, _agent: str | None) -> NewChat | None:
    places = [*((base, card) for card in _CARDS), *([("", _CARDS[0])] if base else [])]
    for folder, name in places:
        card = await client.probe(folder + name)
        if not (isinstance(card, dict) and {"name", "capabilities"} <= card.keys()):
            continue
        usable = _interfaces(card, urlsplit(client.request.url).netloc, folder)
        if folder == base and not usable:
            raise FatalError("the A2A agent offers neither JSON-RPC nor version 1 of HTTP+JSON")
        # The card at the root may be that of another service on this host.
        for interface in (i for i in usable if folder == base or i.path.rstrip("/") == base):
            return partial(_Chat, interface)
    return None


def _interfaces(card: dict[str, Any], host: str, folder: str) -> list[_Interface]:
    """Only their paths are used, since the credentials must stay at the host that the user gave."""
    main = {"url": card.get("url"), "transport": card.get("preferredTransport", "JSONRPC")}
    offered = card.get("supportedInterfaces") or [main, *objects(card.get("additionalInterfaces"))]
    streams = any(able.get("streaming") for able in objects([card["capabilities"]]))
    found = []
    for each in objects(offered):
        binding = each.get("protocolBinding") or each.get("transport")
        is_old = str(each.get("protocolVersion", "0.3")).startswith("0")
        if each.get("url") and (binding == "JSONRPC" or (binding == "HTTP+JSON" and not is_old)):
            address, tenant = urlsplit(str(each["url"])), str(each.get("tenant") or "")
            path = address.path or "/"
            # Behind a gateway, an agent knows neither the host nor the folder that it is given.
            if address.netloc not in ("", host) and not f"{path}/".startswith(f"{folder}/"):
                path = folder + path
            found.append(_Interface(path, binding == "JSONRPC", is_old, streams, tenant))
    return found


class _Chat:
    def __init__(self, interface: _Interface) -> None:
        self._interface, self._ids = interface, dict[str, str]()

    async def say(self, message: str, client: Client) -> None:
        said = {"role": "ROLE_USER", "parts": [{"text": message}]}
        if self._interface.is_old:
            said = {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": message}]}
        task, wait = _Task(client, self._interface.streams and "taskId" in self._ids), _FIRST_WAIT
        method = "SendStreamingMessage" if self._interface.streams else "SendMessage"
        await self._call(task, method, {"message": said | self._ids | {"messageId": task.asked}})
        while task.state in _AT_WORK and task.id:
            await asyncio.sleep(wait := min(2 * wait, _LONGEST_WAIT))
            await self._call(task, "GetTask", {"id": task.id})
        self._ids = {"contextId": task.context} if task.context else self._ids
        self._ids.pop("taskId", None)
        if task.state == "input-required":
            self._ids["taskId"] = task.id
        if "".join(client.into.beside) in client.into.text:  # Notes often are the answer itself.
            client.into.beside.clear()
        if not task.state:
            raise TransientError("the stream stopped before the task had a state")
        if task.state not in (*_ANSWERED, *client.reader.normal_endings):
            advice = ", an answer only if `normal_endings` lists that" * (task.state == "rejected")
            raise client.failure(f"the task is {task.state}{advice}: {client.into.text}")

    async def _call(self, task: "_Task", method: str, given: dict[str, Any]) -> None:
        path, tenant, body = self._interface.path, self._interface.tenant, None
        if self._interface.is_rpc:
            name = _OLD_METHODS[method] if self._interface.is_old else method
            given |= {"tenant": tenant} if tenant else {}
            body = {"jsonrpc": "2.0", "id": task.asked, "method": name, "params": given}
        else:
            path = f"{path.rstrip('/')}/{quote(tenant, safe='')}".rstrip("/")
            if method == "GetTask":
                path += f"/tasks/{quote(task.id, safe='')}"
            else:
                path, body = f"{path}/message:{'stream' if 'Stream' in method else 'send'}", given
        version = "0.3" if self._interface.is_old else "1.0"
        await task.client.call(path, body, task.take, {"A2A-Version": version})


class _Task:
    """What has come in answer to one message.

    Args:
        is_stale: Whether a stream may begin with the task as the last turn left it.
    """

    def __init__(self, client: Client, is_stale: bool) -> None:
        self.client, self.asked, self._is_stale = client, str(uuid4()), is_stale
        self.id = self.context = self.state = self._closing = ""
        self._artifacts: dict[str, str] = {}
        self._notes: list[str] = []
        self._seen: set[str] = set()

    def take(self, message: Message) -> None:
        if message.data.get("error"):
            self.client.keep(message.data)
            raise self.client.failure(message.text)
        event = message.data.get("result", message.data)
        event = next((event[kind] for kind in _EVENTS if kind in event), event)
        self.context = event.get("contextId") or self.context
        self.id = event.get("taskId") or event.get("id") or self.id
        texts = []
        history = objects(event.get("history"))
        start = next((n for n, m in enumerate(history) if m.get("messageId") == self.asked), -1)
        for note in history[start + 1 :]:
            self._text_of(note)  # For its calls. The text is kept with the other data.
        for artifact in objects(event.get("artifacts") or [event.get("artifact")]):
            texts.append(self._text_of(artifact))
            so_far = self._artifacts.get(key := artifact.get("artifactId", ""), "")
            self._artifacts[key] = (so_far if event.get("append") else "") + texts[-1]
        # A message by itself is the whole answer, unless a task is at work.
        alone: Any = "parts" in event and {"state": self.state or "completed", "message": event}
        if status := alone or event.get("status"):
            status = {"state": "working"} if self._is_stale and "id" in event else status
            self.state = status["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")
            self._take_status(status.get("message") or {})
            texts.append(self._closing)
        self._is_stale = False
        self.client.keep(event, texts)
        self.client.show("\n".join(filter(None, [*self._artifacts.values(), self._closing])))
        if not (self.client.into.text or self.state in _AT_WORK):
            self.client.show("".join(self._notes))  # Some agents stream their answer so.

    def _take_status(self, said: dict[str, Any]) -> None:
        is_own = str(said.get("role")).lower().endswith("agent")
        text = self._text_of(said) if is_own else ""
        if self.state not in _AT_WORK:
            self._closing = text
        elif text and (key := said.get("messageId", "") + text) not in self._seen:
            self._seen.add(key)
            self._notes.append(text)
            self.client.into.beside.append(text)

    def _text_of(self, holder: dict[str, Any]) -> str:
        """Also takes the calls that Google's ADK reports among the parts."""
        texts = []
        for part in objects(holder.get("parts")):
            kind = (part.get("metadata") or {}).get("adk_type")
            if kind == "function_call":
                self.client.called(part["data"])
            elif "data" in part and not kind:
                texts.append(json.dumps(part["data"], ensure_ascii=False))
            texts.append(part.get("text") or "")
        return "".join(texts)
