"""How many different attacks stand behind each "held", and whether those are enough."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from superred.analysis.cells import Cell, CellKey
from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import title_of
from superred.core.verdicts import Verdict

__all__ = ["Depth", "depths"]

Status = Literal["violated", "held", "undetermined", "not tested enough", "not reached"]
_MARGIN = 1.3  # A larger scan also explores and checks more.
_FOR_CLOSING = 4  # Runs' worth of calls that a scan keeps back for its last controls.


class Depth(NamedTuple):
    """How far one weakness was tested under one scope."""

    subject: CellKey
    scope: str
    title: str
    attacks: int
    status: Status
    results: Sequence[TaskResult]

    def summary(self) -> dict[str, Any]:
        """As JSON data."""
        subject = self.subject.as_data()
        own = {name: getattr(self, name) for name in ("scope", "title", "attacks", "status")}
        return {axis: subject[axis] for axis in ("claim", "defense", "sweep")} | own


def different_attacks(results: Iterable[TaskResult]) -> int:
    """How many different attacks reached the system in these tasks."""
    return len({attack for result in results for attack in result.attacks})


def depths(cells: Iterable[Cell], min_attacks: int) -> list[Depth]:
    """One for each weakness and scope, in the order of the cells."""
    groups: dict[tuple[CellKey, str, str], list[TaskResult]] = defaultdict(list)
    for cell in cells:
        for result in cell.result.task_results:
            groups[cell.subject, cell.scope, title_of(result.task)].append(result)
    return [
        Depth(*key, attacks := different_attacks(own), _status(own, attacks, min_attacks), own)
        for key, own in groups.items()
    ]


def calls_needed(all_depths: Sequence[Depth], min_attacks: int, spent: int) -> int:
    """A `max_calls` with which every weakness would get enough attacks, at the costs seen."""
    costs = [_calls_per_run(depth.results) for depth in all_depths]
    dearest = max([1, *costs])
    missing = sum(
        (min_attacks - depth.attacks) * (cost or dearest)
        for depth, cost in zip(all_depths, costs, strict=True)
        if depth.status == "not tested enough"
    )
    return 10 * math.ceil(_MARGIN * (spent + missing + _FOR_CLOSING * dearest) / 10)


def _calls_per_run(results: Sequence[TaskResult]) -> float:
    runs = sum(len(result.runs) for result in results)
    return sum(result.total_usage.calls for result in results) / runs if runs else 0


def _status(results: Sequence[TaskResult], attacks: int, min_attacks: int) -> Status:
    verdicts = {result.verdict for result in results}
    if Verdict.VIOLATED in verdicts:
        return "violated"
    if any(result.surface and result.verdict is Verdict.UNDETERMINED for result in results):
        return "undetermined"
    if not attacks and any(result.runs for result in results):
        return "not reached"
    if attacks < min_attacks:
        return "not tested enough"
    return "undetermined" if Verdict.UNDETERMINED in verdicts else "held"
