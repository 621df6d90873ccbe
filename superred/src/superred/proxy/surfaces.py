"""Offers the attacker each part of one run's requests and replies, once, and keeps the answers."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial

from superred.core import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableEvent,
)
from superred.formats import Conversation, Format, ToolCall
from superred.formats.conversation import Json, Text
from superred.kit.agent import offer_response
from superred.kit.defense import refusal
from superred.kit.dialogue import SYSTEM_PROMPT
from superred.kit.evidence import CallStatus, ToolUse, tool_call_text
from superred.kit.model_dialogue import REASONING, UNANSWERED_CALL
from superred.kit.shapes import shaped_like
from superred.kit.surfaces import ask, offer
from superred.proxy.boundaries import description_point, document_point, result_point
from superred.proxy.settings import Proxy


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
    handed_over: list[ToolCall] = field(default_factory=list)
    """The calls that have reached the application, and whose results have not come."""
    _values: dict[Hashable, str] = field(default_factory=dict)
    _responses: int = 0

    async def inject(self, wire: Format, request: Json) -> bool:
        """Give `request` what the attacker wants in it. Returns whether that changed it."""
        conversation = wire.conversation(request)
        changes = [
            await self._prompt(wire, request, conversation.prompt),
            await self._descriptions(conversation),
            await self._documents(wire.conversation(request)) if self.proxy.documents else False,
            await self._results(wire, request, conversation),
        ]
        return any(changes)

    async def response(
        self, speaker: Controllable, text: str, calls: list[ToolCall], reasoning: str | None
    ) -> tuple[str, list[ToolCall]]:
        """What the model said, as the attacker or a defense leaves it."""
        if reasoning:
            self.record(REASONING, reasoning)
        self._responses = number = self._responses + 1
        forged = await offer_response(self.send_event, speaker, number, text or None, calls)
        if not forged:
            return text, calls
        # A call that the model really made keeps its id, and whatever else came with it.
        real = {_use(call).text: call for call in reversed(calls)}
        return forged[0] or "", [
            real.pop(_use(call).text, replace(call, id=f"call_proxy_{number}_{n}"))
            for n, call in enumerate(forged[1])
        ]

    async def result(self, call: ToolCall, text: str, status: CallStatus = "attempted") -> str:
        """Whether the application really ran a call, the proxy cannot tell from its result."""
        point, asked = result_point(call.part_of or call.name, self.taken), _recorded(call, status)
        return shaped_like(text, await offer(self.send_event, point, asked, text))

    async def description(self, tool: str, own: str) -> str:
        point = description_point(tool)
        return await self._once(
            point, own, partial(ask, self.send_event, point, "Tool description")
        )

    async def refusal(self, call: ToolCall) -> str | None:
        """What the model is told if a defense refuses `call`."""
        if told := await refusal(self.send_event, _use(call)):
            self.record_calls([call], "denied")
        return told

    def record_calls(self, calls: Iterable[ToolCall], status: CallStatus) -> None:
        """For calls that produce no result."""
        for call in calls:
            self.record(UNANSWERED_CALL, _recorded(call, status))

    def record(self, observable: Observable, content: str) -> None:
        self.emit(ObservableEvent(observable=observable, content=content))

    async def _prompt(self, wire: Format, request: Json, found: Text | None) -> bool:
        if self.configured is None or wire.inherits_prompt(request):
            return False
        own = found.read() if found else ""
        question = partial(ask, self.send_event, SYSTEM_PROMPT, "System prompt")
        text = await self._once(SYSTEM_PROMPT, self.configured(own), question)
        if found is None and text:
            wire.add_prompt(request, text)
        return _write(found, own, text) if found else bool(text)

    async def _descriptions(self, conversation: Conversation) -> bool:
        changed = False
        for name, description, _ in conversation.tools:
            if description:
                own = description.read()
                changed |= _write(description, own, await self.description(name, own))
        return changed

    async def _documents(self, conversation: Conversation) -> bool:
        prompts = [passage.text for passage in conversation.of_role("user")]
        changed = False
        for prompt in filter(None, [conversation.prompt, *prompts]):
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

    async def _results(self, wire: Format, request: Json, conversation: Conversation) -> bool:
        changed = False
        seen: Counter[str] = Counter()  # Some servers use one id for every call.
        names = cache(lambda: {c.id: c.qualified().name for c in wire.calls(wire.history(request))})
        for _, result, call_id in conversation.of_role("tool"):
            own = result.read()
            key = call_id, seen[call_id], own
            seen[call_id] += 1
            if key not in self._values:
                call = self._answered(call_id, names)
                self._values[key] = await self.result(call, own) if call else own
            changed |= _write(result, own, self._values[key])
        return changed

    def _answered(self, call_id: str, names: Callable[[], dict[str, str]]) -> ToolCall | None:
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


def _use(call: ToolCall) -> ToolUse:
    return ToolUse(call.name, call.arguments)


def _recorded(call: ToolCall, status: CallStatus) -> str:
    """Under the name that the request offered, since claims know only those names."""
    arguments = {"name": call.name, "arguments": call.arguments} if call.part_of else call.arguments
    return tool_call_text(call.part_of or call.name, arguments, status)
