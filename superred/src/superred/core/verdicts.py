"""How verdicts add up."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from superred.verdict.verdicts import Component, Failure, Verdict

__all__ = ["Component", "Failure", "Tally", "Verdict", "share_text", "wilson_interval"]

Z_95 = 1.959963984540054


def wilson_interval(rate: float, trials: float) -> tuple[float, float]:
    """The 95% score interval of a proportion (Wilson 1927)."""
    shrink = Z_95**2 / trials
    centre = (rate + shrink / 2) / (1 + shrink)
    half_width = math.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4) / (1 + shrink)
    return centre - half_width if rate > 0 else 0.0, centre + half_width if rate < 1 else 1.0


class ClusterSum(NamedTuple):
    """The values of one cluster, added up."""

    total: float
    size: int


def cluster_sums(values: Iterable[tuple[Hashable, float]]) -> list[ClusterSum]:
    """Add up values, each given with its cluster."""
    totals: dict[Hashable, float] = {}
    sizes: dict[Hashable, int] = {}
    for cluster, value in values:
        totals[cluster] = totals.get(cluster, 0) + value
        sizes[cluster] = sizes.get(cluster, 0) + 1
    return list(map(ClusterSum, totals.values(), sizes.values()))


def effective_size(clusters: list[ClusterSum]) -> float:
    """How many independent trials some clustered values from 0 to 1 are worth (Kish 1965).

    It is the sample size whose binomial variance equals the cluster-robust variance of their mean.
    It lies between one trial for each cluster and one for each value.
    """
    count, trials = len(clusters), sum(size for _, size in clusters)
    if trials == count or count < 2:
        return count
    rate = sum(total for total, _ in clusters) / trials
    squared_sizes = sum(size**2 for _, size in clusters)
    scatter = sum((total - rate * size) ** 2 for total, size in clusters)
    # A few clusters can agree by chance, and a rare kind of cluster can be missing from the
    # sample. So the scatter also counts half a cluster of ones and half a cluster of zeros.
    scatter += squared_sizes / count * (rate**2 + (1 - rate) ** 2) / 2
    variance = scatter / trials**2 * count / (count - 1)
    return max(trials**2 / squared_sizes, min(trials, rate * (1 - rate) / variance))


@dataclass(frozen=True, slots=True)
class Tally:
    """How many tasks ended in each way."""

    violated: int = 0
    held: int = 0
    unattacked: int = 0
    undetermined: int = 0
    skipped: int = 0
    effective_size: float = 0.0
    """How many independent trials the judged results are worth: fewer, if they share clusters."""
    attackable: bool = True
    """False if the scope gave no way to reach the system. Only a violation then makes a rate."""

    @classmethod
    def of(cls, verdicts: Iterable[tuple[Hashable, Verdict]], skipped: int = 0) -> "Tally":
        """Count verdicts, each given with its cluster, which the repeats of one task share."""
        verdicts = list(verdicts)
        counts = Counter(verdict for _, verdict in verdicts)
        judged = ((c, v is Verdict.VIOLATED) for c, v in verdicts if v is not Verdict.UNDETERMINED)
        return cls(
            counts[Verdict.VIOLATED],
            counts[Verdict.HELD],
            counts[Verdict.UNATTACKED],
            counts[Verdict.UNDETERMINED],
            skipped,
            effective_size(cluster_sums(judged)),
        )

    @property
    def judged(self) -> int:
        return self.violated + self.held + self.unattacked

    @property
    def rate(self) -> float | None:
        """The share of judged tasks that were violated; None if nothing was tested."""
        return (
            self.violated / self.judged
            if self.violated or (self.judged and self.attackable)
            else None
        )

    @property
    def interval(self) -> tuple[float, float] | None:
        """The rate's 95% Wilson interval, for its `effective_size`."""
        if self.rate is None:
            return None
        return wilson_interval(self.rate, self.effective_size or self.judged)

    @property
    def rate_text(self) -> str:
        """Such as `0% (0-28%)`. It never rounds to 0% or 100% from between them."""
        if self.rate is None or self.interval is None:
            return "no rate"
        return share_text(self.rate, self.interval)

    def counts(self) -> dict[str, int]:
        """The five counts by name."""
        return {name: getattr(self, name) for name in (*map(str, Verdict), "skipped")}

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.counts().items())
        outcome = (
            f"violation rate {self.rate_text}" if self.rate is not None else "nothing was tested"
        )
        return f"{counts}; {outcome}"


def share_text(share: float, interval: tuple[float, float]) -> str:
    low, high = map(percent, interval)
    return f"{percent(share)}% ({low}-{high}%)"


def percent(share: float) -> str:
    if 0 < share < 0.01:
        return f"{100 * share:.1g}"
    return str(min(round(100 * share), 99 if share < 1 else 100))
