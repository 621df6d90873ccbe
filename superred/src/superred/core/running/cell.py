"""What the watch may do to the cell that it acts for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from superred.core.results.controls import ControlResult
from superred.core.results.job import Position
from superred.core.results.outcomes import TaskResult
from superred.core.running.controls import ControlTask
from superred.core.verdicts import Failure, Verdict


class Cell(Protocol):
    """The cell on whose behalf the watch acts."""

    async def send(self, control: ControlTask) -> ControlResult | None:
        """The control's result; None if the run has stopped."""

    def revise(self, place: Position, change: Callable[[TaskResult], TaskResult]) -> None:
        """Change a result that the cell has already kept."""

    async def retry(self, place: Position) -> TaskResult | None:
        """Run a task again, on the controls' account. None if the run has stopped."""


def undetermined(result: TaskResult, failure: Failure) -> TaskResult:
    return (
        result if result.success else replace(result, verdict=Verdict.UNDETERMINED, failure=failure)
    )


def replaced_by(new: TaskResult, old: TaskResult) -> TaskResult:
    """The new result with the old one's costs, since its own are on the controls' account."""
    costs = ("llm_usage", "target_usage", "judge_usage", "charged")
    return replace(new, **{name: getattr(old, name) for name in costs})
