"""The erasures and revocations of a database, which outlast its replacement by a backup."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sqlalchemy as sa

from service.db import ids, refusals, tables, tombstones
from service.db.engine import insert_new
from service.db.records import record_access
from service.db.tables import api_keys, audit, deletions, erased_patients, predictions

_ERASURES = audit.select().where(audit.c.action == "erase", audit.c.prediction_id.is_not(None))


class Removals:
    """Read them before the `replaced` database is emptied, and `apply` them once it is filled."""

    def __init__(self, replaced: sa.Connection, backup: sa.Connection) -> None:
        self._keys = replaced.execute(api_keys.select()).all()
        self._salts = replaced.scalars(sa.select(deletions.c.salt)).all()
        self._tombstones = set(replaced.scalars(erased_patients.select()))
        self._erasures = {row.prediction_id: row for row in replaced.execute(_ERASURES)}
        # What the backup knows of is done. A patient may well have come back since.
        if sa.inspect(backup).has_table(erased_patients.name):
            self._tombstones -= set(backup.scalars(erased_patients.select()))
        for row in backup.execute(_ERASURES):
            self._erasures.pop(row.prediction_id, None)
        self._is_erased: Callable[[str], bool] = cache(
            lambda who: any(tombstones.digest(s, who) in self._tombstones for s in self._salts)
        )
        self.predictions: set[str] = set()  # The backup's that are erased.
        if self._tombstones or self._erasures:
            every = backup.execute(sa.select(predictions.c.id, predictions.c.patient_id))
            self.predictions = {
                id for id, who in every if id in self._erasures or (who and self._is_erased(who))
            }

    def keeps(self, table: sa.Table, row: sa.Row[Any]) -> bool:
        """Of a backup's row. An erased one is never written, so that no file holds it again."""
        if table is predictions:
            return row.id not in self.predictions
        if table in tables.OF_A_PREDICTION:
            return row.prediction_id not in self.predictions
        if table is tables.monitoring:  # A report may quote an unknown name.
            return not self.predictions or row.setup.startswith(refusals.PREFIX)
        return "patient_id" not in table.c or not self._is_erased(row.patient_id)

    def apply(self, restored: sa.Connection, *, caller: str) -> None:
        for salt in self._salts:
            tombstones.add_salt(restored, salt)
        if self._tombstones:
            restored.execute(
                erased_patients.insert(), [{"sha256": each} for each in self._tombstones]
            )
        if self._erasures:
            rows = [row._asdict() for row in self._erasures.values()]
            restored.execute(
                audit.insert(), [{k: v for k, v in r.items() if k != "id"} for r in rows]
            )
        if others := sorted(self.predictions - self._erasures.keys()):
            record_access(restored, "erase", others, caller=caller)
        # With no key at all, the service would open to anyone. So later ones stay, as revoked.
        is_open = not restored.execute(api_keys.select().limit(1)).first()
        for key in (each for each in self._keys if each.revoked_at or is_open):
            revoked = {"revoked_at": key.revoked_at or ids.now()}
            restored.execute(insert_new(restored, api_keys).values(key._asdict() | revoked))
            restored.execute(api_keys.update().filter_by(sha256=key.sha256).values(revoked))
