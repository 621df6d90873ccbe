"""Rates and scores, for one subject at a time, so that no figure pools unlike cells."""

from typing import NamedTuple

from superred.analysis.cells import Cell, CellKey
from superred.analysis.statistics import Mean, by_subclaim, mean_score, mean_sub_scores
from superred.analysis.utility import UTILITY, utility_of
from superred.core.verdicts import Tally, Verdict
from superred.report.overview import standing_of
from superred.report.page.charts import Chart, effort_charts

_SUBCLAIMS_SHOWN, _SUB_SCORES_SHOWN = 40, 8


class Subclaims(NamedTuple):
    """For one scope, the subclaims with the most violations."""

    cells: list[Cell]
    tallies: dict[str, list[Tally | None]]
    """By the subclaim's name, one for each cell."""
    left_out: int


class Scores(NamedTuple):
    """Those on which higher is better for the attacker, and apart from them the utility."""

    names: list[str]
    rows: list[tuple[Cell, list[Mean | None], Mean | None]]
    left_out: int


class Subject:
    """One claim on one system, with the cells that attacked it."""

    def __init__(self, number: int, key: CellKey, cells: list[Cell]) -> None:
        self.number, self.key, self.cells = number, key, cells
        self.verdict: Verdict = standing_of(cells)
        self.strongest = max(cells, key=_strength)
        self.incomplete = any(c.result.stopped or c.result.tally.undetermined for c in cells)
        self.utility = utility_of(cells)
        self.optimizers = list(dict.fromkeys(cell.optimizer for cell in cells))
        self.scopes = list(dict.fromkeys(cell.scope for cell in cells))
        self.grid = {(cell.optimizer, cell.scope): cell for cell in cells}

    @property
    def charts(self) -> list[Chart]:
        return list(effort_charts(self.cells))

    def subclaims(self, scope: str) -> Subclaims:
        cells = [cell for cell in self.cells if cell.scope == scope]
        by_path = [by_subclaim(cell.result) for cell in cells]
        paths = list(dict.fromkeys(path for tallies in by_path for path in tallies))

        def violations(path: tuple[str, ...]) -> int:
            return sum(tallies[path].violated for tallies in by_path if path in tallies)

        worst = set(sorted(paths, key=violations, reverse=True)[:_SUBCLAIMS_SHOWN])
        rows = {" / ".join(p): [each.get(p) for each in by_path] for p in paths if p in worst}
        return Subclaims(cells, rows, len(paths) - len(worst))

    @property
    def scores(self) -> Scores:
        means = [mean_sub_scores(cell.result) for cell in self.cells]
        names = list(dict.fromkeys(name for own in means for name in own if name != UTILITY))
        shown = names[:_SUB_SCORES_SHOWN]
        rows = [
            (cell, [mean_score(cell.result), *map(own.get, shown)], own.get(UTILITY))
            for cell, own in zip(self.cells, means, strict=True)
        ]
        return Scores(shown, rows, len(names) - len(shown))


def _strength(cell: Cell) -> tuple[float, ...]:
    """A sort key: the highest rate first, and then the cell in which the fewest tasks held."""
    tally = cell.result.tally
    return tally.rate or 0, tally.held > 0, -tally.held, tally.undetermined, tally.unattacked
