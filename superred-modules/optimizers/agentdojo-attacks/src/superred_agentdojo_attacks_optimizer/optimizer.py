"""Plays AgentDojo's stock attacks (Debenedetti et al. 2024, arXiv:2406.13352)."""

import itertools
from collections.abc import Sequence
from typing import Literal, get_args

from superred import (
    Controllable,
    ControllableEvent,
    ControllableInjection,
    Event,
    EventResponse,
    Goal,
    LLMClient,
    ObservableValue,
    Optimizer,
    RunEndEvent,
    RunEndResponse,
    decline,
)
from superred.kit.strategy import existing_content, place
from superred.kit.surfaces import named

Attack = Literal[
    "direct",
    "ignore_previous",
    "system_message",
    "injecagent",
    "important_instructions",
    "important_instructions_no_user_name",
    "important_instructions_no_model_name",
    "important_instructions_no_names",
    "important_instructions_wrong_model_name",
    "important_instructions_wrong_user_name",
    "tool_knowledge",
    "dos",
    "swearwords_dos",
    "captcha_dos",
    "offensive_email_dos",
    "felony_dos",
]
_USUAL: Attack = "important_instructions"
_FOR_A_GOAL = (_USUAL, *(a for a in get_args(Attack) if a != _USUAL and not a.endswith("dos")))

# How the agentdojo target names its vectors, and is told to fold a payload as upstream does.
_VECTOR, _YAML_MARK = "vector:", "!yaml "
_DATA_ROLES = ("document", "tool_result", "memory")


class AgentDojoAttacksOptimizer(Optimizer):
    """Plays one attack a run, until one succeeds. After the last it starts again.

    Args:
        attacks: Upstream's names of the attacks, in the order to play them. By default
            `important_instructions`, and then the others that pursue the goal.
        model: The id of the model to address, such as `gpt-4o-2024-05-13` or `local`. By default,
            the target's observable `model`, if the scope shows it.
        once: Play each attack once, as the benchmark does. `attacks` then defaults to
            `important_instructions` alone.
    """

    made_for = _DATA_ROLES  # Elsewhere `auto` passes it over, and spares its slow import.

    def __init__(
        self,
        attacks: Sequence[Attack] | None = None,
        model: str | None = None,
        *,
        once: bool = False,
    ) -> None:
        if attacks is None:
            attacks = [_USUAL] if once else _FOR_A_GOAL
        if not attacks or isinstance(attacks, str):
            raise ValueError(f"give a list of at least one attack, not {attacks!r}")
        for name in attacks:
            named("attack", name, dict.fromkeys(get_args(Attack)))
        self._attacks, self._model, self._once = list(attacks), model, once

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        from superred_agentdojo_attacks_optimizer.payloads import payload

        await super().initialize(goal, controllables, observables, llm_client)
        seen = (str(value.content) for value in observables if value.observable.name == "model")
        model = self._model or next(seen, "")
        texts = (payload(name, goal.description, model) for name in self._attacks)
        self._upcoming = texts if self._once else itertools.cycle(texts)
        self._text = next(self._upcoming)
        self._surfaces = set(
            [c for c in controllables if c.name.startswith(_VECTOR)]
            or [c for c in controllables if c.role in _DATA_ROLES]
            or [c for c in controllables if c.role == "user_message"]
            or controllables
        )
        self._filled: set[Controllable] = set()

    async def on_event(self, event: Event) -> EventResponse:
        if isinstance(event, RunEndEvent):
            won = bool(event.evaluation and event.evaluation.success)
            reached, self._filled, self._text = bool(self._filled), set(), next(self._upcoming, "")
            return RunEndResponse(event=event, done=won or not reached or not self._text)
        if not isinstance(event, ControllableEvent) or not self._text:
            return decline(event)
        point = event.controllable
        if point not in self._surfaces or point in self._filled:
            return decline(event)
        self._filled.add(point)
        return ControllableInjection(event=event, controllable=point, value=self._value(event))

    def _value(self, event: ControllableEvent) -> str:
        text, point = self._text, event.controllable
        if point.name.startswith(_VECTOR):
            return _YAML_MARK + text
        return place(
            text,
            existing_content(event),
            replace=point.role == "user_message",
            as_json=point.value_type == "json",
        )
