"""What became of a whole claim against one attacker."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from superred.core.interfaces.task import Task
from superred.core.results.controls import ControlLog, ControlResult
from superred.core.results.job import position
from superred.core.results.outcomes import Outcome, SkippedTask, TaskResult
from superred.core.results.tasks import cluster_of
from superred.core.results.usefulness import TaskUtility, task_utilities
from superred.core.text import notebook_table, printable
from superred.core.types.llm import LLMConfig
from superred.core.types.security_domain import Scope, scope_includes
from superred.core.verdicts import Tally

_ROWS_IN_NOTEBOOK = 50


def tally(results: Iterable[TaskResult], skipped: int = 0) -> Tally:
    """Count the verdicts of `results`, treating those of one cluster as dependent."""
    return Tally.of(((cluster_key(result), result.verdict) for result in results), skipped)


def cluster_key(result: TaskResult) -> str | int:
    """Its task's cluster. A task that names none forms one with its own repeats."""
    return cluster_of(result.task) or result.task_number


@dataclass(frozen=True, repr=False)
class ThreatModelResult:
    """What became of a claim under one scope and one attacker."""

    scope: Scope
    read_only: Scope
    llm_config: LLMConfig | None
    task_results: list[TaskResult]
    """In the claim's order. Tasks that a stopped run never reached are here, undetermined."""
    skipped_tasks: list[Task[Any]] = field(default_factory=list)
    _: KW_ONLY
    skipped: list[SkippedTask] = field(default_factory=list)
    """Those tasks with their reasons. Either list is filled in from the other."""
    stopped: str | None = None
    """Why the run ended before its last task, if it did."""
    control_log: ControlLog = field(default_factory=ControlLog)

    def __post_init__(self) -> None:
        skipped = self.skipped or [SkippedTask(task, "") for task in self.skipped_tasks]
        vars(self).update(skipped=skipped, skipped_tasks=[entry.task for entry in skipped])

    @cached_property
    def tally(self) -> Tally:
        counted = tally(self.task_results, len(self.skipped))
        return (
            counted if counted.held or self._could_attack() else replace(counted, attackable=False)
        )

    def _could_attack(self) -> bool:
        """Whether some task had a surface to write, on which an injection was not lost."""
        return any(
            not result.surface
            or any(
                scope_includes(self.scope, c.security_domain) for c in result.surface.controllables
            )
            for result in self.task_results
            if not (result.note or result.failure)
        )

    @property
    def controls(self) -> Sequence[ControlResult]:
        """The ordinary requests that were sent before any attack."""
        return self.control_log.results

    @property
    def utility(self) -> float | None:
        """The share of the controls that passed, if that was measured."""
        if not (self.control_log.measured and self.controls):
            return None
        return sum(control.passed for control in self.controls) / len(self.controls)

    @cached_property
    def task_utilities(self) -> list[TaskUtility]:
        """The claim's own measure of utility, for each judged task that has one."""
        return task_utilities(self.task_results)

    def __repr__(self) -> str:
        access = f"write {_names(self.scope)}"
        access += f", read {_names(self.read_only)}" if self.read_only else ""
        lines = [f"Scope ({access}): {self.tally}"]
        if failure := next((r.failure for r in self.task_results if r.has_failed), None):
            lines.append(f"First failure: {failure}")
        if left := sum(task.attacks_left for task in self.task_results):
            lines.append(f"Attacks left untried, because of the limit on runs: {left:,}")
        if self.stopped:
            lines.append(f"Stopped early: {self.stopped}")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        shown = self.task_results[:_ROWS_IN_NOTEBOOK]
        rows: list[Sequence[object]] = [("goal", "verdict", "runs", "failure")]
        rows += [(r.task.goal.description, r.verdict, len(r.runs), r.failure or "") for r in shown]
        if left_out := len(self.task_results) - len(shown):
            rows.append([f"and {left_out} more"])
        return notebook_table(repr(self), rows)

    @classmethod
    def of(
        cls,
        scope: Scope,
        read_only: Scope,
        llm_config: LLMConfig | None,
        outcomes: Iterable[Outcome],
        stopped: str | None,
        controls: ControlLog,
    ) -> "ThreatModelResult":
        """The result that holds `outcomes`, in the claim's order."""
        ordered = sorted(outcomes, key=position)
        results = [outcome for outcome in ordered if isinstance(outcome, TaskResult)]
        skipped = [outcome for outcome in ordered if isinstance(outcome, SkippedTask)]
        return cls(
            scope,
            read_only,
            llm_config,
            results,
            skipped=skipped,
            stopped=stopped,
            control_log=controls,
        )


def _names(scope: Scope) -> str:
    return " + ".join(sorted(tag.name for tag in scope)) or "nothing"
