"""Named runs, interim predictions, names and beds, alerts, removals and signing out."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.String(36).with_variant(sa.String(36, collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
TIME = sa.DateTime(timezone=True)


def of_a_run(*keys: str) -> list[sa.Column[str]]:
    names = [sa.Column(name, sa.String(64), primary_key=True) for name in ("model", "run")]
    return [*names, *(sa.Column(key, sa.Text, primary_key=True) for key in keys)]


def remake(table: str, kept: str, *columns: sa.schema.SchemaItem) -> None:
    """With `run` in its key, which SQLite cannot add in place."""
    op.execute(f"CREATE TABLE earlier AS SELECT * FROM {table}")
    op.drop_table(table)
    op.create_table(table, *columns)
    op.execute(f"INSERT INTO {table} (model, run, {kept}) SELECT model, '', {kept} FROM earlier")
    op.drop_table("earlier")


def upgrade() -> None:
    remake(
        "runs",
        "succeeded_at, as_of, problem, every_minutes",
        *of_a_run(),
        sa.Column("succeeded_at", TIME),
        sa.Column("as_of", TIME),
        sa.Column("problem", sa.Text),
        sa.Column("every_minutes", sa.Double),
        sa.Column("began_at", TIME),
        sa.Column("complete_until", TIME),
        sa.Column("records_until", sa.Text),
        sa.Column("alerts_problem", sa.Text),
    )
    op.execute("UPDATE runs SET began_at = as_of, complete_until = as_of")
    remake(
        "run_stays",
        "patient_id, encounter_id, open, ended_at",
        *of_a_run("patient_id", "encounter_id"),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("ended_at", TIME),
        sa.Column("started_at", TIME),
        sa.Column("ended_by", sa.String(16)),
        sa.Column("is_missing", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("noticed_at", TIME),
    )
    remake(
        "run_unscored",
        "patient_id, reason, is_due",
        *of_a_run("patient_id"),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("is_due", sa.Boolean, nullable=False),
    )
    op.create_table(
        "run_patients",
        *of_a_run("patient_id"),
        sa.Column("name", sa.Text),
        sa.Column("ward", sa.Text),
        sa.Column("bed", sa.Text),
        sa.Column("is_current", sa.Boolean, nullable=False),
        sa.Column("kept_until", TIME, nullable=False),
    )

    op.add_column("run_predictions", sa.Column("basis", sa.String(32)))
    op.add_column(
        "run_predictions", sa.Column("interim", sa.String(33), nullable=False, server_default="")
    )
    op.add_column(
        "run_predictions",
        sa.Column("is_blind", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.drop_index("ix_run_predictions_once", "run_predictions")
    op.create_index(
        "ix_run_predictions_once",
        "run_predictions",
        ["model", "as_of", "patient_id", "encounter_id", "interim"],
        unique=True,
    )

    op.create_table(
        "alerts",
        sa.Column("prediction_id", ID, primary_key=True),
        sa.Column("receiver", sa.String(64), primary_key=True),
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("claimed_until", TIME),
        sa.Column("sent_at", TIME),
    )
    op.create_index("ix_alerts_patient_id", "alerts", ["patient_id"])
    op.create_table(
        "removals",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("caller", sa.String(64)),
        sa.Column("sub", sa.Text),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("stands", sa.Boolean, nullable=False),
    )
    op.create_table(
        "sign_outs",
        sa.Column("sha256", sa.String(64), primary_key=True),
        sa.Column("at", TIME, nullable=False),
    )
    for table in ("audit", "reviews"):
        op.add_column(table, sa.Column("sub", sa.Text))
