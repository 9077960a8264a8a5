"""Which copies of a resource count: only its latest version, and none once it is deleted.

That holds at every as-of time, as an event cannot be withdrawn in mid-history. What a correction
says is dated no earlier than the correction, so it never leaks into an earlier prediction.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from service.ehr.reading.bundles import Item
from service.ehr.reading.resources import Moment, moment_if_any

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
    servers = {each.server for each in copies} - {""}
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
    for each in copies:
        parts[key(each)].append(each)
    return parts.values()


def _ranking(copies: list[_Copy]) -> Callable[[_Copy], tuple[int, ...]]:
    """By each mark that all of them have. FHIR does not promise that version ids rise, so time
    comes first. Where nothing settles it, a deletion or a retraction is the last word."""
    are_timed = all(each.updated for each in copies)
    are_numbered = all(each.number is not None for each in copies)
    are_listed = all(each.position is not None for each in copies)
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
