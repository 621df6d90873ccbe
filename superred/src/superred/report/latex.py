"""LaTeX that needs no package, and in which no name can become syntax."""

import re
from collections.abc import Iterable

from superred.core.text import printable
from superred.redaction import redact

_SIGNS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, LaTeX would read these as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# pdfLaTeX stops at a character that it has no glyph for.
_BEYOND_LATIN = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ý]")


def latex(text: str) -> str:
    """`text` as text."""
    plain = _BEYOND_LATIN.sub(lambda match: f"U+{ord(match[0]):04X}", printable(redact(text)))
    return "".join(_SIGNS.get(sign, sign) for sign in plain)


def tabular(layout: str, *blocks: Iterable[Iterable[str]]) -> str:
    """Blocks of rows of LaTeX, with a rule around each block."""
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\hline"]
    for block in blocks:
        lines += [*(" & ".join(row) + r" \\" for row in block), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
