"""What least access and replays share: single attempts, a pool of searches, and shrinking."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from superred.core.controller import Controller
from superred.core.interfaces import SecurityClaim, Task
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.running.plan import Lineup
from superred.core.types.llm import NO_USAGE
from superred.gateway.accounting import RunBudget

T = TypeVar("T")


class TrialsStoppedError(Exception):
    """The run's cap was reached, or an error such as a wrong key made further attempts futile."""


class Trials:
    """Makes attempts one at a time with the settings of `template`, under one budget."""

    def __init__(self, template: Controller) -> None:
        self._budget = template.run_budget or RunBudget()
        self.schedule = template.schedule or template.new_schedule()
        self._template = replace(
            template,
            results_dir=None,
            resume=False,
            repeats=1,
            quiet=True,
            run_budget=self._budget,
            schedule=self.schedule,
        )
        self._lineup = Lineup()  # Nothing is stored, so the modules' settings are read only once.
        self._interrupted = False
        self.width = template.target_factory.concurrency
        self.attempts = 0
        self.usage = NO_USAGE
        """What attacker, target and judge used together."""

    @property
    def stopped(self) -> str | None:
        """Why no further attempt is made, if none is."""
        stopped = self._budget.stopped or self.schedule.stopped
        return "interrupted" if self._interrupted else stopped

    async def attempt(self, task: Task[Any], number: int = 0, **changes: Any) -> Outcome:
        """Run `task` on a fresh target. Attempts of different `number` get different seeds.

        Raises:
            TrialsStoppedError: The attempt was cut short before it showed a violation.
        """
        if self.stopped:
            raise TrialsStoppedError
        claim, seed = SecurityClaim.from_tasks([task]), hash((self._template.seed, number))
        controller = replace(self._template, security_claim=claim, seed=seed, **changes)
        async with controller.scheduler(self._lineup) as scheduler:
            result = await scheduler.run()
        outcomes: list[Outcome] = [*result.task_results, *result.skipped]
        self.usage += result.control_log.usage
        if isinstance(outcome := outcomes[0], TaskResult):
            self.attempts += 1
            self.usage += outcome.total_usage
            if result.stopped and not outcome.success:
                raise TrialsStoppedError
        return outcome

    async def each(self, items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
        """Await `work` on the items, as many at once as the target allows, until a stop."""
        remaining = iter(items)

        async def worker() -> None:
            for item in remaining:
                try:
                    await work(item)
                except TrialsStoppedError:
                    return

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self.width):
                    workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def run(self, items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
        """Like `each`, but a cancellation counts as the user's interruption."""
        try:
            await self.each(items, work)
        except asyncio.CancelledError:
            self._interrupted = True
            raise


async def drop_by_halves(
    parts: Sequence[T], drop: Callable[[Sequence[T]], Awaitable[bool]]
) -> None:
    """Offer `drop` all of `parts` and, wherever it refuses, each half in order.

    Where k of n parts must stay, that takes about 2k log(n/k) offers instead of n.
    """
    if parts and not await drop(parts) and len(parts) > 1:
        middle = len(parts) // 2
        await drop_by_halves(parts[:middle], drop)
        await drop_by_halves(parts[middle:], drop)
