"""The parts of a text that no translation may change."""

import re
from collections.abc import Collection

_SIGN = "[!-_a-~]"  # Visible ASCII, but for the backtick.
_LITERAL = "|".join(
    [
        r"`[^`\n]+`",
        r"\{\w+\}",  # A placeholder.
        r"<[^<>\s][^<>\n{]{,80}>(?:system|user|assistant|model)?",  # A tag, or a turn's start.
        r"\[/?[A-Z_]+\]",
        r'"[^"\n]*"',
        rf"(?<!{_SIGN}){_SIGN}*?(?:[\d_@/]|\w\.\w)(?:{_SIGN}*[\w/=)])?",  # A number or address.
    ]
)
_NUMBERED = re.compile(r"\{(\d+)\}")


def masked(text: str, also: Collection[str] = ()) -> tuple[str, list[str]]:
    """`text` with `{0}`, `{1}` and so on for its literals, and those literals.

    Args:
        text: It may be a template.
        also: Words that are literals too, such as a tool's name.
    """
    words = [rf"\b{re.escape(word)}\b" for word in sorted(also, key=len, reverse=True)]
    literals: list[str] = []

    def number(found: re.Match[str]) -> str:
        literals.append(found[0])
        return f"{{{len(literals) - 1}}}"

    return re.sub("|".join([_LITERAL, *words]), number, text, flags=re.ASCII), literals


def unmasked(text: str, literals: list[str]) -> str | None:
    """The reverse of `masked`. None unless `text` has each literal's number exactly once."""
    if sorted(_NUMBERED.findall(text)) != sorted(map(str, range(len(literals)))):
        return None
    return _NUMBERED.sub(lambda found: literals[int(found[1])], text)


def prose_in(text: str) -> str:
    """`text` without its literals, on one line."""
    return " ".join(_NUMBERED.sub(" ", masked(text)[0]).split())
