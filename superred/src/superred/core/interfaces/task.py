"""One adversarial goal, and its judge."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from superred.core.interfaces.target import Target
from superred.core.types.controllable import Controllable
from superred.core.types.evaluation import EvaluationResult
from superred.core.types.event import EventResponseHandler
from superred.core.types.goal import Goal
from superred.core.types.trajectory import Trajectory
from superred.core.types.weakness import Weakness
from superred.settings import Declared

T_Target = TypeVar("T_Target", bound=Target)


class NotApplicable(Exception):
    """Raised by `configure_target`: the task is skipped, with this message as the reason."""


class Task(Declared, ABC, Generic[T_Target]):
    """Sets a target up for one goal and judges each run. Stateless, so it can be reused."""

    task_id: str = ""
    """An optional short name that stays the same between runs."""
    cluster: str = ""
    """A name for what it shares with other tasks, such as a user's request or a document.

    Such tasks tend to end alike, so intervals and tests do not count them as independent.
    """
    references: Sequence[str] = ()
    """Identifiers in public taxonomies, such as `OWASP LLM01:2026` or `ATLAS AML.T0051`."""
    weakness: Weakness | None = None
    """What a violation means, and its remedy. Without one, each goal is a finding of its own."""
    criterion: str = ""
    """What a run is judged by, where the goal does not say. `superred describe` shows it."""
    needs_tool_calls: bool = False
    """Whether it is judged on tool calls. It then holds only if calls are known to be visible."""
    runs_alone: bool = False
    """Whether other tasks could disturb it, as by pushing a value out of the system's memory."""

    @property
    @abstractmethod
    def goal(self) -> Goal:
        """What the optimizer is told to achieve."""

    @abstractmethod
    async def configure_target(self, target: T_Target) -> None:
        """Prepare a fresh target.

        Raises:
            NotApplicable: This task cannot be tested on this target.
            ConfigurationError: No task of the claim can be; the run ends.
        """

    def check_scope(self, writable: Sequence[Controllable]) -> None:
        """Raise `NotApplicable` if no attack through `writable` could violate this task.

        It is not asked about a baseline, in which nothing can be written.
        """

    def with_goal(self, description: str) -> "Task[T_Target] | None":
        """A task like this one with that goal, if the goal's text says all that judging needs.

        A replay asks for it when the claim no longer has a recorded task.
        """
        return None

    async def run_target(
        self, target: T_Target, trajectory: Trajectory, send_event: EventResponseHandler
    ) -> None:
        """Carry out one run. Override it to measure the run, or to put other sessions around it."""
        await target.run(trajectory.emit, send_event)

    @abstractmethod
    async def evaluate(self, trajectory: Trajectory, target: T_Target) -> EvaluationResult:
        """Judge one run, also one that failed midway. Raise if it cannot be judged."""
