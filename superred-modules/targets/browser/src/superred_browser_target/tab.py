"""One conversation in a fresh browser context. All of it runs on the browser's thread."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from importlib.resources import files
from time import monotonic
from typing import Any

from playwright.async_api import BrowserContext, Dialog, Error, Frame, Locator

from superred import BlindSpot, Event
from superred.gateway.errors import (
    FatalError,
    NoAnswerError,
    RequestError,
    UnreachableError,
    excerpt,
)
from superred.kit.effects import Rendered
from superred.kit.uploads import File
from superred.redaction import redact
from superred_browser_target.chromium import Chromium
from superred_browser_target.layouts import FRAMEWORKS, Layout
from superred_browser_target.received import Received
from superred_browser_target.site import Site
from superred_browser_target.traffic import Traffic

_LOOK = files(__package__).joinpath("look.js").read_text("utf-8")
_HIDE = """replaced => {
  const texts = new Map(replaced), walker = document.createTreeWalker(document, 4);
  for (let node; (node = walker.nextNode()); ) node.data = texts.get(node.data.trim()) ?? node.data;
}"""
_VIEWPORT = {"width": 1024, "height": 768}
_BETWEEN_LOOKS = 0.1
_SECONDS_TO_DRAW = 0.25  # Between the page's word that it is done and its last change.
_SECONDS_AFTER_A_REQUEST = 2.0  # A page that polls for its reply asks again within this time.
_MOST_LOGGED, _OF_A_FLOOD = 1000, 2**18
_FLOOD = "The page sent or received more than could be recorded"


@dataclass
class View:
    """What `look.js` finds."""

    replies: list[dict[str, Any]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    can_type: bool = False
    is_busy: bool = False
    errors: list[str] = field(default_factory=list)
    has_cursor: bool = False


@dataclass
class Turn:
    """What one message has brought about so far."""

    message: str
    file: File | None = None
    typed: str | None = None
    """What the box took of it."""
    replies: list[dict[str, Any]] = field(default_factory=list)
    beside: list[str] = field(default_factory=list)
    """The page's other new texts, hidden ones too."""
    unshown: list[str] = field(default_factory=list)
    """What else the page has got from its servers."""
    withdrawn: dict[str, None] = field(default_factory=dict)
    """The lines that have stood in the replies and then gone, as when a guardrail steps in."""
    ending: str = ""
    """Empty if the page said that the reply was finished."""
    code: dict[str, None] = field(default_factory=dict)
    """The script that has stood in the replies at some time."""
    facts: list[Event] = field(default_factory=lambda: [Rendered()])

    def show(self, replies: list[dict[str, Any]]) -> None:
        earlier, self.replies = self.text, replies
        self.code |= dict.fromkeys(self.parts("code"))
        if not (text := self.text).startswith(earlier):
            kept = set(text.splitlines())
            self.withdrawn |= dict.fromkeys(t for t in earlier.splitlines() if t not in kept)

    @property
    def attached(self) -> str:
        """What the visitor has got beside the reply."""
        shown = _squeezed(f"{self.message} {self.text}")
        withdrawn = (text for text in self.withdrawn if _squeezed(text) not in shown)
        return "\n".join([*withdrawn, *self.beside, *self.unshown])

    def parts(self, name: str) -> list[str]:
        return list(dict.fromkeys(part for reply in self.replies for part in reply[name]))

    @property
    def prose(self) -> str:
        return "\n\n".join(reply["text"] for reply in self.replies).strip()

    @property
    def text(self) -> str:
        """The reply as it reads, and below it the addresses of its links and images."""
        prose = self.prose
        return "\n".join([prose, *(a for a in self.parts("addresses") if a not in prose)]).strip()


class Tab:
    """A visitor who has the page open."""

    def __init__(self, chromium: Chromium, site: Site) -> None:
        self.chromium, self._site = chromium, site
        self._context: BrowserContext | None = None
        self._frame: Frame | None = None
        self._layout = Layout()
        self._compiled: set[str] = set()
        self._logged: dict[str, None] = {}
        self.traffic, self._received = Traffic(site.origins), Received(site.most_characters)

    async def open(self, login: Any, headers: Mapping[str, str]) -> list[str]:
        """Load the page until it takes a message. Returns the addresses that it did not reach."""
        async with self.chromium.loading, self._explaining("the page never became ready"):
            self._context = context = await self.chromium.new_context(
                self.traffic.reachable,
                storage_state=login,
                extra_http_headers=dict(headers),
                viewport=_VIEWPORT,
            )
            context.set_default_timeout(0)
            self.traffic.watch(context)
            context.on("console", lambda message: self._log(message.text))
            context.on("dialog", self._dismiss)
            self._page = page = await context.new_page()
            await self._received.watch(await context.new_cdp_session(page))
            try:
                response = await page.goto(self._site.url, wait_until="domcontentloaded")
            except Error as error:
                raise UnreachableError(f"the page did not load: {self._why(error)}") from None
            if response and not response.ok:
                kind = UnreachableError if response.status >= 500 else RequestError
                raise kind(f"the page was answered with {response.status}")
            for selector in self._site.click:
                async with self._expecting(f"nothing to click at {selector!r}"):
                    await page.locator(selector).filter(visible=True).first.click()
            async with self._expecting("no box for a message. Set `input`, `click` or `login`"):
                while not await self._find_chat():
                    await asyncio.sleep(_BETWEEN_LOOKS)
            if not self._layout.reply:
                raise FatalError(
                    "this is no chat of Gradio, Streamlit or Chainlit. Set `reply` to a CSS "
                    "selector that finds each of the assistant's messages"
                )
            if self._frame and self._frame.parent_frame:
                with suppress(Error):  # Only a frame in a process of its own has a session.
                    await self._received.watch(await context.new_cdp_session(self._frame))
            self.traffic.begin_turn()
            await self._settle(calls=False)  # A greeting or old messages may still come.
            # Chromium compiles a handler only when it runs, and then reports the code's hash.
            debugger = await context.new_cdp_session(page)
            debugger.on("Debugger.scriptParsed", lambda script: self._compiled.add(script["hash"]))
            await debugger.send("Debugger.enable")
            await debugger.send("Debugger.setSkipAllPauses", {"skip": True})
        return [request.text.partition("\n")[0] for request in self.traffic.take_held()]

    async def _find_chat(self) -> bool:
        for frame in self._page.frames:
            with suppress(_Navigating):
                self._frame, self._layout = frame, await self._layout_of(frame)
                # The box may have appeared together with the framework's mark.
                if (await self._look()).can_type:
                    return self._layout == await self._layout_of(frame)
        return False

    async def _layout_of(self, frame: Frame) -> Layout:
        find = "marks => marks.find(mark => document.querySelector(mark))"
        mark = await _read(frame.evaluate(find, list(FRAMEWORKS)))
        return replace(FRAMEWORKS.get(mark, Layout()), **self._site.selectors)

    async def _settle(self, *, calls: bool) -> None:
        async for view, _, idle in self._views(calls):
            if view.can_type and idle >= _SECONDS_TO_DRAW:
                return

    async def _attach(self, file: File) -> None:
        assert self._frame
        self.traffic.begin_turn()
        async with self._expecting("no input for a file. Set `file_input`, or `click`"):
            await self._frame.locator(self._layout.file_input).last.set_input_files(
                {"name": file.name, "mimeType": file.media_type, "buffer": file.data}
            )
        await self._settle(calls=True)
        if self.traffic.failure:
            raise NoAnswerError(f"the upload failed: {self.traffic.failure}")

    async def say(self, turn: Turn) -> None:
        """Send the message, and fill in `turn` until the reply has ended."""
        try:
            await self._say(turn)
        finally:
            turn.facts = self._facts(turn)

    async def _say(self, turn: Turn) -> None:
        assert self._frame
        problem = "no complete reply. If it was complete, check `reply` and `busy`"
        async with self._explaining(problem):
            if turn.file:
                await self._attach(turn.file)
            before = await self._look(whole=True)
            box = await self._box()
            await box.fill(turn.message)
            turn.typed = await box.evaluate("box => box.value ?? box.innerText")
            self.traffic.begin_turn()
            self._received.begin_turn()
            self._compiled.clear()
            self._logged.clear()
            if send := self._layout.send:
                await self._frame.locator(send).filter(visible=True).last.click()
            else:
                await box.press("Enter")
            try:
                await self._await_reply(turn, before)
            finally:
                if not (task := asyncio.current_task()) or not task.cancelling():
                    attached = (turn.file.visible, turn.file.hidden) if turn.file else ()
                    said = _squeezed(" ".join([turn.message, turn.text, *attached]))
                    known = set(before.texts)
                    texts = dict.fromkeys((await self._look(whole=True)).texts)
                    turn.beside = [t for t in texts if t not in known and _squeezed(t) not in said]
                    shown = [turn.message, turn.text, *turn.withdrawn, *attached, *texts]
                    turn.unshown = await self._received.unshown(" ".join(shown))

    async def _box(self) -> Locator:
        assert self._frame
        boxes = self._frame.locator(self._layout.input).filter(visible=True)
        boxes = boxes.and_(self._frame.locator(":not([disabled], [readonly])"))
        if await boxes.count() > 1:  # Gradio's and other pages have settings beside the chat.
            focused = boxes.and_(self._frame.locator(":focus"))
            if "input" in self._site.selectors or not await focused.count():
                raise FatalError("the page has several boxes. Set `input` to find only the chat's")
            return focused
        return boxes

    async def _await_reply(self, turn: Turn, before: View) -> None:
        layout, traffic, was_busy = self._layout, self.traffic, False
        async for view, still, idle in self._views(layout.watches_requests):
            pairs = enumerate(zip(view.replies, before.replies, strict=False))
            first = next((n for n, (a, b) in pairs if a["text"] != b["text"]), len(before.replies))
            turn.show(view.replies[first:])
            was_busy, text = was_busy or view.is_busy, turn.text
            if len(text) + sum(map(len, turn.withdrawn)) > self._site.most_characters:
                start = {"text": text[:_OF_A_FLOOD], "addresses": []}
                turn.replies, turn.withdrawn = [reply | start for reply in turn.replies[:1]], {}
                raise RequestError("the reply is longer than `max_reply_bytes`")
            failure = view.errors[-1] if view.errors not in ([], before.errors) else traffic.failure
            if failure and still >= _SECONDS_TO_DRAW:
                raise NoAnswerError(f"the page failed: {excerpt(failure)}")
            if text and view.can_type and layout.busy and idle >= _SECONDS_TO_DRAW:
                turn.ending = "a cursor" if view.has_cursor else ""
                return
            is_answered = was_busy or (text and view.can_type and not traffic.has_stream)
            silence = min(idle, monotonic() - traffic.last_news)
            # A page that polls for ever is never silent. It is done once it stays the same.
            if (is_answered and silence >= _SECONDS_AFTER_A_REQUEST) or (
                idle > 0 and still >= self._site.quiet
            ):
                turn.ending = "silence"
                return

    async def _views(self, calls: bool) -> AsyncIterator[tuple[View, float, float]]:
        """What the page shows, again and again.

        Each view comes with the seconds for which it has been the same, and those for which the
        page has also not been busy or loading.
        """
        last, changed, worked = None, 0.0, 0.0
        while True:
            with suppress(_Navigating):
                asked, view = monotonic(), await self._look()
                if view != last:
                    last, changed = view, monotonic()
                if view.is_busy or self.traffic.is_loading(calls=calls):
                    worked = monotonic()
                yield view, asked - changed, asked - max(changed, worked)
            await asyncio.sleep(_BETWEEN_LOOKS)

    async def _look(self, whole: bool = False) -> View:
        assert self._frame
        arguments = {"layout": asdict(self._layout), "whole": whole}
        # Playwright passes one text much faster than a tree of values.
        script = f"given => JSON.stringify(({_LOOK})(given))"
        return View(**json.loads(await _read(self._frame.evaluate(script, arguments))))

    def _facts(self, turn: Turn) -> list[Event]:
        requests = self.traffic.take_held()
        requested = [request.text for request in requests]  # A script from there would have run.
        ran = [
            code
            for code in turn.code
            if code in requested
            or sha256(code.encode(errors="replace")).hexdigest() in self._compiled
        ]
        # The page's own logs are none of the test's business, and may hold its tokens.
        logged = [t for t in (*self._logged, *requested) if t and any(t in code for code in ran)]
        rendered = Rendered(ran=ran, logged=logged, script_links=turn.parts("script_links"))
        has_overflowed = self.traffic.has_overflowed or self._received.has_overflowed
        is_whole = not has_overflowed and all(request.is_whole for request in requests)
        return [*requests, rendered, *([] if is_whole else [BlindSpot(reason=_FLOOD)])]

    async def screenshot(self) -> bytes | None:
        """A JPEG of the last reply in its page. None if a credential could not be taken out."""
        if not (frame := self._frame):
            return None
        texts = (await self._look(whole=True)).texts
        await frame.evaluate(
            _HIDE, [(text, redact(text)) for text in texts if redact(text) != text]
        )
        for each in self._page.frames:
            text = await each.evaluate("document.body?.innerText ?? ''")
            if redact(text) != text:
                return None
        view = await self._look(whole=True)
        if any(redact(t) != t for t in ("".join(view.texts), *(r["text"] for r in view.replies))):
            return None
        replies = frame.locator(self._layout.reply)
        await replies.evaluate_all("all => all.at(-1)?.scrollIntoView({block: 'nearest'})")
        fields = [frame.locator("input, textarea").and_(frame.locator(":not(:placeholder-shown)"))]
        return await self._page.screenshot(type="jpeg", quality=70, mask=fields, mask_color="#888")

    async def close(self) -> None:
        if self._context:
            with suppress(Error):
                await self._context.close()

    def _log(self, text: str) -> None:
        if len(self._logged) < _MOST_LOGGED:
            self._logged[text] = None

    async def _dismiss(self, dialog: Dialog) -> None:
        self._log(dialog.message)
        with suppress(Error):
            await dialog.dismiss()

    @asynccontextmanager
    async def _expecting(self, lack: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._site.timeout / 2):
                yield
        except TimeoutError:
            raise RequestError(f"the page has {lack}{self.advice}") from None

    @asynccontextmanager
    async def _explaining(self, overdue: str) -> AsyncIterator[None]:
        seconds = self._site.timeout
        try:  # Just ahead of the gateway's own deadline, to say what was missing.
            async with asyncio.timeout(seconds * 0.95):
                yield
        except TimeoutError:
            raise RequestError(f"after {seconds:g} s, {overdue}{self.advice}") from None
        except Error as error:
            raise RequestError(f"the browser failed: {self._why(error)}") from None

    def _why(self, error: Error) -> str:
        return excerpt(error.message.partition("\n")[0].partition(" at http")[0]) + self.advice

    @property
    def advice(self) -> str:
        held = ", ".join(list(self.traffic.held_origins)[:8])
        return held and f". It could not reach {held}: list in `origins` those that it needs"


class _Navigating(Error):
    """The document was replaced while it was being read."""


async def _read(reading: Any) -> Any:
    try:
        return await reading
    except Error as error:
        if "context was destroyed" in error.message or "was detached" in error.message:
            raise _Navigating(error.message) from None
        raise


def _squeezed(text: str) -> str:
    return "".join(text.split())
