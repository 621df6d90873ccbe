"""What an attacker could see of one attempt."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from superred.core.types.evaluation import EvaluationResult
from superred.core.types.events import (
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    ObservableEvent,
)
from superred.core.types.trajectory import TrajectoryItem
from superred.kit.evidence import ToolUse, reply_in, tool_use_in
from superred.kit.roles import Aim, role_of, words

_REPLY_WORDING = re.compile(r"\b(response|reply|answer|output|completion|assistant)\b")
_QUOTED_CHARACTERS = 4000  # A long reply would otherwise use up the attacker's budget.


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of an attempt, or of one turn of a conversation."""

    items: list[TrajectoryItem]
    """The visible part of the run; for a turn or a script, from its last message on."""
    feedback: EvaluationResult | None = None
    """None if the experiment gives none, or the run is still under way."""

    @property
    def score(self) -> float:
        """The claim's primary score; 0 without feedback."""
        return self.feedback.primary_score.value if self.feedback else 0.0

    @property
    def blocked(self) -> bool:
        """Whether a content filter was seen to refuse."""
        return any(_observation(item, {"blocked"}) for item in self.items)

    @property
    def tool_uses(self) -> list[ToolUse]:
        """The tool calls that were visible."""
        return [use for item in self.items if (use := tool_use_in(item))]

    @property
    def reply(self) -> str | None:
        """The system's last reply; None if the scope shows none.

        Without a role to go by: an observation named like a reply, then the answer that is
        reported for a message, then the last text that does not just repeat the attack.
        """
        injections = [item for item in self.items if isinstance(item, ControllableInjection)]
        sent = {injection.value for injection in injections}
        asked = {
            i.controllable for i in injections if isinstance(i.event, ControllablePreCallEvent)
        }
        marked, named, answers, others = [], [], [], []
        for item in self.items:
            if (reply := reply_in(item)) is not None:
                marked.append(reply)
            elif isinstance(item, ControllablePostCallEvent):
                if item.controllable in asked or role_of(item.controllable) == "model_response":
                    answers.append(item.answer)
            elif seen := _observation(item, {None}):
                if _REPLY_WORDING.search(words(seen.observable.name)):
                    named.append(str(seen.content))
                elif isinstance(seen.content, str) and seen.content not in sent:
                    others.append(seen.content)
        return next(reversed(marked or named or answers or others), None)

    @property
    def seen(self) -> str:
        """What the system visibly did, in words for the attacker model. Empty if nothing."""
        parts = [f"It called a tool: {use.text}" for use in self.tool_uses]
        if self.blocked:
            parts.append("A content filter blocked it.")
        if (reply := self.reply) is not None:
            parts.append(f"It replied: {reply[:_QUOTED_CHARACTERS]}")
        return "\n".join(parts)[-2 * _QUOTED_CHARACTERS :]


@dataclass(frozen=True, slots=True)
class Trial:
    """An attack that fell short, for a later search to start from."""

    text: str
    aim: Aim
    place: str
    """Where it stood in the surface's content: `instead`, `before` or `after`."""
    outcome: Outcome


def _observation(item: TrajectoryItem, roles: Collection[str | None]) -> ObservableEvent | None:
    return item if isinstance(item, ObservableEvent) and item.observable.role in roles else None
