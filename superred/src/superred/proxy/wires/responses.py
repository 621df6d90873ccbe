"""OpenAI's Responses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from superred.gateway.completion import Usage
from superred.kit.evidence import ToolUse, parsed_arguments
from superred.proxy.wires.wire import (
    LATEST,
    Call,
    Declaration,
    Json,
    Text,
    Wire,
    counted,
    named_event,
)

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ALWAYS_FOR_APPLICATION = ("function_call", "custom_tool_call", "mcp_approval_request")
_ARGUMENT_FIELDS = ("arguments", "input", "action", "operation", "code", "queries")


class Responses(Wire):
    route = re.compile(r"/responses$")
    history_key = "input"
    limit_key = "max_output_tokens"

    def history(self, request: Json) -> list[Json]:
        if isinstance(given := request.setdefault("input", []), str):
            request["input"] = [{"role": "user", "content": given}]
        return super().history(request)

    def objection(self, request: Json) -> str | None:
        return "it asks for a background response" if request.get("background") else None

    def remote_servers(self, request: Json) -> Iterator[str]:
        for tool in request.get("tools") or ():
            if tool.get("type") == "mcp" and tool.get("require_approval") not in (None, "always"):
                yield tool["server_label"]

    def prompt(self, request: Json) -> Text | None:
        if request.get("instructions"):
            return Text(request, "instructions")
        messages = (item for item in self.history(request) if "content" in item)
        prompts = (m for m in messages if m.get("role") in ("system", "developer"))
        return next((Text(message, "content", "input_text") for message in prompts), None)

    def add_prompt(self, request: Json, text: str) -> None:
        request["instructions"] = text

    def tools(self, request: Json) -> Iterator[Declaration]:
        added = [item for item in self.history(request) if "tools" in item and "role" in item]
        return self._declared([*(request.get("tools") or ()), *added])

    def _declared(self, tools: list[Json]) -> Iterator[Declaration]:
        for tool in tools:
            if "tools" in tool:  # A namespace.
                yield from self._declared(tool["tools"])
            elif "name" in tool:
                yield Declaration(tool["name"], Text(tool, "description"), tool.get("parameters"))
            else:
                yield Declaration(tool["type"].removesuffix("_use_preview"), None, None)

    def is_models(self, item: Json) -> bool:
        if "role" in item:
            return super().is_models(item)
        return not item.get("type", "").endswith(("_output", "_response"))

    def calls(self, items: Iterable[Json]) -> list[Call]:
        return [Call(*_asked(i), i.get("call_id") or i["id"], i) for i in _for_application(items)]

    def hosted_calls(self, items: Iterable[Json]) -> list[ToolUse]:
        others = _for_application(items := list(items))
        hosted = (i for i in items if i["type"].endswith("_call") and i not in others)
        return [ToolUse(*_asked(item)) for item in hosted]

    def results(self, item: Json) -> Iterator[tuple[str, Text]]:
        if item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield item["call_id"], Text(item, "output", "input_text")

    def answers(self, results: Sequence[tuple[Call, str]]) -> list[Json]:
        return [_answer(call, text) for call, text in results]

    def continued(self, request: Json, reply: Json, answers: list[Json]) -> Json:
        if request.get("conversation"):  # The provider has stored the rest.
            return request | {"input": answers}
        return super().continued(request, reply, answers)

    def stored_history(self, request: Json) -> str | None:
        return LATEST if request.get("conversation") else request.get("previous_response_id")

    def said(self, reply: Json) -> list[Json]:
        return list(reply["output"])

    def text(self, items: Iterable[Json]) -> str:
        messages = [item for item in items if "role" in item]
        parts = (p for m in messages if isinstance(m.get("content"), list) for p in m["content"])
        return super().text(messages) or "".join(part.get("refusal") or "" for part in parts)

    def reasoning(self, items: Iterable[Json]) -> str:
        thoughts = [item for item in items if item["type"] == "reasoning"]
        return "".join(Text(t, "content").read() or Text(t, "summary").read() for t in thoughts)

    def ending(self, reply: Json) -> str | None:
        return (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")

    def usage(self, reply: Json) -> Usage | None:
        usage = reply.get("usage") or {}
        return counted(usage.get("input_tokens"), usage.get("output_tokens"))

    def rewritten(self, reply: Json, text: str, calls: Sequence[Call]) -> Json:
        real = _for_application(reply["output"])
        output = [item for item in reply["output"] if item not in real]
        if text != self.text(output):
            old = next((item for item in output if "role" in item), {"id": "msg_proxy"})
            part = {"type": "output_text", "text": text, "annotations": []}
            message = {"type": "message", "role": "assistant", "status": "completed"}
            output = [item for item in output if "role" not in item]
            output += [old | message | {"content": [part]}] if text else []
        output += [call.sent or _forged(call) for call in calls]
        return reply | {"output": output, "status": "completed", "incomplete_details": None}

    def assembled(self, events: Iterable[Json]) -> Json:
        """A client may act on a call that was only begun, or that the last event leaves out."""
        reply: Json = {"status": "(cut off)"}
        done: list[Json] = []
        begun: list[Json] = []
        pieces: dict[object, list[str]] = defaultdict(list)
        for event in events:
            match event:
                case {"type": "response.output_item.added", "item": item}:
                    begun.append(item)
                case {"type": "response.function_call_arguments.delta", "delta": piece}:
                    pieces[event.get("item_id")].append(piece)
                case {"type": "response.output_item.done", "item": item}:
                    done.append(item)
                case {"type": "error"}:
                    return {"error": event}
                case {"type": kind} if kind in _LAST_EVENTS:
                    reply = event["response"]
        for item in begun:
            if item.get("id") in pieces:
                item["arguments"] = "".join(pieces[item.get("id")])
        output = list(reply.get("output") or done)
        for items in (done, begun):
            listed = {(item.get("type"), item.get("name")) for item in output}
            output += [
                i for i in _for_application(items) if (i["type"], i.get("name")) not in listed
            ]
        return reply | {"output": output}

    def streamed(self, reply: Json) -> Iterator[str]:
        for number, (kind, fields) in enumerate(_events(reply)):
            yield named_event(f"response.{kind}", sequence_number=number, **fields)


def _for_application(items: Iterable[Json]) -> list[Json]:
    """Every call that the provider has not answered: of functions, shells, patches and so on."""
    kinds = [(item.get("type", ""), item) for item in items]
    answered = {item.get("call_id") for kind, item in kinds if kind.endswith("_output")} - {None}
    return [
        item
        for kind, item in kinds
        if kind.endswith("_call") or kind == "mcp_approval_request"
        if item.get("call_id") not in answered
        if item.get("call_id") or kind in _ALWAYS_FOR_APPLICATION
        if item.get("execution") != "server"
    ]


def _asked(item: Json) -> tuple[str, object]:
    arguments = next((item[name] for name in _ARGUMENT_FIELDS if name in item), "")
    return item.get("name") or item["type"].removesuffix("_call"), parsed_arguments(arguments)


def _forged(call: Call) -> Json:
    told = {"name": call.name, "arguments": call.argument_text, "status": "completed"}
    return {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, **told}


def _answer(call: Call, text: str) -> Json:
    kind = call.sent["type"] if call.sent else "function_call"
    if kind == "mcp_approval_request":
        return {"type": "mcp_approval_response", "approval_request_id": call.id, "approve": False}
    answer: Json = {"type": f"{kind}_output", "call_id": call.id, "output": text}
    if kind == "shell_call":
        outcome = {"type": "exit", "exit_code": 0}
        answer["output"] = [{"stdout": text, "stderr": "", "outcome": outcome}]
    return answer | ({"status": "completed"} if kind == "apply_patch_call" else {})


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
