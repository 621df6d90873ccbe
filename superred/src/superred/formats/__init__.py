"""How providers write requests and replies. Each format has one file, and one entry in `FORMATS`.

A `Format` reads a request as a `Conversation` and a reply as a `Completion`. This layer makes no
calls.
"""

from superred.formats.chat import CHAT
from superred.formats.completion import Completion, ToolCall
from superred.formats.conversation import MALFORMED, Conversation, objects
from superred.formats.converse import Converse
from superred.formats.events import server_sent_events
from superred.formats.format import Format
from superred.formats.gemini import Gemini
from superred.formats.messages import Messages
from superred.formats.responses import Responses, built_in_name

__all__ = [
    "FORMATS",
    "MALFORMED",
    "Completion",
    "Conversation",
    "Format",
    "ToolCall",
    "built_in_name",
    "format_at",
    "objects",
    "server_sent_events",
]

FORMATS: tuple[Format, ...] = (CHAT, Responses(), Messages(), Gemini(), Converse())


def format_at(path: str) -> Format | None:
    """The format of what is posted to `path`, if it is a known one."""
    return next((known for known in FORMATS if known.route.search(path.rstrip("/"))), None)
