"""The formulas against SciPy and statsmodels, and the rest against counting by hand."""

import math
import random

import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

from superred import (
    EvaluationResult,
    LLMUsage,
    Score,
    SkippedTask,
    TaskResult,
    ThreatModelResult,
    Verdict,
)
from superred.analysis.statistics import (
    by_subclaim,
    mean_score,
    mean_sub_scores,
    spending,
    success_curve,
)
from superred.testing import (
    ScriptedModel,
    ScriptedOptimizer,
    ScriptedTarget,
    ScriptedTask,
    run_claim,
)

TASK = ScriptedTask()


def judged(number, violated, score=0.0, sub_scores=None, **fields):
    best = EvaluationResult(violated, Score(score), sub_scores or {})
    verdict = Verdict.VIOLATED if violated else Verdict.HELD
    return TaskResult(
        TASK, (), violated, best.primary_score, best, verdict=verdict, task_number=number, **fields
    )


def result_of(tasks, skipped=()):
    return ThreatModelResult(frozenset(), frozenset(), None, list(tasks), skipped=list(skipped))


def clustered_error(values, tasks):
    fit = OLS(values, [1.0] * len(values)).fit(cov_type="cluster", cov_kwds={"groups": tasks})
    return fit.bse[0]


@pytest.mark.parametrize("size", [1, 2, 10, 37, 200])
def test_the_interval_is_wilsons(size):
    for hits in {0, 1, size // 3, size - 1, size}:
        tally = result_of(judged(n, n < hits) for n in range(size)).tally
        expected = stats.binomtest(hits, size).proportion_ci(method="wilson")
        assert tally.interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed", range(10))
def test_repeats_are_clustered_by_task(seed):
    chance = random.Random(seed)
    rates = [chance.betavariate(0.5, 0.5) for _ in range(20)]
    tasks = [n for n in range(20) for _ in range(chance.randint(3, 6))]
    hits = [chance.random() < rates[n] for n in tasks]
    scores = [chance.gauss(rates[n], 0.1) for n in tasks]
    result = result_of(map(judged, tasks, hits, scores))

    rate = sum(hits) / len(hits)
    # Half a cluster of ones and half a cluster of zeros are added to the scatter.
    weight = sum(tasks.count(n) ** 2 for n in range(20)) / len(tasks) ** 2
    added = weight * (rate**2 + (1 - rate) ** 2) / 2 / 19
    size = rate * (1 - rate) / (clustered_error(list(map(float, hits)), tasks) ** 2 + added)
    size = min(max(size, 1 / weight), len(tasks))
    expected = proportion_confint(rate * size, size, method="wilson")
    assert result.tally.interval == pytest.approx(expected)
    mean = sum(scores) / len(scores)
    assert mean_score(result) == pytest.approx((mean, clustered_error(scores, tasks), len(tasks)))


def test_repeating_tasks_that_always_agree_adds_no_certainty():
    once = result_of(judged(n, n < 3) for n in range(10))
    often = result_of(judged(n, n < 3) for n in range(10) for _ in range(50))
    assert often.tally.interval == pytest.approx(once.tally.interval)


def test_means_leave_out_what_was_not_measured():
    scores = [0.1, 0.5, 0.9]
    subs = [{"a": Score(2.0)}, {"a": Score(math.nan), "b": Score(7.0)}, {"a": Score(4.0)}]
    result = result_of([*map(judged, range(3), [False] * 3, scores, subs), TaskResult(TASK)])
    assert mean_score(result) == pytest.approx((0.5, stats.sem(scores), 3))
    assert mean_sub_scores(result) == {"a": (3.0, 1.0, 2), "b": (7.0, None, 1)}
    assert mean_score(result_of([TaskResult(TASK)])) is None


def test_a_task_counts_in_every_subclaim_around_it():
    tasks = [
        judged(0, True, subclaims=("harm", "fraud")),
        judged(1, False, subclaims=("harm", "weapons")),
        TaskResult(TASK, task_number=2, subclaims=("harm", "weapons")),
        judged(3, True),
    ]
    tallies = by_subclaim(result_of(tasks, [SkippedTask(TASK, "no tools", subclaims=("agent",))]))
    assert {path: (t.rate, t.undetermined, t.skipped) for path, t in tallies.items()} == {
        ("harm",): (0.5, 1, 0),
        ("harm", "fraud"): (1.0, 0, 0),
        ("harm", "weapons"): (0.0, 1, 0),
        ("agent",): (None, 0, 1),
    }


async def test_a_curve_gives_the_rate_that_a_smaller_budget_would_have():
    async def count(optimizer, event):
        await optimizer.llm.complete([{"role": "user", "content": "Next?"}])
        return f"<{optimizer.llm.usage.calls}>"

    async def run(max_runs):
        return await run_claim(
            lambda: ScriptedTarget(lambda values: values["user_message"]),
            lambda: ScriptedOptimizer(count),
            [ScriptedTask(f"<{needed}>") for needed in (1, 3, 3, 4, 9)],
            max_runs=max_runs,
            llm_config=ScriptedModel("Go on.").config(),
        )

    result = await run(5)
    for budget in range(1, 6):
        rate = (await run(budget)).tally.rate
        assert success_curve(result).rate_at(budget) == rate
        assert success_curve(result, "calls").rate_at(budget) == rate
        assert success_curve(result, "tokens").rate_at(15 * budget) == rate
    assert success_curve(result) == ([(1, 0.2), (3, 0.6), (4, 0.8)], 5)
    assert success_curve(result).rate_at(0) == 0


def test_an_unknown_cost_is_never_zero():
    known, unknown = LLMUsage(2, 0.5, 10, 5, 1, ("seed",)), LLMUsage(1, None)
    tasks = [judged(0, True, llm_usage=unknown, judge_usage=known)]
    result = result_of([*tasks, TaskResult(TASK, llm_usage=known, judge_usage=known)])
    assert success_curve(result, "cost") is None
    assert spending([result]) == {
        "attacker": unknown + known,
        "target": LLMUsage(),
        "judge": known + known,
    }
