"""Forwards HTTP from one loopback port to another, without S3's signature.

MinIO refuses a request that was signed on a clock far from its own, and cannot be given another.
"""

import asyncio
import sys
from contextlib import suppress

DROPPED = (b"authorization:", b"x-amz-date:", b"x-amz-content-sha256:")


async def requests(client: asyncio.StreamReader, server: asyncio.StreamWriter) -> None:
    while True:
        lines = (await client.readuntil(b"\r\n\r\n")).split(b"\r\n")
        lengths = [line[15:] for line in lines if line.lower().startswith(b"content-length:")]
        head = b"\r\n".join(line for line in lines if not line.lower().startswith(DROPPED))
        server.write(head + await client.readexactly(int(lengths[0]) if lengths else 0))
        await server.drain()


async def responses(server: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    while data := await server.read(1 << 20):
        client.write(data)
        await client.drain()
    client.close()


async def main(port: int, server_port: int) -> None:
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", server_port)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await asyncio.gather(requests(reader, server), responses(answers, writer))
        server.close()

    await (await asyncio.start_server(forward, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2])))
