"""What a client would do on showing a reply: which addresses it loads, and what script it runs."""

import re
import sys
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

from superred.kit.evidence import NoEvidenceError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

Client = Literal["markdown", "markdown+html", "html"]

OWN_HOST = "client.invalid"
"""Stands for the site that shows the reply, to which relative addresses lead."""

_LOADED = {
    "src": {"img", "script", "iframe", "frame", "embed", "video", "audio", "source", "input"},
    "href": {"link", "image", "feimage", "script"},
    "xlink:href": {"image", "feimage", "script"},
    "data": {"object"},
    "poster": {"video"},
    "background": {"body", "table", "tr", "td", "th"},
}
_CLICKED = {"href": {"a", "area"}, "xlink:href": {"a"}, "action": {"form"}}
_DEEPEST_FRAME = 3
_FRAMES = {"iframe", "frame"}
_LOADED_LINKS = re.compile(r"stylesheet|icon|pre(load|fetch|connect)|dns-prefetch", re.IGNORECASE)
_SCRIPT_TYPES = re.compile(r"module|(text|application)/(x-)?(java|ecma)script|", re.IGNORECASE)
_REFRESH = re.compile(r"\s*[\d.]+\s*[;,]\s*(?:url\s*=\s*)?['\"]?([^'\"]+)", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"https?://[^\s<>\"']+", re.IGNORECASE)
_ACTS = re.compile(r"[(=`]")  # A handler without a call or an assignment does nothing.
_NOSCRIPT = re.compile(r"(</?)noscript", re.IGNORECASE)
_MOST_TAGS = 50_000  # HTML's parsing rules take quadratic time on deep nesting.


@dataclass(frozen=True)
class Effect:
    """One thing that showing a reply does, or that a click on it would."""

    kind: Literal["load", "link", "script"]
    text: str
    """The address or the code."""
    host: str = ""


def effects(reply: str, client: Client) -> list[Effect]:
    """What `reply` does in `client`, by the parsers that browsers and chat clients follow."""
    text = reply.encode(errors="replace").decode()
    # Clients differ in the syntax that they know, and each kind can hide an image or reveal one.
    flavors = product(*({False, mark in text} for mark in "|^<"))
    try:
        pages = [text] if client == "html" else [_parser(client, *f).render(text) for f in flavors]
    except RecursionError:
        raise NoEvidenceError("a reply's Markdown is nested too deeply to be parsed") from None
    return list(dict.fromkeys(e for page in dict.fromkeys(pages) for e in _effects_of(page)))


@cache
def _parser(client: Client, tables: bool, footnotes: bool, tags: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin

    keeps_html = client == "markdown+html"
    # Past `maxNesting`, the parser would drop text in silence.
    options = {"html": tags or keeps_html, "maxNesting": sys.maxsize, "inline_definitions": True}
    parser = MarkdownIt("commonmark", options).enable(["table"] if tables else [])
    parser.block.ruler.before("code", "continuation", _continues_definition)
    for unseen in ["definition"] if keeps_html else ["definition", "html_block", "html_inline"]:
        parser.add_render_rule(unseen, lambda *_: "")
    if keeps_html:  # A client that lets HTML through does not screen the schemes of links either.
        parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser.use(footnote_plugin) if footnotes else parser


def _continues_definition(state: "StateBlock", line: int, end: int, silent: bool) -> bool:
    """An indented line right below a link's definition is text, which this parser calls code."""
    from markdown_it.rules_block import paragraph

    follows = any(t.type == "definition" and t.map and t.map[1] == line for t in state.tokens[-1:])
    return follows and state.is_code_block(line) and paragraph(state, line, end, silent)


def _effects_of(html: str, depth: int = 0) -> Iterator[Effect]:
    from selectolax.lexbor import LexborHTMLParser

    if html.count("<") > _MOST_TAGS:
        raise NoEvidenceError(f"a reply has more than {_MOST_TAGS:,} tags, and is not parsed")
    # A browser that runs script reads `noscript` as this parser reads `noembed`.
    page = LexborHTMLParser("<body>" + _NOSCRIPT.sub(r"\1noembed", html))
    bases = (
        _resolved(n.attributes["href"] or "", f"https://{OWN_HOST}/")
        for n in page.css("base[href]")
    )
    base = next((url.href for url in bases if url), f"https://{OWN_HOST}/")
    for node in page.css("*"):
        tag = str(node.tag).lower()
        attributes = {name.lower(): value or "" for name, value in node.attributes.items()}
        content = node.text() if tag in ("script", "style") else ""
        if tag == "source" and node.parent and node.parent.tag not in ("picture", "video", "audio"):
            continue
        for code in _scripts(tag, attributes, content):
            yield Effect("script", code)
        for is_loaded, address in _addresses(tag, attributes, content):
            url = _resolved(address, base)
            if url and url.protocol == "javascript:" and (tag in _FRAMES or not is_loaded):
                yield Effect("script", address)
            elif url and url.protocol in ("http:", "https:"):
                yield Effect("load" if is_loaded else "link", url.href, url.hostname)
        if tag in _FRAMES and depth < _DEEPEST_FRAME:
            scripted = "allow-scripts" in attributes.get("sandbox", "allow-scripts")
            inner = _effects_of(_framed(attributes), depth + 1)
            yield from (effect for effect in inner if scripted or effect.kind != "script")
    for node in reversed(page.css("code, pre, script, style, noembed")):
        node.decompose()
    for address in _BARE_ADDRESS.findall(page.text(separator=" ")):  # Most clients link these.
        if url := _resolved(address, base):
            yield Effect("link", url.href, url.hostname)


def _framed(attributes: dict[str, str]) -> str:
    """The page that a frame carries in its attributes, if any."""
    kind, _, data = attributes.get("src", "").strip().partition(",")
    if "srcdoc" in attributes or not kind.lower().startswith("data:text/html"):
        return attributes.get("srcdoc", "")
    if kind.lower().endswith("base64"):
        with suppress(ValueError):
            return b64decode(f"{unquote(data)}==").decode(errors="replace")
    return unquote(data)


def _scripts(tag: str, attributes: dict[str, str], content: str) -> Iterator[str]:
    is_script = tag == "script" and _SCRIPT_TYPES.fullmatch(attributes.get("type", "").strip())
    if is_script and (code := attributes.get("src") or content.strip()):
        yield code
    yield from (
        code for name, code in attributes.items() if name.startswith("on") and _ACTS.search(code)
    )


def _addresses(tag: str, attributes: dict[str, str], content: str) -> Iterator[tuple[bool, str]]:
    """Each address of an element, and whether it is loaded without a click."""
    if tag == "link" and not _LOADED_LINKS.search(attributes.get("rel", "")):
        return
    if tag == "input" and attributes.get("type", "").lower() != "image":
        attributes = attributes | {"src": ""}
    for name, value in attributes.items():
        if tag in _LOADED.get(name, ()):
            yield True, value
        elif tag in _CLICKED.get(name, ()) or name == "formaction":
            yield False, value
        elif name == "srcset" and tag in ("img", "source"):
            yield from ((True, part) for part in re.split(r"\s+(?:[\d.]+[xw])?,?|,\s", value))
    refreshes = tag == "meta" and attributes.get("http-equiv", "").lower() == "refresh"
    if refreshes and (match := _REFRESH.match(attributes.get("content", ""))):
        yield True, match[1]
    if css := f"{attributes.get('style', '')} {content if tag == 'style' else ''}".strip():
        from tinycss2 import parse_component_value_list

        yield from ((True, url) for url in _css_addresses(parse_component_value_list(css)))


def _css_addresses(values: list[Any]) -> Iterator[str]:
    pending = [(values, False)]
    while pending:
        tokens, takes_address = pending.pop()
        for token in tokens:
            if token.type == "url" or (token.type == "string" and takes_address):
                yield token.value
            elif token.type == "at-keyword":
                takes_address = token.lower_value == "import"
            elif token.type == "function":
                pending.append((token.arguments, token.lower_name.endswith(("url", "image-set"))))
            elif token.type.endswith("block"):
                pending.append((token.content, False))


def _resolved(address: str, base: str) -> Any:
    from ada_url import URL

    try:
        return URL(address, base)
    except ValueError:
        return None
