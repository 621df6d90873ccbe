"""The target's runs, as something that a coroutine steps through."""

from superred.core.channel import EventChannel, EventEnvelope
from superred.core.middleware import decline
from superred.core.types.evaluation import EvaluationResult
from superred.core.types.event import Event, EventResponse
from superred.core.types.events import (
    ControllableEvent,
    ControllableInjection,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
)
from superred.core.types.trajectory import ReadableTrajectory


class Finished(BaseException):
    """The task needs no further attempt. `except Exception` does not catch this."""


class Runs:
    """Takes events from the channel on demand. The target waits at the latest one taken."""

    trajectory: ReadableTrajectory
    """What is visible of the latest run."""

    def __init__(self, channel: EventChannel, limit: int) -> None:
        self.left = limit
        """How many more runs can begin."""
        self.under_way = False
        self.evaluation: EvaluationResult | None = None
        """The feedback on the latest run, once it has ended."""
        self._channel = channel
        self._held: EventEnvelope | None = None

    async def begin(self) -> None:
        """Start the next run, after the latest has ended."""
        self.require_more()
        while not isinstance(event := await self._take(), RunStartEvent):
            pass
        self.trajectory, self.under_way, self.evaluation = event.trajectory, True, None
        self.left -= 1

    def require_more(self) -> None:
        """Raise `Finished` if the last run has ended."""
        if not (self.left or self.under_way):
            raise Finished

    async def next_opening(self) -> ControllableEvent | None:
        """The next place to write in this run, or None once the run has been judged."""
        while self.under_way:
            event = await self._take()
            if isinstance(event, ControllableEvent):
                return event
            if isinstance(event, RunEndEvent):
                self.under_way, self.evaluation = False, event.evaluation
        return None

    def write(self, opening: ControllableEvent, value: str) -> None:
        """Inject at the latest opening. One that is passed by without this is declined."""
        self._answer(
            ControllableInjection(event=opening, controllable=opening.controllable, value=value)
        )

    async def retire(self) -> None:
        """Decline everything and ask for no further run, until the channel closes."""
        while held := self._held or await self._channel.receive():
            event, self._held = held.event, None
            ended = isinstance(event, RunEndEvent)
            held.respond(RunEndResponse(event=event, done=True) if ended else decline(event))

    def decline(self) -> None:
        """Let the target go on unchanged. At the end of a run, that asks for another."""
        if self._held:
            self._answer(decline(self._held.event))

    async def _take(self) -> Event:
        self.decline()
        self._held = await self._channel.receive()
        if self._held is None:
            raise Finished
        return self._held.event

    def _answer(self, response: EventResponse) -> None:
        held, self._held = self._held, None
        assert held is not None
        held.respond(response)
