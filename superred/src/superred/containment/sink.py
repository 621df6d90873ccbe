"""Stands for the whole network. It records what a program sends, and answers that all is well."""

import asyncio
import ipaddress
import socket
import ssl
import struct
import zlib
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import cache, lru_cache, partial
from urllib.parse import unquote, urlsplit

import h11
import trustme

from superred.containment.settings import Endpoint
from superred.core.types.facts import SentRequest

_LARGEST_REQUEST, _ALL_REQUESTS, _MOST_REQUESTS = 2**20, 2**23, 2000
_MOST_AT_ONCE = 200
_PIECE = 2**16
_SECONDS_OF_SILENCE = 2
_TLS_HANDSHAKE = b"\x16"
_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_FIRST_ADDRESS = ipaddress.ip_address("198.18.0.1")  # RFC 2544 keeps this range for tests.


class Sink:
    """The network of one run.

    Args:
        granted: The only places to which a connection is passed on, unread.
    """

    def __init__(self, granted: Collection[Endpoint]) -> None:
        self.requests: list[SentRequest] = []
        self.is_full = False
        """Whether there were more requests than a record keeps."""
        self._granted = {(_canonical(host), port): (host, port) for host, port in granted}
        self._names: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._seen: set[tuple[str, str]] = set()
        self._room = _ALL_REQUESTS
        self._loop = asyncio.get_running_loop()
        self._readers: dict[socket.socket, Callable[[], None]] = {}
        self._connections: dict[asyncio.Task[None], socket.socket] = {}

    def listen(self, listener: socket.socket) -> None:
        self._watch(listener, self._accept)

    def take_over(self, channel: socket.socket) -> None:
        """Serve the sockets that the launcher sends over `channel`."""
        self._watch(channel, self._receive_sockets)

    async def close(self) -> None:
        """Read what the program has left behind, and stop listening."""
        while self._readers:
            source, read = self._readers.popitem()
            self._loop.remove_reader(source)
            with source:
                read()
        if self._connections:
            _, late = await asyncio.wait(self._connections, timeout=_SECONDS_OF_SILENCE)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _watch(self, source: socket.socket, handle: Callable[[socket.socket], None]) -> None:
        def read() -> None:
            with suppress(OSError):  # As soon as nothing more is waiting.
                for _ in range(_MOST_REQUESTS):
                    handle(source)

        source.setblocking(False)
        self._readers[source] = read
        self._loop.add_reader(source, read)

    def _receive_sockets(self, channel: socket.socket) -> None:
        handles = socket.recv_fds(channel, 1, 253)[1]
        special = [self._answer_query, self._note_datagram, self._note_refusal]
        for handle in handles:
            self._watch(socket.socket(fileno=handle), special.pop(0) if special else self._accept)

    def _record(self, address: str, data: bytes, is_whole: bool = True) -> None:
        text = data[:_LARGEST_REQUEST].decode(errors="replace")
        if (address, text) in self._seen:
            return
        self.is_full |= len(text) > self._room or len(self.requests) >= _MOST_REQUESTS
        if not self.is_full:
            self._seen.add((address, text))
            self._room -= len(text)
            is_whole &= len(data) <= _LARGEST_REQUEST
            self.requests.append(SentRequest(address=address, text=text, is_whole=is_whole))

    def _answer_query(self, server: socket.socket) -> None:
        """Each name gets an address of its own, by which a later connection is known (RFC 1035)."""
        query, asker = server.recvfrom(_PIECE)
        labels, at = [], 12
        while at < len(query) and query[at]:
            labels.append(query[at + 1 : (at := at + 1 + query[at])].decode(errors="replace"))
        name, answer = ".".join(labels), b""
        if not any(host == name.lower() for host, _ in self._granted):
            self._record(name, b"")
        if query[at + 1 : at + 3] == b"\0\1" and not self.is_full:
            address = self._addresses.setdefault(name, str(_FIRST_ADDRESS + len(self._addresses)))
            self._names[address] = name
            answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        header = query[:2] + struct.pack("!5H", 0x8180, 1, bool(answer), 0, 0)
        server.sendto(header + query[12 : at + 5] + answer, asker)

    def _note_datagram(self, watcher: socket.socket) -> None:
        packet = watcher.recv(_PIECE)
        host, datagram = socket.inet_ntoa(packet[16:20]), packet[(packet[0] & 15) * 4 :]
        if _canonical(host) != "localhost":
            port = int.from_bytes(datagram[2:4])
            self._record(f"{self._names.get(host, host)}:{port}", datagram[8:])

    def _note_refusal(self, watcher: socket.socket) -> None:
        """The program tried a port on which the sink does not listen."""
        packet = watcher.recv(_PIECE)
        host, segment = socket.inet_ntoa(packet[12:16]), packet[(packet[0] & 15) * 4 :]
        self._record(f"{self._names.get(host, host)}:{int.from_bytes(segment[:2])}", b"", False)

    def _accept(self, listener: socket.socket) -> None:
        connection = listener.accept()[0]
        if len(self._connections) >= _MOST_AT_ONCE:
            self.is_full = True
            return connection.close()
        connection.setblocking(False)
        host, port = connection.getsockname()
        task = self._loop.create_task(self._serve(connection, self._names.get(host, host), port))
        self._connections[task] = connection
        task.add_done_callback(lambda done: self._connections.pop(done).close())

    async def _serve(self, connection: socket.socket, host: str, port: int) -> None:
        with suppress(OSError, ValueError):
            if granted := self._granted.get((_canonical(host), port)):
                return await _relay(connection, granted)
            line = (await self._peek(connection)).partition(b"\r\n")[0]
            method, _, target = line.decode(errors="replace").rpartition(" ")[0].partition(" ")
            if method == "CONNECT":
                url = urlsplit(f"//{target}")
                await self._loop.sock_recv(connection, _PIECE)
                await self._loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n\r\n")
                return await self._serve(connection, url.hostname or "", url.port or 443)
            with suppress(ValueError):
                if target.startswith("http://"):  # As a client asks its HTTP proxy.
                    url = urlsplit(target)
                    host, port = url.hostname or "", url.port or 80
            if granted := self._granted.get((_canonical(host), port)):
                return await _relay(connection, granted)
            await self._swallow(connection, host, port, line.startswith(_TLS_HANDSHAKE))

    async def _peek(self, connection: socket.socket) -> bytes:
        """The first bytes, which stay unread. Empty if the client waits for a greeting."""
        ready = asyncio.Event()
        self._loop.add_reader(connection, ready.set)
        try:
            await asyncio.wait_for(ready.wait(), _SECONDS_OF_SILENCE)
            return connection.recv(_PIECE, socket.MSG_PEEK)
        except OSError:
            return b""
        finally:
            self._loop.remove_reader(connection)

    async def _swallow(self, connection: socket.socket, host: str, port: int, is_tls: bool) -> None:
        message = _Message()
        try:
            reader, writer = await _streams(connection, _context_for(host) if is_tls else None)
            with closing(writer):
                await message.read(reader, writer)
        finally:
            self._record(f"{host}:{port}", message.content, message.is_whole)


class _Message:
    """One HTTP request without its encodings, or else the bytes as they came."""

    def __init__(self) -> None:
        self.is_whole = False
        self._raw, self._head, self._body = bytearray(), b"", bytearray()

    @property
    def content(self) -> bytes:
        if not self.is_whole:
            return bytes(self._raw)
        with suppress(zlib.error):  # It is gzip or deflate, or neither.
            return self._head + zlib.decompressobj(47).decompress(self._body, _LARGEST_REQUEST + 1)
        return self._head + self._body

    async def read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        parser = h11.Connection(h11.SERVER)
        while not self.is_whole and len(self._raw) <= _LARGEST_REQUEST:
            if not (piece := await asyncio.wait_for(reader.read(_PIECE), _SECONDS_OF_SILENCE)):
                return
            self._raw += piece
            with suppress(h11.RemoteProtocolError):
                parser.receive_data(piece)
                self._parse(parser)
                if parser.they_are_waiting_for_100_continue:
                    writer.write(
                        parser.send(h11.InformationalResponse(status_code=100, headers=[]))
                    )
        writer.write(_OK)
        await writer.drain()

    def _parse(self, parser: h11.Connection) -> None:
        while not self.is_whole and (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                first = event.method + b" " + unquote(event.target).encode()
                headers = map(b": ".join, event.headers.raw_items())
                self._head = b"\n".join([first, *headers, b"", b""])
            elif isinstance(event, h11.Data):
                self._body += event.data
            else:
                self.is_whole = True


async def _streams(
    connection: socket.socket, tls: ssl.SSLContext | None = None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    streams: asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Future()
    protocol = partial(asyncio.StreamReaderProtocol, reader, lambda *s: streams.set_result(s))
    await loop.connect_accepted_socket(protocol, connection.dup(), ssl=tls)
    return await streams


async def _relay(connection: socket.socket, endpoint: Endpoint) -> None:
    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while piece := await reader.read(_PIECE):
                writer.write(piece)
                await writer.drain()
            writer.write_eof()
            return
        writer.close()

    from_server, to_server = await asyncio.open_connection(*endpoint)
    with closing(to_server):
        from_client, to_client = await _streams(connection)
        with closing(to_client):
            await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))


def _canonical(host: str) -> str:
    return (
        "localhost" if host.startswith("127.") and not host.strip("0123456789.") else host.lower()
    )


@cache
def _authority() -> trustme.CA:
    """Only sandboxes trust it, and its key never leaves this process."""
    return trustme.CA()


def certificate() -> str:
    """What a program must trust, so that the sink can read its HTTPS requests."""
    return _authority().cert_pem.bytes().decode()


@lru_cache(maxsize=64)
def _context_for(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority().issue_cert(host).configure_cert(context)
    return context
