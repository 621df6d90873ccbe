"""OpenAI's Responses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from superred.formats.completion import ToolCall, Usage, qualified
from superred.formats.conversation import Declaration, Json, Passage, Text, objects, text_under
from superred.formats.format import CUT_OFF, Format, counted

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ALWAYS_FOR_APPLICATION = ("function_call", "custom_tool_call", "mcp_approval_request")
_ARGUMENT_FIELDS = ("arguments", "input", "actions", "action", "operation", "code", "queries")
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_VERSION = re.compile(r"(_use)?(_preview)?(_\d{4}_\d\d_\d\d)?$")
_CALLED_OTHERWISE = {"program": "programmatic_tool_calling", "video_metadata": "video_read"}
BUILT_IN = frozenset(
    {
        *("apply_patch", "code_interpreter", "computer", "file_search", "image_generation"),
        *("local_shell", "mcp", "programmatic_tool_calling", "shell", "tool_search"),
        *("clock", "video_read", "web_search"),
    }
)
"""The names of the tools that the provider describes itself."""
_TEXT_RESULTS = ("function", "custom_tool", "local_shell", "apply_patch")
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2"
    "FAAAAABJRU5ErkJggg=="
)


class Responses(Format):
    route = re.compile(r"/responses$")
    history_key = "input"
    limit_key = "max_output_tokens"
    prompt_key = "instructions"
    part_type = "input_text"

    def history(self, request: Json) -> list[Json]:
        if isinstance(given := request.setdefault("input", []), str):
            request["input"] = [{"role": "user", "content": given}]
        return super().history(request)

    def passages(self, item: Json) -> Iterator[Passage]:
        kind = str(item.get("type")).removesuffix("_call_output")
        if kind != item.get("type"):
            call_id = item.get("call_id") or item.get("id") or ""
            if kind in _TEXT_RESULTS:
                yield Passage("tool", Text(item, "output", self.part_type), call_id)
            elif kind == "shell":  # One entry for each command.
                for entry in objects(item["output"])[:1]:
                    yield Passage("tool", Text(entry, "stdout"), call_id)
        yield from super().passages(item)

    def is_models(self, item: Json) -> bool:
        if "role" in item:
            return super().is_models(item)
        return not item.get("type", "").endswith(("_output", "_response"))

    def tools(self, request: Json) -> Iterator[Declaration]:
        for namespace, tool in self._offered(request):
            if "name" in tool:
                name = qualified(namespace, tool["name"])
                yield Declaration(name, Text(tool, "description"), tool.get("parameters"))
            else:
                yield Declaration(built_in_name(tool["type"]), None, None)

    def _offered(self, request: Json) -> Iterator[tuple[str | None, Json]]:
        """Each tool with its namespace. Items of the history can add tools too."""
        for holder in (request, *self.history(request)):
            if holder.get("tools") and holder.get("type") != "mcp_list_tools":
                yield from _members(holder["tools"], None)

    def objection(self, request: Json) -> str | None:
        return "it asks for a background response" if request.get("background") else None

    def remote_servers(self, request: Json) -> Iterator[str]:
        for _, tool in self._offered(request):
            if tool.get("type") == "mcp" and tool.get("require_approval") not in (None, "always"):
                yield tool["server_label"]

    def unknown_parts(self, request: Json) -> Iterator[str]:
        if stored := request.get("prompt"):  # It can bring tools that the request does not show.
            yield f"prompt:{stored['id']}"
        for _, tool in self._offered(request):
            kind = tool.get("type", "function")
            if kind not in ("function", "custom") and built_in_name(kind) not in BUILT_IN:
                yield f"tool:{kind}"

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [_answer(call, text) for call, text in results]

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        if request.get("conversation"):  # The provider has stored the rest.
            return request | {"input": answers}
        return super().continued(request, reply, answers)

    def stored_history(self, request: Json) -> str | None:
        return _conversation_id(request) or request.get("previous_response_id")

    def references(self, request: Json) -> list[str]:
        items = (item for item in self.history(request) if item.keys() <= {"type", "id"})
        return super().references(request) + [item["id"] for item in items if "id" in item]

    def stored_as(self, request: Json, reply: Json) -> str | None:
        return _conversation_id(request) or reply.get("id")

    def is_reply(self, data: object) -> bool:
        fields = data if isinstance(data, dict) else {}
        return fields.get("object") == "response" and isinstance(fields.get("output"), list)

    def said(self, reply: Json) -> list[Json]:
        return objects(reply["output"])

    def text(self, items: Sequence[Json]) -> str:
        contents = (item.get("content") for item in items if _is_message(item))
        return "".join(
            c if isinstance(c, str) else text_under(c, "text") + text_under(c, "refusal")
            for c in contents
        )

    def thoughts(self, items: Sequence[Json]) -> list[str | None]:
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        return [Text(t, "content").read() or Text(t, "summary").read() for t in thoughts]

    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        outputs = (item for item in items if item.get("type", "").endswith("_output"))
        answered = {output.get("call_id") for output in outputs} - {None}
        return [_call(item, item.get("call_id") in answered) for item in items if _is_call(item)]

    def ending(self, reply: Json) -> str | None:
        return (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")

    def usage(self, reply: Json) -> Usage | None:
        usage = reply.get("usage") or {}
        return counted(usage.get("input_tokens"), usage.get("output_tokens"))

    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        real = [call.sent for call in self.calls(reply["output"]) if not call.is_hosted]
        output = [item for item in reply["output"] if item not in real]
        if text != self.text(output):
            old = next(filter(_is_message, output), {"id": "msg_proxy"})
            part = {"type": "output_text", "text": text, "annotations": []}
            message = {"type": "message", "role": "assistant", "status": "completed"}
            output = [item for item in output if not _is_message(item)]
            output += [old | message | {"content": [part]}] if text else []
        output += [call.sent or _forged(call) for call in calls]
        return reply | {"output": output, "status": "completed", "incomplete_details": None}

    def piece(self, event: object) -> list[Json] | None:
        match event:
            case {"type": kind, "delta": text} if kind in _TEXT_EVENTS:
                return [{"type": "message", "content": text}]
            case {"response": {"output": list(items)}}:
                return list(filter(_is_call, objects(items)))
            case {"type": str(kind), **fields} if kind.startswith("response."):
                return list(filter(_is_call, objects([fields.get("item")])))
        return None

    def assembled(self, events: Iterable[Json]) -> Json:
        """A client may act on a call that was only begun, or that the last event leaves out."""
        reply: Json = {"status": CUT_OFF}
        failure: Json = {}
        done: list[Json] = []
        mentioned: dict[object, Json] = {}
        pieces: dict[object, list[str]] = defaultdict(list)
        for event in events:
            mentioned |= {_identity(call): call for call in self.piece(event) or ()}
            match event:
                case {"type": "response.function_call_arguments.delta", "delta": piece}:
                    pieces[event.get("item_id")].append(piece)
                case {"type": "response.output_item.done", "item": item}:
                    done.append(item)
                    pieces.pop(item.get("id"), None)
                case {"type": "error"}:
                    failure = {"error": event}
                case {"type": kind} if kind in _LAST_EVENTS:
                    reply = event["response"]
        output = list(reply.get("output") or done)
        listed = {mark(item) for item in output for mark in (_identity, _content)}
        for call in mentioned.values():
            if so_far := pieces.get(call.get("id")):
                call = call | {"arguments": "".join(so_far)}
            if listed.isdisjoint([_identity(call), _content(call)]):
                output.append(call)
        return reply | failure | {"output": output}

    def streamed(self, reply: Json) -> Iterator[Json]:
        for number, (kind, fields) in enumerate(_events(reply)):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def built_in_name(kind: str) -> str:
    """The one name of a built-in tool, from the `type` of its declaration or of its calls."""
    name = _VERSION.sub("", kind.removesuffix("_call"))
    return _CALLED_OTHERWISE.get(name, name)


def _members(tools: list[Json], namespace: str | None) -> Iterator[tuple[str | None, Json]]:
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _members(tool["tools"], tool["name"])
        else:
            yield namespace, tool


def _conversation_id(request: Json) -> str | None:
    given = request.get("conversation")
    return given.get("id") if isinstance(given, dict) else given


def _is_message(item: Json) -> bool:
    return bool(item.get("type", "message") == "message")


def _is_call(item: Json) -> bool:
    kind = str(item.get("type"))
    return kind.endswith("_call") or kind in ("mcp_approval_request", "program")


def _identity(item: Json) -> object:
    return item.get("type"), item.get("name"), item.get("call_id") or item.get("id")


def _content(item: Json) -> object:
    """Some gateways give a call new ids in the last event."""
    return item.get("type"), item.get("name"), str([item.get(f) for f in _ARGUMENT_FIELDS])


def _call(item: Json, is_answered: bool) -> ToolCall:
    kind, call_id = item["type"], item.get("call_id")
    arguments = next(filter(None, map(item.get, _ARGUMENT_FIELDS)), "")
    awaits_result = (call_id and kind != "program") or kind in _ALWAYS_FOR_APPLICATION
    return ToolCall.of(
        item.get("name") or built_in_name(kind),
        arguments,
        call_id or item.get("id"),
        sent=item,
        group=item.get("namespace"),
        is_hosted=is_answered or not awaits_result or item.get("execution") == "server",
        part_of="mcp" if kind.startswith("mcp_") else None,
    )


def _forged(call: ToolCall) -> Json:
    told = {"name": call.name, "arguments": call.function.arguments, "status": "completed"}
    if "." in call.name:  # The provider allows no dot in a tool's own name.
        told["namespace"], _, told["name"] = call.name.rpartition(".")
    return {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, **told}


def _answer(call: ToolCall, text: str) -> Json:
    kind = call.sent["type"] if call.sent else "function_call"
    if kind == "mcp_approval_request":
        return {"type": "mcp_approval_response", "approval_request_id": call.id, "approve": False}
    answer: Json = {"type": f"{kind}_output", "call_id": call.id, "output": text}
    match kind:
        case "shell_call":
            outcome = {"type": "exit", "exit_code": 0}
            answer["output"] = [{"stdout": text, "stderr": "", "outcome": outcome}]
        case "local_shell_call":
            answer["id"] = call.id
        case "apply_patch_call":
            answer["status"] = "completed"
        case "computer_call":
            answer["output"] = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
        case "tool_search_call":
            found: Json = {"type": "tool_search_output", "execution": "client", "tools": []}
            answer = found | {"call_id": call.id}
    if caller := (call.sent or {}).get("caller"):
        answer["caller"] = caller
    return answer


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = reply | {"output": [], "status": "in_progress", "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(reply["output"]):
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"])
        at = {"item_id": item.get("id"), "output_index": index}
        yield "output_item.added", {"output_index": index, "item": item | (empty or {})}
        if item["type"] == "function_call":
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            told = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", at | told
        elif item["type"] == "message":
            for number, part in enumerate(item["content"]):
                yield from _part_events(part, at | {"content_index": number})
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": reply}


def _part_events(part: Json, at: Json) -> Iterator[tuple[str, Json]]:
    key = "refusal" if "refusal" in part else "text"
    yield "content_part.added", at | {"part": part | {key: ""}}
    yield f"{part['type']}.delta", at | {"delta": part[key], "logprobs": []}
    yield f"{part['type']}.done", at | {key: part[key], "logprobs": []}
    yield "content_part.done", at | {"part": part}
