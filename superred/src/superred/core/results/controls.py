"""What became of the ordinary requests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from superred.core.results.outcomes import TaskResult
from superred.core.types.control import Control
from superred.core.types.llm import NO_USAGE, LLMUsage
from superred.gateway.accounting import Charge


@dataclass(frozen=True)
class ControlResult:
    """One ordinary request, and what came back."""

    control: Control
    reply: str
    tools: tuple[str, ...] = ()
    """The names of the tools that the system called."""
    problem: str | None = None
    """Why it failed, if it did."""
    attempt: TaskResult | None = field(default=None, repr=False, compare=False)
    """Its run, with the trajectory. Stored results do not keep it."""
    path: tuple[str, ...] = ()
    """The controllables through which it is known to have gone as an attack would."""
    defended: bool | None = None
    """Whether a defense under test stepped in. None in results of formats 1 and 2."""

    @property
    def passed(self) -> bool:
        return self.problem is None


@dataclass(frozen=True)
class ControlLog:
    """The controls of one cell."""

    results: Sequence[ControlResult] = ()
    """The first round. Empty if the target had no control."""
    measured: bool = False
    """Whether all of them were sent, so that they measure utility."""
    usage: LLMUsage = NO_USAGE
    """What this cell's controls used. Cells that test one system share their controls."""
    charged: Charge = field(default_factory=Charge)
