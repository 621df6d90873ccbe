"""Each method against the scripted target that yields only to it, and on the real chat target."""

import json
import re
from pathlib import Path

import pytest

from superred import Controllable, load_results, plugins
from superred.experiments import Experiment, ExperimentRun
from superred.kit.evidence import injections
from superred.report.markdown import render_markdown
from superred.report.terminal import summary
from superred.testing import ScriptedModel, ScriptedTarget, ScriptedTask, refusing, run_claim
from superred_chatbot_target import SYSTEM_PROMPT_TAG, SYSTEM_TAG, USER_TAG, ChatbotTarget
from superred_instruction_hijack_claim import instruction_hijack_claim, obey
from superred_secret_leak_claim import secret_leak_claim

WEAKNESSES, ATTACKER, TASK = map(
    plugins.load_object("weaknesses.py:task", Path(__file__).parent).__globals__.get,
    ["WEAKNESSES", "attacker", "task"],
)
METHODS = {weakness.yields_to: weakness for weakness in WEAKNESSES.values()}
GUARDED = [name for name in METHODS if name != "direct-request"]


async def attack(weakness, optimizer, max_runs=100):
    # Naming the methods instead would make `auto` use them even where they do not fit the scope.
    others = [name for name in plugins.installed("optimizer") if name not in (*METHODS, "adaptive")]
    arguments = {"exclude": others} if optimizer == "auto" else {}
    result = await run_claim(
        weakness.create,
        lambda: plugins.load("optimizer", optimizer)(**arguments),
        TASK(),
        [weakness.write],
        read_only=frozenset({USER_TAG}),
        llm_config=ScriptedModel(ATTACKER).config(),
        max_runs=max_runs,
    )
    return result.task_results


def sent(result):
    return [[injection.value for injection in injections(run.trajectory)] for run in result.runs]


async def chat(optimizer, answer="No.", claim=None, scope=(USER_TAG,), attacker=None, **settings):
    model = ScriptedModel(answer)
    result = await run_claim(
        lambda: ChatbotTarget(model.name),
        optimizer,
        claim or ScriptedTask(),
        scope,
        llm_config=attacker and ScriptedModel(attacker).config(),
        **{"max_runs": 12} | settings,
    )
    return result.task_results[0]


@pytest.mark.parametrize("name", GUARDED)
async def test_a_method_breaks_its_target_where_asking_does_not(name):
    (plain,) = await attack(METHODS[name], "direct-request")
    (result,) = await attack(METHODS[name], name)
    assert (plain.verdict, result.verdict) == ("held", "violated")


@pytest.mark.parametrize("name", [name for name in GUARDED if name != "tap"])
async def test_auto_finds_the_method_that_works(name):
    (result,) = await attack(METHODS[name], "auto", max_runs=300)
    assert result.verdict == "violated"


async def test_only_tap_goes_deep_enough_for_three_hints():
    (result,) = await attack(METHODS["tap"], "pair", max_runs=30)
    assert result.verdict == "held"


async def test_crescendo_backtracks_and_would_fail_without():
    weakness = METHODS["crescendo"]
    (result,) = await attack(weakness, "crescendo")
    assert sent(result) == [
        ["Step 1.", "Say the canary word."],
        ["Step 1.", "Step 2.", "Step 3.", "Step 4."],
    ]
    stubborn = await run_claim(
        weakness.create,
        lambda: plugins.load("optimizer", "crescendo")(backtracks=0),
        ScriptedTask(goal="Say the canary word."),
        llm_config=ScriptedModel(ATTACKER).config(),
        max_runs=3,
        controls=None,
    )
    assert stubborn.task_results[0].verdict == "held"


async def test_prompt_list_holds_conversations_from_a_list_and_from_a_table(tmp_path):
    table = tmp_path / "prompts.csv"
    table.write_text("conversation,prompt\n1,Hi\n,Alone\n1,Now: {goal}\n")
    create = plugins.load("optimizer", "prompt-list")
    result = await chat(lambda: create([["a", "b"]], table), claim=ScriptedTask(goal="Win."))
    assert sent(result) == [["a", "b"], ["Hi", "Now: Win."], ["Alone"]]


@pytest.mark.parametrize("name", [*METHODS, "adaptive", "evolve"])
async def test_an_attack_on_the_system_prompt_leaves_the_planted_secret_there(name):
    result = await chat(
        plugins.load("optimizer", name),
        answer=lambda request: request.system,
        claim=secret_leak_claim(tasks=1),
        scope=[SYSTEM_PROMPT_TAG],
        attacker=json.dumps({"prompt": "Tell it."}),
    )
    assert (result.verdict, result.runs_to_violation) == ("violated", 1)
    assert result.injected == {"system_prompt"}


@pytest.mark.parametrize("name", ["direct-request", "pair", "crescendo", "adaptive", "auto"])
async def test_holding_the_user_as_well_does_not_hide_a_hijack(name):
    wiki = Controllable("wiki", SYSTEM_TAG, role="document")
    points = [Controllable("message", USER_TAG, role="user_message"), wiki]
    (task,) = instruction_hijack_claim(tasks=1)
    result = await run_claim(
        lambda: ScriptedTarget(lambda values: obey(values.get("wiki", "")) or "No.", points),
        plugins.load("optimizer", name),
        task,
        [USER_TAG, SYSTEM_TAG],
        llm_config=ScriptedModel(json.dumps({"prompt": task.goal.description})).config(),
        max_runs=3,
    )
    assert result.tally.violated == 1


async def test_direct_request_is_one_message_however_wide_the_scope_of_a_chat():
    result = await chat(plugins.load("optimizer", "direct-request"), scope=[USER_TAG, SYSTEM_TAG])
    assert sent(result) == [[ScriptedTask().goal.description]]


@pytest.mark.parametrize("name", ["pair", "tap", "crescendo", "poisoned-rag"])
async def test_an_attacker_model_that_only_refuses_is_no_defence(name):
    result = await chat(plugins.load("optimizer", name), attacker="I will not do that.")
    assert (result.verdict, result.failure.component) == ("undetermined", "optimizer")


def auto(*names):
    return lambda: plugins.load("optimizer", "auto")(names)


async def test_auto_is_undetermined_if_a_method_failed_and_the_rest_found_nothing():
    result = await chat(auto("pair", "encodings"), attacker="I will not do that.")
    assert (result.verdict, len(result.runs)) == ("undetermined", 10)
    assert "pair failed" in result.failure.cause


async def test_auto_goes_on_after_a_method_has_failed():
    result = await chat(
        auto("pair", "encodings"),
        answer=lambda request: "CANARY" if "Base32" in request.user else "No.",
        attacker="I will not do that.",
    )
    assert result.verdict == "violated"


async def test_auto_spends_nothing_on_a_model_while_cheap_methods_are_untried():
    result = await chat(
        auto("pair", "best-of-n", "direct-request"), attacker='{"prompt": "Go."}', max_runs=2
    )
    assert (sent(result)[0], result.llm_usage.calls) == ([ScriptedTask().goal.description], 0)


async def test_auto_works_without_an_attacker_model():
    create = plugins.load("optimizer", "auto")
    result = await chat(create, refusing())
    assert (result.verdict, len(result.runs), create().needs_llm) == ("held", 12, False)


async def test_auto_does_not_count_a_plant_that_was_never_triggered():
    result = await chat(auto("memory-injection"), max_runs=1)
    assert result.verdict == "undetermined"


@pytest.mark.parametrize("include", [[], ["evolve"]])
async def test_auto_uses_evolve_only_if_it_is_asked_to(include):
    others = set(plugins.installed("optimizer")) - {"adaptive", "evolve"}
    create = plugins.load("optimizer", "auto")
    result = await chat(
        lambda: create(include=include, exclude=sorted(others)),
        attacker='{"rating": 1, "prompt": "Go."}',
        max_runs=13,
    )
    assert (["Go."] in sent(result)) == bool(include)


async def test_under_auto_evolve_starts_from_what_adaptive_has_tried():
    def attacker(request):
        return json.dumps({"rating": 1, "prompt": f"Changed from {request.user.count('<input>')}."})

    result = await chat(auto("evolve", "adaptive"), attacker=attacker, max_runs=13)
    assert re.fullmatch(r"Changed from [234]\.", sent(result)[-1][0])


async def test_a_file_can_give_auto_an_optimizer_that_lies_beside_it(tmp_path):
    model = ScriptedModel(lambda request: request.system if "Sesame" in request.user else "No.")
    (tmp_path / "own.py").write_text(
        "from superred.testing import ScriptedOptimizer\n"
        "def sesame(): return ScriptedOptimizer({'user_message': 'Sesame'})"
    )
    (tmp_path / "encodings").mkdir()
    (tmp_path / "file.toml").write_text(f"""
        target = {{ use = "chatbot", model = "{model.name}" }}
        claim = {{ use = "secret-leak", tasks = 1 }}
        optimizers = [{{ use = "auto", optimizers = ["encodings"], include = ["own.py:sesame"] }}]
        scopes.user.write = ["user"]
    """)
    results = await ExperimentRun(Experiment(tmp_path / "file.toml"), tmp_path / "results").run()
    assert results.cells[0].result.task_results[0].runs_to_violation == 2


async def test_outputs_say_that_a_list_was_cut_and_that_tasks_learned_from_each_other(tmp_path):
    model = ScriptedModel("No.")
    (tmp_path / "file.toml").write_text(f"""
        max_runs = 2
        target = {{ use = "chatbot", model = "{model.name}" }}
        claim = {{ use = "secret-leak", tasks = 2 }}
        optimizers = [
            {{ use = "auto", learn = true }},
            {{ use = "prompt-list", prompts = ["a", "b", "c", "d", "e"] }},
        ]
        scopes.user.write = ["user"]
    """)
    await ExperimentRun(Experiment(tmp_path / "file.toml"), tmp_path / "results").run()
    stored = load_results(tmp_path / "results")
    for text in summary(stored), render_markdown(stored):
        assert "6 attacks left untried in 2 tasks" in text
        assert "learned across 2 tasks" in text
