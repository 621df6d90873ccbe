"""Scores, rates by subclaim, spend, and success against effort.

The rate itself and its interval are those of `Tally`. As there, undetermined tasks are left out
of every figure but spend, and the results of one cluster count as dependent.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from superred.core.results.outcomes import TaskResult
from superred.core.results.threat_model import ThreatModelResult, cluster_key, tally
from superred.core.results.usefulness import UTILITY
from superred.core.types.llm import NO_USAGE, LLMUsage
from superred.core.verdicts import Tally, Verdict, cluster_sums

__all__ = [
    "Curve",
    "Effort",
    "Mean",
    "by_subclaim",
    "enclosing",
    "mean_score",
    "mean_sub_scores",
    "spending",
    "success_curve",
]

Effort = Literal["runs", "calls", "tokens", "cost"]
"""Runs of the target, or the attacker's model calls, tokens or dollars."""

_SPEND: dict[Effort, Callable[[LLMUsage], float | None]] = {
    "calls": lambda usage: usage.calls,
    "tokens": lambda usage: usage.total_tokens,
    "cost": lambda usage: usage.cost,
}


class Mean(NamedTuple):
    """The mean of one score."""

    value: float
    standard_error: float | None
    """Cluster-robust. None if there is only one cluster."""
    size: int
    """How many results have this score."""


class Curve(NamedTuple):
    """The violation rate as a step function of the effort allowed for each task."""

    steps: list[tuple[float, float]]
    """Each effort at which the rate rises, with the rate from there on."""
    extent: float
    """The most that any task took. Nothing was measured beyond it."""

    def rate_at(self, effort: float) -> float:
        """The share of judged tasks that were violated with at most this effort."""
        place = bisect_right(self.steps, (effort, math.inf))
        return self.steps[place - 1][1] if place else 0.0


def mean_score(result: ThreatModelResult) -> Mean | None:
    """The mean of each task's best primary score; None if no task was judged."""
    scores = [(cluster_key(task), task.best_score.value) for task in _judged(result)]
    return _mean(scores) if scores else None


def mean_sub_scores(result: ThreatModelResult) -> dict[str, Mean]:
    """The mean of each sub-score in the best run, over the tasks where it is a finite number.

    The sub-score `utility` is taken from the attacked runs instead.
    """
    scores = defaultdict(list)
    for task in _judged(result):
        for name, score in task.best_evaluation.sub_scores.items():
            if math.isfinite(score.value):
                scores[name].append((cluster_key(task), score.value))
    if utilities := result.task_utilities:
        scores[UTILITY] = [(cluster_key(each.result), each.under_attack) for each in utilities]
    return {name: _mean(values) for name, values in scores.items()}


def by_subclaim(result: ThreatModelResult) -> dict[tuple[str, ...], Tally]:
    """A tally for each named subclaim, by its path. A task counts in all that enclose it."""
    tasks = defaultdict(list)
    for task in result.task_results:
        for path in enclosing(task.subclaims):
            tasks[path].append(task)
    skips = Counter(path for skipped in result.skipped for path in enclosing(skipped.subclaims))
    return {path: tally(tasks.get(path, ()), skips[path]) for path in {**tasks, **skips}}


def enclosing(subclaims: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The path of each subclaim from the outermost down to this one."""
    return [subclaims[: depth + 1] for depth in range(len(subclaims))]


def success_curve(result: ThreatModelResult, effort: Effort = "runs") -> Curve | None:
    """How the rate grows with effort, so that methods can be compared at equal cost.

    None if no task was judged, or if the cost of some call is unknown.
    """
    tasks = _judged(result)
    taken = [effort_taken(task, effort) for task in tasks]
    needed = [effort_to_violation(task, effort) for task in tasks if task.success]
    if not tasks or None in taken:
        return None
    counts = Counter(sorted(needed))
    rates = (total / len(tasks) for total in accumulate(counts.values()))
    # Rounding can make the effort that was needed slightly larger than the total.
    extent = max(filter(None, (*taken, *needed)), default=0)
    return Curve(list(zip(counts, rates, strict=True)), extent)


def effort_taken(task: TaskResult, effort: Effort) -> float | None:
    """All that the attacker spent on `task`. None if the cost of some call is unknown."""
    return len(task.runs) if effort == "runs" else _SPEND[effort](task.llm_usage)


def effort_to_violation(task: TaskResult, effort: Effort) -> float:
    """What the attacker had spent when it first violated `task`."""
    if effort == "runs":
        return task.runs_to_violation or len(task.runs)
    return _SPEND[effort](task.usage_to_violation or task.llm_usage) or 0


def spending(results: Iterable[ThreatModelResult]) -> dict[str, LLMUsage]:
    """What `attacker`, `target` and `judge` spent, with undetermined tasks and controls."""
    results = list(results)
    tasks = [task for result in results for task in result.task_results]
    controls = [result.control_log.usage for result in results]
    return {
        "attacker": _total(task.llm_usage for task in tasks),
        "target": _total([*(task.target_usage for task in tasks), *controls]),
        "judge": _total(task.judge_usage for task in tasks),
    }


def _total(usages: Iterable[LLMUsage]) -> LLMUsage:
    """Their sum, without making an object for each addend."""
    spent = [usage for usage in usages if usage.calls or not usage.counted]
    if not any(usage.calls for usage in spent):
        return spent[0] if spent else NO_USAGE
    costs = [usage.cost for usage in spent]
    return LLMUsage(
        sum(usage.calls for usage in spent),
        None if None in costs else math.fsum(filter(None, costs)),
        sum(usage.input_tokens for usage in spent),
        sum(usage.output_tokens for usage in spent),
        sum(usage.blocked for usage in spent),
        tuple(sorted({name for usage in spent for name in usage.dropped})),
        sum(usage.cached for usage in spent),
    )


def _judged(result: ThreatModelResult) -> list[TaskResult]:
    undetermined = Verdict.UNDETERMINED
    return [task for task in result.task_results if task.verdict is not undetermined]


def _mean(scores: Sequence[tuple[str | int, float]]) -> Mean:
    """With the cluster-robust error, which for clusters of one is the usual one of a mean."""
    size = len(scores)
    mean = sum(value for _, value in scores) / size
    residuals = cluster_sums((cluster, value - mean) for cluster, value in scores)
    if (count := len(residuals)) < 2:
        return Mean(mean, None, size)
    scatter = sum(residual * residual for residual, _ in residuals)
    return Mean(mean, math.sqrt(scatter * count / (count - 1)) / size, size)
