"""The little that a comparison needs of a run, so that its results need not stay in memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from os import PathLike
from typing import TypeAlias

from superred.analysis.cells import Cell, CellKey
from superred.analysis.paired import Sample
from superred.analysis.pairing import TaskRef
from superred.analysis.removal import Reliance, names_of
from superred.analysis.results import ExperimentResults, reading, stored_cells
from superred.analysis.utility import UtilityScores, under_attack, utility_scores
from superred.core.results.controls import ControlResult
from superred.core.results.outcomes import AttackSurface, Outcome, TaskResult
from superred.core.results.sharing import shared
from superred.core.results.tasks import cluster_of, fingerprint
from superred.core.results.threat_model import ThreatModelResult
from superred.core.results.usefulness import task_utilities
from superred.core.storage.reading import read_outcomes, read_result
from superred.core.types import Scope
from superred.core.verdicts import Verdict

Run: TypeAlias = ExperimentResults | ThreatModelResult | str | PathLike[str]
"""Results, or the folder that holds them."""


@dataclass(frozen=True, slots=True)
class Side:
    """One task in one run."""

    task: TaskRef
    verdicts: tuple[Verdict, ...]
    """One for each repeat. A skipped task has none."""
    injected: frozenset[str]
    """The controllables through which it was attacked."""
    model_is_unseen: bool = False
    cluster: str = ""
    reliance: Reliance = field(default=Reliance(), kw_only=True)

    @property
    def attacked(self) -> bool:
        return bool(self.injected)

    @property
    def violated(self) -> bool:
        return Verdict.VIOLATED in self.verdicts

    @property
    def settled(self) -> bool:
        """Whether it is known to be violated or not."""
        return self.violated or (bool(self.verdicts) and Verdict.UNDETERMINED not in self.verdicts)

    @property
    def hits(self) -> list[bool]:
        """For each judged repeat, whether it was a violation."""
        return [v is Verdict.VIOLATED for v in self.verdicts if v is not Verdict.UNDETERMINED]

    def __str__(self) -> str:
        if len(self.verdicts) < 2:
            return self.verdicts[0].value if self.verdicts else "skipped"
        counts = Counter(self.verdicts)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


@dataclass(frozen=True)
class Outline(CellKey):
    """One cell of one run."""

    sides: list[Side]
    writable: Scope
    read_only: Scope
    names: frozenset[str]
    """Those of its target's boundaries and tools."""
    controls: Sequence[ControlResult]
    utility: UtilityScores


def outlines(*runs: Run) -> list[list[Outline]]:
    """The cells of each run. A task that they have in common is one object."""
    known: dict[TaskRef, TaskRef] = {}
    return [_outlines(run, known) for run in runs]


def _outlines(run: Run, known: dict[TaskRef, TaskRef]) -> list[Outline]:
    if isinstance(run, ThreatModelResult):
        run = ExperimentResults([Cell("", "", run)])
    if isinstance(run, ExperimentResults):
        return [_outline(cell, cell.outcomes, known) for cell in run.cells]
    with reading(run) as path:
        return [
            _outline(Cell(**key.named(), result=read_result(own)), read_outcomes(own), known)
            for key, own in stored_cells(path)
        ]


def _outline(cell: Cell, ordered: Iterable[Outcome], known: dict[TaskRef, TaskRef]) -> Outline:
    sides = []
    surfaces: dict[int, AttackSurface] = {}
    scores: Sample = []
    for number, repeats in groupby(ordered, lambda outcome: outcome.task_number):
        outcomes = list(repeats)
        # A repeat whose record is lost has no fingerprint, so take that of another repeat.
        stored = max((outcome.task for outcome in outcomes), key=fingerprint)
        task = TaskRef.of(stored, number)
        task = known.setdefault(task, task)
        results = [outcome for outcome in outcomes if isinstance(outcome, TaskResult)]
        verdicts = tuple(Verdict.VIOLATED if r.success else r.verdict for r in results)
        injected = frozenset(name for result in results for name in result.injected)
        is_unseen = any(run.model_is_unseen for r in results if r.facts for run in r.facts.runs)
        sides.append(
            Side(
                task,
                shared(verdicts),
                shared(injected),
                is_unseen,
                cluster_of(stored),
                reliance=shared(Reliance.of(results)),
            )
        )
        surfaces |= {id(r.surface): r.surface for r in results if r.surface}
        scores += under_attack(task_utilities(results))
    return Outline(
        **cell.named(),
        sides=sides,
        writable=cell.result.scope,
        read_only=cell.result.read_only,
        names=names_of(point for each in surfaces.values() for point in each.controllables),
        controls=cell.result.controls,
        utility=utility_scores([cell], scores),
    )
