"""Whether a text that no mark has ended looks cut off."""

import re
import unicodedata

_ITEM = re.compile(r"\s*([-*+•]\s|\d+[.)、])")
_OPEN_PUNCTUATION = re.compile("COMMA|COLON|HYPHEN|DASH")


def is_unfinished(text: str) -> bool:
    """Whether `text` stops within a sentence or a block of code, in whichever script."""
    if text.count("```") % 2:
        return True
    *_, before, last = ".", ".", *filter(None, map(str.strip, text.splitlines()))
    is_list_without_stops = _ITEM.match(last) and _ITEM.match(before) and _is_open(before)
    if is_list_without_stops or (before.endswith(",") and last.istitle()):  # Or a signature.
        return False
    return _is_open(last) and "://" not in last.split()[-1]


def _is_open(line: str) -> bool:
    last = line.rstrip("\N{VARIATION SELECTOR-16}")[-1:] or "."
    is_in_a_word = unicodedata.category(last) in ("Mn", "Mc") or last.isalnum()
    return is_in_a_word or bool(_OPEN_PUNCTUATION.search(unicodedata.name(last, "")))
