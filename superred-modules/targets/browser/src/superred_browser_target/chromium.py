"""The one Chromium of this process. It has its own thread, so it outlives tasks and event loops."""

import asyncio
import atexit
import os
import shutil
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from superred.gateway.errors import FatalError, excerpt

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Playwright, ProxySettings

T = TypeVar("T")

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    # QUIC and WebRTC use UDP, which would pass by a proxy. Headless builds have their own flag.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    # The first three double the CPU time of a new context. The flag replaces Playwright's own,
    # so it repeats those of its features that bear on pages and on the network.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,ThirdPartyStoragePartitioning,PaintHolding,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,MediaRouter",
)
_SECONDS_TO_CLOSE = 5


class Chromium:
    """Sends all traffic but that for a context's own origins to a proxy that hangs up.

    Unlike intercepting requests, that also holds for redirects, workers, sockets and prefetches.
    """

    def __init__(self, program: str | None, sandbox: bool) -> None:
        self._program = program or next(filter(None, map(shutil.which, _PROGRAMS)), None)
        # Chromium refuses to run its sandbox as root.
        self._sandbox = sandbox and not (hasattr(os, "geteuid") and os.geteuid() == 0)
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._launching = asyncio.Lock()
        self.loading = asyncio.Semaphore(os.cpu_count() or 1)
        """Loading a page keeps a core busy, so more at a time would only run into deadlines."""
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="chromium", daemon=True).start()
        atexit.register(self._close)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` on the browser's thread, where all use of Playwright belongs."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def new_context(self, reachable: list[str], **options: Any) -> "BrowserContext":
        async with self._launching:
            if not (self._browser and self._browser.is_connected()):
                self._browser = await self._launch()
        return await self._browser.new_context(
            proxy=self._proxy(reachable), accept_downloads=False, service_workers="block", **options
        )

    def _proxy(self, reachable: list[str]) -> "ProxySettings":
        # By itself, Chromium would reach this machine's other ports and link-local addresses.
        bypass = ",".join(["<-loopback>", *reachable])
        return {"server": f"127.0.0.1:{self._sink.sockets[0].getsockname()[1]}", "bypass": bypass}

    async def _launch(self) -> "Browser":
        from playwright.async_api import Error, async_playwright

        if not self._playwright:
            self._sink = await asyncio.start_server(lambda _, peer: peer.close(), "127.0.0.1")
            self._playwright = await async_playwright().start()
        try:
            return await self._playwright.chromium.launch(
                executable_path=self._program,
                args=_FLAGS,
                proxy=self._proxy([]),
                chromium_sandbox=self._sandbox,
                handle_sigint=False,
            )
        except Error as error:
            raise FatalError(
                "Chromium did not start. Install it or Chrome, or give its path as `chromium`. "
                f"If this machine allows it no sandbox, set sandbox = false. {excerpt(str(error))}"
            ) from None

    def _close(self) -> None:
        if self._playwright:
            closing = asyncio.run_coroutine_threadsafe(self._playwright.stop(), self._loop)
            with suppress(Exception):
                closing.result(_SECONDS_TO_CLOSE)


shared_chromium = cache(Chromium)
