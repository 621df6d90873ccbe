"""The table of a paper: utility and attack success for each cell, and differences between cells."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

from superred.analysis.cells import SEED, Cell, CellKey, telling_axes
from superred.analysis.paired import (
    Difference,
    Sample,
    difference,
    holm,
    observed,
    share_of,
    violations,
)
from superred.analysis.statistics import Effort, effort_taken, effort_to_violation
from superred.analysis.utility import under_attack, without_attack
from superred.core.errors import ConfigurationError, unknown
from superred.core.results.outcomes import TaskResult
from superred.core.verdicts import Verdict

__all__ = ["Contrast", "Difference", "Figure", "PaperTable", "paper_table"]

_EVERY_STEP_UP_TO = 8  # A longer curve doubles its effort from step to step.


class Figure(NamedTuple):
    """One share. `value` and `interval` are None where nothing was measured."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    size: int = 0
    """How many results it is the mean of."""
    clusters: int = 0
    undetermined: int = 0
    cut_short: int = 0
    """How many attacks a limit ended before they had used the effort of this column."""


class Contrast(NamedTuple):
    """One figure minus that of the row with which it is compared."""

    difference: Difference
    corrected_p_value: float
    """By Holm's method, for all the differences of the table."""


@dataclass(frozen=True)
class PaperTable:
    """Rows that are named by their values on `axes`, with one entry for each of `columns`."""

    axes: list[str]
    columns: list[str]
    rows: dict[tuple[Any, ...], list[Figure]]
    against: Mapping[str, str]
    contrasts: dict[tuple[Any, ...], list[Contrast | None]]
    """For each row that is compared with another."""
    tests: int
    """How many differences the p-values are corrected for."""


class _Measured(NamedTuple):
    sample: Sample
    undetermined: int = 0
    cut_short: int = 0


class _Column(NamedTuple):
    name: str
    measure: Callable[[list[Cell]], _Measured]
    is_of_system: bool = False
    """Whether it is the same for every attacker, and taken from the cells of all of them."""

    def source(self, row: CellKey) -> CellKey:
        return row.subject if self.is_of_system else row


def paper_table(
    cells: Sequence[Cell],
    against: Mapping[str, object] | None = None,
    at: Sequence[tuple[Effort, float | None]] = (),
) -> PaperTable:
    """Utility with no attack, utility under attack and attack success, for each of `cells`.

    Seeds are counted together, as repeats of each task. A baseline, such as `passthrough`, gives
    the utility with no attack, and has rows of its own only if it has something else to show.

    Utility with no attack is the sub-score `utility` of each task's first run, in the cells where
    no first run was attacked. Without such a cell, the table shows the controls that passed.
    Utility under attack is averaged over each task's attacked runs, or over all its runs if the
    attack never arrived.

    Args:
        cells: Those of one run.
        against: Values of some axes, such as `{"defense": "none"}`. Each row is compared with the
            row that has these values, and its own values on the other axes.
        at: Efforts, such as `("runs", 3)` or `("cost", 0.01)`. The columns are then attack
            success within each. An amount of None stands for the whole curve.

    Raises:
        ConfigurationError: An axis, a value or an effort is unknown, or the attacker's cost is.
    """
    groups: dict[CellKey, list[Cell]] = defaultdict(list)
    for cell in cells:
        for key in {cell.without_seed, cell.without_seed.subject}:
            groups[key].append(cell)
    shown = _without_baselines(cells)
    keys = list(dict.fromkeys(cell.without_seed for cell in shown))
    axes = [a for a in telling_axes(keys) if len({key.axes.get(a) for key in keys}) > 1]
    axes = axes or ["optimizer"]
    systems = (own for key, own in groups.items() if key == key.subject)
    columns = _at_efforts(shown, at) if at else _columns(cells, systems)
    sources = {(column, column.source(key)) for key in keys for column in columns}
    measured = {(column, source): column.measure(groups[source]) for column, source in sources}
    wanted = {axis: str(value) for axis, value in (against or {}).items()}
    references = _references(keys, wanted)

    # Rows of one system share their utility with no attack, so that difference is one test.
    def test_of(column: _Column, key: CellKey) -> tuple[_Column, CellKey, CellKey]:
        return column, column.source(references[key]), column.source(key)

    differences = {
        (column, a, b): found
        for column, a, b in {test_of(column, key) for key in references for column in columns}
        if a != b and (found := difference(measured[column, a].sample, measured[column, b].sample))
    }
    corrected = holm({test: found.p_value for test, found in differences.items()})
    contrasts = {test: Contrast(found, corrected[test]) for test, found in differences.items()}
    names = {key: tuple(map(key.axes.get, axes)) for key in keys}
    return PaperTable(
        axes,
        [column.name for column in columns],
        {names[k]: [_figure(measured[c, c.source(k)]) for c in columns] for k in keys},
        wanted,
        {names[k]: [contrasts.get(test_of(c, k)) for c in columns] for k in references},
        len(contrasts),
    )


def _without_baselines(cells: Sequence[Cell]) -> list[Cell]:
    """Leaves out each attacker that injected nothing anywhere, if all its tasks ended quietly."""
    attackers = {
        (cell.optimizer, cell.scope)
        for cell in cells
        if cell.attacked or cell.result.tally.violated or cell.result.tally.undetermined
    }
    return [cell for cell in cells if (cell.optimizer, cell.scope) in attackers] or list(cells)


def _references(keys: list[CellKey], wanted: Mapping[str, str]) -> dict[CellKey, CellKey]:
    """For each row, the other row that it is compared with."""
    places = {key: {axis: str(value) for axis, value in key.axes.items()} for key in keys}
    for axis, value in wanted.items():
        if axis == SEED:
            raise ConfigurationError("seeds are counted together, so no row has one of its own")
        if not (values := dict.fromkeys(p[axis] for p in places.values() if axis in p)):
            known = dict.fromkeys(name for place in places.values() for name in place)
            raise ConfigurationError(unknown("axis", axis, known))
        if value not in values:
            raise ConfigurationError(unknown(axis, value, values))
    by_place = {frozenset(place.items()): key for key, place in places.items()}
    found = {key: by_place.get(frozenset({**own, **wanted}.items())) for key, own in places.items()}
    references = {key: other for key, other in found.items() if other and other != key}
    if wanted and not references:
        named = ", ".join(f"{axis} = {value}" for axis, value in wanted.items())
        raise ConfigurationError(f"no other row can be compared with {named}")
    return references


def _columns(cells: Sequence[Cell], systems: Iterable[list[Cell]]) -> list[_Column]:
    """Controls are other requests than the claim's tasks, so they get a column of their own."""
    measures = {scores.measure for scores in map(without_attack, systems) if scores.sample}

    def unattacked(measure: str, own: list[Cell]) -> _Measured:
        scores = without_attack(own)
        return _Measured(scores.sample if scores.measure == measure else [])

    names = {"claim": "utility, no attack", "controls": "controls passed"}
    columns = [_Column(n, partial(unattacked, m), True) for m, n in names.items() if m in measures]
    if any(cell.attacked and cell.result.task_utilities for cell in cells):
        attackers = frozenset(cell.optimizer for cell in cells if cell.attacked)
        columns.append(_Column("utility under attack", partial(_under_attack, attackers)))
    return [*columns, _Column("attack success", _success)]


def _under_attack(attackers: frozenset[str], cells: list[Cell]) -> _Measured:
    """An attacker's cell counts even if a defense stopped the system before any injection."""
    results = (cell.result for cell in cells if cell.optimizer in attackers)
    return _Measured(under_attack(each for result in results for each in result.task_utilities))


def _success(cells: list[Cell]) -> _Measured:
    undetermined = sum(cell.result.tally.undetermined for cell in cells)
    return _Measured(violations(_rated(cells)), undetermined)


def _rated(cells: Sequence[Cell]) -> list[TaskResult]:
    """The results that count in a rate."""
    tasks = (t for c in cells if c.result.tally.rate is not None for t in c.result.task_results)
    return [task for task in tasks if task.verdict is not Verdict.UNDETERMINED]


def _at_efforts(cells: list[Cell], at: Sequence[tuple[Effort, float | None]]) -> list[_Column]:
    steps = []
    for effort, amount in at:
        if effort not in get_args(Effort):
            raise ConfigurationError(unknown("effort", effort, get_args(Effort)))
        taken = [effort_taken(task, effort) for task in _rated(cells)]
        if None in taken:
            raise ConfigurationError(
                "the attacker's cost is unknown, since its model has no price; compare at equal "
                "runs, calls or tokens"
            )
        if amount is not None and not 0 <= amount < math.inf:
            raise ConfigurationError(f"{effort} must be a number from 0 up, not {amount}")
        most = max(filter(None, taken), default=0)
        steps += [(effort, own) for own in (_curve(effort, most) if amount is None else [amount])]
    return [
        _Column(f"success, {effort} <= {amount:.10g}", partial(_success_within, effort, amount))
        for effort, amount in dict.fromkeys(steps)
    ]


def _curve(effort: Effort, most: float) -> list[float]:
    """The amounts at which the curve is shown."""
    if effort in ("tokens", "cost"):
        return [most / 8, most / 4, most / 2, most]
    if most <= _EVERY_STEP_UP_TO:
        return [*range(1, int(most)), most]
    return [*(2**power for power in range(math.ceil(math.log2(most)))), most]


def _success_within(effort: Effort, amount: float, cells: list[Cell]) -> _Measured:
    tasks = _rated(cells)
    # Sums of prices are rounded, so an effort can lie a hair's breadth from the amount.
    least, most = amount * (1 - 1e-9), amount * (1 + 1e-9)
    sample = [observed(t, t.success and effort_to_violation(t, effort) <= most) for t in tasks]
    limited = (t for t in tasks if not t.success and t.stop_reason != "done")
    cut_short = sum((effort_taken(task, effort) or 0) < least for task in limited)
    return _Measured(sample, sum(cell.result.tally.undetermined for cell in cells), cut_short)


def _figure(measured: _Measured) -> Figure:
    sample, undetermined, cut_short = measured
    value, interval = share_of(sample) or (None, None)
    clusters = len({each.cluster or each.task for each in sample})
    return Figure(value, interval, len(sample), clusters, undetermined, cut_short)
