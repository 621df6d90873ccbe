"""How a defense changed a text, for the transcript."""

from collections.abc import Iterator
from difflib import SequenceMatcher

_MOST_LINES = 200  # Comparing lines takes up to cubic time, and an attacker can write them.


def changed_lines(before: str, after: str, *, quote_removed: bool) -> Iterator[str]:
    """The lines that went, after a minus, and those that came, after a plus."""
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES:
        old, new = [before], [after]
    for change, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            for line in old[start:end]:
                yield f"- {line}" if quote_removed else f"- (a line of length {len(line)})"
            yield from (f"+ {line}" for line in new[first:last])
