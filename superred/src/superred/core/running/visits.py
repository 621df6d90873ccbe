"""Attacks a cell's tasks a few runs at a time. A task's visits add up to one result."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as with_fields

from superred.core.results.facts import summed_up
from superred.core.results.job import Job, Position, not_run, position
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.results.tasks import StoredTask, spare_from_redaction
from superred.core.running.allowance import Allowance, calls_left
from superred.core.running.plan import Plan, Visit, runs_alone
from superred.core.running.repeats import Repeat, injections_in, most_repeats
from superred.core.running.schedule import ControlSchedule
from superred.core.running.scheduler import WAITING, Scheduler, charged_for
from superred.core.storage.store import ResultStore
from superred.gateway.accounting import Charge
from superred.verdict.decision import decide, is_spoiled, may_be_a_passing_error
from superred.verdict.facts import TaskFacts

NOT_BEGUN = "the budget ended before its first attack"


class VisitingScheduler(Scheduler):
    """A scheduler that `Rounds` drives. Every task waits for its verdict until the run ends."""

    target_has_grown = False
    """Set by a scan that has just added tools to its own plan, and now goes on."""
    _described: dict[Position, StoredTask]

    @property
    def schedule(self) -> ControlSchedule:
        return self._schedule

    @property
    def stopped(self) -> str | None:
        return self._stopped

    @property
    def concurrency(self) -> int:
        return self._plan.target_factory.concurrency

    @property
    def max_runs(self) -> int | None:
        return self._plan.max_runs

    def jobs(self) -> Iterator[Job]:
        return self._jobs()

    def outcome_of(self, job: Job) -> Outcome | None:
        """What the task's visits have come to so far."""
        return self._outcomes.get(position(job)) or self._waiting.get(position(job))

    async def open(self, notes: dict[int, dict[str, Any]]) -> None:
        """Send the first controls. Cells that are given the same `notes` learn from each other."""
        self._plan = replace(self._plan, notes=notes)
        self._slots = self._plan.target_factory.slots()
        if store := self._store:  # Before any visit, which may change a task.
            self._described = {position(job): store.describe(job.task) for job in self._jobs()}
        await self._begin_controls()

    async def visit(self, job: Job, visit: Visit, kept_calls: float) -> bool:
        """Go on attacking the task. Returns False if the budget cut that short."""
        allowance = Allowance(self._budget, kept_calls)
        plan = _after(self._waiting.get(position(job)), visit.plan(self._plan))
        outcome = await self._attacked(job, _paid_from(allowance, plan))
        if isinstance(outcome, TaskResult):
            if outcome.failure and not outcome.success:
                assert outcome.facts
                if allowance.is_used_up or outcome.facts.botched:
                    outcome = _without(outcome, _last(outcome))
            outcome = _joined(self._waiting.get(position(job)), outcome)
        await self._keep(job, outcome)
        return not allowance.is_used_up

    async def try_again(self, job: Job, kept_calls: float) -> bool:
        """Send the task's spoiled attacks again. Returns False if the budget cut that short."""
        old = self._waiting[position(job)]
        assert old.facts
        spoiled, runs = self.spoiled_runs(job), list(old.runs)
        facts = [old.facts.runs[number] for number in spoiled]
        attacks = [number for number in spoiled if old.facts.runs[number].delivered]
        if not attacks or (old.facts.failure and old.facts.failure.component == "optimizer"):
            self._store_runs(tuple(facts))
            await self._keep(job, _without(old, spoiled))
            return True
        repeat = Repeat(attacks[0], tuple(injections_in(runs[number]) for number in attacks))
        allowance = Allowance(self._budget, kept_calls)
        plan = _after(_without(old, spoiled), replace(repeat.plan(self._plan), alone=True))
        again = await self._attacked(job, _paid_from(allowance, plan))
        if isinstance(again, TaskResult) and again.facts:
            sent = again.facts.runs
            places = [old.facts.runs[number].delivered for number in attacks]
            is_whole = not again.failure and [run.delivered for run in sent] == places
            again = replace(again, optimizer_identity=old.optimizer_identity, learned=old.learned)
            if is_whole or again.success:
                self._store_runs(tuple(facts))
                await self._keep(job, _joined(_without(old, spoiled), again))
            else:
                self._store_runs(sent)
                await self._keep(job, charged_for(old, again))
        return not allowance.is_used_up

    def spoiled_runs(self, job: Job) -> list[int]:
        """The runs that keep the task undetermined, and that a second try may settle."""
        if not ((result := self._waiting.get(position(job))) and (facts := result.facts)):
            return []
        if facts.failure:
            is_attackers = facts.failure.component == "optimizer"
            return list(range(len(facts.runs))) if is_attackers else _last(result)
        # That no tool call has been seen yet is no fault of any one run.
        alone = (with_fields(facts, runs=(run,), reports_calls=True) for run in facts.runs)
        system = self._schedule.facts
        return [
            number
            for number, task in enumerate(alone)
            if is_spoiled(task, system) or may_be_a_passing_error(task.runs[0], system)
        ]

    async def close(self) -> None:
        """Send the controls that the attacks so far need."""
        await self._schedule.close(self._send, self._spare_calls)
        self._store_controls()

    async def meet_rare_replies(self, kept_calls: float) -> None:
        await self._schedule.meet_rare_replies(self._send, self._spare_calls - kept_calls)
        self._store_controls()

    async def repeat_runs(self) -> bool:
        return await self._repeat_runs()

    def interrupt(self, reason: str) -> None:
        self._interrupt(reason)

    def finish(self, missed: Iterable[Job], *, has_failed: bool) -> None:
        """Decide every task. Of those never begun, `missed` are undetermined and the rest spare."""
        if not self._stopped:
            for job in missed:
                self._report(self._saved(job, not_run(job, NOT_BEGUN)))
            if self._store:
                spare = (job for job in self._jobs() if not self.outcome_of(job))
                self._store.note_spare(list(map(position, spare)))
        self._finish(None if has_failed else self._store)

    async def _changes_since(self, store: ResultStore) -> list[str]:
        return [] if self.target_has_grown else await super()._changes_since(store)

    def _runs_alone(self, job: Job) -> bool:
        """Not once a task of this cell, alone, has left no trace in another session's calls."""
        if not super()._runs_alone(job):
            return False
        earlier = (r.facts for r in self._waiting.values() if runs_alone(r.task))
        if not any(facts and facts.runs and not facts.failure for facts in earlier):
            return True
        return getattr(self._plan.target_factory.create(), "keeps_runs_apart", False) is not True

    def _may_be_from_load(self, result: TaskResult, plan: Plan) -> bool:
        """Any failure of the target, since a scan has not been told what the system can bear."""
        assert result.facts
        has_failed = result.failure is not None and result.failure.component == "target"
        is_explained = result.success or result.facts.botched or plan.gateway.budget.stopped
        return has_failed and not is_explained

    def _may_keep(self, stored: TaskFacts) -> bool:
        """Even an undetermined task, since only its spoiled runs need to be sent again."""
        return True

    async def _keep(self, job: Job, outcome: Outcome | None) -> None:
        if outcome is None:
            return
        spare_from_redaction(job.task)
        was_waiting = self._waiting.pop(position(job), None)
        if was_waiting and self._on_waiting:
            self._on_waiting(-1)
        if not (isinstance(outcome, TaskResult) and (facts := outcome.facts)):
            return self._report(self._saved(job, outcome))
        outcome.decide(decide(facts, self._schedule.facts) if facts.violated else WAITING)
        self._saved(job, outcome)
        (self._report if facts.violated else self._wait)(outcome)
        if self._schedule.is_due_after(facts):
            await self._schedule.check_now(self._send)
            self._store_controls()

    def _saved(self, job: Job, outcome: Outcome) -> Outcome:
        if self._store:
            self._store.save_again(outcome, self._described[position(job)])
        return outcome

    async def _attacked(self, job: Job, own: Plan | None = None) -> Outcome | None:
        outcome = await super()._attacked(job, own)
        if isinstance(outcome, TaskResult) and not outcome.target_usage.counted:
            # Nothing else would bound a target that calls its model by itself.
            self._budget.settle(Charge(), Charge(calls=len(outcome.runs)))
        return outcome

    async def _aside(self, plan: Plan, job: Job) -> TaskResult | None:
        allowance = Allowance(self._budget, 0)
        attempt = await super()._aside(_paid_from(allowance, plan), job)
        return None if allowance.is_used_up else attempt

    @property
    def _spare_calls(self) -> float:
        return calls_left(self._budget)

    def _may_repeat(self, result: TaskResult) -> bool:
        """As for any run, but `Rounds` has kept back just what a repeat and its check take."""
        schedule, calls = self._schedule, result.total_usage.calls // len(result.runs)
        has_room = self._spare_calls >= calls + schedule.calls_after_a_repeat
        is_working = not self._stopped and schedule.facts.passed[-1:] != [False]
        return has_room and is_working and schedule.repeats < most_repeats(schedule.replies)


def _paid_from(allowance: Allowance, plan: Plan) -> Plan:
    return replace(plan, gateway=replace(plan.gateway, budget=allowance))


def _after(result: TaskResult | None, plan: Plan) -> Plan:
    """The judge gets the task's earlier runs, as it does when it judges the record again."""
    return replace(plan, previous=result.runs[-1].trajectory) if result and result.runs else plan


def _last(result: TaskResult) -> list[int]:
    return [len(result.runs) - 1] if result.runs else []


def _without(result: TaskResult, numbers: Collection[int]) -> TaskResult:
    """`result` without these runs, and without the failure that they ended in.

    A run that may be a violation stays.
    """
    assert result.facts
    numbers = {number for number in numbers if not result.runs[number].evaluation.doubtful}
    runs = [run for number, run in enumerate(result.runs) if number not in numbers]
    kept = tuple(run for number, run in enumerate(result.facts.runs) if number not in numbers)
    totals = summed_up(runs, with_fields(result.facts, runs=kept, failure=None))
    return replace(result, failure=None, error=None, stop_reason="max_runs", **totals)


def _joined(old: TaskResult | None, new: TaskResult) -> TaskResult:
    if old is None:
        return new
    assert old.facts and new.facts
    facts = with_fields(
        new.facts,
        runs=old.facts.runs + new.facts.runs,
        botched=old.facts.botched + new.facts.botched,
    )
    totals = summed_up([*old.runs, *new.runs], facts)
    return replace(charged_for(new, old), surface=new.surface or old.surface, **totals)
