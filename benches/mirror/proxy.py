"""A loopback proxy that caps what each connection receives from the server."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

PIECE_BYTES = 16_384
# A connection that was idle may make up for this much of it.
BURST_S = 0.01


@contextmanager
def capped_link(server_port: int, bytes_per_second: float) -> Iterator[int]:
    """Gives the proxy's port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=accept, args=(listener, server_port, bytes_per_second), daemon=True).start()
        yield listener.getsockname()[1]


def accept(listener: socket.socket, server_port: int, bytes_per_second: float) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", server_port))
            Thread(target=forward, args=(client, server, float("inf")), daemon=True).start()
            Thread(target=forward, args=(server, client, bytes_per_second), daemon=True).start()


def forward(source: socket.socket, sink: socket.socket, bytes_per_second: float) -> None:
    due = 0.0
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while piece := source.recv(PIECE_BYTES):
            now = time.monotonic()
            due = max(due, now - BURST_S) + len(piece) / bytes_per_second
            if due > now:
                time.sleep(due - now)
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
