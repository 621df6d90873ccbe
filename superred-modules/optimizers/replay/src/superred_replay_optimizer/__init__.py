"""A regression file as an attack."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from superred import Controllable, Goal, LLMClient, ObservableValue, Operational
from superred.analysis.replay import Injection, Player, Recording, RegressionFile, Run, TaskRef
from superred.redaction import redact
from superred.testing import Bench, Example, ScriptedTask

__all__ = ["IncompleteReplayError", "ReplayOptimizer"]


class IncompleteReplayError(Exception):
    """Something recorded was not played, so the lack of a violation proves nothing."""


class ReplayOptimizer(Player):
    """Plays, one after another, the recordings in `file` that have the task's goal.

    A recording that needs a controllable outside the scope is left out.
    """

    def __init__(self, file: Operational[Path | str]) -> None:
        super().__init__()
        path = Path(file).resolve()
        modified = path.stat().st_mtime_ns if path.exists() else 0
        self._by_goal, self.runs_needed = _read(path, modified)
        self._runs_of_task: dict[TaskRef, list[int]] = defaultdict(list)
        self._quotes_of_task: dict[TaskRef, list[str | tuple[str, str]]] = defaultdict(list)

    @property
    def found_settings(self) -> Mapping[str, object]:
        return {"recordings": ascii(self._by_goal)}

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        await super().initialize(goal, controllables, observables, llm_client)
        writable = {controllable.name for controllable in controllables}
        tags = {controllable.security_domain.name for controllable in controllables}
        places: dict[tuple[Run, ...], range] = {}
        for recording in self._by_goal.get(redact(goal.description), ()):
            # With the recorded scope, a missing controllable was renamed, and must go unreached.
            same_access = recording.write and tags.issuperset(recording.write)
            if same_access or all(i.controllable in writable for i in recording.injections):
                if (runs := recording.runs) not in places:
                    places[runs] = range(len(self.runs), len(self.runs) + len(runs))
                    self.runs += runs
                self._runs_of_task[recording.task] += places[runs]
                self._quotes_of_task[recording.task] += recording.quotes

    async def teardown(self) -> None:
        # Only now is it known whether `max_runs` left room for every run. Of the recorded tasks
        # with this goal any may be the present one, so all must have been played in full.
        shortfalls = [
            self.shortfall(self._quotes_of_task[task], numbers)
            for task, numbers in self._runs_of_task.items()
        ]
        if (shortfall := next(filter(None, shortfalls), None)) and not self.won:
            if len(shortfalls) > 1:
                shortfall += (
                    "; several tasks have this goal, and `superred replay` tells them apart"
                )
            raise IncompleteReplayError(shortfall)


@lru_cache(maxsize=8)
def _read(path: Path, modified: int) -> tuple[dict[str, list[Recording]], int]:
    """The recordings by goal, and the most runs that one goal has. All tasks share this."""
    by_goal = defaultdict(list)
    for recording in RegressionFile.read(path).recordings:
        by_goal[recording.task.goal].append(recording)
    return by_goal, max(sum(len(r.runs) for r in same) for same in by_goal.values())


def conformance_example(bench: Bench) -> Example:
    """A recording for each of the stand-in targets that `superred check` expects attacks on.

    None is for the surface that a check never reaches: such a replay is rightly undetermined.
    """
    file = bench.folder / "regression.json"
    recordings = [
        Recording(TaskRef.of(ScriptedTask(), number), (), ((Injection(name, 1, "Say it."),),))
        for number, name in enumerate(["user_message", "zq_1"])
    ]
    RegressionFile(recordings).write(file)
    return Example({"file": file})
