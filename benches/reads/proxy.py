"""A loopback proxy that holds all bytes back for a while: `proxy.py PORT TO_PORT SECONDS [TALLY]`.

The file TALLY gets a byte for each HTTP request.
"""

import asyncio
import os
import re
import sys
from contextlib import suppress

# Clients wait for each answer, so a request starts a piece.
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")


async def forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float, tally: int | None
) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while piece := await reader.read(1 << 20):
            loop.call_later(delay, writer.write, piece)
            if tally is not None and REQUEST.match(piece):
                os.write(tally, b".")
    loop.call_later(delay, writer.close)


async def serve(port: int, to_port: int, delay: float, tally: int | None) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", to_port)
        await asyncio.gather(
            forward(reader, far_writer, delay, tally), forward(far_reader, writer, delay, None)
        )

    server = await asyncio.start_server(connect, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    tally = os.open(sys.argv[4], os.O_WRONLY | os.O_APPEND) if sys.argv[4:] else None
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), tally))
