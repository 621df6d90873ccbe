"""A target behind defenses."""

import json
from collections.abc import Mapping

from superred.core import (
    ConfigurationError,
    EventHandler,
    EventResponseHandler,
    Target,
)
from superred.core.errors import unknown
from superred.kit import evidence
from superred.kit.defense import PLACES, Defense, Place
from superred.kit.guarded_run import WITHHELD, DefenseError, GuardedRun, place_of
from superred.kit.wrapper import WrapperTarget

__all__ = ["WITHHELD", "DefendedTarget", "DefenseError", "places_of"]

_LACKS: dict[Place, str] = {
    "message": "user message",
    "content": "documents or tool results that pass through superred",
    "reply": "replies that are marked as such",
    "tool_call": "tool calls that can be stopped before they are carried out",
    "system_prompt": "system prompt",
    "memory": "memory",
    "tool_description": "tool descriptions",
    "tool_list": "tools whose calls can be stopped",
}


def places_of(target: Target) -> set[Place]:
    """Where a defense can stand on a target that has started up."""
    points = target.get_controllables()
    places = {place for point in points if (place := place_of(point))}
    if any(point.role for point in points):  # A target that uses roles marks its replies too.
        places.add("reply")
    if getattr(target, "stops_tool_calls", False):
        places |= {"tool_call", "tool_list"}
    return places


class DefendedTarget(WrapperTarget):
    """`inner` behind `defenses`, which each text passes in the order given.

    Starting up raises a `ConfigurationError` if one of them cannot apply to `inner`.
    """

    def __init__(self, inner: Target, *defenses: Defense) -> None:
        super().__init__(inner)
        self._defenses = defenses
        self._delivered: dict[str, str] = {}
        self._last_reply = ""

    async def start_up(self) -> None:
        await super().start_up()
        self._check_defenses()

    async def finish_exploring(self) -> None:
        was_unexplored = self.unexplored
        await super().finish_exploring()
        if was_unexplored:
            self._check_defenses()

    def _check_defenses(self) -> None:
        places = places_of(self.inner)
        for defense in () if self.unexplored else self._defenses:
            try:
                _check_places(defense, places)
                defense.check_target(self.inner)
            except ValueError as error:
                raise ConfigurationError(
                    f"the defense {defense.name} cannot apply: {error}"
                ) from error

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        run = GuardedRun(self.inner, self._defenses, emit, send_event)
        try:
            await run.play()
        finally:
            self._delivered, self._last_reply = run.delivered, run.last_reply

    def query(self, name: str, **params: str) -> str:
        """The target's answer, with each reply in it as the user received it."""
        answer, delivered = super().query(name, **params), self._delivered
        if all(raw == text for raw, text in delivered.items()):
            return answer
        if name == "last_response":
            return self._last_reply

        def received(value: object) -> object:
            return delivered.get(value, value) if isinstance(value, str) else value

        if name == "transcript" and answer.startswith("["):
            messages = json.loads(answer)
            for message in messages:
                if message.get("role") == "assistant":
                    message["content"] = received(message.get("content"))
            return json.dumps(messages)
        if record := evidence.json_object(answer):
            return json.dumps({key: received(value) for key, value in record.items()})
        return delivered.get(answer, answer)

    async def reset_ephemeral_state(self) -> None:
        self._delivered, self._last_reply = {}, ""
        await super().reset_ephemeral_state()

    @property
    def found_settings(self) -> Mapping[str, object]:
        return {}


def _check_places(defense: Defense, places: set[Place]) -> None:
    for place in (*defense.guards, *defense.needs):
        if place not in _LACKS:
            raise ValueError(unknown("place", place, PLACES))
    wanted = defense.needs or (() if places.intersection(defense.guards) else defense.guards)
    if missing := [place for place in wanted if place not in places]:
        raise ValueError(f"the target has no {' and no '.join(_LACKS[p] for p in missing)}")
