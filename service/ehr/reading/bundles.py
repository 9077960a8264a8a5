"""The resources in a Bundle, once it is known to be whole."""

from typing import Any, NamedTuple

from service.ehr.reading.resources import (
    CLINICAL,
    Bundle,
    BundleEntry,
    Moment,
    OperationOutcome,
    Parameters,
    Resource,
    read,
)
from service.errors import RefusalError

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
        if any(each.severity in ("fatal", "error") or each.code in _CUT_SHORT for each in issues):
            gap = gap or f"{found.place} says that a search failed, or was cut."
        elif any(each.code == "suppressed" for each in issues):
            items.append(found)
    return items, gap
