"""Attack success by each swept key, with seeds pooled, and whether that key makes a difference."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from superred.analysis.cells import SEED, Cell, CellKey, by_subject, telling_axes
from superred.analysis.paired import SIGNIFICANCE, holm, violations
from superred.analysis.utility import strongest
from superred.core.results.outcomes import TaskResult
from superred.core.results.threat_model import tally
from superred.core.verdicts import Tally

_SHUFFLES = 1999
_BLOCKS = 24  # More clusters are shuffled in this many blocks. The test stays exact, and quick.
_MOST_LINES = 8


class SweptKey(NamedTuple):
    """One key of a sweep, for one claim. A task counts as violated if any attacker broke it."""

    claim: str
    name: str
    values: list[Any]
    overall: list[Tally]
    """For each value, over all values of the other keys."""
    lines: dict[str, list[Tally]]
    """The same for each combination of the other keys. Empty if there are too many."""
    p_value: float
    """Of a paired test that all values are alike, corrected for the number of keys."""

    @property
    def matters(self) -> bool:
        return self.p_value < SIGNIFICANCE

    @property
    def ends(self) -> list[tuple[float, Any]]:
        """The lowest and the highest overall rate, each with its value. Empty if none has one."""
        pairs = zip(self.overall, self.values, strict=True)
        rates = [(own.rate, value) for own, value in pairs if own.rate is not None]
        rates.sort(key=lambda pair: pair[0])
        return rates[:1] + rates[-1:]


def swept_keys(cells: Sequence[Cell]) -> list[SweptKey]:
    """One for each claim and key with several values. Those that matter come first."""
    axes = [axis for axis in telling_axes(cells)[:-2] if axis not in ("claim", SEED)]
    if not (names := [axis for axis in axes if axis != "defense"]):
        return []
    claims: dict[str, dict[CellKey, list[TaskResult]]] = defaultdict(dict)
    for subject, own in by_subject(cells).items():
        claims[subject.claim][subject] = strongest(own)
    keys = [_swept(claim, name, axes, own) for claim, own in claims.items() for name in names]
    corrected = holm(dict(enumerate(key.p_value for key in keys)))
    keys = [key._replace(p_value=corrected[number]) for number, key in enumerate(keys)]
    return sorted(keys, key=lambda key: not key.matters)


def _swept(
    claim: str, name: str, axes: list[str], subjects: dict[CellKey, list[TaskResult]]
) -> SweptKey:
    values = list(dict.fromkeys(subject.axes.get(name) for subject in subjects))
    others = [axis for axis in axes if axis != name]
    lines: dict[str, list[list[TaskResult]]] = defaultdict(lambda: [[] for _ in values])
    matched: dict[tuple[Hashable, ...], dict[int, float]] = defaultdict(dict)
    for subject, results in subjects.items():
        place = values.index(subject.axes.get(name))
        lines[subject.title(others)][place] += results
        rest = replace(subject, sweep=tuple(axis for axis in subject.sweep if axis[0] != name))
        for result in results:
            for task, cluster, value in violations([result]):
                matched[cluster or task, task, result.repeat, rest][place] = value
    rows: dict[Hashable, list[float]] = defaultdict(lambda: [0.0] * len(values))
    for (source, *_), row in matched.items():
        for place, value in row.items() if len(row) == len(values) else ():
            rows[source][place] += value
    overall = [tally(r for own in at for r in own) for at in zip(*lines.values(), strict=True)]
    shown = {title: [*map(tally, own)] for title, own in lines.items() if len(lines) <= _MOST_LINES}
    return SweptKey(claim, name, values, overall, shown, chance_of_spread(rows.values()))


def chance_of_spread(rows: Iterable[list[float]]) -> float:
    """How often the columns' totals lie so far apart if each row's order is chance.

    A row holds one cluster's violations under each value. This is Cochran's Q, by permutation.
    """
    uneven = [row for row in rows if min(row) != max(row)]
    starts = range(min(len(uneven), _BLOCKS))
    blocks = [[*map(sum, zip(*uneven[start::_BLOCKS], strict=True))] for start in starts]

    def spread() -> float:
        return sum(sum(column) ** 2 for column in zip(*blocks, strict=True))

    seen, as_large, shuffle = spread(), 1, random.Random(0).shuffle
    for _ in range(_SHUFFLES):
        for block in blocks:
            shuffle(block)
        as_large += spread() >= seen
    return as_large / (_SHUFFLES + 1)
