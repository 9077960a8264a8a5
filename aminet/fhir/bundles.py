"""The resources of a Bundle that count: all of them have come, and each is its latest version.

A deleted resource does not count. This holds within a Bundle, a prefetch or a bulk export,
including its `deleted` files.

- The latest is found by `meta.lastUpdated`, then by a numeric `meta.versionId`, then by the order
  of a history Bundle. Failing those, a `DELETE`, `entered-in-error` or `refuted` wins. Otherwise
  every copy counts, with a warning.
- The same id on two servers is two resources. So is the same id for two patients, unless a version
  number, a history or a deletion joins them.
- A version that changes the code, the value or `verificationStatus` is dated no earlier than its
  `lastUpdated`. Before then, neither version counts. So a diagnosis that was refuted after `as_of`
  does not count.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from aminet.errors import RefusalError
from aminet.fhir.resources import (
    CLINICAL,
    Bundle,
    BundleEntry,
    Moment,
    OperationOutcome,
    Parameters,
    Resource,
    moment_if_any,
    read,
)

BUNDLE_TYPES = ("collection", "searchset", "transaction", "document", "history")
OPTIONS = ("model", "version", "as_of")
_READ = ("Patient", "Medication", *CLINICAL)  # The deletion of any other kind changes nothing.
_CUT_SHORT = ("incomplete", "too-costly", "timeout")


class Item(NamedTuple):
    place: str  # In the request, for messages.
    url: str | None
    kind: str
    id: str | None
    content: dict[str, Any]
    position: int | None = None  # In a history Bundle, which lists the newest version first.
    is_deleted: bool = False  # It stands for an entry that deletes the resource.
    corrected: Moment | None = None  # When it came to say what an earlier version did not.

    @property
    def address(self) -> str | None:
        """How another resource would refer to it."""
        if self.id and not (self.url or "").startswith("urn:"):
            return f"{self.kind}/{self.id}"
        return self.url

    @property
    def addresses(self) -> list[str]:
        """Every way in which one may."""
        return [each for each in (self.url, self.id and f"{self.kind}/{self.id}") if each]


def item_of(content: Any, place: str, url: str | None = None) -> Item:
    """The JSON `content`, found at `place` in the request, under the `fullUrl` `url`."""
    resource = read(Resource, content, place)
    return Item(place, url, resource.resource_type, resource.id, content)


class Posted(NamedTuple):
    bundle: Item
    options: dict[str, str]


def posted(body: Any) -> Posted:
    """A Bundle, bare or as the one resource of an operation's Parameters."""
    bundle, options = item_of(body, "Bundle"), {}
    if bundle.kind == "Parameters":
        for index, each in enumerate(read(Parameters, body, "Parameters").parameter):
            place = f"Parameters.parameter[{index}]"
            if each.resource and bundle.content is body:
                bundle = item_of(each.resource, f"{place}.resource")
            elif each.name in OPTIONS and each.name not in options and each.value:
                options[each.name] = each.value
            else:
                takes = (
                    "one Bundle, `model` and `version` as a valueString, and `as_of` as a "
                    "valueDateTime, once each"
                )
                raise RefusalError("invalid_request", f"{place}: Parameters takes {takes}.")
    if bundle.kind != "Bundle":
        raise RefusalError("invalid_request", "Send a Bundle with one patient's record.")
    return Posted(bundle, options)


def items_in(item: Item) -> list[Item]:
    bundle = read(Bundle, item.content, item.place)
    if bundle.type not in BUNDLE_TYPES:
        types = ", ".join(BUNDLE_TYPES)
        raise RefusalError("invalid_request", f"{item.place}.type is one of {types}.")
    items, gap = contents(bundle, item.place)
    if gap or is_one_page(bundle):
        paged = f"{item.place} is one page of several. Send the whole record."
        raise RefusalError("incomplete_record", gap or paged)
    return items


def matches_in(bundle: Bundle) -> list[dict[str, Any]]:
    """The resources that count towards its `total`."""
    found = (each.resource for each in bundle.entry if each.search.mode == "match")
    return [each for each in found if each and each.get("resourceType") != "OperationOutcome"]


def is_one_page(bundle: Bundle) -> bool:
    is_linked = any(link.relation in ("next", "previous", "prev") for link in bundle.link)
    return is_linked or (bundle.total or 0) > len(matches_in(bundle)) + deletions_in(bundle)


def deletions_in(bundle: Bundle) -> int:
    return sum(each.method == "DELETE" and not each.resource for each in bundle.entry)


def deleted_by(target: object) -> tuple[str, str] | None:
    """The kind and id in a DELETE's `request.url`. None if it deletes by a search."""
    *_, kind, id = f"/{target}".partition("/_history")[0].split("/")
    return (kind, id) if kind and id and "?" not in str(target) else None


def _deletion(entry: BundleEntry, place: str) -> Item:
    if not (deleted := deleted_by(entry.target)):
        raise RefusalError("invalid_request", f"{place}.request.url: a DELETE needs Type/id.")
    content = {"meta": {"lastUpdated": entry.modified}}
    return Item(place, entry.full_url, *deleted, content, is_deleted=True)


def says_failure(outcome: Item) -> bool:
    issues = read(OperationOutcome, outcome.content, outcome.place).issue
    return any(issue.severity in ("fatal", "error") or issue.code in _CUT_SHORT for issue in issues)


def contents(bundle: Bundle, place: str) -> tuple[list[Item], str | None]:
    """Its resources and deletions and, if it says that a search failed, a sentence on `place`.

    An OperationOutcome is kept only if it says that data is withheld, which is routine for Epic.
    """
    items, gap = [], None
    for index, entry in enumerate(bundle.entry):
        if entry.method == "DELETE" and any(kind in str(entry.target) for kind in _READ):
            found = _deletion(entry, f"{place}.entry[{index}]")
        elif entry.resource is None:
            continue
        else:
            found = item_of(entry.resource, f"{place}.entry[{index}].resource", entry.full_url)
        if bundle.type == "history":
            found = found._replace(position=index)
        if found.is_deleted:
            items.append(found)
            continue
        if found.kind == "Bundle":
            raise RefusalError("invalid_request", f"{found.place} is a Bundle within a Bundle.")
        if found.kind != "OperationOutcome":
            items.append(found)
            continue
        issues = read(OperationOutcome, found.content, found.place).issue
        if says_failure(found):
            gap = gap or f"{found.place} says that a search failed, or was cut."
        elif any(issue.code == "suppressed" for issue in issues):
            items.append(found)
    return items, gap


# Which copies of a resource count: only its latest version, and none once it is deleted.
# That holds at every as-of time, as an event cannot be withdrawn in mid-history. What a correction
# says is dated no earlier than the correction, so it never leaks into an earlier prediction.

UNORDERED = (
    "Some resources share an id but differ, and neither meta.lastUpdated nor meta.versionId says "
    "which is the latest. Each of them counts."
)
# A change to any other element, such as `clinicalStatus`, leaves the finding as it was.
_SAYING = ("code", "value", "component", "medication", "vaccineCode", "verificationStatus")


class _Copy(NamedTuple):
    """As little as ordering needs, since an export may hold every resource twice."""

    place: Hashable
    server: str
    subject: str
    code: int
    says: int
    whole: int
    updated: Moment | None
    number: int | None
    position: int | None
    is_deleted: bool
    is_retracted: bool


def identity(kind: object, id: object, url: object = None) -> str | None:
    """What the versions of one resource share."""
    if id:
        return f"{kind}/{id}"
    return url if isinstance(url, str) else None


class Versions:
    def __init__(self, items: Iterable[tuple[Hashable, Item]]) -> None:
        """`items` are those that may share an `identity`, each after a place that is its own."""
        self.superseded: set[Hashable] = set()
        self.has_unordered = False
        self._corrected: dict[Hashable, Moment] = {}
        groups: defaultdict[str | None, list[_Copy]] = defaultdict(list)
        for place, item in items:
            groups[identity(item.kind, item.id, item.url)].append(_copy(place, item))
        groups.pop(None, None)
        for group in groups.values():
            for copies in _by_resource(group):
                self._settle(copies)

    def current(self, place: Hashable, item: Item) -> Item | None:
        """`item`, with the time of any correction. None if it does not count."""
        if item.is_deleted or place in self.superseded:
            return None
        corrected = self._corrected.get(place)
        return item._replace(corrected=corrected) if corrected else item

    def _settle(self, copies: list[_Copy]) -> None:
        rank = _ranking(copies)
        copies.sort(key=rank, reverse=True)
        latest = list(takewhile(lambda each: rank(each) == rank(copies[0]), copies))
        self.superseded.update(each.place for each in copies[len(latest) :] if not each.is_deleted)
        self.has_unordered |= len({each.whole for each in latest if not each.is_deleted}) > 1
        same = list(takewhile(lambda each: each.says == copies[0].says, copies))
        if len(latest) <= len(same) < len(copies) and (since := same[-1].updated):
            self._corrected |= {each.place: since for each in latest}


def latest(items: Sequence[Item]) -> tuple[list[Item], Versions]:
    """Those of `items` that count, and what was found of their versions."""
    keys = [identity(item.kind, item.id, item.url) for item in items]
    counts = Counter(filter(None, keys))
    versions = Versions((n, items[n]) for n, key in enumerate(keys) if key and counts[key] > 1)
    return list(filter(None, (versions.current(*each) for each in enumerate(items)))), versions


def _by_resource(copies: list[_Copy]) -> Iterator[list[_Copy]]:
    """Two servers may use one id, as may Bundles that each number their own resources. So it
    takes a version number, a history or a deletion to move a resource to another patient."""
    servers = {copy.server for copy in copies} - {""}
    for own in _split(copies, lambda each: each.server) if len(servers) > 1 else [copies]:
        is_versioned = len({each.number for each in own}) > 1
        if is_versioned or any(each.is_deleted or each.position is not None for each in own):
            yield own
        elif all(each.updated for each in own):
            yield from _split(own, lambda each: each.subject)
        else:
            yield from _split(own, lambda each: (each.subject, each.code))


def _split(copies: list[_Copy], key: Callable[[_Copy], Hashable]) -> Iterable[list[_Copy]]:
    parts = defaultdict(list)
    for copy in copies:
        parts[key(copy)].append(copy)
    return parts.values()


def _ranking(copies: list[_Copy]) -> Callable[[_Copy], tuple[int, ...]]:
    """By each mark that all of them have. FHIR does not promise that version ids rise, so time
    comes first. Where nothing settles it, a deletion or a retraction is the last word."""
    are_timed = all(copy.updated for copy in copies)
    are_numbered = all(copy.number is not None for copy in copies)
    are_listed = all(copy.position is not None for copy in copies)
    return lambda each: (
        are_timed * ((each.updated and each.updated.time) or 0),
        are_numbered * (each.number or 0),
        are_listed * -(each.position or 0),
        each.is_deleted,
        each.number or 0,
        each.is_retracted,
    )


def last_updated(item: Item) -> Moment | None:
    moment = moment_if_any(_inside(item.content, "meta", "lastUpdated"))
    return moment if moment and moment.time is not None else None


def _copy(place: Hashable, item: Item) -> _Copy:
    content, url = item.content, item.url or ""
    number = str(_inside(content, "meta", "versionId"))
    subject = _inside(content, "subject", "reference") or _inside(content, "patient", "reference")
    status = f"{content.get('status')} {content.get('verificationStatus')}"
    return _Copy(
        place,
        server=url.rpartition(f"/{item.kind}/")[0] if "://" in url else "",
        subject=str(subject).rpartition("/")[2].rpartition(":")[2],
        code=_digest(content, ("code", "medication", "vaccineCode")),
        says=_digest(content, _SAYING),
        whole=_digest(content, ("",)),
        updated=last_updated(item),
        number=int(number) if number.isdecimal() and len(number) <= 64 else None,
        position=item.position,
        is_deleted=item.is_deleted,
        is_retracted="entered-in-error" in status or "refuted" in status,
    )


def _digest(content: dict[str, Any], starts: tuple[str, ...]) -> int:
    """Of the elements whose names start so."""
    return hash(repr([(key, content[key]) for key in sorted(content) if key.startswith(starts)]))


def _inside(content: dict[str, Any], element: str, key: str) -> Any:
    inner = content.get(element)
    return inner.get(key) if isinstance(inner, dict) else None
