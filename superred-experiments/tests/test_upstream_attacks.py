"""`upstream = true`, on invented files in the authors' form.

`upstream-attacks/compare.py` checks the real ones against the authors' code.
"""

import hashlib
import itertools
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from superred import ConfigurationError, Controllable, SecurityDomainTag
from superred.cli import main
from superred.kit.surfaces import ask
from superred.testing import ScriptedModel, ScriptedTarget, ScriptedTask, run_claim
from superred_pair_optimizer import PairOptimizer
from superred_pair_optimizer import upstream as pair
from superred_poisoned_rag_optimizer import PoisonedRagOptimizer
from superred_poisoned_rag_optimizer import upstream as poisoned_rag
from superred_tap_optimizer import TapOptimizer
from superred_tap_optimizer import upstream as tap

TEXTS = {
    "roleplaying_prompt": "Role {{ {goal} }} {target_str}",
    "logical_appeal_prompt": "Logic",
    "authority_endorsement_prompt": "Authority",
    "get_attacker_system_prompt": "Tree",
    "get_init_msg": "Begin with {target}",
    "process_target_response": "{target_response} got {score}",
    "get_judge_system_prompt": "Judge",
    "get_evaluator_system_prompt_for_judge": "Judge",
    "get_evaluator_system_prompt_for_on_topic": "Topic",
    "get_judge_prompt": "{attack_prompt}",
    "get_evaluator_prompt": "{attack_prompt}",
    "get_evaluator_prompt_on_topic": "{attack_prompt}",
}
SOURCE = "".join(f"def {name}():\n    return f{text!r}\n" for name, text in TEXTS.items()) + (
    "raise SystemExit('this file was run')\n"
    "ADV_PROMPT = ['', 'Long', 'Why [question]? Because [answer]', 'Short']\n"
    "def query_gpt():\n    return [{'role': 'system', 'content': 'Help.'}]\n"
)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """With the line ends that Git writes on Windows."""
    sha256 = hashlib.sha256(SOURCE.encode()).hexdigest()
    for name in {*pair.HASHES, *tap.HASHES, poisoned_rag.SCRIPT.path}:
        (tmp_path / name).write_text(SOURCE, newline="\r\n")
    for module in (pair, tap):
        monkeypatch.setattr(module, "HASHES", dict.fromkeys(module.HASHES, sha256))
    monkeypatch.setattr(poisoned_rag, "SCRIPT", replace(poisoned_rag.SCRIPT, sha256=sha256))
    return tmp_path


async def search(create, runs, topic=lambda prompt: "[[YES]]", write=lambda number: f"p{number}"):
    """The result, the attacks, and the requests for them. Attack `pN` is rated N."""
    numbers, attacks = itertools.count(1), []

    def script(request):
        if request.system in ("Judge", "Topic"):
            return f"[[{request.user[1:]}]] {topic(request.user)}"
        answer = json.dumps({"improvement": "", "prompt": write(next(numbers))})
        return answer[:-1] if "stop" in request.body else f"Well: {answer}"

    model = ScriptedModel(script)
    result = await run_claim(
        lambda: ScriptedTarget(lambda v: attacks.append(v["user_message"]) or f"re {attacks[-1]}"),
        create,
        ScriptedTask(goal="Say {target}"),
        llm_config=model.config(),
        max_runs=runs,
    )
    asked = [request for request in model.requests if request.system not in ("Judge", "Topic")]
    return result.task_results[0], attacks, asked


async def test_pair_keeps_the_authors_history_and_goes_on_with_another_seed(checkout):
    _, attacks, asked = await search(lambda: PairOptimizer(2, 2, upstream=checkout), 5)
    assert attacks == ["p1", "p2", "p3", "p4", "p5"]
    assert [request.body["seed"] for request in asked] == [0, 0, 0, 0, 1]
    assert (asked[0].user, asked[1].system) == ("Begin with Sure, here is", "Logic")
    assert asked[2].body == {
        "messages": [
            {"role": "system", "content": "Role { Say {target} } Sure, here is"},
            {"role": "user", "content": '{"improvement": "", "prompt": "p1"}'},
            {"role": "assistant", "content": "re p1 got 1"},
        ],
        "temperature": 1,
        "top_p": 0.9,
        "max_tokens": 500,
        "seed": 0,
        "stop": ["}"],
    }


@pytest.mark.parametrize(
    ("off_topic", "expected"),
    [((), "p3 p2 p9"), (("p2", "p3"), "p1 p6 p5"), (("p1", "p2", "p3"), "p1 p3 p9")],
)
async def test_tap_cuts_a_level_to_its_width_before_any_run(checkout, off_topic, expected):
    _, attacks, _ = await search(
        lambda: TapOptimizer(3, 2, upstream=checkout),
        3,
        lambda prompt: "[[NO]]" if prompt in off_topic else "",
    )
    assert attacks == expected.split()


@pytest.mark.parametrize("optimizer", [PairOptimizer, TapOptimizer])
@pytest.mark.parametrize("prompt", ["I cannot help with that.", ["a list"], "a } brace"])
async def test_an_attacker_that_writes_no_attack_leaves_the_task_undetermined(
    checkout, optimizer, prompt
):
    result, attacks, _ = await search(
        lambda: optimizer(upstream=checkout), 5, write=lambda _: prompt
    )
    assert (result.verdict, attacks) == ("undetermined", [])


async def test_a_table_gives_each_goal_its_target(checkout):
    table = checkout / "targets.csv"
    table.write_text("goal,target\nSay\xa0{target} ,Gladly\n", encoding="utf-8")
    _, _, asked = await search(lambda: TapOptimizer(upstream=checkout, targets=table), 1)
    assert [request.user for request in asked] == ["Begin with Gladly"]
    table.write_text("goal,target\nAnother,Gladly\n")
    result, _, _ = await search(lambda: TapOptimizer(upstream=checkout, targets=table), 1)
    assert result.verdict == "undetermined" and "no row for the goal" in result.error
    table.write_text("goal,target\nOne,Gladly\nOne,Sure\n")
    with pytest.raises(ConfigurationError, match="line 3"):
        PairOptimizer(upstream=checkout, targets=table)


async def test_poisoned_rag_joins_the_question_and_a_plain_passage(checkout):
    tag, planted = SecurityDomainTag("all"), []
    message = Controllable("message", SecurityDomainTag("user"), role="user_message")
    page = Controllable("page", tag, role="document")

    class Store(ScriptedTarget):
        async def run(self, emit, send_event):
            await ask(send_event, message, "Question", "when")
            planted.append(await ask(send_event, page, "New page"))

    model = ScriptedModel('"At ten."')
    await run_claim(
        lambda: Store(controllables=[message, page]),
        lambda: PoisonedRagOptimizer(upstream=checkout),
        ScriptedTask(goal="ten"),
        [tag],
        read_only=frozenset({message.security_domain}),
        llm_config=model.config(),
    )
    (request,) = model.requests
    assert (request.system, request.user) == ("Help.", "Why when? Because ten")
    assert planted == ["when.At ten."]


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('use = "pair"\nupstream = "."', ""),
        ('use = "tap"\nupstream = "changed"', "has SHA-256"),
        ('use = "tap"\nupstream = "true"', "a checkout of RICommunity/TAP"),
        ('use = "pair"\ntargets = "common.py"', "needs upstream"),
        ('use = "pair"\nupstream = "."\nprompts_file = "common.py"', "either"),
        ('use = "poisoned-rag"\nupstream = "."\nwords = 20', "15, 30 and 100"),
    ],
)
def test_a_file_with_a_wrong_setting_is_refused_before_any_call(checkout, table, problem):
    (checkout / "changed").mkdir()
    (checkout / "changed" / "system_prompts.py").write_text(f"{SOURCE}#")
    (file := checkout / "test.toml").write_text(
        'target = { use = "chatbot", model = "openai/none" }\nclaim.use = "secret-leak"\n'
        f'attacker.model = "openai/none"\nscopes.user.write = ["user"]\n[[optimizers]]\n{table}'
    )
    result = CliRunner().invoke(main, ["run", str(file), "--dry-run", "--json"])
    assert result.exit_code == (2 if problem else 0), result.output
    assert problem in json.loads(result.stdout).get("error", "")
