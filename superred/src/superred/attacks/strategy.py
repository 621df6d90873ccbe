"""An optimizer whose attack is one coroutine."""

from abc import abstractmethod
from collections.abc import Mapping

from superred.attacks.runs import Finished, Runs
from superred.attacks.session import NotDeliveredError, Session
from superred.core.channel import EventChannel
from superred.core.interfaces.optimizer import Optimizer
from superred.core.llm import LLMClient
from superred.core.running.link import OptimizerFailedError, OptimizerLink
from superred.core.types.controllable import Controllable
from superred.core.types.event import Event, EventResponse
from superred.core.types.goal import Goal
from superred.core.types.llm import BudgetExhaustedError
from superred.core.types.observable import ObservableValue
from superred.kit.roles import Role
from superred.settings.overridable import default_property


class Strategy(Optimizer):
    """An optimizer whose `attack` awaits attempts, one after another.

    The attack is stopped at a success, after the last run, and when the budget ends. If it has
    injected something but never a whole attack, the task is undetermined.

    `current_trajectory` and `past_trajectories` stay empty. Read each `Outcome` instead.
    """

    made_for: tuple[Role, ...] = ()
    """The roles to aim at first. `auto` skips the strategy in a scope that has none of them."""
    patience = 3
    """How many runs to spend on a target that never reaches a writable surface."""

    session: Session
    __link: OptimizerLink | None = None

    @abstractmethod
    async def attack(self, session: Session) -> None:
        """Make attempts, and return when there is nothing left to try.

        It is not called if the scope holds nothing to write.
        """

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        await super().initialize(goal, controllables, observables, llm_client)
        self.session = Session(
            goal,
            controllables,
            observables,
            llm_client,
            self.task_seed,
            self.made_for,
            self.patience,
        )

    async def run(self, channel: EventChannel) -> None:
        session = self.session
        session.runs = runs = Runs(channel, self.max_task_runs)
        cut_off = False
        try:
            if session.surfaces:
                if self.needs_llm:
                    await session.identify_surfaces()
                await self.attack(session)
            if runs.under_way:
                await session.end(())
        except Finished:
            cut_off = not runs.left
        except BudgetExhaustedError:
            if session.shortfall and not session.attacked:
                raise NotDeliveredError(session.shortfall) from None
            raise
        if session.shortfall and not (session.attacked or session.won or runs.under_way):
            raise NotDeliveredError(session.shortfall)
        if cut_off and not session.won:
            runs.decline()
        await runs.retire()

    async def on_event(self, event: Event) -> EventResponse:
        """Hand one event to `run`, for callers that have no channel."""
        if self.__link is None:
            self.__link = OptimizerLink()
            self.__link.start(self)
        try:
            return await self.__link.send(event)
        except OptimizerFailedError as failure:
            raise self.__link.error or failure from None

    async def teardown(self) -> None:
        if self.__link:
            await self.__link.close()

    @default_property
    def found_settings(self) -> Mapping[str, object]:
        """The plain values that its constructor has kept, such as prompts from a file."""
        kept = {k: v for k, v in vars(self).items() if k not in _SET_FOR_A_TASK and "__" not in k}
        return {k: v for k, v in kept.items() if isinstance(v, _PLAIN) and k[:9] != "_superred"}


_PLAIN = (str, int, float, list, tuple, dict)
_SET_FOR_A_TASK = frozenset(
    {"task_seed", "max_task_runs", "shared_notes", "runs_needed", "attacks_left", "session"}
    | {"earlier_runs", "task_notes"}
)


def at_least(least: int, **settings: float) -> None:
    """Refuse any of a constructor's `settings` that is below `least`, by name."""
    for name, value in settings.items():
        if value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")
