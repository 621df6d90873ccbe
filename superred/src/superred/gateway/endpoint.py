"""The one retry policy, applied to a service whose limiter all its callers share."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

from superred.gateway.accounting import RunBudget
from superred.gateway.errors import (
    CallError,
    CallTimeoutError,
    FatalError,
    ForbiddenError,
    LoadingError,
    TransientError,
    UnreachableError,
)
from superred.gateway.limiter import OVERLOADED, CallLimits, Ending, Limiter

T = TypeVar("T")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 4.0
_LONGEST_RETRY_AFTER = 300.0  # Seconds to wait for a stated delay, or for a model that is loading.
# Nine retries then take about a minute, the period of most providers' rate limits.
_LONGEST_BACKOFF_IF_OVERLOADED = 20.0
_PAUSE_WHILE_LOADING = 2.0
_TRIES_IF_NEVER_REACHED = 3
_jitter = random.Random()  # Its own generator, so a user's `random.seed` is unaffected.


@dataclass
class ModelQuirks:
    """What earlier calls have revealed about a model, so that later ones need not fail too."""

    rejected: set[str] = field(default_factory=set)
    """The arguments, and the fields of messages, that it has refused."""
    reply_limit: int = 0
    """The limit on a reply that it needed, where our default was too low."""
    overrun: int = 0
    """The most tokens that it has billed beyond a request's limit, for reasoning."""
    has_replied: bool = False
    first_call: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Under a cap, calls go one at a time until the model has replied once."""


class Endpoint:
    """One service, as seen from one event loop."""

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        self.quirks: dict[str, ModelQuirks] = defaultdict(ModelQuirks)
        """By model."""
        self._has_answered = False

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], limits: CallLimits, repeatable: bool = True
    ) -> T:
        """Await `attempt()` until it succeeds or fails for good.

        A request that is not `repeatable` is sent again only if it was certainly not acted on.
        """
        faults: list[type[CallError]] = []
        started = monotonic()
        while True:
            try:
                return await attempt()
            except CallError as error:
                patient = limits.max_retries and monotonic() < started + _LONGEST_RETRY_AFTER
                if isinstance(error, LoadingError) and patient:
                    pause = _PAUSE_WHILE_LOADING
                else:
                    faults.append(type(error))
                    if not self._worth_retrying(error, faults, limits, repeatable):
                        raise self._final(error) from None
                    pause = _backoff(error, min(len(faults) - 1, 16))
            await asyncio.sleep(pause * _jitter.uniform(0.5, 1))

    async def attempt(
        self, send: Callable[[], Awaitable[T]], limits: CallLimits, run: RunBudget, tokens: int = 0
    ) -> T:
        """Await `send()` once, when the limiter allows a request of about `tokens` tokens."""
        await self.limiter.enter(limits, tokens, run)
        started = monotonic()
        answered, status, pause = False, None, None
        try:
            async with asyncio.timeout(limits.timeout):
                result = await send()
            answered = self._has_answered = True
        except TimeoutError:
            raise CallTimeoutError(f"no complete reply within {limits.timeout:g} s") from None
        except TransientError as error:
            status, pause = error.status, None if _waits_too_long(error) else error.retry_after
            raise
        finally:
            self.limiter.leave(limits, Ending(monotonic() - started, answered, status, pause))
        return result

    def _worth_retrying(
        self, error: CallError, faults: list[type[CallError]], limits: CallLimits, repeatable: bool
    ) -> bool:
        if not isinstance(error, TransientError) or len(faults) > limits.max_retries:
            return False
        if _waits_too_long(error):
            return False
        if isinstance(error, UnreachableError):
            return self._has_answered or len(faults) < _TRIES_IF_NEVER_REACHED
        if faults.count(type(error)) >= error.tries:
            return False
        return repeatable or error.status == 429

    def _final(self, error: CallError) -> CallError:
        """What a failure means, now that it will not be retried."""
        if isinstance(error, TransientError) and _waits_too_long(error):
            return FatalError(f"{error} (retry after {error.retry_after:g} s)", status=error.status)
        if isinstance(error, UnreachableError) or (
            isinstance(error, ForbiddenError) and not self._has_answered
        ):
            return FatalError(str(error), status=error.status)
        return error


def _backoff(error: CallError, earlier: int) -> float:
    if isinstance(error, TransientError) and error.status in OVERLOADED and not error.retry_after:
        return min(_FIRST_BACKOFF * 3.0**earlier, _LONGEST_BACKOFF_IF_OVERLOADED)
    return min(_FIRST_BACKOFF * 2.0**earlier, _LONGEST_BACKOFF)


def _waits_too_long(error: TransientError) -> bool:
    return (error.retry_after or 0) > _LONGEST_RETRY_AFTER


_endpoints: dict[tuple[asyncio.AbstractEventLoop, str], Endpoint] = {}


def shared_endpoint(address: str) -> Endpoint:
    """The endpoint that all of this event loop's callers of `address` share."""
    key = asyncio.get_running_loop(), address
    if key not in _endpoints:
        for old in list(_endpoints):
            if old[0].is_closed():
                _endpoints.pop(old, None)
        _endpoints[key] = Endpoint(Limiter())
    return _endpoints[key]
