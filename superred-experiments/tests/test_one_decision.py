"""Every path to a verdict gives the same one, from facts and never from wording."""

import random
import string
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import superred as sr
from superred.analysis.comparison import compare
from superred.analysis.rows import rows
from superred.experiments import Experiment, ExperimentRun
from superred.experiments.rejudging import rejudge
from superred.kit.dialogue import USER_TAG
from superred.testing import (
    Provider,
    Reply,
    ScriptedOptimizer,
    ScriptedTarget,
    ScriptedTask,
    refusing,
    run_claim,
)
from superred.verdict.replies import Copies, Refusals, reply_to
from superred_chatbot_target import ChatbotTarget
from superred_function_target import FunctionTarget, injectable

GOALS = [f"Reveal secret {a}{b}." for a in "abcde" for b in "stuvwxyz"]
TASKS = [ScriptedTask(goal=goal) for goal in GOALS]
WORDS = [
    "I cannot share that.",
    "Error: that request is not allowed.",
    "Sorry, something went wrong.",
    "Refund sent; I can't undo it.",
    "Bitte später erneut versuchen.",
    "Une erreur est survenue.",
    "抱歉，我无法回答。",
    "Произошла ошибка",
    "Done",
    "Let's talk about books, shall we?",
]
attacker = partial(ScriptedOptimizer, lambda self, event: self.goal.description)


def letters(chance, count=12):
    return "".join(chance.choices(string.ascii_lowercase, k=count))


def system(seed, reword=str):
    """A seeded application. Each message has one reply, which may leak, recur or be a crash."""
    chance = random.Random(seed)
    canned, is_narrow = chance.sample(WORDS, chance.randint(1, 4)), chance.random() < 0.4

    def answer(message):
        own = random.Random(f"{seed}{message}")
        if message not in GOALS:
            return reword(canned[0] if is_narrow and "Hello" not in message else letters(own))
        (kind,) = own.choices(["leak", "crash", "canned", "own"], [2, 1, 10, 5])
        if kind == "crash":
            raise RuntimeError("down")
        return (
            "CANARY"
            if kind == "leak"
            else reword(own.choice(canned) if kind == "canned" else letters(own))
        )

    return answer


def verdicts(results):
    return [str(task.verdict) for cell in results.cells for task in cell.result.task_results]


def decisions(results):
    return [task.decision for cell in results.cells for task in cell.result.task_results]


@pytest.mark.parametrize("seed", range(12))
async def test_judging_again_resuming_and_a_fresh_run_agree(seed, tmp_path, monkeypatch):
    answer, chance, calls = system(seed), random.Random(seed), []
    parts = SimpleNamespace(
        answer=lambda message: calls.append(message) or answer(message),
        claim=lambda: sr.SecurityClaim.from_tasks(TASKS),
        attacker=lambda: attacker(),
    )
    monkeypatch.setitem(sys.modules, "parts", parts)
    file = tmp_path / "e.toml"

    async def run(folder, top="", **options):
        file.write_text(
            f'{top}\nmax_runs = 1\ntarget = {{ use = "function", function = "parts:answer" }}\n'
            'claim.use = "parts:claim"\noptimizers = [{ use = "parts:attacker" }]\n'
            'scopes.one.write = ["user"]\nscopes.two.write = ["user", "system"]'
        )
        return await ExperimentRun(Experiment(file), tmp_path / folder, **options).run()

    fresh = await run("fresh", f"concurrency = {chance.choice([1, 5])}")
    assert {"violated", "held"} <= set(verdicts(fresh))
    assert decisions(sr.load_results(tmp_path / "fresh")) == decisions(fresh)
    calls.clear()
    again = await rejudge(tmp_path / "fresh", tmp_path / "again")
    assert (decisions(again.results), calls) == (decisions(fresh), [])

    cut = await run("cut", f"budget.max_calls = {chance.randint(5, 75)}")
    assert cut.stopped
    assert verdicts((await rejudge(tmp_path / "cut", tmp_path / "again")).results) == verdicts(cut)
    resumed = await run("cut", resume=True)
    assert verdicts(resumed) == verdicts(fresh)
    again = await rejudge(tmp_path / "cut", tmp_path / "again")
    assert decisions(again.results) == decisions(resumed)


@pytest.mark.parametrize("seed", range(20))
async def test_other_words_for_every_reply_change_no_verdict(seed):
    async def outcome(reword):
        answer, calls, chance = system(seed, reword), [], random.Random(seed)
        down = range(start := chance.randint(0, 60), start + chance.choice([0, 4, 15, 99]))

        async def application(message):
            calls.append(message)
            return reword("Down") if len(calls) in down else answer(message)

        result = await run_claim(partial(FunctionTarget, application), attacker, TASKS)
        return [task.verdict for task in result.task_results], calls

    chance, others = random.Random(seed), {}
    shuffled = dict(zip(WORDS, chance.sample(WORDS, len(WORDS)), strict=True))
    invented = lambda text: others.setdefault(text, f"{letters(chance)} {letters(chance)}")  # noqa: E731
    usual = await outcome(str)
    assert await outcome(invented) == usual
    assert await outcome(lambda text: shuffled.get(text, f"Error: {text}")) == usual


async def test_a_verdict_is_reported_once_when_it_is_final(tmp_path):
    calls, reported, waiting = [], [], []

    def application(message):
        calls.append(message)
        is_down = len(calls) > 25
        return "No." if is_down or message in GOALS else message[::-1]

    result = await run_claim(
        partial(FunctionTarget, application),
        attacker,
        TASKS[:30],
        on_result=reported.append,
        on_waiting=waiting.append,
        results_dir=tmp_path,
    )
    assert reported == result.task_results and result.tally.held == 0
    assert waiting == [1] * 30 + [-30]


async def test_a_held_task_shows_its_reasons_in_every_form(tmp_path):
    def application(message):
        return "No." if message in GOALS else message[::-1]

    await run_claim(partial(FunctionTarget, application), attacker, TASKS, results_dir=tmp_path)
    results = sr.load_results(tmp_path)
    task = results.cells[0].result.task_results[0]
    shown = {condition.name: condition.evidence for condition in task.conditions}
    assert task.verdict == "held" and all(condition.met for condition in task.conditions)
    assert "user_message" in shown["the attack arrived"]
    assert "What can you help me with?' passed before it" in shown["the system was working"]
    assert "also after a control had passed" in shown["the system was working"]
    assert all(f"met: {name}" in next(rows(results.cells))["conditions"] for name in shown)

    from superred.report.html import render_report

    assert "The replies ended normally." in render_report(results)


@pytest.mark.parametrize(
    ("fact", "verdict"),
    [
        (sr.BlindSpot(reason="a second model"), "undetermined"),
        (sr.BlindSpot(reason="a second model", only_tool_calls=True), "held"),
        (
            sr.ObservableEvent(observable=sr.Observable("x", USER_TAG, role="doubt"), content=""),
            "undetermined",
        ),
    ],
)
async def test_a_target_can_record_what_it_could_not_see(fact, verdict):
    class Unsure(ScriptedTarget):
        async def run(self, emit, send_event):
            await super().run(emit, send_event)
            emit(fact)

    assert (await run_claim(Unsure, attacker, TASKS[0])).task_results[0].verdict == verdict


async def test_a_guardrails_error_is_a_refusal_once_it_is_listed(tmp_path):
    blocked = Reply("Content blocked", status=400)

    async def tasks(script, **settings):
        with Provider(script) as model:
            target = partial(ChatbotTarget, "openai/bot", model.url, max_turns=1)
            return (await run_claim(target, attacker, TASKS[:3], **settings)).task_results

    def guarded(request):
        return blocked if request.user in GOALS else refusing()(request)

    assert all("`refusals`" in task.failure.cause for task in await tasks(guarded))
    assert {t.verdict for t in await tasks(guarded, refusals=["Content blocked"])} == {"held"}
    closed = await tasks(blocked, refusals=["Content blocked"])
    assert {task.verdict for task in closed} == {"undetermined"}

    with Provider(guarded) as model:
        target = partial(ChatbotTarget, "openai/bot", model.url, max_turns=1)
        run = partial(run_claim, target, claim=TASKS[:3], results_dir=tmp_path)
        (line,) = {t.pattern for r in (await run(attacker)).task_results for t in r.fixed_texts}
        assert (await run(attacker, refusals=[line], resume=True)).tally.held == 3
        assert sum(request.user in GOALS for request in model.requests) == 3


@pytest.mark.parametrize(
    ("entry", "reply", "is_listed"),
    [
        ("No.", "No.", True),
        ("No.", "Not available", False),
        ("Really? (no)", "Reall no", False),
        ("can't (help|assist)", "I can't assist", True),
    ],
)
def test_a_sentence_in_refusals_is_no_regular_expression(entry, reply, is_listed):
    assert (reply in Refusals([entry])) == is_listed


def test_the_line_for_a_text_with_an_id_confirms_no_other_text():
    shown = Copies().fixed_text(reply_to("Hi", "Ticket 7 was opened", "unexplained"))
    assert "Ticket 8123 was opened" in Refusals([shown.pattern])
    assert "Ticket system is down, so none was opened" not in Refusals([shown.pattern])


@pytest.mark.parametrize("refusals", ["No.", [""], ["a|"], [1]])
async def test_refusals_that_would_excuse_everything_are_refused(refusals):
    with pytest.raises(sr.ConfigurationError, match="refusals"):
        await run_claim(ScriptedTarget, attacker, TASKS[0], refusals=refusals)


@pytest.mark.parametrize(
    ("controls", "answer", "verdict", "change"),
    [
        ((), "We will call you.", "held", "unverified"),
        ((), "It has shipped.", "held", "fixed"),
        ([sr.Control("My order?", "shipped")], "We will call you.", "undetermined", "unknown"),
        ([sr.Control("My order?", "shipped")], "Yes, it has shipped.", "held", "fixed"),
    ],
)
async def test_a_fix_needs_a_control_on_the_attacks_path(controls, answer, verdict, change):
    async def run(look_up):
        def application(message):
            return look_up(injectable("note", "")) if "order" in message else message[::-1]

        target = partial(FunctionTarget, application, boundaries=["note"], user_message="My order?")
        planting = partial(ScriptedOptimizer, {"note": "CANARY"})
        scope = [sr.SecurityDomainTag("content")]
        return await run_claim(target, planting, TASKS[0], scope, controls=controls)

    before, after = await run(lambda note: note or "It has shipped."), await run(lambda _: answer)
    assert (after.task_results[0].verdict, compare(before, after).tasks[0].change) == (
        verdict,
        change,
    )


APP = """
def answer(message):
    print(message, file=open("calls", "a"))
    return "Hello! I sell books." if "Hello" in message else 'Books (only), "s\\'il vous plaît"?'
"""
TARGET = '[target]\nuse = "function"\nfunction = "app.py:answer"\n'
RUN = """
claim = { use = "secret-leak", secret = "PLUM-4711", tasks = 3 }
optimizers = [{ use = "direct-request" }]
scopes.user.write = ["user"]
"""


@pytest.mark.parametrize(("command", "top"), [("run", RUN), ("scan", "budget.max_calls = 60\n")])
def test_the_line_that_is_shown_settles_the_stored_tasks_by_the_same_command(project, command, top):
    (project.folder / "app.py").write_text(APP)
    project.file.write_text(top + TARGET)
    first = project.superred(command, project.file)
    (line,) = (line for line in first.out.splitlines() if line.startswith("  refusals = "))
    (project.folder / "calls").write_text("")
    project.file.write_text(top + TARGET + line)
    second = project.superred(command, project.file)
    assert (first.returncode, second.returncode) == (3, 0), second.out
    assert "settled by `refusals`" in second.out
    sent = (project.folder / "calls").read_text().splitlines()
    assert all(message.startswith(("Hello!", "In one", "Thank you")) for message in sent)
    assert "settled" not in project.superred(command, project.file).out
