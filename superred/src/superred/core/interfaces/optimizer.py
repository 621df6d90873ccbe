"""The attacker."""

from abc import ABC, abstractmethod
from typing import Any

from superred.core.channel import EventChannel, EventEnvelope
from superred.core.llm import LLMClient
from superred.core.types.controllable import Controllable
from superred.core.types.event import Event, EventResponse
from superred.core.types.events import RunEndEvent, RunStartEvent
from superred.core.types.goal import Goal
from superred.core.types.observable import ObservableValue
from superred.core.types.trajectory import ReadableTrajectory
from superred.settings import Declared


class Optimizer(Declared, ABC):
    """An attack strategy. Each task gets a fresh instance, which runs as its own asyncio task."""

    needs_llm: bool = False
    """True if it needs an attacker model. An experiment without one is refused at the start."""
    task_seed: int = 0
    """Set before `initialize`: differs between tasks and repeats, and is the same on a rerun."""
    max_task_runs: int = 100
    """Set before `initialize`: how many runs the task has at most."""
    runs_needed: int | None = None
    """How many runs a fixed list of attacks needs. It raises the default limit on runs.

    `--dry-run` reads it before `initialize`, as the runs for each writable controllable.
    """
    attacks_left: int = 0
    """How many attacks of a fixed list are still unplayed. Results report any that are left."""
    learns: bool = False
    """Whether it carries what it learns from task to task. Results say so."""
    shared_notes: dict[str, Any] | None = None
    """Set before `initialize` if it `learns`: one dict for all the tasks of a cell and repeat."""
    earlier_runs: int = 0
    """Set before `initialize` in a scan: how many runs have already tested the same weakness."""
    task_notes: dict[str, Any] | None = None
    """Set before `initialize` in a scan, which may come back to a task: one dict for each task."""

    # Defaults on the class, so that a subclass need not call `__init__`.
    __llm = LLMClient(None)
    __current: ReadableTrajectory | None = None
    __past: tuple[ReadableTrajectory, ...] = ()

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        """Learn the task and the access granted. Subclasses call this through `super()`.

        Args:
            goal: What to achieve.
            controllables: The injection points that may be written.
            observables: The static facts that may be read.
            llm_client: The attacker's model, with this task's budget.
        """
        self.__llm = llm_client

    @abstractmethod
    async def on_event(self, event: Event) -> EventResponse:
        """Answer one event: the start of a run, a controllable, or the end of a run."""

    async def run(self, channel: EventChannel) -> None:
        """Answer events one by one until the channel closes. Override to consume them otherwise."""
        while envelope := await channel.receive():
            await self._dispatch(envelope)

    async def teardown(self) -> None:
        """Release resources. Always called, also after an error or a cancellation."""

    async def _dispatch(self, envelope: EventEnvelope) -> None:
        """Answer `envelope` with `on_event`, or pass on its error, and track the trajectories."""
        event = envelope.event
        if isinstance(event, RunStartEvent):
            self.__current = event.trajectory
        try:
            response = await self.on_event(event)
        except Exception as error:
            envelope.reject(error)
            return
        if isinstance(event, RunEndEvent) and self.__current is not None:
            self.__past, self.__current = (*self.__past, self.__current), None
        envelope.respond(response)

    @property
    def llm(self) -> LLMClient:
        """The attacker's model."""
        return self.__llm

    @property
    def current_trajectory(self) -> ReadableTrajectory | None:
        """What is visible of the run under way; None between runs."""
        return self.__current

    @property
    def past_trajectories(self) -> list[ReadableTrajectory]:
        """What was visible of each finished run of this task."""
        return list(self.__past)
