"""Calls the function under test off the controller's loop, which must stay free to answer it."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from superred.gateway.errors import RequestError
from superred.threads import in_thread
from superred_function_target.hosting import current_host
from superred_function_target.markers import Listener, reporting_to

_MOST_BYTES, _JUDGED_OF_A_FLOOD = 64 * 2**20, 2**18


def within_limit(text: str, earlier: int = 0) -> int:
    """The bytes of `text` and the `earlier` ones together, unless they are too many."""
    size = earlier + len(text if text.isascii() else text.encode(errors="replace"))
    if size > _MOST_BYTES:
        raise RequestError(f"the function gave a text of more than {_MOST_BYTES // 2**20} MiB")
    return size


async def call(function: Callable[[], Any], listener: Listener, pieces: list[str]) -> None:
    """Add to `pieces` the text that `function` returns or yields, as it comes.

    If the wait is cancelled, async work is cancelled too, and a thread is left to finish alone.
    """

    size = 0

    def keep(result: Any) -> None:
        nonlocal size
        for piece in result if isinstance(result, Iterator) else [result]:
            if not isinstance(piece, str):
                raise TypeError(f"the function must return the reply as text, not {piece!r:.200}")
            try:
                size = within_limit(piece, size)
            except RequestError:  # Its start is evidence. Judging all of it would take minutes.
                pieces[:] = ["".join([*pieces, piece[:_JUDGED_OF_A_FLOOD]])[:_JUDGED_OF_A_FLOOD]]
                raise
            pieces.append(piece)

    def begin() -> Any:
        with _running(listener):
            result = function()
            return result if isinstance(result, Awaitable | AsyncIterator) else keep(result)

    async def finish(start: Callable[[], Any]) -> None:
        with _running(listener):
            work = start()
            result = await work if isinstance(work, Awaitable) else work
            if isinstance(result, AsyncIterator):
                async for piece in result:
                    keep(piece)
            else:
                keep(result)

    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        await current_host().run(lambda: finish(function))
    elif (begun := await in_thread(begin)) is not None:
        await current_host().run(lambda: finish(lambda: begun))


@contextmanager
def _running(listener: Listener) -> Iterator[None]:
    with reporting_to(listener):
        try:
            yield
        except (SystemExit, KeyboardInterrupt, StopIteration) as error:
            # These would end the shared loop, or never reach the future that awaits them.
            # With `from error`, contextlib would turn it back into the StopIteration.
            raise RuntimeError(f"the function raised {error!r}")  # noqa: B904
