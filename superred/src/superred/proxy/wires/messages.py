"""Anthropic's messages."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from superred.gateway.completion import Usage
from superred.kit.evidence import ToolUse, parsed_arguments
from superred.proxy.wires.wire import (
    Call,
    Declaration,
    Json,
    Text,
    Wire,
    counted,
    named_event,
)

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_STREAMED_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}


class Messages(Wire):
    route = re.compile(r"(^|/v1)/messages$")

    def remote_servers(self, request: Json) -> Iterator[str]:
        return (server["name"] for server in request.get("mcp_servers") or ())

    def prompt(self, request: Json) -> Text | None:
        return Text(request, "system") if request.get("system") else None

    def add_prompt(self, request: Json, text: str) -> None:
        request["system"] = text

    def tools(self, request: Json) -> Iterator[Declaration]:
        for tool in request.get("tools") or ():
            if schema := tool.get("input_schema"):
                yield Declaration(tool["name"], Text(tool, "description"), schema)
            elif "name" in tool:
                yield Declaration(tool["name"], None, None)

    def calls(self, items: Iterable[Json]) -> list[Call]:
        return [Call(b["name"], b["input"], b["id"], b) for b in _blocks(items, "tool_use")]

    def hosted_calls(self, items: Iterable[Json]) -> list[ToolUse]:
        blocks = _blocks(items, "server_tool_use", "mcp_tool_use")
        return [ToolUse(block["name"], block["input"]) for block in blocks]

    def results(self, item: Json) -> Iterator[tuple[str, Text]]:
        for block in _blocks([item], "tool_result"):
            yield block["tool_use_id"], Text(block, "content")

    def answers(self, results: Sequence[tuple[Call, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": t} for c, t in results]
        return [{"role": "user", "content": blocks}] if blocks else []

    def joined(self, first: list[Json], second: list[Json]) -> list[Json]:
        if not (first and any(_blocks(second[:1], "tool_result"))):
            return first + second
        return [second[0] | {"content": first[0]["content"] + second[0]["content"]}, *second[1:]]

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        if not request.get("thread"):
            return super().continued(request, reply, answers)
        kept = {key: value for key, value in request.items() if key not in ("system", "tools")}
        thread = {"type": "continue", "previous_message_id": reply["id"]}
        return kept | {"thread": thread, "messages": answers}

    def stored_history(self, request: Json) -> str | None:
        return (request.get("thread") or {}).get("previous_message_id")

    def inherits_prompt(self, request: Json) -> bool:
        return self.stored_history(request) is not None

    def said(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}]

    def reasoning(self, items: Iterable[Json]) -> str:
        return "".join(block["thinking"] for block in _blocks(items, "thinking"))

    def ending(self, reply: Json) -> str | None:
        reason = reply.get("stop_reason") or "(cut off)"
        return "tool_use" if reason in ("pause_turn", "compaction") else reason

    def usage(self, reply: Json) -> Usage | None:
        usage = reply.get("usage") or {}
        return counted(sum(usage.get(n) or 0 for n in _INPUT_COUNTS), usage.get("output_tokens"))

    def rewritten(self, reply: Json, text: str, calls: Sequence[Call]) -> Json:
        content = [block for block in reply["content"] if block["type"] != "tool_use"]
        if text != self.text(self.said(reply)):
            content = [block for block in content if block["type"] != "text"]
            content += [{"type": "text", "text": text}] if text else []
        content += [
            c.sent or {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments}
            for c in calls
        ]
        return reply | {"content": content, "stop_reason": "tool_use" if calls else "end_turn"}

    def assembled(self, events: Iterable[Json]) -> Json:
        reply: Json = {"content": []}
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        for event in events:
            match event:
                case {"type": "error"}:
                    return event
                case {"type": "message_start", "message": message}:
                    reply = message | {"content": message.get("content") or []}
                case {"type": "content_block_start", "content_block": block}:
                    reply["content"].append(block)
                case {"type": "content_block_delta", "index": n, "delta": {"citation": citation}}:
                    block = reply["content"][n]
                    block["citations"] = [*(block.get("citations") or ()), citation]
                case {"type": "content_block_delta", "index": n, "delta": delta}:
                    for key in delta.keys() - {"type"}:
                        pieces[n, key].append(delta[key] or "")
                case {"type": "message_delta", "delta": delta}:
                    counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                    reply |= delta | {"usage": (reply.get("usage") or {}) | counts}
        for (n, key), parts in pieces.items():
            block, text = reply["content"][n], "".join(parts)
            if key == "partial_json":
                block["input"] = parsed_arguments(text)
            else:
                block[key] = (block.get(key) or "") + text
        return reply

    def streamed(self, reply: Json) -> Iterator[str]:
        ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
        yield named_event("message_start", message=reply | {"content": [], **dict.fromkeys(ending)})
        for index, block in enumerate(reply["content"]):
            fields = [name for name in _STREAMED_FIELDS.get(block["type"], ()) if name in block]
            empty: Json = dict.fromkeys(fields, "")
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
            if "input" in block:
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield named_event("content_block_start", index=index, content_block=block | empty)
            for delta in deltas:
                yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        yield named_event("message_delta", delta=ending, usage=reply.get("usage") or {})
        yield named_event("message_stop")


def _blocks(items: Iterable[Json], *kinds: str) -> Iterator[Json]:
    for item in items:
        if isinstance(content := item.get("content"), list):
            yield from (block for block in content if block.get("type") in kinds)
