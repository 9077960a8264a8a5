"""Reading a JSON body within limits of size, time and total memory.

A request past one of these limits gets 422:

- Symptoms and values of one patient: 5,000, of which the model may know 512.
- Events of one patient: 100,000.
- A name, an id, or a phrase to search for: 256 characters.
- An event's code or unit: 1,000 characters.
- A value: 10,000 characters.
- A note: 20,000 characters.
- Nesting: no deeper than a list inside `values`. No Bundle within a Bundle.
- Entries in a Bundle: 50,000.
- Items in any other FHIR list that is read, such as `component`: 1,000.
- Items of CDS feedback: 1,000, each with up to 20 reasons.
- Predictions in a page: 500.

A body that takes over 30 seconds to send gets 408. A request past one of these gets 413:

- JSON in the body: about a million values, and 350,000 lists and objects.
- Unknown findings: 200,000.
- Size of the answer: 32 MiB.
- Work: 300 million units.

The limits on JSON grow in step with `AMINET_MAX_BODY_BYTES`. Those on unknown findings and the
answer grow with that setting or `AMINET_MAX_BATCH`.
"""

import asyncio
import json
from typing import Any

from starlette.requests import Request
from starlette.types import Receive, Scope

from aminet.errors import RefusalError
from service.api.problems import RepeatedKey
from service.serving.scheduler import disconnection
from service.settings import Settings

BODY_SECONDS = 30
BODIES_IN_MEMORY = 4  # Of the largest size; smaller ones share the same room.
PARSE_IN_THREAD_BYTES = 32_768
ALONE_BYTES = 2**20
SPARE_ROOM, ALWAYS_TAKEN_BYTES = 2**22, 4096
DEFAULT_BODY_BYTES = Settings.model_fields["max_body_bytes"].default
BYTES_PER_VALUE, BYTES_PER_CONTAINER = 8, 24  # Real requests and records are less dense.
MOST_KEYS = 20_000
GZIP_START = b"\x1f\x8b"


class Bodies:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._room = max(BODIES_IN_MEMORY * most_bytes, 2**24)
        self._parsing, self._alone = asyncio.Lock(), asyncio.Lock()

    def parsed(self, request: Request, *, is_admitted: bool = False) -> "_Parsed":
        """For `async with`: the body's JSON, which holds its room until the block ends.

        Blocks with huge bodies run one at a time, unless `is_admitted` says that admission
        control bounds their work.
        """
        return _Parsed(self, request, is_admitted)

    async def read(self, scope: Scope, receive: Receive, is_admitted: bool) -> Any:
        headers = dict(scope["headers"])
        declared = headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > self._most_bytes:
            raise self._too_large()
        parts, scope["body_bytes"] = [], 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                more = True
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise RefusalError("body_incomplete", "The upload ended before its body.")
                    parts.append(message.get("body", b""))
                    more = message.get("more_body", False)
                    self._take(scope, len(parts[-1]))
        except TimeoutError:
            raise RefusalError("body_timeout", f"The body took over {BODY_SECONDS} s.") from None
        disconnection.set(receive)  # After the body, only `http.disconnect` is left to receive.
        body, is_encoded = b"".join(parts), b"content-encoding" in headers
        if len(body) <= PARSE_IN_THREAD_BYTES:
            return _parse(body, is_encoded)
        parts.clear()
        if len(body) > ALONE_BYTES and not is_admitted:
            scope["body_is_alone"] = await self._alone.acquire()
        async with self._parsing:  # The parser keeps the GIL, so several would add their stalls.
            return await asyncio.to_thread(self._parse_large, body, is_encoded)

    def release(self, scope: Scope) -> None:
        self._room += scope.pop("body_bytes", 0)
        if scope.pop("body_is_alone", False):
            self._alone.release()

    def _parse_large(self, body: bytes, is_encoded: bool) -> Any:
        """Counted first: parsed, a body of tiny values takes forty times its size in memory."""
        size = max(self._most_bytes, DEFAULT_BODY_BYTES)
        most_values, most_containers = size // BYTES_PER_VALUE, size // BYTES_PER_CONTAINER
        if body.count(b",") > most_values or body.count(b"[") + body.count(b"{") > most_containers:
            raise RefusalError(
                "too_much_work",
                f"A body may hold {most_values:,} values, and {most_containers:,} lists and "
                "objects, at most. Send less at a time.",
            )
        return _parse(body, is_encoded)

    def _take(self, scope: Scope, size: int) -> None:
        scope["body_bytes"] += size
        self._room -= size
        if scope["body_bytes"] > self._most_bytes:
            raise self._too_large()
        # The larger are turned away first, so that they cannot crowd out single patients.
        largest = PARSE_IN_THREAD_BYTES if self._room > -SPARE_ROOM else ALWAYS_TAKEN_BYTES
        if self._room < 0 and scope["body_bytes"] > largest:
            raise RefusalError("overloaded", "Too many large requests at once. Try again shortly.")

    def _too_large(self) -> RefusalError:
        return RefusalError("body_too_large", f"A body may be {self._most_bytes:,} bytes at most.")


class _Parsed:
    """A class, as `asynccontextmanager` shows at thousands of requests a second."""

    def __init__(self, bodies: Bodies, request: Request, is_admitted: bool) -> None:
        self._bodies, self._request, self._is_admitted = bodies, request, is_admitted

    async def __aenter__(self) -> Any:
        try:
            return await self._bodies.read(
                self._request.scope, self._request.receive, self._is_admitted
            )
        except BaseException:
            self._bodies.release(self._request.scope)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._bodies.release(self._request.scope)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | RepeatedKey:
    """JSON parsers keep the last of a repeated key, which would hide a contradiction."""
    if len(pairs) > MOST_KEYS:  # Pydantic would build an error for each stray one.
        raise RefusalError("too_much_work", f"An object may have {MOST_KEYS:,} keys at most.")
    merged = dict(pairs)
    if len(merged) < len(pairs):
        for key, value in pairs:
            if merged[key] != value:
                return RepeatedKey(key)
    return merged


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _parse(body: bytes, is_encoded: bool) -> Any:
    try:
        return _DECODER.decode(body.decode().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8"
    except ValueError:
        cause = "a number is too long"
    except RecursionError:
        cause = "it is nested too deeply"
    if body.startswith(GZIP_START):
        cause = "it is compressed with gzip. Send it uncompressed"
    elif is_encoded and body.lstrip()[:1] not in (b"{", b"["):
        cause = "it has a Content-Encoding, and so may be compressed. Send it uncompressed"
    elif b"\0" in body[:2]:  # UTF-16 with no byte order mark can pass for UTF-8.
        cause = "it is not UTF-8"
    raise RefusalError("invalid_json", f"The body is not valid JSON: {cause}.")
