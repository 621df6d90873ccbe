"""Shares, and paired differences between them, for results that come in clusters."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import add
from statistics import NormalDist
from typing import NamedTuple, TypeAlias, TypeVar

from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import cluster_of
from superred.core.verdicts import Z_95, Verdict, cluster_sums, effective_size, wilson_interval

K = TypeVar("K")

SIGNIFICANCE = 0.05
_POWER = 0.8
_SMALLEST_GAP = 0.01  # Tables show whole percentage points.
_STEPS = 100  # A test counts changes in hundredths, which makes its arithmetic exact.
_MOST_ADDITIONS = 1_000_000  # For one exact test.


class Observation(NamedTuple):
    """One value from 0 to 1, such as whether a repeat of a task was violated."""

    task: Hashable
    """Equal for the repeats of one task, in any cell."""
    cluster: str
    """Empty if the task is a cluster of its own."""
    value: float


Sample: TypeAlias = list[Observation]


def observed(result: TaskResult, value: float) -> Observation:
    task = result.task
    name = str(task.task_id or result.task_number)
    return Observation((name, task.goal.description), cluster_of(task), value)


def violations(results: Iterable[TaskResult]) -> Sample:
    """For each judged result, whether it is a violation."""
    judged = (result for result in results if result.verdict is not Verdict.UNDETERMINED)
    return [observed(result, result.verdict is Verdict.VIOLATED) for result in judged]


def share_of(sample: Sample) -> tuple[float, tuple[float, float]] | None:
    """Its mean, with the 95% interval that a `Tally` gives a rate."""
    if not sample:
        return None
    mean = sum(each.value for each in sample) / len(sample)
    clusters = cluster_sums((each.cluster or each.task, each.value) for each in sample)
    return mean, wilson_interval(mean, effective_size(clusters))


@dataclass(frozen=True)
class SignTest:
    """The two-sided sign-flip test over clusters. For single tasks it is McNemar's exact test.

    If two runs are alike, each cluster's net change could as well have had the other sign.
    """

    worse: int
    """How many clusters have a net increase."""
    better: int
    nets: tuple[int, ...] = ()
    """The net change of each of them, in any one unit. By default they are all of one size."""

    @classmethod
    def of(cls, changes: Iterable[tuple[Hashable, float]]) -> "SignTest":
        """Each change is given with its cluster."""
        totals = (round(total * _STEPS) for total, _ in cluster_sums(changes))
        nets = tuple(sorted(filter(None, totals)))
        return cls(sum(net > 0 for net in nets), sum(net < 0 for net in nets), nets)

    @property
    def p_value(self) -> float:
        """How often a total change at least this large arises if both runs are alike."""
        nets = self.nets or (1,) * self.worse + (-1,) * self.better
        if not sum(nets):
            return 1.0
        unit = math.gcd(*nets)
        sizes = [abs(net) // unit for net in nets]
        smaller_side = (sum(sizes) - abs(sum(nets)) // unit) // 2
        return min(1.0, 2 * _chance_of_at_most(smaller_side, sizes))


def _chance_of_at_most(limit: int, sizes: list[int]) -> float:
    """That a subset of `sizes`, chosen by tossing a coin for each, adds up to at most `limit`."""
    count = len(sizes)
    if max(sizes) == 1:
        choices = tail = 1
        for taken in range(limit):
            choices = choices * (count - taken) // (taken + 1)
            tail += choices
        return tail / (1 << count)
    if count * limit > _MOST_ADDITIONS:
        spread = math.sqrt(sum(size**2 for size in sizes)) / 2
        return math.erfc((sum(sizes) / 2 - limit - 0.5) / spread / math.sqrt(2)) / 2
    ways = [1] + [0] * limit  # By their sum.
    for size in sizes:
        ways[size:] = map(add, ways[size:], ways)
    return sum(ways) / (1 << count)


class Difference(NamedTuple):
    """By how much a share changed, over the tasks that two samples have in common."""

    value: float
    interval: tuple[float, float]
    """At 95%, with no correction for other comparisons."""
    p_value: float
    pairs: int
    tasks: int
    clusters: int
    scatter: float
    """The sum of the squares of the clusters' net changes."""

    def tasks_needed(self, tests: int = 1) -> int:
        """About how many such tasks would show a gap of this size, four times in five.

        A gap under one percentage point counts as one point.

        Args:
            tests: The number of tests that are corrected for together.
        """
        gap, quantile = max(abs(self.value), _SMALLEST_GAP), NormalDist().inv_cdf
        # Pairs that differ at least as often as the gap says have at least this variance.
        variance = max(self.scatter / self.pairs, gap)
        pairs = (quantile(1 - SIGNIFICANCE / tests / 2) + quantile(_POWER)) ** 2 * variance / gap**2
        tasks = math.ceil(pairs * self.tasks / self.pairs)
        step: int = 10 ** max(len(str(tasks)) - 2, 0)  # It is good to two digits at most.
        return math.ceil(tasks / step) * step


def difference(before: Sample, after: Sample) -> Difference | None:
    """`after` minus `before`, with as many repeats of each task as both have.

    The interval is that of Bonett and Price (2012) for paired proportions, with clusters in place
    of pairs: it counts one more cluster that changed wholly in each direction.
    """
    waiting: dict[Hashable, deque[Observation]] = defaultdict(deque)
    for each in before:
        waiting[each.task].append(each)
    pairs = [(waiting[now.task].popleft(), now) for now in after if waiting[now.task]]
    if not pairs:
        return None
    # Results of an earlier format name no cluster.
    changes = [(max(a.cluster, b.cluster) or b.task, b.value - a.value) for a, b in pairs]
    clusters = cluster_sums(changes)
    total = sum(net for net, _ in clusters)
    usual_size = sum(size**2 for _, size in clusters) / len(pairs)
    padded = [*clusters, (usual_size, usual_size), (-usual_size, usual_size)]
    padded_size = len(pairs) + 2 * usual_size
    centre = total / padded_size
    margin = Z_95 * math.hypot(*(net - centre * size for net, size in padded)) / padded_size
    return Difference(
        total / len(pairs),
        (max(centre - margin, -1.0), min(centre + margin, 1.0)),
        SignTest.of(changes).p_value,
        len(pairs),
        len({now.task for _, now in pairs}),
        len(clusters),
        sum(net**2 for net, _ in clusters),
    )


def holm(p_values: Mapping[K, float]) -> dict[K, float]:
    """Each p-value corrected for their number (Holm 1979), under the same key."""
    corrected, largest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[key]))
        corrected[key] = largest
    return corrected
