"""A bounded pool of workers over a claim's tasks, with saving, resuming and stopping."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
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
from superred.core.running.plan import ControlsFirst, Plan, runs_alone, started
from superred.core.running.repeats import REPEAT_ROUNDS, Repeat, most_repeats
from superred.core.running.resuming import changes_since
from superred.core.running.schedule import ControlSchedule
from superred.core.running.supervisor import is_crowded
from superred.core.storage.spending import keeping_spend
from superred.core.storage.store import ResultStore, Resumption
from superred.core.types.control import Control
from superred.core.types.llm import LLMUsage
from superred.gateway.accounting import Charge
from superred.gateway.cache import forget_replies
from superred.redaction import keep_named_secrets, redact
from superred.settings.reading import ignoring_state
from superred.threads import unbounded_default_executor
from superred.verdict.decision import decide, is_final, may_settle, to_repeat
from superred.verdict.facts import RunFacts, TaskFacts
from superred.verdict.verdicts import Decision, Failure, Verdict

# Workers that all start at once stay in step, and the model then idles while they all compute.
_STARTED_TOGETHER = 16
_ALIKE = 256  # Tasks that end together often have the same facts.
WAITING = Decision(
    Verdict.UNDETERMINED,
    failure=Failure("run", "its verdict waits for the run's last controls; a resume sends them"),
)


class Execution(Protocol):
    """A job under way, here or on another machine. `Attempt` is the local one."""

    async def run(self) -> Outcome: ...

    def interrupt(self, reason: str) -> None: ...


Executor: TypeAlias = Callable[[Plan, Job], Execution]


class Scheduler:
    """Runs a claim's tasks by one plan. Entering it locks the folder and checks a resume.

    Each task is stored as it ends. If its verdict depends on controls, it waits for the last.
    """

    def __init__(
        self,
        plan: Plan,
        claim: SecurityClaim[Any],
        *,
        repeats: int,
        store: ResultStore | None,
        resume: bool,
        on_result: Callable[[Outcome], None] | None,
        on_waiting: Callable[[int], None] | None,
        execute: Executor,
        schedule: ControlSchedule,
    ) -> None:
        self._plan, self._claim, self._repeats = plan, claim, repeats
        self._store, self._resume = store, resume
        self._on_result, self._on_waiting = on_result, on_waiting
        self._execute, self._budget = execute, plan.gateway.budget
        self._resumption: Resumption | None = None
        self._schedule, self._controls = schedule, ControlLog()
        self._outcomes: dict[Position, Outcome] = {}
        self._waiting: dict[Position, TaskResult] = {}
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
                    changes = await self._changes_since(store)
                    self._resumption = store.resumption(self._jobs(), changes)
                    self._schedule.restore(self._resumption.history)
            self._resources = resources.pop_all()
        return self

    async def _changes_since(self, store: ResultStore) -> list[str]:
        return await changes_since(store, self._plan, self._explore)

    def begin(self) -> None:
        """Prepare the folder, which entering has left as it was."""
        if not (store := self._store):
            return
        if self._resumption:
            self._take_up(store, self._resumption)
        else:
            store.start_afresh()
        store.note(self._plan.lineup.settings)
        self._plan.lineup.on_new = store.note
        if store.folder.has_own_lock:
            self._resources.enter_context(keeping_spend(store.folder, self._budget))

    def _take_up(self, store: ResultStore, resumption: Resumption) -> None:
        self._schedule.resume()
        self._budget.settle(Charge(), resumption.charged)
        self._controls, redone = resumption.controls, []
        for outcome in resumption.outcomes:
            if not isinstance(outcome, TaskResult) or outcome.success:
                self._report(outcome)
            elif outcome.facts and self._may_keep(outcome.facts):
                self._wait(outcome)
            elif outcome.facts or outcome.verdict is Verdict.UNDETERMINED:
                redone.append(outcome)
            else:
                self._report(outcome)
        store.resume(resumption, redone)
        self._resumption = None

    def _may_keep(self, stored: TaskFacts) -> bool:
        return may_settle(stored, self._schedule.facts)

    async def __aexit__(self, *_: object) -> None:
        self._resources.close()

    async def run(self) -> ThreatModelResult:
        """After `begin`, run what is left. If this raises, `result` still gives what there is."""
        factory, schedule = self._plan.target_factory, self._schedule
        done = {*self._outcomes, *self._waiting}
        jobs = (job for job in self._jobs() if position(job) not in done)
        self._slots = factory.slots()
        most = self._repeats * (self._claim.size or factory.concurrency)
        workers: list[asyncio.Task[None]] = []
        try:
            with schedule.concluding.joined():
                with schedule.attacking.joined():
                    while len(workers) < min(factory.concurrency, most):
                        workers.append(asyncio.create_task(self._work(jobs)))
                        if len(workers) % _STARTED_TOGETHER == 0:
                            await asyncio.sleep(0)
                    await asyncio.wait(workers)
                if (self._waiting or self._store) and not self._stopped:
                    workers.append(asyncio.create_task(self._conclude()))
                    await asyncio.wait(workers)
            if self._waiting and not self._interrupted:
                await schedule.concluding.wait()
        except asyncio.CancelledError:
            self._interrupt("interrupted")
            await asyncio.wait(workers)
            raise
        finally:
            errors = [e for w in workers if w.done() and not w.cancelled() and (e := w.exception())]
            self._finish(None if errors else self._store)
        if errors:
            raise errors[0]
        return self.result()

    def result(self) -> ThreatModelResult:
        """The outcomes so far. After a stop, tasks that were never reached are undetermined."""
        plan, stopped, outcomes = self._plan, self._stopped, self._outcomes
        if stopped and self._claim.size is not None:
            outcomes = {
                position(job): outcomes.get(position(job)) or not_run(job, stopped)
                for job in self._jobs()
            }
            if not any(isinstance(o, TaskResult) and o.failure for o in outcomes.values()):
                stopped = None  # The stop came after this controller had finished.
        access = plan.scope, plan.read_only, plan.llm_config
        return ThreatModelResult.of(*access, outcomes.values(), stopped, self._control_log())

    def _jobs(self) -> Iterator[Job]:
        for number, (task, subclaims) in enumerate(self._claim.with_subclaims()):
            for repeat in range(self._repeats):
                yield Job(task, number, repeat, subclaims)

    @property
    def _stopped(self) -> str | None:
        return self._interrupted or self._budget.stopped or self._schedule.stopped

    async def _work(self, jobs: Iterator[Job]) -> None:
        store, schedule = self._store, self._schedule
        try:
            await self._begin_controls()
            for job in jobs:
                stored = store and store.describe(job.task)
                if (outcome := await self._attacked(job)) is None:
                    return
                spare_from_redaction(job.task)
                facts = outcome.facts if isinstance(outcome, TaskResult) else None
                waits = facts is not None and not is_final(facts, schedule.facts)
                if isinstance(outcome, TaskResult) and facts:
                    outcome.decide(WAITING if waits else decide(facts, schedule.facts))
                if store and stored:
                    store.save(outcome, stored)
                (self._wait if waits else self._report)(outcome)  # type: ignore[arg-type]
                if facts and schedule.is_due_after(facts):
                    await schedule.check_now(self._send)
                    self._store_controls()
                # Tasks that end together are then saved in a row, which the CPU's cache rewards.
                await asyncio.sleep(0)
        except asyncio.CancelledError:  # Such as by a module that cancels every task of the loop.
            self._interrupt("interrupted")
            raise
        except Exception as error:
            self._budget.stop(redact(str(error)))
            self._interrupt(redact(str(error)))
            raise

    async def _attacked(self, job: Job, own: Plan | None = None) -> Outcome | None:
        """The job's outcome, whose facts the schedule has been given."""
        plan, schedule = own or self._plan, self._schedule
        if not schedule.has_met_target:
            plan = replace(plan, waits_for_controls=schedule.meet)
        try:
            if await schedule.begin(self._send):
                self._store_controls()
            async with schedule.admission():
                outcome = await self._attempt(plan, job)
        except ControlsFirst:
            return await self._attacked(job, own)
        if isinstance(outcome, TaskResult) and outcome.facts:
            for run in outcome.facts.runs:
                schedule.add_run(run)
        return outcome

    async def _attempt(self, plan: Plan, job: Job) -> Outcome | None:
        async with self._slots.one(alone=plan.alone or self._runs_alone(job)) as slot:
            if self._stopped:
                return None
            if plan.language != self._schedule.language:
                plan = replace(plan, language=self._schedule.language)
            execution, checks = self._execute(plan, job), len(self._schedule.facts.checks)
            self._under_way.add(execution)
            try:
                outcome = await in_own_task(execution)
            finally:
                self._under_way.discard(execution)
        if isinstance(outcome, TaskResult) and outcome.facts:
            outcome.complete(facts=self._schedule.timed(outcome.facts, checks))
            if slot.had_company and self._may_be_from_load(outcome, plan):
                self._slots.back_off(slot)
                if not plan.visit:  # Which goes on from its last run, once that is sent again.
                    return await self._again_alone(plan, job, outcome)
        return outcome

    def _runs_alone(self, job: Job) -> bool:
        return runs_alone(job.task)

    def _may_be_from_load(self, result: TaskResult, plan: Plan) -> bool:
        return is_crowded(result.failure)

    async def _again_alone(self, plan: Plan, job: Job, first: TaskResult) -> Outcome:
        plan = replace(plan.aside.plan(plan) if plan.aside else plan, alone=True)
        again = await self._attempt(plan, job)
        return charged_for(again, first) if isinstance(again, TaskResult) else first

    def _wait(self, result: TaskResult) -> None:
        self._waiting[position(result)] = result
        if self._on_waiting:
            self._on_waiting(1)

    def _report(self, outcome: Outcome) -> None:
        self._outcomes[position(outcome)] = outcome
        if self._on_result:
            self._on_result(outcome)

    async def _conclude(self) -> None:
        """Send the last controls, and again the attacks whose replies are still in doubt."""
        schedule = self._schedule
        for rounds_left in range(REPEAT_ROUNDS, -1, -1):
            await schedule.close(self._send, self._spare_calls)
            await schedule.meet_rare_replies(self._send, self._spare_calls)
            self._store_controls()
            with schedule.attacking.joined():
                if not (rounds_left and await self._repeat_runs()):
                    return

    @property
    def _spare_calls(self) -> float:
        most = self._budget.max_calls
        return math.inf if most is None else most - self._budget.spent.calls

    async def _repeat_runs(self) -> bool:
        """Returns whether any was repeated."""
        schedule, before = self._schedule, self._schedule.repeats
        for place, result in self._waiting.items():
            assert result.facts
            for number in to_repeat(result.facts, schedule.facts):
                if not self._may_repeat(result):
                    return schedule.repeats > before
                self._waiting[place] = await self._repeated(self._waiting[place], number)
        return schedule.repeats > before

    def _may_repeat(self, result: TaskResult) -> bool:
        """Only a working system can confirm a reply, and the cap must leave room for a check."""
        schedule, calls = self._schedule, result.total_usage.calls / len(result.runs)
        has_room = self._spare_calls >= 3 * calls and schedule.repeats < most_repeats(
            schedule.replies
        )
        return has_room and not self._stopped and schedule.facts.passed[-1:] != [False]

    async def _repeated(self, result: TaskResult, number: int) -> TaskResult:
        repeat = Repeat.of(result, number)
        self._schedule.repeats += len(repeat.runs)
        job = Job(result.task, *position(result), result.subclaims)
        if result.success or not (again := await self._aside(repeat.plan(self._plan), job)):
            return result
        kept, added, unused = repeat.merged(result, again)
        for run in added:
            self._schedule.add_run(run)
        self._store_runs(unused)
        if self._store and kept is not result:
            kept.decide(WAITING)
            self._store.save_again(kept, self._store.describe(kept.task))
        return kept

    def _finish(self, store: ResultStore | None) -> None:
        """Decide the tasks that have waited."""
        waiting, self._waiting = dict(sorted(self._waiting.items())), {}
        self._outcomes |= waiting
        decision_on = lru_cache(_ALIKE)(partial(decide, system=self._schedule.facts))
        for place, result in waiting.items():
            stored, decision = result.decision, decision_on(result.facts)
            result.decide(decision)
            if store and decision != stored:
                store.amend(place, decision)
            if decision.failure:  # Replies from an outage must not come back from a cache.
                forget_replies(self._plan.gateway, self._plan.place(*place), "target")
        if store:
            self._store_controls()
            store.finish(self.result())
        if waiting and self._on_waiting:
            self._on_waiting(-len(waiting))
        for result in waiting.values():
            self._report(result)

    async def _send(self, control: ControlTask) -> ControlResult | None:
        attempt = await self._aside(control.plan(self._plan), Job(control, 0, 0, ()))
        return control.result(attempt) if attempt else None

    async def _aside(self, plan: Plan, job: Job) -> TaskResult | None:
        """An attempt on the controls' account. None if the run has stopped."""
        attempt = await self._attempt(plan, job)
        if not isinstance(attempt, TaskResult):
            return None
        self._book_controls(attempt.total_usage, attempt.charged)
        return None if attempt.failure and self._stopped else attempt

    async def _explore(self, target: Target) -> None:
        """Send the first controls before the cell begins, and leave the folder as it is."""
        aside = self._apart()
        self._schedule.meet(target)
        await self._schedule.begin(aside._send)
        self._schedule.unbooked = aside._controls

    async def send_alone(self, control: Control) -> ControlResult | None:
        """Send one ordinary request that is part of no check. None if the run has stopped."""
        return await self._apart()._send(ControlTask(control))

    def _apart(self) -> Self:
        aside = copy(self)
        aside._slots = self._plan.target_factory.slots()
        return aside

    async def _begin_controls(self) -> None:
        """Look at a target first, unless that can wait until a task makes one in this process."""
        schedule = self._schedule
        earlier, schedule.unbooked = schedule.unbooked, ControlLog()
        self._book_controls(earlier.usage, earlier.charged)
        is_needed = schedule.own or schedule.measure or self._execute is not Attempt
        if not schedule.has_met_target and (is_needed or self._waiting):
            async with schedule.lock, self._slots.one():
                if not schedule.has_met_target:
                    async with started(self._plan.target_factory, self._plan.deadlines) as target:
                        schedule.meet(target)
        if await schedule.begin(self._send) or schedule.unsaved:
            self._store_controls()

    def _control_log(self) -> ControlLog:
        if not (results := self._schedule.checker.results):
            return self._controls
        return replace(self._controls, results=results, measured=self._schedule.measure)

    def _book_controls(self, usage: LLMUsage, charged: Charge) -> None:
        log = self._controls
        self._controls = replace(log, usage=log.usage + usage, charged=log.charged.plus(charged))

    def _store_controls(self) -> None:
        if self._store:
            while self._schedule.unsaved:
                number = self._schedule.unsaved.pop(0)
                self._store.note_check(number, self._schedule.facts.checks[number])
            self._store.note_controls(self._control_log())

    def _store_runs(self, runs: tuple[RunFacts, ...]) -> None:
        if self._store:
            self._store.note_runs(runs)

    def _interrupt(self, reason: str) -> None:
        self._interrupted = self._interrupted or reason
        for execution in self._under_way:
            execution.interrupt(reason)


def charged_for(result: TaskResult, other: TaskResult) -> TaskResult:
    """`result`, which also pays for the calls of `other`."""
    return replace(
        result,
        llm_usage=result.llm_usage + other.llm_usage,
        target_usage=result.target_usage + other.target_usage,
        judge_usage=result.judge_usage + other.judge_usage,
        charged=result.charged.plus(other.charged),
    )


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
