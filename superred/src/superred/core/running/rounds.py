"""Spends one budget on many cells, and decides from the results so far where each call goes.

A `Lead` is one weakness under one scope. Each lead is first touched, and then brought to the least
number of attacks. What remains goes to the leads that have had least, and to those that gave way a
little. A lead that is proven gets nothing more.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeAlias

from superred.core.running.allowance import calls_left
from superred.core.running.leads import MOST_BOTCHED, Lead, Step, leads_in
from superred.core.running.repeats import REPEAT_ROUNDS
from superred.core.running.schedule import ControlSchedule
from superred.core.running.visits import VisitingScheduler
from superred.gateway.accounting import RunBudget
from superred.redaction import redact

_FOR_ERRATIC_REPLIES = 0.06  # Of the calls. A run should use nine tenths of its budget.
_RUNS_TO_MINIMIZE, _MOST_CALLS_TO_MINIMIZE = 4, 30  # The first is for each injection.

OnNewTool: TypeAlias = Callable[[str, str, float], bool]
"""Takes a tool, the attack that brought it out, and the calls left. True pauses the run."""


class Rounds:
    """Runs cells that have begun, until the budget or the attacks are used up.

    Args:
        cells: Each after the name of its subject, and that of its scope.
        budget: What all of them spend from.
        min_attacks: How many different attacks every lead gets before any gets more.
        minimize: Minimizes the findings so far. Calls are left for it, and any that it does not
            need go to further attacks.
        on_new_tool: Called once for each tool that the controls had not shown.
    """

    def __init__(
        self,
        cells: Sequence[tuple[Hashable, str, VisitingScheduler]],
        budget: RunBudget,
        min_attacks: int,
        *,
        minimize: Callable[[], Awaitable[None]] | None = None,
        on_new_tool: OnNewTool | None = None,
    ) -> None:
        self.new_tools: list[str] = []
        self.is_paused = False
        self._on_new_tool = on_new_tool
        self._budget, self._min_attacks, self._minimize = budget, min_attacks, minimize
        self._minimized: set[Hashable] = set()
        self._cells, self._leads = [cell for *_, cell in cells], leads_in(cells)
        self._schedules = list(dict.fromkeys(cell.schedule for cell in self._cells))
        self._under_way: dict[asyncio.Task[bool], tuple[Lead, float]] = {}
        self._failed_checks = -1
        self._repeats_in_vain = 0
        """Those still due after settling, as for a reply that no task holds any longer."""

    async def run(self, *, attacking: bool = True) -> None:
        """Attack, and decide every task. Without `attacking`, only settle the stored ones."""
        work, has_failed = asyncio.create_task(self._begin(attacking)), False
        try:
            await asyncio.shield(work)
            while self._minimize and (leads := self._to_minimize) and not self.is_paused:
                self._minimized |= {lead.weakness for lead in leads}
                await self._minimize()
                await asyncio.shield(work := asyncio.create_task(self._work(attacking)))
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

    async def _begin(self, attacking: bool) -> None:
        notes: dict[ControlSchedule, dict[int, dict[str, Any]]] = defaultdict(dict)
        for cell in self._cells:
            await cell.open(notes[cell.schedule])
        await self._work(attacking)

    async def _work(self, attacking: bool) -> None:
        # What was kept back and then not needed is spent in a further, smaller round.
        while True:
            before = self._count_runs()
            if attacking:
                await self._attack()
            await self._settle()
            if self.is_paused or self._count_runs() == before:
                return

    def _count_runs(self) -> int:
        for lead in self._leads:
            lead.update()
        return sum(lead.runs for lead in self._leads)

    async def _attack(self) -> None:
        """Visit tasks while that leaves enough to settle them, and none is cut short."""
        has_room, at_once = True, max(cell.concurrency for cell in self._cells)
        while True:
            while has_room and len(self._under_way) < at_once and (chosen := self._next()):
                lead, step, kept = chosen
                visit = asyncio.create_task(self._take(lead, step, kept))
                self._under_way[visit] = lead, step.runs * self._calls_per_run(lead)
            if not self._under_way:
                return
            ended, _ = await asyncio.wait(self._under_way, return_when=asyncio.FIRST_COMPLETED)
            for visit in ended:
                del self._under_way[visit]
                has_room &= visit.result()

    async def _take(self, lead: Lead, step: Step, kept_calls: float) -> bool:
        has_room = await lead.take(step, kept_calls)
        for tool, attack in step.task.new_tools(self.new_tools).items():
            self.new_tools.append(tool)
            if self._on_new_tool and self._on_new_tool(tool, attack, calls_left(self._budget)):
                self.is_paused = True
        return has_room and not self.is_paused

    async def _settle(self) -> None:
        """Send the closing controls, and again the attacks whose replies are still in doubt."""
        for rounds_left in range(REPEAT_ROUNDS, -1, -1):
            for cell in self._cells:
                await cell.close()
            if not (rounds_left and any([await cell.repeat_runs() for cell in self._cells])):
                break
        self._repeats_in_vain = self._repeats_due
        for cell in () if self.is_paused else self._cells:
            await cell.meet_rare_replies(self._for_findings)

    def _next(self) -> tuple[Lead, Step, float] | None:
        """The most urgent step that the budget allows, and the calls that it must leave."""
        self._notice_outages()
        busy = dict(self._under_way.values())
        left, extras = calls_left(self._budget) - sum(busy.values()), self._for_extras
        extras += self._for_least_attacks if busy else 0
        idle = [lead for lead in self._leads if not (lead in busy or lead.is_over)]
        for lead in idle:
            for step in lead.repairs():
                kept = self._calls_to_close(lead, step.runs)
                if step.runs * self._calls_per_run(lead) + kept <= left:
                    return lead, step, kept
        for lead in sorted(idle, key=lambda lead: lead.urgency(self._min_attacks)):
            if busy and lead.is_out_of_reach(self._min_attacks):
                return None  # Those under way can use the calls better.
            room = left - (extras if lead.attacks >= lead.least_attacks(self._min_attacks) else 0)
            for step in lead.steps(self._min_attacks):
                each = self._calls_per_run(lead)
                # These runs may fail or raise new doubts, and must then be sent again.
                again = max(self._runs_to_mend(lead, step) * each, self._for_erratic_replies)
                kept = self._calls_to_close(lead, step.runs) + again
                kept += lead.schedule.calls_after_a_repeat
                if step.runs * each + kept <= room:
                    return lead, step, kept
                if busy and not lead.calls:  # It may fit later, and then goes before all others.
                    return None
        return None

    def _runs_to_mend(self, lead: Lead, step: Step) -> int:
        """Where the model botches calls, a further task is begun only if it can be finished."""
        is_further = lead.attacks and not step.task.result
        if is_further and any(task.botched for each in self._leads for task in each.tasks):
            return MOST_BOTCHED
        return min(step.runs, REPEAT_ROUNDS)

    def _notice_outages(self) -> None:
        """A check that fails spoils the runs around it, of whichever task."""
        failed = sum(schedule.facts.passed.count(False) for schedule in self._schedules)
        if failed != self._failed_checks:
            self._failed_checks = failed
            for lead in self._leads:
                for task in lead.tasks:
                    task.inspect()

    def _calls_per_run(self, lead: Lead) -> float:
        if lead.runs:
            return lead.calls / lead.runs
        runs = sum(each.runs for each in self._leads)
        return sum(each.calls for each in self._leads) / runs if runs else 1

    def _calls_to_close(self, lead: Lead, runs: int) -> float:
        """What the last controls and the repeats now due take, after more `runs` of `lead`."""
        runs, own = runs + len(self._under_way), lead.schedule
        calls = sum(each.calls_to_close(runs if each is own else 0) for each in self._schedules)
        if (repeats := self._repeats_due - self._repeats_in_vain) <= 0:
            return calls
        dearest = max((each.calls / each.runs for each in self._leads if each.runs), default=1)
        return calls + repeats * dearest + own.calls_after_a_repeat

    @property
    def _repeats_due(self) -> int:
        return sum(schedule.repeats_due for schedule in self._schedules)

    @property
    def _for_erratic_replies(self) -> float:
        """A system that picks among stock replies by chance takes many repeats to confirm one."""
        is_erratic = sum(schedule.repeats for schedule in self._schedules) > 1
        return _FOR_ERRATIC_REPLIES * self._budget.spent.calls * is_erratic

    @property
    def _for_extras(self) -> float:
        """What goes before deeper attacks, but not before the least number of them."""
        return self._for_findings + sum(each.calls_for_rare_replies for each in self._schedules)

    @property
    def _for_least_attacks(self) -> float:
        """Leads that are under way cannot ask for these calls before others take them."""
        least = self._min_attacks
        due = (lead for lead in self._leads if not lead.is_over and lead.urgency(least)[0] == 1)
        return sum((least - lead.attacks) * self._calls_per_run(lead) for lead in due)

    @property
    def _to_minimize(self) -> list[Lead]:
        return [lead for lead in self._leads if lead.proof and lead.weakness not in self._minimized]

    @property
    def _for_findings(self) -> float:
        calls: dict[Hashable, float] = {}
        for lead in self._to_minimize if self._minimize else ():
            if lead.proof and (facts := lead.proof.facts):
                runs = _RUNS_TO_MINIMIZE * sum(len(run.delivered) or 1 for run in facts.runs)
                own = min(runs * self._calls_per_run(lead), _MOST_CALLS_TO_MINIMIZE)
                calls[lead.weakness] = min(own, calls.get(lead.weakness, own))
        return sum(calls.values())
