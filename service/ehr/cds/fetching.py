"""Completing a prefetch from a FHIR server that the operator has listed, and no other address.

The service calls only the FHIR servers whose base URLs you list in `AMINET_FHIR_SERVERS`, such as
`https://ehr.example.org/api/FHIR/R4`. Each must be https, or on loopback. If a call's `fhirServer`
is listed, the service runs the missing or failed queries, follows `next` links, and reads the
Medications that prescriptions refer to.

- It sends the call's `fhirAuthorization.access_token`, and never stores or logs it.
- If a `next` link or a redirect leads outside the base URL, the call gets 412.
- It ignores proxy settings. It trusts the system's certificates, or those in `SSL_CERT_FILE`.
- It makes four requests at a time, within limits of time, pages and size. Each request counts as a
  page.
- If the server refuses a search for all Observations, as Epic's does, it searches by FHIR's
  standard categories.

Fetching is tested against mocks of what vendors document, and not against a real EHR.
"""

import asyncio
import re
import ssl
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Any
from urllib.parse import unquote

import httpx
import orjson

from aminet.errors import RefusalError
from service.ehr.cds.prefetch import Prefetch, SearchResult
from service.ehr.cds.queries import PATIENT_TOKEN, Query
from service.settings import Settings

AT_ONCE = 4  # Requests, for one call.
RECORDS_IN_MEMORY = 4  # Of the largest size; smaller ones share the same room.
_REDIRECTS = (301, 302, 303, 307, 308)
# What some server or proxy would read as a step up: `..`, `..;`, a backslash, or a second escape.
_STEP_UP = re.compile(r"/\.\.\s*(?:[/;]|$)|[\\%\x00]")
_ID = r"(?!\.+(?:/|$))[A-Za-z0-9._-]+"  # Epic's are longer than FHIR allows.
_DRUG = re.compile(rf"(?:[^?#]*/)?Medication/{_ID}")
_REFUSED, _NO_SUCH_KIND = (400, 403, 422, 501), 404


class FetchError(Exception):
    """Why a server's answer is lacking, in words that hold no address, token or patient."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class FhirServers:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.room = settings, RECORDS_IN_MEMORY * settings.max_body_bytes
        self._bases = [httpx.URL(str(server).rstrip("/") + "/") for server in settings.fhir_servers]
        # A bare transport, unlike a client, takes no proxy from the environment, follows no
        # redirect, keeps no cookie for the next caller, and logs no address.
        self.transport = httpx.AsyncHTTPTransport(verify=ssl.create_default_context())

    @contextmanager
    def session(self, named: Any, token: Any) -> Iterator["Session | None"]:
        """For one call, if the server that it names is listed. Its pages hold room till the end."""
        try:
            wanted = httpx.URL(named.rstrip("/") + "/") if isinstance(named, str) else None
        except (httpx.InvalidURL, ValueError):
            wanted = None
        base = next((base for base in self._bases if base == wanted), None)
        session = None if base is None else Session(self, base, token)
        try:
            yield session
        finally:
            self.room += session.size if session else 0

    async def close(self) -> None:
        await self.transport.aclose()


class Session:
    """One call's requests, which share a deadline and limits of pages and size."""

    def __init__(self, servers: FhirServers, base: httpx.URL, token: Any) -> None:
        self._servers, self._settings = servers, servers.settings
        self._base, self._token = base, token
        self._deadline = asyncio.get_running_loop().time() + self._settings.fhir_timeout_seconds
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._pages = self.size = 0

    def within(self, link: str, page: httpx.URL | None = None) -> httpx.URL | None:
        """Where a link leads, if that is under the base. The parser is the one that sends it."""
        base = self._base
        try:
            url = (page or base).join(link)
            is_here = (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
            path, root = (each.raw_path.decode().partition("?")[0] for each in (url, base))
        except (httpx.InvalidURL, ValueError):
            return None
        is_under = f"{path}/".startswith(root) and not _STEP_UP.search(unquote(path))
        return url if is_here and is_under and not url.userinfo else None

    async def complete(self, prefetch: Prefetch) -> None:
        """Fetches what `prefetch` lacks. What cannot be had stays as a gap, with the reason."""
        if not re.fullmatch(_ID, prefetch.patient_id):
            prefetch.why_not_fetched = "`context.patientId` is not a FHIR id"
            return
        kinds = prefetch.kinds
        begun = [(query.kind, prefetch.results.get(query.key)) for query in prefetch.queries]
        begun += [(min(read), own.result) for own in prefetch.own if (read := own.kinds & kinds)]
        paged = {each: kind for kind, each in begun if each and each.next}
        asked = {prefetch.results.get(query.key): query for query in prefetch.queries}
        await asyncio.gather(
            *(self._read(each, each.next, kind, asked.get(each)) for each, kind in paged.items())
        )
        # A search whose pages could not be followed has failed. It is not begun again.
        followed = {key for key, each in prefetch.results.items() if each in paged}
        lacking = [
            q for q in prefetch.queries if not (q.key in followed or prefetch.is_answered(q))
        ]
        found = await asyncio.gather(*(self._search(q, prefetch.patient_id) for q in lacking))
        prefetch.results.update(zip((query.key for query in lacking), found, strict=True))
        drugs = await asyncio.to_thread(lambda: prefetch.unknown_drugs(prefetch.items()))
        await self._drugs(prefetch, drugs)

    async def _search(self, query: Query, patient_id: str) -> SearchResult:
        for template in filter(None, (query.template, query.fallback)):
            result = SearchResult()
            result.caution = query.fallback_caution if template == query.fallback else None
            await self._read(result, template.replace(PATIENT_TOKEN, patient_id), query.kind, query)
            if not result.is_refused:
                break
        return result

    async def _drugs(self, prefetch: Prefetch, references: list[str]) -> None:
        async def fetch() -> None:
            # A few at a time, and no more after a failure: a caller may name thousands.
            while references and not any(each.gap for each in prefetch.drugs.values()):
                if _DRUG.fullmatch(reference := references.pop()) and self.within(reference):
                    prefetch.drugs[reference] = result = SearchResult()
                    await self._read(result, reference, "Medication")
                    result.items = [item._replace(url=reference) for item in result.items]
                await asyncio.sleep(0)

        await asyncio.gather(*(fetch() for _ in range(4)))

    async def _read(
        self, result: SearchResult, link: str | None, kind: str, query: Query | None = None
    ) -> None:
        """Adds the page at this link, and all that follow it."""
        expected = kind if kind in ("Patient", "Medication") and result.type is None else "Bundle"
        page = self.within(kind)
        try:
            while link:
                if query and query.is_ignored(result.items):  # It would send the whole record.
                    result.failure, result.is_refused = "the server ignores this search", True
                    return
                content, page = await self.get(link, page)
                if not (isinstance(content, dict) and content.get("resourceType") == expected):
                    raise FetchError(f"the server's answer is not a {expected}")
                await asyncio.to_thread(result.add, content, f"fetched.{kind}")
                link = None if result.failure else result.next
        except FetchError as error:
            result.failure = str(error)
            if result.type is None:
                result.is_refused = error.status in _REFUSED
                result.is_unsupported = error.status == _NO_SUCH_KIND
        except RefusalError as error:
            result.failure = f"the server's answer cannot be read ({str(error).rstrip('.')})"

    async def get(self, link: str, page: httpx.URL | None = None) -> tuple[Any, httpx.URL]:
        """The JSON at a link on this page, or on the base, and the address that gave it."""
        try:
            async with asyncio.timeout_at(self._deadline), self._turns:
                body, url = await self._get(link, page)
            return await asyncio.to_thread(orjson.loads, body.removeprefix(b"\xef\xbb\xbf")), url
        except TimeoutError:
            seconds = self._settings.fhir_timeout_seconds
            raise FetchError(f"the server took over {seconds:g} s") from None
        except (httpx.HTTPError, OSError) as error:  # Its message may hold the address.
            raise FetchError(f"the connection failed ({type(error).__name__})") from None
        except orjson.JSONDecodeError:
            raise FetchError("the server's answer is not JSON") from None

    async def _get(self, link: str, page: httpx.URL | None) -> tuple[bytes, httpx.URL]:
        while self._pages < self._settings.fhir_max_pages:
            if (page := self.within(link, page)) is None:
                raise FetchError("a link or redirect leads away from the server's base URL")
            self._pages += 1
            request = httpx.Request("GET", page, headers=self._headers())
            async with aclosing(await self._servers.transport.handle_async_request(request)) as got:
                if (status := got.status_code) == 200:
                    return b"".join([self._counted(part) async for part in got.aiter_raw()]), page
                if status not in _REDIRECTS or "location" not in got.headers:
                    raise FetchError(f"the server answered {status}", status)
                link = got.headers["location"]
        raise FetchError(f"the record takes over {self._settings.fhir_max_pages} pages")

    def _headers(self) -> dict[str, str]:
        # Uncompressed, so that the size limit holds in memory too.
        headers = {"Accept": "application/fhir+json", "Accept-Encoding": "identity"}
        if self._token is None:
            return headers
        if not (isinstance(self._token, str) and re.fullmatch(r"[!-~]+", self._token)):
            raise FetchError("`fhirAuthorization.access_token` is not a bearer token")
        return headers | {"Authorization": f"Bearer {self._token}"}

    def _counted(self, part: bytes) -> bytes:
        self.size += len(part)
        self._servers.room -= len(part)
        if self.size > self._settings.max_body_bytes:
            raise FetchError(f"the record is over {self._settings.max_body_bytes:,} bytes")
        if self._servers.room < 0:
            raise FetchError("too many large records are being fetched at once")
        return part
