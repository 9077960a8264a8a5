"""The FHIR queries that find all that a model reads, for a CDS client or this service to run.

Run each query that `GET /cds-services` lists, and send its result under its key. Send null if it
found nothing.

Read `/cds-services` again after you promote a version. A key such as `Observation_1f0c9a7e` changes
with the model's codes and look-back, and a result under another version's key is not used. Between
promotions you may keep the queries: as their fixed dates age, they only find more.

A model of a table asks for the Patient and for every resource of each kind that it reads, under
keys such as `Condition`. A model of histories asks only for the kinds that hold its findings, and
narrows the searches:

- Observation, first query: `code` and `date`, from two days before the look-back.
- Observation, second query, for panels: `category`, `component-code` and `date`.
- Observation, third query, for results with only `issued`: `code` and `date:missing`.
- Condition, Procedure: `code`.
- MedicationRequest, MedicationStatement: the patient alone, with `_include`.
- MedicationAdministration, MedicationDispense: the same, if training saw a finding in that kind.
- Encounter, Immunization: the patient alone.

- Codes are searched for without their system. Observation codes may be split over up to ten
  queries, each under 2,000 characters.
- A kind is not narrowed by code if its codes do not fit, if one of its findings or aliases is a
  name, or if it may start a stay whose code ends in `*`.
- An Observation that starts a stay, or whose finding `lasts`, is searched for with no date.
- These searches miss entries that have only text, and panels with no standard category, except
  blood pressure. To count them, send every resource of that kind under the kind's name, such as
  `Observation`.

With these gaps there is still a card, which warns that findings may be missing:

- The second or third Observation query was left out or refused.
- The query for a kind that only might hold a finding was left out or refused. For example, a SNOMED
  CT code from an event table needs the query for Conditions, but not that for Procedures.
- The server has no MedicationStatement (404 or `not-supported`), and the model also reads
  MedicationRequests.
- A prescription refers to a Medication that was not sent.
"""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import product
from typing import NamedTuple, get_args
from urllib.parse import quote

from aminet.codes import BIRTH, DEATH, GENDER, SYSTEMS, canonical, key_of, matcher
from aminet.fhir.bundles import Item
from aminet.fhir.codes import ASSERTIONS
from aminet.fhir.facts import kinds_read
from aminet.fhir.resources import CLINICAL, GIVEN_DRUGS, ORDERED_DRUGS
from aminet.findings.interpreter import start_codes
from aminet.findings.vocabulary import ClinicalType, Concept, History
from aminet.model.manifest import Manifest

PATIENT_TOKEN = "{{context.patientId}}"
MEDICATIONS = (*ORDERED_DRUGS, *GIVEN_DRUGS)
KINDS = tuple(CLINICAL)
NARROWED_KEY = re.compile(r"[A-Z][A-Za-z]+_[0-9a-f]{8}")
LONGEST_CODES, MOST_PARTS = 1500, 10  # Characters in a query, and queries for a list of codes.
SPARE_DAYS = 2  # A server reads a date in its own time zone.

_CATEGORIES = (
    "category=laboratory,vital-signs,social-history,survey,exam,imaging,procedure,therapy,activity"
)
# Where a code is likeliest to be found.
_KINDS_BY_SYSTEM = {
    SYSTEMS[name]: kinds
    for names, kinds in (
        (["LOINC"], ("Observation",)),
        (["RxNorm", "NDC", "ATC"], ORDERED_DRUGS),
        (["SNOMED", "ICD10CM", "ICD10", "ICD9CM"], ("Condition",)),
        (["CPT4"], ("Procedure", "Encounter")),
        (["CVX"], ("Immunization",)),
    )
    for name in names
}
# Blood pressures come as components, for which not every server can search.
_PRESSURES, _PRESSURE_PANELS = {"8480-6", "8462-4", "8478-0"}, {"85354-9", "55284-4"}


class Query(NamedTuple):
    key: str
    kind: str
    template: str
    fallback: str | None = None  # For a server that refuses the template.
    fallback_caution: str | None = None  # If the fallback may find less.
    # For a search that may be done without: what the card says in place of its results.
    caution: str | None = None

    def is_ignored(self, found: Sequence[Item]) -> bool:
        """Whether the server passed over this search's own parameter, as FHIR lets it."""
        results = [item.content for item in found if item.kind == "Observation"]
        if "component-code=" in self.template:
            return not all(result.get("component") for result in results)
        is_dated = any(key.startswith("effective") for result in results for key in result)
        return "date:missing=true" in self.template and is_dated


def queries_of(manifest: Manifest, today: date) -> list[Query]:
    """For `manifest`'s model, with any look-back counted from `today`."""
    policy = manifest.reading.fhir
    queries = [Query("Patient", "Patient", f"Patient/{PATIENT_TOKEN}")]
    if (history := manifest.vocabulary.history) is None:
        # A table's findings are matched by their names too, however old, so nothing narrows them.
        return queries + [_whole(kind) for kind in policy.resources]
    wanted = _wanted(history, manifest.vocabulary.aliases)
    read = kinds_read(policy, is_history=True)
    days = None if history.look_back_days is None else math.ceil(history.look_back_days)
    for kind, lasts in product((kind for kind in KINDS if kind in read), (False, True)):
        if (own := wanted.get((kind, lasts))) is None:
            continue
        codes = None if own.is_named else own.codes
        if kind == "Observation":
            found = list(_observations(codes, None if lasts else days, today))
        else:
            found = [_at_any_date(kind, codes)]
        if not own.is_likely:
            found = [each._replace(caution=f"{kind}s could not be searched for") for each in found]
        queries += found
    return queries


def _search(kind: str, *filters: str) -> str:
    # Servers page at about 20 unless asked.
    return "&".join([f"{kind}?patient={PATIENT_TOKEN}", *filter(None, filters), "_count=1000"])


def _key(kind: str, *narrowed_by: object) -> str:
    """It changes with the query, so that one which a client kept from another version shows."""
    return f"{kind}_{hashlib.sha256(repr(narrowed_by).encode()).hexdigest()[:8]}"


def _whole(kind: str, *filters: str) -> Query:
    query = Query(kind, kind, _search(kind, *filters))
    if kind != "Observation":
        return query
    return query._replace(
        fallback=_search(kind, _CATEGORIES, *filters),
        fallback_caution="Only Observations in FHIR's standard categories could be searched for",
    )


def _at_any_date(kind: str, codes: set[str] | None) -> Query:
    """No one search parameter is the time at which these count, and a patient has few."""
    if kind in MEDICATIONS:  # `code` would miss a drug that is given by reference.
        return Query(kind, kind, _search(kind, f"_include={kind}:medication"), _search(kind))
    parts = _parts(codes or ())
    if kind not in ("Condition", "Procedure") or len(parts) != 1:
        return _whole(kind)
    return Query(_key(kind, parts), kind, _search(kind, f"code={parts[0]}"), _search(kind))


def _observations(codes: set[str] | None, days: int | None, today: date) -> Iterator[Query]:
    kind, since = "Observation", ""
    if days is not None and days + SPARE_DAYS < today.toordinal():
        # CDS Hooks 2.0 has no token for a date. A fixed one only finds more as it ages.
        since = f"date=ge{date.fromordinal(today.toordinal() - days - SPARE_DAYS)}"
    parts = _parts(codes | _PRESSURE_PANELS if codes and codes & _PRESSURES else codes or ())
    for part in parts if 0 < len(parts) <= MOST_PARTS else [""]:
        by_code = part and f"code={part}"
        if part:
            yield Query(_key(kind, part, days), kind, _search(kind, by_code, since))
            yield Query(
                _key(kind, part, days, "components"),
                kind,
                _search(kind, _CATEGORIES, f"component-code={part}", since),
                caution="Results within panels could not be searched for",
            )
        else:
            yield _whole(kind, since)._replace(key=_key(kind, days) if since else kind)
        if since:  # `date` is `effective[x]`, and a result with none counts when it was issued.
            yield Query(
                _key(kind, part, "undated"),
                kind,
                _search(kind, by_code or _CATEGORIES, "date:missing=true"),
                caution="Results with no effective time could not be searched for",
            )


def _parts(codes: Iterable[str]) -> list[str]:
    parts: list[str] = []
    for code in sorted(codes):
        written = quote(re.sub(r"[\\,$|]", r"\\\g<0>", code), safe="")
        if parts and len(parts[-1]) + len(written) < LONGEST_CODES:
            parts[-1] += f",{written}"
        else:
            parts.append(written)
    return parts


@dataclass
class _Wanted:
    """Of one kind of resource."""

    # With no system, which is shorter, and also finds a code whose system is spelt as an OID.
    codes: set[str] = field(default_factory=set)
    is_named: bool = False  # A finding is known by a name or a pattern, which no search finds.
    is_likely: bool = False  # To hold a finding. Otherwise it only might.


def _wanted(history: History, aliases: dict[str, str]) -> dict[tuple[str, bool], _Wanted]:
    """By kind, and by whether its search must drop the date that it would otherwise have."""
    others = defaultdict(list)
    for alias, name in aliases.items():
        others[key_of(name)].append(alias)
    by_kind: defaultdict[tuple[str, bool], _Wanted] = defaultdict(_Wanted)
    for concept in history.concepts:
        if any(code in (BIRTH, DEATH) or code.startswith(GENDER) for code in concept.codes):
            continue
        given = start_codes(concept, aliases) if concept.is_clock else [*concept.codes]
        given += [alias for each in (concept.name, *given) for alias in others[key_of(each)]]
        pairs = [canonical(each).partition("|") for each in given]
        coded = {(system, code) for system, _, code in pairs if code and system != "omop"}
        likely, possible = _kinds(concept, {system for system, _ in coded})
        if concept.is_clock:
            likely, possible = _kinds_of_start(given, history), set()
        lasts = concept.lasts and history.look_back_days is not None
        for kind in likely | possible:
            wanted = by_kind[kind, lasts and kind == "Observation"]
            wanted.is_named |= concept.is_clock and any(each.endswith("*") for each in given)
            wanted.codes |= {code for _, code in coded}
            wanted.is_named |= not coded or not all(code for _, _, code in pairs)
            wanted.is_likely |= kind in likely
            if (kind, concept.kind) == ("Observation", "symptom"):  # It may be named in a value.
                wanted.codes |= {code for _, code in ASSERTIONS}
    return by_kind


def _kinds_of_start(codes: list[str], history: History) -> set[str]:
    """Encounters, and any other kind in which training saw a stay start."""
    starts = matcher(codes)
    own = (concept for concept in history.concepts if any(map(starts, concept.codes)))
    return {"Encounter", *(kind for each in own for kind in each.resources)}


def _kinds(concept: Concept, systems: set[str]) -> tuple[set[str], set[str]]:
    """Those that are likely to hold it, and those that might."""
    if concept.resources or concept.kind != "symptom":
        return set(concept.resources or ["Observation"]), set()
    likely = {
        kind
        for system in systems or [""]
        for kind in _KINDS_BY_SYSTEM.get(system, get_args(ClinicalType))
    }
    # SNOMED CT has codes for everything, as a hospital's own system may.
    is_narrow = systems and systems <= _KINDS_BY_SYSTEM.keys() - {SYSTEMS["SNOMED"]}
    # A stay has thousands of doses, so they are asked for only where training saw them.
    return likely, set() if is_narrow else set(KINDS).difference(GIVEN_DRUGS)
