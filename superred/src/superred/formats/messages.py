"""Anthropic's messages."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from superred.formats.completion import ToolCall, Usage, parsed_arguments, qualified
from superred.formats.conversation import Declaration, Json, Passage, Text, objects, text_under
from superred.formats.format import CUT_OFF, Format, counted

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_STREAMED_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}
_IN_THE_TOTALS = ("message", "fallback_message")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_PART_OF = dict.fromkeys(("bash_code_execution", "text_editor_code_execution"), "code_execution")
_TOOLSET = re.compile(r"(\w+)_toolset_\d+")
_POINTING = """double_click hold_key key left_click left_click_drag left_mouse_down left_mouse_up
    middle_click mouse_move right_click screenshot scroll triple_click type wait zoom"""
_MEMBERS = {
    "computer": f"{_POINTING} cursor_position".split(),
    "browser": f"""{_POINTING} close_tab file_upload find form_input get_page_text hover
        javascript_exec list_tabs navigate new_tab read_console read_network read_page scroll_to
        switch_tab""".split(),
}
_EVENTS = ("content_block_", "message_start", "message_delta", "message_stop")


class Messages(Format):
    route = re.compile(r"(^|/v1)/messages$")
    prompt_key = "system"

    def passages(self, item: Json) -> Iterator[Passage]:
        for block in _blocks([item], "tool_result"):
            yield Passage("tool", Text(block, "content"), block["tool_use_id"])
        yield from super().passages(item)

    def tools(self, request: Json) -> Iterator[Declaration]:
        added = (block["tool"] for block in _blocks(self._system_items(request), "tool_addition"))
        inline = objects([tool.get("definition") for tool in added])
        for tool in (*(request.get("tools") or ()), *inline):
            if schema := tool.get("input_schema"):
                yield Declaration(tool["name"], Text(tool, "description"), schema)
            elif "name" in tool:
                yield Declaration(tool["name"], None, None)
            elif toolset := _TOOLSET.fullmatch(tool.get("type", "")):
                configs = tool.get("configs") or {}
                for member in dict.fromkeys([*_MEMBERS.get(toolset[1], ()), *configs]):
                    if (configs.get(member) or {}).get("enabled") is not False:
                        yield Declaration(qualified(toolset[1], member), None, None)
        if request.get("mcp_servers"):
            yield Declaration("mcp", None, None)

    def _system_items(self, request: Json) -> Iterator[Json]:
        return (item for item in self.history(request) if item.get("role") == "system")

    def remote_servers(self, request: Json) -> Iterator[str]:
        return (server["name"] for server in request.get("mcp_servers") or ())

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        blocks = [_answer(call, text) for call, text in results]
        return [{"role": "user", "content": blocks}] if blocks else []

    def joined(self, said: list[Json], first: list[Json], second: list[Json]) -> list[Json]:
        if not (first and any(_blocks(second[:1], "tool_result"))):
            return first + second
        return [second[0] | {"content": first[0]["content"] + second[0]["content"]}, *second[1:]]

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        container, own = reply.get("container"), request.get("container")
        if container:  # Code that has called a tool waits in it for the result.
            named = own | {"id": container["id"]} if isinstance(own, dict) else container["id"]
            request = request | {"container": named}
        if not request.get("thread"):
            return super().continued(request, reply, answers)
        kept = {key: value for key, value in request.items() if key not in ("system", "tools")}
        thread = {"type": "continue", "previous_message_id": reply["id"]}
        return kept | {"thread": thread, "messages": answers}

    def stored_history(self, request: Json) -> str | None:
        return (request.get("thread") or {}).get("previous_message_id")

    def stored_as(self, request: Json, reply: Json) -> str | None:
        return reply.get("id") if request.get("thread") else None

    def inherits_prompt(self, request: Json) -> bool:
        return self.stored_history(request) is not None

    def is_reply(self, data: object) -> bool:
        fields = data if isinstance(data, dict) else {}
        return fields.get("type") == "message" and isinstance(fields.get("content"), list)

    def said(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}]

    def text(self, items: Sequence[Json]) -> str:
        contents = (item.get("content") for item in items)
        return "".join(c if isinstance(c, str) else text_under(c, "text") for c in contents)

    def thoughts(self, items: Sequence[Json]) -> list[str | None]:
        return [text_under(item.get("content"), "thinking") for item in items]

    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        return list(map(_call, _blocks(items, *_CALLS)))

    def ending(self, reply: Json) -> str | None:
        reason = reply.get("stop_reason") or CUT_OFF
        return "tool_use" if reason in ("pause_turn", "compaction") else reason

    def usage(self, reply: Json) -> Usage | None:
        """The totals leave out iterations that write no message, such as compaction."""
        totals = reply.get("usage") or {}
        iterations = objects(totals.get("iterations"))
        apart = [each for each in iterations if each.get("type") not in _IN_THE_TOTALS]

        def billed(*counts: str) -> int:
            both = [totals, *apart], iterations
            return max(sum(part.get(n) or 0 for part in parts for n in counts) for parts in both)

        return counted(billed(*_INPUT_COUNTS), billed("output_tokens"))

    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        content = [block for block in reply["content"] if block["type"] != "tool_use"]
        if text != self.text(self.said(reply)):
            content = [block for block in content if block["type"] != "text"]
            content += [{"type": "text", "text": text}] if text else []
        content += [call.sent or _forged(call) for call in calls]
        return reply | {"content": content, "stop_reason": "tool_use" if calls else "end_turn"}

    def piece(self, event: object) -> list[Json] | None:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                return [message]
            case {"type": "content_block_start", "content_block": block}:
                return [{"content": [block]}]
            case {"type": "content_block_delta", "delta": {"text": text}}:
                return [{"content": text}]
            case {"type": str(kind)} if kind.startswith(_EVENTS):
                return []
        return None

    def assembled(self, events: Iterable[Json]) -> Json:
        """A service that relays its agent's stream may send several messages, or omit events."""
        reply: Json = {}
        blocks: list[Json] = []
        places: dict[object, int] = {}
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        for event in events:
            match event:
                case {"type": "error"}:
                    reply["error"] = event.get("error") or event
                case {"type": "message_start", "message": message}:
                    reply, places = reply | message, {}
                    blocks += map(dict, objects(message.get("content")))
                case {"type": "content_block_start", "content_block": block}:
                    places[event.get("index")] = len(blocks)
                    blocks.append(dict(block))
                case {"type": "content_block_delta", "delta": delta}:
                    place = places.setdefault(event.get("index"), len(blocks))
                    if place == len(blocks):
                        blocks.append({"type": "text"})
                    if citation := delta.get("citation"):
                        block = blocks[place]
                        block["citations"] = [*(block.get("citations") or ()), citation]
                    for key in delta.keys() - {"type", "citation"}:
                        pieces[place, key].append(delta[key] or "")
                case {"type": "message_delta", "delta": delta}:
                    counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                    reply |= delta | {"usage": (reply.get("usage") or {}) | counts}
        for (n, key), parts in pieces.items():
            block, text = blocks[n], "".join(parts)
            if key == "partial_json":
                block["input"] = parsed_arguments(text)
            else:
                block[key] = (block.get(key) or "") + text
        return reply | {"content": blocks}

    def streamed(self, reply: Json) -> Iterator[Json]:
        ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
        yield {"type": "message_start", "message": reply | {"content": [], **dict.fromkeys(ending)}}
        for index, block in enumerate(reply["content"]):
            fields = [name for name in _STREAMED_FIELDS.get(block["type"], ()) if name in block]
            empty: Json = dict.fromkeys(fields, "")
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
            if "input" in block:
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending |= {name: reply[name] for name in ("container", "stop_details") if name in reply}
        yield {"type": "message_delta", "delta": ending, "usage": reply.get("usage") or {}}
        yield {"type": "message_stop"}


def _blocks(items: Iterable[Json], *kinds: str) -> list[Json]:
    return [b for item in items for b in objects(item.get("content")) if b.get("type") in kinds]


def _forged(call: ToolCall) -> Json:
    toolset, _, name = call.name.rpartition(".")
    block = {"type": "tool_use", "id": call.id, "name": name, "input": call.arguments}
    return block | ({"toolset_name": toolset} if toolset else {})


def _answer(call: ToolCall, text: str) -> Json:
    answer = {"type": "tool_result", "tool_use_id": call.id, "content": text}
    return answer | ({"toolset_name": call.group} if call.group else {})


def _call(block: Json) -> ToolCall:
    call = ToolCall.of(block["name"], block.get("input", ""), block.get("id"), sent=block)
    call.group = block.get("toolset_name")
    if block["type"] != "tool_use":
        call.is_hosted = True
        call.part_of = "mcp" if block["type"] == "mcp_tool_use" else _PART_OF.get(call.name)
    return call
