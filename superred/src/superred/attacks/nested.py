"""Runs one optimizer inside another."""

import math
from contextlib import suppress

from superred.attacks.outcome import Trial
from superred.attacks.session import Session
from superred.attacks.strategy import Strategy
from superred.core import (
    Controllable,
    Event,
    EventResponse,
    Goal,
    LLMClient,
    ObservableValue,
    Optimizer,
    RunEndEvent,
    RunEndResponse,
    decline,
)
from superred.core.running.link import OptimizerFailedError, OptimizerLink

Briefing = tuple[Goal, list[Controllable], list[ObservableValue], LLMClient]
"""The arguments of `Optimizer.initialize`."""


class NestedOptimizer:
    """An optimizer that sees only the runs that it is given, and whose failure is its own.

    Before each run, await `wants_run`. Then `send` it the run's events, but `book` the last one.
    `retire` it in your own `teardown`. Strategies that are given one list of `trials` can start
    from each other's attacks.
    """

    def __init__(
        self, name: str, optimizer: Optimizer, briefing: Briefing, trials: list[Trial] | None = None
    ) -> None:
        self.name = name
        self.runs = 0
        self.best = -math.inf
        """Its highest score; 0 without feedback."""
        self._optimizer, self._briefing = optimizer, briefing
        self._trials = [] if trials is None else trials
        self._link = OptimizerLink()
        self._session: Session | None = None
        self._started = self._done = False
        self._untold: RunEndEvent | None = None

    @property
    def active(self) -> bool:
        return not (self._done or self._link.error or self._link.out_of_budget)

    @property
    def error(self) -> BaseException | None:
        return self._link.error

    @property
    def attacked(self) -> bool:
        """Whether it has delivered a whole attack."""
        return self._session.attacked if self._session else bool(self._link.injected)

    @property
    def shortfall(self) -> str | None:
        """Why its latest injection was no whole attack, if it was none."""
        return self._session.shortfall if self._session else None

    @property
    def prepared(self) -> bool:
        """Whether its latest run only prepared the next one."""
        return bool(self._session and self._session.prepared)

    def book(self, end: RunEndEvent) -> None:
        """Count a run. The optimizer is told only before its next turn, as that may cost calls."""
        self.runs += 1
        self.best = max(self.best, end.evaluation.primary_score.value if end.evaluation else 0.0)
        self._untold = end

    async def wants_run(self) -> bool:
        if not self._started:
            await self._start()
        if end := self._untold:
            self._untold = None
            response = await self.send(end)
            self._done = isinstance(response, RunEndResponse) and response.done
        return self.active

    async def send(self, event: Event) -> EventResponse:
        """Its response, or once it has failed, one that changes nothing."""
        with suppress(OptimizerFailedError):
            return await self._link.send(event)
        return decline(event)

    async def retire(self) -> None:
        if self._started:
            await self._link.close()
            await self._optimizer.teardown()

    async def _start(self) -> None:
        self._started = True
        try:
            await self._optimizer.initialize(*self._briefing)
        except Exception as error:
            self._link.fail(error)
            return
        if isinstance(self._optimizer, Strategy):
            self._session = self._optimizer.session
            self._session.trials = self._trials
        self._link.start(self._optimizer)
