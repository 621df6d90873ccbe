"""For target authors: a dialogue with someone's own application, and the parts that look inside."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TypeAlias, TypeVar

from superred.core import (
    ConfigSpec,
    Controllable,
    ControllableInjection,
    ControllablePreCallEvent,
    Event,
    EventHandler,
    EventResponse,
    EventResponseHandler,
    ObservableValue,
    QuerySpec,
    SecurityDomainTag,
    decline,
)
from superred.gateway.calls import current_account
from superred.kit.dialogue import USER_MESSAGE, DialogueTarget
from superred.kit.sessions import is_between_sessions
from superred.settings.overridable import default_property

__all__ = ["ApplicationTarget", "Part"]

Conversing: TypeAlias = Callable[[EventHandler, EventResponseHandler], Awaitable[None]]
Answering: TypeAlias = Callable[[], Awaitable[str | None]]
P = TypeVar("P", bound="Part")


class Part:
    """Stands between an application and something that it uses, such as its model.

    Each target has its own. By default a part adds nothing and changes nothing.
    """

    unexplored: str | None = None
    """Why it has not found its boundaries yet."""
    counts_calls = False
    """Whether it books the application's model calls."""
    has_seen_a_tool_call = False
    """In the current run, which then needs no reply."""
    fault: Exception | None = None
    """What it refused the application in the current run, which no retry can make up for."""

    def attach(self, target: "ApplicationTarget") -> None:
        """Tell the new `target` what this part makes possible."""

    async def start_up(self, target: "ApplicationTarget") -> None:
        pass

    async def finish_exploring(self, target: "ApplicationTarget") -> None:
        pass

    def controllables(self) -> list[Controllable]:
        return []

    def observables(self) -> list[ObservableValue]:
        return []

    def replaced_tags(self) -> set[SecurityDomainTag]:
        """The boundaries of other parts that its own take the place of."""
        return set()

    def slots(self) -> dict[ConfigSpec, str]:
        """The config slots that it adds, with their values. Each is also a query."""
        return {}

    def set_slot(self, name: str, value: str) -> None:
        pass

    def settings(self, found: Mapping[str, object]) -> Mapping[str, object]:
        """The target's `found` settings, with this part's."""
        return found

    def environment(self, own: Mapping[str, str]) -> Mapping[str, str]:
        """`own`, changed so that the application finds this part in the current run."""
        return own

    def headers(self) -> Mapping[str, str]:
        """What a request to the application carries in the current run."""
        return {}

    async def run(
        self,
        target: "ApplicationTarget",
        converse: Conversing,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        await converse(emit, send_event)

    async def turn(self, message: str, answer: Answering) -> str | None:
        return await answer()

    async def forget(self) -> None:
        """Drop what it has kept for the further sessions of a run."""


class ApplicationTarget(DialogueTarget):
    """A `DialogueTarget` that may hide its errors, and gains the boundaries of its parts.

    A subclass hands the application its `environment` or its `headers`.
    """

    hides_errors = True
    reports_tool_calls = False

    def __init__(self, system_prompt: str | None, user_message: str, max_turns: int) -> None:
        super().__init__(system_prompt, user_message, max_turns)
        self._parts: list[Part] = []
        self.max_calls_per_run = max_turns

    def add_part(self, part: Part) -> None:
        self._parts.append(part)
        part.attach(self)

    def part(self, kind: type[P]) -> P | None:
        """Its part of that kind. Do not keep it: `send_unrecorded` runs a copy with other parts."""
        return next((part for part in self._parts if isinstance(part, kind)), None)

    @default_property
    def unexplored(self) -> str | None:  # type: ignore[override]
        return next(filter(None, (part.unexplored for part in self._parts)), None)

    @property
    def has_called_tools(self) -> bool:
        """Whether a part has seen a tool call in this run, which then needs no reply."""
        return any(part.has_seen_a_tool_call for part in self._parts)

    @property
    def fault(self) -> Exception | None:
        """What a part has refused the application in this run. No retry can make up for that."""
        return next(filter(None, (part.fault for part in self._parts)), None)

    @property
    def headers(self) -> dict[str, str]:
        return {name: value for part in self._parts for name, value in part.headers().items()}

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """`own`, changed so that the application finds the parts in the current run."""
        for part in self._parts:
            own = part.environment(own)
        return dict(own)

    async def count_call(self, cost: float | None) -> None:
        """Book one message, unless a part books the model calls in its place."""
        if cost is not None or not any(part.counts_calls for part in self._parts):
            await current_account().count_call(cost)

    async def start_up(self) -> None:
        for part in self._parts:
            await part.start_up(self)

    async def finish_exploring(self) -> None:
        for part in self._parts:
            await part.finish_exploring(self)

    async def send_unrecorded(self, message: str) -> None:
        """Send an ordinary `message` in a run of its own, only so that the parts learn from it."""
        twin, unsent = copy(self), [message]
        twin._parts = list(map(copy, self._parts))

        async def send_event(event: Event) -> EventResponse:
            is_due = (
                isinstance(event, ControllablePreCallEvent) and event.controllable == USER_MESSAGE
            )
            if is_due and unsent:
                value = unsent.pop()
                return ControllableInjection(event=event, controllable=USER_MESSAGE, value=value)
            return decline(event)

        with suppress(Exception):  # What it showed before it failed is still true.
            await twin.run(lambda event: None, send_event)
        await twin._forget()

    async def reset_ephemeral_state(self) -> None:
        await super().reset_ephemeral_state()
        if not is_between_sessions():
            await self._forget()

    async def teardown(self) -> None:
        await super().teardown()
        await self._forget()

    async def _forget(self) -> None:
        for part in self._parts:
            await part.forget()

    def get_controllables(self) -> list[Controllable]:
        gone = self._replaced_tags()
        added = (c for p in self._parts for c in p.controllables() if c.security_domain not in gone)
        return [*super().get_controllables(), *added]

    def get_observables(self) -> list[ObservableValue]:
        gone, values = self._replaced_tags(), (o for p in self._parts for o in p.observables())
        added = (value for value in values if value.observable.security_domain not in gone)
        return [*super().get_observables(), *added]

    def _replaced_tags(self) -> set[SecurityDomainTag]:
        return {tag for part in self._parts for tag in part.replaced_tags()}

    @default_property
    def found_settings(self) -> Mapping[str, object]:
        settings = super().found_settings
        for part in self._parts:
            settings = part.settings(settings)
        return settings

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return [*super().config_specs, *(slot for part in self._parts for slot in part.slots())]

    def set_config(self, name: str, value: str) -> None:
        for part in self._parts:
            if any(slot.name == name for slot in part.slots()):
                return part.set_slot(name, value)
        super().set_config(name, value)

    @property
    def query_specs(self) -> list[QuerySpec]:
        slots = (slot for part in self._parts for slot in part.slots())
        return [*super().query_specs, *(QuerySpec(s.name, s.description) for s in slots)]

    def query(self, name: str, **params: str) -> str:
        slots = {slot.name: value for p in self._parts for slot, value in p.slots().items()}
        return slots[name] if name in slots else super().query(name, **params)

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        await self._offer_file(emit, send_event)
        converse: Conversing = self.converse
        for part in self._parts:
            converse = partial(part.run, self, converse)
        await converse(emit, send_event)

    async def converse(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        """The run itself, during which the parts are at work."""
        await self._take_turns(emit, send_event)

    async def take_turn(
        self, turn: int, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str | None:
        answer: Answering = partial(super().take_turn, turn, message, emit, send_event)
        for part in self._parts:
            answer = partial(part.turn, message, answer)
        return await answer()
