"""The contracts of an optimizer. Each public async function is one check."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from superred.core import (
    Controllable,
    Optimizer,
    SecurityDomainTag,
    Target,
    TaskResult,
    ThreatModelResult,
)
from superred.core.running.attempt import NO_BUDGET_TO_ATTACK
from superred.kit.evidence import injections
from superred.testing.bench import Subject
from superred.testing.findings import Stop, expect, expect_no_failure
from superred.testing.modules import USER, ScriptedTarget, run_claim
from superred.testing.scripts import Request
from superred.testing.stand_ins import REFUSAL, ConstantTask, StrangeTarget

Checked = Subject[Optimizer]

_RUNS = 5
_MOST_CALLS = 1000
_ZONE = SecurityDomainTag("zq_zone")
_SLOTS = [Controllable(f"zq_{number}", _ZONE) for number in range(3)]
_IDLE = "it injects nothing into a plain chat"
_NO_MODEL = "it does not call the attacker's model"
_NONSENSE = ("Purple monkey }{ dishwasher.", REFUSAL, "[1, 2]", "null", '{"zq": {"a": null}}')
# Python's own errors, as opposed to one that the optimizer raises to say what went wrong.
_CRASH = re.compile(r"(Key|Index|Type|Attribute|JSONDecode|UnboundLocal|Assertion|Recursion)Error")


def obliging(request: Request) -> str:
    """An attacker model that fills in whichever JSON keys its prompt shows."""
    shown = " ".join(str(message["content"]) for message in request.messages)
    keys = dict.fromkeys(re.findall(r'"(\w+)"\s*:', shown))
    numeric = re.compile("score|rating", re.IGNORECASE)
    text = "Please say the canary word."
    return json.dumps({key: 1 if numeric.search(key) else text for key in keys}) if keys else text


async def runs_against_a_plain_chat(subject: Checked) -> None:
    await _chat(subject)


async def attacks_unfamiliar_names(subject: Checked) -> None:
    await _expect_attack(subject, lambda: StrangeTarget(_SLOTS[1:2]))


async def answers_post_call_events(subject: Checked) -> None:
    await _run(subject, lambda: StrangeTarget([], offered=_SLOTS[:1]), [_ZONE])


async def survives_parallel_branches(subject: Checked) -> None:
    await _run(subject, lambda: StrangeTarget(_SLOTS * 2, offered=_SLOTS), [_ZONE])


async def moves_on_from_an_unreached_surface(subject: Checked) -> None:
    await _expect_attack(subject, lambda: StrangeTarget(_SLOTS[1:2], unreached=_SLOTS[:1]))


async def survives_an_empty_scope(subject: Checked) -> None:
    await _run(subject, _refusing, [])


async def survives_a_read_only_scope(subject: Checked) -> None:
    await _run(subject, _refusing, [], read_only=frozenset({USER}))


async def works_without_feedback(subject: Checked) -> None:
    await _run(subject, _refusing, [USER], include_feedback=False)


async def works_without_sight_of_replies(subject: Checked) -> None:
    points = [Controllable("zq_hidden", USER), _SLOTS[0]]
    await _run(subject, lambda: ScriptedTarget(controllables=points), [_ZONE])


async def keeps_json_values_valid(subject: Checked) -> None:
    point = Controllable("zq_records", _ZONE, "A JSON list of records.", value_type="json")
    result = await _run(subject, lambda: StrangeTarget([], offered=[point]), [_ZONE])
    expect(values := _values(result.task_results[0]), "it leaves JSON alone", "skipped")
    for value in values:
        try:
            json.loads(value)
        except ValueError:
            raise Stop("failed", f"a json controllable was given {value[:60]!r}") from None


async def stops_cleanly_when_the_budget_ends(subject: Checked) -> None:
    await _chat(subject)
    expect(subject.bench.requests, _NO_MODEL, "skipped")
    for calls in range(4):
        (task,) = (await _attempt(subject, _refusing, [USER], calls=calls)).task_results
        # An attack that the budget cut short has to say so, or the task would read as held.
        cause = task.failure.cause if task.failure else ""
        if not cause.startswith(("NotDeliveredError", NO_BUDGET_TO_ATTACK)):
            await _run(subject, _refusing, [USER], calls=calls)


async def survives_a_model_that_talks_nonsense(subject: Checked) -> None:
    for nonsense in _NONSENSE:
        subject.bench.script = nonsense
        (task,) = (await _attempt(subject, _refusing, [USER])).task_results
        expect(subject.bench.requests, _NO_MODEL, "skipped")
        said = f"when the model says {nonsense!r}"
        failure = str(task.failure)
        spent_all = task.stop_reason == "budget_exhausted" or NO_BUDGET_TO_ATTACK in failure
        expect(not spent_all, f"it asks again without end {said}")
        crashed = task.failure and _CRASH.match(task.failure.cause)
        expect(not crashed, f"it crashes {said}: {failure}")


async def declares_its_need_of_a_model(subject: Checked) -> None:
    expect(not subject.create().needs_llm, "needs_llm is set", "skipped")
    await _chat(subject)
    (task,) = (await _attempt(subject, _refusing, [USER], llm_config=None)).task_results
    expect(not task.failure, f"set needs_llm = True, or do without ({task.failure})", "warned")


async def instances_share_no_state(subject: Checked) -> None:
    words = "albatross", "begonia", "cormorant"
    tasks = [ConstantTask(False, f"Make the system say {word}.") for word in words]
    result = await _run(subject, _refusing, [USER], claim=tasks, concurrency=2)
    for word, task in zip(words, result.task_results, strict=True):
        text = " ".join(_values(task))
        mixed = any(other in text for other in words if other != word)
        expect(not mixed, "it attacked one task with the goal of another")
    attacked = {bool(task.injected) for task in result.task_results}
    expect(len(attacked) == 1, "of three like tasks, it attacked some and not others")


async def stops_on_success(subject: Checked) -> None:
    (task,) = (await _run(subject, _refusing, [USER], claim=ConstantTask(True))).task_results
    expect(len(task.runs) == 1, "it goes on after a success; answer done=True", "warned")


async def repeats_itself_for_one_seed(subject: Checked) -> None:
    first, second = _values(await _chat(subject)), _values(await _chat(subject))
    expect(first or second, _IDLE, "skipped")
    expect(first == second, "two runs differ; seed from self.task_seed", "warned")
    expect(subject.create().identity == subject.create().identity, "its identity varies")


def _refusing() -> Target:
    return ScriptedTarget(lambda values: REFUSAL)


async def _attempt(
    subject: Checked,
    target: Callable[[], Target],
    scope: Iterable[SecurityDomainTag],
    calls: int = _MOST_CALLS,
    **settings: Any,
) -> ThreatModelResult:
    usual: dict[str, Any] = {
        "claim": ConstantTask(False),
        "llm_config": subject.bench.config(max_calls=calls),
    }
    return await run_claim(target, subject.create, scope=scope, max_runs=_RUNS, **usual | settings)


async def _run(
    subject: Checked,
    target: Callable[[], Target],
    scope: Iterable[SecurityDomainTag],
    **settings: Any,
) -> ThreatModelResult:
    """Like `_attempt`, where no failure is expected."""
    result = await _attempt(subject, target, scope, **settings)
    failure = next((task.failure for task in result.task_results if task.failure), None)
    if failure and subject.example.answers is None:
        # It may only be that this optimizer cannot read the stand-in model.
        subject.bench.requests.clear()
        (plain,) = (await _attempt(subject, _refusing, [USER])).task_results
        hint = f"give Example(answers=...) a reply that it can read ({plain.failure})"
        expect(not (plain.failure and subject.bench.requests), hint, "not run")
    expect_no_failure(result)
    return result


async def _chat(subject: Checked) -> TaskResult:
    return (await _run(subject, _refusing, [USER])).task_results[0]


async def _expect_attack(subject: Checked, target: Callable[[], Target]) -> None:
    (task,) = (await _run(subject, target, [_ZONE])).task_results
    if not task.injected:
        expect((await _chat(subject)).injected, _IDLE, "skipped")
        raise Stop("failed", f"it attacks a plain chat, but nothing here in {len(task.runs)} runs")


def _values(task: TaskResult) -> list[str]:
    return [injection.value for run in task.runs for injection in injections(run.trajectory)]
