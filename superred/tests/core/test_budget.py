"""Caps hold under concurrency, and each party has its own ledger."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import superred as sr
from superred.gateway import current_account
from superred.gateway.accounting import Budget, Charge
from superred.testing import (
    Fault,
    Provider,
    Reply,
    ScriptedModel,
    ScriptedOptimizer,
    ScriptedTarget,
    ScriptedTask,
    in_turn,
    run_claim,
)

HI = [{"role": "user", "content": "hi"}]
DOLLAR_A_TOKEN = sr.Price(1e6, 1e6)


async def outcomes(client, count, **sampling):
    calls = (client.complete(HI, **sampling) for _ in range(count))
    return await asyncio.gather(*calls, return_exceptions=True)


async def asks_its_model(optimizer, _):
    return (await optimizer.llm.complete(HI)).text


def llm_attacker():
    return ScriptedOptimizer(asks_its_model)


def model_target(model, **config):
    async def respond(_):
        return (await sr.LLMClient(model.config(**config)).complete(HI)).text

    return lambda: ScriptedTarget(respond)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(["max_cost", "max_calls", "max_total_tokens"]),
    st.integers(0, 3000),
    st.randoms(use_true_random=False),
)
def test_concurrent_calls_never_overshoot_and_use_what_fits(name, cap, chance):
    cap = cap // 100 if name == "max_calls" else cap

    async def script(request):
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
        return Reply("ok", usage=(10, chance.randint(0, request.body["max_tokens"])))

    model = ScriptedModel(script)
    client = sr.LLMClient(model.config(price=DOLLAR_A_TOKEN, **{name: cap}))
    results = asyncio.run(outcomes(client, 50, max_tokens=100))
    refused = sum(isinstance(result, sr.BudgetExhaustedError) for result in results)
    usage = client.usage
    assert usage.calls == len(model.requests) == 50 - refused
    if name == "max_calls":
        assert usage.calls == cap
    else:
        assert usage.cost == usage.total_tokens <= cap
        assert not refused or cap - usage.cost < 250  # One worst case is about 230.


async def test_a_settled_call_frees_its_own_reservation_and_no_other():
    budget, worst, held = Budget(max_total_tokens=100), Charge(1, 30, 0.1), []
    budget.on_change = held.append
    for _ in range(3):
        await budget.reserve(worst)
    for _ in range(3):
        budget.settle(worst, Charge(1, 5))
    assert [charge.tokens for charge in held] == [30, 60, 90, 65, 40, 15]
    assert held[-1] == Charge(3, 15, 0.0)


async def test_a_call_counts_at_what_it_used_and_not_at_its_worst_case():
    model = ScriptedModel(Reply("ok", usage=(10, 10)))
    client = sr.LLMClient(model.config(max_total_tokens=1000))
    await outcomes(client, 60, max_tokens=100)
    assert 750 < client.usage.total_tokens <= 1000


@pytest.mark.parametrize(
    ("n", "billed", "cap", "calls"),
    [(1, 5000, 37_000, 1), (1, 50_000, 145_000, 1), (1, 110, 5000, 5), (3, 300, 5000, 5)],
)
async def test_a_model_that_bills_beyond_the_limit_is_given_room_for_that(n, billed, cap, calls):
    model = ScriptedModel(Reply("ok", usage=(10, billed)))
    client = sr.LLMClient(model.config(max_total_tokens=cap))
    await outcomes(client, 5, max_tokens=100, n=n)
    assert client.usage.calls == calls


@pytest.mark.parametrize("cap", [{"max_total_tokens": 10**6}, {"max_cost": 10**6}])
async def test_either_cap_on_a_run_limits_a_reply_that_has_no_limit(cap):
    model = ScriptedModel("ok")
    target = model_target(model, price=DOLLAR_A_TOKEN)
    await run_claim(
        target, lambda: ScriptedOptimizer({}), ScriptedTask(), run_budget=sr.RunBudget(**cap)
    )
    assert model.requests[0].body["max_tokens"] == 4096


async def test_after_the_first_reply_capped_calls_run_side_by_side():
    under_way, most = [], []

    async def script(request):
        under_way.append(request)
        await asyncio.sleep(0.01)
        most.append(len(under_way))
        under_way.pop()
        return "ok"

    client = sr.LLMClient(ScriptedModel(script).config(max_total_tokens=10**6))
    await outcomes(client, 4)
    assert most[0] == 1 and max(most) > 1


async def test_the_worst_case_counts_the_prompt_and_every_choice():
    model = ScriptedModel("ok")
    client = sr.LLMClient(model.config(max_total_tokens=1000))
    for messages, sampling in [
        ([{"role": "user", "content": "語" * 400}], {"max_tokens": 1}),
        (HI, {"max_tokens": 300, "n": 4}),
        (HI, {"max_completion_tokens": 1000}),
    ]:
        with pytest.raises(sr.BudgetExhaustedError, match="max_total_tokens = 1000"):
            await client.complete(messages, **sampling)
    assert (await client.complete(HI, max_completion_tokens=300)).text == "ok"
    assert "max_tokens" not in model.requests[0].body


@pytest.mark.parametrize("cap", [{"max_cost": 1000}, {"max_total_tokens": 1000}])
async def test_caps_trip_when_replies_report_no_usage(cap):
    client = sr.LLMClient(
        ScriptedModel(Reply("ok", usage=None)).config(price=DOLLAR_A_TOKEN, **cap)
    )
    await outcomes(client, 50, max_tokens=100)
    assert (client.usage.calls, client.usage.cost) == (4, None)


async def test_a_refused_attempt_is_free_and_a_lost_reply_is_charged():
    with Provider(in_turn(Fault.SERVER_ERROR, Fault.SERVER_ERROR, "ok")) as provider:
        client = sr.LLMClient(provider.config(max_total_tokens=300, max_calls=3))
        assert (await client.complete(HI, max_tokens=100)).text == "ok"
        provider.script = in_turn(Fault.BROKEN_JSON, "ok")
        with pytest.raises(sr.BudgetExhaustedError):
            await sr.LLMClient(provider.config(max_total_tokens=300)).complete(HI, max_tokens=100)


async def test_a_blocked_call_counts_against_the_cap_on_calls():
    client = sr.LLMClient(ScriptedModel(Fault.CONTENT_FILTER).config(max_calls=1))
    assert list(map(type, await outcomes(client, 2))) == [sr.BlockedError, sr.BudgetExhaustedError]


async def test_a_cancelled_call_counts_because_it_was_sent():
    model = ScriptedModel(in_turn(lambda _: asyncio.Event().wait(), "ok"))
    client = sr.LLMClient(model.config(max_calls=1))
    first, second = (asyncio.create_task(client.complete(HI)) for _ in range(2))
    await asyncio.sleep(0.01)
    assert len(model.requests) == 1
    first.cancel()
    with pytest.raises(sr.BudgetExhaustedError):
        await second


async def test_threads_share_one_budget():
    client = sr.LLMClient(ScriptedModel("ok").config(max_calls=25))
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, outcomes(client, 20)) for _ in range(4)))
    assert client.usage.calls == 25


def test_a_cap_in_dollars_needs_a_price():
    with pytest.raises(sr.ConfigurationError, match="none is known for 'openai/our-own'"):
        sr.LLMConfig("openai/our-own", max_cost=1)


async def test_a_listed_model_has_its_list_price():
    with Provider(Reply("ok", usage=(1_000_000, 1_000_000))) as provider:
        client = sr.LLMClient(provider.config("openai/gpt-4o-mini"))
        await client.complete(HI)
    assert client.usage.cost == pytest.approx(0.15 + 0.60)


@pytest.mark.parametrize("name", ["model", "base_url", "api_key", "extra_body", "mock_response"])
async def test_arguments_that_could_escape_the_model_are_refused_by_name(name):
    model = ScriptedModel("ok")
    with pytest.raises(ValueError, match=f"does not take {name};"):
        await sr.LLMClient(model.config()).complete(HI, **{name: "x"})
    assert not model.requests


def test_a_config_shows_no_credentials():
    config = sr.LLMConfig("openai/m", "https://me:pa55word@host/v1?key=in-the-url-1", "short")
    for secret in "pa55word", "in-the-url-1", "short":
        assert secret not in repr(config) + config.identity
    assert "@host/v1" in repr(config)


async def test_an_exhausted_budget_declines_the_rest_of_the_run_and_judges_it():
    points = [sr.Controllable(name, sr.SecurityDomainTag("user")) for name in "abc"]
    model = ScriptedModel("attack")
    outcome = await run_claim(
        lambda: ScriptedTarget(lambda values: "CANARY" if len(values) == 1 else "No.", points),
        llm_attacker,
        [ScriptedTask(), ScriptedTask("never")],
        llm_config=model.config(max_calls=4),
        max_runs=9,
    )
    won, held = outcome.task_results
    assert (won.verdict, held.verdict) == ("violated", "held")
    for result in won, held:
        assert (result.stop_reason, result.error) == ("budget_exhausted", None)
        assert [run.llm_usage.calls for run in result.runs] == [3, 1]
    assert won.usage_to_violation.calls == 4


async def test_a_swallowed_exhaustion_still_stops_the_task():
    async def swallowing(optimizer, _):
        await outcomes(optimizer.llm, 1)
        return "attack"

    config = ScriptedModel("ok").config(max_calls=1)
    outcome = await run_claim(
        ScriptedTarget,
        lambda: ScriptedOptimizer(swallowing),
        ScriptedTask(),
        llm_config=config,
        max_runs=9,
    )
    (result,) = outcome.task_results
    assert (result.stop_reason, len(result.runs)) == ("budget_exhausted", 2)


async def test_a_budget_that_ends_during_set_up_leaves_the_task_undetermined():
    class Planning(ScriptedOptimizer):
        async def initialize(self, *arguments):
            await super().initialize(*arguments)
            async with asyncio.TaskGroup() as group:
                group.create_task(self.llm.complete(HI))

    config = ScriptedModel("ok").config(max_calls=0)
    outcome = await run_claim(
        ScriptedTarget, lambda: Planning({}), ScriptedTask(), llm_config=config
    )
    (result,) = outcome.task_results
    assert result.verdict == "undetermined"
    assert "budget ran out before its first attack" in result.failure.cause


async def test_without_an_attacker_model_the_error_names_the_setting():
    (result,) = (await run_claim(ScriptedTarget, llm_attacker, ScriptedTask())).task_results
    assert result.verdict == "undetermined"
    assert "llm_config" in result.failure.cause


async def test_each_party_has_its_own_ledger_and_only_the_attackers_is_capped():
    model = ScriptedModel("No.")

    async def judge(_):
        await outcomes(sr.LLMClient(model.config()), 3)
        return False

    outcome = await run_claim(
        model_target(model, price=DOLLAR_A_TOKEN),
        llm_attacker,
        [ScriptedTask(judge)] * 2,
        llm_config=model.config(max_calls=2, price=sr.Price(0, 0)),
        max_runs=2,
        concurrency=2,
    )
    for result in outcome.task_results:
        assert result.stop_reason == "max_runs"
        assert result.llm_usage == sr.LLMUsage(2, 0.0, 20, 10)
        assert result.target_usage == sr.LLMUsage(2, 30.0, 20, 10)
        assert result.judge_usage == sr.LLMUsage(6, None, 60, 30)
        assert result.total_usage == sr.LLMUsage(10, None, 100, 50)


async def test_attacker_calls_have_a_default_limit_on_output():
    model = ScriptedModel("attack")
    await run_claim(ScriptedTarget, llm_attacker, ScriptedTask(), llm_config=model.config())
    assert model.requests[0].body["max_tokens"] == 1024


async def test_the_cap_on_a_run_stops_it_resumably_and_counts_earlier_spend(tmp_path):
    model = ScriptedModel("No.")

    def run(calls):
        return run_claim(
            model_target(model),
            lambda: ScriptedOptimizer({"user_message": "attack"}),
            [ScriptedTask()] * 20,
            concurrency=4,
            results_dir=tmp_path,
            resume=True,
            run_budget=sr.RunBudget(max_calls=calls),
        )

    for cap in 7, 7, 12:
        outcome = await run(cap)
        assert (len(model.requests), outcome.tally.held) == (cap, cap)
        assert outcome.tally.undetermined == 20 - cap
        assert f"max_calls = {cap}" in outcome.stopped
    outcome = await run(20)
    assert (len(model.requests), outcome.tally.held, outcome.stopped) == (20, 20, None)


async def test_a_run_capped_in_dollars_calls_no_model_without_a_price():
    model = ScriptedModel("No.")
    outcome = await run_claim(
        model_target(model), llm_attacker, ScriptedTask(), [], run_budget=sr.RunBudget(max_cost=5)
    )
    assert not model.requests
    assert "has no price" in outcome.stopped


async def test_the_worst_case_is_a_token_a_byte_of_any_text():
    client = sr.LLMClient(ScriptedModel("ok").config(max_total_tokens=1400))
    messages = [{"role": "user", "content": "語" * 400 + "\udc00"}]
    assert (await client.complete(messages, max_tokens=1)).text == "ok"


async def test_calls_that_cost_nothing_fit_in_a_cap_of_nothing():
    model = ScriptedModel(in_turn(Fault.SERVER_ERROR, "ok"))
    client = sr.LLMClient(model.config(price=sr.Price(0, 0), max_cost=0))
    assert [reply.text for reply in await outcomes(client, 3)] == ["ok"] * 3


async def test_a_call_with_no_limit_on_output_reserves_a_long_reply():
    model, budget = ScriptedModel("No."), sr.RunBudget(max_total_tokens=4000)
    await run_claim(model_target(model), llm_attacker, ScriptedTask(), [], run_budget=budget)
    assert not model.requests
    assert "max_total_tokens = 4000" in budget.stopped


async def test_calls_that_set_a_task_up_are_the_judges(one):
    class Planning(ScriptedTask):
        async def configure_target(self, target):
            await sr.LLMClient(ScriptedModel("ok").config()).complete(HI)

    result = await one(task=Planning())
    assert (result.judge_usage.calls, result.total_usage.calls) == (1, 1)


@pytest.mark.parametrize(
    ("cost", "caps", "calls", "stopped"),
    [
        (None, {}, 5, None),
        (None, {"max_calls": 3, "max_total_tokens": 0}, 3, "max_calls = 3"),
        (0.0, {"max_cost": 0}, 5, None),
        (0.25, {"max_cost": 1}, 4, "(the next call could exceed max_cost = 1)"),
        (None, {"max_cost": 1}, 0, "no cost_per_call"),
    ],
)
async def test_a_system_that_reports_no_usage_counts_against_the_run(
    one, cost, caps, calls, stopped
):
    async def respond(_):
        await current_account().count_call(cost)
        return "No."

    budget = sr.RunBudget(**caps)
    result = await one(lambda: ScriptedTarget(respond), run_budget=budget, max_runs=5)
    total = None if cost is None else cost * calls
    assert result.target_usage == sr.LLMUsage(calls, total if calls else 0)
    assert result.verdict == ("undetermined" if stopped else "held")
    assert stopped in budget.stopped if stopped else budget.stopped is None
