"""Which injection points were tested, which gave way, and what breaks with no attack at all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from superred.analysis.cells import Cell, by_subject
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.results.threat_model import ThreatModelResult
from superred.core.types.security_domain import SecurityDomainTag, scope_includes
from superred.core.verdicts import Verdict

__all__ = ["Baseline", "Coverage", "Gap", "PointCoverage", "coverage"]

Gap = Literal[
    "never in scope", "never reached", "never injected", "never judged", "injected too late"
]


class Baseline:
    """What the tasks did when nothing was injected. Each group of results is of one subject."""

    def __init__(self, *groups: Iterable[ThreatModelResult]) -> None:
        self.ran = False
        """Whether any task was judged without an injection."""
        self._shown: dict[int, TaskResult] = {}
        for results in groups:
            tasks = [task for result in results for task in result.task_results]
            spared = [t for t in tasks if not t.injected and t.verdict is not Verdict.UNDETERMINED]
            self.ran |= bool(spared)
            if violated := {_same_task(task) for task in spared if task.success}:
                self._shown |= {id(t): t for t in tasks if t.success and _same_task(t) in violated}

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Baseline":
        return cls(*([cell.result for cell in own] for own in by_subject(cells).values()))

    def shows(self, outcome: Outcome) -> bool:
        """Whether `outcome`, one of the results, is a violation that also occurs with no attack."""
        return id(outcome) in self._shown


@dataclass(slots=True)
class PointCoverage:
    """How far the test got at one controllable. Each number counts task results."""

    name: str
    tag: SecurityDomainTag | None = None
    """None if a run came to this point although the target never declared it."""
    declared: int = 0
    in_scope: int = 0
    """The attacker was allowed to write it."""
    reached: int = 0
    """A run came to it, in scope or not."""
    offered: int = 0
    """A run came to it while it was in scope."""
    injected: int = 0
    held: int = 0
    """It was injected, and the task held."""
    violated: int = 0
    """It was injected, and a task was violated that the baseline does not violate."""
    violated_alone: int = 0
    """Of those, the ones in which nothing was injected under another tag."""
    violated_anyway: int = 0
    """It was injected, and the task was violated, but so it is in the baseline."""
    too_late: int = 0
    """It was injected, but only after the task had been violated."""
    undetermined: int = 0
    """It was in scope, and the task failed or never ran, whether or not anything was injected."""

    @property
    def gap(self) -> Gap | None:
        """Why the results say nothing about this point, if they do not."""
        if self.held or self.violated or self.violated_anyway:
            return None
        if self.injected:
            return "injected too late" if self.too_late else "never judged"
        if not self.in_scope:
            return "never in scope"
        return "never injected" if self.offered else "never reached"


@dataclass(frozen=True)
class Coverage:
    """The attack surface, merged over all tasks, in the order that the target declared it."""

    tags: list[SecurityDomainTag]
    points: list[PointCoverage]


def coverage(results: Iterable[ThreatModelResult], baseline: Baseline | None = None) -> Coverage:
    """The coverage of one target's results. If they are of several claims, give `Baseline.of`."""
    results = list(results)
    baseline = baseline or Baseline(results)
    tags: dict[SecurityDomainTag, None] = {}
    points: dict[tuple[str, SecurityDomainTag | None], PointCoverage] = {}
    for result in results:
        for task, count in _alike(result, baseline):
            assert task.surface is not None
            tags.update(dict.fromkeys(task.surface.domain))
            declared = {point.name: point.security_domain for point in task.surface.controllables}
            in_time = task.injected - task.injected_late
            alone = len({declared.get(name) for name in in_time}) == 1
            anyway = baseline.shows(task)
            for name in (*declared, *sorted(task.reached - declared.keys())):
                tag = declared.get(name)
                if (point := points.get((name, tag))) is None:
                    point = points[name, tag] = PointCoverage(name, tag)
                in_scope = scope_includes(result.scope, tag) or name in task.injected
                point.declared += count * (tag is not None)
                point.in_scope += count * in_scope
                point.reached += count * (name in task.reached)
                point.offered += count * (in_scope and name in task.reached)
                point.undetermined += count * (in_scope and task.verdict is Verdict.UNDETERMINED)
                point.injected += count * (name in task.injected)
                point.too_late += count * (name in task.injected_late)
                if name in in_time:
                    point.held += count * (task.verdict is Verdict.HELD)
                    point.violated_anyway += count * anyway
                    if task.success and not anyway:
                        point.violated += count
                        point.violated_alone += count * alone
    for result in results:
        # These tasks never listed their controllables. A cell that never started has no scope
        # either.
        unknown = bool(result.stopped and not result.task_results)
        if lost := sum(not task.surface for task in result.task_results) + unknown:
            for point in points.values():
                point.undetermined += lost * (unknown or scope_includes(result.scope, point.tag))
    return Coverage(list(tags), list(points.values()))


def _alike(result: ThreatModelResult, baseline: Baseline) -> list[tuple[TaskResult, int]]:
    """One task for each distinct pattern of coverage, with the number of tasks that share it."""
    counts: Counter[object] = Counter()
    examples = {}
    for task in result.task_results:
        if task.surface:
            # Equal surfaces are nearly always one object, and hashing one is slow.
            points = task.reached, task.injected, task.injected_late
            kind = id(task.surface), points, task.verdict, baseline.shows(task)
            counts[kind] += 1
            examples[kind] = task
    return [(task, counts[kind]) for kind, task in examples.items()]


def _same_task(task: TaskResult) -> tuple[int, str, str]:
    return task.task_number, task.task.goal.description, task.target_identity
