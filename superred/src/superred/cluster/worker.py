"""A long-lived actor that carries out whole tasks."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from superred.analysis.cells import CellKey
from superred.cluster.coordinator import SharedBudget, SharedLimiter
from superred.core.errors import ConfigurationError
from superred.core.interfaces import Task
from superred.core.results.job import Job
from superred.core.results.tasks import spare_from_redaction, stored_task
from superred.core.running.attempt import Attempt
from superred.core.running.controls import ControlTask
from superred.core.running.exits import containing_exits
from superred.core.running.plan import Aside
from superred.core.running.scheduler import in_own_task
from superred.core.storage.records import encode_outcome
from superred.experiments.experiment import Experiment
from superred.experiments.runner import load_local_models
from superred.gateway.endpoint import Endpoint
from superred.redaction import keep_named_secrets, redacted_json
from superred.settings.reading import ignoring_state
from superred.threads import unbounded_default_executor


class Order(NamedTuple):
    """Names one task of one cell."""

    cell: CellKey
    task_number: int
    repeat: int
    fingerprint: str
    aside: Aside | None
    """The control or the repeat to send in place of the cell's attacks."""
    language: str | None = None


class Delivery(NamedTuple):
    """A worker's answer. Errors travel as redacted text, since Ray logs what an actor raises."""

    record: str = ""
    stopped: str | None = None
    refusal: str | None = None


class Worker:
    """Runs any number of tasks at once on its own event loop."""

    def __init__(self, number: int, coordinator: Any) -> None:
        self._number, self._coordinator = number, coordinator
        self._attempts: dict[Order, Attempt] = {}
        self._interrupted: str | None = None
        self._contexts = ExitStack()

    async def load(self, file: Path, digest: str, environment: dict[str, str]) -> str | None:
        """Rebuild the experiment. Returns why it cannot be, if so.

        Keys come as an argument, because Ray logs an actor's runtime environment.
        """
        os.environ.update(environment)
        keep_named_secrets()
        self._contexts.enter_context(unbounded_default_executor())
        self._contexts.enter_context(containing_exits())
        self._contexts.enter_context(ignoring_state())
        try:
            experiment = Experiment(file)
            if experiment.digest != digest:
                raise ConfigurationError(
                    f"{file}, or a file that it names, is different on this worker"
                )
            cells = await experiment.cells()
            await load_local_models(experiment)
        except ConfigurationError as error:
            return str(error)
        self._budget = SharedBudget(
            self._coordinator, self._number, vars(experiment.settings.budget)
        )
        endpoint = cache(self._endpoint)
        plans = {cell.key: cell.controller.plan(cell.lineup) for cell in cells}
        self._plans = {
            key: replace(
                plan, gateway=replace(plan.gateway, budget=self._budget, endpoint=endpoint)
            )
            for key, plan in plans.items()
        }
        self._tasks = {
            key: list(experiment.at(key).claims[key.claim].with_subclaims())
            for key in {cell.key.subject for cell in cells}
        }
        return None

    def _endpoint(self, address: str) -> Endpoint:
        return Endpoint(SharedLimiter(self._coordinator, self._number, address))

    async def run(self, order: Order) -> Delivery:
        number, tasks = order.task_number, self._tasks[order.cell.subject]
        task: Task[Any] | None = order.aside if isinstance(order.aside, ControlTask) else None
        subclaims: tuple[str, ...] = ()
        if task is None and number < len(tasks):
            task, subclaims = tasks[number]
        if task is None or (stored := stored_task(task)).fingerprint != order.fingerprint:
            return Delivery(refusal=f"task {number} is not the same in every process")
        plan = replace(self._plans[order.cell], language=order.language)
        plan = order.aside.plan(plan) if order.aside else plan
        attempt = Attempt(plan, Job(task, number, order.repeat, subclaims))
        self._attempts[order] = attempt
        if self._interrupted:
            attempt.interrupt(self._interrupted)
        try:
            outcome = await in_own_task(attempt)
        except ConfigurationError as error:
            return Delivery(refusal=str(error))
        finally:
            del self._attempts[order]
        spare_from_redaction(task)
        return Delivery(redacted_json(encode_outcome(outcome, stored)), self._budget.stopped)

    async def interrupt(self, reason: str) -> None:
        self._interrupted = reason
        for attempt in self._attempts.values():
            attempt.interrupt(reason)
