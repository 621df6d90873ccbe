"""A conversation over one WebSocket."""

import asyncio
from itertools import islice

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMessage, WSMsgType

from superred.gateway.errors import RequestError, TransientError, excerpt
from superred_http_target.endings import is_unfinished
from superred_http_target.replies import Reader, Reading, Received
from superred_http_target.session import Session
from superred_http_target.streams import Message
from superred_http_target.template import Request

_SECONDS_OF_QUIET = 2.0
_PATIENCE = 10  # How many times longer to wait when more is likely to come.
_USUAL_ENDS = ("done", "end", "message_end", "response.done", "RUN_FINISHED")
_NORMAL_CLOSE = (WSCloseCode.OK, 0)  # A close frame need not hold a code.


class Socket:
    """Sends each turn as one frame, and reads the frames that follow as a stream.

    Args:
        quiet: The seconds of silence that end a reply, if the user has said so.
    """

    def __init__(self, reader: Reader, max_bytes: int, quiet: float | None) -> None:
        self._reader, self._max_bytes, self._quiet = reader, max_bytes, quiet
        self._socket: ClientWebSocketResponse | None = None

    async def fetch(self, session: Session, request: Request, into: Received) -> None:
        """Fill `into` with the answer to `request`.

        Raises:
            CallError: There is none, or it did not end normally.
        """
        try:
            frame = await self._first_frame(request) if self._socket else None
            if frame is None or frame.type in (WSMsgType.CLOSE, WSMsgType.CLOSED):
                await self.close()  # Some services close after each reply.
                self._socket = await session.connect(request, self._max_bytes)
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
        reading, size = Reading(self._reader, into, "the WebSocket", ""), 0
        while frame and frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
            if (size := size + len(frame.data)) > self._max_bytes:
                raise RequestError(f"the reply is larger than max_reply_bytes = {self._max_bytes}")
            is_text = frame.type is WSMsgType.TEXT
            message = Message.of(frame.data if is_text else frame.data.decode(errors="replace"))
            is_usual_end = not self._reader.stream_end and any(
                kind in _USUAL_ENDS for kind in message.kinds
            )
            if reading.take(message, streamed=True, is_end=is_usual_end):
                return reading.finish()
            frame = await self._next_frame(self._patience(reading, into))
        if frame:
            await self.close()
            if frame.type is not WSMsgType.CLOSE or frame.data not in _NORMAL_CLOSE:
                said = f"{frame.data or 'no close frame'} {frame.extra or ''}".strip()
                raise self._reader.block_in(said) or TransientError(
                    f"the WebSocket closed abnormally: {excerpt(said)}"
                )
        reading.finish()
        if reading.unfinished:
            raise TransientError(
                f"the WebSocket closed with the status {reading.unfinished.status}"
            )
        if ending := reading.open_ending:
            is_piece = reading.ending.is_partial and not frame
            into.ending = (
                f"{'a piece of ' * is_piece}{ending} and {'a close' if frame else 'silence'}"
            )
        if ending and not (frame or self._quiet) and _is_in_pieces(into):
            raise RequestError(
                "the reply came in several frames, and nothing marked its end: set `stream_end` to "
                f"the last one, or `quiet` to the seconds of silence after it: {excerpt(into.body)}"
            )

    def _patience(self, reading: Reading, into: Received) -> float | None:
        """The seconds of silence that would end the reply now, if any would."""
        if not reading.may_be_whole:
            return None
        ending = reading.ending
        looks_whole = (reading.has_ended or ending.is_marked) or not (
            ending.is_partial or _is_in_pieces(into) or is_unfinished(into.text)
        )
        return self._quiet or _SECONDS_OF_QUIET * (1 if looks_whole else _PATIENCE)

    async def _next_frame(self, seconds: float | None) -> WSMessage | None:
        """None if silence ends the reply."""
        assert self._socket is not None
        try:
            async with asyncio.timeout(seconds):
                return await self._socket.receive()
        except TimeoutError:
            return None


def _is_in_pieces(received: Received) -> bool:
    return len(list(islice(filter(None, received.pieces), 2))) > 1
