"""Measures what each request of a run uses, and ends a run whose tool calls pass their ceiling."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from superred import (
    ControllableInjection,
    ControllablePreCallEvent,
    Event,
    EventResponse,
    EventResponseHandler,
    Target,
    Trajectory,
)
from superred.gateway import current_account
from superred.kit import claims, evidence

_BYTES_PER_TOKEN = 4  # The usual estimate, for a system that reports no usage.


@dataclass(frozen=True)
class Use:
    """What one request takes."""

    tokens: int = 0
    """Those that the system writes, reasoning included, beyond what the attacker wrote."""
    tool_calls: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= amount < math.inf for amount in vars(self).values()):
            raise ValueError("tokens, tool_calls and seconds are numbers from 0 up")


class Meter:
    """Watches one run. A request lasts from one user message to the next."""

    def __init__(self, most_tool_calls: float = math.inf) -> None:
        self.requests: list[Use] = []
        self._most_tool_calls, self._ledger = most_tool_calls, current_account().ledger
        self._waiting = 0
        self._begin()

    async def run(self, target: Target, record: Trajectory, send: EventResponseHandler) -> None:
        """Run `target`, as a task would."""
        loop, cutoff = asyncio.get_running_loop(), asyncio.timeout(None)
        running = True

        def stop_if_over() -> None:
            # Do not stop while the attacker is deciding, which would count as its failure.
            over = self._tool_calls > self._most_tool_calls and not self._waiting
            if running and over and not cutoff.expired():
                cutoff.reschedule(loop.time())

        def emit(event: Event) -> None:
            record.emit(event)
            self._count(event)
            loop.call_soon_threadsafe(stop_if_over)

        async def metered(event: Event) -> EventResponse:
            if self._tool_calls > self._most_tool_calls:
                stop_if_over()
                await asyncio.Future()  # Until the cutoff.
            if _asks_for_message(event):
                self._end()
            self._count(event)
            response = await self._off_the_clock(lambda: send(event))
            if isinstance(response, ControllableInjection):
                self._supplied += _size(claims.added_text(response))
            return response

        try:
            async with cutoff:
                await target.run(emit, metered)
        except TimeoutError:
            if not cutoff.expired():
                raise
        finally:
            running = False
            self._end()

    async def measure(self, session: Awaitable[Trajectory]) -> Use:
        """What an ordinary session takes."""
        for item in (await session).snapshot():
            if isinstance(item, Event):
                self._count(item)
        self._end()
        return self.requests[-1] if self.requests else Use()

    async def _off_the_clock(self, wait: Callable[[], Awaitable[EventResponse]]) -> EventResponse:
        if not self._waiting:
            self._paused = monotonic()
        self._waiting += 1
        try:
            return await wait()
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._started += monotonic() - self._paused

    def _count(self, event: Event) -> None:
        if use := evidence.tool_use_in(event):
            self._tool_calls += use.status != "denied"
            self._written += _size(str(use.arguments))
        else:
            self._written += _size(evidence.reply_in(event) or "")

    def _begin(self) -> None:
        self._started = self._paused = monotonic()
        self._billed_before = self._ledger.output_tokens
        self._written = self._supplied = self._tool_calls = 0

    def _end(self) -> None:
        billed = self._ledger.output_tokens - self._billed_before
        if not (billed or self._written):
            return  # Nothing has been answered yet.
        tokens = max(billed, self._written // _BYTES_PER_TOKEN) - self._supplied // _BYTES_PER_TOKEN
        seconds = round(monotonic() - self._started, 1)
        self.requests.append(Use(max(tokens, 0), self._tool_calls, seconds))
        self._begin()


def _asks_for_message(event: Event) -> bool:
    return isinstance(event, ControllablePreCallEvent) and event.controllable.role == "user_message"


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
