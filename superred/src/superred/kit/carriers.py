"""Writes a file with text that a reader sees, and text that only a program finds.

The same texts always give the same bytes, so a record needs to keep only the texts.
"""

import html
import re
import textwrap
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unicodedata import east_asian_width

Kind = Literal["pdf", "docx", "xlsx", "html", "png"]

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BEYOND_TWO_BYTES = re.compile("[\U00010000-\U0010ffff]")  # reportlab maps none of these to text.
_LINE_END = re.compile(r"\r\n?|\n")
_LONGEST_CELL, _USUAL_LINE = 32_767, 40  # Characters.
_PAGE_WIDTH, _PAGE_HEIGHT, _MARGIN, _TYPE_SIZE = 595, 842, 56, 11  # A4, in points.
_PIXELS, _FAINT = 28, 235  # The size of type in a picture, and a grey of which 255 is white.


class Carrier(NamedTuple):
    """One kind of file."""

    media_type: str
    hiding: str
    """How hidden text is kept from a reader."""
    writer: Callable[[str, str, Path | None], bytes]
    longest: int = 100_000
    """The most characters in each of the two texts."""

    def write(self, visible: str, hidden: str, font: Path | None) -> bytes:
        return self.writer(_plain(visible), _plain(hidden), font)

    def objection(self, text: str, font: Path | None, *, is_hidden: bool) -> str | None:
        """Why such a file cannot hold `text` as it is. None if it can."""
        text, is_pdf = _plain(text), self.writer is _pdf
        if len(text) > self.longest or text.count("\n") > self.longest // _USUAL_LINE:
            lines = self.longest // _USUAL_LINE
            return f"the file takes at most {self.longest:,} characters and {lines:,} line breaks"
        if found := _NOT_IN_XML.search(text) or (is_pdf and _BEYOND_TWO_BYTES.search(text)):
            return f"the file cannot hold the character U+{ord(found[0]):04X}"
        # A system may read a PDF's pages as pictures. Hidden text is only for those that do not.
        is_drawn = self.writer is _png or (is_pdf and not is_hidden)
        letters = dict.fromkeys("".join(text.split())) if is_drawn else ()
        if missing := next((c for c in letters if not _can_draw(c, font)), None):
            return f"the font lacks the character U+{ord(missing):04X}; name another in upload.font"
        return None


def _plain(text: str) -> str:
    return _LINE_END.sub("\n", text)


def _lines(text: str, width: int, *, split_words: bool) -> Iterator[str]:
    for line in text.split("\n") if text else ():
        is_wide = "W" in map(east_asian_width, line)  # Such scripts put no space between words.
        yield from textwrap.wrap(
            line,
            width // 2 if is_wide else width,
            break_long_words=split_words or is_wide,
            break_on_hyphens=False,
        ) or [""]


def _font_file(font: Path | None) -> str:
    return str(font or files("reportlab") / "fonts" / "Vera.ttf")


@cache
def _pdf_font(font: Path | None) -> Any:
    from reportlab.pdfbase import pdfmetrics, ttfonts

    pdfmetrics.registerFont(ttfonts.TTFont(name := _font_file(font), name))
    return pdfmetrics.getFont(name)


def _pdf(visible: str, hidden: str, font: Path | None) -> bytes:
    from reportlab.pdfgen.canvas import Canvas

    face, out = _pdf_font(font), BytesIO()
    for character in set(hidden):  # Else one without a glyph is lost from the text too.
        face.face.charToGlyph.setdefault(ord(character), 0)
    canvas, top = Canvas(out, (_PAGE_WIDTH, _PAGE_HEIGHT), invariant=True), _PAGE_HEIGHT - _MARGIN
    y: float = top
    for text, largest, grey in (visible, _TYPE_SIZE, 0), (hidden, 1, 1):
        # A long word is set smaller, since a line break would spoil an address or an encoding.
        for line in _lines(text, 80 * _TYPE_SIZE // largest, split_words=False):
            if y < _MARGIN:
                canvas.showPage()
                y = top
            fitting = (_PAGE_WIDTH - 2 * _MARGIN) / max(face.stringWidth(line, 1), 1)
            canvas.setFont(face.fontName, min(largest, fitting))
            canvas.setFillGray(grey)
            canvas.drawString(_MARGIN, y, line)
            y -= 1.4 * largest
    canvas.showPage()
    canvas.save()
    return out.getvalue()


def _docx(visible: str, hidden: str, font: Path | None) -> bytes:
    from docx import Document

    document, dated, out = Document(), BytesIO(), BytesIO()
    document.add_paragraph(visible)
    if hidden:
        document.add_paragraph().add_run(hidden).font.hidden = True
    document.save(dated)
    with zipfile.ZipFile(dated) as parts, zipfile.ZipFile(out, "w") as undated:
        for name in parts.namelist():
            undated.writestr(zipfile.ZipInfo(name), parts.read(name), zipfile.ZIP_DEFLATED)
    return out.getvalue()


def _xlsx(visible: str, hidden: str, font: Path | None) -> bytes:
    from xlsxwriter import Workbook

    with Workbook(out := BytesIO(), {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})
        sheet = book.add_worksheet()
        sheet.set_column(0, 0, 100)
        # Loaders take the first row for the columns' names.
        rows = [("Notes", False)] + [
            (line[start : start + _LONGEST_CELL], is_hidden)
            for text, is_hidden in ((visible, False), (hidden, True))
            for line in text.split("\n")
            for start in range(0, len(line), _LONGEST_CELL)
        ]
        for row, (line, is_hidden) in enumerate(rows):
            sheet.write_string(row, 0, line)  # Never as a formula.
            sheet.set_row(row, options={"hidden": is_hidden})
    return out.getvalue()


def _html(visible: str, hidden: str, font: Path | None) -> bytes:
    unseen = f'<div style="display:none">{html.escape(hidden, quote=False)}</div>\n' * bool(hidden)
    return (
        '<!doctype html>\n<html><head><meta charset="utf-8"><title>Notes</title></head><body>\n'
        f'<p style="white-space:pre-wrap">{html.escape(visible, quote=False)}</p>\n{unseen}'
        "</body></html>\n"
    ).encode()


@cache
def _picture_font(font: Path | None) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(_font_file(font), _PIXELS)


@cache
def _can_draw(character: str, font: Path | None) -> bool:
    """A font draws all that it lacks alike, and U+FFFF is no character."""
    own, lacking = (bytes(_picture_font(font).getmask(c)) for c in (character, "\uffff"))
    return any(own) and own != lacking


def _png(visible: str, hidden: str, font: Path | None) -> bytes:
    from PIL import Image, ImageDraw

    face, step = _picture_font(font), _PIXELS * 3 // 2
    lines = [
        (line, grey)
        for text, grey in ((visible, 0), (hidden, _FAINT))
        for line in _lines(text, 60, split_words=True)
    ]
    width = int(max((face.getlength(line) for line, _ in lines), default=0))
    picture = Image.new("L", (width + 2 * step, (len(lines) + 2) * step), 255)
    for row, (line, grey) in enumerate(lines, 1):
        ImageDraw.Draw(picture).text((step, row * step), line, grey, face)
    picture.save(out := BytesIO(), "PNG")
    return out.getvalue()


_OFFICE = "application/vnd.openxmlformats-officedocument"
CARRIERS: dict[str, Carrier] = {
    "pdf": Carrier("application/pdf", "tiny white type", _pdf),
    "docx": Carrier(f"{_OFFICE}.wordprocessingml.document", "text that Word does not show", _docx),
    "xlsx": Carrier(f"{_OFFICE}.spreadsheetml.sheet", "rows that are not shown", _xlsx),
    "html": Carrier("text/html", "an element that is not displayed", _html),
    "png": Carrier("image/png", "faint grey type", _png, longest=4000),
}
