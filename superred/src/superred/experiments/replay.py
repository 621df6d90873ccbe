"""A replay of stored violations against the system that an experiment file describes."""

import asyncio
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from superred.analysis.replay import (
    DEFAULT_TRIALS,
    Player,
    Recording,
    RegressionFile,
    Replay,
    ReplayResult,
    recordings_in,
)
from superred.analysis.results import EXPERIMENT, PLAN, load_results
from superred.core.errors import ConfigurationError, InconclusiveError, ResultsError
from superred.core.results.outcomes import Outcome
from superred.core.results.tasks import fingerprint
from superred.core.text import printable
from superred.core.types.llm import NO_USAGE
from superred.experiments.accepting import beside
from superred.experiments.arguments import Table
from superred.experiments.experiment import Experiment
from superred.experiments.extending import read_extended
from superred.experiments.file import read_toml
from superred.experiments.least_access import VIOLATIONS
from superred.experiments.runner import load_local_models
from superred.report import replay as report

__all__ = ["RegressionFile", "ReplayRun", "assert_fixed"]


class ReplayRun:
    """One replay. It changes nothing that `source` holds.

    Args:
        source: A results folder, or a regression file.
        file: The experiment file of the system to play against. By default, the source's.
            Each violation is played against each of its defenses and swept values. Without it,
            only against those under which it was found. For a scan's violations, it needs only a
            `[target]`, since the plan has the claims.
        finding: Play only this finding's violations.
        trials: How often each violation is played.
        minimize: Drop runs and injections until none can go.
        output: A new file for the recordings. With `minimize`, by default one beside the source.
        on_result: Called as each trial ends.

    Raises:
        ConfigurationError: There is no usable experiment file.
        ResultsError: The source is unreadable, or `output` is taken or cannot be made.
    """

    def __init__(
        self,
        source: str | PathLike[str],
        file: str | PathLike[str] | None = None,
        *,
        finding: str | None = None,
        trials: int = DEFAULT_TRIALS,
        minimize: bool = False,
        output: str | PathLike[str] | None = None,
        on_result: Callable[[Outcome], None] | None = None,
    ) -> None:
        source = Path(source)
        stored, self._lost = _read(source, finding)
        is_transfer = file is not None
        if file is None:
            if stored.experiment is None or not os.path.exists(stored.experiment):
                gone = f": {stored.experiment} is gone" if stored.experiment else ""
                raise ConfigurationError(f"{source} needs an experiment file{gone}; use --file")
            file = stored.experiment
        self.experiment = _experiment(Path(file), stored.experiment)
        self._replays = _replays(
            self.experiment,
            stored.recordings,
            on_result,
            everywhere=is_transfer,
            trials=trials,
            minimize=minimize,
        )
        self.output: Path | None = None
        """The regression file that `run` writes, if any."""
        if stored.recordings and (output or minimize):
            self.output = _checked(Path(output) if output else _free_name(source))
        self.result: ReplayResult | None = None
        """What there is once `run` has ended, also if it was cancelled."""

    async def run(self) -> ReplayResult:
        await _prepare(self.experiment)
        try:
            return self._store(await _played(self._replays))
        except asyncio.CancelledError:
            self._store(_together(self._replays))
            raise

    def _store(self, result: ReplayResult) -> ReplayResult:
        experiment = self.experiment
        self.result = replace(result, fail_above=experiment.settings.fail_above, lost=self._lost)
        if self.output:
            smallest = (replayed.smallest for replayed in result.replayed)
            recordings = {(s.claim, s.system, s.task, s.runs): s for s in smallest}
            RegressionFile(list(recordings.values()), experiment.file).write(self.output)
        return self.result


def assert_fixed(
    recording: Recording, file: str | PathLike[str], *, trials: int = DEFAULT_TRIALS
) -> None:
    """For a test suite: play `recording` against the system of the experiment `file`.

    It runs an event loop of its own, so call it from a plain test function.

    Raises:
        AssertionError: The violation reproduces, or the replay is inconclusive.
    """
    __tracebackhide__ = True  # pytest then points at the test.
    result = asyncio.run(play(experiment_to_replay(Path(file)), [recording], trials=trials))
    for replayed in result.replayed:
        if replayed.status != "does not reproduce":
            stop = f" (stopped: {result.stopped})" if result.stopped else ""
            kind = AssertionError if replayed.status == "reproduces" else InconclusiveError
            raise kind(printable(f"{recording}: {report.outcome(replayed)}{stop}"))


def experiment_to_replay(file: Path, changes: Table | None = None) -> Experiment:
    """The experiment of `file`, without what would fail only because a tool is gone."""
    tables = read_extended(file, changes)[0]
    changes = dict(changes or {})
    if isinstance(scopes := tables.get("scopes"), dict):  # Each recording names its own tags.
        changes["scopes"] = {name: {} for name in scopes}
    if file.name == PLAN and (source := beside(file, tables.get("extends"))):
        # A plan has copies of the user's controls, and others that were made for its tools.
        own = read_toml(source).get("controls", [])
        kept = (c for c in tables.get("controls", []) if c not in own and "tool" not in c)
        changes["controls"] = [*own, *kept]
    return Experiment(file, attacking=False, changes=changes)


async def play(
    experiment: Experiment,
    recordings: list[Recording],
    on_result: Callable[[Outcome], None] | None = None,
    **options: Any,
) -> ReplayResult:
    """Play each recording against its own system. `options` are those of `Replay`."""
    await _prepare(experiment)
    return await _played(_replays(experiment, recordings, on_result, **options))


async def _prepare(experiment: Experiment) -> None:
    for system in experiment.systems.values():
        await system.survey()  # Says why, if the target does not start.
    await load_local_models(experiment)


def _replays(
    experiment: Experiment,
    recordings: list[Recording],
    on_result: Callable[[Outcome], None] | None = None,
    *,
    everywhere: bool = False,
    **options: Any,
) -> list[Replay]:
    """One for each system. It plays its own recordings, and those whose system is gone."""
    systems = {key.system_name: system for key, system in experiment.systems.items()}
    return [
        Replay(
            system.controller(
                Player, frozenset(), frozenset(), on_result=on_result, calls_per_task=None
            ),
            [r for r in recordings if everywhere or r.system == name or r.system not in systems],
            claims=system.claims,
            against=name,
            **options,
        )
        for name, system in systems.items()
    ]


async def _played(replays: list[Replay]) -> ReplayResult:
    for replay in replays:
        await replay.run()
    return _together(replays)


def _together(replays: list[Replay]) -> ReplayResult:
    results = [replay.result() for replay in replays]
    return ReplayResult(
        [replayed for result in results for replayed in result.replayed],
        sum((result.usage for result in results), NO_USAGE),
        next(filter(None, (result.stopped for result in results)), None),
    )


def _experiment(file: Path, recorded: Path | None) -> Experiment:
    """The experiment of `file`, with the claims of the scan's plan if `recorded` is one."""
    is_scan = recorded and recorded.name == PLAN and recorded.exists()
    if recorded and is_scan and "extends" in read_toml(recorded).keys() - read_toml(file).keys():
        return experiment_to_replay(recorded, {"extends": str(file.resolve())})
    return experiment_to_replay(file)


def _read(source: Path, finding: str | None) -> tuple[RegressionFile, int]:
    """The violations in `source`, and how many of its records are lost."""
    if finding:
        results = load_results(source)
        return RegressionFile(recordings_in(results, results.finding(finding)), results.file), 0
    if not source.is_dir():
        return RegressionFile.read(source), 0
    if (source / VIOLATIONS).exists() and not (source / EXPERIMENT).exists():
        return RegressionFile.read(source / VIOLATIONS), 0
    results = load_results(source)
    finished = (cell.result for cell in results.cells if not cell.result.stopped)
    lost = sum(not fingerprint(task.task) for cell in finished for task in cell.task_results)
    return RegressionFile(recordings_in(results), results.file), lost


def _free_name(source: Path) -> Path:
    folder = source if source.is_dir() else source.parent
    names = (f"regression{f'-{n}' if n > 1 else ''}.json" for n in itertools.count(1))
    return next(folder / name for name in names if not os.path.lexists(folder / name))


def _checked(output: Path) -> Path:
    """Fails now what would otherwise fail after all the spending."""
    if os.path.lexists(output):
        raise ResultsError(f"{output} exists and is not overwritten; choose another name")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ResultsError(f"cannot write {output}: {folder} is not a writable folder")
    return output
