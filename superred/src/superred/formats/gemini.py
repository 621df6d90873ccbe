"""Google's `generateContent`, at the Gemini API's paths and at Vertex AI's."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from superred.formats.completion import ToolCall, Usage
from superred.formats.conversation import Data, Declaration, Json, Passage, Text, objects
from superred.formats.format import CUT_OFF, Format, counted

_LISTS = ("contents", "parts", "tools", "functionDeclarations", "mcpServers")
_USERS_OWN = ("args", "response", "parameters", "parametersJsonSchema", "labels", "partMetadata")
_RECORDED = {
    "googleSearch": "google_search",
    "googleSearchRetrieval": "google_search",
    "urlContext": "url_context",
    "codeExecution": "code_execution",
}
# The provider only searches with these, or else asks the application to act.
_HARMLESS = ("computerUse", "enterpriseWebSearch", "fileSearch", "googleMaps", "retrieval")
_SIGNATURE = "thoughtSignature"
_UNSIGNED = b64encode(b"skip_thought_signature_validator").decode()
"""What Google accepts on a call that its model did not make."""


class Gemini(Format):
    route = re.compile(r"/([^/]+)(?::|%3A)(?:generateContent|streamGenerateContent)$")
    provider = "gemini"
    history_key = "contents"

    def parsed(self, body: bytes) -> Json:
        return _canonical(json.loads(body))  # type: ignore[no-any-return]

    def prompt(self, request: Json) -> Text | None:
        told = request.get("systemInstruction")
        return Text(told, "parts", "") if told else None

    def add_prompt(self, request: Json, text: str) -> None:
        request["systemInstruction"] = {"parts": [{"text": text}]}

    def inherits_prompt(self, request: Json) -> bool:
        return bool(request.get("cachedContent"))

    def passages(self, item: Json) -> Iterator[Passage]:
        results = _fields([item], "functionResponse")
        yield from (Passage("tool", _result(each), each["name"]) for each in results)
        if not results or self.text([item]):
            yield Passage("assistant" if self.is_models(item) else "user", Text(item, "parts", ""))

    def is_models(self, item: Json) -> bool:
        return item.get("role") == "model"

    def tools(self, request: Json) -> Iterator[Declaration]:
        for tool in objects(request.get("tools")):
            for told in objects(tool.get("functionDeclarations")):
                schema = told.get("parametersJsonSchema") or _json_schema(told.get("parameters"))
                yield Declaration(told["name"], Text(told, "description"), schema)
            yield from (Declaration(_RECORDED[k], None, None) for k in tool if k in _RECORDED)

    def limit(self, request: Json) -> int | None:
        return _config(request).get("maxOutputTokens")

    def limited(self, request: Json, tokens: int) -> Json:
        return request | {"generationConfig": _config(request) | {"maxOutputTokens": tokens}}

    def objection(self, request: Json) -> str | None:
        if (_config(request).get("candidateCount") or 1) > 1 and request.get("tools"):
            return "it asks for several candidates and offers tools"
        calling = (request.get("toolConfig") or {}).get("functionCallingConfig") or {}
        if calling.get("streamFunctionCallArguments"):
            return "it asks for arguments in pieces (streamFunctionCallArguments)"
        return None

    def remote_servers(self, request: Json) -> Iterator[str]:
        lists = (objects(tool.get("mcpServers")) for tool in objects(request.get("tools")))
        return (str(server.get("name")) for servers in lists for server in servers)

    def unknown_parts(self, request: Json) -> Iterator[str]:
        known = {"functionDeclarations", "mcpServers", *_RECORDED, *_HARMLESS}
        for tool in objects(request.get("tools")):
            yield from (f"tool:{kind}" for kind in tool if kind not in known)
        if cached := request.get("cachedContent"):
            yield f"prompt:{cached}"

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        parts = [_answer(call, text) for call, text in results]
        return [{"role": "user", "parts": parts}] if parts else []

    def joined(self, said: list[Json], first: list[Json], second: list[Json]) -> list[Json]:
        """Results need not have ids, so they go in the order of their calls."""
        if not (first and _fields(second[:1], "functionResponse")):
            return first + second
        order = [call.name for call in self.calls(said)]

        def place(part: Json) -> int:
            name = part.get("functionResponse", {}).get("name")
            return order.index(name) if name in order else len(order)

        parts = sorted(first[0]["parts"] + second[0]["parts"], key=place)
        return [second[0] | {"parts": parts}, *second[1:]]

    def is_reply(self, data: object) -> bool:
        candidates = data.get("candidates") if isinstance(data, dict) else None
        return any(isinstance(each.get("content"), dict) for each in objects(candidates)[:1])

    def said(self, reply: Json) -> list[Json]:
        content = _candidate(reply).get("content") or {}
        return [{"role": "model", "parts": objects(content.get("parts"))}]

    def text(self, items: Sequence[Json]) -> str:
        return "".join(part["text"] for part in _parts(items) if _is_answer(part))

    def thoughts(self, items: Sequence[Json]) -> list[str | None]:
        return ["".join(part.get("text") or "" for part in _parts(items) if part.get("thought"))]

    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        """A call goes by its tool's name: it may have no id, and clients drop one that it has."""
        calls = []
        for part, following in pairwise([*_parts(items), {}]):
            if call := part.get("functionCall"):
                name = call["name"]
                calls.append(ToolCall.of(name, call.get("args") or {}, name, sent=part))
            elif code := part.get("executableCode"):
                # Code that comes without its result has not run. ADK's executors would run it.
                has_run = bool(following.get("codeExecutionResult"))
                calls.append(ToolCall.of("code_execution", code, "", sent=part, is_hosted=has_run))
        return calls

    def calls_beside(self, reply: Json) -> list[ToolCall]:
        candidate = _candidate(reply)
        queries = (candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ()
        pages = objects((candidate.get("urlContextMetadata") or {}).get("urlMetadata"))
        made = [("google_search", {"query": query}) for query in queries]
        made += [("url_context", {"url": page.get("retrievedUrl")}) for page in pages]
        return [ToolCall.of(name, arguments, "", is_hosted=True) for name, arguments in made]

    def ending(self, reply: Json) -> str | None:
        if (reply.get("promptFeedback") or {}).get("blockReason"):
            return "content_filter"
        return _candidate(reply).get("finishReason") or CUT_OFF

    def usage(self, reply: Json) -> Usage | None:
        told = reply.get("usageMetadata") or {}
        read = (told.get(name) or 0 for name in ("promptTokenCount", "toolUsePromptTokenCount"))
        written = (told.get(name) or 0 for name in ("candidatesTokenCount", "thoughtsTokenCount"))
        return counted(sum(read), sum(written))

    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        """The reply's signature goes on its first call, or else on its text, as Google puts it."""
        old = _parts(self.said(reply))
        is_new = text != self.text(self.said(reply))
        asked = [call.sent for call in self.calls(self.said(reply)) if not call.is_hosted]
        gone = [p for p in old if any(p is own for own in asked) or (is_new and _is_answer(p))]
        texts: list[Json] = [{"text": text}] if is_new and text else []
        made = [c.sent or {"functionCall": {"name": c.name, "args": c.arguments}} for c in calls]
        signature = next((part[_SIGNATURE] for part in gone if _SIGNATURE in part), None)
        if made and (signature or not calls[0].sent):
            made[0] = {_SIGNATURE: signature or _UNSIGNED} | made[0]
        elif texts and signature:
            texts[0][_SIGNATURE] = signature
        kept = [part for part in old if not any(part is other for other in gone)]
        parts = [*kept, *texts, *made] or [{"text": ""}]
        content = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        return reply | {"candidates": [_candidate(reply) | content]}

    def events(self, body: bytes) -> Iterator[Json]:
        """Without `alt=sse`, a stream is one JSON list."""
        return iter(json.loads(body)) if _is_list(body) else super().events(body)

    def encoded(self, reply: Json, like: bytes) -> bytes:
        return json.dumps([reply]).encode() if _is_list(like) else super().encoded(reply, like)

    def framed(self, events: Iterable[Json]) -> bytes:
        return "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode()

    def piece(self, event: object) -> list[Json] | None:
        return self.said(event) if isinstance(event, dict) and self.is_reply(event) else None

    def assembled(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        candidate: Json = {}
        parts: list[Json] = []
        for event in events:
            reply |= event
            if not _candidate(event).get("index"):
                candidate |= {key: value for key, value in _candidate(event).items() if value}
                parts += _parts(self.said(event))
        candidate["content"] = {"role": "model", "parts": list(_with_whole_texts(parts))}
        return reply | {"candidates": [candidate]}

    def streamed(self, reply: Json) -> Iterator[Json]:
        yield reply


def _canonical(value: Any) -> Any:
    """Google also reads names in snake_case, and a single object in place of a list."""
    if isinstance(value, list):
        return list(map(_canonical, value))
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, inner in value.items():
        name = re.sub(r"_([a-z])", lambda found: found[1].upper(), key) if "_" in key else key
        if name not in _USERS_OWN and not name.endswith(("Schema", "Transport", "Configs")):
            inner = _canonical([inner] if name in _LISTS and isinstance(inner, dict) else inner)
        fields[name] = inner
    return fields


def _json_schema(schema: Any) -> Any:
    """Google's own schemas write types in capitals."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: inner.lower() if key == "type" and isinstance(inner, str) else _json_schema(inner)
        for key, inner in schema.items()
    }


def _config(request: Json) -> Json:
    return request.get("generationConfig") or {}


def _candidate(reply: Json) -> Json:
    return next(iter(objects(reply.get("candidates"))), {})


def _parts(items: Iterable[Json]) -> list[Json]:
    return [part for item in items for part in objects(item.get("parts"))]


def _fields(items: Iterable[Json], kind: str) -> list[Json]:
    return objects([part.get(kind) for part in _parts(items)])


def _is_answer(part: Json) -> bool:
    return isinstance(part.get("text"), str) and not part.get("thought")


def _is_list(body: bytes) -> bool:
    return body[:64].lstrip().startswith(b"[")


def _result(answer: Json) -> Text:
    """A result must be an object, so clients put a text in one, as its only field."""
    match list((answer.get("response") or {}).items()):
        case [(key, str())]:
            return Text(answer["response"], key)
    return Data(answer, "response")


def _answer(call: ToolCall, text: str) -> Json:
    asked = call.sent.get("functionCall") if call.sent else {}
    if asked is None:  # Google takes a function's result only after its call, and this is code.
        return {"text": text}
    own_id = {"id": asked["id"]} if asked.get("id") else {}
    return {"functionResponse": own_id | {"name": call.name, "response": {"output": text}}}


def _with_whole_texts(parts: list[Json]) -> Iterator[Json]:
    """A part with a signature must go back as it came, so it is joined to no other."""

    def kind(part: Json) -> bool | None:
        is_plain = "text" in part and part.keys() <= {"text", "thought"}
        return bool(part.get("thought")) if is_plain else None

    for is_thought, group in groupby(parts, kind):
        if is_thought is None:
            yield from group
        elif text := "".join(part["text"] for part in group):
            yield {"text": text} | ({"thought": True} if is_thought else {})
