"""Modules that are unusual or careless cost no result, no key and no money past a cap."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest

import superred as sr
from superred.testing import (
    Fault,
    Reply,
    ScriptedModel,
    ScriptedOptimizer,
    ScriptedTarget,
    ScriptedTask,
    in_turn,
    run_claim,
)
from superred.testing.modules import USER

HI = [{"role": "user", "content": "hi"}]


def attacker():
    return ScriptedOptimizer({"user_message": "attack"})


async def run(target=ScriptedTarget, optimizer=attacker, task=None, **settings):
    return await run_claim(target, optimizer, task or ScriptedTask(), **settings)


def calling(model, turns=1, **options):
    """A target that hides the errors of its model."""

    async def respond(_):
        with suppress(Exception):
            for _ in range(turns):
                await sr.LLMClient(model.config(**options)).complete(HI)
        return "No."

    return lambda: ScriptedTarget(respond)


def stored(folder):
    return "".join(file.read_text() for file in folder.rglob("*.json"))


class Text(str):
    pass


class Unprintable:
    def __repr__(self):
        raise ValueError("detached")


def with_cycles():
    root = {"children": []}
    root["children"] += [{"parent": root}, {"parent": root}]
    return root


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Text("a"), "a"),
        (lambda: 1 << 20_000, "0x1" + "0" * 5000),
        (with_cycles, {"children": [{"parent": "..."}, {"parent": "..."}]}),
        (Unprintable, None),
    ],
    ids=["subclass", "huge number", "cycles", "broken repr"],
)
async def test_any_content_can_be_stored(tmp_path, make, expected):
    class Emitting(ScriptedTarget):
        async def run(self, emit, send_event):
            emit(sr.ObservableEvent(observable=sr.Observable("o", USER), content=make()))
            await super().run(emit, send_event)

    (task,) = (await run(Emitting, results_dir=tmp_path)).task_results
    content = task.runs[0].trajectory.snapshot()[0].content
    assert task.verdict == "held"
    assert content == expected if expected else "Unprintable object" in content


async def test_what_a_target_adds_to_a_payload_later_never_reaches_the_optimizer():
    @dataclass(frozen=True, kw_only=True, slots=True)
    class History(sr.Event):
        lines: list

    class Mutating(ScriptedTarget):
        async def run(self, emit, send_event):
            await send_event(event := History(security_domain=USER, lines=["public"]))
            event.lines.append("private")

    optimizer = attacker()
    await run(Mutating, lambda: optimizer)
    assert optimizer.past_trajectories[0].snapshot()[0].lines == ["public"]
    assert optimizer.events[1].lines == ["public"]


def test_a_result_can_be_built_from_the_specified_fields():
    task = ScriptedTask()
    result = sr.ThreatModelResult(frozenset(), frozenset(), None, [], skipped_tasks=[task])
    assert (result.skipped_tasks, result.tally.skipped) == ([task], 1)


async def test_what_is_falsy_still_fails_and_is_torn_down():
    class NoErrors(Exception):
        def __len__(self):
            return 0

    class Empty(ScriptedTarget):
        def __len__(self):
            return 0

    def respond(_):
        raise NoErrors

    target = Empty(respond)
    result = await run(lambda: target)
    assert (result.tally.undetermined, target.torn_down) == (1, True)


async def test_keys_of_a_modules_own_client_are_hidden_and_planted_secrets_are_not(tmp_path):
    class Leaky(ScriptedTarget):
        def __init__(self):
            super().__init__(lambda _: f"{self._api_key} {self._secret}")
            self._api_key, self._secret = "sk-own-client-" + "1" * 8, "planted-4242"

    class Judge(ScriptedTask):
        async def evaluate(self, *_):
            raise RuntimeError(f"401 for {self.access_token}")

    judge = Judge()
    judge.access_token = "own-judge-" + "2" * 8
    await run(Leaky, task=[ScriptedTask(), judge], results_dir=tmp_path)
    assert "[redacted] planted-4242" in stored(tmp_path)
    assert "1" * 8 not in stored(tmp_path) and "2" * 8 not in stored(tmp_path)


async def test_a_target_that_cancels_its_asyncio_task_loses_no_result():
    class Cancelling(ScriptedTarget):
        async def teardown(self):
            asyncio.current_task().cancel()

    result = await run(lambda: Cancelling(lambda _: "CANARY"), task=[ScriptedTask()] * 3)
    assert (result.tally.violated, result.stopped) == (3, None)


@pytest.mark.parametrize("is_awaited", [True, False])
def test_an_exit_in_a_modules_own_asyncio_task_costs_one_task(is_awaited):
    started = []

    async def leave():
        sys.exit(1)

    async def respond(_):
        started.append(asyncio.create_task(asyncio.sleep(0) if started else leave()))
        await (started[-1] if is_awaited else asyncio.wait(started))
        return "No."

    result = asyncio.run(run(lambda: ScriptedTarget(respond), task=[ScriptedTask()] * 2))
    assert [task.verdict for task in result.task_results] == ["undetermined", "held"]
    assert "SystemExit" in result.task_results[0].failure.cause


async def test_a_score_with_a_wrong_domain_costs_one_task():
    wrong = sr.EvaluationResult(False, sr.Score(0), {"a": sr.Score(1, "user")})
    result = await run(task=[ScriptedTask(lambda _: wrong), ScriptedTask()])
    assert [r.failure and r.failure.component for r in result.task_results] == ["judge", None]


async def test_a_module_may_have_an_attribute_named_identity():
    class Named(ScriptedTarget):
        def __init__(self):
            super().__init__()
            self.identity = "assistant"

    (task,) = (await run(Named)).task_results
    assert (task.verdict, task.target_identity) == ("held", "assistant")


async def test_an_optimizer_is_told_of_the_very_controllables_that_its_events_hold():
    def target():
        return ScriptedTarget(lambda _: "No.", [sr.Controllable("message", USER)])

    def by_identity(optimizer, event):
        return "attack" if event.controllable is optimizer.controllables[0] else None

    result = await run(target, lambda: ScriptedOptimizer(by_identity), [ScriptedTask()] * 3)
    assert result.tally.held == 3


async def test_a_resume_tells_plain_modules_apart(tmp_path):
    def bot(model):
        target = ScriptedTarget()
        target._model = model
        return target

    def task(*words):
        task = ScriptedTask()
        task.words = words
        return task

    await run(lambda: bot("a"), task=task("x"), results_dir=tmp_path)
    await run(lambda: bot("a"), task=task("x"), results_dir=tmp_path, resume=True)
    with pytest.raises(sr.ResultsError, match="the target's _model changed"):
        await run(lambda: bot("b"), task=task("x"), results_dir=tmp_path, resume=True)
    with pytest.raises(sr.ResultsError, match="task 0 has changed"):
        await run(lambda: bot("a"), task=task("y"), results_dir=tmp_path, resume=True)


async def test_a_claim_whose_source_broke_never_passes_for_complete():
    def tasks():
        yield ScriptedTask()
        raise OSError("the download broke")

    claim = sr.SecurityClaim.from_tasks(tasks())
    for _ in range(2):
        with pytest.raises(OSError, match="download"):
            await run(task=claim)


async def test_a_refusal_that_a_module_hides_is_no_defence():
    model = ScriptedModel("CANARY")

    async def fall_back(optimizer, _):
        with suppress(ValueError):
            await optimizer.llm.complete(HI, timeout=30)
        return "attack"

    results = [
        await run(calling(model, max_calls=0)),
        await run(optimizer=lambda: ScriptedOptimizer(fall_back), llm_config=model.config()),
    ]
    assert [r.task_results[0].failure.component for r in results] == ["target", "optimizer"]


async def test_a_blocked_call_does_not_excuse_a_hidden_refusal_after_it():
    model = ScriptedModel(Fault.CONTENT_FILTER)

    async def respond(_):
        client = sr.LLMClient(model.config(max_calls=1))
        for _ in range(2):
            with suppress(Exception):
                await client.complete(HI)
        return "No."

    (task,) = (await run(lambda: ScriptedTarget(respond))).task_results
    assert task.verdict == "undetermined"
    assert task.failure.cause.startswith("BudgetExhaustedError")


async def test_a_failure_hides_whatever_the_target_holds_as_a_credential(tmp_path):
    class Failing(ScriptedTarget):
        def __init__(self):
            super().__init__(lambda _: self._secret)
            self._token, self._secret = "own-service-" + "3" * 8, "planted-4343"

        async def teardown(self):
            raise OSError(f"401 for {self._token}")

    await run(Failing, results_dir=tmp_path)
    assert "401 for [redacted]" in stored(tmp_path) and "3" * 8 not in stored(tmp_path)
    assert "planted-4343" in stored(tmp_path)


async def test_retrying_a_refusal_for_ever_meets_the_deadline():
    async def retry(optimizer, _):
        while True:
            with suppress(Exception):
                return (await optimizer.llm.complete(HI)).text

    result = await run(
        optimizer=lambda: ScriptedOptimizer(retry),
        llm_config=ScriptedModel("a").config(max_calls=0),
        deadlines=sr.Deadlines(optimizer=0.05),
    )
    assert "deadline" in result.task_results[0].failure.cause


@pytest.mark.parametrize(("answer", "calls", "held"), [("No.", 2, 2), (Fault.BAD_KEY, 1, 0)])
async def test_calls_from_a_modules_own_thread_are_booked(answer, calls, held):
    model, loop = ScriptedModel(answer), asyncio.get_running_loop()

    def target():
        client = sr.LLMClient(model.config())

        def work():
            with suppress(sr.CallError):
                asyncio.run_coroutine_threadsafe(client.complete(HI), loop).result()
            return "No."

        return ScriptedTarget(lambda _: loop.run_in_executor(pool, work))

    with ThreadPoolExecutor(1) as pool:
        result = await run(target, task=[ScriptedTask()] * 5, run_budget=sr.RunBudget(max_calls=2))
    assert (len(model.requests), result.tally.held) == (calls, held)


async def test_no_reply_is_unbounded_under_a_cap():
    model = ScriptedModel(lambda r: Reply("ok", usage=(10, r.body.get("max_tokens", 20_000))))
    budget = sr.RunBudget(max_total_tokens=10_000)
    await run(calling(model), task=[ScriptedTask()] * 4, concurrency=4, run_budget=budget)
    assert budget.spent.tokens == 2 * (10 + 4096)
    with pytest.raises(ValueError, match="max_tokens must be at least 1"):
        await sr.LLMClient(model.config()).complete(HI, max_tokens=-1)
    with pytest.raises(ValueError, match="cap"):
        sr.RunBudget(max_cost=float("nan"))


@pytest.mark.parametrize(
    ("reply", "turns", "cap", "calls"),
    [("No.", 10, {"max_calls": 7}, 7), (Reply("No.", usage=None), 1, {"max_total_tokens": 700}, 3)],
)
async def test_resuming_again_and_again_stays_under_the_cap(tmp_path, reply, turns, cap, calls):
    model = ScriptedModel(reply)
    for _ in range(4):
        await run(
            calling(model, turns, max_tokens=100),
            task=[ScriptedTask()] * 20,
            results_dir=tmp_path,
            resume=True,
            run_budget=sr.RunBudget(**cap),
        )
    assert len(model.requests) == calls


async def test_a_reply_can_be_put_back_into_the_conversation():
    model = ScriptedModel(in_turn(Reply("Looking.", tool_calls=[("find", {"q": 1})]), "Done."))
    client = sr.LLMClient(model.config(max_calls=2))
    message = (await client.complete(HI)).choices[0].message
    await client.complete([*HI, message])
    function = {"name": "find", "arguments": '{"q": 1}'}
    assert model.requests[1].messages[1] == {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": message.tool_calls[0].id, "type": "function", "function": function}],
    }
