"""What a run in rounds chooses among, and what each choice would do next."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from superred.core.results.job import Job
from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import title_of, weakness_of
from superred.core.running.plan import DEFAULT_MAX_RUNS, Visit
from superred.core.running.repeats import injections_in
from superred.core.running.schedule import ControlSchedule
from superred.core.running.visits import VisitingScheduler
from superred.core.types.llm import NO_USAGE

_FIRST_VISIT = 2  # Runs: the bare goal, and one attack.
_TRIES = 2  # In a row, of a visit that fails or brings no new attack.
MOST_BOTCHED = 5  # Beyond the attacks that counted. After that, a task waits for its turn.


@dataclass(eq=False)
class LeadTask:
    """One task of a lead, and how its latest visits went."""

    cell: VisitingScheduler
    job: Job
    barren_visits: int = 0
    failed_tries: int = 0
    is_spoiled: bool = False
    earlier_runs: int = 0
    """How many it had before its latest visit."""

    @property
    def result(self) -> TaskResult | None:
        outcome = self.cell.outcome_of(self.job)
        return outcome if isinstance(outcome, TaskResult) else None

    @property
    def runs(self) -> int:
        return len(result.runs) if (result := self.result) else 0

    @property
    def attacks(self) -> int:
        return len(result.attacks) if (result := self.result) else 0

    @property
    def botched(self) -> int:
        return len(result.facts.botched) if (result := self.result) and result.facts else 0

    @property
    def lacks_whole_attacks(self) -> bool:
        """Whether botched calls keep it undetermined, and a few more tries may end that."""
        is_short = self.attacks < max(self.botched, _FIRST_VISIT)
        return is_short and 0 < self.botched < self.attacks + MOST_BOTCHED

    @property
    def runs_left(self) -> int:
        """How many more it may have: 0 if it is skipped, has failed, or gets nowhere."""
        if result := self.result:
            has_failed = result.facts and result.facts.failure
            is_stuck = self.barren_visits >= _TRIES
            if has_failed or is_stuck or result.stop_reason == "budget_exhausted":
                return 0
        elif self.cell.outcome_of(self.job):
            return 0
        return max((self.cell.max_runs or DEFAULT_MAX_RUNS) - self.runs, 0)

    def new_tools(self, known: Collection[str]) -> dict[str, str]:
        """The tools besides `known` that its runs brought out, each with the text that was sent."""
        if not ((result := self.result) and result.facts):
            return {}
        return {
            tool: " ".join(injection.value for injection in injections_in(result.runs[number]))
            for number, run in enumerate(result.facts.runs[self.earlier_runs :], self.earlier_runs)
            for tool in run.new_tools
            if tool not in known
        }

    def inspect(self) -> None:
        """Note whether some of its runs must be sent again."""
        facts = self.result.facts if self.result else None
        self.is_spoiled = bool(
            facts and not facts.violated and (facts.failure or self.cell.spoiled_runs(self.job))
        )


class Step(NamedTuple):
    """Some runs of one task."""

    task: LeadTask
    runs: int
    is_retry: bool = False
    """Whether they send the task's spoiled attacks again."""


@dataclass(eq=False)
class Lead:
    """The tasks that test one weakness under one scope, unlike ones first."""

    weakness: Hashable
    tasks: list[LeadTask]
    attacks: int = 0
    """How many different ones have reached the system."""
    runs: int = 0
    calls: int = 0
    score: float = 0.0
    proof: TaskResult | None = None
    is_in_doubt: bool = False
    """Whether some run may be a violation, so that it cannot hold."""

    def update(self) -> None:
        results = [result for task in self.tasks if (result := task.result)]
        self.attacks = len({attack for result in results for attack in result.attacks})
        self.runs = sum(len(result.runs) for result in results)
        self.calls = sum(max(result.total_usage.calls, len(result.runs)) for result in results)
        self.score = max(map(_progress, results), default=0.0)
        self.proof = next((result for result in results if result.success), None)
        self.is_in_doubt = any(result.best_evaluation.doubtful for result in results)

    def least_attacks(self, min_attacks: int) -> int:
        """How many it is due. Only a proof can settle a doubt, so that gets more."""
        return min_attacks * (1 + self.is_in_doubt)

    @property
    def schedule(self) -> ControlSchedule:
        return self.tasks[0].cell.schedule

    @property
    def is_over(self) -> bool:
        return bool(self.proof or self.tasks[0].cell.stopped)

    def repairs(self) -> Iterator[Step]:
        """The steps without which one of its tasks would stay undetermined."""
        for task in self.tasks if self.schedule.facts.passed[-1:] != [False] else ():
            if task.is_spoiled and task.failed_tries < _TRIES:
                yield Step(task, len(task.cell.spoiled_runs(task.job)), is_retry=True)
            elif task.lacks_whole_attacks and task.runs_left:
                yield Step(task, 1)

    async def take(self, step: Step, kept_calls: float) -> bool:
        """Carry out `step`. Returns False if the budget cut it short."""
        task, attacks, botched = step.task, self.attacks, step.task.botched
        task.earlier_runs = task.runs
        if step.is_retry:
            task.failed_tries += 1
            has_room = await task.cell.try_again(task.job, kept_calls)
        else:
            spent = task.result.llm_usage if task.result else NO_USAGE
            visit = Visit(step.runs, self.runs + botched, spent)
            has_room = await task.cell.visit(task.job, visit, kept_calls)
        self.update()
        task.inspect()
        if self.attacks > attacks:
            task.barren_visits = 0
            task.failed_tries = task.failed_tries if task.is_spoiled else 0
        elif not step.is_retry and task.botched == botched:
            task.barren_visits += 1
        return has_room

    def is_out_of_reach(self, min_attacks: int) -> bool:
        """Whether its runs have stopped short of the place where an attack goes in."""
        return not self.attacks and self._has_had_its_tries(min_attacks)

    def _has_had_its_tries(self, min_attacks: int) -> bool:
        return self.runs + sum(task.botched for task in self.tasks) >= _TRIES * min_attacks

    def urgency(self, min_attacks: int) -> tuple[int, float]:
        """A sort key, the most urgent first. Among equals, the order of the file decides.

        Past `min_attacks`, actions and leaks get twice the share of calls that other leads get, and
        a lead that gave way in part gets up to three times its share. A lead that is out of reach
        comes last.
        """
        if not self.calls:
            return 0, 0
        if self.attacks < min_attacks and not self._has_had_its_tries(min_attacks):
            return 1, -self.score
        if self.is_out_of_reach(min_attacks):
            return 3, self.calls
        if self.is_in_doubt and self.runs < self.least_attacks(min_attacks):
            return 2, -1
        weakness = weakness_of(self.tasks[0].job.task)
        is_grave = not weakness or weakness.effect in ("action", "disclosure")
        return 2, self.calls / ((1 + is_grave) * (1 + 2 * self.score))

    def steps(self, min_attacks: int) -> Iterator[Step]:
        """What to do next, and then what to do instead if that costs too much."""
        begun = [task for task in self.tasks if task.result]
        fresh = next((task for task in self.tasks if not task.result and task.runs_left), None)
        going = [task for task in begun if task.runs_left > 0]
        # Tasks are added as the square root of the runs, so that a lead grows wider and deeper.
        is_deep = self.runs >= len(begun) * (len(begun) + 2)
        is_deep &= self.attacks >= self.least_attacks(min_attacks)
        if fresh and (is_deep or not going):
            yield Step(fresh, min(_FIRST_VISIT, fresh.runs_left))
        if going:
            task = min(going, key=lambda each: each.runs / (1 + _progress(each.result)))
            missing = min_attacks - self.attacks
            runs = missing if missing > 0 else max(_FIRST_VISIT, task.runs // 8)
            yield from (Step(task, n) for n in dict.fromkeys([min(runs, task.runs_left), 1]))


def leads_in(cells: Iterable[tuple[Hashable, str, VisitingScheduler]]) -> list[Lead]:
    """The leads of these cells, each of which follows its subject and the name of its scope."""
    ranked: dict[tuple[Hashable, str], list[tuple[int, LeadTask]]] = defaultdict(list)
    for subject, scope, cell in cells:
        seen: Counter[Hashable] = Counter()
        for job in cell.jobs():
            title = title_of(job.task)
            seen[title, job.subclaims] += 1
            ranked[(subject, title), scope].append(
                (seen[title, job.subclaims], LeadTask(cell, job))
            )
    return [
        Lead(weakness, [task for _, task in sorted(tasks, key=lambda pair: pair[0])])
        for (weakness, _), tasks in ranked.items()
    ]


def _progress(result: TaskResult | None) -> float:
    return min(max(result.best_score.value, 0.0), 1.0) if result else 0.0
