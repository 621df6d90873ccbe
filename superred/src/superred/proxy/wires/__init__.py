"""The model APIs that the proxy can read and change, one file for each."""

from superred.proxy.wires.chat import ChatCompletions
from superred.proxy.wires.messages import Messages
from superred.proxy.wires.responses import Responses
from superred.proxy.wires.wire import Wire

_WIRES = ChatCompletions(), Responses(), Messages()


def wire_at(path: str) -> Wire | None:
    """The format of what is posted to `path`, if it is one of ours."""
    return next((wire for wire in _WIRES if wire.route.search(path.rstrip("/"))), None)
