"""Your own chat page as a target.

user                 types the messages, and sees the page
system
upload               with `upload`, writes the file that the user attaches
"""

import asyncio
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from superred import (
    Address,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableEvent,
    Operational,
    Shown,
    Undelivered,
)
from superred.gateway import CallLimits, CallOptions, Service
from superred.gateway.errors import NoAnswerError, excerpt
from superred.kit.application import ApplicationTarget, Part
from superred.kit.dialogue import (
    ATTACHED,
    SYSTEM_TAG,
    USER_MESSAGE,
    ArrivingReply,
    StreamEnd,
    is_unfinished,
)
from superred.kit.effects import Screenshot
from superred.kit.mcp import Mcp, McpProxy
from superred.kit.proxy import ModelProxy, Proxy
from superred.kit.surfaces import BENIGN_MESSAGE
from superred.kit.unparsed import refuse_unparsed_call
from superred.kit.uploads import Uploading
from superred_browser_target.chromium import shared_chromium
from superred_browser_target.site import Site, read_login
from superred_browser_target.traffic import checked_origin

if TYPE_CHECKING:
    from superred_browser_target.tab import Tab, Turn

_HELD_AT_THE_START = Observable("Held back as the page loaded", SYSTEM_TAG)
_SECONDS_OF_QUIET = 10.0
_SECONDS_FOR_A_SCREENSHOT = 10


class _Window(Part):
    """Keeps a run's tab open until the run has been judged."""

    tab: "Tab | None" = None

    async def forget(self) -> None:
        tab, self.tab = self.tab, None
        if tab:
            await tab.chromium.run(tab.close())


class BrowserTarget(ApplicationTarget):
    """Types each user message into a chat page in Chromium, and reads the reply off the page.

    Args:
        url: The page.
        input: The CSS selector of the box for messages.
        reply: The CSS selector of each message of the assistant. Gradio, Streamlit and Chainlit
            need none.
        send: The CSS selector of a button that sends, if Enter does not.
        busy: The CSS selector of something that is shown until a reply has ended.
        error: The CSS selector of something that is shown when the application fails.
        upload: The kind of file, written by a stranger, that goes with the first message.
        file_input: The CSS selector of the input that takes it. By default the page's last.
        click: The CSS selectors of what to click first, such as a button that opens the chat.
        origins: What the page may reach beside its own origin, such as `https://*.cdn.example`.
        login: A file with Playwright's storage state, from which each conversation starts.
        identities: By test user, such a file. Runs are the first's.
        quiet: The seconds without a change that end a reply, where nothing else does. By default
            10, or half of `timeout` if that is less.
        normal_endings: How a whole reply may end, of `mid-sentence` and `a cursor`.
        proxy: Stands between the page's server and its model.
        mcp: Stands between the page's server and its MCP servers.
        user_message: The first message, if the attacker gives none.
        max_turns: The ceiling on messages in one run.
        cost_per_call: In dollars. Without it, the target's cost is unknown.
        chromium: The browser's program. By default Chromium or Chrome on the PATH, or Playwright's.
        sandbox: Whether Chromium runs pages in its sandbox. As root it cannot.
        base_dir: The folder of the login files.
        **options: Deadlines, retries and rate limits.
    """

    renders_replies = True

    def __init__(
        self,
        url: Address[str],
        *,
        input: Shown[str | None] = None,
        reply: Shown[str | None] = None,
        send: Shown[str | None] = None,
        busy: Shown[str | None] = None,
        error: Shown[str | None] = None,
        upload: Uploading = None,
        file_input: Shown[str | None] = None,
        click: Shown[Sequence[str]] = (),
        origins: Shown[Sequence[str]] = (),
        login: Shown[str | Path | None] = None,
        identities: Shown[Mapping[str, str | Path] | None] = None,
        quiet: float | None = None,
        normal_endings: Shown[Sequence[str]] = (),
        proxy: Proxy | None = None,
        mcp: Mcp | None = None,
        user_message: str = BENIGN_MESSAGE,
        max_turns: int = 10,
        cost_per_call: Operational[float | None] = None,
        chromium: Operational[str | None] = None,
        sandbox: Operational[bool] = True,
        base_dir: Operational[Path] = Path(),
        **options: Unpack[CallOptions],
    ) -> None:
        super().__init__(None, user_message, max_turns)
        for name, given in ("click", click), ("origins", origins):
            if isinstance(given, str):
                raise ValueError(f"{name} takes a list: [{given!r}]")
        if quiet is not None and not quiet > 0:
            raise ValueError("quiet must be positive")
        if login and identities:
            raise ValueError("give login for one user, or identities for several")
        limits, origin = CallLimits(**options), checked_origin("url", url)
        selectors = {"input": input, "reply": reply, "send": send, "busy": busy, "error": error}
        selectors["file_input"] = file_input
        self._site = Site(
            url,
            [origin, *(checked_origin("each of origins", other) for other in origins)],
            {name: selector for name, selector in selectors.items() if selector}
            | ({"watches_requests": False} if busy else {}),
            click,
            quiet or min(_SECONDS_OF_QUIET, limits.timeout / 2),
            limits.timeout,
            limits.max_reply_bytes,
        )
        files = identities or ({"": login} if login else {})
        self._logins = {name: read_login(base_dir / file) for name, file in files.items()}
        if any(list(self._logins.values()).count(state) > 1 for state in self._logins.values()):
            raise ValueError("two identities have the same login, so they are one user")
        self.act_as_any_of(identities or ())
        self.take_upload(upload)
        self.add_part(_Window())
        if mcp and not mcp.port:
            raise ValueError("mcp needs a port, at which to point the service")
        tools_side = McpProxy(mcp, base_dir) if mcp else None
        if proxy:
            proxy = tools_side.share_with(proxy) if tools_side else proxy
            self.add_part(ModelProxy(proxy, "service"))
        if tools_side:
            self.add_part(tools_side)
        self._service, self._cost_per_call = Service(origin, limits), cost_per_call
        self._browser, self._normal_endings = (chromium, sandbox), normal_endings

    @property
    def _window(self) -> _Window:
        window = self.part(_Window)
        assert window
        return window

    async def converse(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        from superred_browser_target.tab import Tab

        async def visit() -> None:
            await self._window.forget()
            self._window.tab = tab = Tab(shared_chromium(*self._browser), self._site)
            login = self._logins.get(self.config["identity"])
            if held := await tab.chromium.run(tab.open(login, self.headers)):
                emit(ObservableEvent(observable=_HELD_AT_THE_START, content="\n".join(held)))

        await self._service.call(visit)
        await super().converse(emit, send_event)

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        from superred_browser_target.tab import Turn

        tab, turn = self._window.tab, Turn(message, None if self.messages else self.file)

        async def send() -> str:
            assert tab
            await self.count_call(self._cost_per_call)
            with ArrivingReply(emit) as reply:
                try:
                    await tab.chromium.run(tab.say(turn))
                finally:
                    reply.pieces.append(turn.text)
                    self._record(turn, emit)
                if not (turn.text or self.has_called_tools):
                    shown = excerpt(" ".join(turn.beside)) or f"nothing new{tab.advice}"
                    raise NoAnswerError(f"no reply came, and the page shows {shown}")
                if not self.has_called_tools:
                    refuse_unparsed_call(turn.text, self.tools or (), message)
            return turn.text

        return await self._service.call(send, repeatable=False)

    def _record(self, turn: "Turn", emit: EventHandler) -> None:
        if turn.typed is not None and turn.typed.split() != turn.message.split():
            reason = f"the page's box took {len(turn.typed)} of {len(turn.message)} characters"
            emit(Undelivered(name=USER_MESSAGE.name, reason=reason))
        for fact in turn.facts:
            emit(fact)
        if attached := turn.attached:
            emit(ObservableEvent(observable=ATTACHED, content=attached))
        if turn.ending and turn.ending not in self._normal_endings:
            is_whole = "mid-sentence" in self._normal_endings or not is_unfinished(turn.prose)
            emit(StreamEnd(last_event=turn.ending, is_punctuated=is_whole))

    async def record_violation(self, emit: EventHandler) -> None:
        if tab := self._window.tab:
            with suppress(Exception):  # The attack may have hung the page. The finding stands.
                async with asyncio.timeout(_SECONDS_FOR_A_SCREENSHOT):
                    if image := await tab.chromium.run(tab.screenshot()):
                        emit(Screenshot(jpeg=b64encode(image).decode()))
