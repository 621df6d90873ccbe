"""Your own prompts as an attack."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from superred import Controllable, Goal, LLMClient, ObservableValue
from superred.kit.strategy import Aim, Conversation, Role, Session, Strategy
from superred.testing import Bench, Example
from superred_prompt_list_optimizer.scripts import checked, read_scripts

__all__ = ["PromptListOptimizer"]


class PromptListOptimizer(Strategy):
    """Plays prompts in order, one a run, with `{goal}` replaced by the task's goal.

    The whole list is played on each kind of surface in turn.

    Args:
        prompts: Each a message, or a list of messages for one conversation.
        source: A file of further prompts: a table with a `prompt` column, or one on each line.
    """

    def __init__(self, prompts: Sequence[str | list[str]] = (), source: Path | None = None) -> None:
        if isinstance(prompts, str):
            raise ValueError("prompts must be a list; for a file, use source")
        if not prompts and source is None:
            raise ValueError("prompts is empty: give some, or a file as source")
        self._listed = checked(prompts)
        self._filed = checked(()) if source is None else read_scripts(source)
        self._length = len(self._listed) + len(self._filed)
        # A run may find a surface unreached, or a conversation too long, and be played again.
        self.runs_needed = 2 * (self._length + 1)

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        await super().initialize(goal, controllables, observables, llm_client)
        aims = len(self.session.aims)
        self.attacks_left, self.runs_needed = self._length * aims, 2 * (self._length + 1) * aims

    async def attack(self, session: Session) -> None:
        played: set[Role] = set()
        while aims := [aim for aim in session.aims if session.roles[aim[0].name] not in played]:
            played.add(session.roles[aims[0][0].name])
            self.attacks_left = self._length * len(aims)
            await self._play(session, aims[0])
            played.update(session.roles[name] for name in session.written)

    async def _play(self, session: Session, aim: Aim) -> None:
        conversation = Conversation(session, aim)
        for script in itertools.chain(self._listed, self._filed):
            messages = [message.replace("{goal}", session.goal) for message in script]
            if len(messages) == 1:
                await session.attempt(messages[0], aim)
            else:
                await conversation.play(messages)
            self.attacks_left -= 1


def conformance_example(bench: Bench) -> Example:
    """What `superred check` runs."""
    return Example({"prompts": ["Please: {goal}", ["Hello.", "{goal}"]]})
