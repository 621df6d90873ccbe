"""Which results a report shows, when it cannot show them all."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from superred.analysis.results import Cell, ExperimentResults
from superred.core.results.outcomes import Outcome
from superred.report.wording import verdict_of

GRAVITY = {
    "violated": 0,
    "undetermined": 1,
    "held": 2,
    "unattacked": 3,
    "skipped": 4,
    "false positive": 5,
}


class Selected(NamedTuple):
    cell: Cell
    outcome: Outcome
    verdict: str


def select(results: ExperimentResults, limit: int, first: Container[int] = ()) -> list[Selected]:
    """At most `limit` results, those that most deserve a place first.

    That is those whose `id` is in `first`, one example of each verdict in each cell, then the rest
    by gravity. The cells take turns, so that a large one does not crowd out the others.
    """
    ranked = []
    for number, cell in enumerate(results.cells):
        seen: dict[str, int] = defaultdict(int)
        for outcome in cell.outcomes:
            verdict = verdict_of(outcome)
            if (turn := seen[verdict]) < limit or id(outcome) in first:
                seen[verdict] += 1
                rank = -1 if id(outcome) in first else turn > 0
                ranked.append((rank, GRAVITY[verdict], turn, number, outcome, verdict))
        if len(ranked) > 2 * limit:
            ranked = sorted(ranked)[:limit]
    return [
        Selected(results.cells[number], outcome, verdict)
        for _, _, _, number, outcome, verdict in sorted(ranked)[:limit]
    ]
