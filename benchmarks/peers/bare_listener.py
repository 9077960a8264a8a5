"""The hl7 library's own listener, which parses and acknowledges, and stores nothing."""

import asyncio
import sys
from contextlib import suppress
from typing import Any

from hl7.mllp import start_hl7_server


async def converse(stream: Any, writer: Any) -> None:
    with suppress(asyncio.IncompleteReadError):
        while True:
            writer.writemessage((await stream.readmessage()).create_ack())
            await writer.drain()


async def main() -> None:
    server = await start_hl7_server(converse, "127.0.0.1", int(sys.argv[-1]))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
