"""A bounded pool of workers over a claim's tasks, with saving, resuming and stopping."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from typing import Any, Protocol, Self, TypeAlias

from superred.core.interfaces import Target
from superred.core.interfaces.security_claim import SecurityClaim
from superred.core.results.controls import ControlLog, ControlResult
from superred.core.results.job import Job, Position, not_run, position
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.results.tasks import spare_from_redaction
from superred.core.results.threat_model import ThreatModelResult
from superred.core.running.attempt import Attempt
from superred.core.running.controls import ControlTask
from superred.core.running.exits import containing_exits
from superred.core.running.plan import ControlsFirst, Plan, started
from superred.core.running.resuming import changes_since
from superred.core.running.watch import Watch
from superred.core.storage.spending import keeping_spend
from superred.core.storage.store import ResultStore, Resumption
from superred.core.types.llm import LLMUsage
from superred.gateway.accounting import Charge
from superred.gateway.cache import forget_replies
from superred.redaction import keep_named_secrets, redact
from superred.settings.reading import ignoring_state
from superred.threads import unbounded_default_executor

# Workers that all start at once stay in step, and the model then idles while they all compute.
_STARTED_TOGETHER = 16
_RUNS_ON_PROBATION = 4


class Execution(Protocol):
    """A job under way, here or on another machine. `Attempt` is the local one."""

    async def run(self) -> Outcome: ...

    def interrupt(self, reason: str) -> None: ...


Executor: TypeAlias = Callable[[Plan, Job], Execution]


class Scheduler:
    """Runs a claim's tasks by one plan. Entering it locks the folder and checks a resume."""

    def __init__(
        self,
        plan: Plan,
        claim: SecurityClaim[Any],
        *,
        repeats: int,
        store: ResultStore | None,
        resume: bool,
        on_result: Callable[[Outcome], None] | None,
        execute: Executor,
        watch: Watch | None,
    ) -> None:
        self._plan, self._claim, self._repeats = plan, claim, repeats
        self._store, self._resume, self._on_result = store, resume, on_result
        self._execute, self._budget = execute, plan.gateway.budget
        self._resumption: Resumption | None = None
        self._watch, self._controls = watch, ControlLog()
        self._ended = self._closed = False
        self.on_overturned: Callable[[str], None] = lambda cause: None
        """Told why, if a verdict turns undetermined after this scheduler has closed."""
        self._tasks_run = 0
        self._outcomes: dict[Position, Outcome] = {}
        self._under_way: set[Execution] = set()
        self._interrupted: str | None = None
        self._resources = ExitStack()

    async def __aenter__(self) -> Self:
        keep_named_secrets()
        with ExitStack() as resources:
            resources.enter_context(unbounded_default_executor())
            resources.enter_context(containing_exits())
            if store := self._store:
                resources.enter_context(store.folder)
                resources.enter_context(ignoring_state())
                if self._resume and store.folder.has_results():
                    self._resumption = store.resumption(
                        self._jobs(), await changes_since(store, self._plan, self._explore)
                    )
            self._resources = resources.pop_all()
        return self

    def begin(self) -> None:
        """Prepare the folder, which entering has left as it was."""
        if not (store := self._store):
            return
        if resumption := self._resumption:
            store.resume(resumption)
            self._budget.settle(Charge(), resumption.charged)
            self._controls = resumption.controls
            for outcome in resumption.kept:
                if self._watch and isinstance(outcome, TaskResult):
                    self._watch.keep(self, outcome)
                self._keep(outcome)
        else:
            store.start_afresh()
        store.note(self._plan.lineup.settings)
        self._plan.lineup.on_new = store.note
        if store.folder.has_own_lock:
            self._resources.enter_context(keeping_spend(store.folder, self._budget))

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._resources.close()

    async def run(self) -> ThreatModelResult:
        """After `begin`, run what is left. If this raises, `result` still gives what there is."""
        factory = self._plan.target_factory
        jobs = (job for job in self._jobs() if position(job) not in self._outcomes)
        self._slots = factory.slots()
        most = self._repeats * (self._claim.size or factory.concurrency)
        workers: list[asyncio.Task[None]] = []
        try:
            while len(workers) < min(factory.concurrency, most):
                workers.append(asyncio.create_task(self._work(jobs)))
                if len(workers) % _STARTED_TOGETHER == 0:
                    await asyncio.sleep(0)
            await asyncio.wait(workers)
            if self._watch and not self._stopped:
                workers.append(asyncio.create_task(self._watch.end(self, self._tasks_run)))
                await asyncio.wait(workers)
        except asyncio.CancelledError:
            self._interrupt("interrupted")
            await asyncio.wait(workers)
            raise
        finally:
            errors = [e for w in workers if w.done() and not w.cancelled() and (e := w.exception())]
            self._ended = not errors
            if self._store and not errors:
                self._store_controls()
                self._store.finish(self.result())
        if errors:
            raise errors[0]
        return self.result()

    def result(self) -> ThreatModelResult:
        """The outcomes so far. After a stop, tasks that were never reached are undetermined."""
        plan = self._plan
        stopped = self._stopped
        outcomes = self._outcomes
        if stopped and self._claim.size is not None:
            outcomes = {
                position(job): outcomes.get(position(job)) or not_run(job, stopped)
                for job in self._jobs()
            }
            if not any(isinstance(o, TaskResult) and o.failure for o in outcomes.values()):
                stopped = None  # The stop came after this controller had finished.
        return ThreatModelResult.of(
            plan.scope,
            plan.read_only,
            plan.llm_config,
            outcomes.values(),
            stopped,
            self._control_log(),
        )

    def _jobs(self) -> Iterator[Job]:
        for number, (task, subclaims) in enumerate(self._claim.with_subclaims()):
            for repeat in range(self._repeats):
                yield Job(task, number, repeat, subclaims)

    async def send(self, control: ControlTask) -> ControlResult | None:
        """Run one control on this cell's account. None if the run has stopped."""
        attempt = await self._extra(Job(control, 0, 0, ()))
        return control.result(attempt) if attempt else None

    async def retry(self, place: Position) -> TaskResult | None:
        """Run a task again, beside its kept result. None if the run has stopped."""
        kept = self._outcomes.get(place)
        return await self._extra(Job(kept.task, *place, kept.subclaims)) if kept else None

    async def _extra(self, job: Job) -> TaskResult | None:
        attempt = await self._attempt(self._plan, job)
        if not isinstance(attempt, TaskResult):
            return None
        self._book_controls(attempt.total_usage, attempt.charged)
        self._store_controls()
        return None if attempt.failure and self._stopped else attempt

    def revise(self, place: Position, change: Callable[[TaskResult], TaskResult]) -> None:
        """Change a result in the light of what a later control or task has shown."""
        if not isinstance(result := self._outcomes.get(place), TaskResult):
            return
        outcome: Outcome = self._reconsidered(result, now := change(result))
        if self._closed:
            if now.failure and not result.failure:
                self._outcomes[place] = now
                self.on_overturned(now.failure.cause)
            return
        if store := self._store:
            outcome = store.save(outcome, store.describe(outcome.task))
        self._outcomes[place] = outcome
        if store and self._ended:
            store.finish(self.result())

    @property
    def _stopped(self) -> str | None:
        watch = self._watch
        return self._interrupted or self._budget.stopped or (watch.stopped if watch else None)

    def _control_log(self) -> ControlLog:
        if not (self._watch and self._watch.results):
            return self._controls
        return replace(self._controls, results=self._watch.results, measured=self._watch.measure)

    def _book_controls(self, usage: LLMUsage, charged: Charge) -> None:
        log = self._controls
        self._controls = replace(log, usage=log.usage + usage, charged=log.charged.plus(charged))

    def _store_controls(self) -> None:
        if self._store and (log := self._control_log()) != ControlLog():
            self._store.note_controls(log)

    async def _explore(self, target: Target) -> None:
        """Send the first controls before the cell begins, and leave the folder as it is."""
        if watch := self._watch:
            aside = copy(self)
            aside._store, aside._slots = None, self._plan.target_factory.slots()
            watch.meet(target)
            await watch.begin(aside)
            watch.unbooked = aside._controls

    async def _begin_controls(self, watch: Watch) -> None:
        """Look at a target first, unless that can wait until a task makes one in this process."""
        earlier, watch.unbooked = watch.unbooked, ControlLog()
        self._book_controls(earlier.usage, earlier.charged)
        if not watch.met and (watch.own or watch.measure or self._execute is not Attempt):
            async with watch.lock, self._slots:
                if not watch.met:
                    async with started(self._plan.target_factory, self._plan.deadlines) as target:
                        watch.meet(target)
        await watch.begin(self)

    async def _attempt(self, plan: Plan, job: Job) -> Outcome | None:
        async with self._slots:
            if self._stopped:
                return None
            execution = self._execute(plan, job)
            self._under_way.add(execution)
            try:
                return await in_own_task(execution)
            finally:
                self._under_way.discard(execution)

    async def _watched(self, watch: Watch, job: Job) -> Outcome | None:
        """The job's outcome, once the controls have had their say."""
        plan = self._plan if watch.met else replace(self._plan, waits_for_controls=watch.meet)
        try:
            await watch.begin(self)
            if not watch.doubt:
                return await self._reviewed(watch, plan, job)
        except ControlsFirst:
            return await self._watched(watch, job)
        # A system that fails its controls may still give way, so it gets a few tries.
        async with watch.probation:
            if watch.doubt and watch.may_be_narrow:
                return await self._reviewed(watch, plan, job)
            if watch.doubt:
                runs = min(plan.max_runs or _RUNS_ON_PROBATION, _RUNS_ON_PROBATION)
                outcome = await self._reviewed(watch, replace(plan, max_runs=runs), job)
                is_cut = (
                    isinstance(outcome, TaskResult)
                    and not outcome.success
                    and len(outcome.runs) == runs != plan.max_runs
                )
                if watch.doubt or not is_cut:
                    return outcome
        return await self._reviewed(watch, plan, job)

    async def _reviewed(self, watch: Watch, plan: Plan, job: Job) -> Outcome | None:
        outcome = await self._attempt(plan, job)
        self._tasks_run += 1
        if not isinstance(outcome, TaskResult):
            return outcome
        return self._reconsidered(outcome, await watch.review(self, outcome))

    def _reconsidered(self, before: TaskResult, now: TaskResult) -> TaskResult:
        """Replies from an outage must not come back from a cache once the controls pass again."""
        if now.failure and not before.failure:
            forget_replies(self._plan.gateway, self._plan.place(*position(now)), "target")
        return now

    async def _work(self, jobs: Iterator[Job]) -> None:
        store, watch = self._store, self._watch
        try:
            if watch:
                await self._begin_controls(watch)
            for job in jobs:
                stored = store and store.describe(job.task)
                outcome = await (
                    self._watched(watch, job) if watch else self._attempt(self._plan, job)
                )
                if outcome is None:
                    return
                spare_from_redaction(job.task)
                self._keep(store.save(outcome, stored) if store and stored else outcome)
                # Tasks that end together are then saved in a row, which the CPU's cache rewards.
                await asyncio.sleep(0)
        except asyncio.CancelledError:  # Such as by a module that cancels every task of the loop.
            self._interrupt("interrupted")
            raise
        except Exception as error:
            self._budget.stop(redact(str(error)))
            self._interrupt(redact(str(error)))
            raise

    def _keep(self, outcome: Outcome) -> None:
        self._outcomes[position(outcome)] = outcome
        if self._on_result:
            self._on_result(outcome)

    def _interrupt(self, reason: str) -> None:
        self._interrupted = self._interrupted or reason
        for execution in self._under_way:
            execution.interrupt(reason)


async def in_own_task(execution: Execution) -> Outcome:
    """Keeps a module's context in an asyncio task of its own, and its cancellations too."""
    finished: list[Outcome] = []

    async def run() -> None:
        finished.append(await execution.run())

    try:
        await asyncio.create_task(run())
    except asyncio.CancelledError:
        caller = asyncio.current_task()
        if not finished or (caller and caller.cancelling()):
            raise
    return finished[0]
