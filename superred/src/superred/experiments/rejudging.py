"""Judges a results folder again into a new one, with no call to the target."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from superred.analysis.cells import Cell, CellKey
from superred.analysis.rejudging import as_planted
from superred.analysis.results import CELLS, EXPERIMENT, ExperimentResults, load_results
from superred.analysis.revision import Revision
from superred.core import ConfigurationError, ResultsError, Task, TaskResult, ThreatModelResult
from superred.core.errors import unknown
from superred.core.results.job import Position, position
from superred.core.results.outcomes import Outcome
from superred.core.results.tasks import spare_from_redaction, stored_task
from superred.core.storage.folder import ResultsFolder, read_json
from superred.core.storage.history import read_history
from superred.core.storage.reading import MANIFEST
from superred.core.storage.store import ResultStore
from superred.experiments.arguments import TableReader
from superred.experiments.experiment import Experiment
from superred.experiments.extending import read_extended
from superred.gateway.calls import Gateway
from superred.report.html import REPORT, render_report
from superred.settings.marks import Mark, marks_of
from superred.settings.reading import HIDDEN
from superred.verdict.system import History, SystemFacts

__all__ = ["Change", "Rejudged", "rejudge"]

T = TypeVar("T")


@dataclass(frozen=True)
class Change:
    """One task, as the two judges see it."""

    cell: str
    task: str
    before: str
    after: str


@dataclass
class Rejudged:
    """The new results, and how they differ from the stored ones."""

    results: ExperimentResults
    file: Path
    changed: list[Change] = field(default_factory=list)
    cut_short: list[Change] = field(default_factory=list)
    """The attacks that stopped at a violation which the new judge does not confirm."""
    other_goals: int = 0
    """How many tasks were attacked with another goal than they have now."""


async def rejudge(
    source: str | PathLike[str],
    results_dir: str | PathLike[str],
    file: str | PathLike[str] | None = None,
) -> Rejudged:
    """Judge each run in `source` by the claims and the judge of `file`. It changes nothing there.

    Args:
        results_dir: Where the new results go. Earlier ones there are set aside.
        file: An experiment file. By default, the one that made `source`.

    Raises:
        ConfigurationError: The file is unusable, or its tasks are not those that were run.
        ResultsError: `source` is unreadable or of format 1, or `results_dir` cannot be used.
    """
    source, destination = Path(source).resolve(), Path(results_dir)
    stored = load_results(source)
    is_experiment = (source / EXPERIMENT).exists()
    manifest = read_json(source / (EXPERIMENT if is_experiment else MANIFEST))
    if manifest["format"] < 2:
        raise ResultsError(
            f"{source} has format {manifest['format']}, which lacks what the judge saw, "
            "so it cannot be judged again; run the experiment anew"
        )
    if source.is_relative_to(place := destination.resolve()) or place.is_relative_to(
        source / CELLS
    ):
        raise ResultsError(f"{destination} holds the stored results; choose another --results-dir")
    experiment = _experiment(file or stored.file, source)
    names = [cell["folder"] for cell in manifest["cells"]] if is_experiment else ["01"]
    folders = [source / CELLS / name for name in names] if is_experiment else [source]
    # Every cell is matched before anything is written or paid for.
    cells = [
        _CellAgain(cell, folder, experiment, stored)
        for cell, folder in zip(stored.cells, folders, strict=True)
    ]
    histories: dict[CellKey, History] = defaultdict(History)
    for old, own in zip(stored.cells, folders, strict=True):
        histories[old.system].add(read_history(own, old.result.task_results))
    systems = {
        key: SystemFacts(
            experiment.systems.get(key, experiment).refusals, history.ordered_checks(), history.runs
        )
        for key, history in histories.items()
    }
    found = Rejudged(stored, experiment.file)
    with ResultsFolder(destination, EXPERIMENT, [REPORT, CELLS]) as folder:
        folder.clear()
        keys = [cell.key | {"folder": name} for cell, name in zip(cells, names, strict=True)]
        folder.write_json(EXPERIMENT, _manifest(stored, experiment, folder.path) | {"cells": keys})
        for cell, old, name in zip(cells, stored.cells, names, strict=True):
            await cell.judge_into(folder.path / CELLS / name, systems[old.system], found)
        found.results = load_results(destination)
        folder.write(REPORT, render_report(found.results).encode())
    return found


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Await `work` for every item, `at_once` at a time. The first error ends them all."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _experiment(file: str | PathLike[str] | None, source: Path) -> Experiment:
    """The file, which needs the variables of its claims and its judge, and no others."""
    if file is None or not os.path.exists(file):
        gone = f": there is no {file}" if file else ""
        raise ConfigurationError(f"{source} needs an experiment file{gone}; use --file")
    experiment = Experiment(file, will_run=False, attacking=False)
    tables, reader = read_extended(Path(file))[0], TableReader(experiment.file.parent)
    reader.with_environment(tables.get("judge", {}), "[judge]")
    for claim in tables.get("claims") or [tables["claim"]]:
        reader.with_environment(claim, "[claim]")
    return experiment


def _manifest(stored: ExperimentResults, experiment: Experiment, folder: Path) -> dict[str, Any]:
    judging = {k: v for k, v in experiment.configuration.items() if k in ("claims", "judge")}
    rest = {key: value for key, value in stored.configuration.items() if key != "judge"}
    return {
        "name": stored.name,
        "file": os.path.relpath(experiment.file, folder.resolve()),
        "started": stored.started,
        "fail_above": experiment.settings.fail_above,
        "accepted": msgspec.to_builtins(experiment.accepted),
        "not_tested": stored.not_tested,
        "left_out": stored.left_out,
        "configuration": rest | judging,
    }


class _CellAgain:
    """One stored cell, with the task that now judges each of its results."""

    def __init__(
        self, cell: Cell, folder: Path, experiment: Experiment, stored: ExperimentResults
    ) -> None:
        self._cell, self._folder = cell, folder
        self._title = cell.key.title(stored.axes)
        self._system = system = experiment.systems.get(cell.key.system, experiment)
        is_only_one = len(system.claims) == len({other.claim for other in stored.cells}) == 1
        self._claim = next(iter(system.claims)) if is_only_one else cell.claim
        if self._claim not in system.claims:
            problem = unknown("claim", self._claim, system.claims)
            raise ConfigurationError(f"{experiment.file.name} lacks a stored claim: {problem}")
        self.key = cell.key.as_data() | {"claim": self._claim}
        self._listed = list(system.claims[self._claim])
        ids = Counter(task.task_id for task in self._listed)
        self._by_id = {t.task_id: t for t in self._listed if t.task_id and ids[t.task_id] == 1}
        self._by_goal = {task.goal.description: task for task in reversed(self._listed)}
        self._tasks = {position(r): self._task_for(r) for r in cell.result.task_results if r.runs}

    def _task_for(self, result: TaskResult) -> Task[Any]:
        """The task with the same goal, or else the same id, or else in the same place."""
        old, number = stored_task(result.task), result.task_number
        placed = self._listed[number] if number < len(self._listed) else None
        named = self._by_id.get(old.task_id)
        alike = [t for t in (named, placed) if t and t.goal.description == old.description]
        task = next(iter(alike), self._by_goal.get(old.description) or named or placed)
        called = f"the stored task {_called(result)}"
        if task is None:
            raise ConfigurationError(f"the claim {self._claim} has no task for {called}")
        planted = {name for name, mark in marks_of(type(task)).items() if mark is Mark.PLANTED}
        if any(old.parameters.get(name, HIDDEN) == HIDDEN for name in planted):
            raise ConfigurationError(
                f"the claim {self._claim} looks for something that it plants, which {called} "
                "did not plant; run the experiment anew"
            )
        return as_planted(task, result)

    async def judge_into(self, path: Path, system: SystemFacts, found: Rejudged) -> None:
        if not (self._folder / MANIFEST).exists():  # The cell never started.
            return
        before, settings = self._cell.result, self._system.settings
        manifest = read_json(self._folder / MANIFEST)
        limits = manifest["configuration"]["max_runs"], manifest["configuration"]["feedback"]
        gateway = Gateway(self._system.budget)
        revision = Revision(before, system, *limits, gateway, settings.deadlines.judge)
        store = ResultStore(path, {}, None, None, lock=False)
        outcomes: dict[Position, Outcome] = {}

        async def judge(old: Outcome) -> None:
            new: Outcome = old
            if isinstance(old, TaskResult) and (task := self._tasks.get(position(old))):
                spare_from_redaction(task)
                was, now = stored_task(old.task), store.describe(task)
                new, cut_short = await revision.of(old, task, same_task=was.digest == now.digest)
                verdict = getattr(new, "verdict", "skipped")
                change = Change(self._title, _called(old), str(old.verdict), str(verdict))
                found.changed += [change] * (change.before != change.after)
                found.cut_short += [change] * cut_short
                found.other_goals += was.description != now.description
            outcomes[position(old)] = new = replace(new)  # Saving must not change the old one.
            store.save(new, store.describe(new.task))

        with store.folder:
            store.start_as(manifest)
            history = read_history(self._folder, ())
            for number, check in history.checks.items():
                store.note_check(number, check)
            store.note_runs(history.runs)
            store.note({"claim": self._system.claim_settings(self._claim)})
            # A task without a record has none in the new folder either, so that a resume runs it.
            recorded: list[Outcome] = [r for r in before.task_results if stored_task(r.task).digest]
            await each([*recorded, *before.skipped], judge, settings.concurrency)
            missing = {position(result): result for result in before.task_results}
            access = before.scope, before.read_only, before.llm_config
            store.finish(
                ThreatModelResult.of(
                    *access, (missing | outcomes).values(), before.stopped, before.control_log
                )
            )


def _called(result: TaskResult) -> str:
    name = result.task.task_id or f"number {result.task_number}"
    return f"{name} (repeat {result.repeat + 1})" if result.repeat else name
