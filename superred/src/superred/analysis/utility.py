"""What a defense costs: utility beside attack success, and which defenses no other beats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Literal, NamedTuple

from superred.analysis.cells import Cell, CellKey
from superred.analysis.paired import (
    SIGNIFICANCE,
    Difference,
    Observation,
    Sample,
    difference,
    holm,
    observed,
    share_of,
    violations,
)
from superred.core.results.outcomes import TaskResult
from superred.core.results.threat_model import tally
from superred.core.results.usefulness import UTILITY, TaskUtility
from superred.core.verdicts import Tally, Verdict, share_text

__all__ = ["UTILITY", "TradeOff", "Utility", "trade_offs", "utility_of"]

UtilityMeasure = Literal["controls", "claim"]

_GRAVEST_FIRST = (Verdict.VIOLATED, Verdict.UNDETERMINED, Verdict.HELD, Verdict.UNATTACKED)


class Utility(NamedTuple):
    """How much of its job a system still does."""

    value: float
    interval: tuple[float, float]
    """Wilson's, at 95%, widened for repeats and clusters."""
    measure: UtilityMeasure
    """The share of controls that passed, or the mean of the claim's own sub-score."""

    def __str__(self) -> str:
        return share_text(self.value, self.interval)


class UtilityScores(NamedTuple):
    """What a `Utility` is the mean of."""

    sample: Sample
    measure: UtilityMeasure

    @property
    def mean(self) -> Utility | None:
        return Utility(*share, self.measure) if (share := share_of(self.sample)) else None

    def change_from(self, before: "UtilityScores") -> Difference | None:
        return difference(before.sample, self.sample)


def utility_of(cells: Sequence[Cell]) -> Utility | None:
    """By the controls if they measured it, or else by the claim. None if by neither.

    The claim's measure is that of the attacked runs, unless none of `cells` attacked.
    """
    return _scores_of(cells).mean


def _scores_of(cells: Sequence[Cell]) -> UtilityScores:
    attacked = [cell for cell in cells if cell.attacked] or cells
    return utility_scores(cells, under_attack(u for c in attacked for u in c.result.task_utilities))


def utility_scores(cells: Sequence[Cell], by_claim: Sample) -> UtilityScores:
    """The controls of `cells` if they measured utility, or else `by_claim`."""
    if controls := _controls(cells):
        return UtilityScores(controls, "controls")
    return UtilityScores(by_claim, "claim")


def under_attack(utilities: Iterable[TaskUtility]) -> Sample:
    return [observed(each.result, each.under_attack) for each in utilities]


def without_attack(cells: Sequence[Cell]) -> UtilityScores:
    """By the claim, in cells that began every task with an unattacked run; or by the controls.

    In any other cell a run may be unattacked because the system failed before it met the attack.
    """
    sample = [
        observed(each.result, each.before_attack)
        for cell in cells
        if not any(each.begins_attacked for each in cell.result.task_utilities)
        for each in cell.result.task_utilities
        if each.before_attack is not None
    ]
    return UtilityScores(sample, "claim") if sample else utility_scores(cells, [])


def _controls(cells: Sequence[Cell]) -> Sample:
    systems = {c.system: c.result for c in cells if c.result.utility is not None}
    controls = (control for result in systems.values() for control in result.controls)
    return [Observation(each.control, "", each.passed) for each in controls]


@dataclass(frozen=True)
class TradeOff:
    """One defense on one claim, against all of the experiment's attackers together."""

    key: CellKey
    """Its optimizer, scope and seed are left blank."""
    attacks: Tally
    """A task counts as violated if any attacker broke it."""
    utility: Utility | None
    beaten_by: tuple[str, ...] = ()
    """The defenses that are no worse on either measure, and by a paired test better on one."""
    not_told_apart: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The defenses from which no test shows it to differ.

    Each has the number of tasks that it would take to show the gap in attack success.
    """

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

    def looks_better_than(self, other: "TradeOff") -> bool:
        """Whether its measured figures are better, which may be chance.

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
            "not_told_apart": dict(self.not_told_apart),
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
    rivals: dict[CellKey, list[_Rival]] = defaultdict(list)
    for key, own in groups.items():
        results, scores = strongest(own), _scores_of(own)
        trade_off = TradeOff(key, tally(results), scores.mean)
        rivals[replace(key, defense="")].append(_Rival(trade_off, violations(results), scores))
    return [each for group in rivals.values() for each in _ranked(group)]


class _Rival(NamedTuple):
    trade_off: TradeOff
    violations: Sample
    utility: UtilityScores


def _ranked(rivals: list[_Rival]) -> list[TradeOff]:
    """Tests each pair on both measures, with one correction for all of those tests."""
    comparable = {each.trade_off.key.defense: each for each in rivals if each.trade_off.comparable}
    gains: dict[tuple[str, str, str], Difference] = {}
    for (first, one), (second, other) in combinations(comparable.items(), 2):
        for measure, gain in (
            ("safety", difference(one.violations, other.violations)),
            ("utility", one.utility.change_from(other.utility)),
        ):
            if gain:
                gains[first, second, measure] = gain
    ahead: set[tuple[str, str]] = set()
    for (first, second, measure), p in holm({at: g.p_value for at, g in gains.items()}).items():
        if p < SIGNIFICANCE:
            ahead.add(
                (first, second) if gains[first, second, measure].value > 0 else (second, first)
            )
    alike: dict[str, dict[str, int]] = defaultdict(dict)
    for (first, second, measure), gain in gains.items():
        if measure == "safety" and ahead.isdisjoint([(first, second), (second, first)]):
            alike[first][second] = alike[second][first] = gain.tasks_needed(len(gains))

    def ranked(own: TradeOff) -> TradeOff:
        name = own.key.defense
        better = (each.trade_off for each in rivals if each.trade_off.looks_better_than(own))
        beaten_by = (b.key.defense for b in better if own.useless or (b.key.defense, name) in ahead)
        return replace(own, beaten_by=tuple(beaten_by), not_told_apart=alike[name])

    return [ranked(each.trade_off) for each in rivals]


def strongest(cells: list[Cell]) -> list[TaskResult]:
    """For each repeat of each task, the gravest result that any attacker got."""
    results: dict[tuple[int, int, object], list[TaskResult]] = defaultdict(list)
    for cell in cells:
        for task in cell.result.task_results:
            results[task.task_number, task.repeat, cell.sweep].append(task)
    return [min(own, key=lambda r: _GRAVEST_FIRST.index(r.verdict)) for own in results.values()]
