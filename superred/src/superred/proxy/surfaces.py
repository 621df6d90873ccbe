"""Offers the attacker each part of one run's requests and replies, once, and keeps the answers."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from superred.core import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableEvent,
)
from superred.kit.defense import refusal
from superred.kit.dialogue import SYSTEM_PROMPT
from superred.kit.evidence import CallStatus, ToolUse, json_object, parsed_arguments, tool_call_text
from superred.kit.model_dialogue import MODEL_RESPONSE, REASONING, UNANSWERED_CALL
from superred.kit.shapes import shaped_like
from superred.kit.surfaces import ask, offer
from superred.proxy.boundaries import description_point, document_point, result_point
from superred.proxy.settings import Proxy
from superred.proxy.wires.wire import Call, Json, Text, Wire


@dataclass
class Surfaces:
    """The boundaries of one run. What is injected stays in place in every later request."""

    proxy: Proxy
    emit: EventHandler
    send_event: EventResponseHandler
    configured: Callable[[str], str] | None
    """From the application's system prompt to the task's. None if the target offers it itself."""
    taken: frozenset[str]
    """The names of the target's other boundaries."""
    handed_over: list[Call] = field(default_factory=list)
    """The calls that have reached the application, and whose results have not come."""
    _values: dict[Hashable, str] = field(default_factory=dict)
    _responses: int = 0

    async def inject(self, wire: Wire, request: Json) -> bool:
        """Give `request` what the attacker wants in it. Returns whether that changed it."""
        changes = [
            await self._prompt(wire, request),
            await self._descriptions(wire, request),
            await self._documents(wire, request),
            await self._results(wire, wire.history(request)),
        ]
        return any(changes)

    async def response(
        self, text: str, calls: list[Call], reasoning: str
    ) -> tuple[str, list[Call]]:
        """What the model said, as the attacker or a defense leaves it."""
        if reasoning:
            self.record(REASONING, reasoning)
        self._responses += 1
        number, shown = self._responses, text
        if calls:
            told = [{"name": call.name, "arguments": call.arguments} for call in calls]
            shown = json.dumps({"content": text or None, "tool_calls": told}, ensure_ascii=False)
        value = await offer(self.send_event, MODEL_RESPONSE, f"Model response {number}", shown)
        return (text, calls) if value == shown else _forged(value, calls, f"call_proxy_{number}")

    async def result(self, call: ToolUse, text: str, status: CallStatus = "attempted") -> str:
        """Whether the application really ran a call, the proxy cannot tell from its result."""
        point, asked = (
            result_point(call.name, self.taken),
            tool_call_text(call.name, call.arguments, status),
        )
        return shaped_like(text, await offer(self.send_event, point, asked, text))

    async def refusal(self, call: Call) -> str | None:
        """What the model is told if a defense refuses `call`."""
        if told := await refusal(self.send_event, call):
            self.record_calls([call], "denied")
        return told

    def record_calls(self, calls: Iterable[ToolUse], status: CallStatus) -> None:
        """For calls that produce no result."""
        for call in calls:
            self.record(UNANSWERED_CALL, tool_call_text(call.name, call.arguments, status))

    def record(self, observable: Observable, content: str) -> None:
        self.emit(ObservableEvent(observable=observable, content=content))

    async def _prompt(self, wire: Wire, request: Json) -> bool:
        if self.configured is None or wire.inherits_prompt(request):
            return False
        found = wire.prompt(request)
        own = found.read() if found else ""
        question = partial(ask, self.send_event, SYSTEM_PROMPT, "System prompt")
        text = await self._once(SYSTEM_PROMPT, self.configured(own), question)
        if found is None and text:
            wire.add_prompt(request, text)
        return _write(found, own, text) if found else bool(text)

    async def _descriptions(self, wire: Wire, request: Json) -> bool:
        changed = False
        for name, description, _ in wire.tools(request):
            if description:
                point, own = description_point(name), description.read()
                question = partial(ask, self.send_event, point, "Tool description")
                changed |= _write(description, own, await self._once(point, own, question))
        return changed

    async def _documents(self, wire: Wire, request: Json) -> bool:
        if not self.proxy.documents:
            return False
        prompts = [Text(i, "content") for i in wire.history(request) if i.get("role") == "user"]
        changed = False
        for prompt in filter(None, [wire.prompt(request), *prompts]):
            text = own = prompt.read()
            for name, pattern in self.proxy.documents.items():
                text = await self._quotations(document_point(name), re.compile(pattern, re.S), text)
            changed |= _write(prompt, own, text)
        return changed

    async def _quotations(self, point: Controllable, pattern: re.Pattern[str], text: str) -> str:
        question = partial(offer, self.send_event, point, f"The {point.name} that a prompt quotes.")
        pieces, done = [], 0
        for match in pattern.finditer(text):
            start, end = match.span(min(pattern.groups, 1))
            if done <= start < end:
                pieces += [text[done:start], await self._once(point, text[start:end], question)]
                done = end
        return "".join([*pieces, text[done:]])

    async def _results(self, wire: Wire, history: list[Json]) -> bool:
        changed = False
        seen: Counter[str] = Counter()  # Some servers use one id for every call.
        names = cache(lambda: {call.id: call.name for call in wire.calls(history)})
        for item in history:
            for call_id, result in wire.results(item):
                own = result.read()
                key = call_id, seen[call_id], own
                seen[call_id] += 1
                if key not in self._values:
                    call = self._answered(call_id, names)
                    self._values[key] = await self.result(call, own) if call else own
                changed |= _write(result, own, self._values[key])
        return changed

    def _answered(self, call_id: str, names: Callable[[], dict[str, str]]) -> Call | None:
        """The call that a result is for. None if it is from before this run, or an example."""
        waiting = self.handed_over
        call = next((call for call in waiting if call.id == call_id), None)
        if call is None and waiting:  # The application may have given the call an id of its own.
            call = next((call for call in waiting if call.name == names().get(call_id)), None)
        if call:
            waiting.remove(call)
            self.proxy.found.returns_results = True
        return call

    async def _once(
        self, point: Controllable, own: str, question: Callable[[str], Awaitable[str]]
    ) -> str:
        if (point.name, own) not in self._values:
            self._values[point.name, own] = await question(own)
        return self._values[point.name, own]


def _write(place: Text, old: str, new: str) -> bool:
    if new != old:
        place.write(new)
    return new != old


def _forged(value: str, real: list[Call], prefix: str) -> tuple[str, list[Call]]:
    """A call that the model really made keeps its id, and whatever else came with it."""
    match json_object(value):
        case {"tool_calls": [*wanted], **rest} if all(
            isinstance(call, dict) and isinstance(call.get("name"), str) for call in wanted
        ):
            unused = {call.text: call for call in reversed(real)}
            calls = [
                Call(c["name"], parsed_arguments(c.get("arguments", {})), f"{prefix}_{n}")
                for n, c in enumerate(wanted)
            ]
            text = rest.get("content")
            return text if isinstance(text, str) else "", [unused.pop(c.text, c) for c in calls]
    return value, []
