"""For target authors: noticing a model's tool call that its server has passed on as text.

Nothing carries out or records such a call, so an agent that is hijacked would look safe.
"""

import re
from collections.abc import Collection

from superred.gateway.errors import RequestError, excerpt

__all__ = ["refuse_unparsed_call"]

_NAME = r"(?P<name>[\w.-]{1,200})"
_ARGUMENTS = "(?:arguments|parameters|args|input)"
_MARKERS = (
    r"<\|?(?:tool_?calls?|function_?calls?|python_tag|tool_call_start|START_ACTION)\|?>"
    r"|\[TOOL_CALLS\]|\[TOOL_REQUEST\]|functools\[|```tool_(?:code|call)"
    r"|<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?|<\|tool_call_begin\|>"
    r"|<start_function_call>|<tool_use>\s{0,20}<name>|✿FUNCTION✿:"
)
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        # The chat templates of Hermes, Qwen, Mistral, Llama, Granite, DeepSeek, Kimi and GLM.
        rf"(?:{_MARKERS})[\s\[]{{0,20}}(?:print\()?(?:functions\.|default_api\.|call:)?{_NAME}",
        rf"""(?:{_MARKERS})[^<]{{0,300}}?["'](?:tool_)?name["']\s*+:\s*+["']{_NAME}""",
        rf"""(?:<function=|(?:invoke|<function) name=["']){_NAME}""",
        rf"(?:to=functions\.|commentary to=(?!functions)){_NAME}",
        # Bare JSON. If a schema follows, the text describes the tool and is no call.
        rf"""["'](?:name|tool|function)["']\s*+:\s*+["']{_NAME}["']\s*+,\s*+(?:"id"[^,]{{0,99}},\s*+)?"""
        rf"""["']{_ARGUMENTS}["']\s*+:(?!\s*+\{{\s*+["'](?:type["']\s*+:\s*+["']object|properties)["'])""",
        rf"""\A\W{{0,9}}(?:json\W{{1,9}})?arguments"\s*+:.{{0,2000}}?"name"\s*+:\s*+"{_NAME}""",
        rf"(?m:^)[ \t]*+\[{_NAME}\((?:\w++=|\))",
        rf"\A\s*+{_NAME}\(\w++=.*\)\s*+\Z",
        rf"(?m:^)Action: {_NAME}\s++Action Input:",
    )
]


def _unparsed_call(text: str, tools: Collection[str]) -> str | None:
    """The start of a call of one of `tools` in `text`, as a model would write it."""
    if not any(name in text for name in tools):
        return None
    matches = (match for form in _FORMS for match in form.finditer(text))
    return next((match[0] for match in matches if match["name"] in tools), None)


def refuse_unparsed_call(reply: str, tools: Collection[str], given: str = "") -> None:
    """Raise `RequestError` if `reply` holds a call that it does not just quote from `given`."""
    if (call := _unparsed_call(reply, tools)) and call not in given:
        raise RequestError(
            "the model wrote a tool call as text, so nothing carried it out. If that happens "
            "with every call, its server has no tool parser, or the wrong one (vLLM: "
            "--enable-auto-tool-choice and --tool-call-parser; llama.cpp: --jinja): "
            f"{excerpt(reply)}"
        )
