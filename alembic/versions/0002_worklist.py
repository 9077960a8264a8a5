"""The worklist: reviews, what `training.run` keeps, and what must not be logged again.

No row of the log is rewritten. It is only read, to build two indexes.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)
ID = sa.String(36).with_variant(sa.String(36, collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    given = sa.text("patient_id IS NOT NULL")
    indexes = {
        "recent": ["model", "as_of", "patient_id", "origin", "id"],
        "timeline": ["patient_id", "model", "as_of", "id", "origin"],
    }
    for name, indexed in indexes.items():
        op.create_index(
            f"ix_predictions_{name}",
            "predictions",
            indexed,
            sqlite_where=given,
            postgresql_where=given,
        )
    op.drop_index("ix_predictions_patient_id", "predictions")  # `timeline` takes its place.
    op.create_table(
        "reviews",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("prediction_id", ID, nullable=False),
        sa.Column("patient_id", sa.Text),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("caller", sa.String(64)),
        sa.Column("at", TIME, nullable=False),
    )
    op.create_index("ix_reviews_prediction_id", "reviews", ["prediction_id"])
    op.create_index("ix_reviews_patient_id", "reviews", ["patient_id", "id"])
    op.create_table(
        "run_predictions",
        sa.Column("prediction_id", ID, primary_key=True),
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("as_of", TIME, nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("encounter_id", sa.Text, nullable=False),
    )
    op.create_index(
        "ix_run_predictions_once",
        "run_predictions",
        ["model", "as_of", "patient_id", "encounter_id"],
        unique=True,
    )
    op.create_table(
        "runs",
        sa.Column("model", sa.String(64), primary_key=True),
        sa.Column("succeeded_at", TIME),
        sa.Column("as_of", TIME),
        sa.Column("problem", sa.Text),
        sa.Column("every_minutes", sa.Double),
    )
    op.create_table(
        "run_stays",
        sa.Column("model", sa.String(64), primary_key=True),
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("encounter_id", sa.Text, primary_key=True),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("ended_at", TIME),
    )
    op.create_table(
        "run_unscored",
        sa.Column("model", sa.String(64), primary_key=True),
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("is_due", sa.Boolean, nullable=False),
    )
    op.create_table("erased_patients", sa.Column("sha256", sa.String(64), primary_key=True))
    op.create_table(
        "deletions",
        sa.Column("name", sa.String(16), primary_key=True),
        sa.Column("salt", sa.String(64), nullable=False),
        sa.Column("purged_before", TIME),
    )
