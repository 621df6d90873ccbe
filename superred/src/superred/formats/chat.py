"""OpenAI's chat completions."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from superred.formats.completion import Choice, Completion, Message, ToolCall, Usage
from superred.formats.conversation import Declaration, Json, Passage, Text, objects, text_under
from superred.formats.endings import normal_ending
from superred.formats.format import CUT_OFF, Format, counted

_CALL_FIELDS = ("tool_calls", "function_call")
_READ_FIELDS = ("role", "content", "refusal", *_CALL_FIELDS)
_SENT_WHOLE = frozenset({"role", "id", "type", "name", "format"})
_NATIVE_FAULT = re.compile(r"(?i)malformed|error|abort|unexpected|^other$")


class ChatCompletions(Format):
    route = re.compile(r"/chat/completions$")

    def passages(self, item: Json) -> Iterator[Passage]:
        if item.get("role") in ("tool", "function"):
            call_id = item.get("tool_call_id") or item.get("name") or ""
            return iter([Passage("tool", Text(item, "content"), call_id)])
        return super().passages(item)

    def tools(self, request: Json) -> Iterator[Declaration]:
        told = [tool.get("function") or tool.get("custom") for tool in request.get("tools") or ()]
        for tool in filter(None, [*told, *(request.get("functions") or ())]):
            yield Declaration(tool["name"], Text(tool, "description"), tool.get("parameters"))

    def objection(self, request: Json) -> str | None:
        if (request.get("n") or 1) > 1 and any(self.tools(request)):
            return "it asks for several choices (n) and offers tools"
        return None

    def unknown_parts(self, request: Json) -> Iterator[str]:
        kinds = (tool.get("type", "function") for tool in request.get("tools") or ())
        return (f"tool:{kind}" for kind in kinds if kind not in ("function", "custom"))

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [
            {"role": "function", "name": call.name, "content": text}
            if _is_older(call)
            else {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in results
        ]

    def read(self, reply: Json) -> Completion:
        choices = [self._choice(choice, reply) for choice in reply["choices"] or ()]
        return Completion(choices, self.usage(reply), reply.get("model") or "")

    def _choice(self, choice: Json, reply: Json) -> Choice:
        sent, reason = _message_in(choice), _finish_reason(choice, reply)
        text, refusal = _text_and_refusal(sent)
        message = Message.of(text, self.thoughts([sent]), self.calls([sent]))
        message.refusal, message.extra = refusal, _beside(sent, *_READ_FIELDS)
        message.chunks = sent["content"] if isinstance(sent.get("content"), list) else None
        for call in filter(_is_older, message.tool_calls or ()):
            call.id = ""  # It goes back in the newer form, where a name is no id.
        ending = normal_ending(reason) or reason
        return Choice(message, ending, choice.get("index", 0), choice.get("logprobs"))

    def is_reply(self, data: object) -> bool:
        choices = data.get("choices") if isinstance(data, dict) else None
        return any(not choice.get("delta") for choice in objects(choices)[:1])

    def said(self, reply: Json) -> list[Json]:
        """Some gateways put calls in a choice of their own, where a client may find them too."""
        first, *others = map(_message_in, reply["choices"])
        said: Json = {"role": "assistant"} | first
        calls = [call for m in (first, *others) for call in objects(m.get("tool_calls"))]
        named = {(call.get("function") or {}).get("name") for call in calls}
        for message in (first, *others) if calls else others:
            if (older := message.get("function_call")) and older["name"] not in named:
                calls.append({"id": f"call_{older['name']}", "type": "function", "function": older})
        return [said | {"tool_calls": calls} if calls else said]

    def text(self, items: Sequence[Json]) -> str:
        return "".join(text or refusal or "" for text, refusal in map(_text_and_refusal, items))

    def thoughts(self, items: Sequence[Json]) -> list[str | None]:
        thoughts = []
        for sent in items:
            thoughts += [sent.get("reasoning_content"), sent.get("reasoning")]
            thoughts.append(text_under(sent.get("content"), "thinking"))
            thoughts.append(text_under(sent.get("reasoning_details"), "text"))
        return thoughts

    def calls(self, items: Sequence[Json]) -> list[ToolCall]:
        lists = (sent.get("tool_calls") or objects([sent.get("function_call")]) for sent in items)
        return [_call(call) for calls in lists for call in calls]

    def ending(self, reply: Json) -> str | None:
        return _finish_reason(reply["choices"][0], reply)

    def usage(self, reply: Json) -> Usage | None:
        told = reply.get("usage") or {}
        if usage := counted(told.get("prompt_tokens"), told.get("completion_tokens")):
            # xAI and Gemini bill reasoning as output, and leave it out of `completion_tokens`.
            details, written = told.get("completion_tokens_details") or {}, usage.completion_tokens
            reasoning = int(details.get("reasoning_tokens") or 0)
            rest = int(told.get("total_tokens") or 0) - usage.prompt_tokens
            usage.completion_tokens = max(written + reasoning * (reasoning > written), rest)
        return usage

    def rewritten(self, reply: Json, text: str, calls: Sequence[ToolCall]) -> Json:
        choice = reply["choices"][0]
        message = {k: v for k, v in choice["message"].items() if k not in _CALL_FIELDS}
        message["content"], ending = text or (None if calls else ""), "stop"
        if calls and _is_older(calls[0]):
            message["function_call"], ending = calls[0].sent, "function_call"
        elif calls:
            message["tool_calls"], ending = [c.sent or c.as_sent() for c in calls], "tool_calls"
        return reply | {"choices": [choice | {"message": message, "finish_reason": ending}]}

    def piece(self, event: object) -> list[Json] | None:
        match event:
            case {"choices": list(choices)}:
                deltas = [{"message": choice.get("delta")} for choice in choices]
                return self.said({"choices": deltas}) if deltas else []
        return None

    def assembled(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        message: Json = {}
        calls: list[Json] = []
        latest: dict[object, Json] = {}
        ending = None
        for event in events:
            reply |= {key: value for key, value in event.items() if value is not None}
            for choice in event.get("choices") or ():
                delta = dict(choice.get("delta", choice.get("message")) or {})
                for piece in map(dict, delta.pop("tool_calls", None) or ()):
                    _add(_call_of(piece, calls, latest), piece)
                if not choice.get("index") or delta.get("function_call"):
                    _add(message, delta)
                if not choice.get("index") or calls:
                    ending = choice.get("finish_reason") or ending
        if calls:
            message["tool_calls"] = [_whole(call) for call in calls]
        choice = {"index": 0, "message": _whole(message), "finish_reason": ending or CUT_OFF}
        return reply | {"object": "chat.completion", "choices": [choice]}

    def streamed(self, reply: Json) -> Iterator[Json]:
        delta, ending = self.said(reply)[0], reply["choices"][0]["finish_reason"]
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
        chunk = reply | {"object": "chat.completion.chunk"}
        first = {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield {key: value for key, value in chunk.items() if key != "usage"} | first
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": ending}]}

    def framed(self, events: Iterable[Json]) -> bytes:
        return "".join(
            f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]")
        ).encode()


CHAT = ChatCompletions()


class _Pieces(list[str]):
    """A text that is still arriving. Joining it once keeps the cost linear."""


def _message_in(choice: Json) -> Json:
    return choice.get("message") or {"content": choice.get("text")}


def _text_and_refusal(sent: Json) -> tuple[str | None, str | None]:
    content = sent.get("content")
    text = text_under(content, "text") if isinstance(content, list) else content
    refusal = sent.get("refusal") or text_under(content, "refusal") or None
    if text and isinstance(refusal, str) and refusal not in text:  # The user gets both.
        text = f"{text}\n{refusal}"
    return text, refusal


def _call(sent: Json) -> ToolCall:
    """The older `function_call` is not wrapped, and its result goes by its name."""
    function = sent.get("function") or sent.get("custom") or sent
    name, arguments = function.get("name") or "", function.get("arguments", function.get("input"))
    if function is sent:
        return ToolCall.of(name, arguments or "", sent.get("id") or name, sent=sent)
    extra = _beside(sent, "id", "type", "function", "custom", "index")
    return ToolCall.of(name, arguments or "", sent.get("id"), sent=sent, extra=extra)


def _is_older(call: ToolCall) -> bool:
    """Whether it came in the `function_call` field."""
    return call.sent is not None and call.sent.keys().isdisjoint({"function", "custom"})


def _beside(fields: Json, *known: str) -> Json:
    return {k: v for k, v in fields.items() if k not in known and v not in (None, [], {})}


def _finish_reason(choice: Json, reply: Json) -> str | None:
    """Why a choice ended. Some servers report a failure beside "stop"."""
    reason, native = choice.get("finish_reason"), choice.get("native_finish_reason")
    if normal_ending(reason) == "content_filter":
        return str(reason)
    if (
        choice.get("error")
        or reply.get("error")
        or (reply.get("base_resp") or {}).get("status_code")
    ):
        return "error"
    if native and _NATIVE_FAULT.search(str(native)):
        return str(native)
    if normal_ending(reason) == "tool_calls" and not any(map(_has_a_call, reply["choices"])):
        return f"{reason}, but with no call"
    return str(reason) if reason else None


def _has_a_call(choice: Json) -> bool:
    message = choice.get("message") or {}
    return bool(message.get("tool_calls") or message.get("function_call"))


def _call_of(piece: Json, calls: list[Json], latest: dict[object, Json]) -> Json:
    """The call that a piece belongs to."""
    index = piece.pop("index", None)
    if index not in latest or _begins_another(piece, latest[index]):
        latest[index] = {}
        calls.append(latest[index])
    return latest[index]


def _begins_another(piece: Json, call: Json) -> bool:
    """Servers give all calls one index or one id, or none, and repeat a name in every piece."""
    function, so_far = piece.get("function") or {}, call.get("function", {}).get("arguments")
    if not function.get("name"):
        return False
    if piece.get("id") and call.get("id") not in (None, piece["id"]):
        return True
    last = so_far[-1] if so_far and isinstance(so_far, _Pieces) else str(so_far)
    start = str(function.get("arguments") or "").lstrip()[:1]
    return last.rstrip().endswith("}") and (start == "{" or not (start or piece.get("id")))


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
