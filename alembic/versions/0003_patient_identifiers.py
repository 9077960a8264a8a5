"""Hashes of a FHIR Patient's identifiers, by which `erase` finds their predictions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.String(36).with_variant(sa.String(36, collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "patient_identifiers",
        sa.Column("prediction_id", ID, primary_key=True),
        sa.Column("digests", sa.Text, nullable=False),
    )
