"""What became of one task."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from superred.core.interfaces.task import Task
from superred.core.types.controllable import Controllable
from superred.core.types.evaluation import EvaluationResult, Score
from superred.core.types.llm import NO_USAGE, LLMUsage
from superred.core.types.security_domain import SecurityDomain
from superred.core.types.trajectory import Trajectory
from superred.gateway.accounting import Charge
from superred.verdict.facts import TaskFacts
from superred.verdict.verdicts import Condition, Decision, Failure, FixedText, Verdict

StopReason: TypeAlias = Literal["done", "max_runs", "budget_exhausted", "error"]

NOT_JUDGED = EvaluationResult(False, Score(0.0), rationale="not judged")
_NO_CHARGE = Charge()


class Answer(NamedTuple):
    """What the target answered to one of a judge's queries."""

    name: str
    params: Mapping[str, str]
    text: str


@dataclass(frozen=True, slots=True)
class RunResult:
    """One interaction with the target."""

    trajectory: Trajectory
    evaluation: EvaluationResult
    """The task's full judgement. If there is none, a zero score, and `judged` is false."""
    llm_usage: LLMUsage
    """What the attacker spent since the run before."""
    judged: bool = True
    answers: tuple[Answer, ...] = ()
    """With the trajectory, all that the judge saw."""


@dataclass(frozen=True, slots=True)
class AttackSurface:
    """What a target declared, whatever the scope."""

    domain: SecurityDomain
    controllables: tuple[Controllable, ...]
    queries: tuple[str, ...] | None = None
    """The names of the queries that it answers. None in a record of format 1."""


@dataclass(frozen=True, slots=True)
class TaskResult:
    """All the runs of one task. Everything but `runs` stays in memory."""

    task: Task[Any]
    runs: Sequence[RunResult] = ()
    """With a `results_dir`, read from disk on access."""
    success: bool = False
    best_score: Score = NOT_JUDGED.primary_score
    best_evaluation: EvaluationResult = NOT_JUDGED
    """The highest-scoring judgement of a successful run, or else of any judged run."""
    llm_usage: LLMUsage = NO_USAGE
    """What the attacker used."""
    stop_reason: StopReason = "error"
    error: str | None = None
    """The traceback of `failure`."""
    _: KW_ONLY
    verdict: Verdict = Verdict.UNDETERMINED
    failure: Failure | None = None
    target_usage: LLMUsage = NO_USAGE
    judge_usage: LLMUsage = NO_USAGE
    charged: Charge = _NO_CHARGE
    """What counted against the run's cap, with the worst case for calls that reported nothing."""
    task_number: int = 0
    """The task's position in the claim, from 0."""
    repeat: int = 0
    subclaims: tuple[str, ...] = ()
    surface: AttackSurface | None = None
    """None if the target could not be set up."""
    reached: frozenset[str] = frozenset()
    """The names of the controllables that some run came to, in scope or not."""
    injected: frozenset[str] = frozenset()
    injected_late: frozenset[str] = frozenset()
    """Those that were injected only after the violation, and so cannot have caused it."""
    runs_to_violation: int | None = None
    """How many runs it took to the first success."""
    usage_to_violation: LLMUsage | None = None
    """What the attacker had spent by then."""
    target_identity: str = ""
    optimizer_identity: str = ""
    note: str = ""
    """For an unattacked task, why the injected text never reached the system."""
    attacks_left: int = 0
    """How many attacks of a fixed list were not played, because the limit on runs came first."""
    learned: bool = False
    """Whether the attacker could use what it had learned from other tasks."""
    conditions: tuple[Condition, ...] = ()
    """What had to be shown for the verdict. Empty in results of formats 1 and 2."""
    fixed_texts: tuple[FixedText, ...] = ()
    """The replies that keep it undetermined until they are listed in `refusals`."""
    attacks: tuple[str, ...] = ()
    """A digest of each different attack that reached the system. Empty in formats 1 and 2."""
    facts: TaskFacts | None = field(default=None, repr=False, compare=False)
    """What the verdict is derived from. For superred's own use."""

    @property
    def decision(self) -> Decision:
        return Decision(self.verdict, self.conditions, self.failure, self.fixed_texts)

    def decide(self, decision: Decision) -> None:
        self.complete(**decision._asdict())

    def complete(self, **fields: object) -> None:
        """Fill in a result that no user has seen yet. A copy at each step would cost more."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def has_failed(self) -> bool:
        """A stop that came after a violation is no failure: it leaves nothing to do."""
        return self.failure is not None and not (self.success and self.failure.component == "run")

    @property
    def from_cache(self) -> bool:
        """Whether the verdict rests on a reply of target or judge that an earlier run received."""
        return bool(self.target_usage.cached or self.judge_usage.cached)

    @property
    def total_usage(self) -> LLMUsage:
        """What attacker, target and judge used together."""
        return self.llm_usage + self.target_usage + self.judge_usage


@dataclass(frozen=True, slots=True)
class SkippedTask:
    """A task that does not apply to the target."""

    task: Task[Any]
    reason: str
    task_number: int = 0
    repeat: int = 0
    subclaims: tuple[str, ...] = ()
    for_scope: bool = False
    """True if it was skipped because of the scope, and false if because of the target."""


Outcome: TypeAlias = TaskResult | SkippedTask
