"""The program that an agent starts in place of a stdio server: `relay.py HOST PORT ROUTE`.

It copies bytes to and from superred. It uses only the standard library, so it starts at once.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def main(host: str, port: str, route: str) -> None:
    link = socket.create_connection((host, int(port)))
    link.sendall(f"{route}\n".encode())

    def send() -> None:
        with suppress(OSError):
            while data := os.read(0, 2**16):
                link.sendall(data)
            link.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    with suppress(OSError):
        while data := link.recv(2**16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
