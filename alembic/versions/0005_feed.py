"""The HL7 v2 feed."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def statements(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("patient_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        *(
            sa.Column(n, sa.BigInteger, nullable=False)
            for n in ("first_sent", "last_sent", "received")
        ),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("is_bare", sa.Boolean, nullable=False),
        *columns,
        sqlite_with_rowid=False,
    )


def texts(names: str, *, nullable: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    statements(
        "feed_results",
        *texts("order_id sub_id code status"),
        *texts("name value unit", nullable=True),
        sa.Column("start", sa.BigInteger),
        sa.Column("end", sa.BigInteger),
    )
    statements("feed_notices", *texts("visit kind says"))
    op.create_index("ix_feed_notices_day", "feed_notices", ["day"])
    statements("feed_merges", *texts("into_id"))
    op.create_index("ix_feed_merges_into_id", "feed_merges", ["into_id"])
    op.create_table(
        "feed_messages",
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("received", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "feed_counts",
        sa.Column("stream", sa.String(16), primary_key=True),
        sa.Column("outcome", sa.String(32), primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.DateTime(timezone=True)),
    )
