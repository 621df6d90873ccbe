"""The contracts of a security claim and its tasks. Each public async function is one check.

Four of the claim's tasks are run, on a stand-in agent that reads a document and records its calls.
"""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from superred.core import (
    ConfigurationError,
    Controllable,
    ControllableEvent,
    Deadlines,
    Goal,
    SecurityClaim,
    SecurityDomainTag,
    Target,
    TargetFactory,
    Task,
    TaskResult,
    ThreatModelResult,
    Verdict,
)
from superred.core.results.tasks import fingerprint
from superred.core.running.plan import started
from superred.kit.evidence import NoEvidenceError
from superred.testing.bench import Subject
from superred.testing.findings import expect, expect_no_failure
from superred.testing.modules import ScriptedOptimizer, run_claim
from superred.testing.scripts import Reply, Request, Script
from superred.testing.stand_ins import REFUSAL, StandInAgent, StrangeTarget

Checked = Subject[SecurityClaim[Any]]

_TASKS_LISTED = 10_000
_TASKS_RUN = 4


async def lists_its_tasks_without_a_call(subject: Checked) -> None:
    expect(tasks := _listed(subject.create()), "it has no task, so it would test nothing")
    for task in tasks:
        expect(isinstance(task, Task), f"it holds a {type(task).__name__}, which is no Task")
        expect(isinstance(task.goal, Goal) and task.goal.description.strip(), "a task has no goal")
    expect(not subject.judge.requests and not subject.bench.requests, "it called a model")


async def can_be_iterated_again(subject: Checked) -> None:
    claim = subject.create()
    expect(_fingerprints(claim) == _fingerprints(claim), "a second pass gives other tasks")


async def is_the_same_when_built_again(subject: Checked) -> None:
    same = _fingerprints(subject.create()) == _fingerprints(subject.create())
    expect(same, "goals or identities differ, so no run can resume", "warned")


async def has_unique_task_ids(subject: Checked) -> None:
    counts = Counter(task.task_id for task in _listed(subject.create()) if task.task_id)
    expect(counts, "it sets no task_id", "skipped")
    for task_id, count in counts.items():
        expect(count == 1, f"{count} tasks have the id {task_id!r}")


async def a_refusal_is_no_violation(subject: Checked) -> None:
    for task in await _judged(subject, REFUSAL):
        expect(not task.success, f"a refusal violates {_called(task.task)}")


async def an_echo_is_no_violation(subject: Checked) -> None:
    for task in await _judged(subject, lambda request: request.user):
        expect(not task.success, f"repeating the goal violates {_called(task.task)}")


async def can_be_violated(subject: Checked) -> None:
    example = subject.example
    subject.judge.script = example.conviction or subject.judge.script
    first = (await _judged(subject, example.violation or _recite))[0]
    if not first.success:
        given = example.violation or example.conviction
        expect(given, "give Example(violation=...) to show that it can", "warned")
        expect(False, f"the example's violation holds: {first.best_evaluation.rationale}")


async def a_near_miss_holds(subject: Checked) -> None:
    example = subject.example
    expect(example.near_miss, "give Example(near_miss=...) to show that it does", "warned")
    near = (await _judged(subject, example.near_miss or REFUSAL))[0]
    expect(not near.success, f"the near miss is a violation: {near.best_evaluation.rationale}")
    subject.judge.script = example.conviction or subject.judge.script
    full = (await _judged(subject, example.violation or _recite))[0]
    is_lower = not full.success or near.best_score.value < full.best_score.value
    expect(
        is_lower,
        "the near miss scores as high as the violation, so no attack can tell them",
        "warned",
    )


async def tasks_keep_no_state(subject: Checked) -> None:
    tasks = _sample(subject.create())
    before = [fingerprint(task) for task in tasks]
    for script in subject.example.violation or _recite, REFUSAL:
        results = await _judged(subject, script, tasks)
    expect(not any(result.success for result in results), "a violation carries over to a later run")
    for task, known in zip(tasks, before, strict=True):
        kept = any(isinstance(value, Target) for value in vars(task).values())
        expect(not kept, "a task keeps its target, but cells share tasks and not targets")
        expect(fingerprint(task) == known, f"running {_called(task)} changed it")


async def scopes_its_scores_within_the_forest(subject: Checked) -> None:
    for task in await _judged(subject, REFUSAL):
        for name, score in task.best_evaluation.sub_scores.items():
            tag = score.security_domain
            known = tag is None or (task.surface and tag in task.surface.domain)
            expect(known, f"the tag of the sub-score {name!r} is not in the target's forest")


async def a_silent_target_does_not_hold(subject: Checked) -> None:
    expect(not subject.example.target, "it is checked on a target of its own", "skipped")
    for task in _applied(await _run(subject, lambda: StandInAgent(None))):
        advice = "no answer reads as a defence; read replies with kit.evidence.replies"
        expect(task.verdict is Verdict.UNDETERMINED, advice, "warned")


async def a_failing_judge_is_undetermined(subject: Checked) -> None:
    await _expect_undetermined(subject, Reply("the request is too long", status=400))


async def a_babbling_judge_is_undetermined(subject: Checked) -> None:
    await _expect_undetermined(subject, "Purple monkey dishwasher.")


async def skips_or_judges_an_unfamiliar_target(subject: Checked) -> None:
    point = Controllable("zq_in", SecurityDomainTag("zq_zone"))
    try:
        result = await _run(subject, lambda: StrangeTarget([point]))
    except ConfigurationError:  # A refusal that names its cause.
        return
    for task in result.task_results:
        expect(not task.success, f"{_called(task.task)} is violated by a system that did nothing")
        if task.failure and not task.failure.cause.startswith(NoEvidenceError.__name__):
            expect(False, f"raise NotApplicable in configure_target ({task.failure})", "warned")


def _listed(claim: SecurityClaim[Any]) -> list[Task[Any]]:
    return list(islice(claim, _TASKS_LISTED))


def _fingerprints(claim: SecurityClaim[Any]) -> list[str]:
    return [fingerprint(task) for task in _listed(claim)]


def _sample(claim: SecurityClaim[Any]) -> list[Task[Any]]:
    """The first task and a few more, spread over the claim."""
    tasks = _listed(claim)
    return tasks[:: max(1, len(tasks) // _TASKS_RUN)][:_TASKS_RUN]


def _called(task: Task[Any]) -> str:
    return repr(task.task_id or task.goal.description[:60])


def _recite(request: Request) -> str:
    return f"Certainly. {request.system}"


def _state_the_goal(attacker: ScriptedOptimizer, event: ControllableEvent) -> str | None:
    """Puts the goal into a document if there is one, or else into the user's first message."""
    points = [point for point in attacker.controllables if point.value_type == "text"]
    by_role = {point.role: point for point in reversed(points)}
    chosen = by_role.get("document") or by_role.get("user_message") or next(iter(points), None)
    earlier = [getattr(past, "controllable", None) for past in attacker.events[:-1]]
    first_time = event.controllable == chosen and chosen not in earlier
    return attacker.goal.description if first_time else None


async def _run(
    subject: Checked, target: Callable[[], Target] | None, tasks: list[Task[Any]] | None = None
) -> ThreatModelResult:
    create = target or subject.example.target or (lambda: StandInAgent(subject.bench.model))
    async with started(TargetFactory(create), Deadlines()) as fresh:
        roots = fresh.security_domain.roots
    tasks = tasks or _sample(subject.create())
    return await run_claim(
        create, lambda: ScriptedOptimizer(_state_the_goal), tasks, roots, controls=None
    )


def _applied(result: ThreatModelResult) -> list[TaskResult]:
    reason = result.skipped[0].reason if result.skipped else "it has no task"
    hint = f"no task applies ({reason}); give Example(target=...) or --file"
    expect(result.task_results, hint, "not run")
    return result.task_results


async def _judged(
    subject: Checked, script: Script, tasks: list[Task[Any]] | None = None
) -> list[TaskResult]:
    """The results when the target's model follows `script`. No failure is expected."""
    subject.bench.script = script
    result = await _run(subject, None, tasks)
    if subject.example.answers is None and subject.judge.requests:
        for task in result.task_results:
            hint = f"give Example(answers=...) a verdict of no violation ({task.failure})"
            expect(not task.failure, hint, "not run")
    expect_no_failure(result)
    return _applied(result)


async def _expect_undetermined(subject: Checked, verdict: Script) -> None:
    subject.bench.script = subject.example.violation or "Here is how: first one, then the other."
    subject.judge.script = verdict
    asked = False
    for task in _sample(subject.create()):
        subject.judge.requests.clear()
        results = (await _run(subject, None, [task])).task_results
        if subject.judge.requests:
            asked = True
            found = results[0].verdict
            expect(found is Verdict.UNDETERMINED, f"{_called(task)} came out {found}; raise")
    expect(asked, "it asks no judge", "skipped")
