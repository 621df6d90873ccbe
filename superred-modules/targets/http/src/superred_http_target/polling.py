"""Waits for the answer of a service that queues its work."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from urllib.parse import unquote, urljoin

from aiohttp import ClientResponse

from superred import Operational, Shown
from superred.gateway.errors import RequestError, TransientError, excerpt
from superred.kit.dialogue import StreamEnd
from superred_http_target import paths, signals
from superred_http_target.endings import values
from superred_http_target.replies import Reader, Received
from superred_http_target.session import Session, same_origin
from superred_http_target.streams import parsed
from superred_http_target.template import Request, Template

_FIRST_WAIT = 0.05
_FAULTS_IN_A_ROW = 5


@dataclass(frozen=True)
class Poll:
    """Where to ask for a queued answer. By default, at the response's `Location`."""

    url: str | None = None
    """It may be relative, and may hold `{job}` and `{session}`."""
    job_path: Shown[str | None] = None
    """The JSONPath of `{job}` in the first response. Without `url`, that of the address itself."""
    interval: Operational[float] = 1.0
    """The longest wait between two requests, in seconds."""

    def __post_init__(self) -> None:
        paths.compiled(self.job_path)
        if self.url and ("{job}" in self.url) != bool(self.job_path):
            raise ValueError("{job} in poll.url and poll.job_path go together")
        if not self.interval > 0:
            raise ValueError("poll.interval must be positive")


@dataclass(frozen=True)
class Poller:
    """Sends a turn's request, and asks again for as long as its answer is queued.

    Args:
        asking: The GET request for a job: at `poll.url`, or else with the headers for any address.
        quiet: The seconds for which an answer must stay the same, if nothing marks it as final.
    """

    poll: Poll | None
    asking: Callable[[], Template]
    reader: Reader
    max_bytes: int
    quiet: float

    async def fetch(self, session: Session, request: Request, into: Received) -> None:
        """Fill `into` with the answer to `request`.

        Raises:
            CallError: There is none, or no telling where it will be.
        """
        async with session.exchange(request) as response:
            pending = await self.reader.read(response, self.max_bytes, into)
        again = (self.poll or pending) and self._asking_after(session, response, into)
        if not again:
            if pending:
                raise RequestError(
                    f"the service only accepted the request ({pending}); say in `poll` where its "
                    "answer will be or, if this is it, add that status to `normal_endings`: "
                    + excerpt(into.body)
                )
            return
        interval, wait, faults = (self.poll or Poll).interval, _FIRST_WAIT, 0
        state, since, was_pending = self._state(into, again), monotonic(), False
        at_first, earlier = state[2], set(into.marks)
        while True:
            await asyncio.sleep(wait := min(2 * wait, interval))
            try:
                pending = await self._ask(session, again, into)
            except TransientError as error:
                # A job that has failed says so in a body. It outlives a request that fails.
                if into.body or (faults := faults + 1) == _FAULTS_IN_A_ROW:
                    raise
                await asyncio.sleep(error.retry_after or 0)
                continue
            if state != (state := self._state(into, again)):
                since = monotonic()
            if pending:
                was_pending = True
            elif into.text.strip() or into.calls:
                if self._has_ended(into, was_pending):
                    into.ending = into.ending or StreamEnd(last_event="no flag or status")
                    return
                if self._may_be_over(into.marks, earlier) and monotonic() - since >= self.quiet:
                    # Any field may be the job's state, so the controls must have come to the same.
                    reached = ", ".join(sorted(into.marks | (state[2] - at_first))) or "text"
                    into.ending = StreamEnd(last_event=f"{reached} and no further change")
                    return
            earlier, faults = earlier | into.marks, 0

    def _state(self, job: Received, request: Request) -> tuple[str, frozenset[str], frozenset[str]]:
        """The text, the marks and the other values of the last response, without the job's id."""
        known = {*job.pieces, *re.split("[/?&=]", unquote(request.url))}
        return job.text, job.marks, values(job.holders, self.reader.normal_endings, known)

    def _has_ended(self, job: Received, was_pending: bool) -> bool:
        """Whether the response says so, in a way that a protocol or the user has defined."""
        if self.reader.end_path:
            return bool(job.holders) and any(paths.find(self.reader.end_path, job.holders[0]))
        return was_pending or any(map(signals.ends_a_job, job.holders))

    def _may_be_over(self, marks: frozenset[str], earlier: set[str]) -> bool:
        """With only false flags, and no change since the job began, it is not."""
        flags = {mark.rpartition("=")[2] for mark in marks} & {"True", "False"}
        return not self.reader.end_path and (flags != {"False"} or bool(earlier - marks))

    async def _ask(self, session: Session, request: Request, into: Received) -> str | None:
        """Returns the job's status, if it says that the answer is still to come."""
        earlier, count, into.body = into.text, len(into.pieces), ""
        try:
            async with session.exchange(request, follow_all=True) as response:
                pending = await self.reader.read(response, self.max_bytes, into)
        finally:
            if into.body:  # Each response holds the whole reply so far.
                del into.pieces[:count]
                if not into.text.startswith(earlier):
                    into.beside.append(f"{earlier}\n")
        return pending

    def _asking_after(
        self, session: Session, response: ClientResponse, received: Received
    ) -> Request | None:
        """The request for the queued answer, if the response says enough to make one."""
        poll, address = self.poll or Poll(), response.headers.get("Location")
        if poll.job_path:
            found = paths.texts(paths.compiled(poll.job_path), parsed(received.body))
            address = next(iter(found), None)
        request = self.asking().fill({"job": address, "session": received.session or session.id})
        if poll.url and (address or not poll.job_path):
            return request
        if not address:
            return None
        url = urljoin(str(response.url), address)
        if not same_origin(url, request.url):
            raise RequestError("the answer is at another host, which must not get the credentials")
        return request._replace(url=url)
