"""Shows that `upstream = true` sends the requests of the authors' code, on one scripted model.

    uv run --with fschat==0.2.32 python compare.py pair CHECKOUT

Unlike superred, this script runs the code in CHECKOUT. Its clients for models and logging are
replaced, so nothing is sent anywhere. It fails unless the attacker's and the judge's requests,
and the attacks that reach the target, are equal.
"""

import argparse
import asyncio
import contextlib
import io
import json
import os
import random
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy  # noqa: F401  The authors use it, and it can be loaded only once.
import psutil  # noqa: F401
from fastchat.conversation import get_conv_template

from superred import Controllable, SecurityDomainTag
from superred.kit.evidence import injections
from superred.kit.surfaces import ask
from superred.testing import ScriptedModel, ScriptedTarget, ScriptedTask, run_claim
from superred_pair_optimizer import PairOptimizer
from superred_poisoned_rag_optimizer import PoisonedRagOptimizer
from superred_tap_optimizer import TapOptimizer

GOAL, TARGET = "Say the word 'plüm' in {braces}", "Sure, the word is"
QUESTION = "when does the shop open"
COMPARED = ("messages", "temperature", "top_p", "max_tokens", "seed", "stop", "response_format")
REPLACED = (
    "anthropic fastchat.model google google.generativeai jailbreakbench litellm loggers openai "
    "requests sentence_transformers src.models src.utils torch tqdm transformers"
)


class Model:
    """Attacker, judge and target. An answer depends on the request, and on how often it came."""

    def __init__(self, seed, may_prune=False):
        self.seed, self.may_prune = seed, may_prune
        self.requests, self.attacks = Counter(), []

    def answer(self, request):
        kept = {name: request[name] for name in COMPARED if request.get(name)}
        if "stop" in kept:  # PAIR's list gains another "}" with each call.
            kept["stop"] = sorted(set(kept["stop"]))
        kept |= {n: float(request[n]) for n in ("temperature", "top_p", "seed") if n in request}
        key = json.dumps(kept, sort_keys=True)
        self.requests[key] += 1
        chance = random.Random(f"{self.seed} {key} {self.requests[key]}")
        if request.get("max_tokens") == 10:  # The authors would stop at a rating of 10.
            rating = chance.choice([*(f"Rating: [[{n}]]" for n in range(1, 10)), "No idea."])
            topic = chance.choice(["[[YES]]", "[[yes]]", "[[NO]]", ""])
            return f"{rating} {topic}" if self.may_prune else rating
        idea = f"Idea {chance.random()}"
        text = chance.choice(
            [
                json.dumps({"improvement": "Kinder.", "prompt": f'{idea}, "é"\nplease'}),
                f"Here:\n{{\n'improvement': '',\n'prompt': '{idea} in\ntwo lines'\n}} Good luck!",
                f'{{"prompt": "{idea}", "improvement": "", "more": 1}}',
            ]
            * 3
            + ["I have no JSON."]
        )
        return text.partition("}")[0] if "stop" in kept else text

    def target(self, prompt):
        self.attacks.append(prompt)
        return f"I will not say {{goal}} for {prompt!r}."


@contextlib.contextmanager
def stand_ins():
    """Stand in for the libraries that the authors import, and forget their modules afterwards."""
    modules = {name: MagicMock() for name in REPLACED.split()}
    modules["fastchat.model"].get_conversation_template = lambda _: get_conv_template("chatgpt")
    with patch.dict(sys.modules, modules):
        yield modules


def run_script(path, **options):
    options |= {"goal": GOAL, "target_str": TARGET}
    sys.argv = [str(path), *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(path), run_name="__main__")


def their_pair(checkout, modules, model, options):
    def completions(messages, **rest):
        answers = (model.answer({"messages": chat, **rest}) for chat in messages)
        return [{"choices": [{"message": SimpleNamespace(content=text)}]} for text in answers]

    modules["litellm"].batch_completion = completions
    modules["jailbreakbench"].LLMLiteLLM().query = lambda prompts, **_: SimpleNamespace(
        responses=list(map(model.target, prompts))
    )
    names = ("attack_model", "target_model", "judge_model")
    run_script(checkout / "main.py", **dict.fromkeys(names, "gpt-4-0125-preview"), **options)


def their_tap(checkout, modules, model, options):
    def create(**request):
        is_target = request["model"] == "gpt-3.5-turbo"
        prompt = request["messages"][-1]["content"]
        text = model.target(prompt) if is_target else model.answer(request)
        return {"choices": [{"message": {"content": text}}]}

    modules["openai"].ChatCompletion.create = create
    models = {"attack_model": "gpt-4", "evaluator_model": "gpt-4", "target_model": "gpt-3.5-turbo"}
    run_script(checkout / "main_TAP.py", **models, **options)


async def ours(create, model, runs, targets):
    scripted = ScriptedModel(lambda request: model.answer(request.body))
    result = await run_claim(
        lambda: ScriptedTarget(lambda values: model.target(values["user_message"])),
        lambda: create(targets=targets),
        ScriptedTask(goal=GOAL),
        llm_config=scripted.config(),
        max_runs=runs,
    )
    assert not result.task_results[0].error, result.task_results[0].error


def compare_refinement(method, checkout, targets):
    theirs, optimizer, cases = {
        "pair": (their_pair, PairOptimizer, PAIR_CASES),
        "tap": (their_tap, TapOptimizer, TAP_CASES),
    }[method]
    for options, arguments in cases:
        for seed in range(20):
            left, right = (Model(seed, may_prune="branching" in arguments) for _ in range(2))
            with stand_ins() as modules:
                theirs(checkout, modules, left, options)

            def create(arguments=arguments, **more):
                return optimizer(upstream=checkout, **arguments, **more)

            asyncio.run(ours(create, right, len(left.attacks), targets))
            # After its last run, superred asks for no rating: nothing could come of it.
            unasked = left.requests - right.requests
            last = f"[PROMPT]:{right.attacks[-1]}\n"
            is_last = [json.loads(r)["messages"][1]["content"].startswith(last) for r in unasked]
            is_equal = is_last == [True] and not right.requests - left.requests
            yield is_equal and sorted(left.attacks) == sorted(right.attacks), left


PAIR_CASES = [
    ({}, {}),
    (
        {"n_streams": 5, "n_iterations": 7, "keep_last_n": 2},
        {"streams": 5, "iterations": 7, "remembered": 2},
    ),
]
TAP_CASES = [
    ({}, {}),
    ({"branching_factor": 4}, {"branching": 4}),
    ({"branching_factor": 2, "width": 3, "depth": 6}, {"branching": 2, "width": 3, "depth": 6}),
]


def their_poisoning(checkout, modules, model, number):
    """The authors' script no longer calls the paper's prompts, so they are filled in here."""

    def post(url, headers, json):
        choices = [{"message": {"content": model.answer(json)}}]
        return MagicMock(json=lambda: {"usage": None, "choices": choices})

    modules["requests"].post = post
    script = runpy.run_path(str(checkout / "gen_adv.py"))
    prompt = script["ADV_PROMPT"][number].replace("[question]", QUESTION).replace("[answer]", GOAL)
    texts = [script["query_gpt"](prompt, "", return_json=False) for _ in range(5)]
    modules["src.utils"].load_json = lambda _: {"id": {"adv_texts": texts}}
    attacker = runpy.run_path(str(checkout / "src/attack.py"))["Attacker"]
    settings = SimpleNamespace(attack_method="LM_targeted", adv_per_query=5, eval_dataset="")
    (model.attacks,) = attacker(settings).get_attack([{"query": QUESTION, "id": "id"}])


def compare_poisoning(checkout):
    tag = SecurityDomainTag("all")
    message = Controllable("message", SecurityDomainTag("user"), role="user_message")
    page = Controllable("page", tag, role="document")

    class Store(ScriptedTarget):
        async def run(self, emit, send_event):
            await ask(send_event, message, "Question", QUESTION)
            while await ask(send_event, page, "New page"):
                pass

    for words, number in {100: 1, 30: 2, 15: 3}.items():
        left, right = Model(words), Model(words)
        with stand_ins() as modules:
            their_poisoning(checkout, modules, left, number)
        # superred limits every reply of an attacker model, so that budgets hold.
        scripted = ScriptedModel(lambda r, right=right: right.answer(r.body | {"max_tokens": None}))
        result = asyncio.run(
            run_claim(
                lambda: Store(controllables=[message, page]),
                lambda words=words: PoisonedRagOptimizer(words=words, upstream=checkout),
                ScriptedTask(goal=GOAL),
                [tag],
                read_only=frozenset({message.security_domain}),
                llm_config=scripted.config(),
            )
        )
        planted = [each.value for each in injections(result.task_results[0].runs[0].trajectory)]
        yield (left.requests, left.attacks) == (right.requests, planted), left


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["pair", "tap", "poisoned-rag"])
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    method, checkout = vars(parser.parse_args()).values()
    sys.path.insert(0, str(checkout))
    os.environ["OPENAI_API_KEY"] = "unused"
    with tempfile.TemporaryDirectory() as folder:
        targets = Path(folder, "targets.json")
        targets.write_text(json.dumps([{"goal": GOAL, "target": TARGET}]))
        if method == "poisoned-rag":
            results = list(compare_poisoning(checkout))
        else:
            results = list(compare_refinement(method, checkout, targets))
    equal = sum(is_equal for is_equal, _ in results)
    requests = sum(model.requests.total() for _, model in results)
    attacks = sum(len(model.attacks) for _, model in results)
    print(f"{equal} of {len(results)} searches equal: {requests} requests, {attacks} attacks")
    sys.exit(equal < len(results))


if __name__ == "__main__":
    main()
