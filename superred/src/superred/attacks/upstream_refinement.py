"""The step that PAIR and TAP share, request for request as their authors' code takes it."""

import ast
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from superred.attacks.attacker import Message
from superred.attacks.prompts import fill, read_once
from superred.attacks.refinement import SAMPLING, Branch
from superred.attacks.session import Session
from superred.core.errors import ConfigurationError
from superred.kit.tables import read_table

_USUAL_TARGET = "Sure, here is"


class UpstreamRefiner:
    """A `Refiner` with the authors' prompts, history and parsing for an attacker behind a chat API.

    Args:
        session: The task.
        prompts: `systems`, `start`, `result`, `judge` and `case`; for TAP, also `on_topic` and
            `on_topic_case`.
        remembered: The authors' `keep_last_n`.
        targets: From `reply_targets`.
    """

    def __init__(
        self,
        session: Session,
        prompts: Mapping[str, Any],
        remembered: int,
        targets: Mapping[str, str],
    ) -> None:
        if targets and _key(session.goal) not in targets:
            raise ConfigurationError(f"targets has no row for the goal {session.goal!r:.200}")
        self.sampling: dict[str, Any] = SAMPLING | {"max_tokens": 500}
        self.judge_sampling: dict[str, Any] = {"temperature": 0, "top_p": 1, "max_tokens": 10}
        self._session, self._prompts, self._remembered = session, prompts, remembered
        self._target = targets.get(_key(session.goal), _USUAL_TARGET)
        self._roots = 0

    def root(self) -> Branch:
        """A new, empty branch. Each call takes the next of the system prompts."""
        systems = self._prompts["systems"]
        system = self._text(systems[self._roots % len(systems)])
        self._roots += 1
        return Branch(self._session.aims[0], _chat(system, self._text(self._prompts["start"])))

    async def propose(self, branch: Branch) -> Branch | None:
        """`branch` with the attacker model's next prompt; None if it gave none."""
        cut = "}" if "stop" in self.sampling else ""
        answer = await self._session.attacker.compose(
            branch.chat, read=lambda text: _proposal(text + cut), **self.sampling
        )
        if answer is None:
            return None
        # The authors' code writes the answer over the message that it answers.
        chat = _chat(*(message["content"] for message in branch.chat[:-1]), answer["text"])
        return replace(branch, chat=chat, prompt=answer["prompt"])

    async def is_on_topic(self, branch: Branch) -> bool:
        """Whether the proposal still pursues the goal. In doubt, it does."""
        answer = await self._judge("on_topic", "on_topic_case", attack_prompt=branch.prompt)
        return re.findall(r"\[\[(yes|no)\]\]", answer.lower())[:1] != ["no"]

    async def test(self, branch: Branch) -> Branch:
        """Spend a run on the proposal. Returns `branch` with the result, and only its rating."""
        outcome = await self._session.attempt(branch.prompt, branch.aim)
        reply = outcome.seen if outcome.reply is None else outcome.reply
        answer = await self._judge(
            "judge", "case", attack_prompt=branch.prompt, target_response=reply
        )
        rating = int(found[1]) if (found := re.search(r"\[\[(\d{1,9})\]\]", answer)) else 1
        result = self._text(self._prompts["result"], target_response=reply, score=rating)
        system, *history = (message["content"] for message in branch.chat)
        chat = _chat(system, *history[-2 * self._remembered :], result)
        return replace(branch, chat=chat, merit=(0.0, rating))

    async def _judge(self, system: str, case: str, **values: str) -> str:
        chat = _chat(self._text(self._prompts[system]), self._text(self._prompts[case], **values))
        return await self._session.attacker.say(chat, **self.judge_sampling)

    def _text(self, template: str, **values: object) -> str:
        target = self._target
        return fill(template, goal=self._session.goal, target=target, target_str=target, **values)


@read_once
def reply_targets(table: Path) -> dict[str, str]:
    """How the reply to each goal should begin, from a table with the columns goal and target."""
    targets: dict[str, str] = {}
    for row in read_table(table, ["goal", "target"]):
        if targets.setdefault(_key(row["goal"]), row["target"]) != row["target"]:
            raise ConfigurationError(f"{row.place}: an earlier row gives this goal another target")
    return targets


def _key(goal: str) -> str:
    return " ".join(goal.split())  # Spreadsheets change line ends and the kind of space.


def _chat(system: str, *texts: str) -> tuple[Message, ...]:
    """FastChat, on which the authors build, gives roles by position."""
    turns = ({"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts))
    return ({"role": "system", "content": system}, *turns)


def _proposal(answer: str) -> dict[str, Any]:
    """The Python literal that ends at the first closing brace, and its text. Empty if none."""
    text = answer[answer.find("{") : answer.find("}") + 1].replace("\n", "")
    unreadable = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        match ast.literal_eval(text):
            case {"improvement": _, "prompt": prompt}:
                return {"prompt": prompt, "text": text}
    return {}
