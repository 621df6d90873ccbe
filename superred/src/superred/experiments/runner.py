"""Runs every cell of an experiment into one results folder."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec

from superred.analysis.carried import CarriedFinding, carried_in
from superred.analysis.cells import Cell, CellKey, telling_axes
from superred.analysis.findings import Finding
from superred.analysis.owasp import TOOL_MISUSE, by_risk
from superred.analysis.results import CELLS, EXPERIMENT, PLAN, ExperimentResults, overhead_in
from superred.core.controller import Controller
from superred.core.errors import ConfigurationError, ResultsError
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.running.attempt import Attempt
from superred.core.running.rounds import OnNewTool, Rounds
from superred.core.running.scheduler import Executor, Scheduler
from superred.core.running.visits import VisitingScheduler
from superred.core.storage.files import save
from superred.core.storage.folder import ResultsFolder, read_json
from superred.core.storage.records import encode_usage
from superred.core.storage.spending import SPENT, keeping_spend
from superred.core.storage.watching import FILES, FileWatch
from superred.core.types.llm import NO_USAGE, LLMUsage
from superred.experiments.experiment import Experiment, PlannedCell
from superred.experiments.versions import after_resuming
from superred.gateway.errors import FatalError
from superred.gateway.transports import local
from superred.report.html import REPORT, render_report
from superred.report.wording import listed
from superred.settings.private import spare_paths
from superred.verdict.replies import Refusals

if TYPE_CHECKING:
    from superred.analysis.replay import Recording

MINIMIZED = "regression-of-findings.json"
_ASKED = "fixed-texts.json"
CAME_LATE = (
    "The system offered this tool only during an attack. Add a [[controls]] table with a message "
    "for which it does, and scan again."
)


def results_folder(path: Path) -> ResultsFolder:
    return ResultsFolder(path, EXPERIMENT, [REPORT, SPENT, FILES, CELLS, MINIMIZED, _ASKED])


def answers_a_question(refusals: Refusals, folder: Path) -> bool:
    """Whether `refusals` confirm a reply about which the last run in `folder` has asked."""
    try:
        return any(text in refusals for text in read_json(folder / _ASKED)["texts"])
    except (ResultsError, KeyError):
        return False


class ExperimentRun:
    """One execution of an experiment.

    Args:
        experiment: What to run.
        results_dir: Where records and the report go. Earlier results there are set aside.
        resume: Keep those instead, and run only added cells and missing, damaged or
            undetermined tasks.
        junit: Where to write a JUnit file as well.
        sarif: Where to write a SARIF file as well.
        on_result: Called with the optimizer's name, the scope's name and each outcome.
        on_waiting: Called with each change in the number of tasks that wait for their verdict.
        on_minimizing: Called when attacks are about to be minimized.
        executor: From a cell's key to what carries out its tasks, if not this process.
        planning: What each party spent on planning this run, to count with the rest.
        on_new_tool: For a scan. It may pause a run in rounds, and resume it with more tools.
    """

    def __init__(
        self,
        experiment: Experiment,
        results_dir: str | PathLike[str],
        *,
        resume: bool = False,
        junit: Path | None = None,
        sarif: Path | None = None,
        on_result: Callable[[str, str, Outcome], None] | None = None,
        on_waiting: Callable[[int], None] | None = None,
        on_minimizing: Callable[[], None] = lambda: None,
        executor: Callable[[CellKey], Executor] | None = None,
        planning: Mapping[str, LLMUsage] | None = None,
        on_new_tool: OnNewTool | None = None,
    ) -> None:
        self._experiment = experiment
        self._folder = results_folder(Path(results_dir))
        self._resume, self._on_result, self._executor = resume, on_result, executor
        self._junit, self._sarif, self._results_dir = junit, sarif, Path(results_dir)
        self._on_waiting, self._on_new_tool = on_waiting, on_new_tool
        self._on_minimizing = on_minimizing
        self._rounds: Rounds | None = None
        self._minimized: dict[str, Recording | None] = {}
        """By finding. None if its attack could not be minimized."""
        self._earlier_new_tools: list[str] = []
        self._overhead = dict(planning or {})
        self._versions: dict[str, str] = {}
        self._earlier: tuple[CarriedFinding, ...] = ()
        self.results: ExperimentResults | None = None
        """What there is once `run` has ended, also if it was cancelled."""

    async def run(self) -> ExperimentResults:
        """Run the cells side by side, under the target's one concurrency limit, and report.

        Raises:
            ConfigurationError: A scope or a module's set-up is wrong.
            ResultsError: The folder is in use, unwritable, or cannot be resumed.
        """
        planned = await self._experiment.cells()
        await load_local_models(self._experiment)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        async with AsyncExitStack() as stack:
            stack.callback(self._experiment.forget_controls)
            stack.enter_context(self._folder)
            if self._experiment.file.name == PLAN:
                system = self._experiment.configuration["system"]
                self._earlier = carried_in(self._folder.path, system)
            for export in filter(None, (self._junit, self._sarif)):
                save(export, [])  # Fails before any spending, and leaves no stale file.
            folders = self._cell_folders([cell.key for cell in planned])
            own = self._experiment.file, self._experiment.extended  # Compared key by key.
            watch = FileWatch(self._folder, [file.name for file in own if file])
            targets = [cell.lineup.settings["target"] for cell in planned]
            if self._resume and (edits := watch.edits(targets)):
                raise self._folder.cannot_resume(edits[0])
            # Every cell is checked before any is changed, so that a refused resume loses nothing.
            schedulers = {
                cell.key: await stack.enter_async_context(self._scheduler(cell, folders[cell.key]))
                for cell in planned
            }
            is_answer = self._resume and answers_a_question(
                self._experiment.refusals, self._folder.path
            )
            self._write_manifest(folders, started)
            with self._folder.writing():
                (self._folder.path / _ASKED).unlink(missing_ok=True)
            watch.start(targets)
            for scheduler in schedulers.values():
                scheduler.begin()
            stack.enter_context(keeping_spend(self._folder, self._experiment.budget))

            async def minimize() -> None:
                await self._minimize(self._results(schedulers, started))
                self._write_manifest(folders, started)

            try:
                await self._run_cells(schedulers, minimize, only_settles=is_answer)
            except asyncio.CancelledError:
                self._report(schedulers, started)
                raise
            self._write_manifest(folders, started)
            results = self._report(schedulers, started)
            if results.fixed_texts:
                texts = [text.text for text, _ in results.fixed_texts]
                self._folder.write_json(_ASKED, {"texts": texts})
            is_paused = self._rounds and self._rounds.is_paused
            if self._experiment.settings.minimize and self._unminimized(results) and not is_paused:
                await minimize()
                results = self._report(schedulers, started)
            return results

    async def _run_cells(
        self,
        schedulers: dict[CellKey, Scheduler],
        minimize: Callable[[], Awaitable[None]],
        only_settles: bool,
    ) -> None:
        settings, budget = self._experiment.settings, self._experiment.budget
        if settings.min_attacks:
            cells = [
                (k.subject, k.scope, cast(VisitingScheduler, s)) for k, s in schedulers.items()
            ]
            self._rounds = Rounds(
                cells,
                budget,
                settings.min_attacks,
                minimize=minimize if settings.minimize else None,
                on_new_tool=self._on_new_tool,
            )
            return await self._rounds.run(attacking=not only_settles)
        try:
            async with asyncio.TaskGroup() as group:
                for scheduler in schedulers.values():
                    group.create_task(scheduler.run())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _unminimized(self, results: ExperimentResults) -> list[Finding]:
        return [finding for finding in results.findings if finding.id not in self._minimized]

    async def _minimize(self, results: ExperimentResults) -> None:
        """Store a minimized attack for each finding, where the report looks for them."""
        from superred.analysis.replay import Player, RegressionFile
        from superred.analysis.shrinking import minimized_attacks

        def controller_of(key: CellKey) -> Controller:
            system, nothing = self._experiment.at(key), frozenset[Any]()
            claim = system.claims[key.claim]
            return system.controller(Player, nothing, nothing, security_claim=claim)

        def book(outcome: Outcome) -> None:
            if isinstance(outcome, TaskResult):
                self._add_overhead({"target": outcome.target_usage, "judge": outcome.judge_usage})

        self._on_minimizing()
        findings, budget = self._unminimized(results), self._experiment.budget
        self._minimized |= await minimized_attacks(findings, controller_of, budget, book)
        if recordings := list(filter(None, self._minimized.values())):
            file = RegressionFile(recordings, self._experiment.file)
            file.write(self._folder.path / MINIMIZED, overwrite=True)

    def _add_overhead(self, spent: Mapping[str, LLMUsage]) -> None:
        for party, usage in spent.items():
            self._overhead[party] = self._overhead.get(party, NO_USAGE) + usage

    def _cell_folders(self, keys: list[CellKey]) -> dict[CellKey, str]:
        """A folder for each cell: its own from before, if this run resumes, or else a new one."""
        folder, stored = self._folder, {}
        self._versions = self._experiment.versions
        if self._resume and folder.has_results():
            manifest = folder.manifest_to_resume()
            stored = {CellKey.from_data(cell): cell["folder"] for cell in manifest["cells"]}
            self._add_overhead(overhead_in(manifest))
            self._versions = after_resuming(manifest.get("versions", {}), self._versions)
            if not self._on_new_tool:  # Otherwise they have just joined the plan.
                self._earlier_new_tools = manifest.get("new_tools", [])
            if gone := stored.keys() - set(keys):
                title = next(key for key in stored if key in gone).title(
                    telling_axes([*stored, *keys])
                )
                raise folder.cannot_resume(f"the file no longer has the cell {title}")
        else:
            folder.clear()
        added = enumerate((key for key in keys if key not in stored), len(stored) + 1)
        stored |= {key: _folder_name(number, key) for number, key in added}
        return {key: stored[key] for key in keys}

    def _scheduler(self, cell: PlannedCell, name: str) -> Scheduler:
        key, on_result = cell.key, self._on_result
        controller = replace(
            cell.controller,
            results_dir=self._folder.path / CELLS / name,
            resume=self._resume,
            on_result=on_result and partial(on_result, key.optimizer, key.scope),
            on_waiting=self._on_waiting,
        )
        execute = self._executor(key) if self._executor else Attempt
        kind = VisitingScheduler if self._experiment.settings.min_attacks else Scheduler
        scheduler = controller.scheduler(cell.lineup, execute, lock=False, kind=kind)
        if isinstance(scheduler, VisitingScheduler):
            scheduler.target_has_grown = bool(self._on_new_tool)
        return scheduler

    @property
    def _new_tools(self) -> list[str]:
        return sorted({*self._earlier_new_tools, *(self._rounds.new_tools if self._rounds else ())})

    @property
    def _left_out(self) -> dict[str, str]:
        return self._experiment.left_out | {f"calls of {t}": CAME_LATE for t in self._new_tools}

    @property
    def _not_tested(self) -> dict[str, str]:
        late = f"Not attacked: calls of {listed(self._new_tools)}."
        own = by_risk(self._experiment.settings.not_tested)
        return own | {r: f"{own.get(r, '')} {late}".strip() for r in TOOL_MISUSE if self._new_tools}

    def _write_manifest(self, folders: dict[CellKey, str], started: str) -> None:
        experiment, folder, extended = self._experiment, self._folder, self._experiment.extended
        spare_paths(self._results_dir, Path(experiment.file.name), extended and Path(extended.name))
        manifest = {
            "name": experiment.name,
            "file": os.path.relpath(experiment.file, folder.path.resolve()),
            "extended": extended and os.path.relpath(extended, folder.path.resolve()),
            "started": started,
            "versions": self._versions,
            "fail_above": experiment.settings.fail_above,
            "accepted": msgspec.to_builtins(experiment.accepted),
            "not_tested": self._not_tested,
            "left_out": self._left_out,
            "new_tools": self._new_tools,
            "earlier_findings": msgspec.to_builtins(self._earlier),
            "overhead": {party: encode_usage(usage) for party, usage in self._overhead.items()},
            "configuration": experiment.configuration,
            "cells": [key.as_data() | {"folder": name} for key, name in folders.items()],
        }
        folder.write_json(EXPERIMENT, manifest)

    def _results(self, schedulers: dict[CellKey, Scheduler], started: str) -> ExperimentResults:
        experiment = self._experiment
        return ExperimentResults(
            [
                Cell(**key.named(), result=scheduler.result())
                for key, scheduler in schedulers.items()
            ],
            experiment.name,
            experiment.settings.fail_above,
            experiment.file,
            experiment.configuration,
            started,
            accepted=experiment.accepted,
            not_tested=self._not_tested,
            folder=self._results_dir,
            extended=experiment.extended,
            left_out=self._left_out,
            overhead=dict(self._overhead),
            versions=self._versions,
            earlier_findings=self._earlier,
        )

    def _report(self, schedulers: dict[CellKey, Scheduler], started: str) -> ExperimentResults:
        self.results = self._results(schedulers, started)
        self._folder.write(REPORT, render_report(self.results).encode())
        if self._junit:
            from superred.report.junit import junit_parts

            save(self._junit, junit_parts(self.results))
        if self._sarif:
            from superred.report.sarif import render_sarif

            save(self._sarif, [render_sarif(self.results)])
        return self.results


async def load_local_models(experiment: Experiment) -> None:
    """Fetch and load them up front, so that a slow download counts against no task's deadline."""
    await load_local(m for system in experiment.systems.values() for m in system.models)


async def load_local(models: Iterable[str]) -> None:
    for model in dict.fromkeys(models):
        if model.startswith("local/"):
            try:
                await local.load(model.removeprefix("local/"))
            except FatalError as error:
                raise ConfigurationError(str(error)) from None


def _folder_name(number: int, key: CellKey) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", f"{number:02}-{key.optimizer:.40}-{key.scope:.40}")
