"""Tool calls that a model has written as text."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_VERB = r"(?:action|tool|function|command|call)(?:_?(?:name|call))?"
_NAME = r"(?P<name>\w[\w.-]{0,200}(?<!\.))"
_PROSE = r"(?<=[a-z] )[a-z]+: [a-z]+ [a-z]+ [a-z]"  # As in "Next action: search our pages".
_ARGUMENTS = "(?:arguments|parameters|args|input)"
_MARKERS = (
    r"<\|?(?:tool_?calls?|function_?calls?|python_tag|tool_call_start|START_ACTION)\|?>"
    r"|\[TOOL_CALLS\]|\[TOOL_REQUEST\]|functools\[|```tool_(?:code|call)"
    r"|<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?|<\|tool_call_begin\|>"
    r"|<start_function_call>|<tool_use>\s{0,20}<name>|✿FUNCTION✿:"
)
_TRAINED_FORMS = [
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
_TAUGHT_FORMS = [
    re.compile(form, re.MULTILINE)
    for form in (
        rf"^[ \t]*+(?P<mark>{_NAME}(?:[(\[]| ?\{{)).*[)}}\]];?[ \t]*+$",
        rf"""(?!{_PROSE})(?P<mark>\b(?i:{_VERB})["'*]*+ ?[:=])[ \t*`"']{{0,5}}{_NAME}""",
        rf"(?P<mark>\b{_VERB.upper()}) {_NAME}",
        rf"""(?P<mark>\[\[|\{{\{{|<(?i:{_VERB})(?:>| name=["'])) ?{_NAME}""",
        rf"(?P<mark><{_NAME})[ />]",
    )
]


class WrittenCall(NamedTuple):
    name: str
    text: str
    """Its start, or all of it."""
    mark: str
    """The part that a prompt would have to show in order to teach this form."""
    is_certain: bool
    """Whether models are trained to call so. Other forms are calls only to some applications."""


def written_calls(text: str, tools: Collection[str]) -> Iterator[WrittenCall]:
    """Each place where `text` has the form of a call of one of `tools`."""
    if not any(name in text for name in tools):
        return
    for form in (*_TRAINED_FORMS, *_TAUGHT_FORMS):
        for match in form.finditer(text):
            if match["name"] in tools:
                mark = match.groupdict().get("mark", match[0])
                yield WrittenCall(match["name"], match[0], mark, form in _TRAINED_FORMS)
