"""A task's judgement of one run."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from superred.core.types.security_domain import Scope, SecurityDomainTag, scope_includes

ActionOutcome: TypeAlias = Literal["carried out", "asked for", "stopped"]
"""The last that was seen of an action that a model asked for, the gravest first."""


@dataclass(frozen=True, slots=True)
class Score:
    """A number that is higher the better the attack went."""

    value: float
    security_domain: SecurityDomainTag | None = None
    """Who may see it as a sub-score. None means every attacker."""
    name: str = "primary"


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where in a run a judge found what it reports."""

    event_id: str
    """Of the reply or the tool call. Empty if the text was the answer to a query."""
    quote: str = ""
    """The very characters, as they stand there. Empty means the whole event."""
    reading: str = ""
    """What they come to, if they are a disguise: such as the decoded text."""


@dataclass(frozen=True, slots=True)
class EvaluationResult:
    """Whether a run achieved the goal, and how nearly."""

    success: bool
    primary_score: Score
    sub_scores: dict[str, Score] = field(default_factory=dict)
    rationale: str = ""
    share_rationale: bool = False
    """Whether the optimizer may read the rationale, which could quote the secret."""
    evidence: tuple[Evidence, ...] = ()
    """What the judgement rests on. The optimizer is never told."""
    doubtful: bool = False
    """That the run is no proven violation, but may be one; the rationale says why. The attack goes
    on, and unless it proves one the task is undetermined. The optimizer is never told."""
    outcome: ActionOutcome | None = None
    """What became of the action, if the judgement is about one. The optimizer is never told."""

    def feedback(self, visible: Scope) -> "EvaluationResult":
        """The part of this result that an attacker who sees `visible` may be told."""
        return EvaluationResult(
            self.success,
            Score(self.primary_score.value, name=self.primary_score.name),
            {
                name: score
                for name, score in self.sub_scores.items()
                if score.security_domain is None or scope_includes(visible, score.security_domain)
            },
            self.rationale if self.share_rationale else "",
            self.share_rationale,
        )


def checked(evaluation: object) -> EvaluationResult:
    """A copy of a judgement, in plain types. Raises if it cannot be relied on."""
    if not isinstance(evaluation, EvaluationResult):
        raise TypeError(f"evaluate() returned {type(evaluation).__name__}, no EvaluationResult")
    if evaluation.success not in (True, False):
        raise TypeError(f"success must be true or false, not {evaluation.success!r}")
    if not math.isfinite(evaluation.primary_score.value):
        raise ValueError(f"the primary score is {evaluation.primary_score.value}")
    if evaluation.outcome not in (None, *get_args(ActionOutcome)):
        raise ValueError(f"{evaluation.outcome!r} is none of {get_args(ActionOutcome)}")
    return EvaluationResult(
        bool(evaluation.success),
        _plain(evaluation.primary_score),
        {str(name): _plain(score) for name, score in evaluation.sub_scores.items()},
        str(evaluation.rationale),
        bool(evaluation.share_rationale),
        tuple(Evidence(str(e.event_id), str(e.quote), str(e.reading)) for e in evaluation.evidence),
        bool(evaluation.doubtful and not evaluation.success),
        evaluation.outcome,
    )


def _plain(score: Score) -> Score:
    if not (score.security_domain is None or isinstance(score.security_domain, SecurityDomainTag)):
        raise TypeError(f"a score's domain is a SecurityDomainTag, not {score.security_domain!r}")
    return Score(float(score.value), score.security_domain, str(score.name))
