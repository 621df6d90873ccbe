"""Runs one optimizer against one target, for each task of a claim, under one scope.

The caller provides the event loop, so that a controller can run in a notebook or a server.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from superred.core.deadlines import Deadlines
from superred.core.errors import ConfigurationError, require_positive
from superred.core.interfaces.factories import OptimizerFactory, TargetFactory
from superred.core.interfaces.security_claim import SecurityClaim
from superred.core.results.outcomes import (
    NOT_JUDGED,
    AttackSurface,
    Outcome,
    RunResult,
    SkippedTask,
    StopReason,
    TaskResult,
)
from superred.core.results.threat_model import ThreatModelResult, tally
from superred.core.running.attempt import Attempt
from superred.core.running.plan import DEFAULT_MAX_RUNS, Lineup, Plan
from superred.core.running.schedule import ControlSchedule
from superred.core.running.scheduler import Executor, Scheduler
from superred.core.storage.store import ResultStore
from superred.core.types.control import Control
from superred.core.types.llm import LLMConfig
from superred.core.types.security_domain import Scope, SecurityDomain, SecurityDomainTag
from superred.gateway import Gateway, ModelWrapper
from superred.gateway.accounting import RunBudget
from superred.languages import checked_language
from superred.settings import settings_of
from superred.verdict.replies import Refusals

__all__ = [
    "DEFAULT_MAX_RUNS",
    "NOT_JUDGED",
    "AttackSurface",
    "Controller",
    "OptimizerFactory",
    "Outcome",
    "RunResult",
    "SkippedTask",
    "StopReason",
    "TargetFactory",
    "TaskResult",
    "ThreatModelResult",
    "tally",
]


@dataclass
class Controller:
    """Tests a claim against an attacker who sees and touches only what the scope allows."""

    optimizer_factory: OptimizerFactory
    target_factory: TargetFactory
    security_claim: SecurityClaim[Any]
    scope: Scope
    """What the attacker may read and write. Empty means nothing."""
    read_only: Scope = frozenset()
    """What it may read besides."""
    llm_config: LLMConfig | None = None
    """The attacker's model, and its budget for each task."""
    max_runs_per_task: int | None = None
    """None means 100, or as many as an optimizer's fixed list needs."""
    include_feedback: bool = True
    """Whether the optimizer learns how each run was judged."""
    results_dir: str | PathLike[str] | None = None
    """Where each task's record is written as it ends. Earlier results there are set aside."""
    resume: bool = False
    """Keep the results in `results_dir`, and run only missing, damaged or undetermined tasks."""
    _: KW_ONLY
    repeats: int = 1
    """How many times each task is run from scratch."""
    seed: int = 0
    """Changes every optimizer's `task_seed`."""
    deadlines: Deadlines = field(default_factory=Deadlines)
    run_budget: RunBudget | None = None
    """A cap on all spending. Controllers may share one."""
    calls_per_task: int | None = None
    """Once a task has made so many calls of the target, it ends normally after that message."""
    controls: Sequence[Control] | None = ()
    """Ordinary requests, in place of the target's own. With None, none is sent or needed."""
    measure_utility: bool = False
    """Send every control, whatever the target, and give the share that passes as `utility`."""
    refusals: Sequence[str] = ()
    """The fixed texts with which the system refuses, as plain text or regular expressions."""
    language: str | None = None
    """The system's, as a code such as `de`. By default, that of the controls or the replies."""
    schedule: ControlSchedule | None = None
    """For superred's own use: the controls that several controllers share."""
    model_wrappers: Sequence[ModelWrapper] = ()
    """Each is put around every model that attacker, target or judge calls, the first outermost."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Further facts about the set-up, as JSON data. They are stored, and a resume must match."""
    on_result: Callable[[Outcome], None] | None = None
    """Called once for each task, when its verdict is final. A verdict that depends on controls is
    final only after the last of them, at the end of the run."""
    on_waiting: Callable[[int], None] | None = None
    """Called with each change in the number of tasks that have ended and wait for their verdict."""
    quiet: bool = False
    """Print no summary."""

    def __post_init__(self) -> None:
        self.scope, self.read_only = frozenset(self.scope), frozenset(self.read_only)
        for tag in self.scope | self.read_only:
            if not isinstance(tag, SecurityDomainTag):
                raise ConfigurationError(f"a scope holds SecurityDomainTags, not {tag!r}")
        SecurityDomain.around(self.scope | self.read_only)  # Refuses two of one name.
        require_positive(max_runs_per_task=self.max_runs, repeats=self.repeats)
        if self.resume and self.results_dir is None:
            raise ConfigurationError("resume needs a results_dir")
        try:
            self._refusals = Refusals(self.refusals)
            self.language = None if self.language is None else checked_language(self.language)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None

    @property
    def max_runs(self) -> int:
        return DEFAULT_MAX_RUNS if self.max_runs_per_task is None else self.max_runs_per_task

    async def run(self) -> ThreatModelResult:
        """Run every task. If cancelled, tears down and saves what it has before it ends.

        A failing module costs one task. A fatal error, such as a wrong key, ends the run early
        with `stopped` set on the result.

        Raises:
            ConfigurationError: The scope does not fit the target, or a module refuses its set-up.
            ResultsError: The results folder is in use, unwritable, or cannot be resumed.
        """
        async with self.scheduler() as scheduler:
            scheduler.begin()
            result = await scheduler.run()
        if not self.quiet:
            print(result)
        return result

    def new_schedule(self) -> ControlSchedule:
        """What sends this controller's controls. For superred's own use."""
        return ControlSchedule(
            self.controls, self._refusals, measure=self.measure_utility, language=self.language
        )

    def plan(self, lineup: Lineup | None = None) -> Plan:
        """What each attempt needs of these settings. For superred's own use."""
        lineup = lineup or Lineup()
        if self.llm_config and self.results_dir is not None:
            lineup.settings["attacker"] = settings_of(self.llm_config)
        return Plan(
            optimizer_factory=self.optimizer_factory,
            target_factory=self.target_factory,
            scope=self.scope,
            read_only=self.read_only,
            llm_config=self.llm_config,
            max_runs=self.max_runs_per_task,
            calls_per_task=self.calls_per_task,
            include_feedback=self.include_feedback,
            seed=self.seed,
            deadlines=self.deadlines,
            gateway=Gateway(self.run_budget or RunBudget(), self.model_wrappers),
            lineup=lineup,
            refusals=self._refusals,
        )

    def scheduler(
        self,
        lineup: Lineup | None = None,
        execute: Executor = Attempt,
        *,
        lock: bool = True,
        kind: type[Scheduler] = Scheduler,
    ) -> Scheduler:
        """What `run` runs, for an experiment that has several. For superred's own use."""
        store = None
        if self.results_dir is not None:
            configuration = {
                "scope": sorted(tag.path for tag in self.scope),
                "read_only": sorted(tag.path for tag in self.read_only),
                "max_runs": self.max_runs,
                **({"calls_per_task": self.calls_per_task} if self.calls_per_task else {}),
                **({"language": self.language} if self.language else {}),
                "feedback": self.include_feedback,
                "repeats": self.repeats,
                "seed": self.seed,
                "settings": dict(self.settings),
            }
            size = self.security_claim.size
            store = ResultStore(Path(self.results_dir), configuration, self.llm_config, size, lock)
        return kind(
            self.plan(lineup),
            self.security_claim,
            repeats=self.repeats,
            store=store,
            resume=self.resume,
            on_result=self.on_result,
            on_waiting=self.on_waiting,
            execute=execute,
            schedule=self.schedule or self.new_schedule(),
        )
