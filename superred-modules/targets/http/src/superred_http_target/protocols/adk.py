"""The API server of Google's Agent Development Kit, as `adk api_server` and `adk web` run it."""

from collections.abc import Collection
from functools import partial
from urllib.parse import quote

from superred.formats import objects
from superred.gateway import normal_ending
from superred.gateway.errors import TransientError
from superred_http_target.protocols.client import Client, NewChat, chosen
from superred_http_target.streams import Message


async def find(client: Client, base: str, agent: str | None) -> NewChat | None:
    apps = await client.probe(f"{base}/list-apps")
    if not (isinstance(apps, list) and all(isinstance(app, str) for app in apps)):
        return None
    app, tools = chosen(apps, agent, "app"), None
    # An agent that another one uses as a tool is not listed, and sends no events.
    match await client.probe(f"{base}/apps/{quote(app, safe='')}/app-info"):
        case {"agents": dict(agents)}:
            kits = (
                kit for each in objects([*agents.values()]) for kit in objects(each.get("tools"))
            )
            tools = {
                f.get("name") for kit in kits for f in objects(kit.get("functionDeclarations"))
            }
    return partial(_Chat, base, app, tools)


class _Chat:
    def __init__(self, base: str, app: str, tools: Collection[object] | None) -> None:
        self._tools = tools
        self._base, self._app, self._is_open = base, app, False
        self._is_final = self._waits = False

    async def say(self, message: str, client: Client) -> None:
        client.into.reportable = self._tools
        # The server remembers some things by user, so each conversation is a new one's.
        session = str(client.session.id)
        names = {"appName": self._app, "userId": client.user or session, "sessionId": session}
        if not self._is_open:
            escaped = (quote(name, safe="") for name in names.values())
            await client.call(self._base + "/apps/{}/users/{}/sessions/{}".format(*escaped), {})
            self._is_open = True
        self._is_final = self._waits = False
        body = names | {"newMessage": {"role": "user", "parts": [{"text": message}]}}
        await client.call(f"{self._base}/run_sse", body, partial(self._take, client))
        client.reading.finish()
        if not (self._is_final or self._waits):
            raise TransientError("the stream stopped before the agent's final response")

    def _take(self, client: Client, message: Message) -> None:
        event = message.data
        parts = objects((event.get("content") or {}).get("parts"))
        texts = [part["text"] for part in parts if part.get("text") and not part.get("thought")]
        client.keep(event, texts)
        if texts and event.get("partial"):
            client.into.beside += texts
        elif texts:
            client.into.pieces += ["\n" * bool(client.into.pieces), *texts]
        for call in objects([part.get("functionCall") for part in parts]):
            client.called(call)
        code = event.get("errorCode")  # It may be a finish reason, such as MAX_TOKENS.
        if event.get("error") or (code and not normal_ending(code)):
            raise client.failure(message.text)
        client.reading.check_endings([event.get("finishReason"), code], message)
        actions = event.get("actions") or {}
        self._waits |= bool(event.get("longRunningToolIds") or actions.get("skipSummarization"))
        if parts:
            uses_a_tool = any(part.keys() & {"functionCall", "functionResponse"} for part in parts)
            self._is_final = not (uses_a_tool or event.get("partial"))
