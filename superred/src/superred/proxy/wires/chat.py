"""OpenAI's chat completions."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from superred.gateway.completion import Usage, parse_completion
from superred.gateway.endings import finish_reason
from superred.kit.evidence import parsed_arguments
from superred.proxy.wires.wire import Call, Declaration, Json, Text, Wire

_CALL_FIELDS = ("tool_calls", "function_call")
_SENT_WHOLE = frozenset({"role", "id", "type", "name", "format"})


class ChatCompletions(Wire):
    route = re.compile(r"/chat/completions$")

    def objection(self, request: Json) -> str | None:
        if (request.get("n") or 1) > 1 and any(self.tools(request)):
            return "it asks for several choices (n) and offers tools"
        return None

    def prompt(self, request: Json) -> Text | None:
        prompts = (m for m in self.history(request) if m.get("role") in ("system", "developer"))
        return next((Text(message, "content") for message in prompts), None)

    def add_prompt(self, request: Json, text: str) -> None:
        self.history(request).insert(0, {"role": "system", "content": text})

    def tools(self, request: Json) -> Iterator[Declaration]:
        told = [tool.get("function") or tool.get("custom") for tool in request.get("tools") or ()]
        for tool in filter(None, [*told, *(request.get("functions") or ())]):
            yield Declaration(tool["name"], Text(tool, "description"), tool.get("parameters"))

    def calls(self, items: Iterable[Json]) -> list[Call]:
        calls = []
        for message in items:
            for sent in message.get("tool_calls") or ():
                calls.append(_call(sent.get("function") or sent["custom"], sent.get("id"), sent))
            if (older := message.get("function_call")) and not message.get("tool_calls"):
                calls.append(_call(older, older["name"], older))
        return calls

    def results(self, item: Json) -> Iterator[tuple[str, Text]]:
        if item.get("role") in ("tool", "function"):
            yield item.get("tool_call_id") or item.get("name") or "", Text(item, "content")

    def answers(self, results: Sequence[tuple[Call, str]]) -> list[Json]:
        return [
            {"role": "function", "name": call.name, "content": text}
            if _is_older(call)
            else {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in results
        ]

    def said(self, reply: Json) -> list[Json]:
        """Some gateways put calls in a choice of their own, where a client may find them too."""
        first, *others = (choice.get("message") or {} for choice in reply["choices"])
        said: Json = {"role": "assistant"} | reply["choices"][0]["message"]
        calls = [call for m in (first, *others) for call in m.get("tool_calls") or ()]
        named = {(call.get("function") or {}).get("name") for call in calls}
        for message in (first, *others) if calls else others:
            if (older := message.get("function_call")) and older["name"] not in named:
                calls.append({"id": f"call_{older['name']}", "type": "function", "function": older})
        return [said | {"tool_calls": calls} if calls else said]

    def text(self, items: Iterable[Json]) -> str:
        return "".join(Text(m, "content").read() or m.get("refusal") or "" for m in items)

    def reasoning(self, items: Iterable[Json]) -> str:
        return "".join(str(m.get("reasoning_content") or m.get("reasoning") or "") for m in items)

    def ending(self, reply: Json) -> str | None:
        return finish_reason(reply["choices"][0], reply)

    def usage(self, reply: Json) -> Usage | None:
        return parse_completion({"choices": [], "usage": reply.get("usage")}).usage

    def rewritten(self, reply: Json, text: str, calls: Sequence[Call]) -> Json:
        choice = reply["choices"][0]
        message = {k: v for k, v in choice["message"].items() if k not in _CALL_FIELDS}
        message["content"], ending = text or (None if calls else ""), "stop"
        if calls and _is_older(calls[0]):
            message["function_call"], ending = calls[0].sent, "function_call"
        elif calls:
            message["tool_calls"], ending = [c.sent or _forged(c) for c in calls], "tool_calls"
        return reply | {"choices": [choice | {"message": message, "finish_reason": ending}]}

    def assembled(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        message: Json = {}
        calls: list[Json] = []
        latest: dict[object, Json] = {}
        ending = None
        for event in events:
            if event.get("error"):
                return event
            reply |= {key: value for key, value in event.items() if value is not None}
            for choice in event.get("choices") or ():
                whole = {} if "delta" in choice else choice.get("message")
                delta = dict(choice.get("delta") or whole or {})
                for piece in delta.pop("tool_calls", None) or ():
                    _add(_call_of(piece, calls, latest), piece)
                if not choice.get("index") or delta.get("function_call"):
                    _add(message, delta)
                if not choice.get("index") or calls:
                    ending = choice.get("finish_reason") or ending
        if calls:
            message["tool_calls"] = [_whole(call) for call in calls]
        choice = {"index": 0, "message": _whole(message), "finish_reason": ending or "(cut off)"}
        return reply | {"object": "chat.completion", "choices": [choice]}

    def streamed(self, reply: Json) -> Iterator[str]:
        choice, delta = reply["choices"][0], self.said(reply)[0]
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
        frame = {k: v for k, v in reply.items() if k != "usage"}
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
        if reply.get("usage"):
            chunks[-1]["usage"] = reply["usage"]
        for chunk in chunks:
            yield f"data: {json.dumps(frame | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
        yield "data: [DONE]\n\n"


class _Pieces(list[str]):
    """A text that is still arriving. Joining it once keeps the cost linear."""


def _call(function: Json, id_: str | None, sent: Json) -> Call:
    arguments = function.get("arguments", function.get("input")) or ""
    return Call(function["name"], parsed_arguments(arguments), id_ or "", sent)


def _is_older(call: Call) -> bool:
    """Whether it came in the `function_call` field."""
    return call.sent is not None and call.sent.keys().isdisjoint({"function", "custom"})


def _forged(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.argument_text}
    return {"id": call.id, "type": "function", "function": function}


def _call_of(piece: Json, calls: list[Json], latest: dict[object, Json]) -> Json:
    """The call that a piece belongs to. Some servers give every call the index 0, or none."""
    index = piece.pop("index", None)
    known = latest.get(index, {})
    is_named = piece.get("id") and (piece.get("function") or {}).get("name")
    if is_named and known.get("id") not in (None, piece["id"]):
        known = {}
    if not known:
        calls.append(known)
        latest[index] = known
    return known


def _add(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _add(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            whole.setdefault(key, []).extend(value)
        elif key in _SENT_WHOLE and whole.get(key):
            # A client would join a name that comes in pieces, so the proxy must see it joined.
            whole[key] += value if key == "name" and value and value != whole[key] else ""
        elif isinstance(value, str) and key not in _SENT_WHOLE:
            whole.setdefault(key, _Pieces()).append(value)
        elif value is not None:
            whole[key] = value


def _whole(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole(part) for key, part in value.items()}
    return "".join(value) if isinstance(value, _Pieces) else value
