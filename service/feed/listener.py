"""MLLP: a message is committed, and only then acknowledged.

- If a message is of another kind: it is acknowledged and counted.
- If it cannot be read: it gets `AE`, with the cause. Health shows it for an hour, and
  `AminetFeedRejecting` fires.
- If the database is away: there is no answer, and the connection closes, so that the sender tries
  again.
- If results or admissions stop: the run has a fault. `AminetFeedQuiet` fires after 1 hour without
  results, or 6 without admissions.
- If the sender's times are ahead of the clock: the run has a fault that says by how much.

`AA` is sent only once the message is committed. Answers are in HL7's original mode, whatever MSH-15
asks. `aminet feed --status` and the metric `aminet_feed_messages_total` count the messages. No part
of one reaches the listener's log.

A message may have 16 MiB and 200,000 parts, and a larger one gets `AE`. Connections past 32 are
closed, as is one that is idle for an hour.
"""

import asyncio
import ipaddress
import secrets
import signal
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from hl7.mllp import start_hl7_server
from hl7.mllp.streams import CARRIAGE_RETURN, END_BLOCK, START_BLOCK

from aminet.errors import RefusalError
from service.db import feed, ids
from service.db.database import Database
from service.feed.reading import Reader
from service.feed.segments import MAX_BYTES, Header, UnreadableError
from service.logs import describe, log

MAX_CONNECTIONS, IDLE_SECONDS, HANDSHAKE_SECONDS = 32, 3600, 10
TIDY_SECONDS = 6 * 3600
LARGE_BYTES = 2**16  # Reading more would hold up the other senders.
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_END = END_BLOCK + CARRIAGE_RETURN
_NO_HEADER = Header([b"|", b"^~\\&"])


def acknowledgement(block: bytes, error: UnreadableError | None) -> bytes:
    """In HL7's original mode. AE tells the sender that the same message would fail again."""
    header = Header.of(block) or _NO_HEADER
    field, mark = header.field, header.field(2)[:1]
    kind = mark.join([b"ACK", *field(9).split(mark)[1:2]])
    now, own_id = f"{ids.now():%Y%m%d%H%M%S%z}".encode(), secrets.token_hex(10).encode()
    head = [b"MSH", field(2), *map(field, (5, 6, 3, 4)), now, b"", kind, own_id]
    head += [field(11) or b"P", field(12) or b"2.5"]
    answer = [b"MSA", b"AE" if error else b"AA", field(10)]
    answer += [str(error).encode().translate(None, field(1) + field(2))] if error else []
    return b"".join(field(1).join(segment) + b"\r" for segment in (head, answer))


async def next_block(stream: asyncio.StreamReader) -> bytes:
    """Of one that is too large, only a little more than the limit is kept, for its answer."""
    parts, size, is_whole = [], 0, False
    while not is_whole:
        try:
            part, is_whole = await stream.readuntil(_END), True
        except asyncio.LimitOverrunError as error:
            part = await stream.readexactly(error.consumed)
        if size <= MAX_BYTES + len(START_BLOCK + _END):
            parts.append(part)
        size += len(part)
    block = b"".join(parts).removesuffix(_END).split(START_BLOCK, 1)[-1]
    return block.lstrip(b"\xef\xbb\xbf\r\n ")


class Listener:
    def __init__(self, database: Database, reader: Reader, allowed: Sequence[Network]) -> None:
        """With none `allowed`, anyone who can reach the port is."""
        self._database, self._reader, self._allowed = database, reader, allowed
        self._connections = set[asyncio.Task[Any] | None]()

    async def serve(
        self, host: str, port: int, tls: ssl.SSLContext | None, tidy: Callable[[], object]
    ) -> None:
        """Until it is told to stop. `tidy` is called now and then, on another thread."""
        secure = {"ssl": tls, "ssl_handshake_timeout": HANDSHAKE_SECONDS} if tls else {}
        server = await start_hl7_server(self._converse, host, port, limit=2**20, **secure)
        log.info(
            "feed_listening", host=host, port=server.sockets[0].getsockname()[1], tls=bool(tls)
        )
        stop = asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # On Windows.
                asyncio.get_running_loop().add_signal_handler(each, stop.set)
        while not stop.is_set():
            try:
                await asyncio.to_thread(tidy)
            except Exception as error:
                log.error("feed_not_tidied", **describe(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), TIDY_SECONDS)
        server.close()

    async def _converse(self, stream: asyncio.StreamReader, writer: Any) -> None:
        peer = ipaddress.ip_address((writer.get_extra_info("peername") or ["::"])[0])
        peer = getattr(peer, "ipv4_mapped", None) or peer
        try:
            if self._allowed and not any(peer in network for network in self._allowed):
                log.warning("feed_sender_refused", sender=str(peer), cause="not_allowed")
            elif len(self._connections) >= MAX_CONNECTIONS:
                log.warning("feed_sender_refused", sender=str(peer), cause="too_many")
            else:
                self._connections.add(asyncio.current_task())
                while True:
                    async with asyncio.timeout(IDLE_SECONDS):
                        await writer.drain()
                        block = await next_block(stream)
                    writer.writeblock(await self._answer(block))
        # While the database is away there is no answer. Senders differ on whether a refusal
        # is to be sent again, but all send again what was not acknowledged.
        except (RefusalError, OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            self._connections.discard(asyncio.current_task())
            writer.close()

    async def _answer(self, block: bytes) -> bytes:
        read = partial(self._reader.read, block)
        message, error = await asyncio.to_thread(read) if len(block) > LARGE_BYTES else read()
        await self._database.writer.run(partial(feed.store, messages=[message], is_live=True))
        if error:
            log.warning("feed_message_rejected", cause=error.cause, why=str(error))
        return acknowledgement(block, error)
