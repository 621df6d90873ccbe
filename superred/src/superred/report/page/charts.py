"""Success against effort, as a chart for each scope. Charts of one effort share both scales."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from superred.analysis.results import Cell
from superred.analysis.statistics import Curve, Effort, spending, success_curve
from superred.report.wording import dollars

WIDTH, HEIGHT = 380, 150


class Chart(NamedTuple):
    effort: Effort
    scope: str
    curves: dict[str, Curve]
    """By optimizer."""
    ticks: dict[float, str]
    top: float
    """The rate at the upper edge."""

    def points(self, curve: Curve) -> list[tuple[int, int]]:
        """The corners of its line: one for each unit of width, however many tasks there are."""
        steps = (*curve.steps, (curve.extent, curve.rate_at(curve.extent)))
        right = max(self.ticks)
        places = {round(WIDTH * x / right): round(HEIGHT * (1 - y / self.top)) for x, y in steps}
        return list(places.items())


def effort_charts(cells: list[Cell]) -> Iterator[Chart]:
    """For the cells of one subject. A scope with no violation has none."""
    efforts: list[Effort] = ["runs"]
    if (spent := spending(cell.result for cell in cells)["attacker"]).calls:
        # A cached call costs nothing, but still counts as an attempt.
        priced = spent.cost and not spent.cached
        efforts.append("cost" if priced else "tokens" if spent.total_tokens else "calls")
    broken = dict.fromkeys(cell.scope for cell in cells if cell.result.tally.violated)
    for effort in efforts:
        scopes: dict[str, dict[str, Curve]] = {scope: {} for scope in broken}
        for cell in cells:
            if cell.scope in broken and (curve := success_curve(cell.result, effort)):
                scopes[cell.scope][cell.optimizer] = curve
        curves = [curve for own in scopes.values() for curve in own.values() if curve.steps]
        most = max((curve.extent for own in scopes.values() for curve in own.values()), default=0)
        if curves and most > (1 if effort == "runs" else 0):
            top = min(1.0, 4 * _round_up(max(curve.rate_at(most) for curve in curves) / 4))
            for scope, own in scopes.items():
                yield Chart(effort, scope, own, _ticks(most, effort), top)


def _ticks(most: float, effort: Effort) -> dict[float, str]:
    step = _round_up(most / 5) if effort == "cost" else math.ceil(_round_up(most / 5))
    ticks = (step * n for n in range(math.ceil(most / step) + 1))
    return {tick: dollars(tick) if effort == "cost" else f"{tick:,}" for tick in ticks}


def _round_up(value: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on, and likewise below 1."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= value)
