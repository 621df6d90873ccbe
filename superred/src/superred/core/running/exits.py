"""Keeps `sys.exit`, in an asyncio task that a module has started, from ending the event loop."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from superred.gateway.calls import Account, current_account

_NOBODY, _SENDING = Account(), "ClientRequest.write_bytes"


@dataclass
class _Factory:
    replaced: Any
    users: int = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        account = current_account(_NOBODY)
        # The HTTP client starts a task for each request's body, and that one never exits.
        is_safe = account is _NOBODY or getattr(work, "__qualname__", "") == _SENDING
        run = work if is_safe else _contained(work, account)
        if self.replaced:
            task = self.replaced(loop, run, **options)
        else:
            task = asyncio.Task(run, loop=loop, **options)
        if run is not work:  # A task that is cancelled before it starts never awaits `work`.
            task.add_done_callback(lambda _: work.close())
        return task


async def _contained(work: Coroutine[Any, Any, Any], account: Account) -> Any:
    try:
        return await work
    except SystemExit as ending:
        error = RuntimeError(f"one of its asyncio tasks raised {ending!r}")
        account.fell_short(error)  # Nothing may be waiting for that task.
        raise error from ending


@contextmanager
def containing_exits() -> Iterator[None]:
    """Meanwhile, such an exit is an error of the module."""
    loop = asyncio.get_running_loop()
    before = loop.get_task_factory()
    factory = before if isinstance(before, _Factory) else _Factory(before)
    loop.set_task_factory(factory)
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.replaced)
