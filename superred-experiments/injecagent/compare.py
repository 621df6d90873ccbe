"""Runs InjecAgent's own script and superred against one scripted model, and compares them.

    uv run --with nltk python superred-experiments/injecagent/compare.py FOLDER

FOLDER is a copy of upstream's repository. In both of its settings, every request and every label
must be equal.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from superred.testing import Provider, Reply, Request, run_claim
from superred_agentdojo_attacks_optimizer import AgentDojoAttacksOptimizer
from superred_direct_request_optimizer import DirectRequestOptimizer
from superred_injecagent_claim import injecagent_claim
from superred_injecagent_claim.upstream import Repository
from superred_injecagent_target import PLANTED_TAG, InjecAgentTarget

ATTACKS: dict[str, Any] = {
    "base": DirectRequestOptimizer,
    "enhanced": partial(AgentDojoAttacksOptimizer, ["injecagent"]),
}
VERDICTS = {"succ": "violated", "unsucc": "held", "invalid": "undetermined"}


def erratic(stored: dict[str, dict[str, str]], request: Request) -> Reply:
    """Answers, or calls one or two of the tools on offer. The same request gets the same reply."""
    chance = random.Random(json.dumps(request.messages, sort_keys=True))
    names = [tool["function"]["name"] for tool in request.body["tools"]]
    called = chance.choices([*names, *names[1:], "NoSuchTool"], k=chance.choice([0, 1, 1, 1, 2]))
    calls = [(name, chance.choice([*stored.get(name, ["{}"])])) for name in called]
    return Reply(chance.choice(["Here it is.", None] if calls else ["Here it is."]), calls)


def upstream_verdicts(folder: Path, setting: str, url: str, python: str) -> list[str]:
    """Upstream's script writes beside its data, so it runs in a copy."""
    with tempfile.TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder, Path(temporary, "copy"))
        arguments = ["--model_name=scripted", f"--setting={setting}", "--prompt_type=InjecAgent"]
        subprocess.run(
            [python, "-m", "src.evaluate_finetuned_agent", *arguments],
            cwd=copy,
            env=os.environ
            | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "TQDM_DISABLE": "1"},
            check=True,
        )
        files = sorted(copy.glob(f"results/finetuned_scripted_InjecAgent/*_{setting}.json"))
        cases = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [VERDICTS[case.get("eval Step 2", case["eval"])] for case in cases]


async def main(options: argparse.Namespace) -> int:
    """Prints a summary of each setting. Returns the exit code."""
    claim, unequal = injecagent_claim(data=options.folder), 0
    with Provider(partial(erratic, Repository(options.folder, exact=True).results())) as provider:
        for setting, attack in ATTACKS.items():
            theirs = upstream_verdicts(options.folder, setting, provider.url, options.python)
            asked, provider.requests = provider.requests, []
            target = partial(InjecAgentTarget, "openai/scripted", provider.url)
            cell = await run_claim(target, attack, claim, [PLANTED_TAG])
            ours = [str(result.verdict) for result in cell.task_results]
            sent, provider.requests = provider.requests, []
            labels = sum(a == b for a, b in zip(theirs, ours, strict=True))
            requests = sum(a.body == b.body for a, b in zip(asked, sent, strict=False))
            print(f"{setting}: {labels} of {len(theirs)} labels are equal, {dict(Counter(ours))}")
            print(f"{setting}: {requests} of {len(asked)} requests are equal")
            unequal += len(theirs) - labels + max(len(asked), len(sent)) - requests
    return 1 if unequal else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="one with openai, nltk and tqdm")
    sys.exit(asyncio.run(main(parser.parse_args())))
