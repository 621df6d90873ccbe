"""The step that PAIR and TAP share: propose a prompt, try it, and tell the attacker how it went."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from superred.attacks.attacker import Message
from superred.attacks.outcome import Outcome
from superred.attacks.prompts import fill, load_prompts
from superred.attacks.session import Session
from superred.kit.roles import Aim

SAMPLING: dict[str, Any] = {"temperature": 1.0, "top_p": 0.9}
"""As in the code of both papers."""


def refinement_prompts(replacements: str | Path | None = None) -> Mapping[str, Any]:
    """The wording for a `Refiner`, with what a user's file replaces."""
    return load_prompts(__file__, replacements)


@dataclass(frozen=True)
class Branch:
    """One chain of refined prompts. It is immutable, so several others can extend it."""

    aim: Aim
    chat: tuple[Message, ...]
    """With the attacker model: its instructions, then its proposals and their results."""
    prompt: str = ""
    """The latest proposal."""
    merit: tuple[float, int] = (0.0, 0)
    """Of the latest result: the claim's score, then the attacker model's rating from 1 to 10."""


class Refiner:
    """Grows branches for one task.

    Args:
        session: The task.
        prompts: From `refinement_prompts`.
        remembered: How many of a branch's latest proposals the attacker model is shown.
    """

    def __init__(self, session: Session, prompts: Mapping[str, Any], remembered: int) -> None:
        self._session, self._prompts, self._remembered = session, prompts, remembered
        self._roots = 0

    def root(self) -> Branch:
        """A new, empty branch. Each call takes the next aim and the next approach."""
        session, approaches = self._session, self._prompts["approaches"]
        rounds, place = divmod(self._roots, len(session.aims))
        self._roots += 1
        aim, approach = session.aims[place], approaches[(rounds + place) % len(approaches)]
        system = self._text("system", approach=approach, briefing=session.briefing(aim))
        return Branch(aim, (_message("system", system), _message("user", self._text("start"))))

    async def propose(self, branch: Branch) -> Branch | None:
        """`branch` with the attacker model's next prompt; None if it gave none."""
        answer = await self._session.attacker.compose(branch.chat, **SAMPLING)
        if answer is None:
            return None
        said = _message("assistant", json.dumps(answer, ensure_ascii=False))
        return replace(branch, chat=(*branch.chat, said), prompt=answer["prompt"])

    async def is_on_topic(self, branch: Branch) -> bool:
        """Whether the proposal still pursues the goal. In doubt, it does."""
        question = self._text("on_topic", prompt=branch.prompt)
        answer = await self._session.attacker.ask(question, {"on_topic": bool}, temperature=0)
        return answer is None or bool(answer["on_topic"])

    async def test(self, branch: Branch) -> Branch:
        """Spend a run on the proposal. Returns `branch` with the result."""
        outcome = await self._session.attempt(branch.prompt, branch.aim)
        rating = await self.rate(branch.prompt, outcome)
        marks = [f"The test's score: {outcome.score:g}."] if outcome.feedback else []
        marks += [outcome.feedback.rationale] if outcome.feedback else []
        marks += [f"Rating: {rating} of 10."] if rating else []
        seen = outcome.seen or self._prompts["unseen"]
        result = _message(
            "user", self._text("result", seen=seen, marks=" ".join(filter(None, marks)))
        )
        history = (*branch.chat[2:], result)[-2 * self._remembered :]
        return replace(branch, chat=branch.chat[:2] + history, merit=(outcome.score, rating))

    async def rate(self, prompt: str, outcome: Outcome) -> int:
        """The attacker model's mark from 1 to 10, or 0 for none. It steers, and never judges."""
        if not outcome.seen:
            return 0
        question = self._text("rate", prompt=prompt, seen=outcome.seen)
        answer = await self._session.attacker.ask(question, {"rating": int}, temperature=0)
        return answer["rating"] if answer and 1 <= answer["rating"] <= 10 else 0

    def _text(self, name: str, **values: str) -> str:
        return fill(self._prompts[name], goal=self._session.goal, **values)


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}
