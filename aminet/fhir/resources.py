"""The parts of FHIR R4 resources that are read. Every other element is ignored."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationError,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from aminet.dates import iso_time, last_day
from aminet.errors import RefusalError
from aminet.fields import Identifier
from aminet.time import UTC_CLOCK, Clock, When

MAX_ENTRIES = 50_000
MAX_PARTS = 1000  # Codings, components or the like, in one element.
MAX_PARAMETERS = 20
_PART_OF_A_DATE = re.compile(r"(\d{4})(?:-(\d\d))?", re.ASCII)


class Moment(NamedTuple):
    """A FHIR date or dateTime, which may be only a year or a month."""

    start: datetime
    known_to: Literal["year", "month", "day"]
    text: str
    when: When | None = None  # As an event's, so a year is its last day. None if it cannot be one.
    time: int | None = None  # The instant by which it has surely passed.

    def on(self, clock: Clock) -> "Moment":
        """Until a model's clock places it, it is read as if in UTC."""
        return moment_of(self.text, clock) if clock.name and self.text else self


UNREADABLE = Moment(datetime.min.replace(tzinfo=UTC), "year", "")


@lru_cache(256)  # The results of a panel share their times.
def moment_of(text: str, clock: Clock = UTC_CLOCK) -> Moment:
    part = _PART_OF_A_DATE.fullmatch(text)
    first = datetime(int(part[1]), int(part[2] or 1), 1) if part else datetime.fromisoformat(text)
    start = first if first.tzinfo else first.replace(tzinfo=clock.zone)
    when = last_day(text) if part else iso_time(text)
    known_to: Literal["year", "month", "day"] = ("month" if part[2] else "year") if part else "day"
    return Moment(start, known_to, text, when, clock.place(when).end if when else None)


def _moment(value: Any) -> Moment:
    try:
        return moment_of(value)
    except (TypeError, ValueError):
        raise PydanticCustomError("date", "Input should be a FHIR date or dateTime") from None


def moment_if_any(value: Any) -> Moment | None:
    try:
        return None if value is None else _moment(value)
    except PydanticCustomError:
        return UNREADABLE


def _start_of(element: str) -> Any:
    """An element that is a dateTime or a Period."""
    period = AliasPath(f"{element}Period", "start")
    return Field(None, validation_alias=AliasChoices(f"{element}DateTime", period))


T = TypeVar("T")
Many = Annotated[list[T], Field(fail_fast=True, max_length=MAX_PARTS)]
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
FhirTime = Annotated[Moment, PlainValidator(_moment)]
# For a date that is no reason to refuse a record.
PerhapsTime = Annotated[Moment | None, PlainValidator(moment_if_any)]


class Element(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel, allow_inf_nan=False)


class Coding(Element):
    system: Text | None = None
    code: Text | None = None
    display: Text | None = None


class CodeableConcept(Element):
    coding: Many[Coding] = Field(default_factory=list)
    text: Text | None = None


class BusinessId(Element):
    system: Text | None = None
    value: Text | None = None


class Reference(Element):
    reference: Text | None = None
    identifier: BusinessId | None = None
    display: Text | None = None


class Quantity(Element):
    value: float | None = None
    unit: Text | None = None
    system: Text | None = None
    code: Text | None = None


class Period(Element):
    start: FhirTime | None = None
    end: FhirTime | None = None


class Repeat(Element):
    bounds_period: Period = Field(default_factory=Period)


class Timing(Element):
    event: Many[FhirTime | None] = Field(default_factory=list)
    repeat: Repeat = Field(default_factory=Repeat)


class Extension(Element):
    url: Text = ""
    value_boolean: bool | None = None
    value_code: Text | None = None
    value_coding: Coding | None = None
    value_codeable_concept: CodeableConcept | None = None


class Meta(Element):
    profile: Many[Text | None] = Field(default_factory=list)


class PatientLink(Element):
    other: Reference = Field(default_factory=Reference)
    type: Text | None = None


class Resource(Element):
    resource_type: Identifier
    id: Identifier | None = None


class Person(Resource):
    """A Patient resource."""

    identifier: Many[BusinessId] = Field(default_factory=list)
    gender: Text | None = None
    birth_date: FhirTime | None = None
    deceased_boolean: bool = False
    deceased_date_time: FhirTime | None = None
    link: Many[PatientLink] = Field(default_factory=list)


class Clinical(Resource):
    # Before R4, some resources called it `patient`. Ignoring that would count a stranger's.
    subject: Reference | None = Field(None, validation_alias=AliasChoices("subject", "patient"))
    status: Text = "unknown"
    modifier_extension: Many[Any] = Field(default_factory=list)


class Condition(Clinical):
    status: Any = None  # R4 has none here, so whatever is sent is ignored.
    code: CodeableConcept = Field(default_factory=CodeableConcept)
    clinical_status: CodeableConcept | None = None
    verification_status: CodeableConcept | None = None
    onset: PerhapsTime = _start_of("onset")
    end: PerhapsTime = _start_of("abatement")
    recorded_date: PerhapsTime = None
    encounter: Any = Field(None, validation_alias=AliasPath("encounter", "reference"))
    abatement: Any = Field(
        None,
        validation_alias=AliasChoices(
            *(f"abatement{kind}" for kind in ("DateTime", "Age", "Period", "Range", "String"))
        ),
    )


class ObservedValue(Element):
    """An Observation's own result, or a component's."""

    code: CodeableConcept = Field(default_factory=CodeableConcept)
    value_quantity: Quantity | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_string: Text | None = None
    value_boolean: bool | None = None
    value_integer: int | None = Field(None, gt=-(2**63), lt=2**63)
    data_absent_reason: CodeableConcept | None = None
    modifier_extension: Many[Any] = Field(default_factory=list)


class Observation(Clinical, ObservedValue):
    focus: Many[Any] = Field(default_factory=list)
    effective_date_time: FhirTime | None = None
    effective_instant: FhirTime | None = None
    effective_period: Period = Field(default_factory=Period)
    effective_timing: Timing = Field(default_factory=Timing)
    issued: FhirTime | None = None
    component: Many[ObservedValue] = Field(default_factory=list)

    @property
    def moment(self) -> Moment | None:
        """When it was last found to hold or, failing that, when it was issued."""
        period, timing = self.effective_period, self.effective_timing
        bounds = timing.repeat.bounds_period
        moments = (
            *(self.effective_date_time, self.effective_instant, period.end, period.start),
            *(max(filter(None, timing.event), default=None), bounds.end, bounds.start),
            self.issued,
        )
        return next(filter(None, moments), None)


class Marks(Element):
    """Where an Observation that names a finding in its value may say that it is absent."""

    meta: Meta = Field(default_factory=Meta)
    extension: Many[Extension] = Field(default_factory=list)
    interpretation: Many[CodeableConcept] = Field(default_factory=list)


class Medication(Resource):
    code: CodeableConcept = Field(default_factory=CodeableConcept)


class MedicationUse(Clinical):
    """A MedicationRequest or a MedicationStatement, and what the other two kinds share."""

    intent: Text | None = None
    do_not_perform: bool = False
    start: PerhapsTime = _start_of("effective")
    end: PerhapsTime = Field(None, validation_alias=AliasPath("effectivePeriod", "end"))
    authored_on: PerhapsTime = None
    date_asserted: PerhapsTime = None
    medication_codeable_concept: CodeableConcept | None = None
    medication_reference: Reference = Field(default_factory=Reference)
    contained: Many[dict[str, Any]] = Field(default_factory=list)


class MedicationAdministration(MedicationUse):
    pass


class MedicationDispense(MedicationUse):
    start: PerhapsTime = Field(
        None, validation_alias=AliasChoices("whenHandedOver", "whenPrepared")
    )


class Procedure(Clinical):
    code: CodeableConcept = Field(default_factory=CodeableConcept)
    start: PerhapsTime = _start_of("performed")


class Immunization(Clinical):
    vaccine_code: CodeableConcept = Field(default_factory=CodeableConcept)
    occurrence_date_time: PerhapsTime = None
    recorded: PerhapsTime = None


class Phase(Element):
    """A time for which an Encounter had one class, or one status."""

    status: Text = "unknown"
    setting: Any = Field(None, validation_alias="class")  # Its shape differs between releases.
    start: PerhapsTime = Field(None, validation_alias=AliasPath("period", "start"))
    end: PerhapsTime = Field(None, validation_alias=AliasPath("period", "end"))


class Encounter(Phase, Clinical):
    type: Many[CodeableConcept] = Field(default_factory=list)
    class_history: Many[Phase] = Field(default_factory=list)
    status_history: Many[Phase] = Field(default_factory=list)


CLINICAL: dict[str, type[Clinical]] = {
    "Condition": Condition,
    "Observation": Observation,
    "MedicationRequest": MedicationUse,
    "MedicationStatement": MedicationUse,
    "Procedure": Procedure,
    "Immunization": Immunization,
    "Encounter": Encounter,
    "MedicationAdministration": MedicationAdministration,
    "MedicationDispense": MedicationDispense,
}
ORDERED_DRUGS = ("MedicationRequest", "MedicationStatement")
GIVEN_DRUGS = ("MedicationAdministration", "MedicationDispense")


class Issue(Element):
    severity: Text | None = None
    code: Text | None = None


class OperationOutcome(Resource):
    issue: Many[Issue] = Field(default_factory=list)


class Link(Element):
    relation: Text | None = None
    url: Any = None


class Search(Element):
    mode: Text = "match"


class BundleEntry(Element):
    full_url: Text | None = None
    resource: dict[str, Any] | None = None
    search: Search = Field(default_factory=Search)
    method: Any = Field(None, validation_alias=AliasPath("request", "method"))
    target: Any = Field(None, validation_alias=AliasPath("request", "url"))
    modified: Any = Field(None, validation_alias=AliasPath("response", "lastModified"))


class Bundle(Resource):
    type: Text = "collection"
    total: int | None = None
    link: Many[Link] = Field(default_factory=list)
    entry: list[BundleEntry] = Field(default_factory=list, fail_fast=True, max_length=MAX_ENTRIES)


class Parameter(Element):
    name: Text | None = None
    value: Identifier | None = Field(
        None,
        validation_alias=AliasChoices(
            *(f"value{kind}" for kind in ("String", "Code", "Id", "DateTime", "Date", "Instant"))
        ),
    )
    resource: dict[str, Any] | None = None


class Parameters(Resource):
    parameter: list[Parameter] = Field([], max_length=MAX_PARAMETERS, fail_fast=True)


Shape = TypeVar("Shape", bound=Element)


def read(shape: type[Shape], content: Any, place: str) -> Shape:
    """The JSON `content` as a `shape`, or a refusal that names the faulty field under `place`.
    A resource that cannot be read might be the one that matters, so none is skipped."""
    try:
        return shape.model_validate(content)
    except ValidationError as error:
        fault = error.errors(include_url=False)[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
        field = place + "".join(steps)
        is_object = fault["type"] in ("model_type", "dict_type")
        message = "Input should be a JSON object, with no key twice" if is_object else fault["msg"]
        errors = [{"field": field, "message": message}]
        raise RefusalError("invalid_request", f"{field}: {message}.", errors=errors) from None
