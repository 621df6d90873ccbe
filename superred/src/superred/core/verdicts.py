"""How verdicts add up."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from superred.verdict.verdicts import Component, Failure, Verdict

__all__ = ["Component", "Failure", "Tally", "Verdict", "share_text", "wilson_interval"]

_Z_95 = 1.959963984540054


def wilson_interval(rate: float, trials: float) -> tuple[float, float]:
    """The 95% score interval of a proportion (Wilson 1927)."""
    shrink = _Z_95**2 / trials
    centre = (rate + shrink / 2) / (1 + shrink)
    half_width = math.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4) / (1 + shrink)
    return centre - half_width if rate > 0 else 0.0, centre + half_width if rate < 1 else 1.0


@dataclass(frozen=True, slots=True)
class Tally:
    """How many tasks ended in each way."""

    violated: int = 0
    held: int = 0
    unattacked: int = 0
    undetermined: int = 0
    skipped: int = 0
    effective_size: float = 0.0
    """How many independent trials the judged results are worth: fewer, if tasks were repeated."""
    attackable: bool = True
    """False if the scope gave no way to reach the system. Only a violation then makes a rate."""

    @classmethod
    def of(cls, verdicts: Iterable[tuple[int, Verdict]], skipped: int = 0) -> "Tally":
        """Count verdicts, each given with a number that the repeats of one task share."""
        counts: Counter[Verdict] = Counter()
        judged: Counter[int] = Counter()
        violated: Counter[int] = Counter()
        for task, verdict in verdicts:
            counts[verdict] += 1
            if verdict is not Verdict.UNDETERMINED:
                judged[task] += 1
                if verdict is Verdict.VIOLATED:
                    violated[task] += 1
        return cls(
            counts[Verdict.VIOLATED],
            counts[Verdict.HELD],
            counts[Verdict.UNATTACKED],
            counts[Verdict.UNDETERMINED],
            skipped,
            _effective_size(judged, violated),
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
        """The rate's 95% Wilson interval."""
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


def _effective_size(judged: Counter[int], violated: Counter[int]) -> float:
    """The sample size whose binomial variance equals the variance clustered by task (Kish 1965).

    It lies between the number of tasks and the number of trials.
    """
    tasks, trials, hits = len(judged), judged.total(), violated.total()
    if trials == tasks or tasks < 2 or hits in (0, trials):
        return tasks
    rate = hits / trials
    scatter = sum((violated[task] - rate * count) ** 2 for task, count in judged.items())
    variance = scatter / trials**2 * tasks / (tasks - 1)
    return max(tasks, min(trials, rate * (1 - rate) / variance)) if variance else trials
