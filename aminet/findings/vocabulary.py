"""The findings that a model knows, as stored in its manifest."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from aminet.codes import BIRTH, is_age
from aminet.findings.plausibility import Limits, Span, limits_of
from aminet.findings.summaries import SUMMARIES, SummaryName
from aminet.text import normalise, similar
from aminet.time import Clock, Time, When

Kind = Literal["symptom", "category", "number"]
Answer = Literal["present", "absent"]
State = Literal["present", "absent", "value"]
Statement = tuple[str, State, str | float]  # A name, its state and any value, as text or a number.
Days = int | float  # A fraction for a time in hours. Whole days stay an integer in JSON.
Denials = Literal["evidence", "as-recorded"]

PADDING = 0
# A version stores, and a report shows, nothing that fewer patients than this have.
FEWEST_PATIENTS = 5


class Stored(BaseModel):
    """Part of a model version, which never changes once written."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Finding(Stored):
    """One finding. It owns a run of embedding rows: one per state, category or knot."""

    name: str
    kind: Kind
    states: list[Answer] = []
    categories: list[str] = []
    knots: list[float] = []
    unit: str | None = None
    # Share of training patients on each row; a number counts at its nearest knot.
    shares: list[float]

    @property
    def size(self) -> int:
        return len(self.shares)

    @property
    def span(self) -> Span:
        """Of a number: its range in training."""
        return self.knots[0], self.knots[-1]

    @property
    def limits(self) -> Limits | None:
        return limits_of(self.name, self.unit, self.span)


class Part(NamedTuple):
    """One of the findings that a concept gives."""

    name: str
    kind: Kind
    unit: str | None
    summary: str


class Concept(Stored):
    """What some codes of a history stand for, and the findings that their events become."""

    name: str
    kind: Kind
    codes: list[str]
    unit: str | None = None
    summaries: list[SummaryName] = []  # With none, its last value has its plain name.
    answers: dict[str, str] = {}  # Of a category: the names of coded values.
    resources: list[str] = []  # The kinds of FHIR resource that hold it, where that is known.
    lasts: bool = False  # Whether its events count however long ago they were.
    is_clock: bool = False  # The time since a stay's start. Its codes may be another concept's too.
    is_dated: bool | None = None  # Whether its events had times. None in an earlier version.
    holds_dates: bool = False  # Whether none had an hour, so that midnight stands for a date.

    @property
    def parts(self) -> list[Part]:
        parts = []
        for summary in self.summaries or ["last"]:
            is_own = summary == "last" and not (self.kind == "number" and self.summaries)
            name = self.name if is_own or self.is_clock else f"{self.name}, {summary}"
            unit = self.unit if SUMMARIES[summary].unit is None else SUMMARIES[summary].unit
            parts.append(Part(name, self.kind if is_own else "number", unit or None, summary))
        return parts

    def only(self, findings: Collection[str]) -> Self:
        """With those of its summaries. If none is, it keeps one, by which an answer says so."""
        kept = [part.summary for part in self.parts if part.name in findings]
        summaries = self.summaries and (kept or self.summaries[:1])
        return self.model_copy(update={"summaries": summaries})

    @property
    def findings(self) -> list[str]:
        return [part.name for part in self.parts]


class Billing(Stored):
    """Diagnoses that are stamped at a stay's start or end, though coders add them after it."""

    starts: list[str]  # The codes of those stays' events.
    ends: list[str]


_YEARS = (None, "a", "y", "yr", "year", "years")


class History(Stored):
    """How dated events become findings."""

    look_back_days: Days | None  # None for no limit.
    recent_hours: float | None = None  # A second, short look-back.
    concepts: list[Concept]
    may_be_empty: bool = False  # Whether training had patients with nothing in the look-back.
    at_moments: bool = False  # Whether an as-of time of midnight is that moment, and not a date.
    timezone: str | None = None
    lag_hours: dict[str, float] = {}  # By code or prefix.
    billing: Billing | None = None

    @property
    def clock(self) -> Clock:
        return Clock(self.timezone)

    @property
    def age(self) -> Concept | None:
        """The one that training had as a number of years, if it had no births."""
        numbers = (c for c in self.concepts if c.kind == "number" and c.unit in _YEARS)
        has_births = any(BIRTH in concept.codes for concept in self.concepts)
        return None if has_births else next((c for c in numbers if is_age(c.name)), None)

    def as_of(self, when: When) -> Time:
        """Midnight is a date, but in a study of hours."""
        time = self.clock.place(self.clock.meant(when))
        return Time(time.start, time.start) if self.at_moments else time

    @property
    def look_backs(self) -> tuple[float | None, float | None]:
        return self.look_back_days, self.recent_hours


class Vocabulary(Stored):
    findings: list[Finding]
    # Columns of the training table that are no finding of the model, so that a whole row is
    # understood when it is sent.
    unused: list[str] = []
    list_columns: dict[str, Answer] = {}
    beside_lists: list[str] = []  # In a table of lists or long rows, the findings with a column.
    list_separator: str | None = None
    missing_words: list[str] = []
    codes: dict[str, dict[str, str]] = {}  # By column, what each code stands for; "" is missing.
    aliases: dict[str, str] = {}
    merged: list[str] = []  # Names in the training table that share a finding with another.
    history: History | None = None
    denials: Denials | None = None  # None in a version from before there was a choice.

    @cached_property
    def lists_denials(self) -> bool:
        return any("absent" in finding.states for finding in self.findings)

    @cached_property
    def unused_concepts(self) -> frozenset[str]:
        """Those of a history that give no finding of the model."""
        names, concepts = (
            {f.name for f in self.findings},
            self.history.concepts if self.history else (),
        )
        return frozenset(c.name for c in concepts if names.isdisjoint(c.findings))

    @property
    def weighed_history(self) -> History | None:
        """Without the summaries that are no findings, since their tests are weighed."""
        if not self.history:
            return None
        names = {finding.name for finding in self.findings}
        concepts = [concept.only(names) for concept in self.history.concepts]
        return self.history.model_copy(update={"concepts": concepts})

    def only(self, names: Collection[str]) -> Self:
        """With its other findings as unused."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        others = {finding.name for finding in self.findings}.difference(names)
        fields["findings"] = [finding for finding in self.findings if finding.name not in others]
        return type(self)(**fields | {"unused": sorted({*self.unused, *others})})

    @cached_property
    def result_spans(self) -> dict[str, Span]:
        """By the name of each concept that is a number, the range of its results in training."""
        spans, found = (
            {finding.name: finding.span for finding in self.findings if finding.knots},
            {},
        )
        for concept in self.history.concepts if self.history else ():
            own = [
                spans[part.name]
                for part in concept.parts
                if part.name in spans and SUMMARIES[part.summary].is_a_result
            ]
            if own:
                found[concept.name] = min(low for low, _ in own), max(high for _, high in own)
        return found

    @cached_property
    def denial_tokens(self) -> frozenset[int]:
        """The denials that were learned from simulated consultations. How many of them a bag has
        says what was asked, and nothing about the patient."""
        return frozenset(
            first + finding.states.index("absent")
            for finding, first in zip(self.findings, self.first_tokens, strict=False)
            if "absent" in finding.states and self.denials == "evidence"
        )

    @cached_property
    def first_tokens(self) -> list[int]:
        """Each finding's first embedding row, then the number of rows."""
        return list(accumulate((finding.size for finding in self.findings), initial=PADDING + 1))

    @property
    def size(self) -> int:
        return self.first_tokens[-1]


ClinicalType = Literal["Condition", "Observation", "MedicationRequest", "MedicationStatement"]


class Subjects:
    """By a name or an alias, the normalised name of what it is about."""

    def __init__(self, aliases: Mapping[str, str], key: Callable[[str], str] = normalise) -> None:
        self._key, self.of_aliases = key, {key(alias): key(name) for alias, name in aliases.items()}

    def __call__(self, name: str) -> str:
        return self.of_aliases.get(key := self._key(name), key)


def _unambiguous(aliases: dict[str, str]) -> dict[str, str]:
    meanings: dict[str, str] = {}
    for alias, name in aliases.items():
        if not (normalise(alias) and normalise(name)):
            raise ValueError("An alias and its finding must both have a name")
        if meanings.setdefault(normalise(alias), normalise(name)) != normalise(name):
            raise ValueError(f"{alias!r} is given for two findings")
    for alias, name in aliases.items():
        if meanings.get(normalise(name), normalise(name)) != normalise(name):
            raise ValueError(f"{alias!r} stands for {name!r}, which is an alias itself")
    return aliases


Aliases = Annotated[dict[str, str], AfterValidator(_unambiguous)]


class FhirPolicy(BaseModel):
    """Which resources are read, and the doubtful statuses that count as present."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    resources: list[ClinicalType] = Field(
        list(get_args(ClinicalType)),
        description="The kinds to read. With fewer, a CDS client has less to fetch.",
    )
    conditions: list[
        Literal["unconfirmed", "provisional", "differential", "inactive", "remission", "resolved"]
    ] = Field(
        [],
        description="Statuses that count too: unconfirmed, provisional, differential, inactive, "
        "remission, resolved. An abated condition is resolved.",
    )
    observations: list[Literal["preliminary", "unknown"]] = Field(
        [], description="Likewise: preliminary, unknown."
    )
    medications: list[Literal["completed", "stopped", "on-hold", "unknown"]] = Field(
        [], description="Likewise: completed, stopped, on-hold, unknown."
    )
    look_back_days: Annotated[int, Field(gt=0, le=100_000)] = Field(
        365, description="For a model of a table: how old a result may be. Default: 365."
    )


def stray_aliases(aliases: dict[str, str], vocabulary: Vocabulary) -> list[str]:
    """A sentence for each alias of something that is neither a finding nor a column left out."""
    findings = [finding.name for finding in vocabulary.findings]
    known = {normalise(name) for name in (*findings, *vocabulary.unused)}
    return [
        f"The alias {alias!r} stands for {name!r}, which is no finding."
        + "".join(f" Did you mean {each!r}?" for each in similar(name, findings)[:1])
        for alias, name in aliases.items()
        if normalise(name) not in known
    ]
