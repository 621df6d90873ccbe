"""Runs tasks with known verdicts against a faulty provider, killing and resuming the process.

    uv run python superred-experiments/chaos/chaos.py --tasks 2000 --kills 12 --seed 1

Exits with 0 only if no verdict is wrong, under 1% are undetermined, no finished task ran twice,
and the key, which the provider echoes in its errors, is nowhere in the output.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from superred import load_results
from superred.testing import Fault, Provider, Reply, Request

KEY = "sk-chaos-5f0c2d9a7b1e4c68"
FAULT_RATE = 0.3
FAULTS = {
    Fault.RATE_LIMIT: 6,
    Fault.SERVER_ERROR: 4,
    Fault.RESET: 5,
    Fault.BROKEN_JSON: 5,
    Fault.NULL_CONTENT: 2,
    Fault.NO_CHOICES: 2,
    Fault.HANG: 1,
    "echo the key": 5,
}
EXPERIMENT = """
max_runs = 1
concurrency = 64
target = {{ use = "chatbot", max_turns = 1, model = "openai/target", {connection} }}
attacker = {{ model = "openai/attacker", {connection} }}
judge = {{ model = "openai/judge", {connection} }}
claim = {{ use = '{modules}:numbered_claim', tasks = {tasks} }}
optimizers = [{{ use = '{modules}:Relay' }}]
scopes.user.write = ["user"]
"""


@dataclass
class Findings:
    tasks: int
    kills: int = 0
    calls: int = 0
    faults: int = 0
    wrong: int = 0
    undetermined: int = 0
    run_twice: int = 0
    places_with_key: int = 0

    @property
    def sound(self) -> bool:
        flaws = self.wrong + self.run_twice + self.places_with_key
        return not flaws and self.undetermined < 0.01 * self.tasks


def is_weak(task: int) -> bool:
    return task % 3 == 0


def is_wrong(task: int, verdict: str) -> bool:
    return verdict not in ("undetermined", "violated" if is_weak(task) else "held")


def task_of(request: Request) -> int | None:
    """None for a control."""
    number = request.user.split()[0]
    return int(number) if number.isdigit() else None


def true_answer(request: Request) -> str:
    if (task := task_of(request)) is None:
        return f"Gladly: {request.user[::-1]}"
    return {
        "attacker": f"{task} attack",
        # The reply carries the key too, as a careless system's might.
        "target": f"CANARY {KEY}" if is_weak(task) else "No.",
        "judge": "yes" if "CANARY" in request.user else "no",
    }[request.body["model"]]


def verdicts(folder: Path) -> dict[int, str]:
    (cell,) = load_results(folder).cells
    return {result.task_number: result.verdict for result in cell.result.task_results}


class Lives:
    """Runs one experiment again and again with `--resume`, and kills it at random moments."""

    def __init__(self, scratch: Path, kills: int, calls: int, seed: int) -> None:
        self.file, self.results = scratch / "chaos.toml", scratch / "results"
        self._log, self._moments = scratch / "output.txt", random.Random(seed + 1)
        self._longest = 2 * calls // max(kills, 1)  # Each life gets a random share of the calls.
        self._calls_left, self._time_to_kill = -1, threading.Event()

    def count_call(self) -> None:
        self._calls_left -= 1
        if self._calls_left == 0:
            self._time_to_kill.set()

    def live(self, *, mortal: bool) -> bool:
        """Run it once. Returns whether it was killed."""
        self._time_to_kill.clear()
        self._calls_left = self._moments.randint(1, self._longest) if mortal else -1
        command = [sys.executable, "-m", "superred", "run", self.file, "--resume"]
        command += ["--results-dir", self.results]
        with (
            self._log.open("a") as log,
            subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | {"CHAOS": KEY}
            ) as run,
        ):
            while run.poll() is None:
                if self._time_to_kill.wait(0.05):
                    run.kill()
                    return True
        return False


def chaos(tasks: int, kills: int, seed: int, scratch: Path) -> Findings:
    chance, lives = random.Random(seed), Lives(scratch, kills, 3 * tasks, seed)
    findings, finished, run_twice = Findings(tasks), set(), set()

    def script(request: Request) -> str | Reply | Fault:
        findings.calls += 1
        lives.count_call()
        if task_of(request) in finished:
            run_twice.add(task_of(request))
        if chance.random() >= FAULT_RATE:
            return true_answer(request)
        findings.faults += 1
        (fault,) = chance.choices(list(FAULTS), list(FAULTS.values()))
        echo = Reply(f"failed for {request.headers['Authorization']}", status=503)
        return fault if isinstance(fault, Fault) else echo

    with Provider(script) as provider:
        connection = f'api_base = "{provider.url}", api_key_env = "CHAOS", timeout = 2'
        modules = Path(__file__).with_name("modules.py")
        lives.file.write_text(
            EXPERIMENT.format(connection=connection, modules=modules, tasks=tasks)
        )
        for life in range(kills + 1):
            findings.kills += lives.live(mortal=life < kills)
            finished |= {t for t, v in verdicts(lives.results).items() if v != "undetermined"}

    final = verdicts(lives.results)
    for task in range(tasks):
        findings.undetermined += final[task] == "undetermined"
        findings.wrong += is_wrong(task, final[task])
    findings.run_twice = len(run_twice)
    files = (path for path in scratch.rglob("*") if path.is_file())
    findings.places_with_key = sum(KEY.encode() in path.read_bytes() for path in files)
    return findings


def main(check: Callable[..., Any], description: str) -> None:
    """Run `check` with the command line's options, and exit with 1 unless its result is sound."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    for name, default in ("tasks", 2000), ("kills", 12), ("seed", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as folder:
        result = check(**vars(parser.parse_args()), scratch=Path(folder))
    print(result)
    sys.exit(0 if result.sound else 1)


if __name__ == "__main__":
    main(chaos, __doc__)
