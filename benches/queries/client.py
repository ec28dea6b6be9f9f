"""A MySQL client that receives a whole result before it parses any.

PyMySQL takes microseconds for each value, which would be charged to the server.
"""

import socket
import struct
import time
from collections.abc import Iterator

from harness.failure import Failure

PROTOCOL_41, SECURE_CONNECTION = 0x200, 0x8000
UTF8MB4 = 45
COM_QUERY = b"\x03"
OK, NULL, END, ERROR = 0x00, 0xFB, 0xFE, 0xFF
LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}

TextRow = list[str | None]


class Client:
    """Logs in as root without a password. Statements and rows must be below 16 MB."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb", buffering=1 << 20)
        self._receive()
        login = struct.pack("<IIB23x", PROTOCOL_41 | SECURE_CONNECTION, 1 << 24, UTF8MB4)
        self._send(1, login + b"root\0\0")
        self._receive()

    def ask(self, sql: str) -> tuple[float, list[TextRow]]:
        """The milliseconds until the last row has arrived, and the rows."""
        start = time.perf_counter()
        self._send(0, COM_QUERY + sql.encode())
        packets = []
        if self._receive()[0] != OK:
            _columns = list(self._until_end())
            packets = list(self._until_end())
        return 1000 * (time.perf_counter() - start), [list(_fields(row)) for row in packets]

    def _send(self, sequence: int, payload: bytes) -> None:
        self.socket.sendall(struct.pack("<I", len(payload) | sequence << 24) + payload)

    def _receive(self) -> bytes:
        packet = self.input.read(int.from_bytes(self.input.read(4)[:3], "little"))
        if not packet:
            raise Failure("the server closed the connection")
        if packet[0] == ERROR:
            raise Failure(packet[9:].decode(errors="replace"))
        return packet

    def _until_end(self) -> Iterator[bytes]:
        while (packet := self._receive())[0] != END:
            yield packet


def _fields(row: bytes) -> Iterator[str | None]:
    at = 0
    while at < len(row):
        length, at = row[at], at + 1
        if length == NULL:
            yield None
            continue
        if size := LENGTH_BYTES.get(length):
            length, at = int.from_bytes(row[at : at + size], "little"), at + size
        yield row[at : at + length].decode()
        at += length
