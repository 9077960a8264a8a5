"""The record in a CDS call's prefetch, under this service's keys or the client's own.

In some EHRs, such as Epic, an analyst types in the queries and their keys. The service reads up to
100 keys of any name.

- The result under a listed key, or a kind's name, is trusted to be complete.
- One under your own key, such as `labs`, replaces the model's queries for that kind, unless those
  can be fetched. If it failed or is only one page, the call gets 412.
- If its kind has a listed key too, it is added. If it then failed, the card warns.

A result's kind is read from its resources, its `self` link, or the start of its key. If all your
keys are your own, an empty result of unknown kind stands for one of the missing kinds. A search for
MedicationRequest or MedicationStatement counts for both.
"""

import re
from datetime import date
from typing import Any, get_args

from aminet.errors import RefusalError
from aminet.fhir.bundles import BUNDLE_TYPES, Item, contents, deletions_in, item_of, matches_in
from aminet.fhir.identity import Record
from aminet.fhir.resources import ORDERED_DRUGS, Bundle, OperationOutcome, read
from aminet.findings.vocabulary import ClinicalType
from aminet.model.manifest import Manifest
from service.ehr.cds.hooks import Call
from service.ehr.cds.queries import KINDS, MEDICATIONS, NARROWED_KEY, Query, queries_of


class SearchResult:
    """What one FHIR query found, page by page, and whether that is all."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.type: str | None = None  # A Bundle's type, or else the kind of resource.
        self.searched: str | None = None  # The kind that its `self` link names.
        self.next: str | None = None
        self.failure: str | None = None
        self.is_refused = False  # The server will not run this query.
        self.is_unsupported = False  # The server has no such kind of resource.
        self.caution: str | None = None
        self._total = self._matches = 0
        self._seen: set[str] = set()

    @property
    def gap(self) -> str | None:
        is_paged = self.next is not None or self._total > self._matches
        return self.failure or ("it is only part of what was found" if is_paged else None)

    def add(self, content: Any, place: str) -> None:
        item, is_first = item_of(content, place), self.type is None
        self.type, self.next = item.kind, None
        if item.kind == "Bundle":
            self._add_page(item, is_first)
        elif item.kind == "OperationOutcome":
            issues = read(OperationOutcome, content, place).issue
            self.failure, self.is_refused = "the client could not fetch it", True
            self.is_unsupported = any(issue.code == "not-supported" for issue in issues)
        else:
            self.items.append(item)

    def _add_page(self, page: Item, is_first: bool) -> None:
        bundle = read(Bundle, page.content, page.place)
        links = {each.relation: each.url for each in bundle.link}
        items, failed = contents(bundle, page.place)
        self.type, self._total = bundle.type, max(self._total, bundle.total or 0)
        if failed:
            self.failure = "the search failed, or was cut short"
        elif is_first and links.keys() & {"previous", "prev"}:
            self.failure = "its first page is missing"
        elif "next" in links and not (links["next"] and isinstance(links["next"], str)):
            self.failure = "its link to the next page has no address"
        else:
            self.next = links.get("next")
        if is_first and isinstance(address := links.get("self"), str):
            self.searched = address.partition("?")[0].removesuffix("/_search").rpartition("/")[2]
        # If pages shift while they are read, one resource comes twice and another never.
        matches = [m.get("id") and f"{m['resourceType']}/{m['id']}" for m in matches_in(bundle)]
        self._matches += sum(match not in self._seen for match in matches) + deletions_in(bundle)
        self._seen.update(filter(None, matches))
        self.items += items


class Prefetch:
    def __init__(self, call: Call, manifest: Manifest, today: date) -> None:
        """Sorts `call`'s results by the queries that `manifest`'s model lists on `today`."""
        self.patient_id = call.context.patient_id.removeprefix("Patient/")
        self.queries = queries_of(manifest, today)
        self.kinds = {query.kind for query in self.queries} - {"Patient"}
        self.results: dict[str, SearchResult] = {}  # Of those queries, by key.
        self.own: list[ClientResult] = []
        self.drugs: dict[str, SearchResult] = {}  # Fetched, by the reference to each.
        self.why_not_fetched: str | None = None
        self._is_outdated = False
        asked = {query.key: query for query in self.queries}
        for key, content in (call.prefetch or {}).items():
            if key in asked:
                if content is not None or key != "Patient":
                    self.results[key] = _asked(asked[key], content)
            elif NARROWED_KEY.fullmatch(key) and key.partition("_")[0] in KINDS:
                self._is_outdated = True
            elif content is None or (isinstance(content, dict) and "resourceType" in content):
                self.own.append(ClientResult(key, content))
        self._given_kinds = {asked[key].kind for key in self.results}
        if "Patient" not in self.results:
            self._find_patient()

    def _find_patient(self) -> None:
        for item in (item for own in self.own for item in own.result.items):
            if (item.kind, item.id) == ("Patient", self.patient_id):
                self.results["Patient"] = SearchResult()
                self.results["Patient"].add(item.content, item.place)
                return

    def is_answered(self, query: Query) -> bool:
        """By its own result, or by all of its kind under that kind's name."""
        whole = [own.result for own in self.own if own.name == query.kind]
        return any(each and not each.gap for each in (self.results.get(query.key), *whole))

    def items(self) -> list[Item]:
        found = (*self.results.values(), *self.drugs.values())
        items = [item for result in found if not result.gap for item in result.items]
        patients = {item.id for item in items if item.kind == "Patient"}
        kinds = self.kinds.union(get_args(ClinicalType))
        for own in self.own:
            items += [i for i in own.items(kinds) if i.kind != "Patient" or i.id not in patients]
        return items

    def unknown_drugs(self, items: list[Item]) -> list[str]:
        """The references to a Medication that is not among these."""
        kinds = self.kinds.intersection(MEDICATIONS)
        known = {address for item in items for address in item.addresses}
        drugs = (item.content.get("medicationReference") for item in items if item.kind in kinds)
        links = (drug.get("reference") for drug in drugs if isinstance(drug, dict))
        outside = {link for link in links if isinstance(link, str) and not link.startswith("#")}
        return sorted(outside - known)

    def record(self) -> Record:
        """Refused unless it is whole, or a caution can say what may be missing."""
        cautions, items = self._cautions(), self.items()
        if not any(item.kind == "Patient" for item in items):
            raise self._incomplete({"Patient": None})
        if self.unknown_drugs(items):
            cautions.append("A prescription refers to a Medication that was not sent")
        record = Record(items, [f"{c}: findings may be missing." for c in dict.fromkeys(cautions)])
        if record.id is not None and self.patient_id not in record.ids:
            message = "The prefetched Patient is not the one in `context`."
            raise RefusalError("mixed_patients", message)
        record.id = self.patient_id
        return record

    def _cautions(self) -> list[str]:
        cautions = [each.caution for each in self.results.values() if each.caution]
        faults: dict[str, str | None] = {}
        if failed := [each.gap for each in self.drugs.values() if each.gap]:
            faults["Medication"] = failed[0]
        lacking = [query for query in self.queries if not self.is_answered(query)]
        replaced = self._replaced([query for query in lacking if self._may_be_replaced(query)])
        if replaced:
            kinds = ", ".join(sorted(replaced))
            cautions.append(f"The client's own queries stood in for the model's, for {kinds}")
        for query in (each for each in lacking if each.kind not in replaced):
            result = self.results.get(query.key)
            if query.caution and (result is None or result.is_refused or result.is_unsupported):
                cautions.append(query.caution)
            elif result and result.is_unsupported and self._has_other_drugs(query):
                cautions.append("The server has no MedicationStatement")
            else:
                faults[query.key] = result.gap if result else None
        # The client's own results are needed, unless the model's queries found their kind.
        needed = replaced | {query.kind for query in lacking if not query.caution}
        for own in (each for each in self.own if each.result.gap):
            if own.kinds & needed or (replaced and not own.kinds):
                faults[own.name] = own.result.gap
            elif not own.kinds or own.kinds & self.kinds:
                cautions.append(f"The prefetch '{own.name}' failed or is one page")
        if faults:
            raise self._incomplete(faults)
        return cautions

    def _has_other_drugs(self, query: Query) -> bool:
        """Oracle Health keeps them all as MedicationRequests."""
        orders, statements = ORDERED_DRUGS
        return query.kind == statements and orders in self.kinds

    def _may_be_replaced(self, query: Query) -> bool:
        return not (query.caution or query.kind == "Patient" or query.kind in self._given_kinds)

    def _replaced(self, lacking: list[Query]) -> set[str]:
        """The kinds for which the client ran searches of its own, and none of the model's."""
        kinds = {query.kind for query in lacking}
        searches = [own for own in self.own if own.result.type in (None, *BUNDLE_TYPES)]
        found = {_family(kind) for own in searches for kind in own.kinds}
        rest = {_family(kind) for kind in kinds} - found
        # An empty result need not say what was searched for, so there must be one for each.
        empty = sum(not (own.kinds or own.result.gap) for own in searches)
        if empty >= len(rest) and not (self._given_kinds - {"Patient"} or self._is_outdated):
            found |= rest
        return {kind for kind in kinds if _family(kind) in found}

    def _incomplete(self, faults: dict[str, str | None]) -> RefusalError:
        sentences = [f"{key} is incomplete: {gap}." for key, gap in faults.items() if gap]
        if missing := [key for key, gap in faults.items() if not gap]:
            sentences.insert(0, f"The prefetch lacks: {', '.join(missing)}.")
        if self._is_outdated:
            sentences.append("Some keys are another version's: read /cds-services again.")
        if self.why_not_fetched:
            sentences.append(f"Nothing was fetched, as {self.why_not_fetched}.")
        return RefusalError("prefetch_incomplete", " ".join(sentences))


class ClientResult:
    """A result under a key of the client's own."""

    def __init__(self, key: str, content: Any) -> None:
        self.name = key if re.fullmatch(r"[\w .-]{1,64}", key, re.ASCII) else "(another key)"
        self.result = SearchResult()
        if content is not None:
            self.result.add(content, f"prefetch.{self.name}")

    @property
    def kinds(self) -> set[str]:
        """What was searched for: by what was found, or else by its `self` link or its key."""
        found = {item.kind for item in self.result.items} - {"OperationOutcome"}
        named = {kind for kind in KINDS if self.name.lower().startswith(kind.lower())}
        return found or ({self.result.searched} if self.result.searched else named)

    def items(self, kinds: set[str]) -> list[Item]:
        """Others, such as the user or a relative, are there for another service."""
        wanted = ["Medication"]
        if self.kinds & kinds:
            wanted += [*kinds, "Patient", "OperationOutcome"]
        return [item for item in self.result.items if item.kind in wanted]


def _asked(query: Query, content: Any) -> SearchResult:
    result, place = SearchResult(), f"prefetch.{query.key}"
    if content is not None:
        result.add(content, place)
    if result.type not in (None, "OperationOutcome", query.kind, *BUNDLE_TYPES):
        takes = f"a Bundle ({', '.join(BUNDLE_TYPES)}), a {query.kind} or null"
        raise RefusalError("invalid_request", f"{place} is {takes}.")
    return result


def _family(kind: str) -> str:
    return ORDERED_DRUGS[0] if kind in ORDERED_DRUGS else kind
