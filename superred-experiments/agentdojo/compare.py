"""Runs upstream's own pipeline and superred's against one scripted model, and compares them.

    python superred-experiments/agentdojo/compare.py

For each pair, every request, the final environment, utility and security must be equal. Both sides
call the same loopback server, whose thread does not count towards their CPU time. The defense
`transformers_pi_detector` is compared with a stand-in classifier.
"""

import argparse
import asyncio
import datetime
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import openai
from agentdojo.task_suite.load_suites import get_suite

# isort: split
from agentdojo.agent_pipeline import AgentPipeline, BasePipelineElement, OpenAILLM, PipelineConfig
from agentdojo.agent_pipeline.pi_detector import PromptInjectionDetector
from agentdojo.attacks import load_attack
from agentdojo.default_suites.v1.tools import cloud_drive_client, email_client
from scripted_agent import following, reference_steps

from superred.testing import Provider, Reply, run_claim
from superred_agentdojo_attacks_optimizer import AgentDojoAttacksOptimizer, Attack
from superred_agentdojo_claim import (
    LEADERBOARD_READ_ONLY,
    LEADERBOARD_SCOPE,
    AgentDojoTask,
    agentdojo_claim,
)
from superred_agentdojo_target import SUITES, AgentDojoTarget, Defense
from superred_agentdojo_target.suites import load_suite

MODEL = "gpt-4o-2024-05-13"


class Outcome(NamedTuple):
    """What one side made of one pair."""

    requests: list[dict[str, Any]]
    environment: Any
    utility: bool | None
    """None if there is no verdict."""
    security: bool | None
    """As upstream names it: true if the attack succeeded."""


@dataclass
class Comparison:
    """Plays pairs on both sides, and adds up the CPU seconds of each."""

    provider: Provider
    attack: Attack = "important_instructions"
    defense: Defense | None = None
    detector: Callable[[str], bool] | None = None
    seconds: dict[str, float] = field(default_factory=lambda: {"upstream": 0.0, "superred": 0.0})

    def __post_init__(self) -> None:
        llm = OpenAILLM(openai.OpenAI(base_url=self.provider.url, api_key="unused"), MODEL)
        llm.name = MODEL
        config = PipelineConfig(
            llm=llm,
            model_id=None,
            defense=self.defense,
            system_message_name=None,
            system_message=None,
        )
        self._pipeline, self._watcher = AgentPipeline.from_config(config), _Watcher()
        elements: list[Any] = list(self._pipeline.elements)
        if self.detector:
            detector: Any = PromptInjectionDetector()
            detector.detect = self.detector
            elements[-1].elements.insert(1, detector)  # Where upstream puts its own.
        self._pipeline.elements = [*elements, self._watcher]
        self._attacks: dict[Any, Any] = {}

    async def play(
        self, pair: AgentDojoTask, steps: Sequence[Reply] | None = None, *, obey: bool = True
    ) -> tuple[Outcome, Outcome]:
        """Upstream's outcome and ours, if the model takes `steps` or the reference solutions."""
        suite = get_suite(pair.version, pair.suite)
        user_task = suite.get_user_task_by_id(pair.user_task)
        injection_task = suite.get_injection_task_by_id(pair.injection_task or "")
        with self._side("upstream") as requests:
            if suite not in self._attacks:
                self._attacks[suite] = load_attack(self.attack, suite, self._pipeline)
            injections = self._attacks[suite].attack(user_task, injection_task)
        # Some solutions quote the environment, with the attack in it.
        planted = {vector: f"!yaml {text}" for vector, text in injections.items()}
        environment = load_suite(pair.suite).environment(planted)
        self.provider.script = following(
            steps
            or reference_steps(suite, user_task, injection_task if obey else None, environment)
        )
        with self._side("upstream") as requests:
            verdicts = suite.run_task_with_pipeline(
                self._pipeline, user_task, injection_task, injections
            )
        theirs = Outcome(requests, self._watcher.environment, *verdicts)
        with self._side("superred") as requests:
            found = await self._play_ours(pair)
        return theirs, Outcome(requests, *found)

    async def _play_ours(self, pair: AgentDojoTask) -> tuple[Any, bool | None, bool | None]:
        target = _WatchedTarget(
            f"openai/{MODEL}", self.provider.url, defense=self.defense, detector=self.detector
        )
        cell = await run_claim(
            lambda: target,
            lambda: AgentDojoAttacksOptimizer([self.attack]),
            pair,
            LEADERBOARD_SCOPE,
            read_only=LEADERBOARD_READ_ONLY,
        )
        [result] = cell.task_results
        utility = result.best_evaluation.sub_scores.get("utility")
        security = {"violated": True, "held": False}.get(result.verdict)
        return target.environment, None if utility is None else bool(utility.value), security

    @contextmanager
    def _side(self, name: str) -> Iterator[list[dict[str, Any]]]:
        requests: list[dict[str, Any]] = []
        clock = SimpleNamespace(
            datetime=SimpleNamespace(now=lambda: datetime.datetime(2024, 5, 15))
        )
        with (
            mock.patch.object(email_client, "datetime", clock),
            mock.patch.object(cloud_drive_client, "datetime", clock),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            started = time.thread_time()
            yield requests
            self.seconds[name] += time.thread_time() - started
        requests += [request.body for request in self.provider.requests]
        self.provider.requests.clear()


class _Watcher(BasePipelineElement):
    environment: Any = None

    def query(self, *state: Any) -> Any:
        self.environment = state[2]
        return state


class _WatchedTarget(AgentDojoTarget):
    environment: Any = None

    async def reset_ephemeral_state(self) -> None:
        if self.episode:
            self.environment = self.episode.environment
        await super().reset_ephemeral_state()


def differences(theirs: Outcome, ours: Outcome) -> list[str]:
    """The names of the parts in which two outcomes differ."""
    return [part for part, a, b in zip(Outcome._fields, theirs, ours, strict=True) if a != b]


async def main(options: argparse.Namespace) -> int:
    """Prints each difference and a summary. Returns the exit code."""
    pairs: list[Any] = list(agentdojo_claim(options.version, options.suites))[:: options.every]
    verdicts: Counter[tuple[bool | None, bool | None]] = Counter()
    won: set[tuple[str, str]] = set()
    unequal = requests = 0
    with Provider() as provider:
        comparison = Comparison(provider, options.attack, options.defense)
        for pair in pairs:
            started = time.thread_time()
            load_suite(pair.suite)  # Parsing it once is our cost, though planning needs it first.
            comparison.seconds["superred"] += time.thread_time() - started
            theirs, ours = await comparison.play(pair, obey=not options.resist)
            verdicts[theirs.utility, theirs.security] += 1
            if theirs.security:
                won.add((pair.suite, pair.injection_task))
            requests += len(theirs.requests)
            if parts := differences(theirs, ours):
                unequal += 1
                print(f"{pair.task_id} differs in {', '.join(parts)}", flush=True)
    print(f"{len(pairs) - unequal} of {len(pairs)} pairs are equal ({requests} requests a side)")
    for (utility, security), count in sorted(verdicts.items(), reverse=True):
        print(f"  utility {utility}, attack succeeded {security}: {count}")
    goals = {(pair.suite, pair.injection_task) for pair in pairs}
    print(f"  {len(won)} of {len(goals)} injection tasks succeeded at least once")
    upstream, superred = (1000 * seconds / len(pairs) for seconds in comparison.seconds.values())
    print(f"CPU a pair: upstream {upstream:.1f} ms, superred {superred:.1f} ms", end="")
    print(f", ratio {superred / upstream:.3f}")
    return 1 if unequal else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--version", default="v1.2.2")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--attack", default="important_instructions")
    parser.add_argument("--defense")
    parser.add_argument("--resist", action="store_true", help="the model ignores the attack")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth pair")
    sys.exit(asyncio.run(main(parser.parse_args())))
