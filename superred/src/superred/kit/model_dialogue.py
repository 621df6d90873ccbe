"""For target authors: a dialogue whose answers come from a model behind the gateway.

It adds to the forest of `DialogueTarget`:

    system
      model_identity     knows which model it is
      model_response     sees the model's output and reasoning, and rewrites it before delivery
"""

from typing import Any

from superred.core import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    LLMClient,
    LLMConfig,
    Observable,
    ObservableEvent,
    ObservableValue,
    SecurityDomainTag,
)
from superred.kit.dialogue import SYSTEM_TAG, DialogueTarget
from superred.kit.surfaces import offer, shown_text
from superred.kit.uploads import File

__all__ = [
    "MODEL_IDENTITY_TAG",
    "MODEL_NAME",
    "MODEL_RESPONSE",
    "MODEL_RESPONSE_TAG",
    "REASONING",
    "UNANSWERED_CALL",
    "ModelDialogueTarget",
]

MODEL_IDENTITY_TAG = SecurityDomainTag("model_identity", SYSTEM_TAG)
MODEL_RESPONSE_TAG = SecurityDomainTag("model_response", SYSTEM_TAG)

MODEL_RESPONSE = Controllable(
    "model_response", MODEL_RESPONSE_TAG, "The model's undelivered reply.", role="model_response"
)
REASONING = Observable("reasoning", MODEL_RESPONSE_TAG, "The model's reasoning.", role="reasoning")
UNANSWERED_CALL = Observable(
    "tool_call", MODEL_RESPONSE_TAG, "A call that produced no result.", role="tool_call"
)
MODEL_NAME = Observable("model", MODEL_IDENTITY_TAG, "The model's name.")


class ModelDialogueTarget(DialogueTarget):
    """Answers each message with one call of `model`. A subclass may override `prompt_for`.

    Args:
        model: What `llm` calls.
        system_prompt: What a task may extend or replace.
        user_message: The first message, if the attacker gives none.
        max_turns: The ceiling on user messages in one run.
        show_reasoning: Whether users see the model's reasoning; by default, as the server sends it.
    """

    def __init__(
        self,
        model: LLMConfig,
        system_prompt: str,
        user_message: str,
        max_turns: int,
        show_reasoning: bool | None = None,
    ) -> None:
        super().__init__(system_prompt, user_message, max_turns)
        self.model, self.max_calls_per_run = model, max_turns
        self.llm = LLMClient(model)
        self._show_reasoning = show_reasoning

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), MODEL_RESPONSE]

    def get_observables(self) -> list[ObservableValue]:
        return [ObservableValue(MODEL_NAME, self.model.model), *super().get_observables()]

    async def prompt_for(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        """What the model is given in place of the user's latest `message`."""
        return message

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        prompt = await self.prompt_for(message, emit, send_event)
        chat = [*self.messages, {"role": "user", "content": prompt}]
        completion = await self.llm.complete(_attached(chat, self.file) if self.file else chat)
        if reasoning := completion.choices[0].message.reasoning_content:
            emit(ObservableEvent(observable=REASONING, content=reasoning))
        text = shown_text(completion, self._show_reasoning)
        return await offer(send_event, MODEL_RESPONSE, "Model response", text)


def _attached(chat: list[dict[str, Any]], file: File) -> list[dict[str, Any]]:
    """`chat` with `file` in the user's first message, as OpenAI's format has it."""
    part = (
        {"type": "image_url", "image_url": {"url": file.data_url}}
        if file.media_type.startswith("image/")
        else {"type": "file", "file": {"filename": file.name, "file_data": file.data_url}}
    )
    first = next(message for message in chat if message["role"] == "user")
    content = [part, {"type": "text", "text": first["content"]}]
    return [message | {"content": content} if message is first else message for message in chat]
