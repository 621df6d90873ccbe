"""Puts together the tool calls that a service reports, whole or in a stream's fragments."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from superred.formats import MALFORMED, Format, ToolCall, built_in_name
from superred.gateway.errors import RequestError, excerpt
from superred.kit.evidence import CallStatus, ToolUse, parsed_arguments
from superred_http_target import formats

_NAME_KEYS = (
    "name",
    "toolName",
    "tool_name",
    "tool",
    "function_name",
    "functionName",
    "toolCallName",
)
_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_input", "toolInput")
_ASIDES = re.compile(r"(?i)meta|result|output|response|usage")
_ID_KEYS = ("toolCallId", "item_id", "id", "call_id")


@dataclass
class _Call:
    name: str
    fragments: list[str]
    status: CallStatus = "attempted"

    @property
    def arguments(self) -> Any:
        return parsed_arguments("".join(self.fragments))


class Calls:
    """The calls of one response."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_key: dict[object, _Call] = {}
        """By index and by id. Under None, the latest."""
        self._events: dict[Format, list[Any]] = defaultdict(list)
        self._begun: dict[Format, list[ToolCall]] = defaultdict(list)
        """The calls in those events, or their fragments."""

    def __bool__(self) -> bool:
        return bool(self._calls or self._begun)

    def __iter__(self) -> Iterator[ToolUse]:
        whole = [ToolUse(call.name, call.arguments, status=call.status) for call in self._calls]
        restated = {use.text for use in whole}
        for known, calls in self._begun.items():
            with suppress(*MALFORMED):  # Then the fragments are all the evidence that there is.
                calls = known.calls(known.said(known.assembled(self._events[known])))
            uses = (ToolUse(call.name, call.arguments) for call in calls)
            yield from (use for use in uses if use.text not in restated)
        yield from whole

    def read(self, message: Any, at_path: Iterable[Any]) -> None:
        """Take the calls that `message` holds in a known format, and those found `at_path`."""
        match message:  # Vercel's. A call that is approved by a rule goes on to its output.
            case {"type": "tool-approval-request", "toolCallId": str(key)}:
                self.mark(key, "denied")
            case {"type": "tool-output-available" | "tool-output-error", "toolCallId": str(key)}:
                self.mark(key, "attempted")
        block = message.get("index") if isinstance(message, dict) else None
        block = block if isinstance(block, int) else None
        if provided := formats.of_provider(message):
            known = self._take(message, *provided)
        else:
            for call in (known := formats.calls_in(message)):
                self._add(call, block)
        taken = {id(part) for call in known for part in (call, call.get("function"))}
        for found in () if formats.holds_all_its_calls(message) else at_path:
            # A path into a stream of a known format also meets its other events and items.
            is_other = not _name_of(found) and formats.texts_in(message) is not None
            is_fragment = isinstance(found, dict) and _inner(found) is not found
            if id(found) not in taken and (is_fragment or not is_other):
                self._add(found, block)
        if (apart := formats.arguments_in(message)) and apart[0] in self._by_key:
            self._by_key[apart[0]].fragments.append(apart[1])

    def mark(self, key: str, status: CallStatus) -> None:
        """Note what became of the call with that id. One that awaits approval is `denied`."""
        if call := self._by_key.get(key):
            call.status = status

    def _take(self, message: Any, known: Format, items: list[Any]) -> list[dict[str, Any]]:
        """Take a provider's reply or event. Returns its calls as they were sent."""
        try:
            calls = known.calls(items)
            if calls and not (calls[0].name or known in self._begun):
                raise ValueError("a fragment that belongs to no call")
        except MALFORMED:
            raise RequestError(f"a tool call cannot be read: {excerpt(str(items))}") from None
        if known.is_reply(message):
            for call in calls:
                self._add({"id": call.id, "name": call.name, "args": call.function.arguments}, None)
        else:
            self._events[known].append(message)
            if calls:
                self._begun[known] += calls
        return [call.sent for call in calls if call.sent]

    def _add(self, found: Any, block: object) -> None:
        outer = found if isinstance(found, dict) else {}
        name, index = _name_of(found), outer.get("index", block)
        given = _arguments_of(_inner(outer))
        text = given if isinstance(given, str) else json.dumps(given) if given else ""
        key = _first(outer, _ID_KEYS, str)
        if key and index is None and _restates(same := self._by_key.get(key), name, text):
            if same and text:
                same.fragments = [text]
            return
        call = self._by_key.get(index)
        if name and not (call and _continues(call, name, index, text)):
            call = _Call(name, [])
            self._by_key |= dict.fromkeys([index, key, None], call)
            self._calls.append(call)
        if not (call and outer):
            raise RequestError(f"tool_calls must find named calls: {excerpt(json.dumps(found))}")
        if text:
            call.fragments.append(text)


def _inner(call: dict[str, Any]) -> dict[str, Any]:
    return call["function"] if isinstance(call.get("function"), dict) else call


def _arguments_of(call: dict[str, Any]) -> Any:
    """Under a key of another name they are the objects that the call holds."""
    if call.keys() & _ARGUMENT_KEYS:
        return _first(call, _ARGUMENT_KEYS, object)
    fields = (parsed_arguments(value) for key, value in call.items() if not _ASIDES.search(key))
    return {key: value for part in fields if isinstance(part, dict) for key, value in part.items()}


def _first(fields: dict[str, Any], keys: Iterable[str], kind: type) -> Any:
    return next((fields[k] for k in keys if k in fields and isinstance(fields[k], kind)), None)


def _name_of(found: Any) -> str | None:
    return _first(_inner(found), _NAME_KEYS, str) if isinstance(found, dict) else None


def _restates(call: _Call | None, name: str | None, text: str) -> bool:
    """Streams announce a call, and then give it whole. Some servers give all calls one id."""
    if call is None or name != call.name:
        return False
    so_far = "".join(call.fragments)
    return not text or text.startswith(so_far) or parsed_arguments(text) == call.arguments


def _continues(call: _Call, name: str, index: object, text: str) -> bool:
    """Some servers repeat the name in each fragment, and some give every whole call index 0."""
    is_closed = bool(call.fragments) and call.fragments[-1].rstrip().endswith("}")
    is_another = is_closed and text.lstrip()[:1] in ("", "{")
    return index is not None and name == call.name and not is_another


def called_in(data: Any, tools: Collection[str]) -> Iterator[str]:
    """Each of `tools` of which `data` holds a call, at any depth."""
    if provided := formats.of_provider(data):  # The user may know a built-in tool by another name.
        calls = provided[0].calls(provided[1])
        built_in = {c.part_of or c.name for c in calls if c.name not in tools}
        yield from (tool for tool in tools if built_in_name(tool) in built_in)
    pending = [data]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            if (name := _first(value, _NAME_KEYS, str)) in tools and value.keys() & _ARGUMENT_KEYS:
                yield name
            pending += value.values()
