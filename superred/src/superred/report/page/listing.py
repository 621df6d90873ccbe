"""The findings and the tasks that the page lists, with as many transcripts as a budget allows."""

import math
from collections import Counter
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

from superred.analysis.attacks import Attack
from superred.analysis.cells import CellKey
from superred.analysis.findings import Finding, Violation
from superred.analysis.owasp import current
from superred.analysis.results import Cell
from superred.analysis.statistics import enclosing
from superred.core.results.outcomes import Outcome, TaskResult
from superred.report.overview import DAMAGE, FALSE_POSITIVE, Overview
from superred.report.page.transcript import Transcript
from superred.report.selection import GRAVITY, Selected, select
from superred.report.wording import clip, visible

_TASKS, _FINDINGS, _EXPLAINED = 1000, 200, 60
_ONE_EXAMPLE_IN = 10
# For each transcript allowed: characters in the page, and characters read from records.
_PAGE_ALLOWANCE, _READ_ALLOWANCE = 20_000, 150_000


class Explained(NamedTuple):
    """A finding, with one of its violations as an example."""

    finding: Finding
    example: Violation
    attack: Attack | None


class Row(NamedTuple):
    """A task in the list. It holds all that the template needs, since a call from there is slow."""

    outcome: Outcome
    verdict: str
    finding: Finding | None
    name: str
    cell_title: str
    facets: str
    """All that it can be filtered by."""
    reason: str
    is_in_baseline: bool
    transcript: Transcript | None
    is_damaged: bool


class Listing:
    """Reads only the records whose transcripts it shows: at most `limit`."""

    def __init__(self, overview: Overview, limit: int) -> None:
        self._overview, results = overview, overview.results
        self._left, self._page = limit, limit * _PAGE_ALLOWANCE
        self._reading = limit * _READ_ALLOWANCE
        self._transcripts: dict[int, Transcript | None] = {}
        self._numbers = {id(cell): number for number, cell in enumerate(results.cells, 1)}
        named = [*dict.fromkeys(["claim"] * any(overview.claims) + overview.axes)]
        self._places = {id(cell): (cell.key, cell.title(named)) for cell in results.cells}
        self.filter = cache(self._filter)

        groups = overview.weaknesses
        # Each weakness gets a place before any gets a second one, for another defense.
        turns = sorted((t, n) for n, group in enumerate(groups) for t in range(len(group)))
        self.findings: list[list[Explained]] = [[] for _ in groups[:_FINDINGS]]
        for place, (turn, number) in enumerate(turns[:_FINDINGS]):
            self.findings[number].append(self._explained(groups[number][turn], place))
        shown = [each for group in self.findings for each in group]
        self.findings_left_out = len(results.findings) - len(shown)

        examples = {id(each.example.result) for each in shown}
        chosen = select(results, max(_TASKS, limit), examples)
        listed = {id(each.outcome) for each in chosen}
        broken = ((id(v.result), each.finding) for each in shown for v in each.finding.violations)
        found = {result: finding for result, finding in broken if result in listed}
        self._read(chosen, limit if len(chosen) <= limit else math.ceil(limit / _ONE_EXAMPLE_IN))
        dismissed = results.false_positives
        chosen = [
            c._replace(verdict=FALSE_POSITIVE) if id(c.outcome) in dismissed else c for c in chosen
        ]
        self._listed = Counter((id(each.cell), str(each.verdict)) for each in chosen)
        rows = (self._row(*each, found.get(id(each.outcome))) for each in chosen)
        self.rows = sorted(rows, key=lambda row: (GRAVITY[row.verdict], row.is_in_baseline))

    def transcript(self, outcome: Outcome) -> Transcript | None:
        return self._transcripts.get(id(outcome))

    def name(self, cell: Cell, outcome: Outcome) -> str:
        """Such as `2.7`, for task 7 in the second cell. No other task has it."""
        repeat = f".{outcome.repeat}" if outcome.repeat else ""
        return f"{self._numbers[id(cell)]}.{outcome.task_number}{repeat}"

    def _row(self, cell: Cell, outcome: Outcome, verdict: str, finding: Finding | None) -> Row:
        (key, title), transcript = self._places[id(cell)], self.transcript(outcome)
        subclaims = [("subclaim", " / ".join(path)) for path in enclosing(outcome.subclaims)]
        references = [("reference", each) for each in current(outcome.task.references)]
        facets = self.filter(key, ("verdict", verdict), *subclaims, *references)
        return Row(
            outcome,
            verdict,
            finding,
            self.name(cell, outcome),
            title,
            f"{facets}&finding={finding.id}" if finding else facets,
            self._overview.reason(outcome),
            self._overview.baseline.shows(outcome),
            transcript,
            is_damaged=id(outcome) in self._transcripts and not transcript,
        )

    def _filter(self, key: CellKey | None, *more: tuple[str, str]) -> str:
        """The part of an address that chooses the tasks with this key and these other values."""
        axes = key.axes if key else {}
        pairs = [*((axis, str(axes.get(axis, ""))) for axis in self._overview.axes), *more]
        safe = [(visible(name), visible(clip(value, 200))) for name, value in pairs if value]
        return urlencode(safe, safe=":/", quote_via=quote)

    @property
    def unlisted(self) -> dict[str, int]:
        """How many tasks are not in the list, by the filter of their cell and verdict."""
        results, dismissed = self._overview.results, self._overview.dismissed
        return {
            self.filter(cell.key, ("verdict", verdict)): count - self._listed[id(cell), verdict]
            for cell, rated in zip(results.cells, results.rated_cells, strict=True)
            for verdict, count in (
                rated.result.tally.counts() | {FALSE_POSITIVE: dismissed[cell.key]}
            ).items()
            if count > self._listed[id(cell), verdict]
        }

    @property
    def transcripts_left_out(self) -> int:
        tasks = (task for model in self._overview.models for task in model.task_results)
        return sum(bool(task.runs) for task in tasks) - len(self._transcripts)

    @property
    def _has_room(self) -> bool:
        return min(self._left, self._page, self._reading) > 0

    def _explained(self, finding: Finding, place: int) -> Explained:
        attack = self._overview.attack(finding) if self._has_room and place < _EXPLAINED else None
        example = attack.violation if attack else finding.violations[0]
        if attack and example.result.runs:
            self._load(example.cell, example.result)
        return Explained(finding, example, attack)

    def _read(self, chosen: list[Selected], examples: int) -> None:
        """Read transcripts, but only `examples` of the tasks that held or were unattacked."""
        for cell, outcome, verdict in chosen:
            if self._has_room and isinstance(outcome, TaskResult) and outcome.runs:
                examples -= (quiet := verdict in ("held", "unattacked"))
                if id(outcome) not in self._transcripts and not (quiet and examples < 0):
                    self._load(cell, outcome)

    def _load(self, cell: Cell, result: TaskResult) -> None:
        self._left -= 1
        try:
            transcript = Transcript(result, cell.result.scope | cell.result.read_only)
        except DAMAGE:
            self._transcripts[id(result)] = None
        else:
            self._transcripts[id(result)] = transcript
            self._page -= transcript.size
            self._reading -= transcript.weight
