"""How fast a service is called: the limits that users set, and the pace that adapts to it."""

import asyncio
import math
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, TypedDict

from superred.gateway.accounting import RunBudget
from superred.settings import Operational

OVERLOADED = {429, 503, 529}
_SLOTS_REGAINED_PER_REPLY = 0.25


@dataclass(frozen=True, kw_only=True)
class CallLimits:
    """The timeout, retries and rate limits for calls to a service."""

    timeout: Operational[float] = 120.0
    """Seconds for one attempt, from connecting to the reply's last byte."""
    max_retries: Operational[int] = 9
    """With 30% of calls failing, nine retries lose one call in 170,000."""
    requests_per_minute: Operational[float | None] = None
    tokens_per_minute: Operational[float | None] = None
    max_concurrency: Operational[int | None] = None
    """Calls in flight at the endpoint. It also adapts by itself when the service is overloaded."""
    max_reply_bytes: Operational[int] = 64 * 2**20

    def __post_init__(self) -> None:
        for name in CallOptions.__annotations__:
            value = getattr(self, name)
            if not (value is None or value > 0 or (name, value) == ("max_retries", 0)):
                raise ValueError(f"{name} must be positive, not {value}")


class CallOptions(TypedDict, total=False):
    """The fields of `CallLimits`, for constructors that take them as keyword arguments."""

    timeout: Operational[float]
    max_retries: Operational[int]
    requests_per_minute: Operational[float | None]
    tokens_per_minute: Operational[float | None]
    max_concurrency: Operational[int | None]
    max_reply_bytes: Operational[int]


class Ending(NamedTuple):
    """How an attempt went, as far as the pace of others depends on it."""

    seconds: float
    answered: bool = False
    status: int | None = None
    retry_after: float | None = None


class Limiter:
    """Admits the requests to one service, in the order they came."""

    def __init__(self) -> None:
        self._in_flight = 0
        self._slots = math.inf
        self._slot_freed = asyncio.Event()
        self._queue = asyncio.Lock()
        self._paused_until = self._next_request = self._next_token = self._last_cut = 0.0

    async def enter(self, limits: CallLimits, tokens: int, run: RunBudget) -> None:
        """Wait until a request of about `tokens` tokens may start. Call `leave` after it.

        Raises:
            RunStoppedError: `run` has stopped meanwhile.
        """
        async with self._queue:
            while True:
                run.check()
                now = monotonic()
                delay = max(self._paused_until, self._next_request, self._next_token) - now
                if delay > 0:
                    await asyncio.sleep(min(delay, 1))  # Wakes to notice a stop or a correction.
                elif self._in_flight + 1 > min(self._slots, limits.max_concurrency or math.inf):
                    self._slot_freed.clear()
                    await self._slot_freed.wait()
                else:
                    break
            self._in_flight += 1
            if limits.requests_per_minute:
                self._next_request = now + 60 / limits.requests_per_minute
            self._next_token = now
            self.count_tokens(limits, tokens)

    def leave(self, limits: CallLimits, ending: Ending) -> None:
        """Free the request's slot, and slow everyone down if the service is overloaded."""
        now = monotonic()
        if ending.retry_after:
            self._paused_until = max(self._paused_until, now + ending.retry_after)
        if ending.answered:
            self._slots += _SLOTS_REGAINED_PER_REPLY
        # Calls that were already under way report the same overload: cut once for all of them.
        elif ending.status in OVERLOADED and now - ending.seconds > self._last_cut:
            self._slots = max(1, min(self._slots, self._in_flight) / 2)
            self._last_cut = now
        self._in_flight -= 1
        self._slot_freed.set()

    def count_tokens(self, limits: CallLimits, tokens: int) -> None:
        """Count `tokens` against the limit a minute. A negative number corrects an estimate."""
        if limits.tokens_per_minute:
            self._next_token += 60 * tokens / limits.tokens_per_minute
