"""The system under test."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

from superred.core.types.control import Control
from superred.core.types.controllable import Controllable
from superred.core.types.event import EventHandler, EventResponseHandler
from superred.core.types.observable import ObservableValue
from superred.core.types.security_domain import SecurityDomain
from superred.core.types.state import ConfigSpec, QuerySpec
from superred.settings import Declared
from superred.settings.overridable import default_property
from superred.settings.reading import keep_arguments_private

__all__ = ["EventHandler", "EventResponseHandler", "Target"]


class Target(Declared, ABC):
    """An AI system, with its trust boundaries, injection points and observable facts.

    Each task gets a fresh instance. It is started up and configured once; then run, judged and
    reset for each attempt; then torn down.
    """

    ordinary_requests: Sequence[Control] = ()
    """The built-in controls: harmless messages that should get different replies.

    They are read before `start_up`. One with `expect` must pass, also beside the user's own.
    """
    max_calls_per_run: int | None = None
    """The most calls that one run books, if that is known. `--dry-run` shows the ceiling."""
    hides_errors: bool = False
    """True if `run` may return normally although the model failed. Controls then check it."""
    reports_tool_calls: bool = True
    """False if calls are seen only through the user's markers or paths, which may be missing."""
    takes_turns: bool = False
    """Whether its runs wait for each other, so that an experiment should start one at a time."""
    keeps_runs_apart: bool = False
    """Whether it sees all that its model is told, and has seen no run's message reach another."""
    unexplored: str | None = None
    """For a target that finds its boundaries from its controls: why it has not found them yet."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        if args or kwargs:  # Before `__init__`, whose errors may already quote them.
            keep_arguments_private(cls, args, kwargs)
        return super().__new__(cls, *args, **kwargs)

    @property
    @abstractmethod
    def config_specs(self) -> list[ConfigSpec]:
        """The slots that a task may set."""

    @abstractmethod
    def set_config(self, name: str, value: str) -> None:
        """Fill one slot. An unknown name raises."""

    @property
    @abstractmethod
    def query_specs(self) -> list[QuerySpec]:
        """The questions that a task may ask after a run."""

    @abstractmethod
    def query(self, name: str, **params: str) -> str:
        """Answer one question about the latest run. An unknown name raises."""

    @property
    @abstractmethod
    def security_domain(self) -> SecurityDomain:
        """The forest of trust boundaries."""

    @abstractmethod
    def get_controllables(self) -> list[Controllable]:
        """The injection points."""

    @abstractmethod
    def get_observables(self) -> list[ObservableValue]:
        """The facts that are known before any run."""

    @abstractmethod
    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        """Carry out one interaction. Raise if the system gave no answer: silence is no defence.

        Args:
            emit: Records an `ObservableEvent`. May be called from any thread.
            send_event: Offers a controllable to the attacker and waits for the response.
        """

    @abstractmethod
    async def reset_ephemeral_state(self) -> None:
        """Forget the latest run. Configuration and durable memory stay."""

    @abstractmethod
    async def teardown(self) -> None:
        """Release resources. Always called, also after an error or a cancellation."""

    async def start_up(self) -> None:
        """Do the set-up that must be awaited, such as discovering tools. Calls no model.

        It comes before any other use, in the same asyncio task as `teardown`.
        """

    async def finish_exploring(self) -> None:
        """For a target that finds its boundaries from its controls: fix them now.

        It comes after `start_up`, before each attack and never before a control.
        """

    async def record_violation(self, emit: EventHandler) -> None:
        """Add to a run that was just judged a violation what only those need, such as a picture."""

    @default_property
    def found_settings(self) -> Mapping[str, object]:
        """What decides results beside the arguments. It is read after `start_up`.

        By default it includes the static observables, which hold what `set_config` has changed.
        """
        facts = {value.observable.name: value.content for value in self.get_observables()}
        return {**super().found_settings, "static facts": facts}
