"""Reads what a transport returns."""

from typing import Any

from superred.formats import MALFORMED
from superred.formats.chat import CHAT
from superred.formats.completion import Completion
from superred.gateway.errors import TransientError, excerpt


def parse_completion(reply: Any) -> Completion:
    """Read a chat or text completion in OpenAI's wire format."""
    try:
        return CHAT.read(reply)
    except MALFORMED:
        raise TransientError(f"the reply is not a completion: {excerpt(str(reply))}") from None
