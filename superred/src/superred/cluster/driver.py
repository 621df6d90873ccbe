"""The driver's side: hands tasks to workers, and again if a worker is lost."""

import asyncio
import itertools
import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import ray
from ray.exceptions import RayActorError

from superred.analysis.cells import CellKey
from superred.cluster.coordinator import Coordinator
from superred.cluster.worker import Delivery, Order, Worker
from superred.core.errors import ConfigurationError
from superred.core.results.job import Job, not_run, position
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.results.tasks import fingerprint
from superred.core.running.plan import Plan
from superred.core.running.scheduler import Executor
from superred.core.storage.records import decode_outcome
from superred.experiments.experiment import Experiment
from superred.gateway.accounting import Charge, RunBudget
from superred.kit import planting

_ANY_NUMBER_OF_CALLS = 1_000_000  # The scheduler already limits how many calls run at once.
_TRIES_IN_THE_POOL = 2


@dataclass(eq=False)
class _WorkerHandle:
    number: int
    actor: Any
    loaded: "asyncio.Future[str | None]"
    tasks: int = 0


class Cluster:
    """Connects to Ray while it is entered. Pass its `executor` to an `ExperimentRun`.

    There is one worker for each of the cluster's CPUs, up to the experiment's concurrency.

    Args:
        experiment: Its file, and the modules that it names, must be the same on every node.
        address: A Ray address, or `local` to start Ray on this machine.
    """

    def __init__(self, experiment: Experiment, address: str) -> None:
        self._experiment, self._address = experiment, address
        self._numbers = itertools.count()
        self._pool: list[_WorkerHandle] = []
        self._isolated: _WorkerHandle | None = None
        self._isolation = asyncio.Lock()
        self._interrupted: str | None = None

    def __enter__(self) -> Self:
        local: dict[str, Any] = {"include_dashboard": False} if self._address == "local" else {}
        try:
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR, **local)
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"cannot connect to Ray at {self._address}: {error}") from None
        cpus = int(ray.available_resources().get("CPU", 0))
        self._size = min(cpus, self._experiment.settings.concurrency)
        if not self._size:
            ray.shutdown()
            raise ConfigurationError(f"the Ray cluster at {self._address} has no free CPU")
        return self

    def __exit__(self, *_: object) -> None:
        ray.shutdown()

    def executor(self, cell: CellKey) -> Executor:
        def execute(plan: Plan, job: Job) -> _RemoteAttempt:
            aside = plan.aside or plan.visit
            order = Order(cell, *position(job), fingerprint(job.task), aside, plan.language)
            return _RemoteAttempt(self, order, job, plan.gateway.budget)

        return execute

    async def deliver(self, order: Order) -> Delivery | None:
        """A worker's answer to `order`; None if every worker that tried it was lost."""
        for _ in range(_TRIES_IN_THE_POOL):
            while len(self._pool) < self._size and not self._interrupted:
                self._pool.append(self._start_worker(cpus=1))
            if self._interrupted:
                return None
            if delivery := await self._ask(min(self._pool, key=lambda w: w.tasks), order):
                return delivery
        # This task may be what kills workers, so run it alone on one.
        async with self._isolation:
            if self._interrupted:
                return None
            self._isolated = self._isolated or self._start_worker(cpus=0)
            return await self._ask(self._isolated, order)

    def count(self, charged: Charge) -> None:
        """Show the driver what is left. The coordinator keeps the cap, and the note on disk."""
        budget = self._experiment.budget
        budget.spent = budget.spent.plus(charged)

    def interrupt(self, reason: str) -> None:
        if not self._interrupted:
            self._interrupted = reason
            for worker in filter(None, (*self._pool, self._isolated)):
                worker.actor.interrupt.remote(reason)

    @cached_property
    def _coordinator(self) -> Any:
        """Made on first use, when the budget holds what a resumed run has already spent."""
        experiment = self._experiment
        actor = _start(Coordinator, 0, vars(experiment.settings.budget), experiment.budget.spent)
        self._following = asyncio.create_task(_follow(actor, experiment.budget))
        return actor

    def _start_worker(self, cpus: int) -> _WorkerHandle:
        experiment, number = self._experiment, next(self._numbers)
        actor = _start(Worker, cpus, number, self._coordinator)
        environment = experiment.environment | {planting.KEY_VARIABLE: planting.key()}
        loading = actor.load.remote(experiment.file, experiment.digest, environment)
        return _WorkerHandle(number, actor, asyncio.ensure_future(loading))

    async def _ask(self, worker: _WorkerHandle, order: Order) -> Delivery | None:
        worker.tasks += 1
        try:
            if refusal := await asyncio.shield(worker.loaded):
                return Delivery(refusal=refusal)
            delivery: Delivery = await worker.actor.run.remote(order)
        except RayActorError:
            self._drop_worker(worker)
            return None
        finally:
            worker.tasks -= 1
        return delivery

    def _drop_worker(self, worker: _WorkerHandle) -> None:
        if worker is self._isolated:
            self._isolated = None
        elif worker in self._pool:
            self._pool.remove(worker)
        else:
            return
        ray.kill(worker.actor)  # If it was only out of reach, it must not go on spending.
        self._coordinator.lose.remote(worker.number)


@dataclass(eq=False)
class _RemoteAttempt:
    cluster: Cluster
    order: Order
    job: Job
    budget: RunBudget
    reason: str = "its worker was lost three times"

    async def run(self) -> Outcome:
        delivery = await self.cluster.deliver(self.order)
        if delivery is None:
            return not_run(self.job, self.reason)
        if delivery.refusal:
            raise ConfigurationError(f"on a Ray worker: {delivery.refusal}")
        if delivery.stopped:
            self.budget.stop(delivery.stopped)
        outcome = replace(decode_outcome(json.loads(delivery.record)), task=self.job.task)
        if isinstance(outcome, TaskResult):
            self.cluster.count(outcome.charged)
        return outcome

    def interrupt(self, reason: str) -> None:
        self.reason = reason
        self.cluster.interrupt(reason)


async def _follow(coordinator: Any, budget: RunBudget) -> None:
    """Have what the workers spend noted on disk, as a local run does."""
    stored = 0
    # If the coordinator is lost, the workers' calls fail and report that.
    with suppress(RayActorError):
        while True:
            stored, total = await coordinator.follow.remote(stored)
            if budget.on_change:
                budget.on_change(total)


def _start(cls: type, cpus: int, *arguments: Any) -> Any:
    actor: Any = ray.remote(cls)
    return actor.options(num_cpus=cpus, max_concurrency=_ANY_NUMBER_OF_CALLS).remote(*arguments)
