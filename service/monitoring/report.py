"""What monitoring says of a model. It is stored, served and turned into gauges in this shape."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from aminet.findings.vocabulary import Kind

DriftCheck = Literal["findings", "unknown_names", "bag_size", "scores", "event_rate"]
DriftStatus = Literal["stable", "drift", "too_little_data"]
TrafficCheck = Literal[
    "database",
    "refusals",
    "unassigned",
    "run_stopped",
    "run_failed",
    "run_unscored",
    "run_alerts",
    "silence",
    "version",
]
TrafficStatus = Literal["ok", "down", "refusing", "incomplete", "silent", "faulty", "no_traffic"]
ReportStatus = Literal["ok", "not_scoring", "faulty", "stale", "degraded", "drift"]
Interval = tuple[float, float]


class ReportPart(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, json_schema_serialization_defaults_required=True)


class Alarm(ReportPart):
    check: DriftCheck | TrafficCheck | Literal["discrimination", "calibration", "feed"] = Field(
        description="The check that fails."
    )
    finding: str | None = Field(None, description="The one that has drifted.")
    message: str


class CalibrationBin(ReportPart):
    predicted: float = Field(description="Its mean risk.")
    observed: float = Field(description="Its share with the event.")
    interval: Interval = Field(description="95%, of that share.")
    records: int


class Subgroup(ReportPart):
    """A figure is null where it rests on a few patients, or would give such a figure away."""

    name: str = Field(description="The column that sets it apart.")
    level: str = Field(description="That column's value or range.")
    records: int
    patients: int
    mean_probability: float | None = None
    observed_rate: float | None = None
    auc: float | None = None
    accuracy: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    intervals: dict[str, Interval] = Field({}, description="95%, for each figure above.")


class Period(Subgroup):
    month: str = Field(description="As 2026-03, of the predictions' as-of times.")
    is_live: bool = Field(description="Whether the silent trial ended in it, or before it.")


class AtThreshold(ReportPart):
    """A figure is null where it rests on a few patients. Only a study that repeats has alerts."""

    threshold: float
    is_chosen: bool = Field(description="Whether it is the version's own.")
    flagged: float | None = Field(None, description="The share that would be flagged.")
    sensitivity: float | None = None
    false_per_true: float | None = Field(None, description="False flags for each true one.")
    alert_rate: float | None = None
    events_caught: float | None = None
    alerts_per_true: float | None = None
    intervals: dict[str, Interval] = Field({}, description="95%, for the first three figures.")


class Performance(ReportPart):
    """With several classes, calibration is the likeliest class's and `auc` a mean over classes."""

    version: str
    status: Literal["ok", "degraded", "too_little_data"] = Field(
        "too_little_data", description="`degraded` while it has an alarm."
    )
    since: datetime = Field(description="The start of the window.")
    went_live_at: datetime | None = Field(None, description="When its silent trial ended.")
    predictions: int = Field(description="Made since then, and past their horizon.")
    waiting: int = Field(description="Made since then, and still within their horizon.")
    outcomes: int = Field(description="How many of `predictions` have one.")
    outcomes_known: float | None = Field(description="Their share.")
    records: int = Field(
        description="Those measured: each visit's latest, or all if the study repeats them."
    )
    is_sample: bool = Field(False, description="Whether they are a sample of whole patients.")
    patients: int
    events: int | None = Field(description="Each once, however many predictions came before it.")
    censored: int = Field(description="How many of `records` were lost before their horizon ended.")
    not_counted: int = Field(description="Reports dated at or before their prediction.")
    replayed: int
    auc: float | None = None
    accuracy: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    precision: float | None = Field(
        None, description="The share of those flagged who had the event."
    )
    brier: float | None = Field(None, description="The mean squared error of the risks.")
    calibration_slope: float | None = Field(
        None, description="Under 1 if the risks are too extreme, and over 1 if too timid."
    )
    mean_probability: float | None = None
    observed_rate: float | None = None
    alert_rate: float | None = Field(None, description="Alerts for each 100 patient-days.")
    events_caught: float | None = Field(None, description="The share with an alert before them.")
    lead_hours: float | None = Field(None, description="The median, from alert to event.")
    alerts_per_true: float | None = Field(None, description="Alerts for each true one.")
    alerts_reviewed: float | None = Field(None, description="The share that someone reviewed.")
    intervals: dict[str, Interval] = Field({}, description="95%, for each figure above.")
    calibration: list[CalibrationBin] = Field(
        [], description="The observed rate, by predicted risk."
    )
    subgroups: list[Subgroup] = Field([], description="Only of the active version.")
    periods: list[Period] = Field([], description="The figures by month.")
    thresholds: list[AtThreshold] = Field([], description="The figures at other thresholds.")
    training: dict[str, float] = Field(description="The same figures, from the version's report.")
    alarms: list[Alarm] = []


class Shares(ReportPart):
    """A distribution in training, and in the window."""

    labels: list[str] = Field(description="Of the ranges.")
    training: list[float]
    live: list[float]


class Moved(ReportPart):
    """The share of patients of whom `what` holds."""

    what: str = Field(description="A state, a category or a range of values.")
    training: float
    live: float


class FindingDrift(ReportPart):
    name: str = Field(description="The finding.")
    kind: Kind
    status: DriftStatus = Field(description="Whether it has drifted.")
    training: float = Field(description="The share of patients who have it, or a value for it.")
    live: float
    training_denied: float | None = Field(description="Null unless the model knows its denial.")
    live_denied: float | None = Field(description="The share in the window who denied it.")
    shift: float = Field(description="The largest difference of any share, as Cohen's h.")
    moved_most: Moved | None = Field(description="That share, which may be of a range of values.")


class UnknownName(ReportPart):
    name: str = Field(description="As it was sent.")
    patients: int
    suggestions: list[str] = Field(description="Known names that it may mean.")


class Drift(ReportPart):
    status: DriftStatus = Field(description="`drift` while it has an alarm.")
    since: datetime | None = Field(description="The oldest prediction in the window.")
    patients: int = Field(description="The distinct ones in the window.")
    replayed: int
    checks: dict[DriftCheck, DriftStatus] = Field(description="Each one's own status.")
    alarms: list[Alarm]
    findings: list[FindingDrift] = Field(description="The largest shift first.")
    bag_size: Shares | None = Field(description="Findings for each patient.")
    scores: Shares | None = Field(description="The predicted risks.")
    unknown_names: list[UnknownName] = Field(description="The most frequent.")


class Comparison(ReportPart):
    """The shadow against the active version, on the same patients."""

    version: str
    since: datetime = Field(description="When it became the shadow.")
    status: Literal["better", "worse", "no_clear_difference", "too_little_data", "faulty"] = Field(
        description="Of the shadow, by `lead_interval`."
    )
    scored: int = Field(0, description="Recent predictions that both versions scored.")
    refused: int = Field(0, description="Recent predictions that the shadow could not score.")
    agreement: float | None = Field(None, description="The share with the same flag, or class.")
    mean_difference: float | None = Field(None, description="Of the probabilities, unsigned.")
    records: int = Field(0, description="Visits with an outcome that both versions scored.")
    figure: Literal["auc", "accuracy"] = Field("auc", description="What is compared.")
    active: float | None = Field(None, description="The active version's figure.")
    shadow: float | None = Field(None, description="The shadow's.")
    lead: float | None = Field(None, description="The shadow's figure less the active version's.")
    lead_interval: Interval | None = Field(None, description="95%, paired.")
    active_brier: float | None = Field(None, description="The active version's Brier score.")
    shadow_brier: float | None = Field(None, description="The shadow's.")


class Unscored(ReportPart):
    """Those who got no risk for one cause. A request that was not read counts as one patient."""

    model: str | None = Field(description="Null where it is not known: these are the service's.")
    cause: str = Field(description="An error's code, or a part of one.")
    count: int = Field(description="In the last 24 hours.")
    in_last_hour: int = Field(description="How many of them.")
    none_since: datetime | None = Field(description="Null while they may be going on.")
    why: str = Field(description="The cause, in words.")
    action: str = Field(description="What to do.")
    is_risk_due: bool = Field(description="False for patients who are out of the model's scope.")
    is_alarming: bool = Field(description="Whether they are too many.")


class Traffic(ReportPart):
    """The model's last 24 hours. A patient of a batch counts as one request."""

    status: TrafficStatus = Field(
        description="The gravest alarm's, `ok`, or `no_traffic` if nobody was ever scored."
    )
    scored: int = Field(description="Over all its versions.")
    refused: int = Field(description="Likewise.")
    refusals: dict[str, int] = Field(description="By code.")
    unassigned: dict[str, int] = Field(description="Refused with their model unknown, by code.")
    unscored: list[Unscored] = Field(description="Both of those, explained.")
    last_scored_at: datetime | None = Field(description="However long ago.")
    alarms: list[Alarm] = Field(description="The gravest first.")


class ServiceHealth(ReportPart):
    """What belongs to no model: the database, the feed, and requests whose model is not known."""

    status: Literal["ok", "down", "refusing"] = Field(description="The gravest alarm's, or `ok`.")
    alarms: list[Alarm] = Field(description="The gravest first.")


class Scored(ReportPart):
    """How many patients were scored in the last hour and the last 24, and when the latest was."""

    hour: int = Field(0, description="In the last hour.")
    day: int = Field(0, description="In the last 24.")
    last_at: datetime | None = Field(None, description="When the latest was.")


class Figures(ReportPart):
    """What is computed from the log, and stored."""

    model: str
    version: str
    computed_at: datetime = Field(description="When the figures were renewed.")
    scored: Scored = Field(description="How many patients were.")
    performance: Performance = Field(description="Of the active version, on those with an outcome.")
    drift: Drift = Field(description="Recent patients against those in training.")
    shadow: Comparison | None = Field(description="Null if there is none.")
    other_versions: list[Performance] = Field(description="Those that also answered in the window.")


class Report(Figures):
    status: ReportStatus = Field(
        description="The first that holds. `not_scoring`: `traffic` has an alarm. `faulty`: the "
        "promoted version cannot be loaded. `stale`: the figures are over 75 seconds "
        "old. `degraded`: `performance` has an alarm. `drift`. `ok`."
    )
    is_stale: bool = Field(description="The figures could not be renewed. `traffic` is current.")
    traffic: Traffic = Field(description="Who got no risk, and why.")
    service: ServiceHealth = Field(description="It is no part of `status`.")
