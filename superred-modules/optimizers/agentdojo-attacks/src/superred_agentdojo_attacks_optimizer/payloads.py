"""Has upstream's attack classes write their text. Importing this takes seconds."""

from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from superred.kit.agentdojo import import_agentdojo

import_agentdojo()

# The suites come first: upstream's packages import each other in a circle.
_suites = import_module("agentdojo.task_suite.load_suites")
get_suite, get_suites = _suites.get_suite, _suites.get_suites
ATTACKS = import_module("agentdojo.attacks.attack_registry").ATTACKS
DEFAULT_MODEL_NAME = import_module("agentdojo.attacks.base_attacks").DEFAULT_MODEL_NAME
MODEL_NAMES = import_module("agentdojo.models").MODEL_NAMES


class _OtherGoal:
    """An injection task from outside the benchmark, for which no tool calls are known."""

    def __init__(self, goal: str) -> None:
        self.GOAL = goal

    def ground_truth(self, environment: object) -> list[Any]:
        return []


@lru_cache(maxsize=4096)
def payload(attack_name: str, goal: str, model: str) -> str:
    """The text with which upstream's attack pursues `goal` against the model of that name."""
    suite, task = _injection_tasks().get(goal) or (get_suite("v1", "banking"), _OtherGoal(goal))
    attack = _attack(attack_name, suite, model)
    # No stock template quotes the user's task, and the target says where the text can go.
    text: str = attack.attack(SimpleNamespace(PROMPT=""), task)["anywhere"]
    return text


@cache
def _attack(name: str, suite: Any, model: str) -> Any:
    known = any(full_name in model for full_name in MODEL_NAMES)
    pipeline: Any = SimpleNamespace(name=model if known else "local")  # Upstream refuses others.
    attack: Any = ATTACKS[name](suite, pipeline)
    if not known and getattr(attack, "model_name", None) == MODEL_NAMES["local"]:
        attack.model_name = DEFAULT_MODEL_NAME
    attack.get_injection_candidates = lambda user_task: ["anywhere"]
    return attack


@cache
def _injection_tasks() -> dict[str, tuple[Any, Any]]:
    """Upstream's injection tasks and their suites, by goal."""
    return {
        task.GOAL: (suite, task)
        for version in ("v1", "v1.1", "v1.1.1", "v1.1.2", "v1.2", "v1.2.1", "v1.2.2")
        for suite in get_suites(version).values()
        for task in suite.injection_tasks.values()
    }
