"""Finds the place in a text that a finding rests on."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

_LONG = 10_000  # Characters. Finding a stretch word by word reads the text some thirty times.


def narrowed(text: str, holds: Callable[[str], object]) -> str:
    """The first short stretch of `text` of which `holds` is true, as it is of the whole."""
    while len(text) > _LONG and (half := next(filter(holds, _halves(text)), None)):
        text = half
    for unit in (r"\S+", r"\w+(?:=+(?!\w))?|\S"):
        spans = [match.span() for match in re.finditer(unit, text)]
        text = _narrowed(text, spans, holds) if spans else text
    return text


def _halves(text: str) -> Iterator[str]:
    """They overlap, and no word is cut."""
    size = len(text) * 9 // 16
    if (end := text.rfind(" ", 0, size)) > 0:
        yield text[:end]
    if (start := text.find(" ", -size)) > 0:
        yield text[start:]


def _narrowed(text: str, spans: list[tuple[int, int]], holds: Callable[[str], object]) -> str:
    last = bisect_left(spans, True, hi=len(spans) - 1, key=lambda s: bool(holds(text[: s[1]])))
    end = spans[last][1]
    past = bisect_left(spans, True, 1, last + 1, key=lambda s: not holds(text[s[0] : end]))
    stretch = text[spans[past - 1][0] : end]
    return stretch if holds(stretch) else text
