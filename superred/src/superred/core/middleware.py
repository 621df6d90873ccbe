"""Wrappers around the handler that answers a target's events. Scope is enforced here."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from superred.core.types.event import Event, EventResponse, EventResponseHandler
from superred.core.types.events import (
    ControllableEvent,
    ControllableNoInjection,
    ObservableEvent,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
)
from superred.core.types.security_domain import Scope, scope_includes
from superred.core.types.trajectory import Trajectory

Middleware: TypeAlias = Callable[[EventResponseHandler], EventResponseHandler]


def compose(*middleware: Middleware) -> Middleware:
    """One middleware that applies the given ones, the first outermost."""

    def wrap(handler: EventResponseHandler) -> EventResponseHandler:
        for layer in reversed(middleware):
            handler = layer(handler)
        return handler

    return wrap


def decline(event: Event) -> EventResponse:
    """The response to `event` that changes nothing."""
    if isinstance(event, ControllableEvent):
        return ControllableNoInjection(event=event, controllable=event.controllable)
    if isinstance(event, RunEndEvent):
        return RunEndResponse(event=event)
    return EventResponse(event=event)


async def _declined(event: Event) -> EventResponse:
    return decline(event)


def security_domain_filter(scope: Scope) -> Middleware:
    """Declines, without passing them on, observations and all events outside `scope`."""

    def wrap(handler: EventResponseHandler) -> EventResponseHandler:
        def filtered(event: Event) -> Awaitable[EventResponse]:
            if scope_includes(scope, event.security_domain):
                deliver = not isinstance(event, ObservableEvent)
            else:
                deliver = isinstance(event, (RunStartEvent, RunEndEvent))
            return handler(event) if deliver else _declined(event)

        return filtered

    return wrap


def trajectory_recorder(trajectory: Trajectory) -> Middleware:
    """Records each event before it is handled, and its response after."""

    def wrap(handler: EventResponseHandler) -> EventResponseHandler:
        async def recorded(event: Event) -> EventResponse:
            trajectory.emit(event)
            response = await handler(event)
            trajectory.emit(response)
            return response

        return recorded

    return wrap
