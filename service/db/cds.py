"""What CDS clients leave behind: feedback on cards, and the tokens that they have used."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import orjson
import sqlalchemy as sa

from aminet.origins import WITH_CARDS
from service.db import ids
from service.db.engine import insert_new
from service.db.tables import card_feedback, predictions, used_tokens


def spend_token(connection: sa.Connection, sha256: str, expires_at: datetime) -> bool:
    """False if any worker or replica has seen it before."""
    connection.execute(used_tokens.delete().where(used_tokens.c.expires_at < ids.now()))
    statement = insert_new(connection, used_tokens).values(sha256=sha256, expires_at=expires_at)
    return connection.execute(statement.returning(used_tokens.c.sha256)).first() is not None


def record_feedback(
    connection: sa.Connection, model: str, reactions: Sequence[dict[str, Any]], caller: str | None
) -> list[int]:
    """The places of those whose card is unknown. One that repeats is stored once."""
    columns = predictions.c
    query = sa.select(*columns["id", "model", "origin"]).order_by(columns.id).with_for_update()
    found = connection.execute(
        query.where(columns.id.in_([reaction["card"] for reaction in reactions]))
    )
    cards = {row.id for row in found if row.model == model and row.origin in WITH_CARDS}
    rows = []
    for each in reactions:
        if each["card"] in cards:
            text = orjson.dumps(each, option=orjson.OPT_UTC_Z)
            sha256 = hashlib.sha256(text).hexdigest()
            rows.append(
                {"prediction_id": each["card"], "sha256": sha256, "feedback": text.decode()}
            )
    if rows:
        statement = insert_new(connection, card_feedback)
        connection.execute(statement.values(received_at=ids.now(), caller=caller), rows)
    return [place for place, each in enumerate(reactions) if each["card"] not in cards]


def feedback_on(
    connection: sa.Connection, prediction_ids: Sequence[str]
) -> defaultdict[str, list[dict[str, Any]]]:
    found: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    if prediction_ids:
        query = card_feedback.select().where(card_feedback.c.prediction_id.in_(prediction_ids))
        for row in connection.execute(query.order_by("received_at", "sha256")):
            received = {"received_at": row.received_at, "caller": row.caller}
            found[row.prediction_id].append(orjson.loads(row.feedback) | received)
    return found
