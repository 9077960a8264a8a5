"""Uvicorn's connections, with limits on their number and on how long one may do nothing.

Uvicorn is reached through asyncio's `Protocol` and `Transport` interfaces, and after a half-close
through its protocol's `shutdown` and `pipeline`.

The service speaks HTTP/1.1 and 1.0. The standard clients of Java, .NET, Go and Node work with their
defaults, as does curl.

- A chunked body, `Expect: 100-continue`, or a UTF-8 byte order mark: the service reads it.
- An offer to upgrade to HTTP/2: the service answers in HTTP/1.1.
- HTTP/2 with prior knowledge: the service closes the connection with `HTTP_1_1_REQUIRED`.
- A compressed body, or one that is not UTF-8, whatever its `charset`: the service gives 422
  `invalid_json`, with the cause.
- Less than its `Content-Length`: the service scores nothing.
- A half-close after the request: the service answers, and then closes.
- `HEAD`: the service answers as for `GET`, with no body. It needs the same scope, and is audited as
  the `GET` would be.

Each worker has these limits:

- Time for a connection to send its headers: 10 seconds. Past it, it is closed.
- Time that a connection stays open between requests: 95 seconds. Past it, it is closed. Give a
  proxy's or a client's pool less.
- Time that a caller leaves an answer unread: 60 seconds. Past it, the connection is closed.
- Unread answers: 64 MiB. Past it, the oldest connections are closed.
- Connections: 4,096, or 256 fewer than the hard limit of open files. Past it, the one that was
  silent longest is closed.
"""

import asyncio
import re
import socket
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any, Literal, cast
from weakref import WeakKeyDictionary

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 10
# Longer than clients and proxies pool a connection (nginx and .NET 60 s, Go 90 s): a POST that
# crosses the server's close fails, and is not retried.
KEEP_ALIVE_SECONDS = 95
UNREAD_SECONDS = 60
PROBE_SECONDS = 0.05
MOST_HEAD_BYTES = 2**20
MOST_CONNECTIONS = 4096
MOST_UNREAD_BYTES = 64 * 2**20
SPARE_FILES = 256  # For the database, models and the page.
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_BAD_REQUEST = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%s"
)
_HTTP_2_PREFACE = b"PRI * HTTP/2.0\r\n"
# An empty SETTINGS frame, and GOAWAY with the code HTTP_1_1_REQUIRED (RFC 9113, 6.5, 6.8 and 7).
_HTTP_1_1_REQUIRED = bytes.fromhex("000000 04 00 00000000  000008 07 00 00000000 00000000 0000000d")
_OPEN = WeakKeyDictionary[asyncio.AbstractEventLoop, set["Connection"]]()


@cache
def most_connections() -> int:
    """In this worker. It raises its own limit of open files as far as it needs and may."""
    if sys.platform == "win32":
        return MOST_CONNECTIONS
    import resource

    wanted, (soft, hard) = (
        MOST_CONNECTIONS + SPARE_FILES,
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MOST_CONNECTIONS
    with suppress(OSError, ValueError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return max(soft - SPARE_FILES, soft // 2)


class _Incoming:
    """Follows a connection's requests with a parser of its own, as uvicorn's is private."""

    def __init__(self) -> None:
        self.heads = 0  # That have arrived whole.
        self.part: Literal["head", "body"] | None = None
        self.held = b""  # The start of a head, which may yet turn out to ask for an upgrade.
        self._parser = HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self.part = "head"

    def on_headers_complete(self) -> None:
        self.part = "body"
        self.heads += 1

    def on_message_complete(self) -> None:
        self.part = None

    def feed(self, data: bytes) -> bytes:
        """What uvicorn may now read. That is without an `Upgrade` header, such as h2c's: a server
        may ignore one (RFC 9110, 7.8), but httptools would drop the request's body."""
        heads, starts_request = self.heads, bool(self.held) or self.part is None
        earlier, self.held = self.held, b""
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            end = upgrade.args[0]
            head, removed = _UPGRADE_HEADER.subn(b"", earlier + data[:end])
            if removed and starts_request and self.heads == heads + 1:
                self.heads, self._parser = heads, HttpRequestParser(self)
                return self.feed(head + data[end:])
        except HttpParserError:
            pass  # Uvicorn meets it too, and answers.
        else:
            if self.part == "head" and starts_request and self.heads == heads:
                self.held = earlier + data
                return b""
        return earlier + data


class _Outgoing:
    """The transport that uvicorn writes to. It counts responses, and sends each one's head with
    its body, since every write is a system call that wakes the caller."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.responses = 0
        self._transport, self._head = transport, b""
        self._sent_ahead = 0
        self._loop, self.is_closing = asyncio.get_running_loop(), transport.is_closing

    def write(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 100"):
            self.responses += 1
            self._head += data
            self._loop.call_soon(self._flush)  # In case no body follows.
        else:
            self._transport.write((self._head + data)[self._sent_ahead :])
            self._head, self._sent_ahead = b"", 0

    def send_ahead(self) -> None:
        """Sends the first byte of the next response, which is the same whatever its status."""
        if not (self._sent_ahead or self._head):
            self._transport.write(b"H")
            self._sent_ahead = 1

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(asyncio.Protocol):
    """Wraps uvicorn's protocol, which alone times out only the silence that follows an answer."""

    def __init__(self, **arguments: Any) -> None:
        self._http = HttpToolsProtocol(**arguments)
        self._loop = asyncio.get_running_loop()
        self._open = _OPEN.setdefault(self._loop, set())
        self._incoming, self._head_bytes = _Incoming(), 0
        self._heard = self._progressed = time.monotonic()
        self._progress = (0, 0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outgoing = _Outgoing(self._transport)
        self._http.connection_made(cast(asyncio.Transport, self._outgoing))
        self._timer = self._loop.call_later(IDLE_SECONDS / 4, self._check_progress)
        self._open.add(self)
        if len(self._open) > most_connections():
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._open.discard(self)
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        if not self._incoming.heads and data.startswith(_HTTP_2_PREFACE):
            self._transport.write(_HTTP_1_1_REQUIRED)
            self._transport.close()
            return
        # Even if it is empty, so that uvicorn stops its keep-alive timer.
        self._http.data_received(self._incoming.feed(data))
        self._head_bytes = self._head_bytes + len(data) if self._incoming.part == "head" else 0
        if self._head_bytes > MOST_HEAD_BYTES:
            self._refuse(b"The request's headers are too long.")

    def eof_received(self) -> bool:
        """A caller who has half-closed still reads, so uvicorn closes after the last answer."""
        if self._is_uploading:
            self._refuse(b"The upload ended before the whole body had been sent.")
        else:
            self._http.shutdown()
            if self._is_answering:
                self._loop.call_later(PROBE_SECONDS, self._probe)
        return True

    def pause_writing(self) -> None:
        """Answers that nobody reads stay in memory, so past a limit the oldest are dropped."""
        self._http.pause_writing()
        others = [each for each in self._open - {self} if each._unsent]
        unread = 0
        for other in sorted(others, key=lambda each: each._progressed, reverse=True):
            if unread >= MOST_UNREAD_BYTES:
                other._transport.abort()
            else:
                unread += other._unsent

    def resume_writing(self) -> None:
        self._http.resume_writing()

    @property
    def _is_answering(self) -> bool:
        return self._incoming.heads > self._outgoing.responses

    @property
    def _is_uploading(self) -> bool:
        return self._is_answering and self._incoming.part == "body"

    @property
    def _is_kept_alive(self) -> bool:
        is_between_requests = self._outgoing.responses > 0 and self._incoming.part is None
        return is_between_requests and time.monotonic() - self._heard < KEEP_ALIVE_SECONDS

    @property
    def _unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def _refuse(self, reason: bytes) -> None:
        self._outgoing.write(_BAD_REQUEST % (len(reason), reason))
        self._outgoing.close()

    def _probe(self) -> None:
        """A close looks like a half-close until a byte is sent, which it answers with a reset.
        Work for a caller who has left can then stop."""
        if self._transport.is_closing():
            return
        if self._transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._transport.abort()
            return
        if self._is_answering and not self._http.pipeline:  # So no earlier answer is half sent.
            self._outgoing.send_ahead()
        self._loop.call_later(PROBE_SECONDS, self._probe)

    def _check_progress(self) -> None:
        """On a timer of its own, so that a request pays nothing for it."""
        unsent, now = self._unsent, time.monotonic()
        progress = (self._outgoing.responses, unsent)
        if progress != self._progress or (
            not unsent and (self._is_answering or self._is_kept_alive)
        ):
            self._progress, self._progressed = progress, now
        self._timer = self._loop.call_later(IDLE_SECONDS / 4, self._check_progress)
        if now - self._progressed >= (UNREAD_SECONDS if unsent else IDLE_SECONDS):
            self._transport.abort()

    def _make_room(self) -> None:
        """Drops the longest silent of those that are idle or uploading, so that they cannot keep
        a health check out. If all are being answered, drops this one."""
        others = self._open - {self}
        spare = [c for c in others if c._is_uploading or not (c._is_answering or c._unsent)]
        dropped = min(spare or [self], key=lambda each: each._heard)
        self._open.discard(dropped)
        dropped._transport.abort()
