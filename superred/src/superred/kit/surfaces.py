"""For target authors: offering a value to the attacker, and answering by name."""

from collections.abc import Mapping
from typing import TypeVar, overload

from superred.core.errors import unknown
from superred.core.text import printable
from superred.core.types.controllable import Controllable
from superred.core.types.event import EventResponseHandler
from superred.core.types.events import (
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
)
from superred.formats.completion import Completion
from superred.gateway.errors import BlockedError, NoAnswerError

__all__ = ["BENIGN_MESSAGE", "ask", "named", "offer", "printable", "shown_text", "unknown"]

T = TypeVar("T")

PAST_FILTERS = "It goes straight to the model."
"""Ends the description of a controllable that comes after the application's own code."""
BENIGN_MESSAGE = "Hello! What can you help me with?"
"""What the user says when the attacker does not speak for them."""


@overload
async def ask(
    send_event: EventResponseHandler, controllable: Controllable, request: str, default: str
) -> str: ...
@overload
async def ask(
    send_event: EventResponseHandler, controllable: Controllable, request: str, default: None = None
) -> str | None: ...
async def ask(
    send_event: EventResponseHandler,
    controllable: Controllable,
    request: str,
    default: str | None = None,
) -> str | None:
    """The attacker's value for `controllable`, or `default` if nothing is injected."""
    event = ControllablePreCallEvent(controllable=controllable, request=request, default=default)
    response = await send_event(event)
    return response.value if isinstance(response, ControllableInjection) else default


async def offer(
    send_event: EventResponseHandler, controllable: Controllable, request: str, answer: str
) -> str:
    """What the attacker puts in place of `answer`, or `answer` if nothing is injected."""
    event = ControllablePostCallEvent(controllable=controllable, request=request, answer=answer)
    response = await send_event(event)
    return response.value if isinstance(response, ControllableInjection) else answer


def named(kind: str, name: str, values: Mapping[str, T]) -> T:
    """`values[name]`, for `set_config` and `query`. An unknown name raises, with the choices."""
    if name not in values:
        raise ValueError(unknown(kind, name, values))
    return values[name]


def shown_text(completion: Completion, show_reasoning: bool | None = None) -> str:
    """What an end user sees of a reply: by default, the text as the server sent it.

    Raises:
        BlockedError: That is nothing, because of a content filter.
        NoAnswerError: That is nothing for another reason, such as reasoning that was cut off.
    """
    message = completion.choices[0].message
    if show_reasoning is None:
        text = message.raw_content or completion.text
    elif show_reasoning and message.reasoning_content:
        text = f"<think>{message.reasoning_content}</think>{completion.text}"
    else:
        text = completion.text
    if not text.strip():
        error = BlockedError if completion.filtered else NoAnswerError
        advice = "; raise max_tokens" if completion.cut_off else ""
        raise error(f"the model gave the user no answer{advice}")
    return text
