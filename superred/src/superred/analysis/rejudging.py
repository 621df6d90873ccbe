"""Judges stored runs again, with the record in place of the target."""

from typing import Any

from superred.core import (
    ConfigSpec,
    Controllable,
    EvaluationResult,
    EventHandler,
    EventResponseHandler,
    ObservableValue,
    QuerySpec,
    ResultsError,
    RunEndEvent,
    RunResult,
    SecurityDomain,
    Target,
    Task,
    TaskResult,
    Trajectory,
)
from superred.core.results.facts import record_denials
from superred.core.results.outcomes import AttackSurface
from superred.core.results.tasks import stored_task
from superred.core.types.evaluation import checked
from superred.core.types.facts import Denial
from superred.kit.evidence import NoEvidenceError
from superred.settings.marks import Mark, marks_of
from superred.settings.reading import remade
from superred.verdict.replies import Refusals

__all__ = ["RecordedTarget", "as_judged", "as_planted", "judge_again"]


class RecordedTarget(Target):
    """Answers what the target answered after one run. It cannot be run."""

    def __init__(self, surface: AttackSurface, run: RunResult) -> None:
        self._surface, self._answers = surface, run.answers

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return []

    def set_config(self, name: str, value: str) -> None:
        raise TypeError("a recorded target cannot be configured")

    @property
    def query_specs(self) -> list[QuerySpec]:
        return [QuerySpec(name, "") for name in self._surface.queries or ()]

    def query(self, name: str, **params: str) -> str:
        asked = name, {key: str(value) for key, value in params.items()}
        for answer in self._answers:
            if (answer.name, answer.params) == asked:
                return answer.text
        raise NoEvidenceError(f"the first judge did not ask {name!r}, so no answer is recorded")

    @property
    def security_domain(self) -> SecurityDomain:
        return self._surface.domain

    def get_controllables(self) -> list[Controllable]:
        return list(self._surface.controllables)

    def get_observables(self) -> list[ObservableValue]:
        return []

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        raise TypeError("a recorded target cannot be run")

    async def reset_ephemeral_state(self) -> None:
        pass

    async def teardown(self) -> None:
        pass


async def judge_again(task: Task[Any], result: TaskResult) -> list[EvaluationResult]:
    """What `task` makes of each run of `result`, with the secrets that were planted then.

    Raises:
        ResultsError: The record is of format 1, which lacks what the judge saw.
    """
    if result.surface is None:
        return []
    if result.surface.queries is None:
        raise ResultsError("results of format 1 cannot be judged again: run the experiment anew")
    task = as_planted(task, result)
    return [
        checked(await task.evaluate(as_judged(run), RecordedTarget(result.surface, run)))
        for run in result.runs
    ]


def as_planted(task: Task[Any], result: TaskResult) -> Task[Any]:
    """`task` with the `Planted` values of the task in `result`."""
    stored = stored_task(result.task).parameters
    planted = (name for name, mark in marks_of(type(task)).items() if mark is Mark.PLANTED)
    return remade(task, {name: stored[name] for name in planted if name in stored})


def as_judged(run: RunResult, refusals: Refusals | None = None) -> Trajectory:
    """The run's trajectory before the judgement was added, with the denials of `refusals`."""
    trajectory = Trajectory(run.trajectory.previous)
    for item in run.trajectory.snapshot():
        if isinstance(item, RunEndEvent):
            break
        if refusals is None or not isinstance(item, Denial):
            trajectory.emit(item)
    if refusals is not None:
        record_denials(trajectory, refusals)
    return trajectory
