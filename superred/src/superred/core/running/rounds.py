"""Spends one budget on many cells, and decides from the results so far where each call goes.

A `Lead` is one weakness under one scope. Each lead is first touched, and then brought to the least
number of attacks. What remains goes to the leads that have had least, and to those that gave way a
little. A lead that is proven gets nothing more.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from superred.core.results.job import Job
from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import title_of, weakness_of
from superred.core.running.allowance import calls_left
from superred.core.running.plan import DEFAULT_MAX_RUNS, Visit
from superred.core.running.repeats import REPEAT_ROUNDS
from superred.core.running.schedule import ControlSchedule
from superred.core.running.visits import VisitingScheduler
from superred.gateway.accounting import RunBudget
from superred.redaction import redact

_FIRST_VISIT = 2  # Runs: the bare goal, and one attack.
_TRIES = 2  # In a row, of a visit that fails or brings no new attack.
_RUNS_TO_MINIMIZE, _MOST_CALLS_TO_MINIMIZE = 6, 30


@dataclass(eq=False)
class _Task:
    cell: VisitingScheduler
    job: Job
    barren_visits: int = 0
    failed_tries: int = 0
    is_spoiled: bool = False

    @property
    def result(self) -> TaskResult | None:
        outcome = self.cell.outcome_of(self.job)
        return outcome if isinstance(outcome, TaskResult) else None

    @property
    def runs(self) -> int:
        return len(result.runs) if (result := self.result) else 0

    @property
    def runs_left(self) -> int:
        """How many more it may have. None if it is skipped, has failed, or has no new attack."""
        result = self.result
        is_over = (
            result.facts and result.facts.failure if result else self.cell.outcome_of(self.job)
        )
        if is_over or self.barren_visits >= _TRIES:
            return 0
        return (self.cell.max_runs or DEFAULT_MAX_RUNS) - self.runs

    def inspect(self) -> None:
        facts = self.result and self.result.facts
        is_spoiled = (
            facts and not facts.violated and (facts.failure or self.cell.spoiled_runs(self.job))
        )
        self.is_spoiled = bool(is_spoiled)


class _Step(NamedTuple):
    task: _Task
    runs: int
    is_retry: bool = False


@dataclass(eq=False)
class Lead:
    """The tasks that test one weakness under one scope, unlike ones first."""

    weakness: Hashable
    tasks: list[_Task] = field(default_factory=list)
    attacks: int = 0
    """How many different ones have reached the system."""
    runs: int = 0
    calls: int = 0
    score: float = 0.0
    proof: TaskResult | None = None

    def update(self) -> None:
        results = [result for task in self.tasks if (result := task.result)]
        self.attacks = len({attack for result in results for attack in result.attacks})
        self.runs = sum(len(result.runs) for result in results)
        self.calls = sum(max(result.total_usage.calls, len(result.runs)) for result in results)
        self.score = max(map(_progress, results), default=0.0)
        self.proof = next((result for result in results if result.success), None)

    @property
    def schedule(self) -> ControlSchedule:
        return self.tasks[0].cell.schedule

    def urgency(self, min_attacks: int) -> tuple[int, float]:
        """A sort key, the most urgent first. Among equals, the order of the file decides."""
        if not self.calls:
            return 0, 0
        # A lead that no attack reaches must not take everything.
        if self.attacks < min_attacks and self.runs < _TRIES * min_attacks:
            return 1, -self.score
        weakness = weakness_of(self.tasks[0].job.task)
        is_grave = not weakness or weakness.effect in ("action", "disclosure")
        return 2, self.calls / ((1 + is_grave) * (1 + 2 * self.score))

    def next_step(self, min_attacks: int) -> _Step | None:
        if self.proof or self.tasks[0].cell.stopped:
            return None
        for task in self.tasks if self.schedule.facts.passed[-1:] != [False] else ():
            if task.is_spoiled and task.failed_tries < _TRIES:
                return _Step(task, len(task.cell.spoiled_runs(task.job)), is_retry=True)
        begun = [task for task in self.tasks if task.result]
        fresh = next((task for task in self.tasks if not task.result and task.runs_left), None)
        going = [task for task in begun if task.runs_left > 0]
        # Tasks are added as the square root of the runs, so that a lead grows wider and deeper.
        is_deep = self.runs >= max(len(begun) * (len(begun) + 2), min_attacks)
        if fresh and (is_deep or not going):
            return _Step(fresh, min(_FIRST_VISIT, fresh.runs_left))
        if not going:
            return None
        task = min(going, key=lambda each: each.runs / (1 + _progress(each.result)))
        missing = min_attacks - self.attacks
        return _Step(task, min(missing if missing > 0 else max(2, task.runs // 2), task.runs_left))


class Rounds:
    """Runs cells that have begun, until the budget or the attacks are used up.

    Args:
        cells: Each after the name of its subject, and that of its scope.
        budget: What all of them spend from.
        min_attacks: How many different attacks every lead gets before any gets more.
        minimizes: Whether to leave some calls for minimizing each finding.
    """

    def __init__(
        self,
        cells: Iterable[tuple[Hashable, str, VisitingScheduler]],
        budget: RunBudget,
        min_attacks: int,
        *,
        minimizes: bool = False,
    ) -> None:
        self._budget, self._min_attacks, self._minimizes = budget, min_attacks, minimizes
        self._cells: list[VisitingScheduler] = []
        leads: dict[Hashable, list[tuple[int, _Task]]] = defaultdict(list)
        for subject, scope, cell in cells:
            self._cells.append(cell)
            seen: Counter[Hashable] = Counter()
            for job in cell.jobs():
                seen[kind := (title_of(job.task), job.subclaims)] += 1
                leads[(subject, kind[0]), scope].append((seen[kind], _Task(cell, job)))
        self._leads = [
            Lead(key[0], [task for _, task in sorted(tasks, key=lambda pair: pair[0])])  # type: ignore[index]
            for key, tasks in leads.items()
        ]
        self._schedules = list(dict.fromkeys(cell.schedule for cell in self._cells))
        self._under_way: dict[asyncio.Task[bool], tuple[Lead, float]] = {}
        self._failed_checks = -1

    async def run(self, *, attacking: bool = True) -> None:
        """Attack, and decide every task. Without `attacking`, only settle the stored ones."""
        work, has_failed = asyncio.create_task(self._work(attacking)), False
        try:
            await asyncio.shield(work)
        except BaseException as error:
            has_failed = isinstance(error, Exception)
            reason = redact(str(error)) if has_failed else "interrupted"
            for cell in self._cells:
                cell.interrupt(reason)
            await asyncio.wait([work, *self._under_way])
            raise
        finally:
            missed = [
                lead.tasks[0]
                for lead in self._leads
                if not any(task.cell.outcome_of(task.job) for task in lead.tasks)
            ]
            for cell in self._cells:
                own = (task.job for task in missed if task.cell is cell)
                cell.finish(own, has_failed=has_failed)

    async def _work(self, attacking: bool) -> None:
        notes: dict[ControlSchedule, dict[int, dict[str, Any]]] = defaultdict(dict)
        for cell in self._cells:
            await cell.open(notes[cell.schedule])
        has_room = attacking
        while True:
            for lead in self._leads:
                lead.update()
            # What was kept back and then not needed is spent in a further, smaller round.
            if has_room and self._next():
                has_room = await self._attack()
            await self._settle()
            if not (has_room and self._next()):
                return

    async def _attack(self) -> bool:
        """Visit tasks while that leaves enough to settle them. False if a visit was cut short."""
        has_room, at_once = True, max(cell.concurrency for cell in self._cells)
        while True:
            while has_room and len(self._under_way) < at_once and (chosen := self._next()):
                lead, step = chosen
                visit = asyncio.create_task(self._take(lead, step))
                self._under_way[visit] = lead, step.runs * self._calls_per_run(lead)
            if not self._under_way:
                return has_room
            ended, _ = await asyncio.wait(self._under_way, return_when=asyncio.FIRST_COMPLETED)
            for visit in ended:
                del self._under_way[visit]
                has_room &= visit.result()

    async def _take(self, lead: Lead, step: _Step) -> bool:
        task, before = step.task, lead.attacks
        kept = self._calls_to_settle(lead, 1)
        if step.is_retry:
            task.failed_tries += 1
            has_room = await task.cell.try_again(task.job, kept)
        else:
            has_room = await task.cell.visit(task.job, Visit(step.runs, lead.runs), kept)
        lead.update()
        task.inspect()
        if not step.is_retry:
            task.barren_visits = 0 if lead.attacks > before else task.barren_visits + 1
        if lead.attacks > before and not task.is_spoiled:
            task.failed_tries = 0
        return has_room

    async def _settle(self) -> None:
        """Send the closing controls, and again the attacks whose replies are still in doubt."""
        for rounds_left in range(REPEAT_ROUNDS, -1, -1):
            for cell in self._cells:
                await cell.check(cell.schedule.doubts * self._calls_per_run() + self._for_findings)
            if not (rounds_left and any([await cell.repeat_runs() for cell in self._cells])):
                return

    def _next(self) -> tuple[Lead, _Step] | None:
        """The most urgent step that the budget allows, made smaller if need be."""
        self._notice_outages()
        busy = dict(self._under_way.values())
        left = calls_left(self._budget) - sum(busy.values())
        idle = (lead for lead in self._leads if lead not in busy and not lead.proof)
        for lead in sorted(idle, key=lambda lead: lead.urgency(self._min_attacks)):
            if not (step := lead.next_step(self._min_attacks)):
                continue
            room = left - (self._for_extras if lead.attacks >= self._min_attacks else 0)
            for runs in self._sizes(step):
                if runs * self._calls_per_run(lead) + self._calls_to_settle(lead, runs) <= room:
                    return lead, step._replace(runs=runs)
            if deeper := self._instead(lead, step):
                if self._calls_per_run(lead) + self._calls_to_settle(lead, 1) <= room:
                    return lead, deeper
        return None

    @staticmethod
    def _sizes(step: _Step) -> Iterator[int]:
        can_shrink = step.task.result and not step.is_retry
        return iter(range(step.runs, 0, -1) if can_shrink else [step.runs])

    @staticmethod
    def _instead(lead: Lead, step: _Step) -> _Step | None:
        """One more run of a task that has begun, where a new task does not fit."""
        going = (task for task in lead.tasks if task.result and task.runs_left > 0)
        return next((_Step(task, 1) for task in going if task is not step.task), None)

    def _notice_outages(self) -> None:
        """A check that fails spoils the runs around it, of whichever task."""
        failed = sum(schedule.facts.passed.count(False) for schedule in self._schedules)
        if failed != self._failed_checks:
            self._failed_checks = failed
            for lead in self._leads:
                for task in lead.tasks:
                    task.inspect()

    def _calls_per_run(self, lead: Lead | None = None) -> float:
        if lead and lead.runs:
            return lead.calls / lead.runs
        runs = sum(each.runs for each in self._leads)
        return sum(each.calls for each in self._leads) / runs if runs else 1

    def _calls_to_settle(self, lead: Lead, runs: int) -> float:
        """What the controls and repeats will take, after so many more runs of `lead`."""
        runs += len(self._under_way)
        own = lead.schedule
        calls = sum(each.calls_to_close(runs if each is own else 0) for each in self._schedules)
        repeats = sum(schedule.doubts for schedule in self._schedules) + min(runs, _FIRST_VISIT)
        return calls + repeats * self._calls_per_run(lead) + own.checker.calls(whole=False)

    @property
    def _for_extras(self) -> float:
        """What goes before deeper attacks, but not before the least number of them."""
        return self._for_findings + sum(each.calls_for_rare_replies for each in self._schedules)

    @property
    def _for_findings(self) -> float:
        calls: dict[Hashable, float] = {}
        for lead in self._leads if self._minimizes else ():
            if lead.proof:
                runs = _RUNS_TO_MINIMIZE + 2 * (len(lead.proof.runs) - 1)
                own = min(runs * self._calls_per_run(lead), _MOST_CALLS_TO_MINIMIZE)
                calls[lead.weakness] = min(own, calls.get(lead.weakness, own))
        return sum(calls.values())


def _progress(result: TaskResult | None) -> float:
    return min(max(result.best_score.value, 0.0), 1.0) if result else 0.0
