"""Who was refused, as this worker knows it. Counts wait in memory until the database takes them."""

import os
from collections import Counter, defaultdict, deque
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from aminet.errors import RefusalError
from service.db import ids, monitoring
from service.db.database import Database
from service.db.monitoring import Refused
from service.monitoring.traffic import Tolerance, explain


class Tally:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored, self._unsaved = Counter[Refused](), Counter[Refused]()
        self._unsaved_by_others = Counter[Refused]()
        self._moments = defaultdict[str, deque[Refused]](deque)
        # While the database refuses them, a server's workers show each other their counts here.
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._own_file = Path(folder, f"{os.getpid()}.refusals") if folder else None

    def add(self, model: str, cause: str, count: int, *, is_whole: bool) -> None:
        """`is_whole` is whether nobody else in their request was scored."""
        now = ids.now()
        self._unsaved[Refused(model, monitoring.slot_end(now), cause)] += count
        if is_whole and explain(cause).tolerance not in (
            Tolerance.STRANGER,
            Tolerance.OUT_OF_SCOPE,
        ):
            moments = self._moments[model]
            moments.append(key := Refused(model, round(now.timestamp(), 6), cause, is_moment=True))
            self._unsaved[key] += count
            if len(moments) > monitoring.IN_A_ROW:
                self._unsaved.pop(moments.popleft(), None)

    def counts(self) -> Counter[Refused]:
        return self._stored + self._unsaved + self._unsaved_by_others

    async def save(self) -> None:
        if not (counts := self._unsaved.copy()):
            return
        try:
            await self._database.writer.run(partial(monitoring.add, counts=counts))
        except RefusalError:
            self._share(self._unsaved)
        else:
            self._unsaved -= counts
            self._stored += counts
            self._share(Counter())

    async def refresh(self) -> None:
        await self.save()
        with suppress(RefusalError):
            self._stored = await self._database.reader.run(monitoring.read)
        self._unsaved_by_others = self._shared_by_others()

    def _share(self, counts: Counter[Refused]) -> None:
        if self._own_file is None:
            return
        with suppress(OSError):  # The full disk may be this one too.
            if counts:
                draft = self._own_file.with_suffix(".draft")
                draft.write_bytes(orjson.dumps([[*each, count] for each, count in counts.items()]))
                draft.replace(self._own_file)
            else:
                self._own_file.unlink(missing_ok=True)

    def _shared_by_others(self) -> Counter[Refused]:
        counts = Counter[Refused]()
        if self._own_file:
            for file in set(self._own_file.parent.glob("*.refusals")) - {self._own_file}:
                with suppress(OSError):  # They have just been saved.
                    for *refused, count in orjson.loads(file.read_bytes()):
                        counts[Refused(*refused)] += count
        return counts
