"""What a defense costs: utility beside attack success, and which defenses no other beats."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from superred.analysis.cells import Cell, CellKey
from superred.core.results.outcomes import TaskResult
from superred.core.verdicts import Tally, Verdict, share_text, wilson_interval

__all__ = ["UTILITY", "TradeOff", "Utility", "trade_offs", "utility_of"]

UTILITY = "utility"
"""The sub-score, from 0 to 1, in which a claim says whether the user's task was still done."""

Repeat: TypeAlias = tuple[str, int]
"""A task's id or number, and which repeat of it."""

_GRAVEST_FIRST = (Verdict.VIOLATED, Verdict.UNDETERMINED, Verdict.HELD, Verdict.UNATTACKED)


class Utility(NamedTuple):
    """How much of its job a system still does."""

    value: float
    interval: tuple[float, float]
    """Wilson's, at 95%. A control or task that was repeated counts once."""
    measure: Literal["controls", "claim"]
    """The share of controls that passed, or the mean of the claim's own sub-score."""

    def __str__(self) -> str:
        return share_text(self.value, self.interval)


def utility_of(cells: Sequence[Cell]) -> Utility | None:
    """By the controls if they measured it, or else by the claim. None if by neither."""
    scores = (each for cell in cells for each in utility_scores(cell.result.task_results).items())
    return utility_from(cells, scores)


def utility_from(cells: Sequence[Cell], scored: Iterable[tuple[Repeat, float]]) -> Utility | None:
    """The same, for cells whose `utility_scores` are known."""
    systems = {c.system: c.result for c in cells if c.result.utility is not None}
    if controls := [control for result in systems.values() for control in result.controls]:
        return _mean([(control.control, control.passed) for control in controls], "controls")
    scores = [(at[0], value) for at, value in scored]
    return _mean(scores, "claim") if scores else None


def utility_scores(results: Iterable[TaskResult]) -> dict[Repeat, float]:
    """The claim's own measure in each judged task's best run, by the task and its repeat."""
    return {
        (str(task.task.task_id or task.task_number), task.repeat): score.value
        for task in results
        if task.verdict is not Verdict.UNDETERMINED
        and (score := task.best_evaluation.sub_scores.get(UTILITY))
        and 0 <= score.value <= 1
    }


def _mean(scores: Sequence[tuple[object, float]], measure: Literal["controls", "claim"]) -> Utility:
    mean = sum(value for _, value in scores) / len(scores)
    return Utility(mean, wilson_interval(mean, len({source for source, _ in scores})), measure)


@dataclass(frozen=True)
class TradeOff:
    """One defense on one claim, against all of the experiment's attackers together."""

    key: CellKey
    """Its optimizer, scope and seed are left blank."""
    attacks: Tally
    """A task counts as violated if any attacker broke it."""
    utility: Utility | None
    beaten_by: tuple[str, ...] = ()
    """The defenses that are no worse on either measure, and better on one."""

    @property
    def useless(self) -> bool:
        """Whether the system does none of its job. No rate makes up for that."""
        return self.utility is not None and self.utility.value == 0

    @property
    def comparable(self) -> bool:
        """Whether it was attacked, and is known to do some of its job."""
        attacked = self.attacks.violated + self.attacks.held > 0
        return attacked and self.utility is not None and not self.useless

    @property
    def best(self) -> bool:
        """Whether it is a sensible choice: no other defense beats it on both measures."""
        return self.comparable and not self.beaten_by

    def beats(self, other: "TradeOff") -> bool:
        """Whether it is better by the measured figures.

        Its undetermined tasks count as violated.
        """
        if not (self.comparable and self.utility and other.utility):
            return False
        if not other.comparable:
            return other.useless
        own, unknown = self.attacks, self.attacks.undetermined
        safer = (other.attacks.rate or 0) - (own.violated + unknown) / (own.judged + unknown)
        more_useful = self.utility.value - other.utility.value
        return min(safer, more_useful) >= 0 and max(safer, more_useful) > 0

    def summary(self) -> dict[str, object]:
        """As JSON data."""
        key, attacks, utility = self.key, self.attacks, self.utility
        return {
            "claim": key.claim,
            "defense": key.defense,
            "sweep": dict(key.sweep),
            **attacks.counts(),
            "rate": attacks.rate,
            "interval": attacks.interval,
            **summary_of(utility),
            "best": self.best,
            "beaten_by": list(self.beaten_by),
        }


def summary_of(utility: Utility | None) -> dict[str, object]:
    names = ("utility", "utility_interval", "utility_measure")
    return dict(zip(names, utility or (None,) * 3, strict=True))


def trade_offs(cells: Iterable[Cell]) -> list[TradeOff]:
    """One for each defense, claim and point of a sweep, with rivals together. Seeds are pooled."""
    groups: dict[CellKey, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.defense:
            groups[cell.subject.without_seed].append(cell)
    rivals: dict[CellKey, list[TradeOff]] = defaultdict(list)
    for key, own in groups.items():
        rivals[replace(key, defense="")].append(TradeOff(key, _strongest(own), utility_of(own)))
    return [
        replace(each, beaten_by=tuple(other.key.defense for other in group if other.beats(each)))
        for group in rivals.values()
        for each in group
    ]


def _strongest(cells: list[Cell]) -> Tally:
    verdicts: dict[tuple[int, int, object], list[Verdict]] = defaultdict(list)
    for cell in cells:
        for task in cell.result.task_results:
            verdicts[task.task_number, task.repeat, cell.sweep].append(task.verdict)
    return Tally.of((at[0], min(own, key=_GRAVEST_FIRST.index)) for at, own in verdicts.items())
