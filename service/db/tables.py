"""The tables, for queries. Only Alembic creates them, and a test checks that the two agree."""

from datetime import UTC, datetime

import sqlalchemy as sa

from aminet.feed.statements import MERGES, NOTICES, RESULTS


class UtcTime(sa.TypeDecorator[datetime]):
    """SQLite stores no time zone, so times go in and come out as UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


# Compared byte by byte, as the order of ids is the order of time.
Id = sa.String(36).with_variant(sa.String(36, collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

metadata = sa.MetaData()


def _where_given(column: str, *indexed: str, name: str = "") -> sa.Index:
    given = sa.text(f"{column} IS NOT NULL")
    return sa.Index(
        f"ix_predictions_{name or column}", *indexed, sqlite_where=given, postgresql_where=given
    )


predictions = sa.Table(
    "predictions",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("as_of", UtcTime, nullable=False),
    sa.Column("model", sa.String(64), nullable=False),
    sa.Column("version", sa.String(64), nullable=False),
    sa.Column("patient_id", sa.Text),
    sa.Column("encounter_id", sa.Text),
    sa.Column("caller", sa.String(64)),
    sa.Column("idempotency_key", sa.String(64)),
    sa.Column("origin", sa.String(8), nullable=False),
    sa.Column("probability", sa.Double, nullable=False),
    sa.Column("probabilities", sa.Text),  # JSON, by class. Null for an event.
    sa.Column("outcome", sa.Text),  # JSON: the latest of this prediction's `outcomes`.
    # Text rather than a JSON type, which would not keep the response as it was sent.
    # A run's are packed, so read both with `log.unpack`.
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("response", sa.Text, nullable=False),
    sa.Index("ix_predictions_model", "model", "id"),
    # With all that monitoring counts by, so that it reads no row.
    sa.Index("ix_predictions_version", "version", "id", "model", "origin", "as_of"),
    _where_given("encounter_id", "encounter_id", "id"),
    _where_given("outcome", "model", "version", "id", "origin", "as_of"),
    # Who has a prediction in a period, and one patient's in order. Only one index starts with the
    # patient, as each such index costs a page for every row that is written.
    _where_given("patient_id", "model", "as_of", "patient_id", "origin", "id", name="recent"),
    _where_given("patient_id", "patient_id", "model", "as_of", "id", "origin", name="timeline"),
)

outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("prediction_id", Id, nullable=False),
    sa.Column("outcome", sa.Text),  # JSON. Null withdraws the one before.
    sa.Column("observed_at", UtcTime),
    sa.Column("reported_at", UtcTime, nullable=False),
    sa.Column("caller", sa.String(64)),
    sa.Index("ix_outcomes_prediction_id", "prediction_id"),
)

shadow_scores = sa.Table(
    "shadow_scores",
    metadata,
    sa.Column("prediction_id", Id, primary_key=True),
    sa.Column("version", sa.String(64), primary_key=True),
    sa.Column("probability", sa.Double),  # Null where the candidate refused the request.
    sa.Column("probabilities", sa.Text),
)

card_feedback = sa.Table(
    "card_feedback",
    metadata,
    sa.Column("prediction_id", Id, primary_key=True),
    sa.Column("sha256", sa.String(64), primary_key=True),
    sa.Column("feedback", sa.Text, nullable=False),  # JSON, in CDS Hooks' own fields.
    sa.Column("received_at", UtcTime, nullable=False),
    sa.Column("caller", sa.String(64)),
)

used_tokens = sa.Table(
    "used_tokens",
    metadata,
    sa.Column("sha256", sa.String(64), primary_key=True),
    sa.Column("expires_at", UtcTime, nullable=False),
    sa.Index("ix_used_tokens_expires_at", "expires_at"),
)

# What every worker and replica shows. Whichever claims a row next renews it.
monitoring = sa.Table(
    "monitoring",
    metadata,
    sa.Column("setup", sa.String(255), primary_key=True),  # A model, and its versions in use.
    sa.Column("claimed_at", UtcTime, nullable=False),
    sa.Column("computed_at", UtcTime),
    sa.Column("report", sa.Text),
)

idempotency_keys = sa.Table(
    "idempotency_keys",
    metadata,
    sa.Column("key", sa.String(64), primary_key=True),
    sa.Column("request_sha256", sa.String(64), nullable=False),
    # JSON: for each patient of the request, a prediction's id or a refusal's code.
    sa.Column("results", sa.Text, nullable=False),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("sha256", sa.String(64), primary_key=True),
    sa.Column("name", sa.String(64), nullable=False, unique=True),
    sa.Column("scopes", sa.Text, nullable=False),
    sa.Column("rate_limit", sa.Integer),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("revoked_at", UtcTime),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("at", UtcTime, nullable=False),
    sa.Column("caller", sa.String(64)),
    sa.Column("action", sa.String(16), nullable=False),
    # No foreign key and no patient id: the trail outlives what is erased, and names no one.
    sa.Column("prediction_id", Id),
    sa.Column("request_id", sa.String(32)),
    sa.Column("sub", sa.Text),  # A person's id at their issuer. Two may share a name.
    sa.Index("ix_audit_prediction_id", "prediction_id"),
)

reviews = sa.Table(
    "reviews",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("prediction_id", Id, nullable=False),
    sa.Column("patient_id", sa.Text),  # The prediction's.
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("note", sa.Text),
    sa.Column("caller", sa.String(64)),
    sa.Column("at", UtcTime, nullable=False),
    sa.Column("sub", sa.Text),
    sa.Index("ix_reviews_prediction_id", "prediction_id"),
    sa.Index("ix_reviews_patient_id", "patient_id", "id"),
)

# What makes a run's prediction the same as another. With no stay, `encounter_id` is empty here
# and in `run_stays`, as nulls are never equal.
run_predictions = sa.Table(
    "run_predictions",
    metadata,
    sa.Column("prediction_id", Id, primary_key=True),
    sa.Column("model", sa.String(64), nullable=False),
    sa.Column("as_of", UtcTime, nullable=False),
    sa.Column("patient_id", sa.Text, nullable=False),
    sa.Column("encounter_id", sa.Text, nullable=False),
    sa.Column("basis", sa.String(32)),  # The run's checksum of the results that it rests on.
    # Empty unless it is interim. Those of one moment differ by their basis, which this holds.
    sa.Column("interim", sa.String(33), nullable=False, server_default=""),
    # Whether it rests on no result, and so is never listed.
    sa.Column("is_blind", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index(
        "ix_run_predictions_once",
        "model",
        "as_of",
        "patient_id",
        "encounter_id",
        "interim",
        unique=True,
    ),
)


def _of_a_run(*keys: str) -> list[sa.Column[str]]:
    """A run with no --run-name has an empty one."""
    names = [sa.Column(name, sa.String(64), primary_key=True) for name in ("model", "run")]
    return [*names, *(sa.Column(key, sa.Text, primary_key=True) for key in keys)]


# Each run's last cycle, as `runs.Cycle`. The next three tables hold its lists.
runs = sa.Table(
    "runs",
    metadata,
    *_of_a_run(),
    sa.Column("succeeded_at", UtcTime),
    sa.Column("as_of", UtcTime),
    sa.Column("problem", sa.Text),
    sa.Column("every_minutes", sa.Double),
    sa.Column("began_at", UtcTime),
    sa.Column("complete_until", UtcTime),
    sa.Column("records_until", sa.Text),
    sa.Column("alerts_problem", sa.Text),
)

run_stays = sa.Table(
    "run_stays",
    metadata,
    *_of_a_run("patient_id", "encounter_id"),
    sa.Column("open", sa.Boolean, nullable=False),
    sa.Column("ended_at", UtcTime),
    sa.Column("started_at", UtcTime),
    sa.Column("ended_by", sa.String(16)),
    sa.Column("is_missing", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("noticed_at", UtcTime),
)

run_unscored = sa.Table(
    "run_unscored",
    metadata,
    *_of_a_run("patient_id"),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("is_due", sa.Boolean, nullable=False),  # False if the study leaves the patient out.
)

# Beside the feed's notices, the only place that holds a name.
run_patients = sa.Table(
    "run_patients",
    metadata,
    *_of_a_run("patient_id"),
    sa.Column("name", sa.Text),
    sa.Column("ward", sa.Text),
    sa.Column("bed", sa.Text),
    sa.Column("is_current", sa.Boolean, nullable=False),
    sa.Column("kept_until", UtcTime, nullable=False),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("prediction_id", Id, primary_key=True),
    sa.Column("receiver", sa.String(64), primary_key=True),  # The hash of its URL.
    sa.Column("model", sa.String(64), nullable=False),
    sa.Column("patient_id", sa.Text, nullable=False),
    sa.Column("claimed_until", UtcTime),
    sa.Column("sent_at", UtcTime),
    sa.Index("ix_alerts_patient_id", "patient_id"),
)

# Patients whom someone took off a worklist.
removals = sa.Table(
    "removals",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("model", sa.String(64), nullable=False),
    sa.Column("patient_id", sa.Text, nullable=False),
    sa.Column("at", UtcTime, nullable=False),
    sa.Column("caller", sa.String(64)),
    sa.Column("sub", sa.Text),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("stands", sa.Boolean, nullable=False),  # Until a run finds the patient again.
)

sign_outs = sa.Table(
    "sign_outs",
    metadata,
    sa.Column("sha256", sa.String(64), primary_key=True),  # Of a person's session.
    sa.Column("at", UtcTime, nullable=False),
)

erased_patients = sa.Table(
    "erased_patients", metadata, sa.Column("sha256", sa.String(64), primary_key=True)
)

patient_identifiers = sa.Table(
    "patient_identifiers",
    metadata,
    sa.Column("prediction_id", Id, primary_key=True),
    sa.Column("digests", sa.Text, nullable=False),
)

# The row `log`, from the first erasure or purge on. Any other has a replaced database's salt.
deletions = sa.Table(
    "deletions",
    metadata,
    sa.Column("name", sa.String(16), primary_key=True),
    sa.Column("salt", sa.String(64), nullable=False),  # Of the hashes in `erased_patients`.
    sa.Column("purged_before", UtcTime),
)


def _statements(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    """As `aminet.feed.statements` describes them. Training reads these tables too."""
    return sa.Table(
        name,
        metadata,
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        *(
            sa.Column(n, sa.BigInteger, nullable=False)
            for n in ("first_sent", "last_sent", "received")
        ),
        sa.Column("day", sa.Date, nullable=False),  # Of `last_sent`.
        sa.Column("is_bare", sa.Boolean, nullable=False),
        *columns,
        sqlite_with_rowid=False,
    )


def _texts(names: str, *, nullable: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names.split()]


feed_results = _statements(
    RESULTS,
    *_texts("order_id sub_id code status"),
    *_texts("name value unit", nullable=True),
    sa.Column("start", sa.BigInteger),
    sa.Column("end", sa.BigInteger),
)
feed_notices = _statements(
    NOTICES, *_texts("visit kind says"), sa.Index("ix_feed_notices_day", "day")
)
feed_merges = _statements(MERGES, *_texts("into_id"), sa.Index("ix_feed_merges_into_id", "into_id"))

# By which a repeat is known.
feed_messages = sa.Table(
    "feed_messages",
    metadata,
    sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("received", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

feed_counts = sa.Table(
    "feed_counts",
    metadata,
    sa.Column("stream", sa.String(16), primary_key=True),
    sa.Column("outcome", sa.String(32), primary_key=True),
    sa.Column("messages", sa.BigInteger, nullable=False),
    sa.Column("last_at", UtcTime),
)

# Deleted with their prediction.
OF_A_PREDICTION = (
    outcomes,
    shadow_scores,
    card_feedback,
    reviews,
    run_predictions,
    patient_identifiers,
    alerts,
)
