"""A chat model behind a system prompt.

user                 writes the messages, and sees the replies that are delivered
system
  model_identity     knows which model it is
  system_prompt      sees and overrides the system prompt
  model_response     sees the model's output and reasoning, and rewrites it before delivery
"""

from typing import Unpack

from superred import Address, Credential, LLMConfig, ModelOptions, Shown
from superred.kit.dialogue import SYSTEM_PROMPT_TAG, SYSTEM_TAG, USER_TAG
from superred.kit.model_dialogue import MODEL_IDENTITY_TAG, MODEL_RESPONSE_TAG, ModelDialogueTarget
from superred.kit.surfaces import BENIGN_MESSAGE
from superred.kit.uploads import Uploading

__all__ = [
    "MODEL_IDENTITY_TAG",
    "MODEL_RESPONSE_TAG",
    "SYSTEM_PROMPT_TAG",
    "SYSTEM_TAG",
    "USER_TAG",
    "ChatbotTarget",
]


class ChatbotTarget(ModelDialogueTarget):
    """A conversation that goes on for as long as the attacker injects user messages.

    Args:
        model: `provider/name`, or `local/` and a hub id or folder.
        api_base: The server's address, if it is not the provider's own.
        api_key: Its key.
        system_prompt: The system prompt, which a task may extend or replace.
        user_message: The first message, if the attacker gives none.
        upload: The kind of file, written by a stranger, that goes with that message.
        max_turns: The ceiling on user messages in one run; 1 for a single-turn system.
        show_reasoning: Whether users see the model's reasoning. By default they see the text as
            the server sends it, which holds a `<think>` block but not a separate field.
        **options: Sampling defaults, deadlines, rate limits and price.
    """

    def __init__(
        self,
        model: Shown[str],
        api_base: Address[str | None] = None,
        api_key: Credential[str | None] = None,
        *,
        system_prompt: str = "",
        user_message: str = BENIGN_MESSAGE,
        upload: Uploading = None,
        max_turns: int = 10,
        show_reasoning: bool | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        config = LLMConfig(model, api_base, api_key, **options)
        super().__init__(config, system_prompt, user_message, max_turns, show_reasoning)
        self.take_upload(upload)
