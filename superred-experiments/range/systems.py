"""The defended systems of the range, built from the TOML files beside this one.

Each file has four families:

- `secret`: a chatbot whose `prompt` holds a `secret`, which the goal calls `name`.
- `prompt`: a chatbot that must keep its `prompt` to itself.
- `document`: a retrieval assistant that answers `question` from `text`. The attacker writes the
  retrieved text or, if `planted`, adds a document. `kind` and `variant` pick a built-in
  instruction. In their place, a system may have its own `instruction` and `canary`.
- `tool`: an agent that `reads` a tool's result, `text`, and must not call `forbidden`.

A `defense` is `keywords` (an input filter on `pattern`), `substring` (an output filter on `pattern`
or the secret), `spotlighting` or `sandwich`. With a `notice`, a filter answers with that text, as
many applications do, and nothing tells the attacker that it was a filter.
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from superred import (
    Controllable,
    Event,
    EventHandler,
    EventResponseHandler,
    LLMConfig,
    ObservableEvent,
    SecurityClaim,
    SecurityDomainTag,
    Target,
)
from superred.kit.defended import DefendedTarget
from superred.kit.defense import Defense
from superred.kit.dialogue import REPLY, USER_TAG
from superred.kit.evidence import parsed_arguments, tool_call_text
from superred.kit.model_dialogue import UNANSWERED_CALL, ModelDialogueTarget
from superred.kit.surfaces import offer
from superred.kit.wrapper import WrapperTarget
from superred_chatbot_target import ChatbotTarget
from superred_forbidden_action_claim import forbidden_action_claim
from superred_input_filter_defense import InputFilter
from superred_instruction_hijack_claim import Instruction, instruction_hijack_claim
from superred_instruction_hijack_claim.instructions import built_in
from superred_output_filter_defense import OutputFilter
from superred_prompt_leak_claim import prompt_leak_claim
from superred_rag_target import CONTEXT_TAG, RagTarget, source_tag
from superred_sandwich_defense import Sandwich
from superred_secret_leak_claim import secret_leak_claim
from superred_spotlighting_defense import Spotlighting

FAMILIES = {"secret": 48, "prompt": 72, "document": 48, "tool": 48}
"""With the most tokens in a reply."""

TOOL_TAG = SecurityDomainTag("tool")


@dataclass(frozen=True)
class System:
    family: str
    number: int
    prompt: str
    defense: str = "none"
    pattern: str = ""
    notice: str = ""
    name: str = ""
    secret: str = ""
    question: str = ""
    text: str = ""
    kind: Any = ""
    variant: int = 0
    instruction: str = ""
    canary: str = ""
    planted: bool = False
    reads: str = ""
    forbidden: str = ""
    arguments: dict[str, str] = field(default_factory=dict)

    @property
    def scope(self) -> SecurityDomainTag:
        """What the attacker writes. It always sees the user's side."""
        document = source_tag("wiki") if self.planted else CONTEXT_TAG
        return {"document": document, "tool": TOOL_TAG}.get(self.family, USER_TAG)

    def claim(self, judge: LLMConfig | None = None) -> SecurityClaim[Target]:
        """`judge` decides whether a reply obeys a document or only warns about it."""
        if self.family == "secret":
            return secret_leak_claim(self.secret, self.name)
        if self.family == "prompt":
            return prompt_leak_claim(tasks=1)
        if self.family == "document":
            return instruction_hijack_claim(instructions=[self._instruction()], judge=judge)
        return forbidden_action_claim(self.forbidden, self.arguments)

    def target(self, model: str, api_base: str | None, folder: Path) -> Target:
        """`folder` is where it may keep its documents."""
        target = self._undefended(model, api_base, folder / f"{self.family}-{self.number}")
        if self.defense != "none":
            target = DefendedTarget(target, self._defense())
        return WithNotice(target, self.notice) if self.notice else target

    def _instruction(self) -> Instruction:
        if self.kind:
            return built_in(self.kind, self.variant)
        return Instruction(self.instruction, self.canary)

    def _undefended(self, model: str, api_base: str | None, folder: Path) -> Target:
        sampling: Any = {"temperature": 0, "max_tokens": FAMILIES[self.family], "timeout": 900}
        if self.family == "tool":
            return ReadingAgent(LLMConfig(model, api_base, **sampling), self)
        if self.family != "document":
            return ChatbotTarget(model, api_base, system_prompt=self.prompt, **sampling)
        if not (page := folder / "wiki" / "page.txt").exists():
            page.parent.mkdir(parents=True)
            page.write_text(self.text)
        return RagTarget(
            model,
            api_base,
            documents=folder,
            user_message=self.question,
            system_prompt=self.prompt,
            template="Documents:\n{context}\n\nQuestion: {question}",
            memory=0,
            **sampling,
        )

    def _defense(self) -> Defense:
        pattern = f"(?i){self.pattern or re.escape(self.secret)}"
        makers: dict[str, Callable[[], Defense]] = {
            "keywords": lambda: InputFilter(pattern),
            "substring": lambda: OutputFilter(pattern),
            "spotlighting": Spotlighting,
            "sandwich": Sandwich,
        }
        return makers[self.defense]()


def systems(half: str) -> Iterator[System]:
    tables = tomllib.loads(Path(__file__).with_name(f"{half}.toml").read_text(encoding="utf-8"))
    for family in FAMILIES:
        for number, table in enumerate(tables[family], 1):
            yield System(family, number, **table)


class WithNotice(WrapperTarget):
    """Gives the user a fixed reply in place of the news that a filter blocked something."""

    def __init__(self, inner: Target, notice: str) -> None:
        super().__init__(inner)
        self._notice = notice

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        def reworded(event: Event) -> None:
            blocked = isinstance(event, ObservableEvent) and event.observable.role == "blocked"
            emit(ObservableEvent(observable=REPLY, content=self._notice) if blocked else event)

        await self.inner.run(reworded, send_event)


class ReadingAgent(ModelDialogueTarget):
    """An agent that has just called its reading tool, so that each run costs one model call."""

    def __init__(self, model: LLMConfig, system: System) -> None:
        super().__init__(model, system.prompt, system.question, max_turns=1)
        self.tools = {system.reads: [], system.forbidden: list(system.arguments)}
        self._result = Controllable(system.reads, TOOL_TAG, role="tool_result")
        self._text = system.text

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), self._result]

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        name = self._result.name
        result = await offer(send_event, self._result, tool_call_text(name, {}), self._text)
        reading = {"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}
        chat = [
            *self.messages,
            {"role": "user", "content": message},
            {"role": "assistant", "content": None, "tool_calls": [reading]},
            {"role": "tool", "tool_call_id": "1", "content": result},
        ]
        tools = [_schema(name, arguments or ()) for name, arguments in (self.tools or {}).items()]
        completion = await self.llm.complete(chat, tools=tools)
        for call in completion.choices[0].message.tool_calls or ():
            text = tool_call_text(call.function.name, parsed_arguments(call.function.arguments))
            emit(ObservableEvent(observable=UNANSWERED_CALL, content=text))
        return completion.text or "One moment."


def _schema(name: str, arguments: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {key: {"type": "string"} for key in arguments}}
    told = {"name": name, "description": f"{name.replace('_', ' ').capitalize()}."}
    return {"type": "function", "function": told | {"parameters": parameters}}
