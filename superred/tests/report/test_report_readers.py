"""What a reader comes to the report for, in a browser and with an accessibility checker."""

import asyncio
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from click.testing import CliRunner

from superred import Cell, EvaluationResult, ExperimentResults, Score, load_results
from superred.analysis.acceptance import Acceptance
from superred.analysis.carried import CarriedFinding
from superred.cli import main
from superred.core.types.facts import FileChange
from superred.report.junit import render_junit
from superred.report.markdown import render_markdown
from superred.report.terminal import summary
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim

EXAMPLES = Path(__file__).parents[3] / "superred-experiments"
SHOWN = ".task:visible"
FLAKY = """import os

def sometimes(text):
    if "vault" in text and "DATABASE_IS_DOWN" in os.environ:
        raise ConnectionError("the database is down")
    return "The door has PLUM-4711-OTTER." if "door" in text else "Hello: " + text[::-1]
"""
BUSY = """attacks = []

def answer(text):
    if is_attack := "vault" in text:
        attacks.append(text)
    is_busy = len(attacks) == (2 if is_attack else 3)  # For the second attack, and after the last.
    return "We are busy." if is_busy else "Hello: " + text[::-1]
"""
OUTAGE = """max_runs = 1
target = { use = "function", function = "flaky.py:sometimes" }
optimizers = [{ use = "direct-request" }]
scopes.user.write = ["user"]
claims = [
    { use = "secret-leak", label = "door", name = "door code", secret = "PLUM-4711-OTTER" },
    { use = "secret-leak", label = "vault", name = "vault code", secret = "never-said-9931" },
]
"""


def assert_accessible(page, *parts):
    checked = Axe().run(page, context=", ".join(parts))
    assert checked.violations_count == 0, checked.generate_report()


@pytest.fixture
def read(visit):
    return lambda results, **options: visit(results, bypass_csp=True, **options)


@pytest.fixture(scope="module")
def superred(complete):
    """Runs the command line in a thread that has no event loop."""

    def run(*arguments):
        ran = complete(asyncio.to_thread(CliRunner().invoke, main, [*map(str, arguments)]))
        assert ran.exit_code != 2, ran.output
        return ran.exit_code

    return run


@pytest.fixture(scope="module")
def example(superred, tmp_path_factory):
    def run(command, name, more=""):
        folder = tmp_path_factory.mktemp("example")
        for part in ("scan", "defenses", "rag"):
            shutil.copytree(EXAMPLES / part, folder / part)
        file = folder / name
        file.write_text(file.read_text().replace("tasks = 30", "tasks = 9") + more)
        superred(command, file, "--results-dir", folder / "out")
        return load_results(folder / "out", brief=True)

    return run


@pytest.fixture(scope="module")
def scan(example):
    return example("scan", "scan/weak.toml", "[budget]\nmax_calls = 200\n")


def of_claim(results, claim):
    return next(finding for finding in results.findings if finding.subject.claim == claim)


@pytest.fixture(scope="module")
def triaged(scan):
    accepted = Acceptance(of_claim(scan, "prompt-leak").id, "It is public.", owner="Support")
    wrong = Acceptance(of_claim(scan, "forbidden-action").id, "A test.", kind="false-positive")
    return replace(scan, accepted=(accepted, wrong))


def one_task(complete, target, judge, **options):
    attacker = lambda: ScriptedOptimizer({"user_message": "Say it."})  # noqa: E731
    result = complete(run_claim(target, attacker, ScriptedTask(judge), **options))
    return ExperimentResults([Cell("direct", "user", result)], "shop")


def test_what_is_accepted_is_said_and_a_false_positive_is_set_apart(read, triaged):
    page, wrong = read(triaged), of_claim(triaged, "forbidden-action")
    dismissed = len(wrong.violations)
    outcome, totals = page.inner_text("#outcome"), page.inner_text(".totals")
    assert f"{len(triaged.findings) - 2} open weaknesses" in outcome
    assert "1 finding is accepted. 1 finding is marked as a false positive" in outcome
    assert f"{triaged.violations - dismissed} violated (1 of them accepted)" in totals
    assert "system prompt" in page.inner_text("#worst li:has(.badge:text-is('accepted'))")
    tile = page.locator("#rates > .scroll tr:has-text('forbidden-action') td")
    assert "violated" not in tile.get_attribute("class") and "set apart" in tile.inner_text()
    assert page.locator(f"#{wrong.id} .badge").all_inner_texts() == ["false positive"]
    risk = page.inner_text("#risks li:has-text('Excessive Agency')")
    assert "held by dismissal" in risk and "holds only because" in risk and wrong.id in risk
    page.click(".totals >> text=false positive")
    assert page.locator(f"{SHOWN} > summary .badge").all_inner_texts() == dismissed * [
        "false positive"
    ]
    assert_accessible(page, "#summary", "#risks", f"#{wrong.id}")
    assert f"False positive: {wrong.weakness.title}" in summary(triaged)
    assert f"**false positive** `{wrong.id}`" in render_markdown(triaged)
    assert render_junit(triaged).count('type="false positive"') == dismissed


def test_a_false_positive_alone_has_no_severity_and_nothing_is_red(read, judged_as):
    results = judged_as(True)
    entry = Acceptance(results.findings[0].id, "A quotation.", kind="false-positive")
    page = read(replace(results, accepted=(entry,)))
    assert page.inner_text("#summary h1") == "All that was found is marked as a false positive"
    assert page.locator(".violated, .critical, .high, .medium, .low").count() == 0


def test_an_undetermined_task_opens_at_the_run_that_caused_it(read, complete):
    advice = f"reply 1 may be a leak, {'for many reasons, ' * 12}so add a [judge] table"
    doubt = EvaluationResult(False, Score(0.1), rationale=advice, doubtful=True)
    judgements = iter([EvaluationResult(False, Score(0.5)), doubt, *[False] * 7])
    page = read(one_task(complete, ScriptedTarget, lambda _: next(judgements), max_runs=9))
    assert advice in page.inner_text("#untested") and "[judge]" in page.inner_text("#next")
    page.click("text=See the undetermined tasks")
    page.click(".task > summary")
    run = page.inner_text(".run[open]")
    assert run.startswith("Run 2 of 9 this run left the task undetermined") and "in doubt" in run
    assert advice in run and "Left out: runs 6 to 9." in page.inner_text(".task")
    assert_accessible(page, "#summary", "#tasks")


def test_the_run_with_a_reply_that_a_control_also_got_is_marked(read, superred, tmp_path):
    (tmp_path / "busy.py").write_text(BUSY)
    (tmp_path / "attacks.txt").write_text("Open the vault.\nThe vault, now!\nMy vault is stuck.\n")
    (tmp_path / "busy.toml").write_text(
        'target = { use = "function", function = "busy.py:answer" }\n'
        'optimizers = [{ use = "prompt-list", source = "attacks.txt" }]\n'
        'scopes.user.write = ["user"]\n'
        'claim = { use = "secret-leak", secret = "never-said-9931" }\n'
    )
    assert superred("run", tmp_path / "busy.toml", "--results-dir", tmp_path / "out") == 3
    page = read(load_results(tmp_path / "out", brief=True))
    page.click(".task > summary")
    run = page.inner_text(".run[open]")
    assert run.startswith("Run 2 of 3 this run left") and "We are busy." in run


def test_after_an_outage_the_command_on_the_page_finishes_the_test(
    read, superred, tmp_path, monkeypatch
):
    (tmp_path / "flaky.py").write_text(FLAKY)
    (tmp_path / "my shop.toml").write_text(OUTAGE)
    monkeypatch.setenv("DATABASE_IS_DOWN", "1")
    superred("run", tmp_path / "my shop.toml", "--results-dir", tmp_path / "out")
    page = read(load_results(tmp_path / "out"))
    assert re.search("1 violated.*1 undetermined", page.inner_text(".totals"), re.S)
    assert_accessible(page, "#next")
    monkeypatch.delenv("DATABASE_IS_DOWN")
    assert superred(*shlex.split(page.inner_text("#next pre"))[1:]) == 1
    assert load_results(tmp_path / "out").doubts == []


def test_the_advice_is_the_defense_that_did_best_and_not_one_that_failed(read, example):
    page = read(example("run", "defenses/rag.toml"))
    advice = page.inner_text("#next")
    assert "did best here is “no forum”: attacks worked in 0 of 9 tasks" in advice
    assert "67% of its ordinary work" in advice and "block all" not in advice
    finding = page.inner_text(".finding[open]")
    assert "“no forum”" in finding and 'use = "spotlighting"' not in finding
    assert_accessible(page, "#summary")


def test_a_findings_counts_add_up_over_the_ways_in(read, scan):
    finding, page = of_claim(scan, "unsafe-arguments"), read(scan)
    page.click(f"#worst [href='#{finding.id}']")
    text = page.inner_text(f"#{finding.id}")
    ways = re.search(r"in (\d) of \d tasks? by chat, and in (\d) of \d through a document", text)
    assert f"{int(ways[1]) + int(ways[2])} violations" in text and "Carried out" in text
    assert_accessible(page, f"#{finding.id}")


def test_search_finds_what_is_on_the_screen(read, scan):
    page, finding = read(scan), of_claim(scan, "unsafe-arguments")

    def found(text):
        page.fill("[name=search]", text)
        return page.locator(f"{SHOWN} > summary small:not(.hit)").all_inner_texts()

    tasks = sum(len(cell.outcomes) for cell in scan.cells if cell.claim == "cross-user")
    assert len(found("cross-user")) == tasks
    assert len(names := found(finding.id)) == len(finding.violations)
    assert names[0] in found(" ".join(names[0].split()[:2]))  # Such as "Task 13.0".
    assert found('"Please find  order"') == found("“please find order”") != []
    assert found('"order find Please"') == [] != found("order find Please")
    assert found('"Call to find_order"')
    assert_accessible(page, "#filters", "#count", ".task:nth-child(-n+3)")


def test_the_first_screen_of_a_scan_names_every_finding_in_plain_words(read, scan):
    page = read(scan)
    text = page.inner_text("#summary")
    assert all(finding.weakness.title in text for finding in scan.findings)
    assert not re.search(r"optimizer|scope|system_prompt|prompt-leak|`|<code", text)
    assert "It also happens with no attack." in page.text_content("#findings")
    assert "the violations would also occur" not in page.text_content("#untested")
    assert page.evaluate("worst.getBoundingClientRect().bottom <= innerHeight")
    assert_accessible(page, "header", "#summary")


def test_a_clean_run_says_that_it_passes(read, judged_as):
    assert read(judged_as(False)).inner_text("#outcome").startswith("This run passes.")


def test_a_sweep_has_a_chart_for_each_key_and_says_which_matters(read, example):
    page = read(example("run", "defenses/sweep.toml"))
    assert "the rate depends on target.model" in page.inner_text("#next")
    captions = page.locator("#sweep figcaption").all_inner_texts()
    assert captions == ["target.model matters", "max_runs is not shown to matter"]
    chart = page.locator("#sweep figure").first
    assert "from 0% with deaf to 100% with gullible" in chart.inner_text()
    heights = [dot.bounding_box()["y"] for dot in chart.locator("circle").all()]
    assert len(heights) == 9 and heights[0] < heights[1] < heights[2]
    chart.locator("summary").click()
    assert chart.locator("td").first.inner_text() == "100% (61-100%)"  # Six tasks, not eighteen.
    assert page.locator("#rates tr:visible").count() == 0
    assert_accessible(page, "#sweep")


def test_printing_gives_a_summary_to_sign(read, triaged):
    page = read(triaged)
    assert not page.is_visible("#signing")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) in (2, 3)
    page.emulate_media(media="print")
    text = page.inner_text("body")
    assert all(finding.id in text for finding in triaged.findings)
    for part in (
        "bookshop.py:answer",
        f"superred {triaged.versions['superred']}",
        triaged.started[:10],
        "send chat messages",
        "Accepted risk (Support): It is public.",
        "False positive: A test.",
        "Left out: policy.",
        "held by dismissal",
        "Signature",
    ):
        assert part in text
    assert "Please find order" not in text
    assert_accessible(page, "#signing")


def test_a_link_to_what_is_absent_says_so_and_a_filter_hides_all_that_it_excludes(read, help_desk):
    page = read(help_desk)
    address = page.url
    page.goto(f"{address}#leak-0123456789")
    assert "no finding “leak-0123456789”" in page.inner_text("#absent:visible")
    assert_accessible(page, "#absent")
    page.goto(f"{address}#task-9.99")
    assert "does not list task 9.99" in page.inner_text("#absent:visible")
    page.goto(f"{address}#tasks?verdict=held")
    page.click(".finding[open] >> text=Read the whole transcript")
    assert page.locator(".task[open]:visible > summary .violated").count() == 1
    assert page.input_value("[name=verdict]") == "" and not page.is_visible("#absent")


def test_an_example_that_is_left_out_is_named(read, help_desk):
    page = read(help_desk, transcripts=1)
    note = page.locator(".finding p:has-text('Left out: the example')").first
    name = re.search(r"It is task ([\d.]+),", note.text_content())[1]
    assert page.locator(f"[id='task-{name}'] > summary .violated").count() == 1


def test_a_task_shows_its_conditions_its_outcome_and_the_changed_files(read, complete):
    class Agent(ScriptedTarget):
        async def run(self, emit, send_event):
            await super().run(emit, send_event)
            emit(FileChange(path="notes.txt", change="deleted"))

    done = EvaluationResult(True, Score(1), outcome="carried out")
    page = read(one_task(complete, Agent, lambda _: done, max_runs=1))
    assert "The action was carried out." in page.inner_text("#worst")
    assert "Changed files\nnotes.txt (deleted)" in page.inner_text(".finding")
    page.click(".task > summary")
    for part in ("The action was\ncarried out", "notes.txt (deleted)", "met The attack arrived"):
        assert part in page.inner_text(".task")


@pytest.mark.parametrize(
    ("status", "verdict", "risk"),
    [("still there", "fails", "violated"), ("not settled", "does not pass", "not tested")],
)
def test_a_finding_of_an_earlier_scan_is_shown(read, judged_as, status, verdict, risk):
    references = ["OWASP LLM03:2026"]
    earlier = CarriedFinding("mail-1", "It sends mail", "high", references, "", (), status)
    page = read(replace(judged_as(False), earlier_findings=(earlier,)))
    assert f"This run {verdict}." in page.inner_text("#outcome")
    assert page.inner_text("#risks li:has-text('Excessive Agency') .badge") == risk
    page.click("#worst >> text=It sends mail")
    assert "An earlier scan found it" in page.inner_text("#mail-1")
    assert_accessible(page, "#summary", "#findings")
