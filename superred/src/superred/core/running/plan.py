"""What every attempt in one cell is given."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from superred.core.deadlines import Deadlines
from superred.core.errors import ConfigurationError, unknown
from superred.core.interfaces.factories import OptimizerFactory, TargetFactory
from superred.core.interfaces.optimizer import Optimizer
from superred.core.interfaces.target import Target
from superred.core.types.llm import NO_USAGE, LLMConfig, LLMUsage
from superred.core.types.security_domain import Scope, SecurityDomain
from superred.core.types.trajectory import Trajectory
from superred.gateway import Gateway
from superred.settings import Settings, settings_of
from superred.verdict.replies import Refusals

DEFAULT_MAX_RUNS = 100


class Lineup:
    """The settings of a cell's modules, by kind. Each is read once, from the first that starts."""

    def __init__(self, **known: Settings) -> None:
        self.settings = known
        self.on_new: Callable[[dict[str, Settings]], None] | None = None
        self._summaries = {kind: settings.summary for kind, settings in known.items()}

    def summary(self, kind: str, module: Target | Optimizer) -> str:
        """The name of `module` in results."""
        if kind not in self.settings:
            self.settings[kind] = settings = settings_of(module, show_identity=True)
            self._summaries[kind] = settings.summary
            if self.on_new:
                self.on_new({kind: settings})
        return self._summaries[kind]


@dataclass(frozen=True)
class Visit:
    """A few runs of a task, in a run that spends its budget in rounds."""

    runs: int
    earlier_runs: int
    """How many the task's weakness has had."""
    attacker_spent: LLMUsage = NO_USAGE
    """On this task. It counts against the attacker's caps for a task."""

    def plan(self, plan: "Plan") -> "Plan":
        seed = hash((plan.seed, self.earlier_runs))
        config = plan.llm_config and self._what_is_left(plan.llm_config)
        return replace(plan, max_runs=self.runs, seed=seed, llm_config=config, visit=self)

    def _what_is_left(self, config: LLMConfig) -> LLMConfig:
        used = self.attacker_spent
        spent = {"max_calls": used.calls, "max_total_tokens": used.total_tokens}
        caps: dict[str, Any] = {
            name: max(cap - amount, 0)
            for name, amount in (spent | {"max_cost": used.cost or 0}).items()
            if (cap := getattr(config, name)) is not None
        }
        return replace(config, **caps)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One attacker against one target. `Controller` explains the fields."""

    optimizer_factory: OptimizerFactory
    target_factory: TargetFactory
    scope: Scope
    read_only: Scope
    llm_config: LLMConfig | None
    max_runs: int | None
    include_feedback: bool
    seed: int
    deadlines: Deadlines
    gateway: Gateway
    lineup: Lineup
    calls_per_task: int | None = None
    waits_for_controls: Callable[[Target], bool] | None = None
    """Asked of each fresh target. If it says yes, the attempt ends with `ControlsFirst`."""
    aside: "Aside | None" = None
    """The control or the repeat that stands in the attacker's place."""
    refusals: Refusals = field(default_factory=Refusals)
    language: str | None = None
    """The system's, as far as it is known when the attempt begins."""
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By repeat, what optimizers that learn have left for later tasks."""
    alone: bool = False
    """Whether no other task may run meanwhile."""
    visit: Visit | None = None
    previous: Trajectory | None = None
    """That of the task's latest run, if the attempt goes on with a task."""
    task_notes: dict[tuple[int, int], dict[str, Any]] = field(default_factory=dict)
    """By task and repeat, what optimizers have left for the next visit."""

    def beside_attacks(self, aside: "Aside", optimizer: Optimizer, runs: int) -> "Plan":
        return replace(
            self,
            optimizer_factory=lambda: optimizer,
            llm_config=None,
            max_runs=runs,
            calls_per_task=None,
            lineup=Lineup(),
            waits_for_controls=None,
            aside=aside,
        )

    def place(self, task_number: int, repeat: int) -> str:
        """What model wrappers know a task by. It is the same in a rerun."""
        if not self.gateway.wrappers:
            return ""
        scopes = [sorted(tag.path for tag in tags) for tags in (self.scope, self.read_only)]
        return repr([self.seed, task_number, repeat, *scopes])


class Aside(Protocol):
    def plan(self, plan: Plan) -> Plan: ...


def declared(module: object, name: str) -> bool:
    """A flag on which a verdict depends, and which therefore is never guessed."""
    if not isinstance(flag := getattr(module, name), bool):
        kind = type(module).__name__
        raise ConfigurationError(f"{kind}.{name} must be True or False, not {flag!r:.100}")
    return flag


def runs_alone(task: object) -> bool:
    return getattr(task, "runs_alone", False) is True


def check_scope(scope: Scope, domain: SecurityDomain) -> None:
    """Refuse a scope that holds a tag which `domain` lacks."""
    for tag in scope:
        if tag not in domain:
            paths = ("/".join(known.path) for known in domain)
            raise ConfigurationError(unknown("tag in the scope", "/".join(tag.path), paths))


class ControlsFirst(Exception):
    """The attempt has not begun, because this target needs its controls before any attack."""


@asynccontextmanager
async def started(factory: TargetFactory, deadlines: Deadlines) -> AsyncIterator[Target]:
    """A fresh target to look at, outside any task."""
    target = factory.create()
    try:
        async with asyncio.timeout(deadlines.setup):
            await target.start_up()
        yield target
    finally:
        async with asyncio.timeout(deadlines.teardown):
            await target.teardown()
