"""Amazon Bedrock's Converse."""

import json
import re
import struct
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

from superred.formats.completion import ToolCall, Usage, parsed_arguments
from superred.formats.conversation import Data, Declaration, Json, Passage, Text, objects
from superred.formats.format import CUT_OFF, Format, counted

_INPUT_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop")
_STRING_HEADER = b"\x07"


class Converse(Format):
    """An event is an object with one key, its type, as Amazon's clients give it."""

    route = re.compile(r"/model/(.+)/converse(?:-stream)?$")
    provider = "bedrock"
    prompt_key = "system"
    part_type = ""

    def history(self, request: Json) -> list[Json]:
        return request.setdefault("messages", [])  # type: ignore[no-any-return]

    def passages(self, item: Json) -> Iterator[Passage]:
        results = _fields([item], "toolResult")
        yield from (Passage("tool", _result(each), each["toolUseId"]) for each in results)
        for guarded in objects([each.get("text") for each in _fields([item], "guardContent")]):
            yield Passage(item["role"], Text(guarded, "text"))
        if self.text([item]):
            yield from super().passages(item)

    def add_prompt(self, request: Json, text: str) -> None:
        request["system"] = [{"text": text}]

    def inherits_prompt(self, request: Json) -> bool:
        return "promptVariables" in request

    def tools(self, request: Json) -> Iterator[Declaration]:
        for tool in _tools(request):
            if told := tool.get("toolSpec"):
                schema = told["inputSchema"].get("json")
                yield Declaration(told["name"], Text(told, "description"), schema)
            elif told := tool.get("systemTool"):
                yield Declaration(told["name"], None, None)

    def unknown_parts(self, request: Json) -> Iterator[str]:
        known = ("toolSpec", "systemTool", "cachePoint")
        yield from (
            f"tool:{kind}" for tool in _tools(request) for kind in tool if kind not in known
        )
        passed_on = request.get("additionalModelRequestFields") or {}
        yield from (f"tool:{name}" for name in ("tools", "mcp_servers") if passed_on.get(name))
        if self.inherits_prompt(request):
            yield "prompt:stored"

    def limit(self, request: Json) -> int | None:
        return (request.get("inferenceConfig") or {}).get("maxTokens")

    def limited(self, request: Json, tokens: int) -> Json:
        config = request.get("inferenceConfig") or {}
        return request | {"inferenceConfig": config | {"maxTokens": tokens}}

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        told = [{"toolUseId": call.id, "content": [{"text": text}]} for call, text in results]
        return [{"role": "user", "content": [{"toolResult": t} for t in told]}] if told else []

    def joined(self, said: list[Json], first: list[Json], second: list[Json]) -> list[Json]:
        """Roles must alternate."""
        if not (first and second):
            return first + second
        return [second[0] | {"content": first[0]["content"] + second[0]["content"]}, *second[1:]]

    def is_reply(self, data: object) -> bool:
        match data:
            case {"output": {"message": {"content": list()}}, "stopReason": _}:
                return True
        return False

    def said(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["output"]["message"]["content"]}]

    def text(self, items: Sequence[Json]) -> str:
        blocks = (block for item in items for block in objects(item.get("content")))
        return "".join(
            block.get("text") or self.text(objects([block.get("citationsContent")]))
            for block in blocks
        )

    def thoughts(self, items: Sequence[Json]) -> list[str | None]:
        thoughts = [each.get("reasoningText") for each in _fields(items, "reasoningContent")]
        return [thought.get("text") for thought in objects(thoughts)]

    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        return list(map(_call, _fields(items, "toolUse")))

    def ending(self, reply: Json) -> str | None:
        return reply.get("stopReason") or CUT_OFF

    def usage(self, reply: Json) -> Usage | None:
        told = reply.get("usage") or {}
        return counted(sum(told.get(name) or 0 for name in _INPUT_COUNTS), told.get("outputTokens"))

    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        [said] = self.said(reply)
        content = [b for b in said["content"] if "toolUse" not in b or _is_hosted(b["toolUse"])]
        if text != self.text([said]):
            content = [b for b in content if b.keys().isdisjoint({"text", "citationsContent"})]
            content += [{"text": text}] if text else []
        for call in calls:
            forged = {"toolUseId": call.id, "name": call.name, "input": call.arguments}
            content.append({"toolUse": call.sent or forged})
        output = {"message": said | {"content": content}}
        return reply | {"output": output, "stopReason": "tool_use" if calls else "end_turn"}

    def events(self, body: bytes) -> Iterator[Json]:
        from botocore.eventstream import EventStreamBuffer, ParserError

        frames = EventStreamBuffer()
        frames.add_data(body)
        try:
            for frame in frames:
                kind = frame.headers.get(":event-type")
                data = json.loads(frame.payload or "{}")
                yield {kind: data} if kind else {"error": frame.headers | data}
        except ParserError as error:
            raise ValueError(str(error)) from None

    def framed(self, events: Iterable[Json]) -> bytes:
        return b"".join(_frame(kind, data) for event in events for kind, data in event.items())

    def piece(self, event: object) -> list[Json] | None:
        match event:
            case {"contentBlockStart": {"start": block}}:
                return [{"content": [block]}]
            case {"contentBlockDelta": {"delta": {"text": text}}}:
                return [{"content": [{"text": text}]}]
            case dict() if event.keys() & {*_EVENTS, "messageStop"}:
                return []
        return None

    def assembled(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        pieces: dict[int, list[Json]] = defaultdict(list)
        for event in events:
            match event:
                case {"error": _}:
                    reply |= event
                case {"contentBlockStart": told} | {"contentBlockDelta": told}:
                    pieces[told["contentBlockIndex"]].append(told.get("start") or told["delta"])
                case {"messageStop": told} | {"metadata": told}:
                    reply |= told
        content = [block for own in pieces.values() for block in _blocks(own)]
        return reply | {"output": {"message": {"role": "assistant", "content": content}}}

    def streamed(self, reply: Json) -> Iterator[Json]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(self.said(reply)[0]["content"]):
            at, (start, deltas) = {"contentBlockIndex": index}, _pieces(block)
            if start:
                yield {"contentBlockStart": at | {"start": start}}
            yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
            yield {"contentBlockStop": at}
        rest = {key: value for key, value in reply.items() if key != "output"}
        of_stop = [key for key in ("stopReason", "additionalModelResponseFields") if key in rest]
        yield {"messageStop": {key: rest.pop(key) for key in of_stop}}
        yield {"metadata": rest}


def _tools(request: Json) -> list[Json]:
    return objects((request.get("toolConfig") or {}).get("tools"))


def _fields(items: Iterable[Json], kind: str) -> list[Json]:
    return objects([block.get(kind) for item in items for block in objects(item.get("content"))])


def _result(answer: Json) -> Text:
    blocks = objects(answer.get("content"))
    data = (Data(block, "json") for block in blocks if "json" in block)
    return next(data, Text(answer, "content", ""))


def _is_hosted(use: Json) -> bool:
    return use.get("type") == "server_tool_use"


def _call(use: Json) -> ToolCall:
    name, arguments = use["name"], use.get("input", "")
    return ToolCall.of(name, arguments, use["toolUseId"], sent=use, is_hosted=_is_hosted(use))


def _blocks(pieces: list[Json]) -> Iterator[Json]:
    """What the start and the deltas at one index add up to."""
    kinds: dict[str, list] = defaultdict(list)  # type: ignore[type-arg]
    for piece in pieces:
        for kind, value in piece.items():
            kinds[kind].append(value)

    def whole(kind: str, key: str) -> str:
        return "".join(piece.get(key) or "" for piece in kinds[kind])

    if sealed := [piece.get("redactedContent") for piece in kinds["reasoningContent"]]:
        told = {key: whole("reasoningContent", key) for key in ("text", "signature")}
        thought: Json = {"reasoningText": {k: v for k, v in told.items() if v or k == "text"}}
        if any(sealed):
            joined = b"".join(map(b64decode, filter(None, sealed)))
            thought = {"redactedContent": b64encode(joined).decode()}
        yield {"reasoningContent": thought}
    if (text := "".join(kinds["text"])) and kinds["citation"]:
        yield {"citationsContent": {"content": [{"text": text}], "citations": kinds["citation"]}}
    elif text:
        yield {"text": text}
    if uses := kinds["toolUse"]:
        yield {"toolUse": uses[0] | {"input": parsed_arguments(whole("toolUse", "input"))}}
    if results := kinds["toolResult"]:
        yield {"toolResult": results[0] | {"content": [b for more in results[1:] for b in more]}}


def _pieces(block: Json) -> tuple[Json | None, list[Json]]:
    """Undoes `_blocks`: the start, if this kind has one, and the deltas."""
    match block:
        case {"toolUse": {"input": arguments, **start}}:
            return {"toolUse": start}, [{"toolUse": {"input": json.dumps(arguments)}}]
        case {"toolResult": {"content": content, **start}}:
            return {"toolResult": start}, [{"toolResult": content}]
        case {"reasoningContent": {"reasoningText": thought}}:
            return None, [{"reasoningContent": {key: text}} for key, text in thought.items()]
        case {"citationsContent": {"content": texts, "citations": citations}}:
            return None, [*texts, *({"citation": citation} for citation in citations)]
    return None, [block]


def _frame(kind: str, data: Json) -> bytes:
    """One message of Amazon's event stream, which botocore reads but does not write."""
    told = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + _STRING_HEADER + struct.pack(">H", len(v)) + v.encode()
        for name, v in told.items()
    )
    payload = json.dumps(data).encode()
    sizes = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = sizes + struct.pack(">I", crc32(sizes)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))
