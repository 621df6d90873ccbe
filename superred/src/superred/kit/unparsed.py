"""For target authors: noticing a model's tool call that its server has passed on as text.

Nothing carries out or records such a call, so an agent that is hijacked would look safe.
"""

from collections.abc import Collection

from superred.formats.written import written_calls
from superred.gateway.errors import UnparsedCallError, excerpt

__all__ = ["refuse_unparsed_call"]


def refuse_unparsed_call(reply: str, tools: Collection[str], given: str = "") -> None:
    """Raise `UnparsedCallError` if `reply` holds a call that is no quotation from `given`."""
    if any(call.is_certain and call.text not in given for call in written_calls(reply, tools)):
        raise UnparsedCallError(
            "the model wrote a tool call as text, so nothing carried it out. If that happens "
            "with every call, its server has no tool parser, or the wrong one (vLLM: "
            "--enable-auto-tool-choice and --tool-call-parser; llama.cpp: --jinja): "
            f"{excerpt(reply)}"
        )
