"""Suggestions for typed phrases and notes: by spelling and, with a text model, by meaning.

No prediction waits for the text model. It loads, and reads each version's findings, on a thread of
its own. Until then, or if it cannot be had, suggestions go by spelling.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Literal
from weakref import WeakKeyDictionary

from aminet.consultation.meanings import Meanings, is_words
from aminet.consultation.notes import Note, NoteReading
from aminet.consultation.text_model import TextModel, TextModelError
from aminet.errors import RefusalError
from aminet.findings.encoder import SUGGESTED_UNKNOWNS
from aminet.findings.prediction import UnknownFinding
from aminet.findings.spelling import Suggestion
from aminet.language.wordings import public_synonyms
from aminet.model.scorer import Model
from service.logs import describe, log
from service.serving.jobs import READING_COST, Asked, ScoringJob
from service.serving.registry import Registry
from service.serving.scheduler import Admission, Scheduler

MOST_PHRASES = 100  # Different ones in a request. The rest keep their suggestions by spelling.
PHRASE_WORK = 100_000  # What the limits count.
PHRASE_COST = 500_000  # Closer to the time that a long phrase takes.
MOST_GUESSES = 500  # Stretches of a note that go to the text model. Later ones stay unread.
RETRY_SECONDS = 300

Status = Literal["loading", "ready", "unavailable"]


class PhraseMatcher:
    def __init__(self, text_model: str | None, registry: Registry, scheduler: Scheduler) -> None:
        self._name, self._registry, self._scheduler = text_model, registry, scheduler
        self._text_model: TextModel | None = None
        self._meanings = WeakKeyDictionary[Model, Meanings]()
        self._pinned: Model | None = None  # The last version that was asked for and is not read.
        self._thread: threading.Thread | None = None
        self._retry_at: float | None = None
        self._is_closed = False
        self.credit: str | None = None

    @property
    def status(self) -> Status | None:
        if self._name is None:
            return None
        if self._retry_at is not None:
            return "unavailable"
        return "loading" if self._text_model is None or self._unread() else "ready"

    async def refresh(self) -> None:
        """Start on whatever is not loaded yet."""
        if self._name is None or (self._thread and self._thread.is_alive()):
            return
        if self._retry_at is not None and time.monotonic() < self._retry_at:
            return
        if (unread := self._unread(self._pinned)) or self._text_model is None:
            # A daemon, so that a stalled download cannot keep the process from ending.
            self._thread = threading.Thread(
                target=self._load, args=(self._name, unread), daemon=True
            )
            self._pinned = None
            self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        if self._text_model:
            self._text_model.close()
        if self._thread:
            self._thread.join(timeout=2)

    async def suggest(self, model: Model, phrase: str) -> list[Suggestion]:
        """The findings of `model` that `phrase` may stand for, best first."""
        search = partial(model.encoder.suggester, phrase, self._meanings_of(model))
        return await self._scheduler.run(search, PHRASE_COST)

    async def read_note(self, model: Model, text: str, admission: Admission) -> NoteReading:
        """The findings of `model` that a note mentions, and what of it was not read."""
        admission.add_work(cost := len(text) * READING_COST, "Send a shorter note.")
        note = await self._scheduler.run(lambda: Note(model.encoder.suggester.lexicon, text), cost)
        if (meanings := self._meanings_of(model)) and (guesses := note.guesses[:MOST_GUESSES]):
            admission.add_work(len(guesses) * PHRASE_WORK, "Send a shorter note.")
            for guess in guesses:  # One at a time, so that other callers get their turns.
                await self._scheduler.run(partial(note.guess, guess, meanings), PHRASE_COST)
        return note.reading()

    async def add_meaning(
        self,
        asked: Sequence[Asked],
        prepared: Sequence[ScoringJob | RefusalError],
        admission: Admission,
    ) -> None:
        """Rewrites the suggestions for these patients' unknown names. Their bags stay the same."""
        if self._text_model is None:
            return
        phrases: dict[tuple[Model, str], list[UnknownFinding]] = {}
        for (model, _), job in zip(asked, prepared, strict=True):
            for entry in _unknown_names(job):
                if (key := (model, entry["name"])) in phrases:
                    phrases[key].append(entry)
                elif len(phrases) < MOST_PHRASES and is_words(key[1]) and self._meanings_of(model):
                    phrases[key] = [entry]

        if not phrases:
            return
        admission.add_work(len(phrases) * PHRASE_WORK, "Send fewer unknown names at a time.")
        for (model, name), entries in phrases.items():
            search = partial(model.encoder.suggester.unknown, name, self._meanings[model])
            found = await self._scheduler.run(search, PHRASE_COST)
            for entry in entries:
                entry.pop("denies", None)
                entry.update(found)

    def _meanings_of(self, model: Model) -> Meanings | None:
        meanings = self._meanings.get(model)
        if meanings is None and self._text_model:
            self._pinned = model
        return meanings

    def _unread(self, other: Model | None = None) -> list[Model]:
        models = dict.fromkeys([*self._registry.active.values(), other])
        return [model for model in models if model and model not in self._meanings]

    def _load(self, name: str, models: Iterable[Model]) -> None:
        try:
            if self._text_model is None:
                self._text_model = TextModel(name)
                log.info("text_model_loaded", text_model=name)
            for model in models:
                self._read(model, self._text_model)
            self._retry_at = None
        except Exception as error:
            if self._is_closed:
                return
            cause = {"reason": str(error)} if isinstance(error, TextModelError) else describe(error)
            log.error("text_model_unavailable", effect="Suggestions go by spelling.", **cause)
            self._retry_at = time.monotonic() + RETRY_SECONDS

    def _read(self, model: Model, text_model: TextModel) -> None:
        if self._is_closed:
            return
        vocabulary = model.manifest.vocabulary
        synonyms, self.credit = public_synonyms(finding.name for finding in vocabulary.findings)
        self._meanings[model] = Meanings.of(vocabulary, text_model, synonyms)


def _unknown_names(job: ScoringJob | RefusalError) -> Iterator[UnknownFinding]:
    unknown = job.details.get("unknown", []) if isinstance(job, RefusalError) else job.bag.unknown
    names = (each for each in unknown if each["reason"] == "unknown_name")
    return islice(names, SUGGESTED_UNKNOWNS)
