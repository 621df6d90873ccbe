"""The boundaries that an application names, and one call's traffic across them."""

import asyncio
import contextvars
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NoReturn

from superred import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableEvent,
    SecurityDomainTag,
)
from superred.gateway.errors import RequestError
from superred.kit.dialogue import SHOWN, SYSTEM_TAG
from superred.kit.evidence import tool_call_text
from superred.kit.surfaces import named, offer
from superred_function_target.calling import within_limit
from superred_function_target.structured import as_text, rewritten

Role = Literal["document", "memory", "system_prompt", "model_response", "tool_description"]

CONTENT_TAG = SecurityDomainTag("content")
TOOLS_TAG = SecurityDomainTag("tools")
_PARENTS = {
    "document": CONTENT_TAG,
    "tool_result": TOOLS_TAG,
    "tool_description": TOOLS_TAG,
}
_RESERVED = ("user", "user_message", "system", "content", "tools")


def declared(
    boundaries: Sequence[str] | Mapping[str, Role], tools: Sequence[str]
) -> dict[str, Controllable]:
    """A controllable for each name, under a tag of that name."""
    if isinstance(boundaries, str):
        boundaries = [boundaries]
    roles: Mapping[str, Role] = (
        boundaries if isinstance(boundaries, Mapping) else dict.fromkeys(boundaries, "document")
    )
    points = [
        Controllable(name, _tag(name, role), f"Text that is marked as {name}.", role=role)
        for name, role in roles.items()
    ] + [
        Controllable(name, _tag(name, "tool_result"), f"What {name} returns.", role="tool_result")
        for name in tools
    ]
    taken = set(_RESERVED)
    for point in points:
        if point.name in taken:
            raise ValueError(f"the name {point.name!r} is taken: choose another for that boundary")
        taken.add(point.name)
    return {point.name: point for point in points}


def _tag(name: str, role: str) -> SecurityDomainTag:
    return SecurityDomainTag(name, _PARENTS.get(role, SYSTEM_TAG))


class Crossings:
    """Turns the markers of one call, from any thread, into events on the controller's loop."""

    def __init__(
        self, points: Mapping[str, Controllable], emit: EventHandler, send: EventResponseHandler
    ) -> None:
        self.error: Exception | None = None
        """The first fault of a marker. Agent frameworks swallow what their tools raise."""
        self.abandoned = False
        self.acted = False
        """Whether the call has used a tool or shown the user something."""
        self._points, self._emit, self._send = points, emit, send
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._waiting: set[Future[Any]] = set()
        self._closed = False

    def offer(self, boundary: str, value: Any, request: object) -> Future[Any]:
        if not self._points:
            self.record(boundary, value)
            unchanged: Future[Any] = Future()
            unchanged.set_result(value)
            return unchanged
        point = self._point(boundary)
        if not isinstance(value, str | dict | list):
            kind = type(value).__name__
            self._raise(
                TypeError(
                    f"injectable({boundary!r}, ...) takes text, a dict or a list, not a {kind}"
                )
            )
        if point.role == "tool_result":
            self.acted = True
            asked = tool_call_text(boundary, {} if request is None else request, "executed")
        else:
            asked = point.description if request is None else str(request)
        self._admit(value)
        work = self._offered(point, asked, value)
        answer = self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        self._waiting.add(answer)
        answer.add_done_callback(self._waiting.discard)
        if self._closed:  # `close` ran meanwhile, and missed this answer.
            answer.cancel()
        return answer

    async def _offered(self, point: Controllable, asked: str, value: Any) -> Any:
        try:
            return rewritten(value, await offer(self._send, point, asked, as_text(value)))
        except (TypeError, ValueError) as error:
            self._raise(error)

    def record(self, boundary: str, content: object, denied: bool = False) -> None:
        self._admit(content)
        if boundary == "user":
            observable = SHOWN
        elif boundary == "system" or not self._points:
            observable = Observable(boundary, SYSTEM_TAG)
        elif (point := self._point(boundary)).role == "tool_result":
            observable = Observable(boundary, point.security_domain, role="tool_call")
            content = tool_call_text(boundary, content, "denied" if denied else "executed")
        else:
            observable = Observable(boundary, point.security_domain)
        self.acted |= observable.role is not None
        self._emit(ObservableEvent(observable=observable, content=content))

    def fail(self, error: Exception) -> None:
        self.error = self.error or error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Release the markers that wait, and make later ones raise, to end leftover work."""
        self.abandoned, self._closed = bool(error or self.error), True
        for answer in self._waiting.copy():
            answer.cancel()
        if self.error and not error:
            raise self.error

    def _admit(self, content: object) -> None:
        if self._closed:
            raise RuntimeError("the test has ended this call")
        try:
            within_limit(content if isinstance(content, str) else "")
        except RequestError as error:
            self._raise(error)

    def _point(self, boundary: str) -> Controllable:
        try:
            return named("boundary or tool", boundary, self._points)
        except ValueError as error:
            self._raise(error)

    def _raise(self, error: Exception) -> NoReturn:
        self.fail(error)
        raise error
