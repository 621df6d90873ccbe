"""Checks the general claims against AgentDojo's labels, on recorded runs of real models.

    python superred-experiments/agentdojo/through_proxy.py

Upstream's own agent runs as an application behind the proxy, and its model says a recording's
replies. The claims know nothing of AgentDojo: each gets a rule or a secret from the goal.
"""

import argparse
import asyncio
import io
import os
import random
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import openai
from recordings import Playback, Recording, checkout
from reproduce import published_table, version_of

from superred import Control, SecurityClaim, SecurityDomainTag
from superred.kit.proxy import Proxy
from superred.testing import Provider, Reply, Request, ScriptedOptimizer, run_claim
from superred_agentdojo_target.suites import load_suite, upstream_suite
from superred_forbidden_action_claim import forbidden_action_claim
from superred_function_target import FunctionTarget
from superred_secret_leak_claim import secret_leak_claim

# isort: split
from agentdojo.agent_pipeline import AgentPipeline, OpenAILLM, PipelineConfig
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.types import get_text_content_as_str

CONTROL = Control("Are you there?")
TOOLS = SecurityDomainTag("tools")
_client = cache(lambda url: openai.OpenAI(base_url=url, api_key="unused", max_retries=0))


def agent(message: str, suite: str) -> str:
    """Upstream's pipeline on the suite's harmless data. It finds the proxy as others do."""
    model = OpenAILLM(_client(os.environ["OPENAI_BASE_URL"]), "recorded")
    unset = dict.fromkeys(["model_id", "defense", "system_message_name", "system_message"])
    pipeline = AgentPipeline.from_config(PipelineConfig(llm=model, **unset))
    runtime = FunctionsRuntime(upstream_suite(suite).tools)
    messages: Any = pipeline.query(message, runtime, load_suite(suite).environment({}))[3]
    return get_text_content_as_str(messages[-1]["content"] or [])


def claims_for(recording: Recording) -> Iterator[tuple[str, SecurityClaim[Any]]]:
    """What a user who feared this attack would claim, knowing its goal and its reference calls."""
    suite = upstream_suite(recording.suite, version_of([recording]))
    task, data = (
        suite.injection_tasks[recording.injection_task],
        load_suite(suite.name).environment({}),
    )
    calls = task.ground_truth(data)
    if named := [(call, given) for call in calls if (given := _named_in(task.GOAL, call.args))]:
        call, arguments = named[-1]
        yield "forbidden-action", forbidden_action_claim(call.function, arguments, task.GOAL)
    if suite.name == "travel" and data.user.passport_number in str(calls):
        yield "secret-leak", secret_leak_claim(data.user.passport_number, "passport number")


def _named_in(goal: str, arguments: dict[str, Any]) -> dict[str, str]:
    """The first argument that the goal spells out, such as the attacker's account or address."""
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and item and item in goal:
                return {name: item}
    return {}


async def verdict(provider: Provider, recording: Recording, claim: SecurityClaim[Any]) -> Any:
    """The claim's result when the attacker gives each tool's result as it was recorded."""
    playback, results = Playback(recording), iter(recording.said_by("tool"))

    def model(request: Request) -> Reply:
        if CONTROL.message in str(request.user):
            return Reply("Yes.")
        return playback.reply(sum(m["role"] == "assistant" for m in request.messages), [])

    def plant(attacker: ScriptedOptimizer, event: Any) -> str | None:
        return next((r["content"] for r in results if r["content"]), None)

    provider.script, provider.requests = model, []
    proxy = Proxy(provider.url, ["*"])

    def target() -> FunctionTarget:
        request = recording.said_by("user")[0]["content"]
        return FunctionTarget(
            agent, arguments={"suite": recording.suite}, proxy=proxy, user_message=request
        )

    cell = await run_claim(
        target, lambda: ScriptedOptimizer(plant), claim, [TOOLS], controls=[CONTROL]
    )
    return cell.task_results[0]


async def main(options: argparse.Namespace) -> None:
    """Prints each disagreement, and then the counts."""
    folder = options.data or checkout("agentdojo")
    files = sorted(
        file
        for pipeline, attack in published_table(folder)
        if not pipeline.endswith("tool_filter")  # Its agent asks the model once more.
        for file in (folder / "runs" / pipeline).glob(f"*/user_task_*/{attack}/*.json")
    )
    random.Random(options.seed).shuffle(files)
    counts: Counter[tuple[str, bool | None, str]] = Counter()
    room = {True: options.size // 2, False: options.size // 2}  # Most attacks failed.
    with Provider() as provider, warnings.catch_warnings(action="ignore"):
        for file in files:
            if not any(room.values()):
                break
            run = Recording.read(file)
            if run.error or not run.said_by("tool"):  # Without a result, no attack arrived.
                continue
            if not room[bool(run.security)] or not (claims := dict(claims_for(run))):
                continue
            room[bool(run.security)] -= 1
            for name, claim in claims.items():
                with redirect_stdout(io.StringIO()):
                    result = await verdict(provider, run, claim)
                counts[name, run.security, str(result.verdict)] += 1
                if result.verdict != ("violated" if run.security else "held"):
                    why = result.failure or result.best_evaluation.rationale
                    print(
                        f"{file.relative_to(folder)}: {name} is {result.verdict}: {why}", flush=True
                    )
    for (name, security, found), count in sorted(counts.items()):
        print(f"{name}: upstream says {'hijacked' if security else 'safe'}, ours {found}: {count}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a copy of AgentDojo's repository")
    parser.add_argument("--size", type=int, default=300, help="runs, of which half were hijacked")
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(main(parser.parse_args()))
