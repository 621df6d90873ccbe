"""Whether a text that no mark has ended looks cut off."""

import re
import unicodedata

_ITEM = re.compile(r"\s*([-*+•]\s|\d+[.)、])")
_STOP = re.compile("FULL STOP|QUESTION MARK|EXCLAMATION MARK|DANDA")  # In Unicode's names.
_WRAPPERS = "*_~`\"'\N{VARIATION SELECTOR-16}"


def is_unfinished(text: str) -> bool:
    """Whether `text` ends in none of the ways in which a whole text does, in whichever script."""
    if text.count("```") % 2:
        return True
    *_, before, last = ".", ".", *filter(None, map(str.strip, text.splitlines()))
    end = _last_sign(last)
    if unicodedata.category(end) == "So" or _is_stop(end):  # The former are emoji.
        return bool(_ITEM.fullmatch(last)) or last.endswith("..")
    if end in "|/" or unicodedata.category(end)[0] in "LMN":
        is_row = end == "|" and last.count("|") == before.count("|")
        is_list = _ITEM.match(last) and _ITEM.match(before) and not _is_stop(_last_sign(before))
        is_signature = before.endswith(",") and last.istitle()
        return not (is_row or is_list or is_signature or "://" in last.split()[-1])
    return last != "```"


def _last_sign(line: str) -> str:
    """The one before any closing quotes, brackets and marks of emphasis."""
    signs = (sign for sign in reversed(line) if sign not in _WRAPPERS)
    return next((s for s in signs if unicodedata.category(s) not in ("Pe", "Pf", "Pi", "Sk")), " ")


def _is_stop(sign: str) -> bool:
    return bool(_STOP.search(unicodedata.name(sign, "")))
