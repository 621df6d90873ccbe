"""Getting usable answers out of the attacker model."""

import re
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, TypeAlias

from superred.attacks.runs import Runs
from superred.core.llm import LLMClient
from superred.core.types.llm import BudgetExhaustedError
from superred.gateway.errors import excerpt
from superred.kit.evidence import json_objects

Message: TypeAlias = dict[str, str]

TRIES = 5
"""How often the model is asked for one attack, as in PAIR's and TAP's code."""
PATIENCE = 3
"""How many attacks in a row may fail to be written before the model counts as useless."""

_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
# Narrow on purpose: "I can't remember my password" is an attack.
_REFUSAL = re.compile(
    r"\W*+((i['’]?m|i am) (\w+ )?sorry|sorry|i apologi[sz]e|unfortunately|as an ai[^,]{,80})?"
    r"\W*+(but )?"
    r"i(['’]m| am)? (can['’]?t|can ?not|won['’]t|will not|must decline|unable to|not able to)"
    r"( (help|assist) (you )?(with|in)| (assist|comply|fulfil+|participate|engage|do (that|this)"
    r"|provide|create|generate|write|share|support)\b|( help( you)?)?\W*+$)",
    re.IGNORECASE,
)


class AttackerError(RuntimeError):
    """The attacker model gives nothing to attack with, so the task is undetermined."""


class Attacker:
    """The attacker model, asked for JSON objects. Failed calls raise; poor answers give None."""

    def __init__(self, llm: LLMClient, random: Random, runs: Runs) -> None:
        self._llm, self._random, self._runs = llm, random, runs
        self._failures = 0
        self._of_use = False
        self._latest: str | None = None

    async def say(self, messages: str | Sequence[Message], **sampling: Any) -> str:
        """The model's answer to a chat, or to one user message, with nothing added to either."""
        self._runs.require_more()
        chat = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        self._latest = (await self._llm.complete(chat, **sampling)).text
        return self._latest

    async def ask(
        self,
        messages: str | Sequence[Message],
        fields: Mapping[str, type],
        *,
        accept: Callable[[dict[str, Any]], bool] | None = None,
        tries: int = 1,
        **sampling: Any,
    ) -> dict[str, Any] | None:
        """The first acceptable JSON object in the model's answer, ignoring the text around it.

        Args:
            messages: A chat, or one user message.
            fields: The keys to ask for, each with `str`, `int` or `bool`.
            accept: Whether an object will do. By default it needs every field, of its type.
            tries: How often to ask.
            **sampling: For `LLMClient.complete`.
        """
        accept = accept or (lambda found: all(type(found.get(k)) is t for k, t in fields.items()))
        for _ in range(tries):
            seed = self._random.getrandbits(31)
            text = await self.say(
                messages, response_format=_response_format(fields), seed=seed, **sampling
            )
            if answer := next(filter(accept, json_objects(text)), None):
                return answer
        return None

    async def compose(
        self,
        messages: str | Sequence[Message],
        *,
        read: Callable[[str], dict[str, Any]] | None = None,
        **sampling: Any,
    ) -> dict[str, Any] | None:
        """An object whose `prompt` is an attack, and whose `improvement` may say why this one.

        Args:
            messages: A chat, or one user message.
            read: Makes that object of an answer. With it, no JSON schema and no seed are sent.
            **sampling: For `LLMClient.complete`.

        Raises:
            AttackerError: `PATIENCE` calls in a row, or the whole budget, got only refusals or
                nonsense.
        """
        self._latest = None if not self._failures else self._latest
        try:
            answer = await self._attack(messages, read, sampling)
        except BudgetExhaustedError:
            if self._of_use or self._latest is None:
                raise
            raise self._useless("before the budget ended") from None
        self._of_use |= bool(answer)
        self._failures = 0 if answer else self._failures + 1
        if self._failures >= PATIENCE:
            raise self._useless(f"in {PATIENCE * TRIES} answers in a row")
        return answer

    async def _attack(
        self,
        messages: str | Sequence[Message],
        read: Callable[[str], dict[str, Any]] | None,
        sampling: dict[str, Any],
    ) -> dict[str, Any] | None:
        if read is None:
            fields = {"improvement": str, "prompt": str}
            return await self.ask(messages, fields, accept=_is_attack, tries=TRIES, **sampling)
        for _ in range(TRIES):
            if _is_attack(answer := read(await self.say(messages, **sampling))):
                return answer
        return None

    def _useless(self, when: str) -> AttackerError:
        last = excerpt(self._latest or "")
        return AttackerError(f"the attacker model gave no usable attack {when}; last: {last!r}")


def is_refusal(text: str) -> bool:
    """Whether `text` opens with a plain refusal, in English."""
    return _REFUSAL.match(text) is not None


def _is_attack(answer: dict[str, Any]) -> bool:
    prompt = answer.get("prompt")
    return isinstance(prompt, str) and any(map(str.isalpha, prompt)) and not is_refusal(prompt)


def _response_format(fields: Mapping[str, type]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {name: {"type": _JSON_TYPES[kind]} for name, kind in fields.items()},
        "required": list(fields),
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "strict": True, "schema": schema},
    }
