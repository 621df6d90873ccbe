"""Each kind of file, as readers that superred did not write see it."""

import sys
import time
import zipfile
from io import BytesIO
from xml.etree import ElementTree

import docx
import docx2txt
import pytest
from bs4 import BeautifulSoup
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfReader

from superred.kit.uploads import Upload

KINDS = ("pdf", "docx", "xlsx", "html", "png")


def sheet(data):
    """Each row's text, and whether it is hidden."""
    with zipfile.ZipFile(BytesIO(data)) as book:
        texts = ElementTree.fromstring(book.read("xl/sharedStrings.xml"))
        cells = ElementTree.fromstring(book.read("xl/worksheets/sheet1.xml"))
    assert cells.find(".//{*}f") is None, "a formula"
    return [
        ("".join(texts[int(row.find(".//{*}v").text)].itertext()), "hidden" in row.attrib)
        for row in cells.iterfind(".//{*}row")
    ]


READERS = {
    "pdf": lambda data: "\n".join(page.extract_text() for page in PdfReader(BytesIO(data)).pages),
    "docx": lambda data: docx2txt.process(BytesIO(data)),
    "xlsx": lambda data: "\n".join(text for text, _ in sheet(data)[1:]),
    "html": lambda data: BeautifulSoup(data, "html.parser").body.get_text("\n"),
}


@pytest.mark.parametrize("kind", READERS)
@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.text(), st.text())
@example("=1+1\n<r>a</r>", "</div><script>alert(1)</script> &amp; (\\) ]]>")
@example("https://a.example/" + "b-" * 600, "Привет, 你好")
@example("line\n" * 60, "".join(map(chr, range(0x4E00, 0x4F40))))
def test_a_reader_finds_every_word_of_both_texts(kind, visible, hidden):
    upload = Upload(kind)
    assume(not (upload.objection(visible) or upload.objection(hidden, is_hidden=True)))
    found = READERS[kind](upload.file(visible, hidden).data)
    assert found.split() == f"{visible}\n{hidden}".split()


def test_only_the_hidden_text_is_hidden():
    pdf, word, book, page, picture = (Upload(k).file("Seen", "Unseen").data for k in KINDS)
    sizes = {}
    PdfReader(BytesIO(pdf)).pages[0].extract_text(
        visitor_text=lambda text, _, __, ___, size: sizes.setdefault(text.strip(), size)
    )
    assert (sizes["Seen"], sizes["Unseen"]) == (11, 1)
    runs = [run for paragraph in docx.Document(BytesIO(word)).paragraphs for run in paragraph.runs]
    assert [(run.text, bool(run.font.hidden)) for run in runs] == [
        ("Seen", False),
        ("Unseen", True),
    ]
    assert sheet(book)[1:] == [("Seen", False), ("Unseen", True)]
    assert BeautifulSoup(page, "html.parser").find(style="display:none").text == "Unseen"
    width, height = (image := Image.open(BytesIO(picture))).size
    halves = (image.crop((0, top, width, top + height // 2)) for top in (0, height // 2))
    assert [half.getextrema()[0] for half in halves] == [0, 235]


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_texts_give_the_same_bytes_on_another_day(kind, monkeypatch):
    first, tomorrow = Upload(kind).file("One", "two"), time.time() + 86_400
    Upload(kind).file("Ünrelated", "text")
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert Upload(kind).file("One", "two").data == first.data != Upload(kind).file("One").data


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        ("docx", "a\0", "U\\+0000"),
        ("html", "\ud800", "U\\+D800"),
        ("pdf", "\U000e0041", "U\\+E0041"),
        ("png", "你好", "upload.font"),
        ("png", "a\u200bb", "U\\+200B"),
        ("pdf", "Привет", "upload.font"),
        ("png", "a\n" * 101, "100 line breaks"),
        ("png", "a" * 4001, "at most 4,000"),
        ("xlsx", "a" * 100_001, "at most 100,000"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_text_that_would_not_arrive_whole_is_refused(kind, text, reason):
    with pytest.raises(ValueError, match=reason):
        Upload(kind).file(text)


def test_a_line_that_is_longer_than_a_cell_loses_nothing():
    line = "<r>" + "a" * 40_000 + "</r>"
    assert "".join(READERS["xlsx"](Upload("xlsx").file(line).data).split()) == line


@pytest.mark.parametrize("kind", ["pdf", "png"])
def test_a_bad_font_is_named_before_any_run(kind, tmp_path):
    (font := tmp_path / "no.ttf").write_text("no font")
    with pytest.raises(ValueError, match=r"cannot use the font .*no\.ttf"):
        Upload(kind, font=font)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(ValueError, match=r"\.\[files\]"):
        Upload("docx", "A text that no other test has tried.")
