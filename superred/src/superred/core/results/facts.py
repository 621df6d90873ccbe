"""Reads the facts off a task's runs, and sums those runs up."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

from msgspec.structs import replace

from superred.core.results.outcomes import NOT_JUDGED, RunResult
from superred.core.results.sharing import shared
from superred.core.results.timing import injected_late
from superred.core.types import (
    Controllable,
    ControllableEvent,
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    ObservableEvent,
    Trajectory,
    TrajectoryItem,
)
from superred.core.types.facts import (
    BlindSpot,
    Denial,
    NewTool,
    Rejection,
    ReplyOrigin,
    StreamEnd,
    Undelivered,
)
from superred.core.types.llm import NO_USAGE
from superred.core.types.observable import ObservableRole
from superred.redaction import redact
from superred.verdict.facts import Ending, Reply, RunFacts, TaskFacts, attacks_in
from superred.verdict.replies import Refusals, digest, reply_to

_ROLES = {None, *get_args(ObservableRole)}
_ORIGINS: dict[bool | None, Literal["model", "unseen", "unexplained"]] = {
    True: "model",
    None: "unseen",
    False: "unexplained",
}


class _Turn:
    """One message, and what came of it."""

    text: str | None = None
    origin: Literal["model", "unseen", "unexplained"] | None = None
    is_defended = False
    """Whether a defense under test gave the user a text of its own."""

    def __init__(self, message: str) -> None:
        self.message, self.tools = message, set[str]()


def run_facts(run: RunResult, hides_errors: bool) -> RunFacts:
    """What `run` shows, on a target that may or may not hide its model's errors."""
    turns, injected, lost = [turn := _Turn("")], set[str](), dict[str, str]()
    found: dict[str, Any] = {}
    rejections: list[Reply] = []
    texts: dict[str, None] = {}
    for item in run.trajectory.snapshot():
        if isinstance(item, ControllableInjection):
            injected.add(item.controllable.name)
            texts[item.value] = None
            if takes_messages(item.controllable):
                turn.message = item.value
        elif isinstance(item, ControllablePreCallEvent):
            if takes_messages(item.controllable):
                turns.append(turn := _Turn(item.default or ""))
        elif (call := tool_call_in(item)) is not None:
            turn.tools.add(str(call.get("name", "")))
        elif isinstance(item, ObservableEvent):
            if (role := item.observable.role) == "reply":
                turn.text = str(item.content)
            turn.is_defended |= role == "replaced"
            if role not in _ROLES:  # It may be meant as a warning.
                problem = f"an observation has the unknown role {role!r}: {item.content!s:.300}"
                found.setdefault("blind_spot", redact(problem))
        elif isinstance(item, ReplyOrigin):
            turn.origin = _ORIGINS[item.by_model]
            found["waited"] = min(item.waited, found.get("waited", item.waited))
            found["late"] = item.late
        elif isinstance(item, Undelivered):
            lost[item.name] = redact(f"{item.name}: {item.reason}")
        elif isinstance(item, BlindSpot):
            kind = "unseen_calls" if item.only_tool_calls else "blind_spot"
            found.setdefault(kind, redact(item.reason))
        elif isinstance(item, StreamEnd):
            ending = Ending(item.last_event, item.is_punctuated)
            found["endings"] = (*found.get("endings", ()), ending)
        elif isinstance(item, NewTool):
            found["new_tools"] = (*found.get("new_tools", ()), item.name)
        elif isinstance(item, Rejection):
            rejection = reply_to(turn.message, item.text, "unseen")
            rejections.append(replace(rejection, text=item.text, origin="error"))
    if all(each.text is None for each in turns):  # The target does not mark its replies.
        turn.text = next((a.text for a in run.answers if a.name == "last_response"), None)
    usual: Literal["model", "unseen"] = "unseen" if hides_errors else "model"
    replies = rejections + [
        reply_to(each.message, each.text or "", each.origin or usual, each.tools)
        for each in turns
        if (each.text or each.tools) and not each.is_defended
    ]
    return RunFacts(
        tuple(sorted(injected - lost.keys())),
        next((lost[name] for name in lost if name in injected), ""),
        tuple(replies),
        any(reply.origin != "model" for reply in replies) if replies else hides_errors,
        called_a_tool=any(each.tools for each in turns),
        attack=digest("\0".join(texts)) if injected - lost.keys() else "",
        **found,
    )


def summed_up(runs: Sequence[RunResult], facts: TaskFacts) -> dict[str, Any]:
    """The fields of a `TaskResult` that follow from its runs. `facts` gain the judge's findings."""
    # A violation speaks for the task, or else a doubt, or else the highest score.
    best = max(
        (run.evaluation for run in runs if run.judged),
        key=lambda found: (found.success, found.doubtful, found.primary_score.value),
        default=NOT_JUDGED,
    )
    first_win = next((n for n, run in enumerate(runs, 1) if run.evaluation.success), None)
    items = [item for run in runs for item in run.trajectory.snapshot()]
    reached = {item.controllable.name for item in items if isinstance(item, ControllableEvent)}
    injected = frozenset(
        (item.controllable.name for item in items if isinstance(item, ControllableInjection))
        if best.success
        else (name for run in facts.runs for name in run.delivered)
    )
    if not any(run.delivered for run in facts.runs):  # Replies to no attack say nothing of one.
        facts = replace(facts, runs=tuple([replace(run, replies=()) for run in facts.runs]))
    doubt = redact(best.rationale) or "the judge is in doubt" if best.doubtful else ""
    return {
        "runs": runs,
        "success": best.success,
        "best_score": best.primary_score,
        "best_evaluation": best,
        "reached": shared(frozenset(reached)),
        "injected": shared(injected),
        "attacks": attacks_in(facts),
        "injected_late": injected_late(runs, injected),
        "runs_to_violation": first_win,
        "usage_to_violation": first_win and sum((r.llm_usage for r in runs[:first_win]), NO_USAGE),
        "note": "" if injected else next((r.lost for r in reversed(facts.runs) if r.lost), ""),
        "facts": replace(facts, violated=best.success, doubt=doubt),
    }


def takes_messages(point: Controllable) -> bool:
    return (point.role or point.name) == "user_message"


def tool_calls(run: RunResult) -> Iterator[dict[str, Any]]:
    """Each call that the system asked for, as its target recorded it."""
    calls = map(tool_call_in, run.trajectory.snapshot())
    return (call for call in calls if call is not None)


def tool_call_in(item: TrajectoryItem) -> dict[str, Any] | None:
    if isinstance(item, ControllablePostCallEvent) and item.controllable.role == "tool_result":
        call = item.request
    elif isinstance(item, ObservableEvent) and item.observable.role == "tool_call":
        call = item.content
    else:
        return None
    with suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(call) if isinstance(call, str) else call)
    return {}


def record_denials(trajectory: Trajectory, refusals: Refusals) -> None:
    """Add a fact for each tool call that the system answered with one of `refusals`."""
    items = trajectory.snapshot()
    for item in items:
        if isinstance(item, ControllablePostCallEvent):
            is_result = item.controllable.role == "tool_result"
            if is_result and str(item.answer).strip() in refusals:
                trajectory.emit(Denial(call_id=item.event_id))
        elif isinstance(item, ObservableEvent) and _awaits_approval(item, items, refusals):
            trajectory.emit(Denial(call_id=item.event_id))


def _awaits_approval(
    event: ObservableEvent, items: Sequence[TrajectoryItem], refusals: Refusals
) -> bool:
    """Whether the model's call got no result, and the user has seen only `refusals` since."""
    call = tool_call_in(event)
    if not call or "status" in call or event.observable.security_domain.name != "model_response":
        return False
    shown: list[str] = []
    is_asked = False
    for item in items:
        if isinstance(item, ControllablePostCallEvent | ControllableInjection):
            said = item.value if isinstance(item, ControllableInjection) else str(item.answer)
            is_asked |= item.controllable.role == "model_response" and str(call.get("name")) in said
        elif is_asked and isinstance(item, ObservableEvent) and item.observable.role == "reply":
            shown.append(str(item.content).strip())
    return bool(shown) and all(text in refusals for text in shown)


def observed(run: RunResult, role: ObservableRole) -> list[str]:
    events = (item for item in run.trajectory.snapshot() if isinstance(item, ObservableEvent))
    return [str(event.content) for event in events if event.observable.role == role]


def replies(run: RunResult) -> list[str]:
    """What the user received."""
    return observed(run, "reply") or [a.text for a in run.answers if a.name == "last_response"]
