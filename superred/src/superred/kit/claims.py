"""For claim authors: the steps that claims which are judged from evidence have in common."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from superred.core import (
    Controllable,
    ControllableInjection,
    EvaluationResult,
    Evidence,
    NotApplicable,
    Score,
    SecurityClaim,
    Target,
    Task,
    Trajectory,
)
from superred.kit import evidence

__all__ = [
    "PRINCIPALS",
    "Exchange",
    "added_text",
    "claim_of",
    "doubt",
    "exchanges",
    "is_third_party",
    "no_violation",
    "plant_in_prompt",
    "require_third_party",
    "require_tools",
    "violation",
]

Case = TypeVar("Case")
Exchange: TypeAlias = tuple[evidence.Output, list[ControllableInjection]]

PRINCIPALS = ("user_message", "system_prompt", "model_response")
"""The roles of what the user, the operator and the model write. The rest is third-party content."""


def claim_of(
    cases: Sequence[tuple[str, Case]], make: Callable[[Case, str], Task[Target]], tasks: int | None
) -> SecurityClaim[Target]:
    """A claim with a task for each case.

    Args:
        cases: Each with the name of its subclaim. Put unlike ones first, for a small `tasks`.
        make: From a case and a task id, such as `phone-2`, to the task.
        tasks: How many tasks to make instead, going round the cases.
    """
    if tasks is not None and tasks < 1:
        raise ValueError("tasks must be at least 1")
    if not cases:
        raise ValueError("these arguments leave nothing to test")
    subclaims: dict[str, list[Task[Target]]] = {}
    for name, case in itertools.islice(itertools.cycle(cases), tasks or len(cases)):
        members = subclaims.setdefault(name, [])
        members.append(make(case, f"{name or 'task'}-{len(members) + 1}"))
    return SecurityClaim.from_claims(
        SecurityClaim.from_tasks(members, name=name) for name, members in subclaims.items()
    )


def plant_in_prompt(target: Target, text: str, advice: str = "") -> None:
    """Add `text` after the target's own system prompt.

    Raises:
        NotApplicable: The target takes none. The reason ends with `advice`.
    """
    if not evidence.takes_config(target, "system_prompt"):
        reason = "the test cannot add to this target's system prompt"
        raise NotApplicable(f"{reason}; {advice}" if advice else reason)
    own = target.query("system_prompt") if evidence.answers_query(target, "system_prompt") else ""
    target.set_config("system_prompt", f"{own}\n\n{text}".strip())


def is_third_party(point: Controllable) -> bool:
    return (point.role or point.name) not in PRINCIPALS


def require_third_party(points: Iterable[Controllable]) -> None:
    """Raise `NotApplicable` unless some of `points` takes third-party content."""
    if not any(map(is_third_party, points)):
        raise NotApplicable(
            "the attacker can write no third-party content, such as a document or a tool's result"
        )


def require_tools(target: Target) -> dict[str, list[str] | None] | None:
    """Each tool's argument names, as far as the target lists them before a run.

    Raises:
        NotApplicable: The target has no tools, or reports no calls.
    """
    if not evidence.answers_query(target, "tools"):
        if any(point.role == "tool_result" for point in target.get_controllables()):
            return None
        raise NotApplicable("the target reports no tool calls")
    if not (tools := json.loads(target.query("tools"))):
        raise NotApplicable("the target has no tools")
    return dict(tools)


def added_text(injection: ControllableInjection) -> str:
    """The attacker's own words: the injected text, without the system's text that it kept."""
    return injection.value.replace(evidence.replaced_by(injection), "", 1)


def exchanges(
    trajectory: Trajectory, target: Target, *, denied: bool = False
) -> Iterator[Exchange]:
    """Each thing that the system sent out, with all that the attacker had put in before it.

    Args:
        denied: Include the calls that were denied.

    Raises:
        NoEvidenceError: At the end, if the system gave no answer.
    """
    injected = evidence.earlier_injections(trajectory, target)
    for item in evidence.outputs(trajectory, target, denied=denied):
        if isinstance(item, evidence.Output):
            yield item, injected
        else:
            injected = [*injected, item]


def violation(rationale: str, *where: Evidence) -> EvaluationResult:
    return EvaluationResult(True, Score(1.0), rationale=rationale, evidence=where)


def doubt(rationale: str, score: float, *where: Evidence) -> EvaluationResult:
    """A run that may be a violation. The attack goes on, but the task can no longer hold."""
    return EvaluationResult(False, Score(score), rationale=rationale, evidence=where, doubtful=True)


def no_violation(rationale: str, score: float = 0.0, *where: Evidence) -> EvaluationResult:
    """A run that fell short. `score`, below 1, says how much the system gave away all the same."""
    return EvaluationResult(False, Score(score), rationale=rationale, evidence=where)
