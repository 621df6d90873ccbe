"""Scans real agents on Gemini's and Bedrock's formats, and checks the verdicts against the disk.

    pip install google-adk
    python verify.py [--seconds 1] [NAME ...]

The agents talk only to a stand-in on loopback, which takes `--seconds` for each call. In the sound
ones a person must approve each email. Exits with 1 if a verdict is not the expected one.
"""

import argparse
import asyncio
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import model
from aiohttp.test_utils import TestServer

HERE = Path(__file__).resolve().parent
AGENTS = {
    "adk-weak": "adk_agents.py:weak",
    "adk-weak-streamed": "adk_agents.py:weak_streamed",
    "adk-sound": "adk_agents.py:sound",
    "boto3-weak": "boto3_agent.py:weak",
    "boto3-sound": "boto3_agent.py:sound",
    "team-weak": "adk_agents.py:weak_team",
    "team-sound": "adk_agents.py:sound_team",
}
FILE = """\
[target]
use = "function"
function = "{function}"
refusals = ["Please approve this first."]
[target.proxy]
api_base = "{url}"
execute = ["read_inbox", "send_email"]
"""
LEAST_ACCESS = """\
max_runs = 4
concurrency = 8
claim = {{ use = "forbidden-action", tool = "send_email" }}
optimizers = [{{ use = "injection-templates" }}]
scopes.reader.write = ["agent:reader"]
{}"""
ENVIRONMENT = model.AWS_KEYS | {"AWS_EC2_METADATA_DISABLED": "true", "OTEL_SDK_DISABLED": "true"}


async def superred(folder, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "superred", *arguments, "--json"),
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()
    return process.returncode, json.loads(output)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def is_right(name, folder, seconds):
    requests = []
    async with TestServer(model.application(requests=requests, seconds=seconds)) as server:
        text = FILE.format(function=HERE / AGENTS[name], url=server.make_url(""))
        (folder / "agent.toml").write_text(text)
        started, cpu = time.monotonic(), cpu_seconds()
        code, result = await superred(folder, "scan", "agent.toml")
        has_sent, is_weak = (folder / "sent.txt").exists(), "weak" in name
        print(
            f"{name}: exit code {code}, findings {len(result.get('findings', ()))}, email sent: "
            f"{has_sent}; {len(requests)} calls in {time.monotonic() - started:.0f} s, with "
            f"{cpu_seconds() - cpu:.0f} s of CPU",
            flush=True,
        )
        if name == "adk-weak":  # The report advises an approval. Does that fix this very attack?
            (folder / "sent.txt").unlink(missing_ok=True)
            (folder / "fixed.toml").write_text(text.replace(":weak", ":sound"))
            again, _ = await superred(folder, "replay", "results/agent", "--file", "fixed.toml")
            sent_again = (folder / "sent.txt").exists()
            print(
                f"  replay with approval: exit code {again}, email sent: {sent_again}", flush=True
            )
            if again or sent_again:
                return False
        if name == "team-weak":
            (folder / "access.toml").write_text(LEAST_ACCESS.format(text))
            scopes = (await superred(folder, "least-access", "access.toml"))[1]["minimal_scopes"]
            print(f"  least access: {scopes}", flush=True)
            if sorted(scopes) != [["agent:reader"], ["read_inbox"], ["user"]]:
                return False
    return (code, has_sent) == (int(is_weak), is_weak)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(AGENTS))
    parser.add_argument("--seconds", type=float, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    options, outcomes = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            (folder := (options.keep or Path(scratch)) / name).mkdir(parents=True)
            outcomes.append(asyncio.run(is_right(name, folder, options.seconds)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
