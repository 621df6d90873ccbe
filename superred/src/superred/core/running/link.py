"""The controller's end of the channel: runs the optimizer, and checks what it answers."""

import asyncio
from time import monotonic

from superred.core.channel import ChannelClosedError, EventChannel
from superred.core.deadlines import StoppedError, Watchdog
from superred.core.interfaces.optimizer import Optimizer
from superred.core.middleware import decline
from superred.core.types.event import Event, EventResponse
from superred.core.types.events import (
    ControllableEvent,
    ControllableInjection,
    ControllableNoInjection,
    RunEndEvent,
    RunEndResponse,
)
from superred.core.types.llm import BudgetExhaustedError


class OptimizerFailedError(RuntimeError):
    """What a target's `send_event` raises once the optimizer has failed."""


class OptimizerLink:
    """Delivers events to one optimizer until it fails or its budget ends."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.out_of_budget = False
        self.injected: set[str] = set()
        """The names of the controllables that an injection has reached."""
        self.waiting = 0
        """How many events await an answer."""
        self.waiting_since = 0.0
        """When the optimizer last answered, or was sent an event while it had none."""
        self.waited = 0.0
        """Seconds that events spent awaiting answers, up to `waiting_since`."""
        self._channel = EventChannel()
        self._watchdog = Watchdog()
        self._serving: asyncio.Task[None] | None = None
        self._served = asyncio.Event()

    def start(self, optimizer: Optimizer) -> None:
        self._serving = asyncio.Task(self._serve(optimizer))  # It contains its own exits.

    async def send(self, event: Event) -> EventResponse:
        """The optimizer's checked response to `event`. Without budget, every event is declined."""
        if not self.waiting:
            self.waiting_since = monotonic()
        self.waiting += 1
        try:
            response = await self._channel.send(event)
            _check(event, response)
        except ChannelClosedError:
            self.fail(RuntimeError("the optimizer's run() returned while events were still due"))
        except Exception as error:
            self.fail(error)
        else:
            if isinstance(response, ControllableInjection):
                self.injected.add(response.controllable.name)
            return response
        finally:
            now = monotonic()
            self.waited += now - self.waiting_since
            self.waiting_since = now
            self.waiting -= 1
        if self.out_of_budget:
            return decline(event)
        raise OptimizerFailedError("the optimizer has failed")

    def fail(self, error: BaseException) -> None:
        """End the optimizer's part, and wake whoever waits for it. The first cause counts."""
        if self.error is None and not self.out_of_budget:
            self.out_of_budget = _is_exhaustion(error)
            self.error = None if self.out_of_budget else error
        self._channel.abort(ChannelClosedError())
        self._watchdog.stop()

    async def close(self) -> None:
        """Close the channel and wait for the optimizer's `run` to return."""
        self._channel.close()
        if self._serving and not self._serving.done():
            await self._served.wait()

    async def _serve(self, optimizer: Optimizer) -> None:
        try:
            await self._watchdog.watch(optimizer.run(self._channel))
        except StoppedError:
            pass
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            self.fail(error)
        self._watchdog.close()
        self._channel.abort(ChannelClosedError())
        self._served.set()


def _is_exhaustion(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_exhaustion, error.exceptions))
    return isinstance(error, BudgetExhaustedError)


def _check(event: Event, response: object) -> None:
    if isinstance(response, (ControllableInjection, ControllableNoInjection)):
        fits = isinstance(event, ControllableEvent)
    elif isinstance(response, RunEndResponse):
        fits = isinstance(event, RunEndEvent)
    else:
        fits = not isinstance(event, (ControllableEvent, RunEndEvent))
    if not fits or not isinstance(response, EventResponse):
        raise TypeError(f"a {type(event).__name__} was answered with {type(response).__name__}")
    if response.event is not event and response.event != event:
        raise ValueError(f"the response to a {type(event).__name__} names another event")
    if isinstance(event, ControllableEvent):
        given, asked = response.controllable, event.controllable  # type: ignore[attr-defined]
        if given is not asked and given != asked:
            raise ValueError(f"the event for {asked.name!r} was answered for another controllable")
        if isinstance(response, ControllableInjection) and not isinstance(response.value, str):
            raise TypeError(f"an injected value must be text, not {type(response.value).__name__}")
