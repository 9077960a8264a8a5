"""Who was refused, as this worker knows it. Counts wait in memory until the database takes them."""

import os
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from service.db import ids, refusals
from service.db.database import Database
from service.db.refusals import Refused
from service.errors import RefusalError


class Tally:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored, self._unsaved = Counter[Refused](), Counter[Refused]()
        self._unsaved_by_others = Counter[Refused]()
        # While the database refuses them, a server's workers show each other their counts here.
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._own_file = Path(folder, f"{os.getpid()}.refusals") if folder else None

    def add(self, model: str, cause: str, count: int) -> None:
        self._unsaved[Refused(model, refusals.slot_end(ids.now()), cause)] += count

    def counts(self) -> Counter[Refused]:
        return self._stored + self._unsaved + self._unsaved_by_others

    async def save(self) -> None:
        if not (counts := self._unsaved.copy()):
            return
        try:
            await self._database.writer.run(partial(refusals.add, counts=counts))
        except RefusalError:
            self._share(self._unsaved)
        else:
            self._unsaved -= counts
            self._stored += counts
            self._share(Counter())

    async def refresh(self) -> None:
        await self.save()
        with suppress(RefusalError):
            self._stored = await self._database.reader.run(refusals.read)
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
