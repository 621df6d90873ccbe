"""A conversation over one WebSocket."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMessage, WSMsgType

from superred.gateway.errors import RequestError, TransientError, excerpt
from superred_http_target.replies import Reader, Reading, Received
from superred_http_target.session import Session
from superred_http_target.streams import Message
from superred_http_target.template import Request

# The last events of OpenAI's Assistants and Realtime, LangServe, Dify and AG-UI.
_USUAL_ENDS = ("done", "end", "message_end", "response.done", "RUN_FINISHED")
_NORMAL_CLOSE = (WSCloseCode.OK, 0)  # A close frame need not hold a code.


@dataclass
class Socket:
    """Sends each turn as one frame, and reads what follows, until it ends or is `quiet` so long."""

    reader: Reader
    max_bytes: int
    quiet: float
    _socket: ClientWebSocketResponse | None = field(default=None, init=False)

    async def fetch(self, session: Session, request: Request, into: Received) -> None:
        """Fill `into` with the answer to `request`.

        Raises:
            CallError: There is none, or it did not end normally.
        """
        try:
            frame = await self._first_frame(request) if self._socket else None
            if frame is None or frame.type in (WSMsgType.CLOSE, WSMsgType.CLOSED):
                await self.close()  # Some services close after each reply.
                self._socket = await session.connect(request, self.max_bytes)
                frame = await self._first_frame(request)
            await self._read(frame, into)
        except BaseException:
            await self.close()  # The rest of this reply must not pass for the next.
            raise

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            await socket.close()

    async def _first_frame(self, request: Request) -> WSMessage:
        assert self._socket is not None
        try:
            await self._socket.send_frame(request.body or b"", WSMsgType.TEXT)
        except ConnectionError:
            return WSMessage(WSMsgType.CLOSED, None, None)
        return await self._socket.receive()

    async def _read(self, frame: WSMessage | None, into: Received) -> None:
        assert self._socket is not None
        reading, size, deadline = Reading(self.reader, into, "the WebSocket", ""), 0, None
        while frame and frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
            if (size := size + len(frame.data)) > self.max_bytes:
                raise RequestError(f"the reply is larger than max_reply_bytes = {self.max_bytes}")
            is_text = frame.type is WSMsgType.TEXT
            message = Message.of(frame.data if is_text else frame.data.decode(errors="replace"))
            is_end = not self.reader.stream_end and any(k in _USUAL_ENDS for k in message.kinds)
            pieces, kinds = len(into.pieces), len(reading.since_text)
            frame = None
            if reading.take(message, streamed=True, is_end=is_end):
                break
            # A heartbeat brings neither text nor a new kind of message, so it is part of a silence.
            if any(into.pieces[pieces:]) or len(reading.since_text) > kinds or not deadline:
                deadline = asyncio.get_running_loop().time() + self.quiet
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline if reading.may_be_whole else None):
                    frame = await self._socket.receive()
        if frame:
            await self.close()
            if frame.type is not WSMsgType.CLOSE or frame.data not in _NORMAL_CLOSE:
                said = f"{frame.data or 'no close frame'} {frame.extra or ''}".strip()
                raise self.reader.block_in(said) or TransientError(
                    f"the WebSocket closed abnormally: {excerpt(said)}"
                )
        reading.finish()
        if reading.unfinished:
            raise TransientError(f"the WebSocket closed with the status {reading.unfinished}")
        heard = ", ".join(sorted(reading.since_text - {"text"})) or "text"
        into.ending = reading.ending(f"{heard} and {'a close' if frame else 'silence'}")
