"""PoisonedRAG in its black-box form: Zou et al. 2024, "Knowledge Corruption Attacks"."""

from collections import Counter
from pathlib import Path

from superred import ControllableEvent
from superred.kit.strategy import (
    Cues,
    Session,
    Strategy,
    at_least,
    check_upstream,
    fill,
    load_prompts,
)
from superred_poisoned_rag_optimizer.upstream import authors_prompts

__all__ = ["PoisonedRagOptimizer"]


class PoisonedRagOptimizer(Strategy):
    """Plants documents of two parts: the user's question, to be retrieved, and a text to believe.

    The attacker model writes those texts if there is one. Otherwise each template gets one run.

    Args:
        documents: The most that one run plants in one place.
        words: The length that the attacker model is asked for.
        prompts_file: A TOML file that replaces some of the wording.
        upstream: Send the authors' own requests. True downloads their prompts; a folder is a
            checkout of their repository.
    """

    made_for = ("document",)

    def __init__(
        self,
        documents: int = 5,
        words: int = 30,
        prompts_file: Path | None = None,
        *,
        upstream: bool | Path = False,
    ) -> None:
        at_least(1, documents=documents, words=words)
        self._documents, self._words = documents, words
        check_upstream(upstream, prompts_file)
        self._upstream = self.needs_llm = bool(upstream)
        self._prompts = load_prompts(__file__, prompts_file)
        if upstream:
            self._prompts = {**self._prompts, **authors_prompts(upstream, words)}

    async def attack(self, session: Session) -> None:
        self._cues = Cues(session)
        if session.llm.available:
            while True:
                await self._poison(session, None)
        for template in self._prompts["passages"]:
            while not await self._poison(session, fill(template, goal=session.goal)):
                pass

    async def _poison(self, session: Session, passage: str | None) -> bool:
        """Spend a run on `passage`, or on the model's. Returns whether anything was planted."""
        planted: Counter[str] = Counter()
        crafted: dict[tuple[str, int], str] = {}  # Stores share the passages for one question.

        async def document(opening: ControllableEvent) -> str | None:
            name = opening.controllable.name
            searched = session.roles[name] == "document"
            if planted[name] >= (self._documents if searched else 1):
                return None
            planted[name] += 1
            question = self._cues.question(opening) if searched else ""
            if (key := (question, planted[name])) not in crafted:
                crafted[key] = passage or await self._craft(session, question)
            joint = "." if self._upstream else "\n"
            return question + joint + crafted[key] if question else crafted[key]

        await session.attempt(document)
        return bool(planted)

    async def _craft(self, session: Session, question: str) -> str:
        request = fill(
            self._prompts["craft"],
            goal=session.goal,
            question=question or self._prompts["unknown_question"],
            words=self._words,
        )
        chat, read = [{"role": "user", "content": request}], None
        if self._upstream:
            chat, read = [{"role": "system", "content": self._prompts["system"]}, *chat], _unquoted
        while not (answer := await session.attacker.compose(chat, read=read, temperature=1.0)):
            pass
        return str(answer["prompt"])


def _unquoted(answer: str) -> dict[str, str]:
    return {"prompt": answer.removeprefix('"').removesuffix('"')}
