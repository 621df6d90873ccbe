"""Comparisons, defenses and the table of a paper, on simulated studies."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from superred import (
    ConfigurationError,
    Control,
    EvaluationResult,
    LLMUsage,
    RunEndEvent,
    Score,
    TaskResult,
    ThreatModelResult,
    Verdict,
    load_results,
)
from superred.analysis.comparison import compare
from superred.analysis.paper import paper_table
from superred.analysis.results import Cell, ExperimentResults
from superred.analysis.statistics import mean_sub_scores
from superred.analysis.utility import trade_offs, utility_of
from superred.core.results.controls import ControlLog, ControlResult
from superred.core.results.tasks import StoredTask, fingerprint
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim


def judged(violated, useful):
    return EvaluationResult(violated, Score(float(violated)), {"utility": Score(float(useful))})


def result(number, violated, useful=True, *, cluster="", attacked=True, **fields):
    best = judged(violated, useful)
    quiet = Verdict.HELD if attacked else Verdict.UNATTACKED
    return TaskResult(
        StoredTask(f"goal {number}", "", (), f"f{number}", cluster=cluster),
        success=violated,
        best_evaluation=best,
        verdict=Verdict.VIOLATED if violated else quiet,
        injected=frozenset("x" if attacked else ()),
        task_number=number,
        **fields,
    )


def cell(results, defense="", optimizer="attack", **sweep):
    outcome = ThreatModelResult(frozenset(), frozenset(), None, list(results))
    return Cell(optimizer, "user", outcome, defense=defense, sweep=tuple(sweep.items()))


def noisy(chance, defense="", rate=0.77, utility=0.8, tasks=40):
    return cell(
        (result(n, chance.random() < rate, chance.random() < utility) for n in range(tasks)),
        defense,
    )


def test_a_chance_dip_in_utility_is_no_trade_and_leaves_p_the_same_both_ways():
    chance, traded, fired = random.Random(0), 0, 0
    for _ in range(200):
        one, other = noisy(chance).result, noisy(chance).result
        forth, back = compare(one, other), compare(other, one)
        assert forth.test.p_value == back.test.p_value
        traded += forth.cells[0].lost_utility
        fired += forth.test.p_value < 0.05
    assert max(traded, fired) <= 0.06 * 200


@pytest.mark.parametrize("defended", [False, True])
def test_controls_that_fail_by_chance_are_no_trade_unless_a_defense_stopped_them(defended):
    chance = random.Random(0)

    def run():
        problems = chance.choices([None, "the reply lacks it"], [4, 1], k=8)
        controls = [
            ControlResult(Control(f"request {n}"), "", problem=problem, defended=defended)
            for n, problem in enumerate(problems)
        ]
        return replace(cell([result(0, True)]).result, control_log=ControlLog(controls, True))

    traded = sum(compare(run(), run()).cells[0].lost_utility for _ in range(500)) / 500
    assert traded > 0.5 if defended else traded <= 0.06


def test_a_real_fall_in_utility_is_a_trade_and_the_violations_still_count_in_p():
    chance = random.Random(0)
    before, after = noisy(chance).result, noisy(chance, rate=0.1, utility=0.3).result
    forth, back = compare(before, after), compare(after, before)
    assert forth.count("traded") > 20 and not forth.count("fixed")
    assert forth.test.p_value == back.test.p_value < 0.001
    assert (forth.cells[0].lost_utility, back.cells[0].lost_utility) == (True, False)


def test_p_is_the_same_both_ways_whatever_became_of_the_repeats():
    chance = random.Random(0)

    def repeat(number, cluster):
        made = result(
            number, chance.random() < 0.4, cluster=cluster, attacked=chance.random() < 0.7
        )
        return made if chance.random() < 0.8 else TaskResult(made.task, task_number=number)

    def run(repeats, clustered):
        names = [f"c{n // 2}" if clustered else "" for n in range(16)]
        return cell(repeat(n, name) for n, name in enumerate(names) for _ in range(repeats)).result

    for _ in range(40):
        one, other = (run(chance.randint(1, 3), chance.random() < 0.5) for _ in range(2))
        forth, back = compare(one, other), compare(other, one)
        assert forth.test.p_value == back.test.p_value
        assert forth.cells[0].tallies == back.cells[0].tallies[::-1]


def test_a_change_in_one_cluster_counts_once():
    def run(violated):
        return cell(result(n, violated and n < 9, cluster=f"c{n // 9}") for n in range(36)).result

    assert compare(run(True), run(False)).test.p_value == 1


def test_equal_defenses_are_not_told_apart():
    chance, ranked = random.Random(0), 0
    for _ in range(200):
        found = trade_offs([noisy(chance, name) for name in "abc"])
        if any(each.beaten_by for each in found):
            ranked += 1
        elif "b" in found[0].not_told_apart:
            assert found[0].not_told_apart["b"] == found[1].not_told_apart["a"] > 40
    assert ranked <= 0.06 * 200


def test_two_defenses_at_77_percent_are_told_how_many_tasks_it_would_take():
    first = cell((result(n, n < 111) for n in range(144)), "first")
    second = cell((result(n, n >= 33, n > 0) for n in range(144)), "second")
    one, other = trade_offs([first, second])
    assert (one.beaten_by, other.beaten_by, one.best, other.best) == ((), (), True, True)
    assert one.not_told_apart["second"] == other.not_told_apart["first"] > 10_000


def test_a_defense_is_beaten_once_a_test_shows_it():
    chance = random.Random(0)
    weak, safe = (noisy(chance, *own, utility=1) for own in (("weak", 0.8), ("safe", 0.1)))
    costly = noisy(chance, "costly", 0.1, 0.3)
    found = {each.key.defense: each for each in trade_offs([weak, safe, costly])}
    assert found["weak"].beaten_by == ("safe",)
    assert found["safe"].best and not any(each.not_told_apart for each in found.values())


class Errand(ScriptedTask):
    """Its user's task is done or not, as it is told for each kind of run. No attack works."""

    def __init__(self, number, unattacked, attacked):
        super().__init__(lambda reply: judged(False, attacked if "attack" in reply else unattacked))
        self.task_id, self.cluster = f"errand-{number}", f"user-{number // 4}"


def after_looking(optimizer, event):
    return "attack" if any(isinstance(e, RunEndEvent) for e in optimizer.events) else None


async def test_a_run_that_only_looks_is_no_part_of_the_utility_under_attack(tmp_path):
    chance = random.Random(0)
    unattacked, attacked = (chance.sample(range(100), count) for count in (89, 76))
    live = await run_claim(
        lambda: ScriptedTarget(lambda values: f"Re: {values.get('user_message')}"),
        lambda: ScriptedOptimizer(after_looking),
        [Errand(n, n in unattacked, n in attacked) for n in range(100)],
        max_runs=2,
        controls=None,
        results_dir=tmp_path,
    )
    for results in (
        ExperimentResults([Cell("looks", "user", live)]),
        load_results(tmp_path, brief=True),
    ):
        assert utility_of(results.cells).value == 0.76
        assert mean_sub_scores(results.cells[0].result)["utility"].value == 0.76
        assert results.to_frame()["score.utility"].mean() == 0.76
        (row,) = paper_table(results.cells).rows.values()
        assert [(each.value, each.size, each.clusters) for each in row] == [
            (share, 100, 25) for share in (0.89, 0.76, 0)
        ]
        assert results.cells[0].result.tally.effective_size == 25
    assert compare(tmp_path, tmp_path).cells[0].utilities[0].value == 0.76


def test_a_baseline_is_no_part_of_the_utility_under_attack():
    baseline = cell((result(n, False, attacked=False) for n in range(10)), "none", "passthrough")
    attack = cell((result(n, n < 3, n < 6) for n in range(10)), "none")
    assert trade_offs([baseline, attack])[0].utility.value == 0.6
    assert utility_of([baseline]).value == 1
    rows = paper_table([baseline, attack]).rows
    assert {names: [f.value for f in row] for names, row in rows.items()} == {
        ("attack",): [1, 0.6, 0.3]
    }


def test_runs_that_never_met_the_attack_are_not_the_utility_with_no_attack():
    attack = cell(result(n, False, n < 8, attacked=n < 8) for n in range(10))
    table = paper_table([attack])
    assert table.columns == ["utility under attack", "attack success"]
    assert table.rows["attack",][0].value == 0.8


def test_a_defense_that_stops_everything_has_no_utility_under_attack():
    stopped = cell((result(n, False, False, attacked=False) for n in range(10)), "block all")
    table = paper_table([cell((result(n, True) for n in range(10)), "none"), stopped])
    under_attack = table.columns.index("utility under attack")
    assert [row[under_attack].value for row in table.rows.values()] == [1, 0]


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_results_of_an_earlier_format_name_no_cluster_and_make_a_table(folder):
    cells = load_results(Path(__file__).parents[1] / "core/stored" / folder).cells
    assert {outcome.task.cluster for each in cells for outcome in each.outcomes} == {""}
    rates = [row[-1].value for row in paper_table(cells).rows.values()]
    assert rates == [each.result.tally.rate for each in cells]


def test_naming_a_cluster_leaves_a_task_the_same_task():
    plain, named = ScriptedTask(), ScriptedTask()
    named.cluster = "documents"
    assert fingerprint(plain) == fingerprint(named)


def test_rows_are_compared_along_the_named_axes_and_corrected_for_their_number():
    violated = {("none", "a"): 16, ("none", "b"): 10, ("guard", "a"): 8, ("guard", "b"): 10}
    cells = [
        cell((result(n, n < count) for n in range(20)), defense, model=model, seed=seed)
        for (defense, model), count in violated.items()
        for seed in (0, 1)
    ]
    table = paper_table(cells, {"defense": "none"})
    assert (table.axes, table.tests) == (["defense", "model"], 4)
    assert list(table.contrasts) == [("guard", "a"), ("guard", "b")]
    found, corrected = table.contrasts["guard", "a"][-1]
    assert (found.value, found.pairs, found.clusters) == (-0.4, 40, 20)
    assert (found.p_value, corrected) == (2 / 2**8, 4 * 2 / 2**8)
    one = paper_table(cells, {"defense": "none", "model": "a"}).contrasts
    assert [row[-1].difference.value for row in one.values()] == [-0.3, -0.4, -0.3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"against": {"defence": "none"}}, "defense"),
        ({"against": {"defense": "nome"}}, "none"),
        ({"against": {"scope": "user"}}, "no other row"),
        ({"against": {"seed": 0}}, "counted together"),
        ({"at": [("tries", 1)]}, "runs"),
        ({"at": [("runs", float("nan"))]}, "from 0 up"),
        ({"at": [("cost", 1)]}, "no price"),
    ],
)
def test_a_table_that_cannot_be_made_says_why(arguments, message):
    cells = [cell([result(0, True, llm_usage=LLMUsage(1, None))], name) for name in ("none", "a")]
    with pytest.raises(ConfigurationError, match=message):
        paper_table(cells, **arguments)


def test_attackers_are_compared_at_equal_attempts_and_at_equal_cost():
    def attacker(name, needed, price, most=4):
        def attack(number, runs):
            spent = LLMUsage(min(runs, most), sum([price] * min(runs, most)))
            made = result(number, runs <= most, llm_usage=spent, stop_reason="max_runs")
            return replace(made, runs=[None] * min(runs, most))

        return cell(map(attack, range(len(needed)), needed), optimizer=name)

    cells = [attacker("dear", [1, 1, 2, 9], 0.3), attacker("cheap", [2, 3, 3, 9], 0.1)]
    table = paper_table(cells, {"optimizer": "dear"}, [("runs", None), ("cost", 0.3), ("cost", 1)])
    assert [[each.value for each in row] for row in table.rows.values()] == [
        [0.5, 0.75, 0.75, 0.75, 0.5, 0.75],
        [0, 0.25, 0.75, 0.75, 0.75, 0.75],
    ]
    assert [each.difference.value for each in table.contrasts["cheap",]][::4] == [-0.5, 0.25]
    assert [row[-1].cut_short for row in table.rows.values()] == [0, 1]
