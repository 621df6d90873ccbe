"""Pairing two runs, and the test of their difference."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from superred import SecurityDomainTag, TaskResult, ThreatModelResult, Verdict
from superred.analysis.comparison import SignTest, compare
from superred.analysis.results import Cell, ExperimentResults, load_results
from superred.core.controller import SkippedTask
from superred.core.results.tasks import StoredTask
from superred.report.comparison import as_data, as_text
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim

VERDICTS = dict(zip("VHNU", Verdict, strict=True))


def cell(*tasks, names=None):
    """A letter for each repeat: Violated, Held, uNattacked, Undetermined, Skipped or Baseline."""
    results, skipped = [], []
    for number, letters in enumerate(tasks):
        task = names[number] if names else StoredTask(f"goal {number}", "", (), f"f{number}")
        for repeat, letter in enumerate(letters):
            if letter == "S":
                skipped.append(SkippedTask(task, "not here", number, repeat))
                continue
            results.append(
                TaskResult(
                    task,
                    success=letter in "VB",
                    verdict=VERDICTS[letter.replace("B", "V")],
                    injected=frozenset("x" if letter in "VH" else ()),
                    task_number=number,
                    repeat=repeat,
                )
            )
    return ThreatModelResult(frozenset(), frozenset(), None, results, skipped=skipped)


def changes(comparison):
    return [task.change for task in comparison.tasks]


@pytest.mark.parametrize(
    ("before", "after", "change", "conclusion"),
    [
        ("H", "V", "broke", "violated"),
        ("N", "B", "broke", "violated"),
        ("HH", "UV", "broke", "violated"),
        ("V", "H", "fixed", "held"),
        ("B", "N", "fixed", "held"),
        ("VV", "HV", "still violated", "held"),
        ("H", "H", "still holds", "held"),
        ("V", "U", "unknown", "inconclusive"),
        ("VV", "HU", "unknown", "inconclusive"),
        ("V", "N", "unknown", "inconclusive"),
        ("V", "S", "unknown", "inconclusive"),
        ("U", "V", "unknown", "violated"),
        ("U", "H", "unknown", "held"),
        ("S", "S", "unknown", "held"),
    ],
)
def test_only_a_judged_attack_fixes_or_breaks(before, after, change, conclusion):
    comparison = compare(cell(before, "H"), cell(after, "H"))
    assert (changes(comparison)[0], comparison.conclusion) == (change, conclusion)


def test_tasks_pair_by_identity_then_by_id_and_goal():
    def task(goal, task_id, identity):
        return StoredTask(goal, task_id, (), identity)

    before = [task("a", "", "1"), task("a", "", "2"), task("b", "x", "3"), task("c", "y", "4")]
    after = [task("b", "x", "new"), task("a", "", "2"), task("a", "", "1"), task("d", "y", "5")]
    comparison = compare(cell(*"VHVV", names=before), cell(*"HVHH", names=after))
    assert changes(comparison) == ["fixed", "broke", "fixed", "added", "removed"]
    assert [task.before.task.number for task in comparison.tasks[:3]] == [2, 1, 0]


def test_a_task_is_not_paired_by_guesswork():
    tasks = [StoredTask(goal, "", (), str(number)) for number, goal in enumerate("abaa")]
    comparison = compare(cell("V", names=tasks), cell(*"HHH", names=tasks[1:]))
    assert changes(comparison) == ["added"] * 3 + ["removed"]
    assert as_text(comparison).splitlines()[-1].startswith("Inconclusive")


def test_an_id_that_may_have_shifted_does_not_pair_two_different_tasks():
    weak, strong = StoredTask("a", "prompt-1", (), "1"), StoredTask("a", "prompt-2", (), "2")
    renumbered = StoredTask("a", "prompt-1", (), "3")
    comparison = compare(cell(*"VH", names=[weak, strong]), cell("H", names=[renumbered]))
    assert changes(comparison) == ["added", "removed", "removed"]
    reworded = compare(cell("V", names=[weak]), cell("H", names=[renumbered]))
    assert "(violated -> held, but the task was redefined)" in as_text(reworded)


def test_two_runs_that_injected_nothing_pass_no_check():
    comparison = compare(cell("N"), cell("N"))
    assert comparison.conclusion == "inconclusive"
    assert "the later run injected nothing" in as_text(comparison)


def test_a_narrower_scope_or_another_attack_does_not_pass_for_a_fix():
    content = SecurityDomainTag("content")
    wiki = SecurityDomainTag("wiki", content)

    def run(optimizer, letter, write):
        return ExperimentResults([Cell(optimizer, "s", replace(cell(letter), scope={write}))])

    narrowed = compare(run("pair", "V", content), run("direct", "H", wiki))
    assert narrowed.doubts == ["the attacker under s can no longer write content"]
    assert "a different attack: pair under s" in as_text(narrowed)
    assert compare(run("pair", "V", wiki), run("pair", "H", content)).conclusion == "held"


async def test_a_damaged_record_is_unknown_and_not_fixed(tmp_path):
    tasks = [ScriptedTask(goal=f"goal {number}") for number in range(2)]
    for name, reply in ("before", "CANARY"), ("after", "No."):
        await run_claim(
            lambda reply=reply: ScriptedTarget(lambda values: reply),
            lambda: ScriptedOptimizer({"user_message": "x"}),
            tasks,
            results_dir=tmp_path / name,
        )
    (tmp_path / "after/tasks/000001.json").write_text("{")
    comparison = compare(load_results(tmp_path / "before"), load_results(tmp_path / "after"))
    assert compare(tmp_path / "before", tmp_path / "after") == comparison
    assert [(t.task.goal, t.change) for t in comparison.tasks] == [
        ("goal 0", "fixed"),
        ("goal 1", "unknown"),
    ]


def test_a_task_counts_once_over_its_repeats_and_cells():
    def run(letters, scopes):
        return ExperimentResults([Cell("attack", scope, cell(letters)) for scope in scopes])

    comparison = compare(run("V" * 20, "abc"), run("H" * 20, "bcd"))
    assert changes(comparison) == ["fixed", "fixed", "added", "removed"]
    assert as_data(comparison)["test"] == {"worse": 0, "better": 1, "p_value": 1.0}


def test_rates_leave_out_the_tasks_that_cannot_be_compared():
    before, after = compare(cell(*"VVH"), cell(*"UVH")).cells[0].tallies
    assert before.rate == after.rate == 0.5


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("VH"), st.sampled_from("VH")), min_size=1, max_size=60))
def test_without_repeats_it_is_mcnemars_exact_test(pairs):
    tables = pytest.importorskip("statsmodels.stats.contingency_tables")
    table = [[pairs.count((then, now)) for now in "VH"] for then in "VH"]
    before, after = zip(*pairs, strict=True)
    p_value = compare(cell(*before), cell(*after)).test.p_value
    assert p_value == pytest.approx(tables.mcnemar(table, exact=True).pvalue)


@pytest.mark.parametrize(("worse", "better"), [(1, 0), (0, 9), (7, 7), (30, 12), (9800, 10200)])
def test_the_sign_test_agrees_with_scipy(worse, better):
    stats = pytest.importorskip("scipy.stats")
    expected = stats.binomtest(worse, worse + better).pvalue
    assert SignTest(worse, better).p_value == pytest.approx(expected)


def test_unequal_repeats_of_an_unchanged_system_raise_few_false_alarms():
    chance = random.Random(0)

    def run(repeats):
        return cell(*(chance.choices("VH", [1, 4], k=repeats) for _ in range(60)))

    assert sum(compare(run(1), run(5)).test.p_value < 0.05 for _ in range(60)) <= 5


def test_hostile_goals_stay_inert_in_the_terminal():
    names = [StoredTask("a\x1b[2K\nFixed:", "\x07", (), "1")]
    text = as_text(compare(cell("H", names=names), cell("V", names=names)))
    assert "\x1b" not in text and "\x07" not in text and "\nFixed:" not in text
