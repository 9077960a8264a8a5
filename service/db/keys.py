"""API keys. Only a hash is stored, and a revoked key's row stays, so the service never reopens."""

import hashlib
import re
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from aminet.errors import AminetError
from aminet.model.manifest import NAME_PATTERN
from service.callers import Scope
from service.db import ids, tables
from service.db.engine import insert_new
from service.db.tables import api_keys

SIGN_OUTS_KEPT = timedelta(days=2)  # Longer than a copy of a cookie lasts unused.


class Key(NamedTuple):
    name: str
    scopes: list[str]
    rate_limit: int | None
    created_at: datetime
    revoked_at: datetime | None


def digest(secret: str) -> str:
    """A key is 256 random bits, so a fast hash cannot be searched."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add(
    connection: sa.Connection, name: str, scopes: Collection[Scope], rate_limit: int | None = None
) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise AminetError("A key's name is up to 64 of A-Z a-z 0-9 ._-")
    secret = f"amk_{secrets.token_urlsafe(32)}"
    statement = insert_new(connection, api_keys).values(
        sha256=digest(secret),
        name=name,
        scopes=" ".join(sorted(set(scopes))),
        rate_limit=rate_limit,
        created_at=ids.now(),
    )
    if connection.execute(statement.returning(api_keys.c.name)).first() is None:
        raise AminetError(f"The name {name!r} is taken. The log refers to it, so choose another.")
    return secret


def revoke(connection: sa.Connection, name: str) -> None:
    first_time = sa.func.coalesce(
        api_keys.c.revoked_at, sa.literal(ids.now(), api_keys.c.revoked_at.type)
    )
    statement = api_keys.update().filter_by(name=name).values(revoked_at=first_time)
    if not connection.execute(statement).rowcount:
        raise AminetError(f"No key is named {name!r}. See `aminet keys list`.")


def by_digest(connection: sa.Connection) -> dict[str, Key]:
    """Every key ever made."""
    return {
        row.sha256: Key(
            row.name, row.scopes.split(), row.rate_limit, row.created_at, row.revoked_at
        )
        for row in connection.execute(api_keys.select().order_by(api_keys.c.created_at))
    }


def sign_out(connection: sa.Connection, session: str, at: datetime) -> None:
    ended = tables.sign_outs
    is_needless = (ended.c.sha256 == session) | (ended.c.at < at - SIGN_OUTS_KEPT)
    connection.execute(ended.delete().where(is_needless))
    connection.execute(insert_new(connection, ended).values(sha256=session, at=at))


def sign_outs(connection: sa.Connection) -> dict[str, datetime]:
    """When each session was ended, by its hash."""
    return {row.sha256: row.at for row in connection.execute(tables.sign_outs.select())}
